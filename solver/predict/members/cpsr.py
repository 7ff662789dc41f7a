"""The compressed predictive state representation, with a filter that survives sampling noise.

Hamilton, Fard and Pineau (2013) give the update, c' = C_o c / (c_inf · C_o c). With sampled moments
it can predict negative mass and diverge, so three guards are added:

1. A prediction is clipped at zero, given a share of the unigram, and normalised.
2. The state is pulled toward its *anchor*, the mean state of the current context, and the harder
   the more negative mass it predicts.
3. If the normaliser is not positive, the state resets to the anchor.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from spectrail.jit import REORDER, Arrays, kernel
from spectrail.records import stored_as
from spectrail.solver.core.vectors import VECTOR
from spectrail.solver.predict.members.member import Answer, Query, Walk
from spectrail.solver.predict.members.refined import times_matrix
from spectrail.solver.strings.matcher import ROOT, Matcher, longest_match

NEGATIVE_PULL = 4.0  # for each unit of negative mass, so that a quarter of it resets the state
SMALLEST_UPDATE = 1e-9  # a normaliser below this is noise, so the filter resets
LARGEST_STATE = 1e6  # true states are of order one, so beyond this the filter has diverged


@stored_as("prefix last suffix anchors c0 c_inf C codes readout unigram guards")
@dataclass(frozen=True)
class Cpsr:
    """Its state is the node of the longest context, then the k numbers of the CPSR state.

    Only the M commonest symbols have operators. The others share one row of `readout`, and reset
    the state.
    """

    prefix: np.ndarray  # these three are the Matcher of contexts
    last: np.ndarray
    suffix: np.ndarray
    anchors: np.ndarray  # float32 (nodes, k): each context's mean state
    c0: np.ndarray  # (k,)
    c_inf: np.ndarray  # (k,)
    C: np.ndarray  # (M, k, k): the state after codes[m] is proportional to C[m] @ state
    codes: np.ndarray  # int32 (M,), increasing
    readout: np.ndarray  # (M + 2, k): the chances of those symbols, of the rest and of the end
    unigram: np.ndarray  # (V + 2,)
    guards: np.ndarray  # (2,): the pull toward the anchor, and the unigram's share of a prediction

    @property
    def n_symbols(self) -> int:
        return len(self.unigram) - 2

    @property
    def size(self) -> int:
        return 1 + len(self.c0)

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.prefix, self.last, self.suffix)

    def start(self, started: bool = True) -> np.ndarray:
        node = self.matcher.start(started)
        return np.append(node, self.c0 if started else self.anchors[node].astype(float))

    def scan(self, walk: Walk, column: int, query: Query, answer: Answer) -> None:
        _scan(*walk, column, *query[:3], *answer, *self._tables)

    def in_single_precision(self) -> "Cpsr":
        return self

    def last_codes(self, states: np.ndarray, column: int) -> np.ndarray:
        """The code that each past ends with; -1 where it is not known."""
        nodes = states[:, column].astype(np.intp)
        return np.where(nodes == ROOT, -1, self.last[nodes])

    def vectors(self, states: np.ndarray) -> np.ndarray:
        return states[:, 1:]

    def parameters(self) -> dict[str, np.ndarray]:
        named = {"c0": self.c0, "c_inf": self.c_inf, "c_end": self.readout[-1], "C": self.C}
        return {name: array.copy() for name, array in {**named, "codes": self.codes}.items()}

    @cached_property
    def _tables(self) -> tuple[Any, ...]:
        row_of = np.full(len(self.unigram), len(self.codes), np.int32)  # in `readout`, by outcome
        row_of[self.codes] = np.arange(len(self.codes))
        row_of[-1] += 1
        by_row = np.bincount(row_of, self.unigram)
        part = self.unigram / np.maximum(by_row[row_of], 1e-300)  # of its row's chance
        # Transposed and flat, to act on a row vector.
        operators, readout = (
            np.append(each, np.zeros(VECTOR))
            for each in (self.C.transpose(0, 2, 1), self.readout.T)
        )
        linear: Arrays = np.array(self.anchors, order="C"), operators, np.array(self.c_inf), readout
        pull, floor = self.guards.tolist()
        return *self.matcher.links, *linear, floor * by_row, row_of, part, pull


@kernel(fastmath=REORDER)
def _scan(
    symbols: np.ndarray,
    offsets: np.ndarray,
    states: np.ndarray,
    trail: np.ndarray,
    shared: np.ndarray,
    column: int,
    asked: np.ndarray,
    widths: np.ndarray,
    named: np.ndarray,
    of_asked: np.ndarray,
    of_named: np.ndarray,
    weights: np.ndarray,
    first: np.ndarray,
    last: np.ndarray,
    suffix: np.ndarray,
    anchors: np.ndarray,
    operators: np.ndarray,
    c_inf: np.ndarray,
    readout: np.ndarray,
    floor: np.ndarray,
    row_of: np.ndarray,
    part: np.ndarray,
    usual_pull: float,
) -> None:
    rank, n_rows, row = len(c_inf), len(floor), 0
    state, moved, chances = np.empty(rank), np.empty(rank + VECTOR), np.empty(n_rows + VECTOR)
    for episode in range(len(offsets) - 1):
        node, stop = np.int64(states[episode, column]), offsets[episode + 1]
        for i in range(rank):
            state[i] = states[episode, column + 1 + i]
        for event in range(offsets[episode], stop + 1):
            if len(trail):
                trail[event + episode, column] = node
                for i in range(rank):
                    trail[event + episode, column + 1 + i] = state[i]
            if len(widths) + len(named) and event - offsets[episode] >= shared[episode]:
                times_matrix(state, rank, readout, 0, n_rows, chances)
                total = 0.0
                for m in range(n_rows):
                    chances[m] = max(chances[m], 0.0) + floor[m]
                    total += chances[m]
                for each in range(len(widths)):
                    of_asked[row, each] = 0
                    for code in range(asked[row, each], asked[row, each] + widths[each]):
                        of_asked[row, each] += chances[row_of[code]] * part[code] / total
                for each in range(len(named)):
                    code = named[each]
                    of_named[row, each] += weights[row] / total * chances[row_of[code]] * part[code]
                row += 1
            if event == stop:
                break
            symbol = np.int64(min(symbols[event], len(part) - 2))  # it may know only the commonest
            node, pull, keep = longest_match(first, last, suffix, node, symbol), 1.0, 0.0
            if row_of[symbol] < n_rows - 2:  # it has an operator
                times_matrix(state, rank, operators, row_of[symbol] * rank * rank, rank, moved)
                total, square = 0.0, 0.0
                for i in range(rank):
                    total += moved[i] * c_inf[i]
                    square += moved[i] * moved[i]
                if total > SMALLEST_UPDATE and square < (LARGEST_STATE * total) ** 2:
                    times_matrix(moved, rank, readout, 0, n_rows, chances)
                    negative = 0.0
                    for m in range(n_rows):
                        negative -= min(chances[m], 0.0)
                    pull = min(usual_pull + NEGATIVE_PULL * negative / total, 1.0)
                    keep = (1 - pull) / total
            for i in range(rank):
                state[i] = pull * anchors[node, i] + (keep * moved[i] if keep else 0.0)
        states[episode, column] = node
        for i in range(rank):
            states[episode, column + 1 + i] = state[i]
