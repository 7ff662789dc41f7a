"""Coded table rows."""

from dataclasses import dataclass

import numpy as np

from spectrail.records import stored_as

MISSING = 255  # the last code of a byte, so that a column's own values start at zero


@stored_as("codes keys", optional="numbers")
@dataclass(frozen=True)
class Rows:
    codes: np.ndarray  # uint8 (columns, rows), C order; MISSING for a null or an unseen value
    keys: np.ndarray  # uint64 (rows,); evenly spread hashes in a sample, otherwise unused
    numbers: np.ndarray | None = None  # float64 (numeric columns, rows); NaN where missing

    @classmethod
    def of(cls, codes: np.ndarray, numbers: np.ndarray | None = None) -> "Rows":
        return cls(codes, np.arange(codes.shape[1], dtype=np.uint64), numbers)

    def __len__(self) -> int:
        return self.codes.shape[1]

    @property
    def scored(self) -> int:
        return len(self)

    def take(self, chosen: np.ndarray) -> "Rows":
        """The rows picked by a mask or by indices."""
        numbers = None if self.numbers is None else np.ascontiguousarray(self.numbers[:, chosen])
        return Rows(np.ascontiguousarray(self.codes[:, chosen]), self.keys[chosen], numbers)

    def numbers_in(self, slot: int) -> np.ndarray:
        assert self.numbers is not None
        return self.numbers[slot]


def chances_of(chances: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """From (states, rows), the chance of each row's own state; one where it is missing."""
    own = chances[np.minimum(codes, len(chances) - 1), np.arange(len(codes))]
    return np.where(codes == MISSING, 1.0, own)


def draw(weights: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A state for each row, in proportion to (states, rows)."""
    cumulative = weights.cumsum(axis=0)
    return (cumulative[:-1] < random.random(weights.shape[1]) * cumulative[-1]).sum(axis=0)
