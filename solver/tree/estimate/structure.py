"""Learning a tree's shape from pair counts, and the figures that describe it to a person.

The latent shapes follow Choi, Tan, Anandkumar and Willsky, "Learning Latent Tree Graphical Models"
(2011).
"""

from collections.abc import Iterator
from itertools import count

import numpy as np

from spectrail.solver.tree.estimate.moments import Pairs
from spectrail.solver.tree.models.bayes_tree import BayesTree
from spectrail.solver.tree.models.shape import Tree

_EVIDENT_ERRORS = 3  # times the canonical correlation that chance gives two independent columns
_EVIDENT_SHARE = 0.9  # of the columns; the rest may be tied to no other
_SHOWN_VALUES = 32  # of the spectrum, which is twice the highest spectral rank


def candidate_trees(pairs: Pairs) -> dict[str, Tree]:
    """The distinct latent trees worth trying, by name. Constant columns hang from the root."""
    size, columns = len(pairs.states), np.flatnonzero(pairs.varies).tolist()
    joined = Tree.from_edges(size, _join(information_distances(pairs, 2), columns, count(size)))
    local = backbone(information_distances(pairs, evident_rank(pairs)), columns)
    if joined.splits() == local.splits():
        return {"backbone": local}
    return {"backbone": local, "joined": joined}


def partial_tree(pairs: Pairs) -> Tree:
    """Neighbour joining on the columns' ties given all the others.

    A price may follow both a size and a grade, where the grade alone says little of it. Plain
    distances then put the grade far from the price, and the nodes between have no room for both.
    """
    size, columns = len(pairs.states), np.flatnonzero(pairs.varies).tolist()
    if len(columns) < 4:
        return Tree.from_edges(size, [])
    distances = -np.log(np.maximum(pairs.partial_correlations, _noise(pairs)))
    np.fill_diagonal(distances, 0)
    return Tree.from_edges(size, _join(distances, columns, count(size)))


def _noise(pairs: Pairs) -> float:
    """Half the standard error of a correlation. Below it, one says nothing of distance."""
    return min(0.5 / np.sqrt(pairs.rows), 0.1)


def information_distances(pairs: Pairs, rank: int) -> np.ndarray:
    """(columns, columns): -sum log of each pair's first `rank` - 1 canonical correlations.

    They add up along the paths of a latent tree whose hidden nodes have `rank` states.
    """
    correlations = pairs.canonical_correlations[:, :, : rank - 1]
    distances = -np.log(np.maximum(correlations, _noise(pairs))).sum(axis=2)
    np.fill_diagonal(distances, 0)
    return distances


def evident_rank(pairs: Pairs) -> int:
    """The number of hidden states that nearly every column shows, well above noise, to another."""
    if pairs.varies.sum() < 2:
        return 2
    noise = _EVIDENT_ERRORS * np.sqrt(
        np.add.outer(pairs.states, pairs.states) / np.maximum(pairs.overlaps, 1)
    )
    clear = pairs.canonical_correlations > np.maximum(noise, 1e-6)[:, :, None]
    clear[np.diag_indices(len(clear))] = False
    shown = clear.any(axis=1)[pairs.varies].mean(axis=0) >= _EVIDENT_SHARE
    return max(2, 1 + int(shown.sum()))


def backbone(distances: np.ndarray, columns: list[int]) -> Tree:
    """Neighbour joining round each column of a Chow-Liu tree on distances, the pieces glued.

    It is as exact as joining all at once, and never leans on the noisy distances of far columns.
    """
    hidden = count(len(distances))
    if len(columns) < 3:
        return Tree.from_edges(len(distances), [])
    near: dict[int, list[int]] = {column: [] for column in columns}
    for a, b in spanning_tree(-distances[np.ix_(columns, columns)]).edges:
        near[columns[a]].append(columns[b])
        near[columns[b]].append(columns[a])
    edges, facing = [], {}
    for column, others in near.items():
        for node, joint in _join(distances, [column, *others], hidden):
            if node in others:
                facing[column, node] = joint
            else:
                edges.append((node, joint))
    edges += [(joint, facing[b, a]) for (a, b), joint in facing.items() if a < b]
    return Tree.from_edges(len(distances), edges)


