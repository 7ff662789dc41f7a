"""A set of substrings, closed under prefix and suffix, that follows the longest match.

Nodes are numbered by length, then by (prefix, last code), so a node's children are a sorted run.
Node 0 is the empty string and node 1 + c is the single code c, for every c. After the V + 1
symbols come two marks: the end of an episode, and its start.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spectrail.jit import Arrays, Index, kernel
from spectrail.solver.core.episodes import Episodes

ROOT = 0  # the node of the empty string


@dataclass(frozen=True)
class Matcher:
    prefix: np.ndarray  # int32 (nodes,): the node without its last code; -1 for the root
    last: np.ndarray  # int32 (nodes,)
    suffix: np.ndarray  # int32 (nodes,): the node without its first code

    @classmethod
    def linked(cls, prefix: np.ndarray, last: np.ndarray) -> "Matcher":
        """Work out the suffix links of nodes that are already in order."""
        matcher = cls(prefix.astype(np.int32), last.astype(np.int32), np.zeros(len(last), np.int32))
        for level in matcher.levels[2:]:
            matcher.suffix[level] = matcher.find(matcher.suffix[prefix[level]], last[level])
        return matcher

    def __len__(self) -> int:
        return len(self.last)

    @cached_property
    def first(self) -> np.ndarray:
        """The children of node n are first[n] up to first[n + 1]."""
        children = np.bincount(self.prefix + 1, minlength=len(self) + 1)
        return np.cumsum(children).astype(np.int32)

    @cached_property
    def links(self) -> Arrays:
        """What a kernel needs to follow the match."""
        return tuple(
            np.require(a, np.int32, ["C", "W"]) for a in (self.first, self.last, self.suffix)
        )

    @cached_property
    def width(self) -> int:
        """How many codes there are, marks included."""
        return int(self.first[1]) - 1

    @cached_property
    def levels(self) -> list[slice]:
        """The nodes of each length."""
        levels = [slice(0, 1)]
        while levels[-1].stop < len(self):
            levels.append(slice(levels[-1].stop, int(self.first[levels[-1].stop])))
        return levels

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.levels)), [s.stop - s.start for s in self.levels])

    @cached_property
    def _keys(self) -> np.ndarray:
        return self.prefix.astype(np.int64) * self.width + self.last

    def find(self, nodes: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Each node's child by its code, or -1. A node of -1 has no children."""
        keys = nodes.astype(np.int64) * self.width + codes
        found = np.minimum(np.searchsorted(self._keys, keys), len(self) - 1)
        return np.where((self._keys[found] == keys) & (nodes >= 0), found, -1)

    def start(self, started: bool) -> int:
        """The match before an episode's first event, or before a stretch with an unknown past."""
        return self.width if started else ROOT

    def subset(self, wanted: np.ndarray) -> tuple["Matcher", np.ndarray]:
        """The largest closed matcher within a mask, and the numbers that its nodes have here."""
        kept = wanted.copy()
        kept[: 1 + self.width] = True
        for level in self.levels[2:]:
            kept[level] &= kept[self.prefix[level]] & kept[self.suffix[level]]
        old = np.flatnonzero(kept)
        new = (np.cumsum(kept) - 1).astype(np.int32)
        prefix = new[self.prefix[old]]
        prefix[ROOT] = -1
        return Matcher(prefix, self.last[old], new[self.suffix[old]]), old

    def locate(self, other: "Matcher") -> np.ndarray:
        """For each node of another matcher, the same string here, or -1."""
        found = np.zeros(len(other), np.int64)
        for level in other.levels[1:]:
            found[level] = self.find(found[other.prefix[level]], other.last[level])
        return found


def contexts_of(matcher: Matcher, episodes: Episodes) -> np.ndarray:
    """The longest match at each position."""
    nodes = np.empty(len(episodes.symbols) + len(episodes), np.int32)
    starts = np.where(episodes.started, matcher.start(True), matcher.start(False))
    _match((episodes.symbols, episodes.offsets), matcher.links, starts, nodes)
    return nodes


@kernel(forceinline=True)
def first_child_from(first: np.ndarray, last: np.ndarray, node: Index, code: Index) -> int:
    low, high = first[node], first[node + 1]
    while low < high:
        middle = (low + high) >> 1
        if last[middle] < code:
            low = middle + 1
        else:
            high = middle
    return low


@kernel()
def longest_match(
    first: np.ndarray, last: np.ndarray, suffix: np.ndarray, node: Index, code: Index
) -> Index:
    while node != 0:
        child = first_child_from(first, last, node, code)
        if child < first[node + 1] and last[child] == code:
            return child
        node = suffix[node]
    return 1 + code


@kernel()
def _match(batch: Arrays, links: Arrays, starts: np.ndarray, nodes: np.ndarray) -> None:
    (symbols, offsets), (first, last, suffix) = batch, links
    for episode in range(len(offsets) - 1):
        node = starts[episode]
        for event in range(offsets[episode], offsets[episode + 1]):
            nodes[event + episode] = node
            node = longest_match(first, last, suffix, node, np.int64(symbols[event]))
        nodes[offsets[episode + 1] + episode] = node
