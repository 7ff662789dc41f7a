"""The paper's equations 2 to 4, unguarded: estimates may be negative and need not sum to one."""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from spectrail.errors import InputError
from spectrail.records import from_stored, stored_as, to_stored
from spectrail.solver.core.contracts import Packed
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.predict.members.markov import Markov
from spectrail.solver.predict.members.member import Component, Trail
from spectrail.solver.predict.old.chains import DenseChain
from spectrail.solver.predict.old.outcome import LinearOutcome
from spectrail.solver.predict.old.predictor import SequencePredictor
from spectrail.solver.predict.old.worths import Goal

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
    def size(self) -> int:
        return len(self.c0)

    @cached_property
    def readout(self) -> np.ndarray:
        return np.vstack([self.c_inf @ self.C, self.c_end])

    def start(self, started: bool = True) -> np.ndarray:
        return self.c0 if started else self.c_star

    def advance(self, state: np.ndarray, code: int) -> np.ndarray:
        moved, total = self.C[code].dot(state), self.readout[code].dot(state)
        is_defined = abs(total) > SMALLEST_UPDATE * np.sqrt(moved.dot(moved))
        return moved / total if is_defined else self.c_star

    def distribution(self, state: np.ndarray) -> np.ndarray:
        return self.readout.dot(state)

    def distributions(self, states: np.ndarray) -> np.ndarray:
        return states @ self.readout.T

    def scan(
        self, episodes: Episodes, states: np.ndarray, stride: int = 0, trail: Trail = None
    ) -> np.ndarray:
        from spectrail.solver.predict.old.paper_kernels import filter_episodes
        from spectrail.solver.predict.old.scan import block_sums, run_scan

        model = (self.C, self.readout, self.c_star, block_sums(self.readout[:-1], stride))
        chances = run_scan(filter_episodes, episodes, states, stride, trail, model, SMALLEST_UPDATE)
        chances[:2] = np.clip(chances[:2], LEAST_CHANCE, 1)
        chances[2:] = np.clip(chances[2:], 0, 1 - LEAST_CHANCE)
        return chances

    def chain(self, allowed: np.ndarray) -> DenseChain:
        return DenseChain(self.C.sum(axis=0, where=allowed[:, None, None]).T, self.readout)

    def valued(self, states: np.ndarray, values: np.ndarray) -> np.ndarray:
        return states @ values


class PaperPredictor(SequencePredictor):
    """One `PaperFilter`, whose far future follows from its operators alone."""

    @classmethod
    def of(
        cls, model: PaperFilter, open_ends: bool, baseline: Markov, values: np.ndarray
    ) -> "PaperPredictor":
        component = cast(Component, model)  # it lacks only what a blend needs
        return cls("paper", open_ends, (component,), np.ones(1), baseline, values)

    @property
    def filter(self) -> PaperFilter:
        return cast(PaperFilter, self.components[0])

    def ahead(self, state: np.ndarray, steps: int) -> np.ndarray:
        chain = self.filter.chain(self._all_but())
        before, mass = _walk(chain, state, int(steps) - 1)
        return np.append(chain.emitted(mass)[:-1], chain.emitted(before + mass)[-1])

    def reach(self, state: np.ndarray, codes: np.ndarray, within: int | None = None) -> float:
        return float(self._emitted(state, self._all_but(codes), within)[codes].sum())

    def expected_steps(self, state: np.ndarray) -> float:
        return float(self._emitted(state, self._all_but(), None)[:-1].sum())

    def outcome(self, codes: np.ndarray | None, within: int | None = None) -> LinearOutcome:
        goal = Goal.of(self.n_symbols, codes, within)
        chain = self.filter.chain(goal.allowed)
        backward, steps = DenseChain(chain.matrix.T, chain.readout), within or 1 << 40
        values, _ = _walk(backward, goal.gains @ chain.readout, steps)
        return LinearOutcome(self.filter, slice(None), values)

    def cpsr_state(self, state: np.ndarray) -> np.ndarray:
        return state

    def parameters(self) -> dict[str, np.ndarray]:
        arrays = {name: getattr(self.filter, name).copy() for name in ("c0", "c_inf", "c_end", "C")}
        return {**arrays, "codes": np.arange(len(self.filter.C))}

    def pack(self) -> Packed:
        arrays = {"singular_values": self.singular_values}
        arrays |= to_stored(self.filter, "paper_") | to_stored(self.baseline, "baseline_")
        return Packed({"kind": "paper", "open_ends": self.open_ends}, arrays)

    @classmethod
    def unpack(cls, packed: Packed) -> "PaperPredictor":
        arrays = packed.arrays
        model = from_stored(PaperFilter, arrays, "paper_")
        baseline = from_stored(Markov, arrays, "baseline_")
        return cls.of(model, packed.meta["open_ends"], baseline, arrays["singular_values"])

    def _all_but(self, codes: np.ndarray | None = None) -> np.ndarray:
        return ~np.isin(np.arange(len(self.filter.C)), [] if codes is None else codes)

    def _emitted(self, state: np.ndarray, allowed: np.ndarray, steps: int | None) -> np.ndarray:
        chain = self.filter.chain(allowed)
        return chain.emitted(_walk(chain, state, 1 << 40 if steps is None else int(steps))[0])


def _walk(chain: DenseChain, state: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
    with np.errstate(over="ignore", invalid="ignore"):
        before, mass = chain.walk(state, steps)
    if not np.isfinite([before, mass]).all():
        raise InputError(
            "The raw estimates of --method paper grow without bound that far ahead. Look fewer "
            "steps ahead, or build with another method."
        )
    return before, mass
