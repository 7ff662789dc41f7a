"""The counts of each field's codes by their parents, and the choice of those parents."""

import math
from collections import deque
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spectrail.jit import kernel
from spectrail.records import from_stored, to_stored
from spectrail.solver.core.codes import Codes
from spectrail.solver.core.contracts import Packed
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.statistic import AtOnce, Sketch
from spectrail.solver.statistics.fields.parents import DEEPEST_LAG, NONE, Forest
from spectrail.solver.statistics.fields.schema import SYMBOL, Schema, depths_of

MOST_CELLS = 1 << 20  # of all fields together: 8 MB
_GROWING_WORK = 4e8  # pilot events times fields times candidates, for each level of the trees
_MOST_EVENTS = 500_000  # that the trees are grown on
_FEW_COLUMNS = 32  # with more, only a field's own codes and the symbol are tried beyond lag 1
_FEWEST_IN_NODE = 4  # events of the pilot
_CONCENTRATION = (2.0, 32.0)  # tried for the Dirichlet prior that ties children to their node


@dataclass(frozen=True, eq=False)
class FieldCounts:
    """Each event adds one for each field, at its code in the deepest node that it reaches."""

    schema: Schema
    forest: Forest

    name = "field_counts"
    radius = DEEPEST_LAG + 1  # the oldest code may be a repeat of the event before it

    @classmethod
    def chosen(cls, pilot: Episodes, schema: Schema) -> "FieldCounts":
        previous = schema.previous(pilot.events, pilot.offsets)
        codes = schema.codes(pilot.symbols, pilot.events, previous)
        return cls(schema, _grow_forest(codes, depths_of(pilot.offsets), schema))

    @property
    def columns(self) -> frozenset[str]:
        return self.schema.columns

    def pack(self) -> Packed:
        packed = self.schema.pack()
        return Packed(packed.meta, packed.arrays | to_stored(self.forest, "field_tree_"))

    @classmethod
    def unpack(cls, packed: Packed, codes: Codes) -> "FieldCounts":
        return cls(Schema.unpack(packed), from_stored(Forest, packed.arrays, "field_tree_"))

    def empty_sketch(self) -> Sketch:
        return {self.name: np.zeros((self._cells[-1], 1), np.int64)}

    def adder(self, sketch: Sketch, sign: int) -> AtOnce:
        return AtOnce(self, sketch, sign)

    def add(self, sketch: Sketch, batch: Episodes, sign: int = 1) -> None:
        if not len(batch.symbols):
            return
        schema, forest = self.schema, self.forest
        previous = schema.previous(batch.events, batch.offsets)
        codes = schema.codes(batch.symbols, batch.events, previous, self._wanted)
        # The first events of a stretch have lost their parents.
        skipped = np.where(batch.started, 0, self.radius)
        lags, columns = np.divmod(forest.parents, len(schema.sizes))
        nodes = np.column_stack([lags, columns, forest.firsts, self._cells[:-1]])
        trees = forest.roots, nodes, np.array(forest.children), schema.sizes
        _count(codes, np.array(batch.offsets), skipped, *trees, sketch[self.name].reshape(-1), sign)

    def tables(self, sketch: Sketch) -> list[np.ndarray]:
        """For each field, (nodes, codes) counts of the events that went no deeper."""
        parts = np.split(sketch[self.name].ravel(), self._cells[self.forest.roots[1:-1]])
        return [p.reshape(-1, f.n_codes) for p, f in zip(parts, self.schema.fields, strict=True)]

    @cached_property
    def _cells(self) -> np.ndarray:
        return self.forest.cells(self.schema.sizes)

    @cached_property
    def _wanted(self) -> list[int]:
        parents = self.forest.parents[self.forest.parents != NONE] % len(self.schema.sizes)
        return sorted({*parents.tolist(), *range(1, len(self.schema.fields) + 1)})


