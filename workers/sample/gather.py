"""Joining the units' samples into the solver's: the episodes or rows with the lowest hashes."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from spectrail.data.sources.files import natural_key
from spectrail.solver.core.episodes import Episodes, offsets_of
from spectrail.storage.groups import Group, Ref
from spectrail.workers.episodes.pieces import Pieces, new_id
from spectrail.workers.sample.keep import ALL_HASHES, sample_hash
from spectrail.workers.sample.stretches import LongIds, Sampled, as_episodes, long_stretches
from spectrail.workers.spill import runs
from spectrail.workers.spill.probe import UnitRanges
from spectrail.workers.spill.runs import HIGHEST, LOWEST, Run
from spectrail.workers.task.job import Job
from spectrail.workers.task.receipts import Receipt

MARGIN = 1.2  # units keep this much more than their share
LEAST_RATE = 1 / 256  # so that a log which later shrinks still has a sample, at 0.4% of its size
FEW_IDS = 30_000  # with more, even the least rate samples a hundred of them
SPARE_WEIGHT = 1_000_000  # gathered beyond twice the sample, before the highest hashes are dropped
_READERS = 8  # threads, which hide the latency of an object store

Read = TypeVar("Read")


class Gathered(NamedTuple):
    """A unit, or the merged samples of several."""

    ref: Ref
    below: int  # it has every piece or row whose hash is lower


@dataclass(frozen=True)
class SamplePlan:
    refs: list[Ref]  # of the units
    spilled: UnitRanges
    below: int  # every unit kept the hashes under this
    events: int
    long_events: int
    spilled_events: int
    fresh: frozenset[str]  # the files that the last model has not seen
    with_new_items: list[Ref]
    uncut: bool = False  # running episodes keep the steps that are too late to learn from
    gathered: Sequence[Gathered] = ()  # fewer groups that together have all the units' samples

    @classmethod
    def of(cls, units: Sequence[Receipt], fresh: frozenset[str]) -> "SamplePlan":
        return cls(
            [unit.ref for unit in units],
            UnitRanges.of([unit for unit in units if unit.spilled]),
            min(unit.sample_below for unit in units),
            sum(unit.events for unit in units),
            sum(unit.long_events for unit in units),
            sum(unit.spilled for unit in units),
            fresh,
            [unit.ref for unit in units if unit.has_new_items],
        )

    def below_for(self, size: int) -> int:
        return min(self.below, int(ALL_HASHES * min(MARGIN * size / self.events, 1)))

    def sources(self, below: int) -> list[Ref]:
        """The fewest groups that have all of the hashes under `below`."""
        if self.gathered and all(each.below >= below for each in self.gathered):
            return [each.ref for each in self.gathered]
        return self.refs


def sample_rate(size: int, events: int) -> float:
    return min(max(MARGIN * size / max(events, 1), LEAST_RATE), 1.0)


def gather_episodes(plan: SamplePlan, job: Job, size: int) -> tuple[Episodes, np.ndarray]:
    below = plan.below_for(size)
    is_spilled = size < plan.events < 2 * plan.spilled_events
    few = _long_among_few(plan, job) if is_spilled else {}
    long_events = sum(few.values()) or plan.long_events
    long_size = min(size * long_events // plan.events, long_events)
    short_size = size - long_size
    short, long = _short_pieces(plan, job, short_size, below, few)
    while below < plan.below and len(short.pieces.symbols) < short_size // 2:  # a few large ids
        below = min(8 * below + 1, plan.below)
        short, long = _short_pieces(plan, job, short_size, below, few)
    parts = [short, *long_stretches(long, long_size, plan.spilled, plan.fresh, job)]
    episodes, fresh = as_episodes(parts, job, plan.uncut)
    order = np.argsort(episodes.keys, kind="stable")
    order = order[offsets_of(episodes.lengths[order])[:-1] < MARGIN * size]
    return Episodes.take(episodes, order), fresh[order]


def read_groups(refs: Sequence[Ref], job: Job, read: Callable[[Group], Read]) -> Iterator[Read]:
    """In order, but several at a time, which hides an object store's latency."""
    with ThreadPoolExecutor(_READERS) as pool:
        for first in range(0, len(refs), 4 * _READERS):
            yield from pool.map(lambda ref: read(job.open(ref)), refs[first : first + 4 * _READERS])


