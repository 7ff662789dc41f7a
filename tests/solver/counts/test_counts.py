"""Sparse counts, Kneser-Ney and the recency cache, against plain Python."""

import random
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spectrail.solver.core.codes import Codes
from spectrail.solver.core.effort import EFFORTS
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.pasts import WINDOW, Pasts
from spectrail.solver.predict.members import recency
from spectrail.solver.predict.members.member import Query
from spectrail.solver.predict.members.ngrams import NgramModel
from spectrail.solver.statistics import kneser_ney as estimate
from spectrail.solver.statistics import sparse
from spectrail.solver.statistics.ngrams import NgramCounts

HALF = st.integers(0, 3) | st.builds(int.__lshift__, st.integers(0, 3), st.integers(0, 40))
HALF |= st.integers(0, 2**42 - 1)
ROWS = st.lists(st.tuples(HALF, HALF, st.integers(-2, 2)), max_size=30)
V, END, START = 5, 6, 7


@given(st.lists(st.tuples(ROWS, st.sampled_from([1, -1])), max_size=6))
def test_sums_of_counts_are_sorted_and_hold_no_zero(batches):
    total, expected = sparse.Accumulator(), Counter()
    for rows, sign in batches:
        total.add(sparse.tallied(*np.array(rows, np.int64).reshape(-1, 3).T.copy()), sign)
        for high, low, count in rows:
            expected[high, low] += sign * count
    found = total.take()
    assert listed(found) == sorted((key, count) for key, count in expected.items() if count)


def listed(counted):
    keys = zip(counted.high.tolist(), counted.low.tolist(), strict=True)
    return list(zip(keys, counted.count.tolist(), strict=True))


@given(st.lists(ROWS, max_size=12))
def test_many_parts_sum_alike_in_small_ranges_and_so_do_their_summaries(batches):
    parts = [sparse.tallied(*np.array(rows, np.int64).reshape(-1, 3).T.copy()) for rows in batches]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sparse, "_CACHED_ROWS", 8)
        patch.setattr(sparse, "_ROWS_FROM_EACH", 1)
        total = sparse.summed(parts)
    assert listed(total) == listed(sparse.Accumulator(parts).take())
    summaries = [sparse.summary_of(part, 2) for part in parts]
    fingerprint, landmarks = sparse.summary_of(total, 2)
    assert fingerprint == sum(each for each, _ in summaries) % 2**64
    assert (fingerprint == 0) == (len(total) == 0)
    assert listed(landmarks) == listed(sparse.summed([each for _, each in summaries]))


@pytest.mark.parametrize("has_end", [True, False])
@pytest.mark.parametrize(
    ("n_symbols", "order"),
    [(5, 2), (5, 20), (5, 28), (277, 6), (10_000, 3), (8_001, 6), (10**6, 4)],
)
def test_ngrams_are_counted_however_wide_their_keys(n_symbols, order, has_end):
    rng, codes = random.Random(order), Codes(n_symbols, has_end=has_end)
    known = [0, 1, n_symbols - 1, n_symbols, n_symbols + 9]
    episodes = [rng.choices(known, [9, 1, 9, 1, 1], k=rng.randrange(40)) for _ in range(200)]
    started, ended = np.array([[rng.random() < 0.7 for _ in episodes] for _ in "ab"])
    expected = Counter()
    for episode, has_start, is_over in zip(episodes, started, ended, strict=True):
        text = [codes.start] * (order - 1) * int(has_start) + [min(c, codes.other) for c in episode]
        text += [codes.end] * int(is_over and has_end)
        for at in range(order - 1, len(text)):
            expected[*reversed(text[at - order + 1 : at]), text[at]] += 1
    counts = NgramCounts(codes, order)
    (found,) = counts.count(replace(Episodes.from_lists(episodes), started=started, ended=ended))
    spelt = zip(*(counts.keys.symbols_at(found, p, slice(None)) for p in range(order)), strict=True)
    assert list(zip(spelt, found.count, strict=True)) == sorted(expected.items())


def lists(seed, count=300):
    rng = random.Random(seed)
    weights = [8, 4, 2, 1, 1, 0.2]
    return [rng.choices(range(V + 1), weights, k=rng.randrange(9)) for _ in range(count)]


def slow_kneser_ney(episodes, order, discount):
    """P(symbol | context), with one discount."""
    raw = Counter()
    for episode in episodes:
        text = [START, *episode, END]
        for at in range(1, len(text)):
            raw.update(tuple(text[at - n : at + 1]) for n in range(min(order, at + 1)))
    weights = defaultdict(Counter)
    for gram, count in raw.items():
        if len(gram) == order or gram[0] == START:
            weights[gram[:-1]][gram[-1]] += count
        if len(gram) > 1:
            weights[gram[1:-1]][gram[-1]] += 1

    def chance(context, symbol):
        seen = weights.get(context)
        if not context:
            return (seen[symbol] + 0.3) / (seen.total() + 0.3 * (V + 2))
        shorter = chance(context[1:], symbol)
        if not seen:
            return shorter
        return (max(seen[symbol] - discount, 0) + discount * len(seen) * shorter) / seen.total()

    return chance


