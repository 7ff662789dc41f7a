"""A model with non-negative operators, so that its state is a belief over hidden states.

It is the forward filter of a hidden Markov model (Rabiner, 1989) whose move may depend on the
symbol. With b the belief:

    P(o | b) = Σ_i b_i emit[o, i]        b'_j = Σ_i b_i emit[o, i] move[i, j | o] / P(o | b)
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from spectrail.jit import REORDER, Arrays, Index, kernel
from spectrail.records import stored_as
from spectrail.solver.core.vectors import MOST_SUMS, VECTOR, sum_rows
from spectrail.solver.predict.members.chains import DenseChain
from spectrail.solver.predict.members.member import DEEPEST, Answer, Query, Walk, operators_of
from spectrail.solver.predict.members.topology import Topology


@stored_as("starts emit move group target blocks")
@dataclass(frozen=True)
class Refined:
    """A hidden state emits a symbol, then moves as that symbol's group says.

    The filter's state is the number of a block, then the belief over that block's states.
    """

    starts: np.ndarray  # float32 (2, block 0): with an unknown past, and at an episode's start
    emit: np.ndarray  # float32 (V + 2, states): P(outcome | state)
    move: np.ndarray  # float32 (states, columns): P(next state | state, group)
    group: np.ndarray  # these three are a Topology
    target: np.ndarray
    blocks: np.ndarray
    precision: type = field(default=np.float64, compare=False)  # of the beliefs

    @property
    def n_symbols(self) -> int:
        return len(self.emit) - 2

    @cached_property
    def topology(self) -> Topology:
        return Topology(self.group, self.target, self.blocks)

    @cached_property
    def size(self) -> int:
        return 1 + int(self.topology.widths.max())

    def start(self, started: bool = True) -> np.ndarray:
        state, belief = np.zeros(self.size), self.starts[int(started)]
        state[1 : 1 + len(belief)] = belief / belief.sum(dtype=float)
        return state

    def scan(self, walk: Walk, column: int, query: Query, answer: Answer) -> None:
        key = query.named.tobytes(), query.widths.tobytes()
        if (readouts := self._readouts.get(key)) is None:
            readouts = self._readouts[key] = self._readouts_for(query)
        asked = query.asked, query.widths, len(query.named)
        _scan(*walk, column, self.size - 1, *asked, *answer, *self._tables, *readouts)

    def in_single_precision(self) -> "Refined":
        return replace(self, precision=np.float32)

    def chain(self, allowed: np.ndarray) -> DenseChain:
        by_group = np.zeros((len(self.target), self.topology.states))
        np.add.at(by_group, self.group[allowed], self._emit[:-1][allowed])
        flows = np.repeat(by_group.T, self.topology.widths[self.target], axis=1) * self._move
        # The columns are one run of all the states, or one such run for each group.
        states = self.topology.states
        return DenseChain(flows.reshape(states, -1, states).sum(axis=1), self._emit)

    def mass(self, state: np.ndarray) -> np.ndarray:
        return self.vectors(state[None])[0]

    def expected(self, states: np.ndarray, column: int, values: np.ndarray) -> np.ndarray:
        return _expected(states, column, self._blocks, values)

    def vectors(self, states: np.ndarray) -> np.ndarray:
        vectors = np.zeros((len(states), self.topology.states + self.size))
        places = self.blocks[states[:, :1].astype(np.intp)] + np.arange(self.size - 1)
        np.put_along_axis(vectors, places, states[:, 1:], axis=1)  # a belief's padding is zeros
        return vectors[:, : self.topology.states]

    def parameters(self) -> dict[str, Any]:
        return {
            "c0": self.mass(self.start()),
            "c_inf": np.ones(self.topology.states),
            "c_end": self._emit[-1].copy(),
            "C": self._operators(),
            "codes": np.arange(self.n_symbols + 1),
        }

    def _operators(self) -> Sequence[Any]:
        states = self.topology.states

        def entries(code: int) -> Arrays:
            column, low, width, _ = self.topology.routes[code]
            values = self._move[:, column : column + width].T * self._emit[code]
            after, before = np.indices(values.shape)
            return values.ravel(), low + after.ravel(), before.ravel()

        return operators_of(entries, self.n_symbols + 1, states)

    @cached_property
    def _emit(self) -> np.ndarray:
        return np.ascontiguousarray(self.emit / self.emit.sum(axis=0, dtype=float))

    @cached_property
    def _move_totals(self) -> np.ndarray:
        """(states, groups): one, but for the rounding of `move`."""
        return self.topology.group_sums(self.move.astype(float))

    @cached_property
    def _move(self) -> np.ndarray:
        return self.move / self._move_totals[:, self.topology.column_group]

    @cached_property
    def _blocks(self) -> np.ndarray:
        return self.blocks.astype(np.int64)

    @cached_property
    def _tables(self) -> Arrays:
        groups = [self.move[:, a:b].ravel() for a, b in pairwise(self.topology.columns)]
        move = np.concatenate([*groups, np.zeros(VECTOR, np.float32)])
        # The kernel reads `move` as it is stored, so these emissions undo its rounding.
        leave = np.ascontiguousarray(self._emit[:-1] / self._move_totals.T[self.group])
        return self._emit, leave, move, self.topology.routes.astype(np.int64), self._blocks

    @cached_property
    def _readouts(self) -> dict[tuple[bytes, bytes], Arrays]:
        """By kind of query, of which a predictor has only a few."""
        return {}

    def _readouts_for(self, query: Query) -> Arrays:
        """The emissions of each action's block, and flat (states, named) ones with room after."""
        stride = int(query.widths.max(initial=1))
        starts = np.arange(0, self.n_symbols + 1, stride)
        by_action = np.add.reduceat(self._emit[:-1], starts) if stride > 1 else self._emit[:0]
        named: np.ndarray = np.append(self._emit[query.named].T, np.zeros(VECTOR)).astype(
            self.precision
        )
        return by_action, named


