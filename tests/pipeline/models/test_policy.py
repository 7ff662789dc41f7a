import json
import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from support.problems import tiger
from support.services import run, run_json
from support.stores import QUICK
from support.tutorials import follow

import spectrail
from spectrail.solver.control.evaluate import plan
from spectrail.solver.control.planned import Control, Planned

LISTEN, LEFT, RIGHT = 0, 1, 2
FLAGS = {"action": "action", "reward": "reward", **QUICK}
BEST = 19.37


def planned(rows, folder, discount=0.95, **flags):
    """Each episode is a list of (action, observation, reward)."""
    names = "episode", "step", "action", "observation", "reward"
    listed = [(n, step, *row) for n, episode in enumerate(rows) for step, row in enumerate(episode)]
    log = pa.table(dict(zip(names, map(list, zip(*listed, strict=True)), strict=True)))
    spectrail.build(log, folder, **FLAGS, **flags)
    return spectrail.load(folder).plan(discount)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiger")
    spectrail.build(tiger().log(5_000, 30, seed=0), folder, **FLAGS)
    return folder


def test_tiger_is_solved_and_valued_beyond_the_logs_thirty_steps(store):
    policy = spectrail.load(store).plan()
    assert [policy.act([(LISTEN, 0)] * n) for n in range(3)] == [LISTEN, LISTEN, RIGHT]
    assert policy.act([(LISTEN, 1), (LISTEN, 0), (LISTEN, 1), (LISTEN, 1)]) == LEFT
    assert tiger().returns(policy, 100, seed=1).mean() == pytest.approx(BEST, rel=0.1)
    assert policy.value == pytest.approx(BEST, rel=0.1)
    assert policy.logged_value == pytest.approx((-1 - 45 - 45) / 3 / 0.05, rel=0.02)
    values = policy.values([])
    assert values[LISTEN] == policy.value
    assert values[LEFT] == pytest.approx(-45 + 0.95 * policy.value, abs=1.5)


def test_the_logging_policy_is_not_mistaken_for_knowledge(tmp_path):
    log = tiger().log(5_000, 30, seed=0, explore=0.2)
    spectrail.build(log, tmp_path, **FLAGS)
    policy = spectrail.load(tmp_path).plan()
    assert [policy.act([(LISTEN, 1)] * n) for n in range(3)] == [LISTEN, LISTEN, LEFT]
    assert policy.value == pytest.approx(BEST, rel=0.1)
    endless = tiger().log(3_000, 120, seed=1, explore=0.2)["reward"].to_numpy().reshape(-1, 120)
    assert policy.logged_value == pytest.approx((endless @ 0.95 ** np.arange(120)).mean(), rel=0.06)


def best_value(discount):
    """By value iteration on how many more times the tiger was heard on the left."""
    left = 1 / (1 + (0.15 / 0.85) ** np.arange(-10, 11))
    hears, values = 0.15 + 0.7 * left, np.zeros(21)
    for _ in range(2_000):
        listening = -1 + discount * (hears * np.roll(values, -1) + (1 - hears) * np.roll(values, 1))
        values = np.maximum(
            listening, 110 * np.maximum(left, 1 - left) - 100 + discount * values[10]
        )
    return values[10]


@pytest.mark.parametrize("discount", [0, 0.8, 0.99])
def test_other_discounts_are_planned_for(store, discount):
    assert best_value(0.95) == pytest.approx(BEST, abs=0.01)
    assert spectrail.load(store).plan(discount).value == pytest.approx(
        best_value(discount), rel=0.1
    )


def test_a_tracker_an_export_and_the_command_agree(store, tmp_path):
    history, model = [(LISTEN, 1), (LEFT, 0), (LISTEN, 0), (LISTEN, 0)], spectrail.load(store)
    tracker = model.plan().track(history[:1])
    for pair in history[1:]:
        tracker.update(pair)
    spectrail.export(store, tmp_path / "model")
    said = run_json("plan", tmp_path / "model", "--history", json.dumps(history))
    assert said["action"] == tracker.act() == RIGHT
    assert said["values"] == {str(action): value for action, value in tracker.values().items()}
    assert (said["value"], said["logged_value"]) == (model.plan().value, model.plan().logged_value)


