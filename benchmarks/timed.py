"""Times and attributes: accuracy on public logs and on known truth, and the cost of sketching.

python benchmarks/timed.py --data DIR [--only taxi bpi12w sepsis loans sketching] [--quick]
"""

import argparse
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from harness import scratch, table

import spectrail

DAY = 86_400
QUICK = "--quick" in sys.argv
SCALE = 0.02 if QUICK else 1


def episodes_in(rows: pa.Table, episode="episode", order="time") -> list[list[dict]]:
    found = defaultdict(list)
    for row in rows.to_pylist():
        found[row[episode]].append(row)
    return [sorted(each, key=lambda row: row[order]) for each in found.values()]


def built(logs, folder: Path, **flags) -> spectrail.SequenceModel:
    spectrail.build(logs, store=folder / "store", effort="quick" if QUICK else None, **flags)
    return spectrail.load(folder / "store")


def taxi(data: Path, folder: Path) -> None:
    model = built(data / "timed/taxi/train.parquet", folder, time="time", ends="open")
    found = spectrail.evaluate(model, data / "timed/taxi/test.parquet")
    table(["taxi", "Nats an event"], [["Spectrail", f"{found['time_log_likelihood']:.4f}"]])


def bpi12w(data: Path, folder: Path) -> None:
    """Over the prefixes of two events or more that are not the whole case."""

    def prefixes(name: str):
        for case in episodes_in(pq.read_table(data / f"timed/bpi12w/{name}.parquet")):
            for step, row in enumerate(case[:-1]):
                later = case[step + 1]["time"], case[-1]["time"]
                yield step, row, [(each - row["time"]).total_seconds() for each in later]

    model, spans = (
        built(data / "timed/bpi12w/train.parquet", folder, time="time"),
        defaultdict(list),
    )
    for step, row, truth in prefixes("train"):
        spans[row["observation"]] += [truth] * (step > 0)
    medians = {symbol: np.median(each, axis=0) for symbol, each in spans.items() if each}
    errors, tracker = [], model.track()
    for step, row, truth in prefixes("test"):
        tracker = tracker if step else model.track()
        tracker.update(row["observation"], time=row["time"])
        if step:
            ours = tracker.time_to_next().median, tracker.time_left().median
            errors.append(np.abs(np.array([ours, medians[row["observation"]]]) - truth) / DAY)
    means = zip(["Spectrail", "Medians by last activity"], np.mean(errors, axis=0), strict=True)
    rows = [[name, f"{gap:.3f}", f"{left:.3f}"] for name, (gap, left) in means]
    table(["bpi12w, mean absolute error in days", "Next gap", "Time left"], rows)


def sepsis(data: Path, folder: Path) -> None:
    """The chance of admission after three events, trained on the first 700 cases."""
    log = pyarrow.csv.read_csv(
        data / "sequences/sepsis/export.csv",
        parse_options=pyarrow.csv.ParseOptions(delimiter=";"),
    )
    names = ["age", *(field.name for field in log.schema if field.type == pa.bool_())]
    is_early = pc.is_in(log["case_id"], log["case_id"].unique()[:700])
    columns = {"episode": "case_id", "observation": "activity", "order": "timestamp"}
    model = built(log.filter(is_early), folder, attribute=names, **columns)
    truth, chances = [], defaultdict(list)
    for case in episodes_in(log.filter(pc.invert(is_early)), "case_id", "timestamp"):
        symbols = [row["activity"] for row in case]
        given = {n: next((row[n] for row in case if row[n] is not None), None) for n in names}
        truth.append("Admission NC" in symbols[3:])
        for name, attributes in (("With attributes", given), ("Without", None)):
            chances[name].append(model.reach(symbols[:3], "Admission NC", attributes=attributes))
    rows = [
        [name, f"{_auc(np.array(each), np.array(truth)):.3f}"] for name, each in chances.items()
    ]
    table(["sepsis", "AUC"], rows)


def _auc(scores: np.ndarray, truth: np.ndarray) -> float:
    return float((np.sign(scores[truth, None] - scores[~truth]).mean() + 1) / 2)


def loans(data: Path, folder: Path) -> None:
    """At the start of a case, against a million cases of the simulator."""
    spectrail.simulate("loans", events=int(200_000 * SCALE), days=60, out=folder / "log")
    spectrail.simulate("loans", events=int(5_000_000 * SCALE), seed=1, out=folder / "truth")
    model = built(folder / "log", folder, time="time", attribute=["segment", "amount", "channel"])
    truth, rows = pq.read_table(folder / "truth"), []
    for segment in ("private", "business"):
        own = truth.filter(pc.field("segment") == segment)
        starts = np.flatnonzero(own["step"].to_numpy() == 0)
        seconds = own["time"].cast(pa.int64()).to_numpy() / 1e3
        spans = np.maximum.reduceat(seconds, starts) - seconds[starts]
        paid = np.logical_or.reduceat(own["observation"].to_numpy() == "pay", starts)
        tracker = model.track(["submit"], attributes={"segment": segment})
        left = tracker.time_left()
        for name, ours, true in (
            ("Median days left", left.median / DAY, np.median(spans) / DAY),
            ("Mean days left", left.mean / DAY, spans.mean() / DAY),
            ("Chance of pay", tracker.reach("pay"), paid.mean()),
            ("Within 3d", tracker.reach("pay", "3d"), (paid & (spans <= 3 * DAY)).mean()),
        ):
            rows.append([f"{name}, {segment}", f"{ours:.3f}", f"{true:.3f}"])
    table(["loans", "Spectrail", "Truth"], rows)


def sketching(data: Path, folder: Path) -> None:
    """Ten million events in order of time, which is read with the flag and without."""
    spectrail.simulate("hmm", events=int(10_000_000 * SCALE), out=folder / "steps")
    log, random = pq.read_table(folder / "steps"), np.random.default_rng(0)
    times = 1_767_225_600_000 + np.exp(random.normal(4, 2, len(log))).astype(np.int64).cumsum()
    log = log.drop_columns("step").append_column("time", pa.array(times, pa.timestamp("ms")))
    pq.write_table(log, folder / "log.parquet")
    seconds = defaultdict(list)
    for flag in ("order", "time"):
        spectrail.build(log[:300_000], store=folder / flag, no_solve=True, **{flag: "time"})
    for run in range(3):
        for flag in ("order", "time"):
            started, flags = time.process_time(), {flag: "time", "basis_from": folder / flag}
            store = folder / f"{flag}{run}"
            spectrail.build(folder / "log.parquet", store=store, no_solve=True, **flags)
            seconds[flag].append(time.process_time() - started)
    plain, timed = (statistics.median(seconds[flag]) for flag in ("order", "time"))
    rows = [["--order", f"{plain:.2f}", 1], ["--time", f"{timed:.2f}", f"{plain / timed:.2f}"]]
    table(["Sketching", "Processor seconds", "Speed"], rows)


if __name__ == "__main__":
    sections = {each.__name__: each for each in (taxi, bpi12w, sepsis, loans, sketching)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path(), help="the folder of public data sets")
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to try the script")
    arguments = parser.parse_args()
    for chosen in arguments.only:
        with scratch() as working:
            sections[chosen](arguments.data, working)
