"""Find the longest context and the longest test at every position of a batch.

Both automata read one *text*: the episodes end to end, with a boundary code before, between and
after them. Position p lies between text[p] and text[p + 1].
"""

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.sequence.episodes import Episodes
from spectrail.solver.sequence.trie import Trie

# A boundary's code is V + 1, plus these flags for the marks that it lacks.
NO_START, NO_END = 1, 2
_DENSE_CELLS = 1 << 24
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def frame(episodes: Episodes, n_symbols: int, ended: np.ndarray) -> np.ndarray:
    """The text of the episodes, with an end mark after those that `ended`."""
    boundaries = np.full(len(episodes) + 1, n_symbols + 1, np.uint32)
    boundaries[:-1] += ~episodes.started * np.uint32(NO_START)
    boundaries[1:] += ~ended * np.uint32(NO_END)
    symbols = np.ascontiguousarray(episodes.symbols, np.int32).view(np.uint32)
    # The kernels index their tables with these codes, unchecked.
    if len(symbols) != episodes.offsets[-1] or symbols.max(initial=0) > n_symbols:
        raise ValueError(f"Episodes must hold codes from 0 to {n_symbols}, and match their offsets")
    text = np.empty(len(symbols) + len(boundaries), np.uint32)
    _interleave(symbols, np.ascontiguousarray(episodes.offsets, np.int64), boundaries, text)
    return text


class Automaton:
    """Matches a trie forwards, or backwards if it holds its strings reversed."""

    def __init__(self, trie: Trie, n_symbols: int, backwards: bool) -> None:
        self._trie = trie
        self._backwards = backwards
        width = n_symbols + 2 + NO_START + NO_END
        is_dense = len(trie) <= 1 << 16 and len(trie) * width <= _DENSE_CELLS
        self._root = np.zeros(width, np.uint32)
        singles = np.flatnonzero(trie.lengths == 1)
        self._root[trie.last[singles]] = singles
        mark = n_symbols + 1
        self._root[mark + (NO_START if backwards else NO_END)] = self._root[mark]
        self._dense = self._dense_table() if is_dense else None
        self._slots = None if is_dense else self._hash_table()

    def match(self, text: np.ndarray) -> np.ndarray:
        """The longest string that ends (or begins) at each position, as uint32."""
        found = np.empty(len(text), np.uint32)
        first, step = (len(text) - 1, -1) if self._backwards else (0, 1)
        if self._dense is not None:
            _walk_dense(self._dense, self._trie.depth, text, first, step, found)
        else:
            _walk_sparse(self._root, self._slots, self._trie.suffix, text, first, step, found)
        return found[1:] if self._backwards else found[:-1]

    def _dense_table(self) -> np.ndarray:
        trie = self._trie
        table = np.empty((len(trie), len(self._root)), np.uint16)
        table[0] = self._root
        for level, longer in zip(trie.levels, [*trie.levels[1:], slice(0, 0)], strict=False):
            table[level] = table[trie.suffix[level]]
            table[trie.prefix[longer], trie.last[longer]] = np.arange(longer.start, longer.stop)
        return table

    def _hash_table(self) -> np.ndarray:
        trie = self._trie
        nodes = np.flatnonzero(trie.lengths > 1)
        keys = trie.prefix[nodes].astype(np.uint64) << 20 | trie.last[nodes].astype(np.uint64)
        slots = np.zeros(1 << (4 * len(nodes) + 1).bit_length(), np.uint64)
        _fill(slots, keys, nodes.astype(np.uint64))
        return slots


@kernel()
def _interleave(
    symbols: np.ndarray, offsets: np.ndarray, boundaries: np.ndarray, text: np.ndarray
) -> None:
    for episode in range(len(offsets)):
        text[offsets[episode] + episode] = boundaries[episode]
    for episode in range(len(offsets) - 1):
        shift = np.uint64(episode + 1)
        for event in range(np.uint64(offsets[episode]), np.uint64(offsets[episode + 1])):
            text[event + shift] = symbols[event]


@kernel()
def _walk_dense(
    table: np.ndarray, depth: int, text: np.ndarray, first: int, step: int, found: np.ndarray
) -> None:
    state = np.uint16(0)
    for i in range(len(text)):
        at = np.uint64(first + i * step)
        state = table[state, text[at]]
        found[at] = state


@kernel()
def _fill(slots: np.ndarray, keys: np.ndarray, nodes: np.ndarray) -> None:
    mask = np.uint64(len(slots) - 1)
    for i in range(len(keys)):
        slot = (keys[i] * _MULTIPLIER >> np.uint64(40)) & mask
        while slots[slot]:
            slot = (slot + np.uint64(1)) & mask
        slots[slot] = keys[i] << np.uint64(20) | nodes[i]


@kernel()
def _walk_sparse(
    root: np.ndarray,
    slots: np.ndarray,
    suffix: np.ndarray,
    text: np.ndarray,
    first: int,
    step: int,
    found: np.ndarray,
) -> None:
    mask = np.uint64(len(slots) - 1)
    state = np.uint64(0)
    for i in range(len(text)):
        at = np.uint64(first + i * step)
        code = np.uint64(text[at])
        while state:
            key = state << np.uint64(20) | code
            slot = (key * _MULTIPLIER >> np.uint64(40)) & mask
            while slots[slot] and slots[slot] >> np.uint64(20) != key:
                slot = (slot + np.uint64(1)) & mask
            if slots[slot]:
                state = slots[slot] & np.uint64(0xFFFFF)
                break
            state = np.uint64(suffix[state])
        if not state:
            state = np.uint64(root[code])
        found[at] = state
