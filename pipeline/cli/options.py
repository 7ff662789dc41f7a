"""Arguments and flags that several commands take."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from spectrail.flags import Option, flag, show_keywords
from spectrail.options.table import options_of

Store = Annotated[str, typer.Argument(help="A folder or an object-store URL.", metavar="STORE")]
Model = Annotated[str, typer.Argument(help="A store, or an exported model file.", metavar="MODEL")]
Version = Annotated[
    int | None, typer.Option(help="A kept version, in place of the served one.", metavar="N")
]
Logs = Annotated[
    list[str], typer.Argument(help="Files, folders, globs or URLs.", metavar="LOGS...")
]

Command = Callable[..., None]

# With --store, these are all that most logs need, so the help of `build` begins with them.
LEADING = ("episode", "order", "observation", "time", "target")


def with_flags_of(name: str) -> Callable[[Command], Command]:
    """Give a command the flags that the table has for `name`. They arrive in its `**flags`."""

    def decorate(command: Command) -> Command:
        flags = (each for each in options_of(name) if each.help)
        show_keywords(command, (each.parameter(_annotation(each, name)) for each in flags))
        shown = inspect.signature(command)
        keywords = (each.replace(kind=each.KEYWORD_ONLY) for each in shown.parameters.values())
        json_last = sorted(keywords, key=lambda each: each.name == "as_json")
        vars(command)["__signature__"] = shown.replace(parameters=json_last)
        return command

    return decorate


def _annotation(option: Option, command: str) -> Any:
    kind: Any = list[str] if option.kind is tuple else option.kind
    spelling = flag(option.name)
    if kind is bool and option.unset is None:  # a saved switch can be taken back
        spelling += "/" + flag(f"no_{option.name}")
    described = typer.Option(
        spelling,
        help=option.help,
        rich_help_panel=None if command == "build" and option.name in LEADING else option.panel,
        metavar=option.metavar or "|".join(option.choices) or None,
        show_default=False,
        hidden=option.fixed and command == "score",  # there so that a build's flags can be repeated
    )
    return Annotated[kind | None, described]
