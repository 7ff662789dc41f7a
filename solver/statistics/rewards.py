"""The sum of the rewards for each (action, observation) of a row, in fixed point."""

from dataclasses import dataclass

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.core.codes import Codes
from spectrail.solver.core.contracts import Packed
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.statistic import Sketch

FRACTION_BITS = 30  # so a reward of up to 2**30 has 60 bits
LIMB_BITS = 20  # summed in three limbs, which 8 trillion events cannot overflow


@dataclass(frozen=True)
class RewardSums:
    """A row for each code: its events, those with a null reward, and the three limbs."""

    codes: Codes
    after: bool  # a row's action came after its observation

    name = "rewards"
    columns = frozenset[str]()  # with --reward, every event has `reward` and `taken`
    radius = 0

    def pack(self) -> Packed:
        return Packed({"after": self.after}, {})

    @classmethod
    def unpack(cls, packed: Packed, codes: Codes) -> "RewardSums":
        return cls(codes, packed.meta["after"])

    def empty_sketch(self) -> Sketch:
        return {self.name: np.zeros((self.codes.other + 1, 5), np.int64)}

    def add(self, sketch: Sketch, batch: Episodes, sign: int = 1) -> None:
        if len(batch.symbols):
            rewards = np.array(batch.events["reward"], np.float64)
            _accumulate(sketch[self.name], self.rows_of(batch), rewards, sign)

    def rows_of(self, batch: Episodes) -> np.ndarray:
        """Each event's code with the action of its own row, which is what earned its reward."""
        stride = self.codes.stride
        return batch.events["taken"].astype(np.int32) * stride + batch.symbols % stride

    def read(self, sketch: Sketch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each code's events, nulls and total reward."""
        table = sketch[self.name]
        return (
            table[:, 0],
            table[:, 1],
            table[:, 2:] @ 2.0 ** (LIMB_BITS * np.arange(3) - FRACTION_BITS),
        )


@kernel()
def _accumulate(table: np.ndarray, codes: np.ndarray, rewards: np.ndarray, sign: int) -> None:
    low = (1 << LIMB_BITS) - 1
    for event in range(len(codes)):
        code = codes[event]
        table[code, 0] += sign
        if np.isnan(rewards[event]):
            table[code, 1] += sign
        else:
            fixed = np.int64(np.rint(rewards[event] * 2.0**FRACTION_BITS))
            size, way = abs(fixed), sign if fixed >= 0 else -sign
            table[code, 2] += way * (size & low)
            table[code, 3] += way * (size >> LIMB_BITS & low)
            table[code, 4] += way * (size >> 2 * LIMB_BITS)
