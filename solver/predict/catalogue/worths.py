"""What each next item is worth toward a goal, by the catalogue's bigram counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from spectrail.solver.predict.old.worths import ROUGH, Glance, Goal, traits_of

_REDRAWS = 12


@dataclass(frozen=True)
class ItemWorths:
    """`Worths` over sparse distributions. The cost of a state does not follow the catalogue."""

    goal: Goal
    popularity: np.ndarray
    table: np.ndarray  # (2 + knots, items): each one's gain, whether it goes on, and its values
    totals: np.ndarray  # of the table's rows, weighted by popularity

    @classmethod
    def of(cls, predictor: Any, goal: Goal) -> "ItemWorths":
        values = predictor.baseline.chain(goal.allowed).values(goal.gains, goal.knots, ROUGH)
        after = values[:, 1 : 1 + len(goal.allowed)].clip(0, 1 if goal.is_chance else None)
        table = np.vstack([goal.gains[:-1], goal.allowed, after * goal.allowed])
        return cls(goal, predictor.items.popularity, table, table @ predictor.items.popularity)

    def glance(self, states: np.ndarray, seen: Any) -> Glance:
        is_real = seen.codes >= 0
        pooled, rest = self.popularity[seen.codes] * is_real, seen.rest[:, None]
        sums = np.einsum(
            "nc,knc->kn", seen.chances * is_real - rest * pooled, self.table[:, seen.codes]
        )
        sums = np.maximum(sums + self.totals[:, None] * seen.rest, 1e-300)
        gain, going_on, onward = sums[0], sums[1], sums[2:] / sums[1]
        logged = [gain, seen.end, seen.rest, seen.chances.max(axis=1)]
        logged.append((self.table[0, seen.codes] * is_real).max(axis=1) + 0.1)
        traits = traits_of(
            self.goal, [onward[0]], logged, states, lambda codes: self.table[2, codes]
        )
        return Glance(gain, going_on, seen.end, onward, traits)

    def draw(
        self, states: np.ndarray, seen: Any, random: np.random.Generator
    ) -> tuple[Glance, np.ndarray, np.ndarray]:
        count, listed = seen.codes.shape
        drawn = random.random(count) * (1 - seen.end)
        options = (seen.chances.cumsum(axis=1) <= drawn[:, None]).sum(axis=1)
        codes = seen.codes[np.arange(count), np.minimum(options, listed - 1)]
        redraw, passed = options == listed, self.popularity.cumsum()
        for _ in range(_REDRAWS):
            codes[redraw] = passed.searchsorted(random.random(redraw.sum()) * passed[-1])
            redraw &= (seen.codes == codes[:, None]).any(axis=1)
        return self.glance(states, seen), codes, self.table[2:, codes]

    def after_each(self, state: np.ndarray, seen: Any) -> np.ndarray:
        return self.table[2]
