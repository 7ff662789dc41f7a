"""From expected counts to better parameters: the M-step, and a quicker step for plateaus."""

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.fit.hmm.em import Expected
from spectrail.solver.predict.members.topology import Topology

SMALLEST = 1e-10  # keeps products of three parameters above float32's subnormal range
EMIT_STRENGTH = 0.3  # pseudo-counts for each state's emissions
MOVE_STRENGTH = 0.1  # and for each of its groups' moves
BLOCK_STRENGTH = 5.0  # pseudo-counts of the unigram in a block's pooled emissions
MOMENTUM = 0.9
MEMORY = 0.99  # of the squared gradient


def pseudo_counts(counts: Expected, topology: Topology, unigram: np.ndarray) -> Expected:
    """A prior that draws each state toward the pooled counts of those like it."""
    emit = np.add.reduceat(counts.emit, topology.blocks[:-1], axis=1)
    emit += (BLOCK_STRENGTH * unigram[:, None]).astype(np.float32)
    emit = np.repeat(emit * (EMIT_STRENGTH / emit.sum(axis=0)), topology.widths, axis=1)
    by_group = counts.move.sum(axis=0) + 0.1
    by_group /= topology.group_sums(by_group)[topology.column_group]
    move = np.tile(MOVE_STRENGTH * by_group, (topology.states, 1))
    if len(topology.target) > len(topology.widths):  # as in an HMM, where the symbol has no say
        by_state = counts.move.reshape(topology.states, -1, topology.states).sum(axis=1) + 0.01
        by_state *= MOVE_STRENGTH / by_state.sum(axis=1, keepdims=True)
        move += np.tile(by_state, (1, len(topology.target)))
    starts = np.full_like(counts.starts, MOVE_STRENGTH / counts.starts.shape[1])
    return Expected(starts, emit, move)


def maximise(
    counts: Expected, prior: Expected, topology: Topology, strength: float = 1.0
) -> Expected:
    model = counts.blank()
    for out, seen, assumed in zip(model, counts, prior, strict=True):
        np.multiply(assumed, strength, out)
        out += seen
    starts, emit, move = model
    starts /= starts.sum(axis=1, keepdims=True)
    emit /= emit.sum(axis=0)
    move /= np.repeat(topology.group_sums(move), np.diff(topology.columns), axis=1)
    for array in model:
        np.maximum(array, SMALLEST, out=array)
    return model


class Ascent:
    """Adam on the logarithms of the parameters, up the gradient that an E-step gives.

    EM moves a parameter by how far its count is off, so it crawls where states still look alike,
    and a small batch can wipe out a rare one. Adam moves each at about the same pace.
    """

    def __init__(self, model: Expected, columns: np.ndarray) -> None:
        """`columns` are where the distributions in each row of `move` begin, and the last ends."""
        self._model, self._steps = model, 0
        self._means, self._squares = model.blank(), model.blank()
        self._bounds = (np.array([0, model.starts.shape[1]]), None, columns)

    def step(self, counts: Expected, prior: Expected, strength: float, rate: float) -> None:
        """Improve the model in place, and set `counts` to zero."""
        self._steps += 1
        debiased = (rate / (1 - MOMENTUM**self._steps), 1 / (1 - MEMORY**self._steps))
        settings = np.array([*debiased, strength], np.float32)
        tables = (self._model, counts, prior, self._means, self._squares)
        for bounds, *arrays in zip(self._bounds, *tables, strict=True):
            model, gradient, assumed, means, squares = arrays
            if bounds is None:
                gradient += settings[2] * assumed
                gradient -= gradient.sum(axis=0) * model
            else:
                _centre_runs(model, gradient, assumed, settings[2], bounds)
            _ascend(model.ravel(), gradient.ravel(), means.ravel(), squares.ravel(), settings)
            if bounds is None:
                model *= 1 / model.sum(axis=0)
            else:
                _normalise_runs(model, bounds)


@kernel(fastmath=True)
def _centre_runs(
    model: np.ndarray, counts: np.ndarray, prior: np.ndarray, strength: float, bounds: np.ndarray
) -> None:
    """Turn counts into the gradient: what was counted, less what the model expects."""
    for i in range(len(model)):
        for run in range(len(bounds) - 1):
            total = np.float32(0)
            for j in range(np.uint64(bounds[run]), np.uint64(bounds[run + 1])):
                counts[i, j] += strength * prior[i, j]
                total += counts[i, j]
            for j in range(np.uint64(bounds[run]), np.uint64(bounds[run + 1])):
                counts[i, j] -= total * model[i, j]


@kernel(fastmath=True)
def _normalise_runs(model: np.ndarray, bounds: np.ndarray) -> None:
    for i in range(len(model)):
        for run in range(len(bounds) - 1):
            total = np.float32(0)
            for j in range(np.uint64(bounds[run]), np.uint64(bounds[run + 1])):
                total += model[i, j]
            scale = np.float32(1) / total
            for j in range(np.uint64(bounds[run]), np.uint64(bounds[run + 1])):
                model[i, j] *= scale


@kernel(fastmath=True)
def _ascend(
    model: np.ndarray,
    gradient: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    settings: np.ndarray,
) -> None:
    rate, debias, one = settings[0], settings[1], np.float32(1)
    for i in range(len(model)):
        slope, gradient[i] = gradient[i] + np.float32(1e-15), 0  # no subnormals, which are slow
        means[i] += np.float32(1 - MOMENTUM) * (slope - means[i])
        squares[i] += np.float32(1 - MEMORY) * (slope * slope - squares[i])
        step = rate * means[i] / (np.sqrt(squares[i] * debias) + np.float32(1e-2))
        growth = one + step * (one + np.float32(0.5) * step)  # near exp(step), and positive
        model[i] = max(model[i] * growth, np.float32(SMALLEST))
