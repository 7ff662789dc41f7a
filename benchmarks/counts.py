"""Learning from every event, and ranking catalogues, at default settings on two threads.

python benchmarks/counts.py --data DIR --code DIR [--only curve catalogues] [--quick]
"""

import logging
import shutil
import time

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from harness import measure, parser_with_logs, scratch, table

import spectrail

RICH_SYMBOLS, RICH_FOLLOWERS, RICH_LENGTH = 500, 32, 100


def build(logs, store, threads=2, **flags):
    logging.getLogger("spectrail").setLevel(logging.ERROR)
    return spectrail.build(logs, store=store, threads=threads, **flags)


def build_and_cpu(logs, store, **flags):
    return build(logs, store, **flags), time.process_time()


def built(logs, work, **flags):
    """The build, and its processor seconds, peak and exported size as cells."""
    run = measure(build_and_cpu, logs, work / "store", **flags)
    result, seconds = run.result
    exported = spectrail.export(work / "store", work / "model.zip")["bytes"]
    return result, (f"{seconds:.0f}", f"{run.peak_mb:,.0f}", f"{exported / 1e6:,.0f}")


COSTS = ("Build, core-seconds", "Peak MB", "Model MB")


def curve(options):
    folder, rows = options.code / "top8k", []
    for parts in (1,) if options.quick else (1, 10, 100):
        with scratch() as work:
            result, costs = built(sorted((folder / "train").iterdir())[:parts], work)
            found = spectrail.evaluate(work / "store", folder / "test.parquet")
            members = spectrail.status(work / "store")["versions"][-1]["candidates"]
        keys = ("bits_per_event", "full_bits_per_event", "kneser_ney_bits_per_event")
        figures = (f"{found[key]:.3f}" for key in keys)
        rows.append((f"{result.events:,}", *figures, found["unknown_events"], *costs))
    table(("Events", "Bits", "Naming pooled", "Kneser-Ney", "Unknown", *COSTS), rows)
    adds = [
        (m["name"], f"{m['weight']:.0%}", f"{m['adds'] / np.log(2):.3f}")
        for m in members
        if "adds" in m
    ]
    table(("Member", "Mean weight", "Bits lost without it"), adds)


@numba.njit
def rich_episodes(followers, count, seed):
    """Each pair of symbols has followers of its own, whose chances fall evenly to zero."""
    np.random.seed(seed)
    symbols, nats = np.empty((count, RICH_LENGTH), np.int16), 0.0
    for episode in range(count):
        before = last = 0
        for step in range(RICH_LENGTH):
            place = int(RICH_FOLLOWERS * np.sqrt(np.random.random()))
            nats -= np.log((2 * place + 1) / RICH_FOLLOWERS**2)
            before, last = last, followers[before, last, place]
            symbols[episode, step] = last
    return symbols, nats


def rich(options):
    noise = np.random.default_rng(0).random((RICH_SYMBOLS,) * 3, np.float32)
    followers, rows = noise.argsort()[..., :RICH_FOLLOWERS].astype(np.int16), []
    del noise

    def write(path, count, seed):
        symbols, nats = rich_episodes(followers, count, seed)
        offsets = np.arange(count + 1, dtype=np.int32) * RICH_LENGTH
        lists = pa.ListArray.from_arrays(offsets, symbols.ravel())
        pq.write_table(pa.table({"observations": lists}), path, row_group_size=10_000)
        return nats / symbols.size / np.log(2)

    with scratch() as work:
        truth = write(work / "test.parquet", 3_000, 0)
        for files in (10, 100):
            for number in range(files):
                if not (path := work / f"part-{number}.parquet").exists():
                    write(path, 1_000 if options.quick else 100_000, number + 1)
            shutil.rmtree(work / "store", ignore_errors=True)
            result, costs = built(f"{work}/part-*.parquet", work, ends="open")
            bits = spectrail.evaluate(work / "store", work / "test.parquet")["bits_per_event"]
            rows.append((f"{result.events:,}", f"{bits - truth:.4f}", *costs))
    table(("Events", "Excess bits", *COSTS), rows)


def far_future_errors(model, histories, draws):
    """The largest errors of reach, ahead and expected_steps, against episodes that it draws."""
    errors = []
    for history in histories:
        futures = model.sample(draws, seed=0, history=history)
        target, third = history[0], [future[2] if future[2:] else None for future in futures]
        ahead, steps = model.predict(history, ahead=3, top=3), list(map(len, futures))
        errors.append(
            (
                abs(model.reach(history, target) - np.mean([target in f for f in futures])),
                max(abs(chance - third.count(s) / draws) for s, chance in ahead.items()),
                abs(model.expected_steps(history) / np.mean(steps) - 1),
                np.std(steps) / np.mean(steps) / draws**0.5,
            )
        )
    return [f"{error:.3f}" for error in (*np.max(errors, axis=0), 0.5 / draws**0.5)]


def far_future(options):
    rows, msnbc = [], options.data / "sequences" / "msnbc"
    code = options.code / "top8k" / "train" / "part-00.parquet"
    for name, logs, draws in (("msnbc", msnbc / "train.parquet", 4_000), ("top8k", code, 300)):
        with scratch() as work:
            build(logs, work / "store", effort="quick" if options.quick else "standard")
            model = spectrail.load(work / "store")
        histories = [each[:6] for each in model.sample(200, 1, max_length=6) if each[5:]][:4]
        rows.append((name, *far_future_errors(model, histories, draws)))
    heads = ("`reach`", "`ahead=3`", "`expected_steps`", "Noise of the steps", "Of a chance")
    table(("Log", *heads), rows)


