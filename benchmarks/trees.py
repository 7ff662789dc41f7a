"""Latent trees: exactness, public tables, the experiments of Parikh, Song and Xing, and speed.

python benchmarks/trees.py --data DIR [--only tables speed] [--quick]
"""

import argparse
import itertools
import logging
import os
import shutil
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pyarrow.parquet as pq
from harness import measure, scratch, table
from matplotlib.figure import Figure

import spectrail
from spectrail.data.simulate.tree import SHAPES, random_tree, write_rows
from spectrail.solver.core.contracts import BasisOptions
from spectrail.solver.tree.estimate.paper import fit_paper
from spectrail.solver.tree.models.newick import read_newick, write_newick
from spectrail.solver.tree.models.shape import Tree
from spectrail.solver.tree.sketch.basis import fit_basis

COLOURS = {"paper": "#56b4e9", "spectral": "#0072b2", "em": "#d55e00", "chow-liu": "#009e73"}
TARGETS = {  # mean test log-likelihood that `spectral` and `best` must reach
    "nltcs": (-6.45, -6.05),
    "plants": (-16.0, -12.90),
    "baudio": (-41.6, -39.75),
    "jester": (-54.9, -52.40),
    "news100": (-14.25, -13.80),
    "ftse64": (-60.2, -58.35),
}


def shape_of(truth):
    return Tree(truth.n_columns, np.array(truth.parents))


def simulated(truth, rows, folder):
    folder.mkdir()
    write_rows(truth, folder, rows, seed=rows)
    return folder


def sketched(logs, store, **flags):
    """Seconds to the sketch."""
    started = time.perf_counter()
    spectrail.build(logs, store, family="tree", no_solve=True, **flags)
    return time.perf_counter() - started


def solved(store, method, **flags):
    """The model, and the seconds that it took."""
    started = time.perf_counter()
    spectrail.solve(store, method=method, promote=True, **flags)
    return spectrail.load(store), time.perf_counter() - started


def error_of(model, truth, rows=20_000):
    """The mean of |estimate - truth| / truth over fresh rows, which is the joint's L1 error."""
    cells = truth.sample(rows, np.random.default_rng(0))
    logs = model.log_prob(dict(zip(truth.names, cells, strict=True)))
    return float(np.abs(np.expm1(logs - truth.log_prob(cells))).mean())


def verdict(is_met):
    return "met" if is_met else "MISSED"


def population_sketch(basis, rows, joint):
    """What endless rows would give. No table holds them, so this bypasses `build`."""
    planes = np.array(
        [
            cells == state if state else cells >= 0
            for cells, states in zip(rows, basis.states, strict=True)
            for state in range(states)
        ]
    )
    weighted = planes * joint * 1e18
    return {
        "pairs": (weighted @ planes.T)[np.tril_indices(len(planes))],
        "triples": np.array(
            [weighted[a] @ (planes[b] & planes[c]) for a, b, c in basis.triple_planes]
        ),
    }


def exact(args, _folder):
    """From population moments, with the structure learnt."""
    lines = []
    for columns, states, hidden in [(12, 2, 2), (8, 3, 2), (7, 3, 3), (6, 4, 3)]:
        rows = np.array(list(itertools.product(range(states), repeat=columns)), np.uint8).T
        errors, recovered = [], 0
        for shape, seed in itertools.product(SHAPES, range(1 if args.quick else 6)):
            truth = random_tree(columns, states, hidden, seed, shape)
            joint = np.exp(truth.log_prob(rows))
            sketch = partial(population_sketch, rows=rows, joint=joint)
            pilot = truth.sample(1000, np.random.default_rng(seed))
            basis = fit_basis(sketch, pilot, truth.names, np.full(columns, states), BasisOptions())
            model = fit_paper(basis.paper, *basis.moments(sketch(basis)), hidden)
            errors.append(np.abs(np.exp(model.log_likelihood(rows)) - joint).sum())
            recovered += shape_of(truth).splits() <= basis.paper.tree.splits()
        is_met = max(errors) < 1e-10 and recovered == len(errors)
        found = f"{recovered} of {len(errors)}"
        lines.append([columns, states, hidden, found, f"{max(errors):.0e}", verdict(is_met)])
    table(["Columns", "States", "Hidden", "All splits found", "Worst L1 error", "1e-10"], lines)


def public(args, name):
    folder = args.data / "tables" / name
    return [folder / "train.parquet", folder / "valid.parquet"], pq.read_table(
        folder / "test.parquet"
    )


