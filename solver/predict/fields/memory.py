"""The fields' block of a predictor's state, and the features that the heads read from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from spectrail.jit import kernel
from spectrail.records import from_stored, stored_as, to_stored
from spectrail.solver.core.columns import NULL, times_of
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.statistics.fields.parents import DEEPEST_LAG
from spectrail.solver.statistics.fields.schema import (
    MISSING,
    RANGE,
    SYMBOL,
    Schema,
    field_column,
    shifted,
)

# The weight of a new value in each mean. With zero it is the mean of the whole episode.
MEAN_RATES = (1 / 4, 1 / 16, 1 / 64, 0.0)
EARLY_VALUES = 20  # make up one more mean, from which a drift within the episode shows
N_MEANS = len(MEAN_RATES) + 1
CHANGE_RATE = 0.15  # of a new change, in the mean size of a number's changes
SHARE_RATE = 0.15  # of a new event, in the share of each value of a category
MOST_SUMS = 64  # of a number over a symbol, in all
MOST_SUMMED_SYMBOLS = 16  # the commonest, so that MOST_SUMS leaves room for four numbers
MOST_SHOWN_VALUES = 64  # of all the categories together, that have features of their own
MOST_BELIEVED = 1e6  # standard units


class Slots(NamedTuple):
    """Where each part of the block begins. "Usable" numbers are defined in `FieldMemory.usable`."""

    steps: int  # events so far
    now: int  # the last event's time
    logged: int  # each number as the last event had it
    seen: int  # how many usable values each has had
    age: int  # events since the last of those
    last: int  # that value, as a standard number
    change: int  # the fading mean size of its changes
    means: int  # (numbers, N_MEANS) of what is left after the usual effect of the indicators
    sums: int  # (summed symbols, numbers) of the logged values
    latest: int  # each category's last code that was not null, or -1
    shares: int  # the fading share of each of their commonest values
    codes: int  # (DEEPEST_LAG, columns of `Schema.codes`), newest first
    window: int  # (lags, width): the rows that the next event's window will hold
    ring: int  # the rows back to the longest season, each at its step modulo their number
    stop: int


@stored_as("indicators lags usual spreads changes projection")
@dataclass(frozen=True, eq=False)
class Constants:
    """What was fitted of the memory. A model and its holdout model share it, as their heads do."""

    indicators: np.ndarray  # as in `FieldMoments`
    lags: np.ndarray  # those of its lags that are in use, without 0
    usual: np.ndarray  # (1 + indicators, numbers): each number's mean given the indicators
    spreads: np.ndarray  # (numbers,): each one's deviation from that mean
    changes: np.ndarray  # (numbers,): the usual size of a change
    projection: np.ndarray  # (1 + recent rows' entries, rank): to the linear predictive state


@dataclass(frozen=True, eq=False)
class FieldMemory:
    """An event updates it in constant time. Methods take (rows, `size`) blocks, or their first
    `visible` columns if they only read."""

    schema: Schema
    constants: Constants

    @cached_property
    def slots(self) -> Slots:
        numbers, lags = len(self.schema.numbers), self.constants.lags
        has_seasons = len(lags) and lags[-1] > len(lags)
        sizes = [1, 1, *[numbers] * 5, numbers * N_MEANS, self._summed * numbers]
        sizes += [len(self._shown), self._shown.sum(), DEEPEST_LAG * len(self.schema.sizes)]
        sizes += [len(lags) * self.width, lags[-1] * self.width if has_seasons else 0]
        return Slots(*map(int, accumulate(sizes, initial=0)))

    @property
    def size(self) -> int:
        return self.slots.stop

    @property
    def visible(self) -> int:
        """The ring serves only to refill the window."""
        return self.slots.ring

    @property
    def width(self) -> int:
        return len(self.schema.numbers) + len(self.constants.indicators)

    def part(self, blocks: np.ndarray, name: str) -> np.ndarray:
        """A view of the slots of this name."""
        number = Slots._fields.index(name)
        return blocks[..., self.slots[number] : self.slots[number + 1]]

    def start(self) -> np.ndarray:
        block = np.zeros(self.size)
        for name, value in (
            ("now", np.nan),
            ("logged", np.nan),
            ("last", self.constants.usual[0]),
            ("change", self.constants.changes),
            ("latest", -1),
            ("codes", np.tile(self.schema.sizes, DEEPEST_LAG)),
        ):
            self.part(block, name)[:] = value
        return block

    def columns(self, episodes: Episodes) -> dict[str, np.ndarray]:
        """Every field's column. One that the episodes lack is null."""
        found, count = {}, len(episodes.symbols)
        for place in range(len(self.schema.fields)):
            name, is_number = field_column(place), place in self.schema.numbers
            if (column := episodes.events.get(name)) is None:
                column = np.full(count, np.nan) if is_number else np.full(count, NULL, np.uint8)
            found[name] = column
        return found

    def numbers(self, columns: Mapping[str, np.ndarray], count: int) -> np.ndarray:
        """(events, numbers), as they were logged."""
        logged = np.empty((count, len(self.schema.numbers)))
        for number, place in enumerate(self.schema.numbers):
            logged[:, number] = columns[field_column(place)]
        return logged

    def standard(self, logged: np.ndarray) -> np.ndarray:
        standard = np.empty_like(logged)
        for number, field in enumerate(self.schema.numbers.values()):
            standard[:, number] = field.standard(logged[:, number])
        return standard

    def usable(self, standard: np.ndarray, previous: np.ndarray) -> np.ndarray:
        """The standard numbers with NaN for those not to be believed, given the logged ones before.

        One outside the range is believed only if it has moved there, by a step within the range. So
        a glitch or a stuck sensor leaves the state as it was, and a real drift is followed.
        """
        is_far = np.abs(standard) > RANGE
        if not is_far.any():
            return standard
        step = np.abs(standard - self.standard(previous))
        has_moved = (step > 0) & (step <= RANGE) & (np.abs(standard) < MOST_BELIEVED)
        return np.where(is_far & ~has_moved, np.nan, standard)

    def codes(
        self, symbols: np.ndarray, columns: Mapping[str, np.ndarray], previous: np.ndarray
    ) -> np.ndarray:
        """(events, columns), given the (events, numbers) logged before each."""
        held = dict(zip(self.schema.numbers, previous.T, strict=True))
        return np.ascontiguousarray(self.schema.codes(symbols, columns, held).T)

    def indicators(self, codes: np.ndarray) -> np.ndarray:
        columns, marked = self.constants.indicators.T
        return (codes[:, columns] == marked).astype(float)

    def scan(
        self, episodes: Episodes, states: np.ndarray, first: int, trail: np.ndarray | None = None
    ) -> None:
        """Advance each episode's row of `states`, in which the block begins at column `first`.

        `trail` gets the block at every position, from that column on as far as it has room.
        """
        columns, count = self.columns(episodes), len(episodes.symbols)
        logged = self.numbers(columns, count)
        previous = shifted(logged, episodes.offsets, self.part(states[:, first:], "logged"))
        codes = self.codes(episodes.symbols, columns, previous)
        indicators, usual = self.indicators(codes), self.constants.usual
        rows = np.hstack([self.usable(self.standard(logged), previous), indicators])
        events = times_of(episodes), logged, rows, usual[0] + indicators @ usual[1:], codes
        trail = np.zeros((0, 0)) if trail is None else trail
        offsets = np.array(episodes.offsets, np.int64)
        _scan(offsets, events, tuple(self.slots), self._tables, states, first, trail)

    def features(self, blocks: np.ndarray) -> np.ndarray:
        """float32 (rows, features), of about unit size. `feature_owners` has the field of each."""
        part, count, numbers = self.part, len(blocks), len(self.schema.numbers)
        typical = np.tile([each.typical for each in self.schema.numbers.values()], self._summed)
        codes = part(blocks, "codes")[:, 1 : 1 + len(self.schema.fields)]
        shown = np.repeat(np.arange(len(self._shown)), self._shown)
        values = np.concatenate([np.arange(size) for size in [0, *self._shown]])
        means = part(blocks, "means").reshape(count, numbers, N_MEANS)
        means = means / self.constants.spreads[:, None]  # regimes may dwarf what wear adds
        parts = [
            _softened(part(blocks, "last")),
            _softened(means.reshape(count, numbers * N_MEANS)),
            _softened(means[:, :, 1] - means[:, :, -1]),  # the drift since the episode began
            np.log(part(blocks, "change") / self.constants.changes + 0.1),
            np.arcsinh(part(blocks, "sums") / typical),
            codes == self._null_codes,
            part(blocks, "latest")[:, shown] == values,
            part(blocks, "shares"),
            _softened(self.predictive_state(blocks)),
        ]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    @cached_property
    def feature_owners(self) -> np.ndarray:
        """The field that each feature is of; -1 for the predictive state, which is of them all."""
        numbers, shown = (
            list(self.schema.numbers),
            np.repeat([*self.schema.categories], self._shown),
        )
        parts = [numbers, np.repeat(numbers, N_MEANS), numbers * (2 + self._summed)]
        parts += [range(len(self.schema.fields)), shown, shown]
        return np.concatenate([*parts, [-1] * self.constants.projection.shape[1]]).astype(np.int64)

    def predictive_state(self, blocks: np.ndarray) -> np.ndarray:
        """The directions of the recent rows that say most about the next few, each of unit size."""
        projection = self.constants.projection
        return (
            projection[0] + self.part(blocks, "window")[:, : len(projection) - 1] @ projection[1:]
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        return to_stored(self.constants, "field_memory_")

    @classmethod
    def from_arrays(cls, schema: Schema, arrays: Mapping[str, np.ndarray]) -> "FieldMemory":
        return cls(schema, from_stored(Constants, arrays, "field_memory_"))

    @cached_property
    def _summed(self) -> int:
        """The commonest symbols, over each of which the numbers are summed."""
        room = max(MOST_SUMS // max(len(self.schema.numbers), 1), 1)
        return min(len(self.schema.symbols), MOST_SUMMED_SYMBOLS, room)

    @cached_property
    def _shown(self) -> np.ndarray:
        """For each category, its commonest values that have features."""
        categories = self.schema.categories.values()
        room = max(MOST_SHOWN_VALUES // max(len(categories), 1), 4)
        return np.array([min(each.values, room) for each in categories], np.int64)

    @cached_property
    def _null_codes(self) -> np.ndarray:
        numbers, fields = self.schema.numbers, enumerate(self.schema.fields)
        return np.array([MISSING if p in numbers else each.n_codes - 1 for p, each in fields])

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray]:
        """The lags; and for each category its column of codes, its null and its values shown."""
        places = np.array([*self.schema.categories], np.int64)
        categories = np.column_stack([1 + places, self._null_codes[places], self._shown])
        return np.array(self.constants.lags, np.int64), categories


def _softened(values: np.ndarray) -> np.ndarray:
    """Nearly unchanged up to 4 and logarithmic beyond, so that no input of a network is huge."""
    return 4 * np.arcsinh(values.astype(np.float32) / 4)


@kernel()
def _scan(
    offsets: np.ndarray,
    events: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    slots: tuple[int, ...],
    tables: tuple[np.ndarray, np.ndarray],
    states: np.ndarray,
    first: int,
    trail: np.ndarray,
) -> None:
    times, logged, rows, usual, codes = events
    at, (lags, categories) = Slots(*slots), tables
    copied = min(trail.shape[1] - first, at.stop) if len(trail) else 0
    row = np.empty(rows.shape[1])
    for episode in range(len(offsets) - 1):
        block = states[episode, first:]
        for event in range(offsets[episode], offsets[episode + 1] + 1):
            if copied:
                kept = trail[event + episode, first:]
                for slot in range(np.uint64(copied)):
                    kept[slot] = block[slot]
            if event == offsets[episode + 1]:
                break
            _note_numbers(block, at, logged[event], rows[event], usual[event], codes[event, SYMBOL])
            _note_codes(block, at, codes[event], categories)
            for column in range(len(row)):
                if column >= logged.shape[1]:
                    row[column] = rows[event, column]
                elif block[at.seen + column]:
                    row[column] = block[at.last + column]
                else:
                    row[column] = usual[event, column]
            _move_window(block, at, row, lags)
            block[at.steps] += 1
            block[at.now] = times[event]


@kernel()
def _note_numbers(
    block: np.ndarray, at: Slots, logged: np.ndarray, row: np.ndarray, usual: np.ndarray, rank: int
) -> None:
    for number in range(len(logged)):
        block[at.logged + number], value = logged[number], row[number]
        block[at.age + number] += 1
        if np.isnan(value):
            continue
        seen = block[at.seen + number] + 1
        if seen > 1:
            change = abs(value - block[at.last + number])
            block[at.change + number] += CHANGE_RATE * (change - block[at.change + number])
        block[at.seen + number], block[at.age + number], block[at.last + number] = seen, 0, value
        means, rest = at.means + number * N_MEANS, value - usual[number]
        for place, rate in enumerate(MEAN_RATES):  # a plain mean, until there are values enough
            block[means + place] += max(rate, 1 / seen) * (rest - block[means + place])
        if seen <= EARLY_VALUES:
            block[means + N_MEANS - 1] += (rest - block[means + N_MEANS - 1]) / seen
        total = at.sums + rank * len(logged) + number
        if total < at.latest:
            block[total] += logged[number]


@kernel()
def _note_codes(block: np.ndarray, at: Slots, codes: np.ndarray, categories: np.ndarray) -> None:
    slot = at.shares
    for number in range(len(categories)):
        code, shown = codes[categories[number, 0]], categories[number, 2]
        if code != categories[number, 1]:
            block[at.latest + number] = code
            for value in range(shown):
                share = (1 - SHARE_RATE) * block[slot + value] + SHARE_RATE * (value == code)
                block[slot + value] = share if share > 1e-9 else 0.0  # denormal numbers are slow
        slot += shown
    for older in range(at.window - 1, at.codes + len(codes) - 1, -1):
        block[older] = block[older - len(codes)]
    for column in range(len(codes)):
        block[at.codes + column] = codes[column]


@kernel()
def _move_window(block: np.ndarray, at: Slots, row: np.ndarray, lags: np.ndarray) -> None:
    width, steps = len(row), int(block[at.steps])
    has_ring = at.stop > at.ring
    for column in range(width if has_ring else 0):
        block[at.ring + steps % lags[-1] * width + column] = row[column]
    for place in range(len(lags) - 1, -1, -1):
        if lags[place] == 1:
            source = row
        elif lags[place - 1] == lags[place] - 1:
            source = block[at.window + (place - 1) * width :]
        else:
            source = block[at.ring + (steps + 1 - lags[place]) % lags[-1] * width :]
        target = block[at.window + place * width :]
        for column in range(np.uint64(width)):
            target[column] = source[column]
