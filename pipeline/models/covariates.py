"""Times, attributes and durations as users give them, in a model's own terms."""

import logging
import math
import re
from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from spectrail.data.values.canonical import NUMBER, canonical, number_of
from spectrail.data.values.times import parse_duration
from spectrail.errors import InputError
from spectrail.solver.core.columns import NULL

if TYPE_CHECKING:
    from spectrail.data.symbols.event_coder import EventCoder
    from spectrail.data.values.layout import Layout

logger = logging.getLogger("spectrail")

_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_IN_UNITS = re.compile(rf"\s*({NUMBER})\s*u(?:nits?)?\s*").fullmatch
_SHOWN_UNITS = (("days", 86_400.0), ("hours", 3_600.0), ("minutes", 60.0), ("seconds", 1.0))


def need_time(layout: "Layout", what: str) -> None:
    if layout.time is None:
        raise InputError(f"{what} needs a model of time. Build it with --time COLUMN.")


def time_value(value: Any, layout: "Layout") -> float:
    """In the unit of the model's gaps. None is a time that is not known."""
    need_time(layout, "An event's time")
    if hasattr(value, "as_py"):
        value = value.as_py()
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.char}8[us]").item()
    if value is None or value != value:  # NaN and NaT
        return math.nan
    given, dated = value, layout.time_kind == "time"
    if isinstance(value, str):
        value = _parsed(value, layout)
    if isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value):
        return float(value) / (_per_second(float(value), layout) if dated else 1)
    if isinstance(value, date) and dated:
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    if isinstance(value, time) and layout.time_kind == "clock":
        value = datetime.combine(date.min, value, None) - datetime.min
    if isinstance(value, timedelta) and layout.counts_seconds:
        return value.total_seconds()
    wanted = "a timestamp such as '2026-01-31T09:30:00', or seconds" if dated else "a number"
    raise InputError(f"A time of {layout.time!r} must be {wanted}, not {given!r:.60}.")


def _parsed(text: str, layout: "Layout") -> Any:
    readers: list[Any] = [lambda each: datetime.strptime(each, layout.settings.date_format or "")]
    readers += [float, datetime.fromisoformat, time.fromisoformat]
    for read in readers:
        try:
            return read(text.strip())
        except ValueError:
            continue
    return None


def _per_second(number: float, layout: "Layout") -> float:
    """Times since 1970 are told by their size, as in the log. Smaller numbers are seconds."""
    if number < 1e11:
        return 1.0
    return _PER_SECOND.get(
        layout.settings.date_format or "", 1e3 ** (math.log10(number / 1e8) // 3)
    )


def duration_of(given: Any, layout: "Layout", name: str) -> float:
    """In the unit of the gaps. `name` is the argument's."""
    if isinstance(given, np.timedelta64):
        given = given.astype("m8[us]").item()
    if isinstance(given, str) and not math.isnan(number_of(given.strip())):
        raise InputError(f"`{name}` must be a whole number of steps or a duration, not {given!r}.")
    if isinstance(given, timedelta):
        duration, has_unit = given.total_seconds(), True
    elif match := _IN_UNITS(given):
        duration, has_unit = float(match[1]), False
    else:
        duration, has_unit = parse_duration(given) / 1e9, True
    need_time(layout, f"A duration in `{name}` (--{name})")
    if has_unit and not layout.counts_seconds:
        raise InputError(
            f"{given} is a duration, but column {layout.time!r} holds plain numbers. Give it "
            f"in the column's own units, such as {duration:g}u if they are seconds, or build with "
            "their unit in --date-format: s, ms, us or ns."
        )
    if not 0 <= duration < math.inf:
        raise InputError(f"`{name}` must not be negative, and {given} is.")
    return duration


def shown_duration(duration: float, layout: "Layout") -> str:
    if not layout.counts_seconds:
        return f"{duration:,.0f}" if duration >= 1000 else f"{duration:.3g}"
    fitting = (each for each in _SHOWN_UNITS if duration >= 1.5 * each[1])
    name, size = next(fitting, _SHOWN_UNITS[-1])
    return (
        f"{duration / size:,.0f} {name}"
        if duration >= 100 * size
        else f"{duration / size:.3g} {name}"
    )


def attribute_codes(given: Any, coder: "EventCoder") -> dict[int, int]:
    """By the attribute's number. None is a null, as in the log; leave out what is not known."""
    if not isinstance(given, Mapping):
        raise InputError(f"`attributes` must map columns to values, not be {given!r:.60}.")
    codes, names = {}, list(coder.attributes)
    for name, value in given.items():
        if name not in coder.attributes:
            known = f"Its attributes are {', '.join(map(repr, names))}."
            fix = known if names else f"Build it with --attribute {name}."
            raise InputError(f"The model has no attribute {name!r}. {fix}")
        codes[names.index(name)] = _attribute_code(name, value, coder.attributes[name])
    return codes


def _attribute_code(name: str, value: Any, alphabet: Any) -> int:
    value = value.as_py() if hasattr(value, "as_py") else value
    if isinstance(value, list | tuple | dict | set | np.ndarray):
        raise InputError(f"The attribute {name!r} takes one value, not {value!r:.60}.")
    if (
        value is None
        or str(value) in ("", "<NA>")
        or (not isinstance(value, str) and value != value)
    ):
        return NULL
    if (code := alphabet.code_of(value)) < alphabet.size:
        return code
    if alphabet.is_binned:
        raise InputError(
            f"The attribute {name!r} holds numbers or dates, and {value!r:.60} is none."
        )
    if set(map(canonical, alphabet.values)) <= {"true", "false"} and canonical(value) in ("0", "1"):
        return alphabet.code_of(canonical(value) == "1")
    if not alphabet.pooled:
        logger.warning("The log never had %r as %r, so it is taken as not known.", value, name)
    return code
