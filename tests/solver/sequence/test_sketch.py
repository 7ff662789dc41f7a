import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.reference_sketch import reference_sketch, strings_of
from support.sketching import bursty, first_statistic, sketch_of, stretches

from spectrail.errors import InputError
from spectrail.solver.core.contracts import BasisOptions
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.fit.contexts import summed
from spectrail.solver.statistics.contexts import choose
from spectrail.solver.statistics.contexts.kernel import Bins
from spectrail.solver.statistics.contexts.panels import FEATURE_LIMIT, as_panels


@settings(max_examples=60)
@given(
    data=st.data(),
    n_symbols=st.sampled_from([0, 1, 2, 5, 40, 5000]),
    projection=st.sampled_from(["learned", "gaussian", "none"]),
    dim=st.sampled_from([None, 1, 7, 32]),
    max_test_length=st.sampled_from([None, 1, 3]),
    open_ends=st.booleans(),
)
def test_sketch_equals_the_reference(data, n_symbols, projection, dim, max_test_length, open_ends):
    codes = sorted({0, n_symbols // 2, n_symbols})
    options = BasisOptions("best", projection, dim, max_test_length, open_ends=open_ends)
    pilot = data.draw(stretches(codes))
    basis = first_statistic(pilot, n_symbols, options)
    log = Episodes.concatenate([pilot, data.draw(stretches(codes))])
    sketch = sketch_of(basis, log)
    assert np.array_equal(sketch["table"], reference_sketch(basis, log)["table"])
    basis.add(sketch, log, sign=-1)
    assert not sketch["table"].any()


@pytest.mark.parametrize("n_symbols", [3, 300, 65_000])
def test_large_batches_equal_the_reference(n_symbols):
    basis = first_statistic(bursty(n_symbols, 30_000, 1), n_symbols, BasisOptions(dim=32))
    log = bursty(n_symbols, 40_000, 2)
    assert np.array_equal(sketch_of(basis, log)["table"], reference_sketch(basis, log)["table"])


def test_moments_count_every_occurrence():
    log = bursty(3, 300, 0)
    basis = first_statistic(log, 3, BasisOptions())
    counts, ends = summed(basis, sketch_of(basis, log))[:, :2].T
    text = "".join(
        "4" + "".join(map(str, episode)) + "."
        for episode in np.split(log.symbols, log.offsets[1:-1])
    )
    assert (counts[0], ends[0]) == (300 + len(log), len(log))
    for row, string in list(enumerate(strings_of(basis.contexts)))[1:]:
        word = "".join(map(str, string))
        assert counts[row] == sum(text.startswith(word, at) for at in range(len(text)))
        assert ends[row] == text.count(word + ".")


@pytest.mark.parametrize("dim", [32, 96])
@pytest.mark.parametrize("extreme", [FEATURE_LIMIT, -FEATURE_LIMIT])
def test_no_counter_overflows_below_ten_trillion_events(extreme, dim):
    positions = 2 * 10**13  # every event an episode of its own
    batch = 1_200_003  # far more than the kernel's 16-bit sums can hold
    table = np.array([[1, 0] + [extreme] * dim]) * (positions - batch)
    zeros = np.zeros(batch, np.uint16)
    bins = Bins(table, as_panels(np.full((1, dim), extreme, np.int16)), 1)
    bins.add(zeros, zeros)
    bins.flush()
    assert table[0].tolist() == [positions, 0] + [positions * extreme] * dim


@pytest.mark.parametrize("rows", [1, 256, 257, 70_000])
def test_bins_that_fill_at_any_moment_add_every_feature_exactly(rows, monkeypatch):
    monkeypatch.setattr("spectrail.solver.statistics.contexts.kernel._LARGEST_BIN", 3_008)
    rng = np.random.default_rng(rows)
    values = np.arange(-FEATURE_LIMIT, FEATURE_LIMIT + 1, dtype=np.int16)
    features = rng.permuted(np.tile(values[:, None], 100), axis=0)
    contexts = (rows * rng.random(40_000) ** 6).astype(np.uint32 if rows >> 16 else np.uint16)
    tests = rng.integers(0, len(features), len(contexts)).astype(np.uint16)
    table, expected = np.zeros((2, rows, 102), np.int64)
    bins = Bins(table, as_panels(features), -1)
    for part in np.split(np.arange(len(tests)), [0, 1, 5_000, 5_001, 23_456]):
        bins.add(contexts[part], tests[part])
    bins.flush()
    np.subtract.at(expected[:, 0], contexts, 1)
    np.subtract.at(expected[:, 2:], contexts, features[tests].astype(np.int64))
    assert np.array_equal(table, expected)


@pytest.mark.parametrize("code", [-1, 3])
def test_codes_outside_the_alphabet_are_refused(code):
    basis = first_statistic(Episodes.from_lists([[0, 1]]), 2, BasisOptions())
    with pytest.raises(ValueError, match="codes from 0 to 2"):
        sketch_of(basis, Episodes.from_lists([[code]]))


@pytest.mark.parametrize("offsets", [[0, 1], [1, 2], [0, 3, 2], [0, 2, 1, 2]])
def test_wrong_offsets_are_refused(offsets):
    basis = first_statistic(Episodes.from_lists([[0, 1]]), 2, BasisOptions())
    with pytest.raises(ValueError, match="match their offsets"):
        sketch_of(basis, Episodes.whole(np.zeros(2), np.array(offsets)))


@pytest.mark.parametrize("open_ends", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        BasisOptions(dim=8),
        BasisOptions("paper", dim=8),
        BasisOptions("paper", "none", max_test_length=3),
    ],
)
def test_only_the_events_within_reach_of_a_seam_matter(options, open_ends):
    # Long repeats make the longest contexts and tests occur, at the seams too.
    symbols = np.repeat(np.random.default_rng(0).integers(0, 2, 12), 30).tolist()
    basis = first_statistic(
        Episodes.from_lists([symbols]), 2, replace(options, open_ends=open_ends)
    )
    whole = sketch_of(basis, Episodes.from_lists([symbols]))
    for seam in range(0, len(symbols), 7):
        before, after = symbols[:seam], symbols[seam:]
        tail, head = before[-basis.radius :], after[: basis.radius]
        joined = sketch_of(basis, Episodes.from_lists([before, after, tail + head]))
        basis.add(joined, Episodes.from_lists([tail, head]), -1)
        assert all(np.array_equal(joined[name], whole[name]) for name in whole)


def test_a_long_match_is_followed_across_the_joins_of_stretches():
    log = Episodes.from_lists([[0] * 2500 + [1]] * 8)
    basis = first_statistic(log, 2, BasisOptions(dim=3, max_test_length=1000))
    assert basis.tests.depth == 1000
    one = sketch_of(basis, log.take(np.array([0])))  # too short to be walked in stretches
    assert np.array_equal(sketch_of(basis, log)["table"], 8 * one["table"])


def test_more_features_than_one_panel_holds():
    log = bursty(5, 3_000, 0)
    basis = first_statistic(log, 5, BasisOptions(projection="gaussian", dim=200))
    assert basis.features.shape[1] == 200
    assert np.array_equal(sketch_of(basis, log)["table"], reference_sketch(basis, log)["table"])


def test_threads_share_a_basis_and_a_pickled_copy_agrees():
    logs = [bursty(5, 60_000, seed) for seed in range(6)]
    basis = first_statistic(bursty(5, 2_000, 0), 5, BasisOptions())
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(lambda log: sketch_of(basis, log)["table"], logs))
    copy = pickle.loads(pickle.dumps(basis))
    assert np.array_equal(together, [sketch_of(copy, log)["table"] for log in logs])


