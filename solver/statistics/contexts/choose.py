"""Choosing the contexts, the tests and the projection from a pilot."""

import logging
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from spectrail.errors import InputError
from spectrail.solver.core.codes import Codes
from spectrail.solver.core.contracts import BasisOptions
from spectrail.solver.core.effort import EFFORTS
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.statistics.contexts import projection
from spectrail.solver.statistics.contexts.panels import LINE, PANEL
from spectrail.solver.statistics.contexts.sums import ContextSums
from spectrail.solver.strings.automaton import NO_END, NO_START, frame
from spectrail.solver.strings.substrings import BREAK, frequent_substrings
from spectrail.solver.strings.trie import Trie

CONTEXTS = 32_000  # beside the single symbols; with 30,000 of those, all still fit in 16 bits
LONGEST_CONTEXT = 24  # with the longest test, it bounds how far from a seam a stitch must read
TESTS = 4_000  # so that their features stay in a core's own cache: 512 kB
LONGEST_TEST = 12  # a longer one would weigh under a five-hundredth of a single symbol
TEST_LENGTH_LIMIT = 1_000  # of --max-test-length
UNPROJECTED_TESTS = 400  # with --projection none each is a column, and the table then has 100 MB
TABLE_BYTES = 1 << 28  # every task holds one
MOST_SYMBOLS = 500_000  # each has a row in the table
PROJECTIONS = ("learned", "gaussian", "none")

DIM = PANEL  # unless the pilot or the log's size speaks for another
FEWEST_TO_NARROW = 1_000_000  # events in the pilot; a smaller log is quick at any dimension
# With --method cpsr, the dimension may reach the root of the events over this. On 3 million events
# of PocMan that is 256, where the loss is least at a rank of about 200.
ROOT_EVENTS_PER_DIM = 7

_ALL_PAIRS_UP_TO = 32  # symbols, whose pairs are then a thirtieth of the contexts at most


def check_options(options: BasisOptions, codes: Codes) -> None:
    if options.projection not in PROJECTIONS:
        raise InputError(
            f"--projection {options.projection} is unknown. Use one of {', '.join(PROJECTIONS)}."
        )
    if options.dim is not None and options.dim < 1:
        raise InputError(f"--dim must be at least 1, not {options.dim}.")
    length = options.max_test_length
    if length is not None and not 1 <= length <= TEST_LENGTH_LIMIT:
        raise InputError(f"--max-test-length must be from 1 to {TEST_LENGTH_LIMIT}, not {length}.")
    if codes.n_symbols > MOST_SYMBOLS:
        raise InputError(
            f"There are {codes.n_symbols:,} symbols, counting each once per action, and the limit "
            f"is {MOST_SYMBOLS:,}. Lower --max-symbols."
        )


def choose_context_sums(pilot: Episodes, codes: Codes, options: BasisOptions) -> ContextSums:
    check_options(options, codes)
    text = frame(pilot, codes)
    with ThreadPoolExecutor(1) as pool:
        beside = options.threads > 1 and pool.submit(_choose_contexts, text, codes)
        tests, test_counts = _choose_tests(text, codes, options)
        contexts, context_counts = beside.result() if beside else _choose_contexts(text, codes)
    n_tests = len(tests) - 1  # the empty test has no column
    room = TABLE_BYTES // (8 * len(contexts)) - 2
    dim = n_tests if options.projection == "none" else min(n_tests, options.dim or min(DIM, room))
    if dim > room:
        raise InputError(
            f"The sketch would have {len(contexts):,} rows of {2 + dim:,} sums, which is "
            f"{8 * len(contexts) * (2 + dim) >> 20:,} MiB; the limit is {TABLE_BYTES >> 20} MiB. "
            f"Give --dim {room} or less, or lower --max-symbols."
        )

    floor = test_counts[0] * projection.TEST_FLOOR + 1
    weights = projection.string_weights(tests.lengths, test_counts, floor)
    weights[0] = 0
    sums = ContextSums(codes, contexts, tests, np.zeros((0, 0), np.int16))
    rng = np.random.default_rng(options.seed % 2**64)
    if dim == n_tests:
        columns = np.eye(len(tests), dim, k=-1)
    elif options.projection == "gaussian":
        columns = projection.gaussian_columns(len(tests), dim, rng)
    else:
        longest = sums.pairs_of(pilot)
        hankel = projection.Hankel.of(contexts, context_counts, tests, weights, longest)
        matrix = hankel.matrix()
        if options.dim is None:
            dim = min(_dimension(hankel, matrix, len(pilot.symbols), options), n_tests, room)
        columns = projection.learned_columns(matrix, dim, rng)
    return replace(sums, features=projection.integer_features(tests, weights, columns))


