"""Long episodes in the sample: they come in stretches, so that some of each can be held out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from spectrail.data.values.ids import mixed
from spectrail.solver.core.episodes import Episodes, offsets_of, spread
from spectrail.workers.episodes.columns import carried_on
from spectrail.workers.episodes.ending import to_learn_from
from spectrail.workers.episodes.pieces import Pieces, new_id
from spectrail.workers.episodes.rule import EpisodeRule
from spectrail.workers.episodes.stream import episodes_of
from spectrail.workers.sample.keep import ALL_HASHES, sample_hash
from spectrail.workers.spill.locate import Located, Sources, locate
from spectrail.workers.spill.merge import merged
from spectrail.workers.spill.probe import UnitRanges
from spectrail.workers.spill.runs import HIGHEST, LOWEST
from spectrail.workers.task.job import Job

STRETCH = 1_024  # events
_OVERREAD = 8  # events read for each one kept, at most
_MOST_IDS = 256  # that give stretches; each costs a read of every run
_MOST_READS = 40_000  # of one id in one run

LongIds = dict[tuple[int, int], int]  # events, by key and check


@dataclass(frozen=True)
class Sampled:
    """Pieces that are keyed by hash, and whose events are in order."""

    pieces: Pieces
    started: np.ndarray
    ended: np.ndarray
    fresh: np.ndarray
    fresh_from: np.ndarray  # an order value; an id's sessions that end before it are not fresh

    @classmethod
    def of_ids(cls, pieces: Pieces, is_fresh: np.ndarray) -> "Sampled":
        """Whole ids, from all their pieces, sorted by id. `is_fresh` is said of each piece."""
        order = np.zeros(len(pieces.symbols), np.int64) if pieces.order is None else pieces.order
        owner = np.cumsum(new_id(pieces.key, pieces.check)) - 1
        ids = owner.max(initial=-1) + 1
        fresh, fresh_from = np.bincount(owner[is_fresh], minlength=ids) > 0, np.full(ids, HIGHEST)
        events = spread(pieces.offsets[:-1][is_fresh], pieces.lengths[is_fresh])
        np.minimum.at(fresh_from, owner[is_fresh].repeat(pieces.lengths[is_fresh]), order[events])
        whole, is_whole = replace(pieces, order=order).joined().in_order(), np.ones(ids, bool)
        return cls(whole, is_whole, is_whole, fresh, fresh_from)

    def take(self, chosen: np.ndarray) -> "Sampled":
        marks = self.started, self.ended, self.fresh, self.fresh_from
        return Sampled(self.pieces.take(chosen), *(each[chosen] for each in marks))


def long_stretches(
    long: LongIds, size: int, units: UnitRanges, fresh: frozenset[str], job: Job
) -> Iterator[Sampled]:
    """About `size` events of the ids in `long`, read back from the spill."""
    if not long or not size:
        return
    key, check = np.array(list(long), np.int64).T
    sources = Sources(units.runs(job, (int(key.min()), int(key.max())), "spill"))
    count = min(max(size // STRETCH, 1), _MOST_IDS, max(_MOST_READS // len(sources.runs), 16))
    chosen = np.argsort(sample_hash(key, check))[:count]
    most = max(_OVERREAD * size // len(chosen), size if len(chosen) == len(long) else 0, STRETCH)
    found = []
    for number in chosen:
        keys = int(key[number]), int(key[number])
        parts = [locate(sources, run, keys, None) for run in range(len(sources.runs))]
        located = Located.sorted_from(parts)
        found.append(located[located.check == check[number]])
    read = sum(min(int(located.length.sum()), most) for located in found)
    rate = 1 if size >= sum(long.values()) else min(size / read, 1)
    for located in found:
        yield _stretches_of(located, sources, most, int(rate * ALL_HASHES), fresh)


def _stretches_of(
    located: Located, sources: Sources, most: int, below: int, fresh: frozenset[str]
) -> Sampled:
    if sources.has_event_ids:  # which events count shows only in a pass over them all
        newest, events = located, sum(len(each.symbols) for each in merged(located, sources))
    else:
        newest = _newest(located, sources, most)
        events = int(newest.length.sum())
    count = -(-min(events, most) // STRETCH)
    skipped = -(-events // STRETCH) - count if events < 2 * most or sources.has_event_ids else 0
    numbers = np.arange(skipped, skipped + count)
    hashes = sample_hash(numbers, int(sample_hash(located.key[:1], located.check[:1])[0]))
    numbers, hashes = numbers[hashes < below], hashes[hashes < below]
    starts, stops = numbers * STRETCH, np.minimum((numbers + 1) * STRETCH, events)
    wanted = spread(starts, stops - starts)
    parts, passed = [], 0
    for window in merged(newest, sources):
        here = slice(*wanted.searchsorted([passed, passed + len(window.symbols)]))
        parts.append(window.events_at(wanted[here] - passed))
        passed += len(window.symbols)
        if here.stop == len(wanted):
            break
    zeros, offsets = np.zeros_like(hashes), offsets_of(stops - starts)
    kept = Pieces.concatenate(parts)
    pieces = replace(kept, key=hashes, check=zeros, source=zeros.astype(np.int32), offsets=offsets)
    is_fresh = np.array([sources.files[rank] in fresh for rank in newest.source])
    return Sampled(
        pieces,
        started=(starts == 0) & (len(newest) == len(located)),
        ended=stops == events,
        fresh=stops > events - newest.length[is_fresh].sum(),
        fresh_from=np.full(len(pieces), LOWEST),
    )


def _newest(located: Located, sources: Sources, most: int) -> Located:
    """The last pieces, with at least `most` events, if all the others come wholly before them."""
    first, last = sources.first[located.source], sources.last[located.source]
    order = np.argsort(first)
    is_clean = np.append(True, np.maximum.accumulate(last[order])[:-1] < first[order][1:])
    enough = np.cumsum(located.length[order][::-1])[::-1] >= most
    return located[np.sort(order[np.flatnonzero(is_clean & enough).max(initial=0) :])]


def as_episodes(
    parts: Sequence[Sampled], job: Job, uncut: bool, cuts_long: bool = True
) -> tuple[Episodes, np.ndarray]:
    """The episodes of the pieces, with any that dominates the sample cut up."""
    pieces = Pieces.concatenate([part.pieces for part in parts])
    started, ended, fresh, fresh_from = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("started", "ended", "fresh", "fresh_from")
    )
    whole, keys = episodes_of(pieces, EpisodeRule.of(job)), pieces.key.view(np.uint64)
    episodes = replace(whole, offsets=pieces.offsets, started=started, ended=ended, keys=keys)
    episodes, owner = _cut(episodes, whole.offsets, cuts_are_ends=True)
    episodes, fresh = replace(episodes, ended=episodes.ended & whole.ended), fresh[owner]
    if job.layout.gap is not None and pieces.order is not None and len(pieces.order):
        fresh &= pieces.order[episodes.offsets[1:] - 1] >= fresh_from[owner]
    fresh_from, firsts = fresh_from[owner], episodes.offsets[:-1]
    episodes = to_learn_from(episodes, uncut)
    if not cuts_long:
        return episodes, fresh
    events = len(episodes.symbols)
    step = min(max(events // 200, 64), STRETCH)
    cuts = [
        np.arange(episodes.offsets[number] + step, episodes.offsets[number + 1], step)
        for number in np.flatnonzero(episodes.lengths > max(events // 50, 256))
    ]
    if cuts:
        episodes = replace(episodes, events=carried_on(dict(episodes.events), episodes.offsets))
    offsets = np.sort(np.concatenate([episodes.offsets, *cuts]))
    parts_of, owner = _cut(episodes, offsets, cuts_are_ends=False)
    fresh = fresh[owner]
    if cuts and pieces.order is not None:  # of an episode that grew, only the new parts are fresh
        lasts = firsts[owner] + offsets[1:] - episodes.offsets[owner] - 1
        is_part = parts_of.lengths < episodes.lengths[owner]
        fresh &= ~is_part | (pieces.order[lasts] >= fresh_from[owner])
    return parts_of, fresh


def _cut(
    episodes: Episodes, offsets: np.ndarray, cuts_are_ends: bool
) -> tuple[Episodes, np.ndarray]:
    """The episodes under finer offsets, and which old episode each new one is part of."""
    if len(offsets) == len(episodes.offsets):
        return episodes, np.arange(len(episodes))
    is_old = np.isin(offsets, episodes.offsets)
    owner = np.cumsum(is_old[:-1]) - 1
    keys = episodes.keys[owner].view(np.int64)
    within = offsets[:-1] - episodes.offsets[owner]
    # A first part keeps its key, so it stays on its side of the held-out split as it grows.
    keys = np.where(is_old[:-1], keys, sample_hash(mixed(keys), within)).view(np.uint64)
    started = np.where(is_old[:-1], episodes.started[owner], cuts_are_ends)
    ended = np.where(is_old[1:], episodes.ended[owner], cuts_are_ends)
    return Episodes(episodes.symbols, offsets, started, ended, keys, episodes.events), owner
