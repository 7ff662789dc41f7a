"""The last events of an episode, as columns of its state."""

from dataclasses import dataclass

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.core.codes import Codes
from spectrail.solver.core.pasts import Pasts
from spectrail.solver.predict.members.member import Walk


@dataclass(frozen=True)
class Window:
    """The last `size` codes, oldest first, with the start's mark and -1 where there are none."""

    codes: Codes
    column: int
    size: int

    def start(self, started: bool = True) -> np.ndarray:
        return np.append(np.full(self.size - 1, -1.0), self.codes.start if started else -1)

    def of(self, states: np.ndarray) -> np.ndarray:
        return states[:, self.column : self.column + self.size]

    def last_codes(self, states: np.ndarray) -> np.ndarray:
        return states[:, self.column + self.size - 1].astype(np.int32)

    def move(self, walk: Walk) -> None:
        _move(*walk[:4], self.column, self.size)

    def follow(self, walk: Walk) -> Pasts:
        """As `move`, and give the past of each distinct position."""
        symbols, offsets, states, trail, shared = walk
        found = pasts_along(
            symbols, offsets, states, shared, self.column, self.size, self.codes.end
        )
        if len(symbols) or len(trail):
            self.move(walk)
        return Pasts(*found)


@kernel()
def _move(
    symbols: np.ndarray,
    offsets: np.ndarray,
    states: np.ndarray,
    trail: np.ndarray,
    column: int,
    size: int,
) -> None:
    for episode in range(len(offsets) - 1):
        window = states[episode, column : column + size]
        own = symbols[offsets[episode] : offsets[episode + 1]]
        for step in range(len(own) + 1 if len(trail) else 0):
            into = trail[offsets[episode] + episode + step, column : column + size]
            _shift(window, own[:step], into)
        _shift(window, own, window)


@kernel(forceinline=True)
def _shift(window: np.ndarray, symbols: np.ndarray, into: np.ndarray) -> None:
    """The window after these symbols. It may be written in place."""
    new = min(len(symbols), len(window))
    kept = np.uint64(len(window) - new)
    for slot in range(kept):
        into[slot] = window[slot + np.uint64(new)]
    for slot in range(np.uint64(new)):
        into[kept + slot] = symbols[np.uint64(len(symbols) - new) + slot]


@kernel()
def pasts_along(
    symbols: np.ndarray,
    offsets: np.ndarray,
    states: np.ndarray,
    shared: np.ndarray,
    column: int,
    size: int,
    end: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    count, stop = len(offsets) - 1, column + size
    text = np.empty(count * (size + 1) + len(symbols), np.int32)  # room for full windows
    places = np.empty(count + len(symbols), np.int64)
    depths = np.empty_like(places)
    at = row = 0
    for episode in range(count):
        first, known, length = at, 0, offsets[episode + 1] - offsets[episode]
        while known < size and states[episode, stop - 1 - known] >= 0:
            known += 1
        for back in range(known, 0, -1):
            text[at], at = states[episode, stop - back], at + 1
        for step in range(length + 1):
            if step >= shared[episode]:
                places[row], depths[row], row = at, min(at - first, size), row + 1
            text[at], at = symbols[offsets[episode] + step] if step < length else end, at + 1
    return text, places[:row], depths[:row]
