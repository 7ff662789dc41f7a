"""A linear model's operators as users get them: one matrix for each symbol."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

MOST_DENSE_CELLS = 1 << 25  # 256 MB; larger models give sparse matrices, one at a time

Entries = Callable[[int], tuple[np.ndarray, ...]]  # a symbol's values, with their rows and columns


class SparseOperators(Sequence[Any]):
    """Each is made when it is asked for, since a catalogue's would not all fit in memory."""

    def __init__(self, entries: Entries, count: int, size: int) -> None:
        self._entries, self._codes, self._size = entries, range(count), size

    def __len__(self) -> int:
        return len(self._codes)

    def __getitem__(self, index: Any) -> Any:
        from scipy.sparse import csr_array

        if isinstance(index, slice):
            return [self[code] for code in self._codes[index]]
        values, rows, columns = self._entries(self._codes[index])
        return csr_array((values, (rows, columns)), (self._size, self._size))


def operators_of(entries: Entries, count: int, size: int) -> Any:
    """One (count, size, size) array if that is small enough, and else a sequence."""
    if count * size**2 > MOST_DENSE_CELLS:
        return SparseOperators(entries, count, size)
    operators = np.zeros((count, size, size))
    for code, operator in enumerate(operators):
        values, rows, columns = entries(code)
        operator[rows, columns] = values
    return operators
