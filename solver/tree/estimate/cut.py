"""Cutting a numeric column into cells, from its sampled numbers: an adaptive histogram.

Edges go at the sketch's own edges, at quantiles, around each *spike* (one value that is far
commoner than its neighbours), around wide gaps, and at doubling distances beyond the farthest
numbers.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from spectrail.solver.tree.models.grid import FARTHEST, Grid, just_above

_MOST_CELLS = 250  # so that a cell's code is one byte
_MOST_CUTS = 200  # at quantiles, of 2 sqrt(rows); the other cells are for spikes, gaps and guards
_MOST_SPIKES = 60  # each takes up to two cells, so about half are left
_MOST_DECIMALS = 6  # numbers with more are taken as not rounded
_FARTHEST_FEW = 3  # numbers at each end, beyond the last cut, which only a gap would make an edge
_USUAL_LEVELS = np.array([0.005, 0.995])  # the middle 99%
_TAIL_CUTS = 0.4  # the share of the cuts that are even in normal scores, and so crowd the tails
_LAST_RECORDS = 6  # the farthest numbers, whose spread says how far the next will pass them
_EMPTY = 0.3  # rows, for a cell that holds none: less than one, as it was seen to be empty
# Beyond the farthest number come cells of doubling width, and then the endless one. A new number
# passes the farthest of n with a chance of 1 / (n + 1), so their rows sum to about one.
_GUARD_EDGES = np.array([1.0, 3, 7, 15])
_GUARD_ROWS = np.array([0.6, 0.25, 0.08, 0.02, 0.001])
_BELOW_ZERO = 1e-7  # of those rows, if no number was negative
# A spike has 4 times the rows of each neighbour and 5 more, which chance rarely gives, and is one
# row in 1,000, or it would not be worth its cells.
_SPIKE_RATIO, _SPIKE_MARGIN, _SPIKE_ONE_IN = 4, 5, 1000
# If a dozen rows lay evenly in a cell, they would leave 60% of it empty less than once in 1,000.
_GAP_SHARE, _GAP_ROWS = 0.6, 12


def cut_grid(numbers: np.ndarray, ranges: np.ndarray, slot: int) -> Grid:
    """`ranges` are the edges of the sketch's states, and no cell crosses one."""
    numbers = numbers[~np.isnan(numbers)].clip(-FARTHEST, FARTHEST)
    ranges = ranges.clip(-FARTHEST, FARTHEST)
    finite = numbers[np.abs(numbers) < FARTHEST]
    finite = finite if len(finite) else ranges
    per_unit, has_negatives = _steps_per_unit(np.append(finite, ranges)), finite.min() < 0
    finite = _without_lone_extremes(finite, ranges)
    finite = np.round(finite * per_unit) / per_unit if per_unit else finite
    values, counts = np.unique(finite, return_counts=True)

    def below(each: np.ndarray) -> np.ndarray:
        return (np.round(each * per_unit) - 0.5) / per_unit if per_unit else each

    def above(each: np.ndarray) -> np.ndarray:
        return (np.round(each * per_unit) + 0.5) / per_unit if per_unit else just_above(each)

    starts, stops, fixed = below(values), above(values), below(ranges)
    spikes = _spikes(counts, starts[1:] <= stops[:-1])
    steps = _record_steps(values, ranges)
    lower, upper = starts[0] - steps[0] * _GUARD_EDGES, stops[-1] + steps[1] * _GUARD_EDGES
    zero = below(np.zeros(int(lower[-1] < 0 and not has_negatives)))
    outer = [fixed, starts[:1], stops[-1:], below(lower), above(upper), zero]
    cuts = min(int(2 * np.sqrt(counts.sum())), _MOST_CUTS)
    while True:
        inner = [starts[_cut_places(counts, cuts)], starts[spikes], stops[spikes]]
        edges = np.unique(np.concatenate(outer + inner))
        gaps = _gaps(edges, starts, stops, counts) if cuts else spikes[:0]
        edges = np.unique(np.concatenate([edges, stops[gaps], starts[gaps + 1]]))
        if len(edges) < _MOST_CELLS:
            break
        cuts, spikes = cuts * 7 // 8, spikes[: cuts // 2]  # too many cells, so try with fewer

    cell_starts = np.append(-np.inf, edges)
    rows = _unseen_rows(cell_starts < starts[0], cell_starts >= stops[-1], counts)
    if not has_negatives:
        rows[cell_starts < below(np.zeros(1))] *= _BELOW_ZERO
    rows += np.bincount(edges.searchsorted(numbers, "right"), minlength=len(rows))
    is_spike = np.isin(cell_starts, starts[spikes])
    is_spike[1:-1] |= edges[1:] <= just_above(edges[:-1])  # too narrow for a density
    usual = values[counts.cumsum().searchsorted(counts.sum() * _USUAL_LEVELS)]
    if usual[0] == usual[1]:
        usual += steps * [-1, 1]
    states = fixed.searchsorted(cell_starts, "right")
    return Grid(edges, rows / rows.sum(), is_spike, states, usual, per_unit, slot, values[[0, -1]])


