"""Weighted k-means, which SciPy lacks."""

import numpy as np

ROUNDS = 8  # of Lloyd's algorithm; the centres only start a fit or group a table, so few will do
DRAWS = 4  # for each new centre, of which the one that lowers the cost most is kept


def squared_distances(
    points: np.ndarray, centres: np.ndarray, lengths: np.ndarray | None = None
) -> np.ndarray:
    """(points, centres) distances. `lengths` are the points' squared norms, if they are known."""
    distances = points @ (-2 * centres.T)
    distances += (centres**2).sum(axis=1)
    distances += ((points**2).sum(axis=1) if lengths is None else lengths)[:, None]
    return np.maximum(distances, 0, out=distances)


def k_means(
    points: np.ndarray, weights: np.ndarray, most: int, rng: np.random.Generator
) -> np.ndarray:
    """(centres, dimensions) that lower the sum of weight * squared distance to the nearest.

    The start is greedy k-means++ (Arthur and Vassilvitskii, 2007). There are fewer than `most`
    centres if the distinct points run out.
    """
    lengths, chosen = (points**2).sum(axis=1), [int(weights.argmax())]
    gaps = squared_distances(points, points[chosen], lengths)[:, 0]
    negligible = 4 * np.finfo(points.dtype).eps * weights.dot(lengths)
    while len(chosen) < most and (spread := np.cumsum(weights * gaps))[-1] > negligible:
        rivals = spread.searchsorted(rng.random(DRAWS) * spread[-1])
        closer = np.minimum(squared_distances(points, points[rivals], lengths), gaps[:, None])
        best = int(weights.dot(closer).argmin())
        chosen.append(rivals[best])
        gaps = closer[:, best]
    centres = points[chosen]
    for _ in range(ROUNDS):
        members = np.zeros((len(centres), len(points)), points.dtype)
        nearest = squared_distances(points, centres, lengths).argmin(axis=1)
        members[nearest, np.arange(len(points))] = weights
        totals = members.sum(axis=1, keepdims=True)
        np.divide(members @ points, totals, out=centres, where=totals > 0)
    return centres
