"""An interpolated n-gram model: P(o | h) = share(h o) + backoff(h) P(o | h less its oldest)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from spectrail.records import stored_as
from spectrail.solver.core.episodes import offsets_of
from spectrail.solver.core.statistic import Arrays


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
        after = np.full(n_symbols + 2, 0.3, np.float32)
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
        first_follower, backoff = offsets_of(self.followers), np.ones(len(self.followers))
        if len(self.share):  # in double precision, so that each distribution sums to one
            backoff[1:] -= np.add.reduceat(self.share, first_follower[1:-1], dtype=np.float64)
        firsts = (offsets_of(self.longer) + 1).astype(np.int32), first_follower.astype(np.int32)
        return NgramTables(self.oldest, *firsts, self.seen_log, backoff, self.symbol, self.share)

    def contexts(self, window: np.ndarray) -> Iterator[int]:
        """Those that the window ends in, shortest first."""
        first, context = self.tables.first_longer, 0
        for code in window[: -self.order : -1].astype(np.int32):
            low, high = first[context : context + 2].tolist()
            context = low + int(self.oldest[low:high].searchsorted(code))
            if context == high or self.oldest[context] != code:
                return
            yield context

    def add_mixture(self, contexts: list[int], weights: np.ndarray, into: np.ndarray) -> None:
        """Add the distributions of each length of context, from none, with these weights."""
        tables, left = self.tables, float(weights[len(contexts) + 1 :].sum())
        for length, context in reversed(list(enumerate(contexts, 1))):
            rows = slice(*tables.first_follower[context : context + 2])
            left += weights[length]
            into[self.symbol[rows]] += np.float64(left) * self.share[rows]
            left *= tables.backoff[context]
        into += (left + weights[0]) * self.unigram
