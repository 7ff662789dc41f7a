"""A model with non-negative operators, so that its state is a belief over hidden states."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from spectrail.records import stored_as
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.predict.members.markov import FEW
from spectrail.solver.predict.members.member import Trail
from spectrail.solver.predict.members.topology import Topology
from spectrail.solver.predict.old.chains import DenseChain

OPERATOR_CELLS = 1 << 25  # `parameters` leaves out the rarest symbols beyond this
FEW_COLUMNS = 48  # up to here a kernel, row by row, beats a matrix product for each block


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

    @cached_property
    def topology(self) -> Topology:
        return Topology(self.group, self.target, self.blocks)

    @cached_property
    def size(self) -> int:
        return 1 + int(self.topology.widths.max())

    @cached_property
    def _emit(self) -> np.ndarray:
        return self.emit / self.emit.sum(axis=0, dtype=float)

    @cached_property
    def _move(self) -> np.ndarray:
        move = self.move.astype(float)
        move /= self.topology.group_sums(move)[:, self.topology.column_group]
        return move

    @cached_property
    def _move_by_column(self) -> dict[int, np.ndarray]:
        """Each group's columns on their own, so that a block's rows are contiguous."""
        moves = {a: self.move[:, a:b].astype(float) for a, b in pairwise(self.topology.columns)}
        return {int(a): move / move.sum(axis=1, keepdims=True) for a, move in moves.items()}

    @cached_property
    def _flat_move(self) -> np.ndarray:
        from spectrail.solver.core.vectors import VECTOR

        groups = [self.move[:, a:b].ravel() for a, b in pairwise(self.topology.columns)]
        return np.concatenate([*groups, np.zeros(VECTOR, np.float32)])

    @cached_property
    def _emit_by_block(self) -> list[np.ndarray]:
        return [self._emit[:, low:high].copy() for low, high in pairwise(self.blocks)]

    @cached_property
    def _leave(self) -> np.ndarray:
        """Emissions that also undo the rounding of `move`, which the kernel reads as stored."""
        return self._emit[:-1] / self.topology.group_sums(self.move.astype(float)).T[self.group]

    @cached_property
    def _lists(self) -> tuple[list[int], list[list[int]]]:
        return self.blocks.tolist(), self.topology.routes.tolist()  # quicker to index than arrays

    def start(self, started: bool = True) -> np.ndarray:
        state, belief = np.zeros(self.size), self.starts[int(started)]
        state[1 : 1 + len(belief)] = belief / belief.sum(dtype=float)
        return state

    def advance(self, state: np.ndarray, code: int) -> np.ndarray:
        (blocks, routes), block, result = self._lists, int(state[0]), np.zeros(self.size)
        low, high = blocks[block], blocks[block + 1]
        column, _, width, result[0] = routes[code]
        belief, emit = state[1 : 1 + high - low], self._emit[code, low:high]
        moved = result[1 : 1 + width]
        (belief * emit).dot(self._move_by_column[column][low:high], moved)
        moved *= 1 / float(belief.dot(emit))
        return result

    def distribution(self, state: np.ndarray) -> np.ndarray:
        emit = self._emit_by_block[int(state[0])]
        return emit.dot(state[1 : 1 + emit.shape[1]])

    def distributions(self, states: np.ndarray) -> np.ndarray:
        return self._times(states, self._emit.T)

    def vectors(self, states: np.ndarray) -> np.ndarray:
        vectors = np.zeros((len(states), self.topology.states))
        for rows, span, beliefs in self._by_block(states):
            vectors[rows, span] = beliefs
        return vectors

    def scan(
        self,
        episodes: Episodes,
        states: np.ndarray,
        stride: int = 0,
        trail: Trail = None,
        precision: type = np.float64,
    ) -> np.ndarray:
        from spectrail.solver.predict.old.scan import block_sums, run_scan, scan_refined

        by_action, routes = block_sums(self._emit[:-1], stride), self.topology.routes
        model = (self._emit, self._leave, self._flat_move, routes, self.blocks, by_action)
        like: np.ndarray = np.empty(0, precision)
        chances = run_scan(scan_refined, episodes, states, stride, trail, model, like)
        if precision is not np.float64:  # so that what the states predict sums to one again
            states[:, 1:] /= states[:, 1:].sum(axis=1, keepdims=True)
        return chances

    def branch(self, states: np.ndarray, weights: np.ndarray) -> np.ndarray:
        topology, mass = self.topology, np.zeros(self.topology.columns[-1])
        for rows, span, beliefs in self._by_block(states):
            emit = self._emit[:-1, span]
            leaving = self._by_column((weights[rows] / (beliefs @ emit.T)).T @ beliefs * emit)
            mass += np.einsum("ci,ic->c", leaving, self._move[span])
        return np.bincount(topology.column_state, mass, topology.states)

    def chain(self, allowed: np.ndarray) -> DenseChain:
        flows = self._by_column(self._emit[:-1] * allowed[:, None]).T * self._move
        # The columns are one run of all the states, or one such run for each group.
        states = self.topology.states
        return DenseChain(flows.reshape(states, -1, states).sum(axis=1), self._emit)

    def valued(self, states: np.ndarray, values: np.ndarray) -> np.ndarray:
        return self._times(states, values[:, None])[:, 0]

    def onward_table(self, values: np.ndarray) -> np.ndarray:
        """(rows, states, V + 1): each symbol's chance, times the value after it."""
        after = (
            self.topology.group_sums(self._move * row[self.topology.column_state]) for row in values
        )
        return np.array([each[:, self.group] * self._emit[:-1].T for each in after])

    def onward(self, states: np.ndarray, table: np.ndarray, chances: np.ndarray) -> np.ndarray:
        worths = np.array([self._times(states, each) for each in table])
        return np.divide(worths, chances[:, :-1], out=worths)

    def parameters(self) -> dict[str, np.ndarray]:
        states = self.topology.states
        likeliest = np.argsort(-self._emit[:-1].sum(axis=1), kind="stable")
        codes = np.sort(likeliest[: OPERATOR_CELLS // states**2])
        operators = np.zeros((len(codes), states, states))
        for operator, code in zip(operators, codes, strict=True):
            column, low, width, _ = self.topology.routes[code]
            operator[low : low + width] = (
                self._move[:, column : column + width].T * self._emit[code]
            )
        return {
            "c0": self.vectors(self.start()[None])[0],
            "c_inf": np.ones(states),
            "c_end": self._emit[-1].copy(),
            "C": operators,
            "codes": codes,
        }

    def _times(self, states: np.ndarray, table: np.ndarray) -> np.ndarray:
        """Each belief times a table that has a row for each hidden state."""
        if len(states) > FEW and table.shape[1] <= FEW_COLUMNS and self.topology.is_cloned:
            from spectrail.solver.predict.old.scan import beliefs_times

            return beliefs_times(states, self.blocks, table)
        products = np.empty((len(states), table.shape[1]))
        for rows, span, beliefs in self._by_block(states):
            products[rows] = beliefs @ table[span]
        return products

    def _by_block(self, states: np.ndarray) -> list[tuple[np.ndarray, slice, np.ndarray]]:
        """For each block in use: its rows of `states`, its hidden states, and those beliefs."""
        found, blocks = [], states[:, 0].astype(np.int32)
        for block in np.flatnonzero(np.bincount(blocks)).tolist():
            rows = np.flatnonzero(blocks == block)
            low, high = self._lists[0][block : block + 2]
            found.append((rows, slice(low, high), states[rows, 1 : 1 + high - low]))
        return found

    def _by_column(self, by_code: np.ndarray) -> np.ndarray:
        """For each column of `move`, the sum of the rows of the codes that use it."""
        sums = np.zeros((len(self.target), by_code.shape[1]))
        np.add.at(sums, self.group, by_code)
        return sums[self.topology.column_group]
