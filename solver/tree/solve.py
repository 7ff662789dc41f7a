"""From a tree sketch and its sample to a predictor."""

from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from spectrail.errors import InputError
from spectrail.solver.core.contracts import Candidate, Solution, SolveOptions, is_held_out
from spectrail.solver.core.rows import Rows
from spectrail.solver.core.statistic import Sketch
from spectrail.solver.tree.estimate.calibrate import calibrate
from spectrail.solver.tree.estimate.compare import Judged, blend, first_unbeaten, is_gain
from spectrail.solver.tree.estimate.cut import cut_grid
from spectrail.solver.tree.estimate.describe import edge_strengths, spectrum
from spectrail.solver.tree.models.bayes_tree import BayesTree
from spectrail.solver.tree.models.limits import MAX_HIDDEN_STATES, MAX_SPECTRAL_RANK, MOST_NARROW
from spectrail.solver.tree.models.predictor import Member, TreePredictor, log_likelihood
from spectrail.solver.tree.search import Data, Sampled, Search
from spectrail.solver.tree.sketch.basis import GIVEN, TreeBasis

_FEWEST_TO_JUDGE = 10  # held-out rows
_MOST_BLENDED = 4


def solve(
    basis: TreeBasis, sketch: Sketch, sample: Rows, options: SolveOptions
) -> Solution[TreePredictor, Rows]:
    """Choose settings without the held-out rows, then fit again with them."""
    _check(basis, sample, options)
    held = is_held_out(sample.keys)
    if held.all():
        held[:] = False
    held_out, training = sample.take(held), sample.take(~held)
    without = {name: counts.copy() for name, counts in sketch.items()}
    basis.add(without, held_out, -1)
    grids = {
        column: cut_grid(training.numbers_in(slot), np.array(edges), slot)
        for slot, (column, edges) in enumerate(basis.numeric.items())
    }

    with threadpool_limits(1, "blas"):  # the products are small, and the model must not vary
        data = Data(basis, without, training, grids)
        del training
        checks = data.rows if len(held_out) < _FEWEST_TO_JUDGE else Sampled(held_out, grids)
        tried, chosen = _choose(Search(data, checks, options))
        weights, kept = np.array(list(chosen.values())), [tried[place] for place in chosen]
        kept += _narrow(tried, kept[0])
        trial = predictor = _predictor(options.method, [each.model for each in kept], weights, data)
        if len(held_out):
            data = Data(basis, sketch, sample, grids)
            predictor = _predictor(
                options.method, [each.refit(data) for each in kept], weights, data
            )
        predictor = replace(predictor, level_maps=calibrate(trial, held_out))
    candidates = [
        Candidate(each.name, each.loss + float(checks.to_density.mean()), chosen.get(place, 0.0))
        for place, each in enumerate(tried)
    ]
    return Solution(predictor, trial, held_out, candidates)


def _choose(search: Search) -> tuple[list[Judged], dict[int, float]]:
    """Every candidate, and the weights of the chosen ones by place."""
    method = search.options.method
    if method != "best":
        tried = {
            "paper": search.paper,
            "spectral": search.spectral,
            "chow-liu": search.chow_liu,
            "em": lambda: search.em(with_restarts=False),
        }[method]()
        return tried, {first_unbeaten(tried): 1.0}

    # Only models with exact queries are blended, so that the blend's are exact too.
    exact = search.em(with_restarts=True)
    if search.data.basis.origin != GIVEN:
        exact += search.chow_liu()
    chosen, losses = blend(exact, _MOST_BLENDED)
    if (search.options.rank or 0) > MAX_SPECTRAL_RANK:
        return exact, chosen
    (spectral,) = search.spectral()
    gain = losses - spectral.losses
    wins = is_gain(gain, 2)
    if search.data.outgrows_sample and not search.data.grids and not wins and not is_gain(-gain, 2):
        members = {exact[each].model: weight for each, weight in chosen.items()}
        wins = _wins_on_sample(spectral.model, members, search.data)
    return [*exact, spectral], {len(exact): 1.0} if wins else chosen


def _narrow(tried: list[Judged], heaviest: Judged) -> list[Judged]:
    """A tree whose states are few enough to be segments, if the heaviest is not one."""
    narrow = [each for each in tried if each.rank and each.rank <= MOST_NARROW]
    return [narrow[first_unbeaten(narrow)]] if narrow and heaviest not in narrow else []


def _wins_on_sample(spectral: Member, members: dict[Member, float], data: Data) -> bool:
    """Settle a close call on the training sample, which has nine times the rows.

    On a table far larger than its sample, those rows are all but new to the spectral model. EM
    was fitted to them, and pays a nat for each parameter (Akaike's correction).
    """
    each = [
        np.log(weight) + log_likelihood(model, data.rows.states)
        for model, weight in members.items()
    ]
    optimism = sum(weight * model.free_parameters for model, weight in members.items())
    return (
        log_likelihood(spectral, data.rows.states).sum()
        > np.logaddexp.reduce(each).sum() - optimism
    )


def _predictor(method: str, models: list[Member], weights: np.ndarray, data: Data) -> TreePredictor:
    """A model beyond those with weights is the one for segments."""
    tree, members = models[0].structure, models[: len(weights)]
    narrow = next((m for m in models[len(weights) :] if isinstance(m, BayesTree)), None)
    described = edge_strengths(data.pairs, tree), spectrum(data.pairs, tree)
    return TreePredictor(method, members, weights, data.marginals, *described, data.grids, narrow)


def _check(basis: TreeBasis, sample: Rows, options: SolveOptions) -> None:
    if options.method not in basis.methods:
        raise InputError(
            f"This sketch cannot serve --method {options.method}. Use {', '.join(basis.methods)}."
        )
    most = MAX_SPECTRAL_RANK if options.method == "spectral" else MAX_HIDDEN_STATES
    if options.rank is not None and not 1 <= options.rank <= most:
        raise InputError(
            f"For trees with --method {options.method}, --rank must be from 1 to {most}, "
            f"not {options.rank}."
        )
    if not len(sample):
        raise InputError("The table has no rows to learn from. Check the files and --where.")