def normal_scores(grid: Grid) -> np.ndarray:
    """(2, cells): each cell's place and width on the scale where the column is standard normal."""
    middles = grid.chances.cumsum() - grid.chances / 2
    least = np.median(grid.chances) / 30  # farther out, a cell's chance is a guess
    places = ndtri(middles.clip(least, 1 - least))
    return np.array([places, grid.chances * np.exp(places**2 / 2)])


def _without_lone_extremes(numbers: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """With the farthest few rounded inward, so that no edge spells out the top earner's salary.

    They go to the power of ten that is about the distance between them, so little is lost.
    """
    values, places, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    if len(values) <= 2 * _FARTHEST_FEW:
        return numbers
    low_step, high_step = 10 ** np.floor(np.log10(_record_steps(values, ranges)))
    rounded, few, middle = values.copy(), _FARTHEST_FEW, np.median(values)
    rounded[:few] = np.minimum(np.ceil(values[:few] / low_step) * low_step, middle)
    rounded[-few:] = np.maximum(np.floor(values[-few:] / high_step) * high_step, middle)
    return np.where(counts == 1, rounded, values)[places]


def _unseen_rows(is_under: np.ndarray, is_over: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """What each cell is owed beyond its own rows. A farthest number that repeats may be a bound."""
    rows = np.full(len(is_under), _EMPTY)
    sides = (np.flatnonzero(is_under)[::-1], counts[0]), (np.flatnonzero(is_over), counts[-1])
    for cells, ties in sides:
        rows[cells] = _GUARD_ROWS.take(np.arange(len(cells)), mode="clip") / float(ties) ** 2
    return rows


def _steps_per_unit(values: np.ndarray) -> int:
    """100 for cents, 2 for halves, and 0 for numbers that are not rounded."""
    for decimals in range(_MOST_DECIMALS + 1):
        steps = np.round(values * 10**decimals)
        fits = np.abs(steps).max() < (1e11 if decimals else 2**51)  # or any float would pass
        if fits and np.allclose(steps / 10**decimals, values, 1e-13, 0):  # sums of cents stray
            return 10**decimals // int(np.gcd.reduce(steps.astype(np.int64), initial=10**decimals))
    return 0


def _spikes(counts: np.ndarray, touches_next: np.ndarray) -> np.ndarray:
    """The values, commonest first, that are far commoner than those a step away."""
    beside = np.maximum(
        np.append(counts[1:] * touches_next, 0), np.append(0, counts[:-1] * touches_next)
    )
    found = np.flatnonzero(
        counts >= np.maximum(_SPIKE_RATIO * beside + _SPIKE_MARGIN, counts.sum() / _SPIKE_ONE_IN)
    )
    return found[np.argsort(-counts[found], kind="stable")[:_MOST_SPIKES]]


def _record_steps(values: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """On each side, about how far the next record will pass the last."""
    every = np.union1d(values, ranges)
    lowest, highest = every[:_LAST_RECORDS], every[-_LAST_RECORDS:]
    steps = np.array([(lowest[-1] - lowest).mean(), (highest - highest[0]).mean()])
    return np.maximum(steps, np.abs(every[[0, -1]]) * 1e-9) if len(every) > 1 else np.ones(2)


def _cut_places(counts: np.ndarray, cuts: int) -> np.ndarray:
    """Values at which cells begin. They hold equal shares, but thin out in the tails."""
    rows = counts.sum()
    scores = np.linspace(-1, 1, 1001) * -ndtri(min(_FARTHEST_FEW / rows, 0.25))
    blended = (1 - _TAIL_CUTS) * ndtr(scores) + _TAIL_CUTS * np.linspace(0, 1, len(scores))
    shares = ndtr(np.interp(np.linspace(0, 1, cuts), blended, scores))
    return counts.cumsum().searchsorted(shares * rows, "right").clip(max=len(counts) - 1)


def _gaps(
    edges: np.ndarray, starts: np.ndarray, stops: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """The values after which a cell with many rows is mostly empty."""
    cells = edges.searchsorted(starts, "right")
    rows, widths = np.bincount(cells, counts)[cells[:-1]], np.diff(edges)[cells[:-1] - 1]
    return np.flatnonzero((starts[1:] - stops[:-1] > _GAP_SHARE * widths) & (rows >= _GAP_ROWS))
