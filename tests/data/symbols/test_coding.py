import json
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spectrail.data.read.batches import EventBatch
from spectrail.data.symbols.alphabet import OTHER, Alphabet
from spectrail.data.symbols.event_coder import EventCoder
from spectrail.errors import InputError


def alphabet_of(*columns, most=100, bins=None):
    """As a later build would load it."""
    chosen = Alphabet.from_pilot([tuple(map(pa.array, columns))], most, bins)
    return Alphabet.from_json(json.loads(json.dumps(chosen.to_json(), allow_nan=False)))


def events(observations, actions=None):
    action = None if actions is None else pa.array(actions)
    return EventBatch(None, None, None, (pa.array(observations),), action, range(len(observations)))


def decode(alphabet, *columns):
    codes = alphabet.encode(tuple(map(pa.array, columns)))
    return [None if code < 0 else alphabet.value_of(code) for code in codes]


def test_symbols_match_by_canonical_text_and_keep_their_type():
    numbers = alphabet_of([3, 3, 7, -(2**63), 2**62])
    assert decode(numbers, [3.0, 7.5, None]) == [3, OTHER, None]
    assert decode(numbers, ["3", "3.0", "007", str(2**62)]) == [3, 3, OTHER, 2**62]
    assert decode(numbers, [-(2**63), 2**63 - 1, 4]) == [-(2**63), OTHER, OTHER]
    assert decode(alphabet_of(["3", "café", "True"]), [3]) == ["3"]
    assert decode(alphabet_of(["cafe\u0301"]), ["café", "cafe\u0301"]) == ["cafe\u0301"] * 2
    assert decode(alphabet_of([True, False]), ["TRUE", "false"]) == [True, False]
    assert decode(alphabet_of([0.1]), pa.array([0.1], pa.float32())) == [0.1]


def test_large_batches_are_coded_as_small_ones_are():
    alphabet = alphabet_of([5, 5, 6, 9])
    numbers = pa.array([-(2**63), -1, 4, 5, 6, 7, None, 9, 10, 11, 2**63 - 1])
    expected = [3, 3, 3, 0, 1, 3, -1, 2, 3, 3, 3]
    for column in (numbers, numbers.cast(pa.string())):
        assert list(alphabet.encode((column,))) == expected
        assert list(alphabet.encode((pa.concat_arrays([column] * 7000),))) == expected * 7000


PAIRS = st.lists(st.tuples(st.integers(-2, 3), st.sampled_from("abc")), min_size=1, max_size=40)


@settings(max_examples=25)
@given(PAIRS, PAIRS, st.integers(1, 8))
def test_the_commonest_compounds_get_codes_and_the_rest_are_remembered(pilot, later, most):
    alphabet = alphabet_of(*zip(*pilot, strict=True), most=most)
    counts = Counter(pilot)
    kept = [alphabet.value_of(code) for code in range(alphabet.size)]
    assert [counts[symbol] for symbol in kept] == sorted(counts.values(), reverse=True)[:most]
    assert alphabet.to_json() == alphabet_of(*zip(*pilot[::-1], strict=True), most=most).to_json()
    parts = tuple(map(pa.array, zip(*later, strict=True)))
    assert list(alphabet.encode(parts)) == [alphabet.code_of(symbol) for symbol in later]
    assert decode(alphabet, *parts) == [s if s in kept else OTHER for s in later]
    assert list(alphabet.is_new(parts)) == [symbol not in counts for symbol in later]


def test_a_million_distinct_values_are_pooled_in_a_small_alphabet():
    values = np.concatenate([np.arange(10**6), np.arange(500, 600), np.arange(500, 2000)])
    alphabet = alphabet_of(values, most=100)
    assert {alphabet.value_of(code) for code in range(100)} == set(range(500, 600))
    assert alphabet.pooled == 10**6 - 100
    assert len(json.dumps(alphabet.to_json())) < 300_000
    assert not alphabet.is_new([pa.array(map(str, range(500, 2000)))]).any()
    assert alphabet.is_new([pa.array(range(-9999, 0))]).mean() > 0.99
    assert 0.99 < alphabet.new_share < 1


def test_bins_hold_equal_shares_whatever_the_type():
    values = np.random.default_rng(0).lognormal(size=1000).round(4)
    alphabet = alphabet_of(values, bins=4)
    codes = alphabet.encode((pa.array(values),))
    assert list(np.bincount(codes)) == [250] * 4
    assert list(codes) == [alphabet.code_of(value) for value in values]
    assert list(codes) == list(alphabet.encode((pa.array(map(str, values)),)))
    assert decode(alphabet, ["oops", None]) == [OTHER, None]
    assert alphabet.code_of(alphabet.value_of(2)) == 2


def test_a_common_value_takes_only_one_bin():
    alphabet = alphabet_of([0] * 900 + list(range(1, 100)), bins=4)
    assert sorted(np.bincount(alphabet.encode((pa.array(range(100)),)))) == [1, 33, 33, 33]


def test_an_action_taken_after_an_observation_pairs_with_the_next():
    batch = events(list("xyxy"), list("abab"))
    coder = EventCoder.from_json(EventCoder.from_pilot([batch], None, None, "after").to_json())
    codes = coder.pair(coder.encode(batch), np.array([0, 3, 3, 4]))
    assert [coder.actions.value_of(code // coder.stride) for code in codes] == [
        OTHER,
        "a",
        "b",
        OTHER,
    ]
    assert [coder.observations.value_of(code % coder.stride) for code in codes] == list("xyxy")


def test_codes_translate_between_pilots():
    old, new = events(list("xxyz"), list("aabb")), events(list("zzzyw"), list("bbbac"))
    source, target = (EventCoder.from_pilot([each], None, None, "before") for each in (old, new))
    assert list(target.translation(source)[source.encode(old)]) == list(target.encode(old))


@pytest.mark.parametrize(
    ("values", "bins", "warning"),
    [
        (["a", "b"], 4, "--bins has no effect"),
        *((["pay", twin], None, "differ only") for twin in ("PAY", " pay ", "pay.", "\uff50ay")),
    ],
)
def test_doubtful_observations_get_a_warning(caplog, values, bins, warning):
    EventCoder.from_pilot([events(["a", "A", "b"] * 50)], None, None, "before")
    assert not caplog.text
    EventCoder.from_pilot([events(values)], None, bins, "before")
    assert warning in caplog.text


def test_nearly_unique_observations_stop_unless_their_number_is_given():
    with pytest.raises(InputError, match=r"nearly unique.*--accept unique-symbols"):
        EventCoder.from_pilot([events(list(range(100)))], None, None, "before")
    assert EventCoder.from_pilot([events(list(range(100)))], 100, None, "before").n_symbols == 100


@pytest.mark.parametrize(
    ("batch", "most", "bins", "limit"),
    [
        (events([1]), 10**6, None, "65,000"),
        (events([1]), None, 1, "2 to 1,000"),
        (events([1] * 1001, list(range(1001))), None, None, "limit is 1,000"),
    ],
)
def test_limits_are_stated(batch, most, bins, limit):
    with pytest.raises(InputError, match=limit):
        EventCoder.from_pilot([batch], most, bins, "before")
