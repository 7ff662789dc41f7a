"""The basis of Hamilton, Fard and Pineau (2013): every test up to a length, and every h·o."""

import logging
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from spectrail.errors import InputError
from spectrail.jit import kernel
from spectrail.records import from_stored, to_stored
from spectrail.solver.core.codes import Codes
from spectrail.solver.core.contracts import BasisOptions, Packed
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.statistic import Sketch
from spectrail.solver.statistics.contexts.choose import (
    LONGEST_CONTEXT,
    TABLE_BYTES,
    check_options,
    marked,
)
from spectrail.solver.statistics.sparse import GOLDEN_RATIO, mix
from spectrail.solver.strings.automaton import NO_END, NO_START, Automaton, frame
from spectrail.solver.strings.substrings import frequent_substrings
from spectrail.solver.strings.trie import Trie

DIM = 30  # small, since each history has a row of so many sums for every symbol
TEST_LENGTH = 4  # each symbol of a test costs a column of Φ at every position
HISTORIES = 500  # or twice the dimension if that is more; fewer if the sketch would not fit
# Entries of Φ stay within ±211, and a future begins with at most 1,000 tests. So a position adds
# less than 2^18 to a cell, and int64 holds 3 * 10^13 positions.
DEVIATION = 64
QUANTILES = 1024  # so that 64 random bits make six entries of Φ


@dataclass(frozen=True, eq=False)
class PaperSums:
    """The indicative events divide the pasts by the longest of `histories` that they end with.

    In the sketch, row h of "histories" is the count of h, the ends after h, then ΦP_{T,h}, and
    "successors"[h, o] is ΦP_{T,o,h}. A position whose tests run past a cut is left out.
    """

    codes: Codes
    test_length: int
    dim: int  # of the model
    histories: Trie  # code V + 1 is the start mark
    tests: Trie | None  # the uncompressed tests, each reversed; None under a Gaussian Φ
    salt: np.ndarray  # uint64 (1,); a test's hash begins with it
    quantiles: np.ndarray  # int16 (QUANTILES,); a test's hash picks its column of Φ from these

    name = "paper"
    columns = frozenset[str]()

    methods = ("paper",)

    @property
    def n_symbols(self) -> int:
        return self.codes.n_symbols

    @property
    def open_ends(self) -> bool:
        return not self.codes.has_end

    @property
    def radius(self) -> int:
        return self.histories.depth + self.test_length + 1

    @property
    def start_history(self) -> int:
        return self.histories.levels[0].stop - 1  # the mark is the highest single code

    def empty_sketch(self) -> Sketch:
        return {name: np.zeros(shape, np.int64) for name, shape in self._shapes.items()}

    def add(self, sketch: Sketch, batch: Episodes, sign: int = 1) -> None:
        if any(sketch[name].shape != shape for name, shape in self._shapes.items()):
            raise ValueError("The sketch was made under another basis")
        ended = batch.ended & self.codes.has_end
        text = frame(batch, self.codes)
        stops = batch.position_offsets[1:] - 1
        ahead = np.repeat(stops, batch.lengths + 1) - np.arange(len(text) - 1)
        counted = np.repeat(ended, batch.lengths + 1) | (ahead > self.test_length)
        pasts = self._forwards.match(text)
        table, successors = sketch["histories"], sketch["successors"]
        table[:, 0] += sign * np.bincount(pasts[counted], minlength=len(table))
        table[:, 1] += sign * np.bincount(pasts[stops[ended]], minlength=len(table))
        if self.tests is None:
            add_projected(
                table,
                successors,
                text,
                pasts,
                counted,
                self.test_length,
                self.salt[0],
                sign * self.quantiles.astype(np.int64),
            )
            return
        tests = self._backwards.match(text)
        here, moves = np.flatnonzero(counted), np.flatnonzero(counted & (ahead > 0))
        self._count(table[:, 2:], [pasts[here]], tests[here], sign)
        self._count(successors, [pasts[moves], text[moves + 1]], tests[moves + 1], sign)

    def pack(self) -> Packed:
        meta = {"test_length": self.test_length, "dim": self.dim}
        arrays = {"salt": self.salt, "quantiles": self.quantiles}
        arrays |= to_stored(self.histories, "history_")
        if self.tests is not None:
            arrays |= to_stored(self.tests, "test_")
        return Packed(meta, arrays)

    @classmethod
    def unpack(cls, packed: Packed, codes: Codes) -> "PaperSums":
        meta, arrays = packed.meta, packed.arrays
        return cls(
            codes,
            meta["test_length"],
            meta["dim"],
            from_stored(Trie, arrays, "history_"),
            from_stored(Trie, arrays, "test_") if "test_last" in arrays else None,
            arrays["salt"],
            arrays["quantiles"],
        )

    def _count(
        self, table: np.ndarray, cells: list[np.ndarray], tests: np.ndarray, sign: int
    ) -> None:
        """In each cell, count the longest test and all the tests that it begins with."""
        assert self.tests is not None
        while tests.any():
            cells, tests = [index[tests > 0] for index in cells], tests[tests > 0]
            np.add.at(table, (*cells, tests - 1), sign)
            tests = self.tests.suffix[tests]

    @property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        rows, columns = len(self.histories), self.dim if self.tests is None else len(self.tests) - 1
        return {
            "histories": (rows, 2 + columns),
            "successors": (rows, self.codes.other + 1, columns),
        }

    @cached_property
    def _forwards(self) -> Automaton:
        return Automaton(self.histories, self.codes, backwards=False)

    @cached_property
    def _backwards(self) -> Automaton:
        assert self.tests is not None
        return Automaton(self.tests, self.codes, backwards=True)


