"""A model's solved targets, and the chance of one after a single history."""

from typing import Any

import numpy as np

from spectrail.models.actions import given_action, warn_if_untried
from spectrail.solver.predict.old.horizon import thin
from spectrail.solver.predict.old.outcome import Outcome, values_of

KEPT = 32  # solved targets
LISTED_PATHS = 160  # a future with no more is worked out path by path
FIRST_OBSERVATIONS = 48  # that are followed after a first action
LONGEST_LISTED = 3  # steps


class Outcomes:
    def __init__(self, predictor: Any, coder: Any) -> None:
        self._predictor, self._coder = predictor, coder
        self._solved: dict[tuple[bytes | None, int | None], Outcome] = {}

    def solved(self, codes: np.ndarray | None, within: int | None) -> Outcome:
        key = None if codes is None else codes.tobytes(), within
        if (outcome := self._solved.get(key)) is None:
            outcome = self._predictor.outcome(codes, within)
            self._solved = dict([*self._solved.items(), (key, outcome)][-KEPT:])
        return outcome

    def reach(
        self,
        state: np.ndarray,
        codes: np.ndarray,
        within: int | None,
        action: int | None,
        precise: bool,
    ) -> float:
        predictor, states, weights, reached = self._predictor, state[None], np.ones(1), 0.0
        if action is not None:
            stride = self._coder.stride
            chances, share = given_action(predictor.distribution(state), stride, action)
            warn_if_untried(self._coder, action, share)
            flows = np.zeros((1, predictor.n_symbols + 1))
            flows[0, action * stride : (action + 1) * stride] = chances[:-1]
            reached, within = flows[0, codes].sum(), within and within - 1
            if within == 0:
                return float(reached)
            states, weights = self._after(states, flows, codes, FIRST_OBSERVATIONS)
        if precise:
            return float(reached + weights @ [predictor.reach(s, codes, within) for s in states])
        if within and within <= LONGEST_LISTED and predictor.method != "paper":
            ways = predictor.n_symbols + 1 - len(codes)
            while within > 1 and len(states) * ways ** (within - 1) <= LISTED_PATHS:
                flows = weights[:, None] * predictor.distributions(states)[:, :-1]
                reached, within = reached + flows[:, codes].sum(), within - 1
                states, weights = self._after(states, flows, codes, LISTED_PATHS)
        values = values_of(predictor, [self.solved(codes, within)], states)[0]
        chance = float(reached + weights @ values)
        return chance if predictor.method == "paper" else min(max(chance, 0.0), 1.0)

    def _after(
        self, states: np.ndarray, flows: np.ndarray, codes: np.ndarray, most: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The states and weights that go on from (states, V + 1) flows, by no target."""
        flows[:, codes] = 0
        going = np.flatnonzero(flows)
        kept, weights = thin(flows.ravel()[going], most)
        rows, symbols = np.divmod(going[kept], flows.shape[1])
        return self._predictor.advance_each(states[rows], symbols), weights
