"""Each method's search over its own settings, judged on held-out rows."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from spectrail.errors import InputError
from spectrail.solver.core.contracts import SolveOptions
from spectrail.solver.core.rows import Rows
from spectrail.solver.core.statistic import Sketch
from spectrail.solver.tree.estimate.chow_liu import fit_chow_liu
from spectrail.solver.tree.estimate.compare import CLEAR, Judged, first_unbeaten, is_gain
from spectrail.solver.tree.estimate.paper import fit_paper
from spectrail.solver.tree.estimate.spectral import ROUGH, SpectralEstimator, SpectralRecipe
from spectrail.solver.tree.estimate.structure import candidate_trees, partial_tree
from spectrail.solver.tree.models.grid import Grid, states_of, within
from spectrail.solver.tree.models.limits import MAX_SPECTRAL_RANK
from spectrail.solver.tree.models.predictor import Member, log_likelihood
from spectrail.solver.tree.models.shape import Tree
from spectrail.solver.tree.sketch.basis import GIVEN, TreeBasis


class Sampled:
    """Rows as the methods read them: by the sketch's codes, or by the cells of the grids."""

    def __init__(self, rows: Rows, grids: dict[int, Grid]) -> None:
        self.codes, self.states = rows.codes, states_of(rows, grids)
        # Models are judged against one that knows only the ranges, and so gains nothing in them.
        self.share_of_range = np.zeros(len(rows))  # log P(cells | their ranges), overall
        for column, grid in grids.items():
            logs = np.append(np.log(grid.shares_of_range), 0)
            self.share_of_range += logs.take(self.states[column], mode="clip")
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
        return self.pairs.rows > 2 * self.rows.codes.shape[1]

    def estimator(self) -> SpectralEstimator:
        return SpectralEstimator(self.pairs, self.triples, self.basis.tree, self.basis.probes)


@dataclass(frozen=True)
class TreeEffort:
    ranks: tuple[int, ...]  # of EM's hidden nodes
    wider: tuple[int, ...]  # further ranks, each tried only if the last was a clear gain
    passes: int  # of EM over a small sample
    work: float  # bounds one EM fit, in table entries times rows
    restarts: int  # further EM fits for `best` to blend
    rounds: int  # over the spectral settings


EFFORTS = {
    "quick": TreeEffort((2, 4, 8), (), 10, 4e9, 0, 0),
    "standard": TreeEffort((2, 3, 4, 8, 16), (32, 64, 128), 30, 3e10, 2, 2),
    "thorough": TreeEffort((2, 3, 4, 6, 8, 12, 16, 24, 32), (64, 128, 256), 60, 2e11, 6, 3),
}
_LEAST_GAIN = 0.001  # nats a cell, for which wider nodes are worth their time
_VISITS_PER_STATE = 500  # fewer would leave a wide node half fitted
_MOST_ENTRIES = 3_000_000  # in the tables of one tree of wide nodes
_SPECTRAL_CHOICES: dict[str, tuple[Any, ...]] = {
    "floor": (0.001, 0.03, 0.1, 0.2, 0.35),
    "damping": (1.0, 0.96, 0.92, 0.88, 0.8),
    "probe_ridge": (3.0, 10.0, 30.0, 100.0, 300.0),
    "ridge": (10.0, 30.0, 100.0, 300.0),
    "rank": (2, 3, 4, 6, 8, 12),
}


