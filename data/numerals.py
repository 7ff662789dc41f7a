"""Numbers that were written as text."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spectrail.data import arrays
from spectrail.data.canonical import NUMBER

_NO_VALUE = r"(?i)^(|-|\?|#?n/?a|nan|nat|null|none|<na>|\\N)$"
_GROUP_MARK = "[ '\u2019\u00a0\u202f]"


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return arrays.is_true(pc.match_substring_regex(texts, pattern))


def without_markers(texts: pa.Array) -> pa.Array:
    """NA and its kin as nulls. For numbers and dates only: elsewhere NA may be a name."""
    return arrays.null_where(texts, matches(texts, _NO_VALUE))


def as_numbers(array: pa.Array) -> pa.Array:
    """A plain array as integers or floats, with null for whatever is no number."""
    if arrays.is_number(array.type):
        return array
    if pa.types.is_dictionary(array.type):
        return as_numbers(array.dictionary).take(array.indices)
    if array.type != pa.string():
        return pa.nulls(len(array), pa.int64())
    if not matches(array[:1], f"^{NUMBER}$").all() or pc.match_substring(array, "0x").true_count:
        array = _only_numbers(array)
    with suppress(pa.ArrowInvalid):
        return array.cast(pa.int64())
    array = arrays.without_point_zero(_only_numbers(array))
    try:
        return pc.utf8_ltrim(array, "+").cast(pa.int64())
    except pa.ArrowInvalid:
        return array.cast(pa.float64())


def _only_numbers(texts: pa.Array) -> pa.Array:
    texts = pc.utf8_trim_whitespace(texts)
    return arrays.null_where(texts, ~matches(texts, f"^(?:{NUMBER}|-?inf)$"))


def _spelt_with(point: str) -> str:
    """The pattern of numbers with this decimal mark, and perhaps with grouped thousands."""
    group = f"(?:{_GROUP_MARK}|[{_other(point)}])"
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+)"
    return f"^[-+\u2212]?(?:{whole}(?:[{point}][0-9]*)?|[{point}][0-9]+)(?:[eE][-+]?[0-9]+)?$"


def _other(point: str) -> str:
    return "," if point == "." else "."


def decimal_marks(texts: pa.Array) -> str:
    """Those of "." and "," under which every value is a number."""
    present = texts.drop_null()
    return "".join(point for point in ".," if matches(present, _spelt_with(point)).all())


def with_decimal_point(texts: pa.Array, point: str) -> pa.Array:
    """Numbers such as 1.234,5 respelt as 1234.5. Other text is left as it is."""
    if not matches(texts, f"{_GROUP_MARK}|[\u2212,{_other(point)}]").any():
        return texts
    bare = pc.replace_substring_regex(texts, f"{_GROUP_MARK}|[{_other(point)}]", "")
    bare = pc.replace_substring(pc.replace_substring(bare, ",", "."), "\u2212", "-")
    return pc.if_else(arrays.from_numpy(matches(texts, _spelt_with(point))), bare, texts)
