"""The search for refined members: fit many topologies briefly, then finish the chosen.

A *refined* member is an HMM that starts from the CPSR (`seed.py`), and is then trained by
likelihood. Each kind of topology has a *ladder* of rising sizes, which is climbed while held-out
loss falls. Every candidate has the same budget of events, so that their losses can be compared.
"""

from dataclasses import dataclass

import numpy as np

from spectrail.solver.core.codes import Codes
from spectrail.solver.core.contracts import Mapper
from spectrail.solver.core.effort import MOST_WORK, Effort
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.holdout import Losses, first_events, is_better
from spectrail.solver.fit.hmm.expectation import BEAM, as_stream
from spectrail.solver.fit.hmm.ladders import climb_ladders, least_loss
from spectrail.solver.fit.hmm.seed import Seeder
from spectrail.solver.fit.hmm.substring_expectation import SubstringReader
from spectrail.solver.fit.hmm.symbols import SymbolFit, SymbolHmm
from spectrail.solver.fit.hmm.train import Schedule, absorb, ascend, run_em
from spectrail.solver.fit.spectral import Spectrum
from spectrail.solver.fit.substrings import Ngrams
from spectrail.solver.predict.members.member import chances_of
from spectrail.solver.predict.members.topology import Topology, topology_of

SEEDING_EVENTS = 1_000_000  # which bounds the time and memory of the spectral start
MOST_PARAMETERS = 3_000_000  # a fit holds about ten float32 copies of them, so 120 MB
EVENTS_PER_STATE = 16  # with fewer, a state's distributions would be mostly prior
STRENGTH = 2.0  # of the prior while fitting: the middle of those that are tried afterwards
# Of the prior, in events, each about thrice the last; held-out loss chooses.
STRENGTHS = (0.3, 1.0, 4.0, 10.0)
FIRST_RATE, FINISHING_RATE = 0.15, 0.08  # Adam's; a finishing fit must not undo what it starts from
LARGE_LOG = 2.0  # times the sample; from here the sketch knows more than it, and its counts join in
LARGE_STREAM = 1_000_000  # events
NARROW_BEAM = 1e-3  # for clones on a large stream, where it costs little and saves most of the work
PLATEAU = 0.002  # nats; small models can all be about equally bad, so this much is no setback
FEWEST_PASSES = 4  # a log is small if a candidate goes over it this often, so passes are cheap
SMALLEST_BATCH, LARGEST_BATCH = 2048, 16_384  # events: less is mostly overhead, more is few steps
PARAMETERS_PER_EVENT = 24  # in a batch, so that counting takes longer than Adam's step
FIRST_STEPS, FINISHING_STEPS = 120, 1000  # a batch grows no further than leaves so many steps


@dataclass(frozen=True, eq=False)
class HmmCandidate:
    """An HMM that may join the blend."""

    kind: str
    fit: SymbolFit
    chances: np.ndarray  # of the tuning events
    losses: Losses
    start: int = 0  # which of the restarts

    @property
    def name(self) -> str:
        again = f", start {self.start + 1}" if self.start else ""
        return f"refined, {self.kind}, {self.fit.topology.states} states{again}"

    @property
    def work(self) -> float:
        return self.fit.topology.work(self.fit.structure.unigram)

    @property
    def loss(self) -> float:
        return self.losses.mean or 0.0


