"""The compiled loop of cell encoding, apart so that small tables need no numba."""

import numpy as np

from spectrail.jit import kernel


@kernel()
def look_up(values: np.ndarray, lowest: int, table: np.ndarray, cells: np.ndarray) -> None:
    """The table's last entry catches every value that lies outside it."""
    last = np.uint64(len(table) - 1)
    for place in range(len(values)):
        cells[place] = table[min(np.uint64(np.int64(values[place]) - lowest), last)]
