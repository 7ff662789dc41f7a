"""Stretches of episodes in; totals, or one row of scores for each episode, out."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from spectrail.data.read.order import order_values
from spectrail.data.values import arrays
from spectrail.data.values.layout import Layout
from spectrail.solver.core.calibration import Evidence
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.predict.old.outcome import values_of
from spectrail.workers.episodes.columns import ROW_BITS, as_arrow
from spectrail.workers.episodes.rule import EpisodeRule
from spectrail.workers.episodes.stream import Stretch, stream
from spectrail.workers.families.sequence import ranking
from spectrail.workers.families.sequence.events import event_rows
from spectrail.workers.families.sequence.reading import rule_for
from spectrail.workers.families.sequence.steps import (
    StepSums,
    action_stride,
    naming_cost,
    shares_beginnings,
    tally_episodes,
)
from spectrail.workers.families.sequence.symbols import Symbols
from spectrail.workers.scores.parts import Asked, Output, column
from spectrail.workers.scores.sources import Logged, Spilled
from spectrail.workers.scores.totals import Totals

logger = logging.getLogger("spectrail")

Columns = dict[str, pa.Array]

_SUMMED = ("events", "unknown_events", "steps", "surprisal", "squares")
_LOOKED_BACK = 8  # events, by any baseline


@dataclass(frozen=True)
class EpisodeWork:
    """A sequence model and the way that it reads a log. Its methods run as tasks."""

    predictor: Any  # a `SequencePredictor`, or one with times or attributes around it
    rule: EpisodeRule
    top: int | None = None  # of `evaluate`

    @classmethod
    def of(cls, asked: Asked) -> "EpisodeWork":
        return cls(asked.predictor, rule_for(asked), asked.top)

    @property
    def layout(self) -> Layout:
        return self.rule.layout

    @property
    def grouping(self) -> EpisodeRule | None:
        return self.rule if self.rule.needs_grouping else None

    def check(self, output: Output) -> None:
        pass

    def counts(self, totals: Totals) -> dict[str, int]:
        if (share := totals.unknown / max(totals.events, 1)) > 0.2:
            logger.warning(
                "The model has no symbol for %.0f%% of the events. Check that this is the right "
                "log and the right --observation.",
                100 * share,
            )
        sizes = {"events": totals.events, "episodes": totals.episodes}
        if self.rule.ending:
            sizes["running"] = totals.episodes - totals.ends
        return sizes | {"unknown_events": totals.unknown}

    def figures(self, totals: Totals) -> dict[str, Any]:
        bits = math.log(2) * max(totals.events + totals.ends, 1)
        naming = totals.unknown * naming_cost(self.rule.coder.observations)
        likelihood = totals.timed / totals.gaps if totals.gaps else None
        timed = {"time_log_likelihood": likelihood} if self.layout.time else {}
        has_ngrams = self.predictor.kneser_ney is not None
        return {
            "bits_per_event": totals.surprisal / bits,
            "pooled_share": totals.unknown / max(totals.events, 1),
            "full_bits_per_event": (totals.surprisal + naming) / bits,
            "baseline_bits_per_event": totals.baseline / bits,
            "kneser_ney_bits_per_event": totals.kneser_ney / bits if has_ngrams else None,
            **timed,
        } | (_ranking_figures(totals) if self.top else {})

    def evaluate(self, source: Logged | Spilled) -> Totals:
        totals = Totals()
        stride, states = action_stride(self.rule.coder), None
        before = np.zeros(0, np.int32)  # the last codes of an episode that goes on
        for stretch in self._stretches(source, totals):
            carry = stretch.carry(self.predictor.start(), states)
            scan = self.predictor.scan(stretch.episodes, carry, stretch.goes_on, stride, idle=False)
            states = scan.states
            totals.surprisal += float(scan.surprisal.sum(dtype=np.float64))
            if self.layout.time:
                joint = scan.log_density - scan.surprisal
                totals.gaps += int(np.count_nonzero(~np.isnan(joint)))
                totals.timed += float(np.nansum(joint))
            episodes = _with_context(stretch.episodes, before)
            simple = self.predictor.baseline_surprisal(episodes, stride=stride)
            totals.baseline += float(simple[len(before) :].sum(dtype=np.float64))
            if self.predictor.kneser_ney:
                nats = self.predictor.kneser_ney_surprisal(episodes, stride=stride)
                totals.kneser_ney += float(nats[len(before) :].sum())
            if self.top:
                self._rank(stretch, carry, self.top, totals)
            still_open = episodes.offsets[-2 if stretch.goes_on else -1]
            before = episodes.symbols[still_open:][-_LOOKED_BACK:]
        return totals

    def scores(
        self, source: Logged | Spilled, output: Output, totals: Totals
    ) -> Iterator[pa.RecordBatch]:
        unfinished = states = None
        times = 2 if output.top or output.states or output.outcomes or self._has_time_left else 6
        if shares_beginnings(self.predictor) and not (output.top or output.states):
            times = 40  # the more episodes are scanned at once, the more of them begin alike
        for stretch in self._stretches(source, totals, 1 if output.events else times):
            carry = stretch.carry(self.predictor.start(), states)
            tally, outlook, states = self._scanned(stretch, carry, output)
            sums = self._sums(stretch, tally, output.text_ids)
            if stretch.resumes:
                sums = pa.concat_batches([_merged(unfinished, sums.slice(0, 1)), sums.slice(1)])
            finished = len(sums) - stretch.goes_on
            unfinished = sums.slice(finished)
            if output.events:
                if len(stretch.episodes.symbols):
                    yield self._events(stretch.episodes, carry, tally, sums, output)
            elif finished:
                alike = None if stretch.resumes else tally.scan.rows[:finished]
                columns = self._columns(sums.slice(0, finished), alike, output)
                yield pa.record_batch(columns | outlook)

    @property
    def _has_time_left(self) -> bool:
        return getattr(self.predictor, "left", None) is not None

    def _scanned(
        self, stretch: Stretch, carry: np.ndarray | None, output: Output
    ) -> tuple[StepSums, Columns, np.ndarray | None]:
        """Also what lies ahead of the finished episodes, and the last one's state if it goes on."""
        episodes, finished = stretch.episodes, len(stretch.episodes) - stretch.goes_on
        looks_ahead = bool(finished and (output.top or output.states or output.outcomes))
        has_time_left = bool(finished and self._has_time_left and not output.events)
        holds_states = stretch.goes_on or has_time_left
        outlooks: list[Columns] = []
        held: list[np.ndarray] = []

        def keep(states: np.ndarray) -> None:
            """States are large, so they are used as they come."""
            if looks_ahead:
                outlooks.append(self._outlook(states, self._symbols, output))
            if holds_states:
                held.append(states)

        asked = self.predictor, self.rule.coder, episodes, np.flatnonzero(episodes.events["new"])
        tally = tally_episodes(
            *asked, carry, keep if looks_ahead or holds_states else None, output.states
        )
        rows = arrays.from_numpy(tally.scan.rows[:finished])
        columns = {
            name: pa.concat_arrays([each[name] for each in outlooks]).take(rows)
            for name in (outlooks[0] if outlooks else ())
        }
        if not holds_states:
            return tally, columns, None
        states = np.concatenate(held)
        if has_time_left:
            columns["time_left"] = self._time_left(states[tally.scan.rows[:finished]], stretch)
        return tally, columns, states[tally.scan.rows[-1:]]

    def _rank(self, stretch: Stretch, carry: np.ndarray | None, top: int, totals: Totals) -> None:
        episodes, coder = stretch.episodes, self.rule.coder
        counts = np.ones(len(episodes.symbols) + 1, bool)
        counts[episodes.offsets[:-1][episodes.started]] = False  # an episode's first event
        events = np.flatnonzero(counts[:-1])
        ranks = ranking.model_ranks(self.predictor, coder, episodes, carry, top)[events]
        before = np.append(np.append(0, stretch.before)[-1], episodes.symbols)[events]
        bigram = self.predictor.baseline
        simple = ranking.bigram_ranks(bigram, coder, before, episodes.symbols[events], top)
        totals.ranked += len(ranks)
        totals.first += int((ranks == 1).sum())
        totals.recalled += int((ranks > 0).sum())
        totals.reciprocal += float((1 / ranks[ranks > 0]).sum())
        totals.baseline_recalled += int((simple > 0).sum())
        totals.baseline_reciprocal += float((1 / simple[simple > 0]).sum())

    def _stretches(
        self, source: Logged | Spilled, totals: Totals, times: int = 1
    ) -> Iterator[Stretch]:
        rule = replace(self.rule, log_end=source.log_end)
        for stretch in stream(source.pieces(rule, totals), rule, times):
            episodes = stretch.episodes
            totals.events += len(episodes.symbols)
            totals.episodes += len(episodes) - stretch.goes_on
            totals.ends += int(np.count_nonzero(episodes.ended))
            totals.unknown += int(self.rule.coder.unknown(episodes.symbols).sum())
            totals.repeats += _repeated_openings(episodes)
            yield stretch

    def _sums(self, stretch: Stretch, tally: StepSums, text_ids: bool) -> pa.RecordBatch:
        """For each episode: its attributes, the sums over its steps, and its worst event."""
        coder, episodes = self.rule.coder, stretch.episodes
        unknown = np.append(0, coder.unknown(episodes.symbols).cumsum())
        sums = {
            "events": episodes.lengths,
            "unknown_events": np.diff(unknown[episodes.offsets]),
            "steps": tally.steps,
            "surprisal": tally.surprisal,
            "squares": tally.squares,
            "peak": tally.peak,
            "worst_step": tally.worst,
        }
        at = arrays.from_numpy(episodes.offsets[:-1] + tally.worst, tally.worst < episodes.lengths)
        worst = {"code": episodes.symbols} | {n: episodes.events[n] for n in self._raw_names}
        columns = {name: as_arrow(values) for name, values in episodes.attributes.items()}
        if text_ids:
            columns["id"] = columns["id"].cast(pa.string())
        columns |= {name: arrays.from_numpy(values) for name, values in sums.items()}
        return pa.record_batch(columns | {name: as_arrow(c).take(at) for name, c in worst.items()})

    @cached_property
    def _symbols(self) -> Symbols:
        return Symbols(self.rule.coder.observations, self.layout.observation)

    @property
    def _raw_names(self) -> list[str]:
        return [f"raw{place}" for place in range(self.rule.coder.observations.width)]

    def _events(
        self,
        episodes: Episodes,
        carry: np.ndarray | None,
        tally: StepSums,
        sums: pa.RecordBatch,
        output: Output,
    ) -> pa.RecordBatch:
        owners = arrays.from_numpy(np.repeat(np.arange(len(episodes)), episodes.lengths))
        keys = self._keys(sums, output) | {"place": sums["place"]}
        earlier = int(column(sums, "events")[0] - episodes.lengths[0])
        model = self.predictor, self.rule.coder, self._symbols
        rows = event_rows(*model, episodes, carry, tally.nats, earlier)
        return pa.record_batch({name: key.take(owners) for name, key in keys.items()} | rows)

    def _keys(self, sums: pa.RecordBatch, output: Output) -> Columns:
        layout, columns = self.layout, {}
        if layout.episode is not None:
            columns["episode"] = sums["id"]
        if layout.order is not None:
            columns["start"] = order_values(column(sums, "order"), layout)
        elif layout.episode is not None:
            columns["start"] = pa.nulls(len(sums), pa.int64())
        if layout.episode is None or self.rule.ids_per_file:
            columns |= output.file_and_row(column(sums, "place"))
        return columns

    def _columns(self, sums: pa.RecordBatch, alike: np.ndarray | None, output: Output) -> Columns:
        columns, stride = self._keys(sums, output), self.rule.coder.stride
        steps = column(sums, "steps")
        worst = np.where(arrays.is_valid(sums["code"]), column(sums, "code") % stride, stride)
        ended = steps > column(sums, "events")
        if self.rule.ending:
            columns["ended"] = arrays.from_numpy(ended)
        running = None if self.predictor.open_ends else ~ended
        evidence = Evidence.of(steps, column(sums, "squares"), column(sums, "peak"), running)
        return columns | {
            "events": sums["events"],
            "unknown_events": sums["unknown_events"],
            "log_prob": arrays.from_numpy(-column(sums, "surprisal")),
            **output.verdict(evidence, alike),
            "worst_step": arrays.from_numpy(column(sums, "worst_step"), steps > 0),
            "worst_symbol": self._symbols.of(worst, [sums[name] for name in self._raw_names]),
            "place": sums["place"],
        }

    def _time_left(self, states: np.ndarray, stretch: Stretch) -> pa.Array:
        """Given that each goes on, unless it is known to have ended."""
        is_over = stretch.episodes.ended[: len(states)] & bool(self.rule.ending)
        means = np.zeros(len(states))
        means[~is_over] = self.predictor.mean_times_left(states[~is_over])
        return arrays.from_numpy(means)

    def _outlook(self, states: np.ndarray, symbols: Symbols, output: Output) -> Columns:
        columns = {}
        if output.top:
            with_end = self.rule.ended and not output.symbols_only
            asked = self.predictor, self.rule.coder, states, output.top, with_end
            codes, chances = ranking.likeliest(*asked)
            columns["next"] = _lists(symbols.of(codes.ravel()), len(codes))
            columns["next_probability"] = _lists(arrays.from_numpy(chances.ravel()), len(codes))
        if output.states:
            vectors = self.predictor.cpsr_state(states)
            vectors = vectors if output.alignment is None else vectors @ output.alignment
            columns["state"] = _lists(arrays.from_numpy(vectors.astype("f4").ravel()), len(vectors))
        if output.outcomes:
            solved = {name: each for name, each in output.outcomes.items() if each is not None}
            values = values_of(self.predictor, list(solved.values()), states)
            columns |= dict.fromkeys(output.outcomes, pa.nulls(len(states), pa.float64()))
            columns |= dict(zip(solved, map(arrays.from_numpy, values), strict=True))
        return columns


