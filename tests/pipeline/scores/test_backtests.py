"""Chances of outcomes, held against what the episodes of a known shop went on to do."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from support.clicks import long_table, read_scores, write_files
from support.predictors import shop
from support.stores import day_folder

import spectrail

pytestmark = pytest.mark.usefixtures("no_fsync")

PAGES = ["home", "list", "item", "cart", "buy"]
BROWSING = ["home", "list", "item", "list"] * 3
WITH_CART = 0.04 / (0.04 + 0.1)  # at each step the chance to buy, against that to buy or leave
WITHOUT_CART = 0.03 / (0.03 + 0.1) * WITH_CART
NOON = 1_700_000_000


def visits(count, seed):
    episodes = shop(count, seed)
    return [[PAGES[c] for c in each] for each in np.split(episodes.symbols, episodes.offsets[1:-1])]


def timed(episodes, first=0, day=0):
    """Visits that begin through a day, with about ten seconds between clicks."""
    table, random = long_table(episodes, first), np.random.default_rng(first)
    episode, step = table["episode"].to_numpy() - first, table["step"].to_numpy()
    passed = random.exponential(10, len(step)).cumsum()
    began = NOON + 86_400 * (day + np.linspace(0, 0.9, len(episodes)))
    seconds = began[episode] + passed - passed[step == 0][episode]
    return table.set_column(1, "time", pa.array((1000 * seconds).astype("M8[ms]")))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    write_files(timed(visits(8_000, seed=1)), folder / "log" / day_folder(0))
    spectrail.build(folder / "log", folder / "store", time="time", target="buy", effort="quick")
    return folder


@pytest.fixture(scope="module")
def buyers(folder):
    return spectrail.load(folder / "store")


@pytest.mark.parametrize(("second", "truth"), [("cart", WITH_CART), ("list", WITHOUT_CART)])
def test_every_way_of_asking_remembers_a_cart(buyers, second, truth):
    history = ["home", second, *BROWSING]
    drawn = np.mean(["buy" in future for future in buyers.sample(3_000, 0, history)])
    answers = buyers.reach(history, "buy"), buyers.reach(history, "buy", precise=True), drawn
    assert answers == pytest.approx([truth] * 3, abs=0.045)
    assert buyers.expected_steps(history) == pytest.approx(9, rel=0.1)


def test_a_chance_never_falls_as_the_horizon_or_the_set_grows(buyers):
    for history in (visit[:7] for visit in visits(12, seed=2)):
        chances = [buyers.reach(history, "buy", steps) for steps in (0, 1, 2, 3, 9, 50, None)]
        assert chances == sorted(chances)
        for steps in (1, 4, None):
            chances = [buyers.reach(history, PAGES[first:], steps) for first in (4, 3, 2, 1)]
            assert np.diff(chances).min() > -1e-6


@pytest.mark.parametrize("within", [None, 3])
def test_a_backtest_is_that_of_asking_after_every_event(buyers, within, monkeypatch, tmp_path):
    monkeypatch.setattr("spectrail.workers.episodes.stream.STRETCH", 16)
    episodes, said, came, after_each = visits(150, seed=3), [], [], []
    for episode in episodes:
        tracker = buyers.track()
        for done, page in enumerate(episode, 1):
            tracker.update(page)
            after_each.append(tracker.reach("buy", within))
            if "buy" not in episode[:done]:
                said.append(after_each[-1])
                came.append("buy" in episode[done:][:within])
    said, came = np.array(said), np.array(came)
    asked = {"target": "buy", "within": within, "time": "none", "order": "step", "idle": "none"}
    found = spectrail.evaluate(buyers, long_table(episodes), **asked)["outcome"]
    expected = {
        "events": len(said),
        "log_loss": -np.log(np.where(came, said, 1 - said)).mean(),
        "predicted_rate": said.mean(),
        "observed_rate": came.mean(),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    # Chances within half a percent of each other may share a bin, and then count as tied.
    least, most = (np.mean(said[came, None] > said[~came] * ratio) for ratio in (1.005, 0.995))
    assert least <= found["auc"] <= most and least > 0.6
    assert found["log_loss"] < found["baseline_log_loss"]
    assert sum(row["events"] for row in found["calibration"]) == len(said)
    spectrail.score(buyers, long_table(episodes), tmp_path, events=True, **asked)
    rows = read_scores(tmp_path, "episode", "step")
    assert [row["reach"] for row in rows] == pytest.approx(after_each, abs=1e-4)


def test_running_visits_do_not_raise_the_observed_rate(buyers, monkeypatch):
    monkeypatch.setattr("spectrail.workers.episodes.stream.STRETCH", 16)
    log = timed(visits(300, seed=6))
    lasts = log.group_by("episode").aggregate([("time", "max")])
    times = lasts["time_max"].to_numpy()
    ended = lasts["episode"].filter(times <= times.max() - np.timedelta64(12, "h"))
    found = spectrail.evaluate(buyers, log, target="buy", idle="12h")
    assert found["running"] == 300 - len(ended) > 100
    whole = log.filter(pc.is_in(log["episode"], ended))
    expected = spectrail.evaluate(buyers, whole, target="buy", idle="none")["outcome"]
    for name in ("events", "observed_rate", "predicted_rate"):
        assert found["outcome"][name] == pytest.approx(expected[name])


def test_evaluate_knows_a_log_that_was_trained_on(folder, tmp_path):
    spectrail.export(folder / "store", tmp_path / "model")
    for model in (folder / "store", tmp_path / "model"):
        assert spectrail.evaluate(model, folder / "log")["trained_share"] == 1
        assert spectrail.evaluate(model, timed(visits(50, seed=4)))["trained_share"] == 0


def test_silence_lowers_the_chance_as_bayes_rule_says(buyers):
    history, times = ["home", "cart", "list"], [NOON, NOON + 10, NOON + 20]
    for silence in (0, 10, 30):
        going_on = 0.9 * np.exp(-silence / 10)
        going_on /= going_on + 0.1
        asked = {"times": times, "now": NOON + 20 + silence}
        chance, steps = (
            buyers.reach(history, "buy", **asked),
            buyers.expected_steps(history, **asked),
        )
        assert chance == pytest.approx(going_on * WITH_CART / 0.9, rel=0.25)
        assert steps == pytest.approx(going_on * 10, rel=0.2)
    assert buyers.reach(history, "buy", times=times, now=NOON + 320) < 0.003
    with pytest.raises(spectrail.InputError, match="earlier than the last event"):
        buyers.reach(history, "buy", times=times, now=NOON)


@pytest.mark.parametrize("now", [NOON, 2 * NOON], ids=["past", "future"])
def test_scores_count_the_silence_and_give_an_ended_episode_nothing(buyers, tmp_path, now):
    history, lasts = ["home", "cart", "list"], [now - 3_600, now - 30, now]
    times = [[last - 20, last - 10, last] for last in lasts]
    log = long_table([history] * 3).set_column(1, "time", pa.array(np.ravel(times).astype("M8[s]")))
    spectrail.score(buyers, log, tmp_path, target="buy", idle="30m")
    gone, quiet, busy = read_scores(tmp_path, "episode")
    assert gone["ended"] and gone["reach"] == gone["expected_steps"] == gone["time_left"] == 0
    for row, own in zip((quiet, busy), times[1:], strict=True):
        assert row["reach"] == pytest.approx(buyers.reach(history, "buy", times=own, now=now), 1e-3)
    assert quiet["reach"] < busy["reach"] / 2


def test_the_paths_are_counted_from_the_log(buyers):
    episodes, found = visits(8_000, seed=1), buyers.paths("buy", top=3)
    ways = [list(dict.fromkeys(e[: e.index("buy") + 1])) for e in episodes if "buy" in e]
    assert found["source"] == "log"
    assert found["share"] == pytest.approx(len(ways) / len(episodes), abs=2e-3)
    for each in found["to_target"]:
        assert each["share"] == pytest.approx(ways.count(each["path"]) / len(ways), abs=5e-3)
    [cart] = [step for step in found["funnel"] if step["symbol"] == "cart"]
    assert cart["reach"] == pytest.approx(len(ways) / sum("cart" in e for e in episodes), abs=5e-3)
    ways = [list(dict.fromkeys(e)) for e in episodes if "buy" not in e]
    shares = [ways.count(each["path"]) / len(ways) for each in found["dropping_out"]]
    assert [each["share"] for each in found["dropping_out"]] == pytest.approx(shares, abs=5e-3)
    assert len(shares) == len(found["to_target"]) == 3
    moving = found["steps"][0]
    assert moving["symbol"] == "cart"
    assert [moving["before"], moving["after"]] == pytest.approx([WITHOUT_CART, WITH_CART], abs=0.04)


def test_a_night_says_how_its_outcomes_were_foreseen(folder, buyers):
    night = timed(visits(1_000, seed=5), first=10_000, day=1)
    write_files(night, folder / "log" / day_folder(1))
    expected = spectrail.evaluate(buyers, night, target="buy")["outcome"]
    [found] = spectrail.build(store=folder / "store").drift["outcomes"]
    for name in ("log_loss", "baseline_log_loss", "predicted_rate", "observed_rate"):
        assert found[name] == pytest.approx(expected[name], abs=0.01)


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_target_too_rare_for_the_sample_is_learnt(tmp_path, monkeypatch, is_shuffled):
    """One visit in 500 buys, and the sample has about four of those. All began with an offer."""
    monkeypatch.setattr("spectrail.solver.core.effort.SAMPLE_EVENTS", 12_000)
    random, count, length = np.random.default_rng(0), 150_000, 6
    codes = random.integers(3, size=(count, length))
    has_offer = random.random(count) < 0.1
    codes[has_offer, 0], codes[has_offer & (random.random(count) < 0.02), -1] = 3, 4
    episode, step = np.divmod(np.arange(codes.size), length)
    pages = pc.take(pa.array(["a", "b", "c", "offer", "buy"]), codes.ravel())
    log = pa.table({"episode": episode, "step": step, "observation": pages})
    write_files(log.take(random.permutation(len(log))) if is_shuffled else log, tmp_path / "log", 3)
    spectrail.build(tmp_path / "log", tmp_path / "store", target="buy", effort="quick")
    model = spectrail.load(tmp_path / "store")
    assert model.reach(["offer", "a", "b"], "buy") == pytest.approx(0.02, rel=0.3)
    assert model.reach(["c", "a", "b"], "buy") < 0.001
    assert model.paths("buy")["share"] == pytest.approx(0.002, rel=0.2)


def test_a_visit_that_is_already_long_has_a_robots_steps_left():
    """Lengths are Pareto's, so the steps left grow with the steps so far."""
    random = np.random.default_rng(4)
    lengths = np.ceil(8 * random.pareto(2.5, 30_000)).astype(int)
    model = spectrail.fit([["page"] * length for length in lengths], effort="quick")
    for age in (5, 100):
        truth = (lengths[lengths >= age] - age).mean()
        assert model.expected_steps(["page"] * age) == pytest.approx(truth, rel=0.25)
