"""Arrow arrays in a few plain types, and their passage to and from NumPy.

Conversions go through buffers because pyarrow's own import pandas wherever it is installed.
"""

import unicodedata
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spectrail.data.values.canonical import TRUTHS, WHOLE, bytes_text, canonical
from spectrail.errors import UnreadableError

types = pa.types
_DTYPES = {  # by id, since hashing a type is slow
    pa.from_numpy_dtype(dtype).id: dtype
    for dtype in map(np.dtype, ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"))
}
_NOT_YET_PLAIN = {pa.uint64().id, pa.float32().id, pa.float64().id}
_ALREADY_PLAIN = {pa.string().id, pa.bool_().id, *_DTYPES} - _NOT_YET_PLAIN
_TO_INT64 = pc.CastOptions.unsafe(pa.int64())
_FIRST_ACCENT_BYTE = 0xCC  # in UTF-8


def to_numpy(array: pa.Array) -> np.ndarray:
    """A view of numbers, times or booleans. What lies under a null is arbitrary."""
    if isinstance(array, pa.BooleanArray):
        return to_numpy(array.cast(pa.uint8())).view(bool)
    dtype = _DTYPES.get(array.type.id) or np.dtype(f"i{array.type.byte_width}")
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def from_numpy(values: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    if values.dtype == bool:
        return from_numpy(values.view(np.uint8), valid).cast(pa.bool_())
    bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [bitmap, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def from_texts(texts: Sequence[str | None]) -> pa.Array:
    encoded = [(text or "").encode(errors="replace") for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    bitmap = np.packbits(np.array([text is not None for text in texts], bool), bitorder="little")
    buffers = [pa.py_buffer(part) for part in (bitmap, offsets, b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)


def is_valid(array: pa.Array) -> np.ndarray:
    return to_numpy(array.is_valid())


def is_true(mask: pa.Array) -> np.ndarray:
    return to_numpy(mask) & is_valid(mask) if mask.null_count else to_numpy(mask)


def null_where(array: pa.Array, mask: np.ndarray) -> pa.Array:
    return array.take(from_numpy(np.arange(len(array)), ~mask)) if mask.any() else array


def is_list(kind: pa.DataType) -> bool:
    return types.is_nested(kind) and hasattr(kind, "value_type") and not types.is_map(kind)


def is_time(kind: pa.DataType) -> bool:
    return types.is_timestamp(kind) or types.is_date(kind)


def is_number(kind: pa.DataType) -> bool:
    return types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind)


def is_plain_integer(array: pa.Array) -> bool:
    return isinstance(array, pa.lib.IntegerArray) and not isinstance(array, pa.UInt64Array)


def widened(integers: pa.Array) -> pa.Array:
    if isinstance(integers, pa.Int64Array):
        return integers
    return pc.call_function("cast", [integers], _TO_INT64)


def value_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if types.is_dictionary(kind) else kind


def decoded(array: pa.Array) -> pa.Array:
    return array.dictionary_decode() if types.is_dictionary(array.type) else array


def decoded_size(array: pa.Array) -> int:
    """About the bytes that it takes once decoded, which a dictionary can make far more."""
    values = array.flatten() if is_list(array.type) else array
    if not types.is_dictionary(values.type) or not _is_text(values.type.value_type):
        return array.nbytes
    return int(pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0)


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def field_at(array: pa.Array, path: Sequence[str]) -> pa.Array:
    """A field of nested records, null where any record above it is. Of a list of them, a list."""
    if not path:
        return array
    if is_list(array.type):
        lengths = np.where(is_valid(array), to_numpy(pc.list_value_length(array)), 0)
        offsets = from_numpy(np.append(0, np.cumsum(lengths, dtype=np.int64)))
        values = field_at(array.flatten(), path)
        return pa.LargeListArray.from_arrays(offsets, values, mask=array.is_null())
    return field_at(array.flatten()[array.type.get_field_index(path[0])], path[1:])


def plain(array: pa.Array) -> pa.Array:
    """The same values in a type that every kernel takes, with NaN as null.

    That is an integer, float32, float64, boolean, string, date or timestamp, or a dictionary of
    strings with no null among them.
    """
    kind = array.type
    if kind.id in _ALREADY_PLAIN or is_time(kind):
        return array
    if types.is_dictionary(kind):
        if kind.value_type == pa.string() and not array.dictionary.null_count:
            return array
        values = plain(array.dictionary)
        if values.type != pa.string() or values.null_count:
            return values.take(array.indices)
        return pa.DictionaryArray.from_arrays(array.indices, values, safe=False)
    if kind == pa.float16():
        return plain(array.cast(pa.float32()))
    if types.is_floating(kind):
        return null_where(array, np.isnan(to_numpy(array)))
    if kind == pa.uint64() or (types.is_decimal(kind) and kind.scale == 0):
        try:
            return array.cast(pa.int64())
        except pa.ArrowInvalid:
            return array.cast(pa.string())
    if types.is_decimal(kind):
        return _decimals(array)
    if isinstance(kind, pa.BaseExtensionType):
        is_uuid = kind.extension_name == "arrow.uuid"
        return map_distinct(array, str) if is_uuid else plain(array.storage)
    if types.is_nested(kind):
        raise UnreadableError(f"it holds values of type {kind}, where single values are needed")
    if types.is_duration(kind) or types.is_time(kind):
        nanoseconds = pa.duration("ns") if types.is_duration(kind) else pa.time64("ns")
        return array.cast(nanoseconds).view(pa.int64())
    try:
        return array.cast(pa.string())
    except pa.ArrowInvalid:
        return map_distinct(array.cast(pa.binary()), bytes_text)


def _decimals(array: pa.Array) -> pa.Array:
    numbers = array.cast(pa.string()).cast(pa.float64())
    if (np.abs(to_numpy(numbers)[is_valid(numbers)]) < 2**53).all():
        return numbers
    return map_distinct(array, canonical)


def map_distinct(array: pa.Array, text_of: Callable[[Any], str]) -> pa.Array:
    """Strings from a Python function, which is called once for each distinct value."""
    if isinstance(array.type, pa.BaseExtensionType):
        encoded = array.storage.dictionary_encode()
        distinct = pa.ExtensionArray.from_storage(array.type, encoded.dictionary)
    else:
        encoded = array.dictionary_encode()
        distinct = encoded.dictionary
    return from_texts([text_of(value) for value in distinct.to_pylist()]).take(encoded.indices)


def as_float64(array: pa.Array) -> pa.Array:
    """Numbers as float64. A float32 goes through text, so that its 0.1 is 0.1."""
    if array.type == pa.float32():
        encoded = array.dictionary_encode()
        return encoded.dictionary.cast(pa.string()).cast(pa.float64()).take(encoded.indices)
    return array.cast(pa.float64(), safe=False)


def as_text(array: pa.Array) -> pa.Array:
    """The canonical text of each value of a plain array."""
    kind = array.type
    if types.is_dictionary(kind):
        return as_text(array.dictionary).take(array.indices)
    if types.is_floating(kind):
        return map_distinct(as_float64(array), canonical)
    if types.is_timestamp(kind):
        return map_distinct(array.cast(pa.timestamp("us"), safe=False), str)
    if kind != pa.string():
        return array.cast(pa.string())
    array = composed(without_point_zero(array))
    if is_true(pc.is_in(array, value_set=from_texts(list(TRUTHS)))).any():
        return map_distinct(array, canonical)
    return array


def composed(texts: pa.Array) -> pa.Array:
    """Letters and their accents as single characters, where macOS and others keep them apart."""
    data = texts.buffers()[2]
    if data is None or np.frombuffer(data, np.uint8).max(initial=0) < _FIRST_ACCENT_BYTE:
        return texts
    if not pc.match_substring_regex(texts, r"[\pM\x{1100}-\x{11ff}]").true_count:
        return texts
    return map_distinct(texts, partial(unicodedata.normalize, "NFC"))


def without_point_zero(texts: pa.Array) -> pa.Array:
    """Whole numbers that were written as floats, spelt as integers."""
    if not pc.ends_with(texts, ".0").true_count:
        return texts
    return pc.replace_substring_regex(texts, rf"^({WHOLE})\.0$", r"\1")
