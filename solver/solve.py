"""From the sums and a sample to a predictor. The cost depends on those two, never on the log."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import scipy.optimize  # noqa: F401  (loads SciPy's BLAS before its threads are limited)
from threadpoolctl import threadpool_limits

from spectrail.errors import InputError
from spectrail.solver.control.fit import with_control
from spectrail.solver.core.contracts import Solution, SolveOptions, Sums
from spectrail.solver.core.effort import MAX_RANK, effort_named
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.holdout import Holdout, first_events, mean_loss
from spectrail.solver.fit.blend import fit_blend
from spectrail.solver.fit.catalogue import fit_catalogue
from spectrail.solver.fit.fallback import better_counts
from spectrail.solver.fit.fields.lifts import with_lifts
from spectrail.solver.fit.gate import with_gate
from spectrail.solver.fit.heads import with_heads
from spectrail.solver.fit.paper import fit_paper
from spectrail.solver.fit.paths import with_paths
from spectrail.solver.fit.problem import Problem, Solved
from spectrail.solver.fit.warm import warm_solution, with_recipe
from spectrail.solver.predict.members.member import chances_alone
from spectrail.solver.statistics.basis import Basis
from spectrail.solver.statistics.contexts.sums import ContextSums
from spectrail.solver.statistics.rewards import RewardSums

Stage = Callable[[Problem, Solved], Solved]


def solve(basis: Basis, sums: Sums, sample: Episodes, options: SolveOptions) -> Solved:
    """Fit a model of the symbols, and then put it through each of `STAGES` and `LAST_STAGES`.

    A warm solve renews the served model in place of all but the `LAST_STAGES`.
    """
    _check(basis.methods, options)
    codes, dense = basis.codes, basis.find(ContextSums)
    if dense and not len(sample):
        raise InputError("There are no episodes to learn from.")
    ranks_items = bool(dense and dense.pools and options.method == "best")
    if ranks_items:
        codes = replace(codes, n_symbols=codes.n_symbols + len(sums.new_codes))
    elif dense:  # of a catalogue, the other methods have only the commonest items
        codes = replace(codes, n_symbols=dense.n_symbols)
    if not codes.has_end:
        sample = replace(sample, ended=np.zeros(len(sample), bool))
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(max(options.threads, 1)) as pool:
        problem = Problem(
            basis, codes, sums, sample, Holdout.of(sample), options, pool, ranks_items
        )
        warm = warm_solution(problem, options.start) if options.start else None
        if isinstance(warm, Solution):
            solution, stages = warm, LAST_STAGES
        else:
            solution, stages = replace(_fit_symbols(problem), not_warm=warm), STAGES + LAST_STAGES
        for stage in stages:
            solution = stage(problem, solution)
    return solution


def _fit_symbols(problem: Problem) -> Solved:
    """The one choice of a kind of symbol model. Plain counts replace one that loses to them."""
    if not problem.basis.find(ContextSums):
        return fit_paper(problem)
    if problem.ranks_items:
        catalogue = fit_catalogue(problem)
        counts = better_counts(problem, catalogue)
        return with_gate(problem, counts) if counts else catalogue
    blend = fit_blend(problem)
    return with_gate(problem, better_counts(problem, blend) or blend)


def _with_linear_loss(problem: Problem, solution: Solved) -> Solved:
    """With the held-out loss of the part that `parameters` gives."""
    judged = first_events(solution.unseen or solution.held_out, problem.effort.tuning_events)
    if not judged.scored:
        return solution
    chances = chances_alone(solution.trial.linear_model, judged, problem.codes)[judged.is_scored]
    return replace(solution, predictor=replace(solution.predictor, linear_loss=mean_loss(chances)))


def _with_policy(problem: Problem, solution: Solved) -> Solved:
    if rewards := problem.basis.find(RewardSums):
        return with_control(solution, rewards, problem.sums, problem.sample, problem.options)
    return solution


# Each takes the solution so far, and gives it back as it is where it has nothing to add.
STAGES: tuple[Stage, ...] = (with_heads, with_lifts, with_recipe)
LAST_STAGES: tuple[Stage, ...] = (with_paths, _with_linear_loss, _with_policy)


def _check(methods: tuple[str, ...], options: SolveOptions) -> None:
    if options.method not in methods:
        raise InputError(
            f"--method {options.method} cannot be solved from this sketch. "
            f"Use one of {', '.join(methods)}."
        )
    effort_named(options.effort)
    if options.rank is not None and options.rank < 1:
        raise InputError(f"--rank must be at least 1, not {options.rank}.")
    if options.method == "refined" and (options.rank or 0) > MAX_RANK:
        raise InputError(f"--rank must be at most {MAX_RANK} with --method refined.")