def model_of(episodes, order, most=10**6, shards=1):
    """Cut wherever that is allowed, so some shards are empty and some lie within one context."""
    counts = NgramCounts(Codes(V), order)
    counted = sparse.Accumulator(counts.count(Episodes.from_lists(episodes))).take()
    if shards == 1:
        return NgramModel.of([counts.estimate(counted, most)], V, False)
    cuts = np.sort(np.random.default_rng(0).integers(0, len(counted), shards - 1))
    edges = counts.shard_starts(sparse.keys_of(counted[cuts]))
    bounds = [0, *sparse.rows_below(counted.high, counted.low, edges), None]
    parts = [counted[first:stop] for first, stop in pairwise(bounds)]
    parts = [estimate.estimate(p, counts.keys, most * len(p) // len(counted), True) for p in parts]
    return NgramModel.of(counts.join(parts), V, False)


@pytest.mark.parametrize(
    ("order", "shards"), [(2, 1), (2, 4), (3, 9), (4, 1), (4, 5), (4, 150), (16, 2), (16, 60)]
)
def test_shards_join_into_kneser_ney(order, shards, monkeypatch):
    monkeypatch.setattr(estimate, "_discounts", lambda level: np.array([0, 0.7, 0.7, 0.7]))
    model, chance = model_of(lists(0), order, shards=shards), slow_kneser_ney(lists(0), order, 0.7)
    for name, array in vars(model_of(lists(0), order)).items():
        np.testing.assert_allclose(getattr(model, name), array, rtol=1e-6, err_msg=name)
    texts = [[START, *episode, END] for episode in lists(1, 40)]
    expected = [
        chance(tuple(text[max(at - order + 1, 0) : at]), text[at])
        for text in texts
        for at in range(1, len(text))
    ]
    pasts = Pasts.of(Episodes.from_lists(lists(1, 40)), V)
    found = model.look_up(pasts, pasts.outcomes.astype(np.int32))[0][:, -1]
    np.testing.assert_allclose(found, expected, rtol=1e-3)


@pytest.mark.parametrize(("most", "shards"), [(0, 1), (40, 1), (300, 1), (300, 7)])
def test_a_pruned_model_keeps_to_its_size_and_sums_to_one(most, shards):
    model = model_of(lists(0), 5, most, shards)
    pasts = Pasts.of(Episodes.from_lists(lists(1, 20)), V)
    assert most / 3 <= len(model.symbol) <= most * (1 if shards == 1 else 1.1)
    assert model.longer.sum() == len(model.oldest) - 1
    contexts = model.look_up(pasts, np.zeros(len(pasts), np.int32))[1]
    chances, longest = np.zeros((len(pasts), V + 2)), np.eye(5)[:, [4] * len(pasts)].copy()
    model.add_mixture(contexts, longest, Query.naming(Codes(V), np.arange(V + 1)), chances)
    assert chances.sum(axis=1) == pytest.approx(1, abs=1e-6) and chances.min() > 0


def test_the_order_follows_what_repeats_and_the_room_for_it():
    rng = np.random.default_rng(0)
    noise = Episodes.whole(rng.integers(0, 300, 100_000), np.arange(0, 100_001, 50))
    phrases = rng.integers(0, 300, (200, 50))[rng.integers(0, 200, 2_000)]
    repeating = Episodes.whole(phrases.ravel(), noise.offsets)

    def order(pilot, events, effort):
        return NgramCounts.chosen(pilot, events, Codes(300), EFFORTS[effort]).order

    assert [order(repeating, 10**9, effort) for effort in ("quick", "standard")] == [4, 6]
    assert [order(noise, events, "quick") for events in (10**5, 10**10)] == [3, 2]


def test_the_recency_cache_is_what_followed_the_same_symbols():
    episodes = [*lists(2, 15), random.Random(0).choices(range(3), k=WINDOW + 30)]
    pasts = Pasts.of(Episodes.from_lists(episodes), V)
    outcomes = pasts.outcomes.astype(np.int32)
    hits = recency.look_up(pasts, V, outcomes)[0]

    pair = list(recency.MATCHED).index(2)
    for position, (now, depth) in enumerate(zip(pasts.at, pasts.depth, strict=True)):
        past = pasts.text[now - depth : now].tolist()
        expected = sum(
            recency.FADING[pair] ** (len(past) - 1 - at)
            for at in range(2, len(past))
            if past[at - 2 : at] == past[-2:] and past[at] == outcomes[position]
        )
        assert hits[position, pair] == pytest.approx(expected)
