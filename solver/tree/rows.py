"""Coded table rows."""

from dataclasses import dataclass

import numpy as np

MISSING = 255


@dataclass(frozen=True)
class Rows:
    codes: np.ndarray  # uint8 (columns, rows), C order; MISSING for a null or an unseen value
    keys: np.ndarray  # uint64 (rows,); evenly spread hashes in a sample, otherwise unused

    @classmethod
    def of(cls, codes: np.ndarray) -> "Rows":
        return cls(codes, np.arange(codes.shape[1], dtype=np.uint64))

    def __len__(self) -> int:
        return self.codes.shape[1]

    @property
    def scored(self) -> int:
        return len(self)

    def take(self, chosen: np.ndarray) -> "Rows":
        """The rows picked by a mask or by indices."""
        return Rows(np.ascontiguousarray(self.codes[:, chosen]), self.keys[chosen])
