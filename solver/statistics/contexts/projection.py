"""The projection Φ, which turns the tests that a future begins with into a few small integers.

It is fitted to the pilot's Hankel matrix H, whose entry (h, t) is how often test t followed history
h. The top right singular vectors of H are the directions in which futures differ most between
histories, and its rank is the number of states that a linear model needs.
"""

import math
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from spectrail.jit import kernel
from spectrail.solver.statistics.contexts.panels import FEATURE_LIMIT
from spectrail.solver.strings.trie import Trie

DECAY = 0.6  # a string's weight falls by this for each symbol, since near events matter most
# These shares of all positions are added to a string's count, to cap the weight of a rare one.
HISTORY_FLOOR, TEST_FLOOR = 1e-4, 1e-3
HISTORIES = 2_000  # rows of H: the commonest contexts. With 4,000 tests it takes 32 MB.
LEARNED_SHARE = 0.75  # of Φ's columns; the rest are random, for what the pilot is too small to show
MEASURED_RANK = 48  # singular values that are compared with those of noise
# Beyond the rank of a simulated HMM, a singular value is 0.95 to 1.09 times that of the noise.
ABOVE_NOISE = 1.2
_POWER_STEPS = 3  # of subspace iteration; the vectors need only span the right space


def string_weights(lengths: np.ndarray, counts: np.ndarray, floor: float) -> np.ndarray:
    """w = DECAY^length / sqrt(count + floor), which evens out the noise of the counts."""
    return DECAY**lengths / np.sqrt(counts + floor)


class Hankel(NamedTuple):
    """The pilot's positions, counted under their longest history and their longest test."""

    counts: np.ndarray  # float32 (tests, histories), exact up to 2^24
    shorter_history: np.ndarray  # (histories,): the column of its suffix
    shorter_test: np.ndarray  # (tests,): the row of its prefix
    history_weights: np.ndarray
    test_weights: np.ndarray

    @classmethod
    def of(
        cls,
        contexts: Trie,
        context_counts: np.ndarray,
        tests: Trie,
        test_weights: np.ndarray,
        longest: tuple[np.ndarray, np.ndarray],
    ) -> "Hankel":
        """`longest` has each position's longest context and longest test."""
        histories = np.sort(np.argsort(-context_counts, kind="stable")[:HISTORIES])
        column_of = np.full(len(contexts), -1)
        column_of[histories] = np.arange(len(histories))
        for level in contexts.levels:  # any other context counts under its longest such suffix
            shorter = column_of[contexts.suffix[level]]
            column_of[level] = np.where(column_of[level] < 0, shorter, column_of[level])
        counts = np.zeros((len(tests), len(histories)), np.float32)
        _count_positions(counts, longest[1], longest[0], column_of)
        floor = context_counts[0] * HISTORY_FLOOR + 1
        weights = string_weights(contexts.lengths, context_counts, floor)[histories]
        shorter = column_of[contexts.suffix[histories]]
        return cls(counts, shorter, tests.suffix, weights, test_weights)

    def matrix(self) -> np.ndarray:
        """H (histories, tests), with its rows and columns weighted."""
        return self._summed_and_weighted(self.counts.copy())

    def noise(self) -> np.ndarray:
        """A matrix like the sampling noise in H: a count of n errs by about sqrt(n), either way."""
        errors, seen = np.zeros_like(self.counts), np.flatnonzero(self.counts)
        signs = np.random.default_rng(0).choice([-1, 1], len(seen))
        errors.flat[seen] = signs * np.sqrt(self.counts.flat[seen])
        return self._summed_and_weighted(errors)

    def _summed_and_weighted(self, cells: np.ndarray) -> np.ndarray:
        _add_to_shorter(cells, self.shorter_history, self.shorter_test)
        cells *= self.history_weights.astype(np.float32)
        cells *= self.test_weights.astype(np.float32)[:, None]
        return cells.T


def expected_rank(matrix: np.ndarray, noise: np.ndarray, growth: float) -> float:
    """The rank that a log `growth` times the pilot will show. Infinite if the pilot sees no end.

    The pilot shows r singular values above those of the noise, falling from s times the noise.
    The noise falls as 1 / sqrt(events). If the singular values go on falling geometrically, then

        rank = r log(s sqrt(growth)) / log(s)
    """
    start = gaussian_columns(matrix.shape[1], MEASURED_RANK, np.random.default_rng(0))
    values, noise_values = (_top_singular(each, start)[1] for each in (matrix, noise))
    ratios = values / np.maximum(noise_values, np.finfo(np.float32).tiny)
    rank = int(np.count_nonzero(ratios > ABOVE_NOISE))
    if rank == len(ratios):
        return math.inf
    # The first only tells how common each history and test is. Under 2, the fall cannot be judged.
    strongest = max(float(ratios[1:].max(initial=0)), 2)
    return rank * math.log(strongest * math.sqrt(growth)) / math.log(strongest)


def gaussian_columns(n_tests: int, dim: int, rng: np.random.Generator) -> np.ndarray:
    return rng.standard_normal((n_tests, dim)) / np.sqrt(n_tests)


def learned_columns(matrix: np.ndarray, dim: int, rng: np.random.Generator) -> np.ndarray:
    """(tests, dim): the matrix's top right singular vectors, and then random columns."""
    columns = gaussian_columns(matrix.shape[1], dim, rng)
    learned = min(round(dim * LEARNED_SHARE), len(matrix))
    columns[:, :learned] = _top_singular(matrix, columns)[0][:, :learned]
    return columns


def integer_features(tests: Trie, weights: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """For each longest test, the weighted sum of `columns` over the tests that it begins with.

    Rounding biases nothing: any fixed function of the future is a valid feature.
    """
    features = columns * weights[:, None]
    tests.sum_from_suffixes(features)  # tests are held reversed
    features *= FEATURE_LIMIT / (np.abs(features).max() or 1.0)
    return np.rint(features).astype(np.int16)


def _top_singular(matrix: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Right singular vectors and their values, by subspace iteration from the columns of `start`.

    See Halko, Martinsson and Tropp, "Finding Structure with Randomness" (2011).
    """
    # One thread, because the number of threads changes the rounding and so the basis.
    with threadpool_limits(1, "blas"):
        right = start.astype(np.float32)
        for _ in range(_POWER_STEPS):
            left = np.linalg.qr(matrix @ right)[0]
            right, values, _ = np.linalg.svd(matrix.T @ left, full_matrices=False)
    return right, values


@kernel()
def _count_positions(
    counts: np.ndarray, tests: np.ndarray, contexts: np.ndarray, column_of: np.ndarray
) -> None:
    for position in range(len(tests)):
        counts[tests[position], column_of[contexts[position]]] += 1


@kernel()
def _add_to_shorter(cells: np.ndarray, shorter_column: np.ndarray, shorter_row: np.ndarray) -> None:
    """Add each cell to those of all the shorter strings, which come before it, in both ways."""
    for row in range(len(cells) - 1, -1, -1):
        if row:
            own, shorter = cells[row], cells[shorter_row[row]]
            for column in range(len(own)):
                shorter[column] += own[column]
        for column in range(len(shorter_column) - 1, 0, -1):
            cells[row, shorter_column[column]] += cells[row, column]
