"""Columns of categories: which values a model names, and which whole numbers are only codes."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from spectrail.data.symbols.alphabet import Alphabet
from spectrail.data.symbols.numeric import as_floats, count_known, is_whole
from spectrail.data.symbols.vocabulary import Vocabulary
from spectrail.data.values import arrays

# A smaller pilot is a toy, in which most values come once. Its model names them all.
FEWEST_TO_HIDE = 50  # rows or episodes
_SMALL_NUMBER = 100  # whole numbers below it are counts and grades, which identify nobody
# Values seen once say how often a new one will come (Good and Turing). Below both of these it is
# an event, which `score` should flag and a build should notice, so there is no state for it.
_USUAL_NEW_SHARE, _USUAL_NEW_COUNT = 0.005, 5

_FEWEST_AMOUNTS = 9  # distinct numbers; fewer are as well taken one by one
_CODE_NAME = re.compile(r"(?i:(^|[\W_])(id|key|code)$)|[a-z](I[dD]|Code)$")

# A value is a peak at this many times the rows of both its neighbours. With at least 20 rows,
# chance does not give that.
_PEAK_RATIO, _PEAK_ROWS = 4, 20
_PEAKS_SHARE = 0.1  # of the rows. Amounts have an odd peak too, such as a price of 99
_ROUND = 5  # people round amounts to its multiples, so peaks there say nothing
_LEAST_EXPLAINED = 0.2  # of another column's variance; a weaker tie may be rows that share a person
_LEAST_ROUGHNESS = 0.5  # halfway between an amount's 0 and a code's 1
_LEAST_ROWS_EACH = 3  # for a value, on average, below which its mean says too little


def may_be_named(values: np.ndarray, counts: np.ndarray, rows: int) -> np.ndarray:
    """Which distinct numbers a model may list: not one that only one of many rows has."""
    is_small = (values == np.round(values)) & (np.abs(values) < _SMALL_NUMBER)
    return (counts > 1) | is_small | (rows < FEWEST_TO_HIDE)


def categories_of(chunks: Sequence[pa.Array], most: int) -> tuple[Alphabet, int]:
    """The `most` commonest values, less any that only one row has; and how many there were.

    A model is handed on, and such a value may be a person's name or note. The rest are pooled as
    other, unless they are so few that they are better taken as never seen.
    """
    rows, least = sum(map(len, chunks)), 2
    if rows < FEWEST_TO_HIDE or all(map(_identifies_nobody, chunks)):
        least = 1
    left_out = np.zeros(0, np.int64)

    def kept(counts: np.ndarray) -> int:
        nonlocal left_out
        size = min(most, int(np.count_nonzero(counts >= least)))
        left_out = counts[size:]
        return size

    found = Alphabet.from_pilot([(chunk,) for chunk in chunks], kept, None)
    usual = max(_USUAL_NEW_SHARE * count_known(chunks), _USUAL_NEW_COUNT)
    is_pooled = left_out.max(initial=0) >= least or len(left_out) >= usual
    pooled = len(left_out) if is_pooled else 0
    return Alphabet([Vocabulary(found.values)], pooled=pooled), found.size + len(left_out)


def _identifies_nobody(chunk: pa.Array) -> bool:
    if chunk.type == pa.bool_() or chunk.null_count == len(chunk):
        return True
    if not arrays.is_number(chunk.type):
        return False
    numbers = as_floats([chunk])
    return is_whole(numbers) and bool(np.abs(numbers).max() < _SMALL_NUMBER)


def are_amounts(values: np.ndarray, counts: np.ndarray) -> bool:
    """Whether a few distinct numbers are no codes: they have fractions, or tail off like counts."""
    if len(values) < _FEWEST_AMOUNTS or np.abs(values).max() >= 2**51:
        return False
    # The largest is rare: it has a twentieth of the usual rows, or one where others have many.
    return not is_whole(values) or counts[-1] <= max(counts.mean() / 20, counts.mean() >= 8)


def is_named_as_codes(name: str) -> bool:
    return bool(_CODE_NAME.search(name))


def are_codes(numbers: np.ndarray, others: Iterable[np.ndarray]) -> bool:
    """Whether whole numbers stand for categories, by whether their order matters.

    Next to an amount lie amounts that are about as common and that go with much the same rows. The
    neighbours of a code are no more like it than any other code is. `numbers` and each of `others`
    have a float for each row, with NaN for a null.
    """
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
