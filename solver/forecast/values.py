"""Fitted values: a goal's chance, or the steps left, at the cost of one small network.

The next step is taken exactly. What follows it is the time T at which the goal is first met, which
falls into a few *ranges* of steps, or never comes. A linear system near the model gives each range
a mass, and a network corrects those masses:

    share = softmax(trust * ln mass + shifts)        trust and shifts = network(inputs)
    chance within w = P(T = 1) + P(still open) Σ_k share_k P_linear(T ≤ w | range k)
    steps left = P(no end) Σ_k share_k E_linear(T - 1 | range k)

So a chance never falls as w grows, and with nothing learnt the linear system's answer stands. For
the common symbols and the end, the solve fits the network to real episodes, which also say how long
the longest lives last. For the rest, `drawn.py` fits one to the model's own.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from spectrail.jit import REORDER, kernel
from spectrail.solver.core.contracts import Mapper
from spectrail.solver.core.network import UNAVAILABLE, Network, below_best, softmax_into
from spectrail.solver.forecast.goal import Goal
from spectrail.solver.forecast.linear import FirstPassage
from spectrail.solver.predict.members.chains import FOR_EVER
from spectrail.solver.predict.next import Next
from spectrail.solver.predict.predictor import Predictor, Situation
from spectrail.solver.predict.summary import STEPS
from spectrail.solver.predict.symbols import Linear

RANGES = 10  # of steps, beside the endless one and never; each is under twice the last up to 1,000
LEAST_MASS = 1e-8  # of a range, which the network can still raise to certainty
FULL_TRUST = 3.0  # the logit of the trust at which a network starts; it can rise by only 5%
CLOSED = 255  # as a label: the goal was met at the next step, or there was none
_NONE = np.float32(UNAVAILABLE)


def edges_for(longest: float) -> np.ndarray:
    """The last step of each range, growing by equal ratios from step 2."""
    return np.unique(np.geomspace(2, max(longest, 4), RANGES).round()).astype(np.int64)


@dataclass(frozen=True)
class Prior:
    """The linear system's masses for some goals, and what each range is worth."""

    predictor: Predictor
    # (hidden states, goals * 2 * options). An option is a range or never. Each goal has its
    # options' masses, and then their masses times their worth.
    table: np.ndarray
    shape: tuple[int, int, int]

    @classmethod
    def of(
        cls,
        predictor: Predictor,
        goals: Sequence[Goal],
        edges: np.ndarray,
        within: int | None,
        each: Mapper = map,
    ) -> "Prior":
        """`within` does not apply to the end, whose worth is the events before it."""
        linear, kept = predictor.symbols.approximate, None
        if linear is None:  # the bigram's longer contexts predict as their last symbols do
            linear, kept = Linear(predictor.bigram, 0, 1), predictor.codes.start + 2
        tables = list(each(lambda goal: _table(linear, kept, goal, edges, within), goals))
        return cls(
            predictor, np.ascontiguousarray(np.hstack(tables)), (len(goals), 2, len(edges) + 2)
        )

    def __call__(self, states: np.ndarray) -> np.ndarray:
        """(states, goals, 2, options)"""
        symbols = self.predictor.symbols
        if linear := symbols.approximate:
            found = linear.member.expected(states, linear.column, self.table)
        else:
            found = self.table[1 + symbols.last_codes(states)]
        return found.reshape(len(states), *self.shape)

    def masses_only(self) -> "Prior":
        """In single precision and without the values, which is all that a fit needs."""
        masses = self.table.reshape(-1, *self.shape)[:, :, :1]
        return Prior(self.predictor, masses.reshape(len(masses), -1).astype("f4"), masses.shape[1:])


