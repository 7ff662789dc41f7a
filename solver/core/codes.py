"""How symbols, the end of an episode and its start are numbered."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Codes:
    """With V known symbols, 0 to V - 1 are those, V is any other, V + 1 the end, V + 2 the start.

    An *outcome* is what can come next: a symbol, other, or the end. With actions, a symbol is an
    (action, observation) pair, numbered `action * stride + observation`. So each action has a
    *block* of consecutive codes, and the last code of each block is its other observation.
    """

    n_symbols: int
    n_actions: int = 1  # blocks, of which the last is for no action; 1 in a log without actions
    has_end: bool = True  # False if episodes were cut off, so that no end is learnt or scored

    @property
    def other(self) -> int:
        return self.n_symbols

    @property
    def end(self) -> int:
        return self.n_symbols + 1

    @property
    def start(self) -> int:
        return self.n_symbols + 2

    @property
    def n_outcomes(self) -> int:
        return self.n_symbols + 2

    @property
    def has_actions(self) -> bool:
        return self.n_actions > 1

    @property
    def stride(self) -> int:
        """The codes in one action's block."""
        return (self.n_symbols + 1) // self.n_actions

    def block(self, action: int) -> np.ndarray:
        return np.arange(action * self.stride, (action + 1) * self.stride)

    def with_any_action(self, observations: np.ndarray) -> np.ndarray:
        """The sorted codes of these observations, in every block."""
        firsts = np.arange(self.n_actions) * self.stride
        return np.unique(np.add.outer(firsts, np.asarray(observations, np.int64)))
