"""Each method's search over its own settings, judged on held-out rows."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from spectrail.errors import InputError
from spectrail.solver.core.contracts import SolveOptions
from spectrail.solver.core.effort import Effort, effort_named
from spectrail.solver.core.holdout import Losses, is_better
from spectrail.solver.core.rows import Rows
from spectrail.solver.core.statistic import Sketch
from spectrail.solver.tree.estimate.blend import LIKELY, FittedTree, first_unbeaten, row_losses
from spectrail.solver.tree.estimate.paper import fit_paper
from spectrail.solver.tree.estimate.spectral import REGULARISED, SpectralEstimator, SpectralRecipe
from spectrail.solver.tree.estimate.structure import candidate_trees, fit_chow_liu, partial_tree
from spectrail.solver.tree.models.grid import Grid, states_of, within
from spectrail.solver.tree.models.limits import MAX_SPECTRAL_RANK
from spectrail.solver.tree.models.predictor import Member, log_likelihood
from spectrail.solver.tree.models.shape import Tree
from spectrail.solver.tree.sketch.basis import GIVEN, TreeBasis

_WIDENING_COST = 0.001  # nats a cell that doubling the states must gain, for it slows every query
_VISITS_PER_STATE = 500  # rows that the budget must allow; fewer leave a wide node half fitted
_MOST_ENTRIES = 3_000_000  # in the tables of one tree of wide nodes, which is 24 MB in a model
_SMOOTH_PARAMETERS = (
    3  # a smoothed row of a numeric table is little more than a mean and a variance
)
# From a huge table, spectral models differ by less than the held-out rows can measure, so leaving
# the consistent settings takes this many standard errors.
_VERY_SURE = 2.5
# Each runs from the value that suits a true latent tree to heavy regularisation.
_SPECTRAL_CHOICES: dict[str, tuple[Any, ...]] = {
    "floor": (0.001, 0.03, 0.1, 0.2, 0.35),
    "damping": (1.0, 0.96, 0.92, 0.88, 0.8),
    "probe_ridge": (3.0, 10.0, 30.0, 100.0, 300.0),
    "ridge": (10.0, 30.0, 100.0, 300.0),
    "rank": (2, 3, 4, 6, 8, 12),
}

_NamedTree = tuple[str, Tree]


class Sampled:
    """Rows as the methods read them: by the sketch's `codes`, or by `states`, with finer cells.

    Both kinds of model are judged on one scale, on which a model that knows only the ranges gains
    nothing inside them. That is log P(states) less `share_of_range`, or just log P(codes).
    """

    def __init__(self, rows: Rows, grids: dict[int, Grid]) -> None:
        self.codes, self.states = rows.codes, states_of(rows, grids)  # (columns, rows)
        self.share_of_range = np.zeros(len(rows))  # log P(cells | their ranges), overall
        for column, grid in grids.items():
            logs = np.append(np.log(grid.shares_of_range), 0)
            self.share_of_range += logs.take(self.states[column], mode="clip")
        # Added to a loss on that scale, it gives the loss of the row's density.
        self.to_density = within(rows, self.states, grids) - self.share_of_range


class Data:
    """A sketch and the sampled rows that it counts."""

    def __init__(
        self, basis: TreeBasis, sketch: Sketch, rows: Rows, grids: dict[int, Grid]
    ) -> None:
        self.basis, self.grids = basis, grids
        self.pairs, self.triples = basis.moments(sketch)
        self.rows = Sampled(rows, grids)
        self.marginals = [self.pairs.marginal(column) for column in range(len(rows.codes))]
        for column, grid in grids.items():
            self.marginals[column] = self.marginals[column][grid.ranges] * grid.shares_of_range

    @property
    def outgrows_sample(self) -> bool:
        """Whether most of the sketch's rows are not in the sample."""
        return self.pairs.rows > 2 * self.rows.codes.shape[1]

    def estimator(self) -> SpectralEstimator:
        return SpectralEstimator(self.pairs, self.triples, self.basis.tree, self.basis.probes)


