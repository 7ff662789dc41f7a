"""Logs for the sketch's tests."""

from dataclasses import replace

import numpy as np
from hypothesis import strategies as st

from spectrail.solver.core.codes import Codes
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.statistics.basis import Basis


def choose_basis(pilot, n_symbols, options):
    return Basis.chosen(pilot, Codes(n_symbols, 1, not options.open_ends), options)


def first_statistic(pilot, n_symbols, options):
    """Of a basis that was stored and read again."""
    basis = choose_basis(pilot, n_symbols, options)
    return Basis.unpack(basis.pack(), basis.codes).statistics[0]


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
