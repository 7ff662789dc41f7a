"""The spectral start of the refined model: cluster the contexts' predictive states.

EM finds only a local optimum, so its start matters. The CPSR gives each context a point, and
contexts with like futures lie close together. k-means on those points gives the first states:

    P(state k | context) is proportional to exp(-|point - centre k|^2 / mean squared distance)
"""

import numpy as np

from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.k_means import k_means, squared_distances
from spectrail.solver.fit.hmm.expectation import Tables
from spectrail.solver.fit.spectral import Spectrum
from spectrail.solver.predict.members.topology import Topology
from spectrail.solver.strings.matcher import contexts_of

NEAREST = 6  # states that a context can belong to; seeding costs the square of this
EVEN_SHARE = 0.05  # spread over all states, because EM cannot revive a count of zero
CLUSTERED = 40  # the commonest contexts, for each state, place the centres; rare ones are noisy


class Seeder:
    """The distinct steps (context, outcome, next context) of some episodes, with their counts."""

    def __init__(self, spectrum: Spectrum, episodes: Episodes) -> None:
        matcher = self._matcher = spectrum.matcher
        nodes = contexts_of(matcher, episodes)
        keys = nodes.astype(np.int64) * matcher.width + episodes.at_positions(
            episodes.symbols, matcher.width - 2
        )
        scored = np.flatnonzero(episodes.is_scored)
        keys, firsts, self._repeats = np.unique(keys[scored], return_index=True, return_counts=True)
        self._from, self._outcomes = np.divmod(keys, matcher.width)
        self._to = nodes.take(scored[firsts] + 1, mode="wrap")
        self._visits = np.bincount(nodes, minlength=len(matcher)).astype(float)
        self._points = (spectrum.anchors - spectrum.anchors[0]).astype(np.float32)

    def counts(self, topology: Topology, events: int, rng: np.random.Generator) -> Tables:
        """What EM would count if each context were a soft cluster of its predictive state."""
        local, shares, first = self._memberships(topology, rng)
        states, columns, end = topology.states, int(topology.columns[-1]), self._matcher.width - 2
        sources = (first[:, None] + local)[self._from]
        weights = shares[self._from] * self._repeats[:, None]
        cells = self._outcomes[:, None] * states + sources
        emit = np.bincount(cells.ravel(), weights.ravel(), (end + 1) * states).reshape(-1, states)

        flat, moves = np.zeros(states * columns), self._outcomes < end
        sources, weights, targets = sources[moves], weights[moves], self._to[moves]
        for choice in range(NEAREST):
            column = topology.routes[self._outcomes[moves], 0] + local[targets, choice]
            cells = sources * columns + column[:, None]
            amounts = weights * shares[targets, choice, None]
            flat += np.bincount(cells.ravel(), amounts.ravel(), len(flat))
        move = flat.reshape(states, columns)
        means = topology.group_sums(move) / np.diff(topology.columns)
        move += EVEN_SHARE * means[:, topology.column_group]

        width, start = int(topology.widths[0]), self._matcher.start(True)
        starts = np.stack(
            [emit.sum(axis=0)[:width], np.bincount(local[start], shares[start], width)]
        )
        starts /= np.maximum(starts.sum(axis=1, keepdims=True), 1e-300)
        starts = (starts + EVEN_SHARE / width) * (1 + emit[-1].sum())
        scale = events / max(emit.sum(), 1)
        return Tables(*((array * scale).astype(np.float32) for array in (starts, emit, move)))

    def _memberships(
        self, topology: Topology, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each context's nearest states within its block, their shares, and the block's first."""
        block = topology.routes[self._matcher.last, 3]
        block[0] = 0
        local = np.zeros((len(block), NEAREST), np.int64)
        shares = np.zeros(local.shape)
        shares[:, 0] = 1
        is_used = self._visits > 0
        for index, width in enumerate(topology.widths.tolist()):
            nodes = np.flatnonzero((block == index) & is_used)
            if not len(nodes):
                continue
            points, visits = self._points[nodes], self._visits[nodes]
            common = np.argsort(-visits, kind="stable")[: CLUSTERED * width]
            centres = k_means(points[common], visits[common], width, rng)
            distances = squared_distances(points, centres)[:, np.arange(width) % len(centres)]
            # A cluster pulls over the mean squared distance to a centre.
            radius = np.average(distances.min(axis=1), weights=visits) + 1e-9
            # The noise tells apart states that share a centre.
            distances = distances / radius + rng.random(distances.shape)
            kept = min(NEAREST, width)
            local[nodes, :kept] = np.argpartition(distances, kept - 1, axis=1)[:, :kept]
            distances = np.take_along_axis(distances, local[nodes, :kept], axis=1)
            shares[nodes, :kept] = np.exp(distances.min(axis=1, keepdims=True) - distances)
        return local, shares / shares.sum(axis=1, keepdims=True), topology.blocks[block]