def _join(
    distances: np.ndarray, columns: list[int], hidden: Iterator[int]
) -> list[tuple[int, int]]:
    """Neighbour joining (Saitou and Nei, 1987): each node, with the hidden node that it joins.

    Of n nodes, the two with the least d(a, b) - r_a - r_b are joined, where r_a is the sum of a's
    distances over n - 2. Their joint is (d(a, c) + d(b, c) - d(a, b)) / 2 from each other node c.
    """
    nodes, between, edges = list(columns), distances[np.ix_(columns, columns)], []
    for size in range(len(nodes), 3, -1):
        live = between[:size, :size]
        remoteness = live.sum(axis=1) / (size - 2)
        cost = live - remoteness
        np.fill_diagonal(cost, np.inf)
        first = int((cost.min(axis=1) - remoteness).argmin())
        a, b = sorted((first, int(cost[first].argmin())))
        joint = next(hidden)
        edges += [(nodes[a], joint), (nodes[b], joint)]
        live[a] = live[:, a] = (live[a] + live[b] - live[a, b]) / 2
        live[b] = live[-1]
        live[:, b] = live[:, -1]
        nodes[a], nodes[b] = joint, nodes[-1]
        nodes.pop()
    centre = next(hidden)
    return edges + [(node, centre) for node in nodes]


def spanning_tree(weights: np.ndarray) -> Tree:
    """The heaviest tree on the columns themselves, by Prim's method."""
    root = int(weights.sum(axis=1).argmax())
    parents = np.full(len(weights), root)
    best, outside = weights[root].copy(), np.arange(len(weights)) != root
    while outside.any():
        node = int(np.where(outside, best, -np.inf).argmax())
        outside[node] = False
        closer = outside & (weights[node] > best)
        parents[closer], best[closer] = node, weights[node, closer]
    parents[root] = -1
    return Tree(len(weights), parents)


def fit_chow_liu(pairs: Pairs) -> BayesTree:
    """The likeliest tree with no hidden nodes (Chow and Liu, 1968).

    It is the spanning tree with the greatest sum of mutual information over its edges.
    """
    tree = spanning_tree(pairs.information)
    tables = []
    for column, parent in enumerate(tree.parents.tolist()):
        marginal = pairs.marginal(column)[None]
        if parent < 0:
            tables.append(marginal)
            continue
        # One added row for each state, shared out as the column is.
        counts = pairs.table(parent, column) + marginal.size * marginal
        tables.append(counts / np.sum(counts, axis=1, keepdims=True))
    return BayesTree(tree, tables)


def edge_strengths(pairs: Pairs, tree: Tree) -> np.ndarray:
    """For each node, the highest correlation between a column under it and one that is not.

    It is Linfoot's, sqrt(1 - exp(-2 I)) for a mutual information I, which suits categories too.
    """
    ties = np.sqrt(1 - np.exp(-2 * np.maximum(pairs.information, 0)))
    strengths = np.zeros(len(tree))
    outward: dict[int, np.ndarray] = {}  # a node's strongest tie to each column outside it
    for node in tree.downward[:0:-1]:
        own = [ties[node]] if node < tree.n_columns else []
        outward[node] = np.max(own + [outward.pop(child) for child in tree.children[node]], axis=0)
        outward[node][tree.under(node)] = 0
        strengths[node] = outward[node].max()
    return strengths


def spectrum(pairs: Pairs, tree: Tree) -> np.ndarray:
    """Singular values of the correlations across the edge that parts the columns most evenly."""
    middle = int(np.abs(2 * np.ptp(tree.slices, axis=1) - tree.n_columns).argmin())
    inside = np.isin(np.repeat(np.arange(tree.n_columns), pairs.states - 1), tree.under(middle))
    across = pairs.correlation[np.ix_(inside, ~inside)]
    return np.linalg.svd(across, compute_uv=False)[:_SHOWN_VALUES] if across.size else np.zeros(0)
