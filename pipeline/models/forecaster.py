"""What a sequence model says of one state. A model and all its trackers share one of these."""

import hashlib
import json
from collections.abc import Iterable
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from spectrail.errors import InputError
from spectrail.models import covariates
from spectrail.models.actions import given_action, over_observations, roll_out, warn_if_untried
from spectrail.models.arguments import check_count, listed
from spectrail.models.codebook import Codebook
from spectrail.models.outcomes import Outcomes
from spectrail.solver.core.calibration import Calibration

if TYPE_CHECKING:
    from spectrail.data.symbols.event_coder import EventCoder
    from spectrail.data.values.layout import Layout
    from spectrail.solver.statistics.time_bins import Duration


class Forecaster:
    """Where a method takes `first`, it says that the episode has had no event yet."""

    def __init__(
        self, predictor: Any, coder: "EventCoder", layout: "Layout", info: dict[str, Any]
    ) -> None:
        self.predictor, self.coder, self.book = predictor, coder, Codebook(coder, layout)
        self._layout, self._info = layout, info
        self._solved = Outcomes(predictor, coder)

    @cached_property
    def fingerprint(self) -> str:
        names = json.dumps([self.book.symbols, self.book.actions], default=str)
        digest = hashlib.sha256(names.encode())
        for _, array in sorted(self.predictor.pack().arrays.items()):
            digest.update(np.ascontiguousarray(array).tobytes())
        return digest.hexdigest()[:16]

    @cached_property
    def calibration(self) -> Calibration:
        return Calibration.from_json(self._info["calibration"])

    def cpsr_state(self, state: np.ndarray) -> np.ndarray:
        vector = np.array(self.predictor.cpsr_state(state))
        alignment = self._info.get("alignment")
        return vector if alignment is None else vector @ alignment

    def time(self, time: Any, state: np.ndarray) -> float:
        value = covariates.time_value(time, self._layout)
        if self._layout.time == self._layout.order and value < self.predictor.now(state):
            raise InputError(
                f"The time {time!r:.60} is earlier than that of the event before. Give the events "
                "in order."
            )
        return value

    def predict(
        self, state: np.ndarray, first: bool, ahead: int, action: Any, top: int | None
    ) -> dict[Any, float]:
        check_count("ahead", ahead)
        predictor, stride = self.predictor, self.coder.stride
        if action is None:
            joint = predictor.distribution(state) if ahead == 1 else predictor.ahead(state, ahead)
            return self.named(over_observations(joint, stride), top)
        plan = self.book.action_codes([action] * ahead, first)
        if ahead > 1:
            return self.named(roll_out(predictor, self.coder, state, plan)[-1], top)
        chances, share = given_action(predictor.distribution(state), stride, plan[0])
        warn_if_untried(self.coder, plan[0], share)
        return self.named(chances, top)

    def named(self, chances: np.ndarray, top: int | None = None) -> dict[Any, float]:
        if top is not None:
            check_count("top", top)
        if self.predictor.open_ends:
            chances = chances[:-1] / chances[:-1].sum()
        order = _best(chances, top)
        names = map(self.book.outcomes.__getitem__, order.tolist())
        return dict(zip(names, chances[order].tolist(), strict=True))

    def recommend(
        self, state: np.ndarray, top: int, exclude: Iterable[Any], only: Iterable[Any] | None
    ) -> list[tuple[Any, float]]:
        check_count("top", top)
        predictor, size = self.predictor, self.coder.observations.size
        left_out = {size, *map(self.book.observation_code, listed(exclude, "exclude"))}
        if predictor.ranks and only is None:
            codes, chances = (
                each[0] for each in predictor.likeliest(state[None], top + len(left_out) - 1, False)
            )
        else:
            asked = None if only is None else map(self.book.observation_code, listed(only, "only"))
            codes = np.arange(size) if asked is None else np.unique(np.fromiter(asked, np.int64))
            if predictor.ranks:
                chances = predictor.chances_at(state, codes)
            else:
                every = over_observations(predictor.distribution(state), self.coder.stride)
                chances = every[codes] / (every[:-1].sum() if predictor.open_ends else 1)
            order = _best(chances, top + len(left_out))
            codes, chances = codes[order], chances[order]
        ranked = zip(codes.tolist(), chances.tolist(), strict=True)
        return [(self.book.outcomes[code], p) for code, p in ranked if code not in left_out][:top]

    def reach(
        self,
        state: np.ndarray,
        first: bool,
        symbol: Any,
        within: Any,
        action: Any,
        precise: bool,
    ) -> float:
        if isinstance(within, str | timedelta | np.timedelta64):
            span, codes = covariates.span_of(within, self._layout), self.book.target_codes(symbol)
            if action is not None:
                raise InputError("With an `action`, give `within` as a number of steps.")
            return self.predictor.reach_in_time(state, codes, span) if len(codes) else 0.0
        self.check_within(within)
        codes = self.book.target_codes(symbol)
        taken = None if action is None else self.book.action_codes([action], first)[0]
        if within == 0 or not len(codes):
            return 0.0
        return self._solved.reach(state, codes, within and int(within), taken, precise)

    def check_within(self, within: int | None) -> None:
        if within is None:
            self._need_ends("Say how far to look with `within` (--within)")
        else:
            check_count("within", within, least=0)

    def expected_steps(self, state: np.ndarray) -> float:
        self._need_ends("Build with --ends observed to ask how many steps are left")
        return float(self.predictor.expected_steps(state))

    def time_to_next(self, state: np.ndarray, first: bool) -> "Duration":
        covariates.need_time(self._layout, "`time_to_next`")
        if first:
            raise InputError("No gap comes before an episode's first event. Give at least that.")
        return self.predictor.time_to_next(state)

    def time_left(self, state: np.ndarray) -> "Duration":
        covariates.need_time(self._layout, "`time_left`")
        self._need_ends("Build with --ends observed to ask how much time is left")
        return self.predictor.time_left(state)

    def draw(self, state: np.ndarray, random: np.random.Generator, most: int) -> list[Any]:
        predictor, end = self.predictor, self.coder.n_symbols + 1
        events: list[Any] = []
        while len(events) < most:
            chances = predictor.distribution(state)[: end if predictor.open_ends else None]
            cumulative = np.maximum(chances, 0).cumsum()  # the paper's estimates can be negative
            code = int(cumulative.searchsorted(random.random() * cumulative[-1], side="right"))
            if code >= end:
                break
            events.append(self.book.event(code))
            state = predictor.advance(state, code)
        return events

    def _need_ends(self, fix: str) -> None:
        if self.predictor.open_ends:
            raise InputError(f"This model was built with --ends open, so it knows no end. {fix}.")


def _best(chances: np.ndarray, top: int | None) -> np.ndarray:
    """The places of the highest chances, in falling order. A catalogue is too long to sort."""
    if top is None or 500 + 4 * top > len(chances):
        return (-chances).argsort(kind="stable")[:top]
    places = np.flatnonzero(chances >= np.partition(chances, -top)[-top])
    return places[(-chances[places]).argsort(kind="stable")[:top]]
