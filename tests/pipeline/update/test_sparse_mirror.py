"""N-gram and pair counts equal a plain count of the episodes."""

import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from support.phrases import phrase_episodes, rows_of_episodes, shrink_counts
from support.stores import job_of, write

import spectrail
from spectrail.solver.core.statistic import Counted
from spectrail.solver.statistics import pairs
from spectrail.solver.statistics.ngrams import NgramCounts
from spectrail.state.manifest import Store
from spectrail.update import layers
from spectrail.workers.sums import shards

pytestmark = pytest.mark.usefixtures("no_fsync")


@pytest.fixture(params=["vocabulary", "catalogue"])
def basis(request, tmp_path, monkeypatch):
    shrink_counts(monkeypatch, is_catalogue=request.param == "catalogue")
    log = write(tmp_path / "pilot.parquet", rows_of_episodes(phrase_episodes(300, seed=0)))
    flags = {"no_solve": True, "dim": 4, "max_test_length": 2, "effort": "quick"}
    spectrail.build(log, store=tmp_path / "basis", **flags)
    assert len(solved_shards(tmp_path / "basis")) > 2
    return tmp_path / "basis"


def layers_of(store):
    return Store(store).current().sketched.layers


def solved_shards(store):
    return shards.plan_solve(layers_of(store), job_of(store))


def stored(store, name):
    total = spectrail.open_sketch(store)
    shards = sorted(n for n in total.array_keys() if n.startswith(name) and n.endswith("_high"))
    halves = [[total[s.replace("high", c)][:] for s in shards] for c in ("high", "low", "count")]
    return [np.concatenate(half) for half in halves]


def assert_ngrams_are_those_of(episodes, store):
    job = job_of(store)
    counts, code = job.basis.find(NgramCounts), job.coder.observations.code_of
    expected = Counter()
    for episode in episodes:
        text = [*[counts.codes.start] * counts.order, *map(code, episode), counts.codes.end]
        for at in range(counts.order, len(text)):
            expected[*text[at - 1 : at - counts.order : -1], text[at]] += 1
    found = Counted(*stored(store, "ngrams"))
    spelt = (counts.keys.symbols_at(found, place, slice(None)) for place in range(counts.order))
    assert dict(zip(zip(*spelt, strict=True), found.count, strict=True)) == expected


def add_night(folder, basis, number, count=10, **flags):
    episodes = phrase_episodes(count, seed=number)
    write(folder / "logs" / f"{number}.parquet", rows_of_episodes(episodes, first=10_000 * number))
    flags |= {"basis_from": basis, "no_solve": True, "ids_per_file": False}
    return episodes, spectrail.build(folder / "logs", store=folder / "store", **flags)


def test_ngrams_are_those_of_the_episodes(basis):
    assert_ngrams_are_those_of(phrase_episodes(300, seed=0), basis)


def test_nights_leave_the_large_layer_alone_until_rows_are_erased(basis, tmp_path):
    store, nights = tmp_path / "store", [add_night(tmp_path, basis, 0, count=2_000)[0]]
    (first,) = layers_of(store)
    for number in range(1, 4):
        episodes, result = add_night(tmp_path, basis, number, count=2)
        nights.append(episodes)
    assert layers_of(store)[0] == first and 2 <= len(layers_of(store)) <= 4
    spectrail.clean(store, purge=True)
    assert_ngrams_are_those_of([each for night in nights for each in night], store)

    flags = {"basis_from": basis, "no_solve": True, "ids_per_file": False, "unit_events": 9_000}
    assert spectrail.build(tmp_path / "logs", tmp_path / "fresh", **flags).digest == result.digest
    cuts = [
        [(s.edges.tolist(), s.share) for s in solved_shards(tmp_path / n)]
        for n in ("store", "fresh")
    ]
    assert cuts[0] == cuts[1]

    (tmp_path / "logs" / "3.parquet").unlink()
    assert spectrail.build(store=store, no_solve=True).digest != result.digest
    assert len(layers_of(store)) == 1
    assert_ngrams_are_those_of([each for night in nights[:3] for each in night], store)


def test_layers_stay_few_however_many_nights_come():
    sizes, rewritten = [10**9], 0
    for _ in range(1_000):
        kept = layers._left_alone(sizes)
        sizes = [*sizes[:kept], sum(sizes[kept:]) + 10**7]
        rewritten += sizes[-1]
        assert len(sizes) <= 11
    assert rewritten < 7 * sum(sizes)


