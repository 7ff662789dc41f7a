"""Scoring whole episodes: the base's scan, tilted, with what each gap adds."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from spectrail.solver.core.columns import times_of
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.covariates.memory import NOW
from spectrail.solver.predict.members.member import outcomes_of, scored_positions
from spectrail.solver.predict.old.predictor import TINY
from spectrail.solver.statistics.time_bins import TimeBins

USUAL_RARITY = 2.0  # nats of a gap's two-sided tail that add nothing to a step's oddness
_POSITIONS_AT_ONCE = 16_384


class TimedScan(NamedTuple):
    """A `Scan`, and the log density of the gap at each position: NaN where there is none."""

    surprisal: np.ndarray
    oddness: np.ndarray
    states: np.ndarray | None
    log_density: np.ndarray


def timed_scan(
    predictor: Any,
    episodes: Episodes,
    carry: np.ndarray | None,
    keep_states: bool,
    stride: int | None,
    idle: bool,
) -> TimedScan:
    plain = predictor.base.scan(episodes, predictor.of_base(carry), keep_states, stride, idle)
    surprisal, oddness = np.array(plain.surprisal), np.array(plain.oddness)
    density, starts = np.full(len(oddness), np.nan), episodes.position_offsets
    last = np.empty((len(episodes) * keep_states, len(predictor.lens.blank())))
    for rows, part in _in_parts(episodes):
        at = slice(starts[rows.start], starts[rows.stop])
        first = predictor.first_states(part, None if carry is None else carry[rows])
        memories = predictor.memories_along(part, first[:, predictor.own :])
        _mend(predictor, part, first, memories, stride, surprisal[at], oddness[at], density[at])
        if keep_states:
            last[rows] = memories[part.position_offsets[1:] - 1]
    states = np.hstack([plain.states, last]) if keep_states else None
    return TimedScan(surprisal, oddness, states, density)


def _mend(
    predictor: Any,
    episodes: Episodes,
    first: np.ndarray,
    memories: np.ndarray,
    stride: int | None,
    *results: np.ndarray,
) -> None:
    """Tilt the base's surprisal and oddness in place, and add what the gaps say."""
    surprisal, oddness, density = results
    outcomes, scored = outcomes_of(episodes, predictor.n_symbols), scored_positions(episodes)
    times = np.insert(times_of(episodes), episodes.offsets[1:], np.nan)
    gaps = np.maximum(times - memories[:, NOW], 0)
    timed = np.flatnonzero(~np.isnan(gaps) if predictor.gaps else ())
    outlook = np.zeros((len(memories), predictor.lens.classes + 1), np.float32)
    is_bent = predictor.tilt is not None and predictor.tilt.given(memories).any()
    if is_bent or (len(timed) and predictor.has_outlook):
        for at, chances in predictor.base_along(episodes, first):
            outlook[at] = predictor.outlook(chances)
            if is_bent:
                nats = _surprisal(predictor.tilted(chances, memories[at]), outcomes[at], stride)
                nats *= scored[at]
                oddness[at] = np.maximum(oddness[at] + nats - surprisal[at], 0)
                surprisal[at] = nats
    for start in range(0, len(timed), 4096):
        some = timed[start : start + 4096]
        situation = predictor.situation(memories[some], outlook[some])
        chances = predictor.gap_chances(memories[some], situation, outcomes[some])
        density[some], rarity = _judged(predictor.gaps.bins, chances, gaps[some])
        oddness[some] += rarity


def _judged(bins: TimeBins, chances: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each gap's log density, and the nats by which it is too long or too short."""
    rows, own = np.arange(len(gaps)), bins.of(gaps)
    shorter = chances.cumsum(axis=1)[rows, own]
    longer = chances[:, ::-1].cumsum(axis=1)[rows, -1 - own]
    rarity = -np.log(2 * np.minimum(shorter, longer)) - USUAL_RARITY
    return np.log(chances[rows, own]) - bins.log_widths(gaps), np.maximum(rarity, 0)


def _in_parts(episodes: Episodes) -> Iterator[tuple[slice, Episodes]]:
    parts = episodes.position_offsets[:-1] // _POSITIONS_AT_ONCE
    begins = np.flatnonzero(np.diff(parts, prepend=-1))
    for first, stop in zip(begins, [*begins[1:], len(episodes)], strict=False):
        yield slice(first, stop), episodes.take(np.arange(first, stop))


def _surprisal(chances: np.ndarray, outcomes: np.ndarray, stride: int | None) -> np.ndarray:
    """With a stride, each symbol is scored given its action."""
    rows = np.arange(len(outcomes))
    chance = chances[rows, outcomes]
    if stride:
        blocks = chances[:, :-1].reshape(len(rows), -1, stride).sum(axis=2)
        block = blocks[rows, np.minimum(outcomes // stride, blocks.shape[1] - 1)]
        is_end = outcomes == chances.shape[1] - 1
        chance = np.where(is_end, chance, chance * (1 - chances[:, -1]) / block)
    return -np.log(np.clip(chance, TINY, 1))
