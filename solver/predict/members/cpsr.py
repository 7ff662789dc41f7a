"""The compressed predictive state representation, with a filter that survives sampling noise."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spectrail.records import stored_as
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.predict.members.member import Trail
from spectrail.solver.predict.old.chains import DenseChain
from spectrail.solver.strings.matcher import Matcher

NEGATIVE_PULL = 4.0  # extra shrinkage for each unit of negative predicted mass
SMALLEST_UPDATE = 1e-9  # a normaliser below this is noise, so the filter resets
LARGEST_STATE = 1e6  # true states are of order one, so beyond this the filter has diverged


@stored_as("prefix last suffix anchors c0 c_inf C codes readout unigram guards")
@dataclass(frozen=True)
class Cpsr:
    """Its state is the node of the longest context, then the k numbers of the CPSR state.

    Only the M commonest symbols have operators. The others share one outcome, and reset the state.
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
    def size(self) -> int:
        return 1 + len(self.c0)

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.prefix, self.last, self.suffix)

    @cached_property
    def _outcome(self) -> np.ndarray:
        """The row of `readout` for each code and for the end."""
        outcome = np.full(len(self.unigram), len(self.codes), np.int32)
        outcome[self.codes] = np.arange(len(self.codes))
        outcome[-1] += 1
        return outcome

    @cached_property
    def _part(self) -> np.ndarray:
        """Each code's part of its outcome."""
        totals = np.bincount(self._outcome, self.unigram)[self._outcome]
        return self.unigram / np.maximum(totals, 1e-300)

    @cached_property
    def _floor(self) -> np.ndarray:
        return self.guards[1] * np.bincount(self._outcome, self.unigram)

    def start(self, started: bool = True) -> np.ndarray:
        node = self.matcher.start(started)
        return np.append(node, self.c0 if started else self.anchors[node].astype(float))

    def advance(self, state: np.ndarray, code: int) -> np.ndarray:
        node = self.matcher.step(int(state[0]), code)
        outcome, anchor, result = self._outcome[code], self.anchors[node], np.empty(len(state))
        result[0], result[1:] = node, anchor
        if outcome < len(self.codes):
            moved = self.C[outcome].dot(state[1:])
            total = float(moved.dot(self.c_inf))
            if total > SMALLEST_UPDATE and moved.dot(moved) < (LARGEST_STATE * total) ** 2:
                # The rows of `readout` sum to `c_inf`, so sizes beyond the total are negative.
                negative = max(sum(map(abs, self.readout.dot(moved).tolist())) / total - 1, 0) / 2
                pull = min(float(self.guards[0]) + NEGATIVE_PULL * negative, 1.0)
                mixed = result[1:]
                mixed *= pull
                mixed += moved * ((1 - pull) / total)
        return result

    def distribution(self, state: np.ndarray) -> np.ndarray:
        chances = np.maximum(self.readout.dot(state[1:]), 0) + self._floor
        return chances[self._outcome] * self._part / chances.sum()

    def distributions(self, states: np.ndarray) -> np.ndarray:
        chances = np.maximum(states[:, 1:] @ self.readout.T, 0) + self._floor
        return chances[:, self._outcome] * self._part / chances.sum(axis=1, keepdims=True)

    def vectors(self, states: np.ndarray) -> np.ndarray:
        return states[:, 1:]

    def branch(self, states: np.ndarray, weights: np.ndarray) -> np.ndarray:
        # A symbol that is merely at the floor has no operator worth following.
        raw = states[:, 1:] @ self.readout[: len(self.codes)].T
        followed = np.where(raw > self._floor[: len(self.codes)], weights[:, self.codes], 0)
        leaving = (followed / np.maximum(raw, SMALLEST_UPDATE)).T @ states[:, 1:]
        resetting = weights.sum(axis=0)
        resetting[self.codes] -= followed.sum(axis=0)
        return np.einsum("mij,mj->i", self.C, leaving) + resetting @ self._after_symbols

    def chain(self, allowed: np.ndarray) -> DenseChain:
        readout = self.readout[self._outcome] * self._part[:, None]
        resetting = allowed & (self._outcome[:-1] == len(self.codes))
        matrix = self.C[allowed[self.codes]].sum(axis=0).T
        matrix = matrix + readout[:-1][resetting].T @ self._after_symbols[resetting]
        # Sampling noise can leave the operators with a mode that grows without bound.
        return DenseChain(matrix / max(np.abs(np.linalg.eigvals(matrix)).max(), 1.0), readout)

    def onward_table(self, values: np.ndarray) -> np.ndarray:
        """(rows, k + 1, V + 1): what each operator reads, then the value if the state is reset."""
        table = np.zeros((len(values), self.size, len(self.unigram) - 1))
        table[:, :-1, self.codes] = np.einsum("ri,mij->rjm", values, self.C)
        table[:, -1] = values @ self._after_symbols.T
        return table

    def onward(self, states: np.ndarray, table: np.ndarray, chances: np.ndarray) -> np.ndarray:
        raw = np.zeros((len(states), table.shape[2]))
        raw[:, self.codes] = states[:, 1:] @ self.readout[: len(self.codes)].T
        followed = states[:, 1:] @ table[:, :-1] / np.maximum(raw, SMALLEST_UPDATE)
        floor = np.maximum(self._floor[self._outcome[:-1]], SMALLEST_UPDATE)
        return np.where(raw > floor, followed, table[:, -1:])

    @property
    def _after_symbols(self) -> np.ndarray:
        return self.anchors[1 : len(self.unigram)].astype(float)

    def parameters(self) -> dict[str, np.ndarray]:
        named = {"c0": self.c0, "c_inf": self.c_inf, "c_end": self.readout[-1], "C": self.C}
        return {name: array.copy() for name, array in {**named, "codes": self.codes}.items()}

    def scan(
        self, episodes: Episodes, states: np.ndarray, stride: int = 0, trail: Trail = None
    ) -> np.ndarray:
        from spectrail.solver.predict.old.scan import run_scan, scan_cpsr

        blocks = np.zeros((len(self.unigram) // stride + 1 if stride else 0, len(self.readout)))
        if stride:
            block = np.arange(len(self.unigram) - 1) // stride
            np.add.at(blocks, (block, self._outcome[:-1]), self._part[:-1])
        linear = (self.C.transpose(0, 2, 1).ravel(), self.c_inf, self.readout.T.ravel())
        guards = np.array([self.guards[0], NEGATIVE_PULL, SMALLEST_UPDATE, LARGEST_STATE])
        model = (self.anchors, *linear, self._floor, self._outcome, self._part, blocks, guards)
        return run_scan(scan_cpsr, episodes, states, stride, trail, self.matcher.links, model)
