"""What a worker in another process needs around each task."""

import logging
import threading
from collections.abc import Callable
from typing import Any

from spectrail.errors import SpectrailError
from spectrail.storage.objects import split_location

log = logging.getLogger("spectrail")


class _TaskMessages(logging.Handler):
    """Collects what one task logs, for the client to show."""

    def __init__(self) -> None:
        super().__init__()
        self._thread = threading.get_ident()
        self.said: list[tuple[int, str]] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread:
            self.said.append((record.levelno, record.getMessage()))


def run_task(
    item: Callable[[], Any], common: Callable[[], tuple]
) -> tuple[Any, list[tuple[int, str]]]:
    """An expected error comes back as the result, which keeps tracebacks out of worker logs."""
    function, shared = common()
    messages = _TaskMessages()
    if not log.level:
        log.setLevel(logging.INFO)
    log.addHandler(messages)
    try:
        return function(item(), *shared), messages.said
    except SpectrailError as error:
        return error, messages.said
    finally:
        log.removeHandler(messages)


def can_see(url: str) -> str | None:
    """None if the file can be read from here, else the reason."""
    try:
        objects, name = split_location(url)
        found = objects.get(name, 0, 1)
    except SpectrailError as error:
        return str(error.__cause__ or error).partition("\n")[0]
    return "there is no such file there" if found is None else None


def worker_states(dask_scheduler: Any) -> dict[str, tuple[str, int, int]]:
    """Each worker's status, the tasks that wait on it, and how many it is making progress with.

    A solve gives up its thread to wait for its candidates, and Dask lists it as running from then
    on. So it is progress only while no task waits.
    """
    workers = dask_scheduler.workers
    waiting = {at: len(each.processing - each.executing.keys()) for at, each in workers.items()}
    any_wait = any(waiting.values()) or dask_scheduler.queued or dask_scheduler.unrunnable
    return {
        at: (
            each.status.name,
            waiting[at],
            len(each.executing.keys() - (each.long_running if any_wait else set())),
        )
        for at, each in workers.items()
    }
