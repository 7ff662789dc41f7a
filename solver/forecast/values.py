"""Fitted values: a goal's chance, or the steps left, at the cost of one small network.

The next step is taken exactly. What follows it is the time T at which the goal is first met, which
falls into a few *ranges* of steps, or never comes. A linear system near the model gives each range
a mass, and a network corrects those masses:

    share = softmax(trust * ln mass + shifts)        trust and shifts = network(inputs)
    chance within w = P(T = 1) + P(still open) Σ_k share_k P_linear(T ≤ w | range k)
    steps left = P(no end) Σ_k share_k E_linear(T - 1 | range k)

So a chance never falls as w grows, and with nothing learnt the linear system's answer stands. For
the common symbols and the end, the solve fits the network to real episodes. For the rest,
`drawn.py` fits one to the model's own.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spectrail.jit import REORDER, kernel
from spectrail.solver.core.contracts import Mapper
from spectrail.solver.core.network import UNAVAILABLE, Network, below_best, softmax_into
from spectrail.solver.forecast.goal import Goal
from spectrail.solver.forecast.linear import FirstPassage
from spectrail.solver.predict.members.chains import FOR_EVER
from spectrail.solver.predict.next import Next
from spectrail.solver.predict.predictor import Predictor, Situation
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
        """Half the work, for fitting."""
        masses = self.table.reshape(-1, *self.shape)[:, :, :1]
        return Prior(self.predictor, masses.reshape(len(masses), -1).copy(), masses.shape[1:])


@dataclass(frozen=True)
class Values:
    """For some goals, each one's chance within a horizon; for the end, the steps left."""

    goals: Sequence[Goal]
    prior: Prior
    network: Network | None  # its outputs are each goal's shifts and then its trust, in turn
    inputs: Callable[[Situation], np.ndarray] | None = None  # else the summary's features

    def __call__(self, situation: Situation, following: Next) -> np.ndarray:
        """(states, goals). `following` is the next step: the situation's, or after a silence."""
        prior = self.prior(situation.states)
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
        known = self.priors, self.seen, self.weights, self.goal_weights
        outputs[:, : self.offsets.shape[1]] += self.offsets[rows]
        slopes = _passage_logits(outputs, rows, self.priors)
        return _passage_losses(np.exp(outputs, out=outputs), slopes, rows, *known)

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
        worths, evenly = np.diff(passage.steps[:, :-1], axis=1, prepend=0), (lows + highs - 1) / 2
    else:
        never = np.maximum(passage.open - by_then[:, -1], 0) + LEAST_MASS
        worths = np.diff(np.minimum(by_then, by_horizon), axis=1, prepend=0)
        evenly = np.clip((horizon - lows) / (highs - lows), 0, 1)
    parts = masses + LEAST_MASS, never, worths.clip(0) + LEAST_MASS * evenly, 0 * never
    return np.column_stack(parts)


@kernel(forceinline=True)
def _trust(output: np.float32) -> tuple[np.float32, np.float32]:
    """A logistic curve that is one at zero, and its slope."""
    share = 1 / (1 + math.exp(np.float32(-output - FULL_TRUST)))
    trust = share * (1 + math.exp(-FULL_TRUST))
    return np.float32(trust), np.float32(trust * (1 - share))


@kernel(forceinline=True)
def _shares(
    outputs: np.ndarray, priors: np.ndarray, logits: np.ndarray, shares: np.ndarray
) -> np.float32:
    """Fill in one goal's shares, and give the slope of its trust in the last output."""
    trust, slope = _trust(outputs[len(priors)])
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


@kernel(fastmath=REORDER)
def _passage_logits(outputs: np.ndarray, rows: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """As `_shares`, in place and up to the exponential. Gives the (rows, goals) slopes."""
    goals, options = np.uint64(priors.shape[1]), np.uint64(priors.shape[2])
    slopes = np.empty((len(rows), priors.shape[1]), np.float32)
    for at, row in enumerate(rows):
        for goal in range(goals):
            first, best = goal * (options + np.uint64(1)), np.float32(-np.inf)
            trust, slopes[at, goal] = _trust(outputs[at, first + options])
            for option in range(options):
                prior = priors[row, goal, option]
                logit = trust * prior + outputs[at, first + option] if prior > _NONE else _NONE
                outputs[at, first + option], best = logit, logit if logit > best else best
            for option in range(options):
                outputs[at, first + option] = below_best(outputs[at, first + option], best)
            outputs[at, first + options] = 0
    return slopes


@kernel(fastmath=REORDER)
def _passage_losses(
    odds: np.ndarray,
    slopes: np.ndarray,
    rows: np.ndarray,
    priors: np.ndarray,
    seen: np.ndarray,
    weights: np.ndarray,
    goal_weights: np.ndarray,
) -> np.ndarray:
    goals, options = np.uint64(priors.shape[1]), np.uint64(priors.shape[2])
    losses = np.zeros((len(rows), priors.shape[1]))
    for at, row in enumerate(rows):
        for goal in range(goals):
            first, low, high = (
                goal * (options + np.uint64(1)),
                seen[row, goal, 0],
                seen[row, goal, 1],
            )
            weight = np.float32(weights[row] * goal_weights[goal] * (low != CLOSED))
            total, agreeing, of_trust = np.float32(0), np.float32(1e-30), np.float32(0)
            for option in range(options):
                total += odds[at, first + option]
                agreeing += odds[at, first + option] * np.float32(
                    (low <= option) & (option <= high)
                )
            inside, outside = weight / total - weight / agreeing, weight / total
            for option in range(options):
                odds[at, first + option] *= (
                    inside if (low <= option) & (option <= high) else outside
                )
                of_trust += odds[at, first + option] * priors[row, goal, option]
            odds[at, first + options] = of_trust * slopes[at, goal]
            if low != CLOSED:
                losses[at, goal] = weights[row] * math.log(total / agreeing)
    return losses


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
