"""A blend that depends on the situation is still one distribution, however it is asked."""

import math
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from support.clicks import list_table, long_table, read_scores
from support.phrases import phrase_episodes

import spectrail
from spectrail.solver.core.effort import EFFORTS

TEST = [*phrase_episodes(25, seed=9), ["w1", "never seen", "w1"] * 100]


@pytest.fixture(scope="module", params=[30, 90], ids=["few symbols", "counted"])
def store(request, tmp_path_factory):
    store = tmp_path_factory.mktemp("gated") / "store"
    table = list_table(phrase_episodes(5_000, seed=1, symbols=request.param))
    with pytest.MonkeyPatch.context() as patch:
        if request.param == 30:  # the far future solves a chain of these nodes, which takes long
            patch.setitem(EFFORTS, "quick", replace(EFFORTS["quick"], markov_nodes=8_000))
        spectrail.build(table, store=store, effort="quick", dim=16)
    return store


@pytest.fixture(scope="module")
def gated(store):
    return spectrail.load(store)


@pytest.fixture(scope="module")
def fresh(gated):
    return phrase_episodes(200, seed=2, symbols=30 if len(gated.symbols) <= 30 else 90)


def test_the_recency_cache_beats_counts_and_each_member_is_reported(store, gated, fresh):
    figures = spectrail.evaluate(gated, list_table(fresh))
    assert figures["bits_per_event"] < 0.9 * figures["kneser_ney_bits_per_event"]
    assert figures["kneser_ney_bits_per_event"] < figures["baseline_bits_per_event"]
    version = spectrail.status(store)["versions"][-1]
    members = {each["name"]: each for each in version["candidates"] if each["weight"]}
    assert sum(each["weight"] for each in members.values()) == pytest.approx(1)
    assert members["recency cache"]["adds"] > 0.05
    assert ("4-gram counts" in members) == (len(gated.symbols) > 64)
    sizes, losses = zip(*version["figures"]["curve"], strict=True)
    assert list(sizes) == sorted(sizes) and losses[-1] < losses[0]


def test_trackers_scores_and_stretches_agree(gated, tmp_path, monkeypatch):
    monkeypatch.setattr("spectrail.workers.episodes.stream.STRETCH", 70)
    spectrail.score(gated, long_table(TEST), tmp_path, top=2)
    for row, episode in zip(read_scores(tmp_path, "episode"), TEST, strict=True):
        tracker, total = gated.track(), 0.0
        for symbol in [*episode, None]:
            chances = tracker.predict()
            assert sum(chances.values()) == pytest.approx(1, abs=1e-9) and min(chances.values()) > 0
            total += math.log(chances.get(symbol, chances[spectrail.OTHER]))
            if symbol is not None:
                tracker.update(symbol)
        assert [row["log_prob"], gated.log_prob(episode)] == pytest.approx([total] * 2, rel=1e-5)
        assert gated.restore(tracker.save()).predict() == chances
    assert len(tracker.save()) < len(gated.track().save()) + 4


def test_trust_in_the_recency_cache_does_not_lengthen_episodes(gated):
    assert gated.expected_steps([]) == pytest.approx(16, rel=0.12)  # four phrases of four


@pytest.mark.parametrize("within", [4, None])
def test_chances_are_those_of_fresh_episodes(gated, within):
    """The rarer of 90 symbols has no fitted outcome, so its chance rests on the model's draws."""
    episodes = phrase_episodes(3_000, seed=3, symbols=30 if len(gated.symbols) <= 30 else 90)
    for target in (gated.symbols[2], gated.symbols[-8]):
        found = spectrail.evaluate(gated, list_table(episodes), target=target, within=within)[
            "outcome"
        ]
        # A rate rests on the episodes that have the target: about a hundred, for a rare one.
        error = sum(target in each for each in episodes) ** -0.5
        rate = pytest.approx(found["observed_rate"], rel=0.1 + 3 * error)
        assert found["predicted_rate"] == rate
        assert found["log_loss"] < 0.9 * found["baseline_log_loss"]


