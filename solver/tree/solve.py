"""From a tree sketch and its sample to a predictor."""

from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from spectrail.errors import InputError
from spectrail.solver.core.contracts import Candidate, Solution, SolveOptions
from spectrail.solver.core.holdout import Holdout, is_better
from spectrail.solver.core.rows import Rows
from spectrail.solver.core.statistic import Sketch
from spectrail.solver.tree.estimate.blend import SURE, FittedTree, blend, first_unbeaten, row_losses
from spectrail.solver.tree.estimate.calibrate import calibrate
from spectrail.solver.tree.estimate.cut import cut_grid
from spectrail.solver.tree.estimate.structure import edge_strengths, spectrum
from spectrail.solver.tree.models.bayes_tree import BayesTree
from spectrail.solver.tree.models.limits import MAX_HIDDEN_STATES, MAX_SPECTRAL_RANK, MOST_NARROW
from spectrail.solver.tree.models.predictor import Member, TreePredictor, log_likelihood
from spectrail.solver.tree.search import Data, Sampled, Search
from spectrail.solver.tree.sketch.basis import GIVEN, TreeBasis

_FEWEST_TO_JUDGE = 10  # held-out rows; fewer give no standard error worth the name


def solve(
    basis: TreeBasis, sketch: Sketch, sample: Rows, options: SolveOptions
) -> Solution[TreePredictor, Rows]:
    """Choose settings and calibrate without the held-out rows, then fit again with them."""
    _check(basis, sample, options)
    train, held_out = Holdout.of(sample).parts
    train_sketch = {name: counts.copy() for name, counts in sketch.items()}
    basis.add(train_sketch, held_out, -1)
    grids = {
        column: cut_grid(train.numbers_in(slot), np.array(edges), slot)
        for slot, (column, edges) in enumerate(basis.numeric.items())
    }

    with threadpool_limits(1, "blas"):  # the products are small, and the model must not vary
        data = Data(basis, train_sketch, train, grids)
        del train
        judged_on = data.rows if len(held_out) < _FEWEST_TO_JUDGE else Sampled(held_out, grids)
        tried, chosen = _choose(Search(data, judged_on, options))
        weights, kept = np.array(list(chosen.values())), [tried[place] for place in chosen]
        kept += _for_segments(tried, kept[0])
        predictor = _predictor(options.method, [each.model for each in kept], weights, data)
        holdout_model = predictor
        if len(held_out):
            data = Data(basis, sketch, sample, grids)
            refitted = [each.refit(data) for each in kept]
            predictor = _predictor(options.method, refitted, weights, data)
            predictor = replace(predictor, level_maps=calibrate(holdout_model, held_out))
    to_density = float(judged_on.to_density.mean())
    candidates = [
        Candidate(each.name, each.loss + to_density, chosen.get(place, 0.0))
        for place, each in enumerate(tried)
    ]
    return Solution(predictor, holdout_model, held_out, candidates)


def _choose(search: Search) -> tuple[list[FittedTree], dict[int, float]]:
    """Every candidate, and the weights of the chosen ones by place."""
    method, data = search.options.method, search.data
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
    if data.basis.origin != GIVEN:
        exact += search.chow_liu()
    chosen, losses = blend(exact)
    if (search.options.rank or 0) > MAX_SPECTRAL_RANK:
        return exact, chosen
    (spectral,) = search.spectral()
    wins = is_better(spectral.losses, losses, errors=SURE)
    is_close = not wins and not is_better(losses, spectral.losses, errors=SURE)
    if is_close and data.outgrows_sample and not data.grids:
        members = {exact[each].model: weight for each, weight in chosen.items()}
        wins = _wins_on_sample(spectral.model, members, data.rows.states)
    return [*exact, spectral], {len(exact): 1.0} if wins else chosen


def _for_segments(tried: list[FittedTree], heaviest: FittedTree) -> list[FittedTree]:
    """A tree whose states are few enough to be segments, if the heaviest is not one."""
    narrow = [each for each in tried if each.rank and each.rank <= MOST_NARROW]
    return [narrow[first_unbeaten(narrow)]] if narrow and heaviest not in narrow else []


def _wins_on_sample(spectral: Member, members: dict[Member, float], states: np.ndarray) -> bool:
    """Settle a close call on the training sample, which has nine times the rows.

    On a table far larger than its sample, those rows are all but new to the spectral model. EM
    was fitted to them, and pays a nat for each parameter (Akaike's correction).
    """
    weighed = [np.log(weight) + log_likelihood(model, states) for model, weight in members.items()]
    parameters = sum(weight * model.free_parameters for model, weight in members.items())
    blended = row_losses(np.logaddexp.reduce(weighed))
    own = row_losses(log_likelihood(spectral, states))
    return not is_better(blended, own, cost=parameters / states.shape[1])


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
