"""A model with non-negative operators, so that its state is a belief over hidden states.

The operator of symbol o is diag(emit[o]) @ move[group[o]]: the state emits, then moves. With one
group for each symbol this is any probabilistic automaton; with a single group it is an HMM.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spectrail.solver.sequence.chains import DenseChain
from spectrail.solver.sequence.episodes import Episodes

OPERATOR_CELLS = 1 << 25  # `parameters` leaves out the rarest symbols beyond this


@dataclass(frozen=True)
class Refined:
    starts: np.ndarray  # float32 (2, k): the belief with an unknown past, and at an episode's start
    emit: np.ndarray  # float32 (V + 2, k): P(outcome | state)
    move: np.ndarray  # float32 (groups, k, k): P(next state | group, state)
    group: np.ndarray  # int32 (V + 1,)

    @property
    def size(self) -> int:
        return self.emit.shape[1]

    @cached_property
    def _emit(self) -> np.ndarray:
        return _normalised(self.emit, axis=0)

    @cached_property
    def _move(self) -> np.ndarray:
        return _normalised(self.move, axis=2)

    @cached_property
    def _leave(self) -> np.ndarray:
        """Emissions that also undo the rounding of `move`, which the kernel reads as stored."""
        return self._emit[:-1] / self.move.sum(axis=2, dtype=float)[self.group]

    def start(self, started: bool = True) -> np.ndarray:
        return _normalised(self.starts[int(started)], axis=0)

    def advance(self, state: np.ndarray, code: int) -> np.ndarray:
        emit = self._emit[code]
        return (state * emit).dot(self._move[self.group[code]]) / state.dot(emit)

    def distribution(self, state: np.ndarray) -> np.ndarray:
        return self._emit.dot(state)

    def scan(self, episodes: Episodes, states: np.ndarray, stride: int = 0) -> np.ndarray:
        from spectrail.solver.sequence.scanning import blank_chances, block_sums, scan_refined

        chances = blank_chances(episodes, stride)
        scan_refined(
            episodes.symbols,
            episodes.offsets,
            self._emit,
            self._leave,
            self.move,
            self.group,
            block_sums(self._emit[:-1], stride),
            stride,
            states,
            chances,
        )
        return chances

    def distributions(self, states: np.ndarray) -> np.ndarray:
        return states @ self._emit.T

    def branch(self, states: np.ndarray, weights: np.ndarray) -> np.ndarray:
        emit = self._emit[:-1]
        leaving = self._by_group((weights / (states @ emit.T)).T @ states * emit)
        return leaving.ravel() @ self._move.reshape(-1, self.size)

    def chain(self, allowed: np.ndarray) -> DenseChain:
        leaving = self._by_group(self._emit[:-1] * allowed[:, None])
        return DenseChain(np.einsum("gi,gij->ij", leaving, self._move), self._emit)

    def parameters(self) -> dict[str, np.ndarray]:
        likeliest = np.argsort(-self._emit[:-1].dot(self.start(False)), kind="stable")
        codes = np.sort(likeliest[: OPERATOR_CELLS // self.size**2])
        operators = self._move[self.group[codes]]
        operators *= self._emit[codes, :, None]
        return {
            "c0": self.start(),
            "c_inf": np.ones(self.size),
            "c_end": self._emit[-1].copy(),
            "C": operators.transpose(0, 2, 1),
            "codes": codes,
        }

    def _by_group(self, rows: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(self.move), self.size))
        np.add.at(sums, self.group, rows)
        return sums


def _normalised(values: np.ndarray, axis: int) -> np.ndarray:
    return values / values.sum(axis=axis, keepdims=True, dtype=float)
