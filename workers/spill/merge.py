"""The events of one id that is too large for memory, in order, a window at a time."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from spectrail.data.read.batches import NO_VALUE, UNIQUE
from spectrail.errors import InputError
from spectrail.workers.episodes.pieces import Pieces
from spectrail.workers.spill.locate import Located, Sources
from spectrail.workers.spill.probe import is_among
from spectrail.workers.spill.runs import Run

WINDOW = 1_000_000  # events, which with their columns take some tens of megabytes
MOST_EVENT_IDS = 20_000_000  # of one id, under --unique; each takes 8 bytes

Mark = tuple[int, ...]  # an event's sort keys, and the rank of its source


class _Cursor:
    """Reads one piece, which is in order already."""

    def __init__(self, run: Run, start: int, length: int, rank: int) -> None:
        self._run, self._next, self._stop = run, start, start + length
        self.rank = rank
        self._held = self._read(1)

    @property
    def has_unread(self) -> bool:
        return self._next < self._stop

    @property
    def order(self) -> np.ndarray:
        return np.asarray(self._held.order)

    def fill(self, size: int) -> None:
        if self.has_unread and len(self.order) <= size // 2:
            more = self._read(size - len(self.order))
            self._held = Pieces.concatenate([self._held, more]).joined()

    def mark(self, event: int) -> Mark:
        return *(int(keys[event]) for keys in self._held.sort_keys), self.rank

    def take_through(self, bound: Mark | None) -> Pieces:
        """Remove the events up to a mark."""
        count = len(self.order)
        if bound is not None:
            count = bisect_right(range(count), bound, key=self.mark)
        taken, self._held = map(self._held.events_at, (slice(count), slice(count, None)))
        return taken

    def _read(self, most: int) -> Pieces:
        start, self._next = self._next, min(self._next + most, self._stop)
        read = self._run.events(start, self._next)
        return (
            replace(read, order=np.zeros(read.offsets[1], np.int64)) if read.order is None else read
        )


def merged(located: Located, sources: Sources) -> Iterator[Pieces]:
    """Consecutive stretches of the id's events, each as one piece."""
    windows = _windows(located, sources)
    return (
        _without_repeats(windows, sources.files[located.source[0]])
        if sources.has_event_ids and len(located)
        else windows
    )


def _without_repeats(windows: Iterator[Pieces], file: str) -> Iterator[Pieces]:
    seen = np.zeros(0, np.int64)
    for window in map(Pieces.in_order, windows):
        event_ids = window.events[UNIQUE]
        is_new = ~is_among(event_ids, seen)
        new = np.sort(event_ids[is_new & (event_ids != NO_VALUE)])
        seen = np.insert(seen, seen.searchsorted(new), new)
        if len(seen) > MOST_EVENT_IDS:
            raise InputError(
                f"One episode id in {file} has over {MOST_EVENT_IDS:,} event ids, the most that "
                "--unique can remember. Remove the repeats beforehand, or give a finer --episode."
            )
        if is_new.any():
            yield window.events_at(np.flatnonzero(is_new))


def _windows(located: Located, sources: Sources) -> Iterator[Pieces]:
    columns = (located.source.tolist(), located.start.tolist(), located.length.tolist())
    waiting = [
        _Cursor(sources.runs[sources.run_of[rank]], start, length, rank)
        for rank, start, length in zip(*columns, strict=True)
        if length
    ]
    waiting.sort(key=lambda cursor: cursor.mark(0), reverse=True)
    active: list[_Cursor] = []
    while active or waiting:
        for cursor in active:
            cursor.fill(max(WINDOW // sources.event_weight // len(active), 2))
        # No event that is still unread can come before the least of these.
        bounds = [cursor.mark(-1) for cursor in active if cursor.has_unread]
        newcomer = waiting[-1].mark(0) if waiting else None
        bound = min([*bounds, newcomer] if newcomer else bounds, default=None)
        if active:
            taken = Pieces.concatenate([cursor.take_through(bound) for cursor in active])
            if len(taken.symbols):
                rows = np.lexsort(taken.sort_keys[::-1]) if len(active) > 1 else slice(None)
                yield replace(taken.events_at(rows), key=located.key[:1], check=located.check[:1])
        active = [cursor for cursor in active if cursor.has_unread or len(cursor.order)]
        if newcomer and bound == newcomer:
            active = sorted([*active, waiting.pop()], key=lambda cursor: cursor.rank)
