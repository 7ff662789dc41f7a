"""A catalogue's model: a ranker shares the probability among candidates, the end and the rest."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from spectrail.jit import kernel
from spectrail.records import from_stored, to_stored
from spectrail.solver.core.contracts import Packed
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.network import Choices, Network
from spectrail.solver.core.pasts import Pasts, first_window
from spectrail.solver.predict.catalogue.candidates import (
    END,
    FEATURES,
    HISTORY,
    REST,
    Offered,
    offer,
)
from spectrail.solver.predict.catalogue.items import Items
from spectrail.solver.predict.catalogue.ranker import shares_of
from spectrail.solver.predict.catalogue.worths import ItemWorths
from spectrail.solver.predict.members.markov import Markov
from spectrail.solver.predict.members.member import scored_positions
from spectrail.solver.predict.members.ngrams import NgramModel
from spectrail.solver.predict.old import horizon
from spectrail.solver.predict.old.outcome import FittedOutcome, Outcome
from spectrail.solver.predict.old.predictor import TINY, Scan, SequencePredictor
from spectrail.solver.predict.old.worths import Goal
from spectrail.solver.statistics.item_rows import keep_best

WIDTH = HISTORY + 2  # of a state: the events looked at, and the two before that they may follow
_POSITIONS_AT_ONCE = 96  # their features stay in the cache
_PATHS = 2_000
_REDRAWS = 12
_SIMULATED = 30_000  # positions that an outcome is fitted to


class Ranked(NamedTuple):
    """Sparse distributions. An item that is no candidate has `rest` times its popularity."""

    codes: np.ndarray  # int32 (positions, CANDIDATES); -1 where there are fewer
    chances: np.ndarray  # (positions, CANDIDATES)
    end: np.ndarray
    rest: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class CataloguePredictor(SequencePredictor):
    """A state is a window of the last events. The CPSR, of the commonest items, is only shown."""

    common: SequencePredictor
    items: Items
    ranker: Network

    ranks = True

    def start(self, started: bool = True) -> np.ndarray:
        return first_window(self.n_symbols, started, WIDTH)

    def advance(self, state: np.ndarray, code: int) -> np.ndarray:
        return np.concatenate([state[1:], [code]])

    def distribution(self, state: np.ndarray) -> np.ndarray:
        return self._spread(self.ranked(state[None]), np.ones(1))

    def distributions(self, states: np.ndarray) -> np.ndarray:
        return np.array([self.distribution(state) for state in states])

    def ranked(self, states: np.ndarray) -> Ranked:
        parts = list(self._ranked(Pasts.of_windows(states)))
        return (
            parts[0] if len(parts) == 1 else Ranked(*map(np.concatenate, zip(*parts, strict=True)))
        )

    def likeliest(
        self, states: np.ndarray, top: int, with_end: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest items, or the end, and their chances. The cost follows `top` alone."""
        return self._likeliest(self.ranked(states), top, with_end)

    def likeliest_at_each(
        self, episodes: Episodes, carry: np.ndarray | None, top: int
    ) -> np.ndarray:
        parts = self._ranked(Pasts.of(episodes, self.n_symbols, carry))
        return np.concatenate([self._likeliest(part, top, False)[0] for part in parts])

    def chances_at(self, state: np.ndarray, codes: np.ndarray) -> np.ndarray:
        ranked = self.ranked(state[None])
        order = np.argsort(ranked.codes[0])
        places = order.take(ranked.codes[0, order].searchsorted(codes), mode="clip")
        rest = ranked.rest[0] * self.items.popularity[codes]
        return np.where(ranked.codes[0, places] == codes, ranked.chances[0, places], rest)

    @property
    def options(self) -> int:
        return REST + 1

    def foresee(self, states: np.ndarray) -> Ranked:
        return self.ranked(states)

    def chance_of(self, seen: Ranked, codes: np.ndarray) -> np.ndarray:
        is_asked, popularity = np.isin(seen.codes, codes), self.items.popularity
        rest = popularity[codes].sum() - (popularity[seen.codes] * is_asked).sum(axis=1)
        return (seen.chances * is_asked).sum(axis=1) + seen.rest * rest.clip(0)

    def advance_each(self, states: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return np.column_stack([states[:, 1:], codes])

    def states_along(self, episodes: Episodes, carry: np.ndarray | None) -> Iterator[np.ndarray]:
        pasts, step = Pasts.of(episodes, self.n_symbols, carry), 16 * _POSITIONS_AT_ONCE
        for first in range(0, len(pasts), step):
            yield pasts.take(slice(first, first + step)).windows(WIDTH).astype(float)

    def _fitted(self, goal: Goal) -> Outcome:
        return FittedOutcome.of(self, ItemWorths.of(self, goal), _SIMULATED)

    def scan(
        self,
        episodes: Episodes,
        carry: np.ndarray | None = None,
        keep_states: bool = False,
        stride: int | None = None,
        idle: bool = True,
    ) -> Scan:
        pasts, scored = Pasts.of(episodes, self.n_symbols, carry), scored_positions(episodes)
        nats, chances, outcomes = np.zeros(len(pasts)), [np.zeros(0)], pasts.outcomes[scored]
        for codes, shares, end, rest in self._ranked(pasts.take(scored)):
            own, outcomes = outcomes[: len(end)], outcomes[len(end) :]
            chance = (shares * (codes == own[:, None])).sum(axis=1)
            chance = np.where(
                chance > 0, chance, rest * self.items.popularity.take(own, mode="clip")
            )
            chances.append(np.where(own > self.n_symbols, end, chance))
        nats[scored] = 0.0 - np.log(np.clip(np.concatenate(chances), TINY, 1))
        if not keep_states:
            return Scan(nats, nats, None)
        return Scan(
            nats, nats, pasts.take(episodes.position_offsets[1:] - 1).windows(WIDTH).astype(float)
        )

    def choices(self, pasts: Pasts) -> Choices:
        """What the ranker is fitted to."""
        offered, outcomes = self._offer(pasts), pasts.outcomes
        is_candidate, is_end = offered.codes == outcomes[:, None], outcomes > self.n_symbols
        rest = self.items.popularity.take(outcomes, mode="clip") / self._left(offered.codes)
        chances = np.column_stack([is_candidate, is_end, rest * ~(is_candidate.any(1) | is_end)])
        inputs = offered.inputs.reshape(len(pasts), REST + 1, FEATURES)
        for first in range(0, len(pasts), 1_024):  # in place, for they may be a gigabyte
            part = slice(first, first + 1_024)
            inputs[part] = offered.inputs[part].transpose(0, 2, 1).copy()
        return Choices(inputs, offered.priors, chances.astype(np.float32))

    def emissions(
        self, state: np.ndarray, allowed: np.ndarray, steps: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `horizon.emissions`, from a seeded draw of paths alone."""
        random, popularity = np.random.default_rng(0), self.items.popularity
        passed = np.cumsum(popularity * allowed)
        states, weights = state[None], np.ones(1)
        total = last = np.zeros(len(allowed) + 1)
        for _ in range(horizon.DRAWN_STEPS):
            ranked, before = self.ranked(states), weights.sum()
            last = self._spread(ranked, weights)
            total, steps = total + last, None if steps is None else steps - 1
            if steps == 0:
                return total, last
            goes_on = allowed[ranked.codes] & (ranked.codes >= 0)
            rest = ranked.rest * (passed[-1] - (popularity[ranked.codes] * goes_on).sum(axis=1))
            flows = weights[:, None] * np.column_stack([ranked.chances * goes_on, rest.clip(0)])
            kept, weights = horizon.thin(
                flows.ravel(), int(_PATHS * flows.sum() ** 0.5) + 16, False
            )
            if weights.sum() < horizon.LEAST_DRAWN_MASS / 10:
                break
            kept, weights = _split_heavy(kept, weights, kept % flows.shape[1] == END)
            paths, options = np.divmod(kept, flows.shape[1])
            codes, redraw = ranked.codes[paths, options % END], options == END
            for _ in range(_REDRAWS):
                codes[redraw] = passed.searchsorted(
                    random.random(redraw.sum()) * passed[-1], "right"
                )
                redraw &= (ranked.codes[paths] == codes[:, None]).any(axis=1)
            states = np.column_stack([states[paths, 1:], codes])
        decay = min(weights.sum() / before, 1 - 1e-9)  # from here on, the mass fades evenly
        left = 0.0 if steps is None else decay**steps
        return total + last * decay * (1 - left) / (1 - decay), last * left

    def cpsr_state(self, state: np.ndarray) -> np.ndarray:
        windows = np.atleast_2d(state).astype(np.int32)
        is_event = (windows >= 0) & (windows <= self.n_symbols)
        offsets = np.append(0, is_event.sum(axis=1).cumsum())
        episodes = Episodes.whole(windows[is_event], offsets).pooled(self.common.n_symbols)
        episodes = replace(episodes, started=windows.max(axis=1) > self.n_symbols)
        states = np.asarray(self.common.scan(episodes, keep_states=True).states)
        return self.common.cpsr_state(states if state.ndim > 1 else states[0])

    def parameters(self) -> dict[str, np.ndarray]:
        found = self.common.parameters()
        is_other = found["codes"] == self.common.n_symbols
        return found | {"codes": np.where(is_other, self.n_symbols, found["codes"])}

    def pack(self) -> Packed:
        common = self.common.pack()
        arrays = {f"common_{name}": array for name, array in common.arrays.items()}
        arrays |= to_stored(self.baseline, "baseline_") | to_stored(self.kneser_ney, "ngram_")
        arrays |= to_stored(self.items, "item_") | self.ranker.to_arrays("ranker")
        return Packed({"kind": "catalogue", "common": common.meta}, arrays)

    @classmethod
    def of(
        cls,
        common: SequencePredictor,
        baseline: Markov,
        ngrams: NgramModel,
        items: Items,
        ranker: Network,
    ) -> "CataloguePredictor":
        blend = "best", common.open_ends, (), np.zeros(0), baseline, common.singular_values, ngrams
        return cls(*blend, common=common, items=items, ranker=ranker)

    @classmethod
    def unpack(cls, packed: Packed) -> "CataloguePredictor":
        arrays = packed.arrays
        own = {n.removeprefix("common_"): a for n, a in arrays.items() if n.startswith("common_")}
        return cls.of(
            SequencePredictor.unpack(Packed(packed.meta["common"], own)),
            from_stored(Markov, arrays, "baseline_"),
            from_stored(NgramModel, arrays, "ngram_"),
            from_stored(Items, arrays, "item_"),
            Network.from_arrays(arrays, "ranker"),
        )

    def _offer(self, pasts: Pasts) -> Offered:
        assert self.kneser_ney
        return offer(self.items, self.kneser_ney, pasts, self.open_ends)

    def _left(self, codes: np.ndarray) -> np.ndarray:
        """The popularity of all items but these."""
        return 1 - np.einsum("pc,pc->p", self.items.popularity.take(codes), codes >= 0)

    def _ranked(self, pasts: Pasts) -> Iterator[Ranked]:
        for first in range(0, len(pasts), _POSITIONS_AT_ONCE):
            offered = self._offer(pasts.take(slice(first, first + _POSITIONS_AT_ONCE)))
            codes, shares = offered.codes, shares_of(self.ranker, offered)
            yield Ranked(
                codes, shares[:, :END], shares[:, END], shares[:, REST] / self._left(codes)
            )

    def _spread(self, ranked: Ranked, weights: np.ndarray) -> np.ndarray:
        """The weighted sum of the distributions, in full."""
        popularity, is_real = self.items.popularity, ranked.codes >= 0
        chances = np.append((weights @ ranked.rest) * popularity, weights @ ranked.end)
        codes, own = ranked.codes[is_real], (weights[:, None] * ranked.chances)[is_real]
        np.subtract.at(
            chances, codes, ((weights * ranked.rest)[:, None] * popularity[ranked.codes])[is_real]
        )
        chances[codes] = chances[codes].clip(0)
        np.add.at(chances, codes, own)
        return chances

    def _likeliest(self, ranked: Ranked, top: int, with_end: bool) -> tuple[np.ndarray, np.ndarray]:
        codes = np.empty((len(ranked.end), min(top, self.n_symbols + with_end)), np.int64)
        chances, end = np.empty(codes.shape), ranked.end if with_end else np.zeros(0)
        shares = np.ascontiguousarray(ranked.chances)
        known = self.items.by_popularity, self.items.popularity
        _pick(ranked.codes, shares, end.copy(), ranked.rest, *known, codes, chances)
        return codes, chances


def _split_heavy(
    kept: np.ndarray, weights: np.ndarray, is_rest: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A heavy path into the rest stands for many items, so it becomes many paths."""
    copies = np.where(is_rest, np.ceil(weights / weights.sum() * _PATHS), weights > 0).astype(int)
    return np.repeat(kept, copies), np.repeat(weights / np.maximum(copies, 1), copies)


@kernel()
def _pick(
    candidates: np.ndarray,
    shares: np.ndarray,
    end: np.ndarray,
    rest: np.ndarray,
    by_popularity: np.ndarray,
    popularity: np.ndarray,
    codes: np.ndarray,
    chances: np.ndarray,
) -> None:
    """Merge the best candidates with the commonest of the rest."""
    top = codes.shape[1]
    listed, scores, best = np.empty(END + 1, np.int64), np.empty(END + 1), np.empty(top, np.int64)
    for row in range(len(codes)):
        size = 0
        while size < END and candidates[row, size] >= 0:
            listed[size], scores[size] = candidates[row, size], shares[row, size]
            size += 1
        if len(end):
            listed[size], scores[size] = len(popularity), end[row]
            size += 1
        found, own, common = keep_best(scores, 0, size, best, 0, top), 0, 0
        for place in range(top):
            chance = -1.0
            while common < len(by_popularity):
                chance = rest[row] * popularity[by_popularity[common]]
                if (own < found and scores[best[own]] >= chance) or not _holds(
                    listed, size, by_popularity[common]
                ):
                    break
                common, chance = common + 1, -1.0
            if own < found and scores[best[own]] >= chance:
                codes[row, place], chances[row, place] = listed[best[own]], scores[best[own]]
                own += 1
            else:
                codes[row, place], chances[row, place] = by_popularity[common], chance
                common += 1


@kernel(forceinline=True)
def _holds(values: np.ndarray, size: int, value: int) -> bool:
    found = False
    for place in range(size):
        found |= values[place] == value
    return found
