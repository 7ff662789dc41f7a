"""Weighted k-means, which SciPy lacks."""

import numpy as np

ROUNDS = 12


def squared_distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    lengths = (points**2).sum(axis=1)[:, None] + (centres**2).sum(axis=1)
    return np.maximum(lengths - 2 * points @ centres.T, 0)


def k_means(
    points: np.ndarray, weights: np.ndarray, most: int, rng: np.random.Generator
) -> np.ndarray:
    """Centres from a greedy k-means++ start; fewer than `most` if the points run out."""
    centres = points[[int(weights.argmax())]]
    gaps = squared_distances(points, centres)[:, 0]
    negligible = 1e-10 * weights.dot((points**2).sum(axis=1))
    while len(centres) < most and weights.dot(gaps) > negligible:
        rivals = points[rng.choice(len(points), 4, p=weights * gaps / weights.dot(gaps))]
        closer = np.minimum(squared_distances(points, rivals), gaps[:, None])
        best = int(weights.dot(closer).argmin())
        centres, gaps = np.vstack([centres, rivals[best]]), closer[:, best]
    for _ in range(ROUNDS):
        nearest = squared_distances(points, centres).argmin(axis=1)
        members = (nearest == np.arange(len(centres))[:, None]) * weights
        totals = members.sum(axis=1, keepdims=True)
        centres = np.where(totals > 0, members @ points / np.maximum(totals, 1e-300), centres)
    return centres
