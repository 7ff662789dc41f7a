"""The compiled loops of encoding, apart so that a small query needs no compiler."""

import numpy as np

from spectrail.jit import kernel

_BLOCK = 4096  # values, which stay in the first-level cache while each known value is compared


@kernel()
def look_up(table: np.ndarray, values: np.ndarray, lowest: int, codes: np.ndarray) -> None:
    """codes = table[values - lowest], with the last entry for a value outside the table.

    It spares the widening of the indices that NumPy's `take` begins with.
    """
    last = np.uint64(len(table) - 1)
    for place in range(len(values)):
        codes[place] = table[min(np.uint64(np.int64(values[place]) - lowest), last)]


@kernel()
def match(values: np.ndarray, known: np.ndarray, codes: np.ndarray, cells: np.ndarray) -> None:
    """Compare with each known value in turn, which vectorises. The last code is for any other."""
    for start in range(0, len(values), _BLOCK):
        part, found = values[start : start + _BLOCK], cells[start : start + _BLOCK]
        other = codes[-1]
        for place in range(len(part)):
            found[place] = other
        for each in range(len(known)):
            value, change = known[each], codes[each] ^ other
            for place in range(len(part)):
                found[place] ^= change if part[place] == value else np.uint8(0)
