"""A catalogue: one distribution, quick rankings that follow it, and new items overnight."""

import json
import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.clicks import list_table, long_table, read_scores, write_files
from support.commands import answer
from support.stores import fresh_digest

import spectrail
from spectrail.data.symbols.event_coder import NEW_CODES
from spectrail.data.symbols.naming import hash_symbols
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.network import Network, softmax
from spectrail.solver.predict.catalogue.candidates import FEATURES, REST, Offered
from spectrail.solver.predict.catalogue.model import shares_of
from spectrail.solver.predict.members.member import chances_of

SHOP = {"symbols": 30_000, "layout": "list"}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("catalogue")
    spectrail.simulate("catalogue", events=120_000, out=folder / "logs", days=2, **SHOP)
    later = {"start_date": "2026-01-03", "first_episode": 10**6, "seed": 1}
    spectrail.simulate("catalogue", events=3_000, out=folder / "test", **later, **SHOP)
    spectrail.build(folder / "logs", store=folder / "store", effort="quick", dim=8)
    return folder


@pytest.fixture(scope="module")
def ranker(shop):
    return spectrail.load(shop / "store")


@pytest.fixture(scope="module")
def sessions(shop):
    return pq.read_table(shop / "test")["observations"].to_pylist()[:25]


def test_every_item_has_a_name_outside_the_json(shop, ranker):
    logged = pq.read_table(shop / "logs")["observations"].combine_chunks().flatten()
    assert set(ranker.symbols) == set(logged.to_pylist()) and len(ranker.symbols) > 10_000
    assert max(path.stat().st_size for path in shop.glob("store/groups/*/*/zarr.json")) < 60_000
    spectrail.export(shop / "store", shop / "model.zip")
    assert spectrail.load(shop / "model.zip").recommend([3, 7]) == ranker.recommend([3, 7])
    assert spectrail.report(shop / "store", shop / "report.html")["bytes"] < 300_000


def test_lists_alone_are_those_that_come_with_scores(ranker, sessions, tmp_path, monkeypatch):
    monkeypatch.setattr("spectrail.workers.episodes.stream.STRETCH", 16)  # which cuts the long one
    log = long_table([*sessions, [-1, *range(90)], [3]])
    summary = spectrail.score(ranker, log, tmp_path / "lists", top=5)
    spectrail.score(ranker, log, tmp_path / "scores", top=5, false_alarm_rate=0.1)
    lists, scores = (pq.read_table(tmp_path / name) for name in ("lists", "scores"))
    assert "log_prob" not in lists.column_names and summary["strangest"] == []
    assert lists == scores.select(lists.column_names)


def test_scores_and_lists_follow_the_one_distribution(ranker, sessions, tmp_path):
    sessions = [*sessions[:8], [], [-1, *range(90)]]
    flags = {"top": 70, "symbols_only": True, "states": True, "false_alarm_rate": 0.1}
    spectrail.score(ranker, list_table(sessions), tmp_path, **flags)
    for row, session in zip(read_scores(tmp_path, "row"), sessions, strict=True):
        chances = ranker.predict(session)
        assert sum(chances.values()) == pytest.approx(1, abs=1e-9) and min(chances.values()) > 0
        named = [(s, p) for s, p in chances.items() if s not in (None, spectrail.OTHER)][:70]
        listed = ranker.recommend(session, top=70)
        assert [p for _, p in listed] == pytest.approx([p for _, p in named])
        assert [p for _, p in listed] == pytest.approx([chances[s] for s, _ in listed])
        assert row["next_probability"] == pytest.approx([chances[s] for s in row["next"]], 1e-4)
        assert row["state"] == pytest.approx(ranker.track(session).state, abs=1e-5)
        steps = [ranker.predict(session[:n]) for n in range(min(len(session), 12))]
        logs = [
            math.log(p.get(s, p[spectrail.OTHER])) for p, s in zip(steps, session, strict=False)
        ]
        assert ranker.log_prob(session[:12], end=False) == pytest.approx(sum(logs), rel=1e-5)
        assert row["log_prob"] == pytest.approx(ranker.log_prob(session), rel=1e-5)


def test_exclude_and_only(ranker, model):
    for each, history in ((ranker, [3, 7]), (model, ["home"])):
        best = each.recommend(history, top=6)
        names = [name for name, _ in best]
        assert each.recommend(history, 3, exclude=[*names[:3], "unknown"]) == best[3:]
        some = each.track(history).recommend(
            only=[names[4], "unknown", *names[:2]], exclude=names[:1]
        )
        assert dict(some) == pytest.approx(dict([best[1], best[4]])) and some[0][0] == names[1]
        assert each.recommend(history, only=[]) == []


def test_it_ranks_better_than_the_bigram_and_as_recommend_does(shop, ranker, sessions):
    figures = answer("evaluate", shop / "store", shop / "test", "--top", 20)
    assert figures["recall_at_k"] > 1.2 * figures["baseline_recall_at_k"] > 0
    assert figures["bits_per_event"] < figures["kneser_ney_bits_per_event"]
    hits = [s[n] in dict(ranker.recommend(s[:n])) for s in sessions for n in range(1, len(s))]
    found = spectrail.evaluate(ranker, list_table(sessions), top=20)
    assert (found["ranked_events"], found["recall_at_k"]) == (len(hits), np.mean(hits))


