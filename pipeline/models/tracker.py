"""Following one live episode. Every question about a history is a question to a tracker."""

import base64
import zlib
from collections.abc import Iterable, Mapping
from datetime import timedelta
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from spectrail.errors import InputError
from spectrail.flags import with_checked_methods
from spectrail.models import covariates
from spectrail.models.arguments import check_count, listed
from spectrail.models.forecasts import Duration, Number, forecast_of
from spectrail.models.records import History
from spectrail.models.shared import Shared
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.forecast import times
from spectrail.solver.forecast.fields import forecast_fields
from spectrail.solver.predict.predictor import Events
from spectrail.workers.families.sequence.steps import evidence_of, sum_steps

_FORMAT = "1"
_ONE = np.ones(1)


class Nonconformity(NamedTuple):
    """What the anomaly score needs of the steps so far."""

    squares: float = 0.0
    peak: float = 0.0


@with_checked_methods
class Tracker:
    """One episode's state, updated an event at a time. Get one from `SequenceModel.track`."""

    def __init__(
        self,
        shared: Shared,
        states: np.ndarray,
        events: int,
        nonconformity: Nonconformity | None,
        action: Any = None,
    ) -> None:
        self._shared, self._book, self._predictor = shared, shared.book, shared.predictor
        self._states = states  # one row, which moves in place
        self._events, self._nonconformity = events, nonconformity
        self._action = action  # under --action-timing after, that of the last record

    def __copy__(self) -> "Tracker":
        return Tracker(
            self._shared, self._states.copy(), self._events, self._nonconformity, self._action
        )

    @property
    def events(self) -> int:
        """How many events it has followed."""
        return self._events

    @property
    def state(self) -> np.ndarray:
        """The CPSR state. To stop and go on later, use `save`, which holds more."""
        vector, alignment = (
            self._predictor.symbols.vectors(self._states),
            self._shared.contents.alignment,
        )
        return np.array(vector[0] if alignment is None else vector[0] @ alignment)

    @property
    def anomaly(self) -> float:
        """How strange the episode is so far, among unfinished ones: 3 is one in a thousand."""
        if self._nonconformity is None:
            raise InputError("This tracker keeps no score. Get it from `track(anomaly=True)`.")
        steps, squares, peak = (np.array([each]) for each in (self._events, *self._nonconformity))
        evidence = evidence_of(self._predictor.codes, steps, squares, peak, np.ones(1, bool))
        return float(self._shared.contents.calibration.anomaly(evidence)[0])

    def update(self, event: Any, time: Any = None) -> None:
        """Follow one more symbol, (action, observation) pair or record, and when it came."""
        if isinstance(event, Mapping):
            history = self._book.records.read([event], self._action)
            after = float(self._predictor.now(self._states)[0]) if self._events else None
            given = None if time is None else [time]
            return self._follow(history, self._book.episode(history, False, given, after=after))
        symbols, when = np.array([self._book.code(event, self._events == 0)], np.int32), None
        if time is not None:
            when = self._book.time_values([time], self._predictor.now(self._states)[0])
        if self._nonconformity is None:
            self._predictor.advance(self._states, Events(symbols, when))
            self._events, self._action = self._events + 1, None
        else:
            self._follow(History([event]), self._book.coded_episode(symbols, False, when))

    def predict(
        self, *, ahead: int = 1, action: Any = None, top: int | None = None, now: Any = None
    ) -> dict[Any, float]:
        """As `SequenceModel.predict`, after the events so far."""
        return self._book.named(self.chances(ahead, action, now), top)

    def chances(self, ahead: int = 1, action: Any = None, now: Any = None) -> np.ndarray:
        """What `predict` gives, as an array over the model's own codes and then the end."""
        check_count("ahead", ahead)
        if action is None and ahead == 1 and now is None:
            return self._predictor.next(self._states).total(_ONE)
        return self._ahead(ahead, [] if action is None else [action] * ahead, self._silence(now))[
            -1
        ]

    def forecast(self, ahead: int = 1) -> dict[str, Number | dict[Any, float]]:
        """As `SequenceModel.forecast`, after the events so far."""
        check_count("ahead", ahead)
        if not (fields := self._shared.contents.coder.fields):
            raise InputError("This model has no fields to forecast. Build it with --field COL.")
        found = forecast_fields(self._predictor, self._states[0], ahead)
        return dict(zip(fields, map(forecast_of, fields.values(), found), strict=True))

    def rollout(self, actions: Iterable[Any]) -> list[dict[Any, float]]:
        """As `SequenceModel.rollout`, after the events so far."""
        plan = listed(actions, "actions")
        self._book.action_codes([], False)  # which refuses a model without actions
        return list(map(self._book.named, self._ahead(len(plan), plan))) if plan else []

    def recommend(
        self, top: int = 20, exclude: Iterable[Any] = (), only: Iterable[Any] | None = None
    ) -> list[tuple[Any, float]]:
        """As `SequenceModel.recommend`, after the events so far."""
        check_count("top", top)
        book, following = self._book, self._predictor.next(self._states)
        left_out = {book.other, *map(book.observation_code, listed(exclude, "exclude"))}
        if only is None:
            codes, chances = (each[0] for each in following.top(top + len(left_out) - 1))
        else:
            codes = np.unique(
                np.fromiter(map(book.observation_code, listed(only, "only")), np.int64)
            )
            pairs = following.prob(self._predictor.codes.with_any_action(codes))
            chances = pairs.reshape(self._predictor.codes.n_actions, -1).sum(axis=0)
            order = np.argsort(-chances, kind="stable")
            codes, chances = codes[order], chances[order]
        ranked = zip(codes.tolist(), chances.tolist(), strict=True)
        return [(book.outcomes[code], p) for code, p in ranked if code not in left_out][:top]

    def reach(
        self,
        symbol: Any,
        within: int | str | timedelta | None = None,
        *,
        action: Any = None,
        precise: bool = False,
        now: Any = None,
    ) -> float:
        """As `SequenceModel.reach`, after the events so far."""
        book, forecaster, state = self._book, self._shared.forecaster, self._states[0]
        targets, silence = book.targets(symbol), self._silence(now)
        if isinstance(within, str | timedelta | np.timedelta64):
            duration = covariates.duration_of(within, self._shared.contents.layout, "within")
            if action is not None:
                raise InputError("With an `action`, give `within` as a number of steps.")
            return forecaster.reach_in_time(state, targets, duration, silence) if targets else 0.0
        book.check_within(within)
        taken = None
        if action is not None:
            taken = book.action_codes([action], self._events == 0)[0]
            book.warn_if_untried(
                taken, self._predictor.next(self._states).given(np.array([taken]))[1][0]
            )
        if within == 0 or not targets:
            return 0.0
        return forecaster.reach(state, targets, within and int(within), taken, silence, precise)

    def expected_steps(self, *, now: Any = None) -> float:
        """As `SequenceModel.expected_steps`, after the events so far."""
        self._book.need_ends("Build with --ends observed to ask how many steps are left")
        forecaster = self._shared.forecaster
        silence = None if now is None else np.array([self._silence(now)])
        return float(forecaster.answer([forecaster.steps_left()], self._states, silence)[0][0])

    def time_to_next(self, *, now: Any = None) -> Duration:
        """As `SequenceModel.time_to_next`, after the events so far."""
        covariates.need_time(layout := self._shared.contents.layout, "`time_to_next`")
        if not self._events:
            raise InputError("No gap comes before an episode's first event. Give at least that.")
        situation = self._predictor.situation(self._states)
        return Duration(times.time_to_next(situation, np.array([self._silence(now)])), layout)

    def time_left(self, *, now: Any = None) -> Duration:
        """As `SequenceModel.time_left`, after the events so far."""
        covariates.need_time(layout := self._shared.contents.layout, "`time_left`")
        self._book.need_ends("Build with --ends observed to ask how much time is left")
        situation = self._predictor.situation(self._states)
        return Duration(times.time_left(situation, np.array([self._silence(now)])), layout)

    def sample(
        self, n: int = 1, seed: int | None = None, max_length: int = 10_000
    ) -> list[list[Any]]:
        """As `SequenceModel.sample`, after the events so far."""
        check_count("n", n, least=0)
        check_count("max_length", max_length, least=0)
        futures = self._shared.forecaster.sample(
            self._states[0], n, max_length, np.random.default_rng(seed)
        )
        events = list(map(self._book.event, futures.symbols.tolist()))
        if self._predictor.fields:
            events = self._book.records.written(events, futures)
        return [events[first:stop] for first, stop in pairwise(futures.offsets.tolist())]

    def save(self) -> str:
        """ASCII text from which `SequenceModel.restore` goes on exactly, in any process."""
        numbers = base64.b64encode(self._states.astype("<f8").tobytes()).decode()
        body = f"{_FORMAT}:{self._shared.fingerprint}:{self._events}:{numbers}"
        if self._nonconformity is not None:
            body += f":{self._nonconformity.squares!r}:{self._nonconformity.peak!r}"
        if self._action is not None:
            body += f":{self._book.action_codes([self._action], False)[0]}"
        return f"{body}:{_checksum(body)}"

    def _follow(self, history: History, episode: Episodes) -> None:
        events = history.events
        if self._nonconformity is None:
            self._predictor.follow(episode, self._states)
        else:  # judged just as `score` judges it
            new, coder = self._book.new_events(events, episode.symbols), self._shared.contents.coder
            sums = sum_steps(
                self._predictor, coder, episode, new, self._states, self._take_states, True
            )
            squares, peak = self._nonconformity
            self._nonconformity = Nonconformity(
                squares + float(sums.squares[0]), max(peak, float(sums.peak[0]))
            )
        self._events, self._action = self._events + len(events), history.next_action

    def _take_states(self, states: np.ndarray, _: np.ndarray) -> None:
        self._states = states

    def _ahead(self, steps: int, actions: list[Any], silence: float = 0.0) -> list[np.ndarray]:
        plan = self._book.action_codes(actions, self._events == 0) if actions else []
        found = list(self._shared.forecaster.ahead(self._states[0], steps, plan, silence))
        for step, (action, (_, tried)) in enumerate(zip(plan, found, strict=False), 1):
            self._book.warn_if_untried(action, tried, step)
        return [chances for chances, _ in found]

    def _silence(self, now: Any) -> float:
        """How long there has been no event."""
        if now is None:
            return 0.0
        covariates.need_time(layout := self._shared.contents.layout, "`now` (--now)")
        silence = covariates.time_value(now, layout) - float(self._predictor.now(self._states)[0])
        if np.isnan(silence):
            raise InputError(
                "`now` needs the time of the last event. Give that in `times` (--times)."
            )
        if silence < 0:
            raise InputError(f"`now` is {now!r:.60}, which is earlier than the last event.")
        return silence


