"""Surprisals of single steps, summed up by episode."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from spectrail.solver.core.calibration import BAND_RATIO, Evidence
from spectrail.solver.core.codes import Codes
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.predict.members.member import Distinct, Keeper

if TYPE_CHECKING:
    from spectrail.data.symbols.alphabet import Alphabet
    from spectrail.data.symbols.event_coder import EventCoder
    from spectrail.solver.predict.old.predictor import SequencePredictor


@dataclass(frozen=True)
class StepSums:
    """Sums over each episode's steps, the end included where it was seen."""

    steps: np.ndarray
    surprisal: np.ndarray
    squares: np.ndarray  # of the oddness
    peak: np.ndarray
    worst: np.ndarray  # the first step at the peak; the number of events if that is the end
    scan: Distinct
    running: np.ndarray | None  # which are beginnings; None for a model without ends

    @property
    def evidence(self) -> Evidence:
        return Evidence.of(self.steps, self.squares, self.peak, self.running)

    @property
    def oddness(self) -> np.ndarray:
        """At each position."""
        return self.scan.oddness[self.scan.positions()]

    @property
    def nats(self) -> np.ndarray:
        """The surprisal at each position."""
        return self.scan.surprisal[self.scan.positions()]


def codes_of(coder: "EventCoder", has_end: bool = True) -> Codes:
    return Codes(coder.n_symbols, (coder.n_symbols + 1) // coder.stride, has_end)


def action_stride(coder: "EventCoder") -> int | None:
    return None if coder.actions is None else coder.stride


def novelty(alphabet: "Alphabet") -> float:
    """Nats from "some other symbol" to one particular symbol that was never seen."""
    return math.log(max(alphabet.pooled, 100) / alphabet.new_share)


def naming_cost(alphabet: "Alphabet") -> float:
    """Nats that would say which symbol an "other" was.

    They are taken as equally likely, and as no fewer than the symbols that have a name.
    """
    return math.log(max(alphabet.pooled, alphabet.size, 2))


def shares_beginnings(predictor: "SequencePredictor") -> bool:
    return not predictor.ranks and hasattr(predictor, "scan_distinct")


def tally_episodes(
    predictor: "SequencePredictor",
    coder: "EventCoder",
    episodes: Episodes,
    new_events: np.ndarray,
    carry: np.ndarray | None = None,
    keep: Keeper = None,
    idle: bool = False,
) -> StepSums:
    """Score episodes, of which the events at `new_events` hold symbols never seen.

    With `idle`, the states cover the parts of no weight too, such as the CPSR of a blend.
    """
    stride = action_stride(coder)
    owners = np.searchsorted(episodes.offsets, new_events, side="right") - 1
    if shares_beginnings(predictor):
        scan = predictor.scan_distinct(episodes, carry, keep, stride, idle, owners)
    else:
        whole = predictor.scan(episodes, carry, keep is not None, stride, idle)
        every = episodes.position_offsets, np.arange(len(episodes))
        scan = Distinct(whole.surprisal, whole.oddness.astype(np.float64), *every)
        if keep and whole.states is not None:
            keep(whole.states)
    oddness, starts, rows = scan.oddness, scan.starts[:-1], scan.rows
    new = starts[rows[owners]] + new_events - episodes.offsets[owners]
    oddness[new] += novelty(coder.observations)
    peak = np.maximum.reduceat(oddness, starts)
    at_peak = np.flatnonzero(oddness == np.repeat(peak, np.diff(scan.starts)))
    return StepSums(
        steps=episodes.lengths + episodes.ended,
        surprisal=np.add.reduceat(scan.surprisal, starts, dtype=np.float64)[rows],
        squares=np.add.reduceat(oddness**2, starts)[rows],
        peak=peak[rows],
        worst=(at_peak[np.searchsorted(at_peak, starts)] - starts)[rows],
        scan=scan,
        running=None if predictor.open_ends else episodes.started & ~episodes.ended,
    )


def held_out_episodes(
    predictor: "SequencePredictor", coder: "EventCoder", episodes: Episodes
) -> StepSums:
    """Score sampled episodes. They keep no raw values, so new ones are drawn at their rate."""
    others = np.flatnonzero(coder.unknown(episodes.symbols))
    is_new = np.random.default_rng(0).random(len(others)) < coder.observations.new_share
    return tally_episodes(predictor, coder, episodes, others[is_new])


def beginnings(episodes: Episodes, oddness: np.ndarray) -> Evidence:
    """The episodes as they were while running, each at one length in every band of sizes."""
    lengths, starts = episodes.lengths, episodes.position_offsets[:-1]
    owner = np.repeat(np.arange(len(episodes)), lengths + 1)
    size = np.arange(len(owner)) - starts[owner] + 1
    phase = np.random.default_rng(0).random(len(episodes))[owner]
    before, after = (np.floor(np.log(size + n) / math.log(BAND_RATIO) + phase) for n in (0, 1))
    at = np.flatnonzero((after > before) & (size <= lengths[owner]))
    squares = np.append(0, np.cumsum(oddness**2))
    lift = owner * (np.ptp(oddness) + 1)  # so that the running maximum begins again
    peak = np.maximum.accumulate(oddness + lift) - lift
    return Evidence.of(size[at], squares[at + 1] - squares[starts[owner[at]]], peak[at])
