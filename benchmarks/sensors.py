"""Fields, and the CPSR's parameters, against what really happened in test logs.

python benchmarks/sensors.py --data DIR [--only mocap wear ...] [--quick]

Every model is built by the command line, with no flags but those that name the columns.
"""

import argparse
import json
import math
import subprocess
import sys
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import peers
import pyarrow as pa
import pyarrow.parquet as pq
from harness import measure, scratch, table
from scipy.stats import rankdata

import spectrail
from spectrail.data.simulate.wear import SENSORS

SPECTRAIL = [sys.executable, "-m", "spectrail"]
WARM_UP = 12  # steps of a recording that are not forecast
THREADS = 2


def command(*words):
    done = subprocess.run([*SPECTRAIL, *map(str, words), "--json"], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout)


def built(options, log, store, *flags):
    if options.quick and log.is_file():
        pq.write_table(pq.read_table(log)[:5_000], log := store.with_suffix(".parquet"))
    command("build", log, "--store", store, *flags, *["--effort", "quick"] * options.quick)
    return store


def of_records(options, name):
    """Its train and test files, and the columns that are fields."""
    train, test = (options.data / "records" / name / f"{p}.parquet" for p in ("train", "test"))
    return train, test, [n for n in pq.read_schema(train).names if n not in ("episode", "step")]


def as_fields(names):
    return "--observation", "none", "--field", ",".join(names), "--ends", "open"


def coins(options):
    train, test, names = of_records(options, "pocman-coins")
    compound = [word for name in names for word in ("--observation", name)]
    with scratch() as work:
        apart = command("evaluate", built(options, train, work / "a", *as_fields(names)), test)
        store = built(options, train, work / "b", *compound, "--ends", "open")
        glued = command("evaluate", store, test)
    bits = apart["bits_per_event"] - apart["field_log_likelihood"] / math.log(2)
    row = bits, glued["bits_per_event"], glued["baseline_bits_per_event"]
    heads = "pocman-coins, bits an event: 14 fields", "One compound symbol", "Its bigram"
    table(heads, [[f"{each:.3f}" for each in row]])


def forecast_rows(model, test, deviations, horizons, first, every=1, season=None):
    """For each horizon: the errors of the mean and of a naive guess, and the intervals' cover."""
    names, rows = list(deviations.index), []
    found = {ahead: [] for ahead in horizons}
    for _, episode in test.groupby("episode"):
        tracker, values = model.track(), episode[names].to_numpy()
        for step, record in enumerate(episode.to_dict("records")):
            for ahead in horizons if step >= first and step % every == 0 else ():
                if (at := step + ahead - 1) < len(values):
                    said = tracker.forecast(ahead).values()
                    ours = [(x.mean, x.quantile(0.05), x.quantile(0.95)) for x in said]
                    naive = values[at - season if season else step - 1]
                    found[ahead].append([values[at], naive, *np.transpose(ours)])
            tracker.update(record)
    for ahead, each in found.items():
        truth, naive, mean, low, high = np.swapaxes(each, 0, 1)
        errors = (np.mean(((x - truth) / deviations.to_numpy()) ** 2) ** 0.5 for x in (mean, naive))
        cover = np.mean((low <= truth) & (truth <= high))
        rows.append((ahead, *(f"{error:.3f}" for error in errors), f"{cover:.1%}"))
    return rows


def mocap(options):
    train, test, names = of_records(options, "mocap6")
    with scratch() as work:
        model = spectrail.load(built(options, train, work / "store", *as_fields(names)))
    deviations, every = pd.read_parquet(train)[names].std(), 50 if options.quick else 1
    rows = forecast_rows(model, pd.read_parquet(test), deviations, (1, 5), WARM_UP, every)
    table(("mocap6, steps ahead", "Error", "The last value's", "Within the 90% interval"), rows)


def meters(count, weeks, seed):
    """Hourly readings: each meter's own daily shape, quiet weekends and drifting weather."""
    random, hours = np.random.default_rng(seed), np.arange(weeks * 168)
    frames = []
    for meter in range(count):
        shape = np.convolve(random.normal(size=26), np.ones(3) / 3, "valid")[hours % 24]
        weather = pd.Series(random.normal(size=len(hours))).ewm(alpha=0.02).mean().to_numpy()
        warmth = 12 + 4 * np.sin(hours / 24 * 2 * np.pi) + 25 * weather
        load = (20 + 6 * shape) * np.where(hours % 168 < 120, 1, 0.6) - 0.4 * warmth
        noise = random.normal(size=(2, len(hours))) * [[1.0], [0.5]]
        read = {"load": load + noise[0], "warmth": warmth + noise[1]}
        frames.append(pd.DataFrame({"episode": meter, "step": hours, **read}))
    return pd.concat(frames)


