"""Arrow values to small integers, at a few nanoseconds each."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spectrail.data.values import arrays
from spectrail.data.values.canonical import integer_of, spellings
from spectrail.data.values.numerals import as_numbers

_LARGEST_TABLE = 1 << 20  # entries
_VALUES_TO_REPAY_NUMBA = 1 << 16  # so that a small query does not wait for its import


class IntegerLookup:
    """Maps integers to int32 codes: by a table where they lie close together, else by search."""

    def __init__(self, codes: dict[int, int], unknown: int) -> None:
        self._unknown = unknown
        self._keys = np.array(sorted(codes), np.int64)
        self._codes = np.array([*(codes[key] for key in sorted(codes)), unknown], np.int32)
        self._table = None
        self._base = min(codes, default=0) - 1
        width = max(codes, default=0) - self._base
        if width < _LARGEST_TABLE and self._base >= -(2**63):
            self._table = np.full(width + 2, unknown, np.int32)  # both ends catch what is outside
            self._table[self._keys - self._base] = self._codes[:-1]

    def encode(self, values: np.ndarray) -> np.ndarray:
        if self._table is not None:
            return _look_up(self._table, values, self._base)
        encoded = arrays.from_numpy(values).dictionary_encode()
        distinct = arrays.to_numpy(encoded.dictionary)
        places = np.searchsorted(self._keys, distinct)
        places[self._keys.take(places, mode="clip") != distinct] = len(self._keys)
        return self._codes[places].take(arrays.to_numpy(encoded.indices))


class ValueLookup:
    """Maps values of any type to codes by canonical text: unknown to len(codes), null to -1."""

    def __init__(self, codes: dict[str, int]) -> None:
        self._codes = codes
        self._unknown = len(codes)
        self._recent: tuple[pa.Array, np.ndarray] | None = None

    def encode(self, array: pa.Array) -> np.ndarray:
        return _with_nulls(arrays.plain(array), self._encode)

    def _encode(self, array: pa.Array) -> np.ndarray:
        if pa.types.is_integer(array.type):
            return self._integers.encode(arrays.to_numpy(array))
        if array.type == pa.bool_():
            truths = [self._codes.get(text, self._unknown) for text in ("false", "true")]
            return np.array(truths, np.int32).take(arrays.to_numpy(array).view(np.uint8))
        if pa.types.is_dictionary(array.type) and len(array.dictionary) > 2 * len(array) + 4096:
            array = array.dictionary_decode()
        if not pa.types.is_dictionary(array.type):
            array = array.dictionary_encode()
        table = self._dictionary_codes(array.dictionary)
        return _look_up(table, arrays.to_numpy(array.indices), 0)

    def _dictionary_codes(self, dictionary: pa.Array) -> np.ndarray:
        recent = self._recent  # batches of one row group share a dictionary
        if recent is not None and recent[0].equals(dictionary):
            return recent[1]
        is_text = dictionary.type == pa.string()
        texts = arrays.composed(dictionary) if is_text else arrays.as_text(dictionary)
        if len(texts) > 256 + len(self._spellings) // 4:  # enough to repay hashing the vocabulary
            known, codes = self._spelling_arrays
            places = pc.index_in(texts, value_set=known)
            table = codes[np.where(arrays.is_valid(places), arrays.to_numpy(places), -1)]
        else:
            find, unknown = self._spellings.get, self._unknown
            table = np.array([find(text, unknown) for text in texts.to_pylist()], np.int32)
        self._recent = dictionary, table
        return table

    @cached_property
    def _integers(self) -> IntegerLookup:
        numbered = ((integer_of(text), code) for text, code in self._codes.items())
        return IntegerLookup({n: code for n, code in numbered if n is not None}, self._unknown)

    @cached_property
    def _spellings(self) -> dict[str, int]:
        return {each: code for text, code in self._codes.items() for each in spellings(text)}

    @cached_property
    def _spelling_arrays(self) -> tuple[pa.Array, np.ndarray]:
        codes = np.array([*self._spellings.values(), self._unknown], np.int32)
        return arrays.from_texts(list(self._spellings)), codes


def bin_indices(array: pa.Array, edges: np.ndarray) -> np.ndarray:
    """Each value's bin; len(edges) + 1 for what is no number, and -1 for a null."""

    def search(values: pa.Array) -> np.ndarray:
        numbers = arrays.as_float64(as_numbers(values))
        indices = np.searchsorted(edges, arrays.to_numpy(numbers), side="right").astype(np.int32)
        if numbers.null_count:
            indices[~arrays.is_valid(numbers)] = len(edges) + 1
        return indices

    return _with_nulls(arrays.plain(array), search)


def _look_up(table: np.ndarray, values: np.ndarray, base: int) -> np.ndarray:
    """table[values - base], where a value outside the table gets the entry at one of its ends."""
    if len(values) < _VALUES_TO_REPAY_NUMBA:
        return table.take(np.subtract(values, base, dtype=np.int64), mode="clip")
    from spectrail.data.symbols.kernels import look_up

    values = values.view()
    values.flags.writeable = False  # or the kernel would compile for both kinds of buffer
    codes = np.empty(len(values), np.int32)
    look_up(table, values, base, codes)
    return codes


def _with_nulls(array: pa.Array, encode: Callable[[pa.Array], np.ndarray]) -> np.ndarray:
    if array.null_count == len(array):
        return np.full(len(array), -1, np.int32)
    codes = encode(array)
    if array.null_count:
        codes[~arrays.is_valid(array)] = -1
    return codes
