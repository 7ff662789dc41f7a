"""The search for refined models: try many topologies briefly, then finish those that are chosen."""

from dataclasses import dataclass

import numpy as np

from spectrail.solver.core.contracts import Mapper
from spectrail.solver.core.effort import MOST_WORK, Effort
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.holdout import first_events, least_gain, mean_loss
from spectrail.solver.fit.hmm.expectation import as_stream
from spectrail.solver.fit.hmm.seed import Seeder
from spectrail.solver.fit.hmm.train import Fit, absorb, climb, is_well_fed, settle
from spectrail.solver.fit.spectral import Spectrum
from spectrail.solver.fit.substrings import Ngrams
from spectrail.solver.predict.members.member import chances_of
from spectrail.solver.predict.members.topology import Topology, topology_of

SEEDING_EVENTS = 1_000_000
MOST_PARAMETERS = 3_000_000
EVENTS_PER_STATE = 16  # no topology is tried with fewer
STRENGTH = 2.0  # of the prior while fitting
STRENGTHS = (0.3, 1.0, 4.0, 10.0)  # tried afterwards
SCOUTING_RATE, FINISHING_RATE = 0.15, 0.08
LARGE_LOG = 2.0  # times the sample; from here the sketch's counts join in


@dataclass(frozen=True, eq=False)
class Scout:
    kind: str
    fit: Fit
    chances: np.ndarray  # of the tuning events
    start: int = 0

    @property
    def name(self) -> str:
        again = f", start {self.start + 1}" if self.start else ""
        return f"refined, {self.kind}, {self.fit.topology.states} states{again}"

    @property
    def work(self) -> float:
        return self.fit.topology.work(self.fit.unigram)

    @property
    def loss(self) -> float:
        return mean_loss(self.chances)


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
        self._n_symbols, self._seed = len(spectrum.unigram) - 2, seed % 2**64
        self._seeder = Seeder(spectrum, first_events(train, SEEDING_EVENTS))
        self._stream = as_stream(train, self._n_symbols)
        self._events = len(self._stream)
        self._sketch = sketch if sketch.totals[0] >= LARGE_LOG * self._events else None
        self._scouting = min(effort.candidate_events, effort.passes * self._events)
        self._is_small = self._scouting >= 4 * self._events  # so whole passes are cheap

    def scout(self, each: Mapper, states: int | None) -> list[Scout]:
        """Climb a ladder of sizes for each kind, a rung at a time, while that pays."""
        ladders = self._ladders(states)
        history: dict[str, list[Scout]] = {kind: [] for kind in ladders}
        while ladders:
            rung = [(kind, ladder.pop(0), 0) for kind, ladder in ladders.items()]
            rung.sort(key=lambda job: -job[1].states)  # the longest first, so that all end together
            for trial in each(lambda job: self._try(*job), rung):
                history[trial.kind].append(trial)
            leaders = [min(tried, key=lambda trial: trial.loss) for tried in history.values()]
            ladders = {
                kind: ladder
                for kind, ladder in ladders.items()
                if ladder and self._is_promising(history[kind], ladder[0], leaders)
            }
        trials = [trial for tried in history.values() for trial in tried]
        best = min(trials, key=lambda trial: trial.loss)
        has_converged = self._scouting == self._effort.passes * self._events
        if has_converged and self._tuning.scored and 2 * best.work <= MOST_WORK:
            starts = range(1, 1 + self._effort.restarts)
            trials += each(lambda start: self._try(best.kind, best.fit.topology, start), starts)
        return trials

    def finish(self, trial: Scout, share: float) -> Scout:
        """Train for longer where the budget cut it short, and tune the prior's strength."""
        fit, effort = trial.fit, self._effort
        work = share * effort.finishing_work / trial.work
        longest = (5 if is_well_fed(fit.topology, self._stream) else 8) * self._scouting
        events = int(min(work, effort.passes * self._events - self._scouting, longest))
        rivals = []
        if events >= self._scouting // 2:
            batch = max(self._batch(fit.topology), min(events // 1000, 16_384))
            fit = climb(fit, self._stream, events, batch, FINISHING_RATE, self._sketch)
            if events >= 4 * self._events and not self._sketch:
                fit = settle(fit, self._stream, 1)
            rivals.append(fit)
        if self._is_small and self._tuning.scored:
            rivals += [fit.with_strength(strength) for strength in STRENGTHS]
        judged = [self._judged(trial.kind, rival, trial.start) for rival in rivals]
        return min([*judged, trial], key=lambda rival: rival.loss)

    def complete(self, trial: Scout, sample: Episodes, held_out: Episodes) -> Fit:
        """Put the held-out episodes back."""
        if self._is_small:
            return settle(trial.fit, as_stream(sample, self._n_symbols), 4)
        known = self._sketch.totals[0] if self._sketch else self._events
        return absorb(trial.fit, as_stream(held_out, self._n_symbols), known)

    def _ladders(self, states: int | None) -> dict[str, list[Topology]]:
        sizes = self._effort.ladders
        if states is not None:
            sizes = {"hmm": (states,), "automaton": (states,)}
        elif not self._tuning.scored:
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

    def _is_promising(self, tried: list[Scout], larger: Topology, leaders: list[Scout]) -> bool:
        if len(tried) < 3:  # small models can all be equally bad
            return len(tried) < 2 or tried[-1].loss < tried[0].loss + 0.002
        gain = tried[-2].loss - tried[-1].loss
        if gain < least_gain(self._tuning.scored):
            return False
        before, now = (trial.fit.topology.states for trial in tried[-2:])
        hope = tried[-1].loss - gain * np.log(larger.states / now) / np.log(now / before)
        return bool(hope < min(leader.loss for leader in leaders))

    def _try(self, kind: str, topology: Topology, start: int) -> Scout:
        rng = np.random.default_rng([self._seed, topology.states, len(topology.target), start])
        counts = self._seeder.counts(topology, self._events, rng)
        fit = Fit.of(topology, self._unigram, counts, STRENGTH)
        passes = self._scouting // self._events
        # Clones start well apart, and on few events EM alone overfits them less.
        if topology.is_cloned and passes >= self._effort.passes // 2:
            return self._judged(kind, settle(fit, self._stream, passes * 2 // 3), start)
        fit = climb(fit, self._stream, self._scouting, self._batch(topology), SCOUTING_RATE)
        return self._judged(kind, settle(fit, self._stream, 2) if self._is_small else fit, start)

    def _batch(self, topology: Topology) -> int:
        """Large enough that counting takes longer than stepping, and yet many steps."""
        batch = np.clip(topology.parameters // 24, 2048, max(2048, self._scouting // 120))
        return int(min(batch, self._events // 8 + 16))

    def _judged(self, kind: str, fit: Fit, start: int) -> Scout:
        return Scout(kind, fit, chances_of(fit.refined(), self._tuning), start)
