"""Sending a unit's pieces one of two ways: straight into the sketch, or to the store.

A piece that looks like a whole episode is sketched, and only its key is kept, so that a later
piece with the same id is noticed. Every other piece is spilled for the stitch.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from spectrail.data.values.findings import SMALL_SHARE
from spectrail.workers.episodes.pieces import Pieces
from spectrail.workers.episodes.rule import EpisodeRule
from spectrail.workers.episodes.sort import stalls
from spectrail.workers.ingest.suspicions import runs_of_repeats
from spectrail.workers.ingest.unit import UnitSink
from spectrail.workers.sample.keep import PieceSample
from spectrail.workers.sample.targets import TargetSample
from spectrail.workers.spill import runs, write


class Router:
    def __init__(
        self,
        rule: EpisodeRule,
        sink: UnitSink,
        sample: PieceSample,
        targets: Sequence[TargetSample],
    ) -> None:
        self._targets = targets
        self._writer, self._partial, self._sample = sink.writer, sink.partial, sample
        self._is_list, self._stands_alone = rule.layout.is_list, not rule.needs_grouping
        self._streams = self._stands_alone or not (sink.spill or rule.layout.compares_rows)
        self._runs = write.RunWriter(sink.writer)
        self._index: list[np.ndarray] = []
        self._long: dict[tuple[int, int], int] = {}
        self._repeats = 0
        self._runs_of_repeats: Counter[str] = Counter()

    def add(self, block: Pieces) -> None:
        self._streams = self._streams and self._streamed(block)
        if not self._streams:
            self._save(block)

    def finish(self) -> dict[str, Any]:
        self._write_index()
        self._sample_run(self._runs.flush())
        counts: dict[str, Any] = {"long_events": sum(self._long.values()), "repeats": self._repeats}
        counts |= {"runs_of_repeats": dict(self._runs_of_repeats)}
        meta: dict[str, Any] = {
            "summary": {"sample_below": self._sample.below, **self._runs.summary(), **counts},
            "runs": self._runs.runs + self._sample.write(self._writer),
            "long": [[*identity, events] for identity, events in self._long.items()],
        }
        for written, thresholds in (target.write(self._writer) for target in self._targets):
            meta |= {"runs": meta["runs"] + written} | thresholds
        return meta

    def _streamed(self, block: Pieces) -> bool:
        """Sketch the block, unless its rows turn out not to be grouped and in order."""
        if self._stands_alone:
            self._sketch(block)
            return True
        whole = block.joined()
        if not _are_distinct(whole.key):
            return False
        if whole.order is not None:
            falls, repeats = stalls(whole.offsets, whole.order, whole.symbols)
            if falls:
                return False
            if len(whole) > 2 and not self._is_list:  # the stitch counts those of the two ends
                inner = np.searchsorted(repeats, whole.offsets[[1, -2]])
                self._repeats += int(inner[1] - inner[0])
                if inner[1] - inner[0] > SMALL_SHARE / 4 * len(whole.symbols):
                    self._runs_of_repeats += runs_of_repeats(whole.between(1, len(whole) - 1))
        # The first and the last id may go on in the neighbouring blocks.
        spilled = whole.lengths > runs.LONG_PIECE
        spilled[[0, -1]] = True
        saved = spilled if whole is block else np.isin(block.key, whole.key[spilled])
        self._save(block.take(saved))
        if len(whole) > 2:
            whole = replace(whole, order=None)
            kept = whole.take(~spilled) if spilled[1:-1].any() else whole.between(1, len(whole) - 1)
            self._sketch(kept)
            self._index.append(kept.key)
            if sum(map(len, self._index)) >= write.RUN_WEIGHT:
                self._write_index()
        return True

    def _sketch(self, pieces: Pieces) -> None:
        if (long := pieces.lengths > runs.LONG_PIECE).any():
            self._save(pieces.take(long))
            pieces = pieces.take(~long)
        self._partial.add_pieces(pieces)
        self._sample.add(replace(pieces, order=None))
        for target in self._targets:
            target.add(pieces, are_whole=True)

    def _save(self, pieces: Pieces) -> None:
        self._sample_run(self._runs.spill(pieces))

    def _write_index(self) -> None:
        if any(map(len, self._index)):
            key, self._index = np.concatenate(self._index), []
            if not _is_rising(key):
                key.sort()
            self._runs.index(key)

    def _sample_run(self, pieces: Pieces | None) -> None:
        if pieces is None:
            return
        for target in self._targets:
            target.add(pieces, are_whole=False)
        whole = pieces.joined()
        long = np.flatnonzero(whole.lengths > runs.LONG_PIECE)
        columns = (column[long].tolist() for column in (whole.key, whole.check, whole.lengths))
        for key, check, events in zip(*columns, strict=True):
            self._long[key, check] = self._long.get((key, check), 0) + events
        self._sample.add(
            pieces.take(~np.isin(pieces.key, whole.key[long])) if len(long) else pieces
        )


def _are_distinct(key: np.ndarray) -> bool:
    parts = key[:1_024], key  # the first rows settle most interleaved blocks
    return _is_rising(key) or all(np.diff(np.sort(part)).all() for part in parts)


def _is_rising(key: np.ndarray) -> bool:
    return bool((key[1:] > key[:-1]).all())
