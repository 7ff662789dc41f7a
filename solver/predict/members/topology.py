"""The topology of a refined model: which hidden states each symbol can lead to."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

MOST_GROUPS = 48  # in an automaton, each of which costs a whole matrix; rarer symbols share one
RAREST_GROUP = 5  # events that a symbol needs for a group of its own, or it would fit noise
WIDEST_BLOCK = 96  # states: as many sums as the vector registers hold
OVERHEAD = 700  # the time that an event takes beside its matrix, in multiplications


@dataclass(frozen=True)
class Topology:
    """The states form blocks. A symbol's group has columns of `move` that lead into one block.

    One block and one group is an HMM; one block and a group for each symbol is any probabilistic
    automaton. With a block for each group, a state knows the last symbol, so that a model can have
    many states and yet touch few at each event. Episodes start in block 0.
    """

    group: np.ndarray  # int32 (V + 1,): each code's group
    target: np.ndarray  # int32 (groups,): each group's block
    blocks: np.ndarray  # int32 (blocks + 1,): where each block's states begin

    @property
    def states(self) -> int:
        return int(self.blocks[-1])

    @cached_property
    def widths(self) -> np.ndarray:
        return np.diff(self.blocks)

    @cached_property
    def columns(self) -> np.ndarray:
        """Where each group's columns begin."""
        return np.append(0, np.cumsum(self.widths[self.target]))

    @cached_property
    def column_group(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.target)), self.widths[self.target])

    @cached_property
    def routes(self) -> np.ndarray:
        """For each code, then four kinds of boundary: first column, first state, states, block."""
        block = np.append(self.target[self.group], np.zeros(4, int))
        column = np.append(self.columns[self.group], np.zeros(4, int))
        return np.column_stack([column, self.blocks[block], self.widths[block], block])

    def group_sums(self, move: np.ndarray) -> np.ndarray:
        return np.add.reduceat(move, self.columns[:-1], axis=-1)

    @property
    def is_cloned(self) -> bool:
        return len(self.widths) > 1

    @property
    def parameters(self) -> int:
        return self.states * (len(self.group) + 1 + int(self.columns[-1]))

    def work(self, unigram: np.ndarray) -> float:
        """Roughly, the multiplications for each event."""
        widths = self.widths[self.target[self.group]]
        return OVERHEAD + float(np.average(widths**2, weights=unigram[:-1]))


def topology_of(kind: str, states: int, unigram: np.ndarray, events: int) -> Topology:
    """An "hmm", an "automaton" or a "cloned" model, of about so many states if it is the last."""
    shares = unigram[:-1]
    rank = np.argsort(np.argsort(-shares, kind="stable"))
    common = int(np.count_nonzero(shares * events >= RAREST_GROUP))
    if kind == "cloned":
        group = np.where(rank < min(states // 4, common), rank + 1, 0)
        sizes = np.sqrt(np.bincount(group, shares))
        widths = np.clip(np.rint(sizes * states / sizes.sum()), 1, WIDEST_BLOCK)
        widths = np.where(widths > 6, np.rint(widths / 8) * 8, widths)  # whole vectors
        target, blocks = np.arange(len(widths)), np.append(0, np.cumsum(widths))
    else:
        group = np.minimum(rank, 0 if kind == "hmm" else min(common, MOST_GROUPS - 1))
        target, blocks = np.zeros(group.max() + 1), np.array([0, states])
    return Topology(*(array.astype(np.int32) for array in (group, target, blocks)))