# Unsigned indices spare numba the check for negative ones, which stops a loop from vectorising.
@kernel(fastmath=REORDER, forceinline=True)
def _dot(table: np.ndarray, row: Index, low: Index, belief: np.ndarray, width: Index) -> float:
    total = 0.0
    for i in range(np.uint64(width)):
        total += table[row, np.uint64(low) + i] * belief[i]
    return total


@kernel()
def times_matrix(
    vector: np.ndarray, size: Index, flat: np.ndarray, at: Index, width: Index, out: np.ndarray
) -> None:
    """out = vector @ the (size, width) matrix at flat[at:]. Both need room for one more vector."""
    for first in range(0, width, MOST_SUMS):
        sum_rows(vector, size, flat, at + first, width, out[first:], min(width - first, MOST_SUMS))


@kernel(fastmath=REORDER)
def _scan(
    symbols: np.ndarray,
    offsets: np.ndarray,
    states: np.ndarray,
    trail: np.ndarray,
    shared: np.ndarray,
    column: int,
    size: int,
    asked: np.ndarray,
    widths: np.ndarray,
    n_named: int,
    of_asked: np.ndarray,
    of_named: np.ndarray,
    weights: np.ndarray,
    emit: np.ndarray,
    leave: np.ndarray,
    move: np.ndarray,
    routes: np.ndarray,
    blocks: np.ndarray,
    by_action: np.ndarray,
    emit_named: np.ndarray,
) -> None:
    """The beliefs after an episode's first events are kept, for the next may begin the same way.

    `move` is flat: each group's (states, width) matrix in turn.
    """
    beliefs = np.empty((DEEPEST + 3, size + VECTOR), emit_named.dtype)
    block_of = np.empty(DEEPEST + 2, np.int64)  # each of those beliefs
    leaving, chances, row = beliefs[-1], np.empty(n_named + VECTOR, emit_named.dtype), 0
    for episode in range(len(offsets) - 1):
        depth, stop = shared[episode], offsets[episode + 1]
        if not depth:
            block_of[0] = states[episode, column]
            for i in range(np.uint64(size)):
                beliefs[0, i] = states[episode, np.uint64(column + 1) + i]
        for event in range(offsets[episode] + depth, stop + 1):
            belief, block = beliefs[depth], block_of[depth]
            low, width = blocks[block], blocks[block + 1] - blocks[block]
            if len(trail):
                _write(trail, event + episode, column, size, block, belief, width)
            code, chance = symbols[event] if event < stop else -1, 0.0
            for each in range(len(widths)):
                first = asked[row, each]
                if widths[each] > 1:
                    of_asked[row, each] = _dot(by_action, first // widths[each], low, belief, width)
                else:
                    of_asked[row, each] = _dot(emit, first, low, belief, width)
                    chance = of_asked[row, each] if first == code else chance
            if n_named:
                times_matrix(belief, width, emit_named, low * n_named, n_named, chances)
                for each in range(np.uint64(n_named)):
                    of_named[row, each] += weights[row] * chances[each]
            row += 1
            if event == stop:
                if stop > offsets[episode]:  # else it has not moved, and must not be rounded
                    _write(states, episode, column, size, block, belief, width)
                break
            scale = 1 / (chance or _dot(emit, code, low, belief, width))
            for i in range(np.uint64(width)):
                leaving[i] = belief[i] * leave[code, np.uint64(low) + i] * scale
            depth, after = min(depth + 1, DEEPEST + 1), routes[code, 2]
            at = routes[code, 0] * emit.shape[1] + low * after
            times_matrix(leaving, width, move, at, after, beliefs[depth])
            block_of[depth] = routes[code, 3]


@kernel(forceinline=True)
def _write(
    states: np.ndarray,
    row: Index,
    column: Index,
    size: Index,
    block: Index,
    belief: np.ndarray,
    width: Index,
) -> None:
    states[row, column] = block
    for i in range(np.uint64(size)):
        states[row, np.uint64(column + 1) + i] = belief[i] if i < np.uint64(width) else 0


@kernel(fastmath=REORDER)
def _expected(
    states: np.ndarray, column: int, blocks: np.ndarray, values: np.ndarray
) -> np.ndarray:
    expected = np.zeros((len(states), values.shape[1]), values.dtype)
    for row in range(len(states)):
        block = np.int64(states[row, column])
        for i in range(blocks[block + 1] - blocks[block]):
            belief, hidden = values.dtype.type(states[row, column + 1 + i]), blocks[block] + i
            for each in range(np.uint64(values.shape[1])):
                expected[row, each] += belief * values[hidden, each]
    return expected
