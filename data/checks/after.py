"""The checks that come after the full read, on the signs that it noted."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np

from spectrail.data.checks import eras, ids
from spectrail.data.checks.advice import where
from spectrail.data.checks.preview import Preview
from spectrail.data.checks.rivals import other_orders
from spectrail.data.checks.signs import MOST_STRAYS, Signs, last_days
from spectrail.data.values import arrays
from spectrail.data.values.findings import SMALL_SHARE, Finding, Remedy
from spectrail.data.values.layout import Layout
from spectrail.data.values.names import listed
from spectrail.data.values.times import DAY, spelt_duration

_MANY_UNTIMED = 0.2  # of the rows
_FEWEST_ODD_TIMES = 20  # rows. A log in which fewer matter is small, and the preview saw it whole.
_FEWEST_OF_A_FILE = 20  # events
_NEARLY_ALL_UNKNOWN = 0.95  # of the events. With fewer, the log may be the right one on a bad day.
_FEWEST_UNKNOWN = 100  # events
_LONG_PAUSE = 3  # times --idle, which one pause in a hundred exceeds
_PLACEHOLDERS = 5 * 10**18  # sort keys beyond 2128, as that of 9999-12-31


class Counted(Protocol):
    """Some rows of a file, as the full read counted them."""

    name: str
    first: int  # row group
    events: int
    nulls: int
    signs: Signs | None


@dataclass(frozen=True)
class Read:
    """What the full read has shown."""

    layout: Layout
    ids_per_file: bool | None  # None if no flag says
    new: Sequence[Counted]
    kept: Sequence[Counted]  # read and checked by earlier builds
    episode_length: float | None  # the mean, if it is known
    preview: Callable[[], Preview | None]  # of the new rows, taken only if a finding needs it

    @property
    def events(self) -> int:
        return sum(part.events for part in self.new)


def findings_after(read: Read) -> list[Finding]:
    found = [_nulls(read), _untimed(read), _rounded(read) or _large_id(read), *_odd_times(read)]
    return list(filter(None, [*found, _stray_time(read), _twin_files(read)]))


def unknown_symbols(share: float, events: int, whose: str) -> Finding:
    return Finding(
        "unknown-symbols",
        f"The {whose} has no symbol for {share:.0%} of the events, which count as one, other.",
        (Remedy("Check that this is the right log and the right --observation"),),
        is_small=share < _NEARLY_ALL_UNKNOWN or events < _FEWEST_UNKNOWN,
    )


def _signs(parts: Sequence[Counted], key: str) -> list:
    return [part.signs[key] for part in parts if part.signs and key in part.signs]


def _nulls(read: Read) -> Finding | None:
    nulls: Counter[str] = Counter()
    for part in read.new:
        nulls[part.name] += part.nulls
    if not (total := nulls.total()):
        return None
    if emptied := _emptied(read, nulls):
        return emptied
    worst, most = nulls.most_common(1)[0]
    said = (
        f"Dropped {total:,} row{'s' * (total > 1)} with a null observation, id or order; "
        f"{'all' if most == total else f'{most:,} of them'} in {worst}."
    )
    return Finding("nulls", said, is_small=True)


def _emptied(read: Read, nulls: Counter[str]) -> Finding | None:
    """Whole files are lost, as when a column moved. On later nights, the version is held back."""
    events: Counter[str] = Counter()
    for part in read.new:
        events[part.name] += part.events
    names = [
        name for name, rows in nulls.items() if rows >= max(19 * events[name], _FEWEST_OF_A_FILE)
    ]
    lost = sum(nulls[name] for name in names)
    if read.kept or lost < 5 * SMALL_SHARE * (read.events + lost) or not names:
        return None
    layout = read.layout
    columns = [*layout.observation, *layout.id_columns, *filter(None, [layout.order_flag])]
    more = f" and {len(names) - 1:,} more" * (len(names) > 1)
    return Finding(
        "null-files",
        f"Nearly every row of {names[0]}{more} is dropped, {lost:,} in all, since it has a null in "
        f"one of {listed(columns)}.",
        (Remedy("If those files hold the values in another column, write them alike"),),
    )


def _untimed(read: Read) -> Finding | None:
    if not (rows := sum(_signs(read.new, "untimed"))):
        return None
    counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2, np.int64))
    for symbol, pair in (item for lost in _signs(read.new, "lost") for item in lost.items()):
        counts[symbol] += pair
    # Among rows that are dropped at random, a rare symbol may lose the few that it has.
    gone = [(d, s) for s, (d, kept) in counts.items() if d >= max(9 * kept, 3, min(rows / 5, 10))]
    share, order = rows / (rows + read.events), read.layout.order_flag
    for symbol, (lost, kept) in counts.items():  # or it is thinned, far more than the others are
        others = (rows - lost) / max(rows + read.events - lost - kept, 1)
        if lost >= max(_FEWEST_ODD_TIMES, max(_MANY_UNTIMED, 3 * others) * (lost + kept)):
            gone.append((lost, symbol))
    if gone:
        dropped, symbol = max(gone)
        said = (
            f"Column {order!r} is null in {dropped:,} rows of {symbol!r}, which are dropped, and "
            f"only {counts[symbol][1]:,} rows beside them have that symbol and a time."
        )
    elif share >= _MANY_UNTIMED and rows >= _FEWEST_ODD_TIMES:
        said = f"Column {order!r} is null in {share:.0%} of the rows, which are dropped."
    else:
        return None
    return Finding("untimed-events", said, other_orders(read.preview()))


def _rounded(read: Read) -> Finding | None:
    parts = [part for part in read.new if _signs([part], "rounded")]
    if sum(part.events for part in parts) < max(SMALL_SHARE * read.events, 1):
        return None
    return ids.rounded(read.layout.id_columns[-1], _signs(parts, "rounded")[0], parts[0].name)


def _large_id(read: Read) -> Finding | None:
    layout, usual = read.layout, read.episode_length
    sizes: Counter[tuple[str, str]] = Counter()
    for part in read.new:
        for text, size in (part.signs or {}).get("ids", {}).items():
            sizes[text, part.name * bool(read.ids_per_file)] += size
    if not sizes or usual is None:
        return None
    ranked = sizes.most_common(4)
    runner_up = ranked[3][1] if ranked[3:] else 0
    for (text, _), size in ranked:
        values = text.split("|") if layout.id_columns[1:] else [text]
        for name, value in zip(layout.id_columns, values, strict=False):
            if (
                size >= 10 * max(usual, runner_up)
                and ids.are_markers(arrays.from_texts([value]))[0]
            ):
                return ids.placeholder(layout, name, [value], size / read.events)
    (text, _), size = ranked[0]
    if layout.gap or layout.id_columns[1:]:  # its sessions may be of the usual size
        return None
    return ids.giant(layout, layout.id_columns[0], text, size, runner_up, usual, read.events)


def _odd_times(read: Read) -> Iterator[Finding | None]:
    layout = read.layout
    new, kept = _signs(read.new, "eras"), _signs(read.kept, "eras")
    for name in dict.fromkeys(name for tallies in new for name in tallies):
        own, whole = (eras.merged(each.get(name, {}) for each in p) for p in (new, new + kept))
        is_measured = name == layout.time
        is_time = (layout.time_kind if is_measured else layout.order_kind) == "time"
        if not is_time:
            is_harmless = eras.keep_their_order(whole) and not (
                is_measured or layout.settings.pause
            )
            yield eras.mixed_units(whole, name, is_small=is_harmless)
        # The new rows' odd times, beside the usual ones of the whole log.
        tally = {era: whole[era] for era in whole if era not in eras.ODD} | own
        if rows := eras.odd_rows(tally):
            is_few = rows < max(SMALL_SHARE * read.events, _FEWEST_ODD_TIMES)
            yield eras.missing_times(tally, name, is_time, layout, is_few and not is_measured)


def _stray_time(read: Read) -> Finding | None:
    """Whether the log's last few rows follow a silence far longer than any other of late."""
    layout, parts = read.layout, [*read.kept, *read.new]
    if not layout.idle or not read.events:
        return None
    days = last_days((day for each in _signs(parts, "latest") for day in each), layout)
    silences = [later[0] - earlier[1] for earlier, later in pairwise(days)]
    is_time, events = layout.order_kind == "time", sum(part.events for part in parts)
    few = min(SMALL_SHARE * events, MOST_STRAYS)
    for place in range(len(days) - 1, 0, -1):
        rows, silence = sum(day[2] for day in days[place:]), silences[place - 1]
        is_future = is_time and days[place - 1][1] <= time.time_ns() + DAY < days[place][0]
        if (rows > few or _has_dwindled(days[:place], silence, layout.idle, few)) and not is_future:
            continue
        # The first night of a log has no other to be compared with.
        usual = max([DAY / 2 * is_time, *silences[: place - 1]])
        if silence >= layout.idle / 4 and silence > 2 * usual:
            return _strays(read, days[place:], days[place - 1][1], silence)
    return None


