"""The last events before each position, as the models that look back need them."""

from dataclasses import dataclass

import numpy as np

from spectrail.solver.core.episodes import Episodes, offsets_of, spread

WINDOW = 256  # events; looking back costs time in proportion, and older ones seldom tell more


@dataclass(frozen=True)
class Pasts:
    text: np.ndarray  # int32: for each episode what came before it, its events, and the end
    at: np.ndarray  # int64 (positions,): where in the text its outcome is
    depth: np.ndarray  # int64 (positions,): how many codes before that may be looked at

    @classmethod
    def of(cls, episodes: Episodes, n_symbols: int) -> "Pasts":
        """Every position of episodes of which nothing earlier is known."""
        known, steps = episodes.started.astype(np.int64), episodes.lengths + 1
        starts = offsets_of(known + steps)
        at, text = spread(starts[:-1] + known, steps), np.empty(starts[-1], np.int32)
        text[starts[:-1]] = n_symbols + 2
        text[at] = episodes.at_positions(episodes.symbols, n_symbols + 1)
        return cls(text, at, np.minimum(at - np.repeat(starts[:-1], steps), WINDOW))

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As a kernel takes them."""
        return self.text, self.at, self.depth

    def __len__(self) -> int:
        return len(self.at)

    def take(self, positions: np.ndarray | slice) -> "Pasts":
        return Pasts(self.text, self.at[positions], self.depth[positions])

    @property
    def outcomes(self) -> np.ndarray:
        return self.text[self.at]
