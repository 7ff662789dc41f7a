"""Scoring whole episodes: the chance of what happened at every position.

It gives what stepping through `Predictor.next` would, without whole distributions. Episodes that
are the same are scored once, and those that begin alike share the work of that beginning.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from spectrail.solver.core.columns import TIME, times_of
from spectrail.solver.core.episodes import Episodes, spread
from spectrail.solver.predict.members.member import (
    Query,
    Walk,
    given_actions,
    outcome_query,
)
from spectrail.solver.predict.predictor import Predictor, surprisal_of
from spectrail.solver.predict.prefixes import alike_together, first_alike, shared_beginnings
from spectrail.solver.predict.summary import NOW
from spectrail.solver.predict.symbols import Chances
from spectrail.solver.statistics.fields.schema import FIELD
from spectrail.solver.statistics.time_bins import TimeBins

POSITIONS_AT_ONCE = 4_096  # their features and chances stay in the second-level cache
USUAL_RARITY = 2.0  # nats of a gap's two-sided tail that add nothing to a step's nonconformity
_NONE = np.zeros(0, np.int64)

OnStates = Callable[[np.ndarray, np.ndarray], None]


class Steps(NamedTuple):
    """A value for each position; zero at an end that was not seen."""

    surprisal: np.ndarray  # nats of the symbol, given its action
    nonconformity: np.ndarray  # nats that the anomaly score ranks, as in conformal prediction
    log_density: np.ndarray  # of the gap; NaN where there is none


class FieldSteps(NamedTuple):
    """The same of the fields, if there are any. They count in `Steps.nonconformity` too."""

    surprisal: np.ndarray  # nats of them all, given the symbol and the gap
    worst: np.ndarray  # the strangest one's number
    is_to_blame: np.ndarray  # bool: it is stranger than the symbol and the gap
    totals: np.ndarray  # (fields,): the nats of each, over all the positions


@dataclass(frozen=True)
class Scan:
    distinct: Steps  # of the episodes that are not the same as another
    starts: np.ndarray  # (distinct + 1,): where each one's positions begin
    rows: np.ndarray  # (episodes,): which of them each episode is
    fields: FieldSteps | None = None  # with these, every episode is distinct

    @property
    def whole_surprisal(self) -> np.ndarray:
        """Of each symbol and its fields together."""
        return self.surprisal + (self.fields.surprisal[self._positions] if self.fields else 0)

    @property
    def worst_fields(self) -> np.ndarray:
        assert self.fields
        return self.fields.worst[self._positions]

    @property
    def surprisal(self) -> np.ndarray:
        return self.distinct.surprisal[self._positions]

    @property
    def nonconformity(self) -> np.ndarray:
        return self.distinct.nonconformity[self._positions]

    @property
    def log_density(self) -> np.ndarray:
        return self.distinct.log_density[self._positions]

    @cached_property
    def _positions(self) -> np.ndarray:
        return spread(self.starts[self.rows], np.diff(self.starts)[self.rows])


def scan(
    predictor: Predictor,
    episodes: Episodes,
    carry: np.ndarray | None = None,
    on_states: OnStates | None = None,
    shown: bool = False,
    apart: np.ndarray = _NONE,
) -> Scan:
    """Filter episodes, from their starts or from the rows of `carry`.

    States are large, so the last ones of the distinct episodes go to `on_states` as they come,
    with those episodes' numbers. `shown` is as for `Predictor.advance`. The episodes numbered in
    `apart` count as unlike any other.
    """
    episodes = with_covariates_only(predictor, episodes)
    order = firsts = np.arange(len(episodes))
    if carry is None and len(episodes) > 1:
        order = alike_together(episodes, predictor.codes.n_symbols)
        firsts = firsts if episodes.events else first_alike(episodes, order, apart)
        order = order[firsts[order] == order]
    places = np.empty_like(firsts)
    places[order] = np.arange(len(order))
    distinct = episodes.take(order)
    starts = distinct.position_offsets
    steps = Steps(*np.full((3, starts[-1]), np.nan))
    fields = None
    if predictor.fields and any(name.startswith(FIELD) for name in episodes.events):
        empty = (np.zeros(starts[-1], kind) for kind in (float, np.int64, bool))
        fields = FieldSteps._make([*empty, np.zeros(len(predictor.fields.schema.fields))])
    for rows, part in distinct.parts(POSITIONS_AT_ONCE):
        states = predictor.starts(part, None if carry is None else carry[order[rows]])
        into = Steps(*(each[starts[rows.start] : starts[rows.stop]] for each in steps))
        lifted = _lifted_surprisal(predictor, part, states) if predictor.lifts else None
        reading = Reading.of(
            predictor, part, states, carry is None, shown, bool(on_states or fields)
        )
        _score(reading, into)
        if lifted is not None:
            into.nonconformity[:] = np.maximum(into.nonconformity - (into.surprisal - lifted), 0)
            into.surprisal[:] = lifted
        if fields:
            _score_fields(reading, into, fields, starts[rows.start])
        if on_states:
            on_states(states, order[rows])
    return Scan(steps, starts, places[firsts], fields)


def with_covariates_only(predictor: Predictor, episodes: Episodes) -> Episodes:
    """Without the columns that the predictor does not read."""
    wanted = (TIME, "attribute", FIELD) if predictor.summary else ()
    events = {name: each for name, each in episodes.events.items() if name.startswith(wanted)}
    symbols = np.require(episodes.symbols, np.int32, ["C", "W"])
    return Episodes(
        symbols, episodes.offsets, episodes.started, episodes.ended, episodes.keys, events
    )


@dataclass(frozen=True)
class Reading:
    """What the symbol model and the summary make of some episodes, before any head is applied.

    The symbol model has a row for each distinct position, and so has the summary if there is
    nothing but symbols. Otherwise `Reading` has a row for every position.
    """

    predictor: Predictor
    episodes: Episodes
    rows: np.ndarray  # (positions,): each one's row
    query: Query  # with a row for each of those
    chances: Chances
    summaries: np.ndarray | None
    features: np.ndarray  # of those, if there are any
    masses: np.ndarray | None  # the symbol model's chance of each class and of the end

    @classmethod
    def of(
        cls,
        predictor: Predictor,
        episodes: Episodes,
        states: np.ndarray,
        shares: bool = False,
        shown: bool = False,
        moves_all: bool = False,
        for_heads: bool = False,
    ) -> "Reading":
        """Moves the states. `shares` says that episodes that begin alike have the same first state.

        The summary stands still unless a head needs it, or `moves_all`. `for_heads` gives all that
        any head could need, for those that are yet to be fitted.
        """
        summary, adjustment = predictor.summary, predictor.adjustment
        rows = kept = np.arange(len(episodes.symbols) + len(episodes))
        shared = None
        if shares:
            shared, rows = shared_beginnings(episodes)
            kept = np.flatnonzero(np.diff(np.maximum.accumulate(rows), prepend=-1))
        query, is_timed = outcome_query(episodes, predictor.codes, kept), TIME in episodes.events
        if for_heads or adjustment or (is_timed and predictor.durations_see_masses):
            query = predictor.naming._replace(asked=query.asked, widths=query.widths)
        if for_heads or (adjustment and adjustment.splits_repeats):
            before = predictor.symbols.last_codes(states)
            last = predictor.repeatable(np.insert(episodes.symbols, episodes.offsets[:-1], before))
            last = np.where(last < 0, predictor.codes.other, last)[kept]
            query = query.asking([query.asked, last], [*query.widths, 1])
        chances = predictor.symbols.scan(Walk.along(episodes, states, shared=shared), query, shown)
        summaries = None
        if summary and (for_heads or moves_all or adjustment or is_timed):
            own = predictor.summaries(states).copy()
            summaries = summary.along(episodes, own)
            predictor.summaries(states)[:] = own
        if episodes.events or for_heads:
            asked, named, judges = chances
            chances = Chances(asked[rows], named[rows], [each[rows] for each in judges])
            query, rows = query._replace(asked=query.asked[rows]), np.arange(len(rows))
        elif summaries is not None:
            summaries = summaries[kept] if adjustment else None
        features, masses = np.zeros((0, 0), np.float32), None
        if summary and summaries is not None:
            features = summary.features(summaries)
            masses = summary.masses(query, chances.named) if len(query.named) else None
        return cls(predictor, episodes, rows, query, chances, summaries, features, masses)

    def options(self, splits_repeats: bool) -> tuple[np.ndarray, np.ndarray]:
        """The masses that an adjustment's outputs scale, and the output of what happened."""
        assert self.masses is not None
        classes, outcomes = self.predictor.classes, self.query.asked[:, 0]
        if not splits_repeats:
            return self.masses, classes[outcomes]
        last, rows = self.query.asked[:, -1], np.arange(len(outcomes))
        is_known = last != self.predictor.codes.other
        masses = np.column_stack([self.masses, self.chances.asked[:, -1] * is_known]).astype("f4")
        masses[rows, classes[last]] = np.maximum(masses[rows, classes[last]] - masses[:, -1], 0)
        is_repeat = is_known & (outcomes == last)
        return masses, np.where(is_repeat, masses.shape[1] - 1, classes[outcomes])

    def adjusted(self, features: np.ndarray) -> np.ndarray:
        """The chance of each row's outcome under the adjustment, given its action."""
        summary, adjustment, codes = (
            self.predictor.summary,
            self.predictor.adjustment,
            self.predictor.codes,
        )
        assert summary and adjustment
        masses, came = self.options(adjustment.splits_repeats)
        factors, asked = adjustment.factors(features), self.chances.asked.copy()
        total = np.einsum("rk,rk->r", masses, factors).astype(float)
        asked[:, 0] *= factors[np.arange(len(came)), came]
        if codes.has_actions:
            rest = summary.n_classes - 1
            is_in_block = summary.named // codes.stride == self.query.asked[:, 1:2] // codes.stride
            moved = masses[:, :rest] * (factors[:, :rest] - factors[:, rest, None]) * is_in_block
            asked[:, 1] = np.maximum(
                asked[:, 1] * factors[:, rest] + moved.sum(axis=1), asked[:, 0]
            )
            asked[:, 2] *= factors[:, rest + 1]
        return given_actions(asked / total[:, None], self.query, codes)

    def gaps(self) -> np.ndarray:
        """The time before each position's event; NaN where that is not known."""
        assert self.summaries is not None
        times = self.episodes.at_positions(times_of(self.episodes), np.nan)
        return np.maximum(times - self.summaries[:, NOW], 0)