def _grow_forest(codes: np.ndarray, depths: np.ndarray, schema: Schema) -> Forest:
    """Greedily, each node splitting on the parent that most raises the marginal likelihood."""
    n_columns, n_fields = len(codes), len(schema.fields)
    varies = codes.min(axis=1, initial=255) < codes.max(axis=1, initial=0)
    candidates = [_candidates(field, varies) for field in range(n_fields)]
    most = min(_GROWING_WORK / max(sum(map(len, candidates)), 1), _MOST_EVENTS)
    rows = np.linspace(0, len(depths) - 1, min(int(most), len(depths))).astype(np.int64)
    contexts = np.empty(((DEEPEST_LAG + 1) * n_columns, len(rows)), np.uint8)
    for place in {place for each in candidates for place in each.tolist()}:
        lag, column = divmod(place, n_columns)
        earlier = codes[column].take(rows - lag, mode="clip")
        contexts[place] = np.where(depths[rows] >= lag, earlier, schema.sizes[column])
    widths = np.tile(schema.sizes + 1, DEEPEST_LAG + 1)

    nodes: list[list[int]] = []  # the columns of a `Forest`
    children: list[int] = []
    for field, tried in enumerate(candidates):
        own, size = codes[1 + field, rows], int(schema.sizes[1 + field])
        last_node = len(nodes) + MOST_CELLS // max(varies[1 : 1 + n_fields].sum(), 1) // size
        waiting = deque([(len(nodes), np.arange(len(rows)))])
        nodes.append([field, NONE, NONE, 0])
        while waiting and len(tried) and len(nodes) < last_node:
            node, reached = waiting.popleft()
            gains = _gains(contexts, tried, widths, reached, own[reached], size)
            if gains.max() <= math.log(len(tried)):  # the price of naming the parent
                continue
            parent = int(tried[gains.argmax()])
            nodes[node][2:] = parent, len(children)
            values = contexts[parent, reached]
            ends = np.cumsum(np.bincount(values, minlength=widths[parent]))
            for part in np.split(reached[np.argsort(values, kind="stable")], ends[:-1]):
                children.append(len(nodes) if len(part) >= _FEWEST_IN_NODE else NONE)
                if len(part) >= _FEWEST_IN_NODE:
                    waiting.append((len(nodes), part))
                    nodes.append([field, node, NONE, 0])
    owners, above, parents, firsts = np.array(nodes, np.int64).T.copy()
    return Forest(owners, above, parents, firsts, np.array([*children, NONE], np.int64))


def _candidates(field: int, varies: np.ndarray) -> np.ndarray:
    """The places in a context that a field's code may depend on."""
    columns, own = np.arange(len(varies)), 1 + field
    allowed = np.tile(varies & varies[own], (DEEPEST_LAG + 1, 1))
    allowed[0] &= columns < own  # a level comes after every code, as the numbers are drawn last
    if varies.sum() > _FEW_COLUMNS:
        allowed[2:] &= (columns == own) | (columns == SYMBOL)
    return np.flatnonzero(allowed)


@kernel()
def _gains(
    contexts: np.ndarray,
    candidates: np.ndarray,
    widths: np.ndarray,
    rows: np.ndarray,
    codes: np.ndarray,
    size: int,
) -> np.ndarray:
    """The nats that a split on each candidate saves.

    With the node's own shares p, a child's counts c have the Dirichlet-multinomial likelihood

        G(a) / G(a + sum c) * product G(a p + c) / G(a p)

    where G is the gamma function and a the concentration. Without a split it is product p^c.
    """
    shares, gains, unsplit = np.zeros(size), np.zeros(len(candidates)), 0.0
    for code in codes:
        shares[code] += 1 / len(codes)
    for share in shares:
        unsplit += len(codes) * share * math.log(max(share, 1e-300))
    if unsplit > -1:
        return gains
    counts = np.zeros((256, size), np.int32)
    for number in range(len(candidates)):
        values = contexts[candidates[number]]
        for event in range(len(rows)):
            counts[values[np.uint64(rows[event])], codes[event]] += 1
        best = -np.inf
        for concentration in _CONCENTRATION:
            split = 0.0
            for value in range(widths[candidates[number]]):
                total = 0
                for code in range(size):
                    count = counts[value, code]
                    if count:
                        prior = concentration * shares[code]
                        split += math.lgamma(prior + count) - math.lgamma(prior)
                        total += count
                if total:
                    split += math.lgamma(concentration) - math.lgamma(concentration + total)
            best = max(best, split)
        gains[number] = best - unsplit
        counts[: widths[candidates[number]]] = 0
    return gains


@kernel()
def _count(
    codes: np.ndarray,
    offsets: np.ndarray,
    skipped: np.ndarray,
    roots: np.ndarray,
    nodes: np.ndarray,
    children: np.ndarray,
    sizes: np.ndarray,
    counts: np.ndarray,
    sign: int,
) -> None:
    """A row of `nodes` is its parent's lag and column, its first child and its first cell."""
    for field in range(len(roots) - 1):
        own, root = codes[1 + field], roots[field]
        for episode in range(len(skipped)):
            start, stop = offsets[episode], offsets[episode + 1]
            first = min(start + skipped[episode], stop)
            if nodes[root, 0] < 0 and sizes[1 + field] == 2:  # a plain number: count its nulls
                nulls = np.int64(own[first:stop].sum())
                counts[nodes[root, 3]] += sign * (stop - first - nulls)
                counts[nodes[root, 3] + 1] += sign * nulls
                continue
            for event in range(first, stop):
                node = root
                while nodes[node, 0] >= 0:
                    earlier, column = event - nodes[node, 0], nodes[node, 1]
                    code = np.int64(codes[column, earlier]) if earlier >= start else sizes[column]
                    child = children[nodes[node, 2] + code]
                    if child == NONE:
                        break
                    node = child
                counts[nodes[node, 3] + own[event]] += sign
