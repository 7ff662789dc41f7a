"""Settling what the order column holds, and what --gap and --idle mean in it."""

import logging
import math
import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spectrail.data.infer.survey import Sample, Survey
from spectrail.data.read.order import holds_clocks, time_keys
from spectrail.data.values import arrays, dates, names, numerals, typed
from spectrail.data.values.canonical import number_of
from spectrail.data.values.layout import Layout, ReadSettings
from spectrail.data.values.times import DAY, parse_duration
from spectrail.errors import InputError, UnreadableError

log = logging.getLogger("spectrail")

_COMPARED = 1_000  # rows


def with_order_and_time(layout: Layout, samples: dict[str, list[Sample]], survey: Survey) -> Layout:
    order, time, settings = layout.order or "", layout.time, layout.settings
    if time in (None, order):
        layout = timed = _with_order(layout, samples.get(order, []), survey)
    else:
        alone = replace(layout, order=time, clock=None, settings=replace(settings, gap=None))
        timed = _with_order(alone, samples[time or ""], survey)
        # Beside a column of steps, --date-format describes the time.
        own = settings if names.is_timely(order) else replace(settings, date_format=None)
        shown = replace(layout, settings=own, day_first=timed.day_first)
        layout = _with_order(shown, samples.get(order, []), survey)
        digits = layout.fraction_digits or timed.fraction_digits
        layout = replace(layout, settings=settings, fraction_digits=digits)
    if time is None:
        return layout
    is_clock = any(holds_clocks(sample.flat) for sample in samples[time])
    return replace(layout, time_kind="clock" if is_clock else timed.order_kind)


def _with_order(layout: Layout, samples: list[Sample], survey: Survey) -> Layout:
    settings, name = layout.settings, layout.order
    _check_date_format(settings.date_format)
    if name is None:
        if settings.pause:
            raise InputError(
                f"--{'gap' if settings.gap else 'idle'} needs the times of the events. Name their "
                f"column with --order; the columns are {names.listed(survey.names)}."
            )
        return layout

    @cache
    def shown() -> bool | None:
        found = survey.shown_day_first(name)
        return layout.day_first if found is None else found

    layout = replace(layout, fraction_digits=_fraction_digits(samples))
    kinds: Counter[str] = Counter()
    faults = []
    for sample in samples:
        spelling = replace(sample.spelling, date_format=settings.date_format, day_first=shown)
        try:
            kinds.update(_kinds(sample, spelling, name, settings))
        except UnreadableError as error:
            faults.append(f"{sample.file.url}: in column {name!r}, {error}.")
    if not kinds:
        fault = faults[0] if faults else f"{survey.first.url}: column {name!r} has no values."
        if name == layout.time:
            raise InputError(f"{fault} --time takes timestamps, durations or numbers.")
        raise InputError(
            f"{fault} To order the events otherwise, use --order COL, or --order none for the "
            "files' order."
        )
    kind = _common_kind(kinds)
    if layout.clock and kind != "time":
        raise InputError(
            f"{survey.first.url}: column {name!r} holds no dates that can be told from numbers. "
            "Give their form, such as --date-format '%Y%m%d' or '%y%m%d', or check --order."
        )
    day_first = shown() if shown.cache_info().currsize else None
    if day_first is not None:
        log.info("Dates in %r have the %s first.", name, "day" if day_first else "month")
    if kinds["epoch"] and kind == "time" and not settings.date_format:
        log.info("Reading the numbers in %r as times since 1970.", name)
    gap = _duration("--gap", settings.gap, kind, name) if settings.gap else None
    idle = _duration("--idle", settings.idle, kind, name) if settings.idle else None
    kind = "integer" if kind == "clock" else kind
    return replace(layout, order_kind=kind, gap=gap, idle=idle, day_first=day_first)


