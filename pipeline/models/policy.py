"""Which action to take: a policy, planned on what a model learnt of actions and rewards."""

import logging
from collections.abc import Callable, Iterable
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from spectrail.errors import InputError
from spectrail.records import from_stored
from spectrail.solver.control.dynamics import (
    DISCOUNT,
    ENOUGH,
    NOTABLE_SHARE,
    Dynamics,
    Plans,
)

if TYPE_CHECKING:
    from spectrail.solver.core.contracts import Packed

logger = logging.getLogger("spectrail")

HIGHEST_DISCOUNT = 0.9999


class Policy:
    """Get one from `SequenceModel.plan`; threads may share it.

    A history is a list of (action, observation) pairs, and holds no rewards. `value` is the
    discounted return that the model expects of this policy from the start of an episode, and
    `logged_value` that of the policy in the log.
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
        self._dynamics = dynamics = from_stored(Dynamics, control.arrays)
        if discount == DISCOUNT:
            self._plans = from_stored(Plans, control.arrays, "plan_")
        else:
            from spectrail.solver.control.iterate import make_plans

            self._plans = make_plans(dynamics, discount)
        self.value = float(self._values(*dynamics.first())[0].max())
        self.logged_value = dynamics.logged_value(discount)
        _warn_of_narrow_log(dynamics)

    def __repr__(self) -> str:
        return f"<Policy: value {self.value:.4g}, logged value {self.logged_value:.4g}>"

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
            "values": self._named(values, allowed),
            "value": self.value,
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

    def _values(self, situation: int, belief: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With minus infinity for what is not allowed, and then which actions are."""
        allowed = self._dynamics.allowed(situation, belief)
        return np.where(allowed, self._plans.values(situation, belief), -np.inf), allowed

    def _named(self, values: np.ndarray, allowed: np.ndarray) -> dict[Any, float]:
        floor = min(min(self._dynamics.worst[0], 0) / (1 - self.discount), values[allowed].min())
        order = np.argsort(-values[:-2], kind="stable").tolist()
        return {self._actions[action]: float(max(values[action], floor)) for action in order}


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
        return self._policy._named(*self._weighed())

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
