from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.reference_sketch import lists_of, strings_of
from support.sketching import first_statistic, sketch_of, stretches
from support.solving import after, ahead, distributions, steps_left, surprisal

from spectrail.data.simulate.machines import Machine, busy_hmm
from spectrail.errors import InputError
from spectrail.solver.core.codes import Codes
from spectrail.solver.core.contracts import BasisOptions, SolveOptions, Sums
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.forecast.forecaster import Forecaster
from spectrail.solver.predict.predictor import Predictor
from spectrail.solver.solve import solve
from spectrail.solver.statistics.basis import Basis
from spectrail.solver.statistics.contexts.choose import TEST_LENGTH_LIMIT

PAPER = SolveOptions("paper")
NOTHING = Episodes.from_lists([])
both_projections = pytest.mark.parametrize("projection", ["gaussian", "none"])


def whole(statistic):
    return Basis(Codes(statistic.n_symbols, 1, not statistic.open_ends), (statistic,))


def column_of(basis, test):
    """The test's column of Φ, which is part of the stored format."""
    if basis.tests is not None:
        return np.array([string == test[::-1] for string in strings_of(basis.tests)[1:]])

    def mix(bits, steps):
        bits = (bits + steps * 0x9E3779B97F4A7C15) % 2**64
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        return bits ^ bits >> 31

    state = mix(int(basis.salt[0]), 1)
    for code in test:
        state = mix(state + code, 1)
    ranks = [mix(state, i // 6 * 6 + 2) >> 10 * (i % 6) & 1023 for i in range(basis.dim)]
    return basis.quantiles[ranks]


def reference(basis, episodes):
    sketch, mark, length = basis.empty_sketch(), basis.n_symbols + 1, basis.test_length
    rows = {string: row for row, string in enumerate(strings_of(basis.histories))}
    flags = zip(episodes.started, episodes.ended & (not basis.open_ends), strict=True)
    for events, (started, ended) in zip(lists_of(episodes), flags, strict=True):
        for position in range(len(events) + 1 if ended else len(events) - length):
            past = (mark,) * int(started) + tuple(events[:position])
            future = tuple(events[position:]) + (mark,) * int(ended)
            while past not in rows:
                past = past[1:]
            row = sketch["histories"][rows[past]]
            row[:2] += (1, future == (mark,))
            for size in range(1, length + 1):
                if size <= len(future):
                    row[2:] += column_of(basis, future[:size])
                if size < len(future):
                    column = column_of(basis, future[1 : size + 1])
                    sketch["successors"][rows[past], future[0]] += column
    return sketch


def expected_sketch(basis, episodes, chances):
    total = {name: array.astype(float) for name, array in basis.empty_sketch().items()}
    for episode, chance in zip(episodes, chances, strict=True):
        for name, array in sketch_of(basis, Episodes.from_lists([episode])).items():
            total[name] += chance * array
    return total


def small_hmm():
    machine = busy_hmm(3, 2, 10, seed=1)
    return replace(machine, stop=np.zeros(3))


def prefix_chance(machine, codes, belief=None):
    belief = machine.initial if belief is None else belief
    for code in codes:
        belief = (belief * machine.emit[:, code]) @ machine.move[:, 0]
    return belief.sum()


def finite_machine():
    """It moves only to later states, so its episodes can be listed."""
    rng = np.random.default_rng(0)
    move = np.triu(rng.uniform(0.2, 1, (5, 5)), k=1) + np.diag([0, 0, 0, 0, 1])
    return Machine(
        np.array([0.7, 0.3, 0, 0, 0]),
        np.array([0.1, 0.2, 0.3, 0.1, 1]),
        rng.dirichlet(np.ones(2), 5),
        (move / move.sum(axis=1, keepdims=True))[:, None],
    )


@pytest.fixture(scope="module")
def noisy():
    log = Episodes.whole(*busy_hmm(4, 5, 8, seed=0).sample(300, 0))
    basis = first_statistic(log, 5, BasisOptions("paper"))
    return log, solve(whole(basis), Sums(sketch_of(basis, log)), log, PAPER)


@settings(max_examples=40)
@given(
    data=st.data(),
    projection=st.sampled_from(["gaussian", "none"]),
    dim=st.sampled_from([1, 7]),
    length=st.sampled_from([1, 3]),
    seed=st.sampled_from([0, -1]),
    open_ends=st.booleans(),
)
def test_sketch_equals_the_reference(data, projection, dim, length, seed, open_ends):
    options = BasisOptions("paper", projection, dim, length, seed, open_ends)
    pilot = data.draw(stretches([0, 1]))
    basis = first_statistic(pilot, 2, options)
    log = Episodes.concatenate([pilot, data.draw(stretches([0, 1, 2]))])
    sketch = sketch_of(basis, log)
    assert all(np.array_equal(sketch[name], array) for name, array in reference(basis, log).items())
    basis.add(sketch, log, -1)
    assert not any(array.any() for array in sketch.values())


def test_the_projection_is_gaussian_and_cannot_overflow():
    basis = first_statistic(NOTHING, 3, BasisOptions("paper", dim=8))
    phi = np.array([column_of(basis, test) for test in product(range(4), repeat=5)]) / 64
    assert np.abs(phi.T @ phi / len(phi) - np.eye(8)).max() < 0.15
    assert (phi**4).mean() == pytest.approx(3, abs=0.3)
    assert 2 * 10**13 * TEST_LENGTH_LIMIT * int(np.abs(basis.quantiles).max()) < 2**63


@both_projections
def test_exact_moments_give_an_hmms_sequence_probabilities(projection):
    machine, logs = small_hmm(), [list(codes) for codes in product(range(2), repeat=8)]
    options = BasisOptions("paper", projection, 6, 3, open_ends=True)
    basis = first_statistic(Episodes.from_lists(logs), 2, options)
    sketch = expected_sketch(basis, logs, [1000 * prefix_chance(machine, e) for e in logs])
    predictor = solve(whole(basis), Sums(sketch), NOTHING, PAPER).predictor
    assert len(predictor.start()[0]) == 3
    for codes in np.random.default_rng(0).integers(0, 2, (10, 20)).tolist():
        nats = surprisal(predictor, Episodes.from_lists([codes], ended=False)).sum()
        assert np.exp(-nats) == pytest.approx(prefix_chance(machine, codes), rel=1e-8)
    belief = machine.initial @ np.linalg.matrix_power(machine.move[:, 0], 11)
    expected = [*belief @ machine.emit, 0, 0]
    assert ahead(predictor, predictor.start()[0], 12) == pytest.approx(expected, abs=1e-8)


@both_projections
def test_exact_moments_give_ends_and_the_far_future(projection):
    logs = [list(codes) for length in range(5) for codes in product(range(2), repeat=length)]
    episodes = Episodes.from_lists(logs)
    chances = np.exp(finite_machine().log_prob(episodes.symbols, episodes.offsets))
    basis = first_statistic(episodes, 2, BasisOptions("paper", projection, 10))
    sketch = expected_sketch(basis, logs, 1000 * chances)
    predictor = solve(whole(basis), Sums(sketch), NOTHING, PAPER).predictor
    nats = np.add.reduceat(surprisal(predictor, episodes), episodes.position_offsets[:-1])
    assert np.exp(-nats) == pytest.approx(chances, rel=1e-8)

    start, forecaster = predictor.start()[0], Forecaster(predictor)
    assert steps_left(Forecaster(predictor), start) == pytest.approx(chances @ episodes.lengths)
    assert forecaster.reach(start, (1,), None) == pytest.approx(chances @ [1 in e for e in logs])
    assert forecaster.reach(start, (1,), 2) == pytest.approx(chances @ [1 in e[:2] for e in logs])
    assert ahead(predictor, start, 3)[-1] == pytest.approx(chances @ (episodes.lengths < 3))
    p = predictor.raw_parameters()
    chance = p["c_end"] @ p["C"][1] @ p["C"][0] @ p["c0"]
    assert chance == pytest.approx(chances[logs.index([0, 1])])


def test_full_rank_is_the_printed_regression(noisy):
    log, solution = noisy
    basis = first_statistic(log, 5, BasisOptions("paper"))
    sketch = sketch_of(basis, log)
    counts, futures = sketch["histories"][:, 0], sketch["histories"][:, 2:].T
    inverse = np.linalg.pinv(futures)
    state = futures[:, basis.start_history] / len(log)
    operators = sketch["successors"].transpose(1, 2, 0) @ inverse
    expected = counts @ inverse @ operators @ operators.sum(axis=0) @ state
    predictor = solution.predictor
    assert ahead(predictor, predictor.start()[0], 2)[:-1] == pytest.approx(expected)


def test_a_log_without_episodes_starts_from_the_mean_state():
    symbols = np.append(1, np.random.default_rng(0).random(20_000) < 0.1)
    log = Episodes.whole(symbols, np.array([0, len(symbols)]))
    basis = first_statistic(log, 2, BasisOptions("paper", dim=4, max_test_length=2))
    predictor = solve(whole(basis), Sums(sketch_of(basis, log)), log, PAPER).predictor
    assert distributions(predictor, predictor.start()[0]) == pytest.approx(
        [0.9, 0.1, 0, 0], abs=0.02
    )


@pytest.mark.parametrize("stride", [None, 3])
def test_scanning_agrees_with_single_steps_even_for_unseen_symbols(noisy, stride):
    predictor = Predictor.unpack(noisy[1].predictor.pack(), 2 if stride else 1)
    codes = [0, 3, 5, 5, 1, 2, 4, 0]
    nats = surprisal(predictor, episode := Episodes.from_lists([codes]))
    state, expected = predictor.start()[0], []
    for code in codes:
        raw = distributions(predictor, state)
        chance = np.clip(raw[code], 1e-12, 1)
        if stride:
            block = np.clip(raw[code // 3 * 3 :][:3].sum(), 1e-12, 1)
            chance = min(chance * (1 - np.clip(raw[-1], 0, 1 - 1e-12)) / block, 1)
        expected.append(-np.log(chance))
        state = after(predictor, state, code)
    assert nats[:-1] == pytest.approx(expected)
    assert predictor.last_states(episode)[0] == pytest.approx(state)
    assert np.isfinite(nats).all()


def test_the_trial_model_never_saw_the_held_out_episodes(noisy):
    log, solution = noisy
    basis = first_statistic(log, 5, BasisOptions("paper"))
    rest = log.take(~np.isin(log.keys, solution.held_out.keys))
    alone = solve(whole(basis), Sums(sketch_of(basis, rest)), NOTHING, PAPER).predictor
    assert len(solution.held_out) == 30
    assert surprisal(solution.trial, log) == pytest.approx(surprisal(alone, log))


def test_open_episodes_shorter_than_the_tests_are_refused():
    log = Episodes.from_lists([[0, 1]] * 5)
    basis = first_statistic(log, 2, BasisOptions("paper", open_ends=True))
    with pytest.raises(InputError, match="--max-test-length"):
        solve(whole(basis), Sums(sketch_of(basis, log)), log, PAPER)


@both_projections
@pytest.mark.parametrize("lists", [[[]], [[]] * 12, [[0]], [[0] * 10], [[0, 0], [0], []] * 8])
def test_degenerate_logs_give_finite_answers(projection, lists):
    log = Episodes.from_lists(lists)
    basis = first_statistic(log, 1, BasisOptions("paper", projection))
    predictor = solve(whole(basis), Sums(sketch_of(basis, log)), log, PAPER).predictor
    state = after(predictor, predictor.start()[0], 1)
    assert np.isfinite(surprisal(predictor, Episodes.from_lists([[0, 1, 0], []]))).all()
    assert ahead(predictor, state, 3).sum() == pytest.approx(1)
    assert steps_left(Forecaster(predictor), predictor.start()[0]) >= -1e-9


def test_a_model_that_diverges_says_so(noisy):
    packed = noisy[1].predictor.pack()
    arrays = {**packed.arrays, "paper_C": 2 * packed.arrays["paper_C"]}
    predictor = Predictor.unpack(replace(packed, arrays=arrays))
    with pytest.raises(InputError, match="without bound"):
        steps_left(Forecaster(predictor), predictor.start()[0])


def test_uncompressed_tests_are_shortened_to_fit_unless_a_length_is_asked_for():
    log = Episodes.whole(*busy_hmm(4, 40, 50, seed=0).sample(1_000, 0))
    basis = first_statistic(log, 40, BasisOptions("paper", "none", dim=20))
    assert basis.test_length < 4
    assert sum(array.nbytes for array in basis.empty_sketch().values()) <= 1 << 28
    with pytest.raises(InputError, match="--max-test-length"):
        first_statistic(log, 40, BasisOptions("paper", "none", max_test_length=4))
