"""The hot loops of the paper's method: compressed estimation, and the filter."""

import numpy as np

from spectrail.jit import Arrays, kernel


@kernel(fastmath={"reassoc", "contract"})
def _dot(left: np.ndarray, right: np.ndarray) -> float:
    total = 0.0
    for index in range(len(left)):
        total += left[index] * right[index]
    return total


@kernel()
def filter_episodes(
    batch: Arrays, states: np.ndarray, stride: int, out: np.ndarray, model: Arrays, smallest: float
) -> None:
    """Equation 2 along each episode, as `PaperFilter.advance` does it."""
    symbols, offsets, trail = batch
    operators, readout, c_star, blocks = model
    moved = np.zeros(len(c_star))
    for episode in range(len(states)):
        state = states[episode]
        for event in range(offsets[episode], offsets[episode + 1]):
            code = symbols[event]
            if len(trail):
                trail[event + episode] = state
            out[0, event + episode] = total = _dot(readout[code], state)
            if stride:
                out[1, event + episode] = _dot(blocks[code // stride], state)
                out[2, event + episode] = _dot(readout[-1], state)
            for row in range(len(state)):
                moved[row] = _dot(operators[code, row], state)
            is_defined = abs(total) > smallest * np.sqrt(_dot(moved, moved))
            for row in range(len(state)):
                state[row] = moved[row] / total if is_defined else c_star[row]
        if len(trail):
            trail[offsets[episode + 1] + episode] = state
        out[0, offsets[episode + 1] + episode] = _dot(readout[-1], state)
