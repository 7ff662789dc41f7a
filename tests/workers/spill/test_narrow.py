import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from spectrail.workers.spill.runs import narrowed, widened

KEYS = st.integers(-(2**63), 2**63 - 1)


@given(
    low=KEYS,
    step=st.sampled_from([1, 2, 5**9, 10**3, 10**6, 10**9]),
    counts=st.lists(st.integers(0, 2**34), max_size=5),
    nudges=st.lists(st.sampled_from([1, 8, 125, 512, 10**3, 5**9, 10**6]) | KEYS, max_size=2),
)
def test_any_order_comes_back_exactly(low, step, counts, nudges):
    values = [low] * 70 + [low + count * step for count in counts] + [low + n for n in nudges]
    order = np.array([value % 2**64 for value in values], np.uint64).view(np.int64)
    stored, found = narrowed(order, int(order.min()), int(order.max()))
    assert np.array_equal(widened(stored, int(order.min()), found), order)


def test_a_month_of_milliseconds_takes_four_bytes():
    order = 1_767_225_600 * 10**9 + np.arange(0, 31 * 86_400_000, 999_983) * 10**6
    stored, step = narrowed(order, int(order[0]), int(order[-1]))
    assert (stored.dtype, step) == (np.uint32, 10**6)
