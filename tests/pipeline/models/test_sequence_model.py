"""Questions to a sequence model, and the tracker."""

import math
import pickle

import numpy as np
import pytest
from support.clicks import list_table, visits
from support.stores import QUICK

import spectrail
from spectrail import OTHER, InputError

HISTORY = ["search", "product"]


@pytest.fixture(scope="module")
def futures(model):
    return model.sample(3000, seed=0, history=HISTORY)


def near(share, count=3000):
    return pytest.approx(share, abs=4 * math.sqrt(max(share * (1 - share), 0.001) / count))


@pytest.mark.parametrize("history", [[], HISTORY, ["never seen"] * 3, ["receipt"] * 300])
@pytest.mark.parametrize("ahead", [1, 4])
def test_a_prediction_is_a_distribution_likeliest_first(model, history, ahead):
    chances = model.predict(history, ahead=ahead)
    assert set(chances) == {*model.symbols, OTHER, None}
    assert list(chances.values()) == sorted(chances.values(), reverse=True)
    assert min(chances.values()) > 0 and sum(chances.values()) == pytest.approx(1)


def test_the_model_remembers_more_than_the_last_page(model):
    assert model.predict(["search", "product"])["cart"] == pytest.approx(0.4, abs=0.03)
    assert model.predict(["home", "product"])["cart"] == pytest.approx(0.08, abs=0.03)


def test_log_prob_is_the_chain_rule(model):
    prefix = math.log(model.predict([])["search"] * model.predict(["search"])["product"])
    assert model.log_prob(HISTORY, end=False) == pytest.approx(prefix)
    assert model.log_prob(HISTORY) == pytest.approx(prefix + math.log(model.predict(HISTORY)[None]))


def test_reach_agrees_with_sampling(model, futures):
    for symbols, within in [(["receipt"], None), (["checkout"], 3), (["help", "home"], 6)]:
        sampled = np.mean([bool({*symbols} & {*future[:within]}) for future in futures])
        assert sampled == near(model.reach(HISTORY, symbols, within))


def test_steps_left_and_steps_ahead_agree_with_sampling(model, futures):
    lengths = np.array([len(future) for future in futures])
    spread = 4 * lengths.std() / math.sqrt(len(lengths))
    assert model.expected_steps(HISTORY) == pytest.approx(lengths.mean(), abs=spread)
    third = [[*future, None, None, None][2] for future in futures]
    for symbol, chance in model.predict(HISTORY, ahead=3, top=4).items():
        assert third.count(symbol) / len(third) == near(chance)


def test_the_parameters_are_a_model_by_themselves(model):
    found = model.parameters()
    state = found["c0"]
    for symbol in HISTORY:
        state = found["C"][found["symbols"].index(symbol)] @ state
    expected = math.exp(model.log_prob(HISTORY, end=False))
    assert found["c_inf"] @ state == pytest.approx(expected, rel=0.1)
    assert model.track(HISTORY).state.shape == model.parameters(raw=True)["c0"].shape


def test_a_saved_tracker_goes_on_exactly_under_the_exported_model(model, shop_store, tmp_path):
    spectrail.export(shop_store, tmp_path / "model")
    exported = spectrail.load(tmp_path / "model")
    tracker = exported.restore(model.track(HISTORY).save())
    tracker.update("cart")
    assert tracker.events == 3
    assert tracker.predict() == model.predict([*HISTORY, "cart"])
    assert pickle.loads(pickle.dumps(exported)).predict(HISTORY) == model.predict(HISTORY)


def test_a_damaged_or_foreign_tracker_is_refused(model, tmp_path):
    saved = model.track(HISTORY).save()
    with pytest.raises(InputError, match="damaged"):
        model.restore(saved[:30] + saved[31:])
    spectrail.build(list_table(visits(20, seed=5)), store=tmp_path, **QUICK)
    with pytest.raises(InputError, match="different model"):
        spectrail.load(tmp_path).restore(saved)


def test_a_model_of_open_episodes_knows_no_end(tmp_path):
    spectrail.build(list_table([[1, 2, 3, 2]]), store=tmp_path, ends="open", effort="quick")
    model = spectrail.load(tmp_path)
    assert None not in model.predict([1])
    assert -math.inf < model.log_prob([2, 6]) < model.log_prob([1, 2])
    assert len(model.sample(1, seed=0, max_length=9)[0]) == 9
    with pytest.raises(InputError, match="within"):
        model.reach([1], 3)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda model: model.predict("home"), "must be a list"),
        (lambda model: model.predict([None]), "end of an episode"),
        (lambda model: model.predict([], ahead=0), "at least 1"),
        (lambda model: model.predict([], action="up"), "no actions"),
        (lambda model: model.reach([], "chekout"), "does not know the symbol 'chekout'"),
    ],
)
def test_wrong_questions_are_explained(model, ask, message):
    with pytest.raises(InputError, match=message):
        ask(model)
