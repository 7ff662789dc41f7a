"""A variable-order Markov model in back-off form (Chen and Goodman, 1999).

P(o | h) = share(h o) + backoff(h) P(o | h less its oldest symbol)
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from spectrail.jit import Arrays, kernel
from spectrail.records import stored_as
from spectrail.solver.predict.members.chains import SparseChain
from spectrail.solver.predict.members.member import (
    NO_ANSWER,
    NOTHING,
    Answer,
    Query,
    Walk,
    last_symbol_named,
    operators_of,
)
from spectrail.solver.strings.matcher import ROOT, Matcher, first_child_from, longest_match

LISTED_CHANCES = 1 << 18  # 2 MB, which a cache can hold; they take a few milliseconds to list


@stored_as("prefix last suffix share backoff")
@dataclass(frozen=True)
class Markov:
    """Its state is one number, the node of the longest context that the past ends with."""

    prefix: np.ndarray  # these three are a Matcher
    last: np.ndarray
    suffix: np.ndarray
    share: np.ndarray  # float32 (nodes,); the root's children hold a whole distribution
    backoff: np.ndarray  # float32 (nodes,); 1 for a node without children

    size = 1

    @property
    def n_symbols(self) -> int:
        return self.matcher.width - 3

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.prefix, self.last, self.suffix)

    def start(self, started: bool = True) -> np.ndarray:
        return np.array([self.matcher.start(started)], float)

    def scan(self, walk: Walk, column: int, query: Query, answer: Answer) -> None:
        if (listed := self._listed.get(key := query.named.tobytes())) is None:
            listed = self._listed[key] = self._listed_for(query)
        _scan(*walk, column, *query, *answer, listed, *self._tables)

    def in_single_precision(self) -> "Markov":
        return self

    def last_codes(self, states: np.ndarray, column: int) -> np.ndarray:
        """The code that each past ends with; -1 where it is not known."""
        nodes = states[:, column].astype(np.intp)
        return np.where(nodes == ROOT, -1, self.last[nodes])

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

    def chain(self, allowed: np.ndarray) -> SparseChain:
        goes_on = np.append(allowed, [False, False])[self.last]
        return SparseChain(self._flow, self._pull, self.last, goes_on, len(allowed) + 1)

    def mass(self, state: np.ndarray) -> np.ndarray:
        return np.bincount(state.astype(np.intp), minlength=len(self.last)).astype(float)

    def expected(self, states: np.ndarray, column: int, values: np.ndarray) -> np.ndarray:
        return values[states[:, column].astype(np.intp)]

    def parameters(self) -> dict[str, Any]:
        """As a linear model whose hidden states are its contexts."""
        size, symbols = len(self.last), self.n_symbols + 1

        def entries(code: int) -> Arrays:
            return *self._moves(code), np.arange(size)

        return {
            "c0": self.mass(self.start()),
            "c_inf": np.ones(size),
            "c_end": self._moves(symbols)[0],
            "C": operators_of(entries, symbols, size),
            "codes": np.arange(symbols),
        }

    def _moves(self, code: int) -> tuple[np.ndarray, np.ndarray]:
        """From each node, the chance of this outcome and the node that it leads to."""
        every, backoff = np.arange(len(self.last)), self._weights[1]
        after = self.matcher.find(every, np.full(len(every), code))
        chances = self._chances[after]
        for level in self.matcher.levels[1:]:
            nodes = every[level][after[level] < 0]
            after[nodes] = after[self.suffix[nodes]]
            chances[nodes] = backoff[nodes] * chances[self.suffix[nodes]]
        return chances, after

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

    @cached_property
    def _tables(self) -> Arrays:
        return *self.matcher.links, *self._weights, self._chances

    @cached_property
    def _listed(self) -> dict[bytes, np.ndarray]:
        """By the codes that a query names, of which a predictor has only a few sets."""
        return {}

    def _listed_for(self, query: Query) -> np.ndarray:
        """(first nodes, named): answers for the shortest contexts, which have most children."""
        count = min(LISTED_CHANCES // len(query.named), len(self.last)) if len(query.named) else 0
        listed, nodes = np.zeros((count, len(query.named))), np.arange(count, dtype=float)
        asking = NOTHING._replace(named=query.named, place=query.place)
        answer = Answer(NO_ANSWER.asked, listed, np.ones(count))
        _scan(*Walk.standing(nodes.reshape(-1, 1)), 0, *asking, *answer, listed[:0], *self._tables)
        return listed

    @cached_property
    def _commonest(self) -> dict[tuple[int, int, int], np.ndarray]:
        return {}

    def _flow(self, mass: np.ndarray) -> np.ndarray:
        levels, backoff = self.matcher.levels, self._weights[1]
        asking = mass.copy()  # the mass that consults each context, its own or backed off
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
        first, _, suffix = self.matcher.links
        return _means_after(values * self._chances, first, suffix, self._weights[1])


@kernel()
def _scan(
    symbols: np.ndarray,
    offsets: np.ndarray,
    states: np.ndarray,
    trail: np.ndarray,
    shared: np.ndarray,
    column: int,
    asked: np.ndarray,
    widths: np.ndarray,
    named: np.ndarray,
    place: np.ndarray,
    of_asked: np.ndarray,
    of_named: np.ndarray,
    weights: np.ndarray,
    listed: np.ndarray,
    first: np.ndarray,
    last: np.ndarray,
    suffix: np.ndarray,
    share: np.ndarray,
    backoff: np.ndarray,
    chance: np.ndarray,
) -> None:
    row, end, highest = 0, first[1] - 3, last_symbol_named(named)
    for episode in range(len(offsets) - 1):
        node, stop = np.int64(states[episode, column]), offsets[episode + 1]
        for event in range(offsets[episode], stop + 1):
            if len(trail):
                trail[event + episode, column] = node
            following = np.int64(-1)
            if event - offsets[episode] >= shared[episode]:
                for each in range(len(widths)):
                    low, weight, total, context = asked[row, each], 1.0, 0.0, node
                    while True:  # down the suffixes, to the root
                        child, done = (
                            first_child_from(first, last, context, low),
                            first[context + 1],
                        )
                        if widths[each] == 1 and child < done and last[child] == low:
                            total = weight * chance[child]
                            if event < stop and low == symbols[event]:
                                following = np.int64(child)
                            break
                        while child < done and last[child] < low + widths[each]:
                            total, child = total + weight * share[child], child + 1
                        if context == ROOT:
                            break
                        weight, context = weight * backoff[context], np.int64(suffix[context])
                    of_asked[row, each] = total
                weight, context = weights[row] if len(named) else 0.0, node
                while weight > 0:  # the root's backoff is zero
                    if context < len(listed):
                        for code in range(np.uint64(len(named))):
                            of_named[row, code] += weight * listed[context, code]
                        break
                    child, done = first[context], first[context + 1] - (context == ROOT)
                    while child < done and last[child] <= highest:
                        if place[last[child]] >= 0:
                            of_named[row, place[last[child]]] += weight * share[child]
                        child += 1
                    if child < done and last[done - 1] == end:
                        of_named[row, len(named) - 1] += weight * share[done - 1]
                    weight, context = weight * backoff[context], np.int64(suffix[context])
                row += 1
            if event < stop:
                if following < 0:
                    following = longest_match(first, last, suffix, node, np.int64(symbols[event]))
                node = following
        states[episode, column] = node


@kernel()
def _means_after(
    weighted: np.ndarray, first: np.ndarray, suffix: np.ndarray, backoff: np.ndarray
) -> np.ndarray:
    """A context's children replace their suffixes in the mean of the next shorter context."""
    means = np.empty(len(weighted))
    means[ROOT] = 0
    for child in range(1, first[1]):
        means[ROOT] += weighted[child]
    for node in range(1, len(means)):
        own, shorter = 0.0, means[suffix[node]]
        for child in range(first[node], first[node + 1]):
            own, shorter = own + weighted[child], shorter - weighted[suffix[child]]
        means[node] = own + backoff[node] * shorter
    return means
