"""The far future of a model with times or attributes, by drawn paths.

Each step's flows are exact, and only the paths that go on are drawn: evenly spaced, not at random,
so that a question always gets the same answer.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from spectrail.solver.covariates.memory import NOW, STEPS
from spectrail.solver.predict.old.horizon import thin

PATHS = 600
CHANCES = 1_500_000  # at one step; a large vocabulary gets fewer paths
LEAST_MASS = 1e-3
MOST_STEPS = 400  # after these, the mass is taken to drain at the rate that it has reached
_GOLDEN, _SILVER = (5**0.5 - 1) / 2, 2**0.5 - 1


class Front(NamedTuple):
    """Some states, about to take a step."""

    states: np.ndarray
    chances: np.ndarray  # (states, V + 2)
    situation: Any  # for the model of gaps, if gaps are drawn

    @classmethod
    def of(cls, predictor: Any, states: np.ndarray, timed: bool) -> "Front":
        memories = states[:, predictor.own :]
        chances, situation = predictor.base.distributions(states[:, : predictor.own]), None
        if timed:
            outlook = predictor.outlook(chances) if predictor.has_outlook else None
            situation = predictor.situation(memories, outlook)
        chances = predictor.tilted(chances, memories)
        if predictor.open_ends:
            chances[:, -1] = 0
            chances /= chances.sum(axis=1, keepdims=True)
        return cls(states, chances, situation)

    def gap_chances(self, predictor: Any, rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
        memories = self.states[rows, predictor.own :]
        chances = predictor.gap_chances(memories, self.situation[rows], codes)
        chances[memories[:, STEPS] == 0] = np.arange(chances.shape[1]) == 0  # no gap comes first
        return chances

    def advanced(
        self, predictor: Any, rows: np.ndarray, codes: np.ndarray, draws: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows' states after these symbols, and the gaps at these quantiles."""
        states = self.states[rows]
        if self.situation is None:
            return predictor.advance_each(states, codes), np.zeros(len(rows))
        gaps = predictor.gaps.bins.quantiles(self.gap_chances(predictor, rows, codes), draws)
        return predictor.advance_each(states, codes, states[:, predictor.own + NOW] + gaps), gaps

    def drawn(self, random: np.random.Generator) -> np.ndarray:
        """An outcome for each state."""
        passed = self.chances.cumsum(axis=1)
        return (passed < random.random((len(passed), 1)) * passed[:, -1:]).sum(axis=1)


def draws_gaps(predictor: Any) -> bool:
    """Whether the symbols to come depend on the gaps to come."""
    return bool(predictor.tilt and predictor.tilt.sees_times)


def ahead(predictor: Any, state: np.ndarray, steps: int) -> np.ndarray:
    allowed, ended = np.ones(predictor.n_symbols + 1, bool), 0.0
    for _, flows, _ in islice(_walk(predictor, state, allowed), min(steps, MOST_STEPS)):
        last = flows.sum(axis=0)
        ended, steps = ended + last[-1], steps - 1
    last[:-1] *= (last[:-1].sum() / last.sum()) ** steps
    last[-1] = 0 if predictor.open_ends else max(1 - last[:-1].sum(), ended)
    last[:-1] = np.maximum(last[:-1], 1e-300)
    return last / last.sum()


