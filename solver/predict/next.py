"""The distribution of the next outcome after each of some states, dense or as candidates."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np

from spectrail.jit import REORDER, kernel
from spectrail.solver.core.codes import Codes

REST = -1  # an option that stands for many symbols
MOST_INSERTED = 256  # symbols in a list; insertion is quickest up to here, and a sort beyond
_TINY = 1e-100  # the paper's estimates can be zero or negative


class Next(ABC):
    """Each state's probability is shared among its *options* and the end."""

    codes: Codes

    @property
    @abstractmethod
    def end(self) -> np.ndarray:
        """(states,)"""

    @abstractmethod
    def prob(self, codes: np.ndarray) -> np.ndarray:
        """(states, n) chances of (n,) outcomes, or of (states, n) that differ from row to row."""

    @abstractmethod
    def total(self, weights: np.ndarray) -> np.ndarray:
        """The (V + 2,) weighted sum of the distributions."""

    @abstractmethod
    def top(self, count: int, with_end: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest known observations, whatever the action, and their chances.

        The end, if it is wanted, has the code after that of other.
        """

    @abstractmethod
    def options(self) -> tuple[np.ndarray, np.ndarray]:
        """(states, options) codes, of which some may be REST, and their chances."""

    @abstractmethod
    def with_options(self, chances: np.ndarray) -> Self:
        """With other chances of its `options`, which have the same sum."""

    @abstractmethod
    def resolved(self, rows: np.ndarray, codes: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        """These options of these states, with each REST replaced by a draw from it."""

    @abstractmethod
    def scaled(self, classes: np.ndarray, factors: np.ndarray, repeated: np.ndarray) -> Self:
        """Normalised after each outcome is multiplied by the factor of its class.

        `classes` are by outcome, and `factors` are (states, classes). Where `repeated` names a
        symbol and is not -1, that symbol takes the last factor instead.
        """

    @abstractmethod
    def given(self, actions: np.ndarray) -> tuple[Self, np.ndarray]:
        """If each state takes its action; and the share of the time that the log took it.

        Dividing by that share removes the logging policy, provided that it saw only the logged
        past. An episode ends before an action is taken, so the action leaves that chance alone.
        """

    def draw(self, uniforms: np.ndarray) -> np.ndarray:
        """An outcome for each state."""
        codes, chances = self.options()
        passed = np.maximum(chances, 0).cumsum(axis=1)
        mark = uniforms * (passed[:, -1] + np.maximum(self.end, 0))
        options, rows = (passed <= mark[:, None]).sum(axis=1), np.arange(len(mark))
        has_ended = options == passed.shape[1]
        options[has_ended] = 0
        # Where in its option the mark fell is another uniform number.
        within = 1 - (passed[rows, options] - mark) / np.maximum(chances[rows, options], _TINY)
        drawn = self.resolved(rows, codes[rows, options], within.clip(0, 1))
        return np.where(has_ended, self.codes.end, drawn).astype(np.int32)


@dataclass(eq=False)
class Dense(Next):
    codes: Codes
    chances: np.ndarray  # float64 (states, V + 2)

    @property
    def end(self) -> np.ndarray:
        return self.chances[:, -1]

    def prob(self, codes: np.ndarray) -> np.ndarray:
        if codes.ndim == 1:
            return self.chances.take(codes, axis=1)
        return np.take_along_axis(self.chances, codes, axis=1)

    def total(self, weights: np.ndarray) -> np.ndarray:
        return weights.dot(self.chances)

    def top(self, count: int, with_end: bool = False) -> tuple[np.ndarray, np.ndarray]:
        by_action = self.chances[:, :-1].reshape(len(self.chances), -1, self.codes.stride)
        seen = np.column_stack([by_action.sum(axis=1), self.end])[:, : None if with_end else -1]
        seen[:, self.codes.stride - 1] = -np.inf  # other is no symbol to name
        count = min(count, seen.shape[1] - 1)
        if count <= MOST_INSERTED:
            best = _highest(np.ascontiguousarray(seen), count)
        else:
            best = np.argsort(-seen, axis=1, kind="stable")[:, :count]
        return best, np.take_along_axis(seen, best, axis=1)

    def options(self) -> tuple[np.ndarray, np.ndarray]:
        chances = self.chances[:, :-1]
        return np.broadcast_to(np.arange(self.codes.end), chances.shape), chances

    def with_options(self, chances: np.ndarray) -> "Dense":
        return Dense(self.codes, np.column_stack([chances, self.end]))

    def resolved(self, rows: np.ndarray, codes: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        return codes

    def scaled(self, classes: np.ndarray, factors: np.ndarray, repeated: np.ndarray) -> "Dense":
        return Dense(self.codes, _scaled(self.chances, classes, factors, repeated))

    def given(self, actions: np.ndarray) -> tuple["Dense", np.ndarray]:
        if not self.codes.has_actions:
            return self, np.ones(len(actions))
        joint, stride = np.maximum(self.chances, _TINY), self.codes.stride
        blocks = actions[:, None] * stride + np.arange(stride)
        taken, chances = np.take_along_axis(joint, blocks, axis=1), np.zeros(joint.shape)
        shares = taken.sum(axis=1) / joint[:, :-1].sum(axis=1)
        np.put_along_axis(chances, blocks, taken / shares[:, None], axis=1)
        chances[:, -1] = self.end
        return Dense(self.codes, chances), shares


@kernel(fastmath=REORDER)
def normalise(chances: np.ndarray) -> None:
    """Each row, in place."""
    for row in range(len(chances)):
        scale = 1 / chances[row].sum()
        for code in range(np.uint64(chances.shape[1])):
            chances[row, code] *= scale


@kernel()
def _scaled(
    chances: np.ndarray, classes: np.ndarray, factors: np.ndarray, repeated: np.ndarray
) -> np.ndarray:
    scaled = np.empty(chances.shape)
    for row in range(len(chances)):
        for code in range(len(classes)):
            factor = factors[row, -1 if code == repeated[row] else classes[code]]
            scaled[row, code] = chances[row, code] * factor
    normalise(scaled)
    return scaled


@kernel()
def _highest(scores: np.ndarray, count: int) -> np.ndarray:
    """The places of each row's highest scores, best first. Of equal ones, the first comes first."""
    best = np.empty((len(scores), count), np.int64)
    for row in range(len(scores) if count else 0):
        for cell in range(scores.shape[1]):
            if cell >= count and scores[row, cell] <= scores[row, best[row, count - 1]]:
                continue
            place = min(cell, count - 1)
            while place and scores[row, best[row, place - 1]] < scores[row, cell]:
                best[row, place] = best[row, place - 1]
                place -= 1
            best[row, place] = cell
    return best