def read_pieces(group: Group, below: int) -> tuple[Group, list[tuple[Run, Pieces]]]:
    """The group, and what each of its sample's runs has under `below`."""
    return group, [(run, run.pieces((0, below - 1))) for run in Run.all_of(group, "sample")]


def _long_among_few(plan: SamplePlan, job: Job) -> LongIds:
    """The long ids of a log with few ids, such as devices. No one unit need show them as long."""
    events: Counter[tuple[int, int]] = Counter()
    for spills in read_groups(plan.spilled.refs, job, lambda group: Run.all_of(group, "spill")):
        for run in spills:
            key = run.keys((LOWEST, HIGHEST))[1]
            check, _, offsets = run.columns(0, len(key))
            first = np.flatnonzero(new_id(key, check))
            if max(len(first), len(events)) > FEW_IDS:
                return {}
            ids = zip(key[first].tolist(), check[first].tolist(), strict=True)
            lengths = np.diff(np.append(offsets[first], offsets[-1])).tolist()
            events.update(dict(zip(ids, lengths, strict=True)))
    return {identity: count for identity, count in events.items() if count > runs.LONG_PIECE}


def _short_pieces(
    plan: SamplePlan, job: Job, size: int, below: int, few: LongIds
) -> tuple[Sampled, LongIds]:
    """Whole ids with low hashes, and the events of each id that is too long for that."""
    nothing = Pieces.single(np.zeros(0, np.int32), np.zeros(0, np.int64)).between(0, 0)
    parts, weight = [nothing], 0
    places: list[tuple] = []  # sorts each source among all
    long: LongIds = {}
    unwanted = _hashes(few)

    def read(group: Group) -> tuple[Group, list[tuple[Run, Pieces]]]:
        return read_pieces(group, below)

    for group, sampled in read_groups(plan.sources(below), job, read):
        for key, check, events in group.meta["long"]:
            long[key, check] = long.get((key, check), 0) + events
        for run, ahead in sampled:
            # The threshold may have fallen since these were read.
            pieces = ahead.between(0, int(ahead.key.searchsorted(below)))
            if len(pieces := pieces.take(~np.isin(pieces.key, unwanted)) if few else pieces):
                order = pieces.order if run.has_order else np.zeros(len(pieces.symbols), np.int64)
                parts.append(replace(pieces, source=pieces.source + len(places), order=order))
                weight += pieces.weight
                sources = range(run.facts.sources[-1] + 1)
                places += [(natural_key(run.file_of(s)), run.place_of(s)) for s in sources]
        if weight > 2 * size + SPARE_WEIGHT:
            parts = [_lowest(Pieces.concatenate(parts).by_id(), size)]
            below, weight = int(parts[0].key[-1]) + 1, 0
    pieces = Pieces.concatenate(parts)
    if long := long | few:
        pieces = pieces.take(~np.isin(pieces.key, _hashes(long)))
    by_rank = sorted(range(len(places)), key=places.__getitem__)
    ranks = np.argsort(by_rank).astype(np.int32)
    pieces = _lowest(replace(pieces, source=ranks[pieces.source]).by_id(), size)
    is_fresh = np.array([places[number][0][1] in plan.fresh for number in by_rank], bool)
    return Sampled.of_ids(pieces, is_fresh[pieces.source]), long


def _hashes(ids: LongIds) -> np.ndarray:
    key, check = np.array(list(ids), np.int64).reshape(-1, 2).T
    return sample_hash(key, check)


def _lowest(pieces: Pieces, size: int) -> Pieces:
    """The first ids of sorted pieces, through the one that brings them to `size` events."""
    if len(pieces.symbols) <= size:
        return pieces
    last = pieces.key[max(int(pieces.offsets.searchsorted(size)) - 1, 0)]
    return pieces.between(0, int(pieces.key.searchsorted(last, "right")))