def _score(reading: Reading, into: Steps) -> None:
    predictor, rows, is_scored = reading.predictor, reading.rows, reading.episodes.is_scored

    def nats(chances: np.ndarray) -> np.ndarray:
        return surprisal_of(chances[rows], is_scored)

    def plain_nats(asked: np.ndarray) -> np.ndarray:
        return nats(given_actions(asked, reading.query, predictor.codes))

    judges = reading.chances.judges
    into.nonconformity[:] = sum(map(plain_nats, judges)) / len(judges)
    if not (predictor.adjustment and predictor.summary):
        into.surprisal[:] = plain_nats(reading.chances.asked)
    else:
        into.surprisal[:] = nats(reading.adjusted(reading.features))
        # What times and attributes explain is not odd. What the episode's own past explains may be
        # a fault that repeats, so that part of the adjustment is left out.
        if reading.features[:, predictor.summary.of_symbols :].any():
            masked = reading.features.copy()
            masked[:, predictor.summary.of_symbols :] = 0
            explained = nats(reading.adjusted(masked)) - into.surprisal
            into.nonconformity[:] = np.maximum(into.nonconformity - explained, 0)
    if predictor.gaps and TIME in reading.episodes.events and reading.summaries is not None:
        timed = np.flatnonzero(~np.isnan(gaps := reading.gaps()))
        inputs = predictor.duration_inputs(reading.features, reading.masses)
        for first in range(0, len(timed), POSITIONS_AT_ONCE):
            some = timed[first : first + POSITIONS_AT_ONCE]
            symbols = reading.query.asked[some, 0]
            start = predictor.gap_start(reading.summaries[some], inputs[some], symbols)
            chances = predictor.gaps.chances(start)
            into.log_density[some], rarity = _judged(predictor.gaps.bins, chances, gaps[some])
            into.nonconformity[some] += rarity


