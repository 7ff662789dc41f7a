import numpy as np
import pytest

from spectrail.data.symbols.vocabulary import Bins
from spectrail.solver.tree.estimate.cut import cut_grid

COLUMNS = {
    "normal": lambda r, n: r.normal(size=n),
    "heavy tails": lambda r, n: r.standard_cauchy(n),
    "cents": lambda r, n: r.lognormal(2, 1, n).round(2),
    "sums of cents": lambda r, n: r.random(n).round(2) + r.random(n).round(2),
    "halves": lambda r, n: r.poisson(40, n) / 2,
    "counts": lambda r, n: r.negative_binomial(2, 0.05, n).astype(float),
    "zeros": lambda r, n: r.gamma(2, size=n) * (r.random(n) < 0.6),
    "many spikes": lambda r, n: np.sqrt(r.integers(2, 400, n)),
    "two far humps": lambda r, n: r.normal(size=n) + 1000 * (r.random(n) < 0.5),
    "tiny": lambda r, n: r.normal(size=n) * 1e-30,
    "huge and whole": lambda r, n: 1e15 + r.integers(0, 10**6, n),
    "infinite": lambda r, n: np.where(r.random(n) < 0.02, np.inf, r.normal(size=n)),
}


def cut(name, rows):
    numbers = COLUMNS[name](np.random.default_rng(0), rows)
    edges = Bins.of_equal_counts(*np.unique(numbers, return_counts=True), 8).edges
    return numbers, edges, cut_grid(numbers, np.array(edges), 0)


def density(grid, numbers):
    cells = grid.cells_of(numbers)
    return grid.chances[cells] * np.exp(-grid.within(numbers, cells))


@pytest.mark.parametrize("rows", [40, 20_000])
@pytest.mark.parametrize("name", COLUMNS)
def test_cells_refine_the_ranges_and_quantiles_invert_chances(name, rows):
    numbers, edges, grid = cut(name, rows)
    assert len(grid.chances) <= 250 and grid.chances.min() > 0
    finite = numbers[np.isfinite(numbers)]
    if name != "sums of cents":  # which are rounded again
        assert (grid.ranges[grid.cells_of(finite)] == np.searchsorted(edges, finite, "right")).all()
    far = np.array([-np.inf, -1e300, 0, 1e300, np.inf])
    assert np.isfinite(grid.within(far, grid.cells_of(far)) + grid.tail_penalty(far)).all()
    assert grid.shares_between(-np.inf, np.inf) @ grid.chances == pytest.approx(1)
    for level in (0.001, 0.3, 0.5, 0.95):
        (found,) = grid.quantile(grid.chances[:, None], level)
        own = grid.shares_between(found, found) @ grid.chances
        upto = grid.shares_between(-np.inf, found) @ grid.chances
        assert upto - own - 1e-5 <= level <= upto + 1e-5
        assert (numbers <= found + 1e-12 * abs(found)).mean() == pytest.approx(
            level, abs=own + 20 / rows + 0.005
        )


@pytest.mark.parametrize("name", ["normal", "zeros"])
def test_the_density_and_the_spikes_sum_to_one(name):
    grid, line = cut(name, 2000)[2], np.linspace(-60, 60, 1_200_000)
    spike = density(grid, np.zeros(1))[0] if name == "zeros" else 0
    assert spike == pytest.approx(0.4 * (name == "zeros"), abs=0.03)
    assert np.trapezoid(density(grid, line), line) + spike == pytest.approx(1, abs=1e-3)


def test_whole_numbers_have_probabilities():
    grid = cut("counts", 2000)[2]
    assert density(grid, np.arange(-1000.0, 20_000)).sum() == pytest.approx(1, abs=1e-6)
    assert grid.shares_between(9.5, 12) @ grid.chances == pytest.approx(
        density(grid, np.arange(10.0, 13)).sum()
    )


def test_steps_bounds_and_gaps_are_found():
    steps = [
        cut(name, 2000)[2].per_unit
        for name in ("normal", "cents", "sums of cents", "halves", "counts")
    ]
    assert steps == [0, 100, 100, 2, 1]
    cents, humps = cut("cents", 2000)[2], cut("two far humps", 2000)[2]
    assert cents.shares_between(-np.inf, -0.01) @ cents.chances < 1e-9
    assert humps.shares_between(10, 990) @ humps.chances < 1e-3
