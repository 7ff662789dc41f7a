"""A numeric column's line in fine cells. A tree gives each cell's chance, and this the rest.

A quantile's level is then moved, so that intervals cover as many real rows as they claim.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from spectrail.records import from_stored, stored_as, to_stored
from spectrail.solver.core.rows import MISSING, Rows

FARTHEST = 1e100  # a number beyond it counts as this one, so that no difference overflows
_TAIL_POWER = 2.0  # of the Pareto tails in the two endless cells; heavy, yet with a mean
_ROUNDING = 1e-6  # of a step: more than the error of a float, and less than any real difference


@stored_as("edges chances spikes ranges usual per_unit slot", "bounds")
@dataclass(frozen=True, eq=False)
class Grid:
    """The density is flat within a cell, but for the first and the last, which have no end.

    In those, the chance of lying d or more beyond the edge is (1 + d / w)^-2, where w is the width
    of the next cell. In a column of rounded numbers, each stands for the step around it. A whole
    number's step is one wide, so its density is its probability.
    """

    edges: np.ndarray  # (cells - 1,), rising; a cell includes its lower edge
    chances: np.ndarray  # of each cell, in the rows that it was cut from
    spikes: np.ndarray  # the cells that are one common value, which has a probability
    ranges: np.ndarray  # the sketch's state that each cell lies in
    usual: np.ndarray  # two numbers, between which nearly all lie
    per_unit: int  # steps to which the numbers are rounded: 100 for cents, and 0 if they are not
    slot: int  # the column's line in `Rows.numbers`
    bounds: np.ndarray | None = None  # two numbers, at or just inside the least and greatest seen

    def to_json(self) -> dict[str, Any]:
        return {name: np.asarray(value).tolist() for name, value in to_stored(self).items()}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Grid":
        return from_stored(
            cls, {k: np.array(v) if isinstance(v, list) else v for k, v in saved.items()}
        )

    def cells_of(self, numbers: np.ndarray) -> np.ndarray:
        cells = self.edges.searchsorted(numbers, side="right")
        return np.where(np.isnan(numbers), MISSING, cells).astype(np.uint8)

    def within(self, numbers: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """-log of each number's density given its cell, and zero where it is missing."""
        nats = self._log_widths.take(cells, mode="clip")
        for cell, side in ((0, 0), (len(self.edges), -1)):
            far = np.flatnonzero(cells == cell)
            distance = np.abs(numbers[far].clip(-FARTHEST, FARTHEST) - self.edges[side])
            nats[far] += (_TAIL_POWER + 1) * np.log1p(distance / self._widths[side])
        return nats

    def tail_penalty(self, numbers: np.ndarray) -> np.ndarray:
        """2 log(1 + distance outside the usual numbers / their width): nats, whatever the unit."""
        low, high = self.usual
        numbers = numbers.clip(-FARTHEST, FARTHEST)
        beyond = np.fmax(np.maximum(low - numbers, numbers - high), 0)
        return _TAIL_POWER * np.log1p(beyond / (high - low))

    def number_at(self, cells: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """The numbers with these shares of their cells below them."""
        shares, widths = shares.clip(_ROUNDING, 1 - _ROUNDING), self._widths[cells]
        lower = self.edges[np.maximum(cells.astype(np.int64) - 1, 0)]
        offsets = np.select(
            [cells == 0, cells == len(self.edges), self.spikes[cells] & (not self.per_unit)],
            [1 - shares ** (-1 / _TAIL_POWER), (1 - shares) ** (-1 / _TAIL_POWER) - 1, 0],
            shares,
        )
        numbers = lower + offsets * widths
        return np.floor(numbers * self.per_unit + 0.5) / self.per_unit if self.per_unit else numbers

    def quantile(self, chances: np.ndarray, level: float | np.ndarray) -> np.ndarray:
        """From (cells, rows), the least number with this much chance at or below it."""
        return self.number_at(*quantile_state(chances, level))

    def bounded(self, numbers: np.ndarray, level: float = 0.5) -> np.ndarray:
        """The numbers, moved inside the bounds, since the column may be a share or a day.

        The cells outside exist so that a new record has a likelihood. Quantiles stay in them only
        at a `level` so far out that the whole column's quantile does.
        """
        if self.bounds is None:
            return numbers
        (overall,) = self.quantile(self.chances[:, None], level)
        return numbers.clip(min(self.bounds[0], overall), max(self.bounds[1], overall))

    def chances_around(
        self, chances: np.ndarray, numbers: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """From (cells, rows), the chance below each row's number, and the chance up to it."""
        half_step = 0.5 / self.per_unit if self.per_unit else 0
        ends = numbers - half_step, numbers + half_step if half_step else just_above(numbers)
        under, upto = ((self._shares_below(end) * chances.T).sum(axis=1) for end in ends)
        return under, upto

    def shares_between(self, low: float, high: float) -> np.ndarray:
        """How much of each cell lies from `low` to `high`, both included."""
        if steps := self.per_unit:
            low = (np.ceil(low * steps - _ROUNDING) - 0.5) / steps
            high = (np.floor(high * steps + _ROUNDING) + 0.5) / steps
        elif np.isfinite(high):
            high = float(just_above(high))
        return np.maximum(self._shares_below(high) - self._shares_below(low), 0)

    @cached_property
    def membership(self) -> np.ndarray:
        """(cells, ranges): whether the cell lies in the range."""
        return np.eye(self.ranges[-1] + 1)[self.ranges]

    @cached_property
    def shares_of_range(self) -> np.ndarray:
        """P(cell | its range)."""
        return self.chances / (self.chances @ self.membership)[self.ranges]

    def _shares_below(self, numbers: np.ndarray | float) -> np.ndarray:
        """(..., cells): how much of each cell lies below each number."""
        number, edges, widths = np.asarray(numbers)[..., None], self.edges, self._widths
        lowest = (1 + np.maximum(edges[0] - number, 0) / widths[0]) ** -_TAIL_POWER
        inner = (np.clip(number, edges[:-1], edges[1:]) - edges[:-1]) / widths[1:-1]
        highest = 1 - (1 + np.maximum(number - edges[-1], 0) / widths[-1]) ** -_TAIL_POWER
        return np.concatenate([lowest, inner, highest], axis=-1)

    @cached_property
    def _widths(self) -> np.ndarray:
        """An endless cell's is the scale of its tail."""
        return np.pad(np.diff(self.edges), 1, "edge")

    @cached_property
    def _log_widths(self) -> np.ndarray:
        """For each cell, and last for a missing number."""
        logs = np.where(self.spikes, 0, np.log(self._widths))
        logs[[0, -1]] -= np.log(_TAIL_POWER)
        return np.append(logs, 0)


def just_above(number: np.ndarray | float) -> np.ndarray:
    return number + np.spacing(np.maximum(np.abs(number), 1e-200))


def quantile_state(chances: np.ndarray, level: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From (states, rows), the state in which the sum reaches `level`, and how far through it."""
    chances = np.maximum(chances, 1e-300)  # a raw spectral estimate may be negative
    upto, rows = chances.cumsum(axis=0), np.arange(chances.shape[1])
    wanted = level * upto[-1]
    states = (upto[:-1] < wanted).sum(axis=0)
    return states, 1 - (upto[states, rows] - wanted) / chances[states, rows]


def states_of(batch: Rows, grids: dict[int, Grid]) -> np.ndarray:
    """The rows' codes, with a cell in place of a range for each column that has a grid."""
    states = batch.codes.copy() if grids else batch.codes
    for column, grid in grids.items():
        states[column] = grid.cells_of(batch.numbers_in(grid.slot))
    return states


def within(batch: Rows, states: np.ndarray, grids: dict[int, Grid]) -> np.ndarray:
    """-log of the density of each row's numbers, given their cells."""
    each = (grid.within(batch.numbers_in(grid.slot), states[c]) for c, grid in grids.items())
    return sum(each, np.zeros(len(batch)))


@stored_as("tails information below above")
@dataclass(frozen=True, eq=False)
class LevelMap:
    """For one numeric column, which level of the model's distribution to read for each level.

    A hidden state covers a patch of rows, so a number that the other cells all but fix is still
    spread over its patch, and its intervals are too wide. With nothing given they are right. So
    the map depends on how much a row tells of the column, and is linear between the knots.
    The median does not move. `estimate/calibrate.py` makes it.
    """

    tails: np.ndarray  # (tails,), rising from 0 to 0.5: the share of rows to leave outside
    information: np.ndarray  # (knots,), rising from 0; see `information_gain`
    below: np.ndarray  # (knots, tails): the model's chance below the number that leaves that share
    above: np.ndarray  # likewise above

    def to_json(self) -> dict[str, Any]:
        return {name: value.tolist() for name, value in to_stored(self).items()}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "LevelMap":
        return from_stored(cls, {name: np.array(value) for name, value in saved.items()})

    def moved(self, level: float, information: np.ndarray) -> np.ndarray:
        """The level to read for each row."""
        side, tail = (self.below, level) if level <= 0.5 else (self.above, 1 - level)
        at_knots = [np.interp(tail, self.tails, chances) for chances in side]
        moved = np.interp(information, self.information, at_knots)
        return moved if level <= 0.5 else 1 - moved


def information_gain(chances: np.ndarray, marginal: np.ndarray) -> np.ndarray:
    """From (cells, rows), each row's Kullback-Leibler divergence from the marginal, in nats."""
    chances = np.maximum(chances, 1e-300)  # a raw spectral estimate may be negative
    return np.maximum((chances * np.log(chances / marginal[:, None])).sum(axis=0), 0)
