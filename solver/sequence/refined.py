"""A model with non-negative operators, so that its state is a belief over hidden states.

The operator of symbol o is diag(emit[o]) @ move[group[o]]: the state emits, then moves. With one
group for each symbol this is any probabilistic automaton; with a single group it is an HMM.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spectrail.solver.sequence.episodes import Episodes


@dataclass(frozen=True)
class Refined:
    starts: np.ndarray  # float32 (2, k): the belief with an unknown past, and at an episode's start
    emit: np.ndarray  # float32 (V + 2, k): P(outcome | state)
    move: np.ndarray  # float32 (groups, k, k): P(next state | group, state)
    group: np.ndarray  # int32 (V + 1,)

    @property
    def size(self) -> int:
        return self.emit.shape[1]

    @property
    def mass_size(self) -> int:
        return self.size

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

    def branch(self, state: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        moved = self._moved(state, weights / self._emit[:-1].dot(state))
        return np.arange(self.size), moved

    def flow(self, mass: np.ndarray, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._moved(mass, allowed), self._emit.dot(mass)

    @cached_property
    def _members(self) -> np.ndarray:
        return (self.group == np.arange(len(self.move))[:, None]).astype(float)

    def _moved(self, mass: np.ndarray, weights: np.ndarray) -> np.ndarray:
        leaving = (self._members * weights) @ self._emit[:-1] * mass
        return leaving.ravel() @ self._move.reshape(-1, self.size)


def _normalised(values: np.ndarray, axis: int) -> np.ndarray:
    return values / values.sum(axis=axis, keepdims=True, dtype=float)
