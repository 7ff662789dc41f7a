"""Writing small logs, and saying the slow way what a store of them must hold."""

import itertools
import os
import random
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from support.reference_sketch import reference_sketch

import spectrail
from spectrail.solver.core.episodes import Episodes
from spectrail.state.manifest import Store
from spectrail.update.basis import job_for
from spectrail.workers.families.sequence import ingest
from spectrail.workers.ingest import stitch
from spectrail.workers.spill import merge, runs
from spectrail.workers.spill import write as spill_write
from spectrail.workers.sums import total
from spectrail.workers.task.job import Place

DAY = 86_400
FIRST_DAY = 20_000  # 2024-10-04
QUICK = {"method": "markov", "effort": "quick"}
NAMINGS = [int, str, lambda n: f"user-{n}", lambda n: 2**62 - 7 * n, lambda n: -n]  # of ids
_stamps = itertools.count(1_700_000_000)


def walk(rng, length, symbols="abcd"):
    """A chain in which each symbol is mostly followed by the next."""
    place, walked = 0, []
    for _ in range(length):
        walked.append(symbols[place])
        place = (place + 1 if rng.random() < 0.8 else rng.randrange(9)) % len(symbols)
    return walked


def rows_of(ids, seed=0, symbols="abcd", length=(3, 12)):
    """Grouped rows of (episode, step, observation)."""
    rng = random.Random(seed)
    return [
        (episode, step, symbol)
        for episode in ids
        for step, symbol in enumerate(walk(rng, rng.randint(*length), symbols))
    ]


def write(path, rows, group_rows=None, times=False, names=("episode", "step", "observation")):
    path.parent.mkdir(parents=True, exist_ok=True)
    columns = [list(column) for column in zip(*rows, strict=True)] or [[] for _ in names]
    table = dict(zip(names, columns, strict=True))
    if times:
        table["step"] = pa.array(table["step"], pa.timestamp("s"))
    pq.write_table(pa.table(table), path, row_group_size=group_rows)
    stamp = next(_stamps)  # two writes within a clock's tick must still differ
    os.utime(path, (stamp, stamp))
    return path


def day_folder(day):
    return f"date={np.datetime64(FIRST_DAY + day, 'D')}"


def episodes_in(rows, gap=None):
    """Group by id, sort by step with ties in the order given, and cut at long pauses."""
    by_id = defaultdict(list)
    for episode, step, symbol in rows:
        by_id[str(episode)].append((step, symbol))
    episodes = []
    for events in by_id.values():
        events.sort(key=lambda event: event[0])
        for number, (step, symbol) in enumerate(events):
            if number == 0 or (gap is not None and step - events[number - 1][0] > gap):
                episodes.append([])
            episodes[-1].append(symbol)
    return episodes


def job_of(store):
    manifest = Store(store).current()
    place, sketched = Place(Store(store).url, manifest.generation), manifest.sketched
    return job_for(place, manifest.settings, sketched.basis, sketched.layout)


def assert_holds(store, episodes, learnt=None):
    """The store's total, as zarr reads it, is the reference's sketch of these episodes.

    `learnt` has None for each that has ended, and for each other the events that count.
    """
    job, state = job_of(store), spectrail.status(store)
    learnt, code = learnt or [None] * len(episodes), job.coder.observations.code_of
    coded = [list(map(code, own[:most])) for own, most in zip(episodes, learnt, strict=True)]
    batch = replace(Episodes.from_lists(coded), ended=np.array([n is None for n in learnt]))
    assert (state["events"], state["episodes"]) == (sum(map(len, episodes)), len(episodes))
    assert state["running"] == np.sum(~batch.ended)
    stored = zarr.open_group(f"{store}/{state['sketch']}", mode="r")
    for name, expected in reference_sketch(job.basis.statistics[0], batch).items():
        np.testing.assert_array_equal(stored[name][:], expected)


def fresh_digest(logs, store, folder, **flags):
    other = folder / f"fresh-{next(_stamps)}"
    return spectrail.build(logs, store=other, basis_from=store, no_solve=True, **flags).digest


def snapshot(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def shrink_buffers(patch):
    """Make a few dozen rows take the paths that billions do."""
    patch.setattr(ingest, "SMALLEST_BLOCK", 9)
    patch.setattr(spill_write, "RUN_WEIGHT", 25)
    patch.setattr(runs, "LONG_PIECE", 20)
    patch.setattr(runs, "PIECE_CHUNK", 3)
    patch.setattr(runs, "EVENT_CHUNK", 4)
    patch.setattr(stitch, "EVENTS_AT_A_TIME", 30)
    patch.setattr(merge, "WINDOW", 12)
    patch.setattr(total, "KERNEL_BATCH", 40)
    patch.setattr("spectrail.workers.spill.probe.KEYS_AT_A_TIME", 6)
    patch.setattr("spectrail.update.reduce.LEAST_TASK_LOAD", 20)
    patch.setattr("spectrail.update.reduce.FAN_IN", 4)
    patch.setattr("spectrail.runner.regroup.MOST_RUNS", 4)
    patch.setattr("spectrail.runner.regroup.MOST_LOCAL_RUNS", 4)
    patch.setattr("spectrail.runner.regroup.FAN_IN", 4)
