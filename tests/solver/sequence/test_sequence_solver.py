"""The solver as a whole: accuracy against known truths, odd logs, and repeatability."""

from dataclasses import replace

import numpy as np
import pytest
from support.sketching import bursty, choose_basis, sketch_of
from support.solving import ahead, distributions, drawn, excess, solved, steps_left, walk

from spectrail.data.simulate.machines import KINDS, random_machine
from spectrail.errors import InputError
from spectrail.solver.core.contracts import BasisOptions, SolveOptions, Sums
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.holdout import Holdout
from spectrail.solver.forecast.forecaster import Forecaster
from spectrail.solver.solve import solve

METHODS = ["best", "markov", "cpsr", "refined"]
SMALL = drawn(random_machine("hmm", 5, 4, seed=1), 150, seed=0)
ODD_LOGS = {
    "one symbol": (Episodes.from_lists([[0] * n for n in range(25)]), 1),
    "one event": (Episodes.from_lists([[0]]), 1),
    "ten events": (Episodes.from_lists([[0, 1, 2, 1, 0], [2, 2, 1, 0, 1]]), 3),
    "mostly empty": (Episodes.from_lists([[0]] + [[]] * 30), 1),
    "no known symbol": (Episodes.from_lists([[0, 0], [0]]), 0),
    "one episode": (Episodes.from_lists([[0, 1, 1, 2] * 200]), 3),
    "all alike": (Episodes.from_lists([[0, 1]] * 200), 2),
    "stretches": (replace(SMALL, started=~SMALL.started, ended=~SMALL.ended), 4),
}


@pytest.mark.parametrize("open_ends", [False, True])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("log", ODD_LOGS)
def test_any_log_gives_a_distribution(log, method, open_ends):
    episodes, n_symbols = ODD_LOGS[log]
    solution = solved(episodes, n_symbols, method, open_ends)
    assert all(np.isfinite(candidate.loss) for candidate in solution.candidates)
    codes = np.random.default_rng(0).integers(0, n_symbols + 1, 20)
    for predictor in (solution.predictor, solution.trial):
        states = walk(predictor, codes)
        rows = np.vstack([distributions(predictor, states), ahead(predictor, states[-1], 9)])
        assert rows[:, :-1].min() > 0 and (rows[:, -1] > 0).all() != open_ends
        np.testing.assert_allclose(rows.sum(axis=1), 1, atol=1e-9)
        assert np.isfinite(predictor.bigram_surprisal(episodes)).all()
    assert open_ends or np.isfinite(
        steps_left(Forecaster(solution.predictor), solution.predictor.start())
    )


@pytest.mark.parametrize("kind", KINDS)
def test_hidden_state_beats_the_markov_model(kind):
    machine = random_machine(kind, 12, 6, seed=5)
    solution = solved(drawn(machine, 2500, seed=1), 6)
    best, test = solution.predictor, drawn(machine, 1500, seed=2)
    alone = replace(best.symbols, weights=np.eye(len(best.symbols.weights))[0], gate=None)
    markov = replace(best, symbols=alone, adjustment=None)
    assert excess(best, machine, test) < excess(markov, machine, test) / 3
    assert sum(candidate.weight for candidate in solution.candidates) == pytest.approx(1)


@pytest.mark.parametrize("method", ["markov", "cpsr", "refined"])
def test_events_beyond_the_sample_count(method):
    machine = random_machine("hmm", 8, 5, seed=2)
    log, test = drawn(machine, 30_000, seed=1), drawn(machine, 3000, seed=2)
    sample, effort = log.take(np.arange(300)), "quick"
    if method == "refined":  # only a finishing run reads the sketch
        effort = "standard"
    alone, helped = (
        solved(episodes, 5, method, sample=sample, effort=effort, rank=12).predictor
        for episodes in (sample, log)
    )
    assert excess(helped, machine, test) < 0.85 * excess(alone, machine, test)


def test_the_model_follows_the_seed_and_not_the_threads():
    def arrays(**options):
        packed = solved(SMALL, 4, **options).predictor.pack()
        return b"".join(array.tobytes() for array in packed.arrays.values())

    assert arrays(threads=1) == arrays(threads=3) != arrays(seed=1)


@pytest.mark.parametrize("method", ["best", "cpsr", "refined"])
def test_rank_is_obeyed(method):
    assert solved(SMALL, 4, method, rank=3).predictor.raw_parameters()["C"].shape == (5, 3, 3)


@pytest.mark.parametrize("method", METHODS)
def test_only_the_final_model_has_seen_the_held_out_episodes(method):
    log = Episodes.from_lists([[2, 2, 2] if n % 10 == 0 else [0, 1] for n in range(300)])
    basis = choose_basis(log, 3, BasisOptions())
    sketch = sketch_of(basis, log)
    solution = solve(basis, Sums(sketch), log, SolveOptions(method, rank=6, effort="quick"))
    np.testing.assert_array_equal(sketch["table"], sketch_of(basis, log)["table"])
    assert set(solution.held_out.symbols) == {2}
    trial, final = (distributions(p, p.start()[0]) for p in (solution.trial, solution.predictor))
    assert trial[2] <= trial[3] * 1.01  # no likelier than a symbol that never occurred
    assert final[2] > 1.2 * final[3]


def test_one_long_episode_is_held_out_in_stretches():
    codes = np.arange(50_000)
    train, held_out = Holdout.of(Episodes.whole(codes, [0, len(codes)])).parts
    assert len(held_out.symbols) == pytest.approx(len(codes) / 10, rel=0.05)
    pieces = Episodes.concatenate([train, held_out])
    assert sorted(pieces.symbols) == list(codes)
    assert pieces.symbols[pieces.offsets[:-1][pieces.started]].tolist() == [0]
    assert pieces.symbols[pieces.offsets[1:][pieces.ended] - 1].tolist() == [codes[-1]]


def test_ten_thousand_symbols():
    log = bursty(10_000, 6000, seed=0)
    predictor = solved(log, 10_000).predictor
    rows = distributions(predictor, walk(predictor, [1, 9_999, 10_000, 5_000]))
    assert rows.min() > 0
    np.testing.assert_allclose(rows.sum(axis=1), 1)
    assert rows[1].argmax() == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "magic"}, "--method magic"),
        ({"effort": "heroic"}, "--effort heroic"),
        ({"rank": 0}, "--rank"),
        ({"method": "refined", "rank": 10**6}, "--rank"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        solved(SMALL, 4, **options)
