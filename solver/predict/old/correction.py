"""A quick regression that mends a first guess of a chance, or of a count.

It is linear in the traits and in random hinges of them, on the scale of log odds or logarithms. So
it is fitted by a few Newton steps, and a small chance keeps its relative accuracy.
"""

from dataclasses import dataclass

import numpy as np

HINGES = 160
ROUNDS = (True, True, False)  # Newton steps, and whether each works out the curvature anew
RIDGE = 2e-3  # of the total weight
LARGEST_SHIFT = 5.0
_ROWS_AT_ONCE = 1_024


@dataclass(frozen=True)
class Correction:
    is_chance: bool
    low: np.ndarray  # float32 (traits,): beyond what it has met, it does not extrapolate
    high: np.ndarray
    layer: np.ndarray  # float32 (traits, features); a trait's own feature never reaches its hinge
    bias: np.ndarray
    weights: np.ndarray  # float32 (features,)

    def __call__(self, traits: np.ndarray, first: np.ndarray) -> np.ndarray:
        return self._mean(first, self._features(traits) @ self.weights)

    @classmethod
    def fit(
        cls,
        traits: np.ndarray,
        first: np.ndarray,
        truth: np.ndarray,
        trust: np.ndarray,
        is_chance: bool,
        random: np.random.Generator,
    ) -> "Correction":
        low, high = traits.min(axis=0), traits.max(axis=0)
        mean, spread = traits.mean(axis=0), np.maximum(traits.std(axis=0), 0.1)
        size = len(mean)
        mixes = random.normal(size=(size, HINGES)) * (random.random((size, HINGES)) < 8 / size)
        mixes /= np.linalg.norm(mixes, axis=0) + 1e-9
        layer = np.hstack([np.eye(size), mixes]) / spread[:, None]
        knees = np.einsum(
            "ft,tf->f", traits[random.integers(len(traits), size=size + HINGES)], layer
        )
        knees[:size] = low / spread
        layer, bias = np.hstack([layer, np.zeros((size, 1))]), np.append(-knees, 1)
        fitted = cls(
            is_chance, low, high, *(each.astype(np.float32) for each in (layer, bias, 0 * bias))
        )
        blocks = [slice(row, row + _ROWS_AT_ONCE) for row in range(0, len(traits), _ROWS_AT_ONCE)]
        features = np.empty((len(traits), len(bias)), np.float32)
        centre = fitted._features(traits[:: len(traits) // 2_000 + 1]).mean(axis=0)
        centre[-1] = 0
        for rows in blocks:
            np.subtract(fitted._features(traits[rows]), centre, out=features[rows])
        weights = fitted.weights
        for is_renewed in ROUNDS:
            guess = fitted._mean(first, features @ weights)
            error, variance = truth - guess, guess * (1 - guess) if is_chance else guess
            if is_renewed:
                # Where the guess is far off, the larger curvature keeps the step short.
                scale = np.sqrt(trust * np.maximum(variance, np.abs(error) / 2) + 1e-20)
                scaled = (features[rows] * scale[rows, None].astype(np.float32) for rows in blocks)
                curvature = sum((each.T @ each for each in scaled), np.zeros((len(bias),) * 2))
                ridge = RIDGE * curvature[-1, -1] + 1e-12
                inverse = np.linalg.inv(curvature + ridge * np.eye(len(bias)))
            weights += inverse @ ((trust * error).astype(np.float32) @ features - ridge * weights)
        weights[-1] -= centre @ weights
        return fitted

    def _features(self, traits: np.ndarray) -> np.ndarray:
        features = np.minimum(np.maximum(traits, self.low), self.high) @ self.layer
        features += self.bias
        return np.maximum(features, 0, out=features)

    def _mean(self, first: np.ndarray, shift: np.ndarray) -> np.ndarray:
        odds = np.exp(first + np.minimum(np.maximum(shift, -LARGEST_SHIFT), LARGEST_SHIFT))
        return odds / (1 + odds) if self.is_chance else odds
