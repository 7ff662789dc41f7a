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
from spectrail.data.values.names import key
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.predict.predictor import Predictor
from spectrail.solver.predict.scan import POSITIONS_AT_ONCE, OnStates, scan, with_covariates_only
from spectrail.workers.episodes.columns import as_arrow
from spectrail.workers.episodes.rule import EpisodeRule
from spectrail.workers.episodes.stream import Stretch, stream
from spectrail.workers.families.sequence.outcomes import Backtester, Target
from spectrail.workers.families.sequence.outlook import Columns, Outlook
from spectrail.workers.families.sequence.ranking import Ranker, event_rows, ranking_figures
from spectrail.workers.families.sequence.reading import rule_for
from spectrail.workers.families.sequence.steps import (
    StepSums,
    evidence_of,
    naming_cost,
    sum_steps,
)
from spectrail.workers.families.sequence.symbols import Symbols
from spectrail.workers.scores.backtest import Backtest
from spectrail.workers.scores.parts import Asked, Output, column
from spectrail.workers.scores.sources import Clock, Logged, Spilled
from spectrail.workers.scores.totals import Totals

logger = logging.getLogger("spectrail")

_SUMMED = ("events", "unknown_events", "steps", "surprisal", "squares")
_LOOKED_BACK = 8  # events, by any baseline
# Times the usual stretch. The more episodes are scanned at once, the more of them begin alike.
_PLAIN_STRETCH, _WIDE_ROWS_STRETCH = 40, 2


@dataclass
class _LastState:
    """That of an episode which goes on in the next stretch."""

    states: np.ndarray | None = None

    def keeper(self, stretch: Stretch) -> OnStates | None:
        def keep(states: np.ndarray, numbers: np.ndarray) -> None:
            if (is_last := numbers == len(stretch.episodes) - 1).any():
                self.states = states[is_last]

        return keep if stretch.goes_on else None


