"""The sketch stage against bare decoding and DuckDB, and how it scales."""

import shutil
import sys
from pathlib import Path

import numpy as np
import peers
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from harness import measure, run_sections, scratch, table
from pyarrow import csv

import spectrail

THREADS = 2
AS_TEXT = "HMM, 20 symbols, as text"
SOURCES = {
    "HMM, 20 symbols": {"kind": "hmm", "events": 100_000_000},
    AS_TEXT: {"kind": "hmm", "events": 100_000_000},
    "PocMan": {"kind": "pocman", "events": 50_000_000},
    "HMM, 10,000 symbols": {"kind": "hmm", "symbols": 10_000, "events": 50_000_000},
}


def sketching(scale: float) -> None:
    rows = []
    for name, source in SOURCES.items():
        events = int(source["events"] * scale)
        with scratch() as folder:
            spectrail.simulate(**source | {"events": events}, out=(logs := folder / "logs"))
            if name == AS_TEXT:
                _respell(logs)
            rows.append((name, *side_by_side(logs, peers.prepare(logs, folder), events)))
    print(f"On {THREADS} threads; rates in millions of events a second\n")
    rates = ("Spectrail", "Decoding", "DuckDB")
    table(("Log", "Events", *rates, "Of decoding", "Times DuckDB", "Peak MB", "DuckDB MB"), rows)


def side_by_side(logs: Path, basis: Path, events: int) -> tuple[str, ...]:
    ours = measure(peers.sketch, logs, basis, THREADS)
    floor = measure(peers.decode, logs, THREADS).result
    peer = measure(peers.trigrams, logs, THREADS)
    rates = (f"{events / s / 1e6:.1f}" for s in (ours.result, floor, peer.result))
    ratios = f"{floor / ours.result:.2f}", f"{peer.result / ours.result:.1f}"
    return f"{events / 1e6:g}M", *rates, *ratios, f"{ours.peak_mb:.0f}", f"{peer.peak_mb:.0f}"


def _respell(logs: Path) -> None:
    """With text for ids and symbols, as most real logs have."""
    for path in peers.files_of(logs):
        part = pq.read_table(path)
        ids, symbols = (
            pc.binary_join_element_wise(prefix, part[name].cast(pa.string()), "-")
            for prefix, name in (("session", "episode"), ("page", "observation"))
        )
        pq.write_table(pa.table([ids, part["step"], symbols], names=part.column_names), path)


def workers(scale: float) -> None:
    events, rows = int(400e6 * scale), []
    with scratch() as folder:
        logs = folder / "logs"
        spectrail.simulate("hmm", events=events, out=logs)
        basis = peers.prepare(logs, folder)
        for name, timed in (("Threads", peers.sketch), ("Cluster", _on_cluster)):
            one, two = (measure(timed, logs, basis, count).result for count in (1, 2))
            rows.append((name, f"{one:.2f}", f"{two:.2f}", f"{one / two:.2f}"))
        one, two = (measure(peers.decode, logs, count).result for count in (1, 2))
        rows.append(("Bare decoding", f"{one:.2f}", f"{two:.2f}", f"{one / two:.2f}"))
    table((f"{events:,} events", "One worker, s", "Two workers, s", "Speed-up"), rows)


def _on_cluster(logs: Path, basis: Path, count: int) -> float:
    from distributed import Client, LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=count, threads_per_worker=1, **loopback) as cluster:
        return peers.sketch(logs, basis, count, client=Client(cluster))


def billions(scale: float) -> None:
    rows = []
    for events in (int(200e6 * scale), int(2e9 * scale)):
        with scratch() as folder:
            spectrail.simulate("hmm", events=events, out=folder / "logs")
            built = measure(spectrail.build, folder / "logs", folder / "store", no_solve=True)
            solved = measure(spectrail.build, store=folder / "store")
            stored = _size(folder / "store")
        seconds = built.result.seconds
        per_event = (seconds["sketch"] + seconds["reduce"]) / built.result.events * 1e9
        stages = (f"{seconds[stage]:.1f}" for stage in ("basis", "sketch", "reduce"))
        sizes = f"{built.peak_mb:.0f}", f"{solved.seconds:.0f}", f"{solved.peak_mb:.0f}", stored
        rows.append((f"{built.result.events:,}", *stages, f"{per_event:.1f}", *sizes))
    stages = ("Basis, s", "Sketch, s", "Reduce, s", "ns an event")
    table(("Events", *stages, "Peak MB", "Solve, s", "Solve peak MB", "Store MB"), rows)