def long_symbols(options):
    rows, rng = [], np.random.default_rng(0)
    for size, events in ((300, 4_000_000), (3_000, 400_000)):
        names = pa.array([f"{n:06}".ljust(size, "x") for n in range(20_000)])
        with scratch() as work:
            schema = pa.schema({"episode": pa.int64(), "observation": pa.string()})
            with pq.ParquetWriter(work / "log.parquet", schema, compression="zstd") as writer:
                for first in range(0, events // (100 if options.quick else 1), events // 10):
                    codes = (20_001 ** rng.random(events // 10)).astype(int) - 1
                    ids = np.arange(first, first + len(codes)) // 20
                    writer.write_table(pa.table([ids, names.take(codes)], schema=schema))
            run = measure(build, work / "log.parquet", work / "store", threads=1, no_solve=True)
        rows.append((f"{size:,}", f"{run.result.events:,}", f"{run.peak_mb:,.0f}"))
    table(("Bytes a symbol", "Events", "Peak MB"), rows)


def serving_speed(file, test, out):
    """Median microseconds of `recommend`, and episodes a core-second of `score --top 20`."""
    model, taken = spectrail.load(file), []
    for session in pq.read_table(test)["observations"][:2_000].to_pylist():
        started = time.process_time()
        model.recommend(session)
        taken.append(time.process_time() - started)
    rates = []
    for _ in range(2):
        started = time.process_time()
        summary = spectrail.score(model, test, out, top=20, threads=1, overwrite=True)
        rates.append(summary["episodes"] / (time.process_time() - started))
    return f"{np.median(taken) * 1e6:.0f}", f"{max(rates):,.0f}"


def ranking_row(name, logs, test, work):
    result, costs = built(logs, work)
    found = spectrail.evaluate(work / "store", test, top=20)
    keys = ("recall_at_k", "mrr_at_k", "baseline_recall_at_k", "bits_per_event")
    speed = measure(serving_speed, work / "model.zip", test, work / "scores").result
    items = len(spectrail.load(work / "store").symbols)
    return (
        name,
        f"{result.events:,}",
        f"{items:,}",
        *(f"{found[k]:.4f}" for k in keys),
        *costs,
        *speed,
    )


RANKING = ("Log", "Events", "Items", "Recall@20", "MRR@20", "Bigram's recall", "Bits", *COSTS)
RANKING += ("`recommend`, µs", "Episodes scored a second")


def catalogues(options):
    rows = []
    for name in ("diginetica", "nowplaying", "yoochoose1_64", "tmall", "retailrocket"):
        folder = options.data / "catalogues" / name
        with scratch() as work:
            rows.append(ranking_row(name, folder / "train.parquet", folder / "test.parquet", work))
    table(RANKING, rows)


def naming(options):
    """What it costs to name no item of a single episode. Numbers are always named, so use text."""
    rows, folder = [], options.data / "catalogues" / "tmall"
    logs = []
    for part in ("train", "test"):
        lists = pq.read_table(folder / f"{part}.parquet")["observations"].combine_chunks()
        names = pc.binary_join_element_wise("sku", lists.values.cast(pa.string()), "-")
        logs.append(pa.table({"observations": pa.ListArray.from_arrays(lists.offsets, names)}))
    for flags in ({}, {"name_rare": True}):
        with scratch() as work:
            build(logs[0], work / "store", effort="quick" if options.quick else None, **flags)
            found = spectrail.evaluate(work / "store", logs[1], top=20)
            items = len(spectrail.load(work / "store").symbols)
        figures = (f"{found[key]:.4f}" for key in ("recall_at_k", "mrr_at_k"))
        rows.append(("`--name-rare`" if flags else "None", f"{items:,}", *figures))
    table(("Flag", "Items named", "Recall@20", "MRR@20"), rows)


def every_token(options):
    with scratch() as work:
        parts = sorted((options.code / "all" / "train").iterdir())[: 1 if options.quick else None]
        table(RANKING, [ranking_row("all", parts, options.code / "all" / "test.parquet", work)])


def million(options):
    """Then the oldest day goes and a new one comes, and the digest is held to a fresh build's."""
    events, shop = (
        500_000_000 // (100 if options.quick else 1),
        {"symbols": 10**6, "layout": "list"},
    )
    with scratch() as work:
        logs, later = work / "logs", {"start_date": "2026-01-11", "first_episode": 10**10, **shop}
        spectrail.simulate("catalogue", events=events, out=logs, days=10, **shop)
        spectrail.simulate("catalogue", events=120_000, out=work / "test", seed=1, **later)
        table(RANKING, [ranking_row("simulated", logs, work / "test", work)])
        shutil.rmtree(logs / "date=2026-01-01")
        spectrail.simulate("catalogue", events=events // 10, out=logs / "new", seed=2, **later)
        night = measure(build, logs, work / "store", no_solve=True)
        fresh = build(logs, work / "fresh", basis_from=work / "store", no_solve=True)
    cells = f"{night.result.events_read:,}", f"{night.peak_mb:,.0f}"
    is_same = night.result.digest == fresh.digest
    table(("Next night: events read", "Peak MB", "Mirror holds"), [(*cells, is_same)])


def main():
    every = (curve, rich, far_future, long_symbols, catalogues, naming, every_token, million)
    sections = {section.__name__: section for section in every}
    options = parser_with_logs(__doc__, sections).parse_args()
    for name in options.only:
        sections[name](options)


if __name__ == "__main__":
    main()
