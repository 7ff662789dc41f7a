"""A tree of conditional probability tables, as EM and Chow-Liu give, with exact queries."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spectrail.solver.core.rows import MISSING, chances_of, draw
from spectrail.solver.tree.models.grid import Grid
from spectrail.solver.tree.models.shape import Tree

_MANY_CHILDREN = 8  # fewer messages than this cannot multiply to below the least float


@dataclass(frozen=True, eq=False)
class BayesTree:
    """P(row) is the sum, over the hidden nodes' states, of the product of P(node | parent).

    Queries are by sum-product, whose formulas are in `sum_product.py`. That compiles it for large
    batches; here it is in NumPy, and columns may be inner nodes too, as in a Chow-Liu tree.
    `codes` are (columns, rows), and all other arrays over rows have the rows last too.
    """

    structure: Tree
    tensors: list[np.ndarray]  # P(node | parent) as (parent's states, own), all above zero

    @property
    def is_latent(self) -> bool:
        """Whether every column is a leaf."""
        tree = self.structure
        return len(tree) > tree.n_columns and not any(tree.children[: tree.n_columns])

    @property
    def numbers_per_row(self) -> int:
        return sum(table.shape[0] + 2 * table.shape[1] for table in self.tensors)

    @property
    def free_parameters(self) -> int:
        return sum(table.size - len(table) for table in self.tensors)

    def log_likelihood(self, codes: np.ndarray) -> np.ndarray:
        return self._upward(codes)[2]

    def conditionals(
        self, codes: np.ndarray, wanted: Collection[int]
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """For each wanted column, P(state | the row's other cells), and log P(those cells)."""
        tree = self.structure
        below, messages, total = self._upward(codes)
        found, others = [np.empty(0)] * tree.n_columns, np.zeros(codes.shape)
        posterior = {-1: np.ones((1, codes.shape[1]))}
        for node in tree.downward:
            if not tree.children[node] and node not in wanted:
                continue
            belief = self.tensors[node].T @ (posterior[tree.parents[node]] / messages.pop(node))
            if node in below:
                belief *= below.pop(node)
            belief /= belief.sum(axis=0)
            if node < tree.n_columns:
                found[node] = belief = np.maximum(belief, 1e-300)
                others[node] = total - np.log(chances_of(belief, codes[node]))
                if tree.children[node]:
                    belief = np.where(codes[node] == MISSING, belief, self._evidence(node, codes))
            if tree.children[node]:
                posterior[node] = belief
        return found, others

    def sample(self, codes: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """The rows, with each missing cell drawn."""
        tree, below = self.structure, self._upward(codes)[0]
        drawn = np.zeros((len(tree) + 1, codes.shape[1]), np.uint16)  # the last is above the root
        for node in tree.downward:
            chances = self.tensors[node].T[:, drawn[tree.parents[node]]] * below.get(node, 1.0)
            drawn[node] = draw(chances, random)
            if node < tree.n_columns:
                drawn[node] = np.where(codes[node] == MISSING, drawn[node], codes[node])
        return drawn[: tree.n_columns].astype(np.uint8)

    def root_posterior(self, codes: np.ndarray) -> np.ndarray:
        """(states, rows), for a hidden root."""
        root = self.structure.root
        belief = self.tensors[root].T * self._upward(codes)[0][root]
        return belief / belief.sum(axis=0)

    def given_root(self) -> list[np.ndarray]:
        """For each column, P(its state | the root's)."""
        tree = self.structure
        found = {tree.root: np.eye(self.tensors[tree.root].shape[1])}
        for node in tree.downward[1:]:
            found[node] = found[tree.parents[node]] @ self.tensors[node]
        return [found[column] for column in range(tree.n_columns)]

    def on_cells(self, grids: dict[int, Grid]) -> "BayesTree":
        """From a tree over ranges: each range becomes a hidden state, with its cells below it."""
        size, tensors = len(self.structure), list(self.tensors)
        moved = {column: size + place for place, column in enumerate(grids)}
        parents = [moved.get(parent, parent) for parent in self.structure.parents.tolist()]
        for column, grid in grids.items():
            parents.append(parents[column])
            tensors.append(tensors[column])
            parents[column] = moved[column]
            tensors[column] = grid.membership.T * grid.shares_of_range + 1e-30
        return BayesTree(Tree(self.structure.n_columns, np.array(parents)), tensors)

    def on_ranges(self, grids: dict[int, Grid]) -> "BayesTree":
        tensors = [t @ grids[n].membership if n in grids else t for n, t in enumerate(self.tensors)]
        return BayesTree(self.structure, tensors)

    def _upward(
        self, codes: np.ndarray
    ) -> tuple[dict[int, np.ndarray], dict[int, np.ndarray], np.ndarray]:
        """The product of each node's children's messages, its own message, and log P(row)."""
        tree = self.structure
        below, messages, total = {}, {}, np.zeros(codes.shape[1])
        for node in reversed(tree.downward):
            children = tree.children[node]
            if not children:
                messages[node] = self._leaf_messages[node].take(codes[node], axis=1, mode="clip")
                continue
            product = messages[children[0]]
            for child in children[1:]:
                product = product * messages[child]
                scale = product.sum(axis=0)
                product *= 1 / scale
                total += np.log(scale)
                if (
                    len(children) > _MANY_CHILDREN
                ):  # a state that many children rule out may yet be observed
                    np.maximum(product, 1e-200, out=product)
            below[node] = product
            if node < tree.n_columns:
                product = product * self._evidence(node, codes)
                scale = product.sum(axis=0)
                product /= scale
                total += np.log(scale)
            messages[node] = self.tensors[node] @ product
        return below, messages, total + np.log(messages[tree.root][0])

    def _evidence(self, column: int, codes: np.ndarray) -> np.ndarray:
        states = np.arange(self.tensors[column].shape[1])[:, None]
        return (codes[column] == states) | (codes[column] == MISSING)

    @cached_property
    def _leaf_messages(self) -> list[np.ndarray]:
        """For each state, and last for a missing cell."""
        tables = self.tensors[: self.structure.n_columns]
        return [np.column_stack([table, np.ones(len(table))]) for table in tables]
