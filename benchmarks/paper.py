"""Figures 2, 3 and 4 of Hamilton, Fard and Pineau (2013), each model built by `spectrail.build`."""

import argparse
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import scratch, table
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

import spectrail
from spectrail.data.simulate.gridworld import gridworld
from spectrail.data.simulate.pocman import sample_pocman

RUNS = 1_000
OBSERVATIONS = 1024
EVERY_LENGTH = 1_000  # longer than any of the PocMan runs
COUNTING = "Counting"
COLOURS = ("#0072b2", "#d55e00", "#009e73")


@dataclass(frozen=True)
class Experiment:
    name: str
    figure: int
    sample: Callable[[int, int], tuple[np.ndarray, np.ndarray]]
    truth: np.ndarray  # (steps, OBSERVATIONS)
    models: Callable[[int], dict[str, dict]]  # build flags, given the number of symbols seen


def paper(projection: str, dim: int, length: int, **flags: int) -> dict:
    return {
        "method": "paper",
        "projection": projection,
        "dim": dim,
        "max_test_length": length,
        **flags,
    }


def gridworld_experiment() -> Experiment:
    maze, truth = gridworld(), np.zeros((10, OBSERVATIONS))
    belief = maze.initial
    for row in truth:
        belief = belief * (1 - maze.stop)
        row[: maze.emit.shape[1]] = belief @ maze.emit
        belief = belief @ maze.move[:, 0]
    models = {"CPSR": paper("gaussian", 30, 4), "TPSR": paper("none", 30, 4)}
    return Experiment("GridWorld", 2, maze.sample, truth, lambda _: models)


def pocman_experiment(rollouts: int) -> Experiment:
    def models(symbols: int) -> dict[str, dict]:
        return {
            "CPSR": paper("gaussian", symbols, EVERY_LENGTH),
            "TPSR": paper("none", symbols, 1),
            "TPSR, rank 30": paper("none", 30, 1),
        }

    truth = frequencies(*sample_pocman(rollouts, 10**6), steps=20)
    return Experiment("PocMan", 4, sample_pocman, truth, models)


def frequencies(symbols: np.ndarray, offsets: np.ndarray, steps: int) -> np.ndarray:
    """The share of the runs that see each observation at each step."""
    starts, lengths = offsets[:-1], np.diff(offsets)
    seen = [symbols[starts[lengths > step] + step] for step in range(steps)]
    return np.array([np.bincount(codes, minlength=OBSERVATIONS) for codes in seen]) / len(starts)


def predictions(model: spectrail.SequenceModel, steps: int) -> np.ndarray:
    result = np.zeros((steps, OBSERVATIONS))
    for step, row in enumerate(result, start=1):
        chances = model.predict([], ahead=step)
        row[model.symbols] = [chances[symbol] for symbol in model.symbols]
    return result


def run(experiment: Experiment, repeats: int, runs: int) -> tuple[dict, dict]:
    """For each model and repeat, the L2 error at each step, and the build's CPU seconds."""
    errors, seconds, truth = defaultdict(list), defaultdict(list), experiment.truth
    for seed in range(repeats):
        symbols, offsets = experiment.sample(runs, seed)
        with scratch() as folder:
            log = f"{folder}/runs.parquet"
            lists = pa.LargeListArray.from_arrays(offsets, symbols)
            pq.write_table(pa.table({"observations": lists}), log)
            for name, flags in experiment.models(len(np.unique(symbols))).items():
                store, began = tempfile.mkdtemp(dir=folder), time.process_time()
                spectrail.build(log, store=store, seed=seed, threads=1, **flags)
                seconds[name].append(time.process_time() - began)
                predicted = predictions(spectrail.load(store), len(truth))
                errors[name].append(np.linalg.norm(predicted - truth, axis=1))
        counted = frequencies(symbols, offsets, len(truth))
        errors[COUNTING].append(np.linalg.norm(counted - truth, axis=1))
    return errors, seconds


def plot_errors(experiment: Experiment, errors: dict, path: Path) -> None:
    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    steps = np.arange(1, len(experiment.truth) + 1)
    for (name, values), colour in zip(errors.items(), (*COLOURS, None), strict=False):
        low, median, high = np.percentile(values, [25, 50, 75], axis=0)
        colour, style = ("grey", "--") if name == COUNTING else (colour, "o-")
        axes.plot(steps, median, style, color=colour, markersize=3, label=name)
        axes.fill_between(steps, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.set(xlabel="Steps ahead", ylabel="L2 error (median and quartiles)", yscale="log")
    axes.set_title(f"{experiment.name}: the paper's figure {experiment.figure}")
    axes.set_ylim(top=min(axes.get_ylim()[1], 10))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5]))
    axes.yaxis.set_major_locator(LogLocator(subs=[1, 2, 5]))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("")
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)


def plot_times(seconds: dict, path: Path) -> None:
    figure = Figure(figsize=(7, 2), layout="constrained")
    axes = figure.subplots()
    medians = {name: np.median(seconds[name]) for name in ("CPSR", "TPSR")}
    axes.bar_label(axes.barh(list(medians), medians.values(), color=COLOURS), fmt=" %.2f")
    axes.set(
        xlabel="CPU seconds for a whole build (median)", title="GridWorld: the paper's figure 3"
    )
    axes.margins(x=0.1)
    axes.invert_yaxis()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="write the plots to this folder")
    parser.add_argument("--quick", action="store_true", help="one repeat of 100 runs")
    arguments = parser.parse_args()
    repeats, runs, rollouts = (1, 100, 5_000) if arguments.quick else (10, RUNS, 200_000)
    for experiment in (gridworld_experiment(), pocman_experiment(rollouts)):
        errors, seconds = run(experiment, repeats, runs)
        steps = [step for step in (1, 3, 5, 10, 15, 20) if step <= len(experiment.truth)]
        table(
            [f"{experiment.name}, L2 error", *(f"Step {step}" for step in steps), "CPU seconds"],
            [
                [
                    name,
                    *(f"{np.median(values, axis=0)[step - 1]:.3g}" for step in steps),
                    f"{np.median(seconds[name]):.2f}" if name in seconds else "",
                ]
                for name, values in errors.items()
            ],
        )
        if arguments.out:
            arguments.out.mkdir(parents=True, exist_ok=True)
            plot_errors(experiment, errors, arguments.out / f"paper-{experiment.name.lower()}.png")
            if experiment.name == "GridWorld":
                plot_times(seconds, arguments.out / "paper-time.png")


if __name__ == "__main__":
    main()