def test_many_terms_are_merged_in_rounds_and_a_damaged_layer_is_made_again(
    basis, tmp_path, monkeypatch
):
    monkeypatch.setattr(layers, "MOST_MERGED_TERMS", 2)
    for number in range(1, 4):
        write(
            tmp_path / "logs" / f"{number}.parquet",
            rows_of_episodes(phrase_episodes(10, number), 10_000 * number),
        )
    result = add_night(tmp_path, basis, 0, unit_events=100)[1]
    episodes = [each for number in range(4) for each in phrase_episodes(10, number)]
    assert_ngrams_are_those_of(episodes, tmp_path / "store")
    assert not list((tmp_path / "store").glob("groups/*/scratch-*"))

    (layer,) = layers_of(tmp_path / "store")
    next((tmp_path / "store" / layer.path).glob("ngrams_shard*_count/c/0")).write_bytes(b"rot")
    assert not spectrail.verify(tmp_path / "store")["ok"]
    assert spectrail.build(store=tmp_path / "store", no_solve=True).digest == result.digest
    assert spectrail.verify(tmp_path / "store")["ok"]


def test_shards_stay_bounded_when_one_symbol_takes_over_the_log(tmp_path, monkeypatch):
    shrink_counts(monkeypatch, is_catalogue=False)
    monkeypatch.setattr(shards, "SOLVED_KEYS", 1_000)
    monkeypatch.setattr(shards, "SUMMED_KEYS", 4_000)
    monkeypatch.setattr("spectrail.workers.sums.counts.HELD_KEYS", 10**6)
    log = write(tmp_path / "pilot.parquet", rows_of_episodes(phrase_episodes(300, seed=0)))
    flags = {"no_solve": True, "dim": 4, "max_test_length": 2, "effort": "quick"}
    spectrail.build(log, store=tmp_path / "basis", **flags)
    rng, (common, *others) = random.Random(0), job_of(tmp_path / "basis").coder.observations.values
    episodes = [[s for _ in range(50) for s in (common, rng.choice(others))] for _ in range(300)]
    log, store = write(tmp_path / "log.parquet", rows_of_episodes(episodes)), tmp_path / "store"
    spectrail.build(log, store=store, basis_from=tmp_path / "basis", no_solve=True, threads=8)

    job, high = job_of(store), stored(store, "ngrams")[0]
    newest = job.basis.find(NgramCounts).keys.symbols_at(Counted(high, high, high), 0, slice(None))
    assert np.bincount(newest).max() > 0.4 * len(high) > 4_000
    assert max(len(shard.read(job)) for shard in solved_shards(store)) < 1_400
    arrays = job.open(layers_of(store)[0]).arrays.values()
    assert max(array.shape[0] for array in arrays) < 2_500


def test_pairs_are_counted_near_each_item_and_weighted_to_match(basis, tmp_path):
    job = job_of(basis)
    if not job.coder.catalogue:
        assert not any(name.startswith("pairs") for name in spectrail.open_sketch(basis))
        return
    code, expected = job.coder.observations.code_of, Counter()
    for episode in phrase_episodes(300, seed=0):
        for a, b in pairwise(episode):
            expected[code(a), code(b)] += pairs.UNIT * (a != b)
    high, low, count = stored(basis, "pairs")
    is_next, halvings = low % 8 == pairs.NEXT, job.basis.find(pairs.PairCounts).halvings
    found = dict(
        zip(zip(high[is_next], low[is_next] // 8, strict=True), count[is_next], strict=True)
    )
    whole = {pair: n for pair, n in expected.items() if n and not halvings[pair[0]]}
    assert 10 < len(whole) < len(expected) and whole.items() <= found.items()
    assert sum(found.values()) == pytest.approx(expected.total(), rel=0.15)


def test_a_few_dozen_symbols_pay_for_no_sparse_counts(tmp_path):
    log = write(tmp_path / "log.parquet", rows_of_episodes(phrase_episodes(50, 0, symbols=40)))
    spectrail.build(log, store=tmp_path / "store", no_solve=True, dim=4)
    assert list(spectrail.open_sketch(tmp_path / "store")) == ["table"]
