from functools import partial

import numpy as np
import pytest
from support.reference_tree import basis_for, every_row, reference_sketch

from spectrail.data.simulate.tree import SHAPES, random_tree
from spectrail.errors import InputError
from spectrail.solver.core.contracts import BasisOptions
from spectrail.solver.tree.estimate.paper import fit_paper
from spectrail.solver.tree.estimate.spectral import SpectralEstimator, SpectralRecipe
from spectrail.solver.tree.models.newick import read_newick, write_newick
from spectrail.solver.tree.models.shape import Tree
from spectrail.solver.tree.sketch.basis import fit_basis

POPULATION = 1e18


def shape_of(truth):
    return Tree(truth.n_columns, np.array(truth.parents))


def population(truth, states, tree=None):
    """The basis and the moments that endless rows would give, with every row and its chance."""
    rows = every_row([states] * truth.n_columns)
    joint = np.exp(truth.log_prob(rows))
    sketch = partial(reference_sketch, codes=rows, weights=POPULATION * joint)
    sizes, pilot = np.full(truth.n_columns, states), truth.sample(1000, np.random.default_rng(0))
    basis = fit_basis(sketch, pilot, truth.names, sizes, BasisOptions(tree=tree))
    return basis, basis.moments(sketch(basis)), rows, joint


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("columns", "states", "hidden"), [(12, 2, 2), (8, 3, 2), (6, 4, 3)])
def test_population_moments_give_the_structure_and_the_joint(shape, columns, states, hidden):
    truth = random_tree(columns, states, hidden, columns, shape)
    basis, moments, rows, joint = population(truth, states)
    assert joint.sum() == pytest.approx(1)
    assert shape_of(truth).splits() <= basis.paper.tree.splits()
    paper = fit_paper(basis.paper, *moments, hidden)
    assert np.abs(np.exp(paper.log_likelihood(rows)) - joint).sum() < 1e-10
    estimator = SpectralEstimator(*moments, basis.tree, basis.probes)
    spectral = estimator.fit(SpectralRecipe(rank=hidden, floor=1e-9))
    assert np.abs(np.exp(spectral.log_likelihood(rows)) - joint).sum() < 1e-7


@pytest.mark.parametrize("shape", ["wide", "balanced"])
def test_paper_takes_any_given_tree(shape):
    truth = random_tree(12, 2, 2, 3, shape)  # some hidden nodes have no observed neighbour
    basis, moments, rows, joint = population(truth, 2, write_newick(shape_of(truth), truth.names))
    assert basis.paper.tree.splits() == shape_of(truth).splits()
    paper = fit_paper(basis.paper, *moments, 2)
    assert np.abs(np.exp(paper.log_likelihood(rows)) - joint).sum() < 1e-10


@pytest.mark.parametrize("shape", ["chain", "random"])
def test_a_deep_tree_is_recovered_from_a_sample(shape):
    truth = random_tree(40, 3, 2, 0, shape)
    basis = basis_for(truth.sample(60_000, np.random.default_rng(0)), [3] * 40)
    assert basis.tree.splits() == shape_of(truth).splits()


def test_newick_survives_odd_names_and_depth():
    names = ["a b", "it's", "(x,y):1;", "", "naïve_1", "[c]", *map(str, range(1500))]
    tree = shape_of(random_tree(len(names), 2, 2, 0, "chain"))
    assert read_newick(write_newick(tree, names), names).splits() == tree.splits()


@pytest.mark.parametrize(
    "text",
    [
        "((a,b),(c,d e));",
        "[tree 1]\n( (a:0.1, 'b':1e-3)95:2 , ((c,d_e))inner )root;\n",
        '(("b")a,c,"d e")',
    ],
)
def test_newick_as_other_tools_write_it(text):
    assert read_newick(text, ["a", "b", "c", "d e"]).splits() == {frozenset([2, 3])}


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("((a,b),c", "not in Newick form"),
        ("(a,,b,c);", "not in Newick form"),
        ("(a,b,c));", "not in Newick form"),
        ("(a,b,c);(a,b,c);", "not in Newick form"),
        ("", "not in Newick form"),
        ("(a,b,c,z);", "'z', and the model has no such column"),
        ("(a,b,(c,a));", "'a' more than once"),
        ("(a,b);", "lacks 'c'"),
    ],
)
def test_a_wrong_tree_is_refused(text, fault):
    with pytest.raises(InputError, match=fault):
        read_newick(text, ["a", "b", "c"])
