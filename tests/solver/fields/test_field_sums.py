"""The statistics of fields, against plain loops over Python's integers."""

from dataclasses import replace

import numpy as np
import pytest
from support.records import autoregression, episodes_with, statistics_of

from spectrail.solver.core.codes import Codes
from spectrail.solver.statistics.fields import moments
from spectrail.solver.statistics.fields.moments import HOLD, ONE, FieldMoments
from spectrail.solver.statistics.fields.parents import DEEPEST_LAG
from spectrail.solver.statistics.fields.schema import Category, Number, Schema, shifted
from spectrail.solver.statistics.fields.survey import survey_number

SCHEMA = Schema((Number(1.0, 2.0), Category(3), Number(0.5, 0.2, 2, 3.0)), np.array([1, 0]))


def messy(random, lengths):
    count = sum(lengths)
    first, last = random.normal(1, 2, count), random.lognormal(1, 1, count)
    first[random.random(count) < 0.1] = np.nan
    first[100:140], last[[7, 300]] = np.nan, (1e300, -np.inf)
    kinds = random.choice(np.array([0, 1, 2, 3, 255], np.uint8), count)
    return episodes_with([first, kinds, last], lengths, random.integers(3, size=count))


def plain_moments(statistic, episodes):
    total = 0
    for number in range(len(episodes)):
        one, rows = episodes.take(np.array([number])), []
        good = dict.fromkeys(SCHEMA.numbers, (-np.inf, 0))
        for step, symbol in enumerate(one.symbols):
            for place, field in SCHEMA.numbers.items():
                standard = field.standard(one.events[f"field{place}"][step])
                if abs(standard) <= 16:
                    good[place] = step, round(standard * ONE)
            row = [value * (step - when <= HOLD) for when, value in good.values()]
            marks = symbol == 1, one.events["field1"][step] == 2
            rows.append(row + [int(ONE) * int(each) for each in marks])
            if step >= statistic.lags[-1]:
                z = np.array([int(ONE), *(x for lag in statistic.lags for x in rows[step - lag])])
                total = total + np.outer(z, z)
    return total


@pytest.mark.parametrize("lags", [[0, 1], [0, 1, 2, 3, 9, 10, 11, 23, 24, 25]])
def test_the_moments_are_exact(lags, monkeypatch):
    monkeypatch.setattr(moments, "_CHUNK", 700)
    monkeypatch.setattr(moments, "_CARRY_AFTER", 1_500)
    episodes = messy(np.random.default_rng(0), [0, 30, 3, 1_400, 0, 0, 26, 25, 1, 600, 0])
    statistic = FieldMoments(SCHEMA, np.array([[0, 0], [2, 2]]), np.array(lags))
    statistic.add(sketch := statistic.empty_sketch(), episodes)
    found = (sketch["field_moments_high"] << 32) + sketch["field_moments_low"]
    assert np.array_equal(found, plain_moments(statistic, episodes))

    for number in np.random.default_rng(1).permutation(len(episodes)):
        statistic.add(sketch, episodes.take(np.array([number])), -1)
    assert not any(each.any() for each in sketch.values())


def test_sums_past_64_bits_stay_exact():
    statistic = FieldMoments(
        Schema((Number(),), np.zeros(1, int)), np.zeros((0, 2), int), np.arange(2)
    )
    episodes, sketch = (
        episodes_with([np.full(2**20 + 1, -16.0)], [2**20 + 1]),
        statistic.empty_sketch(),
    )
    for _ in range(20):
        statistic.add(sketch, episodes)
    assert np.array_equal(statistic.read(sketch), 20 * 2**20 * np.outer(*2 * [[1, -16, -16]]))


def test_each_event_is_counted_where_the_model_looks_it_up():
    random = np.random.default_rng(2)
    symbols, noise = random.integers(3, size=6_000), random.random(6_000) < 0.1
    kinds = ((np.roll(symbols, 2) + noise) % 3).astype(np.uint8)
    price = np.where(kinds == 1, np.nan, np.repeat(random.lognormal(size=2_000), 3))
    episodes = episodes_with([kinds, price], [20] * 300, symbols)
    statistic = statistics_of(episodes)[0]
    statistic = type(statistic).unpack(statistic.pack(), Codes(3))
    statistic.add(sketch := statistic.empty_sketch(), episodes)

    schema, forest = statistic.schema, statistic.forest
    previous = schema.previous(episodes.events, episodes.offsets)
    lagged = [schema.codes(symbols, episodes.events, previous).T]
    for _ in range(DEEPEST_LAG):
        lagged.append(shifted(lagged[-1], episodes.offsets, np.tile(schema.sizes, (300, 1))))
    assert schema.fields[1].holds
    for place, table in enumerate(statistic.tables(sketch)):
        expected, nodes = np.zeros_like(table), forest.descend(place, np.hstack(lagged))
        np.add.at(expected, (nodes - forest.roots[place], lagged[0][:, 1 + place]), 1)
        assert len(table) > 3
        assert np.array_equal(table, expected)


@pytest.mark.parametrize("absurd", [1e300, -np.inf, 1e9, -9_999.0])
def test_one_absurd_value_does_not_move_the_scale(absurd):
    values = np.random.default_rng(3).normal(50, 2, 300)
    number = survey_number(np.append(values, absurd), np.full(301, np.nan))
    assert 1.5 < number.scale < 2.5
    assert not number.limits[0] < absurd < number.limits[1]


def test_special_values_are_told_from_rounding():
    random, none = np.random.default_rng(4), np.full(5_000, np.nan)
    rain = np.where(random.random(5_000) < 0.7, 0, random.lognormal(0, 1.2, 5_000).round(2))
    found = survey_number(rain, none)
    assert (found.spikes, found.per_unit, found.is_positive) == ((0.0,), 100, True)
    assert found.roots > 0
    degrees = (2 * autoregression(1, 5_000, 0.9, random)).round()
    found = survey_number(degrees, np.roll(degrees, 1))
    assert (found.spikes, found.holds, found.roots, found.per_unit) == ((), False, 0, 1)


def test_a_long_season_is_found_and_none_is_made_up():
    random = np.random.default_rng(5)
    noise = autoregression(1, 6_000, 0.5, random)
    assert len(statistics_of(episodes_with([noise], [6_000]))[1].runs) == 1
    seasonal = episodes_with([noise + np.resize(random.normal(0, 2, 168), 6_000)], [6_000])
    assert 168 in statistics_of(seasonal)[1].lags


def test_a_stretch_adds_nothing_that_its_episode_would_not():
    episodes = messy(np.random.default_rng(6), [400])
    stretch = episodes_with([each[105:] for each in episodes.events.values()], [295])
    stretch = replace(stretch, symbols=episodes.symbols[105:], started=np.zeros(1, bool))
    statistic = FieldMoments(SCHEMA, np.zeros((0, 2), int), np.arange(3))
    statistic.add(sketch := statistic.empty_sketch(), episodes)
    statistic.add(sketch, stretch, -1)
    stop = 105 + statistic.radius
    statistic.add(sketch, episodes_with([c[:stop] for c in episodes.events.values()], [stop]), -1)
    assert not any(each.any() for each in sketch.values())
