"""The first step from rows to episodes: batches of a file, coded and cut into pieces."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from spectrail.data.checks.signs import note_signs
from spectrail.data.read import batches
from spectrail.data.read.selection import row_numbers
from spectrail.data.values import ids
from spectrail.data.values.layout import Layout
from spectrail.solver.core.episodes import offsets_of
from spectrail.workers.episodes import columns
from spectrail.workers.episodes.pieces import Pieces
from spectrail.workers.episodes.rule import EpisodeRule
from spectrail.workers.task.receipts import SpanCounts
from spectrail.workers.task.spans import Span, check_unchanged

ABSENT = "absent"  # marks a stand-in event, which carries the attributes of an empty list


def read_pieces(
    spans: Sequence[Span],
    counts: Sequence[SpanCounts],
    rule: EpisodeRule,
    file_numbers: Sequence[int] = (),
    watch: Callable[[int, batches.EventBatch, np.ndarray], None] | None = None,
) -> Iterator[Pieces]:
    """The spans' pieces, in the order of the rows. `counts` are kept up to date.

    `watch` is shown each batch, with the number of its span and its codes.
    """
    for source, (span, count) in enumerate(zip(spans, counts, strict=True)):
        number = file_numbers[source] if file_numbers else 0
        for batch in batches.read_events(span.file, rule.layout, span.groups, span.days):
            codes = rule.coder.encode(batch)
            count.note(codes, len(codes), rule.coder.count_unknown(batch, codes))
            count.nulls += int(batch.nulls)
            note_signs(count.signs, batch, rule.layout)
            if (
                (rule.layout.idle or rule.layout.usual_idle)
                and batch.keys is not None
                and len(batch.keys)
            ):
                latest = int(batch.keys.max())
                count.latest = latest if count.latest is None else max(count.latest, latest)
            if watch:
                watch(source, batch, codes)
            if len(batch.rows):
                yield pieces_of(batch, codes, rule, span.file.name, source, number)
        check_unchanged(span.file)


def pieces_of(
    batch: batches.EventBatch,
    codes: np.ndarray,
    rule: EpisodeRule,
    name: str,
    source: int = 0,
    file_number: int = 0,
) -> Pieces:
    """The runs of one id in a batch of the file `name`."""
    key, check, offsets = _runs(batch, name, rule.layout, rule.ids_per_file)
    wanted, codes = rule.columns | rule.attributes, np.ascontiguousarray(codes, np.int32)
    events = columns.event_columns(wanted, batch, codes, rule.coder) | batch.columns
    events |= columns.attribute_columns(batch, rule.coder) | columns.field_columns(
        batch, rule.coder
    )
    if "draw" in wanted:
        draws = (ids.mixed(ids.mixed(key) ^ check) >> 48).astype(np.uint16)
        events["draw"] = np.repeat(draws, np.diff(offsets))
    pieces = Pieces(key, check, np.full(len(key), source, np.int32), offsets, codes, None, events)
    order, shared = batch.keys, columns.row_columns(wanted, batch, file_number)
    if batch.offsets is not None:
        pieces = _with_stand_ins(pieces) if rule.attributes else pieces
        order = None if order is None else np.repeat(order, pieces.lengths)
        shared = shared and columns.rows_of(shared, np.repeat(np.arange(len(key)), pieces.lengths))
    return replace(pieces, order=order, events=pieces.events | shared)


def owners_of(
    batch: batches.EventBatch, name: str, layout: Layout, ids_per_file: bool
) -> np.ndarray:
    """For each event of a batch of the file `name`, an integer that stands for its id."""
    key, check, offsets = _runs(batch, name, layout, ids_per_file)
    return np.repeat(ids.mixed(key) ^ check, np.diff(offsets))


def _runs(
    batch: batches.EventBatch, name: str, layout: Layout, ids_per_file: bool
) -> tuple[np.ndarray, ...]:
    """Each run's key and check, and the offsets of their events."""
    salt = ids.file_salt(name) if ids_per_file else 0
    if batch.ids is None and layout.is_list:
        rows, offsets = row_numbers(batch.rows), batch.offsets
        if offsets is None:  # the lists were unnested
            rows, starts = np.unique(rows, return_index=True)
            offsets = np.append(starts, len(batch))
        return *ids.salted(rows, np.zeros_like(rows), ids.file_salt(name)), offsets
    if batch.offsets is not None:
        return *ids.id_keys(batch.ids, salt=salt), batch.offsets
    if batch.ids is None:
        key = np.full(min(len(batch), 1), salt)
        return key, np.zeros_like(key), np.array([0, len(batch)][: len(key) + 1])
    starts = ids.run_starts(batch.ids)
    return *ids.id_keys(batch.ids, starts, salt), np.append(starts, len(batch))


def _with_stand_ins(lists: Pieces) -> Pieces:
    filled = np.maximum(lists.lengths, 1)
    is_absent = np.repeat(lists.lengths == 0, filled)
    if is_absent.any():
        rows = np.where(is_absent, len(lists.symbols), np.cumsum(~is_absent) - 1)
        blank = {name: np.zeros(1, bool) for name in lists.events}
        events = columns.rows_of(columns.concatenated([lists.events, blank]), rows)
        symbols = np.append(lists.symbols, np.int32(0))[rows]
        lists = replace(lists, offsets=offsets_of(filled), symbols=symbols, events=events)
    return replace(lists, events=lists.events | {ABSENT: is_absent})
