"""The tree basis: which triples the sketch counts, beside all pairs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from spectrail.solver.family import BasisOptions, Packed, Sketch
from spectrail.solver.tree.limits import check_states
from spectrail.solver.tree.moments import Pairs, Triples, planes_of, triple_keys
from spectrail.solver.tree.paper import PaperPlan
from spectrail.solver.tree.rows import Rows
from spectrail.solver.tree.shape import Tree
from spectrail.solver.tree.spectral import probe_groups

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

    @property
    def methods(self) -> tuple[str, ...]:
        return ("best", "spectral", "em", "chow-liu", *(["paper"] if self.paper else []))

    @cached_property
    def triple_planes(self) -> np.ndarray:
        """(triples, 3)."""
        return planes_of(self._keys)

    def empty_sketch(self) -> Sketch:
        planes = int(self.states.sum())
        return {
            "pairs": np.zeros(planes * (planes + 1) // 2, np.int64),
            "triples": np.zeros(len(self._keys), np.int64),
        }

    def add(self, sketch: Sketch, batch: Rows, sign: int = 1) -> None:
        from spectrail.solver.tree.counting import count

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
        return Packed({"kind": "tree", "origin": self.origin}, arrays)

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


def choose_basis(
    pilot: Rows, names: Sequence[str], states: Sequence[int], options: BasisOptions
) -> TreeBasis:
    """A basis fitted to the pilot. It does not depend on the order of the pilot's rows."""
    from spectrail.solver.tree.choosing import fit_basis

    def sketch_pilot(basis: TreeBasis) -> Sketch:
        sketch = basis.empty_sketch()
        basis.add(sketch, pilot)
        return sketch

    check_states(list(names), list(states))
    with threadpool_limits(1, "blas"):  # the count of threads could tip a close choice
        return fit_basis(sketch_pilot, pilot.codes, names, np.array(states, np.int64), options)


def unpack_basis(packed: Packed) -> TreeBasis:
    states, plan = np.array(packed.arrays["states"], np.int64), packed.arrays.get("paper")
    return TreeBasis(
        states,
        packed.meta["origin"],
        Tree(len(states), packed.arrays["parents"]),
        packed.arrays["probes"],
        None if plan is None else PaperPlan(Tree(len(states), plan[0]), plan[1], plan[2]),
    )
