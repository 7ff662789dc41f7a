"""The spectral estimator over subtree features. It needs the sketch alone.

A node's features f, of the columns under it, have partners g outside it, and E[g f'] is the
diagonal D of their canonical correlations; see `features.py`. Each begins with a constant 1. In a
latent tree the hidden node is all that joins its three sides, so its message follows from those of
its children through the tensor

    T[a, b, c] = E[g_a f_left,b f_right,c] / D_a

and a column in state x sends P(x) f(x). This is the observable representation of `paper.py`, with
features of whole subtrees in place of one column each. The entries of T with a constant in them
need only pairs. The others are third moments, for which a few probes stand in; see `_Side`.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from spectrail.solver.tree.estimate.features import SubtreeFeatures
from spectrail.solver.tree.estimate.moments import Pairs, Triples
from spectrail.solver.tree.models.shape import Tree
from spectrail.solver.tree.models.tensor_tree import TensorTree


@dataclass(frozen=True)
class SpectralRecipe:
    """The ridges are in rows, so they fade as the table grows. `search.py` tries other values."""

    rank: int = 2
    damping: float = 1.0  # on each message; below one it is biased, and steadier on real data
    ridge: float = 30.0  # in rows, on dividing by a weak correlation
    probe_ridge: float = 30.0  # in rows, on standing the probes in for a feature
    floor: float = 1e-3  # no conditional falls below this share of the marginal


REGULARISED = SpectralRecipe(damping=0.96, ridge=100.0, probe_ridge=100.0, floor=0.2)
"""Where to start on a table that is no true latent tree."""


def probe_groups(tree: Tree, probes: np.ndarray) -> Iterator[tuple[int, list[np.ndarray]]]:
    """For each hidden node of a binary tree but its root: the planes outside, left and right."""
    for node in tree.downward[1:]:
        if tree.children[node]:
            sides = probes[node, 1], *probes[tree.children[node], 0]
            yield node, [side[side >= 0] for side in sides]


class SpectralEstimator:
    """The moments of one tree, from which models at any settings follow quickly."""

    def __init__(
        self,
        pairs: Pairs,
        triples: Triples,
        tree: Tree,
        probes: np.ndarray,
        features: SubtreeFeatures | None = None,
    ) -> None:
        self._pairs, self._structure = pairs, tree
        self._features = features = features or SubtreeFeatures(pairs, tree.binary())
        self._tree, nodes, covariance = features.tree, features.nodes, features.plane_covariance
        place = np.zeros(len(pairs.column_of), np.int64)
        place[features.planes] = np.arange(len(features.planes))

        self._third: dict[int, np.ndarray] = {}
        self._sides: dict[int, list[_Side]] = {}
        for node, planes in probe_groups(self._tree, probes):
            children = self._tree.children[node]
            self._third[node] = _central_moments(pairs, triples, planes)
            signals = [features.outside_signal(node)[place[planes[0]]]]
            for child, own in zip(children, planes[1:], strict=True):
                signals.append(
                    features.inside_signal(child)[place[own] - nodes[child].inside.start]
                )
            self._sides[node] = [
                _Side(covariance[np.ix_(place[own], place[own])], signal, nodes[owner].strengths)
                for own, signal, owner in zip(planes, signals, [node, *children], strict=True)
            ]
        self._second = {
            node: self._second_moments(node) for node in range(tree.n_columns, len(self._tree))
        }
        self._leaves = [self._leaf(column) for column in range(tree.n_columns)]

    def fit(self, settings: SpectralRecipe) -> TensorTree:
        rank, rows = settings.rank, self._pairs.rows
        tensors = [leaf[:, :rank] for leaf in self._leaves]
        for node, second in self._second.items():
            tensor = second[:rank, :rank, :rank].copy()
            if node != self._tree.root:
                third = self._third[node]
                for side in self._sides[node]:  # each product moves its axis to the back
                    lift = side.lift(rank - 1, settings.probe_ridge / rows)
                    third = third.transpose(1, 2, 0) @ lift
                tensor[1:, 1:, 1:] = third
                strengths = self._features.nodes[node].strengths[: rank - 1]
                inverse = settings.damping * strengths / (strengths**2 + settings.ridge / rows)
                tensor[1:] *= inverse[:, None, None]
            tensors.append(tensor)
        return TensorTree(self._structure, self._tree, tensors, settings.floor, is_raw=False)

    def _leaf(self, column: int) -> np.ndarray:
        """The message p(x) [1, f(x)] for each state x."""
        states = self._pairs.of(column)
        chances = self._pairs.marginal(column)[:, None]
        if column not in self._features.nodes:
            return chances
        own = self._features.nodes[column]
        values = self._features.contrasts[states, own.inside] @ own.weights
        return np.hstack([chances, self._pairs.chances[states, None] * values])

    def _second_moments(self, node: int) -> np.ndarray:
        """E[g f_left f_right], each with a leading 1, but for the entries that need triples."""
        nodes = self._features.nodes
        left, right = (nodes[child] for child in self._tree.children[node])
        own = nodes.get(node)
        height = 1 + len(own.strengths) if own else 1
        moments = np.zeros((height, 1 + len(left.strengths), 1 + len(right.strengths)))
        moments[0, 0, 0] = 1
        across = self._features.correlation[left.inside, right.inside]
        moments[0, 1:, 1:] = left.weights.T @ across @ right.weights
        if own:
            moments[1:, 1:, 0] = own.partner[: len(left.weights)].T @ left.weights
            moments[1:, 0, 1:] = own.partner[len(left.weights) :].T @ right.weights
        return moments


class _Side:
    """Sums of a few probes that relate to the far side of an edge as the full features do.

    In a latent tree the two then have the same mean given the hidden node, and so the same
    third moments.
    """

    def __init__(self, covariance: np.ndarray, signal: np.ndarray, strengths: np.ndarray) -> None:
        steadied = covariance + np.diag(1e-6 * covariance.diagonal())  # probes may be copies
        self._regression = np.linalg.solve(steadied, signal)
        self._explained = signal.T @ self._regression
        self._strengths = strengths

    def lift(self, most: int, ridge: float) -> np.ndarray:
        """(probes, features): the sums that covary with the far side as the features do."""
        strengths = self._strengths[:most]
        explained = self._explained[:most, :most] + max(ridge, 1e-14) * np.eye(len(strengths))
        return self._regression[:, :most] @ np.linalg.solve(explained, np.diag(strengths))


def _central_moments(pairs: Pairs, triples: Triples, planes: list[np.ndarray]) -> np.ndarray:
    """E[(a - Ea)(b - Eb)(c - Ec)] of a plane from each list, where all three cells are present."""
    present = triples.cube(*(pairs.starts[pairs.column_of[side]] for side in planes))
    a, b, c = np.ix_(*planes)
    mean, covariance = pairs.chances, pairs.covariance
    lower = mean[a] * (covariance[b, c] + mean[b] * mean[c])
    lower = lower + mean[b] * covariance[a, c] + mean[c] * covariance[a, b]
    return np.where(present > 0, triples.cube(*planes) / np.maximum(present, 1) - lower, 0)
