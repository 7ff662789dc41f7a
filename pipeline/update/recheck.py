"""Going once more over the files that an earlier release read, which noted no signs of them."""

import logging
import re
from dataclasses import replace

from spectrail.data.checks.signs import note_signs
from spectrail.data.formats.lines import Lines
from spectrail.data.read.batches import read_events, read_rows
from spectrail.data.read.selection import open_selection
from spectrail.data.values.layout import Layout
from spectrail.data.values.numerals import CURRENCY
from spectrail.runner.runner import Runner
from spectrail.state.catalog import Catalog
from spectrail.update.inventory import Inventory
from spectrail.workers.task.receipts import SpanCounts
from spectrail.workers.task.spans import Span, Unit

log = logging.getLogger("spectrail")

# Cells that version 0.2 took as text: the null \N, a negative (12) or 12-, and a price.
_SIGN = f"[-(]?{CURRENCY} ?[-0-9.,]+[)]?|[-0-9.]+ ?{CURRENCY}"
_READ_OTHERWISE = re.compile(
    rf'(?<![^,;|\t\r\n "])(\\N|\([0-9., ]+\)|[0-9.]+-|{_SIGN})(?![^,;|\t\r\n "])'.encode()
)


def rechecked(
    catalog: Catalog, inventory: Inventory, layout: Layout, runner: Runner
) -> tuple[Catalog, dict[str, bool]]:
    """The catalog with their signs, and for each such unit whether it must be read again."""
    old = {
        receipt.ref.path: unit
        for receipt in catalog.units
        if receipt.spans[0].signs is None
        and all(map(inventory.holds, receipt.spans))
        and (unit := inventory.unit_of(receipt))
    }
    if not old:
        return catalog, {}
    log.info("Checking, this once, the files that an earlier Spectrail read.")
    weights = [unit.events for unit in old.values()]
    counted = runner.map(_recount, list(old.values()), layout, label="Checking", weights=weights)
    found, units, is_misread = dict(zip(old, counted, strict=True)), [], {}
    for receipt in catalog.units:
        if receipt.ref.path in found:
            counts, is_changed = found[receipt.ref.path]
            pairs = list(zip(receipt.spans, counts, strict=True))
            is_misread[receipt.ref.path] = is_changed or any(a.events != b.events for a, b in pairs)
            receipt = replace(receipt, spans=[replace(a, signs=b.signs) for a, b in pairs])
        units.append(receipt)
    return replace(catalog, units=units), is_misread


def _recount(unit: Unit, layout: Layout) -> tuple[list[SpanCounts], bool]:
    """A task. Also says whether any of its cells may now be read otherwise."""
    counts = list(map(SpanCounts.of, unit.spans))
    for span, count in zip(unit.spans, counts, strict=True):
        if layout.settings.is_table:
            count.events = sum(map(len, read_rows(span.file, layout, span.groups, span.days)))
            continue
        for batch in read_events(span.file, layout, span.groups, span.days):
            count.events += len(batch)
            note_signs(count.signs, batch, layout)
    return counts, any(_has_changed_cells(span, layout) for span in unit.spans)


def _has_changed_cells(span: Span, layout: Layout) -> bool:
    with open_selection(span.file, layout) as selection:
        if selection is None or not selection.table.source.is_untyped:
            return False
        lines = Lines(span.file, layout.settings.encoding)
        blocks = (block for part in span.groups for block in lines.blocks(0, part))
        return any(map(_READ_OTHERWISE.search, blocks))
