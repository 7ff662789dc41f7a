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


def first_filled(episodes: Episodes, number: int) -> np.ndarray:
    """Each episode's first event with a value of this attribute; else at least its stop."""
    filled = np.flatnonzero(episodes.events[attribute_column(number)] != NULL)
    return np.append(filled, len(episodes.symbols))[filled.searchsorted(episodes.offsets[:-1])]


def attributes_of(episodes: Episodes, count: int) -> np.ndarray:
    """uint8 (episodes, count): the first value of each that is not null."""
    codes = np.full((len(episodes), count), NOT_GIVEN, np.uint8)
    for number in range(count if len(episodes.symbols) else 0):
        if (column := episodes.events.get(attribute_column(number))) is not None:
            first = first_filled(episodes, number)
            found = np.where(first < episodes.offsets[1:], column.take(first, mode="clip"), NULL)
            codes[:, number] = np.where(episodes.lengths > 0, found, NOT_GIVEN)
    return codes
