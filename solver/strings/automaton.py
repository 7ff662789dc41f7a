"""Find the longest context and the longest test at every position of a batch.

Both automata read one *text*: the episodes end to end, with a boundary code before, between and
after them. Position p lies between text[p] and text[p + 1]. They are Aho-Corasick automata:
the state is the longest string of the set that the text so far ends with.
"""

from itertools import pairwise

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.core.codes import Codes
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.strings.scratch import Allocate
from spectrail.solver.strings.trie import Trie

# A boundary's code is the end's, plus these flags for the marks that it lacks.
NO_START, NO_END = 1, 2
_DENSE_CELLS = 6_000_000  # 24 MB. On PocMan, a table of 16 MB is twice as fast as a sparse one.
_NARROW_SYMBOLS = 30_000  # up to here, codes and contexts fit in 16 bits
_STRETCH = 1056  # not a power of two, which would put all eight stretches in one cache set
_COPIED = 64  # events of an episode that are copied whether or not it has so many
_HALF, _LOW = np.uint64(32), np.uint64(0xFFFFFFFF)  # a word holds two 32-bit halves
_VACANT = _LOW << _HALF


def frame(episodes: Episodes, codes: Codes, empty: Allocate = np.empty) -> np.ndarray:
    """The text of the episodes."""
    ended = episodes.ended & codes.has_end
    symbols = np.require(episodes.symbols, np.int32, "C").view(np.uint32)
    offsets = np.require(episodes.offsets, np.int64, "C").view()
    # Arrow's buffers are read-only, and numba would compile once for each kind.
    symbols.flags.writeable = offsets.flags.writeable = False
    boundaries = np.full(len(offsets), codes.end, np.uint32)
    boundaries[:-1] += ~episodes.started * np.uint32(NO_START)
    boundaries[1:] += ~ended * np.uint32(NO_END)
    dtype = np.uint16 if codes.n_symbols <= _NARROW_SYMBOLS else np.uint32
    text = empty(len(symbols) + len(offsets), dtype)
    # The kernels index their tables with these codes, unchecked.
    if not 0 <= _interleave(symbols, offsets, boundaries, text) <= codes.other:
        raise ValueError(
            f"Episodes must hold codes from 0 to {codes.other}, and match their offsets"
        )
    return text


class Automaton:
    """Matches a trie forwards, or backwards if it holds its strings reversed."""

    def __init__(self, trie: Trie, codes: Codes, backwards: bool) -> None:
        self._backwards = backwards
        self._dtype = np.uint16 if len(trie) <= 1 << 16 else np.uint32
        root = np.zeros(
            codes.n_outcomes + NO_START + NO_END, self._dtype
        )  # the state after each code
        singles = np.flatnonzero(trie.lengths == 1)
        root[trie.last[singles]] = singles
        # A boundary is the mark of the episode that the walk enters, whatever it is to the other.
        root[codes.end + (NO_START if backwards else NO_END)] = root[codes.end]
        has_row = np.bincount(trie.prefix[1:], minlength=len(trie)) > 0
        has_row[0] = True
        is_small = self._dtype is np.uint16 and has_row.sum() * len(root) <= _DENSE_CELLS
        self._tables = _dense(trie, root, has_row) if is_small else _sparse(trie, root)

    def match(self, text: np.ndarray, empty: Allocate = np.empty) -> np.ndarray:
        """The longest string that ends (or begins) at each position."""
        found = empty(len(text), self._dtype)
        table, heads = self._tables
        _walk(table, heads, text, -1 if self._backwards else 1, found)
        return found[1:] if self._backwards else found[:-1]


