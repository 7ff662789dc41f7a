"""Equations 2 to 4 of Hamilton, Fard and Pineau (2013), with no guard.

    c' = C_o c / (c_inf · C_o c)        P(o | c) = c_inf · C_o c

The estimates may be negative, and need not sum to one.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spectrail.jit import REORDER, Arrays, kernel
from spectrail.records import stored_as
from spectrail.solver.predict.members.chains import DenseChain
from spectrail.solver.predict.members.member import Answer, Query, Walk

LEAST_CHANCE = 1e-12  # scores need a logarithm, so there an estimate is raised to this
SMALLEST_UPDATE = 1e-12  # times the state's size; below it, equation 2 divides by zero


@stored_as("c0 c_star c_inf c_end C")
@dataclass(frozen=True)
class PaperFilter:
    c0: np.ndarray  # (k,)
    c_star: np.ndarray  # (k,): the mean state, for a start that was not seen
    c_inf: np.ndarray  # (k,)
    c_end: np.ndarray  # (k,): reads the chance that the episode ends
    C: np.ndarray  # (V + 1, k, k)

    @property
    def n_symbols(self) -> int:
        return len(self.C) - 1

    @property
    def size(self) -> int:
        return len(self.c0)

    @cached_property
    def readout(self) -> np.ndarray:
        return np.vstack([self.c_inf @ self.C, self.c_end])

    def start(self, started: bool = True) -> np.ndarray:
        return self.c0 if started else self.c_star

    def scan(self, walk: Walk, column: int, query: Query, answer: Answer) -> None:
        _scan(*walk, column, *query[:3], *answer, *self._tables)
        np.clip(answer.asked, LEAST_CHANCE, 1 - LEAST_CHANCE, out=answer.asked)

    def in_single_precision(self) -> "PaperFilter":
        return self

    def chain(self, allowed: np.ndarray) -> DenseChain:
        return DenseChain(self.C.sum(axis=0, where=allowed[:, None, None]).T, self.readout)

    def mass(self, state: np.ndarray) -> np.ndarray:
        return state

    def expected(self, states: np.ndarray, column: int, values: np.ndarray) -> np.ndarray:
        return states[:, column : column + self.size] @ values

    def vectors(self, states: np.ndarray) -> np.ndarray:
        return states

    def parameters(self) -> dict[str, np.ndarray]:
        arrays = {name: getattr(self, name).copy() for name in ("c0", "c_inf", "c_end", "C")}
        return {**arrays, "codes": np.arange(len(self.C))}

    @cached_property
    def _tables(self) -> Arrays:
        return tuple(np.array(each, order="C") for each in (self.C, self.readout, self.c_star))


@kernel(fastmath=REORDER)
def _dot(left: np.ndarray, right: np.ndarray) -> float:
    total = 0.0
    for index in range(len(left)):
        total += left[index] * right[index]
    return total


@kernel()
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
    operators: np.ndarray,
    readout: np.ndarray,
    c_star: np.ndarray,
) -> None:
    size, moved, row = len(c_star), np.zeros(len(c_star)), 0
    for episode in range(len(offsets) - 1):
        state, stop = states[episode, column : column + size], offsets[episode + 1]
        for event in range(offsets[episode], stop + 1):
            for i in range(size if len(trail) else 0):
                trail[event + episode, column + i] = state[i]
            if event - offsets[episode] >= shared[episode]:
                for each in range(len(widths)):
                    of_asked[row, each] = 0
                    for code in range(asked[row, each], asked[row, each] + widths[each]):
                        of_asked[row, each] += _dot(readout[code], state)
                for each in range(len(named)):
                    of_named[row, each] += weights[row] * _dot(readout[named[each]], state)
                row += 1
            if event < stop:
                total = _dot(readout[symbols[event]], state)
                for i in range(size):
                    moved[i] = _dot(operators[symbols[event], i], state)
                is_defined = abs(total) > SMALLEST_UPDATE * np.sqrt(_dot(moved, moved))
                for i in range(size):
                    state[i] = moved[i] / total if is_defined else c_star[i]
