"""The predictor's fast paths against its one-step filter, and its algebra against enumeration."""

import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from support.solving import drawn, solved, walk

from spectrail.data.simulate.machines import random_machine
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.predict.members.refined import Refined
from spectrail.solver.predict.members.topology import topology_of
from spectrail.solver.predict.old.stored import unpack_predictor

SYMBOLS = 5  # with "other", two actions of three observations
MACHINE = random_machine("general", 6, SYMBOLS, seed=3)
TEST = Episodes.from_lists([[0, 1, 2, 3, 4, 4, 1], [], [5, 5, 0], [2] * 30, [3]])


@cache
def predictor_for(name):
    if name != "cloned":
        return solved(drawn(MACHINE, 400, seed=1), SYMBOLS, name).predictor
    rng, topology = np.random.default_rng(0), topology_of("cloned", 20, np.arange(1, 8) / 28, 10**6)
    shapes = [(2, topology.widths[0]), (7, topology.states), (topology.states, topology.states)]
    arrays = [rng.exponential(size=shape).astype(np.float32) for shape in shapes]
    cloned = Refined(*arrays, topology.group, topology.target, topology.blocks)
    return replace(predictor_for("refined"), components=(cloned,))


@pytest.fixture(params=["best", "markov", "cpsr", "refined", "cloned"])
def predictor(request):
    return predictor_for(request.param)


def lists(episodes):
    return np.split(episodes.symbols, episodes.offsets[1:-1])


def paths(predictor, state, depth, avoiding=()):
    """The mass of each outcome at each step, by trying every path."""
    found = np.zeros((depth, SYMBOLS + 2))
    found[0] = predictor.distribution(state)
    for code in set(range(SYMBOLS + 1)) - set(avoiding) if depth > 1 else ():
        later = paths(predictor, predictor.advance(state, code), depth - 1, avoiding)
        found[1:] += found[0, code] * later
    return found


@pytest.mark.parametrize("stride", [None, 3])
def test_scan_matches_single_steps(predictor, stride):
    expected, last = [], []
    for codes in lists(TEST):
        states = walk(predictor, codes)
        last.append(states[-1])
        for state, code in zip(states, [*codes, SYMBOLS + 1], strict=True):
            chances = predictor.distribution(state)
            assert chances.min() > 0 and chances.sum() == pytest.approx(1, abs=1e-12)
            if stride and code <= SYMBOLS:
                action = chances[code - code % stride :][:stride].sum() / (1 - chances[-1])
                chances = chances / action
            expected.append(-np.log(chances[code]))
    scan = predictor.scan(TEST, keep_states=True, stride=stride)
    np.testing.assert_allclose(scan.surprisal, expected, atol=1e-8)
    np.testing.assert_allclose(scan.states, last, atol=1e-8)
    singly = [predictor.distribution(state) for state in scan.states]
    np.testing.assert_allclose(predictor.distributions(scan.states), singly, atol=1e-12)


def test_an_episode_in_pieces_scores_as_a_whole(predictor):
    codes = [0, 1, 2, 3, 4, 0, 0, 1]
    head = predictor.scan(Episodes.from_lists([codes[:3]], ended=False), keep_states=True)
    tail = predictor.scan(Episodes.from_lists([codes[3:]]), carry=head.states)
    whole = predictor.scan(Episodes.from_lists([codes]))
    assert head.surprisal[-1] == head.oddness[-1] == 0
    np.testing.assert_allclose(np.append(head.oddness[:-1], tail.oddness), whole.oddness)


def test_idle_components_do_not_affect_predictions():
    predictor = predictor_for("markov")
    full, lean = (
        predictor.scan(TEST, keep_states=True, idle=idle).states for idle in (True, False)
    )
    assert not np.array_equal(full, lean)
    np.testing.assert_array_equal(predictor.distributions(full), predictor.distributions(lean))


def test_many_episodes_score_as_each_does_alone():
    predictor = predictor_for("best")
    many = Episodes.concatenate([TEST] * 1000)
    np.testing.assert_array_equal(
        predictor.surprisal(many), np.tile(predictor.surprisal(TEST), 1000)
    )


def test_oddness_weighs_the_markov_and_refined_models_equally():
    best = predictor_for("best")
    is_refined = np.array([isinstance(component, Refined) for component in best.components])
    halves = (
        np.eye(len(is_refined))[0],
        best.weights * is_refined / best.weights[is_refined].sum(),
    )
    surprisals = [replace(best, weights=weights).surprisal(TEST) for weights in halves]
    np.testing.assert_allclose(best.scan(TEST).oddness, np.mean(surprisals, axis=0), atol=1e-6)


