"""An interpolated n-gram model: P(o | h) = share(h o) + backoff(h) P(o | h less its oldest)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from spectrail.jit import kernel
from spectrail.records import stored_as
from spectrail.solver.core.codes import Codes
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.pasts import Pasts
from spectrail.solver.core.statistic import Arrays
from spectrail.solver.core.vectors import prefetch
from spectrail.solver.predict.members.member import (
    Query,
    given_actions,
    last_symbol_named,
    outcome_query,
)

UNSEEN_COUNT = 0.3  # of an outcome that followed nothing: well under that of one seen once
_BLOCK = 32  # positions whose cache misses overlap


class NgramTables(NamedTuple):
    """A model, as the kernels take it."""

    oldest: np.ndarray
    first_longer: np.ndarray
    first_follower: np.ndarray
    seen_log: np.ndarray
    backoff: np.ndarray
    symbol: np.ndarray
    share: np.ndarray


@stored_as("levels oldest longer followers seen_log symbol share after")
@dataclass(frozen=True, eq=False)
class NgramModel:
    """Contexts form a tree that leads back in time, level by level. Context 0 is the empty one."""

    levels: np.ndarray  # how many contexts there are of each length from one
    oldest: np.ndarray  # int32 (contexts,); sorted among the children of one context
    longer: np.ndarray  # int32 (contexts,): how many children it has
    followers: np.ndarray  # int32 (contexts,)
    seen_log: np.ndarray  # uint8 (contexts,): four times the log2 of its count
    symbol: np.ndarray  # int32 (n-grams,); sorted among the followers of one context
    share: np.ndarray  # float32 (n-grams,)
    after: np.ndarray  # float32 (V + 2,): after how many symbols each outcome came, smoothed

    @classmethod
    def of(cls, shards: Sequence[Arrays], n_symbols: int, open_ends: bool) -> "NgramModel":
        lengths = range(1, 1 + sum(name.startswith("oldest") for name in shards[0]))

        def joined(name: str, *root: int) -> np.ndarray:
            parts = [shard[f"{name}{length}"] for length in lengths for shard in shards]
            return np.concatenate([np.array(root, parts[0].dtype), *parts])

        levels = np.array([sum(len(s[f"oldest{length}"]) for s in shards) for length in lengths])
        after = np.full(n_symbols + 2, UNSEEN_COUNT, np.float32)
        for shard in shards:
            after[shard["seen"]] += shard["after"]
        after[-1] = 1e-12 if open_ends else after[-1]
        contexts = joined("oldest", 0), joined("longer", levels[0]), joined("followers", 0)
        return cls(
            levels, *contexts, joined("seen_log", 0), joined("symbol"), joined("share"), after
        )

    @property
    def order(self) -> int:
        return len(self.levels) + 1

    @cached_property
    def unigram(self) -> np.ndarray:
        return self.after / self.after.sum(dtype=np.float64)

    @cached_property
    def tables(self) -> NgramTables:
        *firsts, backoff = _links(self.longer, self.followers, self.share)
        tables = self.oldest, *firsts, self.seen_log, backoff, self.symbol, self.share
        return NgramTables(*(np.require(each, requirements=["C", "W"]) for each in tables))

    def look_up(
        self, pasts: Pasts, low: np.ndarray, width: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """(positions, order) chances of `width` codes from `low` on, and contexts, by length.

        Past the longest context that the model has, the chance repeats and the context is 0.
        """
        chances = np.empty((len(pasts), self.order))
        contexts = np.zeros(chances.shape, np.int32)
        _look_up(self.tables, self.unigram, *pasts.arrays, low, width, chances, contexts)
        return chances, contexts

    def add_mixture(
        self, contexts: np.ndarray, shares: np.ndarray, query: Query, into: np.ndarray
    ) -> None:
        """Add the chances of the named codes, with (order, positions) shares for the lengths."""
        _add_mixture(self.tables, self.unigram, contexts, shares, query.named, query.place, into)

    def chances_of(self, episodes: Episodes, codes: Codes) -> np.ndarray:
        """Of each position's outcome, given its action."""
        known = replace(codes, n_symbols=len(self.after) - 2)  # without a catalogue's newest items
        episodes = episodes.pooled(known.n_symbols)
        pasts, query = Pasts.of(episodes, known.n_symbols), outcome_query(episodes, known)
        columns = zip(query.asked.T.copy(), query.widths.tolist(), strict=True)
        chances = [self.look_up(pasts, low, width)[0][:, -1] for low, width in columns]
        return given_actions(np.column_stack(chances), query, known)