def seasons(options):
    train, test, names = (
        meters(3 if options.quick else 20, 8, 0),
        meters(3, 8, 1),
        ["load", "warmth"],
    )
    with scratch() as work:
        train.to_parquet(log := work / "log.parquet", index=False)
        model = spectrail.load(built(options, log, work / "store", *as_fields(names)))
    every = 500 if options.quick else 29
    rows = forecast_rows(model, test, train[names].std(), (1, 24), 3 * 168, every, season=168)
    table(("Meters, hours ahead", "Error", "Last week's value's", "Within the 90% interval"), rows)


def auc(scores, labels):
    positives = labels.sum()
    above = rankdata(scores)[labels].sum() - positives * (positives + 1) / 2
    return above / positives / (len(labels) - positives)


def event_scores(store, log, *flags):
    command("score", store, log, "--events", "--out", out := store.with_name("scores"), *flags)
    return pd.read_parquet(out).sort_values(["episode", "step"])


def skab(options):
    train, test, names = of_records(options, "skab")
    with scratch() as work:
        scores = event_scores(built(options, train, work / "store", *as_fields(names)), test)
    usual, rows = pd.read_parquet(train)[names], pd.read_parquet(test)
    rows = rows.sort_values(["episode", "step"])
    labels, centred = rows["label"].to_numpy() > 0, (rows[names] - usual.mean()).to_numpy()
    hotelling = (centred @ np.linalg.inv(usual.cov()) * centred).sum(axis=1)
    row = [f"{auc(each, labels):.3f}" for each in (scores["surprise"], hotelling)]
    table(("skab: AUC of `surprise`", "Of Hotelling's T²"), [row])


def shop(options):
    folder, rows = options.data / "outcomes" / "shop", []
    flags = ["--episode", "session_id", "--order", "timestamp", "--then-by", "hit"]
    flags += ["--observation", "event_type", "--time", "timestamp", "--target", "purchase"]
    for name in ("device", "channel", "country", "visit_no"):
        flags += ["--attribute", name]
    clicks = pd.read_parquet(folder / "clicks.parquet")
    clicks = clicks.assign(episode=clicks["session_id"], step=clicks["events"] - 1)
    for fields in ("--field price --field category", "")[: 1 if options.quick else 2]:
        with scratch() as work:
            store = built(options, folder / "train.parquet", work / "s", *flags, *fields.split())
            test = pq.read_table(folder / "test.parquet")[: 5_000 if options.quick else None]
            pq.write_table(test, work / "test.parquet")
            scores = event_scores(store, work / "test.parquet", "--target", "purchase")
        asked = clicks.merge(scores, on=["episode", "step"])
        chances = np.where(asked["bought"], asked["reach"], 1 - asked["reach"])
        rows.append((fields or "No fields", f"{-np.log(chances.clip(1e-6)).mean():.4f}"))
    table(("Shop, with times and attributes", "Log loss of `reach`"), rows)


def fading_means(log):
    """The peer's inputs: the step, the regime, and each sensor's reading and fading means."""
    machines = log.groupby("episode")
    means = [machines[list(SENSORS)].ewm(alpha=a).mean() for a in (1 - 1e-9, 0.3, 0.1, 0.03)]
    regimes = pd.get_dummies(log["observation"]).reindex(columns=["idle", "normal", "heavy"])
    return np.hstack([log[["step"]], regimes, *means]).astype(float)


def wear(options):
    rows = []
    for events in (5_000,) if options.quick else (20_000, 200_000):
        with scratch() as work:
            for name, size, seed in (
                ("train", events, 0),
                ("test", 500 if options.quick else 30_000, 1),
            ):
                command("simulate", "wear", "--events", size, "--seed", seed, "--out", work / name)
            flags = "--field", ",".join(SENSORS), "--end-symbol", "failure"
            model = spectrail.load(built(options, work / "train", work / "store", *flags))
            train, test = (whole_lives(pd.read_parquet(work / name)) for name in ("train", "test"))
        said = []
        for _, machine in test.groupby("episode"):
            tracker = model.track()
            for record in machine.to_dict("records"):
                tracker.update(record)
                said.append(tracker.expected_steps())
        inputs, is_checked = fading_means(train), train["episode"].to_numpy() % 10 == 0
        fitted, checked = (
            lightgbm.Dataset(inputs[part], train["left"][part])
            for part in (~is_checked, is_checked)
        )
        settings = {"learning_rate": 0.05, "min_data_in_leaf": 50, "num_threads": 1, "verbose": -1}
        stopping = lightgbm.early_stopping(30, verbose=False)
        peer = lightgbm.train(settings, fitted, 1_000, [checked], callbacks=[stopping])
        errors = np.array([said, peer.predict(fading_means(test))]) - test["left"].to_numpy()
        late = errors[:, test["left"] < 20]
        figures = (*np.mean(errors**2, axis=1) ** 0.5, *np.mean(late**2, axis=1) ** 0.5)
        rows.append((f"{events:,}", *(f"{each:.2f}" for each in figures)))
    heads = "Steps left, RMSE", "LightGBM", "In the last 20 steps", "LightGBM"
    table(("Machines' events", *heads), rows)


