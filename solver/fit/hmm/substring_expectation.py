"""The E-step on the sketch's substring counts, which cover the log beyond the sample.

Each position begins one path down the tree of substrings. The path stops where the next symbol is
none of a node's children, and that fact is its last observation. Paths share their prefixes, so a
pass costs one step for each node however many events were counted.
"""

import numpy as np

from spectrail.jit import REORDER, Arrays, kernel
from spectrail.solver.core.vectors import VECTOR
from spectrail.solver.fit.hmm.expectation import Tables, move_back, move_forward
from spectrail.solver.fit.substrings import Ngrams
from spectrail.solver.predict.members.topology import Topology


class SubstringReader:
    """Expected counts for the composite likelihood of the tree's paths,

        sum over nodes h and their children hx of  count(hx) ln P(x | h)
        + sum over nodes h of  (what followed h but is no child) ln(1 - sum of P(x | h)).

    `occupancy` (states,) is how often each state is visited, and so the belief before a path.
    """

    def __init__(self, ngrams: Ngrams, topology: Topology, occupancy: np.ndarray) -> None:
        matcher, counts, totals = ngrams.matcher, ngrams.counts, ngrams.totals
        explained = np.bincount(matcher.prefix[1:], counts[1:], len(counts))
        routes = topology.routes[matcher.last, :3]
        # Most nodes have no symbol after them. Paths simply stop there, and need no belief.
        is_inner = np.zeros(len(counts), bool)
        is_inner[matcher.prefix[1:][matcher.last[1:] < matcher.width - 2]] = True
        is_inner[matcher.start(True)] = True
        routes[:, 2] *= is_inner
        routes[0, 1:] = 0, topology.states  # a path can begin in any state
        sizes = -(-routes[:, 2] // VECTOR) * VECTOR
        routes = np.column_stack([routes, np.cumsum(sizes) - sizes])
        self._tree = (matcher.first, matcher.last, routes)
        # An event lies on as many paths as they are long, and should count once.
        stops = np.stack([totals - explained, counts - totals * is_inner])
        stops *= totals[0] / counts.sum()
        self._stops = np.maximum(stops, 0).astype(np.float32)
        beliefs, later = np.zeros((2, sizes.sum()), np.float32)
        beliefs[: topology.states] = occupancy / occupancy.sum()
        room = topology.states + VECTOR
        states = np.arange(room, dtype=np.uint32)
        self._tape = (beliefs, later, states, *np.zeros((4, room), np.float32))

    def expect(self, model: Tables, share: float, counts: Tables) -> None:
        """Add this share of the expected counts. Those in `move` lack a factor `move`."""
        _expect(self._tree, self._stops * np.float32(share), model, counts, self._tape)


@kernel(fastmath=REORDER)
def _expect(tree: Arrays, stops: np.ndarray, model: Arrays, counts: Arrays, tape: Arrays) -> None:
    """A node's row of `stops` counts paths that end by another symbol, and by being cut off."""
    first, last, routes = tree
    (starts, emit, move), (started, emitted, moved) = model, counts
    beliefs, later, states, weights, gains, rest, after = tape
    end = len(emit) - 1
    opening = routes[end + 2, 3]
    for i in range(starts.shape[1]):
        beliefs[opening + i] = starts[1, i]
    for node in range(len(last)):
        for child in range(first[node], first[node + 1]):
            if last[child] < end and routes[child, 2]:
                low, width, here = routes[node, 1], routes[node, 2], beliefs[routes[node, 3] :]
                _condition(here, emit[last[child], low:], width, weights, gains)
                column, size, there = routes[child, 0], routes[child, 2], routes[child, 3]
                move_forward(move, column, size, states[low:], weights, 0, width, beliefs[there:])

    for node in range(len(last) - 1, -1, -1):
        low, width, at = routes[node, 1], routes[node, 2], routes[node, 3]
        if not width:
            continue
        here, evidence = beliefs[at:], later[at:]
        for i in range(width):
            evidence[i], rest[i] = stops[1, node], 1
        for child in range(first[node], first[node + 1]):
            code = last[child]
            if code > end:
                continue
            chances, tally = emit[code, low:], emitted[code, low:]
            _condition(here, chances, width, weights, gains)
            for i in range(width):
                after[i] = stops[1, child]
            column, size, there = routes[child, 0], routes[child, 2], routes[child, 3]
            for i in range(width if size else 0):
                cell = (low + i) * move.shape[1] + column
                after[i] = move_back(move, moved, cell, size, weights[i], later, there)
            for i in range(width):
                tally[i] += weights[i] * after[i]
                evidence[i] += gains[i] * after[i]
                rest[i] -= chances[i]
        for i in range(width):
            rest[i] = max(rest[i], np.float32(1e-6))
        _condition(here, rest, width, weights, gains)
        for i in range(width):
            evidence[i] += stops[0, node] * gains[i]
            weights[i] *= stops[0, node] / rest[i]
        # "None of the children" counts as the children's absence. The counts may go negative,
        # and differ from EM's by a multiple of `emit`, which leaves the gradient as it is.
        for child in range(first[node], first[node + 1]):
            if last[child] <= end:
                chances, tally = emit[last[child], low:], emitted[last[child], low:]
                for i in range(width):
                    tally[i] -= weights[i] * chances[i]

    for i in range(starts.shape[1]):
        started[1, i] += starts[1, i] * later[opening + i]
    mass = np.float32(0)
    for i in range(routes[0, 2]):
        mass += beliefs[i] * later[i]
    for i in range(routes[0, 2]):  # the belief at a random position is learnt as we go
        beliefs[i] = max(beliefs[i] * later[i] / mass, np.float32(1e-9))


@kernel(fastmath=REORDER)
def _condition(
    belief: np.ndarray, chances: np.ndarray, width: int, weights: np.ndarray, gains: np.ndarray
) -> None:
    """Bayes' rule: `weights` becomes the posterior, and `gains` its ratio to the belief."""
    total = np.float32(0)
    for i in range(width):
        total += belief[i] * chances[i]
    scale = np.float32(1) / total
    for i in range(width):
        gains[i] = chances[i] * scale
        weights[i] = belief[i] * gains[i]
