"""A nightly log: warm solves, running episodes, an incident, and three weeks of a real shop.

python benchmarks/nightly.py --data DIR --code DIR [--only running] [--effort E] [--quick]
"""

import argparse
import logging
import shutil
import time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from harness import measure, parser_with_logs, scratch, table

import spectrail
from spectrail.data.simulate.machines import KINDS, Machine, random_machine

RATE = 0.01
CLOSED = 99  # the symbol that ends a case, where the log has one
SHOP = {
    "episode": "session_id",
    "order": "timestamp",
    "then_by": "hit",
    "observation": "event_type",
}
WINDOW_DAYS = 10  # so that the store has eleven nights in which to stay level


def snapshot(machine: Machine, cases: int, seed: int, closes: bool) -> tuple[pa.Table, pa.Table]:
    """Cases that begin evenly until a third are cut off, and the same cases in full."""
    symbols, offsets = machine.sample(cases, seed)
    if closes:
        symbols, offsets = np.insert(symbols, offsets[1:], CLOSED), offsets + np.arange(cases + 1)
    offsets, random = np.unique(offsets), np.random.default_rng(seed)
    case = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    passed = random.lognormal(symbols % 3 / 2 - 1, 0.9).cumsum()  # some symbols are slower to come
    days, phase = passed - passed[offsets[:-1]][case], random.random(len(offsets) - 1)
    span = np.quantile(days[offsets[1:] - 1] / (1 - phase), 2 / 3)
    days += span * phase[case]
    times = ((20_000 + days) * 86_400).astype(np.int64).astype("datetime64[s]")
    log = pa.table({"episode": case, "time": times, "observation": symbols})
    return log.filter(days <= span), log


def chances_in(whole: pa.Table) -> dict[int, float]:
    """For each symbol, the share of the cases that have it."""
    cases = len(whole["episode"].unique())
    counts = whole.group_by("observation").aggregate([("episode", "count_distinct")])
    return {symbol: n / cases for symbol, n in zip(*counts.to_pydict().values(), strict=True)}


def running(options: argparse.Namespace) -> None:
    cases, rows = 500 if options.quick else 10_000, []
    for seed, kind in enumerate(KINDS[:1] if options.quick else KINDS):
        machine = random_machine(kind, 12, 12, seed)
        for name, flags in (
            ("`--idle none`", {"idle": "none"}),
            ("None", {}),
            ("`--end-symbol`", {"end_symbol": CLOSED}),
        ):
            closes = "end_symbol" in flags
            test, whole = snapshot(machine, 3 * cases, seed + 100, closes)
            model = spectrail.fit(
                snapshot(machine, cases, seed, closes)[0], **flags, **options.solve
            )
            flagged = model.score(test, false_alarm_rate=RATE)["flagged"].to_numpy()
            is_cut = np.bincount(test["episode"]) < np.bincount(whole["episode"])
            shares = [f"{flagged[chosen].mean():.2%}" for chosen in (is_cut, ~is_cut)]
            worst = max(abs(model.reach([], s) - true) for s, true in chances_in(whole).items())
            steps = model.expected_steps() / (len(whole) / len(is_cut)) - 1
            rows.append((kind, name, f"{worst:.3f}", f"{steps:+.1%}", *shares))
    head = "Machine", "Flag", "Largest error of `reach`", "Of `expected_steps`"
    table((*head, "Running flagged", "Ended flagged"), rows)


def shop(options: argparse.Namespace) -> None:
    """Each night as it came, and then the last one again without its purchases."""
    data = options.data / "outcomes" / "shop"
    train, test = (pq.read_table(data / f"{name}.parquet") for name in ("train", "test"))
    log = pa.concat_tables([train, test]).select(list(SHOP.values()))
    days = log["timestamp"].to_numpy().astype("datetime64[D]")
    first = test["timestamp"].to_numpy().min().astype("datetime64[D]")
    nights = first + np.arange(2 if options.quick else 21)
    with scratch() as folder:
        logs, store, rows = folder / "logs", folder / "store", []

        def write(day: np.datetime64, rows: pa.Table) -> None:
            (logs / f"date={day}").mkdir(parents=True, exist_ok=True)
            pq.write_table(rows, logs / f"date={day}" / "part.parquet")

        for day in first - 1 - np.arange(WINDOW_DAYS):
            write(day, log.filter(days == day))
        spectrail.build(logs, store, window=f"{WINDOW_DAYS}d", **SHOP, **options.solve)
        for day in nights:
            if day == nights[-1]:
                shutil.copytree(store, folder / "copy")
            write(day, log.filter(days == day))
            result = spectrail.build(store=store)
            size = sum(path.stat().st_size for path in store.rglob("*") if path.is_file())
            share = f"{result.drift['flagged_share']:.3f}"
            rows.append((day, share, result.held_back or "served", f"{size / 1e6:.1f}"))
            if result.held_back:
                spectrail.promote(store, result.latest_version)
        write(day, log.filter(days == day).filter(pc.field("event_type") != "purchase"))
        lost = spectrail.build(store=folder / "copy")
        share = f"{lost.drift['flagged_share']:.3f}"
        rows.append((f"{day}, no purchases", share, lost.held_back or "served", ""))
    table(("Night", "`flagged_share`", "The new version", "Store, MB"), rows)


