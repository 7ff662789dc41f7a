"""The far future of any predictor, by whichever of three ways suits the question.

| Way | Used for | Cost |
|---|---|---|
| `linear.py` | Everything, if the predictor is a linear system | Exact; a dot product |
| `values.py` | Chances and the steps left of any other | One step and a small network |
| `particles.py` | `ahead`, plans, durations, and `precise` | Up to seconds at each call |

Python, a tracker, `score`, `evaluate` and the server all ask here, so they agree.
"""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Protocol, TypeVar

import numpy as np

from spectrail.solver.core.episodes import Episodes, offsets_of
from spectrail.solver.forecast import linear, particles
from spectrail.solver.forecast.drawn import drawn_edges, fitted_to_draws
from spectrail.solver.forecast.goal import Goal
from spectrail.solver.forecast.times import after_silence
from spectrail.solver.forecast.union import Futures, Union
from spectrail.solver.forecast.values import Prior, Values, outputs_for
from spectrail.solver.predict.next import Next
from spectrail.solver.predict.predictor import Events, Predictor, Situation

KEPT = 96  # solved things, of which a question has about three; each is a few megabytes at most
MOST_FITTED_APART = 8  # rare targets of one question; each takes a second, so more count as one
FIRST_OBSERVATIONS = 48  # that are followed after a first action
FIRST_DRAWN = 32  # episodes, which show how many more are needed
DESCRIBING_GOALS = 16  # the commonest observations, for a model with no fitted outcomes
DESCRIBING_STEPS = 8  # within which they are expected, where episodes never end
MOST_TABLE_CELLS = 4_000_000  # hidden states times goals times options, in one prior

Solved = TypeVar("Solved")


class Question(Protocol):
    """Something solved, which gives a value for each state."""

    def __call__(self, situation: Situation, following: Next) -> np.ndarray: ...


