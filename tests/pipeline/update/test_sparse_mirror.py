"""N-gram and pair counts equal a plain count of the episodes."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from support.phrases import phrase_episodes, rows_of_episodes, shrink_counts
from support.stores import job_of, write

import spectrail
from spectrail.solver.predict.catalogue import pairs

pytestmark = pytest.mark.usefixtures("no_fsync")


@pytest.fixture(params=["vocabulary", "catalogue"])
def basis(request, tmp_path, monkeypatch):
    shrink_counts(monkeypatch, is_catalogue=request.param == "catalogue")
    log = write(tmp_path / "pilot.parquet", rows_of_episodes(phrase_episodes(300, seed=0)))
    flags = {"no_solve": True, "dim": 4, "max_test_length": 2, "effort": "quick"}
    spectrail.build(log, store=tmp_path / "basis", **flags)
    assert all(len(each.edges) > 1 for each in job_of(tmp_path / "basis").basis.statistics[1:])
    return tmp_path / "basis"


def stored(store, name):
    total = spectrail.open_sketch(store)
    shards = sorted(n for n in total.array_keys() if n.startswith(name) and n.endswith("_high"))
    halves = [[total[s.replace("high", c)][:] for s in shards] for c in ("high", "low", "count")]
    return [np.concatenate(half) for half in halves]


def test_ngrams_are_those_of_the_episodes(basis):
    job = job_of(basis)
    counts, code = job.basis.ngrams, job.coder.observations.code_of
    end, expected = counts.n_symbols + 1, Counter()
    for episode in phrase_episodes(300, seed=0):
        text = [*[end + 1] * counts.order, *map(code, episode), end]
        for at in range(counts.order, len(text)):
            expected[*text[at - 1 : at - counts.order : -1], text[at]] += 1
    *halves, found = stored(basis, "ngrams")
    spelt = zip(
        *(halves[low] >> shift & counts._mask for low, shift in counts._places), strict=True
    )
    assert dict(zip(spelt, found, strict=True)) == expected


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
    is_next, halvings = low % 8 == pairs.NEXT, job.basis.pairs.halvings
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
