"""The most frequent substrings of a text, found one length at a time."""

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.strings.trie import Trie

BREAK = -1  # no substring crosses it


class Occurrences:
    """Where some strings of one length occur in an int32 text that ends with BREAK.

    At first the only string is the empty one.
    """

    def __init__(self, text: np.ndarray, n_codes: int) -> None:
        self._text, self._n_codes = text, n_codes
        self._places = np.flatnonzero(text != BREAK).astype(np.int32)  # a run for each string
        self._spare = np.empty_like(self._places)
        self._room = np.empty((3, len(self._places) + n_codes), np.int32)
        self._begins, self.sizes = np.zeros(1, np.int32), np.array([len(self._places)], np.int32)

    def split(self, every_code: bool) -> np.ndarray:
        """Go on to the strings one code longer. Returns their parents, codes and counts, sorted."""
        runs = (self._places, self._spare, self._begins, self.sizes)
        found = _split(self._text, *runs, every_code, self._n_codes, self._room)
        self._places, self._spare = self._spare, self._places
        children = self._room[:, :found].copy()
        self.sizes = children[2]
        self._begins = np.cumsum(self.sizes, dtype=np.int32) - self.sizes
        return children

    def keep(self, chosen: np.ndarray) -> None:
        self._begins, self.sizes = self._begins[chosen], self.sizes[chosen]


def frequent_substrings(
    text: np.ndarray,
    n_codes: int,
    most: int,
    longest: int,
    required: np.ndarray,
    least_count: int = 2,
) -> tuple[Trie, np.ndarray]:
    """The `required` single codes and the `most` commonest other substrings, with their counts.

    `text` is int32 and ends with BREAK. Ties go to the shorter string, which closes the set under
    prefix and suffix, and then to the lower codes, so the order of the text's parts is irrelevant.
    A string of two codes or more must occur `least_count` times.
    """
    is_required = np.zeros(n_codes, bool)
    is_required[required] = True
    occurrences, nodes = Occurrences(text, n_codes), np.zeros(1, int)
    found = [np.array([[0], [-1], occurrences.sizes, [0]])]  # rows: prefix, last, count, length
    rivals = np.zeros(0, np.int64)  # the `most` highest counts so far, of strings not required
    numbered, least = 1, 1
    for length in range(1, longest + 1):
        parents, codes, counts = occurrences.split(every_code=length == 1)
        exempt = is_required[codes] & (length == 1)
        rivals = np.sort(np.concatenate([rivals, counts[~exempt & (counts >= least)]]))[-most:]
        bar = int(rivals[0]) if len(rivals) == most else 0  # a rarer string cannot be chosen
        kept = np.flatnonzero(exempt | (counts >= max(least, bar)))
        if not len(kept):
            break
        rows = [nodes[parents[kept]], codes[kept], counts[kept], np.full(len(kept), length)]
        found.append(np.stack(rows))
        least = max(least_count, bar + 1)  # a longer string is no commoner, and loses a tie
        growing = np.flatnonzero(counts[kept] >= least)
        occurrences.keep(kept[growing])
        nodes, numbered = numbered + growing, numbered + len(kept)

    prefix, last, counts, lengths = np.concatenate(found, axis=1)
    kept = (lengths == 0) | ((lengths == 1) & is_required[last])
    others = np.flatnonzero(~kept)
    kept[others[np.argsort(-counts[others], kind="stable")[:most]]] = True
    renumbered = np.cumsum(kept) - 1
    return _link(renumbered[prefix[kept]], last[kept], lengths[kept]), counts[kept]


def _link(prefix: np.ndarray, last: np.ndarray, lengths: np.ndarray) -> Trie:
    """A string's suffix is its prefix's suffix, followed by its last code."""
    suffix = np.zeros(len(prefix), np.int32)
    trie = Trie(prefix.astype(np.int32), suffix, last.astype(np.int32), lengths.astype(np.int32))
    keys = (prefix << 32) + last
    for level in trie.levels[1:]:
        wanted = (suffix[prefix[level]].astype(np.int64) << 32) + last[level]
        suffix[level] = np.searchsorted(keys, wanted)
    return trie


@kernel()
def _split(
    text: np.ndarray,
    places: np.ndarray,
    after: np.ndarray,
    begins: np.ndarray,
    sizes: np.ndarray,
    every_code: bool,
    width: int,
    children: np.ndarray,
) -> int:
    """Split each context's run of places by the next code, into rows (context, code, count).

    It is a counting sort of each run. `after` gets the places one further on, in the rows' order.
    """
    tally = np.zeros(width, np.int64)
    seen = np.empty(width, np.int64)
    codes = np.empty(len(places), np.int32)
    found = filled = 0
    for context in range(len(begins)):
        kinds, own = 0, places[begins[context] : begins[context] + sizes[context]]
        for at in range(len(own)):  # apart, so that the cache misses overlap
            codes[at] = text[np.uint32(own[at])]
        for at in range(len(own)):
            code = codes[at]
            if code != BREAK:
                if tally[code] == 0:
                    seen[kinds] = code
                    kinds += 1
                tally[code] += 1
        if every_code or kinds * kinds > 4 * width:  # a scan then beats an insertion sort
            kinds = 0
            for code in range(width):
                if every_code or tally[code]:
                    seen[kinds] = code
                    kinds += 1
        else:
            for i in range(1, kinds):
                while i and seen[i - 1] > seen[i]:
                    seen[i - 1], seen[i] = seen[i], seen[i - 1]
                    i -= 1
        for i in range(kinds):
            count = tally[seen[i]]
            children[0, found], children[1, found], children[2, found] = context, seen[i], count
            tally[seen[i]] = filled  # from here on, where the code's next place goes
            filled += count
            found += 1
        for at in range(len(own)):
            if codes[at] != BREAK:
                slot = tally[np.uint32(codes[at])]
                after[np.uint64(slot)], tally[np.uint32(codes[at])] = own[at] + 1, slot + 1
        for i in range(kinds):
            tally[seen[i]] = 0
    return found
