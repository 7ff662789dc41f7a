"""The figures of the README, in under half an hour on two cores.

python benchmarks/summary.py [--data DIR] [--code DIR] [--only sketching msnbc] [--quick]

The rows that need the public data, or the code log, are left out without it.
"""

import logging
import shutil
import time

import accuracy
import numpy as np
import outcomes
import pandas as pd
import peers
import sensors
import serving
import speed
from harness import measure, parser_with_logs, scratch, table
from kneser_ney import best_kneser_ney
from nightly import costed

import spectrail

FALSE_ALARM_RATE = 0.001


def sketching(options, work):
    for name in ("HMM, 20 symbols", "HMM, 10,000 symbols"):
        source = speed.SOURCES[name]
        events = source["events"] // (100 if options.quick else 1)
        with scratch() as folder:
            spectrail.simulate(**source | {"events": events}, out=(logs := folder / "logs"))
            size, rate, *_, times, peak, _ = speed.side_by_side(
                logs, peers.prepare(logs, folder), events
            )
        yield (
            f"Sketching {size} events of {name.removeprefix('HMM, ')}",
            f"{float(rate):.0f}M events/s in {int(peak) / 1e3:.1f} GB",
            f"{times} times DuckDB's trigram count",
        )


def code(options, work):
    """Its last part, a hundredth of it, comes as a night."""
    folder, logs, store = options.code / "top8k", work / "logs", work / "store"
    *parts, last = sorted((folder / "train").iterdir())[: 2 if options.quick else None]
    logs.mkdir()
    for part in parts:
        shutil.copy(part, logs)
    first = measure(costed, "build", logs=logs, store=store, effort=options.effort)
    shutil.copy(last, logs)
    built, seconds = measure(costed, "build", store=store).result
    found = spectrail.evaluate(store, folder / "test.parquet")
    yield (
        f"{built['events'] / 1e6:.0f}M tokens of C source",
        f"{found['bits_per_event']:.2f} bits per event, in {first.peak_mb / 1e3:.1f} GB",
        f"Its own Kneser-Ney counts: {found['kneser_ney_bits_per_event']:.2f}",
    )
    yield (
        "A night that adds 1% to that",
        f"{seconds:.0f} core-seconds",
        f"The first build: {first.result[1]:.0f}",
    )


def purchases(options, work):
    folder, most = options.data / "outcomes" / "shop", 2_000 if options.quick else None
    train = outcomes.Log.read(folder / "train.parquet", most)
    test = outcomes.Log.read(folder / "test.parquet", most)
    flags = {"time": "time", "attribute": outcomes.SHOP_ATTRIBUTES, "target": "purchase"}
    (before, came), (asked, bought) = (log.before_and_whether("purchase") for log in (train, test))
    moments = outcomes.some(asked, outcomes.TEST_ROWS)
    ours = outcomes.answers(outcomes.fitted(train, options, **flags), test, moments, "purchase")
    peer = outcomes.boosted(
        train, train.features(train, flags), np.flatnonzero(before), came, "binary"
    )
    theirs = peer.predict(test.features(train, flags).iloc[moments])
    ours, theirs = (outcomes.nats(each, bought[moments]).mean() for each in (ours, theirs))
    yield "Will a shop's visitor buy?", f"Log loss {ours:.3f}", f"LightGBM: {theirs:.3f}"


def motion(options, work):
    train, test, names = sensors.of_records(options, "mocap6")
    model = spectrail.load(sensors.built(options, train, work / "store", *sensors.as_fields(names)))
    asked = pd.read_parquet(test), pd.read_parquet(train)[names].std(), [1], sensors.WARM_UP
    _, ours, naive, _ = sensors.forecast_rows(model, *asked, 50 if options.quick else 1)[0]
    yield "The next reading of motion sensors", f"Error {ours}", f"The last value: {naive}"


def msnbc(options, work):
    folder = options.data / "sequences" / "msnbc"
    bits = _evaluated(options, folder, work)["bits_per_event"]
    peer, _ = best_kneser_ney(*accuracy.read_split(folder))
    yield "The msnbc clickstream", f"{bits:.3f} bits per event", f"Kneser-Ney: {peer:.3f}"


def diginetica(options, work):
    found = _evaluated(options, options.data / "catalogues" / "diginetica", work, top=20)
    yield "The diginetica shop", f"Recall@20 {found['recall_at_k']:.3f}", "Best published: 0.547"


def taxi(options, work):
    found = _evaluated(options, options.data / "timed" / "taxi", work, time="time", ends="open")
    nats = found["time_log_likelihood"]
    yield "Taxi trips with times", f"{nats:.3f} nats an event", "Best published: 0.522"


def hdfs(options, work):
    folder, scores = options.data / "sequences" / "hdfs", []
    model = spectrail.fit(folder / "train.parquet", effort=options.effort)
    for name in ("normal", "abnormal"):
        scores.append(np.sort(model.score(folder / f"{name}.parquet")["anomaly"].to_numpy()))
    f1 = serving.detection(*scores, -np.log10(FALSE_ALARM_RATE))[0]
    ours = f"F1 {f1:.3f} at `--false-alarm-rate {FALSE_ALARM_RATE}`"
    yield "Anomalies in hdfs", ours, "DeepLog, as published: 0.945"


def _evaluated(options, folder, work, top=None, **flags):
    spectrail.build(folder / "train.parquet", work / "store", effort=options.effort, **flags)
    return spectrail.evaluate(work / "store", folder / "test.parquet", top=top)


NEEDS = {sketching: None, code: "code"}
NEEDS |= dict.fromkeys((purchases, motion, msnbc, diginetica, taxi, hdfs), "data")


def main():
    sections = {section.__name__: section for section in NEEDS}
    options = parser_with_logs(__doc__, sections).parse_args()
    options.effort = "quick" if options.quick else "standard"
    logging.getLogger("spectrail").setLevel(logging.ERROR)
    rows, started = [], time.perf_counter()
    for name in options.only:
        if (needed := NEEDS[sections[name]]) and not getattr(options, needed):
            print(f"{name}: left out, since it needs --{needed}")
            continue
        with scratch() as work:
            rows += sections[name](options, work)
    table(("", "Spectrail", "Compared with"), rows)
    print(f"That took {(time.perf_counter() - started) / 60:.0f} minutes.")


if __name__ == "__main__":
    main()
