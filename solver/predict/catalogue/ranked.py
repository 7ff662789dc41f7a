"""A catalogue's distributions: a few dozen candidates, and the rest by popularity."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.core.codes import Codes
from spectrail.solver.predict.catalogue.items import Items
from spectrail.solver.predict.next import REST, Next
from spectrail.solver.statistics.item_rows import keep_best

REDRAWS = 40  # of a rest that fell on a candidate; one that stays there is too rare to matter
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples spread evenly over the unit interval


@dataclass(eq=False)
class Ranked(Next):
    """An item that is no candidate has `rest` times its popularity.

    No cost but that of `total` follows the size of the catalogue.
    """

    codes: Codes
    items: Items
    candidates: np.ndarray  # int32 (states, candidates); -1 where there are fewer
    chances: np.ndarray  # (states, candidates)
    ending: np.ndarray  # (states,)
    rest: np.ndarray  # (states,)

    @classmethod
    def concatenate(cls, parts: "list[Ranked]") -> "Ranked":
        if len(parts) == 1:
            return parts[0]
        columns = zip(*((p.candidates, p.chances, p.ending, p.rest) for p in parts), strict=True)
        return cls(parts[0].codes, parts[0].items, *map(np.concatenate, columns))

    @property
    def end(self) -> np.ndarray:
        return self.ending

    def prob(self, codes: np.ndarray) -> np.ndarray:
        wanted = np.array(
            np.broadcast_to(codes, (len(self.rest), codes.shape[-1])), np.int64, order="C"
        )
        known = self.candidates, self.chances, self.ending, self.rest, self.items.popularity
        return _chances_of(wanted, *known)

    def total(self, weights: np.ndarray) -> np.ndarray:
        popularity, is_real = self.items.popularity, self.candidates >= 0
        chances = np.append((weights @ self.rest) * popularity, weights @ self.ending)
        codes = self.candidates[is_real]
        as_rest = (weights * self.rest)[:, None] * popularity[self.candidates]
        np.subtract.at(chances, codes, as_rest[is_real])
        chances[codes] = chances[codes].clip(0)
        np.add.at(chances, codes, (weights[:, None] * self.chances)[is_real])
        return chances

    def top(self, count: int, with_end: bool = False) -> tuple[np.ndarray, np.ndarray]:
        codes = np.empty((len(self.rest), min(count, self.codes.n_symbols + with_end)), np.int64)
        chances, end = np.empty(codes.shape), self.ending if with_end else np.zeros(0)
        known = self.items.by_popularity, self.items.popularity
        _pick(self.candidates, self.chances, end, self.rest, *known, codes, chances)
        return codes, chances

    def options(self) -> tuple[np.ndarray, np.ndarray]:
        codes = np.column_stack([self.candidates.clip(0), np.full(len(self.rest), REST)])
        rest = self.rest * popularity_left(self.items, self.candidates)
        return codes, np.column_stack([self.chances, rest])

    def with_options(self, chances: np.ndarray) -> "Ranked":
        rest = chances[:, -1] / popularity_left(self.items, self.candidates)
        return replace(self, chances=chances[:, :-1].copy(), rest=rest)

    def resolved(self, rows: np.ndarray, codes: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        codes, waiting = codes.copy(), np.flatnonzero(codes == REST)
        passed = _cumulative_popularity(self.items)
        for attempt in range(REDRAWS):
            # Each attempt takes other digits of the uniform number, as if it were a new one.
            marks = (uniforms[waiting] * 1_009 ** min(attempt, 3) + attempt * _GOLDEN_RATIO) % 1
            codes[waiting] = passed.searchsorted(marks * passed[-1])
            waiting = waiting[(self.candidates[rows[waiting]] == codes[waiting, None]).any(axis=1)]
            if not len(waiting):
                break
        return codes

    def scaled(self, classes: np.ndarray, factors: np.ndarray, repeated: np.ndarray) -> "Ranked":
        """Items that are no candidates all take the factor of other."""
        own = np.take_along_axis(factors, classes[self.candidates], axis=1)
        chances = self.chances * np.where(
            self.candidates == repeated[:, None], factors[:, -1:], own
        )
        ending, rest = self.ending * factors[:, classes[-1]], self.rest * factors[:, classes[-2]]
        total = chances.sum(axis=1) + ending + rest * popularity_left(self.items, self.candidates)
        return replace(
            self, chances=chances / total[:, None], ending=ending / total, rest=rest / total
        )

    def given(self, actions: np.ndarray) -> tuple["Ranked", np.ndarray]:
        return self, np.ones(len(actions))  # a catalogue has no actions


def popularity_left(items: Items, candidates: np.ndarray) -> np.ndarray:
    """That of all items but each row's candidates."""
    return 1 - np.einsum("pc,pc->p", items.popularity.take(candidates), candidates >= 0)


@lru_cache(maxsize=1)
def _cumulative_popularity(items: Items) -> np.ndarray:
    return items.popularity.cumsum()


@kernel()
def _chances_of(
    wanted: np.ndarray,
    candidates: np.ndarray,
    shares: np.ndarray,
    end: np.ndarray,
    rest: np.ndarray,
    popularity: np.ndarray,
) -> np.ndarray:
    chances = np.empty(wanted.shape)
    for row in range(len(wanted)):
        for column, code in enumerate(wanted[row]):
            chance = rest[row] * popularity[code] if code < len(popularity) else end[row]
            for option in range(candidates.shape[1]):
                chance = shares[row, option] if candidates[row, option] == code else chance
            chances[row, column] = chance
    return chances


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
    top, most = codes.shape[1], candidates.shape[1]
    listed, scores, best = np.empty(most + 1, np.int64), np.empty(most + 1), np.empty(top, np.int64)
    for row in range(len(codes)):
        size = 0
        while size < most and candidates[row, size] >= 0:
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
