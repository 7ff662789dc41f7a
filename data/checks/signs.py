"""What the full read notes of each row range, for the checks that a preview could miss.

Signs are JSON, and are kept with a range's counts, so that a resumed build judges all that was
read. Each takes a few passes over a batch at most, and a sound log leaves little to keep.

| Key | Value |
|---|---|
| `checksum` | Of the first events, by which a copy of the file shows |
| `ids` | The events of each id that is far larger than those around it |
| `rounded` | An id that has lost its last digits |
| `untimed` | The rows that a null order dropped; `lost` has [dropped, kept] for their symbols |
| `eras` | A tally by size, for the order and for --time |
| `latest` | With --idle, [first, last, rows] for each of the last few days |
"""

import zlib
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spectrail.data.checks import eras
from spectrail.data.checks.ids import FEWEST_OF_A_GIANT, are_markers, rounded_id
from spectrail.data.read.batches import TIME, EventBatch
from spectrail.data.read.order import order_numbers
from spectrail.data.values import arrays
from spectrail.data.values.ids import run_starts
from spectrail.data.values.layout import Layout
from spectrail.data.values.times import DAY, SECOND

Signs = dict[str, Any]

MOST_STRAYS = 100  # rows; more after a silence are the log going on
_OPENING = 256  # events
_VARIED = 48  # bytes once compressed. Symbols that take fewer may be alike in two files by chance.
_DRAWN = np.sort(np.random.default_rng(0).random(4_096))  # places in a batch
_FEWEST_OF_A_MARKER = 20  # events
_MOST_KEPT = 4  # ids or symbols
_DAYS_KEPT = 16  # enough to have seen two weekends


def note_signs(signs: Signs, batch: EventBatch, layout: Layout) -> None:
    if batch.untimed is not None:
        _note_untimed(signs, batch)
    if not len(batch):
        return
    if "checksum" not in signs:
        signs["checksum"] = _checksum(batch)
        # A spreadsheet rounds a whole file, so its first ids are enough.
        if batch.ids is not None and (cut := rounded_id(arrays.decoded(batch.ids[:_OPENING]))):
            signs["rounded"] = cut
    if batch.ids is not None and batch.offsets is None and (large := _large_ids(batch, layout)):
        signs["ids"] = dict((Counter(signs.get("ids")) + large).most_common(_MOST_KEPT))
    for name, tally in _eras(batch, layout).items():
        before = signs.setdefault("eras", {}).get(name, {})
        signs["eras"][name] = eras.merged([before, tally])
    if layout.idle and batch.keys is not None:
        signs["latest"] = last_days([*signs.get("latest", ()), *_days(batch.keys, layout)], layout)


def _checksum(batch: EventBatch) -> int | None:
    """By the values' text, so that it is the same in any format."""
    symbols = b"".join(map(_text, [*batch.observation, *list(batch.fields.values())[:1]]))
    if batch.ids is None or batch.keys is None:
        if len(zlib.compress(symbols)) < _VARIED:
            return None
        return zlib.crc32(symbols if batch.ids is None else symbols + _text(batch.ids))
    return zlib.crc32(symbols + _text(batch.ids) + batch.keys[:_OPENING].astype("<i8").tobytes())


def _text(values: pa.Array) -> bytes:
    return "\0".join(
        map(str, arrays.as_text(arrays.decoded(values[:_OPENING])).to_pylist())
    ).encode()


