"""Choosing a basis from a pilot: a small part of the log, drawn evenly over it.

Where a pilot would get the vocabulary wrong, a *census* first counts the symbols of the whole log.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from spectrail.data.read import batches as reading
from spectrail.data.read.batches import EventBatch, read_events
from spectrail.data.symbols.event_coder import MAX_ACTIONS, MAX_ITEMS, Census
from spectrail.data.symbols.naming import Naming
from spectrail.data.symbols.tally import ValueTally
from spectrail.data.values import arrays, ids
from spectrail.data.values.layout import Layout
from spectrail.errors import InputError
from spectrail.solver.core.statistic import SparseStatistic
from spectrail.storage.groups import Ref
from spectrail.workers.episodes.read import owners_of
from spectrail.workers.sample.keep import ALL_HASHES, sample_hash
from spectrail.workers.task.coders import pack_coder
from spectrail.workers.task.family import Family, PilotOptions
from spectrail.workers.task.job import Place
from spectrail.workers.task.spans import Span, Unit

PILOT_EVENTS = 2_000_000  # read in about a second; a context of one event in 100,000 shows 20 times
PILOT_BYTES = 160 << 20  # of the values that it holds, so that long symbols cannot fill the memory
_PLACES = 32  # row groups drawn on, at least, so that no one day or shard shapes the basis
_OVERREAD = 6  # rows read for each one kept, at most, which bounds the time that it takes
_BATCH = 32_768  # rows: enough to hold whole episodes, and to show whether ids take turns
_READERS = 4  # threads, each of which holds a decoded batch
_SLACK = 1.25  # a log only this much larger than a pilot is read whole, which misses no symbol
# Ids take turns if most rows start a run of their own, and there are many of them.
_TURNS_SHARE, _FEWEST_TAKING_TURNS = 0.7, 500

RowGroup = tuple[Span, int]  # one row group, and its events
_Drawn = tuple[Span, Any]  # and a batch of it


def choose_basis(
    groups: Sequence[RowGroup],
    place: Place,
    family: Family,
    layout: Layout,
    options: PilotOptions,
    census: Sequence[Ref],
) -> Ref | None:
    """None if the pilot shows that it needs a census."""
    options = replace(options, census=join_counts(census, place)) if census else options
    if (chosen := family.ingest.choose(groups, layout, options)) is None:
        return None
    # By Good and Turing, new symbols will come about as often as symbols were seen just once.
    facts: dict[str, Any] = {
        "pilot": chosen.size,
        "full_pilot": chosen.wanted,
        "complete": chosen.complete,
        "naming": Naming.NOTHING.value,
        **chosen.facts,
    }
    facts |= {"unknown_share": chosen.unknown / chosen.size, "new_share": chosen.once / chosen.size}
    packed, (coder, names) = chosen.basis.pack(), pack_coder(chosen.coder)
    meta = {"family": family.name, "coder": coder, "basis": packed.meta}
    is_sparse = any(isinstance(each, SparseStatistic) for each in chosen.basis.statistics)
    meta["facts"] = facts | {"methods": list(chosen.basis.methods), "sparse": is_sparse}
    return place.writer("basis").finish(meta, packed.arrays | names)


def wanted_events(groups: Sequence[RowGroup], layout: Layout) -> int:
    """Fewer than usual where symbols and ids are long."""
    span = max(groups, key=lambda group: group[1])[0]
    for batch in reading.read_events(span.file, layout, span.groups, span.days, 1_024, 1_024):
        columns = [*batch.observation, *[batch.ids] * (batch.ids is not None)]
        columns += [*batch.attributes.values(), *batch.fields.values()]
        size = sum(arrays.decoded(column).nbytes for column in columns) / max(len(batch), 1)
        return min(int(PILOT_BYTES / max(size, 1)) + 1, PILOT_EVENTS)
    return PILOT_EVENTS


def draw_events(
    groups: Sequence[RowGroup], layout: Layout, wanted: int, threads: int
) -> list[_Drawn]:
    drawn = []
    if sum(size for _, size in groups) > wanted * _SLACK and _is_interleaved(groups, layout):
        drawn = _by_id(groups, layout, wanted, threads)
    return drawn or draw(
        groups, layout, lambda *how: map(_compact, reading.read_events(*how)), wanted
    )


def _compact(batch: reading.EventBatch) -> reading.EventBatch:
    """Without dictionaries that are larger than the batch, since each batch has its own copy."""
    logged, *parts = (
        arrays.decoded(part) if _has_larger_dictionary(part) else part
        for part in (batch.ids, *batch.observation)
    )
    return replace(batch, ids=logged, observation=tuple(parts))


def _has_larger_dictionary(column: pa.Array | None) -> bool:
    return isinstance(column, pa.DictionaryArray) and len(column.dictionary) > len(column)


def no_events(layout: Layout, where: str) -> InputError:
    noun = "events" if layout.observation else "rows"
    causes = ["every file is empty"]
    if layout.observation:
        causes.append(f"the column {layout.observation[0]!r}, the id or the order is always null")
    if layout.settings.where:
        causes.append("--where keeps no row")
    return InputError(f"There are no {noun} in {where}: {', or '.join(causes)}. Check the input.")


def draw(
    groups: Sequence[RowGroup], layout: Layout, read: Callable[..., Iterator[Any]], wanted: int
) -> list[_Drawn]:
    """Whole batches, from many row groups, and from all along those that are large."""
    total = sum(size for _, size in groups)
    chosen = _evenly(groups, max(_PLACES, -(-wanted * len(groups) * 5 // (4 * max(total, 1)))))
    share = (
        min(wanted / max(sum(size for _, size in chosen), 1), 1) if total > wanted * _SLACK else 1
    )
    stride = min(1 / share, _OVERREAD) if len(chosen) < _PLACES else 1
    rows = min(_BATCH, max(wanted // (4 * _PLACES), 64))
    drawn, kept = [], 0
    for span, size in chosen:
        limit = None if share == 1 else int(size * share * stride) + 1
        for number, batch in enumerate(
            read(span.file, layout, span.groups, span.days, rows, limit)
        ):
            # The size of a text file is only an estimate.
            if number % stride < 1 and kept < 3 * wanted:
                drawn.append((span, batch))
                kept += len(batch)
    if kept < wanted // 10 and (share < 1 or len(chosen) < len(groups)):  # a filter drops most
        drawn, kept = [], 0
        for number in np.random.default_rng(0).permutation(len(groups)):
            span = groups[number][0]
            for batch in read(span.file, layout, span.groups, span.days):
                drawn.append((span, batch))
                if (kept := kept + len(batch)) >= wanted:
                    return drawn
    if not kept:
        files = sorted({span.file.url for span, _ in groups})
        raise no_events(layout, files[0] + " or the files beside it" * (len(files) > 1))
    return drawn


def _evenly(groups: Sequence[RowGroup], count: int) -> list[RowGroup]:
    if count >= len(groups):
        return list(groups)
    passed = np.cumsum([size for _, size in groups])
    places = np.searchsorted(passed, (np.arange(count) + 0.5) * passed[-1] / count)
    return [groups[place] for place in np.unique([*places, len(groups) - 1])]  # and the newest


def _is_interleaved(groups: Sequence[RowGroup], layout: Layout) -> bool:
    """Whether many ids take turns, so that a batch holds only scraps of their episodes."""
    span = max(groups, key=lambda group: group[1])[0]
    for batch in reading.read_events(span.file, layout, span.groups, span.days, _BATCH, _BATCH):
        if batch.ids is not None and batch.offsets is None:
            starts = ids.run_starts(batch.ids)
            distinct = len(np.unique(ids.id_keys(batch.ids, starts)[0]))
            return len(starts) > _TURNS_SHARE * len(batch) and distinct > _FEWEST_TAKING_TURNS
    return False


def _by_id(groups: Sequence[RowGroup], layout: Layout, wanted: int, threads: int) -> list[_Drawn]:
    """All the events of some of the ids, in long stretches from the oldest to the newest."""
    stretches, total = 4, sum(size for _, size in groups)
    rows = min(total, _OVERREAD * wanted)
    below = int(ALL_HASHES * min(wanted / rows, 1))
    spans, limits, passed, owed, begun = [], [], 0, 0, 0
    for span, size in groups:
        passed += size
        while begun < stretches and passed > (total - rows // stretches) * begun // (stretches - 1):
            owed, begun = owed + rows // stretches + 1, begun + 1
        if owed > 0:
            spans.append(span)
            limits.append(owed)
            owed -= min(size, owed)

    def thinned(span: Span, limit: int) -> list[_Drawn]:
        batches = reading.read_events(span.file, layout, span.groups, span.days, limit=limit)
        return [
            (span, _compact(batch.take(np.flatnonzero(_hashes_of(batch.ids) < below))))
            for batch in batches
            if batch.ids is not None and len(batch)
        ]

    with ThreadPoolExecutor(min(threads, _READERS)) as pool:
        drawn = [each for part in pool.map(thinned, spans, limits) for each in part]
    return drawn if sum(len(batch) for _, batch in drawn) > wanted // 10 else []


def _hashes_of(logged: pa.Array) -> np.ndarray:
    if pa.types.is_dictionary(logged.type) and len(logged.dictionary) < len(logged):
        return _hashes_of(logged.dictionary).take(arrays.to_numpy(logged.indices))
    return sample_hash(*ids.id_keys(logged))


def is_whole(groups: Sequence[RowGroup], drawn: Sequence[_Drawn], wanted: int) -> bool:
    """Whether the pilot is the whole log. The size of a text file is only an estimate."""
    is_small = sum(size for _, size in groups) <= wanted * _SLACK
    return is_small and sum(len(batch) for _, batch in drawn) < 3 * wanted


def count_batches(batches: Iterable[tuple[EventBatch, np.ndarray]]) -> Census:
    """Each batch comes with the owners of its events."""
    census = _empty()
    for batch, owners in batches:
        census.observations.add(batch.observation, owners=owners)
        if batch.action is not None:
            census.actions.add((batch.action,))
    return census


def count_unit(unit: Unit, place: Place, layout: Layout, ids_per_file: bool) -> Ref:
    census = count_batches(
        (batch, owners_of(batch, span.file.name, layout, ids_per_file))
        for span in unit.spans
        for batch in read_events(span.file, layout, span.groups, span.days)
    )
    arrays = census.observations.to_arrays("observations") | census.actions.to_arrays("actions")
    return place.writer("scratch").finish({}, arrays)


def join_counts(refs: Sequence[Ref], place: Place) -> Census:
    census = _empty()
    for group in map(place.open, refs):
        census.observations.add_stored(group.read_all("observations_"))
        census.actions.add_stored(group.read_all("actions_"))
    return census


def _empty() -> Census:
    """With room to spare, so that only symbols too rare to be kept are miscounted."""
    return Census(ValueTally(2 * MAX_ITEMS), ValueTally(100 * MAX_ACTIONS))
