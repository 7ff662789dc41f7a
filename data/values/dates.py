"""Dates and times that were written as text."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spectrail.data.values import arrays
from spectrail.data.values.numerals import matches
from spectrail.errors import UnreadableError

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<name>{'|'.join(_MONTHS)})[a-z]*\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_CLOCK = (
    r"(?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,:](?P<fraction>\d+))?)?"
    r"(?:[ \x{202f}]?(?P<half>[ap])\.?m\.?)?"
)
_ZONE = r" ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<east>\d\d?):?(?P<eastminutes>\d\d)?)?(?: utc)?"
_TIME = rf"(?:(?:[t_:]|,? +(?:at |- )?){_CLOCK}{_ZONE})?"
_EITHER_WAY = rf"(?P<first>\d\d?)[-/.] ?(?P<other>\d\d?)[-/.] ?{_YEAR}{_TIME}"
_FORMS = (
    rf"(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){_TIME}",
    _EITHER_WAY,
    rf"{_DAY}[-/ ]?{_MONTH}[-/, ]*{_YEAR}{_TIME}",
    rf"{_MONTH}[-/ ]+{_DAY}[-/, ]+{_YEAR}{_TIME}",
    rf"(?P<year>\d{{4}})[-/ ]{_MONTH}[-/ ]{_DAY}{_TIME}",
    rf"{_MONTH} +{_DAY} {_CLOCK}{_ZONE} (?P<year>\d{{4}})",
    r"(?P<year>[12]\d{3})(?P<month>[01]\d)(?P<day>[0-3]\d)(?:[t _-]?(?P<hour>\d\d):?"
    rf"(?P<minute>\d\d):?(?P<second>\d\d)?(?:\.?(?P<fraction>\d+))?{_ZONE})?",
)
_SHORT_YEAR_FIRST = rf"(?P<year>\d\d)[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){_TIME}"
# A whole date and time in digits alone, by their number.
_DIGIT_FORMATS = {
    8: ("%Y%m%d",),
    10: ("%Y%m%d%H",),
    12: ("%Y%m%d%H%M", "%y%m%d%H%M%S"),
    14: ("%Y%m%d%H%M%S",),
    17: ("%Y%m%d%H%M%S%f",),
}
_FEWEST_TO_TELL = 12  # values. One time since 1970 in ten is such a date by chance.
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FAR = 9 * 10**9  # seconds from 1970, beyond which nanoseconds overflow

DayFirst = Callable[[], bool | None]


class _Fields:
    """The named parts of the texts that have one form."""

    def __init__(self, texts: pa.Array, form: str) -> None:
        found = pc.extract_regex(texts, f"(?i)^{_WEEKDAY}{form}$")
        self.matched = arrays.is_valid(found)
        found = found.drop_null()
        self.texts = dict(zip((field.name for field in found.type), found.flatten(), strict=True))

    def number(self, name: str) -> np.ndarray:
        """Zero where the part is absent."""
        if name not in self.texts:
            return np.zeros(self.matched.sum(), np.int64)
        return arrays.to_numpy(pc.utf8_lpad(self.texts[name], 1, "0").cast(pa.int64()))

    def has(self, name: str, pattern: str) -> np.ndarray:
        if name not in self.texts:
            return np.zeros(self.matched.sum(), bool)
        return matches(self.texts[name], f"(?i){pattern}")


def parse_dates(texts: pa.Array, date_format: str | None, day_first: DayFirst) -> pa.Array:
    """Timestamps in UTC, with null for what is no date. A time without a zone counts as UTC."""
    letters = _date_letters(date_format or "")
    is_usual = not date_format or letters in ("Ymd", "dmY", "mdY", "dmy", "mdy")
    if is_usual:
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                texts[:8].cast(pa.timestamp("ns", zone))  # failing on the whole is slow
                return texts.cast(pa.timestamp("ns", zone))
    if is_usual and letters[:1] in ("d", "m"):
        day_first = partial(letters.startswith, "d")
    encoded = pc.utf8_trim_whitespace(texts).dictionary_encode()
    distinct = encoded.dictionary
    seconds, nanoseconds = np.zeros((2, len(distinct)), np.int64)
    left = np.arange(len(distinct))
    # strptime takes microseconds a value, so it goes last wherever the usual forms agree with it.
    steps: list[str | None] = [*_FORMS, None] if is_usual else [None, _FORMS[0]]
    for form in [*steps, _SHORT_YEAR_FIRST] if letters == "ymd" else steps:
        if not len(left) or (form is None and not date_format):
            continue
        rest = distinct.take(arrays.from_numpy(left))
        if form is None:
            places, whole, part = _by_strptime(rest, date_format or "")
        else:
            places, whole, part = _by_form(_Fields(rest, form), day_first)
        seconds[left[places]], nanoseconds[left[places]] = whole, part
        left = np.delete(left, places)
    valid = np.ones(len(distinct), bool)
    valid[left] = False
    unit, per_second = ("ns", 10**9) if (np.abs(seconds) < _FAR).all() else ("us", 10**6)
    counts = seconds * per_second + nanoseconds // (10**9 // per_second)
    return arrays.from_numpy(counts, valid).view(pa.timestamp(unit)).take(encoded.indices)


def shown_day_first(texts: pa.Array) -> bool | None:
    """Whether dates such as 31/01/2026 show the day or the month to come first, if any do."""
    fields = _Fields(pc.utf8_trim_whitespace(texts.unique()), _EITHER_WAY)
    first, other, year = map(fields.number, ("first", "other", "year"))
    if (other > 12).any() and not (first > 12).any():
        return False
    if not (first > 12).any():
        return None
    # 26/01/09 may begin with its year, unless that part varies more and the log would be longer.
    ranges = [np.ptp(372 * y + 31 * other + d) for y, d in ((year, first), (first, year))]
    varies = len(np.unique(first)) > len(np.unique(year)) and ranges[0] < ranges[1]
    return True if (year > 31).all() or varies else None


def digit_format(numbers: np.ndarray) -> str | None:
    """The format under which whole numbers such as 20260131130507 are all dates, if any."""
    distinct = np.unique(numbers[(numbers != 0) & np.isfinite(numbers)])
    if not len(distinct) or (distinct != np.trunc(distinct)).any():
        return None
    spread = distinct[np.linspace(0, len(distinct) - 1, min(len(distinct), 200)).astype(int)]
    texts = [str(int(number)) for number in spread]
    width = len(texts[0])
    if len(texts[-1]) != width or (width == 10 and len(texts) < _FEWEST_TO_TELL):
        return None
    for form in _DIGIT_FORMATS.get(width, ()):
        with suppress(ValueError):
            if all(1970 <= datetime.strptime(text, form).year < 2100 for text in texts):
                return form
    return None


def are_digit_dates(numbers: np.ndarray) -> bool:
    """Whether they are dates in digits that `parse_dates` understands with no format."""
    return digit_format(numbers) not in (None, "%Y%m%d%H", "%y%m%d%H%M%S")


def parse_clocks(texts: pa.Array) -> pa.Array:
    """Nanoseconds since midnight for times such as 9:05:07 or 90507; null for anything else."""
    texts = pc.utf8_trim_whitespace(texts)
    if matches(texts.drop_null()[:1], r"^\d+$").any():
        texts = pc.replace_substring_regex(pc.utf8_lpad(texts, 6, "0"), "^(..)(..)", r"\1:\2:")
    fields = _Fields(texts, _CLOCK.replace("[:.]", ":"))
    seconds, nanoseconds, valid = _clock(fields)
    counts = np.zeros(len(texts), np.int64)
    counts[fields.matched] = seconds * 10**9 + nanoseconds
    fields.matched[fields.matched] = valid
    return arrays.from_numpy(counts, fields.matched)


def with_padded_fractions(texts: pa.Array, digits: int) -> pa.Array:
    """09:00:01:7 as 09:00:01.007."""
    for width in range(1, digits):
        padded = rf"\1.{'0' * (digits - width)}\2"
        texts = pc.replace_substring_regex(texts, rf"([ T]\d+:\d\d:\d\d):(\d{{{width}}})\b", padded)
    return texts


def zone_advice(texts: pa.Array) -> str | None:
    """For dates that were not understood, if they name their zones as CET does."""
    found = pc.extract_regex(texts, r"\d:\d\d(?: [AP]M)? (?P<zone>[A-Z]{1,4}[TK])\b").drop_null()
    if not (zones := sorted(set(found.field(0).unique().to_pylist()) - {"GMT"})):
        return None
    offsets = Counter(
        datetime(2024, month, 1, tzinfo=ZoneInfo(place)).strftime("%Z %z")
        for place in sorted(available_timezones())
        for month in (1, 7)
    )
    usual = dict(each.split() for each, _ in reversed(offsets.most_common()))
    edits = "; ".join(f"s/ {zone}/ {usual.get(zone, '+HHMM')}/" for zone in zones[:8])
    return (
        f"its zone is an abbreviation ({', '.join(zones[:8])}), and those mean different offsets "
        f"in different countries. Write offsets instead. If these are right: `sed '{edits}' FILE`"
    )


def _date_letters(date_format: str) -> str:
    """The order of year, month and day, such as dmY; empty if no marks divide them."""
    letters = "".join(re.findall("%([YymdbBj])", date_format))
    is_split = re.search("%[Yymd]%[Yymd]", date_format) is None or letters == "Ymd"
    return re.sub("[bB]", "m", letters) if is_split else ""


def _by_form(fields: _Fields, day_first: DayFirst) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The places of the true dates among the texts, and their seconds and nanoseconds."""
    year, month, day = map(fields.number, ("year", "month", "day"))
    if "name" in fields.texts:
        named = pc.index_in(pc.utf8_lower(fields.texts["name"]), arrays.from_texts(_MONTHS))
        month = arrays.to_numpy(named) + 1
    if "first" in fields.texts:
        month, day = _month_and_day(fields, day_first)
    year = np.where(fields.has("year", "^..$"), year + np.where(year < 69, 2000, 1900), year)
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (day - 1).astype("m8[D]")
    seconds, nanoseconds, valid = _clock(fields)
    valid &= (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)
    east = fields.number("east") * 3600 + fields.number("eastminutes") * 60
    seconds += days.astype(np.int64) * 86_400 - np.where(fields.has("sign", "-"), -east, east)
    return np.flatnonzero(fields.matched)[valid], seconds[valid], nanoseconds[valid]


