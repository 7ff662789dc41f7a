"""The weights of a blend that held-out data prefers."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from spectrail.solver.core.holdout import mean_loss


def blend_weights(chances: np.ndarray) -> np.ndarray:
    """Maximise the likelihood of (models, positions) chances, with half a vote for each model."""
    models, positions = chances.shape
    if models == 1 or not positions:
        return np.full(models, 1 / models)

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        weights = softmax(logits)
        mixed = weights @ chances
        votes = weights * (chances @ (1 / mixed)) + 0.5
        value = positions * mean_loss(mixed) - 0.5 * np.log(weights).sum()
        return value, weights * votes.sum() - votes

    bounds = [(-20, 20)] * models
    return softmax(minimize(loss, np.zeros(models), jac=True, bounds=bounds, tol=1e-11).x)


def blend_loss(chances: list[np.ndarray]) -> float:
    stacked = np.array(chances)
    return mean_loss(blend_weights(stacked) @ stacked)
