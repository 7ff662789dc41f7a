"""What is remembered of an episode beside the symbols' own state, and how a network sees it.

A *memory* is a row of floats: the slots below, three numbers for each class of symbol, and the
attributes' codes. A class is one of the commonest symbols, or all the rest.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spectrail.records import stored_as
from spectrail.solver.core.columns import NOT_GIVEN

NOW, BEGAN, STEPS = 0, 1, 2  # the times of the last event and the first; NaN if not known
LAST, SYMBOLS = 3, 3  # the ranks of the last symbols, newest first; -1 where there are none
GAP, GAPS = LAST + SYMBOLS, 4  # and the last gaps, on the scale of `Lens.gauge`
FIXED = GAP + GAPS

MOST_CLASSES = 40
FADING = 0.97  # of a class's earlier gaps, at each new one
MIDDLE_STEP = 100  # stands for the steps before a stretch that was cut from a long episode
EARLIEST_DATE = 1e8  # seconds since 1970; smaller times count from somewhere else
DAY, WEEK = 86_400.0, 604_800.0
_KNOTS = np.linspace(-2.5, 2.5, 9)


def remember(
    ranks: np.ndarray,
    times: np.ndarray,
    offsets: np.ndarray,
    first: np.ndarray,
    classes: int,
    gauge: np.ndarray,
    out: np.ndarray,
) -> None:
    """The memory at each position. It runs as it is for one event, and compiled for many."""
    for episode in range(len(offsets) - 1):
        for slot in range(first.shape[1]):
            out[offsets[episode] + episode, slot] = first[episode, slot]
        for event in range(offsets[episode], offsets[episode + 1]):
            old, new = out[event + episode], out[event + episode + 1]
            for slot in range(len(old)):
                new[slot] = old[slot]
            for back in range(1, SYMBOLS):
                new[LAST + back] = old[LAST + back - 1]
            for back in range(1, GAPS):
                new[GAP + back] = old[GAP + back - 1]
            new[NOW], new[STEPS], new[LAST] = times[event], old[STEPS] + 1, ranks[event]
            own, gap = FIXED + min(ranks[event], classes - 1), times[event] - old[NOW]
            if old[STEPS] == 0:
                new[BEGAN], gap = times[event], math.nan
            new[own] += 1
            new[GAP] = math.nan
            if not math.isnan(gap):
                new[GAP] = (math.log(max(gap, 0.0) + gauge[0]) - gauge[1]) / gauge[2]
                new[own + classes] = FADING * old[own + classes] + 1
                new[own + 2 * classes] = FADING * old[own + 2 * classes] + new[GAP]


@stored_as("sizes gauge periods levels owners")
@dataclass(frozen=True, eq=False)
class Lens:
    """Memories as a network's inputs. Whatever is not known gives zeros."""

    sizes: np.ndarray  # the numbers of classes and of attributes
    gauge: np.ndarray  # a gap g is seen as (log(g + gauge[0]) - gauge[1]) / gauge[2]
    periods: np.ndarray  # of the calendar, those that the log has gone through often enough
    levels: np.ndarray  # float32 (features, 256): a feature's value for each code of its attribute
    owners: np.ndarray  # (features,): that attribute

    @cached_property
    def classes(self) -> int:
        return int(self.sizes[0])

    @cached_property
    def attributes(self) -> slice:
        first = FIXED + 3 * self.classes
        return slice(first, first + int(self.sizes[1]))

    def blank(self, started: bool = True) -> np.ndarray:
        memory = np.zeros(self.attributes.stop)
        memory[:FIXED], memory[LAST:GAP], memory[self.attributes] = np.nan, -1, NOT_GIVEN
        memory[STEPS] = 0 if started else MIDDLE_STEP
        return memory

    def of_symbols(self, memories: np.ndarray) -> np.ndarray:
        last = np.minimum(memories[:, LAST:GAP, None], self.classes - 1) == np.arange(self.classes)
        counts = np.log1p(memories[:, FIXED : FIXED + self.classes], dtype=np.float32)
        steps = memories[:, STEPS, None]
        parts = [last.reshape(len(last), SYMBOLS * self.classes), counts]
        return np.concatenate([*parts, np.log1p(steps), steps == 0], axis=1, dtype=np.float32)

    def of_attributes(self, memories: np.ndarray) -> np.ndarray:
        codes = memories[:, self.attributes].astype(np.intp)[:, self.owners]
        return self.levels[np.arange(len(self.owners)), codes]

    def of_times(self, memories: np.ndarray) -> np.ndarray:
        weights, sums = self._by_class(memories)
        now, (floor, centre, scale) = memories[:, NOW, None], self.gauge
        passed = (np.log(np.maximum(now - memories[:, BEGAN, None], 0) + floor) - centre) / scale
        gaps = np.hstack([memories[:, GAP:FIXED], passed]).astype(np.float32).clip(-6, 6)
        near = np.maximum(1 - np.abs(gaps[:, :1].clip(-2.5, 2.5) - _KNOTS) / 0.625, 0)
        pace = sums.sum(axis=1, keepdims=True) / (weights.sum(axis=1, keepdims=True) + 1)
        parts = [gaps, gaps == gaps, near, pace, sums / (weights + 1)]
        for period in self.periods:
            turn = np.where(now > EARLIEST_DATE, now / period % 1, np.nan).astype(np.float32)
            angles = turn * (2 * np.pi * np.arange(1, 4, dtype=np.float32))
            parts += [np.sin(angles), np.cos(angles)]
            parts += [np.floor(7 * turn) == np.arange(7)] if period == WEEK else []
        features = np.concatenate(parts, axis=1, dtype=np.float32)
        features[np.isnan(features)] = 0
        return features

    def of_next(self, memories: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """The symbol whose gap is asked for, and how long it has taken in this episode so far."""
        rows, own = np.arange(len(ranks)), np.minimum(ranks, self.classes - 1)
        weights, sums = (each[rows, own, None] for each in self._by_class(memories))
        parts = [own[:, None] == np.arange(self.classes), sums / (weights + 0.5), np.log1p(weights)]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def _by_class(self, memories: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, count = FIXED + self.classes, self.classes
        return memories[:, first : first + count], memories[:, first + count : first + 2 * count]
