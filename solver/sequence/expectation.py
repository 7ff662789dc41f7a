"""The E-step, compiled: forward-backward over many windows of events at once.

The windows advance in step. Their beliefs are sorted by the matrix that moves them, so that all
the arithmetic that grows with the square of the states is a few matrix products.
"""

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.sequence.episodes import Episodes
from spectrail.solver.sequence.scanning import REORDER

FEW_ROWS = 2  # for no more than these, calling BLAS costs more than it saves


def as_stream(episodes: Episodes, n_symbols: int) -> np.ndarray:
    """All episodes in a ring, each followed by a boundary code from V + 1.

    The code is one higher if the end was not seen, and two higher if the next start was not.
    """
    boundaries = n_symbols + 1 + ~episodes.ended + 2 * ~np.roll(episodes.started, -1)
    return np.insert(episodes.symbols, episodes.offsets[1:], boundaries).astype(np.int32)


@kernel(fastmath=REORDER)
def _multiply(rows: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    if len(rows) > FEW_ROWS:
        np.dot(rows, matrix, out)
        return
    for row in range(len(rows)):
        for j in range(out.shape[1]):
            out[row, j] = 0
        for i in range(len(matrix)):
            weight = rows[row, i]
            for j in range(out.shape[1]):
                out[row, j] += weight * matrix[i, j]


@kernel()
def sort_windows(
    codes: np.ndarray, group: np.ndarray, bounds: np.ndarray, slots: np.ndarray, lanes: np.ndarray
) -> None:
    """Number the (step, lane) pairs by group and then step; `bounds` must come in as zeros."""
    steps = len(codes)
    for step in range(steps):
        for code in codes[step]:
            bounds[group[code] * steps + step + 2] += 1
    for block in range(1, len(bounds)):
        bounds[block] += bounds[block - 1]
    for step in range(steps):
        for lane in range(codes.shape[1]):
            block = group[codes[step, lane]] * steps + step + 1
            slots[step, lane], lanes[bounds[block]] = bounds[block], lane
            bounds[block] += 1


@kernel(fastmath=REORDER)
def forward(
    codes: np.ndarray,
    bounds: np.ndarray,
    slots: np.ndarray,
    lanes: np.ndarray,
    starts: np.ndarray,
    emit: np.ndarray,
    move: np.ndarray,
    beliefs: np.ndarray,
    leaving: np.ndarray,
    chances: np.ndarray,
    spare: np.ndarray,
) -> None:
    """Advance `beliefs`, keeping in `leaving` each belief given its event, before it moves.

    `emit` has a row for each boundary code. Group G resets to starts[0], and G + 1 to starts[1].
    """
    steps, size = len(codes), beliefs.shape[1]
    for step in range(steps):
        for lane in range(len(beliefs)):
            slot, code = slots[step, lane], codes[step, lane]
            chance = np.float32(0)
            for i in range(size):
                chance += beliefs[lane, i] * emit[code, i]
            chances[slot] = chance
            scale = np.float32(1) / chance
            for i in range(size):
                leaving[slot, i] = beliefs[lane, i] * emit[code, i] * scale
        for group in range(len(move) + 2):
            first, stop = bounds[group * steps + step], bounds[group * steps + step + 1]
            if group < len(move) and first < stop:
                _multiply(leaving[first:stop], move[group], spare[: stop - first])
            for slot in range(first, stop):
                source = spare[slot - first] if group < len(move) else starts[group - len(move)]
                belief = beliefs[lanes[slot]]
                for i in range(size):
                    belief[i] = source[i]


@kernel(fastmath=REORDER)
def backward(
    codes: np.ndarray,
    bounds: np.ndarray,
    slots: np.ndarray,
    lanes: np.ndarray,
    emit: np.ndarray,
    reverse: np.ndarray,
    leaving: np.ndarray,
    chances: np.ndarray,
    later: np.ndarray,
    emitted: np.ndarray,
    spare: np.ndarray,
) -> None:
    """Fill `later` with the evidence that follows each move, and add posteriors to `emitted`."""
    steps, size = len(codes), leaving.shape[1]
    for slot in slots[steps - 1]:
        for i in range(size):
            later[slot, i] = 1
    for step in range(steps - 1, -1, -1):
        for group in range(len(reverse) + 2):
            first, stop = bounds[group * steps + step], bounds[group * steps + step + 1]
            if group >= len(reverse):
                for row in range(stop - first):
                    for i in range(size):
                        spare[row, i] = 1
            elif first < stop:
                _multiply(later[first:stop], reverse[group], spare[: stop - first])
            for slot in range(first, stop):
                row, code = slot - first, codes[step, lanes[slot]]
                for i in range(size):
                    emitted[code, i] += leaving[slot, i] * spare[row, i]
                if step:
                    before, scale = slots[step - 1, lanes[slot]], np.float32(1) / chances[slot]
                    for i in range(size):
                        later[before, i] = spare[row, i] * emit[code, i] * scale
