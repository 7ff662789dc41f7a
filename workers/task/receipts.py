"""What a finished unit says of itself. The catalog keeps one receipt for each live unit."""

import zlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from spectrail.records import from_stored, stored_as, to_stored
from spectrail.storage.groups import Group, Ref
from spectrail.workers.task.spans import Span

QUANTILES = 8  # of its keys: enough to balance ranges of keys, and short in the catalog
FAR_NUMBERS = "numbers outside the range of "  # begins the label of such unknowns
OPENING = 4_096  # codes; so many are alike only in a copy, and cost nothing to sum


@stored_as(
    "name fingerprint first stop days events nulls unknown opening",
    optional="strangers new latest symbols signs",  # a catalog has very many of these records
)
@dataclass(slots=True)
class SpanCounts:
    name: str
    fingerprint: str  # of the file as it was read
    first: int
    stop: int
    days: list[int] | None
    events: int = 0
    nulls: int = 0  # rows dropped
    unknown: float = 0  # events whose symbol the basis lacks; for a table, such cells per column
    opening: int = 0  # a checksum of the first codes, by which a copy of the file shows
    # The commonest unknown values and their events or rows, under labels that fit a sentence:
    # "the symbol 'x'", or "an unseen value in the column 'c'".
    unknowns: dict[str, int] = field(default_factory=dict)
    new: int = 0  # events of a catalogue's items that came after its basis
    latest: int | None = None  # with an idle duration, the greatest order key
    symbols: list[int] = field(default_factory=list)  # the events of each of the commonest
    signs: Any = None  # for the checks; None if an earlier release read the rows

    @classmethod
    def of(cls, span: Span) -> "SpanCounts":
        days = None if span.days is None else list(span.days)
        return cls(span.file.name, span.fingerprint, span.first, span.stop, days, signs={})

    def note(self, codes: np.ndarray, events: int, unknown: float) -> None:
        if not self.events:
            self.opening = zlib.crc32(codes[..., :OPENING].tobytes())
        self.events += events
        self.unknown += unknown


@stored_as(
    "ref spans sketched sample_below indexed spilled keys orders long_events repeats",
    optional="runs_of_repeats",
)
@dataclass(frozen=True, slots=True)
class Receipt:
    ref: Ref
    spans: list[SpanCounts]
    sketched: int  # events and episodes in its partial sketch
    sample_below: int  # its sample holds the pieces or rows whose hashes are lower
    indexed: int = 0  # pieces that were sketched and not saved
    spilled: int = 0  # pieces and events that were saved and not sketched
    keys: list[int] = field(default_factory=list)  # quantiles of both kinds' keys
    orders: list[int] = field(default_factory=list)  # the least and greatest of spilled events
    long_events: int = 0  # in pieces too long for the sample
    repeats: int = 0  # streamed events that equal the one before
    runs_of_repeats: dict[str, int] = field(default_factory=dict)  # if those are many

    @property
    def events(self) -> int:
        return sum(span.events for span in self.spans)

    @property
    def has_new_items(self) -> bool:
        return any(span.new for span in self.spans)

    def to_json(self) -> dict[str, Any]:
        return to_stored(self) | {"spans": list(map(to_stored, self.spans))}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Receipt":
        spans = [from_stored(SpanCounts, span) for span in saved["spans"]]
        return from_stored(cls, saved | {"ref": Ref(*saved["ref"]), "spans": spans})

    @classmethod
    def of_group(cls, group: Group) -> "Receipt":
        return cls.of(group.ref, group.meta)

    @classmethod
    def of(cls, ref: Ref, meta: dict[str, Any]) -> "Receipt":
        sketched = meta["events"] + meta["episodes"]
        return cls.from_json(
            meta["summary"] | {"ref": ref, "spans": meta["spans"], "sketched": sketched}
        )


@dataclass(frozen=True)
class Counts:
    events: int
    unknown: float
    nulls: int

    @property
    def unknown_share(self) -> float:
        return self.unknown / max(self.events, 1)

    @property
    def null_share(self) -> float:
        return self.nulls / max(self.events + self.nulls, 1)
