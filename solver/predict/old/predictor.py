"""The fitted sequence model: a weighted mean of its components' next-event distributions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from spectrail.records import from_stored, to_stored
from spectrail.solver.core.contracts import Packed
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.pasts import Pasts, asked_ranges
from spectrail.solver.predict.members.cpsr import Cpsr
from spectrail.solver.predict.members.markov import Markov
from spectrail.solver.predict.members.member import (
    Component,
    Distinct,
    Foreseen,
    Keeper,
    Member,
    first_states,
    scored_positions,
)
from spectrail.solver.predict.members.ngrams import NgramModel
from spectrail.solver.predict.members.refined import Refined
from spectrail.solver.predict.old import horizon
from spectrail.solver.predict.old.outcome import (
    FittedOutcome,
    LinearOutcome,
    NextStepOutcome,
    Outcome,
)
from spectrail.solver.predict.old.worths import BlendWorths, Goal

if TYPE_CHECKING:
    from spectrail.solver.predict.old.state_graph import StateGraph

KINDS: dict[str, Any] = {"markov": Markov, "cpsr": Cpsr, "refined": Refined}
EPISODES_AT_ONCE = 1024  # bounds the states that a scan holds
TINY = 1e-300
SIMULATED = 60_000  # positions that an outcome's correction is fitted to
SIMULATED_CHANCES = 24_000_000  # so a large vocabulary gets fewer
_STATES_AT_ONCE = 1024
_AT_ONCE = 65_536  # positions, at which long episodes end a part sooner
_NONE = np.zeros(0, np.int64)


class Scan(NamedTuple):
    surprisal: np.ndarray  # nats at each position; zero at an end that was not seen
    oddness: np.ndarray  # the mean of the refined models' and the Markov model's, if it has both
    states: np.ndarray | None  # (episodes, size): after each episode's last event


@dataclass(frozen=True, eq=False)
class SequencePredictor:
    """A distribution has V + 2 entries: the known symbols, all others, and the end.

    A state is the components' states, laid end to end. A CPSR of weight zero is carried for
    `parameters` and `cpsr_state`.
    """

    method: str
    open_ends: bool
    components: tuple[Component, ...]
    weights: np.ndarray  # (components,), summing to one
    baseline: Markov
    singular_values: np.ndarray
    kneser_ney: NgramModel | None = None  # a stronger baseline, which `best` carries

    looks_back = False  # on the episode's own events, of which the linear systems know nothing
    precision: ClassVar[type] = np.float64  # of the beliefs in a scan
    ranks = False  # it can give its likeliest symbols without a whole distribution

    @property
    def n_symbols(self) -> int:
        return self.baseline.matcher.width - 3

    @cached_property
    def members(self) -> list[Member]:
        stops = np.cumsum([component.size for component in self.components]).tolist()
        return [
            Member(component, float(weight), slice(stop - component.size, stop))
            for component, weight, stop in zip(self.components, self.weights, stops, strict=True)
        ]

    @cached_property
    def voting(self) -> list[Member]:
        return [member for member in self.members if member.weight > 0]

    @cached_property
    def _mixes(self) -> np.ndarray:
        """Rows of weights: the blend's, then those of the refined models and the Markov one."""
        kinds = np.array([[isinstance(c, k) for c in self.components] for k in (Refined, Markov)])
        if not kinds.any(axis=1).all():
            return self.weights[None]
        shares = kinds * (self.weights + 1e-12)
        return np.vstack([self.weights, shares / shares.sum(axis=1, keepdims=True)])

    @cached_property
    def _shown(self) -> Member:
        """The CPSR, or without one the refined model."""
        linear = [member for member in self.members if not isinstance(member.component, Markov)]
        return min(linear, key=lambda member: isinstance(member.component, Refined))

    def start(self, started: bool = True) -> np.ndarray:
        return np.concatenate([component.start(started) for component in self.components])

    def advance(self, state: np.ndarray, code: int) -> np.ndarray:
        return np.concatenate([c.advance(state[span], code) for c, _, span in self.members])

    def distribution(self, state: np.ndarray) -> np.ndarray:
        voting = self.voting
        chances = [component.distribution(state[span]) for component, _, span in voting]
        return chances[0] if len(voting) == 1 else self._votes.dot(chances)

    @cached_property
    def _votes(self) -> np.ndarray:
        return self.weights[self.weights > 0]

    def distributions(self, states: np.ndarray) -> np.ndarray:
        chances = np.zeros((len(states), self.n_symbols + 2))
        for component, weight, span in self.voting:
            chances += weight * component.distributions(states[:, span])
        return chances

    @property
    def options(self) -> int:
        """The chances that `foresee` holds for a state."""
        return self.n_symbols + 2

    def foresee(self, states: np.ndarray) -> Any:
        """`distributions`, with all that an `outcome` needs to know of the next step."""
        members = [component.distributions(states[:, span]) for component, _, span in self.voting]
        chances = sum(m.weight * own for m, own in zip(self.voting, members, strict=True))
        return Foreseen(np.asarray(chances), members, np.zeros((len(states), 0), np.float32))

    def chance_of(self, seen: Any, codes: np.ndarray) -> np.ndarray:
        return seen.chances[:, codes].sum(axis=1)

    def advance_each(self, states: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """`advance` for many states at once, by the kernels. Those of no weight stand still."""
        steps, after = Episodes.whole(codes, np.arange(len(codes) + 1), False), np.array(states)
        for component, _, span in self.voting:
            own = np.array(states[:, span], order="C")
            component.scan(steps, own)
            after[:, span] = own
        return after

    def states_along(self, episodes: Episodes, carry: np.ndarray | None) -> Iterator[np.ndarray]:
        """The state at each position, in blocks, as far as `distributions` needs it."""
        trails = []
        for component, _, span in self.voting:
            first = first_states(component, episodes) if carry is None else carry[:, span].copy()
            trails.append(np.empty((episodes.position_offsets[-1], component.size)))
            component.scan(episodes, first, 0, trails[-1])
        start = self.start()
        for first_row in range(0, len(trails[0]), _STATES_AT_ONCE):
            rows = slice(first_row, first_row + _STATES_AT_ONCE)
            states = np.tile(start, (len(trails[0][rows]), 1))
            for member, trail in zip(self.voting, trails, strict=True):
                states[:, member.span] = trail[rows]
            yield states

    def outcome(self, codes: np.ndarray | None, within: int | None = None) -> Outcome:
        """`reach` for rows of states, or without codes `expected_steps`. It is slow to make."""
        if codes is not None and within == 1:
            return NextStepOutcome(self, codes)
        goal, voting = Goal.of(self.n_symbols, codes, within), self.voting
        if len(voting) == 1 and not self.looks_back and not isinstance(voting[0].component, Cpsr):
            return LinearOutcome.of(voting[0].component, voting[0].span, goal)
        return self._fitted(goal)

    def _fitted(self, goal: Goal) -> Outcome:
        carriers = horizon.carriers_of(self.voting)
        worths = BlendWorths.of(goal, self.voting, carriers, self.looks_back)
        positions = min(SIMULATED, SIMULATED_CHANCES // self.options)
        return FittedOutcome.of(self, worths, positions if goal.is_chance else positions // 2)

    def emissions(
        self, state: np.ndarray, allowed: np.ndarray, steps: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        return horizon.emissions(self, state, allowed, steps)

    def ahead(self, state: np.ndarray, steps: int) -> np.ndarray:
        """The distribution of the event so many steps on. The last entry is "ended by then"."""
        return horizon.ahead(self, state, int(steps))

    def reach(self, state: np.ndarray, codes: np.ndarray, within: int | None = None) -> float:
        """The chance of any of these codes within so many steps, or before the end."""
        return horizon.reach(self, state, codes, None if within is None else int(within))

    def expected_steps(self, state: np.ndarray) -> float:
        return horizon.expected_steps(self, state)

    def cpsr_state(self, state: np.ndarray) -> np.ndarray:
        """The vector that `parameters` act on, for one state or for each row of several."""
        component, _, span = self._shown
        assert isinstance(component, Cpsr | Refined)
        vectors = component.vectors(np.atleast_2d(state)[:, span])
        return vectors if state.ndim > 1 else vectors[0]

    def parameters(self) -> dict[str, np.ndarray]:
        """An episode begins with codes[a], codes[b] with chance `c_inf @ C[b] @ C[a] @ c0`.

        With `c_end` in place of `c_inf`, it also ends there.
        """
        component = self._shown.component
        assert isinstance(component, Cpsr | Refined)
        return component.parameters()

    def state_graph(self, most: int) -> "StateGraph":
        from spectrail.solver.predict.old.state_graph import state_graph

        return state_graph(self, most)

    def scan(
        self,
        episodes: Episodes,
        carry: np.ndarray | None = None,
        keep_states: bool = False,
        stride: int | None = None,
        idle: bool = True,
    ) -> Scan:
        """Filter whole episodes, from their starts or from the rows of `carry`.

        With a stride, each code is scored given its block of that many codes: its action.
        Without `idle`, a component of no weight keeps its first state, which spoils `cpsr_state`.
        """
        kept = [np.empty((0, len(self.start())))] if keep_states else []
        scan = self.scan_distinct(episodes, carry, kept.append if kept else None, stride, idle)
        positions, states = scan.positions(), np.concatenate(kept)[scan.rows] if kept else None
        return Scan(scan.surprisal[positions], scan.oddness[positions], states)

    def scan_distinct(
        self,
        episodes: Episodes,
        carry: np.ndarray | None,
        keep: Keeper,
        stride: int | None,
        idle: bool,
        apart: np.ndarray = _NONE,
    ) -> Distinct:
        """The episodes numbered in `apart` count as unlike any other."""
        from spectrail.solver.predict.old.prefixes import alike_together, first_alike

        symbols = np.ascontiguousarray(episodes.symbols, np.int32)
        episodes = replace(episodes, symbols=symbols, events={}, attributes={})
        order = alike_together(episodes, self.n_symbols)
        firsts = first_alike(episodes, order, apart) if carry is None else np.arange(len(order))
        order, places = order[firsts[order] == order], np.empty_like(firsts)
        places[order] = np.arange(len(order))
        distinct = episodes.take(order)
        starts = distinct.position_offsets
        surprisal, oddness = np.empty((2, starts[-1]))
        done = 0
        while done < len(order):
            stop = min(done + EPISODES_AT_ONCE, int(starts.searchsorted(starts[done] + _AT_ONCE)))
            rows = np.arange(done, min(stop, len(order)))
            part, positions = distinct.take(rows), slice(starts[done], starts[done + len(rows)])
            done += len(rows)
            first = None if carry is None else carry[order[rows]]
            last = np.empty((len(part), len(self.start()))) if keep else None
            chances = self._scan_components(part, first, last, stride or 0, idle, self.precision)
            nats = [_surprisal(c, part) for c in self._mix(chances, part, first, last, stride or 0)]
            surprisal[positions], oddness[positions] = nats[0], np.mean(nats[-2:], axis=0)
            if keep and last is not None:
                keep(last)
        return Distinct(surprisal, oddness, starts, places[firsts])

    def _scan_components(
        self,
        episodes: Episodes,
        first: np.ndarray | None,
        last: np.ndarray | None,
        stride: int,
        idle: bool,
        precision: type = np.float64,
    ) -> np.ndarray:
        """(components, rows of `Component.scan`, positions). The last states go into `last`."""
        chances = np.zeros((len(self.members), 3 if stride else 1, episodes.position_offsets[-1]))
        for into, mix, (component, _, span) in zip(
            chances, self._mixes.T, self.members, strict=True
        ):
            if last is None and not mix.any():
                continue
            if first is None:
                states = first_states(component, episodes)
            else:
                states = np.array(first[:, span], float, order="C")
            if isinstance(component, Refined):
                into[:] = component.scan(episodes, states, stride, precision=precision)
            elif mix.any() or (idle and last is not None):
                into[:] = component.scan(episodes, states, stride)
            if last is not None:
                last[:, span] = states
        return chances

    def _mix(
        self,
        chances: np.ndarray,
        episodes: Episodes,
        first: np.ndarray | None,
        last: np.ndarray | None,
        stride: int,
    ) -> np.ndarray:
        """The blend's chances; then, if they differ, those whose mean surprisal is the oddness."""
        return np.einsum("mc,crp->mrp", self._mixes, chances)

    def kneser_ney_surprisal(self, batch: Episodes, stride: int | None = None) -> np.ndarray:
        from spectrail.solver.predict.old.counts_scan import scan_ngrams

        assert self.kneser_ney
        known = len(self.kneser_ney.after) - 2  # without a catalogue's newest items
        pasts = Pasts.of(batch.pooled(known), known)
        ranges = asked_ranges(pasts, known, stride or 0)
        chances = [scan_ngrams(self.kneser_ney, pasts, *asked)[0][:, -1] for asked in ranges]
        return _surprisal(np.array(chances), batch)

    def surprisal(self, batch: Episodes) -> np.ndarray:
        return self.scan(batch).surprisal

    def baseline_surprisal(self, batch: Episodes, stride: int | None = None) -> np.ndarray:
        chances = self.baseline.scan(batch, first_states(self.baseline, batch), stride or 0)
        return _surprisal(chances, batch)

    def pack(self) -> Packed:
        arrays = {"weights": self.weights, "singular_values": self.singular_values}
        kind_of = {model: kind for kind, model in KINDS.items()}
        kinds = [kind_of[type(component)] for component in self.components]
        for name, component in zip(_names(kinds), self.components, strict=True):
            arrays |= to_stored(component, f"{name}_")
        if self.kneser_ney:
            arrays |= to_stored(self.kneser_ney, "ngram_")
        meta = {"method": self.method, "open_ends": self.open_ends, "components": kinds}
        return Packed({"kind": "blend", **meta}, arrays | to_stored(self.baseline, "baseline_"))

    @classmethod
    def unpack(cls, packed: Packed) -> "SequencePredictor":
        meta, arrays = packed.meta, packed.arrays
        named = zip(meta["components"], _names(meta["components"]), strict=True)
        return cls(
            meta["method"],
            meta["open_ends"],
            tuple(from_stored(KINDS[kind], arrays, f"{name}_") for kind, name in named),
            arrays["weights"],
            from_stored(Markov, arrays, "baseline_"),
            arrays["singular_values"],
            from_stored(NgramModel, arrays, "ngram_") if "ngram_share" in arrays else None,
        )


def _names(kinds: list[str]) -> list[str]:
    """Stored names: markov, refined, refined2 and so on."""
    repeats = [kinds[:index].count(kind) for index, kind in enumerate(kinds)]
    return [f"{kind}{n + 1 if n else ''}" for kind, n in zip(kinds, repeats, strict=True)]


def _surprisal(chances: np.ndarray, episodes: Episodes) -> np.ndarray:
    chance = chances[0]
    if len(chances) > 1:
        chance = chance * (1 - chances[2]) / chances[1]
    return np.where(scored_positions(episodes), 0.0 - np.log(np.clip(chance, TINY, 1)), 0.0)