def _ranking_figures(totals: Totals) -> dict[str, Any]:
    sums = {
        "recall_at_k": totals.recalled,
        "mrr_at_k": totals.reciprocal,
        "accuracy": totals.first,
        "baseline_recall_at_k": totals.baseline_recalled,
        "baseline_mrr_at_k": totals.baseline_reciprocal,
    }
    shares = {key: value / totals.ranked if totals.ranked else None for key, value in sums.items()}
    return {"ranked_events": totals.ranked, **shares}


def _with_context(episodes: Episodes, before: np.ndarray) -> Episodes:
    """The episodes with the earlier events of the first, which the baselines look back to."""
    offsets = np.append(0, episodes.offsets[1:] + len(before))
    started = np.append(len(before) < _LOOKED_BACK, episodes.started[1:])
    symbols = np.append(before, episodes.symbols)
    return Episodes(symbols, offsets, started, episodes.ended, episodes.keys)


def _merged(earlier: pa.RecordBatch, later: pa.RecordBatch) -> pa.RecordBatch:
    """The sums of two consecutive pieces of one episode."""
    first, second = earlier.to_pylist()[0], later.to_pylist()[0]
    second["worst_step"] += first["events"]
    worse = second if second["peak"] > first["peak"] or not first["steps"] else first
    row = worse | {name: first[name] for name in ("id", "order", "place") if name in first}
    row |= {name: first[name] + second[name] for name in _SUMMED}
    return pa.RecordBatch.from_pylist([row], later.schema)


def _lists(values: pa.Array, rows: int) -> pa.Array:
    offsets = np.arange(rows + 1, dtype=np.int32) * (len(values) // rows)
    return pa.ListArray.from_arrays(arrays.from_numpy(offsets), values)


def _repeated_openings(episodes: Episodes) -> int:
    """Episodes that begin twice, in two files: the mark of ids that start again in each file."""
    if "order" not in episodes.events:
        return 0
    first = episodes.offsets[:-1][episodes.lengths > 1]
    order, file = episodes.events["order"], episodes.events["place"] >> ROW_BITS
    return int(((order[first] == order[first + 1]) & (file[first] != file[first + 1])).sum())