def choose_paper_sums(pilot: Episodes, codes: Codes, options: BasisOptions) -> PaperSums:
    check_options(options, codes)
    text = frame(pilot, codes)
    dim, length = options.dim or DIM, options.max_test_length or TEST_LENGTH
    cells = TABLE_BYTES // (8 * codes.n_outcomes)  # histories times columns
    fewest, wanted = max(dim, 3), max(HISTORIES, 2 * dim)  # histories
    tests, columns = None, dim
    if options.projection == "none":
        # Unless a length is asked for, tests are shortened before histories are given up.
        shorter = [] if options.max_test_length else range(length, 1, -1)
        tries = [(size, cells // wanted - 2) for size in shorter]
        tries.append((options.max_test_length or 1, cells // fewest - 2))
        tests, length = _every_test(text, codes, tries)
        columns = len(tests) - 1
    rows = min(wanted, cells // (columns + 2))
    if rows < fewest:
        raise InputError(
            f"--method paper keeps {columns:,} sums for each history and each of "
            f"{codes.n_symbols:,} symbols, so {fewest:,} histories would pass the limit of "
            f"{TABLE_BYTES >> 20} MiB. Lower --dim or --max-symbols."
        )
    histories, _ = frequent_substrings(
        marked(text[:-1], codes, NO_START),
        codes.n_outcomes,
        rows - 2,
        LONGEST_CONTEXT,
        required=np.array([codes.end]),
    )
    logging.getLogger("spectrail").info(
        "The paper's basis has %d histories and %s tests up to length %d.",
        len(histories),
        "a Gaussian projection of all" if tests is None else f"{columns:,}",
        length,
    )
    normal = NormalDist(0, DEVIATION)
    quantiles = [round(normal.inv_cdf((rank + 0.5) / QUANTILES)) for rank in range(QUANTILES)]
    return PaperSums(
        codes,
        length,
        dim,
        histories,
        tests,
        np.array([options.seed % 2**64], np.uint64),
        np.array(quantiles, np.int16),
    )


def _every_test(text: np.ndarray, codes: Codes, tries: list[tuple[int, int]]) -> tuple[Trie, int]:
    """All the pilot's tests up to a length, for the first (length, room) that holds them."""
    futures = marked(text[:0:-1], codes, NO_END)
    for length, room in tries:
        tests, _ = frequent_substrings(
            futures, codes.n_outcomes, max(room, 0) + 1, length, np.zeros(0, int), least_count=1
        )
        if len(tests) - 1 <= room:
            return tests, length
    raise InputError(
        f"--projection none keeps every test, and more than {max(room, 0):,} tests up to length "
        f"{length} would pass the sketch's limit of {TABLE_BYTES >> 20} MiB. Lower "
        "--max-test-length, --dim or --max-symbols, or use --projection gaussian."
    )


@kernel()
def add_projected(
    histories: np.ndarray,
    successors: np.ndarray,
    text: np.ndarray,
    pasts: np.ndarray,
    counted: np.ndarray,
    test_length: int,
    salt: np.uint64,
    quantiles: np.ndarray,
) -> None:
    """Step 2 of the algorithm. Each test's column of Φ is made from its hash when it is met."""
    _, end, dim = successors.shape
    feature = np.zeros(dim + 5, np.int64)
    for position in range(len(pasts)):
        is_successor = text[position] < end and counted[position - 1]
        if not (counted[position] or is_successor):
            continue
        test = mix(salt + GOLDEN_RATIO)
        for at in range(position + 1, position + 1 + test_length):
            test = mix(test + GOLDEN_RATIO + np.uint64(min(text[at], end)))
            for column in range(0, dim, 6):
                bits = mix(test + GOLDEN_RATIO * np.uint64(column + 2))
                for part in range(6):
                    rank = bits >> np.uint64(10 * part) & np.uint64(QUANTILES - 1)
                    feature[np.uint64(column + part)] += quantiles[rank]
            if text[at] >= end:
                break
        if counted[position]:
            for column in range(dim):
                histories[pasts[position], column + 2] += feature[column]
        if is_successor:
            for column in range(dim):
                successors[pasts[position - 1], text[position], column] += feature[column]
        for column in range(len(feature)):
            feature[column] = 0