def tables(args, folder):
    """Mean test log-likelihood in nats a row, at default settings."""
    lines = []
    for name, targets in list(TARGETS.items())[: 1 if args.quick else None]:
        logs, test = public(args, name)
        started = time.perf_counter()
        spectrail.build(logs, folder / name, family="tree")
        seconds = time.perf_counter() - started
        best = spectrail.load(folder / name).log_prob(test).mean()
        plain, spectral = (
            solved(folder / name, method)[0].log_prob(test).mean()
            for method in ("chow-liu", "spectral")
        )
        cells = [
            [f"{score:.3f}", f"{target} {verdict(score >= target)}"]
            for score, target in zip((spectral, best), targets, strict=True)
        ]
        lines.append([name, f"{plain:.3f}", *cells[0], *cells[1], f"{seconds:.0f}"])
    table(["Set", "chow-liu", "spectral", "Target", "best", "Target", "Build, s"], lines)


def simulations(args, folder):
    """Error and time against sample size. As in the source, the tree and its rank are given."""
    sizes = [1_000, 3_000] if args.quick else [1_000, 10_000, 100_000, 1_000_000]
    figure = Figure((11, 5.6), layout="constrained")
    axes, lines = figure.subplots(2, len(SHAPES), sharex=True, sharey="row"), []
    spectrail.build(
        random_tree(4, 2, 2, 0).table(20_000, np.random.default_rng(0)),
        folder / "warm",
        family="tree",
    )
    for shape, (error_axis, time_axis) in zip(SHAPES, axes.T, strict=True):
        truth, given = random_tree(16, 4, 2, 0, shape), folder / f"{shape}.nwk"
        given.write_text(write_newick(shape_of(truth), truth.names))
        errors, seconds = np.zeros((2, len(COLOURS), len(sizes)))
        for column, rows in enumerate(sizes):
            store = folder / f"{shape}-{rows}-store"
            sketching = sketched(
                simulated(truth, rows, folder / f"{shape}-{rows}"), store, tree=given
            )
            for row, method in enumerate(COLOURS):
                model, solving = solved(store, method, rank=2)
                errors[row, column], seconds[row, column] = (
                    error_of(model, truth),
                    sketching + solving,
                )
            pairs = zip(errors[:, column], seconds[:, column], strict=True)
            lines.append([shape, f"{rows:,}", *(f"{e:.3f} in {s:.1f} s" for e, s in pairs)])
        for row, (method, colour) in enumerate(COLOURS.items()):
            error_axis.loglog(sizes, errors[row], "o-", color=colour, label=method)
            time_axis.loglog(sizes, seconds[row], "o-", color=colour)
        error_axis.set_title(f"{shape} tree")
        time_axis.set_xlabel("Rows")
    axes[0, 0].set_ylabel("L1 error of the joint")
    axes[1, 0].set_ylabel("Seconds to build")
    axes[0, 0].legend(frameon=False, loc="lower left")
    table(["Shape", "Rows", *COLOURS], lines)
    figure.savefig(args.images / "trees-simulations.png", dpi=100)


def large(args, folder):
    """L1 error on a true latent tree far beyond the sample, with nothing given."""
    rows, lines = 20_000 if args.quick else 10_000_000, []
    for shape, states, hidden in [("balanced", 4, 2), ("random", 3, 3)]:
        truth, store = random_tree(16, states, hidden, 1, shape), folder / f"{shape}-store"
        sketched(simulated(truth, rows, folder / shape), store)
        spectral, em, best = (
            error_of(solved(store, m)[0], truth) for m in ("spectral", "em", "best")
        )
        errors = (f"{error:.4f}" for error in (spectral, em, best))
        lines.append(
            [shape, hidden, f"{rows:,}", *errors, verdict(best <= 1.01 * min(spectral, em))]
        )
    table(["Shape", "Hidden", "Rows", "spectral", "em", "best", "As good as either"], lines)


def stocks(args, folder):
    """The share of test days on which a stock's tercile is guessed wrong from some other stocks."""
    logs, test = public(args, "ftse64")
    sketched(logs, folder / "store")
    counts, draws = [1, 2, 4, 8, 16, 32], 1 if args.quick else 10
    figure = Figure((6, 4), layout="constrained")
    axis, lines = figure.subplots(), []
    for method, colour in COLOURS.items():
        model, random, errors = solved(folder / "store", method)[0], np.random.default_rng(0), []
        for count in counts:
            wrong = []
            for _ in range(draws):
                names = random.permutation(test.column_names).tolist()
                guesses = model.impute(test.select(names[:count]))
                wrong += [pc.not_equal(guesses[n], test[n]).drop_null() for n in names[count:]]
            errors.append(np.mean([each.to_numpy().mean() for each in wrong]))
        axis.semilogx(counts, errors, "o-", color=colour, label=method, base=2)
        lines.append([method, *(f"{error:.3f}" for error in errors)])
    axis.set_xticks(counts, map(str, counts))
    axis.set(xlabel="Stocks given", ylabel="Share of the others' terciles guessed wrong")
    axis.legend(frameon=False)
    table(["Method", *(f"{count} given" for count in counts)], lines)
    figure.savefig(args.images / "trees-stocks.png", dpi=100)


