"""The heads that read the summary: the logit adjustment, and the outcomes.

The heads for gaps and for the time left are in `durations.py`.
"""

from dataclasses import dataclass

import numpy as np

from spectrail.jit import Arrays, kernel
from spectrail.solver.core.contracts import Packed
from spectrail.solver.core.network import Network, forward

LARGEST_SHIFT = 20.0  # of a logit, so that no input can make a chance exactly zero


@dataclass(frozen=True, eq=False)
class Adjustment:
    """How the summary bends the distribution that the symbols' own model gives.

        P(o) ∝ P_symbols(o) exp(network(features)[class of o])

    Its outputs are the summary's classes and the end. Among many symbols, a class cannot say "the
    same again", so with `splits_repeats` the last symbol has one more output, in place of its own.
    """

    network: Network
    splits_repeats: bool
    sees_times: bool  # so the symbols to come depend on the gaps to come

    def factors(self, features: np.ndarray) -> np.ndarray:
        """float32 (rows, outputs)"""
        if len(features) == 1:
            return _factors_of_one(features, self.network.for_kernels)
        shifts = self.network(features)
        return np.exp(shifts.clip(-LARGEST_SHIFT, LARGEST_SHIFT, shifts), shifts)

    def pack(self) -> Packed:
        meta = {"splits_repeats": self.splits_repeats, "sees_times": self.sees_times}
        return Packed(meta, self.network.to_arrays("adjustment"))

    @classmethod
    def unpack(cls, packed: Packed) -> "Adjustment":
        network = Network.from_arrays(packed.arrays, "adjustment")
        return cls(network, packed.meta["splits_repeats"], packed.meta["sees_times"])


@dataclass(frozen=True, eq=False)
class Outcomes:
    """When each common observation first comes, and the end, as real episodes showed.

    `forecast/values.py` has the formula. Each goal has a group of outputs: the `observations` in
    turn, and then the end if episodes have one.
    """

    network: Network
    observations: np.ndarray
    edges: np.ndarray  # int64: the last step of each range of steps, but for the endless one
    tail: np.ndarray  # (2, n): ages, and the mean steps left at each if the end is in that range

    def pack(self) -> Packed:
        arrays = {"outcome_observations": self.observations, "outcome_edges": self.edges}
        arrays["outcome_tail"] = self.tail
        return Packed({}, arrays | self.network.to_arrays("outcome"))

    @classmethod
    def unpack(cls, packed: Packed) -> "Outcomes":
        arrays = packed.arrays
        network = Network.from_arrays(arrays, "outcome")
        names = "outcome_observations", "outcome_edges", "outcome_tail"
        return cls(network, *(arrays[name] for name in names))


@kernel()
def _factors_of_one(features: np.ndarray, layers: Arrays) -> np.ndarray:
    """In one call, since a live step is mostly the cost of its calls."""
    shifts, largest = forward(features, layers), np.float32(LARGEST_SHIFT)
    for output in range(shifts.shape[1]):
        shifts[0, output] = np.exp(min(max(shifts[0, output], -largest), largest))
    return shifts
