"""What each action leads to and earns, what the log tried where, and the plans made on that."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spectrail.records import stored_as

DISCOUNT = 0.95  # the plans for this one are stored
ENOUGH = 10  # tries of an action, which put its mean within about a third of a deviation
NOTABLE_SHARE = 0.05  # of the steps; a shortcoming of fewer gets no warning


@stored_as(
    "blocks block_of seen_as pairs start move show going_on reward tried "
    "situation_of situation_tried earned cut cut_in worst"
)
@dataclass(frozen=True)
class Dynamics:
    """A belief covers the states of one block, that of the last observation, given no end yet.

    Actions and observations are numbered as in `Steps`. A *situation* is what was just seen: the
    last observation, the last pair if that was common, or the start. Situations with the same
    block and the same supported actions are one *stage*.
    """

    blocks: np.ndarray  # (blocks + 1,): where each block's states begin
    block_of: np.ndarray  # (observations,)
    seen_as: np.ndarray  # the observation for each of the log's
    pairs: np.ndarray  # (pairs, 2): the (action, observation) that occurred, in order
    start: np.ndarray  # over block 0
    move: np.ndarray  # (actions, states, states): P(next state | action, state)
    show: np.ndarray  # (pairs, widest block): P(observation | action, next state)
    going_on: np.ndarray  # (states,): the chance that an episode does not end there
    reward: np.ndarray  # (actions, states)
    tried: np.ndarray  # (actions, states): expected counts
    situation_of: np.ndarray  # (pairs,); below `observations`, it is the observation
    situation_tried: np.ndarray  # (situations, actions); the last is the start
    earned: np.ndarray  # the log's mean reward at each step of an episode
    cut: np.ndarray  # the share of its episodes that were cut off after so many steps
    cut_in: np.ndarray  # (states,): where they were then
    worst: np.ndarray  # (1,): the lowest reward

    @property
    def none(self) -> int:
        """The action of a row that has none. The next is the beginning."""
        return len(self.move) - 2

    @cached_property
    def looks_first(self) -> bool:
        """Whether an episode opens with an observation that no action led to."""
        return bool(self.pairs[-1, 0] > self.none)

    @cached_property
    def situation_steps(self) -> np.ndarray:
        """The steps that were taken in each, where a pair's do not count for its observation."""
        steps = self.situation_tried[:, :-1].sum(axis=1)
        own = self.situation_of != self.pairs[:, 1]
        np.subtract.at(steps, self.pairs[own, 1], steps[self.situation_of[own]])
        return steps

    @cached_property
    def states_of(self) -> list[slice]:
        """The states that a belief covers in each situation."""
        blocks = np.zeros(len(self.situation_tried), int)
        blocks[: len(self.block_of)] = self.block_of
        blocks[self.situation_of] = self.block_of[self.pairs[:, 1]]
        return [slice(*self.blocks[block : block + 2].tolist()) for block in blocks]

    @cached_property
    def arrive(self) -> np.ndarray:
        """As `show`, and that the episode goes on."""
        states = self.blocks[self.block_of[self.pairs[:, 1]], None] + np.arange(self.show.shape[1])
        return self.show * self.going_on.take(states, mode="clip")

    @cached_property
    def supported(self) -> np.ndarray:
        """(situations, actions). No action at all is a choice only where there is no other."""
        unmet = ~self.situation_tried.any(axis=1, keepdims=True)
        tried = np.where(unmet, self.situation_tried[:-1].sum(axis=0), self.situation_tried)
        supported = _well_tried(tried)
        supported[supported[:, : self.none].any(axis=1), self.none :] = False
        return supported

    @cached_property
    def known(self) -> np.ndarray:
        """(actions, states): whether the log shows what the action does there."""
        return _well_tried(self.tried.T).T

    @cached_property
    def stage_of(self) -> np.ndarray:
        """(situations,)"""
        keys = np.column_stack([[states.start for states in self.states_of], self.supported])
        return np.unique(keys, axis=0, return_inverse=True)[1]

    @cached_property
    def stage_examples(self) -> np.ndarray:
        """A situation for each stage."""
        return np.unique(self.stage_of, return_index=True)[1]

    def discounts(self, discount: float) -> np.ndarray:
        """For each action. The look that opens an episode takes no time."""
        return np.append(np.full(self.none + 1, discount), 1)

    def allowed(self, situation: int, belief: np.ndarray) -> np.ndarray:
        """The actions that the log supports both after what was seen and in the likely states."""
        supported = self.supported[situation]
        both = supported & (self.known[:, self.states_of[situation]] @ belief >= 0.5)
        return both if both.any() else supported

    def first(self) -> tuple[int, np.ndarray]:
        """The situation and the belief at the start."""
        belief = self.start * self.going_on[: len(self.start)].astype(float)
        return len(self.situation_tried) - 1, belief / belief.sum()

    def has(self, action: int, observation: int) -> bool:
        return (action, observation) in self._pair_numbers

    def advance(
        self, situation: int, belief: np.ndarray, action: int, observation: int
    ) -> tuple[int, np.ndarray]:
        """The next situation, and by Bayes' rule the belief: (belief @ move) * arrive, scaled."""
        pair = self._pair_numbers.get((action, observation))
        if pair is None:  # the log never had this, so the observation is all that is known
            return observation, self.typical(observation)
        following = int(self.situation_of[pair])
        belief = belief @ self.move[action, self.states_of[situation], self.states_of[following]]
        belief *= self.arrive[pair, : len(belief)]
        return following, belief / belief.sum()

    def typical(self, situation: int) -> np.ndarray:
        """The mean belief there."""
        visits = self._visits[self.states_of[situation]]
        if (pairs := self.pairs[:, 1] == situation).any():
            visits = visits * self.show[pairs, : len(visits)].mean(axis=0, dtype=float)
        return visits / visits.sum()

    def logged_values(self, discount: float) -> np.ndarray:
        """Each state's value if actions are taken there as often as in the log."""
        shares = self.tried[:-1] + 1e-9 * self.tried[:-1].sum(axis=1, keepdims=True) + 1e-30
        shares = shares / shares.sum(axis=0, dtype=float)
        chain = np.einsum("as,ast->st", shares, self.move[:-1]) * self.going_on
        rewards = (shares * self.reward[:-1]).sum(axis=0)
        return np.linalg.solve(np.eye(len(chain)) - discount * chain, rewards)

    def logged_value(self, discount: float) -> float:
        """What the log's episodes earned, and what those that were cut off had still to earn."""
        weights = discount ** np.arange(len(self.cut), dtype=float)
        rest = self.cut_in @ (self.going_on * self.logged_values(discount))
        return float(weights @ (self.earned + self.cut * rest))

    @cached_property
    def _visits(self) -> np.ndarray:
        return self.tried.sum(axis=0, dtype=float) + 1e-6

    @cached_property
    def _pair_numbers(self) -> dict[tuple[int, ...], int]:
        return {tuple(pair): number for number, pair in enumerate(self.pairs.tolist())}


@stored_as("stage_of firsts vectors")
@dataclass(frozen=True)
class Plans:
    """Alpha vectors: Q(belief, a) = the largest vectors[plan, a] @ belief among a stage's plans."""

    stage_of: np.ndarray  # (situations,)
    firsts: np.ndarray  # (stages + 1,): where each stage's plans begin
    vectors: np.ndarray  # (plans, actions, widest block): the value of the action, then the plan

    def values(self, situation: int, belief: np.ndarray) -> np.ndarray:
        """Each action's, by the best plan that begins with it."""
        stage = self.stage_of[situation]
        vectors = self.vectors[self.firsts[stage] : self.firsts[stage + 1]]
        flat = vectors.reshape(-1, vectors.shape[2])[:, : len(belief)]
        return (flat @ belief.astype(np.float32)).reshape(len(vectors), -1).max(axis=0)


def _well_tried(counts: np.ndarray) -> np.ndarray:
    """Tried often enough; or, where nothing was, not much less often than the others."""
    return counts >= np.minimum(ENOUGH, counts.max(axis=1, keepdims=True) / 4)