def _dimension(
    hankel: projection.Hankel, matrix: np.ndarray, pilot_events: int, options: BasisOptions
) -> int:
    """Enough columns for the learned ones to hold the log's rank, in whole cache lines.

    Only `--method cpsr` goes beyond DIM: the other models gain nothing from the slower sketch.
    """
    events = max(options.events, pilot_events)
    least, most = LINE if pilot_events >= FEWEST_TO_NARROW else DIM, DIM
    if options.method == "cpsr":
        supported = LINE * round(math.sqrt(events) / ROOT_EVENTS_PER_DIM / LINE)
        most = min(max(supported, DIM), EFFORTS[options.effort].widest_sketch)
    if least == most:
        return most
    rank = projection.expected_rank(matrix, hankel.noise(), events / max(pilot_events, 1))
    return max(LINE * math.ceil(min(rank / projection.LEARNED_SHARE, most) / LINE), least)


def _choose_contexts(text: np.ndarray, codes: Codes) -> tuple[Trie, np.ndarray]:
    """Every single code is one, so that the automaton can always go on."""
    pasts, singles = marked(text[:-1], codes, NO_START), np.arange(codes.n_outcomes)
    return frequent_substrings(pasts, codes.n_outcomes, CONTEXTS, LONGEST_CONTEXT, singles)


def _choose_tests(text: np.ndarray, codes: Codes, options: BasisOptions) -> tuple[Trie, np.ndarray]:
    """Every outcome is one, if that leaves half of the room. If not, only the end must be."""
    most = TESTS
    if options.projection == "none":
        most = min(options.dim or UNPROJECTED_TESTS, TESTS)
    outcomes = np.arange(codes.n_outcomes if codes.has_end else codes.end)
    required = outcomes if len(outcomes) <= most // 2 else outcomes[codes.end :][: most - 1]
    tests, counts = frequent_substrings(
        marked(text[:0:-1], codes, NO_END),
        codes.n_outcomes,
        most - len(required),
        options.max_test_length or LONGEST_TEST,
        required,
    )
    if options.projection == "none" and len(tests) > most:
        logging.getLogger("spectrail").info(
            "--projection none keeps the %d commonest tests; --dim changes how many.", most
        )
    return tests, counts


def marked(text: np.ndarray, codes: Codes, lacks_mark: int) -> np.ndarray:
    """A framed text with each boundary turned into a break, and then the mark if it has one.

    `lacks_mark` is NO_START for a text that runs forwards, and NO_END for one that runs backwards.
    """
    boundaries, result = np.flatnonzero(text >= codes.end), text.astype(np.int32)
    result[boundaries] = np.where((result[boundaries] - codes.end) & lacks_mark, BREAK, codes.end)
    return np.concatenate([np.insert(result, boundaries, BREAK), _padding(codes)])


def _padding(codes: Codes) -> np.ndarray:
    """Made-up short strings, so that a tiny pilot still gives a basis that a larger log can use."""
    symbols = np.arange(codes.other + 1)
    if codes.n_symbols < _ALL_PAIRS_UP_TO:  # each twice, as a substring must repeat to be chosen
        pairs = np.stack(np.meshgrid(symbols, symbols), axis=-1).reshape(-1, 2)
        strings = np.tile(pairs, (2, 1))
    else:
        strings = symbols[:, None]
    broken = np.pad(strings, ((0, 0), (1, 0)), constant_values=BREAK)
    return np.append(broken, BREAK).astype(np.int32)
