"""A variable-order Markov model: P(o | h) = share(h o) + backoff(h) P(o | h less its first)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spectrail.records import stored_as
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.predict.members.member import Trail
from spectrail.solver.predict.old.chains import SparseChain
from spectrail.solver.strings.matcher import ROOT, Matcher

REMEMBERED = 1 << 21  # numbers, in the distributions of recent contexts
FEW = 100  # states, which are served without loading the compiler


@stored_as("prefix last suffix share backoff")
@dataclass(frozen=True)
class Markov:
    """Its state is one number, the node of the longest match."""

    prefix: np.ndarray  # these three are a Matcher
    last: np.ndarray
    suffix: np.ndarray
    share: np.ndarray  # float32 (nodes,); the root's children hold a whole distribution
    backoff: np.ndarray  # float32 (nodes,); 1 for a node without children

    size = 1

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.prefix, self.last, self.suffix)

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
        for level in self.matcher.levels[2:]:
            chances[level] += backoff[self.prefix[level]] * chances[self.suffix[level]]
        return chances

    def start(self, started: bool = True) -> np.ndarray:
        return np.array([self.matcher.start(started)], float)

    def advance(self, state: np.ndarray, code: int) -> np.ndarray:
        return np.array([self.matcher.step(int(state[0]), code)], float)

    def distribution(self, state: np.ndarray) -> np.ndarray:
        return self._distribution(int(state[0])).copy()

    @cached_property
    def _recent(self) -> dict[int, np.ndarray]:
        return {}

    def _distribution(self, node: int) -> np.ndarray:
        """Built from that of the next shorter context, which is usually remembered."""
        recent = self._recent
        result = recent.get(node)
        if result is not None:
            return result
        first, chances = self.matcher.first, self._chances
        children = slice(first[node], first[node + 1])
        if node == ROOT:
            result = chances[children][:-1]
        else:
            result = self._distribution(int(self.suffix[node]))
            if children.start < children.stop:
                result = result * self._weights[1][node]
                result[self.last[children]] = chances[children]
        if len(recent) * (len(result) + 32) > REMEMBERED:
            recent.clear()
        recent[node] = result
        return result

    def scan(
        self, episodes: Episodes, states: np.ndarray, stride: int = 0, trail: Trail = None
    ) -> np.ndarray:
        from spectrail.solver.predict.old.scan import run_scan, scan_markov

        model = (*self._weights, self._chances)
        return run_scan(scan_markov, episodes, states, stride, trail, self.matcher.links, model)

    def distributions(self, states: np.ndarray) -> np.ndarray:
        nodes = states[:, 0].astype(np.int64)
        if 0 < len(nodes) <= FEW:
            return np.array([self._distribution(node) for node in nodes.tolist()])
        return self._continuations(nodes)[0]

    def likeliest_after(self, code: int, low: int, high: int, top: int) -> np.ndarray:
        """Of the codes from `low` up to `high`, those likeliest after one symbol alone."""
        first, chances, node = self.matcher.first, self._chances, 1 + code
        if (low, high, top) not in self._commonest:
            commonest = np.argsort(-chances[1 + low : 1 + high], kind="stable")[:top]
            self._commonest[low, high, top] = low + commonest
        common, children = self._commonest[low, high, top], np.arange(first[node], first[node + 1])
        children = children[(self.last[children] >= low) & (self.last[children] < high)]
        codes, places = np.unique(np.append(self.last[children], common), return_index=True)
        own = np.append(chances[children], self._weights[1][node] * chances[1 + common])[places]
        return codes[np.argsort(-own, kind="stable")[:top]]

    @cached_property
    def _commonest(self) -> dict[tuple[int, int, int], np.ndarray]:
        return {}

    def branch(self, states: np.ndarray, weights: np.ndarray) -> np.ndarray:
        children = np.array([self._children(int(node)) for node in states[:, 0]], np.int64)
        return np.bincount(children.ravel(), weights.ravel(), len(self.last))

    def chain(self, allowed: np.ndarray) -> SparseChain:
        goes_on = np.append(allowed, [False, False])[self.last]
        return SparseChain(self._flow, self.last, goes_on, len(allowed) + 1, self._pull)

    def valued(self, states: np.ndarray, values: np.ndarray) -> np.ndarray:
        return values[states[:, 0].astype(np.int64)]

    def onward_table(self, values: np.ndarray) -> np.ndarray:
        return values

    def onward(self, states: np.ndarray, table: np.ndarray, chances: np.ndarray) -> np.ndarray:
        return table[:, self._continuations(states[:, 0].astype(np.int64))[1][:, :-1]]

    def _children(self, node: int) -> np.ndarray:
        """The node that each symbol leads to."""
        if node == ROOT:
            return np.arange(1, self.matcher.width - 1)
        found, run = (
            self._children(self.suffix[node]),
            np.arange(*self.matcher.first[node : node + 2]),
        )
        run = run[self.last[run] < len(found)]
        found[self.last[run]] = run
        return found

    def _continuations(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each node and outcome, its chance and the node that it leads to."""
        from spectrail.solver.predict.old.scan import continue_markov

        chances = np.empty((len(nodes), self.matcher.width - 1))
        children = np.empty(chances.shape, np.int32)
        model = self._weights[1], self._chances
        continue_markov(nodes, self.matcher.links, model, chances, children)
        return chances, children

    def _flow(self, mass: np.ndarray) -> np.ndarray:
        levels, backoff = self.matcher.levels, self._weights[1]
        asking = mass.copy()
        for shorter, level in zip(levels[-2::-1], levels[:0:-1], strict=True):
            asking[shorter] += np.bincount(
                self.suffix[level] - shorter.start,
                asking[level] * backoff[level],
                shorter.stop - shorter.start,
            )
        # Mass reaches h o from all that backs off to h, less what a longer n-gram has claimed.
        longer = slice(levels[1].stop, None)
        claimed = (asking * backoff)[self.prefix[longer]]
        moved = asking[self.prefix] - np.bincount(self.suffix[longer], claimed, len(mass))
        moved[ROOT] = 0
        return moved * self._chances

    def _pull(self, values: np.ndarray) -> np.ndarray:
        """For each node, the mean value of the node that its next outcome leads to."""
        from spectrail.solver.predict.old.scan import pull_markov

        means = np.empty(len(values))
        pull_markov(values * self._chances, self.matcher.links, self._weights[1], means)
        return means
