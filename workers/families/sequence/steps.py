"""Surprisals of single steps, summed up by episode."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spectrail.data.symbols.alphabet import Alphabet
from spectrail.data.symbols.event_coder import EventCoder
from spectrail.solver.core.calibration import BAND_RATIO, Evidence
from spectrail.solver.core.codes import Codes
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.predict.predictor import Predictor
from spectrail.solver.predict.scan import OnStates, Scan, scan

FEWEST_UNSEEN = 100  # symbols that a new one could be, so that it always costs 4.6 nats or more


@dataclass(frozen=True)
class StepSums:
    """Sums over each episode's steps, the end included where it was seen."""

    steps: np.ndarray
    surprisal: np.ndarray  # of the symbols and their fields
    squares: np.ndarray  # of the nonconformity
    peak: np.ndarray
    worst: np.ndarray  # the first step at the peak; the number of events if that is the end
    worst_field: np.ndarray  # the field that makes that step so odd; -1 if none does
    scan: Scan
    evidence: Evidence


def evidence_of(
    codes: Codes, steps: np.ndarray, squares: np.ndarray, peak: np.ndarray, is_running: np.ndarray
) -> Evidence:
    """A model that knows no end has one scale, since all its episodes were beginnings."""
    return Evidence.of(steps, squares, peak, is_running if codes.has_end else None)


def codes_of(coder: EventCoder, has_end: bool = True) -> Codes:
    return Codes(coder.n_symbols, (coder.n_symbols + 1) // coder.stride, has_end)


def novelty(alphabet: Alphabet) -> float:
    """Nats from "some other symbol" to one particular symbol that was never seen."""
    return math.log(max(alphabet.pooled, FEWEST_UNSEEN) / alphabet.new_share)


def naming_cost(alphabet: Alphabet) -> float:
    """Nats that would say which symbol an "other" was.

    They are taken as equally likely, and as no fewer than the symbols that have a name.
    """
    return math.log(max(alphabet.pooled, alphabet.size, 2))


def sum_steps(
    predictor: Predictor,
    coder: EventCoder,
    episodes: Episodes,
    new_events: np.ndarray,
    carry: np.ndarray | None = None,
    on_states: OnStates | None = None,
    shown: bool = False,
    apart: Sequence[int] | np.ndarray = (),
) -> StepSums:
    """`scan` episodes, of which the events at `new_events` hold symbols that were never seen."""
    owners = np.searchsorted(episodes.offsets, new_events, side="right") - 1
    scanned = scan(
        predictor, episodes, carry, on_states, shown, np.union1d(owners, apart).astype(np.int64)
    )
    (surprisal, nonconformity, _), starts, rows = (
        scanned.distinct,
        scanned.starts[:-1],
        scanned.rows,
    )
    new = starts[rows[owners]] + new_events - episodes.offsets[owners]
    nonconformity[new] += novelty(coder.observations)
    peak = np.maximum.reduceat(nonconformity, starts)
    at_peak = np.flatnonzero(nonconformity == np.repeat(peak, np.diff(scanned.starts)))
    steps, squares = (
        episodes.lengths + episodes.ended,
        np.add.reduceat(nonconformity**2, starts)[rows],
    )
    worst, worst_field = at_peak[np.searchsorted(at_peak, starts)], np.full(len(starts), -1)
    if fields := scanned.fields:
        surprisal = surprisal + fields.surprisal
        fields.is_to_blame[new] = False
        worst_field = np.where(fields.is_to_blame[worst], fields.worst[worst], -1)
    return StepSums(
        steps=steps,
        surprisal=np.add.reduceat(surprisal, starts)[rows],
        squares=squares,
        peak=peak[rows],
        worst=(worst - starts)[rows],
        worst_field=worst_field[rows],
        scan=scanned,
        evidence=evidence_of(
            predictor.codes, steps, squares, peak[rows], episodes.started & ~episodes.ended
        ),
    )


def held_out_episodes(predictor: Predictor, coder: EventCoder, episodes: Episodes) -> StepSums:
    """Score sampled episodes. They keep no raw values, so new ones are drawn at their rate."""
    others = np.flatnonzero(coder.unknown(episodes.symbols))
    is_new = np.random.default_rng(0).random(len(others)) < coder.observations.new_share
    return sum_steps(predictor, coder, episodes, others[is_new])


def beginnings(episodes: Episodes, nonconformity: np.ndarray) -> Evidence:
    """The episodes as they were while running, each at one length in every band of sizes."""
    lengths, starts = episodes.lengths, episodes.position_offsets[:-1]
    owner = np.repeat(np.arange(len(episodes)), lengths + 1)
    size = np.arange(len(owner)) - starts[owner] + 1
    phase = np.random.default_rng(0).random(len(episodes))[owner]
    before, after = (np.floor(np.log(size + n) / math.log(BAND_RATIO) + phase) for n in (0, 1))
    at = np.flatnonzero((after > before) & (size <= lengths[owner]))
    squares = np.append(0, np.cumsum(nonconformity**2))
    lift = owner * (np.ptp(nonconformity) + 1)  # so that the running maximum begins again
    peak = np.maximum.accumulate(nonconformity + lift) - lift
    return Evidence.of(size[at], squares[at + 1] - squares[starts[owner[at]]], peak[at])
