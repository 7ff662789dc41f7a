"""Adam (Kingma and Ba, 2015) on the logarithms of an HMM's parameters.

For a distribution p with expected counts c, the slope of the log-likelihood in ln p[i] is

    c[i] - p[i] * sum(c).

EM moves a parameter by how far its count is off, so it crawls where states still look alike, and a
small batch can wipe out a rare one. Adam moves each at about the same pace.
"""

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.fit.hmm.expectation import Tables

SMALLEST = 1e-10  # keeps products of three parameters above float32's subnormal range
MOMENTUM = 0.9  # Adam's usual beta 1
MEMORY = 0.99  # its beta 2, below the usual 0.999 because a fit has only hundreds of steps
EPSILON = 1e-2  # in counts: a parameter whose slope is far less than this hardly moves


class Adam:
    def __init__(self, model: Tables, bounds: np.ndarray) -> None:
        """`bounds` are where the distributions in each row of `move` begin, and the last ends."""
        self._model, self._steps = model, 0
        self._means, self._squares = model.zeros(), model.zeros()
        self._bounds = (np.array([0, model.starts.shape[1]]), None, bounds)

    def step(self, counts: Tables, prior: Tables, strength: float, rate: float) -> None:
        """Improve the model in place for counts + strength * prior, and set `counts` to zero."""
        self._steps += 1
        pace = np.float32(rate / (1 - MOMENTUM**self._steps))
        debias, weight = np.float32(1 / (1 - MEMORY**self._steps)), np.float32(strength)
        tables = (self._model, counts, prior, self._means, self._squares)
        for bounds, *arrays in zip(self._bounds, *tables, strict=True):
            model, gradient, assumed, means, squares = arrays
            if bounds is None:  # `emit`, whose distributions are its columns
                gradient += weight * assumed
                gradient -= gradient.sum(axis=0) * model
            else:
                _centre_runs(model, gradient, assumed, weight, bounds)
            _ascend(model.ravel(), gradient.ravel(), means.ravel(), squares.ravel(), pace, debias)
            if bounds is None:
                model *= 1 / model.sum(axis=0)
            else:
                _normalise_runs(model, bounds)


@kernel(fastmath=True)
def _centre_runs(
    model: np.ndarray,
    counts: np.ndarray,
    prior: np.ndarray,
    strength: np.float32,
    bounds: np.ndarray,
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
    rate: np.float32,
    debias: np.float32,
) -> None:
    one = np.float32(1)
    for i in range(len(model)):
        slope, gradient[i] = gradient[i] + np.float32(1e-15), 0  # no subnormals, which are slow
        means[i] += np.float32(1 - MOMENTUM) * (slope - means[i])
        squares[i] += np.float32(1 - MEMORY) * (slope * slope - squares[i])
        step = rate * means[i] / (np.sqrt(squares[i] * debias) + np.float32(EPSILON))
        growth = one + step * (one + np.float32(0.5) * step)  # near exp(step), and positive
        model[i] = max(model[i] * growth, np.float32(SMALLEST))
