"""A question is solved once, and gets the same answer however it is asked."""

import numpy as np
import pytest
from support.clicks import list_table, long_table, read_scores, visits
from support.phrases import phrase_episodes

import spectrail
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.predict.scan import scan


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    store = tmp_path_factory.mktemp("phrases")
    table = list_table(phrase_episodes(4_000, seed=1, symbols=30))
    spectrail.build(table, store=store, effort="quick", dim=16)
    return spectrail.load(store)


def test_a_target_is_solved_once(model, monkeypatch):
    first = model.reach(["home"], ["cart", "search"], 9)
    monkeypatch.setattr(type(model.shared.forecaster), "_chance", None)
    assert model.track(["home"]).reach({"search", "cart"}, 9) == first
    assert model.reach([], ["cart", "search"], 9) != first


def test_episodes_that_begin_alike_score_as_they_do_alone(gated):
    random, predictor = np.random.default_rng(0), gated.contents.predictor
    lists = [[1] * ones + random.integers(2, size=3).tolist() for ones in range(0, 40, 3)] * 2
    lists += [[], [], [1], [1, 1]]
    together = scan(predictor, Episodes.from_lists(lists))
    alone = [scan(predictor, Episodes.from_lists([each])) for each in lists]
    for name in ("surprisal", "nonconformity"):
        expected = np.concatenate([getattr(each, name) for each in alone])
        np.testing.assert_allclose(getattr(together, name), expected, atol=1e-5)


def test_a_trackers_anomaly_is_that_of_an_open_episode(model, tmp_path):
    episodes = [*visits(6, seed=4), ["home", "never seen", "home"], ["checkout"] * 9]
    spectrail.score(model, long_table(episodes), tmp_path, ends="open")
    for row, episode in zip(read_scores(tmp_path, "episode"), episodes, strict=True):
        tracker = model.restore(model.track(episode[:1], anomaly=True).save())
        for symbol in episode[1:]:
            tracker.update(symbol)
        assert tracker.anomaly == pytest.approx(row["anomaly"], abs=1e-4)
    assert tracker.anomaly > 2 and model.track(anomaly=True).anomaly == 0
    with pytest.raises(spectrail.InputError, match=r"track\(anomaly=True\)"):
        _ = model.track(episode).anomaly


@pytest.mark.parametrize("within", [None, 5])
def test_scores_reach_as_the_model_does(model, tmp_path, within):
    episodes = [visit[:4] for visit in visits(300, seed=5)]
    targets = ["checkout", "receipt"]
    asked = {"target": targets, "within": within, "ends": "open"}
    spectrail.score(model, long_table(episodes), tmp_path, **asked)
    rows = read_scores(tmp_path, "episode")
    expected = [model.reach(episode, targets, within) for episode in episodes]
    assert [row["reach"] for row in rows] == pytest.approx(expected, abs=1e-4)
    expected = list(map(model.expected_steps, episodes))
    assert [row["expected_steps"] for row in rows] == pytest.approx(expected, abs=1e-4)


def test_each_event_has_its_surprise_and_what_was_expected(gated, tmp_path, monkeypatch):
    monkeypatch.setattr("spectrail.workers.episodes.stream.STRETCH", 16)
    episodes = [["w1", "never seen", "w2"] * 14, *phrase_episodes(3, seed=4, symbols=30)]
    summary = spectrail.score(gated, long_table(episodes), tmp_path, events=True)
    rows = iter(read_scores(tmp_path, "episode", "step"))
    assert summary["rows"] == sum(map(len, episodes))
    assert summary["strangest"][0]["symbol"] == "never seen"
    for number, episode in enumerate(episodes):
        tracker = gated.track()
        for step, symbol in enumerate(episode):
            chances, [(best, chance)] = tracker.predict(), tracker.recommend(1)
            assert next(rows) == {
                "episode": number,
                "start": 0,
                "step": step,
                "symbol": symbol,
                "surprise": pytest.approx(
                    -np.log(chances.get(symbol, chances[spectrail.OTHER])), abs=1e-4
                ),
                "expected": best,
                "expected_probability": pytest.approx(chance, abs=1e-5),
            }
            tracker.update(symbol)


@pytest.mark.parametrize(
    "flags, message",
    [
        ({"within": 3}, "Add --target"),
        ({"target": "chekout"}, "does not know the symbol"),
        ({"top": 2, "events": True}, "Score twice"),
    ],
)
def test_flags_that_cannot_be_met_are_refused_before_any_work(model, tmp_path, flags, message):
    with pytest.raises(spectrail.InputError, match=message):
        spectrail.score(model, "no such log", tmp_path / "out", **flags)
    assert not (tmp_path / "out").exists()
