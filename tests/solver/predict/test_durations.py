import numpy as np
import pytest

from spectrail.solver.core.episodes import Episodes
from spectrail.solver.forecast.times import Durations
from spectrail.solver.predict.durations import activity_of, factors_by_slot
from spectrail.solver.predict.histograms import Histograms
from spectrail.solver.statistics.gaps import GapCounts, Ranks
from spectrail.solver.statistics.time_bins import TimeBins

RANDOM = np.random.default_rng(0)
SPANS = {
    "milliseconds to months": np.exp(RANDOM.uniform(-7, 16, 20_000)).round(3),
    "mostly zero": RANDOM.poisson(0.3, 5_000).astype(float),
    "a timer": np.append(np.full(3_000, 60.0), RANDOM.exponential(500, 2_000).round(3)),
    "constant": np.full(100, 0.1),
    "all zero": np.zeros(10),
    "forty timers": np.repeat(1.5 ** np.arange(40), 500) + (RANDOM.random(20_000) < 0.1),
}


def histograms_of(spans, first, symbols=2):
    bins = TimeBins.chosen(spans, 1.7e9)
    return Histograms(
        bins, GapCounts(Ranks(np.arange(symbols)), bins).of_pairs(first, 0 * first, spans), 300
    )


@pytest.mark.parametrize("name", SPANS)
def test_a_histogram_gives_back_its_spans_quantiles_and_mean(name):
    spans, zero = SPANS[name], np.zeros(1, int)
    histograms = histograms_of(spans, np.zeros(len(spans), int))
    duration = Durations([(histograms.bins, histograms.chances(zero, zero))], np.zeros(1))
    assert len(histograms.bins) <= 256
    for share in (0.21, 0.51, 0.91):
        assert duration.quantile(share) == pytest.approx(np.quantile(spans, share), rel=0.1)
        assert duration.cdf(duration.quantile(share)[0]) >= share - 1e-9
    assert duration.mean() == pytest.approx(spans.mean(), rel=0.05, abs=1e-3)


def test_the_density_integrates_to_what_zero_leaves():
    spans, zero = np.append(SPANS["milliseconds to months"], np.zeros(5_000)), np.zeros(1, int)
    histograms = histograms_of(spans, np.zeros(len(spans), int))
    grid, chances = np.geomspace(1e-9, 1e12, 400_000), histograms.chances(zero, zero)[0]
    density = chances[histograms.bins.of(grid)] / np.exp(histograms.bins.log_widths(grid))
    assert chances[0] == pytest.approx(0.2, abs=0.005)
    assert (density[1:] * np.diff(grid)).sum() == pytest.approx(1 - chances[0], abs=1e-3)


@pytest.mark.parametrize("quick", [0, 70])
def test_months_after_one_symbol_leave_the_mean_after_another_alone(quick):
    first = np.repeat([quick, 1], 1_000)
    spans = np.where(first == quick, 0.02, 3e6) * np.exp(
        np.random.default_rng(1).normal(0, 0.5, 2_000)
    )
    histograms = histograms_of(spans, first, symbols=100)
    chances = histograms.chances(np.array([quick]), np.array([0]))[0]
    assert chances @ histograms.bins.middles == pytest.approx(spans[:1_000].mean(), rel=0.1)


def test_the_kernel_counts_as_a_loop_does():
    random = np.random.default_rng(2)
    episodes = Episodes.from_lists(
        [list(random.integers(70, size=n)) for n in random.integers(9, size=300)]
    )
    times = random.choice([0, 1, 2.5, 1e12, np.nan], len(episodes.symbols))
    bins = TimeBins.chosen(np.array([1, 1.5, 2.5]), 3)
    statistic = GapCounts(Ranks(np.arange(60)[::-1]), bins)
    found, expected = statistic.empty_sketch(), statistic.empty_sketch()
    statistic.add(found, Episodes(*list(vars(episodes).values())[:5], {"time": times}))
    for event in set(range(len(times))) - set(episodes.offsets):
        if not np.isnan(gap := times[event] - times[event - 1]):
            first, second = (
                59 - s if s < 60 else 60 for s in episodes.symbols[event - 1 : event + 1]
            )
            place = sum(edge <= gap for edge in bins.edges)
            expected["gap_pairs"][min(first, 47) * 48 + min(second, 47), place] += 1
            expected["gap_after"][first, place] += 1
            expected["gap_before"][second, place] += 1
    assert expected["gap_pairs"].sum() > 300
    np.testing.assert_equal(found, expected)


def test_a_span_seldom_ends_at_night():
    random = np.random.default_rng(3)
    times = 86_400 * random.integers(20_000, 20_030, 5_000) + random.uniform(9, 17, 5_000) * 3_600
    bins = TimeBins.chosen(random.uniform(0, 86_400, 10_000), 1.7e9)
    at_four = factors_by_slot(activity_of(times, 86_400), bins)[32]
    night, morning = at_four[bins.of(np.array([6, 18]) * 3_600.0)]
    assert night < 0.3 and morning > 2
