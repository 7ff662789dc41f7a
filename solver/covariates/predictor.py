"""A model of symbols, with what times and attributes add to it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from spectrail.records import from_stored, to_stored
from spectrail.solver.core.columns import NULL, attributes_of, times_of
from spectrail.solver.core.contracts import Packed
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.covariates import paths
from spectrail.solver.covariates.memory import LAST, NOW, STEPS, Lens, remember
from spectrail.solver.covariates.outcome import TiltedOutcome
from spectrail.solver.covariates.scan import TimedScan, timed_scan
from spectrail.solver.covariates.spans import Query, SpanModel, pack_committee, unpack_committee
from spectrail.solver.covariates.tilt import Tilt
from spectrail.solver.predict.old.horizon import thin
from spectrail.solver.predict.old.stored import unpack_predictor
from spectrail.solver.predict.old.worths import Goal
from spectrail.solver.statistics.gaps import Ranks
from spectrail.solver.statistics.time_bins import Duration

WIDEST_OUTLOOK = 1_000  # symbols; with more, a span is not worth their whole distribution
_CHANCES_AT_ONCE = 1_000_000
_NEXT_SYMBOLS = 48  # that the time to the next event is averaged over
_OF_THE_BASE = {
    *("method", "open_ends", "n_symbols", "ranks", "options", "singular_values", "items"),
    *("baseline", "baseline_surprisal", "kneser_ney", "kneser_ney_surprisal"),
    *("parameters", "state_graph"),
}


@dataclass(frozen=True, eq=False)
class CovariatePredictor:
    """A state is the base's, then a memory. It answers all that a `SequencePredictor` does."""

    base: Any
    ranked: Ranks
    lens: Lens
    tilt: Tilt | None = None
    gaps: SpanModel | None = None  # before an event, given its symbol
    left: SpanModel | None = None  # until the last event, given that there is another
    openings: np.ndarray | None = None  # blurred examples of a first time and attributes
    findings: Any = None  # what each attribute was seen to do, as JSON

    def __getattr__(self, name: str) -> Any:
        if name not in _OF_THE_BASE:
            raise AttributeError(name)
        return getattr(self.base, name)

    @cached_property
    def own(self) -> int:
        """Where the memory begins in a state."""
        return len(self.base.start())

    @cached_property
    def classes(self) -> np.ndarray:
        """The class of each outcome; the end has the last."""
        ranks = self.ranked.of(np.arange(self.n_symbols + 1))
        return np.append(np.minimum(ranks, self.lens.classes - 1), self.lens.classes)

    @property
    def has_outlook(self) -> bool:
        return not self.ranks and self.n_symbols <= WIDEST_OUTLOOK

    def start(self, started: bool = True) -> np.ndarray:
        return np.append(self.base.start(started), self.lens.blank(started))

    def now(self, state: np.ndarray) -> float:
        return float(state[self.own + NOW])

    def with_attributes(self, state: np.ndarray, codes: dict[int, int]) -> np.ndarray:
        state = state.copy()
        state[self.own :][self.lens.attributes][list(codes)] = list(codes.values())
        return state

    def advance(self, state: np.ndarray, code: int, time: float = np.nan) -> np.ndarray:
        after, step = np.empty((2, len(state) - self.own)), np.array([0, 1])
        event = self.ranked.of(np.array([code])), np.array([time])
        remember(*event, step, state[None, self.own :], self.lens.classes, self.lens.gauge, after)
        return np.append(self.base.advance(state[: self.own], code), after[1])

    def advance_each(
        self, states: np.ndarray, codes: np.ndarray, times: np.ndarray | None = None
    ) -> np.ndarray:
        times = np.full(len(codes), np.nan) if times is None else times
        after = self._remembered(codes, times, np.arange(len(codes) + 1), states[:, self.own :])
        return np.hstack([self.base.advance_each(states[:, : self.own], codes), after[1::2]])

    def distribution(self, state: np.ndarray) -> np.ndarray:
        return self.tilted(
            self.base.distribution(state[: self.own])[None], state[None, self.own :]
        )[0]

    def distributions(self, states: np.ndarray) -> np.ndarray:
        return self.tilted(self.base.distributions(states[:, : self.own]), states[:, self.own :])

    def tilted(self, chances: np.ndarray, memories: np.ndarray) -> np.ndarray:
        if self.tilt is None or ((factors := self.tilt.factors(memories)) == 1).all():
            return chances
        chances = chances * factors[:, self.classes]
        return chances / chances.sum(axis=1, keepdims=True)

    def cpsr_state(self, state: np.ndarray) -> np.ndarray:
        return self.base.cpsr_state(state[..., : self.own])

    # A catalogue's ranking, which has no tilt.

    def likeliest(self, states: np.ndarray, top: int, with_end: bool) -> Any:
        return self.base.likeliest(states[:, : self.own], top, with_end)

    def likeliest_at_each(self, episodes: Episodes, carry: np.ndarray | None, top: int) -> Any:
        return self.base.likeliest_at_each(episodes, self.of_base(carry), top)

    def chances_at(self, state: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return self.base.chances_at(state[: self.own], codes)

    # The far future. Where nothing that is given bends it, the base's own answers stand.

    def is_bent(self, states: np.ndarray) -> np.ndarray:
        if self.tilt is None:
            return np.zeros(len(states), bool)
        return np.count_nonzero(self.tilt.given(states[:, self.own :]), axis=1) > 0

    def foresee(self, states: np.ndarray) -> Any:
        return self.base.foresee(states[:, : self.own])

    def outcome(self, codes: np.ndarray | None, within: int | None = None) -> TiltedOutcome:
        goal = Goal.of(self.n_symbols, codes, within)
        return TiltedOutcome(self, self.base.outcome(codes, within), goal)

    def ahead(self, state: np.ndarray, steps: int) -> np.ndarray:
        if not self.is_bent(state[None])[0]:
            return self.base.ahead(state[: self.own], steps)
        return paths.ahead(self, state, int(steps))

    def reach(self, state: np.ndarray, codes: np.ndarray, within: int | None = None) -> float:
        if not self.is_bent(state[None])[0]:
            return self.base.reach(state[: self.own], codes, within)
        return paths.reach(self, state, codes, within)

    def reach_in_time(self, state: np.ndarray, codes: np.ndarray, span: float) -> float:
        """The chance of any of these codes within so long of the last event."""
        return paths.reach(self, state, codes, None, span)

    def expected_steps(self, state: np.ndarray) -> float:
        if not self.is_bent(state[None])[0]:
            return self.base.expected_steps(state[: self.own])
        return paths.expected_steps(self, state)

    # Spans of time.

    def outlook(self, chances: np.ndarray) -> np.ndarray:
        """The base's distributions by class, which is how the networks see its state."""
        order, starts = self._by_class
        return np.add.reduceat(chances[:, order], starts, axis=1).astype(np.float32)

    def situation(self, memories: np.ndarray, outlook: np.ndarray | None) -> np.ndarray:
        """What the networks of spans are given."""
        parts = [see(memories) for see in (self.lens.of_symbols, self.lens.of_times)]
        parts.append(self.lens.of_attributes(memories))
        if self.has_outlook and outlook is not None:
            parts.append(2 * np.sqrt(outlook))
        return np.hstack(parts)

    def gap_query(self, memories: np.ndarray, situation: np.ndarray, codes: np.ndarray) -> Query:
        ranks = self.ranked.of(codes)
        inputs = np.hstack([situation, self.lens.of_next(memories, ranks)])
        return Query(self.last_ranks(memories, 0), ranks, memories[:, NOW], inputs)

    def left_query(self, memories: np.ndarray, situation: np.ndarray) -> Query:
        ranks = self.last_ranks(memories, 1), self.last_ranks(memories, 0)
        return Query(*ranks, memories[:, NOW], situation)

    def gap_chances(
        self, memories: np.ndarray, situation: np.ndarray, codes: np.ndarray
    ) -> np.ndarray:
        """(rows, bins), for the gap before each of these symbols."""
        assert self.gaps
        return self.gaps.chances(self.gap_query(memories, situation, codes))

    def time_to_next(self, state: np.ndarray) -> Duration:
        assert self.gaps
        return Duration((self.gaps.bins, self._spans(state[None], False)[0][0]))

    def time_left(self, state: np.ndarray) -> Duration:
        assert self.gaps and self.left
        following, left = self._spans(state[None], True)
        return Duration((self.gaps.bins, following[0]), (self.left.bins, left[0]))

    def mean_times_left(self, states: np.ndarray) -> np.ndarray:
        assert self.gaps and self.left
        means, step = np.empty(len(states)), min(_CHANCES_AT_ONCE // (self.n_symbols + 2) + 1, 512)
        for first in range(0, len(states), step):
            following, left = self._spans(states[first : first + step], True)
            both = following @ self.gaps.bins.middles, left @ self.left.bins.middles
            means[first : first + step] = np.maximum(*both)
        return means

    def _spans(self, states: np.ndarray, with_left: bool) -> tuple[np.ndarray, Any]:
        """The distributions of the time to the next event, and of that to the last."""
        own, memories = states[:, : self.own], states[:, self.own :]
        chances = (
            self.base.distributions(own) if len(own) > 1 else self.base.distribution(own[0])[None]
        )
        situation = self.situation(memories, self.outlook(chances) if self.has_outlook else None)
        weights = self.tilted(chances, memories)[:, :-1]
        weights = weights / weights.sum(axis=1, keepdims=True)
        for row in weights if weights.shape[1] > _NEXT_SYMBOLS else ():
            kept, shares = thin(row, _NEXT_SYMBOLS, by_size=False)
            row[:] = np.bincount(kept, shares, len(row))
        rows, codes = np.nonzero(weights > 1e-5)
        each = self.gap_chances(memories[rows], situation[rows], codes) * weights[rows, codes, None]
        following = np.add.reduceat(each, rows.searchsorted(np.arange(len(states))))
        following[memories[:, STEPS] == 0] = np.arange(following.shape[1]) == 0
        left = with_left and self.left and self.left.chances(self.left_query(memories, situation))
        return following / following.sum(axis=1, keepdims=True), left

    # Whole episodes.

    def first_states(self, episodes: Episodes, carry: np.ndarray | None) -> np.ndarray:
        """With the attributes that the episodes' own events give, where none came earlier."""
        starts = np.stack([self.start(False), self.start(True)])
        states = starts[episodes.started.astype(int)] if carry is None else np.array(carry)
        known = states[:, self.own :][:, self.lens.attributes]
        known[:] = np.where(known >= NULL - 1, attributes_of(episodes, known.shape[1]), known)
        return states

    def memories_along(self, episodes: Episodes, first: np.ndarray) -> np.ndarray:
        return self._remembered(episodes.symbols, times_of(episodes), episodes.offsets, first)

    def base_along(
        self, episodes: Episodes, first: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Blocks of positions, and the base's distribution at each."""
        done, step = 0, _CHANCES_AT_ONCE // self.options + 1
        for block in self.base.states_along(episodes, first[:, : self.own]):
            for start in range(0, len(block), step):
                chances = self.base.distributions(block[start : start + step])
                yield slice(done, done := done + len(chances)), chances

    def states_along(self, episodes: Episodes, carry: np.ndarray | None) -> Iterator[np.ndarray]:
        first = self.first_states(episodes, carry)
        memories = self.memories_along(episodes, first[:, self.own :])
        for block in self.base.states_along(episodes, first[:, : self.own]):
            yield np.hstack([block, memories[: len(block)]])
            memories = memories[len(block) :]

    def scan(
        self,
        episodes: Episodes,
        carry: np.ndarray | None = None,
        keep_states: bool = False,
        stride: int | None = None,
        idle: bool = True,
    ) -> TimedScan:
        return timed_scan(self, episodes, carry, keep_states, stride, idle)

    def surprisal(self, batch: Episodes) -> np.ndarray:
        return self.scan(batch).surprisal

    def _remembered(
        self, codes: np.ndarray, times: np.ndarray, offsets: np.ndarray, first: np.ndarray
    ) -> np.ndarray:
        from spectrail.solver.covariates import kernels

        out, gauge = np.empty((len(codes) + len(first), first.shape[1])), np.array(self.lens.gauge)
        given = self.ranked.of(codes), np.array(times, float), np.array(offsets, np.int64)
        kernels.remember(*given, np.array(first, float, order="C"), self.lens.classes, gauge, out)
        return out

    def last_ranks(self, memories: np.ndarray, back: int) -> np.ndarray:
        ranks = memories[:, LAST + back].astype(np.int64)
        return np.where(ranks < 0, len(self.ranked) - 1, ranks)

    def of_base(self, states: np.ndarray | None) -> np.ndarray | None:
        return None if states is None else states[:, : self.own]

    @cached_property
    def _by_class(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.classes, kind="stable")
        return order, self.classes[order].searchsorted(np.arange(self.lens.classes + 1))

    def pack(self) -> Packed:
        base = self.base.pack()
        arrays = {"ranked_codes": self.ranked.codes} | to_stored(self.lens, "lens_")
        arrays |= pack_committee(self.tilt.committee, "tilt") if self.tilt else {}
        arrays |= {} if self.openings is None else {"openings": self.openings}
        for name, model in (("gaps", self.gaps), ("left", self.left)):
            arrays |= model.to_arrays(name) if model else {}
        meta = {"kind": "covariates", "base": base.meta, "findings": self.findings}
        meta["tilt_sees_times"] = bool(self.tilt and self.tilt.sees_times)
        return Packed(meta, base.arrays | arrays)

    @classmethod
    def unpack(cls, packed: Packed) -> "CovariatePredictor":
        meta, arrays = packed.meta, packed.arrays
        lens, committee = from_stored(Lens, arrays, "lens_"), unpack_committee(arrays, "tilt")
        return cls(
            unpack_predictor(Packed(meta["base"], arrays)),
            Ranks(arrays["ranked_codes"]),
            lens,
            Tilt(lens, meta["tilt_sees_times"], committee) if committee else None,
            SpanModel.from_arrays(arrays, "gaps"),
            SpanModel.from_arrays(arrays, "left"),
            arrays.get("openings"),
            meta["findings"],
        )
