"""Choose a sequence basis from a pilot."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from spectrail.errors import InputError
from spectrail.solver.core.contracts import BasisOptions
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.statistics.contexts import projection
from spectrail.solver.statistics.contexts.sums import ContextSums
from spectrail.solver.strings.automaton import NO_END, NO_START, frame
from spectrail.solver.strings.substrings import BREAK, frequent_substrings
from spectrail.solver.strings.trie import Trie

CONTEXTS = 32_000  # beside the single symbols
LONGEST_CONTEXT = 24
TESTS = 4_000
LONGEST_TEST = 12
TEST_LENGTH_LIMIT = 1_000
DIM = 96
UNPROJECTED_TESTS = 400
TABLE_BYTES = 1 << 28
MOST_SYMBOLS = 500_000  # each has a row in the table
PROJECTIONS = ("learned", "gaussian", "none")
_ALL_PAIRS_UP_TO = 32  # symbols


def check_options(options: BasisOptions, n_symbols: int) -> None:
    if options.projection not in PROJECTIONS:
        raise InputError(
            f"--projection {options.projection} is unknown. Use one of {', '.join(PROJECTIONS)}."
        )
    if options.dim is not None and options.dim < 1:
        raise InputError(f"--dim must be at least 1, not {options.dim}.")
    length = options.max_test_length
    if length is not None and not 1 <= length <= TEST_LENGTH_LIMIT:
        raise InputError(f"--max-test-length must be from 1 to {TEST_LENGTH_LIMIT}, not {length}.")
    if n_symbols > MOST_SYMBOLS:
        raise InputError(
            f"There are {n_symbols:,} symbols, counting each once per action, and the limit is "
            f"{MOST_SYMBOLS:,}. Lower --max-symbols."
        )


def check_table_fits(rows: int, columns: int, fix: str) -> None:
    if 8 * rows * columns > TABLE_BYTES:
        raise InputError(
            f"The sketch would have {rows:,} rows of {columns:,} sums, which is "
            f"{8 * rows * columns >> 20:,} MiB; the limit is {TABLE_BYTES >> 20} MiB. {fix}"
        )


def choose_context_sums(pilot: Episodes, n_symbols: int, options: BasisOptions) -> ContextSums:
    check_options(options, n_symbols)
    text = frame(pilot, n_symbols, pilot.ended & (not options.open_ends))
    with ThreadPoolExecutor(1) as pool:
        beside = options.threads > 1 and pool.submit(_choose_contexts, text, n_symbols)
        tests, test_counts = _choose_tests(text, n_symbols, options)
        contexts, context_counts = beside.result() if beside else _choose_contexts(text, n_symbols)
    n_tests = len(tests) - 1  # the empty test has no column
    dim = n_tests if options.projection == "none" else min(n_tests, options.dim or DIM)
    room = TABLE_BYTES // (8 * len(contexts)) - 2
    if options.dim is None and options.projection != "none":
        dim = min(dim, room)
    check_table_fits(len(contexts), 2 + dim, f"Give --dim {room} or less, or lower --max-symbols.")

    weights = projection.string_weights(tests, test_counts, 1e-3)
    weights[0] = 0
    basis = ContextSums(n_symbols, options.open_ends, contexts, tests, np.zeros((0, 0), np.int16))
    rng = np.random.default_rng(options.seed % 2**64)
    if dim == n_tests:
        columns = np.eye(len(tests), dim, k=-1)
    elif options.projection == "gaussian":
        columns = projection.gaussian_columns(len(tests), dim, rng)
    else:
        pairs = basis.pairs_of(pilot)
        matrix = projection.history_test_matrix(contexts, context_counts, tests, pairs)
        columns = projection.learned_columns(matrix, weights, dim, rng)
    return replace(basis, features=projection.integer_features(tests, weights, columns))


def _choose_contexts(text: np.ndarray, n_symbols: int) -> tuple[Trie, np.ndarray]:
    codes, singles = marked(text[:-1], n_symbols, NO_START), np.arange(n_symbols + 2)
    return frequent_substrings(codes, n_symbols + 2, CONTEXTS, LONGEST_CONTEXT, singles)


def _choose_tests(
    text: np.ndarray, n_symbols: int, options: BasisOptions
) -> tuple[Trie, np.ndarray]:
    most = TESTS
    if options.projection == "none":
        most = min(options.dim or UNPROJECTED_TESTS, TESTS)
    singles = np.arange(n_symbols + (1 if options.open_ends else 2))
    required = singles if len(singles) <= most // 2 else singles[n_symbols + 1 :][: most - 1]
    tests, counts = frequent_substrings(
        marked(text[:0:-1], n_symbols, NO_END),
        n_symbols + 2,
        most - len(required),
        options.max_test_length or LONGEST_TEST,
        required,
    )
    if options.projection == "none" and len(tests) > most:
        logging.getLogger("spectrail").info(
            "--projection none keeps the %d commonest tests; --dim changes how many.", most
        )
    return tests, counts


def marked(text: np.ndarray, n_symbols: int, lacks_mark: int) -> np.ndarray:
    """The text with each boundary turned into a break, then the mark if it has one."""
    mark = n_symbols + 1
    boundaries = np.flatnonzero(text >= mark)
    codes = text.astype(np.int32)
    codes[boundaries] = np.where((codes[boundaries] - mark) & lacks_mark, BREAK, mark)
    return np.concatenate([np.insert(codes, boundaries, BREAK), _padding(n_symbols)])


def _padding(n_symbols: int) -> np.ndarray:
    """Made-up short strings, so that a tiny pilot still gives a basis that a larger log can use."""
    codes = np.arange(n_symbols + 1)
    if n_symbols < _ALL_PAIRS_UP_TO:
        strings = np.tile(np.stack(np.meshgrid(codes, codes), axis=-1).reshape(-1, 2), (2, 1))
    else:
        strings = codes[:, None]
    broken = np.pad(strings, ((0, 0), (1, 0)), constant_values=BREAK)
    return np.append(broken, BREAK).astype(np.int32)
