"""The shape of a tree. Nodes below `n_columns` are columns, and the others are hidden."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Tree:
    n_columns: int
    parents: np.ndarray  # int64 (nodes,); -1 for the root

    @classmethod
    def from_edges(cls, n_columns: int, edges: Iterable[tuple[int, int]]) -> "Tree":
        """A latent tree rooted at its middle, without hidden nodes that join under three others.

        Columns must be leaves. Those that no edge names hang from the root.
        """
        near: dict[int, set[int]] = defaultdict(set)
        for a, b in edges:
            near[a].add(b)
            near[b].add(a)
        waiting = list(near)
        while waiting:
            node = waiting.pop()
            if node >= n_columns and node in near and len(near[node]) < 3:
                others = near.pop(node)
                for other in others:
                    near[other] = (near[other] | others) - {node, other}
                waiting += others
        hidden = sorted(node for node in near if node >= n_columns)
        number = {node: n_columns + place for place, node in enumerate(hidden)}
        if not hidden:
            return cls(n_columns, np.array([n_columns] * n_columns + [-1]))
        above = _hang(near, hidden[0])
        below = {node: int(node < n_columns) for node in above}
        for node in list(above)[:0:-1]:
            below[above[node]] += below[node]
        root = min((n for n in hidden if 2 * below[n] > below[hidden[0]]), key=below.__getitem__)
        parents = np.full(n_columns + len(hidden), number[root])
        for node, parent in _hang(near, root).items():
            parents[number.get(node, node)] = number.get(parent, -1)
        return cls(n_columns, parents)

    def __len__(self) -> int:
        return len(self.parents)

    @property
    def root(self) -> int:
        return self.downward[0]

    @cached_property
    def children(self) -> list[list[int]]:
        children: list[list[int]] = [[] for _ in self.parents]
        for node, parent in self.edges:
            children[parent].append(node)
        return children

    @property
    def edges(self) -> list[tuple[int, int]]:
        """Each node but the root, with its parent."""
        return [(node, up) for node, up in enumerate(self.parents.tolist()) if up >= 0]

    @cached_property
    def downward(self) -> list[int]:
        """Depth first, each node before its children."""
        order, stack = [], [int(self.parents.argmin())]
        while stack:
            order.append(stack.pop())
            stack += reversed(self.children[order[-1]])
        return order

    @cached_property
    def columns(self) -> np.ndarray:
        """The columns depth first, so that those under any node lie together."""
        return np.array([node for node in self.downward if node < self.n_columns])

    @cached_property
    def slices(self) -> np.ndarray:
        """(nodes, 2): where the columns under each node start and stop in `columns`."""
        is_column = np.array(self.downward) < self.n_columns
        slices = np.zeros((len(self), 2), np.int64)
        slices[self.downward] = np.cumsum(is_column)[:, None] - np.outer(is_column, [1, 0])
        for node in reversed(self.downward):
            if self.children[node]:
                slices[node, 1] = slices[self.children[node][-1], 1]
        return slices

    def under(self, node: int) -> np.ndarray:
        return self.columns[slice(*self.slices[node])]

    def splits(self) -> frozenset[frozenset[int]]:
        """The ways that an edge parts the columns, which fix the tree whatever its root."""
        every = frozenset(range(self.n_columns))
        sides = (frozenset(self.under(node).tolist()) for node, _ in self.edges)
        return frozenset(
            every - side if 0 in side else side for side in sides if 1 < len(side) < len(every) - 1
        )

    def binary(self) -> "Tree":
        """The same latent tree with two children to each hidden node. No probability changes."""
        parents = self.parents.tolist()
        for node, children in enumerate(self.children):
            queue = list(children)
            while len(queue) > 2:
                parents[queue.pop(0)] = parents[queue.pop(0)] = len(parents)
                queue.append(len(parents))
                parents.append(node)
        return Tree(self.n_columns, np.array(parents if self.n_columns > 1 else [-1]))


def _hang(near: dict[int, set[int]], root: int) -> dict[int, int]:
    """Each node's parent, breadth first."""
    above, order = {root: -1}, [root]
    for node in order:
        fresh = sorted(near[node] - {above[node]})
        above.update(dict.fromkeys(fresh, node))
        order += fresh
    return above
