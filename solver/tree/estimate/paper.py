"""The observable representation of Parikh, Song and Xing (2011).

"A Spectral Algorithm for Latent Tree Graphical Models" writes P(row) as a product of matrices, one
for each child of each node, in a basis that only observed columns define. A node's children form a
*ring*. For a child, let X be a column under it (its *representative*), Y that of the next child in
the ring, and W a column under neither (its *witness*). With U_X the top `rank` right singular
vectors of P[W, X], the child's matrix for X = x is

    M_x = pinv(P[W, X] U_X) P[W, x, Y] U_Y        (rank, rank)

A hidden child takes the sum of these over x, weighed by what its own ring's product says of X.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from spectrail.solver.tree.estimate.moments import Pairs, Triples
from spectrail.solver.tree.estimate.structure import evident_rank, information_distances
from spectrail.solver.tree.models.shape import Tree
from spectrail.solver.tree.models.tensor_tree import TensorTree

_FLOOR = 1e-12  # only keeps a likelihood finite where the estimate is not positive


@dataclass(frozen=True)
class PaperPlan:
    """Which three columns stand for each edge.

    Columns that never vary have no table of full rank, so they hang from the root as
    independent ones, with -1 for a representative.
    """

    tree: Tree
    representatives: np.ndarray  # for each node, a column under it
    witnesses: np.ndarray  # a column under neither the node nor the next in its parent's ring

    def ring(self, node: int) -> list[int]:
        """The node's children, from the one that lends it a representative."""
        own = self.representatives
        children = [child for child in self.tree.children[node] if own[child] >= 0]
        return sorted(children, key=lambda child: own[child] != own[node])

    def highest_rank(self, states: np.ndarray) -> int:
        return int(states[self.representatives[: len(states)] >= 0].min())

    def neighbours(self) -> Iterator[tuple[int, int]]:
        """Each child, and the next in its ring."""
        for node in range(self.tree.n_columns, len(self.tree)):
            ring = self.ring(node)
            yield from zip(ring, ring[1:] + ring[:1], strict=True)

    def triples(self) -> dict[int, tuple[int, int, int]]:
        own, witnesses = self.representatives.tolist(), self.witnesses.tolist()
        return {node: (witnesses[node], own[node], own[after]) for node, after in self.neighbours()}


def plan_paper(pairs: Pairs, tree: Tree) -> PaperPlan:
    """Choose strongly dependent columns. At least three must vary."""
    n = tree.n_columns
    tree = Tree.from_edges(n, [(a, b) for a, b in tree.edges if a >= n or pairs.varies[a]])
    distances = information_distances(pairs, evident_rank(pairs))
    distances[:, ~pairs.varies] = np.inf

    def nearest(column: int, *outside: int) -> tuple[float, int]:
        allowed = distances[column].copy()
        for node in outside:
            allowed[tree.under(node)] = np.inf
        return float(allowed.min()), int(allowed.argmin())

    own = np.full(len(tree), -1)
    own[:n] = np.where(pairs.varies, np.arange(n), -1)
    for node in reversed(tree.downward):
        if offered := [own[child] for child in tree.children[node] if own[child] >= 0]:
            own[node] = min((nearest(column, node)[0], column) for column in offered)[1]
    witnesses = np.full(len(tree), -1)
    for node, after in PaperPlan(tree, own, witnesses).neighbours():
        witnesses[node] = nearest(own[node], node, after)[1]
    return PaperPlan(tree, own, witnesses)


def fit_paper(plan: PaperPlan, pairs: Pairs, triples: Triples, rank: int) -> TensorTree:
    """The product of each ring's matrices is laid out as a chain of three-way tensors."""
    tree, n = plan.tree, plan.tree.n_columns
    joints = {node: _joint(pairs, triples, three) for node, three in plan.triples().items()}
    u = {node: np.linalg.svd(joint.sum(axis=2))[2][:rank].T for node, joint in joints.items()}
    q = {node: np.linalg.pinv(joint.sum(axis=2) @ u[node], 1e-13) for node, joint in joints.items()}
    operators = {
        node: np.einsum("aw,wxc->axc", q[node], joints[node] @ u[after])
        for node, after in plan.neighbours()
    }

    parents = [-1] * n
    tensors = [np.eye(states) for states in pairs.states]
    # Which tensor sends each node's message, and the map from that message to the paper's e.
    sent = {column: (column, np.eye(pairs.states[column])) for column in range(n)}

    def join(left: int, right: int, tensor: np.ndarray) -> int:
        parents[left] = parents[right] = len(parents)
        parents.append(-1)
        tensors.append(tensor if left < right else tensor.swapaxes(1, 2))
        return len(parents) - 1

    for node in reversed(tree.downward):
        if ring := plan.ring(node):
            first, last = ring[0], ring[-1]
            ones = q[first] @ joints[first].sum(axis=(1, 2))
            chain, onward = sent[last][0], operators[last] @ ones @ sent[last][1]
            for child in reversed(ring[:-1]):
                tensor = sent[child][1].T @ operators[child] @ onward
                chain, onward = join(sent[child][0], chain, tensor), np.eye(rank)
            sent[node] = chain, u[first]
    top, to_weights = sent[tree.root]
    start = joints[plan.ring(tree.root)[0]].sum(axis=(0, 2)) @ to_weights
    tensors[top] = np.tensordot(start, tensors[top], 1)[None]
    for column in np.flatnonzero(plan.representatives[:n] < 0).tolist():
        top = join(column, top, pairs.marginal(column)[None, :, None])
    return TensorTree(tree, Tree(n, np.array(parents)), tensors, _FLOOR, is_raw=True)


def _joint(pairs: Pairs, triples: Triples, columns: tuple[int, int, int]) -> np.ndarray:
    counts = triples.cube(*(np.arange(len(pairs.column_of))[pairs.of(c)] for c in columns))
    total = max(counts[0, 0, 0], 1.0)
    for axis in range(3):
        side = counts.swapaxes(0, axis)
        side[0] -= side[1:].sum(axis=0)
    return counts / total
