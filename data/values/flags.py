"""The flags that say how a log's rows are read, each declared once.

A field here is a flag and a keyword of `build`, `score` and `evaluate`. It is saved in the store
and in the model, and reaches the reading code as `layout.settings`.
"""

import dataclasses
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from spectrail.data.values.findings import known_kind
from spectrail.flags import Flags, declared_in, option, several

_column = partial(option, "read", "Columns", commands="build score")
_rows = partial(option, "read", "Shaping", commands="build score")
_SEQUENCE, _TREE = ("sequence",), ("tree",)


@dataclass(frozen=True, kw_only=True)
class ReadSettings(Flags):
    """For `episode`, `order` and `observation`, "none" says that there is no such column."""

    episode: str | tuple[str, ...] | None = _column(
        "The column of episode ids, or none for one long episode. Repeat it for a compound id.",
        "COL",
        kind=tuple,
        families=_SEQUENCE,
        keeps_none=True,
    )
    order: str | None = _column(
        "The column of steps or times, or none for file order.", "COL", keeps_none=True
    )
    then_by: tuple[str, ...] = _column(
        "Breaks ties in the order. Repeatable.",
        "COL",
        default=(),
        families=_SEQUENCE,
        in_shape=True,
    )
    newest_first: bool = _column(
        "Of a file's rows that tie in the order, the last came first.",
        None,
        default=False,
        families=_SEQUENCE,
        in_shape=True,
    )
    observation: tuple[str, ...] = _column(
        "What happened. Repeat it for a compound symbol; none if events have only fields.",
        "COL",
        default=(),
        families=_SEQUENCE,
        keeps_none=True,
    )
    field: tuple[str, ...] = _column(
        "A value of each event to model too: a number, category or boolean. Repeatable.",
        "COL",
        default=(),
        families=_SEQUENCE,
    )
    action: str | None = _column("The column of actions taken.", "COL", families=_SEQUENCE)
    reward: str | None = _column(
        "What the row's action earned, for `spectrail plan`.",
        "COL",
        families=_SEQUENCE,
        commands="build",
    )
    time: str | None = _column(
        "Also model the gaps in this column. It is the order too, unless --order is given.",
        "COL",
        families=_SEQUENCE,
    )
    attribute: tuple[str, ...] = _column(
        "A property of the episode: its first value that is not null. Repeatable.",
        "COL",
        default=(),
        families=_SEQUENCE,
    )
    date_format: str | None = _column(
        "How text times are spelt, such as '%d/%m/%Y %H:%M'.", "FORMAT"
    )
    encoding: str | None = _column(
        "The encoding of text files that are not UTF-8 and have no byte-order mark.", "NAME"
    )
    quote: str | None = _column('What quotes a CSV value, if not ".', "CHAR|none", keeps_none=True)
    escape: str | None = _column("What escapes the next character in CSV, such as \\.", "CHAR")
    split: str | None = _column(
        "The observation is a list saved as text, with this between its items.",
        "SEP",
        families=_SEQUENCE,
        in_shape=True,
    )

    where: tuple[str, ...] = _rows(
        "Keep only the rows that pass, as in 'country = DE'. Repeatable.",
        "'COL OP VALUE'",
        default=(),
    )
    gap: str | None = _rows(
        "Cut an id's events into episodes wherever it pauses for longer than this, such as 30m.",
        "DURATION",
        families=_SEQUENCE,
    )
    idle: str | None = _rows(
        "An episode is still running until it has been silent this long. It cuts nothing. "
        "Inferred by default; none takes every episode as ended.",
        "DURATION|auto|none",
        keeps_none=True,
        parse=lambda text: {"auto": None, "none": "none"}.get(text.lower(), text),
        families=_SEQUENCE,
        in_shape=True,
    )
    end_symbol: tuple[str, ...] = _rows(
        "An episode is still running unless its last symbol is this. Repeatable.",
        "SYMBOL",
        default=(),
        families=_SEQUENCE,
        in_shape=True,
    )
    target: tuple[str, ...] = option(  # units keep a share of their sample for it as they read
        "read",
        "Method",
        "An outcome that matters: fitted with most care, and checked each night. Repeatable.",
        "SYMBOL",
        default=(),
        families=_SEQUENCE,
    )
    unique: str | None = _rows(
        "Of an id's rows that share this event id, keep the first.",
        "COL",
        families=_SEQUENCE,
        in_shape=True,
    )

    # It is not compared or hashed, since no row that is read depends on it.
    accept: tuple[str, ...] = option(
        "upkeep",
        "Shaping",
        "This finding of the checks is intended. Repeatable; it adds to the saved ones.",
        "NAME",
        default=(),
        commands="build score",
        parse=known_kind,
        compare=False,
    )
    # No flag: the names of those flags that the data settled, and that the user did not give.
    settled: tuple[str, ...] = dataclasses.field(default=(), compare=False)

    family: str = option(
        "basis",
        "Model",
        "The kind of model: sequence (the default) for episodes, or tree for a wide table.",
        "NAME",
        default="sequence",
    )
    columns: tuple[str, ...] = option(
        "read",
        "Model",
        "Trees: the columns to model; all by default.",
        "A,B,C",
        default=(),
        families=_TREE,
    )

    @property
    def named_columns(self) -> list[str]:
        """The values of every flag whose argument is shown as COL."""
        flags = (each for each in declared_in(ReadSettings) if each.metavar == "COL")
        return [name for each in flags for name in several(getattr(self, each.name))]

    @property
    def read(self) -> "ReadSettings":
        """These alone, as the reading code takes them. To it, --idle none is as no --idle."""
        return self.part(ReadSettings, idle=None if self.idle == "none" else self.idle)

    @property
    def unsettled(self) -> Self:
        """With only the flags that the user gave."""
        defaults = {each.name: each.default for each in declared_in(self)}
        return replace(self, settled=(), **{name: defaults[name] for name in self.settled})

    @property
    def pause(self) -> str | None:
        """A duration that is to be measured in the order column."""
        return self.gap or self.idle

    @property
    def is_table(self) -> bool:
        """Whether rows are samples, and not events."""
        return self.family == "tree"
