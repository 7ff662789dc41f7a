"""Tasks on a dask.distributed cluster. Only plans and receipts pass through the client."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import fields, is_dataclass
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from distributed import Client, KilledWorker, Security

from spectrail.data.sources.files import LogFile
from spectrail.errors import InputError, SpectrailError
from spectrail.runner.watch import Watch, lost_scheduler
from spectrail.workers.task.remote import can_see, run_task

log = logging.getLogger("spectrail")

Found = TypeVar("Found")

CONNECT_SECONDS = 15  # a live scheduler answers far sooner, and a wrong address fails fast
LOOK_SECONDS = 2  # between looks at the workers
QUEUED_PER_THREAD = 2  # Dask queues a group of tasks that is larger than this


@contextmanager
def connected(address: str | None, client: Any) -> Iterator["Cluster"]:
    if client is not None:
        if not isinstance(client, Client):
            raise InputError(f"`client` must be a dask.distributed Client, not {client!r}.")
        yield Cluster(client)
        return
    if (address or "").startswith(("tls://", "wss://")):
        _check_certificates(address)
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SpectrailError(
            f"No Dask scheduler answers at {address}: {error}. Check the address, or leave out "
            "--scheduler to run on this machine."
        ) from error
    with client:
        yield Cluster(client)


def _check_certificates(address: str | None) -> None:
    try:
        fault = None if Security().get_connection_args("client")["ssl_context"] else "none is set"
    except OSError as error:
        fault = f"those that are set cannot be loaded ({error})"
    if fault:
        raise InputError(
            f"{address} needs TLS certificates, and {fault}. Name their files in "
            "DASK_DISTRIBUTED__COMM__TLS__CA_FILE, DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT and "
            "DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY."
        )


class Cluster:
    """It never waits for workers before it submits: an adaptive cluster starts them for tasks."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._watch = Watch(client)
        self._looked = time.monotonic()

    @property
    def threads(self) -> int:
        return max(self._watch.threads(), 1)

    def run(
        self,
        function: Callable[..., Any],
        items: Sequence[Any],
        shared: tuple,
        done: Callable[[int], None],
    ) -> list[Any]:
        common: Any = _Opaque((function, shared)).open
        # Many tasks share one copy, made by a task so that it outlives a lost worker. A few each
        # carry their own: Dask would not queue them, but pile them on the worker with the copy.
        is_shared = len(items) > QUEUED_PER_THREAD * self.threads
        if is_shared:
            common = self._client.submit(_Opaque(common).open, pure=False)
        wrapped = [_Opaque(item).open for item in items]
        name = function.__name__  # which the dashboard and the task stream then show
        futures = self._client.map(run_task, wrapped, key=name, common=common, pure=False)
        finished: SimpleQueue[int] = SimpleQueue()
        for number, future in enumerate(futures):
            future.add_done_callback(lambda _, number=number: finished.put(number))
        results: list[Any] = [None] * len(items)
        unfetched, fetcher = dict(enumerate(futures)), ThreadPoolExecutor(1, "spectrail-fetch")
        try:
            for _ in items:
                number = self._watched(finished.get)
                # A result can be lost before it is fetched, and is then waited for all over again.
                fetch = fetcher.submit(futures[number].result)
                self._watched(fetch.exception)
                results[number] = self._result(fetch, futures[number], function, items[number])
                unfetched.pop(number).release()  # or Dask would make it again if its worker died
                done(number)
            self._watch.check_newcomers()  # before anything is built on what they made
        finally:
            if self._client.status == "running":
                self._client.cancel([*[common] * is_shared, *unfetched.values()])
            fetcher.shutdown(wait=False)
        return results

    def check_sees(self, url: str) -> None:
        if not self._watch.threads():  # the file may be a probe, and gone when a worker comes
            fault = self.run(can_see, [url], (), lambda _: None)[0]
            self._watch.refuse_blind("A worker", url, fault)
        self._watch.require(url)

    def _watched(self, wait: Callable[..., Found]) -> Found:
        """What `wait(timeout=...)` gives in the end, unless the cluster stalls for too long."""
        idle_since = time.monotonic()
        while True:
            if time.monotonic() - self._looked >= LOOK_SECONDS:
                if not self._watch.is_stalled(time.monotonic() - idle_since):
                    idle_since = time.monotonic()
                self._looked = time.monotonic()
            with suppress(Empty, TimeoutError):
                return wait(timeout=LOOK_SECONDS)

    def _result(self, fetch: Any, future: Any, function: Callable[..., Any], item: Any) -> Any:
        try:
            result, messages = fetch.result()
        except Exception as error:
            if future.status != "error":
                raise lost_scheduler() from error
            self._watch.check_newcomers()  # an unfit worker explains an obscure error
            if isinstance(error, KilledWorker):
                raise _killed(function, item, error.last_worker.address) from error
            raise
        for level, message in messages:
            log.log(level, "%s", message)
        if isinstance(result, SpectrailError):
            self._watch.check_newcomers()
            raise result
        return result


class _Opaque:
    """Keeps Dask from searching a value for tasks, which is slow and rebuilds tuples."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def open(self) -> Any:
        return self._value


def _killed(function: Callable[..., Any], item: Any, worker: str) -> SpectrailError:
    urls = list(dict.fromkeys(file.url for file in _files_in(item)))
    reads = f", which reads {urls[0]}" if urls else ""
    reads += f" and {len(urls) - 1:,} more file{'s' * (len(urls) > 2)}" if urls[1:] else ""
    return SpectrailError(
        f"Workers keep dying on the task {function.__name__}{reads}. The last was {worker}, whose "
        f"log may say why: {'a crash on a damaged file, ' * bool(urls)}a machine that was taken "
        "away, or too little memory (give each thread 1 GB, and one worker 2 GB). Finished work "
        "is kept: mend the cause, and run the same command again."
    )


def _files_in(item: Any) -> Iterator[LogFile]:
    if isinstance(item, LogFile):
        yield item
    elif isinstance(item, list | tuple):
        for each in item:
            yield from _files_in(each)
    elif is_dataclass(item):
        yield from _files_in([getattr(item, field.name) for field in fields(item)])
