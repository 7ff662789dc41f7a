"""The projection Φ, turned into one row of small integers for each longest test."""

import numpy as np
from threadpoolctl import threadpool_limits

from spectrail.jit import kernel
from spectrail.solver.statistics.contexts.panels import FEATURE_LIMIT
from spectrail.solver.strings.trie import Trie

_DECAY = 0.6  # a string's weight falls by this for each symbol
_HISTORIES = 2000
_LEARNED_SHARE = 0.75


def string_weights(trie: Trie, counts: np.ndarray, floor_share: float) -> np.ndarray:
    """Weights that roughly even out the strings' sampling noise, and favour short strings."""
    return _DECAY**trie.lengths / np.sqrt(counts + counts[0] * floor_share + 1)


def history_test_matrix(
    contexts: Trie, counts: np.ndarray, tests: Trie, pairs: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    """How often each test followed each of the commonest contexts, with the rows weighted."""
    chosen = np.sort(np.argsort(-counts, kind="stable")[:_HISTORIES])
    row_of = np.full(len(contexts), -1)
    row_of[chosen] = np.arange(len(chosen))
    for level in contexts.levels:
        row_of[level] = np.where(row_of[level] < 0, row_of[contexts.suffix[level]], row_of[level])
    by_test = np.zeros((len(tests), len(chosen)), np.float32)  # exact up to 2^24 positions
    _count_under_suffixes(by_test, pairs[1], pairs[0], row_of, row_of[contexts.suffix[chosen]])
    _sum_rows(by_test, tests.suffix)
    by_test *= string_weights(contexts, counts, 1e-4)[chosen].astype(np.float32)
    return by_test.T


def gaussian_columns(n_tests: int, dim: int, rng: np.random.Generator) -> np.ndarray:
    return rng.standard_normal((n_tests, dim)) / np.sqrt(n_tests)


def learned_columns(
    matrix: np.ndarray, weights: np.ndarray, dim: int, rng: np.random.Generator
) -> np.ndarray:
    """The weighted matrix's top right singular vectors, then random columns for what they miss."""
    matrix *= weights.astype(np.float32)
    columns = gaussian_columns(matrix.shape[1], dim, rng)
    rank = min(round(dim * _LEARNED_SHARE), len(matrix))
    # One thread, because the number of threads changes the rounding and so the basis.
    with threadpool_limits(1, "blas"):
        right = columns.astype(np.float32)
        for _ in range(3):
            left = np.linalg.qr(matrix @ right)[0]
            right = matrix.T @ left
            right, _, _ = np.linalg.svd(right, full_matrices=False)
    columns[:, :rank] = right[:, :rank]
    return columns


def integer_features(tests: Trie, weights: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """For each longest test, the weighted sum of `columns` over the tests that it begins with.

    Rounding biases nothing: any fixed function of the future is a valid feature.
    """
    features = columns * weights[:, None]
    tests.sum_from_suffixes(features)  # tests are held reversed
    features *= FEATURE_LIMIT / (np.abs(features).max() or 1.0)
    return np.rint(features).astype(np.int16)


@kernel()
def _count_under_suffixes(
    counts: np.ndarray,
    tests: np.ndarray,
    contexts: np.ndarray,
    column_of: np.ndarray,
    parents: np.ndarray,
) -> None:
    for position in range(len(tests)):
        counts[tests[position], column_of[contexts[position]]] += 1
    for test in range(len(counts)):
        for column in range(len(parents) - 1, 0, -1):
            counts[test, parents[column]] += counts[test, column]


def _sum_rows(matrix: np.ndarray, parents: np.ndarray) -> None:
    # Row by row, since these rows are long and a temporary copy of them would be large.
    for row in range(len(matrix) - 1, 0, -1):
        matrix[parents[row]] += matrix[row]
