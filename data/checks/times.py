"""Signs that the values of the order, or of --time, are not the times that they are taken for."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from spectrail.data.checks import eras
from spectrail.data.checks.advice import order_by, where
from spectrail.data.checks.column import Column
from spectrail.data.checks.preview import Preview
from spectrail.data.checks.rivals import other_orders
from spectrail.data.read.order import time_values
from spectrail.data.values import arrays, dates, numerals, typed
from spectrail.data.values.findings import SMALL_SHARE, Finding, Remedy
from spectrail.data.values.times import DAY, SECOND

_YEAR = 365 * DAY  # in nanoseconds
_FEWEST_TIMES = 20  # that show how long the log is


def check_times(preview: Preview) -> Finding | None:
    layout = preview.layout
    if layout.time and (found := _digits(preview, preview[layout.time], layout.time_kind)):
        return found
    if layout.time and (found := _hours_or_minutes(preview, preview[layout.time])):
        return found
    if layout.order is None:
        return None
    column = preview[layout.order]
    if column.holds_clocks:
        return _dateless(preview, column)
    found = _digits(preview, column, layout.order_kind) if layout.settings.pause else None
    found = found or _two_sizes(preview, column) or _default(preview, column)
    return found or _dates_alone(preview, column) or _coarse(preview, column)


def _digits(preview: Preview, column: Column, kind: str | None) -> Finding | None:
    """Dates that are being subtracted as plain numbers, or as times since 1970."""
    if preview.layout.settings.date_format or column.numbers is None:
        return None
    numbers = arrays.to_numpy(column.numbers.drop_null())
    form = dates.digit_format(numbers)
    if form is None or (kind == "time" and dates.are_digit_dates(numbers)):
        return None
    return Finding(
        "digit-times",
        f"Column {column.name!r} holds dates that are written as digits, such as "
        f"{column.shown(0)!r}.",
        (Remedy("To measure time between them", {"date_format": form}),),
        is_settled=True,
    )


def _hours_or_minutes(preview: Preview, column: Column) -> Finding | None:
    """5:30 is a time of day, unless the episodes start at 0:00."""
    if column.values.type != pa.string():
        return None
    is_short = numerals.matches(column.values, r"^\d+:\d\d$")
    is_zero = numerals.matches(column.values, "^0+:00$")
    if not is_short.all() or is_zero[preview.starts].mean() < 0.5 or is_zero.all():
        return None
    return Finding(
        "short-durations",
        f"Column {column.name!r} holds durations such as {column.shown(int(is_zero.argmin()))!r}, "
        "which would be read as hours and minutes.",
        (Remedy("If they are minutes and seconds, write them as 0:05:30 or as plain seconds"),),
    )


def _two_sizes(preview: Preview, column: Column) -> Finding | None:
    layout = preview.layout
    is_time, is_measured = layout.order_kind == "time", layout.time == layout.order
    values = time_values(preview.order, layout.order_kind)
    sizes = np.log10(np.maximum(values, 1))
    is_leap = preview.is_pair & (np.diff(sizes) > 1)
    # With no leap within an episode, the order is right whatever the sizes.
    is_small = preview.share(is_leap) < SMALL_SHARE and not is_measured
    is_free = not layout.settings.date_format
    if column.numbers is not None and (not is_time or layout.settings.date_format != "epoch"):
        logged = eras.eras_of(arrays.to_numpy(column.numbers.drop_null()), False)
        is_wrong = not (is_time and is_free)  # times with no named unit go by their sizes
        is_harmless = is_small and not layout.settings.pause
        if is_wrong and (found := eras.mixed_units(logged, column.name, is_free, is_harmless)):
            return found
    tally = eras.eras_of(values, is_time)
    if is_small or not eras.odd_rows(tally):
        return None  # the full read counts them
    # Seconds that were taken for milliseconds fall in the first weeks of 1970.
    if is_time and "unset" in tally and typed.are_recent_epochs(values[values < 1e8] * 1000):
        low, high = int(values.argmin()), int(values.argmax())
        if abs(values[low] * 1000 - values[high]) < 5 * 365 * 86_400:
            return Finding(
                "mixed-units",
                f"Column {column.name!r} has times that lie a thousandfold apart, such as "
                f"{column.shown(low)!r} and {column.shown(high)!r}, as if in two units.",
                (Remedy("Export them again in one unit, or choose another --order"),),
            )
    found = eras.missing_times(tally, column.name, is_time, layout, is_small=False)
    return found and _with_symbols_kept(found, preview, (values < 1e8) | (values > 5e9) * is_time)


def _default(preview: Preview, column: Column) -> Finding | None:
    """One first or last time, such as 2000-01-01, years from the episodes that it comes in."""
    layout, times = preview.layout, np.unique(preview.order)
    if layout.order_kind != "time" or len(times) < _FEWEST_TIMES or layout.clock:
        return None
    if eras.odd_rows(eras.eras_of(times, True, SECOND)):
        return None  # the full read counts those
    for odd, nearest, sign in ((times[0], times[1], ">"), (times[-1], times[-2], "<")):
        is_odd = preview.order == odd
        owners = np.unique(preview.owners[is_odd])
        is_far = abs(int(odd) - int(nearest)) > max(_YEAR, 2 * int(times[-2] - times[1]))
        if is_far and np.isin(owners, preview.owners[~is_odd]).mean() > 0.5:
            example, rows = column.text(int(is_odd.argmax())), int(is_odd.sum())
            bound = str(np.datetime64(int(odd), "ns")).removesuffix(".000000000")
            found = Finding(
                "missing-times",
                f"Column {column.name!r} has the time {example!r} in {rows:,} of {len(preview):,} "
                "rows, years from all the others. It seems to stand for none.",
                (Remedy("To leave those rows out", where(layout, column.name, sign, bound)),),
                is_small=bool(is_odd.mean() < SMALL_SHARE and layout.time != layout.order),
            )
            return _with_symbols_kept(found, preview, is_odd)
    return None


def _with_symbols_kept(found: Finding, preview: Preview, is_odd: np.ndarray) -> Finding:
    """Leaving these events out is no remedy if they are nearly all that a symbol has."""
    odd = np.bincount(preview.symbols, is_odd)
    is_lost = (odd >= 0.9 * np.bincount(preview.symbols)) & (odd >= 10)
    if not is_lost.any():
        return found
    symbol = preview.symbol(int(is_lost[preview.symbols].argmax()))
    return replace(
        found,
        said=f"{found.said} Nearly every {symbol} has one, and would vanish with those rows.",
        remedies=(*other_orders(preview), *found.remedies),
        is_small=False,
    )


def _dates_alone(preview: Preview, column: Column) -> Finding | None:
    """One symbol has only a date among full times, and so comes first on its day.

    A job may really run at midnight, so its episodes must mostly open with it, as others do not.
    """
    if preview.layout.order_kind != "time":
        return None
    symbols, is_midnight = preview.symbols, preview.order % DAY == 0
    counts = np.bincount(symbols)
    is_dated = (np.bincount(symbols, is_midnight) >= 0.9 * counts)[symbols] & is_midnight
    is_early = is_dated & np.append(preview.is_pair & (np.diff(preview.order // DAY) == 0), False)
    is_early &= np.append(~is_midnight[1:], False)
    opening = preview.starts[is_early[preview.starts]]
    if len(opening) < max(is_dated.sum() / 2, SMALL_SHARE * len(preview), _FEWEST_TIMES):
        return None
    if is_dated[preview.starts].mean() >= 0.9:  # it is how episodes open
        return None
    event = int(opening[0])
    return Finding(
        "untimed-events",
        f"Column {column.name!r} has only a date for {preview.symbol(event)}, which so comes "
        f"before all else on its day: in {preview.episode(event)}, it is at "
        f"{column.shown(event)!r}, and {preview.symbol(event + 1)} at {column.shown(event + 1)!r}.",
        other_orders(preview),
    )


def _dateless(preview: Preview, column: Column) -> Finding | None:
    layout = preview.layout
    if layout.clock or preview.order.max() >= DAY:
        return None
    if np.median(preview.order[preview.starts]) < 60 * SECOND:
        return None  # the time since the episode began
    days = [each for each in preview.others if each.holds_days]
    # An episode that passes midnight has its end sorted first, most of a day before its start.
    passes = preview.is_pair & (np.diff(preview.order) > DAY * 3 // 4)
    if days:
        passes |= preview.is_pair & (np.diff(days[0].codes) != 0)
    affected = np.isin(preview.owners, preview.owners[1:][passes]).mean()
    order = f"{days[0].name if days else 'DATE'},{column.name}"
    example = f", as {preview.episode(int(passes.argmax()))} seems to," * bool(affected)
    return Finding(
        "no-date",
        f"Column {column.name!r} holds times of day with no date, such as {column.shown(0)!r}, so "
        f"an episode that passes midnight{example} is out of order.",
        (Remedy("With the column of dates", order_by(layout, order)),),
        is_small=bool(affected < SMALL_SHARE),
    )


def _coarse(preview: Preview, column: Column) -> Finding | None:
    layout = preview.layout
    is_measured = layout.time == layout.order
    if column.numbers is None or (layout.then_by and not is_measured):
        return None
    if column.values.type == pa.string():
        is_coarse = numerals.matches(column.values, r"^\d([.,]\d{1,6})?[eE]\+?(0?9|1\d)$").all()
        fault = "is written with too few digits"
    else:
        is_float = pa.types.is_floating(column.values.type)
        largest = np.abs(arrays.to_numpy(column.numbers.drop_null())).max()
        step = np.spacing(largest) if is_float else 0
        is_coarse = (step > 1) & (preview.is_tied.any() | (column.values.type == pa.float32()))
        is_measured &= column.values.type == pa.float32()  # a double keeps microseconds
        fault = f"is of a floating-point type, which moves in steps of {step:g} there"
    if not is_coarse:
        return None
    return Finding(
        "coarse-times",
        f"Column {column.name!r} is too coarse to hold times such as {column.shown(0)!r}: it "
        f"{fault}, so close events tie.",
        (Remedy("Export it as whole numbers or timestamps, or break the ties with --then-by"),),
        is_small=preview.share(preview.is_tied & preview.is_change) < SMALL_SHARE
        and not is_measured,
    )
