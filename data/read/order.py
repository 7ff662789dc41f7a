"""Order values as int64 sort keys, and the sessions that gaps between them make."""

import math

import numpy as np
import pyarrow as pa

from spectrail.data.values import arrays, dates, typed
from spectrail.data.values.durations import parse_durations
from spectrail.data.values.layout import Layout
from spectrail.data.values.numerals import matches
from spectrail.data.values.times import DAY
from spectrail.errors import UnreadableError

# A time's key is in nanoseconds from 1701 to 2239. Beyond, it goes on in microseconds, so that
# placeholders such as 9999-12-31 still sort.
_EDGE = 85 * 10**17
# About 22,000 years, which is the room that an int64 has beyond _EDGE.
_LAST_MICROSECOND = 7 * 10**17
# Flipping these in a negative float makes its bits sort as integers.
_ALL_BUT_SIGN = np.int64(2**63 - 1)


def order_keys(array: pa.Array, kind: str | None, spelling: typed.Spelling) -> pa.Array:
    """int64 keys for a plain array, null where it has no value."""
    if array.null_count == len(array):
        return pa.nulls(len(array), pa.int64())
    if pa.types.is_dictionary(array.type) and len(array.dictionary) == 1:
        return order_keys(array.dictionary, kind, spelling).take(array.indices)
    if kind == "time":
        return time_keys(typed.to_times(array, spelling))
    if holds_clocks(array):
        return typed.to_clocks(array)
    numbers = typed.to_numbers(array, spelling)
    try:  # a safe cast refuses to change any value
        numbers = numbers.cast(pa.float64() if kind == "real" else pa.int64())
    except pa.ArrowInvalid as error:
        held = "fractions, which cannot be ordered with integers above 2^53"
        raise UnreadableError(
            f"the log is ordered by {held if kind == 'real' else '64-bit whole numbers'}, but "
            f"here it has others ({error}). Write the column in one type throughout"
        ) from None
    if kind != "real":
        return numbers
    bits = (arrays.to_numpy(numbers) + 0.0).view(np.int64)  # adding zero turns -0.0 into 0.0
    return _like(numbers, _flip_negatives(bits))


def holds_clocks(array: pa.Array) -> bool:
    """Whether the values are times of day or durations, judging by the first few."""
    if arrays.value_type(array.type) != pa.string():
        return pa.types.is_time(array.type) or pa.types.is_duration(array.type)
    head = arrays.decoded(array.drop_null()[:8])
    if matches(head, r"^\d\d?:\d\d[^/-]*$").any():
        return True
    return 2 * parse_durations(head).null_count < len(head)


def holds_bare_clocks(array: pa.Array) -> bool:
    """As 235958, which only its place beside a date tells from a number."""
    if array.type != pa.string() and not pa.types.is_integer(array.type):
        return False
    texts = array.drop_null().cast(pa.string())
    is_long = matches(texts, r"^\d{5}").any()  # a number has lost its leading zeros
    return bool(is_long and not dates.parse_clocks(texts).null_count)


def with_clock(keys: pa.Array, clocks: pa.Array) -> pa.Array:
    """The keys of dates, moved on to these times of day."""
    times = typed.to_clocks(clocks)
    valid = arrays.is_valid(keys) & arrays.is_valid(times)
    return arrays.from_numpy(arrays.to_numpy(keys) + arrays.to_numpy(times), valid)


def time_keys(times: pa.Array) -> pa.Array:
    unit = getattr(times.type, "unit", "ms")
    scale = DAY if times.type == pa.date32() else typed.EPOCH_UNITS[unit]
    counts = arrays.to_numpy(times).astype(np.int64, copy=False)
    if max(-int(counts.min(initial=0)), int(counts.max(initial=0))) * scale <= _EDGE:
        return _like(times, counts if scale == 1 else counts * scale)
    if scale == 1:
        micro = counts // 1000
    else:
        most = _LAST_MICROSECOND // (scale // 1000)
        micro = np.clip(counts, -most, most) * (scale // 1000)
    edge = _EDGE // 1000
    far = micro + np.sign(micro) * (_EDGE - edge)
    return _like(times, np.where(np.abs(micro) < edge, counts * scale, far))


def order_values(keys: np.ndarray, layout: Layout) -> pa.Array:
    """The integers, reals or timestamps (microseconds, UTC) that sort keys stand for."""
    keys = np.asarray(keys, np.int64)
    if layout.order_kind == "real":
        return arrays.from_numpy(_flip_negatives(keys).view(np.float64))
    if layout.order_kind == "time":
        return arrays.from_numpy(_microseconds(keys)).view(pa.timestamp("us", "UTC"))
    return arrays.from_numpy(keys)


def time_values(keys: np.ndarray, kind: str | None) -> np.ndarray:
    """float64 for sort keys: seconds for times and clocks, else the column's own numbers."""
    if kind == "real":
        return _flip_negatives(keys).view(np.float64)
    return keys / (1.0 if kind == "integer" else 1e9)


def order_numbers(keys: np.ndarray, layout: Layout) -> np.ndarray:
    """Floats whose differences are about those of the order values, with times in nanoseconds."""
    keys = np.asarray(keys, np.int64)
    is_real = layout.order_kind == "real"
    return _flip_negatives(keys).view(np.float64) if is_real else keys.astype(np.float64)


def key_before(key: int, duration: float, layout: Layout) -> int:
    """The greatest sort key that comes at least `duration` before this one."""
    if layout.order_kind == "real":
        earlier = order_numbers(np.array([key]), layout) - duration
        return int(_flip_negatives(earlier.view(np.int64))[0])
    return max(key - math.ceil(duration), -(2**63))


def session_starts(order: np.ndarray | None, offsets: np.ndarray, layout: Layout) -> np.ndarray:
    """The offsets of ordered episodes, with one more wherever a step is longer than the gap."""
    if layout.gap is None or order is None or len(order) < 2:
        return offsets
    if layout.order_kind == "real":
        is_long = np.diff(_flip_negatives(order).view(np.float64)) > layout.gap
    elif layout.order_kind == "time" and max(-int(order.min()), int(order.max())) > _EDGE:
        is_far = np.abs(order) > _EDGE
        is_long = np.where(
            is_far[1:] | is_far[:-1],
            np.diff(_microseconds(order)) > int(layout.gap) // 1000,
            np.diff(order).view(np.uint64) > int(layout.gap),
        )
    else:  # unsigned, since a step may be longer than int64 holds
        is_long = np.diff(order).view(np.uint64) > int(layout.gap)
    is_long[offsets[(offsets > 0) & (offsets < len(order))] - 1] = False
    cuts = np.flatnonzero(is_long) + 1
    return np.insert(offsets, np.searchsorted(offsets, cuts), cuts)


def _microseconds(keys: np.ndarray) -> np.ndarray:
    near = np.clip(keys, -_EDGE, _EDGE)
    return near // 1000 + (keys - near)


def _flip_negatives(bits: np.ndarray) -> np.ndarray:
    """Makes the bits of floats sort as integers, and undoes that."""
    return bits ^ ((bits >> 63) & _ALL_BUT_SIGN)


def _like(array: pa.Array, keys: np.ndarray) -> pa.Array:
    return arrays.from_numpy(keys, arrays.is_valid(array) if array.null_count else None)
