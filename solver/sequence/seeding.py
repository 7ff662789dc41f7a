"""The spectral start of the refined model: cluster the contexts' predictive states."""

import numpy as np

from spectrail.solver.sequence.clustering import k_means, squared_distances
from spectrail.solver.sequence.component import outcomes_of, scored_positions
from spectrail.solver.sequence.em import Counts
from spectrail.solver.sequence.episodes import Episodes
from spectrail.solver.sequence.smoothing import contexts_of
from spectrail.solver.sequence.spectral import Spectrum

SOFTNESS = 1.0  # the width of a cluster's pull, in mean squared distances to a centre
EVEN_SHARE = 0.05  # spread over all states, because EM cannot revive a count of zero


class Seeder:
    """The distinct steps (context, outcome, next context) of some episodes, with their counts."""

    def __init__(self, spectrum: Spectrum, episodes: Episodes) -> None:
        matcher = spectrum.matcher
        nodes = contexts_of(matcher, episodes)
        outcomes = outcomes_of(episodes, matcher.width - 3)
        keys = nodes.astype(np.int64) * matcher.width + outcomes
        scored = np.flatnonzero(scored_positions(episodes))
        keys, firsts, self._repeats = np.unique(keys[scored], return_index=True, return_counts=True)
        self._from, self._outcomes = np.divmod(keys, matcher.width)
        self._to = nodes.take(scored[firsts] + 1, mode="wrap")
        self._visits = np.bincount(nodes, minlength=len(matcher)) + 1e-9
        self._points = spectrum.anchors - spectrum.anchors[0]
        self._start, self._n_outcomes = matcher.start(True), matcher.width - 1

    def counts(self, states: int, group: np.ndarray, rng: np.random.Generator) -> Counts:
        from scipy.sparse import csr_array

        centres = k_means(self._points, self._visits, states, rng)
        distances = squared_distances(self._points, centres[np.arange(states) % len(centres)])
        nearest = distances.min(axis=1)
        width = SOFTNESS * np.average(nearest, weights=self._visits) + 1e-9
        members = np.exp((nearest[:, None] - distances) / width)
        members = members / members.sum(axis=1, keepdims=True) + EVEN_SHARE / states
        members *= rng.uniform(0.5, 1.5, members.shape)  # tells apart states with one centre
        members = (members / members.sum(axis=1, keepdims=True)).astype(np.float32)

        repeats = self._repeats.astype(np.float32)
        shape = (self._n_outcomes, len(members))
        emit = csr_array((repeats, (self._outcomes, self._from)), shape) @ members
        groups = np.append(group, -1)[self._outcomes]
        move = np.empty((group.max() + 1, states, states), np.float32)
        for index in range(len(move)):
            steps = groups == index
            sources = members[self._from[steps]] * repeats[steps, None]
            move[index] = sources.T @ members[self._to[steps]]
        starts = np.stack([emit.sum(axis=0), members[self._start] * (1 + emit[-1].sum())])
        return Counts(starts, emit, move)