def test_near_future_matches_enumeration(predictor):
    state = walk(predictor, [0, 1])[-1]
    is_linear = predictor.method in ("markov", "refined")
    for steps in (1, 2, 3, 4):
        close = {"abs": 1e-9 if is_linear or steps < 4 else 1e-4}
        found = paths(predictor, state, steps)
        expected = np.append(found[-1, :-1], found[:, -1].sum())
        assert predictor.ahead(state, steps) == pytest.approx(expected, **close)
        hits = paths(predictor, state, steps, avoiding=[2, 3])[:, [2, 3]].sum()
        assert predictor.reach(state, np.array([2, 3]), steps) == pytest.approx(hits, **close)


def test_far_future_matches_sampling(predictor):
    rng, draws = np.random.default_rng(0), 3000
    states = np.tile(predictor.start(), (draws, 1))
    alive, lengths, reached = np.arange(draws), np.zeros(draws), np.zeros(draws, bool)
    while len(alive):
        cumulative = predictor.distributions(states).cumsum(axis=1)
        codes = (cumulative[:, :-1] < rng.random((len(alive), 1))).sum(axis=1)
        alive, states, codes = (part[codes <= SYMBOLS] for part in (alive, states, codes))
        lengths[alive] += 1
        reached[alive] |= codes == 4
        steps = Episodes.whole(codes, np.arange(len(codes) + 1), ended=False)
        states = predictor.scan(steps, carry=states, keep_states=True).states
    start = predictor.start()
    error = 4 / np.sqrt(draws)
    assert predictor.expected_steps(start) == pytest.approx(
        lengths.mean(), abs=error * lengths.std()
    )
    assert predictor.reach(start, np.array([4])) == pytest.approx(reached.mean(), abs=error / 2)
    assert predictor.ahead(start, 12)[-1] == pytest.approx((lengths < 12).mean(), abs=error / 2)
    forever = predictor.reach(start, np.array([4]), 10**15)
    assert forever == pytest.approx(predictor.reach(start, np.array([4])), abs=1e-6)


@pytest.mark.parametrize("name", ["refined", "cloned"])
def test_parameters_give_the_probabilities_and_the_state(name):
    predictor, codes = predictor_for(name), [0, 3, 3, 1]
    parameters = predictor.parameters()
    vector = parameters["c0"]
    for code in codes:
        vector = parameters["C"][parameters["codes"].tolist().index(code)] @ vector
    surprisal = predictor.surprisal(Episodes.from_lists([codes]))
    assert parameters["c_inf"] @ vector == pytest.approx(np.exp(-surprisal[:-1].sum()))
    assert parameters["c_end"] @ vector == pytest.approx(np.exp(-surprisal.sum()))
    state = predictor.cpsr_state(walk(predictor, codes)[-1])
    np.testing.assert_allclose(state, vector / (parameters["c_inf"] @ vector))


def test_packing_and_pickling_keep_the_model(predictor):
    for copy in (unpack_predictor(predictor.pack()), pickle.loads(pickle.dumps(predictor))):
        np.testing.assert_array_equal(copy.surprisal(TEST), predictor.surprisal(TEST))
        state = copy.cpsr_state(copy.start())
        np.testing.assert_array_equal(state, predictor.parameters()["c0"])


def test_a_million_steps_neither_drift_nor_underflow():
    predictor = predictor_for("best")
    codes = np.random.default_rng(0).integers(0, SYMBOLS + 1, 1_000_000)
    scan = predictor.scan(Episodes.whole(codes, [0, len(codes)]), keep_states=True)
    assert scan.surprisal.max() < 50
    late = predictor.distribution(scan.states[0])
    assert late.sum() == pytest.approx(1, abs=1e-12)
    np.testing.assert_allclose(
        late, predictor.distribution(walk(predictor, codes[-300:])[-1]), 1e-6
    )


def test_state_graph_finds_a_cycle():
    cycle = solved(Episodes.from_lists([[0, 1, 2] * 20] * 30), 3, "markov", open_ends=True)
    graph = cycle.predictor.state_graph(3)
    arriving, emitting = graph.arriving.argmax(axis=1), graph.emitting.argmax(axis=1)
    assert sorted(emitting) == [0, 1, 2] and list((arriving + 1) % 3) == list(emitting)
    assert list(arriving[graph.transitions.argmax(axis=1)]) == list(emitting)


@pytest.mark.parametrize("within", [1, 30, None])
def test_a_solved_target_agrees_with_the_paths(predictor, within):
    states, codes = np.array(walk(predictor, [0, 1, 2, 4, 4, 3])), np.array([2, 3])
    close = 1e-6 if predictor.method in ("markov", "refined") else 0.02
    followed = [predictor.reach(state, codes, within) for state in states]
    assert predictor.outcome(codes, within)(states) == pytest.approx(followed, abs=close)
    if within is None:
        steps = [predictor.expected_steps(state) for state in states]
        assert predictor.outcome(None)(states) == pytest.approx(steps, rel=4 * close)