class Forecaster:
    """Threads may share it. Each question is solved once, when it is first asked."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        has_heads = predictor.adjustment or predictor.lifts or predictor.outcomes
        self._linear = None if has_heads else predictor.symbols.exact
        self._is_raw = predictor.method == "paper"
        self._edges = predictor.outcomes.edges if predictor.outcomes else drawn_edges()
        fitted = goals_of(predictor, predictor.outcomes.observations) if predictor.outcomes else []
        self._fitted_goals = {goal: group for group, goal in enumerate(fitted)}  # of its outputs
        self._solved: dict[Hashable, Any] = {}
        self._solving = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.predictor,), {"_solved": self._solved}

    def chance(self, observations: tuple[int, ...], within: int | None) -> Question:
        """Of any of these sorted observations, within so many steps or before the end."""
        return self._once(
            ("chance", observations, within), lambda: self._chance(observations, within)
        )

    def steps_left(self) -> Question:
        return self._once("steps", self._steps_left)

    def answer(
        self,
        questions: Sequence[Question],
        states: np.ndarray,
        silence: np.ndarray | None = None,
    ) -> list[np.ndarray]:
        """Each question's value for each state, after no event has come for its `silence`."""
        if len(states) > (step := self.predictor.states_at_once):
            parts = (
                self.answer(
                    questions, states[at:][:step], None if silence is None else silence[at:][:step]
                )
                for at in range(0, len(states), step)
            )
            return list(map(np.concatenate, zip(*parts, strict=True)))
        situation = self.predictor.situation(states)
        following = situation.next if silence is None else after_silence(situation, silence)
        return [question(situation, following) for question in questions]

    def reach(
        self,
        state: np.ndarray,
        observations: tuple[int, ...],
        within: int | None,
        action: int | None = None,
        silence: float = 0.0,
        precise: bool = False,
    ) -> float:
        """For one state, whose next step may be given an action."""
        if precise and not self._linear:
            goal, plan = (
                Goal(self.predictor.codes, observations),
                [] if action is None else [action],
            )
            return particles.reach(self.predictor, state, goal, within, plan, silence)
        if action is not None:
            return self._reach_after(state, observations, within, action, silence)
        quiet = np.array([silence]) if silence else None
        return float(self.answer([self.chance(observations, within)], state[None], quiet)[0][0])

    def reach_in_time(
        self,
        state: np.ndarray,
        observations: tuple[int, ...],
        duration: float,
        silence: float = 0.0,
    ) -> float:
        """Particles say how soon a target comes, if it does; whether it does is as in `reach`."""
        predictor, goals = self.predictor, self._singles(observations)
        soon, ever = np.array(
            [particles.reach_in_time(predictor, state, goal, duration, silence) for goal in goals]
        ).T
        situation = predictor.situation(state[None])
        following = after_silence(situation, np.array([silence]))
        if predictor.codes.has_end:
            fitted = np.hstack([each(situation, following) for each in self._values(goals, None)])
            soon = fitted[0] * np.minimum(soon / np.maximum(ever, 1e-300), 1)
        if len(goals) == 1:
            return float(soon[0])
        return float(self._union(goals)(situation, following, soon[None])[0])

    def ahead(
        self, state: np.ndarray, steps: int, plan: Sequence[int] = (), silence: float = 0.0
    ) -> Iterator[tuple[np.ndarray, float]]:
        """As `particles.ahead`."""
        if self._linear and not (plan or silence):
            return iter([(linear.ahead(self._linear, self.predictor.codes, state, steps), 1.0)])
        return particles.ahead(self.predictor, state, steps, plan, silence)

    def sample(
        self, state: np.ndarray, count: int, longest: int, random: np.random.Generator
    ) -> Episodes:
        """So many random futures, each cut off at `longest` events."""
        owners, outcomes = [np.zeros(0, np.int64)], [np.zeros(0, np.int32)]
        fields = []
        for first in range(0, count, self.predictor.states_at_once):
            states = np.tile(state, (min(self.predictor.states_at_once, count - first), 1))
            for step in islice(particles.draw(self.predictor, states, random, whole=True), longest):
                owners.append(step.futures + first)
                outcomes.append(step.outcomes)
                fields += [step.fields] if step.fields else []
        futures, drawn = np.concatenate(owners), np.concatenate(outcomes)
        is_event = drawn != self.predictor.codes.end
        symbols = drawn[is_event][order := np.argsort(futures[is_event], kind="stable")]
        names = list(fields[0]) if fields else []
        events = {name: np.concatenate([each[name] for each in fields])[order] for name in names}
        episodes = Episodes.whole(
            symbols, offsets_of(np.bincount(futures[is_event], minlength=count))
        )
        ended = np.bincount(futures[~is_event], minlength=count) > 0
        return replace(episodes, ended=ended, events=events)

    def drawn(self, positions: int, longest: int) -> Episodes:
        """Whole episodes with at least so many positions in all, and always the same ones."""
        start, random = self.predictor.start()[0], np.random.default_rng(0)
        episodes = self.sample(start, FIRST_DRAWN, longest, random)
        while (done := episodes.position_offsets[-1]) < positions:
            more = self.sample(
                start, len(episodes) * (positions - done) // done + 1, longest, random
            )
            episodes = Episodes.concatenate([episodes, more])
        return episodes

    def _reach_after(
        self,
        state: np.ndarray,
        observations: tuple[int, ...],
        within: int | None,
        action: int,
        silence: float,
    ) -> float:
        predictor, goal = self.predictor, Goal(self.predictor.codes, observations)
        following = next(particles.follow(predictor, state, goal.allowed, [action], silence)).next
        flows, at_once = following.total(np.ones(1))[:-1], following.prob(goal.outcomes).sum()
        symbols, weights = particles.thinned(flows * goal.allowed, FIRST_OBSERVATIONS)
        if within == 1 or not len(symbols):
            return float(at_once)
        states = np.tile(state, (len(symbols), 1))
        events, random = Events(symbols.astype(np.int32)), np.random.default_rng(0)
        predictor.advance(states, predictor.with_drawn_fields(states, events, random), shown=False)
        later = self.answer([self.chance(observations, within and within - 1)], states)[0]
        return float(at_once + weights @ later)

    def _chance(self, observations: tuple[int, ...], within: int | None) -> Question:
        goal = Goal(self.predictor.codes, observations)
        if self._linear:
            return linear.LinearValues.of(self._linear, goal, within, self._is_raw)
        if within == 1:
            return _AtOnce(goal)
        goals = self._singles(observations)
        values = self._values(goals, within)
        return _Single(values[0]) if len(goals) == 1 else _Any(goal, values, self._union(goals))

    def _steps_left(self) -> Question:
        end = Goal(self.predictor.codes)
        if self._linear:
            return linear.LinearValues.of(self._linear, end, None, self._is_raw)
        return _Single(self._values([end], None)[0])

    def _singles(self, observations: tuple[int, ...]) -> list[Goal]:
        """Those that the solve fitted, and then the others."""
        goals = [Goal(self.predictor.codes, (each,)) for each in observations]
        common = [goal for goal in goals if goal in self._fitted_goals]
        rare = [goal for goal in goals if goal not in self._fitted_goals]
        if len(rare) > MOST_FITTED_APART:
            rare = [Goal(self.predictor.codes, tuple(goal.observations[0] for goal in rare))]
        return common + rare

    def _values(self, goals: list[Goal], within: int | None) -> list[Values]:
        """Whose columns, side by side, are the goals' in order. Fitted goals must come first."""

        def solve() -> list[Values]:
            predictor, fitted, found = self.predictor, self._fitted_goals, []
            if common := [goal for goal in goals if goal in fitted]:
                assert predictor.outcomes
                groups = [fitted[goal] for goal in common]
                network = outputs_for(predictor.outcomes.network, groups, self._edges)
                prior, tail = (
                    Prior.of(predictor, common, self._edges, within),
                    predictor.outcomes.tail,
                )
                has_tail = common[-1].is_end and tail.size
                found.append(Values(common, prior, network, tail=tail if has_tail else None))
            return found + [self._drawn(goal, within) for goal in goals[len(common) :]]

        return self._once(("values", tuple(goals), within), solve)

    def _drawn(self, goal: Goal, within: int | None) -> Values:
        values = self._once(goal, lambda: fitted_to_draws(self.predictor, goal, drawn_edges()))
        if within is None:
            return values
        return replace(values, prior=Prior.of(self.predictor, [goal], drawn_edges(), within))

    def _union(self, goals: list[Goal]) -> Union:
        return Union.of(self._once("futures", self._futures), goals)

    def _futures(self) -> Futures:
        predictor, codes = self.predictor, self.predictor.codes
        within = None if codes.has_end else DESCRIBING_STEPS
        if self._fitted_goals:
            return Futures.drawn(predictor, self._values(list(self._fitted_goals), within)[0])
        count = min(DESCRIBING_GOALS, codes.stride - 1, most_goals(predictor))
        goals = [*(Goal(codes, (each,)) for each in range(count)), Goal(codes)]
        prior = Prior.of(predictor, goals, drawn_edges(), within)
        return Futures.drawn(predictor, Values(goals, prior, None))

    def _once(self, key: Hashable, solve: Callable[[], Solved]) -> Solved:
        if (found := self._solved.get(key)) is None:
            with self._solving:  # so that requests for one new target wait for one solve
                if (found := self._solved.get(key)) is None:
                    found = solve()
                    self._solved = dict([*self._solved.items(), (key, found)][-KEPT:])
        return found


