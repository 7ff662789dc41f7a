"""The share of a unit that is kept for the solver: whatever has a low hash.

The hash follows the id alone, so the units' samples join up into whole episodes.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from spectrail.data.values.ids import mixed
from spectrail.storage.groups import GroupWriter
from spectrail.workers.episodes.pieces import Pieces
from spectrail.workers.episodes.sort import sort_ids
from spectrail.workers.spill import runs

ALL_HASHES = 2**62  # a hash has 62 bits, so that this bound itself fits an int64
_CHUNK_ROWS = 4_096  # of a table's sample, of which a reader often wants only the first


def sample_hash(key: np.ndarray, check: np.ndarray | int) -> np.ndarray:
    return mixed(key ^ check) & (ALL_HASHES - 1)


class Threshold:
    """A filter may drop nearly all of the `rows`; the threshold then falls only as it must."""

    def __init__(self, rate: float, rows: int | None) -> None:
        self._least = int(rate * ALL_HASHES)
        self._room = 2 * rate * (rows or 0)  # twice, since the threshold falls by halves
        self.below = self._least if rows is None else ALL_HASHES

    def lowered(self, kept: int) -> bool:
        if kept <= self._room or self.below == self._least:
            return False
        self.below = max(self.below // 2, self._least)
        return True


class PieceSample(Threshold):
    def __init__(self, rate: float, rows: int | None) -> None:
        super().__init__(rate, rows)
        self._parts: list[Pieces] = []
        self._events = 0

    def add(self, pieces: Pieces) -> None:
        hashes = sample_hash(pieces.key, pieces.check)
        kept = np.flatnonzero(hashes < self.below)
        kept = kept[sort_ids(hashes[kept], np.zeros_like(kept), pieces.source[kept])]
        self._parts.append(replace(pieces, key=hashes).take(kept))
        self._events += len(self._parts[-1].symbols)
        while self.lowered(self._events):
            self._parts = [part.take(part.key < self.below) for part in self._parts]
            self._events = sum(len(part.symbols) for part in self._parts)

    def write(self, writer: GroupWriter) -> list[dict[str, Any]]:
        return write_pieces(self._parts, writer)


def write_pieces(parts: Sequence[Pieces], writer: GroupWriter) -> list[dict[str, Any]]:
    """Each part is keyed by hash, and sorted. Returns what the receipt says of the runs."""
    written: list[dict[str, Any]] = []
    for has_order in (False, True):  # streamed pieces are whole, and need none
        if alike := [part for part in parts if len(part) and (part.order is not None) == has_order]:
            pieces = Pieces.concatenate(alike)
            pieces = replace(pieces, check=np.zeros_like(pieces.key))
            pieces = pieces.by_id() if alike[1:] else pieces
            written.append(runs.write_run(writer, f"sample{len(written)}", pieces))
    return written


def write_rows(parts: Sequence[dict[str, np.ndarray]], writer: GroupWriter) -> None:
    """A table's sample. Each part has the hashes as `key`, and the spans' numbers as `source`."""
    if parts:
        order = np.argsort(np.concatenate([part["key"] for part in parts]), kind="stable")
        for name in parts[0]:
            column = np.concatenate([part[name] for part in parts])
            writer.add(f"sample_{name}", column[order], _CHUNK_ROWS, quick=True)
