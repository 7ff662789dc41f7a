"""Unattended operation: a month of nights, small files, 100,000 units, and outsize input."""

import pickle
import shutil
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import peers
import pyarrow as pa
import pyarrow.parquet as pq
from harness import measure, run_sections, scratch, table
from speed import write_interleaved

import spectrail


def nights(scale: float) -> None:
    events, rows = int(3e6 * scale), []
    for name in ("Grouped, integer ids", "Interleaved, text ids, sessions cross midnight"):
        with scratch() as folder:
            if name.startswith("Grouped"):
                spectrail.simulate("hmm", events=30 * events, out=folder / "all", days=30)
            else:
                write_interleaved(folder / "all", 30 * events, folder, events)
            days = sorted((folder / "all").iterdir())
            spent = measure(_month, days, folder).result
        rows.append((name, *(f"{s:.2f}" for s in spent), f"{spent[1] / spent[0]:.2f}"))
    table((f"Nights of {events:,} events", "Night 2, s", "Night 30, s", "Ratio"), rows)


def _month(days: list[Path], folder: Path) -> list[float]:
    """Nights 2 and 30 are each the median of five tries, on copies of the night before."""
    logs, store, trial, spent = folder / "logs", folder / "store", folder / "trial", []
    logs.mkdir()
    for night, day in enumerate(days, 1):
        day.rename(logs / day.name)
        tries = []
        for _ in range(5 * (night in (2, 30))):
            shutil.copytree(store, trial, copy_function=lambda a, b: Path(b).hardlink_to(a))
            started = time.perf_counter()
            spectrail.build(logs, store=trial, no_solve=True)
            tries.append(time.perf_counter() - started)
            shutil.rmtree(trial)
        spent += [statistics.median(tries)] if tries else []
        spectrail.build(logs, store=store, no_solve=True)
    return spent


