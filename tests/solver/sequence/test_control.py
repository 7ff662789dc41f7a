from dataclasses import replace

import numpy as np
import pytest

from spectrail.solver.control.hidden import Hidden
from spectrail.solver.control.steps import GRADES, as_steps
from spectrail.solver.core.episodes import Episodes


def random_steps(lengths, rewards):
    rng = np.random.default_rng(0)
    sample = Episodes.from_lists([rng.integers(3, size=n).tolist() for n in lengths])
    events = {"taken": rng.integers(2, size=sum(lengths)), "reward": rewards, "logged": rewards}
    flags = {name: rng.random(len(lengths)) < 0.6 for name in ("started", "ended")}
    return as_steps(replace(sample, events=events, **flags), 4, 2, after=False)


def slow_posteriors(hidden, model, kinds, started, ended):
    """The episode's probability, and that of each pair of states at each of its steps."""
    steps, (starts, ends, table), moves = hidden.steps, model, hidden.by_action(model.move)
    block = np.repeat(np.arange(len(hidden.widths)), hidden.widths)
    operators = [
        (ends[0] * table[:, hidden.grades][:, kind])[:, None].astype(float)
        * moves[steps.pair_action[pair]]
        * table[:, hidden.sights][:, pair]
        * (block == hidden.block_of[steps.pair_observation[pair]])
        for kind, pair in zip(kinds, steps.kind_pair[kinds], strict=True)
    ]
    before = [np.pad(starts[int(started)], (0, hidden.states - starts.shape[1]))]
    after = [ends[1] if ended else np.ones(hidden.states)]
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
    hidden, episodes = Hidden(steps, np.array(block_of), np.array(widths)), steps.episodes
    even = hidden.even()
    model = hidden.maximise(type(even)(*(p * rng.gamma(4, size=p.shape) for p in even)), 0.01)
    seen, total = hidden.expect(model, episodes), 0
    moved = np.zeros((steps.n_actions, hidden.states, hidden.states))
    earned, shown = np.zeros(seen.earned.shape), np.zeros((hidden.states, len(steps.pair_action)))
    for n in range(len(episodes)):
        one = episodes.take(np.array([n]))
        chance, posteriors = slow_posteriors(
            hidden, model, one.symbols, one.started[0], one.ended[0]
        )
        total -= np.log(chance)
        pairs = steps.kind_pair[one.symbols]
        for pair, reward, both in zip(pairs, one.events["reward"], posteriors, strict=True):
            moved[steps.pair_action[pair]] += both
            earned[steps.pair_action[pair]] += reward * both.sum(axis=1)
            shown[:, pair] += both.sum(axis=0)
    assert seen.surprisal.sum() == pytest.approx(total, rel=1e-4)
    np.testing.assert_allclose(hidden.by_action(seen.counts.move), moved, atol=1e-3)
    np.testing.assert_allclose(seen.counts.move[:, hidden.sights], shown, atol=1e-3)
    np.testing.assert_allclose(seen.earned, earned, atol=1e-3)
    assert seen.counts.emit.sum(axis=1) == pytest.approx([sum(lengths), episodes.ended.sum()], 1e-4)
    assert seen.cut.sum() == pytest.approx((~episodes.ended).sum(), rel=1e-4)


def test_rare_rewards_are_graded_apart_from_the_common_zero():
    rng = np.random.default_rng(0)
    rewards = np.where(rng.random(9_000) < 0.02, rng.lognormal(size=9_000), 0)
    steps = random_steps([9_000], rewards)
    kinds = steps.episodes.symbols
    assert not set(kinds[rewards == 0]) & set(kinds[rewards > 0])
    assert np.bincount(steps.kind_pair).max() == GRADES
