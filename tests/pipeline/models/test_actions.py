"""A controlled system, logged under a policy that reacts to what it sees."""

import numpy as np
import pyarrow as pa
import pytest
from support.clicks import read_scores

import spectrail
from spectrail.workers.episodes import stream

# The chance that a hidden room is warm next, by [heating][warm now]; and of reading "hot".
WARM_NEXT = np.array([[0.05, 0.6], [0.7, 0.95]])
READS_HOT = np.array([0.15, 0.9])
ACTIONS, READINGS = np.array(["idle", "heat"]), np.array(["cold", "hot"])
HISTORIES = [[(0, 0)], [(1, 1), (0, 1)], [(1, 0), (1, 1), (0, 0)], [(0, 0), (1, 1), (1, 1)]]


def thermostat_log(episodes, timing, seed=0):
    """The policy mostly heats after a cold reading, so heating goes with cold in the log."""
    random, steps = np.random.default_rng(seed), 12
    warm, hot = np.zeros((2, episodes), int)
    actions, readings = [], []
    for _ in range(steps):
        heat = (random.random(episodes) < np.where(hot, 0.2, 0.8)).astype(int)
        warm = (random.random(episodes) < WARM_NEXT[heat, warm]).astype(int)
        hot = (random.random(episodes) < READS_HOT[warm]).astype(int)
        actions.append(heat)
        readings.append(hot)
    if timing == "after":  # each row holds a reading, then the action taken on seeing it
        readings = [np.zeros(episodes, int), *readings[:-1]]
    return pa.table(
        {
            "episode": np.repeat(np.arange(episodes), steps),
            "action": ACTIONS[np.transpose(actions).ravel()],
            "observation": READINGS[np.transpose(readings).ravel()],
        }
    )


def true_chance_of_hot(history, plan):
    warm = 0.0
    for heat, hot in history:
        warm = WARM_NEXT[heat] @ [1 - warm, warm]
        fit = np.where(hot, READS_HOT, 1 - READS_HOT) * [1 - warm, warm]
        warm = fit[1] / fit.sum()
    for heat in plan:
        warm = WARM_NEXT[heat] @ [1 - warm, warm]
    return READS_HOT @ [1 - warm, warm]


def named(history, timing):
    pairs = [(ACTIONS[heat], READINGS[hot]) for heat, hot in history]
    return [(None, "cold")] * (timing == "after") + pairs


def fitted(table, timing, folder):
    flags = {"action": "action", "action_timing": timing, "ends": "open", "effort": "quick"}
    spectrail.build(table, store=folder, **flags)
    return spectrail.load(folder)


@pytest.fixture(scope="module", params=["before", "after"])
def timing(request):
    return request.param


@pytest.fixture(scope="module")
def thermostat(timing, tmp_path_factory):
    return fitted(thermostat_log(20_000, timing), timing, tmp_path_factory.mktemp("thermostat"))


def error(model, timing):
    return max(
        abs(model.predict(named(h, timing), action=ACTIONS[a])["hot"] - true_chance_of_hot(h, [a]))
        for h in HISTORIES
        for a in (0, 1)
    )


def test_predictions_given_an_action_converge_to_the_truth(thermostat, timing, tmp_path):
    small = fitted(thermostat_log(100, timing), timing, tmp_path)
    assert error(thermostat, timing) < min(0.03, error(small, timing) / 2)


def test_a_plan_is_rolled_out_whatever_the_policy_would_have_done(thermostat, timing):
    plan = [1, 1, 0, 0, 0, 1]
    steps = thermostat.rollout(named(HISTORIES[1], timing), ACTIONS[plan])
    expected = [true_chance_of_hot(HISTORIES[1], plan[: n + 1]) for n in range(len(plan))]
    assert [step["hot"] for step in steps] == pytest.approx(expected, abs=0.03)


def test_scores_are_of_the_observations_given_the_actions(
    thermostat, timing, tmp_path, monkeypatch
):
    monkeypatch.setattr(stream, "STRETCH", 5)
    table = thermostat_log(3, timing, seed=1)
    spectrail.score(thermostat, table, tmp_path)
    for row in read_scores(tmp_path):
        logged = table.slice(12 * row["episode"], 12).to_pydict()
        actions = [None] * (timing == "after") + logged["action"]
        pairs = list(zip(actions, logged["observation"], strict=False))
        chances = [thermostat.predict(pairs[:n], action=a)[o] for n, (a, o) in enumerate(pairs)]
        assert row["log_prob"] == pytest.approx(np.log(chances).sum(), abs=1e-3)
        assert row["log_prob"] == pytest.approx(thermostat.log_prob(pairs))


def test_a_policy_that_copies_a_coin_does_not_control_it(tmp_path, caplog):
    coin = np.random.default_rng(0).integers(2, size=40_000)
    table = pa.table({"episode": np.arange(len(coin)) // 20, "observation": coin, "action": coin})
    model = fitted(table, "after", tmp_path)
    caplog.clear()
    for side in (0, 1):
        assert model.predict([(None, side)], action=side)[1] == pytest.approx(0.5, abs=0.04)
    assert not caplog.text
    model.predict([(None, 0)], action=1)
    assert "hardly ever tried the action 1" in caplog.text
    model.predict([(None, 0)], action="jump")
    assert "'jump'" in caplog.text


def test_reach_takes_a_first_action(thermostat, timing):
    history = named(HISTORIES[0], timing)
    for action in (0, 1):
        once = thermostat.reach(history, "hot", 1, action=ACTIONS[action])
        assert once == pytest.approx(true_chance_of_hot(HISTORIES[0], [action]), abs=0.02)
        for precise in (False, True):
            cold = [*history, (ACTIONS[action], "cold")]
            later = thermostat.reach(cold, "hot", 2, precise=precise)
            found = thermostat.reach(history, "hot", 3, action=ACTIONS[action], precise=precise)
            assert found == pytest.approx(once + (1 - once) * later, abs=1e-3)