@dataclass(frozen=True)
class EpisodeWork:
    """A sequence model and the way that it reads a log. Its methods run as tasks."""

    predictor: Predictor
    rule: EpisodeRule
    top: int | None = None  # of `evaluate`
    target: Target | None = None  # likewise

    @classmethod
    def of(cls, asked: Asked) -> "EpisodeWork":
        return cls(asked.predictor, rule_for(asked), asked.top, asked.target)

    @property
    def layout(self) -> Layout:
        return self.rule.layout

    @property
    def grouping(self) -> EpisodeRule | None:
        return self.rule if self.rule.needs_grouping else None

    def check(self, output: Output) -> None:
        pass

    def counts(self, totals: Totals) -> dict[str, int]:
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
            **self._field_figures(totals),
        } | self._asked_figures(totals)

    def evaluate(self, source: Logged | Spilled) -> Totals:
        totals, predictor, last = Totals(), self.predictor, _LastState()
        ranker = Ranker(predictor, self.top) if self.top else None
        backtester = Backtester(self.target) if self.target else None
        before = np.zeros(0, np.int32)  # the last codes of an episode that goes on
        for stretch in self._stretches(source, totals):
            carry = stretch.carry(predictor.start()[0], last.states)
            scanned = scan(
                predictor, stretch.episodes, carry, last.keeper(stretch), apart=stretch.unfinished
            )
            totals.surprisal += float(scanned.surprisal.sum())
            if scanned.fields:
                nats = scanned.fields.totals
                totals.fields = nats if totals.fields is None else totals.fields + nats
            if self.layout.time:
                joint = scanned.log_density - scanned.surprisal
                totals.gaps += int(np.count_nonzero(~np.isnan(joint)))
                totals.timed += float(np.nansum(joint))
            episodes = _with_context(stretch.episodes, before)
            totals.baseline += float(predictor.bigram_surprisal(episodes)[len(before) :].sum())
            if predictor.kneser_ney:
                nats = predictor.kneser_ney_surprisal(episodes)
                totals.kneser_ney += float(nats[len(before) :].sum())
            if ranker:
                ranker.add(stretch, carry, totals)
            if backtester:
                totals.backtest = backtester.add(
                    stretch.episodes, carry, stretch.resumes, stretch.goes_on
                )
            still_open = episodes.offsets[-2 if stretch.goes_on else -1]
            before = episodes.symbols[still_open:][-_LOOKED_BACK:]
        return totals

    def clock(self, source: Logged | Spilled) -> Clock:
        stretches = self._stretches(source, Totals(), _WIDE_ROWS_STRETCH)
        return Clock.joined(Clock.of(each.episodes, self.layout) for each in stretches)

    def scores(
        self, source: Logged | Spilled, output: Output, totals: Totals
    ) -> Iterator[pa.RecordBatch]:
        if output.lists_only:
            yield from self._lists(source, output, totals)
            return
        unfinished, last = None, _LastState()
        covariates = self.layout.time or self.layout.attributes or self.layout.fields
        has_wide_rows = output.top or output.states or covariates
        times = 1 if output.events else _WIDE_ROWS_STRETCH if has_wide_rows else _PLAIN_STRETCH
        for stretch in self._stretches(source, totals, times):
            carry = stretch.carry(self.predictor.start()[0], last.states)
            tally, outlook = self._scanned(stretch, carry, output, last)
            sums = self._sums(stretch, tally, output.text_ids)
            if stretch.resumes:
                sums = pa.concat_batches([_merged(unfinished, sums.slice(0, 1)), sums.slice(1)])
            finished = len(sums) - stretch.goes_on
            unfinished = sums.slice(finished)
            if output.events:
                if len(stretch.episodes.symbols):
                    yield self._events(stretch.episodes, carry, tally, sums, output)
            elif finished:
                rows = tally.scan.rows[:finished]
                columns = self._columns(
                    sums.slice(0, finished), None if stretch.resumes else rows, output
                )
                yield pa.record_batch(columns | outlook.columns(rows))

    def _lists(
        self, source: Logged | Spilled, output: Output, totals: Totals
    ) -> Iterator[pa.RecordBatch]:
        """The rows of `scores` with only what follows from each episode's last state."""
        predictor, unfinished, states = self.predictor, None, None
        for stretch in self._stretches(source, totals, _WIDE_ROWS_STRETCH):
            episodes = with_covariates_only(predictor, stretch.episodes)
            carry = stretch.carry(predictor.start()[0], states)
            outlook = self._outlook(episodes, output)
            for rows, part in episodes.parts(POSITIONS_AT_ONCE):
                states = predictor.last_states(part, None if carry is None else carry[rows])
                outlook.add(states, np.arange(rows.start, rows.stop))
            sizes = pa.record_batch(self._sizes(stretch.episodes, output.text_ids))
            if stretch.resumes:
                sizes = pa.concat_batches([_merged(unfinished, sizes.slice(0, 1)), sizes.slice(1)])
            finished = len(sizes) - stretch.goes_on
            sizes, unfinished = sizes.slice(0, finished), sizes.slice(finished)
            if finished:
                columns = self._keys(sizes, output)
                if self.rule.ending:
                    columns["ended"] = arrays.from_numpy(episodes.ended[:finished])
                columns |= {name: sizes[name] for name in ("events", "unknown_events", "place")}
                yield pa.record_batch(columns | outlook.columns(np.arange(finished)))

    def _field_figures(self, totals: Totals) -> dict[str, Any]:
        """The mean log-likelihood of those that the log has."""
        if totals.fields is None:
            return {}
        means, logged = -totals.fields / max(totals.events, 1), set(map(key, self.layout.fields))
        each = zip(self.rule.coder.fields, means.tolist(), strict=True)
        fields = {name: nats for name, nats in each if key(name) in logged}
        return {"field_log_likelihood": sum(fields.values()), "fields": fields}

    def _asked_figures(self, totals: Totals) -> dict[str, Any]:
        figures: dict[str, Any] = ranking_figures(totals) if self.top else {}
        if self.target:
            figures["outcome"] = (totals.backtest or Backtest()).figures()
        return figures

    def _scanned(
        self, stretch: Stretch, carry: np.ndarray | None, output: Output, last: _LastState
    ) -> tuple[StepSums, Outlook]:
        episodes, keep_last = stretch.episodes, last.keeper(stretch)
        outlook = self._outlook(episodes, output)

        def on_states(states: np.ndarray, numbers: np.ndarray) -> None:
            if outlook.is_wanted:
                outlook.add(states, numbers)
            if keep_last:
                keep_last(states, numbers)

        asked = self.predictor, self.rule.coder, episodes, np.flatnonzero(episodes.events["new"])
        wanted = on_states if outlook.is_wanted or keep_last else None
        return sum_steps(*asked, carry, wanted, output.states, stretch.unfinished), outlook

    def _outlook(self, episodes: Episodes, output: Output) -> Outlook:
        lists_end = self.rule.ended and not output.symbols_only
        is_over = episodes.ended & bool(self.rule.ending)
        return Outlook(self.predictor, self._symbols, output, lists_end, is_over)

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
            yield stretch

    def _sums(self, stretch: Stretch, tally: StepSums, text_ids: bool) -> pa.RecordBatch:
        """For each episode: its attributes, the sums over its steps, and its worst event."""
        episodes = stretch.episodes
        sums = {
            "steps": tally.steps,
            "surprisal": tally.surprisal,
            "squares": tally.squares,
            "peak": tally.peak,
            "worst_step": tally.worst,
            "worst_field": tally.worst_field,
        }
        at = arrays.from_numpy(episodes.offsets[:-1] + tally.worst, tally.worst < episodes.lengths)
        worst = {"code": episodes.symbols} | {n: episodes.events[n] for n in self._raw_names}
        columns = self._sizes(episodes, text_ids)
        columns |= {name: arrays.from_numpy(values) for name, values in sums.items()}
        return pa.record_batch(columns | {name: as_arrow(c).take(at) for name, c in worst.items()})

    def _sizes(self, episodes: Episodes, text_ids: bool) -> Columns:
        """For each episode: its attributes, and how many events it has."""
        unknown = np.append(0, self.rule.coder.unknown(episodes.symbols).cumsum())
        columns = {name: as_arrow(values) for name, values in episodes.attributes.items()}
        if text_ids:
            columns["id"] = columns["id"].cast(pa.string())
        return columns | {
            "events": arrays.from_numpy(episodes.lengths),
            "unknown_events": arrays.from_numpy(np.diff(unknown[episodes.offsets])),
        }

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
        nats = tally.scan.whole_surprisal
        rows = event_rows(
            self.predictor, self._symbols, episodes, carry, nats, earlier, self._raw_names
        )
        if tally.scan.fields:
            is_event = episodes.at_positions(np.ones(len(episodes.symbols), bool), False)
            rows["worst_field"] = self._field_names(tally.scan.worst_fields[is_event])
        if output.target:
            rows["reach"] = arrays.from_numpy(output.target.after_each_event(episodes, carry))
        return pa.record_batch({name: each.take(owners) for name, each in keys.items()} | rows)

    def _field_names(self, numbers: np.ndarray) -> pa.Array:
        """Null for -1."""
        names = arrays.from_texts(list(self.rule.coder.fields))
        return names.take(arrays.from_numpy(numbers, numbers >= 0))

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
        nonconformity = column(sums, "squares"), column(sums, "peak")
        evidence = evidence_of(self.predictor.codes, steps, *nonconformity, ~ended)
        blamed = column(sums, "worst_field")
        return columns | {
            "events": sums["events"],
            "unknown_events": sums["unknown_events"],
            "log_prob": arrays.from_numpy(-column(sums, "surprisal")),
            **output.verdict(evidence, alike),
            "worst_step": arrays.from_numpy(column(sums, "worst_step"), steps > 0),
            "worst_symbol": self._symbols.of(worst, [sums[name] for name in self._raw_names]),
            **({"worst_field": self._field_names(blamed)} if self.layout.fields else {}),
            "place": sums["place"],
        }


def _with_context(episodes: Episodes, before: np.ndarray) -> Episodes:
    """The episodes with the earlier events of the first, which the baselines look back to."""
    offsets = np.append(0, episodes.offsets[1:] + len(before))
    started = np.append(len(before) < _LOOKED_BACK, episodes.started[1:])
    symbols = np.append(before, episodes.symbols)
    return Episodes(symbols, offsets, started, episodes.ended, episodes.keys)


def _merged(earlier: pa.RecordBatch, later: pa.RecordBatch) -> pa.RecordBatch:
    """The sums of two consecutive pieces of one episode."""
    first, second = earlier.to_pylist()[0], later.to_pylist()[0]
    worse = first
    if "peak" in first and (second["peak"] > first["peak"] or not first["steps"]):
        worse = second | {"worst_step": first["events"] + second["worst_step"]}
    row = worse | {name: first[name] for name in ("id", "order", "place") if name in first}
    row |= {name: first[name] + second[name] for name in _SUMMED if name in first}
    return pa.RecordBatch.from_pylist([row], later.schema)