def _month_and_day(fields: _Fields, day_first: DayFirst) -> tuple[np.ndarray, np.ndarray]:
    first, other = fields.number("first"), fields.number("other")
    if (first == other).all():
        return first, other
    is_day_first = day_first()
    if is_day_first is None:
        place = int((first != other).argmax())
        example = "/".join(fields.texts[part][place].as_py() for part in ("first", "other", "year"))
        third = ", or --date-format '%y/%m/%d' if it is the year" * (example[-3] == "/")
        raise UnreadableError(
            f"the day and the month cannot be told apart in dates such as {example}. Say which "
            f"comes first with --date-format '%d/%m/%Y' or --date-format '%m/%d/%Y'{third}"
        )
    return (other, first) if is_day_first else (first, other)


def _clock(fields: _Fields) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    hour, minute, second = map(fields.number, ("hour", "minute", "second"))
    in_halves = fields.has("half", ".")
    valid = (hour <= np.where(in_halves, 12, 24)) & (minute < 60) & (second <= 60)
    hour = np.where(in_halves, hour % 12 + 12 * fields.has("half", "p"), hour)
    digits = pc.utf8_slice_codeunits(pc.utf8_rpad(fields.texts["fraction"], 9, "0"), 0, 9)
    return hour * 3600 + minute * 60 + second, arrays.to_numpy(digits.cast(pa.int64())), valid


def _by_strptime(texts: pa.Array, date_format: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    found = {}
    for place, text in enumerate(texts.to_pylist()):
        with suppress(ValueError):
            moment = datetime.strptime(text, date_format)
            moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
            found[place] = (moment - _EPOCH) // timedelta(microseconds=1)
    seconds, microseconds = np.divmod(np.array(list(found.values()), np.int64), 10**6)
    return np.array(list(found), np.int64), seconds, microseconds * 1000
