"""Counting the ways that the sample's episodes take."""

from dataclasses import replace

import numpy as np

from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.holdout import first_events
from spectrail.solver.fit.problem import Problem, Solved
from spectrail.solver.predict.paths import Paths

MOST_NAMED = 60  # the commonest observations, beside the targets; a funnel has fewer steps
POSITIONS = 1_500_000  # which count a way that one episode in a thousand takes to about 10%


def with_paths(problem: Problem, solution: Solved) -> Solved:
    """Among so many symbols that only candidates are ranked, episodes share no ways."""
    if solution.predictor.symbols.ranks_candidates and not problem.options.targets:
        return solution
    stride, episodes = problem.codes.stride, first_events(problem.sample, POSITIONS)
    share = len(episodes.symbols) / max(len(problem.sample.symbols), 1)
    weights, episodes = np.ones(len(episodes)), _observed(episodes, stride)
    counts = np.bincount(episodes.symbols, minlength=stride)[: stride - 1]
    commonest = np.argsort(-counts, kind="stable")[: min(MOST_NAMED, np.count_nonzero(counts))]
    for target, stratum in problem.sums.strata.items():  # which stands in for those with its target
        others = ~episodes.having(episodes.symbols == target)
        episodes = Episodes.concatenate(
            [episodes.take(others), _observed(stratum.episodes, stride)]
        )
        weights = np.append(weights[others], np.full(len(stratum.episodes), share * stratum.weight))
    # Where ends are seen, an episode that still runs has not yet shown its way.
    is_whole = episodes.started & (episodes.ended | ~episodes.ended.any())
    if not is_whole.any():
        return solution
    named = np.union1d(commonest, problem.options.targets).astype(np.int64)
    paths = Paths.counted(episodes.take(is_whole), weights[is_whole], named)
    return replace(solution, predictor=replace(solution.predictor, paths=paths))


def _observed(episodes: Episodes, stride: int) -> Episodes:
    return replace(episodes, symbols=episodes.symbols % stride, events={})
