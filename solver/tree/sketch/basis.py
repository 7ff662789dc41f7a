"""The tree basis: which triples the sketch counts, beside all pairs."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from spectrail.solver.core.contracts import Packed
from spectrail.solver.core.rows import Rows
from spectrail.solver.core.statistic import Sketch, Statistic
from spectrail.solver.tree.estimate.moments import Pairs, Triples, planes_of, triple_keys
from spectrail.solver.tree.estimate.paper import PaperPlan
from spectrail.solver.tree.estimate.spectral import probe_groups
from spectrail.solver.tree.models.shape import Tree

GIVEN = "given"  # the name of the user's own tree


@dataclass(frozen=True, eq=False)
class TreeBasis:
    """The sketch holds `pairs`, a lower triangle over planes, and `triples`, in order of key.

    Every entry counts rows, so none can overflow before the row count does.
    """

    states: np.ndarray  # int64 (columns,)
    origin: str  # how the tree was found
    tree: Tree  # that `spectral` uses
    probes: np.ndarray  # by node of its binary form
    paper: PaperPlan | None
    numeric: dict[int, list[float]] = field(default_factory=dict)  # by column, its ranges' edges

    name = "moments"  # it is its own statistic
    columns = frozenset[str]()

    @property
    def methods(self) -> tuple[str, ...]:
        return ("best", "spectral", "em", "chow-liu", *(["paper"] if self.paper else []))

    @cached_property
    def triple_planes(self) -> np.ndarray:
        """(triples, 3)."""
        return planes_of(self._keys)

    @property
    def statistics(self) -> list[Statistic[Rows]]:
        return [self]

    def empty_sketch(self) -> Sketch:
        planes = int(self.states.sum())
        return {
            "pairs": np.zeros(planes * (planes + 1) // 2, np.int64),
            "triples": np.zeros(len(self._keys), np.int64),
        }

    def add(self, sketch: Sketch, batch: Rows, sign: int = 1) -> None:
        from spectrail.solver.tree.sketch.kernel import count

        planes, totals = int(self.states.sum()), (sketch["pairs"], sketch["triples"])
        expected = planes * (planes + 1) // 2, len(self._keys), len(self.states)
        if (*map(len, totals), len(batch.codes)) != expected:
            raise ValueError("The sketch or the rows were made under another basis")
        if len(batch):
            count(np.ascontiguousarray(batch.codes), self.states, self.triple_planes, sign, *totals)

    def moments(self, sketch: Sketch) -> tuple[Pairs, Triples]:
        return Pairs(self.states, sketch["pairs"]), self.triples(sketch)

    def triples(self, sketch: Sketch) -> Triples:
        return Triples(self._keys, sketch["triples"])

    def pack(self) -> Packed:
        arrays = {"states": self.states, "parents": self.tree.parents, "probes": self.probes}
        if plan := self.paper:
            arrays["paper"] = np.array([plan.tree.parents, plan.representatives, plan.witnesses])
        numeric = {"numeric": list(map(list, self.numeric.items()))} if self.numeric else {}
        return Packed({"kind": "tree", "origin": self.origin, **numeric}, arrays)

    @cached_property
    def _keys(self) -> np.ndarray:
        wanted = [triple_keys(*sides).ravel() for sides in self._groups()]
        keys = np.sort(np.concatenate([[0], *wanted]))  # key 0 keeps the array from being empty
        return keys[np.append(True, keys[1:] != keys[:-1])]

    def _groups(self) -> Iterator[list[np.ndarray]]:
        starts = np.cumsum(self.states) - self.states
        presence = np.repeat(starts, self.states)
        for _, sides in probe_groups(self.tree.binary(), self.probes):
            yield sides
            yield [presence[side] for side in sides]
        for columns in self.paper.triples().values() if self.paper else ():
            yield [starts[column] + np.arange(self.states[column]) for column in columns]


def unpack_basis(packed: Packed) -> TreeBasis:
    states, plan = np.array(packed.arrays["states"], np.int64), packed.arrays.get("paper")
    return TreeBasis(
        states,
        packed.meta["origin"],
        Tree(len(states), packed.arrays["parents"]),
        packed.arrays["probes"],
        None if plan is None else PaperPlan(Tree(len(states), plan[0]), plan[1], plan[2]),
        dict(packed.meta.get("numeric", [])),
    )
