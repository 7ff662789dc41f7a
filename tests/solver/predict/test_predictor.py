"""What every predictor must do: its fast paths give what its one-step filter gives."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from support.predictors import BUY, CART, KINDS, SYMBOLS, predictor_for, shop
from support.solving import distributions, surprisal, walk

from spectrail.solver.core.columns import NULL
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.predict.members.markov import Markov
from spectrail.solver.predict.members.refined import Refined
from spectrail.solver.predict.predictor import Predictor
from spectrail.solver.predict.scan import scan

TEST = Episodes.from_lists([[0, 1, 2, 3, 4, 4, 1], [], [5, 5, 0], [2] * 30, [3], [0, 1, 2, 2], [3]])
CLOSE = 2e-5  # the heads work in single precision


@pytest.fixture(params=KINDS)
def predictor(request):
    return predictor_for(request.param)


def lists(episodes):
    return np.split(episodes.symbols, episodes.offsets[1:-1])


def last_states(predictor, episodes, **how):
    """As a scan hands them over."""
    parts = []
    found = scan(predictor, episodes, on_states=lambda states, _: parts.append(states), **how)
    return np.concatenate(parts)[found.rows]


def test_a_scan_gives_the_chances_of_single_steps(predictor):
    expected, last, stride = [], [], predictor.codes.stride
    for codes in lists(TEST):
        states = walk(predictor, codes)
        last.append(states[-1])
        for state, code in zip(states, [*codes, SYMBOLS + 1], strict=True):
            chances = distributions(predictor, state)
            assert chances.min() > 0 and chances.sum() == pytest.approx(1, abs=1e-12)
            if code <= SYMBOLS:
                chances /= chances[code - code % stride :][:stride].sum() / (1 - chances[-1])
            expected.append(-np.log(chances[code]))
    np.testing.assert_allclose(surprisal(predictor, TEST), expected, atol=CLOSE)
    np.testing.assert_allclose(last_states(predictor, TEST, shown=True), last, atol=1e-8)
    np.testing.assert_allclose(predictor.last_states(TEST), last, atol=1e-8)


def test_the_states_along_episodes_predict_as_single_steps_do(predictor):
    along = np.concatenate([states for _, states in predictor.states_along(TEST)])
    singly = [distributions(predictor, s) for each in lists(TEST) for s in walk(predictor, each)]
    np.testing.assert_allclose(distributions(predictor, along), singly, atol=CLOSE)


def test_an_episode_in_pieces_scores_as_a_whole(predictor):
    codes = [0, 1, 2, 3, 4, 0, 0, 1]
    head = scan(predictor, first := Episodes.from_lists([codes[:3]], ended=False))
    tail = scan(predictor, Episodes.from_lists([codes[3:]]), last_states(predictor, first))
    whole = scan(predictor, Episodes.from_lists([codes]))
    assert head.surprisal[-1] == head.nonconformity[-1] == 0
    for name in ("surprisal", "nonconformity"):
        pieces = np.append(getattr(head, name)[:-1], getattr(tail, name))
        np.testing.assert_allclose(pieces, getattr(whole, name), atol=CLOSE)


def test_many_episodes_score_as_each_does_alone(predictor):
    many = shop(1_500, seed=7)
    alone = [surprisal(predictor, many.take(np.array([n]))) for n in range(0, 1_500, 50)]
    together = np.split(surprisal(predictor, many), many.position_offsets[1:-1])[::50]
    np.testing.assert_allclose(np.concatenate(together), np.concatenate(alone), atol=CLOSE)


def test_packing_and_pickling_keep_the_model(predictor):
    unpacked = Predictor.unpack(predictor.pack(), predictor.codes.n_actions)
    log = shop(20, seed=2, timed=True)
    for copy in (unpacked, pickle.loads(pickle.dumps(predictor))):
        np.testing.assert_array_equal(scan(copy, log).distinct, scan(predictor, log).distinct)
        state = copy.symbols.vectors(copy.start())[0]
        np.testing.assert_array_equal(state, predictor.raw_parameters()["c0"])


def test_the_linear_model_is_a_distribution_over_every_symbol(predictor):
    found = predictor.linear_model.parameters()
    assert sorted(found["codes"]) == list(range(SYMBOLS + 1))
    vector = found["c0"]
    for place in (0, 3, 5, 3, 1):
        following = [found["c_inf"] @ (operator @ vector) for operator in found["C"]]
        chances = np.append(following, found["c_end"] @ vector) / (found["c_inf"] @ vector)
        assert chances.min() > 0 and chances.sum() == pytest.approx(1, abs=1e-6)
        vector = found["C"][place] @ vector


@pytest.mark.parametrize("name", ["refined", "cloned"])
def test_parameters_give_the_probabilities_and_the_state(name):
    predictor, codes = predictor_for(name), [0, 3, 3, 1]
    parameters = predictor.raw_parameters()
    vector = parameters["c0"]
    for code in codes:
        vector = parameters["C"][parameters["codes"].tolist().index(code)] @ vector
    nats = surprisal(predictor, Episodes.from_lists([codes]))
    assert parameters["c_inf"] @ vector == pytest.approx(np.exp(-nats[:-1].sum()))
    assert parameters["c_end"] @ vector == pytest.approx(np.exp(-nats.sum()))
    state = predictor.symbols.vectors(walk(predictor, codes))[-1]
    np.testing.assert_allclose(state, vector / (parameters["c_inf"] @ vector))


def test_members_of_no_weight_do_not_affect_predictions():
    predictor = predictor_for("markov")
    full, lean = (last_states(predictor, TEST, shown=shown) for shown in (True, False))
    assert not np.array_equal(full, lean)
    np.testing.assert_array_equal(distributions(predictor, full), distributions(predictor, lean))


def test_nonconformity_weighs_the_markov_and_refined_models_equally():
    best = predictor_for("best")
    blend, halves = best.symbols, []
    for kind in (Markov, Refined):
        weights = blend.weights * [isinstance(member, kind) for member in blend.members]
        half = replace(blend, weights=weights / weights.sum())
        halves.append(surprisal(replace(best, symbols=half, adjustment=None), TEST))
    np.testing.assert_allclose(scan(best, TEST).nonconformity, np.mean(halves, axis=0), atol=1e-6)


def test_a_cart_is_remembered_however_long_ago_it_was():
    predictor, visits = predictor_for("shop"), lists(shop(2_000, seed=8))
    late = [
        each[:n] for each in visits for n in range(12, len(each)) if CART not in each[n - 10 : n]
    ]
    states = predictor.last_states(Episodes.from_lists(late))
    buying, had_cart = distributions(predictor, states)[:, BUY], np.array([CART in h for h in late])
    assert buying[had_cart].mean() == pytest.approx(0.04, rel=0.3)
    assert buying[~had_cart].mean() < 0.004


def test_an_attribute_counts_from_the_event_at_which_it_is_first_known():
    predictor, codes = predictor_for("timed shop"), [0, CART, 1, 2, BUY, 1]

    def nats(values):
        events = {"attribute0": np.array(values, np.uint8)}
        return surprisal(predictor, replace(Episodes.from_lists([codes]), events=events))

    never, late, always = nats([NULL] * 6), nats([NULL] * 3 + [1] * 3), nats([1] * 6)
    np.testing.assert_array_equal(late[:4], never[:4])
    np.testing.assert_allclose(late[4:], always[4:], atol=CLOSE)
    assert always[4] < nats([0] * 6)[4] - 0.3


def test_a_million_steps_neither_drift_nor_underflow():
    predictor = predictor_for("best")
    codes = np.random.default_rng(0).integers(0, SYMBOLS + 1, 1_000_000).astype(np.int32)
    episode = Episodes.whole(codes, [0, len(codes)])
    late, recent = predictor.last_states(episode), walk(predictor, codes[-300:])[-1:]
    own = (predictor.symbols.next(states).chances for states in (late, recent))
    np.testing.assert_allclose(*own, rtol=1e-6)
    assert distributions(predictor, late).sum() == pytest.approx(1, abs=1e-12)
