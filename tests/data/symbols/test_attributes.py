"""Choosing an attribute's codes from a pilot."""

import datetime

import numpy as np
import pyarrow as pa
import pytest
from support.reference_tree import as_stored

from spectrail.data.read.batches import EventBatch
from spectrail.data.symbols import attributes
from spectrail.data.symbols.alphabet import Alphabet


def chosen(values, lengths=3, as_lists=False):
    """The alphabet of episodes with these values, in batches that cut through an episode."""
    lengths = np.broadcast_to(lengths, len(values))
    ids = np.repeat(np.arange(len(values)), lengths)
    cells, events = pa.array(values).take(ids), pa.array(ids)

    def batch(part, logged, offsets=None):
        own = {"x": cells[part]}
        return EventBatch(logged, offsets, None, (events[part],), None, ids[part], attributes=own)

    batches = [batch(part, events[part]) for part in (slice(100), slice(100, None))]
    if as_lists:
        batches = [batch(slice(None), None, np.append(0, lengths.cumsum()))]
    return Alphabet.from_json(as_stored(attributes.choose_alphabet("x", batches).to_json()))


def codes(alphabet, values):
    return attributes.encode(alphabet, pa.array(values)).tolist()


@pytest.mark.parametrize("distinct", [40, 5000])
def test_numbers_as_text_and_with_strays_are_coded_as_typed_ones(distinct, caplog):
    numbers = (np.random.default_rng(0).integers(0, distinct, 600) * 7).tolist()
    texts = [*map(str, numbers), "unknown", "n/a"]
    typed, spelt = chosen(numbers), chosen(texts)
    assert typed.is_binned and spelt.values == typed.values
    assert codes(spelt, texts) == [*codes(typed, numbers), attributes.NULL, attributes.NULL]
    assert "'x' holds numbers, but 2 of the 602" in caplog.text


@pytest.mark.parametrize("form", [None, "%Y-%m-%d", "%d/%m/%Y", "%Y-%m-%dT%H:%M:%SZ"])
def test_dates_are_rising_ranges(form):
    days = [datetime.date(2021, 1, 1) + datetime.timedelta(n) for n in range(0, 960, 3)]
    logged = [day.strftime(form) for day in days] if form else days
    alphabet = chosen(logged)
    assert alphabet.is_binned and codes(alphabet, logged) == [n // 10 for n in range(320)]
    assert alphabet.value_of(1) == "[2021-01-31, 2021-03-02)"
    for given in ("2021-02-10", datetime.date(2021, 2, 10), np.datetime64("2021-02-10T09:30")):
        assert alphabet.code_of(given) == 1
    assert (alphabet.code_of("2030-01-01"), alphabet.code_of("soon")) == (31, alphabet.size)
    assert attributes.translation(chosen(logged[::2]), alphabet)[:32].tolist() == list(range(32))


@pytest.mark.parametrize("as_lists", [False, True])
def test_values_are_kept_by_their_episodes_and_not_their_events(as_lists):
    common, long = [f"team {n}" for n in range(250)], [f"robot {n}" for n in range(50)]
    alphabet = chosen(common * 3 + long * 2, [1] * 750 + [40] * 100, as_lists)
    assert set(alphabet.values) == set(common) and alphabet.pooled == 50


def test_a_value_of_one_episode_is_not_named_and_postcodes_are_no_numbers():
    assert chosen(["web", "shop"] * 40 + ["Ada's own link"], 30).values == ["shop", "web"]
    assert chosen(["02134", "10001"] * 40).values == ["02134", "10001"]
