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

    def follow(self, walk: Walk) -> Pasts:
        """Move the windows along the walk, and give the past of each distinct position."""
        return Pasts(*_follow(*walk, self.column, self.size, self.codes.end))


@kernel()
def _follow(
    symbols: np.ndarray,
    offsets: np.ndarray,
    states: np.ndarray,
    trail: np.ndarray,
    shared: np.ndarray,
    column: int,
    size: int,
    end: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    count, stop = len(offsets) - 1, column + size
    text = np.empty(count * (size + 1) + len(symbols), np.int32)  # room for full windows
    places, depths = (
        np.empty(count + len(symbols), np.int64),
        np.empty(count + len(symbols), np.int64),
    )
    at = row = 0
    for episode in range(count):
        first, known, length = at, 0, offsets[episode + 1] - offsets[episode]
        while known < size and states[episode, stop - 1 - known] >= 0:
            known += 1
        for back in range(known, 0, -1):
            text[at], at = states[episode, stop - back], at + 1
        for step in range(length + 1):
            depth = min(at - first, size)
            if step >= shared[episode]:
                places[row], depths[row], row = at, depth, row + 1
            for age in range(size if len(trail) else 0):
                code = text[at - 1 - age] if age < depth else -1
                trail[offsets[episode] + episode + step, stop - 1 - age] = code
            for age in range(depth if length and step == length else 0):
                states[episode, stop - 1 - age] = text[at - 1 - age]
            text[at], at = symbols[offsets[episode] + step] if step < length else end, at + 1
    return text, places[:row], depths[:row]
