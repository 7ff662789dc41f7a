"""The columns of `Episodes` that hold times and attributes."""

import numpy as np

from spectrail.solver.core.episodes import Episodes

TIME = "time"  # float64, and NaN where it is not known
NULL, NOT_GIVEN = 255, 254  # codes of an attribute: the log had no value; nobody said


def attribute_column(number: int) -> str:
    return f"attribute{number}"


def times_of(episodes: Episodes) -> np.ndarray:
    if TIME not in episodes.events:
        return np.full(len(episodes.symbols), np.nan)
    return np.where(np.isfinite(episodes.events[TIME]), episodes.events[TIME], np.nan)


def gaps_of(episodes: Episodes) -> np.ndarray:
    """The time before each event; NaN for the first. A clock that steps back gives zero."""
    gaps = np.maximum(np.diff(times_of(episodes), prepend=np.nan), 0)
    gaps[episodes.offsets[:-1][episodes.lengths > 0]] = np.nan
    return gaps


def attributes_of(episodes: Episodes, count: int) -> np.ndarray:
    """uint8 (events, count): each event's code for each attribute."""
    codes = np.full((len(episodes.symbols), count), NOT_GIVEN, np.uint8)
    for number in range(count):
        if (column := episodes.events.get(attribute_column(number))) is not None:
            codes[:, number] = column
    return codes
