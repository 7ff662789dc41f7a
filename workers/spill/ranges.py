"""Cutting the keys into ranges of about equal load, for tasks and within one."""

from collections.abc import Sequence

import numpy as np

from spectrail.workers.spill.runs import HIGHEST, LOWEST, KeyRange, Run
from spectrail.workers.task.receipts import Receipt

_POINTS_A_TASK = 64  # that stand for the load, so that a range is right to a few percent


def key_ranges(loads: Sequence[tuple[Receipt, int]], tasks: int) -> list[KeyRange]:
    """Ranges of about equal load, judged by each unit's quantiles. They cover every key."""
    loads = [(unit, load) for unit, load in loads if load]
    if not loads:
        return []
    total = sum(load for _, load in loads)
    quantiles = np.array([unit.keys for unit, _ in loads], np.int64)
    starts, widths = quantiles[:, :-1].ravel(), np.diff(quantiles).view(np.uint64).ravel()
    weights = np.repeat(
        [load / (len(unit.keys) - 1) for unit, load in loads], len(quantiles[0]) - 1
    )
    # Spread each interval's load over enough points, at a random phase.
    counts = np.ceil(weights * _POINTS_A_TASK * tasks / total).astype(np.int64)
    owner = np.repeat(np.arange(len(counts)), counts)
    steps = np.arange(len(owner)) - np.repeat(np.cumsum(counts) - counts, counts)
    shares = (steps + 0.999 * np.random.default_rng(0).random(len(counts))[owner]) / counts[owner]
    points = starts[owner] + (widths[owner] * shares).astype(np.uint64).view(np.int64)
    return cut_range((LOWEST, HIGHEST), points, (weights / counts)[owner], total / tasks)


def smaller_ranges(keys: KeyRange, loads: list[tuple[Run, int]], most: int) -> list[KeyRange]:
    """Cut a range so that each part holds about `most`, given each run's whole load."""
    marks = np.concatenate([run.marks[:-1] for run, _ in loads])
    weights = np.concatenate(
        [np.full(len(run.marks) - 1, load / (len(run.marks) - 1)) for run, load in loads]
    )
    inside = (marks > keys[0]) & (marks <= keys[1])
    return cut_range(keys, marks[inside], weights[inside], most)


def cut_range(
    keys: KeyRange, points: np.ndarray, weights: np.ndarray, most: float
) -> list[KeyRange]:
    """Ranges that cover `keys`, each with about `most` of the points' weight."""
    order = np.argsort(points)
    shares = (np.cumsum(weights[order]) - weights[order]) // most
    cuts = np.unique(points[order][1:][np.diff(shares) > 0]).tolist()
    lows = [keys[0], *(cut for cut in cuts if keys[0] < cut <= keys[1])]
    return list(zip(lows, [*(low - 1 for low in lows[1:]), keys[1]], strict=True))
