"""Sequence models at default settings: public logs, random machines, more data, and hmmlearn.

python benchmarks/accuracy.py --data DIR [--only public machines] [--quick]
"""

import argparse
import json
import logging
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import measure, scratch, table
from kneser_ney import best_kneser_ney

import spectrail
from spectrail.data.simulate.machines import KINDS, busy_hmm, random_machine

TARGETS = {  # bits per event
    "msnbc": 2.245,
    "sepsis": 1.300,
    "hdfs": 0.368,
    "spice-1": 4.010,
    "spice-4": 2.230,
    "spice-9": 1.620,
    "spice-13": 3.370,
    "spice-14": 1.265,
}
PUBLISHED = {  # NDCG5 of the competition's best entry, and of its 3-gram
    "spice-1": (0.918, 0.843),
    "spice-4": (0.608, 0.538),
    "spice-9": (0.963, 0.859),
    "spice-13": (0.588, 0.436),
    "spice-14": (0.465, 0.339),
}
FULL_DIM = 96
PEER_STATES, PEER_PATIENCE = 32, 10
_scores = {}  # by data set, so that two sections share one build


def build(logs, store):
    return spectrail.build(logs, store=store).seconds["solve"]


def bits(store, logs):
    return spectrail.evaluate(store, logs)["bits_per_event"]


def write_lists(path, symbols, offsets):
    episodes = pa.LargeListArray.from_arrays(offsets, symbols)
    pq.write_table(pa.table({"observations": episodes}), path, row_group_size=100_000)
    return path


def read_split(folder):
    """The training and test logs as (symbols, offsets), with symbols numbered from zero."""
    values, offsets = [], []
    for part in ("train", "test"):
        rows = pq.read_table(folder / f"{part}.parquet").combine_chunks()
        if "observations" in rows.column_names:
            values.append(rows["observations"].chunk(0).values)
            offsets.append(rows["observations"].chunk(0).offsets.to_numpy())
        else:
            values.append(rows["observation"].chunk(0))
            changes = np.flatnonzero(np.diff(rows["episode"].to_numpy())) + 1
            offsets.append(np.concatenate([[0], changes, [len(rows)]]))
    codes = pa.concat_arrays(values).dictionary_encode().indices.to_numpy()
    return list(zip(np.split(codes, [len(values[0])]), offsets, strict=True))


def true_bits(machine, symbols, offsets):
    positions = len(symbols) + len(offsets) - 1
    return -machine.log_prob(symbols, offsets).sum() / positions / np.log(2)


def ndcg5(model, path):
    scores = []
    for row in pq.read_table(path).to_pylist():
        truth = dict(zip(row["target_symbols"], row["target_probabilities"], strict=True))
        guesses = [s for s in model.predict(row["observations"], top=6) if s is not spectrail.OTHER]
        gains = [truth.get(-1 if guess is None else guess, 0) for guess in guesses[:5]]
        scores.append(np.sum(gains / np.log2(np.arange(len(gains)) + 2)) / row["ndcg_denominator"])
    return np.mean(scores)


def scored(folder):
    """Test bits, NDCG5 if there are prefixes, and the measured build."""
    if folder not in _scores:
        with scratch() as work:
            built = measure(build, folder / "train.parquet", work / "store")
            prefixes = folder / "prefixes.parquet"
            ranking = ndcg5(spectrail.load(work / "store"), prefixes) if prefixes.exists() else None
            _scores[folder] = bits(work / "store", folder / "test.parquet"), ranking, built
    return _scores[folder]


