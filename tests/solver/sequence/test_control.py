from dataclasses import replace

import numpy as np
import pytest

from spectrail.solver.control.hidden import ControlledHmm
from spectrail.solver.control.steps import GRADES, as_steps
from spectrail.solver.core.codes import Codes
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.fit.hmm.expectation import Tables
from spectrail.solver.fit.hmm.train import Fit, expected_counts


def random_steps(lengths, rewards):
    rng = np.random.default_rng(0)
    sample = Episodes.from_lists([rng.integers(3, size=n).tolist() for n in lengths])
    events = {"taken": rng.integers(2, size=sum(lengths)), "reward": rewards, "logged": rewards}
    flags = {name: rng.random(len(lengths)) < 0.6 for name in ("started", "ended")}
    return as_steps(replace(sample, events=events, **flags), Codes(11, 3), after=False)


def slow_posteriors(hmm, model, kinds, started, ended):
    """The episode's probability, and that of each pair of states at each of its steps."""
    steps, (starts, ends, table), moves = hmm.steps, model, hmm.by_action(model.move)
    block = np.repeat(np.arange(len(hmm.widths)), hmm.widths)
    operators = [
        (ends[0] * table[:, hmm.grades][:, kind])[:, None].astype(float)
        * moves[steps.pair_action[pair]]
        * table[:, hmm.emissions][:, pair]
        * (block == hmm.block_of[steps.pair_observation[pair]])
        for kind, pair in zip(kinds, steps.kind_pair[kinds], strict=True)
    ]
    before = [np.pad(starts[int(started)], (0, hmm.states - starts.shape[1]))]
    after = [ends[1] if ended else np.ones(hmm.states)]
    for forward, back in zip(operators, operators[::-1], strict=True):
        before.append(before[-1] @ forward)
        after.insert(0, back @ after[0])
    chance = before[-1] @ after[-1]
    return chance, [
        before[t][:, None] * each * after[t + 1] / chance for t, each in enumerate(operators)
    ]


@pytest.mark.parametrize(("block_of", "widths"), [([0] * 5, [19]), ([0, 1, 2, 0, 0], [3, 9, 1])])
def test_the_kernel_counts_as_plain_forward_backward_does(block_of, widths):
    rng, lengths = np.random.default_rng(1), [1, 7, 3, 30, 2, 12]
    steps = random_steps(lengths, rng.integers(3, size=sum(lengths)) - 0.5)
    hmm, episodes = ControlledHmm(steps, np.array(block_of), np.array(widths)), steps.episodes
    even = hmm.uniform(episodes).model
    fit = Fit.of(hmm, Tables(*(p * rng.gamma(4, size=p.shape) for p in even)), 0.01)
    model, counts = fit.model, expected_counts(fit, steps.stream_of(episodes))
    (tried, rewards, cut), nats = hmm.totals(model, episodes), []
    stopped = np.zeros(hmm.states)
    moved = np.zeros((steps.n_actions, hmm.states, hmm.states))
    earned, shown = np.zeros(rewards.shape), np.zeros((hmm.states, len(steps.pair_action)))
    for n in range(len(episodes)):
        one = episodes.take(np.array([n]))
        chance, posteriors = slow_posteriors(hmm, model, one.symbols, one.started[0], one.ended[0])
        nats.append(-np.log(chance))
        stopped += posteriors[-1].sum(axis=0) * ~one.ended[0]
        pairs = steps.kind_pair[one.symbols]
        for pair, reward, both in zip(pairs, one.events["reward"], posteriors, strict=True):
            moved[steps.pair_action[pair]] += both
            earned[steps.pair_action[pair]] += reward * both.sum(axis=1)
            shown[:, pair] += both.sum(axis=0)
    assert hmm.losses(model, episodes).nats == pytest.approx(nats, rel=1e-4)
    np.testing.assert_allclose(hmm.by_action(counts.move), moved, atol=1e-3)
    np.testing.assert_allclose(counts.move[:, hmm.emissions], shown, atol=1e-3)
    np.testing.assert_allclose(rewards, earned, atol=1e-3)
    assert counts.emit.sum(axis=1) == pytest.approx([sum(lengths), episodes.ended.sum()], 1e-4)
    np.testing.assert_allclose(tried, moved.sum(axis=2), atol=1e-3)
    np.testing.assert_allclose(cut, stopped, atol=1e-3)


def test_rare_rewards_are_graded_apart_from_the_common_zero():
    rng = np.random.default_rng(0)
    rewards = np.where(rng.random(9_000) < 0.02, rng.lognormal(size=9_000), 0)
    steps = random_steps([9_000], rewards)
    kinds = steps.episodes.symbols
    assert not set(kinds[rewards == 0]) & set(kinds[rewards > 0])
    assert np.bincount(steps.kind_pair).max() == GRADES
