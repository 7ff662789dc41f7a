"""Following one live episode."""

import base64
import zlib
from collections.abc import Iterable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import numpy as np

from spectrail.errors import InputError
from spectrail.models.forecaster import Forecaster
from spectrail.models.strangeness import Strangeness

if TYPE_CHECKING:
    from spectrail.solver.statistics.time_bins import Duration

_FORMAT = "1"


class Tracker:
    """One episode's state, updated an event at a time. Get one from `SequenceModel.track`."""

    def __init__(
        self,
        model: Forecaster,
        state: np.ndarray,
        events: int,
        strangeness: Strangeness | None = None,
    ) -> None:
        self._model = model
        self._state = state
        self._events = events
        self._strangeness = strangeness

    @property
    def events(self) -> int:
        """How many events it has followed."""
        return self._events

    @property
    def state(self) -> np.ndarray:
        """The CPSR state. To stop and go on later, use `save`, which holds more."""
        return self._model.cpsr_state(self._state)

    @property
    def anomaly(self) -> float:
        """How strange the episode is so far, among unfinished ones: 3 is one in a thousand."""
        if self._strangeness is None:
            raise InputError("This tracker keeps no score. Get it from `track(anomaly=True)`.")
        return self._strangeness.anomaly(self._model.calibration)

    def update(self, event: Any, time: Any = None) -> None:
        """Follow one more symbol, or one more (action, observation) pair, and when it came."""
        code = self._model.book.code(event, first=self._events == 0)
        step = (code,) if time is None else (code, self._model.time(time, self._state))
        if self._strangeness is not None:
            self._strangeness = self._strangeness.after(self._model, self._state, event, *step)
        self._state = self._model.predictor.advance(self._state, *step)
        self._events += 1

    def predict(
        self, *, ahead: int = 1, action: Any = None, top: int | None = None
    ) -> dict[Any, float]:
        """As `SequenceModel.predict`, after the events so far."""
        return self._model.predict(self._state, self._events == 0, ahead, action, top)

    def recommend(
        self, top: int = 20, exclude: Iterable[Any] = (), only: Iterable[Any] | None = None
    ) -> list[tuple[Any, float]]:
        """As `SequenceModel.recommend`, after the events so far."""
        return self._model.recommend(self._state, top, exclude, only)

    def reach(
        self,
        symbol: Any,
        within: int | str | timedelta | None = None,
        *,
        action: Any = None,
        precise: bool = False,
    ) -> float:
        """As `SequenceModel.reach`, after the events so far."""
        return self._model.reach(self._state, self._events == 0, symbol, within, action, precise)

    def expected_steps(self) -> float:
        """As `SequenceModel.expected_steps`, after the events so far."""
        return self._model.expected_steps(self._state)

    def time_to_next(self) -> "Duration":
        """As `SequenceModel.time_to_next`, after the events so far."""
        return self._model.time_to_next(self._state, self._events == 0)

    def time_left(self) -> "Duration":
        """As `SequenceModel.time_left`, after the events so far."""
        return self._model.time_left(self._state)

    def save(self) -> str:
        """ASCII text from which `SequenceModel.restore` goes on exactly, in any process."""
        numbers = base64.b64encode(self._state.astype("<f8").tobytes()).decode()
        body = f"{_FORMAT}:{self._model.fingerprint}:{self._events}:{numbers}"
        if self._strangeness is not None:
            body += f":{self._strangeness.squares!r}:{self._strangeness.peak!r}"
        return f"{body}:{_checksum(body)}"


def restore(model: Forecaster, saved: str | bytes) -> Tracker:
    text = saved.decode(errors="replace") if isinstance(saved, bytes) else str(saved)
    body, _, checksum = text.strip().rpartition(":")
    fields = body.split(":")
    if checksum != _checksum(body) or len(fields) not in (4, 6) or fields[0] != _FORMAT:
        raise InputError(
            "This is not a saved tracker, or it is damaged. Pass the text from `tracker.save()`."
        )
    _, fingerprint, events, numbers, *sums = fields
    if fingerprint != model.fingerprint:
        raise InputError(
            "This tracker was saved under a different model. Load that model, or replay the "
            "episode with `model.track(history)`."
        )
    state = np.frombuffer(base64.b64decode(numbers), "<f8").astype(np.float64)
    strangeness = Strangeness(int(events), *map(float, sums)) if sums else None
    return Tracker(model, state, int(events), strangeness)


def _checksum(body: str) -> str:
    return f"{zlib.crc32(body.encode()):08x}"
