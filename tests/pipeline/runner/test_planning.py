import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from spectrail.data.sources.files import LogFile
from spectrail.runner.units import cut_units
from spectrail.storage.groups import Ref
from spectrail.workers.spill.ranges import key_ranges
from spectrail.workers.task.receipts import Receipt
from spectrail.workers.task.spans import Span

FILES = st.lists(st.tuples(st.sampled_from([None, 1, 2]), st.lists(st.integers(0, 50), max_size=6)))


@given(FILES, st.integers(1, 120))
def test_units_cover_each_row_group_once_and_mix_no_days(files, most):
    work = [
        (Span(LogFile(f"/{n}", str(n), 1, "", (), day), 0, len(sizes)), sizes)
        for n, (day, sizes) in enumerate(files)
    ]
    units, covered = cut_units(work, most), []
    for unit in units:
        groups = [(int(span.file.name), group) for span in unit.spans for group in span.groups]
        assert groups == sorted(groups)
        assert len({span.file.day for span in unit.spans}) == 1
        assert unit.events == sum(files[n][1][group] for n, group in groups) <= most + 50
        covered += groups
    assert sorted(covered) == [
        (n, g) for n, (_, sizes) in enumerate(files) for g in range(len(sizes))
    ]


@given(st.integers(16, 3_000))
def test_default_units_share_a_large_log_evenly_among_four_cores(millions):
    span = Span(LogFile("/log", "log", 1, ""), 0, millions)
    events = [unit.events for unit in cut_units([(span, [1_000_000] * millions)], None, 2)]
    assert len(events) % 4 == 0
    assert max(events) <= min(min(events) + 1_000_000, 64_000_000)


@given(st.integers(16, 3_000), st.integers(5, 200))
def test_every_worker_gets_as_many_units_if_the_log_is_large_enough(millions, workers):
    span = Span(LogFile("/log", "log", 1, ""), 0, millions)
    events = [unit.events for unit in cut_units([(span, [1_000_000] * millions)], None, workers)]
    assert len(events) % workers == 0 or len(events) == -(-millions // 4) < workers
    assert min(events) >= 3_000_000 and max(events) <= min(min(events) + 1_000_000, 64_000_000)
    if millions >= 64 * workers:
        assert len(events) >= 4 * workers


def test_key_ranges_cover_every_key_and_share_the_load_evenly():
    rng = np.random.default_rng(0)
    for keys in (
        rng.integers(-(2**63), 2**63, (20, 9_000)),
        np.arange(180_000).reshape(20, -1) + 2**62,
    ):
        quantiles = np.sort(keys)[:, np.linspace(0, 8_999, 9).astype(int)].tolist()
        loads = [(Receipt(Ref("", "", 0), [], 0, 0, keys=q), 30_000_000) for q in quantiles]
        lows, highs = zip(*key_ranges(loads, tasks=12), strict=True)
        assert (*lows, 2**63) == (-(2**63), *(high + 1 for high in highs))
        shares = np.bincount(np.searchsorted(lows, keys.ravel(), "right") - 1) / keys.size
        assert len(lows) == 12
        assert np.abs(12 * shares - 1).max() < 0.15
