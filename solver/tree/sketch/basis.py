"""The tree basis and its choice: the tree, the probes, and the triples counted beside all pairs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from spectrail.errors import InputError
from spectrail.solver.core.contracts import BasisOptions, Packed
from spectrail.solver.core.holdout import Losses, is_better
from spectrail.solver.core.rows import Rows
from spectrail.solver.core.statistic import Sketch, Statistic
from spectrail.solver.tree.estimate.blend import SURE, row_losses
from spectrail.solver.tree.estimate.features import PROBES, SubtreeFeatures
from spectrail.solver.tree.estimate.moments import Pairs, Triples, planes_of, triple_keys
from spectrail.solver.tree.estimate.paper import PaperPlan, plan_paper
from spectrail.solver.tree.estimate.spectral import REGULARISED, SpectralEstimator, probe_groups
from spectrail.solver.tree.estimate.structure import candidate_trees, evident_rank
from spectrail.solver.tree.models.limits import MAX_PAPER_COUNTS, check_states
from spectrail.solver.tree.models.newick import read_newick
from spectrail.solver.tree.models.predictor import log_likelihood
from spectrail.solver.tree.models.shape import Tree

GIVEN = "given"  # the name of the user's own tree

_UNASKED_PAPER_COUNTS = 100_000  # beyond this, only a basis made for `paper` pays for its triples
_ROWS_TO_COMPARE = 4_000  # enough to show a clear gain, and quick beside the pilot's sketch
_LEAST_RANK = 4  # at which trees are compared, since real data needs more states than it shows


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


def choose_basis(
    pilot: Rows, names: Sequence[str], states: Sequence[int], options: BasisOptions
) -> TreeBasis:
    """A basis fitted to the pilot. It does not depend on the order of the pilot's rows."""

    def sketch_pilot(basis: TreeBasis) -> Sketch:
        sketch = basis.empty_sketch()
        basis.add(sketch, pilot)
        return sketch

    check_states(list(names), list(states))
    with threadpool_limits(1, "blas"):  # the count of threads could tip a close choice
        return fit_basis(sketch_pilot, pilot.codes, names, np.array(states, np.int64), options)


def fit_basis(
    sketch_pilot: Callable[[TreeBasis], Sketch],
    codes: np.ndarray,
    names: Sequence[str],
    states: np.ndarray,
    options: BasisOptions,
) -> TreeBasis:
    """Take the tree nearest to a true latent one, unless another clearly predicts `codes` better.

    Only one is kept, because its triples are most of the work of sketching.
    """
    given = None if options.tree is None else read_newick(options.tree, names)
    star = Tree.from_edges(len(states), [])
    bare = TreeBasis(states, "star", star, np.full((2 * len(states), 2, PROBES), -1), None)
    pairs, _ = bare.moments(sketch_pilot(bare))
    rank, offered = evident_rank(pairs), []
    for name, tree in ({GIVEN: given} if given else candidate_trees(pairs)).items():
        features = SubtreeFeatures(pairs, tree.binary())
        offered.append((TreeBasis(states, name, tree, features.choose_probes(), None), features))
    offered.sort(key=lambda each: each[1].misfit(rank))

    def losses(basis: TreeBasis, features: SubtreeFeatures) -> Losses:
        triples = basis.triples(sketch_pilot(basis))
        estimator = SpectralEstimator(pairs, triples, basis.tree, basis.probes, features)
        model = estimator.fit(replace(REGULARISED, rank=max(rank, _LEAST_RANK)))
        return row_losses(log_likelihood(model, compared))

    chosen = offered[0][0]
    if len(offered) > 1:
        compared = _spread_evenly(codes)
        if is_better(losses(*offered[1]), losses(*offered[0]), errors=SURE):
            chosen = offered[1][0]
    return replace(chosen, paper=_paper_plan(pairs, chosen.tree, options.method == "paper"))


def _spread_evenly(codes: np.ndarray) -> np.ndarray:
    """Some of the rows, the same whatever order they came in."""
    hashes = np.zeros(codes.shape[1], np.uint64)
    for cells in codes:
        hashes = (hashes + cells) * np.uint64(0x9E3779B97F4A7C15)
    chosen = np.argsort(hashes)[:: 1 + len(hashes) // _ROWS_TO_COMPARE]
    return np.ascontiguousarray(codes[:, chosen])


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
