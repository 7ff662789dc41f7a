"""The last events before each position, as the models that look back need them.

A state holds them as a *window*: the last WINDOW codes, oldest first, with -1 where there are none.
With V known symbols, V + 1 is the end of an episode and V + 2 the mark before its first event.
"""

from dataclasses import dataclass

import numpy as np

from spectrail.solver.core.episodes import Episodes, offsets_of, spread

WINDOW = 256  # events


@dataclass(frozen=True)
class Pasts:
    text: np.ndarray  # int32: for each episode what came before it, its events, and the end
    at: np.ndarray  # int64 (positions,): where in the text its outcome is
    depth: np.ndarray  # int64 (positions,): how many codes before that may be looked at

    @classmethod
    def of(cls, episodes: Episodes, n_symbols: int, windows: np.ndarray | None = None) -> "Pasts":
        """`windows` are the episodes' first states, if they do not begin here."""
        if windows is None:
            windows = np.where(episodes.started, n_symbols + 2, -1)[:, None]
        known, steps = (windows >= 0).sum(axis=1), episodes.lengths + 1
        starts = offsets_of(known + steps)
        at, text = spread(starts[:-1] + known, steps), np.empty(starts[-1], np.int32)
        text[spread(starts[:-1], known)] = windows[windows >= 0]
        text[at] = np.insert(episodes.symbols, episodes.offsets[1:], n_symbols + 1)
        return cls(text, at, np.minimum(at - np.repeat(starts[:-1], steps), WINDOW))

    @classmethod
    def of_windows(cls, windows: np.ndarray) -> "Pasts":
        """One position after each window, whose outcome is not known."""
        at = np.arange(1, len(windows) + 1) * windows.shape[1]
        return cls(windows.astype(np.int32).ravel(), at, (windows >= 0).sum(axis=1))

    def __len__(self) -> int:
        return len(self.at)

    def take(self, positions: np.ndarray | slice) -> "Pasts":
        return Pasts(self.text, self.at[positions], self.depth[positions])

    @property
    def outcomes(self) -> np.ndarray:
        return self.text[self.at]

    def windows(self, width: int = WINDOW) -> np.ndarray:
        back = np.arange(width, 0, -1)
        codes = self.text.take(self.at[:, None] - back, mode="clip")
        return np.where(back <= self.depth[:, None], codes, -1)


def first_window(n_symbols: int, started: bool, width: int = WINDOW) -> np.ndarray:
    return np.append(np.full(width - 1, -1.0), n_symbols + 2 if started else -1)


def asked_ranges(pasts: Pasts, n_symbols: int, stride: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The codes whose chance a scan gives: the outcome; with a stride, its block and the end too.

    An end's block is everything, and its third range is empty, so that conditioning on an action
    leaves it alone.
    """
    outcomes, end = pasts.outcomes.astype(np.int64), n_symbols + 1
    if not stride:
        return [(outcomes, outcomes + 1)]
    is_end, low = outcomes == end, outcomes - outcomes % stride
    block = np.where(is_end, 0, low), np.where(is_end, end + 1, low + stride)
    return [
        (outcomes, outcomes + 1),
        block,
        (np.where(is_end, 0, end), np.where(is_end, 0, end + 1)),
    ]