def interleaved(scale: float) -> None:
    rows = []
    for events in (int(10e6 * scale), int(100e6 * scale)):
        with scratch() as folder:
            logs = folder / "logs"
            write_interleaved(logs, events, folder, min(events, 5_000_000))
            built = measure(spectrail.build, logs, folder / "store", no_solve=True)
            warm = measure(_built_again, logs, folder).result
            peer = measure(peers.trigrams, logs, THREADS, "timestamp")
            sizes = _size(logs), _size(folder / "store")
        ours = sum(built.result.seconds.values())
        times = [f"{each:.1f}" for each in (ours, warm, peer.result)]
        times += [f"{peer.result / ours:.1f}", f"{peer.result / warm:.1f}"]
        rows.append((f"{events:,}", *times, f"{built.peak_mb:.0f}", f"{peer.peak_mb:.0f}", *sizes))
    times = ("Build, s", "Warm, s", "DuckDB, s", "Times DuckDB", "Warm, times DuckDB")
    table(("Interleaved events", *times, "Peak MB", "DuckDB MB", "Log MB", "Store MB"), rows)


def _built_again(logs: Path, folder: Path) -> float:
    """Into a new store, in a process that has loaded the code by building one file's worth."""
    spectrail.build(peers.files_of(logs)[0], folder / "first", no_solve=True)
    return sum(spectrail.build(logs, folder / "second", no_solve=True).seconds.values())


def write_interleaved(logs: Path, events: int, folder: Path, per_file: int) -> None:
    """A site's log: in time order, with thousands of sessions open at once, and text ids."""
    logs.mkdir()
    rng, carried = np.random.default_rng(0), None
    for number in range(files := events // per_file):
        grouped = folder / "grouped"
        spectrail.simulate("hmm", events=per_file, out=grouped, seed=number)
        part = pq.read_table(grouped)
        shutil.rmtree(grouped)
        episode, step = (part[name].to_numpy().astype(np.int64) for name in ("episode", "step"))
        count, hour = episode.max() + 1, 3_600_000
        names = pa.array([f"s-{name:016x}" for name in rng.integers(0, 2**63, count).tolist()])
        starts, paces = rng.integers(0, 24 * hour, count), rng.integers(5_000, 60_000, count)
        time_ms = 1_767_225_600_000 + 24 * hour * number + starts[episode] + step * paces[episode]
        columns = names.take(episode), pa.array(time_ms, pa.timestamp("ms")), part["observation"]
        part = pa.table(columns, names=["episode", "timestamp", "observation"])
        part = pa.concat_tables([carried, part] if carried else [part]).sort_by("timestamp")
        end = pa.scalar(1_767_225_600_000 + 24 * hour * (number + 1), pa.timestamp("ms"))
        kept = len(part) if number == files - 1 else pc.sum(pc.less(part["timestamp"], end)).as_py()
        pq.write_table(part[:kept], logs / f"part-{number:03d}.parquet")
        carried = part[kept:]


def text(scale: float) -> None:
    events, rows = int(20e6 * scale), []
    with scratch() as folder:
        spectrail.simulate("hmm", events=events, out=folder / "logs")
        basis = peers.prepare(folder / "logs", folder)
        csv.write_csv(pq.read_table(folder / "logs"), log := folder / "log.csv")
        one, two = (measure(peers.sketch, log, basis, count, 1).result for count in (1, 2))
        rows.append((log.stat().st_size // 10**6, f"{one:.2f}", f"{two:.2f}", f"{one / two:.2f}"))
    table(("One CSV file, MB", "One thread, s", "Two threads, s", "Speed-up"), rows)


def start_up(scale: float) -> None:
    rows = []
    with scratch() as folder:
        spectrail.simulate("hmm", events=1_000, out=folder / "logs")
        build = ["-m", "spectrail", "build", folder / "logs", "--store", folder / "store"]
        for name, command in (
            ("spectrail --help", ["-m", "spectrail", "--help"]),
            ("A build of 1,000 events, no solve", [*build, "--no-solve", "--rebase", "now"]),
            ("Python alone", ["-c", "0"]),
        ):
            seconds = min(measure([sys.executable, *command]).seconds for _ in range(5))
            rows.append((name, f"{seconds:.2f}"))
    table(("Start-up", "Seconds"), rows)


def _size(folder: Path) -> str:
    return f"{sum(path.stat().st_size for path in folder.rglob('*')) / 1e6:,.0f}"


if __name__ == "__main__":
    run_sections(__doc__, sketching, workers, billions, interleaved, text, start_up)