def reach(
    predictor: Any, state: np.ndarray, codes: np.ndarray, steps: int | None, span: float = np.inf
) -> float:
    allowed = np.ones(predictor.n_symbols + 1, bool)
    allowed[codes] = False
    total, rates = 0.0, []
    walk = _walk(predictor, state, allowed, span < np.inf)
    for front, flows, passed in islice(walk, min(steps or MOST_STEPS, MOST_STEPS)):
        hits, mass = flows[:, codes], flows.sum()
        total += (
            hits.sum() if span == np.inf else _in_time(predictor, front, hits, codes, span - passed)
        )
        rates.append((hits.sum() / mass, flows[:, -1].sum() / mass, passed.mean()))
        if passed.min() > span:
            return min(total, 1.0)
    later = np.array(rates[len(rates) // 2 :])
    hit, end = later[:, :2].mean(axis=0)
    left = np.full(len(flows), np.inf if steps is None else steps - len(rates), float)
    if span < np.inf:
        pace = max((later[-1, 2] - later[0, 2]) / max(len(later) - 1, 1), 1e-300)
        left = np.clip((span - passed) / pace - 1, 0, None)
    drained = 1 - max(1 - hit - end, 0.0) ** left
    going_on = flows[:, :-1] @ allowed
    return float(min(total + going_on @ drained * hit / max(hit + end, 1e-300), 1.0))


def expected_steps(predictor: Any, state: np.ndarray) -> float:
    walk = _walk(predictor, state, np.ones(predictor.n_symbols + 1, bool))
    masses = np.array([(f[:, :-1].sum(), f[:, -1].sum()) for _, f, _ in islice(walk, MOST_STEPS)])
    going_on, ending = masses[len(masses) // 2 :].sum(axis=0)
    return float(masses[:, 0].sum() + masses[-1, 0] * going_on / max(ending, 1e-300))


def times_to_end(
    predictor: Any, states: np.ndarray, most_steps: int, random: np.random.Generator
) -> np.ndarray:
    """For each state, how long one drawn path lasts."""
    spans, hazards, active = np.zeros(len(states)), np.zeros(len(states)), np.arange(len(states))
    for _ in range(most_steps):
        front = Front.of(predictor, states, True)
        codes = front.drawn(random)
        hazards[active] += front.chances[:, -1]
        rows = np.flatnonzero(codes <= predictor.n_symbols)
        if not len(active := active[rows]):
            return spans
        states, gaps = front.advanced(predictor, rows, codes[rows], random.random(len(rows)))
        spans[active] += gaps
    spans[active] *= 1 + random.exponential(size=len(active)) / np.maximum(hazards[active], 1e-6)
    return spans


def _walk(
    predictor: Any, state: np.ndarray, allowed: np.ndarray, timed: bool = False
) -> Iterator[tuple[Front, np.ndarray, np.ndarray]]:
    """At each step: the paths, their flows into each outcome, and the time that each has taken."""
    timed, most = timed or draws_gaps(predictor), min(max(CHANCES // len(allowed), 16), PATHS)
    states, weights, passed, step = state[None].copy(), np.ones(1), np.zeros(1), 0
    if timed and np.isnan(predictor.now(state)):
        states[0, predictor.own + NOW] = 0  # from here on, at least, the gaps are known
    while True:
        front = Front.of(predictor, states, timed)
        flows = weights[:, None] * front.chances
        yield front, flows, passed
        # By symbol, so that an evenly spaced draw keeps each symbol's share.
        onward, step = (flows[:, :-1] * allowed).T.ravel(), step + 1
        if (mass := onward.sum()) < LEAST_MASS:
            return
        count = max(int(most * mass**0.5 * min(30 / step, 1) ** 0.5), 16)
        kept, weights = _evenly(onward, count, step) if timed else thin(onward, count, False)
        codes, rows = np.divmod(kept[weights > 0], len(states))
        draws = (np.arange(len(rows)) * _GOLDEN + step * _SILVER) % 1
        states, gaps = front.advanced(predictor, rows, codes, draws)
        weights, passed = weights[weights > 0], passed[rows] + gaps


def _evenly(weights: np.ndarray, count: int, step: int) -> tuple[np.ndarray, np.ndarray]:
    """A heavy branch is taken many times, since each copy draws its own gap."""
    passed = weights.cumsum()
    marks = (np.arange(count) + (0.5 + step * _GOLDEN) % 1) / count * passed[-1]
    return passed.searchsorted(marks), np.full(count, passed[-1] / count)


def _in_time(
    predictor: Any, front: Front, hits: np.ndarray, codes: np.ndarray, spans: np.ndarray
) -> float:
    """The flow into the targets that comes within each path's span."""
    kept, weights = thin(hits.T.ravel(), PATHS, by_size=False)
    targets, rows = np.divmod(kept, len(hits))
    chances = front.gap_chances(predictor, rows, codes[targets])
    return float(weights @ predictor.gaps.bins.at_most(chances, spans[rows]))