def public(options):
    rows, rankings = [], []
    for name in ["spice-4"] if options.quick else TARGETS:
        folder = options.data / "sequences" / name
        loss, ranking, built = scored(folder)
        baseline, order = best_kneser_ney(*read_split(folder))
        target = f"{TARGETS[name]:.3f}" + ("" if loss <= TARGETS[name] else " MISSED")
        costs = (f"{built.seconds:.0f}", f"{built.result:.0f}", f"{built.peak_mb:.0f}")
        rows.append((name, f"{loss:.4f}", f"{baseline:.4f} ({order})", target, *costs))
        if ranking is not None:
            rankings.append((name, f"{ranking:.3f}", *PUBLISHED[name]))
    head = ("Log", "Bits per event", "Kneser-Ney (order)", "Target", "Build s", "Solve s", "MB")
    table(head, rows)
    table(("Problem", "NDCG5", "Best published", "Published 3-gram"), rankings)


def machine_excess(shape, episodes):
    """Our bits above the true model's, and Kneser-Ney's."""
    machine = random_machine(*shape)
    train, test = machine.sample(episodes, seed=1), machine.sample(5_000, seed=2)
    with scratch() as work:
        spectrail.build(write_lists(work / "train.parquet", *train), work / "store", threads=1)
        loss = bits(work / "store", write_lists(work / "test.parquet", *test))
    return np.array([loss, best_kneser_ney(train, test)[0]]) - true_bits(machine, *test)


def machines(options):
    rng, (count, episodes) = np.random.default_rng(0), (3, 300) if options.quick else (21, 20_000)
    shapes = [
        (KINDS[seed % 3], int(rng.integers(8, 65)), int(rng.integers(4, 25)), seed)
        for seed in range(count)
    ]
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        found = list(pool.map(machine_excess, shapes, [episodes] * count))
    excess = {kind: found[first::3] for first, kind in enumerate(KINDS)}
    excess["all"] = [pair for pairs in excess.values() for pair in pairs]
    rows = []
    for kind, pairs in excess.items():
        (ours, theirs), worst = np.median(pairs, axis=0), np.max(pairs, axis=0)[0]
        rows.append((kind, f"{ours:.4f}", f"{theirs:.4f}", f"{ours / theirs:.3f}", f"{worst:.4f}"))
    table(("Machines", "Median excess bits", "Kneser-Ney's", "Ratio", "Worst excess"), rows)


def growth(options):
    shape = {"states": 64, "symbols": 16, "mean_length": 20}
    machine, rows = busy_hmm(*shape.values(), seed=0), []
    # `simulate` leaves out empty episodes, so the test and the true model must do so too.
    symbols, offsets = machine.sample(50_000, seed=2)
    test = symbols, np.unique(offsets)
    episodes, not_empty = len(test[1]) - 1, 1 - machine.initial @ machine.stop
    truth = true_bits(machine, *test) + np.log2(not_empty) * episodes / (len(symbols) + episodes)
    for events in [10**4] if options.quick else [10**6, 10**7, 10**8]:
        with scratch() as work:
            spectrail.simulate("hmm", events=events, out=work / "logs", model_seed=0, **shape)
            built = measure(build, work / "logs", work / "store")
            loss = bits(work / "store", write_lists(work / "test.parquet", *test))
        costs = f"{built.result:.0f}", f"{built.peak_mb:.0f}"
        rows.append((f"{events:,}", f"{loss - truth:.5f}", *costs))
    table(("Events from a 64-state HMM", "Excess bits", "Solve s", "MB"), rows)


