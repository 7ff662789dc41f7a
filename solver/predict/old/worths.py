"""What each next symbol is worth toward a goal, according to a blend's linear systems."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from spectrail.solver.predict.members.member import Foreseen, Member

ROUGH = 2e-3  # how closely a carrier's values are solved; the correction mends the rest
_FADING = np.array([0, 0.5, 0.8, 0.95, 1], "f4") ** np.arange(64, dtype="f4")[::-1, None]
_TINY = 1e-9


class Goal(NamedTuple):
    """A sum over the events to come: of the first that is a target, or without targets of all."""

    gains: np.ndarray  # (V + 2,): what each outcome adds
    allowed: np.ndarray  # bool (V + 1,): the symbols after which the sum goes on
    within: int | None
    targets: np.ndarray | None

    @classmethod
    def of(cls, n_symbols: int, targets: np.ndarray | None, within: int | None) -> "Goal":
        gains, allowed = np.zeros(n_symbols + 2), np.ones(n_symbols + 1, bool)
        if targets is None:
            gains[:-1] = 1
        else:
            gains[targets], allowed[targets] = 1, False
        return cls(gains, allowed, within, targets)

    @property
    def is_chance(self) -> bool:
        return self.targets is not None

    @property
    def knots(self) -> list[int | None]:
        """Horizons after the next step: its own, then shorter ones that stand for later steps'."""
        if self.within is None:
            return [None]
        return sorted({(self.within - 1) // part or 1 for part in (1, 2, 5)}, reverse=True)  # type: ignore[return-value]

    def scaled(self, values: np.ndarray) -> np.ndarray:
        """Values on a line without ends: log odds, or logarithms."""
        values = np.maximum(values, _TINY)
        return np.log(values / np.maximum(1 - values, _TINY) if self.is_chance else values)


class Glance(NamedTuple):
    """One exact step ahead of some states."""

    gain: np.ndarray  # (states,): what that step adds
    going_on: np.ndarray  # (states,): the chance that the sum goes on after it
    ending: np.ndarray  # (states,): the chance that the episode ends instead
    onward: np.ndarray  # (knots, states): the linear systems' value after it, given that
    traits: np.ndarray  # float32 (states, features), from which their error is predicted


class Worths(Protocol):
    @property
    def goal(self) -> Goal: ...

    def glance(self, states: np.ndarray, seen: Any) -> Glance:
        """`seen` is the predictor's `foresee`. Only the first knot is promised."""

    def draw(
        self, states: np.ndarray, seen: Any, random: np.random.Generator
    ) -> tuple[Glance, np.ndarray, np.ndarray]:
        """The glance, a next symbol for each state, and the (knots, states) values after it."""

    def after_each(self, state: np.ndarray, seen: Any) -> np.ndarray:
        """The (V + 1,) value after each symbol."""


@dataclass(frozen=True)
class BlendWorths:
    goal: Goal
    carriers: list[Member]
    places: list[int]  # of the carriers, among the members that vote
    tables: list[np.ndarray]  # each carrier's, from `Component.onward_table`
    looks_back: bool  # a state ends in its last events

    @classmethod
    def of(
        cls, goal: Goal, voting: list[Member], carriers: list[Member], looks_back: bool
    ) -> "BlendWorths":
        tables = []
        for component, _, _ in carriers:
            values = component.chain(goal.allowed).values(goal.gains, goal.knots, ROUGH)
            tables.append(component.onward_table(values))
        spans = [member.span for member in voting]
        return cls(goal, carriers, [spans.index(m.span) for m in carriers], tables, looks_back)

    def glance(self, states: np.ndarray, seen: Foreseen) -> Glance:
        return self._glance(states, seen, *self._worths(states, seen, 1))

    def draw(
        self, states: np.ndarray, seen: Foreseen, random: np.random.Generator
    ) -> tuple[Glance, np.ndarray, np.ndarray]:
        each, mean = self._worths(states, seen, len(self.goal.knots))
        below = seen.chances[:, :-1].cumsum(axis=1)
        codes = (below[:, :-1] <= random.random((len(states), 1)) * below[:, -1:]).sum(axis=1)
        drawn = mean[:, np.arange(len(states)), codes]
        return self._glance(states, seen, each, mean), codes, drawn

    def after_each(self, state: np.ndarray, seen: Foreseen) -> np.ndarray:
        return self._worths(state[None], seen, 1)[1][0, 0]

    def _worths(
        self, states: np.ndarray, seen: Foreseen, knots: int
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Each carrier's (knots, states, V + 1) values after each symbol, and their mean."""
        each = [
            component.onward(states[:, span], table[:knots], seen.members[place])
            for (component, _, span), table, place in zip(
                self.carriers, self.tables, self.places, strict=True
            )
        ]
        for worths in each:
            worths.clip(0, 1 if self.goal.is_chance else None, out=worths)
        if len(each) == 1:
            return each, each[0]
        total = sum(member.weight for member in self.carriers)
        shares = [member.weight / total for member in self.carriers]
        return each, sum(share * worths for share, worths in zip(shares, each, strict=True))  # type: ignore[return-value]

    def _glance(
        self, states: np.ndarray, seen: Foreseen, each: list[np.ndarray], mean: np.ndarray
    ) -> Glance:
        goal, chances = self.goal, seen.chances
        flows = chances[:, :-1] * goal.allowed
        going_on = np.maximum(flows.sum(axis=1), 1e-300)
        onward = np.einsum("nv,knv->kn", flows, mean) / going_on
        values, logged = [onward[0]], [chances[:, -1], chances @ goal.gains]
        for worths, place in zip(each, self.places, strict=True):
            own = seen.members[place][:, :-1] * goal.allowed
            values.append(np.einsum("nv,nv->n", flows, worths[0]) / going_on)
            values.append(np.einsum("nv,nv->n", own, worths[0]) / (own.sum(axis=1) + 1e-300))
        for own in seen.members:
            logged += [own[:, -1], own @ goal.gains]
        rows, windows = np.arange(len(states))[:, None], None
        if self.looks_back:
            windows, last = states, states[:, -1].astype(np.intp).clip(0, len(goal.allowed))
            logged += [own[rows[:, 0], last] for own in (chances, *seen.members)]
        traits = traits_of(
            goal, values, logged, windows, lambda codes: mean[0].take(codes + rows * mean.shape[2])
        )
        return Glance(
            logged[1], going_on, logged[0], onward, np.concatenate([traits, seen.traits], axis=1)
        )


def traits_of(
    goal: Goal,
    values: list[np.ndarray],
    chances: list[np.ndarray],
    windows: np.ndarray | None,
    worth_of: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """Other opinions against the first of `values`, chances, and what the last events were worth.

    An episode returns to its own symbols, so those say where the linear systems will be wrong.
    """
    traits = [np.log(np.array(chances) + _TINY).T]
    if windows is not None:
        from spectrail.solver.predict.old.scan import faded_sums

        last = windows[:, -len(_FADING) :].astype(np.int32)
        worth = worth_of(last.clip(0, len(goal.allowed) - 1))
        counts, hits, worths = faded_sums(last, worth, goal.allowed, _FADING)
        values = [*values, *((worths + 0.01 * values[0][:, None]) / (counts + 0.01)).T]
        traits += [np.log1p(hits), hits / (hits + counts + 0.01), np.log1p(counts[:, -1:])]
    lines = goal.scaled(np.array(values))
    lines[1:] -= lines[0]
    return np.concatenate([lines.T, *traits], axis=1, dtype=np.float32)