def _large_ids(batch: EventBatch, layout: Layout) -> Counter[str]:
    """Those with ten times the events of the fourth largest, as rows drawn at random show."""
    assert batch.ids is not None
    found: Counter[str] = Counter()
    if len(batch) < _FEWEST_OF_A_MARKER:
        return found
    drawn = batch.ids
    if len(batch) > len(_DRAWN):
        drawn = drawn.take(arrays.from_numpy((_DRAWN * len(batch)).astype(np.int64)))
    tally = drawn.value_counts()
    counts = arrays.to_numpy(tally.field("counts"))
    ranked = np.argsort(-counts, kind="stable")[:4]
    least = 10 * counts[ranked[3]] if len(ranked) > 3 else 0
    for place in (int(place) for place in ranked[:3] if counts[place] >= least):
        value = arrays.decoded(tally.field("values")[place : place + 1])
        rows = np.flatnonzero(arrays.is_true(pc.is_in(batch.ids, value)))
        text = arrays.as_text(value)
        is_word = are_markers(text)[0] and text[0].as_py() != "0"  # which may be a long episode
        fewest = _FEWEST_OF_A_MARKER if is_word else FEWEST_OF_A_GIANT
        if len(rows) >= fewest and not _counts_steps(batch, rows, layout):
            found[text[0].as_py()] = len(rows)
    return found


def _counts_steps(batch: EventBatch, rows: np.ndarray, layout: Layout) -> bool:
    """Steps that are small and never repeat vouch for one episode, however long."""
    if batch.keys is None or layout.order_kind != "integer":
        return False
    steps = np.sort(batch.keys[rows[:_OPENING]])
    return bool(steps[-1] < 10**8 and np.diff(steps).all())


def _note_untimed(signs: Signs, batch: EventBatch) -> None:
    assert batch.untimed is not None
    signs["untimed"] = signs.get("untimed", 0) + len(batch.untimed)
    lost, symbols = signs.get("lost", {}), arrays.decoded(batch.observation[0])
    tally = arrays.decoded(batch.untimed).drop_null().value_counts()
    counts = arrays.to_numpy(tally.field("counts"))
    for place in np.argsort(-counts, kind="stable")[:_MOST_KEPT].tolist():
        value = tally.field("values")[place : place + 1]
        dropped, kept = lost.get(text := arrays.as_text(value)[0].as_py(), (0, 0))
        lost[text] = [dropped + int(counts[place]), kept + pc.equal(symbols, value[0]).true_count]
    signs["lost"] = dict(sorted(lost.items(), key=lambda item: -item[1][0])[:_MOST_KEPT])


def _eras(batch: EventBatch, layout: Layout) -> dict[str, eras.Eras]:
    """Columns of small whole numbers, as steps are, have none."""
    found = {}
    if layout.order and batch.keys is not None:
        if layout.order_kind == "time":
            found[layout.order] = eras.eras_of(batch.keys, True, SECOND)
        elif layout.order_kind == "real":
            found[layout.order] = eras.eras_of(order_numbers(batch.keys, layout), False)
        elif batch.keys.max() >= eras.RECENT:
            found[layout.order] = eras.eras_of(batch.keys, False)
    if layout.time and layout.time != layout.order and layout.time_kind != "clock":
        found[layout.time] = eras.eras_of(batch.columns[TIME], layout.time_kind == "time")
    return found


def _day_length(layout: Layout) -> float:
    """An order of plain numbers has no days, so a part of --idle stands in for one."""
    return DAY if layout.order_kind == "time" else (layout.idle or 1) / 4


def _days(keys: np.ndarray, layout: Layout) -> list[list[float]]:
    values = np.sort(order_numbers(keys, layout) if layout.order_kind == "real" else keys)
    starts = run_starts(arrays.from_numpy((values // _day_length(layout)).astype(np.int64)))
    bounds = np.append(starts[-_DAYS_KEPT:], len(values)).tolist()
    return [[values[a].item(), values[b - 1].item(), b - a] for a, b in pairwise(bounds)]


def last_days(days: Iterable[list[float]], layout: Layout) -> list[list[float]]:
    """[first, last, rows] for each of the last days with rows, from such lists of any parts."""
    found: dict[float, list[float]] = {}
    for first, last, rows in days:
        before = found.get(day := first // _day_length(layout), [first, last, 0])
        found[day] = [min(before[0], first), max(before[1], last), before[2] + rows]
    return [found[day] for day in sorted(found)[-_DAYS_KEPT:]]
