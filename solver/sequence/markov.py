"""A variable-order Markov model: P(o | h) = share(h o) + backoff(h) P(o | h less its first)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spectrail.solver.sequence.episodes import Episodes
from spectrail.solver.sequence.trie import ROOT, Trie


@dataclass(frozen=True)
class Markov:
    """Its state is one number, the node of the longest match."""

    prefix: np.ndarray  # these three are a Trie
    last: np.ndarray
    suffix: np.ndarray
    share: np.ndarray  # float32 (nodes,); the root's children hold a whole distribution
    backoff: np.ndarray  # float32 (nodes,); 1 for a node without children

    size = 1

    @cached_property
    def trie(self) -> Trie:
        return Trie(self.prefix, self.last, self.suffix)

    @cached_property
    def _weights(self) -> tuple[np.ndarray, np.ndarray]:
        """Shares and backoffs, made to sum to one in double precision."""
        totals = np.bincount(self.prefix[1:], self.share[1:], len(self.share)) + self.backoff
        return self.share / totals[self.prefix], self.backoff / totals

    @cached_property
    def _chances(self) -> np.ndarray:
        """P(o | h) for each node h o."""
        share, backoff = self._weights
        chances = share.copy()
        for level in self.trie.levels[2:]:
            chances[level] += backoff[self.prefix[level]] * chances[self.suffix[level]]
        return chances

    def start(self, started: bool = True) -> np.ndarray:
        return np.array([self.trie.start(started)], float)

    def advance(self, state: np.ndarray, code: int) -> np.ndarray:
        return np.array([self.trie.step(int(state[0]), code)], float)

    def distribution(self, state: np.ndarray) -> np.ndarray:
        first, chances, backoff = self.trie.first, self._chances, self._weights[1]
        runs = []
        node, weight = int(state[0]), 1.0
        while node != ROOT:
            runs.append((slice(first[node], first[node + 1]), weight))
            weight *= backoff[node]
            node = self.suffix[node]
        result = chances[1 : self.trie.width] * weight
        for run, weight in reversed(runs):
            result[self.last[run]] = chances[run] * weight
        return result

    def scan(
        self, episodes: Episodes, states: np.ndarray, stride: int = 0
    ) -> np.ndarray:
        from spectrail.solver.sequence.scanning import blank_chances, scan_markov

        chances = blank_chances(episodes, stride)
        share, backoff = self._weights
        scan_markov(
            episodes.symbols,
            episodes.offsets,
            self.trie.first,
            self.last,
            self.suffix,
            share,
            backoff,
            self._chances,
            stride,
            states,
            chances,
        )
        return chances

    def branch(self, state: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        codes = np.arange(len(weights))
        node, nodes, passed = int(state[0]), codes + 1, []
        while node != ROOT:
            passed.append(np.arange(self.trie.first[node], self.trie.first[node + 1]))
            node = self.suffix[node]
        for run in reversed(passed):
            run = run[self.last[run] < len(weights)]
            nodes[self.last[run]] = run
        return nodes, weights

    @property
    def mass_size(self) -> int:
        return len(self.last)

    def flow(self, mass: np.ndarray, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        levels, backoff = self.trie.levels, self._weights[1]
        asking = mass.copy()
        for level in levels[:0:-1]:
            passed = np.bincount(self.suffix[level], asking[level] * backoff[level])
            asking[: len(passed)] += passed
        # Mass reaches h o from all that backs off to h, less what a longer n-gram has claimed.
        longer = slice(levels[1].stop, None)
        claimed = (asking * backoff)[self.prefix[longer]]
        moved = asking[self.prefix] - np.bincount(self.suffix[longer], claimed, len(mass))
        moved *= self._chances
        moved[ROOT] = 0
        emitted = np.bincount(self.last, moved)[: len(allowed) + 1]
        return moved * np.append(allowed, [False, False])[self.last], emitted
