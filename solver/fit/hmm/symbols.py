"""The HMM of a log's symbols, which becomes a `Refined` member of the blend.

Its estimate is the mean of a Dirichlet posterior. For the expected counts n of one distribution,
and pseudo-counts a that follow the pooled counts of like states, p ∝ n + strength a.
"""

from dataclasses import dataclass

import numpy as np

from spectrail.solver.fit.hmm.adam import SMALLEST
from spectrail.solver.fit.hmm.expectation import Reader, Tables
from spectrail.solver.fit.hmm.train import Fit
from spectrail.solver.predict.members.refined import Refined
from spectrail.solver.predict.members.topology import Topology

# The prior's shape. Its overall strength is chosen on held-out episodes where a log is small
# enough for it to matter. All but the last are under one event, so that a single event outweighs
# them.
EMIT_STRENGTH = 0.3  # pseudo-counts for each state's emissions
MOVE_STRENGTH = 0.1  # and for each of its groups' moves
BLOCK_STRENGTH = 5.0  # pseudo-counts of the unigram in a block's pooled emissions


@dataclass(frozen=True)
class SymbolHmm:
    """P(outcome | state) in `emit`, and P(next state | state, the symbol's group) in `move`."""

    topology: Topology
    unigram: np.ndarray  # (outcomes,)

    moves = slice(None)

    @property
    def routes(self) -> np.ndarray:
        return self.topology.routes

    @property
    def bounds(self) -> np.ndarray:
        return self.topology.columns

    def expect(self, model: Tables, reader: Reader, events: int, counts: Tables) -> None:
        reader.expect(model, events, counts)

    def pseudo_counts(self, counts: Tables) -> Tables:
        """A prior that draws each state toward the pooled counts of those like it."""
        topology, states = self.topology, self.topology.states
        emit = np.add.reduceat(counts.emit, topology.blocks[:-1], axis=1)
        emit += (BLOCK_STRENGTH * self.unigram[:, None]).astype(np.float32)
        emit = np.repeat(emit * (EMIT_STRENGTH / emit.sum(axis=0)), topology.widths, axis=1)
        by_group = counts.move.sum(axis=0) + 0.1  # so that an unused group is even
        by_group /= topology.group_sums(by_group)[topology.column_group]
        move = np.tile(MOVE_STRENGTH * by_group, (states, 1))
        if len(topology.target) > len(topology.widths):  # toward an HMM, where symbols have no say
            by_state = counts.move.reshape(states, -1, states).sum(axis=1) + 0.01
            by_state *= MOVE_STRENGTH / by_state.sum(axis=1, keepdims=True)
            move += np.tile(by_state, (1, len(topology.target)))
        starts = np.full_like(counts.starts, MOVE_STRENGTH / counts.starts.shape[1])
        return Tables(starts, emit, move)


class SymbolFit(Fit[SymbolHmm]):
    @classmethod
    def of_member(cls, member: Refined, unigram: np.ndarray, strength: float) -> "SymbolFit":
        """To go on from. It has no counts yet."""
        model = Tables(member.starts, np.maximum(member.emit, SMALLEST), member.move).copy()
        return cls(SymbolHmm(member.topology, unigram), model, model.zeros(), strength)

    @property
    def topology(self) -> Topology:
        return self.structure.topology

    def refined(self) -> Refined:
        starts, emit, move = (array.copy() for array in self.model)
        emit[self.structure.unigram == 0] = 0  # the end, if ends are open
        topology = self.topology
        return Refined(starts, emit, move, topology.group, topology.target, topology.blocks)
