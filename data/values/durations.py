"""Durations that were written as text, as pandas, Python, Postgres, .NET, Go and ISO 8601 do."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spectrail.data.values import arrays
from spectrail.data.values.times import DAY, SECOND

_AMOUNT = r"\d+(?:\.\d+)?"
_UNITS = {
    "days": DAY,
    "hours": 3_600 * SECOND,
    "minutes": 60 * SECOND,
    "seconds": SECOND,
    "milliseconds": SECOND // 1_000,
}
_FORMS = (
    # 1 days 02:03:04.5, "1 day, 2:03:04", 1.02:03:04 and 26:03:04
    rf"(?:(?P<days>\d+)(?: days?,? |\.| ))?(?P<hours>\d+):(?P<minutes>\d\d):(?P<seconds>{_AMOUNT})",
    # P1DT2H3M4.5S
    rf"p(?:(?P<days>{_AMOUNT})d)?(?:t(?:(?P<hours>{_AMOUNT})h)?(?:(?P<minutes>{_AMOUNT})m)?"
    rf"(?:(?P<seconds>{_AMOUNT})s)?)?",
    # 1h2m3.5s, 250ms and "2 days 5 min"
    rf"(?:(?P<days>{_AMOUNT}) ?d(?:ays?)?,? ?)?(?:(?P<hours>{_AMOUNT}) ?h(?:(?:ou)?rs?)?,? ?)?"
    rf"(?:(?P<minutes>{_AMOUNT}) ?m(?:in(?:ute)?s?)?,? ?)?"
    rf"(?:(?P<seconds>{_AMOUNT}) ?s(?:ec(?:ond)?s?)? ?)?(?:(?P<milliseconds>{_AMOUNT}) ?ms)?",
)
_LONGEST = 100 * 365 * DAY  # beyond this, 20260131 13:05:07 is a date and no count of days


def parse_durations(texts: pa.Array) -> pa.Array:
    """Nanoseconds, with null for what is no duration."""
    texts = pc.utf8_trim_whitespace(texts)
    counts, is_parsed = np.zeros(len(texts), np.int64), np.zeros(len(texts), bool)
    has_digits = arrays.is_true(pc.match_substring_regex(texts, r"\d"))
    for form in _FORMS:
        found = pc.extract_regex(texts, f"(?i)^{form}$")
        places = np.flatnonzero(arrays.is_valid(found))
        parts = [
            arrays.to_numpy(pc.utf8_lpad(amounts, 1, "0").cast(pa.float64())) * _UNITS[field.name]
            for field, amounts in zip(found.type, found.drop_null().flatten(), strict=True)
        ]
        fits = (np.sum(parts, axis=0) < _LONGEST) & has_digits[places]
        counts[places[fits]] = sum(np.round(part[fits]).astype(np.int64) for part in parts)
        is_parsed[places[fits]] = True
    return arrays.from_numpy(counts, is_parsed)
