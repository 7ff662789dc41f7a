"""The checks of a build, for `evaluate` and `score`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from spectrail.data.checks.after import Read, unknown_symbols
from spectrail.data.checks.before import findings_in, settled_flags
from spectrail.data.checks.lists import lists_as_text
from spectrail.data.checks.preview import Part, Preview, preview_of
from spectrail.data.values.findings import Finding, report
from spectrail.data.values.layout import Layout
from spectrail.workers.ingest.suspicions import Suspicions
from spectrail.workers.scores.totals import Totals
from spectrail.workers.task.receipts import SpanCounts

_MANY_UNKNOWN = 0.2  # of the events; a catalogue's new items and rare symbols stay below it


@dataclass(frozen=True)
class Checks:
    layout: Layout  # with the flags as the user gave them
    parts: Sequence[Part]
    ids_per_file: bool | None
    writes: bool  # `score`, not `evaluate`

    @cached_property
    def preview(self) -> Preview | None:
        if self.layout.settings.is_table:
            return None
        return preview_of(self.parts, self.layout, bool(self.ids_per_file))

    def before_reading(self) -> dict[str, Any]:
        """Flags that come back are settled by the data, and the log is to be read with them."""
        # No later file will come, so a flag that changes nothing in these is of no use.
        found = [
            f
            for f in findings_in(self.preview)
            if not (f.is_settled and f.is_small) or f.kind == "retries"
        ]
        if not (flags := settled_flags(found, self.layout.settings.accept)):
            self._report(found)
        return flags

    def after_reading(self, counts: Sequence[SpanCounts], suspicions: Suspicions) -> None:
        events, ids = sum(count.events for count in counts), suspicions.counts["ids"]
        length = events / ids if ids else None
        read = Read(self.layout, self.ids_per_file, counts, [], length, lambda: self.preview)
        self._report(suspicions.findings(read))

    def after_scoring(self, totals: Totals) -> None:
        """Episodes of one event are ordinary here, unless the model knows none of those events."""
        share = totals.unknown / max(totals.events, 1)
        if self.layout.settings.is_table or share <= _MANY_UNKNOWN:
            return
        is_lone = totals.episodes >= 0.95 * totals.events and share > 0.5
        lists = lists_as_text(self.preview) if is_lone and self.preview else None
        self._report([lists or unknown_symbols(share, totals.events, "model")])

    def _report(self, findings: Sequence[Finding | None]) -> None:
        # A runaway episode changes no other's score, and is what the scores are there to find.
        found = (
            replace(each, is_small=True) if self.writes and each.kind == "giant-id" else each
            for each in filter(None, findings)
        )
        report(found, self.layout.settings.accept)