def extremes(options):
    events, rows = 20_000 if options.quick else 8_000_000, []
    for name, symbols, length in (("10,000 symbols", 10_000, 50), ("Long episodes", 20, 10**6)):
        machine = busy_hmm(16, symbols, min(length, events // 8), seed=0)
        train = machine.sample(max(8, events // length), seed=1)
        test = machine.sample(max(1, events // length // 20), seed=2)
        with scratch() as work:
            built = measure(build, write_lists(work / "train.parquet", *train), work / "store")
            loss = bits(work / "store", write_lists(work / "test.parquet", *test))
        costs = (f"{built.result:.0f}", f"{built.peak_mb:.0f}")
        rows.append((name, f"{len(train[0]):,}", f"{loss - true_bits(machine, *test):.4f}", *costs))
    table(("Log", "Events", "Excess bits", "Solve s", "MB"), rows)


def dimension(options):
    """The dimension that the pilot chooses, against the widest that a default sketch has."""
    rows = []
    with scratch() as work:
        logs = {"msnbc": options.data / "sequences" / "msnbc"}
        for symbols in (20, 10_000):
            logs[f"HMM, {symbols:,} symbols"] = folder = work / str(symbols)
            for seed, (part, events) in enumerate({"train": 3_000_000, "test": 300_000}.items()):
                source = {"events": events // (100 if options.quick else 1), "symbols": symbols}
                spectrail.simulate("hmm", **source, seed=seed, out=folder / f"{part}.parquet")
        for name, folder in logs.items():
            for dim in (None, FULL_DIM):
                store, losses = work / f"{name}-{dim}", []
                spectrail.build(folder / "train.parquet", store, dim=dim, no_solve=True)
                for method in options.methods:
                    spectrail.solve(store, method=method, promote=True)
                    losses.append(f"{bits(store, folder / 'test.parquet'):.4f}")
                basis = next(store.glob("groups/*/basis-*/features/zarr.json"))
                dim = json.loads(basis.read_text())["shape"][1]
                rows.append((name, dim, *losses))
                if dim == FULL_DIM:
                    break
    table(("Log", "Dimension", *options.methods), rows)


def fit_hmmlearn(folder, seconds):
    """Test bits, iterations and seconds after the first iteration to end past the time allowed."""
    from hmmlearn.hmm import CategoricalHMM

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    logs = read_split(folder)
    end = int(logs[0][0].max()) + 1

    def joined(symbols, offsets):
        """A hundred episodes to a sequence, since hmmlearn loops over sequences in Python."""
        cuts = np.append(
            (offsets + np.arange(len(offsets)))[:-1:100], len(symbols) + len(offsets) - 1
        )
        return np.insert(symbols, offsets[1:], end)[:, None], np.diff(cuts)

    train, test = (joined(*log) for log in logs)
    peer = CategoricalHMM(PEER_STATES, n_iter=1, implementation="scaling", random_state=0)
    started, iterations = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        peer.fit(*train)
        peer.init_params, iterations = "", iterations + 1
    spent = time.perf_counter() - started
    return -peer.score(*test) / len(test[0]) / np.log(2), iterations, spent


def hmmlearn(options):
    names = ["sepsis"] if options.quick else ["msnbc", "spice-1"]
    folders = [options.data / "sequences" / name for name in names]
    ours = [scored(folder) for folder in folders]
    allowed = [built.seconds * (0.2 if options.quick else PEER_PATIENCE) for _, _, built in ours]
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:  # it uses one core for each
        theirs = list(pool.map(fit_hmmlearn, folders, allowed))
    rows = [
        (name, f"{loss:.4f}", f"{built.seconds:.0f}", f"{peer:.4f}", f"{seconds:.0f}", iterations)
        for name, (loss, _, built), (peer, iterations, seconds) in zip(
            names, ours, theirs, strict=True
        )
    ]
    table(("Log", "Bits per event", "Build s", "hmmlearn's bits", "Its s", "Its iterations"), rows)


SECTIONS = {f.__name__: f for f in (public, machines, growth, extremes, dimension, hmmlearn)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="the folder that holds sequences/")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--methods", nargs="+", default=["cpsr", "best"], help="of `dimension`")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to try the script")
    options = parser.parse_args()
    if options.data is None and {"public", "dimension", "hmmlearn"} & set(options.only):
        parser.error("the public, dimension and hmmlearn sections need --data")
    with scratch() as work:  # so that no measured build compiles the kernels
        spectrail.simulate("hmm", events=5_000, out=work / "logs")
        build(work / "logs", work / "store")
    for name in options.only:
        SECTIONS[name](options)


if __name__ == "__main__":
    main()