@dataclass(frozen=True)
class Values:
    """For some goals, each one's chance within a horizon; for the end, the steps left."""

    goals: Sequence[Goal]
    prior: Prior
    network: Network | None  # its outputs are each goal's shifts and then its trust, in turn
    inputs: Callable[[Situation], np.ndarray] | None = None  # else the summary's features
    tail: np.ndarray | None = None  # as in `Outcomes`, where the last goal is the end

    def __call__(self, situation: Situation, following: Next) -> np.ndarray:
        """(states, goals). `following` is the next step: the situation's, or after a silence."""
        prior = self.prior(situation.states)
        if self.tail is not None:
            ages = self.prior.predictor.summaries(situation.states)[:, STEPS]
            prior[:, -1, 1, -2] = prior[:, -1, 0, -2] * np.interp(ages, *self.tail)
        if self.network:
            outputs = self.network(self.inputs(situation) if self.inputs else situation.features)
        else:
            outputs = np.zeros((len(prior), len(self.goals) * (prior.shape[3] + 1)), np.float32)
        meeting = following.prob(self._outcomes)
        return _values(prior, outputs, meeting, self._owners, following.end.copy())

    @cached_property
    def _outcomes(self) -> np.ndarray:
        return np.concatenate([goal.outcomes * (not goal.is_end) for goal in self.goals])

    @cached_property
    def _owners(self) -> np.ndarray:
        """The goal of each of those outcomes; -1 for the end, which gains nothing by being met."""
        owners = [np.full(len(g.outcomes), -1 if g.is_end else n) for n, g in enumerate(self.goals)]
        return np.concatenate(owners)


def outputs_for(network: Network, groups: Sequence[int], edges: np.ndarray) -> Network:
    """The network with only these goals' outputs."""
    last = network.layers[-1]
    by_goal = last.reshape(len(last), -1, len(edges) + 3)
    return network.with_last_layer(by_goal[:, list(groups)].reshape(len(last), -1)).pruned()


