"""Learning a tree's shape from pair counts, after Choi, Tan, Anandkumar and Willsky (2011)."""

import numpy as np

from spectrail.solver.tree.moments import Pairs
from spectrail.solver.tree.shape import Tree

_MOST_CORRELATIONS = 7


def candidate_trees(pairs: Pairs) -> dict[str, Tree]:
    """The distinct latent trees worth trying, by name."""
    rank = evident_rank(pairs)
    trees = {"joined": neighbour_joining(information_distances(pairs, 2), pairs.varies)}
    if rank > 2:
        trees["joined at full rank"] = neighbour_joining(
            information_distances(pairs, rank), pairs.varies
        )
    trees["backbone"] = backbone(pairs)
    distinct: dict[frozenset, str] = {}
    for name, tree in trees.items():
        distinct.setdefault(tree.splits(), name)
    return {name: trees[name] for name in distinct.values()}


def information_distances(pairs: Pairs, rank: int) -> np.ndarray:
    """They add up along the paths of a latent tree whose hidden nodes have `rank` states."""
    noise = min(0.5 / np.sqrt(pairs.rows), 0.1)  # below it, a correlation says nothing of distance
    distances = -np.log(np.maximum(pairs.canonical_correlations(rank - 1), noise)).sum(axis=2)
    np.fill_diagonal(distances, 0)
    return distances


def evident_rank(pairs: Pairs) -> int:
    """The number of hidden states that nearly every column shows, well above noise, to another."""
    if pairs.varies.sum() < 2:
        return 2
    most = min(int(pairs.states[pairs.varies].min()) - 1, _MOST_CORRELATIONS)
    noise = 3 * np.sqrt(np.add.outer(pairs.states, pairs.states) / np.maximum(pairs.overlaps, 1))
    clear = pairs.canonical_correlations(most) > np.maximum(noise, 1e-6)[:, :, None]
    clear[np.diag_indices(len(clear))] = False
    shown = clear.any(axis=1)[pairs.varies].mean(axis=0) >= 0.9
    return max(2, 1 + int(shown.sum()))


def neighbour_joining(distances: np.ndarray, included: np.ndarray) -> Tree:
    """Saitou and Nei's method, over the included columns. The others hang from the root."""
    nodes = np.flatnonzero(included).tolist()
    between = distances[np.ix_(nodes, nodes)]
    edges, hidden = [], len(distances)
    for size in range(len(nodes), 3, -1):
        live = between[:size, :size]
        remoteness = live.sum(axis=1) / (size - 2)
        cost = live - remoteness
        np.fill_diagonal(cost, np.inf)
        first = int((cost.min(axis=1) - remoteness).argmin())
        a, b = sorted((first, int(cost[first].argmin())))
        edges += [(nodes[a], hidden), (nodes[b], hidden)]
        live[a] = live[:, a] = (live[a] + live[b] - live[a, b]) / 2
        live[b] = live[-1]
        live[:, b] = live[:, -1]
        nodes[a], nodes[b] = hidden, nodes[-1]
        nodes.pop()
        hidden += 1
    return Tree.from_edges(len(distances), edges + [(node, hidden) for node in nodes])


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


def backbone(pairs: Pairs) -> Tree:
    """The Chow-Liu tree made latent: each column takes in its children, the strongest first."""
    spanning = spanning_tree(pairs.information)
    top = list(range(len(spanning)))
    edges, hidden = [], len(spanning)
    for column in reversed(spanning.downward):
        for child in sorted(spanning.children[column], key=lambda c: -pairs.information[column, c]):
            edges += [(top[column], hidden), (top[child], hidden)]
            top[column], hidden = hidden, hidden + 1
    kept = [(a, b) for a, b in edges if a >= len(spanning) or pairs.varies[a]]
    return Tree.from_edges(len(spanning), kept)