def completed(order: str, others: list[str], survey: Survey) -> list[str]:
    """A day or a time of day is half an order. Take the rest from `others`, if it is plain."""
    others = [name for name in others if name != order]
    if not others or not names.is_timely(order):
        return [order]
    found = {name: each[0] for name, each in survey.samples([order, *others]).items() if each}
    if order not in found:
        return [order]
    found = {name: each for name, each in found.items() if each.file == found[order].file}
    clocks = [name for name, each in found.items() if holds_clocks(each.values)]
    parsed = {name: _times(each) for name, each in found.items() if name not in clocks}
    times = {name: keys for name, keys in parsed.items() if keys is not None}
    days = [name for name, keys in times.items() if not (keys % DAY).any()]
    if order in clocks:
        return [*days, order] if len(days) == 1 else [order]
    if order not in days:
        return [order]
    # In another zone, a time may fall on the day before or after.
    finer = [
        name
        for name, keys in times.items()
        if name not in days and (np.abs(keys // DAY - times[order] // DAY) <= 1).all()
    ]
    finer = names.candidates("order", finer) or finer
    clocks = [
        name for name in clocks if names.candidates("order", [name])
    ]  # others may be durations
    return finer if len(finer) == 1 else [order, *clocks] if len(clocks) == 1 else [order]


def _times(sample: Sample) -> np.ndarray | None:
    """The first sort keys, if they are all times."""
    spellings = (replace(sample.spelling, day_first=partial(bool, way)) for way in (True, False))
    with suppress(UnreadableError):
        values = arrays.decoded(arrays.plain(sample.values[:_COMPARED]))
        for spelling in spellings:
            keys = time_keys(typed.to_times(values, spelling, strict=False))
            if not keys.null_count:
                return arrays.to_numpy(keys)
    return None


def tie_kind(name: str, samples: list[Sample], settings: ReadSettings) -> str:
    """What a column of --then-by holds."""
    kinds: Counter[str] = Counter()
    for sample in samples:
        spelling = replace(
            sample.spelling, date_format=settings.date_format, day_first=lambda: True
        )
        try:
            kinds.update(_kinds(sample, spelling, name, ReadSettings()))
        except UnreadableError as error:
            raise InputError(
                f"{sample.file.url}: in column {name!r}, {error}. --then-by takes numbers or times."
            ) from None
    kind = _common_kind(kinds) if kinds else "integer"
    return "integer" if kind == "clock" else kind


def _fraction_digits(samples: list[Sample]) -> int | None:
    """After a colon, 7 beside 312 counts milliseconds: unlike a decimal fraction, it is a field."""
    texts = [arrays.decoded(each.flat) for each in samples]
    digits = [
        pc.extract_regex(each, r"\d:\d\d:\d\d:(?P<digits>\d{1,9})(?:$|[^:\d])").drop_null().field(0)
        for each in texts
        if each.type == pa.string() and numerals.matches(each[:64], r"[ T]\d+:\d\d:\d\d:\d").any()
    ]
    if not digits or numerals.matches(found := pa.concat_arrays(digits), "^0.").any():
        return None
    return -(-pc.max(pc.binary_length(found)).as_py() // 3) * 3


def _check_date_format(date_format: str | None) -> None:
    if date_format is None or date_format in typed.EPOCH_FORMATS:
        return
    try:
        datetime.strptime("\0", date_format)
    except (ValueError, re.error) as error:
        if "%" in date_format and "does not match" in str(error):
            return
    raise InputError(
        f"--date-format {date_format!r} is not a format. Use strptime's codes, such as "
        "'%d/%m/%Y %H:%M', or s, ms, us, ns or epoch for numbers that count from 1970."
    )


def _kinds(
    sample: Sample, spelling: typed.Spelling, name: str, settings: ReadSettings
) -> list[str]:
    """The sample's kind, unless it has no values."""
    if holds_clocks(sample.flat):
        return ["clock"]
    array = arrays.decoded(arrays.plain(sample.flat))
    if arrays.is_time(array.type):
        return ["time"]
    if array.type == pa.string():
        array = numerals.without_markers(array).drop_null()
        if not len(array):
            return []
        is_numeric = numerals.are_numbers(array).mean() > 0.5
        if settings.date_format or not is_numeric:
            # A faulty value is left for the reader, whose error --skip-bad-files can pass over.
            if typed.to_times(array, spelling, strict=False).null_count == len(array):
                typed.to_times(array, spelling)
            return ["time"]
        array = array.filter(arrays.from_numpy(numerals.are_numbers(array)))
    numbers = typed.to_numbers(array, spelling).drop_null()
    if settings.date_format:
        return ["time"]
    plain = arrays.to_numpy(numbers)
    pause = settings.pause
    wants_time = math.isnan(number_of(pause)) if pause else names.is_timely(name)
    if wants_time and typed.are_recent_epochs(plain):
        return ["epoch"]
    if wants_time and dates.are_digit_dates(plain):
        return ["time"]
    is_large = np.abs(plain).max(initial=0) >= 2**53 and (plain == np.trunc(plain)).all()
    return ["real" if pa.types.is_floating(numbers.type) and not is_large else "integer"]


def _common_kind(kinds: Counter[str]) -> str:
    """The kind that most files can be read as. The others are refused when they are read."""
    votes = {
        "time": kinds["time"] + kinds["epoch"],
        "real" if kinds["real"] else "integer": kinds["real"] + kinds["integer"],
        "clock": kinds["clock"],
    }
    if not kinds["time"] and (kinds["real"] or kinds["integer"]):
        del votes["time"]  # numbers that are not all times since 1970 are ordered as numbers
    return max(votes, key=votes.__getitem__)


def _duration(flag: str, text: str, kind: str, name: str) -> float:
    number = number_of(text.strip())
    if kind in ("time", "clock"):
        return parse_duration(text)
    if 0 < number < 2**63:
        return number
    seconds = parse_duration(text) / 10**9
    raise InputError(
        f"{flag} {text} is a duration, but column {name!r} holds plain numbers. Give it "
        f"in the column's own units, such as {flag} {seconds:g} if they are seconds, or name "
        "their unit with --date-format s, ms, us or ns, or choose another --order."
    )