@dataclass(frozen=True)
class Search:
    """Each method gives its candidates, the simplest first."""

    data: Data
    judged_on: Sampled  # the held-out rows, or the training ones if too few were held out
    options: SolveOptions

    @property
    def _effort(self) -> Effort:
        return effort_named(self.options.effort)

    def chow_liu(self) -> list[FittedTree]:
        return [self._from_sketch("chow-liu", lambda data: fit_chow_liu(data.pairs))]

    def paper(self) -> list[FittedTree]:
        plan, asked = self.data.basis.paper, self.options.rank
        assert plan is not None
        highest = plan.highest_rank(self.data.basis.states)
        if asked and asked > highest:
            raise InputError(
                f"--method paper allows no more hidden states than any column has, which here is "
                f"{highest}. Lower --rank, or use --method spectral."
            )

        def fit(rank: int, data: Data) -> Member:
            return fit_paper(plan, data.pairs, data.triples, rank)

        return [
            self._from_sketch(f"paper, rank {rank}", partial(fit, rank))
            for rank in ([asked] if asked else range(2, min(highest, MAX_SPECTRAL_RANK) + 1))
        ]

    def em(self, with_restarts: bool) -> list[FittedTree]:
        """Choose the rank on the first structure, try the others at that rank, then restart."""
        basis = self.data.basis
        found = {GIVEN: basis.tree} if basis.origin == GIVEN else candidate_trees(self.data.pairs)
        trees = sorted(found.items(), key=lambda each: each[0] != basis.origin)
        restarts = self._effort.tree_restarts if with_restarts else 0
        if self.data.grids and basis.origin != GIVEN:  # amounts are often functions of several
            tree = partial_tree(self.data.pairs)
            if all(tree.splits() != other.splits() for other in found.values()):
                trees.append(("partial", tree))
                restarts = max(restarts - 1, 0)  # it takes the time of one
        by_rank = self._by_rank(trees[0])
        rank = min(by_rank, key=lambda each: by_rank[each].loss)

        def fit(job: tuple[int, int]) -> FittedTree:
            place, start = job
            return self._fit_em(trees[place], rank, start)

        with ThreadPoolExecutor(max(self.options.threads, 1)) as pool:
            spread = self.options.spread or pool.map
            others = list(spread(fit, [(place, 0) for place in range(1, len(trees))]))
            rivals = _rivals([by_rank[rank], *others])
            turns = [(rivals[n % len(rivals)], 1 + n // len(rivals)) for n in range(restarts)]
            return [*by_rank.values(), *others, *spread(fit, turns)]

    def _by_rank(self, tree: _NamedTree) -> dict[int, FittedTree]:
        """Fits of rising rank, until more states stop helping."""
        if asked := self.options.rank:
            return {asked: self._fit_em(tree, asked, 0)}
        fits: dict[int, FittedTree] = {}
        for rank in self._effort.tree_ranks:
            fits[rank] = self._fit_em(tree, rank, 0)
            if min(fits, key=lambda each: fits[each].loss) in list(fits)[:-2]:
                break  # two in a row were no better
        cost = _WIDENING_COST * len(self.data.marginals)
        for rank in self._effort.tree_wide_ranks:
            *_, before, last = fits.values()
            is_best = last is min(fits.values(), key=lambda each: each.loss)
            is_rising = is_best and is_better(last.losses, before.losses, cost, LIKELY)
            if not is_rising or not self._affords(tree[1], rank):
                break
            fits[rank] = self._fit_em(tree, rank, 0)
        return fits

    def _affords(self, tree: Tree, rank: int) -> bool:
        from spectrail.solver.tree.estimate.em import row_cost

        marginals = self.data.marginals
        entries = rank * (sum(map(len, marginals)) + rank * (len(tree) - tree.n_columns))
        visits = self._effort.tree_work / row_cost(tree, rank, marginals)
        return entries <= _MOST_ENTRIES and visits >= _VISITS_PER_STATE * rank

    def _fit_em(self, named: _NamedTree, rank: int, start: int) -> FittedTree:
        from spectrail.solver.tree.estimate.em import Trainer  # only EM needs its kernels

        (name, tree), states, grids = named, self.data.rows.states, self.data.grids
        passes, work = self._effort.tree_passes, self._effort.tree_work
        seed = [self.options.seed % 2**64, start, *name.encode()]
        trainer = partial(Trainer, tree, rank, self.data.marginals, seed, grids)
        model, counts, logs = trainer().fit(states, self.judged_on.states, passes, work)
        label = f"em, rank {rank}, {name} tree" + (f", start {start + 1}" if start else "")
        smoothed = rank * sum(len(grid.chances) - _SMOOTH_PARAMETERS for grid in grids.values())
        losses = self._losses(
            logs - self.judged_on.share_of_range, model.free_parameters - smoothed
        )

        def refit(data: Data) -> Member:
            return trainer().refit(counts, states.shape[1], data.rows.states, work)

        return FittedTree(label, model, losses, refit, rank)

    def spectral(self) -> list[FittedTree]:
        """Keep the settings that suit a true latent tree, unless the rows clearly prefer others.

        If they do, each setting in turn takes its best value (coordinate descent).
        """
        estimator, asked = self.data.estimator(), self.options.rank
        choices = _SPECTRAL_CHOICES | ({"rank": (asked,)} if asked else {})

        @cache
        def fitted(settings: SpectralRecipe) -> FittedTree:
            label = f"spectral, rank {settings.rank}, {self.data.basis.origin} tree"
            return self._from_sketch(
                label, lambda data: data.estimator().fit(settings), estimator.fit(settings)
            )

        def vary(settings: SpectralRecipe, field: str, errors: float) -> SpectralRecipe:
            varied = [replace(settings, **{field: value}) for value in choices[field]]
            return varied[first_unbeaten(list(map(fitted, varied)), errors)]

        errors = _VERY_SURE if self.data.outgrows_sample else LIKELY
        settings = vary(SpectralRecipe(), "rank", errors)
        regularised = vary(REGULARISED, "rank", 0)
        if is_better(fitted(regularised).losses, fitted(settings).losses, errors=errors):
            settings = regularised
            for field in list(_SPECTRAL_CHOICES) * self._effort.tree_spectral_rounds:
                settings = vary(settings, field, 0)
        else:
            for field in ("floor", "damping"):
                settings = vary(settings, field, errors)
        return [fitted(settings)]

    def _from_sketch(
        self, name: str, fit: Callable[[Data], Member], model: Member | None = None
    ) -> FittedTree:
        """A model made from the sketch alone, which knows numbers only by their ranges."""
        model = model or fit(self.data)
        losses = self._losses(log_likelihood(model, self.judged_on.codes), model.free_parameters)
        on_cells = model.on_cells(self.data.grids)
        return FittedTree(name, on_cells, losses, lambda data: fit(data).on_cells(data.grids))

    def _losses(self, logs: np.ndarray, free_parameters: int) -> Losses:
        """On training rows, each parameter costs a nat (Akaike's correction)."""
        is_training = self.judged_on is self.data.rows
        return row_losses(logs - free_parameters / len(logs) if is_training else logs)


def _rivals(fits: list[FittedTree]) -> list[int]:
    """The places of those that the best does not beat, best first. Only they get more starts."""
    places = sorted(range(len(fits)), key=lambda place: fits[place].loss)
    best = fits[places[0]].losses
    return [place for place in places if not is_better(best, fits[place].losses, errors=LIKELY)]
