"""Fitting a latent tree's tables to the sample by stepwise EM (Cappé and Moulines, 2009).

For each small batch of rows, sum-product gives the expected count n_batch[a, b] of each parent
state a with each own state b, at every node. With N rows in all, the running counts and the table
then become

    n += rate * (n_batch * N / batch - n)
    P(b | a) = (n[a, b] + prior[a, b]) / the sum of that over b

A numeric column's table is smoothed as well; see `em_kernel.smooth`. All the tables, and likewise
the counts and the priors, lie end to end in one array.

The rates, priors and starts below are fixed defaults, which no search varies.
`benchmarks/trees.py --only tables amounts` shows what a change to one does.
"""

from typing import NamedTuple

import numpy as np

from spectrail.solver.core.holdout import is_better
from spectrail.solver.core.rows import MISSING
from spectrail.solver.tree.estimate import em_kernel
from spectrail.solver.tree.estimate.blend import LIKELY, row_losses
from spectrail.solver.tree.estimate.cut import normal_scores
from spectrail.solver.tree.models import sum_product
from spectrail.solver.tree.models.bayes_tree import BayesTree
from spectrail.solver.tree.models.grid import Grid
from spectrail.solver.tree.models.limits import MOST_NARROW
from spectrail.solver.tree.models.shape import Tree

_BATCH = (
    256  # rows: four of the kernel's blocks, so that remaking the tables is not most of the work
)
_LEAST_BATCHES = 8  # in a pass, so that a tiny table still takes enough steps
_STAGES = 30  # over which the rate falls; every second one is scored on the held-out rows
_FIRST_AVERAGED = _STAGES * 3 // 4  # from this stage on, the counts are averaged
_LAST_RATE = 0.08  # the counts then remember about a dozen batches
_SPREAD_PRIOR = 0.4  # rows, shared among a hidden node's states so that none is impossible
_NUMERIC_PRIOR = 0.25  # rows; it is small since the smoothing does a prior's work

_START_STAY = 0.8  # the chance that a hidden node starts in its parent's state
_START_SHAPE = 4  # of the gamma noise on a starting table, which then varies by half of itself
_SEED_WIDTH = 0.5  # in normal scores, of the bump around a seed row's number
_SEED_FAVOUR = 16.0  # a seed row's category starts at this many times its usual chance, plus one
_SEED_FLOOR = 1e-3  # of the bump's height, so that a state can still move to far numbers

# The time that a row takes, counted in multiplications by a table's entry.
_LOOK_UP_COST = 24  # for each parent state of a column whose cell is looked up
_LINE_COST = 8  # for each line of a node's states and messages, which is loaded, scaled and stored


class _Settings(NamedTuple):
    first_rate: float
    passes: float  # as a share of those asked for
    column_prior: float  # in rows, like the next two
    state_prior: float  # for each state of a column, if that makes more
    stay_prior: float  # toward a hidden node keeping its parent's state


_RANDOM_START = _Settings(
    first_rate=0.8, passes=1.0, column_prior=2.0, state_prior=0.0, stay_prior=2.0
)
# For numbers and for wide nodes, each state starts from a row of its own, and settles sooner. It
# has fewer rows too, so its priors are lighter.
_SEEDED_START = _Settings(
    first_rate=1.0, passes=2 / 3, column_prior=0.4, state_prior=0.15, stay_prior=0.5
)


