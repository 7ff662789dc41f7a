"""Fitting refined models."""

import numpy as np

from spectrail.solver.sequence.em import WINDOW, Counts, Reader
from spectrail.solver.sequence.refined import Refined


def maximise(
    counts: Counts, group: np.ndarray, unigram: np.ndarray, strength: float = 1.0
) -> Refined:
    size = counts.emit.shape[1]
    starts = counts.starts + np.float32(0.1 / size)
    emit = counts.emit + (0.3 * unigram[:, None]).astype(np.float32)
    prior = counts.move.sum(axis=0) + np.float32(1 / size)
    move = counts.move + strength * prior / prior.sum(axis=1, keepdims=True)
    return Refined(
        starts / starts.sum(axis=1, keepdims=True),
        emit / emit.sum(axis=0),
        move / move.sum(axis=2, keepdims=True),
        group,
    )


def refine(
    counts: Counts, group: np.ndarray, unigram: np.ndarray, stream: np.ndarray, batches: int
) -> Refined:
    model = maximise(counts, group, unigram)
    reader = Reader(stream, model, min(256, len(stream) // WINDOW + 1))
    for _ in range(batches):
        counts.absorb(reader.expect(model), 0.7, 0.3 * len(stream) / reader.events)
        model = maximise(counts, group, unigram)
    return model