def track(
    shared: Shared, history: Iterable[Any], times: Any, attributes: Any, anomaly: bool
) -> Tracker:
    read, states = shared.book.records.read(history), shared.predictor.start()
    if given := shared.book.attribute_codes(attributes):
        shared.predictor.set_attributes(states, given)
    tracker = Tracker(shared, states, 0, Nonconformity() if anomaly else None)
    if read.events or times is not None:
        tracker._follow(read, shared.book.episode(read, False, times))
    return tracker


def restore(shared: Shared, saved: str | bytes) -> Tracker:
    text = saved.decode(errors="replace") if isinstance(saved, bytes) else str(saved)
    body, _, checksum = text.strip().rpartition(":")
    fields = body.split(":")
    if checksum != _checksum(body) or not 4 <= len(fields) <= 7 or fields[0] != _FORMAT:
        raise InputError(
            "This is not a saved tracker, or it is damaged. Pass the text from `tracker.save()`."
        )
    _, fingerprint, events, numbers, *sums = fields
    if fingerprint != shared.fingerprint:
        raise InputError(
            "This tracker was saved under a different model. Load that model, or replay the "
            "episode with `model.track(history)`."
        )
    states = np.frombuffer(base64.b64decode(numbers), "<f8").astype(np.float64)[None]
    action = [*shared.book.actions, None][int(sums.pop())] if len(sums) % 2 else None
    return Tracker(
        shared, states, int(events), Nonconformity(*map(float, sums)) if sums else None, action
    )


def _checksum(body: str) -> str:
    return f"{zlib.crc32(body.encode()):08x}"