def test_particles_agree_with_independent_draws(gated, fresh):
    history = next(e for e in fresh if len(e) > 8 and e[0] != e[4])[:6]
    futures = gated.sample(1_000, seed=0, history=history)
    for within in (4, None):
        reached = np.mean([history[0] in future[:within] for future in futures])
        precise = gated.reach(history, history[0], within, precise=True)
        assert precise == pytest.approx(reached, abs=0.05)
    third, ahead = [f[2] if f[2:] else None for f in futures], gated.predict(history, ahead=3)
    for symbol in list(ahead)[:3]:
        assert ahead[symbol] == pytest.approx(third.count(symbol) / len(third), abs=0.06)


def test_ranks_are_those_of_recommend(gated, monkeypatch):
    monkeypatch.setattr("spectrail.workers.episodes.stream.STRETCH", 70)
    ranks, is_new = [], []
    for episode in TEST:
        tracker = gated.track(episode[:1])
        for step, symbol in enumerate(episode[1:], 1):
            is_new.append(symbol not in episode[:step] or symbol not in gated.symbols)
            listed = [name for name, _ in tracker.recommend(top=3)]
            ranks.append(1 / (listed.index(symbol) + 1) if symbol in listed else 0)
            tracker.update(symbol)
    figures = spectrail.evaluate(gated, long_table(TEST), top=3)
    found = [figures[key] for key in ("ranked_events", "recall_at_k", "mrr_at_k", "accuracy")]
    expected = [
        len(ranks),
        np.mean(np.array(ranks) > 0),
        np.mean(ranks),
        ranks.count(1) / len(ranks),
    ]
    assert found == pytest.approx(expected)
    new = np.array(ranks)[is_new]
    assert [figures["new_recall_at_k"], figures["new_mrr_at_k"]] == pytest.approx(
        [np.mean(new > 0), np.mean(new)]
    )


def test_a_fault_is_no_less_odd_when_it_repeats(gated, fresh):
    """The blend soon expects the loop, as it does any phrase, but the anomaly must go on rising."""
    loop, trackers = fresh[0][3::-1], []
    for rounds in (2, 8):
        trackers.append(gated.track(fresh[0][:4] + loop * rounds, anomaly=True))
    assert trackers[1].predict()[loop[0]] > 0.3
    assert 1.5 < trackers[0].anomaly <= trackers[1].anomaly  # among the oddest 3%


def test_pooled_symbols_are_paid_for_beside_the_plain_figure(gated):
    figures = spectrail.evaluate(gated, list_table([["w1", "never seen", "w2"]]))
    assert figures["pooled_share"] == pytest.approx(1 / 3)
    naming = math.log2(len(gated.symbols)) / 4
    assert figures["full_bits_per_event"] == pytest.approx(figures["bits_per_event"] + naming)


def test_with_actions_the_scan_is_conditioned_as_the_tracker_is(tmp_path):
    episodes = phrase_episodes(5_000, seed=1, symbols=40)
    rng = np.random.default_rng(0)
    actions = [["xy"[len(s) % 2] if rng.random() < 0.9 else "x" for s in e] for e in episodes]
    table = pa.table({"observations": episodes, "actions": actions})
    result = spectrail.build(table, store=tmp_path, action="actions", effort="quick", dim=16)
    assert result.loss < result.figures["kneser_ney_loss"]
    model, pairs = spectrail.load(tmp_path), list(zip(actions[0], episodes[0], strict=True))
    steps = [model.predict(pairs[:n], action=a)[s] for n, (a, s) in enumerate(pairs)]
    assert model.contents.predictor.symbols.gate.counts
    assert model.log_prob(pairs, end=False) == pytest.approx(np.log(steps).sum(), rel=1e-5)


@pytest.mark.parametrize("history", [[["w1"], ["w2"]], np.array([["w1", "w2"]])])
def test_a_list_of_histories_is_refused(gated, history):
    with pytest.raises(spectrail.InputError, match="one episode at a time"):
        gated.predict(history)