def markov_chain(states, events):
    """Each symbol has three followers of its own, so the rank is about the number of symbols."""
    rng = np.random.default_rng(0)
    followers, symbols = rng.integers(0, states, (states, 3)), np.zeros((50, events // 50), int)
    symbols[0] = rng.integers(0, states, events // 50)
    for step in range(1, 50):
        symbols[step] = followers[symbols[step - 1], rng.integers(0, 3, events // 50)]
    return Episodes.whole(symbols.T.ravel(), np.arange(0, events + 1, 50))


def test_the_dimension_follows_the_rank_and_the_size_of_the_log(monkeypatch):
    monkeypatch.setattr(choose, "TESTS", 400)
    monkeypatch.setattr(choose, "CONTEXTS", 400)

    def dim(states, events, method="best", **flags):
        options = BasisOptions(method, events=events, open_ends=True, **flags)
        return first_statistic(markov_chain(states, 100_000), states, options).dim

    assert dim(8, 10**6) == 96  # the pilot is too small to rule anything out
    monkeypatch.setattr(choose, "FEWEST_TO_NARROW", 100_000)
    assert [dim(8, 10**6), dim(8, 10**6, "cpsr"), dim(8, 10**6, dim=50)] == [32, 32, 50]
    assert dim(30, 10**6) == 64
    assert dim(64, 10**9) == 96
    assert [dim(64, events, "cpsr") for events in (10**5, 10**6, 10**9)] == [96, 128, 256]


def test_the_basis_ignores_the_order_of_the_pilot():
    pilot = bursty(20, 5_000, 0)
    shuffled = pilot.take(np.random.default_rng(0).permutation(len(pilot)))
    first, second = (
        first_statistic(p, 20, BasisOptions()).pack().arrays for p in (pilot, shuffled)
    )
    assert all(np.array_equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize(
    ("options", "n_symbols", "flag"),
    [
        (BasisOptions(projection="fourier"), 5, "--projection"),
        (BasisOptions(dim=0), 5, "--dim"),
        (BasisOptions(max_test_length=1001), 5, "--max-test-length"),
        (BasisOptions(), 10**6, "--max-symbols"),
        (BasisOptions(dim=2000), 100_000, "--dim"),
        (BasisOptions("paper", dim=200), 10_000, "--dim"),
        (BasisOptions("paper", "none"), 10_000, "--projection gaussian"),
    ],
)
def test_settings_that_cannot_work_name_their_flag(options, n_symbols, flag):
    with pytest.raises(InputError, match=flag):
        first_statistic(bursty(5, 100, 0), n_symbols, options)
