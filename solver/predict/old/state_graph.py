"""A picture of any sequence model: its situations, grouped by what they predict."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from spectrail.solver.core.k_means import k_means, squared_distances

STEPS = 12_000
CELLS = 8_000_000  # fewer steps for a large vocabulary
LONGEST_EPISODE = 2000


class Filter(Protocol):
    def start(self) -> np.ndarray: ...

    def advance(self, state: np.ndarray, code: int) -> np.ndarray: ...

    def distribution(self, state: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class StateGraph:
    occupancy: np.ndarray  # (k,): each group's share of all positions
    transitions: np.ndarray  # (k, k): a row falls short of one by the chance of ending
    arriving: np.ndarray  # (k, V + 2): the symbol before; the last column is the start
    emitting: np.ndarray  # (k, V + 2): the symbol after; the last column is the end


def state_graph(model: Filter, most: int) -> StateGraph:
    """Draw episodes from the model, and cluster their positions by Hellinger distance."""
    rng = np.random.default_rng(0)
    predictions, before = _wander(model, rng)
    points, weights = np.sqrt(predictions), np.ones(len(before))
    nearest = squared_distances(points, k_means(points, weights, most, rng)).argmin(axis=1)
    _, group, counts = np.unique(nearest, return_inverse=True, return_counts=True)
    transitions = np.zeros((len(counts), len(counts)))
    arriving, emitting = np.zeros((2, len(counts), predictions.shape[1]))
    goes_on = before[1:] < predictions.shape[1] - 1
    np.add.at(transitions, (group[:-1][goes_on], group[1:][goes_on]), 1)
    np.add.at(arriving, (group, before), 1)
    np.add.at(emitting, group, predictions)
    tables = (table / counts[:, None] for table in (transitions, arriving, emitting))
    return StateGraph(counts / counts.sum(), *tables)


def _wander(model: Filter, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    state, age = model.start(), 0
    code = boundary = len(model.distribution(state)) - 1
    steps = min(STEPS, max(CELLS // boundary, 200))
    predictions, before = np.empty((steps, boundary + 1)), np.empty(steps, int)
    for step in range(steps):
        chances = np.maximum(model.distribution(state), 1e-300)
        predictions[step], before[step] = chances / chances.sum(), code
        code = min(int(predictions[step].cumsum().searchsorted(rng.random())), boundary)
        if code == boundary or age == LONGEST_EPISODE:
            state, code, age = model.start(), boundary, 0
        else:
            state, age = model.advance(state, code), age + 1
    return predictions, before
