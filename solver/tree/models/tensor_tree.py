"""A spectral model: messages pass through three-way tensors, and no hidden state is recovered."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spectrail.solver.core.rows import MISSING, chances_of, draw
from spectrail.solver.tree.models.grid import Grid
from spectrail.solver.tree.models.shape import Tree

_TINY = 1e-300  # keeps a message of zeros from dividing by zero


@dataclass(frozen=True, eq=False)
class TensorTree:
    """P(cells) is the root's message. All arrays over rows have the rows last.

    A column in state x sends row x of its tensor, or the sum of the rows if it is missing. A hidden
    node sends message[a] = sum_bc tensor[a, b, c] left[b] right[c].

    An estimate can be negative, so each conditional is raised to `floor` times the marginal,
    and a likelihood is the product of such conditionals, depth first. It sums to one.
    """

    structure: Tree  # as learnt or given
    tree: Tree  # its binary form
    tensors: list[np.ndarray]  # a column's is (states, out), a hidden node's (out, left, right)
    floor: float
    is_raw: bool  # `conditionals` are left as estimated

    @property
    def numbers_per_row(self) -> int:
        return 2 * sum(t.shape[0] + t.shape[1] for t in self.tensors)

    @cached_property
    def numbers_in_a_walk(self) -> int:
        """For each row: a walk holds two messages for each node above the one it has reached."""
        held = {-1: 0}
        for node in self.tree.downward:
            held[node] = held[self.tree.parents[node]] + 2 * max(self.tensors[node].shape)
        return max(held.values())

    @property
    def free_parameters(self) -> int:
        return sum(tensor.size - 1 for tensor in self.tensors)

    def log_likelihood(self, codes: np.ndarray) -> np.ndarray:
        total = np.zeros(codes.shape[1])

        def score(column: int, chances: np.ndarray) -> np.ndarray:
            total[:] += np.log(chances_of(chances, codes[column]))
            return codes[column]

        self._walk(self._blank, codes.shape[1], score)
        return total

    def conditionals(
        self, codes: np.ndarray, wanted: Collection[int]
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """For each wanted column, P(state | the row's other cells), and log P(those cells)."""
        tree, inside = self.tree, self._upward(codes)
        outside = {tree.root: np.ones((1, codes.shape[1]))}
        for node in tree.downward:
            if tree.children[node]:
                tensor, (left, right) = self.tensors[node], tree.children[node]
                outside[left] = _pass(tensor.swapaxes(0, 1), outside[node], inside[right])
                outside[right] = _pass(tensor.transpose(2, 0, 1), outside.pop(node), inside[left])
        found = [np.empty(0)] * tree.n_columns
        for column in wanted:
            raw = _normalised(self.tensors[column] @ outside[column])
            found[column] = raw if self.is_raw else self._clip(column, raw)
        return found, np.zeros(codes.shape)  # it is never blended, so nothing weighs by them

    def sample(self, codes: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """The rows, with each missing cell drawn."""
        drawn = codes.copy()

        def fill(column: int, chances: np.ndarray) -> np.ndarray:
            drawn[column] = np.where(codes[column] == MISSING, draw(chances, random), codes[column])
            return drawn[column]

        self._walk(self._upward(codes), codes.shape[1], fill)
        return drawn

    def on_cells(self, grids: dict[int, Grid]) -> "TensorTree":
        """From a tree over ranges: within a range, the cells are as likely as they are overall."""
        tensors = list(self.tensors)
        for column, grid in grids.items():
            tensors[column] = tensors[column][grid.ranges] * grid.shares_of_range[:, None]
        return replace(self, tensors=tensors)

    def on_ranges(self, grids: dict[int, Grid]) -> "TensorTree":
        tensors = [
            grids[n].membership.T @ t if n in grids else t for n, t in enumerate(self.tensors)
        ]
        return replace(self, tensors=tensors)

    def _walk(
        self, ahead: list[np.ndarray], rows: int, visit: Callable[[int, np.ndarray], np.ndarray]
    ) -> None:
        """Settle each column in turn, given those before it and the messages of those `ahead`."""
        tree = self.tree
        outside, inside = {tree.root: np.ones((1, rows))}, {}
        for node in tree.downward:
            if tree.children[node]:
                tensor, (left, right) = self.tensors[node], tree.children[node]
                outside[left] = _pass(tensor.swapaxes(0, 1), outside[node], ahead[right])
                continue
            chances = self._clip(node, _normalised(self.tensors[node] @ outside.pop(node)))
            inside[node] = self._leaf(node, visit(node, chances))
            while node != tree.root:
                parent = int(tree.parents[node])
                tensor, (left, right) = self.tensors[parent], tree.children[parent]
                if node == left:
                    outside[right] = _pass(
                        tensor.transpose(2, 0, 1), outside.pop(parent), inside[left]
                    )
                    break
                inside[parent] = _pass(tensor, inside.pop(left), inside.pop(right))
                node = parent

    def _upward(self, codes: np.ndarray) -> list[np.ndarray]:
        inside = [np.empty(0)] * len(self.tree)
        for node in reversed(self.tree.downward):
            if children := self.tree.children[node]:
                inside[node] = _pass(self.tensors[node], *(inside[child] for child in children))
            else:
                inside[node] = self._leaf(node, codes[node])
        return inside

    def _leaf(self, column: int, codes: np.ndarray) -> np.ndarray:
        return self._leaf_messages[column].take(codes, axis=1, mode="clip")

    def _clip(self, column: int, chances: np.ndarray) -> np.ndarray:
        clipped = np.minimum(np.maximum(chances, self._floors[column]), 1)
        return clipped / clipped.sum(axis=0)

    @cached_property
    def _leaf_messages(self) -> list[np.ndarray]:
        """For each state, and last for a missing cell."""
        leaves = self.tensors[: self.tree.n_columns]
        return [np.column_stack([leaf.T, leaf.sum(axis=0)]) for leaf in leaves]

    @cached_property
    def _blank(self) -> list[np.ndarray]:
        return self._upward(np.full((self.tree.n_columns, 1), MISSING, np.uint8))

    @cached_property
    def _floors(self) -> list[np.ndarray]:
        if self.is_raw:
            return [np.array(self.floor)] * self.tree.n_columns
        return [self.floor * leaf[:, :1] for leaf in self.tensors[: self.tree.n_columns]]


def _pass(tensor: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Contract the last two axes, row by row. Only a message's direction matters."""
    if second.shape[1] == 1:
        message = (tensor @ second[:, 0]) @ first
    else:
        half = tensor.reshape(-1, tensor.shape[2]) @ second
        message = np.einsum("abr,br->ar", half.reshape(*tensor.shape[:2], -1), first)
    return message / np.maximum(np.abs(message).max(axis=0), _TINY)


def _normalised(weights: np.ndarray) -> np.ndarray:
    total = weights.sum(axis=0)
    usable = np.abs(total) > 1e-100
    return np.where(usable, weights / np.where(usable, total, 1), 1 / len(weights))
