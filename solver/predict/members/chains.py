"""Linear systems that carry probability mass forward, or values backward, one event at a time.

With A the sum of the operators of the allowed symbols, the mass T steps on is m Aᵀ, and all
visits to come are m (I - A)⁻¹.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

FOR_EVER = 1 << 40  # steps; beyond this, squaring a matrix would amplify its rounding errors
LONGEST_WALK = 3000  # steps taken one by one; after them the mass is taken to decay evenly
SETTLED = 1e-9  # of the mass: a change that no printed figure shows


class Chain(Protocol):
    def emitted(self, mass: np.ndarray) -> np.ndarray:
        """The (V + 2,) mass that leaves by each outcome at the next step."""

    def walk(self, mass: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """The sum of the masses before each of so many steps, and the mass after the last."""

    def gained(self, gains: np.ndarray) -> np.ndarray:
        """For each state, the expected gain of its next outcome, from (V + 2,) gains."""

    def back(self, values: np.ndarray) -> np.ndarray:
        """For each state, the expected value of the state after one allowed symbol: A v."""

    def values(self, gains: np.ndarray, steps: int | None) -> np.ndarray:
        """For each state, the sum of the gains of its next so many outcomes, or of all."""


@dataclass(frozen=True)
class DenseChain:
    matrix: np.ndarray  # (k, k), acting on a row vector
    readout: np.ndarray  # (V + 2, k)

    def emitted(self, mass: np.ndarray) -> np.ndarray:
        return self.readout @ mass

    def gained(self, gains: np.ndarray) -> np.ndarray:
        return gains @ self.readout

    def back(self, values: np.ndarray) -> np.ndarray:
        return self.matrix @ values

    def walk(self, mass: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
        total = np.zeros(len(mass))
        if steps <= len(mass):  # then squaring the matrix costs more than it saves
            for _ in range(steps):
                total, mass = total + mass, mass @ self.matrix
            return total, mass
        power, powers = self.matrix, np.eye(len(mass))  # Aⁿ, and I + A + ... + Aⁿ⁻¹
        steps = min(steps, FOR_EVER)
        while steps and np.abs(power).max() > SETTLED**2:
            if steps & 1:
                total, mass = total + mass @ powers, mass @ power
            steps >>= 1
            if steps:
                powers, power = powers + powers @ power, power @ power
        # If steps remain, nothing is left of the mass after them.
        return (total + mass @ powers, 0 * mass) if steps else (total, mass)

    def values(self, gains: np.ndarray, steps: int | None) -> np.ndarray:
        backward = DenseChain(self.matrix.T, self.readout)
        return backward.walk(self.gained(gains), FOR_EVER if steps is None else steps)[0]


@dataclass(frozen=True)
class SparseChain:
    """A chain with too many states for its matrix to be written down."""

    flow: Callable[[np.ndarray], np.ndarray]  # mass to the mass that arrives in each state
    pull: Callable[[np.ndarray], np.ndarray]  # its transpose
    arrival: np.ndarray  # int (states,): the outcome that leads into each state
    allowed: np.ndarray  # bool (states,): whether mass goes on from there
    n_outcomes: int

    def emitted(self, mass: np.ndarray) -> np.ndarray:
        return np.bincount(self.arrival, self.flow(mass))[: self.n_outcomes]

    def gained(self, gains: np.ndarray) -> np.ndarray:
        return self.pull(np.append(gains, 0)[self.arrival])

    def back(self, values: np.ndarray) -> np.ndarray:
        return self.pull(values * self.allowed)

    def walk(self, mass: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
        total, decay = np.zeros(len(mass)), 0.0
        for _ in range(LONGEST_WALK):
            before = mass.sum()
            if not steps or before < SETTLED / 1000:
                return total, mass * (not steps)
            total += mass
            earlier, mass, steps = mass, self.flow(mass) * self.allowed, steps - 1
            decay = min(mass.sum() / before, 1.0)
            if np.abs(mass - decay * earlier).sum() < SETTLED * before:
                break
        left = decay ** min(steps, FOR_EVER)
        return total + mass * (steps if decay == 1 else (1 - left) / (1 - decay)), mass * left

    def values(self, gains: np.ndarray, steps: int | None) -> np.ndarray:
        from scipy.sparse.linalg import LinearOperator, gmres

        first = self.gained(gains)
        if steps is None:  # a Krylov solver needs far fewer products than a walk
            system = LinearOperator((len(first),) * 2, lambda v: v - self.back(v), dtype=float)
            values, unfinished = gmres(system, first, rtol=SETTLED, restart=60, maxiter=5)
            if not unfinished:
                return values
        backward = replace(self, flow=self.back, allowed=np.ones(1, bool))
        return backward.walk(first, FOR_EVER if steps is None else steps)[0]
