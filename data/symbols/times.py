"""Columns of times, typed, as text or as counts from 1970; and their parts, such as the weekday.

A *spelling* says how a column's times are read. It is stored, as JSON: the `zone`, the `format`,
whether the day comes first (`day_first`), and for numbers either their `unit`, if they count from
1970, or that they are the `digits` of a date.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spectrail.data.symbols.numeric import MOST_STRAYS, as_floats, is_whole, numbers_in
from spectrail.data.values import arrays, dates, names
from spectrail.data.values.numerals import as_numbers, without_markers
from spectrail.errors import InputError, UnreadableError

Spelling = dict[str, Any]

WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
CYCLES: dict[str, list[Any]] = {
    "hour": list(range(24)),
    "weekday": WEEKDAYS,
    "month": list(range(1, 13)),
}
# A part needs this many days in the pilot. With fewer, each night would bring a value never seen.
_DAYS_NEEDED = {"hour": 0.8, "weekday": 6, "month": 335, "year": 3 * 365}
_FEWEST_TIMES = 13  # distinct ones; a year's months, or fewer, are as well left as labels
_YEAR_1, _YEAR_10000, _DAY = -62_135_596_800, 253_402_300_800, 86_400  # in seconds
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_EPOCH_SECONDS = (631_152_000, 2_524_608_000)  # 1990 to 2050, in which a number may be a time
# A table's times seldom cover more, where ids of that size scatter over decades.
_FEW_YEARS = 10 * 365 * _DAY
_MANY_TIMES = 1_000  # rows; in so many, numbers that never repeat would be left out as ids
_END_OF_INT64 = 9.22e18  # pandas' first and last timestamps lie beyond it
_TRIED = 200  # distinct texts that are parsed first, to spare parsing a column of words


def without_infinities(array: pa.Array) -> pa.Array:
    """Databases write an infinite timestamp as a count beyond any calendar. It becomes null."""
    if not pa.types.is_timestamp(array.type):
        return array
    seconds = _seconds(array)
    return arrays.null_where(array, (seconds < _YEAR_1) | (seconds >= _YEAR_10000))


def spelling_of(name: str, chunks: Sequence[pa.Array], date_format: str | None) -> Spelling | None:
    """How to read the column, if it holds more than a few distinct dates or timestamps."""
    zone = next(filter(None, (getattr(chunk.type, "tz", None) for chunk in chunks)), None)
    spelling: Spelling = {"zone": zone, "format": date_format, "day_first": None}
    texts = [chunk for chunk in chunks if arrays.value_type(chunk.type) == pa.string()]
    if names.is_timely(name) and (digits := [c for c in chunks if _may_spell_dates(c)]):
        texts += map(arrays.as_text, digits)
        spelling["digits"] = True
    if texts:
        distinct = pa.concat_arrays([arrays.decoded(chunk) for chunk in texts]).unique()
        distinct = without_markers(distinct).drop_null()
        if len(distinct) < _FEWEST_TIMES or not _are_times(distinct[:_TRIED], spelling, 0.75):
            return None
        if not _are_times(distinct, spelling, MOST_STRAYS):
            return None
        spelling["day_first"] = dates.shown_day_first(distinct)
        try:
            dates.parse_dates(distinct, date_format, lambda: spelling["day_first"])
        except UnreadableError as error:
            raise InputError(f"In column {name!r}, {error}.") from None
    elif not any(arrays.is_time(chunk.type) for chunk in chunks):
        return None
    return spelling if len(_distinct_seconds(chunks, spelling)) >= _FEWEST_TIMES else None


def epoch_spelling_of(name: str, chunks: Sequence[pa.Array]) -> Spelling | None:
    """How to read a column of counts from 1970, in seconds or a finer unit.

    Amounts and ids can be as large, so the name must suggest a time, or the rows come in order,
    or very many numbers lie scattered over a few years, where ids would be dense or spread wide.
    """
    if names.is_id(name) or (parsed := numbers_in(chunks)) is None:
        return None
    numbers = as_floats(parsed)
    numbers = numbers[numbers > 0]  # 0 and -1 stand for no time
    if len(numbers) < _FEWEST_TIMES:
        return None
    for unit, per_second in _PER_SECOND.items():
        if _is_epoch(numbers / per_second).mean() >= 1 - MOST_STRAYS:
            steps = np.diff(numbers)
            is_ordered = max((steps >= 0).mean(), (steps <= 0).mean()) >= 1 - MOST_STRAYS
            is_counter = np.median(np.abs(steps)) == 1 == np.abs(steps).min()
            spelling = {"zone": None, "format": None, "day_first": None, "unit": unit}
            is_varied = len(np.unique(numbers)) >= _FEWEST_TIMES
            extent = np.ptp(np.quantile(numbers, [MOST_STRAYS, 1 - MOST_STRAYS]))
            is_scattered = 2 * len(numbers) < extent < _FEW_YEARS * per_second
            is_scattered &= len(numbers) >= _MANY_TIMES and is_whole(numbers)
            is_likely = names.is_timely(name) or (is_ordered and not is_counter) or is_scattered
            return spelling if is_varied and is_likely else None
    return None


def useful_parts(chunks: Sequence[pa.Array], spelling: Spelling) -> list[str]:
    """The parts of the times that the pilot has seen all the values of, and that vary."""
    days = np.ptp(_distinct_seconds(chunks, spelling)) / _DAY
    hours = pa.chunked_array([pc.hour(_known_times(chunk, spelling)) for chunk in chunks])
    is_constant = {"hour": len(hours.drop_null().unique()) < 2}
    return [p for p, needed in _DAYS_NEEDED.items() if days >= needed and not is_constant.get(p)]


def time_parts(array: pa.Array, spelling: Spelling) -> dict[str, pa.Array]:
    """The spelling's `parts`. A cell that is no time stays as text, a value never seen."""
    parsed = _times(array, spelling)
    times, parts = _without_stand_ins(parsed), {}
    for part in spelling["parts"]:
        if part == "weekday":
            parts[part] = pa.DictionaryArray.from_arrays(
                pc.day_of_week(times), arrays.from_texts(WEEKDAYS)
            )
        else:
            parts[part] = pc.call_function(part, [times])
        if parsed.null_count > array.null_count:
            unread = pc.binary_join_element_wise(
                arrays.as_text(array), *arrays.from_texts(["is no time", " "])
            )
            parts[part] = pc.if_else(parsed.is_valid(), arrays.as_text(parts[part]), unread)
    return parts


