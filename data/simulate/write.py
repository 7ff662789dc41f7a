"""Write sampled episodes as Parquet, one row group in memory at a time."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from spectrail.data.simulate.play import ACTIONS

Sampler = Callable[[int, np.random.Generator], tuple[np.ndarray, np.ndarray]]
"""So many episodes, as symbols and offsets. Symbols may be records, with an `observation` field."""

Rename = Callable[[np.ndarray, int], np.ndarray]
"""Symbols as they are written in the folder with this number."""

GROUP_EVENTS = 1_000_000  # drawn and written at once: about pyarrow's own size of a row group
FILE_EVENTS = 20_000_000  # so that a large log has several files, as real ones do


class EpisodeSource:
    """Deals out exactly `events` events in whole episodes, but for the last, which is cut short.

    Empty episodes are left out, since the long layout cannot hold them.
    """

    def __init__(self, sampler: Sampler, events: int, seed: int) -> None:
        self.events = events
        self.events_dealt = 0
        self.episodes_dealt = 0
        self._sampler = sampler
        self._rng = np.random.default_rng([seed, 1])  # not the stream that made the machine
        self._symbols = np.zeros(0, np.int32)
        self._ends = np.zeros(0, np.int64)
        self._drawn = (0, 0)  # episodes, events

    def deal(self, at_least: int) -> tuple[np.ndarray, np.ndarray]:
        while len(self._symbols) < at_least:
            self._draw(at_least - len(self._symbols))
        count = int(np.searchsorted(self._ends, at_least)) + 1
        offsets = np.minimum(np.append(0, self._ends[:count]), self.events - self.events_dealt)
        symbols, self._symbols = np.split(self._symbols, offsets[-1:])
        self._ends = self._ends[count:] - len(symbols)
        self.events_dealt += len(symbols)
        self.episodes_dealt += count
        return symbols, offsets

    def _draw(self, wanted: int) -> None:
        episodes, events = self._drawn
        # The mean length is learnt on the way, so a draw grows no faster than the evidence.
        count = min(wanted * episodes // max(events, 1), 8 * episodes) + 1
        symbols, offsets = self._sampler(count, self._rng)
        self._drawn = (episodes + count, events + len(symbols))
        self._ends = np.append(self._ends, len(self._symbols) + np.unique(offsets)[1:])
        self._symbols = np.append(self._symbols, symbols) if len(self._symbols) else symbols


def write_episodes(
    source: EpisodeSource,
    folders: Sequence[Path],
    as_lists: bool = False,
    first_episode: int = 0,
    labels: Sequence[str] | None = None,
    rename: Rename | None = None,
) -> None:
    """Share the source's events evenly among the folders."""

    def groups(file_end: int, folder: int) -> Iterator[pa.Table]:
        while source.events_dealt < file_end:
            first = first_episode + source.episodes_dealt
            symbols, offsets = source.deal(min(GROUP_EVENTS, file_end - source.events_dealt))
            symbols = rename(symbols, folder) if rename else symbols
            yield _table(_columns(symbols, labels), offsets, first, as_lists)

    files = 0
    for number, folder in enumerate(folders, 1):
        folder_end = source.events * number // len(folders)
        while source.events_dealt < folder_end:
            folder.mkdir(exist_ok=True)
            file_end = min(folder_end, source.events_dealt + FILE_EVENTS)
            _write_file(folder / f"part-{files:05}.parquet", groups(file_end, number - 1))
            files += 1


def _write_file(path: Path, groups: Iterator[pa.Table]) -> None:
    """Each group is drawn while the one before it is written."""
    group = next(groups)
    with pq.ParquetWriter(path, group.schema) as writer, ThreadPoolExecutor(1) as pool:
        while group is not None:
            following = pool.submit(next, groups, None)
            writer.write_table(group, row_group_size=len(group))
            group = following.result()


def _columns(symbols: np.ndarray, labels: Sequence[str] | None) -> dict[str, pa.Array]:
    fields = {name: symbols[name] for name in symbols.dtype.names or ()} or {"observation": symbols}
    spelt = {"observation": labels, "action": ACTIONS}
    return {
        name: pa.array(spelt[name]).take(pa.array(values))
        if spelt.get(name)
        else pa.array(values, from_pandas=True)  # a NaN is a null
        for name, values in fields.items()
    }


def _table(
    columns: dict[str, pa.Array], offsets: np.ndarray, first: int, as_lists: bool
) -> pa.Table:
    ids = first + np.arange(len(offsets) - 1, dtype=np.int64)
    starts = offsets.astype(np.int32)
    if as_lists:
        lists = {f"{n}s": pa.ListArray.from_arrays(starts, each) for n, each in columns.items()}
        return pa.table({"episode": ids, **lists})
    lengths = np.diff(offsets)
    steps = np.arange(offsets[-1], dtype=np.int32) - np.repeat(starts[:-1], lengths)
    return pa.table({"episode": np.repeat(ids, lengths), "step": steps, **columns})
