"""The second moments of the numbers over a window of events, in fixed point.

An event's *row* has its standard numbers, and then a 0 or 1 for each *indicator*: a symbol, a
category or a setting that moves the numbers. Its *window* z is a 1 and then the rows at the chosen
lags, lag 0 first. The statistic is the sum of z z' over the events that have a whole window in
their episode. Every regression of later rows on earlier ones can be solved from it.

Rows are rounded to multiples of 2^-16. A null, or a number outside the range, takes the last good
value of the 16 events before it, or else 0.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spectrail.jit import REORDER, Index, kernel
from spectrail.solver.core.codes import Codes
from spectrail.solver.core.contracts import Packed
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.statistic import AtOnce, Sketch
from spectrail.solver.statistics.fields.schema import RANGE, Schema, field_column

HOLD = 16  # events through which a number stands in for the nulls after it
ONE = 2.0**16  # so that a number within the range has 20 bits, and a product 40
# A sum of so many products is below 2^53, so float64, and with it BLAS, adds them exactly.
_EXACT = 4_096
_BLOCK = 256  # events whose rows stay in the first-level cache while every lag passes over them
_CHUNK = 32_768  # events turned into rows at a time
_CARRY_AFTER = 1 << 21  # events, whose products cannot overflow 63 bits
LIMB_BITS = 32  # a sum is high * 2^32 + low, which 2^54 events cannot overflow


@dataclass(frozen=True, eq=False)
class FieldMoments:
    schema: Schema
    indicators: np.ndarray  # (indicators, 2): a column of `Schema.codes`, and a code
    lags: np.ndarray  # rising from 0, in a few runs of consecutive ones

    name = "field_moments"

    @property
    def radius(self) -> int:
        return int(self.lags[-1]) + HOLD

    @property
    def columns(self) -> frozenset[str]:
        return self.schema.columns

    @property
    def width(self) -> int:
        """Of a row."""
        return len(self.schema.numbers) + len(self.indicators)

    def pack(self) -> Packed:
        packed = self.schema.pack()
        own = {"indicators": self.indicators.tolist(), "lags": self.lags.tolist()}
        return Packed(packed.meta | own, packed.arrays)

    @classmethod
    def unpack(cls, packed: Packed, codes: Codes) -> "FieldMoments":
        indicators = np.array(packed.meta["indicators"], np.int64).reshape(-1, 2)
        return cls(Schema.unpack(packed), indicators, np.array(packed.meta["lags"], np.int64))

    def empty_sketch(self) -> Sketch:
        size = 1 + len(self.lags) * self.width
        return {f"{self.name}_{limb}": np.zeros((size, size), np.int64) for limb in ("high", "low")}

    def adder(self, sketch: Sketch, sign: int) -> AtOnce:
        return AtOnce(self, sketch, sign)

    def add(self, sketch: Sketch, batch: Episodes, sign: int = 1) -> None:
        for first in range(0, len(batch.symbols), _CARRY_AFTER):
            stop = min(first + _CARRY_AFTER, len(batch.symbols))
            products = _Products(self)
            for start in range(first, stop, _CHUNK):
                products.add(*self._windows(batch, start, min(start + _CHUNK, stop)))
            sketch[f"{self.name}_low"] += sign * products.moments()
            self.carry(sketch)

    def carry(self, sketch: Sketch) -> None:
        """Bring `low` within its 32 bits, so that equal sums are equal arrays."""
        low = sketch[f"{self.name}_low"]
        sketch[f"{self.name}_high"] += low >> LIMB_BITS
        low &= (1 << LIMB_BITS) - 1

    def read(self, sketch: Sketch) -> np.ndarray:
        """The sum of z z', whose first entry is the number of windows."""
        high, low = sketch[f"{self.name}_high"], sketch[f"{self.name}_low"]
        return (high * 2.0**LIMB_BITS + low) / ONE**2

    def rows(self, batch: Episodes, start: int, stop: int, room: int = 0) -> np.ndarray:
        """(width, events) in fixed point, with `room` zeros after them. Nothing before is read."""
        rows, numbers = np.empty((self.width, stop - start + room)), self.schema.numbers
        rows[:, stop - start :] = 0
        first, last = batch.offsets.searchsorted([start + 1, stop])
        offsets = np.concatenate([[start], batch.offsets[first:last], [stop]]) - start
        events = {name: batch.events[name][start:stop] for name in self.columns}
        for row, (place, number) in zip(rows, numbers.items(), strict=False):
            values = events[field_column(place)].view()
            values.flags.writeable = False  # or the kernel would compile for both kinds of buffer
            if _to_fixed(values, number.centre, number.scale, number.roots, number.knee, row):
                _fill(row, offsets)
        if len(self.indicators):
            columns, marked = self.indicators.T
            wanted = np.unique(columns).tolist()
            codes = self.schema.codes(batch.symbols[start:stop], events, {}, wanted)
            rows[len(numbers) :, : stop - start] = ONE * (codes[columns] == marked[:, None])
        return rows

    def _windows(self, batch: Episodes, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows around these events, and the ranges of those rows that have a whole window."""
        since = max(start - self.radius, 0)
        first, last = batch.offsets.searchsorted([start + 1, stop])
        offsets = batch.offsets[first - 1 : last + 1]
        # A stretch cut from an episode also lacks the values that its first nulls would take.
        needed = np.where(batch.started[first - 1 : last], self.lags[-1], self.radius)
        ranges = np.stack([np.maximum(offsets[:-1] + needed, start), np.minimum(offsets[1:], stop)])
        return self.rows(batch, since, stop, _BLOCK), ranges[:, ranges[0] < ranges[1]] - since

    @cached_property
    def runs(self) -> list[range]:
        """The places in `lags` of each run of consecutive lags."""
        starts = np.flatnonzero(np.diff(self.lags, prepend=-2) > 1).tolist()
        return list(map(range, starts, [*starts[1:], len(self.lags)]))


class _Products:
    """Sums z z' at a cost that grows with the window, and not with its square.

    Let M[i, j] be the sum of row(t - i) row(t - j)' over the events t from a up to b. Then

        M[i + 1, j + 1] = M[i, j] + row(a - 1 - i) row(a - 1 - j)' - row(b - 1 - i) row(b - 1 - j)'

    So only the first lag of each run is multiplied out, and the rest follows from the edges.
    """

    def __init__(self, statistic: FieldMoments) -> None:
        self._lags, self._runs, self._width = statistic.lags, statistic.runs, statistic.width
        count, width = len(self._lags), self._width
        self._direct = np.zeros((len(self._runs), count, width, width), np.int64)
        self._sums = np.zeros((count, width), np.int64)
        self._edges = np.zeros((count * width, count * width), np.int64)
        self._edge_sums = np.zeros(count * width, np.int64)
        self._windows = 0

    def add(self, rows: np.ndarray, ranges: np.ndarray) -> None:
        """The windows of the events in these (2, ranges) of the rows."""
        if not ranges.size:
            return
        self._windows += int(np.diff(ranges, axis=0).sum())
        ranges = np.ascontiguousarray(ranges)
        for run, direct in zip(self._runs, self._direct, strict=True):
            _multiply(rows, ranges, self._lags, run.start, direct, self._sums[run.start])
        for sign, edges in ((1, ranges[0]), (-1, ranges[1])):
            for part in np.split(edges, range(_EXACT, len(edges), _EXACT)):
                # Under lag i stands the row that lag i - 1 has in the formula.
                windows = rows[:, part[:, None] - self._lags].transpose(1, 2, 0)
                windows = windows.reshape(len(part), -1)
                self._edges += sign * (windows.T @ windows).astype(np.int64)
                self._edge_sums += sign * windows.sum(axis=0).astype(np.int64)

    def moments(self) -> np.ndarray:
        count, width = self._sums.shape
        blocks = self._edges.reshape(count, width, count, width).transpose(0, 2, 1, 3).copy()
        firsts = [run.start for run in self._runs]
        sums = self._sums.copy()
        for lag in range(count):
            if lag in firsts:
                blocks[lag] = self._direct[firsts.index(lag)]
                continue
            blocks[lag, 1:] += blocks[lag - 1, :-1]
            blocks[lag, firsts] = self._direct[:, lag].swapaxes(1, 2)
            sums[lag] = sums[lag - 1] + self._edge_sums.reshape(count, width)[lag]
        moments = np.empty((1 + count * width,) * 2, np.int64)
        moments[0, 0] = self._windows * int(ONE) ** 2
        moments[0, 1:] = moments[1:, 0] = sums.ravel() * int(ONE)
        moments[1:, 1:] = blocks.transpose(0, 2, 1, 3).reshape(count * width, -1)
        return moments


@kernel()
def _to_fixed(
    values: np.ndarray, centre: float, scale: float, roots: int, knee: float, row: np.ndarray
) -> int:
    """`Number.standard` in fixed point, with NaN outside the range. Returns how many are NaN."""
    factor, lacking = ONE / scale, 0
    for event in range(len(values) if roots else 0):
        size = 1 + abs(values[event]) / knee
        for _ in range(roots):
            size = np.sqrt(size)
        row[event] = np.copysign(size - 1, values[event])
    for event in range(len(values)):
        fixed = np.rint(((row[event] if roots else values[event]) - centre) * factor)
        is_good = abs(fixed) <= RANGE * ONE
        row[event] = fixed if is_good else np.nan
        lacking += not is_good
    return lacking


@kernel()
def _fill(row: np.ndarray, offsets: np.ndarray) -> None:
    for episode in range(len(offsets) - 1):
        last, age = 0.0, 0
        for event in range(offsets[episode], offsets[episode + 1]):
            if np.isnan(row[event]):
                age += 1
                row[event] = last if age <= HOLD else 0.0
            else:
                last, age = row[event], 0


@kernel(fastmath=REORDER)  # the sums are of whole numbers, and exact in any order
def _multiply(
    rows: np.ndarray,
    ranges: np.ndarray,
    lags: np.ndarray,
    own: int,
    products: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Over the ranges' events, add up the rows at `lags[own]`, and their products with each lag's.

    Those rows are copied into a block, with 0 between the ranges, so short episodes are as quick.
    """
    width, first, number = len(rows), ranges[0, 0], 0
    block = np.empty((width + 3, _BLOCK))
    while number < ranges.shape[1]:
        first = max(first, ranges[0, number])
        block[:] = 0
        while number < ranges.shape[1] and ranges[0, number] < first + _BLOCK:
            start, stop = max(ranges[0, number], first), min(ranges[1, number], first + _BLOCK)
            for column in range(width):
                source, target = rows[column, start - lags[own] :], block[column, start - first :]
                total = 0.0
                for event in range(np.uint64(stop - start)):
                    target[event] = source[event]
                    total += source[event]
                sums[column] += np.int64(total)
            if stop < ranges[1, number]:
                break
            number += 1
        for place in range(len(lags)):
            _multiply_block(block, rows, np.uint64(first - lags[place]), products[place])
        first += _BLOCK


@kernel(fastmath=REORDER)
def _multiply_block(block: np.ndarray, rows: np.ndarray, first: Index, into: np.ndarray) -> None:
    """into += block rows', four by two at a time, so that each number loaded serves often."""
    width, found = len(rows), np.empty((4, 2))
    for left in range(0, width, 4):
        for right in range(0, width, 2):
            other = min(right + 1, width - 1)
            a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = 0.0
            for event in range(np.uint64(_BLOCK)):
                x, y = rows[right, first + event], rows[other, first + event]
                a, b = block[left, event], block[left + 1, event]
                c, d = block[left + 2, event], block[left + 3, event]
                a0, a1, b0, b1 = a0 + a * x, a1 + a * y, b0 + b * x, b1 + b * y
                c0, c1, d0, d1 = c0 + c * x, c1 + c * y, d0 + d * x, d1 + d * y
            found[0, 0], found[0, 1], found[1, 0], found[1, 1] = a0, a1, b0, b1
            found[2, 0], found[2, 1], found[3, 0], found[3, 1] = c0, c1, d0, d1
            for down in range(min(4, width - left)):
                for across in range(min(2, width - right)):
                    into[left + down, right + across] += np.int64(found[down, across])