def incident(options: argparse.Namespace) -> None:
    train, normal, abnormal = (
        pq.read_table(options.data / "sequences" / "hdfs" / f"{name}.parquet")
        for name in ("train", "normal", "abnormal")
    )
    abnormal = abnormal.take(np.random.default_rng(0).permutation(len(abnormal)))
    rows, flags = [], options.solve
    with scratch() as folder:
        logs, store, lists = folder / "logs", folder / "store", folder / "flagged"
        logs.mkdir()

        def build(name: str, **more: object) -> None:
            result = spectrail.build(logs, store, **flags, **more)
            later = spectrail.score(
                store, abnormal[-2_000:], folder / "later", false_alarm_rate=RATE, overwrite=True
            )
            share = f"{result.drift['flagged_share']:.1%}" if result.drift else ""
            rows.append(
                (name, share, "held back" if result.held_back else "served", later["flagged"])
            )

        pq.write_table(train, logs / "0.parquet")
        build("4,855 normal blocks")
        pq.write_table(normal[:1_200], logs / "1.parquet")
        build("A night of 1,200 normal ones")
        pq.write_table(pa.concat_tables([normal[1_200:2_400], abnormal[:120]]), logs / "2.parquet")
        build("1,200 more, and 120 abnormal")
        spectrail.score(store, logs / "2.parquet", lists, false_alarm_rate=RATE, flagged_only=True)
        build("With that night's flagged blocks excluded", exclude=lists)
    table(("Build", "`flagged_share`", "The new version", "Of 2,000 other abnormal, flagged"), rows)


def costed(command: str, **flags: object) -> tuple[dict, float]:
    """A command's result, and its processor seconds from the start of the process."""
    logging.getLogger("spectrail").setLevel(logging.ERROR)
    result = getattr(spectrail, command)(**flags)
    return result if isinstance(result, dict) else result.to_json(), time.process_time()


def warm(options: argparse.Namespace) -> None:
    """The code log: a build of 70 parts, a night for each other part, and a fresh solve."""
    code, (first, count) = options.code / "top8k", (4, 1) if options.quick else (70, 30)
    parts = sorted((code / "train").iterdir())
    with scratch() as folder:
        logs, store, rows = folder / "logs", folder / "store", []
        logs.mkdir()
        for part in parts[:first]:
            shutil.copy(part, logs)

        def note(name: str, result: dict, seconds: float) -> None:
            bits = spectrail.evaluate(store, code / "test.parquet")["bits_per_event"]
            rows.append((name, f"{result['events']:,}", f"{seconds:.1f}", f"{bits:.4f}"))

        note(
            "First build", *measure(costed, "build", logs=logs, store=store, **options.solve).result
        )
        afresh = 0
        for night in range(count):
            shutil.copy(parts[first + night], logs)
            result, seconds = measure(costed, "build", store=store).result
            afresh += result["warm_since"] is None
            if night in (0, count - 1):
                note(f"Night {night + 1}", result, seconds)
        note("A fresh solve", *measure(costed, "solve", store=store, promote=True).result)
    table(("Build", "Events", "Core-seconds", "Test bits an event"), rows)
    print(f"{afresh} of the {count} nights were solved afresh.\n")


def steadiness(options: argparse.Namespace) -> None:
    """How far `reach` moves when the log of loans gains 0.2% more events."""
    events, rows = 20_000 if options.quick else 500_000, []
    flags = {"time": "time", "attribute": ["segment", "amount", "channel"], **options.solve}
    with scratch() as folder:
        logs, store, test = folder / "logs", folder / "store", folder / "test"
        spectrail.simulate("loans", events=events, days=60, out=logs / "first")
        spectrail.simulate("loans", events=5_000, seed=1, out=test)

        def reach(name: str) -> np.ndarray:
            spectrail.score(store, test, folder / name, events=True, target="pay")
            return pq.read_table(folder / name)["reach"].to_numpy()

        seconds = measure(costed, "build", logs=logs, store=store, **flags).result[1]
        before = reach("before")
        rows.append(("First build", f"{seconds:.1f}", "", ""))
        night = {"seed": 2, "first_episode": 10**8, "start_date": "2026-03-02", "days": 1}
        spectrail.simulate("loans", events=events // 500, out=logs / "night", **night)
        for name, command, more in (
            ("The night", "build", {}),
            ("A fresh solve in its place", "solve", {"promote": True}),
        ):
            seconds = measure(costed, command, store=store, **more).result[1]
            moves = np.abs(reach(command) - before)
            rows.append((name, f"{seconds:.1f}", f"{moves.mean():.4f}", f"{moves.max():.3f}"))
    table((f"{events:,} events", "Core-seconds", "Mean move of `reach`", "Largest"), rows)


def main() -> None:
    sections = {each.__name__: each for each in (warm, steadiness, running, incident, shop)}
    parser = parser_with_logs(__doc__, sections)
    parser.add_argument("--effort", help="as for build")
    parser.add_argument("--method", help="as for build")
    options = parser.parse_args()
    options.solve = {
        "effort": "quick" if options.quick else options.effort,
        "method": options.method,
    }
    if {"incident", "shop"} & set(options.only) and not options.data:
        parser.error("the incident and the shop need --data")
    if "warm" in options.only and not options.code:
        parser.error("the warm nights need --code")
    logging.getLogger("spectrail").setLevel(logging.ERROR)
    for name in options.only:
        sections[name](options)


if __name__ == "__main__":
    main()
