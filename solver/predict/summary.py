"""The summary of a whole episode: what the members forget, and all that they do not see.

It is a fixed number of columns of the state, which an event updates in constant time. Every head
reads the same `features` of it. A *class* is one of the commonest symbols, or all the rest.

| Columns | Hold |
|---|---|
| NOW, BEGAN | The times of the last event and of the first; NaN if not known |
| STEPS | How many events there have been |
| LAST | The ranks of the last three symbols, newest first; -1 where there are none |
| GAP | The last four gaps, standardised; NaN if not known |
| counts | For each class, its events |
| paces | For each class, the fading number of its gaps, and then their fading sum |
| attributes | The code of each attribute |
| recent | For each fading rate and class, its fading count |
| fields | What `fields/memory.py` keeps of them |
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from spectrail.jit import Index, kernel
from spectrail.records import stored_as
from spectrail.solver.core.codes import Codes
from spectrail.solver.core.columns import NOT_GIVEN, NULL, TIME, attributes_of, times_of
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.predict.fields.memory import FieldMemory
from spectrail.solver.predict.members.member import Query, Walk
from spectrail.solver.statistics.gaps import Ranks

NOW, BEGAN, STEPS = 0, 1, 2  # columns of a summary, as in the table above
LAST, LAST_SYMBOLS = 3, 3  # its first column, and how many it has
GAP, LAST_GAPS = LAST + LAST_SYMBOLS, 4
COUNTS = GAP + LAST_GAPS

# Stored heads were fitted with these, so they are part of the format.
PACE_FADING = 0.97  # of a class's earlier gaps at each new one: a memory of about thirty
MIDDLE_STEP = 100  # stands for the steps before a stretch that was cut from a long episode
EARLIEST_DATE = 1e8  # seconds since 1970, in 1973; smaller times count from somewhere else
DAY, WEEK = 86_400.0, 604_800.0  # in seconds
FARTHEST = 6.0  # deviations, at which a gap is clipped
KNOTS, KNOT_RANGE = 9, 2.5  # hats over so many deviations each way, by which the last gap is seen
HARMONICS = 3  # of a period; the third resolves working hours
_TIME_FEATURES = 2 * (LAST_GAPS + 1) + KNOTS + 1  # beside those by class and by period
_LOG_COUNTS = np.log1p(np.arange(256, dtype=np.float32))  # a table is quicker than a logarithm


@stored_as(
    "ranked classes fading gauge periods levels owners attributes", optional="field_features"
)
@dataclass(frozen=True, eq=False)
class Summary:
    ranked: np.ndarray  # the codes that have a rank, commonest first. All others share the next.
    classes: np.ndarray  # int32, by rank. The highest class is the rest.
    fading: np.ndarray  # the rates of the fading counts
    # (a, b, c): a gap g is seen as (ln(g + a) - b) / c. Empty for a log without times.
    gap_scale: np.ndarray
    periods: np.ndarray  # of the calendar, those that the log has gone through often enough
    levels: np.ndarray  # float32 (features, 256): a feature's value for each code of its attribute
    owners: np.ndarray  # (features,): that attribute
    attributes: np.ndarray  # (1,): how many the log has
    field_features: np.ndarray | None = None  # which of the memory's features the heads read
    fields: FieldMemory | None = field(default=None, compare=False)  # stored with their model

    @cached_property
    def ranks(self) -> Ranks:
        return Ranks(self.ranked)

    @cached_property
    def n_classes(self) -> int:
        return int(self.classes.max()) + 1

    @cached_property
    def named(self) -> np.ndarray:
        """The code of each class but the rest."""
        ranks = np.flatnonzero(self.classes < self.n_classes - 1)
        return self.ranked[ranks[self.classes[ranks].argsort()]]

    @property
    def has_times(self) -> bool:
        return len(self.gap_scale) > 0

    @cached_property
    def attribute_columns(self) -> slice:
        first = COUNTS + 3 * self.n_classes
        return slice(first, first + int(self.attributes[0]))

    @cached_property
    def fields_at(self) -> int:
        return self.attribute_columns.stop + len(self.fading) * self.n_classes

    @cached_property
    def size(self) -> int:
        return self.fields_at + (self.fields.size if self.fields else 0)

    @cached_property
    def visible(self) -> int:
        """The first columns, which are all that is needed of a state that will not move on."""
        return self.fields_at + (self.fields.visible if self.fields else 0)

    @cached_property
    def of_symbols(self) -> int:
        """How many of the first features come from the symbols alone."""
        return (LAST_SYMBOLS + 2 + len(self.fading)) * self.n_classes + 2

    @cached_property
    def of_times(self) -> int:
        """How many features come from the times."""
        calendar = 2 * HARMONICS * len(self.periods) + 7 * int(WEEK in self.periods)
        return _TIME_FEATURES + self.n_classes + calendar if self.has_times else 0

    @cached_property
    def of_fields(self) -> int:
        """How many of the last features come from the fields."""
        return 0 if self.field_features is None else len(self.field_features)

    @cached_property
    def n_features(self) -> int:
        return self.of_symbols + len(self.owners) + self.of_times + self.of_fields

    def start(self, started: bool = True) -> np.ndarray:
        row = np.zeros(self.size)
        row[:COUNTS], row[LAST:GAP], row[self.attribute_columns] = np.nan, -1, NOT_GIVEN
        row[STEPS] = 0 if started else MIDDLE_STEP
        if self.fields:
            row[self.fields_at :] = self.fields.start()
        return row

    def move(
        self,
        walk: Walk,
        column: int,
        times: np.ndarray,
        attributes: np.ndarray,
        fields: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        """Follow a walk, in the columns from `column` on. The rest are by event."""
        _move(*walk[:4], column, times, attributes, *self._for_moving)
        if self.fields:
            events = {**(fields or {}), TIME: times}
            episodes = replace(Episodes.whole(walk.symbols, walk.offsets), events=events)
            self.fields.scan(episodes, walk.states, column + self.fields_at, walk.trail)

    def field_blocks(self, rows: np.ndarray) -> np.ndarray:
        """A view of the fields' columns of these summaries."""
        return rows[:, self.fields_at :]

    def along(self, episodes: Episodes, rows: np.ndarray) -> np.ndarray:
        """The summary at each position. `rows` go in as the first, and end as the last."""
        trail = np.empty((len(episodes.symbols) + len(episodes), self.visible))
        self.move(Walk.along(episodes, rows, trail), 0, *self.columns_of(episodes))
        return trail

    def columns_of(
        self, episodes: Episodes
    ) -> tuple[np.ndarray, np.ndarray, Mapping[str, np.ndarray]]:
        return times_of(episodes), attributes_of(episodes, int(self.attributes[0])), episodes.events

    def starts(self, episodes: Episodes) -> np.ndarray:
        return np.stack([self.start(False), self.start(True)])[episodes.started.astype(int)]

    def features(self, states: np.ndarray, column: int = 0) -> np.ndarray:
        """float32 (states, features): of the symbols, the attributes, the times and the fields.

        Whatever is not known gives zeros.
        """
        features = np.zeros((len(states), self.n_features), np.float32)
        _of_symbols(
            states, column, self._classes, self.attribute_columns.stop, self.fields_at, features
        )
        if self.n_features > self.of_symbols:
            _of_covariates(states, column, features, *self._for_covariates)
        if self.fields and self.of_fields:
            blocks = states[:, column + self.fields_at :]
            features[:, -self.of_fields :] = self.fields.features(blocks)[:, self.field_features]
        return features

    def features_of_next(self, rows: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """The class of a symbol whose gap is asked for, and its pace in this episode so far."""
        own, count = self._classes[ranks], self.n_classes
        weights, sums = (rows[np.arange(len(own)), COUNTS + n * count + own, None] for n in (1, 2))
        parts = [own[:, None] == np.arange(count), sums / (weights + 0.5), np.log1p(weights)]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def last_ranks(self, rows: np.ndarray, back: int = 0) -> np.ndarray:
        """With the rank of the rarest symbols where there is none."""
        ranks = rows[:, LAST + back].astype(np.int64)
        return np.where(ranks < 0, len(self.ranked), ranks)

    def outcome_classes(self, codes: Codes) -> np.ndarray:
        """The class of each outcome. The end has one of its own, after the rest."""
        classes = self._classes[self.ranks.of(np.arange(codes.end))]
        return np.append(classes, self.n_classes).astype(np.int64)

    def naming(self, codes: Codes) -> Query:
        """The query whose answer `masses` takes."""
        is_complete = len(self.named) == codes.n_symbols  # so the rest is just other
        return Query.naming(codes, np.append(self.named, [codes.other] * is_complete))

    def masses(self, query: Query, named: np.ndarray) -> np.ndarray:
        """float32 (rows, classes + 1): the chance of each class, and then of the end."""
        masses = np.empty((len(named), self.n_classes + 1), np.float32)
        masses[:, :-2], masses[:, -1] = named[:, query.place[self.named]], named[:, -1]
        has_rest = len(query.named) > self.n_classes
        masses[:, -2] = named[:, -2] if has_rest else np.maximum(1 - named.sum(axis=1), 0)
        return masses

    @cached_property
    def _classes(self) -> np.ndarray:
        return np.array(self.classes, np.int64)

    @cached_property
    def _for_moving(self) -> tuple[Any, ...]:
        numbers = np.array(self.fading, float), np.array(self.gap_scale, float)
        return self.ranks.table, self._classes, self.n_classes, *numbers

    @cached_property
    def _for_covariates(self) -> tuple[Any, ...]:
        numbers = np.array(self.gap_scale, float), np.array(self.periods, float)
        tables = np.array(self.levels, np.float32), np.array(self.owners, np.int64)
        return self.n_classes, self.of_symbols, *tables, *numbers


@kernel()
def _move(
    symbols: np.ndarray,
    offsets: np.ndarray,
    states: np.ndarray,
    trail: np.ndarray,
    column: int,
    times: np.ndarray,
    attributes: np.ndarray,
    ranks: np.ndarray,
    classes: np.ndarray,
    count: int,
    fading: np.ndarray,
    gap_scale: np.ndarray,
) -> None:
    """An attribute counts from its event on. That of the first event is known from the start."""
    attributes_at = COUNTS + 3 * count
    recent_at = attributes_at + attributes.shape[1]
    size = recent_at + len(fading) * count
    for episode in range(len(offsets) - 1):
        row, first, stop = states[episode, column:], offsets[episode], offsets[episode + 1]
        if row[STEPS] == 0 and first < stop:
            _learn_attributes(row, attributes_at, attributes, first)
        for event in range(first, stop + 1):
            for slot in range(np.uint64(size if len(trail) else 0)):
                trail[event + episode, np.uint64(column) + slot] = row[slot]
            if event == stop:
                break
            rank = ranks[min(symbols[event], len(ranks) - 1)]
            own, gap = classes[rank], times[event] - row[NOW]
            if row[STEPS] == 0:
                row[BEGAN], gap = times[event], math.nan
            for back in range(LAST_SYMBOLS - 1, 0, -1):
                row[LAST + back] = row[LAST + back - 1]
            for back in range(LAST_GAPS - 1, 0, -1):
                row[GAP + back] = row[GAP + back - 1]
            row[NOW], row[STEPS], row[LAST], row[GAP] = times[event], row[STEPS] + 1, rank, math.nan
            row[COUNTS + own] += 1
            if len(gap_scale) and not math.isnan(gap):
                row[GAP] = (math.log(max(gap, 0.0) + gap_scale[0]) - gap_scale[1]) / gap_scale[2]
                weight, total = COUNTS + count + own, COUNTS + 2 * count + own
                row[weight] = PACE_FADING * row[weight] + 1
                row[total] = PACE_FADING * row[total] + row[GAP]
            _learn_attributes(row, attributes_at, attributes, event)
            for rate in range(len(fading)):
                at = np.uint64(recent_at + rate * count)
                for each in range(np.uint64(count)):
                    faded = row[at + each] * fading[rate]
                    row[at + each] = faded if faded > 1e-20 else 0.0  # denormal numbers are slow
                row[recent_at + rate * count + own] += 1


@kernel(forceinline=True)
def _learn_attributes(row: np.ndarray, at: int, attributes: np.ndarray, event: int) -> None:
    """Each keeps its first value that is not null."""
    for number in range(attributes.shape[1]):
        if row[at + number] in (NULL, NOT_GIVEN) and attributes[event, number] != NOT_GIVEN:
            row[at + number] = attributes[event, number]


@kernel()
def _of_symbols(
    states: np.ndarray,
    column: int,
    classes: np.ndarray,
    recent_at: int,
    size: int,
    features: np.ndarray,
) -> None:
    """The last classes; ln(1 + count); the length; whether each class has come; fading counts."""
    count = classes[-1] + 1
    counts_at = LAST_SYMBOLS * count
    came_at = counts_at + count + 2
    for row in range(len(states)):
        for back in range(LAST_SYMBOLS):
            rank = np.int64(states[row, column + LAST + back])
            if rank >= 0:
                features[row, back * count + classes[rank]] = 1
        for own in range(count):
            seen = np.int64(states[row, column + COUNTS + own])
            features[row, counts_at + own] = _log1p(seen)
            features[row, came_at + own] = seen > 0
        steps = np.int64(states[row, column + STEPS])
        features[row, came_at - 2], features[row, came_at - 1] = _log1p(steps), steps == 0
        for slot in range(np.uint64(size - recent_at)):
            faded = np.float32(states[row, np.uint64(column + recent_at) + slot])
            features[row, np.uint64(came_at + count) + slot] = faded / (np.float32(1) + faded)


@kernel(forceinline=True)
def _log1p(count: Index) -> np.float32:
    return np.float32(_LOG_COUNTS[count] if count < len(_LOG_COUNTS) else math.log1p(count))


@kernel()
def _of_covariates(
    states: np.ndarray,
    column: int,
    features: np.ndarray,
    count: int,
    first: int,
    levels: np.ndarray,
    owners: np.ndarray,
    gap_scale: np.ndarray,
    periods: np.ndarray,
) -> None:
    for each in range(len(states)):
        row, out = states[each, column:], features[each, first:]
        for feature in range(len(owners)):
            out[feature] = levels[feature, np.int64(row[COUNTS + 3 * count + owners[feature]])]
        if len(gap_scale):
            _of_times(row, count, gap_scale, periods, out[len(owners) :])


@kernel(forceinline=True)
def _of_times(
    row: np.ndarray, count: int, gap_scale: np.ndarray, periods: np.ndarray, out: np.ndarray
) -> None:
    """The last gaps and the time so far, and which are known; the pace; the calendar."""
    so_far = row[NOW] - row[BEGAN]
    if not math.isnan(so_far):
        so_far = (math.log(max(so_far, 0.0) + gap_scale[0]) - gap_scale[1]) / gap_scale[2]
    for back in range(LAST_GAPS + 1):
        value = row[GAP + back] if back < LAST_GAPS else so_far
        if not math.isnan(value):
            out[back], out[LAST_GAPS + 1 + back] = min(max(value, -FARTHEST), FARTHEST), 1
    at = 2 * (LAST_GAPS + 1)
    if not math.isnan(row[GAP]):
        place = (min(max(row[GAP] / KNOT_RANGE, -1.0), 1.0) + 1) / 2 * (KNOTS - 1)
        for knot in range(KNOTS):
            out[at + knot] = max(1 - abs(place - knot), 0.0)
    at, weights, sums = at + KNOTS, 0.0, 0.0
    for own in range(count):
        weight, total = row[COUNTS + count + own], row[COUNTS + 2 * count + own]
        weights, sums, out[at + 1 + own] = weights + weight, sums + total, total / (weight + 1)
    out[at], at = sums / (weights + 1), at + 1 + count
    for period in periods if row[NOW] > EARLIEST_DATE else periods[:0]:
        turn = row[NOW] / period % 1
        for harmonic in range(HARMONICS):
            angle = np.float32(2 * math.pi * (harmonic + 1) * turn)
            out[at + harmonic], out[at + HARMONICS + harmonic] = math.sin(angle), math.cos(angle)
        at += 2 * HARMONICS
        if period == WEEK:
            out[at + min(int(7 * turn), 6)], at = 1, at + 7
