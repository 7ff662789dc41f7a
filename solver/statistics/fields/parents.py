"""For each field, a decision tree that sorts events by the codes that its own code depends on.

Those *parents* are codes of the last few events, and of the same event's earlier columns. An
event's *context* is a row of them: the columns of `Schema.codes` at lag 0, then at lag 1, and on.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spectrail.records import stored_as

DEEPEST_LAG = 4  # events back, at most; each further lag adds a candidate parent for every field
NONE = -1  # in place of a node or a parent


@stored_as("owners above parents firsts children")
@dataclass(frozen=True, eq=False)
class Forest:
    """The nodes of one field are consecutive, and each comes after the node above it."""

    owners: np.ndarray  # (nodes,): the field
    above: np.ndarray  # (nodes,); NONE for a root
    parents: np.ndarray  # (nodes,): the place in a context that it splits on; NONE for a leaf
    firsts: np.ndarray  # (nodes,): where its children begin
    children: np.ndarray  # a node for each code of the parent; NONE where events go no deeper

    @cached_property
    def roots(self) -> np.ndarray:
        """Of each field, and last the number of nodes."""
        return np.append(np.flatnonzero(self.above == NONE), len(self.above))

    def cells(self, sizes: np.ndarray) -> np.ndarray:
        """Where each node begins in a flat table with a cell for each code of its field."""
        return np.append(0, np.cumsum(sizes[1 + self.owners]))

    def descend(self, field: int, contexts: np.ndarray) -> np.ndarray:
        """The deepest node for each row of `contexts`."""
        nodes, rows = np.full(len(contexts), self.roots[field]), np.arange(len(contexts))
        while len(rows := rows[self.parents[nodes[rows]] != NONE]):
            here = nodes[rows]
            below = self.children[self.firsts[here] + contexts[rows, self.parents[here]]]
            rows = rows[below != NONE]
            nodes[rows] = below[below != NONE]
        return nodes
