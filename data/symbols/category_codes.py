"""Telling whole numbers that stand for categories from amounts, by whether their order matters.

Next to an amount lie amounts that are about as common and that go with much the same rows. The
neighbours of a code are no more like it than any other code is.
"""

from collections.abc import Iterable

import numpy as np

# A value is a peak at this many times the rows of both its neighbours. With at least 20 rows,
# chance does not give that.
_PEAK_RATIO, _PEAK_ROWS = 4, 20
_PEAKS_SHARE = 0.1  # of the rows. Amounts have an odd peak too, such as a price of 99
_ROUND = 5  # people round amounts to its multiples, so peaks there say nothing
_LEAST_EXPLAINED = 0.2  # of another column's variance; a weaker tie may be rows that share a person
_LEAST_ROUGHNESS = 0.5  # halfway between an amount's 0 and a code's 1
_LEAST_ROWS_EACH = 3  # for a value, on average, below which its mean says too little


def are_codes(numbers: np.ndarray, others: Iterable[np.ndarray]) -> bool:
    """`numbers` and each of `others` have a float for each row, with NaN for a null."""
    return _has_scattered_peaks(numbers) or _is_rough(numbers, others)


def _has_scattered_peaks(numbers: np.ndarray) -> bool:
    """Whether many rows hold a few values that are neither round nor at the ends."""
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    inner = counts[1:-1]
    is_peak = (inner >= _PEAK_RATIO * np.maximum(counts[:-2], counts[2:])) & (inner >= _PEAK_ROWS)
    is_dense = 2 * len(values) > np.ptp(values)  # codes are numbered on; list prices lie far apart
    in_peaks = inner[is_peak & (values[1:-1] % _ROUND != 0)].sum()
    return bool(is_dense and in_peaks >= _PEAKS_SHARE * counts.sum())


def _is_rough(numbers: np.ndarray, others: Iterable[np.ndarray]) -> bool:
    """Whether the numbers explain some columns, which all jump about from one to the next."""
    ties = (_tie(numbers, other) for other in others)
    found = [roughness for explained, roughness in ties if explained >= _LEAST_EXPLAINED]
    return min(found, default=0) >= _LEAST_ROUGHNESS


def _tie(numbers: np.ndarray, other: np.ndarray) -> tuple[float, float]:
    """The share of `other`'s variance that the numbers explain, and how roughly.

    With n_v rows and a mean m_v of `other` for each of k values in order, and the variance s2
    within values:

        between    = sum n_v (m_v - m)^2 / (k - 1)
        successive = mean (m_v+1 - m_v)^2 / (1 / n_v + 1 / n_v+1)
        roughness  = (successive - s2) / (between - s2)

    It is von Neumann's ratio of successive differences, less the noise: near 0 for a smooth
    function of the numbers, and near 1 if their order is arbitrary.
    """
    is_known = ~np.isnan(numbers) & ~np.isnan(other)
    groups, other = np.unique(numbers[is_known], return_inverse=True)[1], other[is_known]
    counts = np.bincount(groups)
    if len(counts) < 2 or len(other) < _LEAST_ROWS_EACH * len(counts) or not other.var():
        return 0.0, 0.0
    means = np.bincount(groups, other) / counts
    within = ((other - means[groups]) ** 2).sum() / (len(other) - len(counts))
    between = (counts * (means - other.mean()) ** 2).sum() / (len(counts) - 1)
    successive = (np.diff(means) ** 2 / (1 / counts[1:] + 1 / counts[:-1])).mean()
    if between <= within:
        return 0.0, 0.0
    return float(1 - within / other.var()), float((successive - within) / (between - within))
