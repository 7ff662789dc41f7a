"""The tree basis: which triples the sketch counts, beside all pairs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from spectrail.errors import InputError
from spectrail.solver.family import BasisOptions, Packed, Sketch
from spectrail.solver.tree.features import SubtreeFeatures
from spectrail.solver.tree.limits import MAX_PAPER_COUNTS, check_states
from spectrail.solver.tree.moments import Pairs, Triples, planes_of, triple_keys
from spectrail.solver.tree.newick import read_newick
from spectrail.solver.tree.paper import PaperPlan, plan_paper
from spectrail.solver.tree.rows import Rows
from spectrail.solver.tree.shape import Tree
from spectrail.solver.tree.spectral import probe_groups
from spectrail.solver.tree.structure import candidate_trees, evident_rank

GIVEN = "given"  # the name of the user's own tree
_UNASKED_PAPER_COUNTS = 100_000  # beyond this, only a basis made for `paper` pays for its triples


@dataclass(frozen=True, eq=False)
class TreeBasis:
    """The sketch holds `pairs`, a lower triangle over planes, and `triples`, in order of key.

    Every entry counts rows, so none can overflow before the row count does.
    """

    states: np.ndarray  # int64 (columns,)
    trees: dict[str, Tree]  # the structures that `spectral` may use, the best fitting first
    probes: dict[str, np.ndarray]  # for each, by node of its binary form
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
        return Pairs(self.states, sketch["pairs"]), Triples(self._keys, sketch["triples"])

    def pack(self) -> Packed:
        arrays = {"states": self.states}
        for place, name in enumerate(self.trees):
            arrays[f"parents_{place}"] = self.trees[name].parents
            arrays[f"probes_{place}"] = self.probes[name]
        if plan := self.paper:
            arrays["paper"] = np.array([plan.tree.parents, plan.representatives, plan.witnesses])
        return Packed({"kind": "tree", "trees": list(self.trees)}, arrays)

    @cached_property
    def _keys(self) -> np.ndarray:
        keys = np.concatenate([[0], *(triple_keys(*sides).ravel() for sides in self._groups())])
        keys.sort()
        return keys[
            np.append(True, keys[1:] != keys[:-1])
        ]  # key 0 keeps the array from being empty

    def _groups(self) -> Iterator[list[np.ndarray]]:
        starts = np.cumsum(self.states) - self.states
        presence = np.repeat(starts, self.states)
        for name, tree in self.trees.items():
            for _, sides in probe_groups(tree.binary(), self.probes[name]):
                yield sides
                yield [presence[side] for side in sides]
        for columns in self.paper.triples().values() if self.paper else ():
            yield [starts[column] + np.arange(self.states[column]) for column in columns]


def choose_basis(
    pilot: Rows, names: Sequence[str], states: Sequence[int], options: BasisOptions
) -> TreeBasis:
    """A basis fitted to the pilot. It does not depend on the order of the pilot's rows."""
    check_states(list(names), list(states))
    bare = pairs_only(states)
    sketch = bare.empty_sketch()
    bare.add(sketch, pilot)
    return basis_from_pairs(bare.moments(sketch)[0], names, options)


def pairs_only(states: Sequence[int]) -> TreeBasis:
    return TreeBasis(np.array(states, np.int64), {}, {}, None)


def basis_from_pairs(pairs: Pairs, names: Sequence[str], options: BasisOptions) -> TreeBasis:
    given = None if options.tree is None else read_newick(options.tree, names)
    with threadpool_limits(1, "blas"):  # the count of threads could tip a close choice
        trees = candidate_trees(pairs) if given is None else {GIVEN: given}
        probes, misfits, rank = {}, {}, evident_rank(pairs)
        for name, tree in trees.items():
            features = SubtreeFeatures(pairs, tree.binary())
            probes[name], misfits[name] = features.choose_probes(), features.misfit(rank)
        trees = {name: trees[name] for name in sorted(trees, key=misfits.__getitem__)}
        paper = _paper_plan(pairs, next(iter(trees.values())), options.method == "paper")
    return TreeBasis(pairs.states, trees, probes, paper)


def unpack_basis(packed: Packed) -> TreeBasis:
    arrays, names = packed.arrays, packed.meta["trees"]
    n = len(arrays["states"])
    plan = arrays.get("paper")
    return TreeBasis(
        np.array(arrays["states"], np.int64),
        {name: Tree(n, arrays[f"parents_{place}"]) for place, name in enumerate(names)},
        {name: arrays[f"probes_{place}"] for place, name in enumerate(names)},
        None if plan is None else PaperPlan(Tree(n, plan[0]), plan[1], plan[2]),
    )


def _paper_plan(pairs: Pairs, tree: Tree, is_asked: bool) -> PaperPlan | None:
    if pairs.varies.sum() < 3:
        if is_asked:
            raise InputError("--method paper needs three columns that vary. Use another method.")
        return None
    plan = plan_paper(pairs, tree)
    counts = int(pairs.states[list(plan.triples().values())].prod(axis=1).sum())
    if is_asked and counts > MAX_PAPER_COUNTS:
        raise InputError(
            f"--method paper needs {counts:,} counts for these columns, and the limit is "
            f"{MAX_PAPER_COUNTS:,}. Lower --max-symbols or --bins, or use another method."
        )
    return plan if is_asked or counts <= _UNASKED_PAPER_COUNTS else None
