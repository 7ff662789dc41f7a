"""A model of hidden states, fitted to steps given their actions.

An action moves the state, the new state shows an observation, and the old state, the action and
the observation give the reward. Each of these is normalised for each action, so an action says
nothing of the state that it was taken in, and the logging policy is never learnt.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from spectrail.solver.control.expectation import expect
from spectrail.solver.control.steps import Steps
from spectrail.solver.core.episodes import Episodes, offsets_of
from spectrail.solver.fit.hmm.em import Expected
from spectrail.solver.fit.hmm.maximisation import SMALLEST

SPILL = 0.002  # lets a copy of a state learn what its parent ruled out


class Seen(NamedTuple):
    """What a model makes of some steps."""

    counts: Expected
    surprisal: np.ndarray  # (steps,); an episode's last includes its end
    earned: np.ndarray  # (actions, states): the sum of the rewards
    cut: np.ndarray  # (states,): where the episodes with no end stopped


class Hidden:
    """Parameters and their counts are `Expected`: starts, (going on, ending), and one table.

    The table has a row for each state, and three parts: `moves`, `sights` and `grades`. Each of
    its runs between two `bounds` is a distribution. Only states of its block show an observation.
    """

    def __init__(self, steps: Steps, block_of: np.ndarray, widths: np.ndarray) -> None:
        self.steps, self.block_of, self.widths = steps, block_of, widths
        self.blocks, self.states = offsets_of(widths), int(widths.sum())
        self.actions, self._pair_move = np.unique(steps.pair_action, return_inverse=True)
        sizes = len(self.actions) * self.states, len(steps.pair_action), len(steps.kind_pair)
        one, two, self._columns = np.cumsum(sizes).tolist()
        self.moves, self.sights, self.grades = slice(one), slice(one, two), slice(two, None)
        self.cells = self.states * self._columns

    @cached_property
    def bounds(self) -> np.ndarray:
        firsts = (
            np.arange(0, self.moves.stop, self.states),
            self.sights.start + np.unique(self.steps.pair_action, return_index=True)[1],
            self.grades.start + np.unique(self.steps.kind_pair, return_index=True)[1],
        )
        return np.concatenate([*firsts, [self._columns]])

    @cached_property
    def _routes(self) -> np.ndarray:
        pairs = self.steps.kind_pair
        actions, blocks = self.steps.pair_action[pairs], self._pair_block[pairs]
        lows = self.blocks[blocks]
        return np.column_stack(
            [self._pair_move[pairs] * self.states + lows, lows, self.widths[blocks], pairs, actions]
        )

    @cached_property
    def _pair_block(self) -> np.ndarray:
        return self.block_of[self.steps.pair_observation]

    @cached_property
    def _shows(self) -> np.ndarray:
        """(blocks, pairs): whether the block's states can show the pair's observation."""
        return self._pair_block == np.arange(len(self.widths))[:, None]

    def even(self) -> Expected:
        """The model in which every state does as the whole sample does."""
        steps, widths = self.steps, self.widths
        kinds = np.bincount(steps.episodes.symbols, minlength=len(steps.kind_pair))
        pairs, moves = (
            np.bincount(steps.kind_pair, kinds),
            np.zeros((len(self.actions), len(widths))),
        )
        np.add.at(moves, (self._pair_move, self._pair_block), pairs)
        row = np.concatenate([np.repeat(moves / widths, widths, axis=1).ravel(), pairs, kinds])
        table = np.tile(row, (self.states, 1))
        table[:, self.sights] *= np.repeat(self._shows, widths, axis=0)
        ends = np.outer([kinds.sum(), steps.episodes.ended.sum()], np.ones(self.states))
        return self.maximise(Expected(np.ones((2, widths[0])), ends, table), 1e-3)

    def split(self, parent: Expected, visits: np.ndarray, rng: np.random.Generator) -> Expected:
        """Near copies of a smaller model's states, more of the commoner. Both have one block."""
        copies = np.ones(len(visits), int)
        for _ in range(self.states - len(visits)):
            copies[(np.sqrt(visits) / copies).argmax()] += 1
        of, columns = np.repeat(np.arange(len(visits)), copies), len(self.actions) * len(visits)
        moves = (parent.move[of, :columns].reshape(self.states, -1, len(visits)) / copies)[:, :, of]
        moves = (moves + SPILL / self.states) * rng.lognormal(0, 0.3, moves.shape)
        table = np.hstack([moves.reshape(self.states, -1), parent.move[of, columns:] + SPILL / 20])
        starts, ends = (parent.starts / copies)[:, of], parent.emit[:, of]
        return self.maximise(Expected(starts, ends, table), 1e-5)

    def expect(
        self, model: Expected, episodes: Episodes, span: tuple[int, int] | None = None
    ) -> Seen:
        """The E-step, on all of the episodes' steps or on a span of them."""
        (starts, ends, table), counts = model, model.blank()
        leave = np.concatenate([table[:, self.grades].T * ends[0], ends[1:]])
        leave, show = map(np.ascontiguousarray, (leave, table[:, self.sights].T))
        left, shown = np.zeros_like(leave), np.zeros_like(show)
        earned, cut = np.zeros((self.steps.n_actions, self.states)), np.zeros(self.states)
        surprisal = expect(
            (
                episodes.symbols,
                episodes.events["reward"],
                episodes.offsets,
                episodes.started,
                episodes.ended,
            ),
            *(span or (0, len(episodes.symbols))),
            self._routes,
            (starts, leave, table, show),
            (counts.starts, left, counts.move, shown, earned, cut),
        )
        counts.move[:, self.moves] *= table[:, self.moves]
        counts.move[:, self.sights], counts.move[:, self.grades] = shown.T, left[:-1].T
        counts.emit[:] = left[:-1].sum(axis=0), left[-1]
        return Seen(counts, surprisal, earned, cut)

    def by_action(self, table: np.ndarray) -> np.ndarray:
        """The moves as (actions, states, next states), with zeros for an action never taken."""
        moves = np.zeros((self.steps.n_actions, self.states, self.states), table.dtype)
        moves[self.actions] = (
            table[:, self.moves].reshape(self.states, -1, self.states).swapaxes(0, 1)
        )
        return moves

    def maximise(self, counts: Expected, strength: float) -> Expected:
        """The M-step. Its prior draws each state toward its block, and each block toward all."""
        starts, ends, table = model = counts.copy()
        starts += strength * (starts.sum(axis=0) + SMALLEST) / (starts.sum() + SMALLEST)
        starts /= starts.sum(axis=1, keepdims=True)
        pooled = np.add.reduceat(ends, self.blocks[:-1], axis=1)
        pooled += pooled.sum(axis=1, keepdims=True) / pooled.sum()
        ends += np.repeat(strength * pooled / pooled.sum(axis=0), self.widths, axis=1)
        ends /= ends.sum(axis=0)
        pooled = np.add.reduceat(table, self.blocks[:-1])
        whole = np.tile(pooled.sum(axis=0), (len(pooled), 1))
        whole[:, self.sights.start :] += 0.1  # a kind of step may occur only among those held out
        whole[:, self.sights] *= self._shows
        table += np.repeat(
            strength * self._normalised(pooled + self._normalised(whole)), self.widths, axis=0
        )
        table[:] = self._normalised(table)
        return Expected(*(np.maximum(part, SMALLEST, out=part) for part in model))

    def _normalised(self, table: np.ndarray) -> np.ndarray:
        totals = np.add.reduceat(table, self.bounds[:-1], axis=1) + 1e-30
        return table / np.repeat(totals, np.diff(self.bounds), axis=1)
