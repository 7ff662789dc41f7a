"""Durations and days, as they are typed in flags."""

import math
import re
from collections.abc import Callable
from datetime import date, datetime
from fractions import Fraction

from spectrail.errors import InputError

SECOND = 10**9  # in nanoseconds
DAY = 86_400 * SECOND  # in nanoseconds too

_UNITS = {
    name: nanoseconds
    for names, nanoseconds in (
        ("ns", 1),
        ("us", 10**3),
        ("ms", 10**6),
        ("s sec secs second seconds", SECOND),
        ("m min mins minute minutes", 60 * SECOND),
        ("h hr hrs hour hours", 3600 * SECOND),
        ("d day days", DAY),
        ("w week weeks", 7 * DAY),
    )
    for name in names.split()
}
_TERM = r"\s*([0-9]+(?:\.[0-9]+)?)\s*([a-z]+)\s*"


def parse_duration(text: str) -> int:
    """Nanoseconds in a duration such as 30m, 1.5h or 1h30m."""
    terms = re.findall(_TERM, text.lower())
    if re.fullmatch(f"(?:{_TERM})+", text.lower()) and all(unit in _UNITS for _, unit in terms):
        nanoseconds = int(sum(Fraction(amount) * _UNITS[unit] for amount, unit in terms))
        if 0 < nanoseconds < 2**63:
            return nanoseconds
    raise InputError(
        f"{text!r} is not a duration. Give a number above zero and a unit (ms, s, m, h, d or w), "
        "such as 30m or 7d."
    )


def spelt_duration(nanoseconds: float, rounded: Callable[[float], int] = math.ceil) -> str:
    """A short spelling, as a flag would take it."""
    unit = next((u for u in ("d", "h", "m", "s") if nanoseconds >= 2 * _UNITS[u]), "ms")
    return f"{rounded(nanoseconds / _UNITS[unit])}{unit}"


def parse_day(text: str) -> int:
    """Days since 1970 of a date such as 2026-01-31."""
    try:
        return (datetime.fromisoformat(text.strip()).date() - date(1970, 1, 1)).days
    except ValueError:
        raise InputError(f"{text!r} is not a date. Write it as 2026-01-31.") from None