def test_the_report_shows_the_best_actions_and_scoring_needs_no_rewards(store, tmp_path):
    spectrail.report(store, tmp_path / "page.html")
    table = (tmp_path / "page.html").read_text("utf-8").partition("Best actions")[2]
    best = {
        row.split("<td>")[4].split('title="')[1][0]
        for row in table.split("</table>")[0].split("<tr>")[2:]
    }
    assert best == {"0", "1", "2"}
    assert spectrail.evaluate(store, tiger().log(10, 30, 2).drop(["reward"]))["events"] == 300


@pytest.mark.parametrize("discount", [1, -0.1, float("nan"), "0.9", True])
def test_a_wrong_discount_is_refused(store, discount):
    with pytest.raises(spectrail.InputError, match="discount must be a number from 0"):
        spectrail.load(store).plan(discount)


def test_a_model_without_rewards_says_how_to_get_them(shop_store):
    done = run("plan", shop_store)
    assert done.returncode == 2 and "--action COL --reward COL" in done.stderr


def test_an_action_is_kept_to_where_the_log_tried_it(tmp_path, caplog):
    rng, rows = np.random.default_rng(0), []
    for _ in range(300):
        rows.append([("wait", "calm", 0)])
        for _ in range(10):
            actions = ["wait", "bet"] if rows[-1][-1][1] == "calm" else ["wait"]
            action = str(rng.choice(actions))
            rows[-1].append((action, str(rng.choice(["calm", "storm"])), 5 * (action == "bet")))
    with caplog.at_level(logging.WARNING, "spectrail"):
        policy = planned(rows, tmp_path)
        assert "hardly ever tried a second action" in caplog.text
        caplog.clear()
        assert policy.act([("wait", "calm")]) == "bet"
        said = policy.describe([("wait", "calm"), ("bet", "storm")])
        assert (said["action"], said["unsupported"]) == ("wait", ["bet"])
        assert said["values"]["bet"] < said["values"]["wait"]
        assert not caplog.text
        assert policy.describe([("wait", "hail")])["tried"] == 0
        assert "the choice is a guess" in caplog.text
    # It may bet at the second step, and then half of the time.
    assert policy.value == pytest.approx(5 * 0.95 + 2.5 * 0.95**2 / 0.05, rel=0.05)


