"""The HMM of steps given their actions, which a policy plans on.

    P(step | state s, action a) = P(going on | s) P(s' | s, a) P(o | s', a) P(grade | s, a, o)

The action moves the state, the new state shows an observation, and the reward falls in a grade.
Each factor is normalised for each action. So an action says nothing of the state that it was taken
in, and the logging policy is never learnt.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spectrail.solver.control.steps import Steps
from spectrail.solver.core.episodes import Episodes, offsets_of
from spectrail.solver.core.holdout import Losses
from spectrail.solver.fit.hmm.adam import SMALLEST
from spectrail.solver.fit.hmm.expectation import (
    N_BOUNDARIES,
    WIDTH,
    Arrivals,
    Reader,
    Tables,
    padded_zeros,
)
from spectrail.solver.fit.hmm.train import Fit, normalised

SPILL = 0.002  # of a chance, which lets a copy of a state learn what its parent ruled out
COPY_NOISE = 0.3  # on the logarithms of a copy's moves, so that copies can grow apart
FAINT = 1e-3  # a strength of prior that only keeps empty distributions defined
_UNWANTED = np.zeros(0)


@dataclass(frozen=True, eq=False)
class ControlledHmm:
    """A `Structure`. Its `emit` is (going on, ending), and its `move` has a row for each state.

    A row has three parts: `moves` by action and next state, `emissions` by (action, observation)
    pair, and `grades` by kind of step. Only the states of its block show an observation.
    """

    steps: Steps
    block_of: np.ndarray  # (observations,)
    widths: np.ndarray  # (blocks,): the states in each

    @cached_property
    def blocks(self) -> np.ndarray:
        return offsets_of(self.widths)

    @property
    def states(self) -> int:
        return int(self.blocks[-1])

    @cached_property
    def actions(self) -> np.ndarray:
        """Those that were ever taken."""
        return np.unique(self.steps.pair_action)

    @property
    def moves(self) -> slice:
        return slice(0, len(self.actions) * self.states)

    @property
    def emissions(self) -> slice:
        return slice(self.moves.stop, self.moves.stop + len(self.steps.pair_action))

    @property
    def grades(self) -> slice:
        return slice(self.emissions.stop, self.emissions.stop + len(self.steps.kind_pair))

    @property
    def parameters(self) -> int:
        return self.states * self.grades.stop

    @cached_property
    def bounds(self) -> np.ndarray:
        firsts = (
            np.arange(0, self.moves.stop, self.states),
            self.emissions.start + np.unique(self.steps.pair_action, return_index=True)[1],
            self.grades.start + np.unique(self.steps.kind_pair, return_index=True)[1],
        )
        return np.concatenate([*firsts, [self.grades.stop]])

    @cached_property
    def routes(self) -> np.ndarray:
        pairs = self.steps.kind_pair
        actions, blocks = self.steps.pair_action[pairs], self._pair_block[pairs]
        lows = self.blocks[blocks]
        columns = self.actions.searchsorted(actions) * self.states + lows
        routes = np.column_stack([columns, lows, self.widths[blocks], pairs, actions])
        boundaries = np.zeros((N_BOUNDARIES, routes.shape[1]), routes.dtype)
        boundaries[:, WIDTH] = self.widths[0]
        return np.vstack([routes, boundaries])

    @cached_property
    def _pair_block(self) -> np.ndarray:
        return self.block_of[self.steps.pair_observation]

    @cached_property
    def _can_show(self) -> np.ndarray:
        """(blocks, pairs): whether the block's states can show the pair's observation."""
        return self._pair_block == np.arange(len(self.widths))[:, None]

    def expect(
        self,
        model: Tables,
        reader: Reader,
        events: int,
        counts: Tables,
        rewards: np.ndarray = _UNWANTED,
        nats: np.ndarray = _UNWANTED,
    ) -> Arrivals:
        """As `Reader.expect`, with `rewards` and `nats` as `Arrivals` has them.

        To the kernel, a state emits a kind of step with the chance P(going on) P(grade).
        """
        (starts, ends, table), shape = model, (len(self.steps.kind_pair) + 1, self.states)
        emit, emitted = padded_zeros(shape), padded_zeros(shape)
        emit[:-1], emit[-1] = table[:, self.grades].T * ends[0], ends[1]
        show = np.ascontiguousarray(table[:, self.emissions].T)
        shown, earned = np.zeros_like(show), np.zeros((self.steps.n_actions, self.states))
        arrivals = Arrivals(show, shown, rewards, earned, np.zeros(self.states), nats)
        reader.expect(Tables(starts, emit, table), events, counts._replace(emit=emitted), arrivals)
        counts.move[:, self.emissions] += shown.T
        counts.move[:, self.grades] += emitted[:-1].T
        counts.emit[0] += emitted[:-1].sum(axis=0)
        counts.emit[1] += emitted[-1]
        return arrivals

    def pseudo_counts(self, counts: Tables) -> Tables:
        """A prior that draws each state toward its block, and each block toward all."""
        starts = (counts.starts.sum(axis=0) + SMALLEST) / (counts.starts.sum() + SMALLEST)
        ends = np.add.reduceat(counts.emit, self.blocks[:-1], axis=1)
        ends += ends.sum(axis=1, keepdims=True) / ends.sum()
        pooled = np.add.reduceat(counts.move, self.blocks[:-1])
        whole = np.tile(pooled.sum(axis=0), (len(pooled), 1))
        whole[:, self.emissions.start :] += (
            0.1  # a kind of step may occur only among those held out
        )
        whole[:, self.emissions] *= self._can_show
        table = normalised(pooled + normalised(whole, self.bounds), self.bounds)
        return Tables(
            np.tile(starts, (2, 1)),
            np.repeat(ends / ends.sum(axis=0), self.widths, axis=1),
            np.repeat(table, self.widths, axis=0),
        )

    def losses(self, model: Tables, episodes: Episodes) -> Losses:
        """Each episode's surprisal, given its actions."""
        if not len(episodes):
            return Losses(np.zeros(0), np.zeros(0))
        stream = self.steps.stream_of(episodes)
        nats = np.zeros(len(stream))
        self.expect(model, Reader(stream, self.routes), len(stream), model.zeros(), nats=nats)
        totals = np.add.reduceat(nats, episodes.position_offsets[:-1])
        return Losses(totals, (episodes.lengths + episodes.ended).astype(float))

    def totals(self, model: Tables, episodes: Episodes) -> tuple[np.ndarray, ...]:
        """The expected steps and the sums of their rewards, both by (action, state).

        Then, for each state, how many episodes were cut off in it.
        """
        stream, counts = self.steps.stream_of(episodes), model.zeros()
        rewards = np.append(np.insert(episodes.events["reward"], episodes.offsets[1:], 0), 0.0)
        found = self.expect(model, Reader(stream, self.routes), len(stream), counts, rewards)
        moves = self.by_action(counts.move * model.move)
        return moves.sum(axis=2, dtype=float), found.earned, found.cut

    def by_action(self, table: np.ndarray) -> np.ndarray:
        """The moves as (actions, states, next states), with zeros for an action never taken."""
        moves = np.zeros((self.steps.n_actions, self.states, self.states), table.dtype)
        by_state = table[:, self.moves].reshape(self.states, -1, self.states)
        moves[self.actions] = by_state.swapaxes(0, 1)
        return moves

    def uniform(self, episodes: Episodes) -> "Fit[ControlledHmm]":
        """The model in which every state does as the episodes do on the whole."""
        steps, widths = self.steps, self.widths
        kinds = np.bincount(episodes.symbols, minlength=len(steps.kind_pair))
        pairs = np.bincount(steps.kind_pair, kinds)
        moves = np.zeros((len(self.actions), len(widths)))
        np.add.at(moves, (self.actions.searchsorted(steps.pair_action), self._pair_block), pairs)
        row = np.concatenate([np.repeat(moves / widths, widths, axis=1).ravel(), pairs, kinds])
        table = np.tile(row, (self.states, 1))
        table[:, self.emissions] *= np.repeat(self._can_show, widths, axis=0)
        ends = np.outer([kinds.sum(), episodes.ended.sum()], np.ones(self.states))
        return Fit.of(self, Tables(np.ones((2, widths[0])), ends, table).copy(), FAINT)

    def split(self, parent: Fit, rng: np.random.Generator) -> "Fit[ControlledHmm]":
        """Near copies of a smaller model's states, more of the commoner. Both have one block."""
        model, visits = parent.model, parent.counts.emit.sum(axis=0)
        copies = np.ones(len(visits), int)
        for _ in range(self.states - len(visits)):
            copies[(np.sqrt(visits) / copies).argmax()] += 1
        of, columns = np.repeat(np.arange(len(visits)), copies), len(self.actions) * len(visits)
        moves = (model.move[of, :columns].reshape(self.states, -1, len(visits)) / copies)[:, :, of]
        moves = (moves + SPILL / self.states) * rng.lognormal(0, COPY_NOISE, moves.shape)
        table = np.hstack([moves.reshape(self.states, -1), model.move[of, columns:] + SPILL / 20])
        chances = Tables((model.starts / copies)[:, of], model.emit[:, of], table)
        return Fit.of(self, chances.copy(), FAINT / 100)  # fainter, beside chances and not counts