def _has_dwindled(days: list[list[float]], silence: float, idle: float, few: float) -> bool:
    """Whether these days are the thin tail of a log's slowest episodes, where silences are usual.

    The last two days have few rows. And either the silence is like a slow episode's pause, or too
    few episodes were running before it to matter.
    """
    running = sum(rows for _, last, rows in days if last > days[-1][1] - idle)
    is_thin = sum(rows for *_, rows in days[-2:]) <= few
    return is_thin and (silence <= _LONG_PAUSE * idle or running <= few)


def _strays(read: Read, days: list[list[float]], end: float, silence: float) -> Finding:
    layout, is_time = read.layout, read.layout.order_kind == "time"

    def spelt(value: float) -> str:
        return (
            str(np.datetime64(int(value), "ns")).removesuffix(".000000000")
            if is_time
            else f"{value}"
        )

    last, rows, name = days[-1][1], sum(day[2] for day in days), layout.order or ""
    parts = (p for p in (*read.new, *read.kept) if p.signs and p.signs.get("latest"))
    file = max(parts, key=lambda part: (part.signs or {})["latest"][-1][1]).name
    remedies = [Remedy("If that is wrong, mend it in the file")]
    is_listed = all(rows <= 2 or first == last for first, last, rows in days)
    if last > _PLACEHOLDERS and is_time:
        remedies.append(Remedy("To leave it out", where(layout, name, "<", "2100-01-01")))
    elif is_listed and not layout.clock:
        values = dict.fromkeys(spelt(value) for day in days for value in day[:2])
        remedies.append(Remedy("To leave it out", where(layout, name, "!=", *values)))
    else:
        remedies.append(Remedy("Or leave it out with --where, or for one build with --until"))
    return Finding(
        "stray-time",
        f"In {file}, column {name!r} has the time {spelt(last)}. {rows:,} "
        f"row{'s lie' if rows > 1 else ' lies'} after {spelt(end)}, and "
        f"{spelt_duration(silence, round) if is_time else f'{silence:g}'} later, so --idle would "
        "take running episodes as ended.",
        tuple(remedies),
    )


def _twin_files(read: Read) -> Finding | None:
    """A second delivery shows as a file that opens as another does, and is as long."""
    if read.layout.unique and read.layout.episode and not read.ids_per_file:
        return None
    events: Counter[str] = Counter()
    for part in (*read.kept, *read.new):
        events[part.name] += part.events
    names: dict[tuple[int, int], str] = {}
    twins: dict[str, str] = {}
    for is_new, parts in ((False, read.kept), (True, read.new)):
        for part in (p for p in parts if p.first == 0 and events[p.name] >= _FEWEST_OF_A_FILE):
            if (checksum := (part.signs or {}).get("checksum")) is not None:
                first = names.setdefault((checksum, events[part.name]), part.name)
                twins |= {part.name: first} if is_new and first != part.name else {}
    if not twins:
        return None
    copy, original = next(iter(twins.items()))
    more = f" So do {len(twins) - 1:,} more pairs of files." * (len(twins) > 1)
    copied = sum(events[name] for name in twins)
    return Finding(
        "copies",
        f"{original} and {copy} seem to hold the same rows, which would count twice.{more}",
        (Remedy("Remove one, or name the log's files with a glob"),),
        is_small=copied < SMALL_SHARE * read.events,
    )