def test_the_last_action_counts_when_actions_come_after_observations(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for _ in range(2_000):
        who, offer = rng.choice(["new", "old"]).item(), rng.choice(["gift", "cut"]).item()
        mean = {"newgift": 3, "newcut": 1, "oldgift": -1, "oldcut": 2}[who + offer]
        rows.append([(offer, who, rng.normal(mean))])
    policy = planned(rows, tmp_path, action_timing="after")
    assert policy.act([]) is None
    assert policy.values([(None, "new")]) == pytest.approx({"gift": 3, "cut": 1}, abs=0.15)
    assert policy.act([(None, "old")]) == "cut"
    assert policy.value == pytest.approx(2.5, abs=0.1)
    assert policy.logged_value == pytest.approx(np.mean([row[0][2] for row in rows]))


@pytest.mark.parametrize(("ends", "value"), [("observed", 1 / (1 - 0.9 * 0.8)), ("open", 10)])
def test_real_ends_stop_the_rewards(tmp_path, ends, value):
    lengths = np.random.default_rng(0).geometric(0.2, 1_000)
    policy = planned([[("go", "on", 1)] * n for n in lengths], tmp_path, 0.9, ends=ends)
    assert [policy.value, policy.logged_value] == pytest.approx([value] * 2, rel=0.05)


def test_a_fixed_length_is_real_if_the_last_observation_says_so(tmp_path):
    policy = planned([[("go", f"week {n}", 1) for n in range(10)]] * 100, tmp_path, 0.9)
    assert policy.value == pytest.approx((1 - 0.9**10) / 0.1, rel=0.01)


def test_a_reward_can_depend_on_a_past_that_foretells_no_observation(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for _ in range(1_500):
        cue, actions = int(rng.integers(2)), rng.integers(2, size=3).tolist()
        seen, rewards = [f"cue {cue}", "dark", "out"], [0, 0, int(actions[2] == cue)]
        rows.append(list(zip(actions, seen, rewards, strict=True)))
    policy = planned(rows, tmp_path)
    assert [policy.act([(0, f"cue {cue}"), (0, "dark")]) for cue in (0, 1)] == [0, 1]
    assert policy.value == pytest.approx(0.95**2, rel=0.02)


@pytest.mark.parametrize("timing", ["before", "after"])
@pytest.mark.parametrize("ends", ["observed", "open"])
@pytest.mark.parametrize("row", [("go", "on", 1.0), (None, "on", None)])
def test_the_least_log_gives_a_policy(tmp_path, timing, ends, row):
    policy = planned([[row], [("go", "off", 0.0)]], tmp_path, action_timing=timing, ends=ends)
    said = policy.describe([(None, "on"), ("stop", "what")])
    assert said["action"] == "go" and np.isfinite([said["value"], said["logged_value"]]).all()
    assert said["value_error"] is None


def idle_rows(episodes, seed):
    """Whatever is done, an episode goes through 6 of 200 pages, and a twentieth of steps pay."""
    rng = np.random.default_rng(seed)
    pages = rng.integers(40, size=(episodes, 1)) + rng.integers(2, size=(episodes, 6)).cumsum(1)
    actions, paid = rng.integers(5, size=pages.shape), rng.random(pages.shape) < 0.05
    seen = np.column_stack([pages[:, :-1] % 40 + 40 * np.arange(5), np.full(episodes, -1)])
    return np.stack([actions, seen, paid], axis=2).tolist()


@pytest.mark.parametrize("discount", [0.95, 0.8])
def test_no_gain_is_invented_where_no_action_matters(tmp_path, discount):
    policy = planned(idle_rows(12_000, seed=0), tmp_path, discount)
    truth = 0.05 * (1 - discount**6) / (1 - discount)
    assert policy.logged_value == pytest.approx(truth, rel=0.05)
    assert policy.value == pytest.approx(truth, abs=2.5 * policy.value_error)
    assert policy.value == pytest.approx(truth, rel=0.25)  # the model expects 60% more
    assert max(policy.values([]).values()) == policy.value


def test_fitted_q_takes_over_from_a_model_that_the_log_refutes(store):
    model = spectrail.load(store)
    assert model.plan().planner == "value iteration"
    rival = model.plan().planned_by("fitted Q")
    assert tiger().returns(rival, 100, seed=1).mean() == pytest.approx(BEST, rel=0.1)
    with pytest.raises(spectrail.InputError, match="value iteration and fitted Q"):
        model.plan().planned_by("guessing")

    control = Control.unpack(model.contents.control)
    wrong = control.dynamics.reward.copy()
    wrong[LEFT] += 40
    replanned = plan(replace(control.dynamics, reward=wrong), control.cells, 0.95)
    assert Planned.untested(control.dynamics, replanned.plans).estimates["value iteration"][0] > 100
    assert replanned.estimates["value iteration"].value < 0
    assert replanned.chosen == "fitted Q"
    value, error = replanned.estimates["fitted Q"]
    assert value == pytest.approx(BEST, abs=2 * error)


def test_requests_for_one_new_discount_share_one_plan(store):
    model = spectrail.load(store)
    with ThreadPoolExecutor(8) as pool:
        assert len({id(policy) for policy in list(pool.map(model.plan, [0.5] * 8))}) == 1


def test_one_long_episode_serves(tmp_path):
    spectrail.build(
        tiger().log(10, 1_000, seed=0).drop(["episode", "step"]), tmp_path, episode="none", **FLAGS
    )
    policy = spectrail.load(tmp_path).plan()
    assert policy.act([(LEFT, 0)] + [(LISTEN, 0)] * 3) == RIGHT
    assert policy.logged_value == pytest.approx(-607, rel=0.1)


def test_the_tutorial_goes_from_a_log_to_a_better_policy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow("guides/decisions.md")
    policy = spectrail.load("maze").plan()
    played = spectrail.simulate("gridworld", events=3_000, out="again", policy=policy)
    assert played["measured_value"] == pytest.approx(policy.value, rel=0.1)
    assert played["measured_value"] > 0.6 > 0.1 > policy.logged_value
