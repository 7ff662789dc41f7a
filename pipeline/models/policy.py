"""Which action to take: a policy, planned on what a model learnt of actions and rewards."""

import copy
import logging
from collections.abc import Callable, Iterable, Iterator
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from spectrail.errors import InputError
from spectrail.flags import with_checked_methods
from spectrail.solver.control.dynamics import DISCOUNT, ENOUGH, NOTABLE_SHARE, Dynamics
from spectrail.solver.control.planned import Control

if TYPE_CHECKING:
    from spectrail.solver.core.contracts import Packed

logger = logging.getLogger("spectrail")

HIGHEST_DISCOUNT = 0.9999  # nearer to one, the values' single precision cannot rank actions


class Decision(NamedTuple):
    """What a policy makes of one logged step, before seeing it."""

    step: int
    belief: np.ndarray  # over all the hidden states
    action: Any
    value: float


@with_checked_methods
class Policy:
    """Get one from `SequenceModel.plan`; threads may share it.

    A history is a list of (action, observation) pairs, and holds no rewards. `value` is this
    policy's discounted return from the start of an episode, estimated on held-out episodes, and
    `value_error` its standard error. That is None if none were held out, and `value` is then the
    model's own, which leans high. `logged_value` is the return of the policy in the log.
    """

    def __init__(
        self,
        control: "Packed",
        discount: float,
        actions: list[Any],
        codes: Callable[[Iterable[Any], bool], list[int]],
    ) -> None:
        self.discount = discount
        self._actions, self._codes = [*actions, None, None], codes
        stored = Control.unpack(control)
        self._dynamics, self._planned = stored.dynamics, stored.planned
        if discount != DISCOUNT:
            from spectrail.solver.control.evaluate import plan

            self._planned = plan(stored.dynamics, stored.cells, discount)
        self._follow_planner(self._planned.chosen)
        self.logged_value = stored.dynamics.logged_value(discount)
        _warn_of_narrow_log(stored.dynamics)

    def __repr__(self) -> str:
        error = "" if self.value_error is None else f" ± {self.value_error:.2g}"
        return f"<Policy: value {self.value:.4g}{error}, logged value {self.logged_value:.4g}>"

    def planned_by(self, planner: str) -> "Policy":
        """The policy of "value iteration" or of "fitted Q", even if the test chose the other."""
        if planner not in (names := list(self._planned.estimates)):
            raise InputError(f"This model's planners are {' and '.join(names)}, not {planner!r}.")
        policy = copy.copy(self)
        policy._follow_planner(planner)
        return policy

    def act(self, history: Iterable[Any] = ()) -> Any:
        """The best action that the log supports. None if the log only ever waits there."""
        return self.track(history).act()

    def values(self, history: Iterable[Any] = ()) -> dict[Any, float]:
        """Each action's discounted return if this policy then takes over, best first.

        One that the log does not support there gets the worst case: the lowest reward for ever.
        """
        return self.track(history).values()

    def describe(self, history: Iterable[Any] = ()) -> dict[str, Any]:
        """What `spectrail plan --json` prints."""
        tracker = self.track(history)
        values, allowed = tracker._weighed()
        best = values.argmax()
        return {
            "action": self._actions[best],
            "values": self._named(values),
            "value": self.value,
            "value_error": self.value_error,
            "planner": self.planner,
            "logged_value": self.logged_value,
            "discount": self.discount,
            "tried": tracker._tried(best),
            "unsupported": [self._actions[a] for a in np.flatnonzero(~allowed[:-2]).tolist()],
        }

    def track(self, history: Iterable[Any] = ()) -> "PolicyTracker":
        """A tracker for a live episode, at its start or after `history`."""
        tracker = PolicyTracker(self)
        for code in self._codes(history, True):
            tracker._follow(code)
        return tracker

    def decisions(self, codes: list[int]) -> Iterator[Decision]:
        """Along one episode of the store's sample, which is in the model's codes."""
        dynamics, tracker = self._dynamics, PolicyTracker(self)
        for step, code in enumerate(codes):
            if step or not dynamics.looks_first:
                (situation, belief), whole = tracker._state, np.zeros(len(dynamics.going_on))
                whole[dynamics.states_of[situation]] = belief
                values = self._values(situation, belief)[0]
                best = values.argmax()
                yield Decision(step, whole, self._actions[best], self._corrected(values[best]))
            tracker._follow(code)

    def _follow_planner(self, name: str) -> None:
        self.planner, self._planner = name, self._planned.planner(name)
        self.value, self.value_error = self._planned.estimates[name]
        self._claimed = float(self._values(*self._dynamics.first())[0].max())

    def _values(self, situation: int, belief: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The planner's, with minus infinity for what is not allowed; and which actions are."""
        allowed = self._dynamics.allowed(situation, belief)
        return np.where(allowed, self._planner.values(situation, belief), -np.inf), allowed

    def _corrected(self, value: float) -> float:
        """A planner's value, less what the held-out episodes took off its value of the start."""
        lowest = min(self._dynamics.worst[0], 0) / (1 - self.discount)
        return float(max(float(value) - self._claimed + self.value, min(lowest, self.value)))

    def _named(self, values: np.ndarray) -> dict[Any, float]:
        order = np.argsort(-values[:-2], kind="stable").tolist()
        return {self._actions[action]: self._corrected(values[action]) for action in order}


@with_checked_methods
class PolicyTracker:
    """One episode under a policy, updated a step at a time. Get one from `Policy.track`."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._state, self._events = policy, policy._dynamics.first(), 0
        self._is_new = False  # the log never had the last pair
        self._has_warned = False

    @property
    def events(self) -> int:
        """How many pairs it has followed."""
        return self._events

    def update(self, event: Any) -> None:
        """Follow one more (action, observation) pair. The action need not be the policy's."""
        self._follow(*self._policy._codes([event], self._events == 0))

    def act(self) -> Any:
        """As `Policy.act`, after the pairs so far."""
        return self._policy._actions[self._weighed()[0].argmax()]

    def values(self) -> dict[Any, float]:
        """As `Policy.values`, after the pairs so far."""
        return self._policy._named(self._weighed()[0])

    def _follow(self, code: int) -> None:
        dynamics = self._policy._dynamics
        action, logged = divmod(code, len(dynamics.seen_as))
        if dynamics.looks_first and not self._events:
            action = dynamics.none + 1
        pair = action, int(dynamics.seen_as[logged])
        self._state, self._is_new = dynamics.advance(*self._state, *pair), not dynamics.has(*pair)
        self._events += 1

    def _weighed(self) -> tuple[np.ndarray, np.ndarray]:
        """`Policy._values`, with one warning an episode if the log does not reach this far."""
        values, allowed = self._policy._values(*self._state)
        if not self._has_warned and self._tried(values.argmax()) < ENOUGH:
            self._has_warned = True
            logger.warning(
                "The log hardly ever tried any action in this situation, so the choice is a guess."
            )
        return values, allowed

    def _tried(self, action: Any) -> int:
        tried = self._policy._dynamics.situation_tried[self._state[0], action]
        return 0 if self._is_new else int(tried)


def checked_discount(discount: Any) -> float:
    is_number = isinstance(discount, Real) and not isinstance(discount, bool)
    if not is_number or not 0 <= float(discount) <= HIGHEST_DISCOUNT:
        raise InputError(
            f"The discount must be a number from 0 to {HIGHEST_DISCOUNT}, not {discount!r}. A "
            "reward T steps on counts for the discount to the power T."
        )
    return float(discount)


def _warn_of_narrow_log(dynamics: Dynamics) -> None:
    tried, none = dynamics.situation_tried, dynamics.none
    steps = dynamics.situation_steps + 1e-9
    choices = dynamics.supported[:, :none].sum(axis=1)
    if none > 1 and (share := steps[choices == 1].sum() / steps.sum()) >= NOTABLE_SHARE:
        logger.warning(
            "At %.0f%% of its steps the log hardly ever tried a second action, so there the policy "
            "can only repeat it. To learn whether others are better, log some random choices.",
            100 * share,
        )
    is_thin = tried[:, :none].max(axis=1, initial=0) < ENOUGH
    if (share := steps[is_thin & (choices > 0)].sum() / steps.sum()) >= NOTABLE_SHARE:
        logger.warning(
            "%.0f%% of the log's steps are in situations where it hardly ever tried any action, "
            "so the policy and its value are guesses there. Log more, or lower --max-symbols.",
            100 * share,
        )
    counts = dynamics.tried[: none + 1].sum(axis=1)
    if (share := counts[none] / max(counts.sum(), 1)) >= NOTABLE_SHARE:
        logger.warning(
            "%.0f%% of the log's steps have no action. The policy always takes one where it can; "
            "if doing nothing is a choice, give it a name in the log.",
            100 * share,
        )