class Trainer:
    """EM for one tree and one number of hidden states. Not to be shared between threads."""

    def __init__(
        self,
        tree: Tree,
        rank: int,
        marginals: list[np.ndarray],
        seed: list[int],
        grids: dict[int, Grid],
    ) -> None:
        self._tree, self._rank, self._marginals = tree, rank, marginals
        self._grids = grids
        self._settings = _SEEDED_START if grids or rank > MOST_NARROW else _RANDOM_START
        self._scores = np.zeros((len(marginals), 2, max(map(len, marginals))))
        for column, grid in self._grids.items():
            self._scores[column, :, : len(grid.chances)] = normal_scores(grid)
        self._random = np.random.default_rng(seed)
        heights, widths = _table_shapes(tree, rank, marginals)
        self._shapes = np.column_stack([heights, widths]).tolist()
        self._starts = np.cumsum(heights * widths) - heights * widths
        self._plan, self._work = sum_product.lay_out(tree, self._shapes, np.float32)
        self._prior = np.concatenate([self._pseudo_counts(node) for node in range(len(tree))])

    def fit(
        self, codes: np.ndarray, held_out: np.ndarray, passes: int, work: float
    ) -> tuple[BayesTree, np.ndarray, np.ndarray]:
        """A model of `codes`, its expected counts, and its log P of each row of `held_out`.

        Both are (columns, rows). If the held-out rows come to fit worse, an earlier stage is kept.
        `work` caps the rows visited times the cost of a row.
        """
        rows, held_out, tables = codes.T.copy(), held_out.T.copy(), self._start(codes)
        one_pass = max(len(rows), _LEAST_BATCHES * min(_BATCH, len(rows)))
        visits = min(round(passes * self._settings.passes) * one_pass, self._affordable(work))
        counts = tables.astype(np.float64) * len(rows) / self._rank
        mean = np.zeros_like(counts)
        best, best_logs = mean, np.full(len(held_out), -np.inf)
        for stage, rate in enumerate(np.linspace(self._settings.first_rate, _LAST_RATE, _STAGES)):
            seen = self._run(tables, counts, rows, max(visits // _STAGES, 1), rate)
            # The mean over late stages is free of the noise that each step leaves in `counts`.
            mean = mean + (seen - mean) / max(1, stage + 1 - _FIRST_AVERAGED)
            if stage % 2:
                logs = sum_product.score(
                    self._plan, self._tables(mean), held_out, self._work, np.empty((0, 0))
                )
                if logs.mean() > best_logs.mean():
                    best, best_logs = mean, logs
        if is_better(row_losses(best_logs), row_losses(logs), errors=LIKELY):  # it overfitted
            mean, logs = best, best_logs
        return self._finish(mean), mean, logs

    def refit(self, counts: np.ndarray, fitted: int, codes: np.ndarray, work: float) -> BayesTree:
        """Go on from the counts of a fit to `fitted` rows: one pass to settle, and two averaged."""
        rows, counts = codes.T.copy(), counts * codes.shape[1] / fitted
        tables = self._tables(counts)
        visits = len(rows)
        if self._rank > MOST_NARROW:
            visits = min(visits, self._affordable(work / 3))
        self._run(tables, counts, rows, visits, _LAST_RATE)
        return self._finish(self._run(tables, counts, rows, 2 * visits, _LAST_RATE))

    def _affordable(self, work: float) -> int:
        return int(work / row_cost(self._tree, self._rank, self._marginals))

    def _run(
        self, tables: np.ndarray, counts: np.ndarray, rows: np.ndarray, visits: int, rate: float
    ) -> np.ndarray:
        """Update `tables` and `counts`, and give the mean expected counts over these visits."""
        laps = [self._random.permutation(len(rows)) for _ in range(-(-visits // len(rows)))]
        order, seen = np.concatenate(laps)[:visits], np.zeros_like(counts)
        em_kernel.run_steps(
            self._plan,
            tables,
            rows,
            order,
            self._work,
            min(_BATCH, len(rows)),
            rate,
            self._prior,
            self._scores,
            counts,
            seen,
        )
        return seen * (len(rows) / len(order))

    def _pseudo_counts(self, node: int) -> np.ndarray:
        """They draw a column toward its marginal, and a hidden node toward its parent's state."""
        (height, width), settings = self._shapes[node], self._settings
        if node >= len(self._marginals):
            stay = settings.stay_prior * np.eye(height, width) * (height > 1)
            return (_SPREAD_PRIOR / width + stay).ravel()
        rows = max(settings.column_prior, settings.state_prior * width)
        rows = _NUMERIC_PRIOR if node in self._grids else rows
        return np.tile(self._marginals[node], height) * rows

    def _start(self, codes: np.ndarray) -> np.ndarray:
        """Transitions start near the identity, so that a state means the same across the tree."""
        random, rank, tables = self._random, self._rank, []
        if self._settings is _SEEDED_START:
            seeds = codes[:, random.choice(codes.shape[1], rank, rank > codes.shape[1]), None]
        for node, (height, width) in enumerate(self._shapes):
            if node < len(self._marginals) and self._settings is _SEEDED_START:
                table = self._marginals[node] * self._likeness(node, seeds[node])
            elif node < len(self._marginals):
                table = self._marginals[node] * random.gamma(_START_SHAPE, size=(height, width))
            elif node == self._tree.root:
                table = np.ones((1, width))
            else:
                moves = random.dirichlet(np.ones(rank), rank)
                table = _START_STAY * np.eye(rank) + (1 - _START_STAY) * moves
            tables.append((table / table.sum(axis=1, keepdims=True)).ravel())
        return np.maximum(np.concatenate(tables), em_kernel.FLOOR).astype(np.float32)

    def _likeness(self, column: int, seeds: np.ndarray) -> np.ndarray:
        """(seeds, states): how near each state of the column is to each seed's own."""
        width = len(self._marginals[column])
        if column not in self._grids:
            return 1 + _SEED_FAVOUR * (seeds == np.arange(width))
        places = self._scores[column, 0, :width]
        distances = (places - places.take(seeds, mode="clip")) * (seeds != MISSING)
        return np.exp(-((distances / _SEED_WIDTH) ** 2) / 2) + _SEED_FLOOR

    def _tables(self, counts: np.ndarray) -> np.ndarray:
        tables = np.empty(len(counts), np.float32)
        em_kernel.maximise(self._plan, counts, self._prior, self._scores, tables)
        return tables

    def _finish(self, counts: np.ndarray) -> BayesTree:
        parts = np.split(self._tables(counts).astype(np.float64), self._starts[1:])
        tables = [part.reshape(shape) for part, shape in zip(parts, self._shapes, strict=True)]
        return BayesTree(self._tree, [t / t.sum(axis=1, keepdims=True) for t in tables])


def row_cost(tree: Tree, rank: int, marginals: list[np.ndarray]) -> int:
    """The time that EM takes over a row, in multiplications by a table's entry."""
    heights, widths = _table_shapes(tree, rank, marginals)
    of_columns, of_hidden = widths[: len(marginals)], widths[len(marginals) :]
    of_columns[of_columns > sum_product.MOST_ONE_HOT] = _LOOK_UP_COST
    of_hidden //= 2 if rank > MOST_NARROW else 1  # BLAS takes these
    return int((heights * widths + _LINE_COST * (heights + widths + 2)).sum()) + _LINE_COST


def _table_shapes(
    tree: Tree, rank: int, marginals: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """For each node, the number of its parent's states, and of its own."""
    widths = np.array([*map(len, marginals), *[rank] * (len(tree) - len(marginals))])
    return np.where(tree.parents < 0, 1, rank), widths
