"""Choosing the tree, the probes and the paper's triples that a basis fixes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from spectrail.errors import InputError
from spectrail.solver.core.contracts import BasisOptions
from spectrail.solver.core.holdout import Losses, is_better
from spectrail.solver.core.rows import Rows
from spectrail.solver.core.statistic import Sketch
from spectrail.solver.tree.estimate.blend import SURE, row_losses
from spectrail.solver.tree.estimate.features import PROBES, SubtreeFeatures
from spectrail.solver.tree.estimate.moments import Pairs
from spectrail.solver.tree.estimate.paper import PaperPlan, plan_paper
from spectrail.solver.tree.estimate.spectral import REGULARISED, SpectralEstimator
from spectrail.solver.tree.estimate.structure import candidate_trees, evident_rank
from spectrail.solver.tree.models.limits import MAX_PAPER_COUNTS, check_states
from spectrail.solver.tree.models.newick import read_newick
from spectrail.solver.tree.models.predictor import log_likelihood
from spectrail.solver.tree.models.shape import Tree
from spectrail.solver.tree.sketch.basis import GIVEN, TreeBasis

_UNASKED_PAPER_COUNTS = 100_000  # beyond this, only a basis made for `paper` pays for its triples
_ROWS_TO_COMPARE = 4_000  # enough to show a clear gain, and quick beside the pilot's sketch
_LEAST_RANK = 4  # at which trees are compared, since real data needs more states than it shows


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
