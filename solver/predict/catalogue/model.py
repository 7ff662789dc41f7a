"""A catalogue's model: a ranker shares the probability among candidates, the end and the rest.

With x the (positions, FEATURES, options) features of `candidates.py`, and f the ranker,

    share_k = softmax_k(prior_k + f(x_k))

A candidate and the end have their own shares. Any other item i has

    P(i) = share_rest popularity(i) / (1 - Σ_candidates popularity)
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spectrail.jit import kernel
from spectrail.records import from_stored, to_stored
from spectrail.solver.core.codes import Codes
from spectrail.solver.core.contracts import Packed
from spectrail.solver.core.episodes import Episodes, offsets_of
from spectrail.solver.core.network import Choices, Network, softmax
from spectrail.solver.core.pasts import Pasts
from spectrail.solver.core.vectors import LANES, load, spread, store
from spectrail.solver.predict.blend import Blend
from spectrail.solver.predict.catalogue.candidates import (
    END,
    FEATURES,
    HISTORY,
    REST,
    Offered,
    offer,
)
from spectrail.solver.predict.catalogue.items import Items
from spectrail.solver.predict.catalogue.ranked import Ranked, popularity_left
from spectrail.solver.predict.members.member import Query, VectorMember, Walk
from spectrail.solver.predict.members.ngrams import NgramModel
from spectrail.solver.predict.members.window import Window
from spectrail.solver.predict.symbols import Chances
from spectrail.solver.statistics.pairs import SEEN

_POSITIONS_AT_ONCE = 96  # their features, 8 kB each, stay in the cache
_TRANSPOSED_AT_ONCE = 1_024  # positions, so that the scratch copy takes 8 MB


@dataclass(frozen=True, eq=False)
class Catalogue:
    """A state is a window of the last events. The CPSR, of the commonest items, is only shown."""

    codes: Codes
    common: Blend
    items: Items
    counts: NgramModel
    ranker: Network

    size = HISTORY + 2  # the events looked at, and the two before that they may follow
    n_options = REST + 1
    exact = approximate = best_linear = None
    ranks_candidates = has_long_memory = True

    @property
    def item_counts(self) -> np.ndarray:
        return self.items.facts[:-1, SEEN]

    @cached_property
    def window(self) -> Window:
        return Window(self.codes, 0, self.size)

    def start(self, started: bool = True) -> np.ndarray:
        return self.window.start(started)

    def move(self, walk: Walk, shown: bool) -> None:
        self.window.move(walk)

    def scan(self, walk: Walk, query: Query, shown: bool) -> Chances:
        asked, named = np.empty(query.asked.shape), np.empty((len(query.asked), len(query.named)))
        for rows, ranked in self._ranked(self.window.follow(walk)):
            asked[rows] = ranked.prob(query.asked[rows])
            if len(query.named):
                named[rows] = ranked.prob(query.named)
        return Chances(asked, named, [asked])

    def next(self, states: np.ndarray) -> Ranked:
        pasts = self.window.follow(Walk.standing(states))
        return Ranked.concatenate([ranked for _, ranked in self._ranked(pasts)])

    def for_nonconformity(self) -> "Catalogue":
        return self

    def last_codes(self, states: np.ndarray) -> np.ndarray:
        return self.window.last_codes(states)

    def vectors(self, states: np.ndarray) -> np.ndarray:
        windows = self.window.of(states).astype(np.int32)
        is_event = (windows >= 0) & (windows <= self.codes.other)
        episodes = Episodes.whole(windows[is_event], offsets_of(is_event.sum(axis=1)))
        started = (windows == self.codes.start).any(axis=1).astype(int)
        own = np.stack([self.common.start(False), self.common.start(True)])[started]
        self.common.move(Walk.along(episodes.pooled(self.common.codes.n_symbols), own), True)
        return self.common.vectors(own)

    @property
    def shown(self) -> VectorMember:
        return self.common.shown

    def ranker_choices(self, episodes: Episodes) -> Choices:
        """What the ranker is fitted to, at the scored positions."""
        pasts = Pasts.of(episodes, self.codes.n_symbols).take(episodes.is_scored)
        offered, outcomes = self._offer(pasts), pasts.outcomes
        is_candidate, is_end = offered.codes == outcomes[:, None], outcomes == self.codes.end
        rest = self.items.popularity.take(outcomes, mode="clip")
        rest /= popularity_left(self.items, offered.codes)
        chances = np.column_stack([is_candidate, is_end, rest * ~(is_candidate.any(1) | is_end)])
        inputs = offered.inputs.reshape(len(pasts), self.n_options, FEATURES)
        for first in range(0, len(pasts), _TRANSPOSED_AT_ONCE):  # in place: they may be a gigabyte
            part = slice(first, first + _TRANSPOSED_AT_ONCE)
            inputs[part] = offered.inputs[part].transpose(0, 2, 1).copy()
        return Choices(inputs, offered.priors, chances.astype(np.float32))

    def pack(self) -> Packed:
        common = self.common.pack()
        arrays = {f"common_{name}": array for name, array in common.arrays.items()}
        arrays |= to_stored(self.items, "item_") | self.ranker.to_arrays("ranker")
        meta = {"common": common.meta, "common_symbols": self.common.codes.n_symbols}
        return Packed({"kind": "catalogue"} | meta, arrays)

    @classmethod
    def unpack(cls, packed: Packed, codes: Codes, counts: NgramModel | None) -> "Catalogue":
        assert counts
        meta, arrays = packed.meta, packed.arrays
        own = {n.removeprefix("common_"): a for n, a in arrays.items() if n.startswith("common_")}
        few = replace(codes, n_symbols=meta["common_symbols"])
        common = Blend.unpack(Packed(meta["common"], own), few, None)
        items, ranker = from_stored(Items, arrays, "item_"), Network.from_arrays(arrays, "ranker")
        return cls(codes, common, items, counts, ranker)

    def _offer(self, pasts: Pasts) -> Offered:
        return offer(self.items, self.counts, pasts, not self.codes.has_end)

    def _ranked(self, pasts: Pasts) -> Iterator[tuple[slice, Ranked]]:
        for first in range(0, max(len(pasts), 1), _POSITIONS_AT_ONCE):
            rows = slice(first, first + _POSITIONS_AT_ONCE)
            offered = self._offer(pasts.take(rows))
            shares = shares_of(self.ranker, offered)
            rest = shares[:, REST] / popularity_left(self.items, offered.codes)
            parts = offered.codes, shares[:, :END].copy(), shares[:, END].copy(), rest
            yield rows, Ranked(self.codes, self.items, *parts)


def shares_of(ranker: Network, offered: Offered) -> np.ndarray:
    """As `Network.shares`, to within rounding."""
    logits = offered.priors.astype(np.float64)
    _add_outputs(ranker.layers, offered.inputs, logits)
    return softmax(logits)


@kernel(fastmath=True)
def _add_outputs(layers: tuple[np.ndarray, ...], inputs: np.ndarray, logits: np.ndarray) -> None:
    widest = max([layer.shape[1] for layer in layers])
    values = np.empty((2, widest, LANES), np.float32)
    for position in range(len(inputs)):
        below = inputs[position]
        for depth in range(len(layers)):
            above = values[depth % 2]
            _apply(layers[depth], below, above)
            below, flat = above, above.reshape(-1)
            for cell in range(layers[depth].shape[1] * LANES if depth + 1 < len(layers) else 0):
                flat[cell] = max(flat[cell], np.float32(0))
        for option in range(LANES):
            logits[position, option] += below[0, option]


@kernel(forceinline=True)
def _apply(layer: np.ndarray, below: np.ndarray, above: np.ndarray) -> None:
    """Two outputs at a time, so that each line that is loaded is used twice."""
    for first in range(0, layer.shape[1], 2):
        second = min(first + 1, layer.shape[1] - 1)
        one, two = spread(below, layer[-1, first]), spread(below, layer[-1, second])
        for line in range(len(layer) - 1):
            value = load(below, line)
            one = one + value * spread(below, layer[line, first])
            two = two + value * spread(below, layer[line, second])
        store(above, first, one)
        store(above, second, two)