def _dense(trie: Trie, root: np.ndarray, has_row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The next state's head by code, then row, so that only the common codes take up cache.

    A head holds (row, state). Most strings have no longer one, and share their suffix's row.
    """
    rows = np.cumsum(has_row) - 1
    for level in trie.levels:
        rows[level] = np.where(has_row[level], rows[level], rows[trie.suffix[level]])
    heads = (rows << 16 | np.arange(len(trie))).astype(np.uint32)
    table = np.empty((len(root), has_row.sum()), np.uint32)
    table[:, 0] = heads[root]
    for level, longer in pairwise(trie.levels):
        own = level.start + np.flatnonzero(has_row[level])
        table[:, rows[own]] = table[:, rows[trie.suffix[own]]]
        table[trie.last[longer], rows[trie.prefix[longer]]] = heads[longer]
    return table, heads


def _sparse(trie: Trie, root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The states' rows, slid over one another so that their filled cells do not meet.

    A cell holds (code, next state). A state's head holds (where its row begins, the state to try
    if the code is not there). Rows begin at different places, so the code tells whose a cell is.
    """
    children = np.searchsorted(trie.prefix[1:], np.arange(len(trie) + 1)) + 1
    begins = np.zeros(len(trie), np.uint64)
    room, used = 2 * (len(root) + len(trie)), 0
    while not used:
        room *= 2
        cells = np.full(room, _VACANT)
        cells[: len(root)] = np.arange(len(root), dtype=np.uint64) << _HALF | root
        used = _slide(children, trie.last.astype(np.uint64), len(root), cells, begins)
    heads = begins << _HALF | trie.suffix.astype(np.uint64)
    for level in trie.levels:  # a state with no row of its own goes straight to its suffix's
        heads[level] = np.where(begins[level], heads[level], heads[trie.suffix[level]])
    return cells[:used].copy(), heads


@kernel()
def _slide(
    children: np.ndarray, last: np.ndarray, width: int, cells: np.ndarray, begins: np.ndarray
) -> int:
    """Put each row at the next place that fits. Returns the cells needed, or 0 if out of room."""
    begin = 0
    for state in range(1, len(begins)):
        first, stop = children[state], children[state + 1]
        fits = first == stop
        while not fits:
            begin += 1
            if begin + width > len(cells):
                return 0
            child = first
            while child < stop and cells[np.uint64(begin) + last[child]] == _VACANT:
                child += 1
            fits = child == stop
        for child in range(first, stop):
            cells[np.uint64(begin) + last[child]] = last[child] << _HALF | np.uint64(child)
            begins[state] = begin
    return begin + width


@kernel()
def _interleave(
    symbols: np.ndarray, offsets: np.ndarray, boundaries: np.ndarray, text: np.ndarray
) -> int:
    """Returns the largest code, or -1 if the offsets are wrong."""
    if offsets[0] != 0 or offsets[-1] != len(symbols):
        return -1
    text[0] = boundaries[0]
    seen = np.uint32(0)
    for episode in range(1, len(offsets)):
        start, stop = offsets[episode - 1], offsets[episode]
        if not start <= stop <= len(symbols):
            return -1
        if start + _COPIED <= len(symbols):  # too much costs less than guessing a short loop
            for event in range(_COPIED):
                text[np.uint64(start + event + episode)] = symbols[np.uint64(start + event)]
            start += _COPIED
        for event in range(start, stop):
            text[np.uint64(event + episode)] = symbols[np.uint64(event)]
        text[stop + episode] = boundaries[episode]
    for event in range(len(symbols)):
        seen = max(seen, symbols[event])
    return int(seen)


@kernel(forceinline=True)
def _next(table: np.ndarray, heads: np.ndarray, state: np.uint64, code: np.uint32) -> np.uint64:
    if table.ndim == 2:  # dense; numba compiles only the branch that applies
        return np.uint64(table[code, state >> np.uint64(16)])
    else:
        while True:
            head = heads[state]
            cell = table[(head >> _HALF) + code]
            # All ones or none. A comparison would become a branch, and be guessed wrongly.
            missed = (np.uint64(0) - (cell >> _HALF ^ code)) >> _HALF
            state = head & missed
            if not state:
                return table[(head >> _HALF & ~missed) + code] & _LOW


@kernel()
def _walk(
    table: np.ndarray, heads: np.ndarray, text: np.ndarray, step: int, found: np.ndarray
) -> None:
    """Walk eight stretches at once, so that their cache misses overlap; then mend the joins.

    Each stretch starts from the empty string, which is wrong only until the true state no longer
    reaches back before it. The eight states have names, since an array would not stay in registers.
    """
    s1, s2, s4 = np.uint64(_STRETCH), np.uint64(2 * _STRETCH), np.uint64(4 * _STRETCH)
    first = 0 if step > 0 else len(text) - 1
    blocks = len(text) // (8 * _STRETCH)
    for block in range(blocks):
        lowest = first + step * block * 8 * _STRETCH - (0 if step > 0 else 7 * _STRETCH)
        a = b = c = d = e = f = g = h = np.uint64(0)
        for i in range(_STRETCH):
            at = np.uint64(lowest + step * i)
            found[at] = a = _next(table, heads, a, text[at])
            found[at + s1] = b = _next(table, heads, b, text[at + s1])
            found[at + s2] = c = _next(table, heads, c, text[at + s2])
            found[at + s2 + s1] = d = _next(table, heads, d, text[at + s2 + s1])
            at += s4
            found[at] = e = _next(table, heads, e, text[at])
            found[at + s1] = f = _next(table, heads, f, text[at + s1])
            found[at + s2] = g = _next(table, heads, g, text[at + s2])
            found[at + s2 + s1] = h = _next(table, heads, h, text[at + s2 + s1])
    walked = blocks * 8 * _STRETCH
    for join in range(0, len(text), _STRETCH):
        state = np.uint64(found[first + step * (join - 1)] if join else 0)
        if table.ndim == 2:  # `found` has room for only the state, of a head
            state = np.uint64(heads[state])
        for i in range(join, min(join + _STRETCH, len(text))):
            at = np.uint64(first + step * i)
            state = _next(table, heads, state, text[at])
            guess = found[at]
            found[at] = state
            if i < walked and found[at] == guess:
                break  # from here on the stretch was right
