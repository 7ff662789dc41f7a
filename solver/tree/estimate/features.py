"""Features of subtrees: the directions in which the columns under a node predict the others."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from spectrail.solver.tree.estimate.moments import Pairs
from spectrail.solver.tree.models.limits import MAX_SPECTRAL_RANK
from spectrail.solver.tree.models.shape import Tree

PROBES = 8  # on each side of a node, whose triples are then 512 counts
_CARRIED = 32  # directions that a node hands to its parent: twice the most that one keeps
_WEAKEST = 1e-6  # of a canonical correlation; a weaker one is rounding error
_LEAST_LEFT = 1e-3  # of a plane's variance, below which the chosen probes already stand for it
_WEAK_SIGNAL = 0.01  # added to each correlation, so that noise does not choose the probes
_RIDGE_ROWS = 10  # the ridge on the correlations is as if so many rows were independent


@dataclass(frozen=True)
class Canonical:
    """A node's inside features f, and their outside partners g."""

    inside: slice  # of the contrasts under the node
    weights: np.ndarray  # (inside, features): f in terms of those contrasts
    partner: np.ndarray  # (inside, features): Cov(contrasts, g)
    strengths: np.ndarray  # Cov(f, g), which is diagonal; largest first


class SubtreeFeatures:
    """Canonical correlation analysis (Hotelling, 1936) across every edge of a binary latent tree.

    With C the correlation of the contrasts, i those inside a node and o the others, the weights w
    of the node's features f = w' x_i solve

        C_io inv(C_oo) C_oi w = strength^2 C_ii w

    and the partner g of each is its best prediction from outside, scaled to unit variance. The left
    matrix is C_ii - inv(inv(C)_ii), so one inverse serves every node. A parent's features are
    sought only among its children's strongest.

    Contrasts and planes are held in the tree's depth-first order. Each column has as many
    contrasts as planes that mark a state, so one slice serves for both.
    """

    def __init__(self, pairs: Pairs, tree: Tree) -> None:
        self.tree = tree
        states = np.arange(len(pairs.column_of))
        self.planes = np.concatenate([states[pairs.of(column)][1:] for column in tree.columns])
        contrasts = self.planes - pairs.column_of[self.planes] - 1
        self.correlation = pairs.correlation[np.ix_(contrasts, contrasts)]
        self.contrasts = pairs.contrasts[:, contrasts]
        # Each plane, less its mean, as a sum of contrasts.
        self._marks = sparse.diags_array(pairs.chances[self.planes]) @ self.contrasts[self.planes]
        self.plane_covariance = self._marks @ (self._marks @ self.correlation).T
        self.nodes = self._analyse(pairs)

    def misfit(self, rank: int) -> float:
        """How much crosses the edges beyond what hidden nodes of `rank` states could carry."""
        return sum(float(own.strengths[rank - 1 : rank].sum()) ** 2 for own in self.nodes.values())

    def inside_signal(self, node: int) -> np.ndarray:
        """Cov(planes under the node, g)."""
        own = self.nodes[node]
        return self._marks[own.inside, own.inside] @ own.partner

    def outside_signal(self, node: int) -> np.ndarray:
        """Cov(all planes, f), and zero for those under the node."""
        own = self.nodes[node]
        signal = self._marks @ (self.correlation[own.inside].T @ own.weights)
        signal[own.inside] = 0
        return signal

    def choose_probes(self) -> np.ndarray:
        """(nodes, 2, PROBES): the planes inside and outside that best stand for f and for g.

        The sketch counts third moments among these alone. Unused places hold -1.
        """
        probes = np.full((len(self.tree), 2, PROBES), -1)
        for node, own in self.nodes.items():
            inside = np.arange(own.inside.start, own.inside.stop)
            if len(inside) > PROBES:
                inside = self._select(own.inside, self.inside_signal(node), own.strengths)
            probes[node, 0, : len(inside)] = self.planes[inside]
            if node >= self.tree.n_columns:
                every = slice(0, len(self.planes))
                outside = self._select(every, self.outside_signal(node), own.strengths, own.inside)
                probes[node, 1, : len(outside)] = self.planes[outside]
        return probes

    def _select(
        self, among: slice, signal: np.ndarray, strengths: np.ndarray, barred: slice = slice(0)
    ) -> np.ndarray:
        """Forward selection: each plane in turn that explains most of what is left."""
        covariance = self.plane_covariance[among, among]
        # Weak directions count for more than their size, since the estimator divides by it.
        left = signal[:, :PROBES] / np.sqrt(strengths[:PROBES] + _WEAK_SIGNAL)
        variance = covariance.diagonal().copy()
        least = _LEAST_LEFT * variance
        variance[barred] = 0
        factors = np.zeros((PROBES, len(variance)))
        chosen = []
        for step in range(PROBES):
            gain = np.einsum("ij,ij->i", left, left) / np.where(variance > least, variance, np.inf)
            if not gain.max(initial=0) > 0:
                break
            best = int(gain.argmax())
            scale = np.sqrt(variance[best])
            factors[step] = (covariance[best] - factors[:, best] @ factors) / scale
            left -= np.outer(factors[step], left[best] / scale)
            variance -= factors[step] ** 2
            chosen.append(among.start + best)
        return np.array(chosen, np.int64)

    def _analyse(self, pairs: Pairs) -> dict[int, Canonical]:
        tree, size = self.tree, len(self.correlation)
        ridge = min(max(_RIDGE_ROWS / pairs.rows, 1e-6), 0.1)
        if size and (pairs.overlaps[np.ix_(pairs.varies, pairs.varies)] < pairs.rows).any():
            # Pairs counted over different rows need not make a covariance matrix.
            ridge -= 2 * min(np.linalg.eigvalsh(self.correlation)[0], 0)
        ridged = self.correlation + ridge * np.eye(size)
        precision = np.linalg.inv(ridged)
        bounds = np.append(0, np.cumsum(pairs.states[tree.columns] - 1))[tree.slices]
        nodes: dict[int, Canonical] = {}
        carried: dict[int, np.ndarray] = {}
        for node in tree.downward[:0:-1]:
            inside, is_leaf = slice(*bounds[node].tolist()), node < tree.n_columns
            if is_leaf:
                basis = np.eye(inside.stop - inside.start)
            else:
                basis = linalg.block_diag(*(carried.pop(child) for child in tree.children[node]))
            total = ridged[inside, inside] @ basis
            # The inverse of a block of the precision is what the other columns leave unexplained.
            explained = total - np.linalg.solve(precision[inside, inside], basis)
            whiten = np.linalg.inv(np.linalg.cholesky(basis.T @ total)).T
            squares, turn = np.linalg.eigh(whiten.T @ basis.T @ explained @ whiten)
            strengths, turn = np.sqrt(np.maximum(squares[::-1], 0)), whiten @ turn[:, ::-1]
            carried[node] = basis @ turn[:, :_CARRIED]
            count = len(strengths) if is_leaf else int((strengths > _WEAKEST).sum())
            kept = slice(min(count, MAX_SPECTRAL_RANK - 1))
            scale = np.sqrt(1 + ridge) if is_leaf else 1.0  # a leaf's must be orthonormal
            partner = explained @ turn[:, kept] / np.maximum(strengths[kept], _WEAKEST)
            nodes[node] = Canonical(
                inside, scale * basis @ turn[:, kept], partner, scale * strengths[kept]
            )
        return nodes
