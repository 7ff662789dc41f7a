"""Compiling every kernel ahead of time, as the build of a container's image should.

numba compiles a kernel for the types that it is called with. So the product is put through its
jobs on small simulated logs, and each kernel is compiled for the types that really reach it.
"""

import importlib
import logging
import os
import pkgutil
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import spectrail
from spectrail import jit
from spectrail.data.simulate.machines import busy_hmm
from spectrail.errors import InputError
from spectrail.solver.core import effort

EVENTS = 12_000  # enough for each part of a model to be fitted and tested on held-out episodes
LARGE_BATCH = 66_000  # rows; a batch of under 2^16 is coded without a kernel
WITH_KERNELS = ("data", "solver", "workers")
INTEGERS = pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.uint8(), pa.uint16(), pa.uint32()


def compile_kernels(announce: Callable[[str], None]) -> dict[str, Any]:
    """Save the kernels beside the installed code. `missed` names any that no job reached."""
    if not os.access(installed := Path(jit.__file__).parent, os.W_OK):
        raise InputError(f"{installed} is read-only. Run this as the user who installed Spectrail.")
    jit.cache_beside_the_code()
    for name in WITH_KERNELS:
        package = importlib.import_module(f"spectrail.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            with suppress(ModuleNotFoundError):  # a reader of an extra, which has no kernel
                importlib.import_module(module.name)
    log = logging.getLogger("spectrail")
    level = log.level
    log.setLevel(logging.ERROR)  # what is said of the simulated logs concerns nobody
    try:
        for name, job in JOBS.items():
            announce(name)
            with tempfile.TemporaryDirectory(prefix="spectrail-") as folder:
                job(Path(folder))
    finally:
        log.setLevel(level)
    compiled, missed = jit.compiled_and_missed()
    return {"kernels": len(compiled), "missed": missed, "folder": str(installed)}


def _sequences(folder: Path) -> None:
    _nights(folder, "hmm", symbols=12, mean_length=12)
    # As if the log were far larger than the sample, and the sample than a candidate's budget.
    scaled = replace(effort.EFFORTS["quick"], candidate_events=EVENTS // 4, finishing_work=1e9)
    with (
        patch.object(effort, "SAMPLE_EVENTS", EVENTS // 4),
        patch.dict(effort.EFFORTS, quick=scaled),
    ):
        spectrail.fit(folder / "logs", method="refined", effort="quick")
    for method in ("cpsr", "markov", "paper"):
        spectrail.build(store=folder / "store", method=method, rebase="now", max_flagged=1)
        _use(folder)
    machine = busy_hmm(4, 4, 8, 0)
    machine.log_prob(*machine.sample(2, 0))


def _many_symbols(folder: Path) -> None:
    """Episodes that return to their own symbols, which only the gate and the cache can learn."""
    random, episodes = np.random.default_rng(0), np.arange(5 * EVENTS) // 12
    own = random.integers(300, size=(episodes[-1] + 1, 3))
    symbols = own[episodes, random.integers(3, size=len(episodes))]
    (day := folder / "logs" / "day").mkdir(parents=True)
    pq.write_table(pa.table({"episode": episodes, "observation": symbols}), day / "part.parquet")
    spectrail.build(folder / "logs", folder / "store", effort="quick", unit_events=EVENTS)
    _use(folder)
    log = pa.table({"episode": episodes, "observation": symbols % 40})
    few: Any = spectrail.fit(log, effort="quick")
    few.predict([1, 2])  # its gate has no counts, and so a live step of its own
    # With thousands of symbols, neither an n-gram nor the automaton has its compact form.
    spectrail.simulate("hmm", events=40 * EVENTS, symbols=5_000, out=folder / "more")
    spectrail.build(folder / "more", folder / "large", max_symbols=5_000, no_solve=True)


def _catalogues(folder: Path) -> None:
    _nights(folder, "catalogue", symbols=20_000)


def _outcomes(folder: Path) -> None:
    flags = {"time": "time", "attribute": ["segment", "amount"], "target": "pay"}
    model = _nights(folder, "loans", flags)
    history, times = ["submit", "check"], ["2026-01-05T09:00", "2026-01-05T10:00"]
    for now in (None, "2026-01-06T10:00"):
        model.reach(history, "pay", within="7d", times=times, now=now)
        model.time_to_next(history, times=times, now=now).quantile(0.9)
        model.time_left(history, times=times, now=now).quantile(0.9)
    spectrail.evaluate(model, folder / "logs", target="pay")


def _fields(folder: Path) -> None:
    fields = ["temperature", "vibration", "oil"]  # the last has nulls
    model = _nights(folder, "wear", {"field": fields})
    log = pq.read_table(folder / "logs")
    for ahead in (1, 3):
        model.forecast(log[:9].select(["observation", *fields]), ahead)
    log = log.append_column("hot", pa.array(log["temperature"].to_numpy() > 60))
    model = spectrail.fit(log, observation="none", field=["hot", "flow"], effort="quick")
    model.score(log, events=True)
    # Among many symbols, a field that moves the next one is applied by a kernel of its own.
    random, rows = np.random.default_rng(0), np.arange(2 * EVENTS)
    jumps = random.integers(2, size=len(rows))
    symbols = (rows + 16 * (jumps.cumsum() - jumps)) % 120
    log = pa.table({"episode": rows // 8, "observation": symbols, "jumps": jumps > 0})
    lifted: Any = spectrail.fit(log, field="jumps", effort="quick")
    lifted.predict([{"observation": 1, "jumps": True}])


def _decisions(folder: Path) -> None:
    model = _nights(folder, "gridworld", {"action": "action", "reward": "reward"})
    model.plan(0.9).act()
    for world in ("gridworld", "pocman"):
        spectrail.simulate(world, events=100, out=folder / world)


def _tables(folder: Path) -> None:
    spectrail.simulate("tree", events=2_000, columns=6, out=folder / "logs")
    table = pq.read_table(folder / "logs")
    amounts = table[0].to_numpy() + np.random.default_rng(0).lognormal(size=len(table))
    table = table.append_column("amount", pa.array(amounts))
    for method in ("best", "chow-liu", "paper"):
        model: Any = spectrail.fit(table, family="tree", method=method)
        model.score(table)
        model.impute(table[:9].drop_columns("amount"))
        model.quantiles(table[:9], "amount")
        model.predict()
        model.sample(9, seed=0)


def _layouts(folder: Path) -> None:
    """Ids, symbols and orders of each type, in rows that are grouped, interleaved or lists."""
    random, rows = np.random.default_rng(0), np.arange(LARGE_BATCH)
    columns = {
        "episode": rows // 6,
        "step": rows % 6,
        "observation": random.integers(5, size=len(rows)),
    }
    grouped, shuffled = pa.table(columns), random.permutation(rows)
    logs = [grouped.group_by("episode", use_threads=False).aggregate([("observation", "list")])]
    logs[0] = logs[0].rename_columns(["episode", "observations"])
    for kind in INTEGERS:
        ids = kind if kind.bit_width > 8 else pa.int32()
        logs += [grouped.cast(pa.schema({"episode": ids, "step": kind, "observation": kind}))]
        cells = logs[-1].drop_columns("episode")
        cells = cells.append_column("many", pa.array(rows % 60 * 2).cast(kind))
        spectrail.build(cells, folder / str(kind), family="tree", no_solve=True)
    texts = {name: pa.array(f"x{n}" for n in columns[name]) for name in ("episode", "observation")}
    encoded = {name: each.dictionary_encode() for name, each in texts.items()}
    logs += [pa.table(columns | texts), pa.table(columns | encoded)]
    for number, log in enumerate([*logs, *(log.take(shuffled) for log in logs[1:])]):
        spectrail.build(log, folder / str(number), no_solve=True, dim=4, max_test_length=1)


def _nights(folder: Path, kind: str, flags: dict[str, Any] | None = None, **shape: Any) -> Any:
    """A first build, one that adds a day and drops one, and every use of the model."""
    logs, store = folder / "logs", folder / "store"
    spectrail.simulate(kind, events=2 * EVENTS, out=logs, days=4, **shape)
    first, *_, last = sorted(logs.iterdir())
    last.rename(folder / "later")
    spectrail.build(logs, store, effort="quick", unit_events=EVENTS // 4, **flags or {})
    (folder / "later").rename(last)
    shutil.rmtree(first)
    spectrail.build(store=store)
    return _use(folder)


def _use(folder: Path) -> Any:
    logs, store = max((folder / "logs").iterdir()), folder / "store"
    model: Any = spectrail.load(store)
    seen, target = model.symbols[:2], model.symbols[2]
    history = [(model.actions[0], each) for each in seen] if model.actions else seen
    action = {"action": model.actions[0]} if model.actions else {}
    for events in (False, True):
        more = {"events": True} if events else {"top": 3, "states": True}
        spectrail.score(store, logs, folder / "scores", target=target, overwrite=True, **more)
    spectrail.evaluate(store, logs, top=3)
    spectrail.report(store, folder / "report.html")
    model.track(history, anomaly=True).update(history[0])
    model.predict(history, **action)
    model.predict(history, ahead=3)
    model.recommend(history)
    model.log_prob(history)
    model.sample(2, seed=0, history=history, max_length=20)
    model.expected_steps(history)
    model.reach(history, target, within=3)
    model.reach(history, target, precise=True)
    model.reach(history, {target, seen[0]})
    return model


JOBS = {
    "reading": _layouts,
    "sequences": _sequences,
    "large vocabularies": _many_symbols,
    "catalogues": _catalogues,
    "times and outcomes": _outcomes,
    "fields": _fields,
    "decisions": _decisions,
    "tables": _tables,
}