def whole_lives(log):
    """The steps before each failure, with how many are left."""
    log = log.astype({"observation": str}).sort_values(["episode", "step"])
    log["left"] = log.groupby("episode").cumcount(ascending=False)
    has_failed = log.groupby("episode")["observation"].transform("last") == "failure"
    return log[has_failed & (log["left"] > 0)].reset_index(drop=True)


def scale(options):
    """Of one simulated file under 40 names, each with episodes of its own. Ten are then deleted."""
    each = 5_000 if options.quick else 5_000_000
    flags = {"field": list(SENSORS), "end_symbol": "failure", "ids_per_file": True}
    flags["accept"] = "copies"
    with scratch() as work:
        logs, store, events = work / "logs", work / "store", 40 * each
        command("simulate", "wear", "--events", each, "--out", work / "one")
        (simulated,) = peers.files_of(work / "one")
        logs.mkdir()
        for number in range(40):
            (logs / f"part-{number:02}.parquet").hardlink_to(simulated)
        words = "build", logs, "--store", store, "--field", ",".join(SENSORS), "--ids-per-file"
        words += "--end-symbol", "failure", "--accept", "copies"
        whole = measure([*SPECTRAIL, *words, *["--effort", "quick"] * options.quick])
        (work / "warm-up").mkdir()
        head = next(pq.ParquetFile(simulated).iter_batches(20_000))
        pq.write_table(pa.table(head), work / "warm-up" / "head.parquet")
        ours = measure(peers.sketch, logs, store, THREADS, 1, **flags).result
        floor = measure(peers.decode, logs, THREADS).result
        for path in logs.glob("part-3*"):
            path.unlink()
        mirrored = spectrail.build(store=store, no_solve=True, allow_shrink=True, rebase="never")
        fresh = spectrail.build(logs, work / "fresh", basis_from=store, no_solve=True, **flags)
    rates = (f"{events / seconds / 1e6:.1f}" for seconds in (ours, floor))
    row = (
        f"{events:,}",
        f"{whole.seconds:.0f}",
        f"{whole.peak_mb:.0f}",
        *rates,
        f"{floor / ours:.2f}",
    )
    heads = "Build, s", "Peak MB", "Sketch, M events/s", "Decoding", "Of decoding", "Mirror holds"
    table(("Events of 8 numbers", *heads), [(*row, mirrored.digest == fresh.digest)])


def plain_numpy(parameters, test):
    """The chance of each event under the operators; "other" stands for a symbol that has none."""
    index, chances = {symbol: n for n, symbol in enumerate(parameters["symbols"])}, []
    operators = list(parameters["C"])
    for _, episode in test.groupby("episode"):
        state = parameters["c0"]
        for symbol in episode["observation"]:
            state = operators[index.get(symbol, index[spectrail.OTHER])] @ state
            chances.append(parameters["c_inf"] @ state)
            state = state / chances[-1]
    return np.array(chances)


def cpsr(options):
    small, large, tested = (
        (5_000, 10_000, 1_000) if options.quick else (300_000, 3_000_000, 100_000)
    )
    with scratch() as work:
        for seed, events in enumerate((small, large, tested)):
            command(
                "simulate",
                "pocman",
                "--events",
                events,
                "--seed",
                seed,
                "--out",
                work / f"{events}",
            )
        store = built(options, work / f"{small}", work / "best", "--ends", "open")
        parameters = spectrail.load(store).parameters()
        chances = plain_numpy(parameters, pd.read_parquet(work / f"{tested}"))
        row = "`parameters()` in NumPy", f"{small:,}", len(parameters["c0"])
        rows = [(*row, f"{-np.log2(chances).mean():.3f}", f"{chances.min():.0e}")]
        for events in (small, large):
            flags = "--ends", "open", "--method", "cpsr"
            store = built(options, work / f"{events}", work / f"cpsr-{events}", *flags)
            bits = command("evaluate", store, work / f"{tested}")["bits_per_event"]
            rank = len(spectrail.load(store).parameters(raw=True)["c0"])
            rows.append(("`--method cpsr`", f"{events:,}", rank, f"{bits:.3f}", ""))
    table(("PocMan", "Events", "States", "Bits an event", "Least chance"), rows)


def main():
    sections = {
        each.__name__: each for each in (coins, mocap, skab, shop, seasons, wear, cpsr, scale)
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="the public logs, for the first four sections")
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to try the script")
    options = parser.parse_args()
    if options.data is None and set(options.only) & set(list(sections)[:4]):
        parser.error("coins, mocap, skab and shop need --data")
    for name in options.only:
        sections[name](options)


if __name__ == "__main__":
    main()
