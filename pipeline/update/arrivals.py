"""When data came and how much, and a warning if tonight is unlike the other nights."""

import logging
from collections import Counter
from statistics import median
from time import time

import numpy as np

from spectrail.data.values.times import SECOND, spelt_duration
from spectrail.state.catalog import Catalog
from spectrail.update.execute import Mirrored
from spectrail.update.plan import Plan

log = logging.getLogger("spectrail")

REMEMBERED = 15  # arrivals: two weeks of nights, with their weekends
FEWEST = 3  # of anything, to say what is usual; of fewer, the median is one oddity
SMALL = 1 / 4  # of a quiet night, which a holiday seldom falls below
LONG = 2.5  # times the usual wait, so that one missed delivery passes and two do not
SHORTEST_SILENCE = 3600  # seconds, so that builds run in quick succession do not warn

Arrivals = list[list[int]]  # seconds since 1970, and the events gained, or 0 if that is not known


def with_tonight(plan: Plan, mirrored: Mirrored) -> Arrivals:
    now, before = int(time()), plan.before and plan.before.sketched
    if not before or before.shape != plan.shape:
        return [[now, 0]]
    arrivals, fresh = before.arrivals, mirrored.catalog.fresh_files(plan.place.generation)
    # A day that is mended or gets late rows is no new delivery. A file with no date grows by them.
    known = plan.catalog.files
    is_new = any(name not in known or known[name].day is None for name in fresh)
    if not is_new or mirrored.total.digest == before.digest:
        if plan.request.until is None:
            _check_silence(arrivals, now, plan.catalog)
        return arrivals
    gained = max(mirrored.catalog.counts(fresh).events - plan.catalog.counts(fresh).events, 0)
    _check_size(gained, [events for _, events in arrivals if events], plan.catalog)
    return [*arrivals, [now, gained]][-REMEMBERED:]


def _check_size(gained: int, nights: list[int], catalog: Catalog) -> None:
    usual = "a build usually gains"
    if len(nights) < FEWEST:
        parts: Counter[int | str] = Counter()
        for span in catalog.spans:
            parts[catalog.files[span.name].day or span.name] += span.events
        nights = list(parts.values())
        usual = f"a {'file' if any(isinstance(p, str) for p in parts) else 'day'} usually holds"
    # The lower quartile, so that a quiet weekend is no surprise.
    if len(nights) >= FEWEST and 0 < gained < SMALL * np.quantile(nights, 0.25, method="lower"):
        log.warning(
            "The new data is far smaller than usual: %s events or rows, where %s %s. Has all of it "
            "arrived?",
            *(f"{gained:,}", usual, f"{median(nights):,.0f}"),
        )


def _check_silence(arrivals: Arrivals, now: int, catalog: Catalog) -> None:
    waits = np.diff([when for when, _ in arrivals])
    if len(waits) < FEWEST:
        days = sorted({known.day for known in catalog.files.values() if known.day is not None})
        waits = 86_400 * np.diff(days[-REMEMBERED:])
    if not arrivals or len(waits) < FEWEST:
        return
    silence, usual = now - arrivals[-1][0], float(np.median(waits))
    if silence > max(LONG * usual, np.quantile(waits, 0.9), SHORTEST_SILENCE):
        log.warning(
            "No new data has come for %s, where it usually comes every %s. Is the log still being "
            "written?",
            *(spelt_duration(seconds * SECOND, round) for seconds in (silence, max(usual, 1))),
        )
