"""One column's Arrow values to one byte each."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from spectrail.data.symbols.alphabet import Alphabet
from spectrail.data.symbols.times import time_parts, without_infinities
from spectrail.data.values import arrays
from spectrail.data.values.numerals import as_numbers

_WORTH_COMPILING = 1 << 14  # cells; fewer are done before the compiler would load
_WORTH_COMPARING = 24  # known values times the bytes in one; beyond, looking up is faster
_LOWEST, _HIGHEST = -128, 255  # the integers that are looked up directly: those of one byte


class CellEncoder:
    def __init__(self, alphabet: Alphabet, states: np.ndarray) -> None:
        self._alphabet = alphabet
        self._states = states  # for each of the alphabet's codes, and last for a null
        self._missing = states[-1]

    def encode(self, array: pa.Array, cells: np.ndarray) -> int:
        """Fill `cells` from a plain array, and count the values never seen."""
        if len(array) >= _WORTH_COMPILING and self._look_up(array, cells):
            return 0
        cells[:] = self._by_alphabet(array)
        return int(np.count_nonzero(cells == self._missing)) - array.null_count

    def _by_alphabet(self, array: pa.Array) -> np.ndarray:
        return self._states.take(self._alphabet.encode((array,)))

    def _look_up(self, array: pa.Array, cells: np.ndarray) -> bool:
        """The fast road, for small integers, booleans and dictionaries of known values."""
        from spectrail.data.symbols.kernels import look_up, match

        if array.type == pa.bool_():
            values, lowest = arrays.to_numpy(array).view(np.uint8), 0
            table = self._by_alphabet(arrays.from_numpy(np.array([False, True])))
        elif pa.types.is_integer(array.type):
            values, lowest, table = arrays.to_numpy(array), _LOWEST, self._integers
        elif pa.types.is_dictionary(array.type) and 0 < len(array.dictionary) < len(array):
            values, lowest = arrays.to_numpy(array.indices), 0
            table = self._by_alphabet(array.dictionary)
        else:
            return False
        places = np.flatnonzero(table != self._missing)
        places = places[(places + lowest).astype(values.dtype) == places + lowest]
        if len(places) * values.itemsize <= _WORTH_COMPARING:
            known = (places + lowest).astype(values.dtype)
            match(values, known, np.append(table[places], self._missing), cells)
        else:
            look_up(np.append(table, self._missing), values, lowest, cells)
        if not array.null_count:
            return bool(cells.max() != self._missing)
        cells |= ~arrays.is_valid(array) * self._missing
        return np.count_nonzero(cells == self._missing) == array.null_count

    @cached_property
    def _integers(self) -> np.ndarray:
        return self._by_alphabet(arrays.from_numpy(np.arange(_LOWEST, _HIGHEST + 1)))


def plain_cells(columns: Mapping[str, pa.Array], times: dict[str, Any]) -> dict[str, pa.Array]:
    """Plain arrays, with the parts of each column in `times`, unless the table has them already."""
    cells = {name: without_infinities(arrays.plain(array)) for name, array in columns.items()}
    for name in times.keys() & cells.keys():
        for part, array in time_parts(cells[name], times[name]).items():
            cells.setdefault(f"{name}.{part}", array)
    return cells


def numbers_of(array: pa.Array) -> np.ndarray:
    """float64, with NaN for a null and for what is no number."""
    numbers = arrays.as_float64(as_numbers(array))
    values = arrays.to_numpy(numbers)
    return np.where(arrays.is_valid(numbers), values, np.nan) if numbers.null_count else values
