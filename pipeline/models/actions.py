"""Controlled systems: what is observed if an action is chosen, whatever the logging policy was.

The predictor learns (action, observation) pairs. Dividing by the action's own probability
removes the policy, provided that the policy saw only the logged past.
"""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from spectrail.solver.predict.old.horizon import thin

if TYPE_CHECKING:
    from spectrail.data.symbols.event_coder import EventCoder
    from spectrail.solver.predict.old.predictor import SequencePredictor

logger = logging.getLogger("spectrail")

BRANCHES = 2000  # the pasts that a rollout follows; it is exact until there are more
TINY = 1e-100
HARDLY_TRIED = 0.02  # an action's share of a situation; less where there are many actions


def over_observations(joint: np.ndarray, stride: int) -> np.ndarray:
    """The next observation, then the end, if actions are taken as in the log."""
    if len(joint) == stride + 1:
        return joint
    return np.append(joint[:-1].reshape(-1, stride).sum(axis=0), joint[-1])


def given_action(joint: np.ndarray, stride: int, action: int) -> tuple[np.ndarray, float]:
    """The next observation, then the end, after this action; and how often the log took it.

    An episode ends before an action is taken, so the action leaves that chance alone.
    """
    joint = np.maximum(joint, TINY)  # the paper's estimates can be zero or negative
    block = joint[action * stride : (action + 1) * stride]
    mass, going_on = block.sum(), joint[:-1].sum()
    return np.append(block * (going_on / mass), joint[-1]), float(mass / going_on)


def warn_if_untried(coder: "EventCoder", action: int, share: float, step: int = 1) -> None:
    assert coder.actions is not None
    # Code `size` is no action at all, or one that was warned of when it was coded.
    if action < coder.actions.size and share < min(HARDLY_TRIED, 0.1 / coder.actions.size):
        logger.warning(
            "The log hardly ever tried the action %r in this situation (%s%.2g%% of the time), "
            "so what follows it is a guess.",
            coder.actions.value_of(action),
            f"step {step}: " if step > 1 else "",
            100 * share,
        )


def roll_out(
    predictor: "SequencePredictor", coder: "EventCoder", state: np.ndarray, plan: Sequence[int]
) -> list[np.ndarray]:
    """The distribution of the observation after each action of the plan; the end is cumulative."""
    stride = coder.stride
    states, weights, ended = [state], np.ones(1), 0.0
    steps = []
    for step, action in enumerate(plan, start=1):
        outcomes = [given_action(predictor.distribution(s), stride, action) for s in states]
        branches = weights[:, None] * np.array([chances for chances, _ in outcomes])
        ended += branches[:, -1].sum()
        steps.append(np.append(branches[:, :-1].sum(axis=0), ended))
        # The harmonic mean is small if any likely branch lacks the action.
        rarity = np.average([1 / share for _, share in outcomes], weights=weights)
        warn_if_untried(coder, action, 1 / rarity, step)
        if step < len(plan):
            kept, weights = thin(branches[:, :-1].ravel(), BRANCHES)
            states = [
                predictor.advance(states[branch // stride], action * stride + branch % stride)
                for branch in kept.tolist()
            ]
    return steps
