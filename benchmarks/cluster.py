"""The work and the longest chain of a build, from Dask's task stream on eight worker processes.

A build is a series of *stages*, each of which waits for all the tasks of the one before. So its
longest chain is the longest task of each stage, and the client's own time. Tasks are measured in
processor time, since the workers may share a few cores. Waits for storage are not in it.
"""

import logging
import time
from collections import defaultdict
from functools import partial

from distributed import Client, LocalCluster, WorkerPlugin, get_task_stream
from harness import run_sections, scratch, table

import spectrail
from spectrail.data.sources.files import LogFile
from spectrail.runner.runner import in_batches
from spectrail.runner.units import cut_units
from spectrail.storage.groups import Ref
from spectrail.update import layers, reduce
from spectrail.workers.task.spans import Span

WORKERS = 8
LARGE = (10**9, 16)  # the events and the workers of the estimate
ROW_GROUP = 1_000_000
OF_THE_BASIS = ("choose_basis", "count_unit")
OF_THE_LAYERS = ("plan_sum", "sum_shard", "finish_layer")

Stages = list[tuple[str, list[float]]]


class ProcessorTime(WorkerPlugin):
    """A worker has one thread for tasks, so what its process uses during one is that task's."""

    def setup(self, worker):
        self.seconds = worker.processor_seconds = {}

    def transition(self, key, start, finish, **_):
        if finish == "executing":
            self.seconds[key] = -time.process_time()
        elif start == "executing":
            self.seconds[key] += time.process_time()


def stages_of(client: Client, build) -> tuple[Stages, float]:
    """Each stage's function and its tasks' seconds, in order; and the client's own seconds."""
    with get_task_stream(client) as stream:
        started = time.thread_time()
        build()
        own = time.thread_time() - started
    seconds = {}
    for found in client.run(lambda dask_worker: dask_worker.processor_seconds).values():
        seconds |= found
    stages = defaultdict(list)
    for task in sorted(stream.data, key=lambda task: task["startstops"][-1]["start"]):
        stages[task["key"].rpartition("-")[0]].append(seconds[task["key"]])
    return [(key.partition("-")[0], tasks) for key, tasks in stages.items()], own


def planned_units(events: int, workers: int) -> int:
    """Of one file with no date folder."""
    groups = [ROW_GROUP] * (events // ROW_GROUP)
    return len(
        cut_units([(Span(LogFile("log", "log", 1, ""), 0, len(groups)), groups)], None, workers)
    )


def estimate(stages: Stages, own: float, events: int, unit_bytes: int) -> tuple[float, float]:
    """The work and the chain of the LARGE build, from one whose units were of the same size.

    Reads and shards keep their length, and grow in number. The other tasks grow in length, less
    what the further workers share. The planner says how many rounds the sums take. `own` is the
    client's time in the LARGE build.
    """
    growth, workers = LARGE[0] / events, LARGE[1]
    terms = [(Ref("", "", unit_bytes), 1)] * planned_units(*LARGE)
    merges = 1 + (len(layers._in_groups(terms, by_size=True)) > 1)
    dense = []  # the terms of a task, and the tasks, at each level
    while len(terms) > reduce.LAST_FAN_IN:
        batches = in_batches(terms, workers, least=4, most=reduce.FAN_IN)
        dense, terms = [*dense, len(batches)], batches
    work = chain = own
    for name, tasks in stages:
        if name == "sum_to_total":  # the levels before it add about as many terms in each task
            work += tasks[0] * (1 + sum(dense))
            chain += tasks[0] * (1 + len(dense))
        elif name != "sum_to_partial":
            times = merges if name in OF_THE_LAYERS else 1
            longer = 1 if name in ("read_unit", "sum_shard") else max(growth / workers, 1)
            work += sum(tasks) * growth * times
            chain += (
                max(tasks) * times * (growth if name in ("plan_sum", "finish_layer") else longer)
            )
    return work, chain


def few_symbols(scale: float) -> None:
    chains(20, scale)


def many_symbols(scale: float) -> None:
    chains(5_000, scale)


def chains(symbols: int, scale: float) -> None:
    logging.getLogger("spectrail").setLevel(logging.ERROR)
    units = planned_units(*LARGE)
    events = WORKERS * int(LARGE[0] // units * scale)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(n_workers=WORKERS, threads_per_worker=1, memory_limit=0, **loopback)
    with cluster, Client(cluster) as client, scratch() as folder:
        client.register_plugin(ProcessorTime())
        spectrail.simulate("hmm", events=events, symbols=symbols, out=folder / "logs")

        def build(store: str, units: int = WORKERS, **more: object) -> tuple[Stages, float]:
            flags = {"client": client, "no_solve": True, "unit_events": events // units + 1, **more}
            run = partial(spectrail.build, folder / "logs", folder / store, **flags)
            return stages_of(client, run)

        build("warm")  # so that each worker has loaded the code
        basis = [stage for stage in build("basis")[0] if stage[0] in OF_THE_BASIS]
        stages, own = build("store", basis_from=folder / "basis")
        stored = sum(path.stat().st_size for path in folder.glob("store/groups/*/unit-*/**/*"))
        # The client's time follows the tasks. If only the reads grow in number, it can be measured.
        if "sum_shard" in dict(stages):
            large_own = own * LARGE[0] / events
        else:
            large_own = build("finer", units, basis_from=folder / "basis")[1]
    print(f"Measured: {events:,} events of {symbols:,} symbols, in processor seconds\n")
    rows = [
        (name, len(tasks), f"{sum(tasks):.2f}", f"{max(tasks):.2f}")
        for name, tasks in (*basis, *stages, ("the client", [own]))
    ]
    table(("Stage", "Tasks", "Work", "Longest"), rows)
    work, chain = estimate(stages, large_own, events, stored // WORKERS)
    pilot = sum(max(tasks) for _, tasks in basis)
    shares = f"1/{work / chain:.0f}", f"1/{(work + pilot) / (chain + pilot):.0f}"
    print(f"Estimated: {LARGE[0]:,} events on {LARGE[1]} workers\n")
    heads = "Read tasks", "Work", "Chain", "The client's part", "Of the work", "With the basis"
    table(heads, [(units, f"{work:.1f}", f"{chain:.2f}", f"{large_own:.2f}", *shares)])


if __name__ == "__main__":
    run_sections(__doc__, few_symbols, many_symbols)