@kernel()
def _links(
    longer: np.ndarray, followers: np.ndarray, share: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each context's first child, its first n-gram, and the mass that its n-grams leave."""
    first_longer = np.empty(len(longer) + 1, np.int32)
    first_follower, backoff = np.empty_like(first_longer), np.empty(len(longer))
    child, row = 1, 0
    for context in range(len(longer)):
        first_longer[context], first_follower[context] = child, row
        left = 1.0  # in double precision, so that each distribution sums to one
        for own in share[row : row + followers[context]]:
            left -= own
        backoff[context] = left
        child, row = child + longer[context], row + followers[context]
    first_longer[-1], first_follower[-1] = child, row
    return first_longer, first_follower, backoff


@kernel(forceinline=True)
def first_at_least(values: np.ndarray, low: Any, high: Any, value: Any) -> Any:
    while low < high:
        middle = (low + high) >> 1
        if values[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


@kernel(forceinline=True)
def longer_context(model: NgramTables, context: Any, code: Any) -> Any:
    """0 if there is none."""
    stop = np.int64(model.first_longer[context + 1])
    found = first_at_least(model.oldest, np.int64(model.first_longer[context]), stop, code)
    return found if found < stop and model.oldest[found] == code else 0


@kernel()
def _look_up(
    model: NgramTables,
    unigram: np.ndarray,
    text: np.ndarray,
    places: np.ndarray,
    depths: np.ndarray,
    low: np.ndarray,
    width: int,
    chances: np.ndarray,
    contexts: np.ndarray,
) -> None:
    """A block goes down the tree a level at a time, and asks for memory a pass before its use."""
    for start in range(0, len(places), _BLOCK):
        block = range(start, min(start + _BLOCK, len(places)))
        for position in block:
            chance = 0.0
            for code in range(low[position], low[position] + width):
                chance += unigram[code]
            chances[position, 0] = chance
        for length in range(1, chances.shape[1]):
            for position in block:
                context = np.int64(contexts[position, length - 1])
                if length <= depths[position] and (context or length == 1):
                    context = longer_context(model, context, text[places[position] - length])
                    contexts[position, length] = context
                    prefetch(model.first_longer, context)
                    prefetch(model.first_follower, context)
                    prefetch(model.backoff, context)
            for position in block:
                context = np.int64(contexts[position, length])
                prefetch(model.oldest, np.int64(model.first_longer[context]))
                prefetch(model.symbol, np.int64(model.first_follower[context]))
                prefetch(model.share, np.int64(model.first_follower[context]))
            for position in block:
                context, chance = contexts[position, length], chances[position, length - 1]
                if context:
                    chance *= model.backoff[context]
                    stop = np.int64(model.first_follower[context + 1])
                    first = np.int64(model.first_follower[context])
                    row = first_at_least(model.symbol, first, stop, low[position])
                    while row < stop and model.symbol[row] < low[position] + width:
                        chance += model.share[row]
                        row += 1
                chances[position, length] = chance


@kernel()
def _add_mixture(
    model: NgramTables,
    unigram: np.ndarray,
    contexts: np.ndarray,
    shares: np.ndarray,
    named: np.ndarray,
    place: np.ndarray,
    into: np.ndarray,
) -> None:
    highest = last_symbol_named(named)
    for position in range(len(contexts)):
        weight = 0.0  # of the lengths from here up, as far as they back off to this one
        for length in range(contexts.shape[1] - 1, -1, -1):
            weight, context = weight + shares[length, position], contexts[position, length]
            if context:
                row, stop = model.first_follower[context], model.first_follower[context + 1]
                while row < stop and model.symbol[row] <= highest:
                    if place[model.symbol[row]] >= 0:
                        into[position, place[model.symbol[row]]] += weight * model.share[row]
                    row += 1
                if row < stop and model.symbol[stop - 1] == named[-1]:
                    into[position, len(named) - 1] += weight * model.share[stop - 1]
                weight *= model.backoff[context]
        for each in range(len(named)):
            into[position, each] += weight * unigram[named[each]]
