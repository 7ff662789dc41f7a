"""The ranker's forward pass, compiled, with a position's options side by side in vector lanes."""

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.core.network import Network, softmax
from spectrail.solver.core.vectors import LANES, load, spread, store
from spectrail.solver.predict.catalogue.candidates import Offered


def shares_of(ranker: Network, offered: Offered) -> np.ndarray:
    """As `Network.shares`, to within rounding."""
    logits = offered.priors.astype(np.float64)
    _add_outputs(ranker.layers, offered.inputs, logits)
    return softmax(logits)


@kernel(fastmath=True)
def _add_outputs(layers: tuple[np.ndarray, ...], inputs: np.ndarray, logits: np.ndarray) -> None:
    widest = max([layer.shape[1] for layer in layers])
    values = np.empty((2, widest, LANES), np.float32)
    for position in range(len(inputs)):
        below = inputs[position]
        for depth in range(len(layers)):
            above = values[depth % 2]
            _apply(layers[depth], below, above)
            below, flat = above, above.reshape(-1)
            for cell in range(layers[depth].shape[1] * LANES if depth + 1 < len(layers) else 0):
                flat[cell] = max(flat[cell], np.float32(0))
        for option in range(LANES):
            logits[position, option] += below[0, option]


@kernel(forceinline=True)
def _apply(layer: np.ndarray, below: np.ndarray, above: np.ndarray) -> None:
    """Two outputs at a time, so that each line that is loaded is used twice."""
    for first in range(0, layer.shape[1], 2):
        second = min(first + 1, layer.shape[1] - 1)
        one, two = spread(below, layer[-1, first]), spread(below, layer[-1, second])
        for line in range(len(layer) - 1):
            value = load(below, line)
            one = one + value * spread(below, layer[line, first])
            two = two + value * spread(below, layer[line, second])
        store(above, first, one)
        store(above, second, two)
