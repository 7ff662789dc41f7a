"""*Runs*: pieces sorted by id and stored in a unit's group, to be read back by range of keys.

An *index* run holds only the keys of pieces that were sketched as they streamed by. A *spill* run
holds pieces that were not sketched, with their events. A *sample* run holds copies of pieces of
either kind, keyed by a hash of the id.

A run that `regroup.py` wrote draws on many units, and its group says where each piece came from.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from spectrail.data.values.ids import text_buffers
from spectrail.jit import kernel
from spectrail.records import from_stored, stored_as, to_stored
from spectrail.solver.core.episodes import spread
from spectrail.storage.groups import Group, GroupWriter
from spectrail.workers.episodes.columns import Columns, Texts, concatenated, rows_of
from spectrail.workers.episodes.pieces import Pieces
from spectrail.workers.episodes.sort import copy_ranges, frozen

# Pieces that are compressed together: 64 kB of keys, the least that a reader of one id fetches.
PIECE_CHUNK = 8_192
EVENT_CHUNK = 32_768  # events likewise, for a few of them to each piece
LONG_PIECE = 65_536  # events; a longer piece is spilled, and is sampled from there in stretches
_NO_ROWS = np.zeros(0, np.uint8)
LOWEST, HIGHEST = -(2**63), 2**63 - 1  # the range of an int64 key
_DIGITS = (9, 6, 3, 0)  # of a step: seconds, milliseconds, microseconds, or any integer
_WORD = 2**64  # the modulus of uint64 arithmetic
_PREVIEW = 64  # order keys, which rule out most wrong steps before all are divided

KeyRange = tuple[int, int]  # both ends included


@stored_as("name pieces events marks orders sources columns order_step")
@dataclass(frozen=True)
class RunFacts:
    name: str  # begins with its kind
    pieces: int
    events: int
    marks: list[int]  # the first key of each chunk, and the last key of all
    orders: list[int]  # the least and the greatest order value
    sources: list[int]  # the unit's spans that it draws on
    columns: list[str] = field(default_factory=list)  # of its events, beside symbols and order
    order_step: int = 0  # the order is stored in such steps from its least value, or as it is


def write_index(writer: GroupWriter, name: str, key: np.ndarray) -> dict[str, Any]:
    writer.add(f"{name}_key", key, PIECE_CHUNK, quick=True)
    return to_stored(RunFacts(name, len(key), 0, _marks(key), [0, 0], []))


def write_run(writer: GroupWriter, name: str, pieces: Pieces) -> dict[str, Any]:
    write_index(writer, name, pieces.key)
    sources = np.flatnonzero(np.bincount(pieces.source)).tolist()
    if pieces.check.any():
        writer.add(f"{name}_check", pieces.check, PIECE_CHUNK, quick=True)
    if len(sources) > 1:
        writer.add(f"{name}_source", pieces.source, PIECE_CHUNK, quick=True)
    writer.add(f"{name}_offsets", pieces.offsets, PIECE_CHUNK, quick=True)
    narrow = np.min_scalar_type(pieces.symbols.max(initial=0))
    writer.add(f"{name}_symbols", pieces.symbols.astype(narrow), EVENT_CHUNK, quick=True)
    orders, step = [0, 0], 0
    if pieces.order is not None:
        has_events = len(pieces.order) > 0
        orders = [int(f(pieces.order)) for f in (np.min, np.max)] if has_events else [0, 0]
        counts, step = narrowed(pieces.order, *orders)
        writer.add(f"{name}_order", counts, EVENT_CHUNK, quick=True)
    for column, values in pieces.events.items():
        _write_column(writer, f"{name}_event_{column}", values)
    sizes, marks = (len(pieces), len(pieces.symbols)), _marks(pieces.key)
    return to_stored(RunFacts(name, *sizes, marks, orders, sources, [*pieces.events], step))


def _write_column(writer: GroupWriter, name: str, values: Any) -> None:
    if isinstance(values, Texts):  # a null comes back as empty text
        offsets, content = text_buffers(values.array)
        writer.add(f"{name}_text", content[offsets[0] : offsets[-1]], quick=True)
        values = offsets - offsets[0]
    writer.add(name, values, EVENT_CHUNK, quick=True)


def _marks(key: np.ndarray) -> list[int]:
    return [*key[::PIECE_CHUNK].tolist(), int(key[-1])]


class Run:
    def __init__(self, group: Group, number: int) -> None:
        self._group = group
        self.number = number  # within its unit, in the order of the rows
        self.facts = from_stored(RunFacts, group.meta["runs"][number])
        self.marks = np.array(self.facts.marks, np.int64)
        self.has_order = f"{self.facts.name}_order" in group.arrays
        self._ahead: dict[str, tuple[int, np.ndarray]] | None = None  # a first row, and the rows

    def reading_on(self) -> "Run":
        """From now on keep the rest of each chunk of events, for a reader that goes through all."""
        self._ahead = {}
        return self

    @classmethod
    def all_of(cls, group: Group, *kinds: str) -> list["Run"]:
        listed = enumerate(group.meta["runs"])
        return [cls(group, number) for number, run in listed if run["name"].startswith(kinds)]

    @property
    def is_index(self) -> bool:
        return self.facts.name.startswith("index")

    @property
    def streamers(self) -> list[str | None]:
        """The units that sketched its pieces as they streamed by; None stands for spilled ones."""
        return self._group.meta.get("streamers", [self._group.path if self.is_index else None])

    def streamer_numbers(self, first: int, stop: int) -> np.ndarray:
        return self._read_or("streamer", first, stop, np.int32(0))

    def overlaps(self, keys: KeyRange) -> bool:
        return self.facts.marks[0] <= keys[1] and keys[0] <= self.facts.marks[-1]

    def file_of(self, source: int) -> str:
        return self._group.meta["spans"][source]["name"]

    def place_of(self, source: int) -> tuple[int, int]:
        """Sorts the parts of one file."""
        span = self._group.meta["spans"][source]
        return span["first"], span.get("run", self.number)

    def orders_of(self, source: int) -> list[int]:
        return self._group.meta["spans"][source].get("orders", self.facts.orders)

    def keys(self, keys: KeyRange) -> tuple[int, np.ndarray]:
        """The number of the first piece in the range, and the keys of all that are."""
        if not self.overlaps(keys):
            return 0, np.zeros(0, np.int64)
        first = max(int(np.searchsorted(self.marks[:-1], keys[0])) - 1, 0) * PIECE_CHUNK
        stop = int(np.searchsorted(self.marks[:-1], keys[1], side="right")) * PIECE_CHUNK
        key = self._read("key", first, stop)
        low, high = np.searchsorted(key, keys[0]), np.searchsorted(key, keys[1], side="right")
        return first + int(low), key[low:high]

    def columns(self, first: int, stop: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The checks, sources and event offsets of consecutive pieces."""
        return (
            self._read_or("check", first, stop, np.int64(0)),
            self._read_or("source", first, stop, np.int32(self.facts.sources[0])),
            self._read("offsets", first, stop + 1),
        )

    def events(self, start: int, stop: int) -> Pieces:
        """Consecutive events, as one piece."""
        symbols = self._read("symbols", start, stop).astype(np.int32)
        order = self._read("order", start, stop) if self.has_order else None
        if order is not None and self.facts.order_step:
            order = widened(order, self.facts.orders[0], self.facts.order_step)
        columns = {name: self._column(f"event_{name}", start, stop) for name in self.facts.columns}
        return replace(Pieces.single(symbols, order), events=columns)

    def pieces(self, keys: KeyRange) -> Pieces:
        first, key = self.keys(keys)
        check, source, offsets = self.columns(first, first + len(key))
        events = self.events(int(offsets[0]), int(offsets[-1]))
        return replace(events, key=key, check=check, source=source, offsets=offsets - offsets[0])

    def copy_events(
        self, starts: np.ndarray, lengths: np.ndarray, into: Pieces, at: np.ndarray
    ) -> Columns:
        """Copy ascending ranges of events, reading only the chunks near them.

        Their named columns are returned, one range after another.
        """
        named = []
        for part in _near_each_other(starts, lengths):
            start, stop = int(starts[part][0]), int(starts[part][-1] + lengths[part][-1])
            read, within = self.events(start, stop), starts[part] - start
            for values, target in ((read.symbols, into.symbols), (read.order, into.order)):
                if values is not None and target is not None:
                    copy_ranges(frozen(values), within, target, at[part], lengths[part])
            if lengths[part].sum() == stop - start:  # no gaps, so nothing to gather
                named.append(read.events)
            elif read.events:
                named.append(rows_of(read.events, spread(within, lengths[part])))
        return named[0] if len(named) == 1 else concatenated(named)

    def _column(self, name: str, start: int, stop: int) -> Any:
        if f"{self.facts.name}_{name}_text" not in self._group.arrays:
            return self._read(name, start, stop)
        offsets = self._read(name, start, stop + 1)
        content = self._read(f"{name}_text", int(offsets[0]), int(offsets[-1]))
        buffers = map(pa.py_buffer, (offsets - offsets[0], content))
        return Texts(pa.StringArray.from_buffers(stop - start, *buffers))

    def _read(self, column: str, start: int, stop: int) -> np.ndarray:
        name = f"{self.facts.name}_{column}"
        if self._ahead is None or column not in ("symbols", "order"):
            return self._group.read(name, start, stop)
        first, held = self._ahead.get(column, (-1, _NO_ROWS))
        if first <= start and stop <= first + len(held):
            return held[start - first : stop - first]
        held = held[start - first :] if first <= start else _NO_ROWS
        rows = self._group.arrays[name].chunk_rows
        more = self._group.read(name, start + len(held), -(-stop // rows) * rows)
        held = np.concatenate([held, more]) if len(held) else more
        self._ahead[column] = stop, held[stop - start :].copy()
        return held[: stop - start]

    def _read_or(self, column: str, start: int, stop: int, constant: np.integer) -> np.ndarray:
        if f"{self.facts.name}_{column}" in self._group.arrays:
            return self._read(column, start, stop)
        return np.full(stop - start, constant)


def _near_each_other(starts: np.ndarray, lengths: np.ndarray) -> Iterator[slice]:
    if starts[-1] - starts[0] <= 4 * EVENT_CHUNK:
        return iter([slice(None)])
    far = np.flatnonzero(starts[1:] - (starts + lengths)[:-1] > 4 * EVENT_CHUNK) + 1
    bounds = [0, *far.tolist(), len(starts)]
    return map(slice, bounds[:-1], bounds[1:])


def narrowed(order: np.ndarray, low: int, high: int) -> tuple[np.ndarray, int]:
    """Unsigned counts and a step, such that order = low + counts * step.

    Times are nanoseconds, but seldom that fine, so this stores them in far fewer bytes.
    """
    order = frozen(np.asarray(order, np.int64))
    for digits in _DIGITS:
        step = 10**digits
        if any((value - low) % step for value in order[:_PREVIEW].tolist()):
            continue
        most = (high - low) // step
        counts = np.empty(len(order), np.uint32 if most < 2**32 else np.uint64)
        inverse = np.uint64(pow(5**digits, -1, _WORD))
        if _divide(order, np.uint64(low % _WORD), np.uint64(digits), inverse, counts) <= most:
            break
    return counts.astype(np.min_scalar_type(most), copy=False), step


def widened(counts: np.ndarray, low: int, step: int) -> np.ndarray:
    order = np.multiply(counts, np.uint64(step), dtype=np.uint64)
    order += np.uint64(low % _WORD)
    return order.view(np.int64)


@kernel()
def _divide(
    order: np.ndarray, low: np.uint64, twos: np.uint64, inverse: np.uint64, counts: np.ndarray
) -> np.uint64:
    """Returns the largest count, which is too large if any division was not exact.

    Multiplying by the inverse of the step's odd part divides its multiples, and maps all other
    numbers past their quotients. Rotating does the same for its twos.
    """
    largest = np.uint64(0)
    for event in range(len(order)):
        bits = (np.uint64(order[event]) - low) * inverse
        count = bits >> twos | bits << (np.uint64(64) - twos & np.uint64(63))
        counts[event], largest = count, max(largest, count)
    return largest
