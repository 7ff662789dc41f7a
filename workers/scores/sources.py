"""What one scoring task reads: rows straight from the log, or a range of ids from a spill.

Also the log's latest time, until which `score` takes its episodes to have been silent.
"""

import math
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from spectrail.data.values.layout import Layout
from spectrail.errors import DamagedError, InputError, SpectrailError
from spectrail.records import to_stored
from spectrail.solver.core.columns import times_of
from spectrail.solver.core.episodes import Episodes
from spectrail.storage.groups import GroupWriter
from spectrail.workers.episodes.columns import Texts
from spectrail.workers.episodes.pieces import Pieces
from spectrail.workers.episodes.read import read_pieces
from spectrail.workers.episodes.rule import EpisodeRule
from spectrail.workers.scores.totals import Totals
from spectrail.workers.spill.locate import Located, Sources, locate
from spectrail.workers.spill.merge import merged
from spectrail.workers.spill.probe import UnitRanges
from spectrail.workers.spill.ranges import smaller_ranges
from spectrail.workers.spill.runs import KeyRange
from spectrail.workers.spill.write import RunWriter
from spectrail.workers.task.job import Place
from spectrail.workers.task.receipts import Receipt, SpanCounts
from spectrail.workers.task.spans import Span

PROBE = "probe"  # written by the client, so that a worker can tell that it sees the same folder
# Just over a scoring task's share of the log, so that most are read at once. An id with more is
# merged in windows.
EVENTS_AT_A_TIME = 1_300_000

CLOCK_DRIFT = 86_400.0  # seconds; a time further in the future than this is a wrong clock's


@dataclass(frozen=True)
class Logged:
    spans: Sequence[Span]
    file_numbers: Sequence[int]  # each span's file, by its place in natural order
    log_end = None  # --idle always sorts the log first

    def pieces(self, rule: EpisodeRule, totals: Totals) -> Iterator[Pieces]:
        counts = list(map(SpanCounts.of, self.spans))
        yield from read_pieces(self.spans, counts, rule, self.file_numbers)
        totals.nulls += sum(count.nulls for count in counts)
        totals.counts += counts


@dataclass(frozen=True)
class Spilled:
    keys: KeyRange
    units: UnitRanges
    scratch: Place
    log_end: int | None  # the greatest order key

    def pieces(self, rule: EpisodeRule, totals: Totals) -> Iterator[Pieces]:
        """Each id's events, together and in order."""
        try:
            if not (runs := self.units.runs(self.scratch, self.keys, "spill")):
                return
            sources, loads = Sources(runs), [(run, run.facts.pieces) for run in runs]
            most = EVENTS_AT_A_TIME // sources.event_weight
            for part in smaller_ranges(self.keys, loads, most // 2):
                found = [locate(sources, number, part, None) for number in range(len(runs))]
                for ids in Located.sorted_from(found).in_portions(most):
                    if ids.length.sum() > most:
                        yield from merged(ids, sources)
                    else:
                        yield ids.load(sources).joined().in_order()
        except DamagedError:
            raise SpectrailError(
                f"Working files under {self.scratch.store} have vanished. Run the command again."
            ) from None


def spill_unit(source: Logged, rule: EpisodeRule, scratch: Place) -> tuple[Receipt, Totals]:
    if scratch.objects.get(PROBE) is None:
        raise InputError(
            f"A worker cannot see {scratch.store}. Give --scratch a folder or an object-store URL "
            "that every worker can write to."
        )
    writer = GroupWriter(scratch.objects, secrets.token_hex(6), durable=False)
    runs, totals = RunWriter(writer), Totals()
    for pieces in source.pieces(rule, totals):
        totals.text_ids += isinstance(pieces.events.get("id"), Texts)
        runs.spill(pieces)
    runs.flush()
    spans = [to_stored(SpanCounts.of(span)) for span in source.spans]
    ref = writer.finish({"runs": runs.runs, "spans": spans})
    return Receipt(ref, [], 0, 0, **runs.summary()), totals


@dataclass(frozen=True)
class Clock:
    latest: float = -math.inf
    earliest: float = math.inf  # at which an episode begins
    at_earliest: int = 0  # episodes
    episodes: int = 0
    latest_of_all: float = -math.inf  # for a log that lies wholly in the future

    @classmethod
    def of(cls, episodes: Episodes, layout: Layout) -> "Clock":
        times = times_of(episodes)
        firsts = times[episodes.offsets[:-1][episodes.started & (episodes.lengths > 0)]]
        earliest = float(np.nanmin(np.append(firsts, math.inf)))
        latest = float(times[is_credible(times, layout)].max(initial=-math.inf))
        of_all = float(np.nanmax(np.append(times, -math.inf)))
        return cls(latest, earliest, int((firsts == earliest).sum()), len(firsts), of_all)

    @classmethod
    def joined(cls, clocks: Iterable["Clock"]) -> "Clock":
        parts = [cls(), *clocks]
        earliest = min(each.earliest for each in parts)
        at_earliest = sum(each.at_earliest for each in parts if each.earliest == earliest)
        latest = max(each.latest for each in parts)
        of_all = max(each.latest_of_all for each in parts)
        return cls(latest, earliest, at_earliest, sum(each.episodes for each in parts), of_all)

    def now(self, layout: Layout) -> float:
        """NaN if most episodes begin at one number, for then each has a clock of its own."""
        is_shared = layout.time_kind == "time" or 2 * self.at_earliest <= self.episodes
        latest = self.latest if math.isfinite(self.latest) else self.latest_of_all
        return latest if is_shared and math.isfinite(latest) else math.nan


def is_credible(times: np.ndarray, layout: Layout) -> np.ndarray:
    return times <= (time.time() + CLOCK_DRIFT if layout.time_kind == "time" else math.inf)
