"""Episodes that begin alike are scanned side by side, and share the work of that beginning."""

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.predict.members.member import DEEPEST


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


def shared_beginnings(episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
    """How many first events each episode shares with the one before, and each position's twin.

    A position is *distinct* if it lies past that shared beginning. Its twin is the number, among
    the distinct ones, of the position that has the same past and the same outcome.
    """
    shared = np.zeros(len(episodes), np.int64)
    twins = np.empty(len(episodes.symbols) + len(episodes), np.int64)
    _share(episodes.symbols, episodes.offsets, episodes.started, shared, twins)
    return shared, twins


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


@kernel()
def _share(
    symbols: np.ndarray,
    offsets: np.ndarray,
    started: np.ndarray,
    shared: np.ndarray,
    twins: np.ndarray,
) -> None:
    distinct = 0
    for episode in range(len(started)):
        first, length = offsets[episode], offsets[episode + 1] - offsets[episode]
        before, same = offsets[max(episode - 1, 0)], 0
        if episode and started[episode] == started[episode - 1]:
            most = min(first - before, length, DEEPEST)
            while same < most and symbols[before + same] == symbols[first + same]:
                twins[first + episode + same] = twins[before + episode - 1 + same]
                same += 1
        shared[episode] = same
        for step in range(same, length + 1):
            twins[first + episode + step] = distinct
            distinct += 1
