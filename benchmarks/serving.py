"""A model at work: anomalies on hdfs, scoring speed on msnbc, and the latency of serving."""

import argparse
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from harness import measure, scratch, table

import spectrail

FALSE_ALARM_WEIGHT = 99  # normal.parquet is a 1% sample of the normal blocks
RATES = (0.01, 0.001)
TRACKED_EVENTS = 20_000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data sets")
    parser.add_argument("--quick", action="store_true", help="a tiny size, to try the script")
    options = parser.parse_args()
    sequences, effort = options.data / "sequences", "quick" if options.quick else "standard"
    with scratch() as folder:
        anomalies(sequences / "hdfs", folder, effort)
        log = sequences / "msnbc" / ("test.parquet" if options.quick else "train.parquet")
        spectrail.build(log, store=folder / "msnbc", effort=effort)
        spectrail.export(folder / "msnbc", folder / "model")
        scoring(folder / "model", log, folder, copies=2 if options.quick else 4)
        serving(folder / "model", log)


def anomalies(data, folder, effort):
    spectrail.build(data / "train.parquet", store=folder / "hdfs", effort=effort)
    scores = []
    for name in ("normal", "abnormal"):
        spectrail.score(folder / "hdfs", data / f"{name}.parquet", folder / name)
        scores.append(pq.read_table(folder / name))
    rows = []
    for column, sign in (("anomaly", 1), ("log_prob", -1)):
        normal, abnormal = (np.sort(sign * each[column].to_numpy()) for each in scores)
        tried = np.unique(np.append(normal, abnormal))
        best = tried[detection(normal, abnormal, tried)[0].argmax()]
        thresholds = {"best, chosen with the labels": best}
        if column == "anomaly":
            thresholds |= {f"--false-alarm-rate {rate}": -np.log10(rate) for rate in RATES}
        for name, threshold in thresholds.items():
            f1, recall, alarms = detection(normal, abnormal, threshold)
            rows.append((column, name, f"{f1:.3f}", f"{recall:.1%}", f"{alarms:.2%}"))
    table(("hdfs, by", "Threshold", "F1", "Abnormal caught", "Normal flagged"), rows)


def detection(normal, abnormal, threshold):
    """F1, recall and the false-alarm rate of flagging sorted scores above a threshold."""
    false, true = (len(s) - np.searchsorted(s, threshold, "right") for s in (normal, abnormal))
    f1 = 2 * true / (true + len(abnormal) + FALSE_ALARM_WEIGHT * false)
    return f1, true / len(abnormal), false / len(normal)


def scoring(model, log, folder, copies):
    events = pq.read_table(log)
    (folder / "shuffled").mkdir()
    (folder / "copies").mkdir()
    shuffled = events.take(np.random.default_rng(0).permutation(len(events)))
    named = pc.binary_join_element_wise("visitor", shuffled["episode"].cast(pa.string()), "-")
    shuffled = shuffled.drop_columns("episode").append_column("episode", named)
    pq.write_table(shuffled, folder / "shuffled" / "log.parquet")
    for copy in range(copies):
        shutil.copy(log, folder / "copies" / f"{copy}.parquet")
    cases = {
        "as logged": (log, {}),
        "--top 5 --states": (log, {"top": 5, "states": True}),
        "shuffled, text ids": (folder / "shuffled", {}),
        f"{copies} copies": (folder / "copies", {"ids_per_file": True, "accept": "copies"}),
    }
    rows = []
    for name, (logs, flags) in cases.items():
        run = measure(score_once, model, logs, folder / "out", events[:1000], flags)
        count, seconds = run.result
        rows.append((name, f"{count:,}", f"{count / seconds:,.0f}", f"{run.peak_mb:,.0f}"))
    table(("Scoring msnbc, one thread", "Events", "Events/s", "Peak MB"), rows)


def score_once(model, logs, out, warm_up, flags):
    """From the log's files to `_SUCCESS`, once the kernels are loaded."""
    spectrail.score(model, warm_up, out, overwrite=True, threads=1, **flags)
    started = time.perf_counter()
    summary = spectrail.score(model, logs, out, overwrite=True, threads=1, **flags)
    return summary["events"], time.perf_counter() - started


def serving(file, log):
    model = spectrail.load(file)
    events = next(pq.ParquetFile(log).iter_batches(TRACKED_EVENTS)).to_pydict()
    latencies, tracker = [], model.track()
    for step, symbol in zip(events["step"], events["observation"], strict=True):
        tracker = tracker if step else model.track()
        started = time.perf_counter()
        tracker.update(symbol)
        tracker.predict()
        latencies.append(time.perf_counter() - started)
    median, slow = 1e6 * np.percentile(latencies, [50, 99])
    commands = {
        "`spectrail predict`": ["-m", "spectrail", "predict", file, model.symbols[0]],
        "Python importing only NumPy": ["-c", "import numpy"],
    }
    rows = [("Tracker: update and predict", f"{median:.0f} µs; 99% within {slow:.0f} µs")]
    for name, words in commands.items():
        seconds = np.median([measure([sys.executable, *words]).seconds for _ in range(3)])
        rows.append((name, f"{seconds:.2f} s"))
    table(("Serving", "Median"), [*rows, ("Model file", f"{file.stat().st_size / 1e6:.1f} MB")])


if __name__ == "__main__":
    main()
