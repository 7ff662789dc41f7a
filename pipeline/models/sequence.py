"""A sequence model, spoken to in the log's own symbols."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import numpy as np

from spectrail.errors import InputError
from spectrail.models import covariates
from spectrail.models.actions import roll_out
from spectrail.models.arguments import check_count, listed
from spectrail.models.forecaster import Forecaster
from spectrail.models.strangeness import Strangeness
from spectrail.models.tracker import Tracker, restore
from spectrail.solver.core.columns import TIME, attribute_column
from spectrail.solver.core.episodes import Episodes
from spectrail.workers.families.sequence.steps import action_stride

if TYPE_CHECKING:
    from spectrail.data.symbols.event_coder import EventCoder
    from spectrail.data.values.layout import Layout
    from spectrail.models.policy import Policy
    from spectrail.solver.predict.old.predictor import SequencePredictor
    from spectrail.solver.statistics.time_bins import Duration


History = Iterable[Any]
Times = Iterable[Any] | None
Given = Mapping[str, Any] | None
KEPT_POLICIES = 4


class SequenceModel:
    """What comes next in an episode. Get one from `spectrail.load`; threads may share it.

    A *history* is the episode so far, from its start: a list of symbols, or, for a model built
    with `--action`, of (action, observation) pairs in which the action came first.
    `times` has a time for each event, and `attributes` any of the episode's attributes, for a
    model built with `--time` and `--attribute`.
    """

    family = "sequence"

    def __init__(
        self,
        predictor: "SequencePredictor",
        coder: "EventCoder",
        layout: "Layout",
        info: dict[str, Any],
    ) -> None:
        self._predictor: Any = predictor
        self._coder = coder
        self._layout = layout
        self._info = info
        self._forecaster = Forecaster(predictor, coder, layout, info)
        self._book = self._forecaster.book
        self._policies: dict[float, Policy] = {}

    def __repr__(self) -> str:
        return f"<SequenceModel: {self._predictor.method}, {self._coder.observations.size} symbols>"

    @property
    def symbols(self) -> list[Any]:
        """The observations that the model knows by name."""
        return self._book.symbols

    @property
    def actions(self) -> list[Any]:
        """The actions that it knows; empty unless it was built with `--action`."""
        return self._book.actions

    def predict(
        self,
        history: History = (),
        ahead: int = 1,
        action: Any = None,
        top: int | None = None,
        *,
        times: Times = None,
        attributes: Given = None,
    ) -> dict[Any, float]:
        """Each symbol's probability of coming next, or `ahead` steps on, likeliest first.

        `None` is the end of the episode (by then), and `spectrail.OTHER` every rare or unseen
        symbol. `action` is taken at each step; without it, actions are taken as in the log.
        """
        return self.track(history, times=times, attributes=attributes).predict(
            ahead=ahead, action=action, top=top
        )

    def recommend(
        self,
        history: History = (),
        top: int = 20,
        exclude: Iterable[Any] = (),
        only: Iterable[Any] | None = None,
        *,
        times: Times = None,
        attributes: Given = None,
    ) -> list[tuple[Any, float]]:
        """The likeliest next symbols and their probabilities, without the end or other.

        None of `exclude` is listed, and with `only`, nothing else. Unknown ones are passed over.
        """
        return self.track(history, times=times, attributes=attributes).recommend(top, exclude, only)

    def rollout(
        self,
        history: History,
        actions: Iterable[Any],
        *,
        times: Times = None,
        attributes: Given = None,
    ) -> list[dict[Any, float]]:
        """What is observed after each of these actions, taken in turn whatever is seen."""
        tracker = self.track(history, times=times, attributes=attributes)
        plan = self._book.action_codes(listed(actions, "actions"), first=tracker.events == 0)
        steps = roll_out(self._predictor, self._coder, tracker._state, plan)
        return [self._forecaster.named(chances) for chances in steps]

    def log_prob(
        self, history: History, end: bool = True, *, times: Times = None, attributes: Given = None
    ) -> float:
        """The natural log of the episode's probability, given its actions if it has any.

        With `end=False`, or a model built with `--ends open`, it is that of a prefix.
        """
        episode = self._episode(history, end, times, attributes)
        scan = self._predictor.scan(episode, stride=action_stride(self._coder))
        return -float(scan.surprisal.sum())

    def sample(
        self,
        n: int = 1,
        seed: int | None = None,
        history: History = (),
        max_length: int = 10_000,
        *,
        times: Times = None,
        attributes: Given = None,
    ) -> list[list[Any]]:
        """Draw `n` episodes, or `n` ways for `history` to go on, cut off at `max_length`."""
        check_count("n", n, least=0)
        check_count("max_length", max_length, least=0)
        random = np.random.default_rng(seed)
        start = self.track(history, times=times, attributes=attributes)._state
        return [self._forecaster.draw(start, random, max_length) for _ in range(n)]

    def reach(
        self,
        history: History,
        symbol: Any,
        within: int | str | timedelta | None = None,
        *,
        action: Any = None,
        precise: bool = False,
        times: Times = None,
        attributes: Given = None,
    ) -> float:
        """The chance that `symbol`, or any of a list, occurs `within` steps or before the end.

        `within` may be a duration, such as "24h", and "*" any value in a compound symbol.
        `action` is taken first, and later ones as in the log. The first call for a target solves
        it, and later ones are quick. `precise` follows this history's own paths, at every call.
        """
        return self.track(history, times=times, attributes=attributes).reach(
            symbol, within, action=action, precise=precise
        )

    def expected_steps(
        self, history: History = (), *, times: Times = None, attributes: Given = None
    ) -> float:
        """The expected number of events still to come."""
        return self.track(history, times=times, attributes=attributes).expected_steps()

    def time_to_next(
        self, history: History, *, times: Times = None, attributes: Given = None
    ) -> "Duration":
        """How long after the history's last event the next one comes, if the episode goes on."""
        return self.track(history, times=times, attributes=attributes).time_to_next()

    def time_left(
        self, history: History = (), *, times: Times = None, attributes: Given = None
    ) -> "Duration":
        """How long after the history's last event the episode's last one comes, if it goes on."""
        return self.track(history, times=times, attributes=attributes).time_left()

    def plan(self, discount: float = 0.95) -> "Policy":
        """The policy with the highest discounted return, for a model built with `--reward`.

        That for the default discount is stored. Another takes up to seconds, the first time.
        """
        from spectrail.models.policy import Policy, checked_discount

        if "control" not in self._info:
            raise InputError(
                "This model has no rewards to plan for. Build it with --action COL --reward COL."
            )
        policies, discount = self._policies, checked_discount(discount)
        if (policy := policies.get(discount)) is None:
            policy = Policy(self._info["control"], discount, self.actions, self._book.codes)
            self._policies = dict([*policies.items(), (discount, policy)][-KEPT_POLICIES:])
        return policy

    def parameters(self) -> dict[str, Any]:
        """The CPSR: `c0`, `c_inf`, and in `C` an operator for each of `symbols`."""
        parameters = dict(self._predictor.parameters())
        events = [self._book.event(code) for code in parameters.pop("codes").tolist()]
        return {**_aligned(parameters, self._info.get("alignment")), "symbols": events}

    def track(
        self,
        history: History = (),
        *,
        anomaly: bool = False,
        times: Times = None,
        attributes: Given = None,
    ) -> Tracker:
        """A tracker for a live episode, at its start or after `history`.

        With `anomaly` it also keeps the anomaly score, and each update is slower.
        """
        state, events = self._predictor.start(), listed(history, "history")
        if attributes is not None and (
            codes := covariates.attribute_codes(attributes, self._coder)
        ):
            state = self._predictor.with_attributes(state, codes)
        tracker = Tracker(self._forecaster, state, 0, Strangeness() if anomaly else None)
        for event, time in zip(events, self._book.times(times, len(events)), strict=True):
            tracker.update(event, time)
        return tracker

    def restore(self, saved: str | bytes) -> Tracker:
        """The tracker that `Tracker.save` gave this text for. Another model's is refused."""
        return restore(self._forecaster, saved)

    def _episode(self, history: History, end: bool, times: Times, attributes: Given) -> Episodes:
        codes = self._book.codes(history)
        given = {} if attributes is None else covariates.attribute_codes(attributes, self._coder)
        events = {
            attribute_column(n): np.full(len(codes), code, np.uint8) for n, code in given.items()
        }
        if times is not None:
            each = self._book.times(times, len(codes))
            events[TIME] = np.array([covariates.time_value(t, self._layout) for t in each])
        episode = Episodes.from_lists([codes], end and not self._predictor.open_ends)
        return replace(episode, events=events)


def _aligned(parameters: dict[str, Any], alignment: np.ndarray | None) -> dict[str, Any]:
    """In the coordinates of `Tracker.state`, unless those leave out some of the model's own."""
    if alignment is None:
        return parameters
    if np.linalg.matrix_rank(alignment, rtol=1e-6) < len(alignment):
        return parameters | {"alignment": alignment.copy()}
    back = np.linalg.pinv(alignment)
    moved = {"c0": parameters["c0"] @ alignment, "C": alignment.T @ parameters["C"] @ back.T}
    return parameters | moved | {name: back @ parameters[name] for name in ("c_inf", "c_end")}
