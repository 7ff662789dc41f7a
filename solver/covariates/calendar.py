"""Working hours: a span is less likely if it would end when the log is usually quiet."""

import numpy as np

from spectrail.solver.covariates.memory import EARLIEST_DATE
from spectrail.solver.statistics.time_bins import TimeBins

SLOT = 1_800.0  # seconds
_LEAST_ACTIVITY = 0.03  # of the mean


def activity_of(times: np.ndarray, period: float) -> np.ndarray:
    """How busy each slot of the day or the week is, against the mean."""
    slots = (times[times > EARLIEST_DATE] % period // SLOT).astype(int)
    counts = np.bincount(slots, minlength=int(period / SLOT)) + 2.0
    counts = 2 * counts + np.roll(counts, 1) + np.roll(counts, -1)
    return np.maximum(counts / counts.mean(), _LEAST_ACTIVITY)


def factors_by_slot(activity: np.ndarray, bins: TimeBins) -> np.ndarray:
    """(slots + 1, bins), for a span that begins in each slot, and last for an unknown one.

    Over the slots in which spans begin, each bin's mean is one, since its count holds that already.
    """
    slots, passed = len(activity), np.append(0, activity.cumsum())

    def until(places: np.ndarray) -> np.ndarray:
        turns, rest = np.divmod(places, slots)
        return turns * passed[-1] + np.interp(rest, np.arange(slots + 1), passed)

    # Each is widened by a slot, since a span may begin anywhere in its own.
    lows, highs = (np.arange(slots)[:, None] + each / SLOT for each in (bins.lows, bins.highs))
    busy = (until(highs + 1) - until(lows)) / (highs + 1 - lows)
    # Within a slot or so of an event, the log is not quiet.
    busy = np.where(bins.highs < SLOT, 1, busy)
    return np.vstack([busy * activity.sum() / (activity @ busy), np.ones(len(bins))])


def slots_of(times: np.ndarray, slots: int) -> np.ndarray:
    return np.where(times > EARLIEST_DATE, times // SLOT % slots, slots).astype(np.intp)
