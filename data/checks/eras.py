"""Times sorted by their size, which shows those that stand for none or are in another unit.

Both the preview and the full read keep such a tally, and are judged alike.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import pairwise

import numpy as np

from spectrail.data.checks.advice import where
from spectrail.data.values.findings import Finding, Remedy
from spectrail.data.values.layout import Layout

Eras = dict[str, list[float]]  # the rows in each era that has any, and its least and greatest value

# In seconds since 1970: up to 1973, then to 1990, then to 2128, and beyond.
RECENT = 6.3e8
_EDGES = np.array([1e8, RECENT, 5e9])
ODD = ("unset", "far")
_OF_TIMES = ("unset", "other", "s", "far")
# Plain numbers may count in any of four units.
_NUMBER_EDGES = np.append(_EDGES[0], np.outer(1000.0 ** np.arange(4), _EDGES[1:]))
_OF_NUMBERS = ("unset", "other", "s", "other", "ms", "other", "us", "other", "ns", "other")
_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_PER_SECOND = {unit: 1000**power for power, unit in enumerate(_UNITS)}
_YEAR = 365 * 86_400  # in seconds


def eras_of(values: np.ndarray, is_time: bool, per_unit: float = 1) -> Eras:
    """`values / per_unit` are seconds if `is_time`, and else the column's own numbers."""
    if values.dtype.kind == "f":
        values = values[np.isfinite(values)]
    if not len(values):
        return {}
    edges, labels = (_EDGES, _OF_TIMES) if is_time else (_NUMBER_EDGES, _OF_NUMBERS)
    edges, ends = edges * per_unit, [float(values.min()), float(values.max())]
    first, last = edges.searchsorted(ends, "right")
    if first == last:
        return {labels[first]: [len(values), *(end / per_unit for end in ends)]}
    places = edges.searchsorted(values, "right")
    parts = ((labels[place], values[places == place]) for place in range(first, last + 1))
    return merged(
        {era: [len(own), float(own.min()) / per_unit, float(own.max()) / per_unit]}
        for era, own in parts
        if len(own)
    )


def merged(tallies: Iterable[Eras]) -> Eras:
    found: Eras = {}
    for era, (rows, least, most) in (item for tally in tallies for item in tally.items()):
        before = found.get(era, [0, least, most])
        found[era] = [before[0] + rows, min(before[1], least), max(before[2], most)]
    return found


def keep_their_order(eras: Eras) -> bool:
    """Whether plain numbers only ever change to a finer unit, and so still rise with the time."""
    ends = [end / _PER_SECOND[unit] for unit in _UNITS if unit in eras for end in eras[unit][1:]]
    return all(later > earlier - 1 for earlier, later in pairwise(ends))


def mixed_units(
    eras: Eras, name: str, is_settled: bool = False, is_small: bool = False
) -> Finding | None:
    """For plain numbers. A counter that ran from one size to the other would fill the gap."""
    units = [unit for unit in _UNITS if unit in eras]
    if len(units) < 2 or "other" in eras:
        return None
    seconds = [eras[unit][1] / _PER_SECOND[unit] for unit in units]
    examples = " and ".join(f"{eras[unit][1]:.0f} ({_UNITS[unit]})" for unit in units)
    return Finding(
        "mixed-units",
        f"Column {name!r} has times in several units, such as {examples}.",
        (Remedy("To tell each one's unit by its size", {"date_format": "epoch"}),),
        is_settled and max(seconds) - min(seconds) < 5 * _YEAR,
        is_small,
    )


def odd_rows(eras: Eras) -> int:
    """Those that are decades away from a log of recent times. A historical log has none."""
    usual = sum(eras[unit][0] for unit in _UNITS if unit in eras)
    odd = sum(eras[era][0] for era in ODD if era in eras)
    return int(odd) if usual and "other" not in eras else 0


def missing_times(
    eras: Eras, name: str, is_time: bool, layout: Layout, is_small: bool
) -> Finding | None:
    if not (rows := odd_rows(eras)):
        return None
    era = "unset" if "unset" in eras else "far"
    example, bound = f"{eras[era][1]:.0f}", (">=", f"{_EDGES[0]:.0f}")
    if is_time:
        # Sort keys beyond 1701 and 2238 are on another scale.
        moment = datetime(1970, 1, 1) + timedelta(seconds=eras[era][1])
        example = f"{moment:%Y-%m-%d %H:%M:%S}"
        example = example if 1701 <= moment.year < 2239 else "0001-01-01 or 9999-12-31"
        bound = (">=", "1980-01-01") if era == "unset" else ("<", "2100-01-01")
    return Finding(
        "missing-times",
        f"Column {name!r} has times such as {example} in {rows:,} row{'s' * (rows > 1)}, decades "
        f"from the others. They seem to stand for none, as 0 and 1970-01-01 often do.",
        (Remedy("To leave those rows out", where(layout, name, *bound)),),
        is_small=is_small,
    )