def decode(logs):
    started = time.perf_counter()
    for path in sorted(logs.iterdir()):
        for _ in pq.ParquetFile(path).iter_batches(1 << 18, use_threads=False):
            pass
    return time.perf_counter() - started


def build(logs, store, **flags):
    logging.getLogger("spectrail").setLevel(logging.ERROR)  # `speed` repeats files on purpose
    return spectrail.build(logs, store, family="tree", **flags)


def speed(args, folder):
    """The sketch stage against bare decoding, on one thread each. Ten million rows, ten times."""
    rows, copies = (200_000, 2) if args.quick else (10_000_000, 10)
    logs = simulated(random_tree(60, 3, 2, 0), rows, folder / "logs")
    build(logs, folder / "warm", no_solve=True)  # compiles the kernels
    for path, copy in itertools.product(list(logs.iterdir()), range(1, copies)):
        (os.link if os.name == "posix" else shutil.copy)(path, logs / f"copy-{copy}-{path.name}")
    bare = measure(decode, logs).result
    built = measure(build, logs, folder / "store", method="spectral", threads=1)
    ratio, total = bare / built.result.seconds["sketch"], built.result.events
    rates = (f"{total / seconds / 1e6:.1f}" for seconds in (bare, built.result.seconds["sketch"]))
    judged = (
        f"{ratio:.2f} {verdict(ratio >= 1 / 3)}",
        f"{built.peak_mb:.0f} {verdict(built.peak_mb < 1500)}",
    )
    table(
        ["Rows", "Decoding, M rows/s", "Sketch, M rows/s", "Ratio (1/3)", "Peak MB (1,500)"],
        [[f"{total:,}", *rates, *judged]],
    )


def wide(args, folder):
    """A default build of many binary columns."""
    columns, rows = (100, 2_000) if args.quick else (1_000, 100_000)
    truth = random_tree(columns, 2, 2, 0)
    built = measure(build, simulated(truth, rows, folder / "logs"), folder / "store")
    model, cells = spectrail.load(folder / "store"), truth.sample(2_000, np.random.default_rng(0))
    ours = model.log_prob(dict(zip(truth.names, cells, strict=True))).mean()
    found = shape_of(truth).splits() & read_newick(model.newick(), truth.names).splits()
    table(
        ["Columns", "Rows", "Seconds", "Peak MB", "Log-likelihood", "True", "Splits found"],
        [
            [
                *(f"{each:,.0f}" for each in (columns, rows, built.seconds, built.peak_mb)),
                *(f"{each:.2f}" for each in (ours, truth.log_prob(cells).mean())),
                f"{len(found)} of {columns - 3}",
            ]
        ],
    )


def amounts(args, folder):
    """Filling in one column at default settings, and flagging it at 1,000 times the largest."""
    targets = list({"taxis": "fare", "diamonds": "price"}.items())[: 1 if args.quick else None]
    found = [amount_figures(args, folder / name, name, target) for name, target in targets]
    rows = [[label, *(each[label] for each in found)] for label in found[0]]
    table(["What", *(f"{name}: {target}" for name, target in targets)], rows)