def _lifted_surprisal(predictor: Predictor, episodes: Episodes, states: np.ndarray) -> np.ndarray:
    """Lifts have no normaliser but the sum over each position's whole distribution."""
    outcomes = episodes.at_positions(episodes.symbols, predictor.codes.end)[:, None]
    along = predictor.states_along(episodes, states)
    chances = [predictor.next(some).prob(outcomes[at])[:, 0] for at, some in along]
    return surprisal_of(np.concatenate(chances), episodes.is_scored)


def _score_fields(reading: Reading, steps: Steps, into: FieldSteps, first: int) -> None:
    """`steps` are of the reading's positions, which in `into` begin at `first`."""
    model, summary, episodes = reading.predictor.fields, reading.predictor.summary, reading.episodes
    assert model and summary and reading.summaries is not None
    if not len(episodes.symbols):
        return
    at = np.flatnonzero(episodes.at_positions(np.ones(len(episodes.symbols), bool), False))
    found = model.surprise(summary.field_blocks(reading.summaries)[at], episodes)
    into.surprisal[first + at], into.worst[first + at] = found.nats.sum(axis=1), found.worst
    into.is_to_blame[first + at] = found.nonconformity > steps.nonconformity[at]
    into.totals[:] += found.nats.sum(axis=0)
    steps.nonconformity[at] += found.nonconformity


def _judged(bins: TimeBins, chances: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each gap's log density, and the nats by which it is too long or too short."""
    rows, own = np.arange(len(gaps)), bins.of(gaps)
    shorter = chances.cumsum(axis=1)[rows, own]
    longer = chances[:, ::-1].cumsum(axis=1)[rows, -1 - own]
    rarity = -np.log(2 * np.minimum(shorter, longer)) - USUAL_RARITY
    return np.log(chances[rows, own]) - bins.log_widths(gaps), np.maximum(rarity, 0)
