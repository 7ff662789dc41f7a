"""A column's values as numbers, times, symbols or ids, however they were logged."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spectrail.data.values import arrays, dates, numerals
from spectrail.data.values.canonical import NUMBER, canonical
from spectrail.data.values.durations import parse_durations
from spectrail.data.values.numerals import matches
from spectrail.errors import UnreadableError

EPOCH_UNITS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}  # as --date-format takes them
EPOCH_FORMATS = (*EPOCH_UNITS, "epoch")  # the last tells each number's unit by its size
_TRUTH = "(?i)^(true|false)$"
_CODE = r"^(-?0[0-9]|\+|[0-9]+[eE][0-9]+$|-?[0-9]{19})"  # looks like a number, but is a name
_WITH_UNIT = r"^(\p{Sc} ?-?[0-9][0-9.,]*|-?[0-9][0-9.,]*( ?[\p{Sc}%]| [^0-9 ]{1,4}))$"
YEAR_1990 = 63 * 10**16  # nanoseconds since 1970
_UNSET_CLOCK = 10**8  # a device that never learnt the time counts seconds from 1970, up to 1973
_MOST_UNITS = 5  # different endings; a column of amounts has few, and one of codes many
_MOSTLY = 0.75  # short of all, so that placeholders and unset clocks hide no column of times
_MANY = 50  # distinct numbers, above which a column surely holds measurements


@dataclass(frozen=True)
class Spelling:
    """How one column of one file writes its values. Finding out may take a pass, so it is lazy."""

    date_format: str | None = None
    day_first: dates.DayFirst = lambda: None
    decimal_mark: Callable[[], str | None] = lambda: "."
    fraction_digits: int | None = None  # as in `Layout`


def to_numbers(array: pa.Array, spelling: Spelling) -> pa.Array:
    """A plain array as integers or floats. Anything but a number or a null is a fault."""
    if arrays.is_number(array.type):
        return array
    texts = _texts(array, "a number")
    with suppress(pa.ArrowInvalid):
        texts[:8].cast(pa.int64())  # failing on the whole is slow
        return texts.cast(pa.int64())
    texts = numerals.without_markers(texts)
    numbers = numerals.as_numbers(numerals.with_decimal_point(texts, spelling.decimal_mark))
    return _whole(texts, numbers, "is not a number")


def to_times(array: pa.Array, spelling: Spelling, strict: bool = True) -> pa.Array:
    """A plain array as timestamps or dates. Numbers count from 1970."""
    if arrays.is_time(array.type):
        return array
    unit = EPOCH_UNITS.get(spelling.date_format or "")
    date_format = None if spelling.date_format in EPOCH_FORMATS else spelling.date_format
    if not arrays.is_number(array.type):
        array = _texts(array, "a date")
    if not date_format and (spelling.date_format or _begins_with_epochs(array)):
        if arrays.is_number(array.type):
            return _since_epoch(array, unit)
        with suppress(UnreadableError):
            return _since_epoch(to_numbers(array, spelling), unit)
    texts = array if array.type == pa.string() else arrays.as_text(array)
    if spelling.fraction_digits:
        texts = dates.with_padded_fractions(texts, spelling.fraction_digits)
    times = dates.parse_dates(texts, date_format, spelling.day_first)
    if not strict or times.null_count == texts.null_count:
        return times
    fix = ". Correct it, or give its form with --date-format, such as '%d/%m/%Y %H:%M'"
    if date_format:
        fix = f" of the form {date_format!r}. Correct it, or --date-format"
    if zones := dates.zone_advice(texts.filter(times.is_null())):
        fix = f" that can be placed: {zones}"
    return _whole(numerals.without_markers(texts), times, f"is not a date{fix}")


def to_clocks(array: pa.Array) -> pa.Array:
    """Times of day, or durations, as nanoseconds."""
    if pa.types.is_time(array.type) or pa.types.is_duration(array.type):
        return arrays.plain(array)
    array = array.cast(pa.string()) if pa.types.is_integer(array.type) else array
    texts = numerals.without_markers(_texts(arrays.plain(array), "a time of day"))
    return _whole(texts, clocks_in(texts), "is not a time of day or a duration, such as 13:05:07")


def clocks_in(texts: pa.Array) -> pa.Array:
    """As `to_clocks`, with null for text that is neither."""
    clocks = dates.parse_clocks(texts)
    if clocks.null_count > texts.null_count:
        return pc.coalesce(clocks, parse_durations(texts))
    return clocks


def are_recent_epochs(numbers: np.ndarray) -> bool:
    """Whether the numbers are times after 1990 when counted from 1970, but for unset clocks."""
    numbers = np.nan_to_num(numbers[numbers != 0].astype(float))
    is_recent = numbers * epoch_scales(numbers) > YEAR_1990
    is_mostly = is_recent.sum() > _MOSTLY * len(numbers)
    return bool(is_mostly and (is_recent | (numbers < _UNSET_CLOCK)).all())


def to_ids(array: pa.Array) -> pa.Array:
    if not pa.types.is_floating(array.type):
        return array
    numbers = arrays.to_numpy(array.drop_null())
    if np.abs(numbers).max(initial=0) > 2.0 ** (np.finfo(numbers.dtype).nmant + 1):
        raise UnreadableError(
            f"ids such as {np.abs(numbers).max():.0f} are too large for the floating-point type "
            "that they were saved in, so different ones may have merged. Write them as integers "
            "or text"
        )
    return array.cast(pa.int64()) if (numbers == np.trunc(numbers)).all() else arrays.as_text(array)


def text_stands_for(texts: pa.Array, spelling: Spelling) -> type | None:
    """bool, float or str, if a column of untyped text has values. 007 is a name."""
    texts = _distinct_values(texts)
    if not len(texts):
        return None
    if matches(texts, _TRUTH).all():
        return bool
    if len(texts) > _MANY and _are_in_one_currency(texts):
        texts = numerals.without_currency(texts)
    if matches(texts, r"^\(").all():
        return str  # labels such as (1) and (2), and not debts alone
    if (
        len(texts) <= _MANY
        and spelling.decimal_mark() == "."
        and numerals.decimal_mark(texts) == ","
    ):
        return str  # pairs such as 3,4
    try:
        texts = numerals.with_decimal_point(texts, spelling.decimal_mark)
    except UnreadableError:
        return str
    if not matches(texts, f"^({NUMBER}|-?inf)$").all():
        return str
    if matches(texts, _CODE).any():
        return str
    fractions = pc.replace_substring_regex(texts, r"^[^.]*$|^.*[eE].*$|^.*\.0$|^.*\.", "")
    is_padded = matches(fractions, "0$").any()
    is_even = len(set(pc.utf8_length(fractions).to_pylist()) - {0}) <= 1
    return str if is_padded and not is_even else float  # 4.10 beside 4.2 is a version


def _are_in_one_currency(texts: pa.Array) -> bool:
    signs = pc.extract_regex(texts, f"(?P<sign>{numerals.CURRENCY})").drop_null().field(0)
    return len(signs) >= 0.9 * len(texts) and len(signs.unique()) == 1


def unread_amount(texts: pa.Array) -> str | None:
    """One of many values such as 12 kg, 7% or 1,200, if over a twentieth are like it."""
    texts = _distinct_values(texts)
    is_amount = matches(texts, _WITH_UNIT) | numerals.are_numbers(texts)
    is_unread = is_amount & ~arrays.is_valid(numerals.as_numbers(texts))
    if len(texts) <= _MANY or is_amount.mean() < 0.9 or is_unread.mean() <= 0.05:
        return None
    units = pc.replace_substring_regex(texts.filter(arrays.from_numpy(is_unread)), "[-0-9., ]", "")
    # Postcodes such as 1234 AB end in many ways.
    return texts[int(is_unread.argmax())].as_py() if len(units.unique()) <= _MOST_UNITS else None


def spoilt_number(texts: pa.Array) -> str | None:
    """A value that keeps a column of measurements from being numbers, such as 12 kg or a note."""
    texts = _distinct_values(texts)
    are_numbers = numerals.are_numbers(texts)
    measured = are_numbers.sum() + matches(texts, _WITH_UNIT).sum()
    if are_numbers.all() or len(texts) < 12 or measured < 0.9 * len(texts):
        return None
    return texts[int(are_numbers.argmin())].as_py()


def typed(array: pa.Array, kind: type, spelling: Spelling) -> pa.Array:
    """Text as the numbers or booleans that it stands for. If some is neither, all stays text."""
    if arrays.value_type(array.type) != pa.string():
        return array
    encoded = array if pa.types.is_dictionary(array.type) else array.dictionary_encode()
    texts = numerals.without_markers(encoded.dictionary, of_symbols=True)
    if kind is bool:
        fits = matches(texts, _TRUTH)
        values = arrays.from_numpy(matches(texts, "(?i)^true$"), fits)
    else:
        spelt = numerals.without_currency(texts)
        spelt = numerals.with_decimal_point(spelt, spelling.decimal_mark)
        values = arrays.plain(numerals.as_numbers(arrays.null_where(spelt, matches(spelt, _CODE))))
        fits = arrays.is_valid(values)
        if pa.types.is_floating(values.type):  # long integers would lose digits beside fractions
            fits = fits & ~matches(spelt, "^-?[0-9]{16,}$")
    if fits.sum() < len(texts) - texts.null_count:
        values = pc.if_else(arrays.from_numpy(fits), arrays.as_text(values), texts)
    return values.take(encoded.indices)


def _distinct_values(texts: pa.Array) -> pa.Array:
    return numerals.without_markers(arrays.decoded(texts).unique(), of_symbols=True).drop_null()


def _texts(array: pa.Array, wanted: str) -> pa.Array:
    if arrays.value_type(array.type) != pa.string() and array.null_count < len(array):
        raise UnreadableError(f"{canonical(array.drop_null()[0].as_py())!r} is not {wanted}")
    return arrays.decoded(array).cast(pa.string())


def _whole(texts: pa.Array, parsed: pa.Array, fault: str) -> pa.Array:
    """`parsed`, unless it lost any of the texts."""
    if parsed.null_count > texts.null_count:
        lost = arrays.is_valid(texts) & ~arrays.is_valid(parsed)
        raise UnreadableError(f"{texts[int(lost.argmax())].as_py()[:80]!r} {fault}")
    return parsed


def epoch_scales(numbers: np.ndarray) -> np.ndarray:
    """Nanoseconds in the unit that puts each number between 1973 and 2128; zero if none does."""
    edges = [edge * 1000**power for power in range(4) for edge in (1e8, 5e9)]
    scales = np.array([0, 10**9, 0, 10**6, 0, 10**3, 0, 1, 0])
    return scales[np.searchsorted(edges, numbers, side="right")]


def _begins_with_epochs(array: pa.Array) -> bool:
    numbers = arrays.to_numpy(numerals.as_numbers(array.drop_null()[:64]).drop_null())
    scales = epoch_scales(numbers[numbers != 0])
    return len(numbers) > 0 and bool(np.count_nonzero(scales) >= _MOSTLY * len(scales))


def _since_epoch(array: pa.Array, unit: int | None) -> pa.Array:
    valid = arrays.is_valid(array) if array.null_count else None
    numbers = arrays.to_numpy(array)
    numbers = numbers if valid is None else np.where(valid, numbers, 0)
    ends = np.array([numbers.min(initial=numbers.max(initial=0)), numbers.max(initial=0)])
    scales = np.array([unit]) if unit else np.unique(epoch_scales(ends))
    if len(scales) > 1:
        scales = epoch_scales(numbers)
    if not scales.all():
        scales = np.where(np.abs(numbers) < _UNSET_CLOCK, EPOCH_UNITS["s"], epoch_scales(numbers))
    unfit = scales == 0
    if unit and np.abs(ends.astype(float)).max() * unit >= 2**63:
        unfit = np.abs(numbers.astype(float)) * unit >= 2**63
    if np.any(unfit):
        raise UnreadableError(
            f"{numbers[np.argmax(unfit)]} is not a likely time since 1970. Give its unit with "
            "--date-format s, ms, us or ns"
        )
    counts = numbers.astype(np.int64) * scales
    if numbers.dtype.kind == "f":  # a double holds no more than microseconds of such a time
        counts += np.round((numbers - np.trunc(numbers)) * scales, -3).astype(np.int64)
    return arrays.from_numpy(counts, valid).view(pa.timestamp("ns"))
