"""Watching a cluster's workers, which come and go: are they fit, and can they work at all?"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from distributed import Client

from spectrail.errors import InputError, SpectrailError
from spectrail.workers.task.remote import can_see, worker_states

log = logging.getLogger("spectrail")

QUIET_SECONDS = 3  # before a wait is mentioned
NO_WORKERS_SECONDS = 600  # a cloud or a batch queue takes minutes to start one
PAUSED_SECONDS = 120  # a worker that is only spilling to disk should be back by then


class Watch:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._fit: set[str] = set()
        self._required: list[str] = []  # files that every worker must see
        self._said: set[str] = set()
        self._check_installs(list(self._workers()))

    def threads(self) -> int:
        return sum(self._workers().values())

    def require(self, url: str) -> None:
        """Every worker must see this file, and so must those that join while it exists."""
        self.check_newcomers()
        self._check_sees(url, None)
        self._required.append(url)

    def check_newcomers(self) -> None:
        if new := [address for address in self._workers() if address not in self._fit]:
            self._check_installs(new)
            self._required = [url for url in self._required if can_see(url) is None]
            for url in self._required:
                self._check_sees(url, new)

    def is_stalled(self, seconds: float) -> bool:
        """Whether no task can run. Says so, and gives up if that has lasted too many `seconds`."""
        self.check_newcomers()
        with _asking():
            states = self._client.run_on_scheduler(worker_states)
        if not states:
            self._mention("Waiting for a worker to join the cluster.", seconds)
            if seconds > NO_WORKERS_SECONDS:
                raise SpectrailError(
                    f"The cluster has had no workers for {NO_WORKERS_SECONDS} s. Start some with "
                    "`dask worker ADDRESS`, then run the same command again."
                )
            return True
        paused = sorted(address for address, state in states.items() if state[0] == "paused")
        # Tasks that a worker was given before it paused may stay with it.
        blocking = paused if len(paused) == len(states) else [a for a in paused if states[a][1]]
        if not blocking or any(running for _, _, running in states.values()):
            return False
        more = f" and {len(blocking) - 1:,} more" * (len(blocking) > 1)
        cause = f"Dask has paused the worker {blocking[0]}{more} for lack of memory"
        self._mention(f"{cause}. Waiting up to {PAUSED_SECONDS} s for that to end.", seconds)
        if seconds > PAUSED_SECONDS:
            raise SpectrailError(
                f"{cause}, and no task has run for {PAUSED_SECONDS} s. Restart the workers with a "
                "--memory-limit of 1 GB for each thread, and at least 2 GB. Finished work is "
                "kept: run the same command again."
            )
        return True

    def refuse_blind(self, worker: str, url: str, fault: str | None) -> None:
        if fault:
            raise InputError(
                f"{worker} cannot see {url}: {fault}. The logs and the store must be on a shared "
                "disk or an object store, with credentials on every worker."
            )

    def _workers(self) -> dict[str, int]:
        with _asking():
            return self._client.nthreads()

    def _mention(self, message: str, seconds: float) -> None:
        if seconds >= QUIET_SECONDS and message not in self._said:
            self._said.add(message)
            log.warning("%s", message)

    def _check_sees(self, url: str, workers: list[str] | None) -> None:
        with _asking():
            faults = self._client.run(can_see, url, workers=workers, on_error="ignore")
        for worker, fault in faults.items():
            self.refuse_blind(f"The worker {worker}", url, fault)

    def _check_installs(self, workers: list[str]) -> None:
        def installed() -> str:  # nested, so that it travels by value to where Spectrail is not
            from importlib import import_module, metadata

            try:
                import_module("spectrail.workers.task.remote")
                return metadata.version("spectrail")
            except ImportError as error:
                return f"none ({error})"

        with _asking():  # Dask and Python first: where they differ, no function can travel
            stated: Any = self._client.get_versions()
            theirs = _by_place(stated["scheduler"], stated["workers"])
            for name, ours in _versions(stated["client"]).items():
                _check_same(name, ours, {at: _versions(each)[name] for at, each in theirs.items()})
            answers = workers and self._client.run(installed, workers=workers, on_error="ignore")
            found = _by_place(self._client.run_on_scheduler(installed), answers or {})
        _check_same("Spectrail", version("spectrail"), found)
        self._fit.update(workers)


def lost_scheduler() -> SpectrailError:
    return SpectrailError(
        "The Dask scheduler was lost. Finished work is kept: run the same command again."
    )


@contextmanager
def _asking() -> Iterator[None]:
    try:
        yield
    except (OSError, AttributeError, RuntimeError) as error:
        raise lost_scheduler() from error


def _by_place(scheduler: Any, workers: dict[str, Any]) -> dict[str, Any]:
    return {"scheduler": scheduler} | {f"worker {at}": each for at, each in workers.items()}


def _versions(stated: dict[str, Any]) -> dict[str, str]:
    packages = stated["packages"]
    python = ".".join(packages["python"].split(".")[:2])
    return {"Dask": packages["dask"], "distributed": packages["distributed"], "Python": python}


def _check_same(name: str, ours: str, found: dict[str, str]) -> None:
    for place, theirs in found.items():
        if theirs != ours:
            raise InputError(
                f"This is {name} {ours}, but the {place} has {theirs}. Install the same version "
                "on the scheduler and on every worker."
            )