@dataclass(frozen=True)
class Search:
    data: Data
    checks: Sampled  # the held-out rows, or the training ones if too few were held out
    options: SolveOptions

    def chow_liu(self) -> list[Judged]:
        return [self._counted("chow-liu", lambda data: fit_chow_liu(data.pairs))]

    def paper(self) -> list[Judged]:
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
            self._counted(f"paper, rank {rank}", partial(fit, rank))
            for rank in ([asked] if asked else range(2, min(highest, MAX_SPECTRAL_RANK) + 1))
        ]

    def em(self, with_restarts: bool) -> list[Judged]:
        """Climb the ranks on the first tree until they stop helping, then try the other trees."""
        basis, effort = self.data.basis, EFFORTS[self.options.effort]
        found = {GIVEN: basis.tree} if basis.origin == GIVEN else candidate_trees(self.data.pairs)
        trees = sorted(found.items(), key=lambda each: each[0] != basis.origin)
        count = len(trees) + (effort.restarts if with_restarts else 0)
        if self.data.grids and basis.origin != GIVEN:  # amounts are often functions of several
            tree = partial_tree(self.data.pairs)
            if all(tree.splits() != other.splits() for other in found.values()):
                trees.append(("partial", tree))
        climbed: dict[int, Judged] = {}
        for rank in [self.options.rank] if self.options.rank else effort.ranks:
            climbed[rank] = self._fit_em(*trees[0], rank, 0)
            best = min(climbed, key=lambda each: climbed[each].loss)
            if best in list(climbed)[:-2]:
                break
        for rank in () if self.options.rank else effort.wider:
            *_, before, last = climbed.values()
            is_rising = is_gain(
                before.losses - last.losses - _LEAST_GAIN * len(basis.states), CLEAR
            )
            if last is not climbed[best] or not is_rising or not self._affords(trees[0][1], rank):
                break
            climbed[rank] = self._fit_em(*trees[0], rank, 0)
            best = min(climbed, key=lambda each: climbed[each].loss)

        def fit(job: tuple[int, int]) -> Judged:
            place, start = job
            return self._fit_em(*trees[place], best, start)

        with ThreadPoolExecutor(max(self.options.threads, 1)) as pool:
            spread = self.options.spread or pool.map
            firsts = [climbed[best], *spread(fit, [(place, 0) for place in range(1, len(trees))])]
            # Further starts take turns among the trees that no other clearly beats.
            leader = min(firsts, key=lambda each: each.loss)
            rivals = [place for place, each in enumerate(firsts) if not leader.beats(each, CLEAR)]
            rivals.sort(key=lambda place: firsts[place].loss)
            turns = [
                (rivals[n % len(rivals)], 1 + n // len(rivals)) for n in range(count - len(trees))
            ]
            return [*climbed.values(), *firsts[1:], *spread(fit, turns)]

    def _affords(self, tree: Tree, rank: int) -> bool:
        from spectrail.solver.tree.estimate.em import row_cost

        marginals = self.data.marginals
        entries = rank * (sum(map(len, marginals)) + rank * (len(tree) - tree.n_columns))
        visits = EFFORTS[self.options.effort].work / row_cost(tree, rank, marginals)
        return entries <= _MOST_ENTRIES and visits >= _VISITS_PER_STATE * rank

    def _fit_em(self, name: str, tree: Tree, rank: int, start: int) -> Judged:
        from spectrail.solver.tree.estimate.em import Trainer

        effort, states, grids = EFFORTS[self.options.effort], self.data.rows.states, self.data.grids
        seed = [self.options.seed % 2**64, start, *name.encode()]
        trainer = partial(Trainer, tree, rank, self.data.marginals, seed, grids)
        model, counts, logs = trainer().fit(states, self.checks.states, effort.passes, effort.work)
        label = f"em, rank {rank}, {name} tree" + (f", start {start + 1}" if start else "")
        # A smoothed row of a table is little more than a mean and a variance.
        free = model.free_parameters - rank * sum(len(g.chances) - 3 for g in grids.values())

        def refit(data: Data) -> Member:
            return trainer().refit(counts, states.shape[1], data.rows.states, effort.work)

        return Judged(
            label, model, self._losses(logs - self.checks.share_of_range, free), refit, rank
        )

    def spectral(self) -> list[Judged]:
        """Keep the settings that suit a true latent tree, unless the rows clearly prefer others."""
        estimator, asked = self.data.estimator(), self.options.rank
        choices = _SPECTRAL_CHOICES | ({"rank": (asked,)} if asked else {})

        @cache
        def judged(settings: SpectralRecipe) -> Judged:
            label = f"spectral, rank {settings.rank}, {self.data.basis.origin} tree"
            return self._counted(
                label, lambda data: data.estimator().fit(settings), estimator.fit(settings)
            )

        def vary(settings: SpectralRecipe, field: str, errors: float) -> SpectralRecipe:
            varied = [replace(settings, **{field: value}) for value in choices[field]]
            return varied[first_unbeaten(list(map(judged, varied)), errors)]

        # From a huge table, the models differ by less than the held-out rows can measure.
        errors = 2.5 if self.data.outgrows_sample else CLEAR
        settings = vary(SpectralRecipe(), "rank", errors)
        rough = vary(ROUGH, "rank", 0)
        if judged(rough).beats(judged(settings), errors):
            settings = rough
            for field in list(_SPECTRAL_CHOICES) * EFFORTS[self.options.effort].rounds:
                settings = vary(settings, field, 0)
        else:
            for field in ("floor", "damping"):
                settings = vary(settings, field, errors)
        return [judged(settings)]

    def _counted(
        self, name: str, fit: Callable[[Data], Member], model: Member | None = None
    ) -> Judged:
        """A model made from the sketch alone, which knows numbers only by their ranges."""
        model = model or fit(self.data)
        losses = self._losses(log_likelihood(model, self.checks.codes), model.free_parameters)
        return Judged(
            name,
            model.on_cells(self.data.grids),
            losses,
            lambda data: fit(data).on_cells(data.grids),
        )

    def _losses(self, logs: np.ndarray, free_parameters: int) -> np.ndarray:
        """On training rows, each parameter costs a nat (Akaike's correction)."""
        return (free_parameters / len(logs) if self.checks is self.data.rows else 0.0) - logs
