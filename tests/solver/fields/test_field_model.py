"""The model of fields, against processes whose truth is known."""

import numpy as np
import pytest
from support.records import autoregression, episodes_with, model_of

from spectrail.solver.fit.fields.fit import memories_before
from spectrail.solver.predict.fields.model import FieldModel

NORMAL_NATS = 0.5 * np.log(2 * np.pi * np.e)


def surprise(model, episodes):
    return model.surprise(memories_before(model.memory, episodes), episodes)


def sensors(seed, count=60):
    """The second follows the first closely, and the third has a level for each symbol."""
    random = np.random.default_rng(seed)
    first, symbols = autoregression(count, 100, 0.9, random), random.integers(2, size=count * 100)
    second, third = (
        first + 0.2 * random.normal(size=len(first)),
        autoregression(count, 100, 0, random),
    )
    return episodes_with([first, 1e6 + 1e3 * second, third + 5 * symbols], [100] * count, symbols)


def shop(seed, count=6_000):
    """A price that is null, free, as before, or new; and a size that follows the symbol."""
    random = np.random.default_rng(seed)
    symbols = random.integers(3, size=count)
    price = np.repeat(random.lognormal(3, 1, count // 2), 2)
    price[random.random(count) < 0.2], price[symbols == 0] = 0, np.nan
    size = np.where(random.random(count) < 0.8, symbols, 255).astype(np.uint8)
    return episodes_with([price, size], [10] * (count // 10), symbols)


@pytest.fixture(scope="module")
def linear():
    return model_of(sensors(0))


def test_the_loss_is_near_the_entropy_in_the_logs_own_units(linear):
    nats = surprise(linear, sensors(1)).nats.mean(axis=0)
    assert nats == pytest.approx(NORMAL_NATS + np.log([1, 200, 1]), abs=0.04)


def test_chances_and_densities_sum_to_one_and_the_draws_follow_them():
    model = FieldModel.unpack(model_of(shop(2)).pack())
    assert model.schema.fields[0].spikes == (0.0,)
    history = episodes_with([np.array([12.5]), np.ones(1, np.uint8)], [1], np.ones(1))
    model.memory.scan(history, state := model.memory.start()[None], 0)

    grid = np.sinh(np.linspace(-14, 14, 20_000))
    prices, chances = np.append([np.nan, 0, 12.5], grid), 0
    for size in np.array([0, 1, 2, 3, 255], np.uint8):
        events = [prices, np.full(len(prices), size)], [1] * len(prices), np.full(len(prices), 2)
        nats = model.surprise(np.repeat(state, len(prices), 0), episodes_with(*events)).nats
        chances += np.exp(-nats.sum(axis=1)) * np.append([1, 1, 1], np.gradient(grid))
    assert chances.sum() == pytest.approx(1, abs=2e-3)

    asked = np.repeat(state, 20_000, 0), np.full(20_000, 2), np.full(20_000, np.nan)
    drawn = model.draw(*asked, np.random.default_rng(0)).columns["field0"]
    shares = [np.mean(each) for each in (drawn == 12.5, drawn > 20, drawn > 60)]
    assert shares == pytest.approx(
        [chances[2], *(chances[prices > x].sum() for x in (20, 60))], abs=0.015
    )


def test_a_state_can_be_carried_on_through_a_season():
    random = np.random.default_rng(3)
    values = np.resize(random.normal(0, 3, 100), 4_000) + random.normal(size=4_000)
    model = model_of(episodes := episodes_with([values], [4_000]))
    assert surprise(model, episodes).nats[1_000:].mean() < NORMAL_NATS + 0.2
    whole, parts = np.tile(np.append([7.0], model.memory.start()), (2, 1, 1))
    model.memory.scan(episodes, whole, 1)
    for part in np.split(values, [1, 2, 150, 150, 3_000]):
        model.memory.scan(episodes_with([part], [len(part)]), parts, 1)
    assert np.array_equal(whole, parts, equal_nan=True)
    assert model.memory.features(whole[:, 1:]).shape == (1, len(model.memory.feature_owners))


@pytest.mark.parametrize(
    ("place", "error"), [(0, 3.0), (1, 3e3), (2, 8.0), (1, 1e300), (0, np.inf)]
)
def test_the_strange_field_is_named(linear, place, error):
    episodes = sensors(4, 20)
    usual = surprise(linear, episodes)
    episodes.events[f"field{place}"][50::100] += error
    found = surprise(linear, episodes)
    assert np.isfinite(found.nats).all()
    assert np.median(found.nonconformity[50::100]) > np.quantile(usual.nonconformity, 0.999)
    assert (found.worst[50::100] == place).mean() >= 0.75


def test_an_absurd_value_spoils_neither_the_fit_nor_the_events_after_it(linear):
    spoilt, test = sensors(0), sensors(1)
    spoilt.events["field0"][[500, 900]] = 1e30, -1e12
    usual = surprise(linear, test).nats.mean()
    assert surprise(model_of(spoilt), test).nats.mean() == pytest.approx(usual, abs=0.01)
    test.events["field0"][50::100] = 1e30
    assert surprise(linear, test).nats[51::100].mean() < usual + 0.3


def test_a_fault_that_lasts_does_not_come_to_be_expected():
    def noisy(seed):
        random = np.random.default_rng(seed)
        return autoregression(30, 200, 0.98, random) / 10 + random.normal(size=6_000)

    model, values = model_of(episodes_with([noisy(5)], [200] * 30)), noisy(6)
    values.reshape(30, 200)[:, 100:] += 5
    found = surprise(model, episodes_with([values], [200] * 30)).nonconformity.reshape(30, 200)
    assert np.median(found[:, 150:]) > np.quantile(found[:, :100], 0.99)


def test_coins_cost_a_bit_each_and_a_copy_nothing():
    def bits(seed):
        coins = np.random.default_rng(seed).integers(2, size=(2, 5_000), dtype=np.uint8)
        return episodes_with([*coins, np.roll(coins[0], 3)], [5_000])

    nats = surprise(model_of(bits(7)), bits(8)).nats.mean(axis=0)
    assert nats / np.log(2) == pytest.approx([1, 1, 0], abs=0.01)


@pytest.mark.parametrize("values", [[3.0], [3.0] * 200, [np.nan] * 200, np.arange(200.0)])
def test_a_degenerate_number_still_has_a_distribution(values):
    model = model_of(episodes_with([np.array(values)], [len(values)]))
    assert np.isfinite(
        surprise(model, episodes_with([np.array([3, np.nan, -1.5])], [3])).nats
    ).all()


@pytest.mark.parametrize("unread", [slice(0, 50), slice(48, 50), slice(20, 50)])
def test_intervals_stay_honest_after_nulls_that_the_log_never_had(unread):
    def readings(seed, count):
        random = np.random.default_rng(seed)
        symbols = random.integers(2, size=count * 51)
        values = autoregression(count, 51, 0.95, random) + 20 * symbols * (unread.start == 0)
        return episodes_with([values], [51] * count, symbols)

    model, test = model_of(readings(9, 200)), readings(10, 500)
    values = test.events["field0"].reshape(500, 51)
    values[:, unread] = np.nan
    asked = memories_before(model.memory, test)[50::51], test.symbols[50::51], None
    random = np.random.default_rng(0)
    drawn = [model.draw(*asked, random).columns["field0"] for _ in range(59)]
    low, high = np.nanquantile(drawn, [0.05, 0.95], axis=0, method="weibull")
    assert 0.85 < np.mean((low <= values[:, 50]) & (values[:, 50] <= high)) < 0.95


def test_a_reading_that_is_zero_every_night_is_expected_to_be():
    def sunshine(seed):
        clouds = np.random.default_rng(seed).lognormal(0, 0.1, 4_800)
        daylight = np.sin((np.arange(4_800) + 0.5) * np.pi / 12).clip(0)
        return episodes_with([500 * daylight * clouds], [4_800])

    model, test = FieldModel.unpack(model_of(sunshine(11)).pack()), sunshine(12)
    asked = memories_before(model.memory, test)[2_400:], test.symbols[2_400:], None
    drawn = model.draw(*asked, np.random.default_rng(0)).columns["field0"].reshape(-1, 24)
    assert (drawn[:, 0] > 0).mean() > 0.8  # at dawn, which the last few codes do not foretell
    assert (drawn[:, 14:] == 0).mean() > 0.98