def small_files(scale: float) -> None:
    rows = []
    for events in (int(20e6 * scale), int(100e6 * scale), int(500e6 * scale)):
        with scratch() as folder:
            spectrail.simulate("hmm", events=events, out=folder / "whole")
            spent = []
            for count in (10, int(10_000 * scale)):
                _recut(folder / "whole", folder / "logs", events // count)
                command = ["spectrail", "build", folder / "logs", "--store", folder / "store"]
                spent.append(measure([sys.executable, "-m", *command, "--no-solve"]).seconds)
                shutil.rmtree(folder / "logs")
                shutil.rmtree(folder / "store")
        rows.append((f"{events:,}", *(f"{s:.1f}" for s in spent), f"{spent[1] / spent[0]:.2f}"))
    table(("Events", "10 files, s", f"{count:,} files, s", "Ratio"), rows)


def _recut(source: Path, out: Path, rows: int) -> None:
    out.mkdir()
    waiting, number = [], 0
    for path in peers.files_of(source):
        part = pa.concat_tables([*waiting, pq.read_table(path)])
        while len(part) >= rows:
            pq.write_table(part[:rows], out / f"part-{number}.parquet")
            part, number = part[rows:], number + 1
        waiting = [part]


def many_units(scale: float) -> None:
    with scratch() as folder:
        done = measure(_stand_ins, folder, int(100_000 * scale))
    table(
        ("With stand-in tasks", "Measured"),
        [*done.result, ("Client's peak", f"{done.peak_mb:.0f} MB")],
    )


def _stand_ins(folder: Path, count: int) -> list[tuple[str, str]]:
    """A real build whose listing is made up, and whose tasks only report what real ones would."""
    import stand_ins

    log, store = folder / "log", folder / "store"
    spectrail.simulate("hmm", events=10_000, out=log)
    spectrail.build(log, store=folder / "basis", no_solve=True)
    graphs = stand_ins.install(next(log.iterdir()), count)
    started = time.perf_counter()
    flags = {"no_solve": True, "unit_events": stand_ins.GROUPS * stand_ins.GROUP_EVENTS}
    result = spectrail.build(log, store=store, basis_from=folder / "basis", **flags)
    first, started = time.perf_counter() - started, time.perf_counter()
    counts = {name: sum(g.tasks for g in graphs if g.name == name) for name in stand_ins.TASKS}
    spectrail.build(store=store, no_solve=True)
    catalog = sum(path.stat().st_size for path in store.glob("groups/*/catalog-*/**/*"))
    return [
        ("Units, events", f"{counts['read_unit']:,}, {result.events:.2g}"),
        ("First build: listing to commit", f"{first:.0f} s"),
        ("A build with nothing new", f"{time.perf_counter() - started:.0f} s"),
        ("Stitch tasks", f"{counts['probe'] + counts['stitch']:,}"),
        ("Sum tasks", f"{counts['sum_to_partial'] + counts['sum_to_total']:,}"),
        ("Largest graph", f"{max(g.tasks for g in graphs):,} tasks"),
        (
            "Largest graph, pickled",
            f"{max(len(pickle.dumps(g.sent)) for g in graphs) / 1e6:.1f} MB",
        ),
        ("Manifest", f"{max(p.stat().st_size for p in store.glob('manifests/*')) / 1e3:.1f} kB"),
        ("Catalog", f"{catalog / 1e6:.1f} MB"),
    ]


def outsize(scale: float) -> None:
    """Files that are small on disk and huge once decoded. Each is read, or else refused quickly."""
    rows = []
    for name, write in (
        ("One symbol of 64 kB, in every third of 100,000 rows", _long_symbol),
        ("2M different URLs of 300 bytes", _long_urls),
        ("A CSV of 100,000 columns", _wide_csv),
        ("One list of 100M events", _long_list),
    ):
        with scratch() as folder:
            log = measure(write, folder, scale).result
            done = measure(_sketch_or_refusal, log, folder / "store")
        rows.append((name, done.result[0], f"{done.result[1]:.1f}", f"{done.peak_mb:,.0f}"))
    table(("Log", "Outcome", "Core-seconds", "Peak MB"), rows)


def _sketch_or_refusal(log: Path, store: Path) -> tuple[str, float]:
    started = time.process_time()
    try:
        outcome = f"{spectrail.build(log, store, no_solve=True).events:,} events"
    except spectrail.InputError as error:
        outcome = str(error)
    return outcome, time.process_time() - started


def _symbols_log(folder: Path, codes: np.ndarray, names: list[str]) -> Path:
    symbols = pa.DictionaryArray.from_arrays(codes.astype(np.int32), names)
    symbols = symbols if len(names) < 100 else symbols.dictionary_decode()
    log = pa.table({"episode": np.arange(len(codes)) // 10, "observation": symbols})
    pq.write_table(log, folder / "log.parquet", store_schema=False)
    return folder / "log.parquet"


def _long_symbol(folder: Path, scale: float) -> Path:
    codes = np.random.default_rng(0).integers(3, size=int(100_000 * scale))
    return _symbols_log(folder, codes, ["a", "b", "x" * 65_536])


def _long_urls(folder: Path, scale: float) -> Path:
    """Between them come a few common pages, or there would be nothing to learn."""
    count = int(2e6 * scale)
    names = [f"https://shop.example/{number:0279}" for number in range(count + 10)]
    codes = np.column_stack(
        [np.arange(count) + 10, np.random.default_rng(0).integers(10, size=count)]
    )
    return _symbols_log(folder, codes.ravel(), names)


def _wide_csv(folder: Path, scale: float) -> Path:
    extra = range(int(100_000 * scale))
    lines = [",".join(["episode", "observation", *(f"c{n}" for n in extra)])]
    lines += [f"{row // 5},{'abc'[row % 3]}" + ",0" * len(extra) for row in range(50)]
    (folder / "log.csv").write_text("\n".join(lines))
    return folder / "log.csv"


def _long_list(folder: Path, scale: float) -> Path:
    events = np.random.default_rng(0).integers(5, size=int(100e6 * scale), dtype=np.int8)
    lists = pa.ListArray.from_arrays([0, len(events)], events)
    pq.write_table(pa.table({"observations": lists}), folder / "log.parquet")
    return folder / "log.parquet"


if __name__ == "__main__":
    run_sections(__doc__, nights, small_files, many_units, outsize)
