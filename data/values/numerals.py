"""Numbers that were written as text."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spectrail.data.values import arrays
from spectrail.data.values.canonical import NUMBER
from spectrail.errors import UnreadableError

_NO_VALUE = r"(?i)^\s*(|\?|#?n/?a|nan|nat|null|<na>|\\N|#(div/0|value|ref|num)!)\s*$"
_NO_ORDER = rf"{_NO_VALUE}|^(-|none|0000-00-00[ 0:.]*)$"  # these may be symbols, but never times
CURRENCY = "(?:[$]|€|£|¥|₹)"
_GROUP_MARK = "[ '\u2019\u00a0\u202f]"


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return arrays.is_true(pc.match_substring_regex(texts, pattern))


def without_markers(texts: pa.Array, of_symbols: bool = False) -> pa.Array:
    """NA and its kin as nulls. For numbers and dates only: elsewhere NA may be a name."""
    return arrays.null_where(texts, matches(texts, _NO_VALUE if of_symbols else _NO_ORDER))


def without_markers_among_digits(ids: pa.Array) -> pa.Array:
    """As `without_markers`, at almost no cost where every value is digits."""
    if arrays.value_type(ids.type) != pa.string():
        return ids
    texts = arrays.decoded(ids)
    content = np.frombuffer(texts.buffers()[2] or b"", np.uint8)
    if content.min(initial=ord("0")) >= ord("0") and content.max(initial=0) <= ord("9"):
        return ids
    return without_markers(texts)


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
    size = f"(?:{whole}(?:[{point}][0-9]*)?|[{point}][0-9]+)"
    return f"^(?:[-+\u2212]?{size}(?:[eE][-+]?[0-9]+)?|[(]{size}[)]|{size}-)$"


def _other(point: str) -> str:
    return "," if point == "." else "."


def decimal_mark(texts: pa.Array) -> str | None:
    """The mark under which some values are numbers that are none under the other, if just one."""
    point, comma = (matches(texts, _spelt_with(mark)) for mark in ".,")
    only_point, only_comma = (point & ~comma).any(), (comma & ~point).any()
    return None if only_point == only_comma else "." if only_point else ","


def with_decimal_point(texts: pa.Array, file_mark: Callable[[], str | None]) -> pa.Array:
    """1.234,5 respelt as 1234.5, and an accountant's (12) or 12- as -12. Other text stays."""
    point = decimal_mark(texts) or file_mark()
    if point is None:
        unclear = matches(texts, "^[-+(]?[1-9][0-9]{0,2}[.,][0-9]{3}[-)]?$")
        if unclear.any():
            raise UnreadableError(
                f"nothing shows whether the mark in {texts[int(unclear.argmax())].as_py()!r} "
                "is a decimal one or separates thousands. Write the numbers without separators "
                "for thousands, and the file with commas between its columns"
            )
        point = "."
    if not matches(texts, f"{_GROUP_MARK}|[\u2212(,{_other(point)}]|-$").any():
        return texts
    bare = pc.replace_substring_regex(texts, f"{_GROUP_MARK}|[){_other(point)}]", "")
    bare = pc.replace_substring_regex(pc.replace_substring(bare, ",", "."), "[\u2212(]", "-")
    bare = pc.replace_substring_regex(bare, "^(.+)-$", r"-\1")
    return pc.if_else(arrays.from_numpy(matches(texts, _spelt_with(point))), bare, texts)


def without_currency(texts: pa.Array) -> pa.Array:
    """$1,200, -$5 and 5,00 € without their signs. Other text is left as it is."""
    if not matches(texts, CURRENCY).any():
        return texts
    sign = f"^([-(]?){CURRENCY}{_GROUP_MARK}?|{_GROUP_MARK}?{CURRENCY}([)]?)$"
    bare = pc.replace_substring_regex(texts, sign, r"\1\2")
    return pc.if_else(arrays.from_numpy(are_numbers(bare)), bare, texts)


def are_numbers(texts: pa.Array) -> np.ndarray:
    """Which texts are numbers under either decimal mark."""
    return matches(pc.utf8_trim_whitespace(texts), f"{_spelt_with('.')}|{_spelt_with(',')}")