def in_seconds(array: pa.Array, spelling: Spelling) -> pa.Array:
    """Whole seconds from 1970, with null for what is no time."""
    times = _known_times(array, spelling)
    return arrays.from_numpy(_seconds(times), arrays.is_valid(times))


def _may_spell_dates(array: pa.Array) -> bool:
    """Whether it holds numbers of 8 or 14 digits, as 20260131 and 20260131093000 are."""
    if not arrays.is_number(array.type) or array.null_count == len(array):
        return False
    return len(str(int(np.nan_to_num(np.median(as_floats([array])))))) in (8, 14)


def _are_times(texts: pa.Array, spelling: Spelling, most_strays: float) -> bool:
    """Whether all but a share of the texts are times, with the day first or with the month."""
    fewest = min(_times(texts, spelling | {"day_first": way}).null_count for way in (True, False))
    return fewest <= most_strays * len(texts) + 1


def _distinct_seconds(chunks: Sequence[pa.Array], spelling: Spelling) -> np.ndarray:
    return np.unique(as_floats([in_seconds(chunk, spelling) for chunk in chunks]))


def _known_times(array: pa.Array, spelling: Spelling) -> pa.Array:
    return _without_stand_ins(_times(array, spelling))


def _times(array: pa.Array, spelling: Spelling) -> pa.Array:
    """Timestamps, in the column's own zone if they have any, and null for what is no time."""
    times = pa.nulls(len(array), pa.timestamp("s"))
    if pa.types.is_timestamp(array.type):
        times = array
    elif pa.types.is_date(array.type):
        times = array.cast(pa.timestamp("s"), safe=False)
    elif "unit" in spelling and (numbers := as_numbers(array)).null_count < len(array):
        seconds = arrays.to_numpy(arrays.as_float64(numbers)) / _PER_SECOND[spelling["unit"]]
        # Any other number, such as 0, stands for no time, as the first day of the calendar does.
        seconds = np.where(_is_epoch(seconds), seconds, _YEAR_1).astype(np.int64)
        times = arrays.from_numpy(seconds, arrays.is_valid(numbers)).view(pa.timestamp("s"))
    elif "digits" in spelling and arrays.is_number(array.type):
        times = _times(arrays.as_text(array), spelling)
    elif arrays.value_type(array.type) == pa.string():
        with suppress(UnreadableError):  # the day and the month cannot be told apart
            times = dates.parse_dates(
                arrays.decoded(array), spelling["format"], lambda: spelling["day_first"]
            )
    if times.type.tz and spelling["zone"]:
        return times.cast(pa.timestamp(times.type.unit, spelling["zone"]))
    return times


def _is_epoch(seconds: np.ndarray) -> np.ndarray:
    return (_EPOCH_SECONDS[0] <= seconds) & (seconds < _EPOCH_SECONDS[1])


def _without_stand_ins(times: pa.Array) -> pa.Array:
    """The first and last days that a type can hold stand for "always" and "never"."""
    seconds = _seconds(times)
    is_end = np.abs(arrays.to_numpy(times).astype(float)) > _END_OF_INT64
    return arrays.null_where(
        times, is_end | (seconds < _YEAR_1 + 2 * _DAY) | (seconds >= _YEAR_10000 - 2 * _DAY)
    )


def _seconds(times: pa.Array) -> np.ndarray:
    return arrays.to_numpy(times) // _PER_SECOND[times.type.unit]
