"""Episodes that begin alike are scanned side by side, and share the work of that beginning."""

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.core.episodes import Episodes

DEEPEST = 24  # events that are shared, at most


def alike_together(episodes: Episodes, n_symbols: int) -> np.ndarray:
    """An order of the episodes, by as many first symbols as fit in a number."""
    keys = np.zeros(len(episodes), np.int64)
    _first_symbols(episodes.symbols, episodes.offsets, (n_symbols + 1).bit_length(), keys)
    return keys.argsort(kind="stable")


def first_alike(episodes: Episodes, order: np.ndarray, apart: np.ndarray) -> np.ndarray:
    """For each episode, the first of those beside it in the order that are just the same."""
    firsts, kinds = np.empty_like(order), episodes.started * 2 + episodes.ended
    kinds[apart] = -1 - apart
    _first_alike(episodes.symbols, episodes.offsets, kinds, order, firsts)
    return firsts


def distinct_positions(episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
    """The positions that do not repeat the episode before, and each position's among those."""
    kept, twins = np.empty((2, len(episodes.symbols) + len(episodes)), np.int64)
    count = _twins(episodes.symbols, episodes.offsets, episodes.started, kept, twins)
    return kept[:count], twins


@kernel()
def _first_symbols(symbols: np.ndarray, offsets: np.ndarray, bits: int, keys: np.ndarray) -> None:
    most = 63 // bits
    for episode in range(len(keys)):
        for step in range(min(offsets[episode + 1] - offsets[episode], most)):
            keys[episode] |= (symbols[offsets[episode] + step] + 1) << (bits * (most - 1 - step))


@kernel()
def _first_alike(
    symbols: np.ndarray,
    offsets: np.ndarray,
    kinds: np.ndarray,
    order: np.ndarray,
    firsts: np.ndarray,
) -> None:
    first = -1
    for episode in order:
        length = offsets[episode + 1] - offsets[episode]
        is_same = first >= 0 and kinds[first] == kinds[episode]
        is_same = is_same and offsets[first + 1] - offsets[first] == length
        while is_same and length:
            length -= 1
            is_same = symbols[offsets[first] + length] == symbols[offsets[episode] + length]
        firsts[episode] = first = first if is_same else episode


@kernel(forceinline=True)
def shared_events(symbols: np.ndarray, offsets: np.ndarray, episode: int) -> int:
    """How many first events it has in common with the episode before."""
    before, first, stop = offsets[episode - 1], offsets[episode], offsets[episode + 1]
    shared, most = 0, min(first - before, stop - first, DEEPEST)
    while shared < most and symbols[before + shared] == symbols[first + shared]:
        shared += 1
    return shared


@kernel()
def _twins(
    symbols: np.ndarray,
    offsets: np.ndarray,
    started: np.ndarray,
    kept: np.ndarray,
    twins: np.ndarray,
) -> int:
    count = 0
    for episode in range(len(started)):
        first, length = offsets[episode] + episode, offsets[episode + 1] - offsets[episode]
        shared = before = 0
        if episode and started[episode] == started[episode - 1]:
            shared, before = (
                shared_events(symbols, offsets, episode),
                offsets[episode - 1] + episode - 1,
            )
            shared += shared == length and first - before == length + 1  # the end as well
        for step in range(length + 1):
            if step < shared:
                twins[first + step] = twins[before + step]
            else:
                kept[count], twins[first + step] = first + step, count
                count += 1
    return count