def amount_figures(args, folder, name, target):
    from sklearn.ensemble import HistGradientBoostingRegressor

    files = [args.data / "tables" / name / f"{part}.parquet" for part in ("train", "test")]
    train, test = (pq.read_table(file).to_pandas() for file in files)
    built = measure(build, files[0], folder / "store", effort="quick" if args.quick else "standard")
    model = spectrail.load(folder / "store")
    ours = model.impute(test.assign(**{target: np.nan}))[target]
    covered = {
        column: test[column].between(*model.quantiles(test, column, [0.05, 0.95]).T).mean()
        for column in model.parameters()["densities"]
    }
    kinds = {
        column: pd.CategoricalDtype(pd.concat([train, test])[column].dropna().unique())
        for column in train.select_dtypes(exclude="number")
    }
    known, asked = (each.drop(columns=target).astype(kinds) for each in (train, test))
    theirs = HistGradientBoostingRegressor(random_state=0).fit(known, train[target]).predict(asked)

    def flagged(rows, out):
        found = spectrail.score(folder / "store", rows, folder / out, false_alarm_rate=0.01)
        return f"{found['flagged'] / len(test):.1%}"

    return {
        "Seconds": f"{built.seconds:.0f}",
        "Mean absolute error": f"{np.abs(ours - test[target]).mean():.3f}",
        "That of gradient boosting": f"{np.abs(theirs - test[target]).mean():.3f}",
        "Absurd flagged (99%)": flagged(test.assign(**{target: 1000 * train[target].max()}), "far"),
        "Ordinary flagged (1%)": flagged(test, "usual"),
        "90% intervals cover (86 to 94%)": f"{covered.pop(target):.1%}",
        "And of the others": ", ".join(
            f"{column} {share:.1%}" for column, share in covered.items()
        ),
        "Mean log-density": f"{model.log_prob(test).mean():.3f}",
    }


def mixed(args, folder):
    """A default build of a simulated tree with 50 columns, of which 34 are numeric."""
    files, rows = (2, 2_000) if args.quick else (10, 1_000_000)
    truth, random = random_tree(50, 3, 3, 0), np.random.default_rng(0)
    (folder / "logs").mkdir()
    for number in range(files):
        pq.write_table(truth.mixed_table(rows, random), folder / "logs" / f"{number}.parquet")
    built = measure(build, folder / "logs", folder / "store")
    model, test, covered = spectrail.load(folder / "store"), truth.mixed_table(5_000, random), []
    for name in truth.names[:3]:  # heavy tails, skew and counts
        (low, high), cells = model.quantiles(test, name, [0.05, 0.95]).T, test[name].to_numpy()
        covered.append(f"{((low <= cells) & (cells <= high)).mean():.1%}")
    peak = f"{built.peak_mb:,.0f} {verdict(built.peak_mb < 2000)}"
    table(
        ["Rows", "Seconds", "Peak MB (2,000)", "90% intervals cover"],
        [[f"{files * rows:,}", f"{built.seconds:.0f}", peak, ", ".join(covered)]],
    )


def with_pgmpy(logs):
    from joblib import parallel_config
    from pgmpy.estimators import TreeSearch
    from pgmpy.models import DiscreteBayesianNetwork

    started = time.perf_counter()
    frame = pq.read_table(logs).to_pandas()
    with parallel_config(max_nbytes=None):  # or each pair of columns stays in shared memory
        search = TreeSearch(frame, root_node=frame.columns[0])
        DiscreteBayesianNetwork(search.estimate("chow-liu", show_progress=False).edges()).fit(frame)
    return time.perf_counter() - started


def pgmpy(args, folder):
    """A whole `chow-liu` build in a fresh process, against pgmpy's read, TreeSearch and fit."""
    columns, rows = (10, 20_000) if args.quick else (60, 1_000_000)
    logs = simulated(random_tree(columns, 3, 2, 0), rows, folder / "logs")
    build(logs, folder / "warm", method="chow-liu")  # compiles the kernels
    ours = measure(build, logs, folder / "store", method="chow-liu").seconds
    theirs = with_pgmpy(logs)
    ratio = f"{theirs / ours:.1f} {verdict(theirs >= 10 * ours)}"
    table(
        ["Columns", "Rows", "Spectrail, s", "pgmpy, s", "Ratio (10)"],
        [[columns, f"{rows:,}", f"{ours:.1f}", f"{theirs:.1f}", ratio]],
    )


SECTIONS = {
    f.__name__: f
    for f in (exact, tables, simulations, large, stocks, speed, wide, amounts, mixed, pgmpy)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of public data, with tables/ in it")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--quick", action="store_true", help="tiny sizes, and no plots kept")
    parser.add_argument("--images", type=Path, help="where plots go; docs/images by default")
    args = parser.parse_args()
    logging.getLogger("spectrail").setLevel(logging.ERROR)
    with scratch() as discarded:
        args.images = args.images or (
            discarded if args.quick else Path(__file__).parents[1] / "docs/images"
        )
        args.images.mkdir(parents=True, exist_ok=True)
        for name in args.only:
            print(f"## {name}\n\n{SECTIONS[name].__doc__}\n", flush=True)
            if name in ("tables", "stocks", "amounts") and args.data is None:
                print("Skipped: it needs --data.\n")
                continue
            with scratch() as folder:
                SECTIONS[name](args, folder)


if __name__ == "__main__":
    main()
