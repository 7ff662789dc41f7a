"""The far future, against every path tried in turn, and against what real episodes did."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from support.predictors import BUY, CART, KINDS, LINEAR, SYMBOLS, predictor_for, shop
from support.solving import after, ahead, distributions, solved, steps_left, walk

from spectrail.solver.core.episodes import Episodes
from spectrail.solver.forecast.forecaster import Forecaster
from spectrail.solver.forecast.state_graph import state_graph

PLAIN = [kind for kind in KINDS if kind != "actions"]


@cache
def forecaster_for(name):
    return Forecaster(predictor_for(name))


def paths(predictor, state, depth, avoiding=()):
    """The mass of each outcome at each step, by trying every path."""
    found = np.zeros((depth, SYMBOLS + 2))
    found[0] = distributions(predictor, state)
    for code in set(range(SYMBOLS + 1)) - set(avoiding) if depth > 1 else ():
        later = paths(predictor, after(predictor, state, code), depth - 1, avoiding)
        found[1:] += found[0, code] * later
    return found


@pytest.mark.parametrize("name", PLAIN)
def test_the_near_future_matches_enumeration(name):
    predictor, forecaster = predictor_for(name), forecaster_for(name)
    state = walk(predictor, [0, 1])[-1]
    for steps in (1, 2, 3, 4):
        close = {"abs": 1e-9 if name in LINEAR else 1e-4}
        found = paths(predictor, state, steps)
        expected = np.append(found[-1, :-1], found[:, -1].sum())
        assert ahead(predictor, state, steps) == pytest.approx(expected, **close)
        hits = paths(predictor, state, steps, avoiding=[2, 3])[:, [2, 3]].sum()
        assert forecaster.reach(state, (2, 3), steps, precise=True) == pytest.approx(hits, **close)


@pytest.mark.parametrize("name", PLAIN)
def test_the_far_future_matches_sampling(name):
    forecaster, draws = forecaster_for(name), 3_000
    start, error = forecaster.predictor.start()[0], 4 / np.sqrt(draws)
    futures = forecaster.sample(start, draws, 10_000, np.random.default_rng(0))
    lengths, owners = futures.lengths, np.repeat(np.arange(draws), futures.lengths)
    reached = len(np.unique(owners[futures.symbols == 4])) / draws
    assert steps_left(forecaster, start) == pytest.approx(lengths.mean(), abs=error * lengths.std())
    for precise in (False, True):
        chance = forecaster.reach(start, (4,), None, precise=precise)
        assert chance == pytest.approx(reached, abs=error / 2)
        assert forecaster.reach(start, (4,), 10**15, precise=precise) == pytest.approx(
            chance, abs=1e-4
        )
    ended = ahead(forecaster.predictor, start, 12)[-1]
    assert ended == pytest.approx((lengths < 12).mean(), abs=error / 2)


@pytest.mark.parametrize("name", KINDS)
def test_a_chance_never_falls_as_the_horizon_or_the_set_grows(name):
    forecaster = forecaster_for(name)
    states = walk(forecaster.predictor, [0, 1, 3, 2, 4, 4, 5, 0])
    sets = [(0,), (0, 1)] if name == "actions" else [(4,), (3, 4), (1, 3, 4), (0, 1, 2, 3, 4, 5)]
    horizons = [1, 2, 3, 5, 6, 17, 60, 1_000, None]
    asked = [forecaster.chance(each, within) for each in sets for within in horizons]
    chances = np.reshape(forecaster.answer(asked, states), (len(sets), len(horizons), -1))
    assert chances.min() > 0 and chances.max() <= 1 + 1e-9
    assert np.diff(chances, axis=0).min() > -1e-6 and np.diff(chances, axis=1).min() > -1e-6


@pytest.mark.parametrize("name", ["shop", "timed shop"])
@pytest.mark.parametrize(("targets", "within"), [((BUY,), None), ((BUY,), 5), ((CART, BUY), None)])
def test_long_after_a_cart_the_chance_is_what_real_visits_show(name, targets, within):
    forecaster, visits = forecaster_for(name), shop(8_000, seed=5, timed=name == "timed shop")
    along = forecaster.predictor.states_along(visits)
    asked = [forecaster.chance(targets, within), forecaster.steps_left()]
    said = np.hstack([forecaster.answer(asked, states) for _, states in along])
    rows, truth = [], []
    for first, stop, position in zip(
        visits.offsets, visits.offsets[1:], visits.position_offsets, strict=False
    ):
        codes = visits.symbols[first:stop].tolist()
        for step in range(codes.index(CART) + 8, len(codes) + 1) if CART in codes else ():
            rows.append(position + step)
            truth.append((bool(set(targets) & set(codes[step:][:within])), len(codes) - step))
    assert said[:, rows].mean(axis=1) == pytest.approx(np.mean(truth, axis=0), rel=0.15)


def test_a_long_silence_leaves_little_chance():
    forecaster, visit = (
        forecaster_for("timed shop"),
        forecaster_for("timed shop").predictor.start()[0],
    )
    for time, code in enumerate([0, CART, 1], 1):
        visit = after(forecaster.predictor, visit, code, 10.0 * time)
    fresh, quiet, gone = (forecaster.reach(visit, (BUY,), None, silence=s) for s in (0, 30, 300))
    goes_on = 0.9 * np.exp(-3) / (0.9 * np.exp(-3) + 0.1)  # by Bayes' rule, from the true law
    assert quiet == pytest.approx(fresh * goes_on / 0.9, rel=0.25) and gone < 0.001


def test_the_state_graph_finds_a_cycle():
    cycle = solved(Episodes.from_lists([[0, 1, 2] * 20] * 30), 3, "markov", open_ends=True)
    graph = state_graph(cycle.predictor, 3)
    arriving, emitting = graph.arriving.argmax(axis=1), graph.emitting.argmax(axis=1)
    assert sorted(emitting) == [0, 1, 2] and list((arriving + 1) % 3) == list(emitting)
    assert list(arriving[graph.transitions.argmax(axis=1)]) == list(emitting)


def test_requests_for_one_new_target_share_one_solve():
    forecaster = Forecaster(predictor_for(next(kind for kind in PLAIN if kind not in LINEAR)))
    with ThreadPoolExecutor(8) as pool:
        solved_for_each = list(pool.map(lambda _: forecaster.chance((2,), None), range(8)))
    assert len(set(map(id, solved_for_each))) == 1