@dataclass(frozen=True)
class Passages:
    """Examples of when goals were met in real episodes.

        loss = -Σ_goals weight ln Σ share_k, over the options k that agree with what was seen

    An episode that was cut off rules out only the early ranges, as in survival analysis.
    """

    inputs: np.ndarray
    priors: np.ndarray  # float32 (examples, goals, options): the logarithms of the masses
    seen: np.ndarray  # uint8 (examples, goals, 2): the first such option and the last; or CLOSED
    weights: np.ndarray  # (examples,)
    goal_weights: np.ndarray  # (goals,)
    offsets: np.ndarray  # float32 (examples, the first outputs): they undo an uneven sampling

    @property
    def n_outputs(self) -> int:
        return self.priors.shape[1] * (self.priors.shape[2] + 1)

    def losses(self, outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.losses_by_goal(outputs, rows) @ self.goal_weights

    def losses_by_goal(self, outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The examples become the last axis, so that the loops over them work on whole vectors."""
        outputs[:, : self.offsets.shape[1]] += self.offsets.take(rows, axis=0)
        priors, seen, logits = (
            _transposed(each.reshape(len(rows), -1)).reshape(len(self.goal_weights), -1, len(rows))
            for each in (self.priors.take(rows, axis=0), self.seen.take(rows, axis=0), outputs)
        )
        trust, slopes = _trust_of(np.exp(-logits[:, -1] - np.float32(FULL_TRUST)))
        _passage_logits(logits, trust, priors)
        weights = self.weights.take(rows).astype(np.float32) * (seen[:, 0] != CLOSED)
        weighed = weights * self.goal_weights[:, None].astype(np.float32)
        chances = _passage_gradient(np.exp(logits, out=logits), slopes, priors, seen, weighed)
        outputs[:] = _transposed(logits.reshape(-1, len(rows)))
        return (-np.log(chances) * weights).T.astype(float)

    def followed_by(self, others: "Passages") -> "Passages":
        names = "inputs", "priors", "seen", "weights", "offsets"
        joined = {n: np.concatenate([getattr(self, n), getattr(others, n)]) for n in names}
        return replace(self, **joined)


@dataclass(frozen=True)
class ExpectedPassages:
    """Examples of one goal, each with an unbiased estimate y of its options' chances.

    loss = -Σ y_k ln share_k
    """

    inputs: np.ndarray
    priors: np.ndarray  # float32 (examples, options)
    estimates: np.ndarray  # (examples, options), times the example's weight

    @property
    def n_outputs(self) -> int:
        return self.priors.shape[1] + 1

    def losses(self, outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return _expected_losses(outputs, rows, self.priors, self.estimates)


def log_priors(masses: np.ndarray) -> np.ndarray:
    """float32 logarithms of the options' shares, as `_values` takes them."""
    masses = masses.astype(np.float32)
    masses /= np.einsum("...k->...", masses)[..., None]
    return np.log(masses, out=np.full(masses.shape, UNAVAILABLE, np.float32), where=masses > 0)


def _table(
    linear: Linear, kept: int | None, goal: Goal, edges: np.ndarray, within: int | None
) -> np.ndarray:
    horizon = FOR_EVER if within is None or goal.is_end else min(within, FOR_EVER)
    passage = FirstPassage.of(linear, goal, np.append(edges, [FOR_EVER, horizon]), kept)
    by_then, by_horizon = passage.chances[:, :-1], passage.chances[:, -1:]
    masses = np.diff(by_then, axis=1, prepend=0).clip(0)
    # The least mass is spread evenly over a range. The endless one is taken to double the last.
    lows, highs = np.append(1, edges), np.append(edges, 2 * edges[-1])
    if goal.is_end:
        never = np.zeros(len(masses))
        values, evenly = np.diff(passage.steps[:, :-1], axis=1, prepend=0), (lows + highs - 1) / 2
    else:
        never = np.maximum(passage.open - by_then[:, -1], 0) + LEAST_MASS
        values = np.diff(np.minimum(by_then, by_horizon), axis=1, prepend=0)
        evenly = np.clip((horizon - lows) / (highs - lows), 0, 1)
    parts = masses + LEAST_MASS, never, values.clip(0) + LEAST_MASS * evenly, 0 * never
    return np.column_stack(parts)


@kernel()
def _trust_of(odds_against: Any) -> tuple[Any, Any]:
    """A logistic curve that is one at an output of zero, and its slope.

    It takes exp(-output - FULL_TRUST), as a number or as an array.
    """
    one = np.float32(1)
    share = one / (one + odds_against)
    trust = share * np.float32(1 + math.exp(-FULL_TRUST))
    return trust, trust * (one - share)


@kernel(forceinline=True)
def _shares(
    outputs: np.ndarray, priors: np.ndarray, logits: np.ndarray, shares: np.ndarray
) -> np.float32:
    """Fill in one goal's shares, and give the slope of its trust in the last output."""
    trust, slope = _trust_of(math.exp(np.float32(-outputs[len(priors)] - FULL_TRUST)))
    for option in range(len(priors)):
        is_possible = priors[option] > UNAVAILABLE
        logits[option] = trust * priors[option] + outputs[option] if is_possible else UNAVAILABLE
    softmax_into(logits, shares)
    return slope


@kernel()
def _values(
    prior: np.ndarray, outputs: np.ndarray, meeting: np.ndarray, owners: np.ndarray, end: np.ndarray
) -> np.ndarray:
    count, goals, _, options = prior.shape
    values, (priors, logits, shares) = np.zeros((count, goals)), np.empty((3, options))
    for row in range(count):
        for outcome, goal in enumerate(owners):
            if goal >= 0:
                values[row, goal] += meeting[row, outcome]
        for goal in range(goals):
            total, later = prior[row, goal, 0].sum(), 0.0
            for option in range(options):
                mass = prior[row, goal, 0, option]
                priors[option] = math.log(np.float32(mass / total)) if mass > 0 else UNAVAILABLE
            _shares(outputs[row, goal * (options + 1) :], priors, logits, shares)
            for option in range(options):
                mass = prior[row, goal, 0, option]
                if mass > 0:
                    later += shares[option] * prior[row, goal, 1, option] / mass
            values[row, goal] += max(1 - values[row, goal] - end[row], 0.0) * later
    return values


@kernel()
def _transposed(matrix: np.ndarray) -> np.ndarray:
    """Eight rows at a time, which is several times as quick as NumPy's copy."""
    height, width = np.uint64(len(matrix)), np.uint64(matrix.shape[1])
    result, whole = np.empty(matrix.shape[::-1], matrix.dtype), height - height % np.uint64(8)
    for first in range(np.uint64(0), whole, np.uint64(8)):
        for column in range(width):
            for row in range(np.uint64(8)):
                result[column, first + row] = matrix[first + row, column]
    for row in range(whole, height):
        for column in range(width):
            result[column, row] = matrix[row, column]
    return result


@kernel(fastmath=REORDER)
def _passage_logits(logits: np.ndarray, trust: np.ndarray, priors: np.ndarray) -> None:
    """As `_shares`, in place and up to the exponential, on (goals, outputs, examples)."""
    goals, options, count = priors.shape
    best = np.empty(count, np.float32)
    for goal in range(goals):
        best[:], logits[goal, options] = -np.inf, 0
        for option in range(options):
            own, prior, trusted = logits[goal, option], priors[goal, option], trust[goal]
            for at in range(np.uint64(count)):
                logit = trusted[at] * prior[at] + own[at]
                own[at] = logit if prior[at] > _NONE else _NONE
                best[at] = max(best[at], own[at])
        for option in range(options):
            own = logits[goal, option]
            for at in range(np.uint64(count)):
                own[at] = below_best(own[at], best[at])


@kernel(fastmath=REORDER)
def _passage_gradient(
    odds: np.ndarray, slopes: np.ndarray, priors: np.ndarray, seen: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Turns the odds into the gradient. Gives the (goals, examples) chances of what was seen."""
    goals, options, count = priors.shape
    chances = np.empty((goals, count), np.float32)
    for goal in range(goals):
        total, agreeing = np.zeros(count, np.float32), np.full(count, 1e-30, np.float32)
        low, high, weight, slope = seen[goal, 0], seen[goal, 1], weights[goal], slopes[goal]
        for option in range(options):
            own, number = odds[goal, option], np.uint8(option)
            for at in range(np.uint64(count)):
                total[at] += own[at]
                agreeing[at] += own[at] * np.float32((low[at] <= number) & (number <= high[at]))
        chances[goal] = agreeing / total
        of_all, of_seen, of_trust = weight / total, weight / agreeing, np.zeros(count, np.float32)
        for option in range(options):
            own, prior, number = odds[goal, option], priors[goal, option], np.uint8(option)
            for at in range(np.uint64(count)):
                agrees = np.float32((low[at] <= number) & (number <= high[at]))
                own[at] *= of_all[at] - agrees * of_seen[at]
                of_trust[at] += own[at] * prior[at]
        odds[goal, options] = of_trust * slope
    return chances


@kernel()
def _expected_losses(
    outputs: np.ndarray, rows: np.ndarray, priors: np.ndarray, estimates: np.ndarray
) -> np.ndarray:
    options = priors.shape[1]
    losses, (logits, shares) = np.zeros(len(rows)), np.empty((2, options))
    for at, row in enumerate(rows):
        slope, of_trust = _shares(outputs[at], priors[row], logits, shares), 0.0
        total = estimates[row].sum()
        for option in range(options):
            outputs[at, option] = total * shares[option] - estimates[row, option]
            if shares[option] > 0:
                of_trust += outputs[at, option] * priors[row, option]
                losses[at] -= estimates[row, option] * math.log(shares[option])
        outputs[at, options] = of_trust * slope
    return losses