def test_the_bigram_ranks_by_its_own_distribution(ranker):
    bigram, size = ranker.contents.predictor.bigram, len(ranker.symbols)
    for code in (0, 500, size - 1, size):
        pairs = Episodes.whole(
            np.column_stack([[code] * size, range(size)]).ravel(), range(0, 2 * size + 1, 2)
        )
        chances = chances_of(bigram, pairs)[1::3]
        listed = bigram.likeliest_after(code, 0, size, 30)
        assert chances[listed] == pytest.approx(np.sort(chances)[::-1][:30])


def test_the_far_future_agrees_with_simulation(ranker):
    futures, target = ranker.sample(500, seed=0, history=[3, 7]), ranker.recommend([3, 7])[0][0]
    assert ranker.expected_steps([3, 7]) == pytest.approx(np.mean(list(map(len, futures))), 0.15)
    reached = np.mean([target in future for future in futures])
    precise = ranker.reach([3, 7], target, precise=True)
    assert precise == pytest.approx(reached, abs=0.06)
    assert ranker.reach([3, 7], target) == pytest.approx(precise, abs=0.07)
    ended = np.mean([len(future) < 3 for future in futures])
    assert ranker.predict([3, 7], ahead=3)[None] == pytest.approx(ended, abs=0.06)


def test_open_ends_are_not_ranked(model, tmp_path):
    spectrail.score(model, list_table([["home"]]), tmp_path, top=100, ends="open")
    assert sorted(read_scores(tmp_path)[0]["next"]) == sorted(model.symbols)


def test_an_item_first_seen_tonight_is_recommended_tomorrow(shop, tmp_path):
    ids = pa.array(range(2 * 10**6, 2 * 10**6 + 40))
    night = pa.table({"episode": ids, "observations": [["20000", "novelty", "7"]] * 40})
    (shop / "logs" / "date=2026-01-03").mkdir()
    pq.write_table(night, shop / "logs" / "date=2026-01-03" / "part.parquet")
    result = spectrail.build(store=shop / "store")
    assert (result.events_read, result.rebased, result.held_back) == (120, None, None)
    assert result.warm_since == 1
    assert result.digest == fresh_digest(shop / "logs", shop / "store", tmp_path)
    tomorrow = spectrail.load(shop / "store")
    assert "novelty" in dict(tomorrow.recommend([20_000], top=2))
    assert 7 in dict(tomorrow.recommend(["novelty"], top=2))
    listed = answer("predict", shop / "store", 20_000, "--symbols-only", "--top", 2)["next"]
    assert "novelty" in json.dumps(listed) and None not in [each["symbol"] for each in listed]
    spectrail.solve(shop / "store", method="markov", promote=True)
    assert len(spectrail.load(shop / "store").symbols) == 1_000


def two_names_of_one_code():
    names = pa.array([f"sku-{number}" for number in range(150_000)])
    codes = hash_symbols([names]) % NEW_CODES
    shared = np.sort(codes)[:-1][np.diff(np.sort(codes)) == 0][0]
    return names.filter(codes == shared).to_pylist()


def test_two_new_items_of_one_hash_are_told_apart(tmp_path):
    (one, two), random = two_names_of_one_code(), np.random.default_rng(0)
    episodes = [[f"i{n}" for n in random.integers(0, 1_500, 4)] for _ in range(1_500)]
    logs, store, fixed = tmp_path / "logs", tmp_path / "store", tmp_path / "fixed"
    write_files(long_table(episodes), logs / "0")
    spectrail.build(logs, store, effort="quick", dim=8, no_solve=True)
    write_files(long_table([["i1", one]] * 40 + [["i2", two]] * 30, first=5_000), logs / "1")
    spectrail.build(logs, fixed, basis_from=store, effort="quick")
    assert "share the hash" in spectrail.build(store=store).rebased
    model = spectrail.load(store)
    assert [model.recommend([seen], top=1)[0][0] for seen in ("i1", "i2")] == [one, two]
    model = spectrail.load(fixed)  # with no new basis, neither gets the other's pairs
    assert {one, two} <= set(model.symbols) and model.predict(["i2"])[one] < 0.01


def test_the_limit_is_stated(shop, tmp_path):
    with pytest.raises(spectrail.InputError, match="from 1 to 2,000,000"):
        spectrail.build(shop / "logs", store=tmp_path, max_symbols=2_000_001)


def test_the_compiled_ranker_agrees_with_the_network():
    random = np.random.default_rng(0)
    shapes = (FEATURES + 1, 7), (8, 4), (5, 1)
    ranker = Network(tuple(random.normal(0, 0.3, shape).astype(np.float32) for shape in shapes))
    inputs = random.normal(size=(3, FEATURES, REST + 1)).astype(np.float32)
    priors = random.normal(size=(3, REST + 1)).astype(np.float32)
    found = shares_of(ranker, Offered(np.zeros(0), inputs, priors))
    logits = ranker(inputs.transpose(0, 2, 1).reshape(-1, FEATURES)).reshape(priors.shape)
    assert found == pytest.approx(softmax(logits + priors), rel=1e-4)


def test_a_catalogue_with_times_has_a_report(tmp_path):
    random, steps = np.random.default_rng(0), np.arange(12_000)
    items, times = (4_000 * random.random(len(steps)) ** 2).astype(int), 30.0 * steps
    log = pa.table({"episode": steps // 5, "time": times, "observation": items})
    spectrail.build(log, store=tmp_path / "store", time="time", effort="quick", dim=8)
    spectrail.report(tmp_path / "store", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "Items" in page and "Where the time goes" in page