class Refiner:
    def __init__(
        self,
        spectrum: Spectrum,
        sketch: Ngrams,
        train: Episodes,
        tuning: Episodes,
        effort: Effort,
        seed: int,
    ) -> None:
        self._unigram, self._tuning, self._effort = spectrum.unigram, tuning, effort
        self._codes, self._seed = Codes(len(spectrum.unigram) - 2), seed % 2**64
        self._seeder = Seeder(spectrum, first_events(train, SEEDING_EVENTS))
        self._stream = as_stream(train, self._codes.end)
        self._events = len(self._stream)
        self._sketch = sketch if sketch.totals[0] >= LARGE_LOG * self._events else None
        self._budget = min(effort.candidate_events, effort.passes * self._events)  # of a candidate
        self._is_small = self._budget >= FEWEST_PASSES * self._events

    def candidates(self, each: Mapper, states: int | None) -> list[HmmCandidate]:
        """Every candidate that was tried: each kind's ladder, and more starts of the best."""
        tried = climb_ladders(self._ladders(states), self._try, _is_promising, each)
        candidates = [candidate for found in tried.values() for candidate in found]
        best = least_loss(candidates)
        has_converged = self._budget == self._effort.passes * self._events
        if has_converged and self._tuning.scored and 2 * best.work <= MOST_WORK:
            starts = range(1, 1 + self._effort.restarts)
            candidates += each(lambda start: self._try(best.kind, best.fit.topology, start), starts)
        return candidates

    def finish(self, candidate: HmmCandidate, share: float) -> HmmCandidate:
        """Train for longer where the budget cut it short, and tune the prior's strength."""
        fit, effort = candidate.fit, self._effort
        affordable = share * effort.finishing_work / candidate.work
        longest = (5 if self._converges_early(fit.topology) else 8) * self._budget
        events = int(min(affordable, effort.passes * self._events - self._budget, longest))
        rivals = []
        if events >= self._budget // 2:
            batch = max(self._batch(fit.topology), min(events // FINISHING_STEPS, LARGEST_BATCH))
            fit = self._ascend(fit, events, batch, FINISHING_RATE, self._sketch)
            if events >= FEWEST_PASSES * self._events and not self._sketch:
                fit = run_em(fit, self._stream, 1)
            rivals.append(fit)
        if self._is_small and self._tuning.scored:
            rivals += [fit.with_strength(strength) for strength in STRENGTHS]
        judged = [self._judged(candidate.kind, rival, candidate.start) for rival in rivals]
        return least_loss([*judged, candidate])

    def complete(self, candidate: HmmCandidate, sample: Episodes, held_out: Episodes) -> SymbolFit:
        """Put the held-out episodes back."""
        if self._is_small:
            return run_em(candidate.fit, as_stream(sample, self._codes.end), FEWEST_PASSES)
        known = self._sketch.totals[0] if self._sketch else self._events
        return absorb(candidate.fit, as_stream(held_out, self._codes.end), known)

    def _ladders(self, states: int | None) -> dict[str, list[Topology]]:
        sizes = self._effort.ladders
        if states is not None:
            sizes = {"hmm": (states,), "automaton": (states,)}
        elif not self._tuning.scored:  # nothing can choose, so take one that is safely small
            sizes = {"automaton": (int(np.clip(self._events // 50, 2, 16)),)}
        ladders: dict[str, list[Topology]] = {}
        for kind, ladder in sizes.items():
            first, *rest = (topology_of(kind, size, self._unigram, self._events) for size in ladder)
            rest = [topology for topology in rest if self._is_affordable(topology)]
            if not ladders or self._is_affordable(first):
                ladders[kind] = [first, *{topology.states: topology for topology in rest}.values()]
        return ladders

    def _is_affordable(self, topology: Topology) -> bool:
        has_data = topology.states * EVENTS_PER_STATE <= self._events
        return has_data and topology.parameters <= MOST_PARAMETERS

    def _converges_early(self, topology: Topology) -> bool:
        """Clones start well apart, so on many events they need neither a wide beam nor long."""
        return topology.is_cloned and self._events > LARGE_STREAM

    def _try(self, kind: str, topology: Topology, start: int = 0) -> HmmCandidate:
        rng = np.random.default_rng([self._seed, topology.states, len(topology.target), start])
        counts = self._seeder.counts(topology, self._events, rng)
        fit = SymbolFit.of(SymbolHmm(topology, self._unigram), counts, STRENGTH)
        passes = self._budget // self._events
        # Clones start well apart, and on few events EM alone overfits them less.
        if topology.is_cloned and passes >= self._effort.passes // 2:
            return self._judged(kind, run_em(fit, self._stream, passes * 2 // 3), start)
        fit = self._ascend(fit, self._budget, self._batch(topology), FIRST_RATE)
        return self._judged(kind, run_em(fit, self._stream, 2) if self._is_small else fit, start)

    def _ascend(
        self, fit: SymbolFit, events: int, batch: int, rate: float, sketch: Ngrams | None = None
    ) -> SymbolFit:
        beam = NARROW_BEAM if self._converges_early(fit.topology) else BEAM
        occupancy = fit.counts.emit.sum(axis=0)
        substrings = SubstringReader(sketch, fit.topology, occupancy) if sketch else None
        schedule = Schedule(max(events // batch, 1), batch, rate, beam=beam)
        return ascend(fit, self._stream, schedule, substrings)

    def _batch(self, topology: Topology) -> int:
        """Large enough that counting takes longer than stepping, and yet many steps."""
        batch = min(topology.parameters // PARAMETERS_PER_EVENT, self._budget // FIRST_STEPS)
        return min(max(batch, SMALLEST_BATCH), self._events // 8 + 16)  # eight or so in a pass

    def _judged(self, kind: str, fit: SymbolFit, start: int) -> HmmCandidate:
        tuning = self._tuning
        chances = chances_of(fit.refined(), tuning)
        owners = np.repeat(np.arange(len(tuning)), tuning.lengths + tuning.ended)
        losses = Losses.by_owner(-np.log(np.maximum(chances, 1e-300)), owners)
        return HmmCandidate(kind, fit, chances, losses, start)


def _is_promising(tried: list[HmmCandidate], larger: Topology, leader: HmmCandidate) -> bool:
    """Whether the next size would lead, if the loss went on falling with the log of the states."""
    if len(tried) < 3:
        return not is_better(tried[0].losses, tried[-1].losses, cost=PLATEAU)
    before, last = tried[-2:]
    if not is_better(last.losses, before.losses):
        return False
    sizes = np.log([before.fit.topology.states, last.fit.topology.states, larger.states])
    hope = last.loss - (before.loss - last.loss) * (sizes[2] - sizes[1]) / (sizes[1] - sizes[0])
    return bool(hope < leader.loss)
