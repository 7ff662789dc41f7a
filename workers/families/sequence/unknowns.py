"""Noting, while a unit is read, the symbols and the values of fields that the basis lacks."""

from collections.abc import Sequence

import numpy as np

from spectrail.data.read.batches import EventBatch
from spectrail.data.symbols.event_coder import MAX_ITEMS
from spectrail.data.symbols.naming import SHARED
from spectrail.data.symbols.tally import ValueTally
from spectrail.data.values import arrays
from spectrail.solver.statistics.fields.schema import Category, Schema, field_column
from spectrail.storage.groups import GroupWriter
from spectrail.workers.episodes.pieces import Pieces
from spectrail.workers.episodes.read import owners_of
from spectrail.workers.episodes.rule import EpisodeRule
from spectrail.workers.task.receipts import FAR_NUMBERS, SpanCounts

MOST_NAMED = 4  # in a span's receipt
LEAST_SHARE = 0.002  # of its events
_FEWEST_OF_ONE_EPISODE = 10  # events; fewer cause no rebase, and may be a token
_WATCHED = 20_000  # distinct values
_SHOWN = 60  # characters


class Unknowns:
    """A catalogue keeps all their names, for the solve. Otherwise the commonest are counted."""

    def __init__(self, rule: EpisodeRule, counts: Sequence[SpanCounts]) -> None:
        self._rule, self._coder, self._counts, self._source = rule, rule.coder, counts, 0
        self._tally = ValueTally(MAX_ITEMS if rule.coder.takes_new else _WATCHED)

    def note(self, source: int, batch: EventBatch, codes: np.ndarray) -> None:
        coder, count = self._coder, self._counts[source]
        if source != self._source and not coder.takes_new:
            self._close_span()
            self._source = source
        if not (coder.takes_new or count.unknown):
            return
        is_strange = codes > coder.n_symbols if coder.takes_new else coder.unknown(codes)
        count.new += int(is_strange.sum()) * coder.takes_new
        if is_strange.any():
            values = tuple(part.filter(arrays.from_numpy(is_strange)) for part in batch.observation)
            owners = owners_of(batch, count.name, self._rule.layout, self._rule.ids_per_file)
            self._tally.add(values, owners=owners[is_strange])

    def note_fields(self, pieces: Pieces, schema: Schema) -> None:
        """Count, in the pieces of one batch, the values that the sums have no place for."""
        unknowns = self._counts[pieces.source[0]].unknowns
        for place, name in enumerate(self._coder.fields):
            field, values = schema.fields[place], pieces.events[field_column(place)]
            if isinstance(field, Category):
                label, count = f"new values of {name!r}", int((values == field.values).sum())
            else:
                label, count = f"{FAR_NUMBERS}{name!r}", field.count_outside(values)
            if count:
                unknowns[label] = unknowns.get(label, 0) + count

    def finish(self, writer: GroupWriter) -> None:
        if not self._coder.takes_new:
            self._close_span()
        elif self._tally.parts():
            for name, array in self._tally.to_arrays("new").items():
                writer.add(name, array)

    def _close_span(self) -> None:
        count = self._counts[self._source]
        for (values, counts), owners in zip(self._tally.parts(), self._tally.owners(), strict=True):
            common = int((counts[:MOST_NAMED] >= LEAST_SHARE * count.events).sum())
            spelt = zip(
                *(arrays.as_text(part[:common]).to_pylist() for part in values), strict=True
            )
            for parts, events, owner in zip(spelt, counts.tolist(), owners, strict=False):
                if owner != SHARED and events < _FEWEST_OF_ONE_EPISODE:
                    continue
                text = ", ".join("null" if part is None else part for part in parts)
                shown = (
                    text
                    if len(text) <= _SHOWN
                    else f"{text[: _SHOWN // 2]}...{text[-_SHOWN // 2 :]}"
                )
                label = f"the symbol {shown!r}"
                count.unknowns[label] = count.unknowns.get(label, 0) + events
        self._tally = ValueTally(_WATCHED)
