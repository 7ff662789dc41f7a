"""Models with fields, asked as users ask, and held to what fresh episodes really did."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.commands import printed

import spectrail
from spectrail.server.questions import QUESTIONS

HISTORY = [
    {"event": "view", "price": 12.5, "size": "small", "noise": 0.1},
    {"event": "cart", "price": 12.5, "size": "small", "noise": -1.0},
]


def shop(sessions, seed):
    """A view, a cart of the same item, and then a purchase, which is likelier if it is cheap."""
    random, rows = np.random.default_rng(seed), []
    for session in range(sessions):
        price = round(float(random.lognormal(3, 0.8)), 2)
        item = {"price": price, "size": "small" if price < 20 else "large"}
        buys = random.random() < (0.8 if price < 20 else 0.1)
        events = [("view", item), ("cart", item), ("help", {}), *[("buy", {})] * buys]
        for step, (event, fields) in enumerate(events):
            row = {"session": session, "step": step, "event": event, "price": None, "size": None}
            rows.append(row | fields | {"noise": random.normal()})
    return pa.Table.from_pylist(rows)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    pq.write_table(shop(2_500, 0), folder / "log.parquet")
    fields = ["price", "size", "noise"]
    spectrail.build(folder / "log.parquet", store=folder / "store", field=fields, effort="quick")
    return folder / "store"


@pytest.fixture(scope="module")
def model(store):
    return spectrail.load(store)


def cart_of(price):
    item = {"price": price, "size": "small" if price < 20 else "large", "noise": 0.0}
    return [item | {"event": "view"}, item | {"event": "cart"}]


@pytest.mark.parametrize("precise", [False, True])
def test_a_carts_value_moves_the_chance_to_buy(model, precise):
    chances = [model.reach(cart_of(price), "buy", precise=precise) for price in (8.0, 70.0)]
    assert chances == pytest.approx([0.8, 0.1], abs=0.07)
    assert model.reach([], "buy", precise=precise) == pytest.approx(0.45, abs=0.05)


def test_bare_symbols_give_the_chance_over_all_carts(model):
    assert model.reach(["view", "cart"], "buy") == pytest.approx(0.45, abs=0.08)


def test_a_field_that_tells_nothing_changes_no_answer(model):
    noisy = [record | {"noise": 3.0} for record in HISTORY]
    assert model.predict(noisy) == model.predict(HISTORY)
    assert model.expected_steps(noisy) == model.expected_steps(HISTORY)


def test_every_form_of_history_gives_one_answer(model):
    table, tracker = pa.Table.from_pylist(HISTORY), model.track()
    for record in HISTORY:
        tracker.update(record)
        tracker = model.restore(tracker.save())
    spelt = [{name.upper(): value for name, value in each.items()} | {"x": 1} for each in HISTORY]
    forms = table, pd.DataFrame(HISTORY), pl.DataFrame(HISTORY), table.to_pydict(), spelt
    for found in (tracker, *map(model.track, forms)):
        assert found.reach("buy") == pytest.approx(model.reach(HISTORY, "buy"), rel=1e-6)
        assert found.forecast()["noise"].mean == pytest.approx(
            model.forecast(HISTORY)["noise"].mean
        )


@pytest.mark.parametrize(
    ("history", "said"),
    [
        ([{"event": "view", "prise": 3}], "has 'prise' and not 'price'"),
        ([{"event": "view", "price": "cheap"}], "'price' is a number or null"),
        ([{"price": 3}], "needs 'event'"),
        ([{"event": "view", "session": 1}, {"event": "cart", "session": 2}], "one episode"),
        ([{"event": "view", "step": 1}, {"event": "cart", "step": 0}], "out of order"),
    ],
)
def test_a_doubtful_record_is_refused(model, history, said):
    with pytest.raises(spectrail.InputError, match=said):
        model.predict(history)


def test_forecasts_have_the_true_distribution(model):
    first = model.forecast([])
    assert first["price"].median == pytest.approx(np.exp(3), rel=0.08)
    assert first["price"].mean == pytest.approx(np.exp(3.32), rel=0.08)
    prices = np.random.default_rng(1).lognormal(3, 0.8, 20_000)
    low, high = (first["price"].quantile(q) for q in (0.05, 0.95))
    assert 0.85 < np.mean((low <= prices) & (prices <= high)) < 0.95
    assert first["price"].cdf(20) == pytest.approx(first["size"]["small"], abs=0.04)
    assert sum(first["size"].values()) == pytest.approx(1)

    second = model.forecast(HISTORY[:1])
    assert second["price"].quantile(0.05) == second["price"].quantile(0.95) == 12.5
    assert second["size"]["small"] > 0.99
    last = model.forecast(HISTORY[:1], ahead=3)  # only a purchase can come then
    assert min(last["price"].null, last["size"][None]) > 0.97
    assert last["noise"].quantile(0.95) == pytest.approx(1.645, abs=0.2)


def test_drawn_records_are_like_real_ones_and_can_be_scored(model):
    drawn = [each for each in model.sample(600, seed=0) if len(each) >= 3]
    assert list(drawn[0][0]) == ["event", "price", "size", "noise"]
    assert np.mean([each[0]["price"] == each[1]["price"] for each in drawn]) > 0.97
    cheap = np.array([(each[0]["price"] or 0) < 20 for each in drawn])
    bought = np.array([each[-1]["event"] == "buy" for each in drawn])
    assert bought[cheap].mean() - bought[~cheap].mean() > 0.5
    assert np.isfinite([model.log_prob(each) for each in drawn[:20]]).all()


def test_scores_evaluate_and_log_prob_agree(model):
    fresh = shop(40, 2)
    episodes, events = model.score(fresh), model.score(fresh, events=True, ends="open")
    first = fresh.slice(0, episodes["events"][0].as_py())
    assert episodes["log_prob"][0].as_py() == pytest.approx(model.log_prob(first), rel=1e-5)
    found = spectrail.evaluate(model, fresh, ends="open")
    assert found["fields"]["noise"] == pytest.approx(-1.42, abs=0.15)
    assert sum(found["fields"].values()) == pytest.approx(found["field_log_likelihood"])
    whole = found["bits_per_event"] * np.log(2) - found["field_log_likelihood"]
    assert np.mean(events["surprise"]) == pytest.approx(whole)
    assert list(spectrail.evaluate(model, fresh.drop_columns("size"))["fields"]) == [
        "price",
        "noise",
    ]


def test_a_strange_field_is_flagged_and_named(model):
    rows = shop(60, 3).to_pylist()
    spoilt = next(n for n, row in enumerate(rows) if (row["session"], row["step"]) == (7, 2))
    rows[spoilt]["noise"] = 1e30
    scores = model.score(pa.Table.from_pylist(rows)).to_pylist()
    worst = max(scores, key=lambda row: row["anomaly"])
    assert (worst["episode"], worst["worst_step"], worst["worst_field"]) == (7, 2, "noise")
    assert worst["anomaly"] > 4
    events = model.score(pa.Table.from_pylist(rows), events=True).to_pylist()
    assert max(events, key=lambda row: row["surprise"]) == events[spoilt]
    assert events[spoilt]["worst_field"] == "noise"
    assert model.track(rows[spoilt - 2 : spoilt + 1], anomaly=True).anomaly > 4


def test_the_command_and_the_server_say_what_python_does(model, store, tmp_path):
    (saved := tmp_path / "history.json").write_text(json.dumps(HISTORY[:1]))
    said = json.loads(printed("forecast", store, "--history", f"@{saved}", "--json"))["fields"]
    assert said["noise"]["mean"] == model.forecast(HISTORY[:1])["noise"].mean
    assert said["size"]["values"][0]["value"] == "small"

    def asked(route, **body):
        question = QUESTIONS[route].model_validate_json(json.dumps(body))
        return json.loads(json.dumps(question.answer(model)))

    assert asked("forecast", history=HISTORY[:1])["fields"] == said
    assert asked("reach", history=HISTORY, symbol="buy")["probability"] == model.reach(
        HISTORY, "buy"
    )
    assert asked("predict", history=HISTORY)["next"][0]["symbol"] == "help"
    assert asked("score", history=[HISTORY[0] | {"noise": 99}], end=False)["worst_field"] == "noise"
    with pytest.raises(ValueError, match="ahead"):
        asked("forecast", ahead=10**6)


def test_records_carry_times_attributes_and_actions(tmp_path):
    random, count = np.random.default_rng(4), 1_200
    moves = random.integers(2, size=count)
    table = {"episode": np.arange(count) // 6, "t": random.exponential(size=count).cumsum()}
    table |= {"move": moves, "seen": np.roll(moves, 1), "kind": np.arange(count) // 6 % 2}
    flags = {"observation": "seen", "action": "move", "action_timing": "after", "time": "t"}
    model = spectrail.fit(
        pa.table(table), attribute="kind", method="markov", effort="quick", **flags
    )
    records = [{"seen": 0, "move": 1, "t": 1.0, "kind": 1}, {"seen": 1, "move": 0, "t": 2.5}]
    plain = model.track([(None, 0), (1, 1)], times=[1.0, 2.5], attributes={"kind": 1})
    tracker = model.restore(model.track(records[:1]).save())
    tracker.update(records[1])
    for found in (tracker, model.track(records)):
        assert found.predict() == pytest.approx(plain.predict())
        assert found.time_to_next().mean == pytest.approx(plain.time_to_next().mean)


def engines(count, seed):
    """Each runs at one of three loads, which move its one sensor far more than its wear does."""
    random = np.random.default_rng(seed)
    lives = random.integers(40, 80, count)
    steps = np.concatenate([np.arange(life) for life in lives])
    left, load = lives.repeat(lives) - 1 - steps, random.integers(3, size=len(steps))
    heat = np.take([300, 900, 500], load) + 8 * np.exp(-left / 15) + random.normal(size=len(left))
    columns = {"episode": np.arange(count).repeat(lives), "step": steps, "heat": heat}
    return pd.DataFrame(columns | {"load": np.take([0.25, 0.62, 0.84], load), "left": left})


def test_commands_say_nothing_of_symbols_where_events_have_only_fields(tmp_path):
    log, store = tmp_path / "log.parquet", tmp_path / "store"
    engines(20, 0).to_parquet(log)
    flags = "--observation", "none", "--field", "heat", "--ends", "open", "--effort", "quick"
    built = printed("build", log, "--store", store, *flags)
    assert "spectrail forecast" in built and "bits" not in built
    evaluated = printed("evaluate", store, log)
    assert "heat" in evaluated and "bigram" not in evaluated
    assert ": event" not in printed("score", store, log, "--out", tmp_path / "a")
    assert "expected" not in printed("score", store, log, "--out", tmp_path / "b", "--events")
    with pytest.raises(spectrail.InputError, match="--history"):
        printed("forecast", store, "history.json")


def test_the_steps_left_are_read_through_regimes_that_only_a_setting_shows():
    model = spectrail.fit(engines(150, 0), observation="none", field="heat,load", effort="quick")
    fresh = engines(100, 1)
    for least, error in ((8, 3), (38, 12)):  # by its age alone, the error is 11 or more
        running = fresh[fresh["left"] >= least]
        said = model.score(running, ends="open")["expected_steps"]
        assert np.abs(said - least).mean() < error
    young = model.score(fresh[fresh["step"] == 0], ends="open")["expected_steps"]
    assert young.mean() == pytest.approx(58.5, abs=4)
