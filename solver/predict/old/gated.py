"""A blend whose weights depend on the situation, and which also draws on counts.

Its *members* are the components that vote, the n-gram model at each length of context, the
predictors from the episode's own history, and a certain end. A small network, the *gate*, weighs
them from the past alone, so the blend is a distribution whatever the gate says.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from spectrail.solver.core.contracts import Packed
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.network import UNAVAILABLE, Choices, Network
from spectrail.solver.core.pasts import WINDOW, Pasts, asked_ranges, first_window
from spectrail.solver.predict.members.member import Foreseen
from spectrail.solver.predict.members.recency import PREDICTORS, own_weights
from spectrail.solver.predict.old.predictor import SequencePredictor

NAMED = 24  # the commonest symbols, which the gate tells apart when they come last
_MINOR = -4.0  # the prior of a member that is seldom the best
_STATES_AT_ONCE = 512
_POSITIONS_AT_ONCE = 3_000  # their features stay in the cache


@dataclass(frozen=True, eq=False)
class GatedPredictor(SequencePredictor):
    """A state is the components' states, then the window of the last events."""

    gate: Network = Network(())  # noqa: RUF009  (frozen)
    counted: bool = False  # `kneser_ney` was estimated from the whole log, and is a member
    # By last symbol, how often the end came next. The own history has seen no end, so it gives this
    # one; otherwise the more the gate trusted it, the longer an episode would run on.
    end_rates: np.ndarray = field(default_factory=lambda: np.zeros(1))

    looks_back = True
    precision = np.float32  # as the gate's own, and about twice as quick

    def start(self, started: bool = True) -> np.ndarray:
        return np.append(super().start(started), first_window(self.n_symbols, started))

    def advance(self, state: np.ndarray, code: int) -> np.ndarray:
        return np.concatenate([super().advance(state, code), state[1 - WINDOW :], [code]])

    def distribution(self, state: np.ndarray) -> np.ndarray:
        """Without the compiler, which `distributions` loads."""
        window, ngrams = state[-WINDOW:], self.kneser_ney if self.counted else None
        codes, weights, facts = own_weights(window[None], self.n_symbols)
        known = list(ngrams.contexts(window)) if ngrams else []
        contexts = np.zeros((1, self._lengths), np.int32)
        contexts[0, 1 : 1 + len(known)] = known
        shares = self.gate.shares(*self._situation(facts, contexts, codes[:, 0]))
        width, (own, end) = self.n_symbols + 2, self._own_shares(shares, facts, codes[:, 0])
        chances = np.bincount(np.clip(codes[0], 0, width - 1), weights[0] @ own[0], width)
        chances[-1] += end[0]
        if ngrams:
            ngrams.add_mixture(known, shares[0, len(self.voting) :][: self._lengths], chances)
        for share, (component, _, span) in zip(shares[0].tolist(), self.voting, strict=False):
            chances += share * component.distribution(state[span])
        return chances

    def distributions(self, states: np.ndarray) -> np.ndarray:
        every = np.empty((len(states), self.n_symbols + 2))
        for first in range(0, len(states), _STATES_AT_ONCE):
            rows = slice(first, first + _STATES_AT_ONCE)
            every[rows] = self.foresee(states[rows]).chances
        return every

    def foresee(self, states: np.ndarray) -> Foreseen:
        from spectrail.solver.predict.old.counts_scan import (
            add_ngrams,
            add_own,
            pasts_of_states,
            scan_ngrams,
            scan_own,
        )

        pasts, none = pasts_of_states(states), np.zeros(len(states), np.int64)
        ngrams = self.kneser_ney if self.counted else None
        _, facts = scan_own(pasts, self.n_symbols, none, none)
        contexts = scan_ngrams(ngrams, pasts, none, none + 1)[1] if ngrams else none[:, None]
        inputs, priors = self._situation(facts, contexts, states[:, -1])
        shares, chances = self.gate.shares(inputs, priors), np.zeros((len(states), self.options))
        own, chances[:, -1] = self._own_shares(shares, facts, states[:, -1])
        add_own(pasts, own, chances)
        if ngrams:
            add_ngrams(ngrams, contexts, shares[:, len(self.voting) :][:, : self._lengths], chances)
        members = [component.distributions(states[:, span]) for component, _, span in self.voting]
        for share, member in zip(shares.T, members, strict=False):
            chances += share[:, None] * member
        return Foreseen(
            chances, members, np.concatenate([inputs, shares], axis=1, dtype=np.float32)
        )

    def advance_each(self, states: np.ndarray, codes: np.ndarray) -> np.ndarray:
        after = super().advance_each(states, codes)
        after[:, -WINDOW:-1], after[:, -1] = states[:, 1 - WINDOW :], codes
        return after

    def states_along(self, episodes: Episodes, carry: np.ndarray | None) -> Iterator[np.ndarray]:
        from spectrail.solver.predict.old.counts_scan import write_windows

        pasts, first = self._pasts(episodes, carry), 0
        for states in super().states_along(episodes, carry):
            write_windows(pasts.take(slice(first, first + len(states))), states)
            first += len(states)
            yield states

    def choices(self, episodes: Episodes) -> Choices:
        """What the gate is fitted to, at every position."""
        chances = self._scan_components(episodes, None, None, 0, idle=False)
        inputs, priors, offered = self._look_up(chances, Pasts.of(episodes, self.n_symbols), 0)
        return Choices(*(np.ascontiguousarray(a, np.float32) for a in (inputs, priors, offered[0])))

    @cached_property
    def member_groups(self) -> dict[str, slice]:
        """The gate's outputs that are not components."""
        first, own = len(self.voting), len(self.voting) + self._lengths
        counted = {f"{self._lengths}-gram counts": slice(first, own)} if self.counted else {}
        return counted | {"own history": slice(own, None)}

    def pack(self) -> Packed:
        blend = super().pack()
        meta = blend.meta | {"kind": "gated", "counted": self.counted}
        return Packed(
            meta, blend.arrays | self.gate.to_arrays("gate") | {"end_rates": self.end_rates}
        )

    @classmethod
    def of(
        cls, blend: SequencePredictor, gate: Network, counted: bool, end_rates: np.ndarray
    ) -> "GatedPredictor":
        parts = blend.components, blend.weights, blend.baseline, blend.singular_values
        return cls(
            blend.method, blend.open_ends, *parts, blend.kneser_ney, gate, counted, end_rates
        )

    @classmethod
    def unpack(cls, packed: Packed) -> "GatedPredictor":
        gate = Network.from_arrays(packed.arrays, "gate")
        blend, end_rates = SequencePredictor.unpack(packed), packed.arrays["end_rates"]
        return cls.of(blend, gate, packed.meta["counted"], end_rates)

    @property
    def _lengths(self) -> int:
        return self.kneser_ney.order if self.counted and self.kneser_ney else 0

    def _mix(
        self,
        chances: np.ndarray,
        episodes: Episodes,
        first: np.ndarray | None,
        last: np.ndarray | None,
        stride: int,
    ) -> np.ndarray:
        from spectrail.solver.predict.old.counts_scan import write_windows
        from spectrail.solver.predict.old.prefixes import distinct_positions

        pasts = self._pasts(episodes, first)
        if last is not None:
            write_windows(pasts.take(episodes.position_offsets[1:] - 1), last)
        every = np.arange(len(pasts))
        kept, twins = distinct_positions(episodes) if first is None else (every, every)
        mixed = np.empty((chances.shape[1], len(kept)))
        for start in range(0, len(kept), _POSITIONS_AT_ONCE):
            some = kept[start : start + _POSITIONS_AT_ONCE]
            inputs, priors, offered = self._look_up(chances[..., some], pasts.take(some), stride)
            shares = self.gate.shares(inputs, priors)
            mixed[:, start : start + len(some)] = np.einsum("rpm,pm->rp", offered, shares)
        gated = mixed[None, :, twins]
        fixed = super()._mix(chances, episodes, first, last, stride)
        # An oddity that repeats is no surprise to the episode's own history, but is no less odd.
        return gated if self.counted else np.concatenate([gated, fixed[-2:]])

    def _look_up(
        self, chances: np.ndarray, pasts: Pasts, stride: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The gate's inputs and priors, and (ranges, positions, members) chances."""
        from spectrail.solver.predict.old.counts_scan import scan_ngrams, scan_own

        ranges, own = asked_ranges(pasts, self.n_symbols, stride), self.member_groups["own history"]
        offered = np.empty((len(ranges), own.start + PREDICTORS + 1, len(pasts))).swapaxes(1, 2)
        offered[..., : len(self.voting)] = chances[self.weights > 0].transpose(1, 2, 0)
        contexts, last = np.zeros((len(pasts), 0), np.int32), pasts.windows(1)[:, 0]
        ends = self._end_rates_after(last)
        for into, (low, high) in zip(offered, ranges, strict=True):
            hits, facts = scan_own(pasts, self.n_symbols, low, high)
            into[:, -1] = high > self.n_symbols + 1
            hits *= (1 - ends) / np.maximum(facts[:, :PREDICTORS], 1e-300)
            into[:, own.start : -1] = hits + ends * into[:, -1:]
            if self.counted and self.kneser_ney:
                found, contexts = scan_ngrams(self.kneser_ney, pasts, low, high)
                into[:, len(self.voting) : own.start] = found
        return *self._situation(facts, contexts, last), offered

    def _situation(
        self, facts: np.ndarray, contexts: np.ndarray, last: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Worked out a feature at a time, which is several times quicker than row by row."""
        rows, rest = facts.T.astype(np.float32, order="C"), 2 * PREDICTORS
        totals = rows[:PREDICTORS]
        parts = [np.log(totals + 0.02), rows[PREDICTORS:rest] / np.maximum(totals, 1e-30)]
        parts += [np.log1p(rows[rest:]), last == self._named[:, None]]
        if self.counted and self.kneser_ney:
            tables, known = self.kneser_ney.tables, contexts[:, 1:].T
            parts += [tables.seen_log[known] / 8, np.log(tables.backoff[known]), known > 0]
            parts.append(np.log1p(np.maximum(last, 0))[None])
        priors = np.repeat(self._priors[:, None], len(facts), axis=1)
        priors[-1 - PREDICTORS : -1] += (totals == 0) * np.float32(UNAVAILABLE)
        return np.concatenate(parts, dtype=np.float32).T, priors.T

    def _own_shares(
        self, shares: np.ndarray, facts: np.ndarray, last: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each own predictor's share for a unit of its weight, and their and the certain end's."""
        own, ends = shares[:, -1 - PREDICTORS : -1], self._end_rates_after(last)
        each = own * (1 - ends) / np.maximum(facts[:, :PREDICTORS], 1e-300)
        return each, shares[:, -1] + own.sum(axis=1) * ends[:, 0]

    def _end_rates_after(self, last: np.ndarray) -> np.ndarray:
        return self.end_rates.take(last.astype(np.int64), mode="clip")[:, None]

    def _pasts(self, episodes: Episodes, first: np.ndarray | None) -> Pasts:
        return Pasts.of(episodes, self.n_symbols, None if first is None else first[:, -WINDOW:])

    @cached_property
    def _named(self) -> np.ndarray:
        return np.arange(min(NAMED, self.n_symbols + 1))

    @cached_property
    def _priors(self) -> np.ndarray:
        counted = [*[_MINOR] * (self._lengths - 1), 0.0][: self._lengths]
        end = UNAVAILABLE if self.open_ends else _MINOR - 1
        return np.array([*np.log(self._votes), *counted, *[_MINOR] * PREDICTORS, end], np.float32)
