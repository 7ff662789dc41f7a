"""Linear systems that carry probability mass forward, one event at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

LONGEST_WALK = 3000  # steps taken one by one; after them the mass is taken to decay evenly
SETTLED = 1e-9

Horizons = list[int | None]  # numbers of steps; None is for ever


class Chain(Protocol):
    def step(self, mass: np.ndarray) -> np.ndarray: ...

    def emitted(self, mass: np.ndarray) -> np.ndarray:
        """The (V + 2,) mass that leaves by each outcome at the next step."""

    def walk(self, mass: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """The sum of the masses before each of so many steps, and the mass after the last."""

    def visits(self, mass: np.ndarray) -> np.ndarray:
        """That sum over all steps to come."""

    def values(self, gains: np.ndarray, horizons: Horizons, settled: float) -> np.ndarray:
        """For each horizon and state, the sum of the (V + 2,) gains of the outcomes to come."""


@dataclass(frozen=True)
class DenseChain:
    matrix: np.ndarray  # (k, k), acting on a row vector
    readout: np.ndarray  # (V + 2, k)

    def step(self, mass: np.ndarray) -> np.ndarray:
        return mass @ self.matrix

    def emitted(self, mass: np.ndarray) -> np.ndarray:
        return self.readout @ mass

    def walk(self, mass: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
        total = np.zeros(len(mass))
        if steps <= len(mass):  # then squaring the matrix costs more than it saves
            for _ in range(steps):
                total, mass = total + mass, mass @ self.matrix
            return total, mass
        power, powers = self.matrix, np.eye(len(mass))
        steps = min(steps, 1 << 40)  # beyond this, squaring would amplify rounding errors
        while steps and np.abs(power).max() > SETTLED**2:
            if steps & 1:
                total, mass = total + mass @ powers, mass @ power
            steps >>= 1
            if steps:
                powers, power = powers + powers @ power, power @ power
        # If steps remain, nothing is left of the mass after them.
        return (total + mass @ powers, 0 * mass) if steps else (total, mass)

    def visits(self, mass: np.ndarray) -> np.ndarray:
        # The extra leak keeps the system solvable if some mass can never end.
        return np.linalg.solve((1 + 1e-14) * np.eye(len(mass)) - self.matrix.T, mass)

    def values(self, gains: np.ndarray, horizons: Horizons, settled: float) -> np.ndarray:
        backward, first = DenseChain(self.matrix.T, self.readout), gains @ self.readout
        return np.array(
            [backward.visits(first) if n is None else backward.walk(first, n)[0] for n in horizons]
        )


@dataclass(frozen=True)
class SparseChain:
    """A chain with too many states for its matrix to be written down."""

    flow: Callable[[np.ndarray], np.ndarray]  # mass to the mass that arrives in each state
    arrival: np.ndarray  # int (states,): the outcome that leads into each state
    allowed: np.ndarray  # bool (states,): whether mass goes on from there
    n_outcomes: int
    pull: Callable[[np.ndarray], np.ndarray]  # the transpose of `flow`
    settled: float = SETTLED

    def step(self, mass: np.ndarray) -> np.ndarray:
        return self.flow(mass) * self.allowed

    def emitted(self, mass: np.ndarray) -> np.ndarray:
        return np.bincount(self.arrival, self.flow(mass))[: self.n_outcomes]

    def walk(self, mass: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
        total, decay = np.zeros(len(mass)), 0.0
        for _ in range(LONGEST_WALK):
            before = mass.sum()
            if not steps or before < SETTLED / 1000:
                return total, mass * (not steps)
            total += mass
            earlier, mass, steps = mass, self.step(mass), steps - 1
            decay = min(mass.sum() / before, 1.0)
            if np.abs(mass - decay * earlier).sum() < self.settled * before:
                break
        left = decay ** min(steps, 1 << 40)
        return total + mass * (steps if decay == 1 else (1 - left) / (1 - decay)), mass * left

    def visits(self, mass: np.ndarray) -> np.ndarray:
        from scipy.sparse.linalg import LinearOperator, gmres

        system = LinearOperator((len(mass),) * 2, lambda x: x - self.step(x), dtype=float)
        total, unfinished = gmres(system, mass, rtol=SETTLED, restart=60, maxiter=5)
        return self.walk(mass, 1 << 40)[0] if unfinished else total

    def values(self, gains: np.ndarray, horizons: Horizons, settled: float) -> np.ndarray:
        backward = replace(
            self,
            flow=lambda values: self.pull(values * self.allowed),
            allowed=np.ones(1, bool),
            settled=settled,
        )
        first = self.pull(np.append(gains, 0)[self.arrival])
        if horizons == [None] and settled <= SETTLED:
            return backward.visits(first)[None]
        return np.array([backward.walk(first, 1 << 40 if n is None else n)[0] for n in horizons])
