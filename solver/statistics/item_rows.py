"""Sparse rows of shares, best first, at a byte a share."""

from typing import NamedTuple

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.core.episodes import offsets_of
from spectrail.solver.core.statistic import Arrays

LONGEST_ROW = 200  # pairs kept for one item: three times the candidates that are ranked
_STEPS = 12  # to a halving
SHARES = np.append(2 ** (-np.arange(255) / _STEPS), 0).astype(np.float32)  # that a byte stands for
KIND_WEIGHTS = np.array([0.6, 1.0, 0.2, 0.7], np.float32)  # by which a row is sorted


class ItemRows(NamedTuple):
    offsets: np.ndarray  # int64 (items + 1,)
    other: np.ndarray  # int32 (cells,)
    shares: np.ndarray  # uint8 (cells, kinds)


def as_bytes(shares: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.clip(np.round(-_STEPS * np.log2(shares)), 0, 255).astype(np.uint8)


def widest_row(sizes: np.ndarray, total: float) -> float:
    """The most that each row may keep, for all to keep `total` together."""
    ordered = np.sort(sizes)
    caps = (total - (ordered.cumsum() - ordered)) / np.arange(len(ordered), 0, -1)
    return float(caps[caps < ordered][0]) if (caps < ordered).any() else np.inf


def best_of_rows(offsets: np.ndarray, other: np.ndarray, shares: np.ndarray, most: int) -> Arrays:
    sizes = np.minimum(np.diff(offsets), LONGEST_ROW)
    sizes = np.minimum(sizes, int(np.clip(widest_row(sizes, most), 4, LONGEST_ROW)))
    cells = _best_cells(offsets, shares @ KIND_WEIGHTS, offsets_of(sizes))
    return {
        "sizes": sizes,
        "other": other[cells].astype(np.int32),
        "shares": as_bytes(shares[cells]),
    }


@kernel()
def _best_cells(offsets: np.ndarray, scores: np.ndarray, kept: np.ndarray) -> np.ndarray:
    cells = np.empty(kept[-1], np.int64)
    for row in range(len(offsets) - 1):
        keep_best(scores, offsets[row], offsets[row + 1], cells, kept[row], kept[row + 1])
    return cells


@kernel()
def keep_best(
    scores: np.ndarray, first: int, stop: int, into: np.ndarray, at: int, end: int
) -> int:
    """Put the places of the highest scores in into[at:end], best first. Returns where they end."""
    size = at
    for cell in range(first, stop if end > at else first):
        if size == end and scores[cell] <= scores[into[end - 1]]:
            continue
        size = min(size + 1, end)
        place = size - 1
        while place > at and scores[into[place - 1]] < scores[cell]:
            into[place] = into[place - 1]
            place -= 1
        into[place] = cell
    return size