def goals_of(predictor: Predictor, observations: np.ndarray) -> list[Goal]:
    """Those of the outcomes' head, in the order of its outputs."""
    codes = predictor.codes
    return [Goal(codes, (each,)) for each in observations.tolist()] + [Goal(codes)] * codes.has_end


def most_goals(predictor: Predictor) -> int:
    """Without a refined member the prior has a row for each symbol, so there is room for fewer."""
    rows = 1 if predictor.symbols.approximate else predictor.codes.n_outcomes
    return MOST_TABLE_CELLS // (rows * 2 * (len(drawn_edges()) + 2))


@dataclass(frozen=True)
class _AtOnce:
    goal: Goal

    def __call__(self, situation: Situation, following: Next) -> np.ndarray:
        return following.prob(self.goal.outcomes).sum(axis=1)


@dataclass(frozen=True)
class _Single:
    values: Values

    def __call__(self, situation: Situation, following: Next) -> np.ndarray:
        return self.values(situation, following)[:, 0]


@dataclass(frozen=True)
class _Any:
    goal: Goal
    values: list[Values]
    union: Union

    def __call__(self, situation: Situation, following: Next) -> np.ndarray:
        each = np.hstack([values(situation, following) for values in self.values])
        at_once = following.prob(self.goal.outcomes).sum(axis=1)
        return np.maximum(self.union(situation, following, each), at_once)
