"""The model that is served: the store's own, taken up again whenever that changes."""

import logging
import os
import threading
from dataclasses import dataclass, field
from typing import Any

from spectrail.data.symbols.alphabet import OTHER
from spectrail.errors import InputError
from spectrail.models.answers import duration_json, next_of_each
from spectrail.models.files import load
from spectrail.models.sequence import SequenceModel
from spectrail.state.manifest import Store
from spectrail.storage import manifests
from spectrail.storage.objects import absolute

logger = logging.getLogger("spectrail")

POLL_SECONDS = 2.0  # a new version is served promptly, for one small request to the store


@dataclass(frozen=True)
class Served:
    """A request takes one of these, so its answer and its version agree."""

    model: Any
    version: int
    answers: dict[tuple[str, bytes], bytes] = field(default_factory=dict)  # by route and body


class Follower:
    def __init__(self, location: str, version: int | None) -> None:
        self._url, self._pinned = absolute(location), version
        self._seen: object = None
        self._seen = self._stamp()
        self.served = self._loaded()
        self.problem: str | None = None  # why the newest model is not the one served

    def follow(self, stopping: threading.Event) -> None:
        while self._pinned is None and not stopping.wait(POLL_SECONDS):
            try:
                if (stamp := self._stamp()) != self._seen:
                    self.served, self._seen = self._loaded(), stamp
                    logger.info("Serving version %d.", self.served.version)
                self.problem = None
            except Exception as error:  # whatever it is, the old model must go on serving
                problem = f"The newest model cannot be loaded: {error}"
                if problem != self.problem:
                    logger.warning("%s Version %d goes on serving.", problem, self.served.version)
                self.problem = problem.replace(self._url, "MODEL")

    def _stamp(self) -> object:
        """What changes with the model. None for an exported file in a bucket, which stays."""
        if os.path.isfile(self._url):
            status = os.stat(self._url)
            return status.st_ino, status.st_size, status.st_mtime_ns
        store = Store(self._url)
        if "://" in self._url and not manifests.newest_number(store.objects):
            if self._seen is not None:
                raise InputError(f"There is no longer a store at {self._url}.")
            return None
        return store.kept_version(store.current(), self._pinned).model

    def _loaded(self) -> Served:
        model: Any = load(self._url, self._pinned)
        if model.family == "sequence":
            _warm_up(model)
        return Served(model, model.contents.version)


def _warm_up(model: SequenceModel) -> None:
    """So that no request waits for tables or kernels."""
    contents = model.contents
    tracker = model.track([OTHER if contents.coder.actions is None else (None, OTHER)])
    tracker.predict(top=1)
    duration_json(model, tracker, "time_to_next")
    next_of_each(model, [[0]])
    if contents.predictor.outcomes and contents.predictor.codes.has_end:
        tracker.expected_steps()
