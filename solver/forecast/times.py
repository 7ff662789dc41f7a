"""When the next event and the last one come, and what a silence says.

The end of an episode is a gap that never closes. So after a silence s, by Bayes' rule:

    P(o | silent) ∝ P(o) P(gap > s | o)        P(end | silent) ∝ P(end)
"""

from dataclasses import dataclass

import numpy as np

from spectrail.solver.predict.next import REST, Next
from spectrail.solver.predict.predictor import Situation
from spectrail.solver.statistics.time_bins import TimeBins

NEXT_SYMBOLS = 48  # that the time to the next event is averaged over; more change it by under 1%
LEAST_WEIGHT = 1e-5  # of a symbol that is worth the networks' time


@dataclass(frozen=True)
class Durations:
    """For each of some states, a duration that is at least as long as each of its parts.

    The parts count from the last event, and the duration from the end of the silence after it.
    """

    parts: list[tuple[TimeBins, np.ndarray]]  # with (states, bins) chances
    silence: np.ndarray

    def mean(self) -> np.ndarray:
        is_silent = self.silence > 0
        means = [
            np.where(is_silent, bins.mean_excess(chances, self.silence), chances @ bins.middles)
            for bins, chances in self.parts
        ]
        return np.max(means, axis=0)

    def quantile(self, share: float) -> np.ndarray:
        shares = np.full(len(self.silence), share)
        found = [quantiles_after(*part, shares, self.silence) for part in self.parts]
        return np.max(found, axis=0) - self.silence

    def cdf(self, duration: float) -> np.ndarray:
        found = []
        for bins, chances in self.parts:
            passed = _passed(bins, chances, self.silence)
            by_then = bins.at_most(chances, self.silence + duration)
            found.append((by_then - passed) / np.maximum(chances.sum(axis=1) - passed, 1e-300))
        return np.clip(np.min(found, axis=0), 0, 1)


def time_to_next(situation: Situation, silence: np.ndarray) -> Durations:
    """Given that there is a next event: the gaps' distributions, averaged over its symbol."""
    predictor, (codes, weights) = situation.predictor, situation.next.options()
    assert predictor.gaps
    weights = weights / weights.sum(axis=1, keepdims=True)
    if weights.shape[1] > NEXT_SYMBOLS:
        weights = _evenly_drawn(weights, NEXT_SYMBOLS)
    rows, options = np.nonzero(weights > LEAST_WEIGHT)
    symbols = np.where(codes[rows, options] == REST, predictor.codes.other, codes[rows, options])
    each = situation.gap_chances(rows, symbols) * weights[rows, options, None]
    chances = np.add.reduceat(each, rows.searchsorted(np.arange(len(weights))))
    return Durations([(predictor.gaps.bins, chances / chances.sum(axis=1, keepdims=True))], silence)


def time_left(situation: Situation, silence: np.ndarray) -> Durations:
    """Given that there is a next event. It is fitted apart from the gap, but cannot be shorter."""
    assert situation.predictor.time_left
    left = situation.predictor.time_left.bins, situation.time_left_chances()
    return Durations([*time_to_next(situation, silence).parts, left], silence)


def after_silence(situation: Situation, silence: np.ndarray) -> Next:
    """The next outcome, given that none has come for so long. The rarer symbols count as one."""
    predictor, summary = situation.predictor, situation.predictor.summary
    if not len(silent := np.flatnonzero(silence > 0)):
        return situation.next
    assert summary and predictor.gaps
    factors = np.ones((len(silence), summary.n_classes + 1))
    commonest_of_rest = summary.ranked[summary.classes[:-1] == summary.n_classes - 1][:1]
    typical = np.concatenate([summary.named, commonest_of_rest, [predictor.codes.other]])
    rows = silent.repeat(summary.n_classes)
    chances = situation.gap_chances(rows, np.tile(typical[: summary.n_classes], len(silent)))
    longer = predictor.gaps.bins.beyond(chances, silence[rows]).sum(axis=1)
    factors[silent, :-1] = np.maximum(longer, 1e-30).reshape(len(silent), -1)
    return situation.next.scaled(predictor.classes, factors.astype("f4"), np.full(len(silence), -1))


def drawn_gaps(
    situation: Situation,
    rows: np.ndarray,
    symbols: np.ndarray,
    uniforms: np.ndarray,
    silence: float = 0.0,
) -> np.ndarray:
    """The gaps at these quantiles, before these symbols after these of the states."""
    assert situation.predictor.gaps
    bins, chances = situation.predictor.gaps.bins, situation.gap_chances(rows, symbols)
    return quantiles_after(bins, chances, uniforms, np.full(len(rows), silence))


def quantiles_after(
    bins: TimeBins, chances: np.ndarray, shares: np.ndarray, silence: np.ndarray
) -> np.ndarray:
    """Of each row's durations that are longer than its silence."""
    if not silence.any():
        return bins.quantiles(chances, shares)
    left = np.where(silence[:, None] > 0, bins.beyond(chances, silence), chances)
    found = bins.quantiles(left, shares)
    # Only the end of the bin in which the silence ends is left, so its quantiles move up.
    own = bins.of(silence)
    low, high = bins.lows[own], bins.highs[own]
    squeezed = silence + (found - low) * (high - silence) / np.maximum(high - low, 1e-300)
    return np.maximum(np.where((silence > low) & (found <= high), squeezed, found), silence)


def _passed(bins: TimeBins, chances: np.ndarray, silence: np.ndarray) -> np.ndarray:
    """The chance of the durations that the silence rules out."""
    return np.where(silence > 0, bins.at_most(chances, silence), 0)


def _evenly_drawn(weights: np.ndarray, count: int) -> np.ndarray:
    """Rows that sum to one, with their light weights gathered on about `count` evenly drawn."""
    is_light = weights < 1 / count
    passed = np.cumsum(weights * is_light, axis=1)
    draws = np.maximum(np.floor(passed[:, -1:] * count), 1)
    each = np.maximum(passed[:, -1:], 1e-300) / draws
    hits = np.diff(np.floor(passed / each + 0.5), axis=1, prepend=0)
    return np.where(is_light, hits * each, weights)
