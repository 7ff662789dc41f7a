"""What the sketch's counts say of single columns, pairs and triples."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

PSEUDO_COUNT = 0.01  # keeps a state that no row holds from dividing by zero
_MOST_CORRELATIONS = 7  # as many as the 8 ranges of a numeric column have
_PRECISION_RIDGE = 0.01  # keeps a column that is a copy of another from dividing by zero


class Pairs:
    """Joint counts of every two columns, each over the rows in which both are present.

    States are numbered through all columns. A column of S states also has S - 1 *contrasts*:
    functions of its state with mean zero and identity covariance.
    """

    def __init__(self, states: np.ndarray, triangle: np.ndarray) -> None:
        self.states = states
        self.starts = np.cumsum(states) - states
        self.column_of = np.repeat(np.arange(len(states)), states)
        counts = np.zeros((len(self.column_of),) * 2)
        lower = np.tri(len(counts), dtype=bool)
        counts[lower] = counts.T[lower] = triangle
        self.overlaps = counts[np.ix_(self.starts, self.starts)]
        # A column's first plane marks its cells that are present. Less the others, it is state 0.
        for side in (counts, counts.T):
            side[self.starts] = 2 * side[self.starts] - np.add.reduceat(side, self.starts)
        self.counts = np.maximum(counts, 0, out=counts)
        self.rows = max(float(self.overlaps.max()), 1.0)
        singles = counts.diagonal() + PSEUDO_COUNT
        self.chances = singles / np.add.reduceat(singles, self.starts)[self.column_of]

    def of(self, column: int) -> slice:
        return slice(self.starts[column], self.starts[column] + self.states[column])

    def table(self, first: int, second: int) -> np.ndarray:
        return self.counts[self.of(first), self.of(second)]

    def marginal(self, column: int) -> np.ndarray:
        """With one row's worth of smoothing, so fit to predict with."""
        counts = self.table(column, column).diagonal() + 1 / self.states[column]
        return counts / counts.sum()

    @cached_property
    def varies(self) -> np.ndarray:
        """Whether each column was seen in two states or more."""
        return np.add.reduceat(self.counts.diagonal() > 0, self.starts, dtype=int) > 1

    @cached_property
    def contrasts(self) -> sparse.csr_array:
        """Block diagonal, (all states, all contrasts)."""
        blocks = []
        for column in range(len(self.states)):
            root = np.sqrt(self.chances[self.of(column)])[:, None]
            blocks.append(np.linalg.qr(root, mode="complete")[0][:, 1:] / root)
        return sparse.csr_array(sparse.block_diag(blocks))

    @cached_property
    def covariance(self) -> np.ndarray:
        """Between the states of different columns."""
        covariance = np.empty_like(self.counts)
        for column, joint, independent in self._strips():
            covariance[self.of(column)] = joint - independent
        return covariance

    @cached_property
    def correlation(self) -> np.ndarray:
        """(all contrasts, all contrasts)."""
        correlation = np.ascontiguousarray(self.contrasts.T @ (self.covariance @ self.contrasts))
        owner = np.repeat(np.arange(len(self.states)), self.states - 1)
        correlation[owner[:, None] == owner] = 0
        np.fill_diagonal(correlation, 1)
        return np.clip(correlation, -1, 1, out=correlation)

    @cached_property
    def information(self) -> np.ndarray:
        """Mutual information between columns, less its bias: (S_a - 1)(S_b - 1) / (2 rows)."""
        information = np.empty_like(self.overlaps)
        for column, joint, independent in self._strips():
            ratio = np.divide(joint, independent, out=np.ones_like(joint), where=joint > 0)
            information[column] = np.add.reduceat((joint * np.log(ratio)).sum(0), self.starts)
        freedom = np.outer(self.states - 1, self.states - 1)
        by_chance = freedom / (2 * np.maximum(self.overlaps, 1))
        return information - np.minimum(by_chance, np.log(np.minimum.outer(*[self.states] * 2)))

    @cached_property
    def canonical_correlations(self) -> np.ndarray:
        """(columns, columns, a few), largest first, and zero past a pair's last."""
        sizes = self.states[self.varies] - 1
        most = int(sizes.min(initial=_MOST_CORRELATIONS)) if len(sizes) else 1
        return self._singular_values(self.correlation, most)

    @cached_property
    def partial_correlations(self) -> np.ndarray:
        """(columns, columns): the first canonical correlation of two columns, given all others.

        With P the inverse of `correlation`, and P_aa = L_a L_a' the block of column a, it is the
        largest singular value of inv(L_a) P_ab inv(L_b)'.
        """
        values, vectors = np.linalg.eigh(self.correlation)
        # Pairs that were counted over different rows can give negative eigenvalues.
        precision = vectors / (np.maximum(values, 0) + _PRECISION_RIDGE) @ vectors.T
        stops = np.cumsum(self.states - 1)
        blocks = [slice(stop - n + 1, stop) for stop, n in zip(stops, self.states, strict=True)]
        roots = [np.linalg.inv(np.linalg.cholesky(precision[own, own])) for own in blocks]
        whiten = sparse.csr_array(sparse.block_diag(roots))
        return self._singular_values(whiten @ (whiten @ precision).T, 1)[:, :, 0]

    def _singular_values(self, matrix: np.ndarray, most: int) -> np.ndarray:
        """(columns, columns, most), of each two columns' block of a matrix over contrasts."""
        sizes, first = self.states - 1, self.starts - np.arange(len(self.states))
        found = np.zeros((len(sizes), len(sizes), most))
        groups = [(np.flatnonzero(sizes == size), size) for size in np.unique(sizes) if size]
        for place, (left, height) in enumerate(groups):
            strips = matrix[first[left, None] + np.arange(height)]
            for right, width in groups[place:]:
                blocks = strips[:, :, first[right, None] + np.arange(width)].swapaxes(1, 2)
                if height == 1:
                    values = np.linalg.norm(blocks, axis=3)
                else:
                    values = np.linalg.svd(blocks, compute_uv=False)[..., :most]
                found[left[:, None], right, : values.shape[2]] = values
                found[right, left[:, None], : values.shape[2]] = values
        return np.minimum(found, 1)

    def _strips(self) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each column's joint with all others, and the product of each joint's own margins."""
        for column in range(len(self.states)):
            overlap = np.maximum(self.overlaps[column], 1)[self.column_of]
            joint = self.counts[self.of(column)] / overlap
            own = np.add.reduceat(joint, self.starts, axis=1)[:, self.column_of]
            yield column, joint, own * joint.sum(axis=0)


@dataclass(frozen=True)
class Triples:
    """The counted triples of planes, found by their keys."""

    keys: np.ndarray
    counts: np.ndarray

    def cube(self, *sides: np.ndarray) -> np.ndarray:
        return self.counts[self.keys.searchsorted(triple_keys(*sides))].astype(np.float64)


def triple_keys(first: np.ndarray, second: np.ndarray, third: np.ndarray) -> np.ndarray:
    """A key for each choice of one plane from each list, the same in whatever order they come."""
    a, b, c = first[:, None, None], second[:, None], third
    low, high = np.minimum(np.minimum(a, b), c), np.maximum(np.maximum(a, b), c)
    return low << 32 | (a + b + c - low - high) << 16 | high


def planes_of(keys: np.ndarray) -> np.ndarray:
    return np.column_stack([keys >> 32, keys >> 16 & 0xFFFF, keys & 0xFFFF]).astype(np.uint16)
