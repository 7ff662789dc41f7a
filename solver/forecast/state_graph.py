"""A picture of any predictor: its situations, grouped by what they predict.

Two positions are alike if their next-event distributions p and q are. k-means on their square roots
clusters by the Hellinger distance, which is proportional to |√p - √q|.
"""

from dataclasses import dataclass

import numpy as np

from spectrail.solver.core.k_means import k_means, squared_distances
from spectrail.solver.forecast.forecaster import Forecaster
from spectrail.solver.predict.predictor import Predictor

POSITIONS = 12_000  # drawn and clustered: a thousand for each state of the report
CELLS = 8_000_000  # chances, so fewer positions for a large vocabulary
LONGEST_EPISODE = 400  # events, so that no one episode uses up the positions


@dataclass(frozen=True)
class StateGraph:
    occupancy: np.ndarray  # (k,): each group's share of all positions
    transitions: np.ndarray  # (k, k): a row falls short of one by the chance of ending
    arriving: np.ndarray  # (k, V + 2): the symbol before; the last column is the start
    emitting: np.ndarray  # (k, V + 2): the symbol after; the last column is the end


def state_graph(predictor: Predictor, most: int) -> StateGraph:
    """Draw episodes from the model, and cluster their positions by Hellinger distance."""
    random, codes = np.random.default_rng(0), predictor.codes
    wanted = min(POSITIONS, max(CELLS // codes.n_outcomes, 200))
    episodes, outcomes = (
        Forecaster(predictor).drawn(wanted, LONGEST_EPISODE),
        np.arange(codes.n_outcomes),
    )
    along = (states for at, states in predictor.states_along(episodes) if at.start < wanted)
    predictions = np.concatenate([predictor.next(states).prob(outcomes) for states in along])
    predictions = predictions[:wanted].clip(1e-300)
    predictions /= predictions.sum(axis=1, keepdims=True)
    before = np.insert(episodes.symbols, episodes.offsets[:-1], codes.end)[:wanted]  # for a start

    points = np.sqrt(predictions)
    nearest = squared_distances(points, k_means(points, np.ones(wanted), most, random)).argmin(
        axis=1
    )
    _, group, counts = np.unique(nearest, return_inverse=True, return_counts=True)
    transitions = np.zeros((len(counts), len(counts)))
    arriving, emitting = np.zeros((2, len(counts), codes.n_outcomes))
    goes_on = before[1:] != codes.end
    np.add.at(transitions, (group[:-1][goes_on], group[1:][goes_on]), 1)
    np.add.at(arriving, (group, before), 1)
    np.add.at(emitting, group, predictions)
    tables = (table / counts[:, None] for table in (transitions, arriving, emitting))
    return StateGraph(counts / counts.sum(), *tables)
