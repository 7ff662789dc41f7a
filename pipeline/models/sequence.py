"""A sequence model, spoken to in the log's own symbols."""

import threading
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import numpy as np

from spectrail.data.symbols.event_coder import EventCoder
from spectrail.errors import InputError
from spectrail.models.arguments import check_count
from spectrail.models.contents import Contents
from spectrail.models.forecasts import Duration, Number
from spectrail.models.paths import paths_to
from spectrail.models.shared import Shared
from spectrail.models.tracker import Tracker, restore, track
from spectrail.solver.predict.predictor import Predictor
from spectrail.solver.predict.scan import scan

if TYPE_CHECKING:
    from spectrail.models.policy import Policy

History = Iterable[Any]
Times = Iterable[Any] | None
Given = Mapping[str, Any] | None
KEPT_POLICIES = 4  # discounts; a server may be asked for any number of them
_planning = threading.Lock()  # so that requests for one new discount wait for one plan


class SequenceModel:
    """The questions of `spectrail.SequenceModel`, whose docstring says what a history is."""

    family = "sequence"

    def __init__(self, contents: Contents[Predictor, EventCoder]) -> None:
        self.contents, self.shared = contents, Shared(contents)
        self._book = self.shared.book
        self._policies: dict[float, Policy] = {}

    def __repr__(self) -> str:
        return f"<SequenceModel: {self.contents.predictor.method}, {len(self.symbols)} symbols>"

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
        now: Any = None,
    ) -> dict[Any, float]:
        """Each symbol's probability of coming next, or `ahead` steps on, likeliest first.

        `None` is the end of the episode (by then), and `spectrail.OTHER` every rare or unseen
        symbol. `action` is taken at each step; without it, actions are taken as in the log.
        With `now`, the episode has been silent until then.
        """
        return self.track(history, times=times, attributes=attributes).predict(
            ahead=ahead, action=action, top=top, now=now
        )

    def forecast(
        self,
        history: History = (),
        ahead: int = 1,
        *,
        times: Times = None,
        attributes: Given = None,
    ) -> dict[str, Number | dict[Any, float]]:
        """Each field of the next event, or of that `ahead` steps on, if the episode goes on.

        A number has `mean`, `median`, `quantile(q)` and `cdf(x)`, and the chance that it is `null`.
        A category is a dict of chances, in which `None` is null.
        """
        return self.track(history, times=times, attributes=attributes).forecast(ahead)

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
        return self.track(history, times=times, attributes=attributes).rollout(actions)

    def log_prob(
        self, history: History, end: bool = True, *, times: Times = None, attributes: Given = None
    ) -> float:
        """The natural log of the episode's probability, given its actions if it has any.

        With `end=False`, or a model built with `--ends open`, it is that of a prefix. The fields
        of records count too, a number by its density.
        """
        episode = self._book.episode(self._book.records.read(history), end, times, attributes)
        return -float(scan(self.contents.predictor, episode).whole_surprisal.sum())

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
        """Draw `n` episodes, or `n` ways for `history` to go on, cut off at `max_length`.

        The events of a model with fields are records.
        """
        return self.track(history, times=times, attributes=attributes).sample(n, seed, max_length)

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
        now: Any = None,
    ) -> float:
        """The chance that `symbol`, or any of a list, occurs `within` steps or before the end.

        `within` may be a duration, such as "24h", and "*" any value in a compound symbol.
        `action` is taken first, and later ones as in the log. With `now`, the episode has been
        silent until then. The first call for a target solves it, and later ones are quick.
        `precise` follows the model's own futures instead, which takes up to seconds at every call.
        """
        tracker = self.track(history, times=times, attributes=attributes)
        return tracker.reach(symbol, within, action=action, precise=precise, now=now)

    def expected_steps(
        self,
        history: History = (),
        *,
        times: Times = None,
        attributes: Given = None,
        now: Any = None,
    ) -> float:
        """The expected number of events still to come, if none has come until `now`."""
        return self.track(history, times=times, attributes=attributes).expected_steps(now=now)

    def time_to_next(
        self, history: History, *, times: Times = None, attributes: Given = None, now: Any = None
    ) -> Duration:
        """How long until the next event, if there is one: from `now`, or from the last event."""
        return self.track(history, times=times, attributes=attributes).time_to_next(now=now)

    def time_left(
        self,
        history: History = (),
        *,
        times: Times = None,
        attributes: Given = None,
        now: Any = None,
    ) -> Duration:
        """How long until the episode's last event, if it goes on; counted likewise."""
        return self.track(history, times=times, attributes=attributes).time_left(now=now)

    def paths(self, target: Any, top: int = 10) -> dict[str, Any]:
        """How episodes get to a symbol, or to any of a list, and where they drop out.

        `share` of them reach it. `funnel` has the steps that most of those pass, in their usual
        order. `to_target` and `dropping_out` have the commonest ways, with each step only the first
        time that it comes. `steps` has those that move the chance most. These are associations,
        and not causes.
        """
        check_count("top", top)
        return paths_to(self.shared, target, top)

    def plan(self, discount: float = 0.95) -> "Policy":
        """The policy with the highest discounted return, for a model built with `--reward`.

        That for the default discount is stored. Another takes up to seconds, the first time.
        """
        from spectrail.models.policy import Policy, checked_discount

        if (control := self.contents.control) is None:
            raise InputError(
                "This model has no rewards to plan for. Build it with --action COL --reward COL."
            )
        discount = checked_discount(discount)
        if (policy := self._policies.get(discount)) is None:
            with _planning:
                if (policy := self._policies.get(discount)) is None:
                    policy = Policy(control, discount, self.actions, self._book.codes)
                kept = self._policies | {discount: policy}
                self._policies = dict(list(kept.items())[-KEPT_POLICIES:])
        return policy

    def parameters(self, raw: bool = False) -> dict[str, Any]:
        """A linear model: `c0`, `c_inf`, `c_end`, and in `C` an operator for each of `symbols`.

        An episode begins a, b with probability `c_inf @ C[b] @ C[a] @ c0`, and with `c_end` in
        place of `c_inf` it also ends there. The model is a true distribution over every symbol,
        and `loss` is its held-out nats an event. Where `C` would be large, each `C[i]` is a SciPy
        sparse array.

        With `raw`, it is instead the spectral CPSR, on which `Tracker.state` is a state. That has
        operators for the 256 commonest symbols, and its estimates can be negative.
        """
        predictor = self.contents.predictor
        if raw or predictor.method in ("refined", "paper"):  # whose one member is both
            parameters = _aligned(predictor.raw_parameters(), self.contents.alignment)
        else:
            parameters = predictor.linear_model.parameters()
        parameters["symbols"] = list(map(self._book.event, parameters.pop("codes").tolist()))
        return parameters if raw else parameters | {"loss": predictor.linear_loss}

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
        return track(self.shared, history, times, attributes, anomaly)

    def restore(self, saved: str | bytes) -> Tracker:
        """The tracker that `Tracker.save` gave this text for. Another model's is refused."""
        return restore(self.shared, saved)


def _aligned(parameters: dict[str, Any], alignment: np.ndarray | None) -> dict[str, Any]:
    """In the coordinates of `Tracker.state`, unless those leave out some of the model's own."""
    if alignment is None:
        return parameters
    is_dense = isinstance(parameters["C"], np.ndarray)
    if not is_dense or np.linalg.matrix_rank(alignment, rtol=1e-6) < len(alignment):
        return parameters | {"alignment": alignment.copy()}
    back = np.linalg.pinv(alignment)
    moved = {"c0": parameters["c0"] @ alignment, "C": alignment.T @ parameters["C"] @ back.T}
    return parameters | moved | {name: back @ parameters[name] for name in ("c_inf", "c_end")}
