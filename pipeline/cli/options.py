"""Arguments and flags that several commands take."""

from typing import Annotated, Any

import typer


def flag(text: str, panel: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(
        *names, help=text, rich_help_panel=panel, metavar=metavar, show_default=False
    )


Store = Annotated[str, typer.Argument(help="A folder or an object-store URL.", metavar="STORE")]
Model = Annotated[str, typer.Argument(help="A store, or an exported model file.", metavar="MODEL")]
Version = Annotated[
    int | None, typer.Option(help="A kept version, in place of the served one.", metavar="N")
]
Logs = Annotated[
    list[str], typer.Argument(help="Files, folders, globs or URLs.", metavar="LOGS...")
]

Episode = Annotated[
    str | None, flag("The column of episode ids, or none for one long episode.", "Columns", "COL")
]
Order = Annotated[
    str | None, flag("The column of steps or times, or none for file order.", "Columns", "COL")
]
Observation = Annotated[
    list[str] | None, flag("What happened. Repeat it for a compound symbol.", "Columns", "COL")
]
Action = Annotated[str | None, flag("The column of actions taken.", "Columns", "COL")]
ActionTiming = Annotated[
    str | None,
    flag("When a row's action came, against its observation.", "Columns", "before|after"),
]
DateFormat = Annotated[
    str | None, flag("How text times are spelt, such as '%d/%m/%Y %H:%M'.", "Columns", "FORMAT")
]
Encoding = Annotated[
    str | None, flag("Of text files without a BOM, if it is not UTF-8.", "Columns", "NAME")
]

Where = Annotated[
    list[str] | None, flag("Keep only such rows. Repeatable.", "Shaping", "'COL OP VALUE'")
]
Gap = Annotated[
    str | None, flag("Start a new episode after a longer pause, such as 30m.", "Shaping", "SPAN")
]
IdsPerFile = Annotated[
    bool | None,
    flag(
        "Whether episode ids start again in every file.",
        "Shaping",
        None,
        "--ids-per-file/--no-ids-per-file",
    ),
]
Ends = Annotated[
    str | None,
    flag("open: episodes were cut off, so ends do not count.", "Shaping", "observed|open"),
]

Method = Annotated[
    str | None,
    flag(
        "Sequences: best (the default), cpsr, refined, markov, paper. "
        "Trees: best, spectral, em, chow-liu, paper.",
        "Method",
        "NAME",
    ),
]
Rank = Annotated[
    int | None, flag("Hidden dimensions; 0 chooses them on held-out data.", "Method", "K")
]
Effort = Annotated[str | None, flag("Trades time for fit.", "Method", "quick|standard|thorough")]

SkipBadFiles = Annotated[
    bool, flag("List unreadable files and go on.", "This run", None, "--skip-bad-files")
]
Threads = Annotated[int | None, flag("Threads to use; all cores by default.", "This run", "N")]
Scheduler = Annotated[str | None, flag("Run on this Dask cluster.", "This run", "ADDRESS")]
UnitEvents = Annotated[int | None, flag("Events that one task reads.", "This run", "N")]
