from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.reference_sketch import reference_sketch, strings_of

from spectrail.solver.family import BasisOptions
from spectrail.solver.sequence.basis import choose_basis, unpack_basis
from spectrail.solver.sequence.episodes import Episodes
from spectrail.solver.sequence.moments import summed
from spectrail.solver.sequence.sketch import FEATURE_LIMIT, accumulate, as_panels


def sketch_of(basis, episodes):
    sketch = basis.empty_sketch()
    basis.add(sketch, episodes)
    return sketch


@st.composite
def stretches(draw, codes):
    lists = draw(st.lists(st.lists(st.sampled_from(codes), max_size=40), max_size=8))
    flags = st.lists(st.booleans(), min_size=len(lists), max_size=len(lists))
    return replace(
        Episodes.from_lists(lists),
        started=np.array(draw(flags), bool),
        ended=np.array(draw(flags), bool),
    )


def bursty(n_symbols, events, seed):
    """Episodes with long repeats and a heavy tail of rare symbols."""
    rng = np.random.default_rng(seed)
    symbols = np.repeat(rng.zipf(1.5, events) % (n_symbols + 1), rng.geometric(0.4, events))
    cuts = np.sort(rng.integers(0, events, events // 30))
    return Episodes.whole(symbols[:events], np.concatenate([[0], cuts, [events]]))


@settings(max_examples=120)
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
    basis = unpack_basis(choose_basis(pilot, n_symbols, options).pack())
    log = Episodes.concatenate([pilot, data.draw(stretches(codes))])
    sketch = sketch_of(basis, log)
    assert np.array_equal(sketch["table"], reference_sketch(basis, log)["table"])
    basis.add(sketch, log, sign=-1)
    assert not sketch["table"].any()


@pytest.mark.parametrize("n_symbols", [3, 300, 65_000])
def test_large_batches_equal_the_reference(n_symbols):
    basis = choose_basis(bursty(n_symbols, 30_000, 1), n_symbols, BasisOptions(dim=32))
    log = bursty(n_symbols, 40_000, 2)
    assert np.array_equal(sketch_of(basis, log)["table"], reference_sketch(basis, log)["table"])


def test_moments_count_every_occurrence():
    log = bursty(3, 300, 0)
    basis = choose_basis(log, 3, BasisOptions())
    moments = summed(basis, sketch_of(basis, log))
    text = "".join(
        "4" + "".join(map(str, episode)) + "."
        for episode in np.split(log.symbols, log.offsets[1:-1])
    )
    assert (moments.counts[0], moments.ends[0]) == (300 + len(log), len(log))
    for row, string in list(enumerate(strings_of(basis.contexts)))[1:]:
        word = "".join(map(str, string))
        assert moments.counts[row] == sum(text.startswith(word, at) for at in range(len(text)))
        assert moments.ends[row] == text.count(word + ".")


@pytest.mark.parametrize("n_symbols", [3, 65_000])
def test_stepping_finds_the_same_contexts_as_the_automaton(n_symbols):
    log = bursty(n_symbols, 2_000, 0)
    basis = choose_basis(log, n_symbols, BasisOptions(dim=4))
    stepped = []
    for episode in np.split(log.symbols, log.offsets[1:-1]):
        stepped.append(basis.start_context)
        for code in episode:
            stepped.append(basis.step(stepped[-1], code))
    assert basis.contexts_of(log).tolist() == stepped


@pytest.mark.parametrize("extreme", [FEATURE_LIMIT, -FEATURE_LIMIT])
def test_no_counter_overflows_below_ten_trillion_events(extreme):
    positions = 2 * 10**13  # every event an episode of its own
    batch = 1_200_003  # more than the kernel's 32-bit sums can hold
    table = np.array([[1, 0] + [extreme] * 96]) * (positions - batch)
    zeros = np.zeros(batch, np.uint16)
    accumulate(table, as_panels(np.full((1, 96), extreme, np.int16)), zeros, zeros, 1)
    assert table[0].tolist() == [positions, 0] + [positions * extreme] * 96


@pytest.mark.parametrize("code", [-1, 3])
def test_codes_outside_the_alphabet_are_refused(code):
    basis = choose_basis(Episodes.from_lists([[0, 1]]), 2, BasisOptions())
    with pytest.raises(ValueError, match="codes from 0 to 2"):
        sketch_of(basis, Episodes.from_lists([[code]]))
