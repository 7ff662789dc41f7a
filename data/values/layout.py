"""Which columns of a log play which part. Cheap to import, since every model holds a layout."""

from dataclasses import dataclass, field, replace
from typing import Any

from spectrail.data.values.flags import ReadSettings as ReadSettings
from spectrail.flags import one_or_several as one_or_several
from spectrail.flags import several as several
from spectrail.records import from_stored, retyped, stored_as, to_stored

NO_SYMBOL, ONLY_SYMBOL = "none", "event"  # the column and the value that --observation none makes
MOST_FIELDS = 128  # the sums of numbers grow with the square of their count


def event_weight(fields: int) -> int:
    """How many plain events take as much memory as one with so many fields."""
    return 1 + fields // 2


@stored_as(
    "settings episode order observation action columns is_list order_kind gap day_first clock "
    "numbers booleans folder_columns then_by then_kinds unique unnests numeric_ids "
    "fraction_digits idle time time_kind attributes reward usual_idle "
    "fields keeps_null_parts splits"
)
@dataclass(frozen=True)
class Layout:
    """The settings, resolved against the log's files."""

    settings: ReadSettings
    episode: str | tuple[str, ...] | None = None
    order: str | None = None
    observation: tuple[str, ...] = ()
    action: str | None = None
    columns: tuple[str, ...] = ()
    is_list: bool = False  # a row holds a list of events
    order_kind: str | None = None  # "integer", "real" or "time"
    gap: float | None = None  # nanoseconds for a time, else in the order column's own units
    day_first: bool | None = None  # what the log showed 01/02/2026 to mean, if it has such dates
    clock: str | None = None  # the column with the time of day, where `order` has only the date
    numbers: tuple[str, ...] = ()  # columns in which untyped text stands for numbers
    booleans: tuple[str, ...] = ()  # and those in which it stands for true and false
    folder_columns: tuple[str, ...] = ()  # those of --where that only hive folders give
    then_by: tuple[str, ...] = ()
    then_kinds: tuple[str, ...] = ()  # as `order_kind`, for each of them
    unique: str | None = None
    unnests: bool = False  # each event of a list is read as a row, since it has its own order or id
    numeric_ids: tuple[str, ...] = ()  # id columns of untyped numbers, in which NA is a null
    fraction_digits: int | None = None  # 3 if 09:00:01:7 is 7 milliseconds past the second
    idle: float | None = None  # as `gap`
    time: str | None = None  # the column whose gaps are modelled
    time_kind: str | None = None  # as `order_kind`, or "clock" for times of day and durations
    attributes: tuple[str, ...] = ()
    reward: str | None = None
    usual_idle: float | None = None  # inferred with the basis; `idle` too if many were running
    fields: tuple[str, ...] = ()
    keeps_null_parts: bool = False  # of a compound symbol; a sketch of format 2 dropped such rows
    splits: tuple[str, ...] = ()  # the columns of text that --split makes lists
    excluded: Any = field(default=None, compare=False, repr=False)  # one build's `Excluded`

    @property
    def excluded_digest(self) -> str:
        return self.excluded.digest if self.excluded else ""

    @property
    def has_symbols(self) -> bool:
        """False under --observation none."""
        return not (self.fields and self.observation == (NO_SYMBOL,))

    @property
    def event_weight(self) -> int:
        return event_weight(len(self.fields))

    @property
    def id_columns(self) -> tuple[str, ...]:
        return several(self.episode)

    @property
    def order_flag(self) -> str | None:
        """The order, as --order would give it."""
        return f"{self.order},{self.clock}" if self.clock else self.order

    @property
    def counts_seconds(self) -> bool:
        """Whether gaps are in seconds, and not in the time column's own unit."""
        return self.time_kind in ("time", "clock")

    @property
    def tells_ends(self) -> bool:
        """Whether some episodes may count as running, and others as ended."""
        return bool(self.idle or self.settings.end_symbol)

    @property
    def reverses_ties(self) -> bool:
        return bool(self.settings.newest_first and self.order and not self.is_list)

    @property
    def compares_rows(self) -> bool:
        """Whether events need more than their order to find their place in an episode."""
        return bool(self.then_by or self.unique or self.reverses_ties)

    def telling_ends(self, usual_idle: float | None) -> "Layout":
        """With an inferred idle duration, if the order is a time and no flag tells the ends."""
        if self.order_kind != "time" or self.tells_ends:
            return self
        return replace(self, idle=usual_idle)

    def to_json(self) -> dict[str, Any]:
        return retyped(to_stored(self), list) | {"settings": self.settings.to_json()}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Layout":
        settings = ReadSettings.from_json(saved["settings"])
        return from_stored(cls, retyped(saved, tuple) | {"settings": settings})
