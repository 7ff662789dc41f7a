"""The files and units behind a sketch. It stands apart so that manifests stay small."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from spectrail.storage.groups import Ref
from spectrail.storage.upgrade.stores import current_catalog
from spectrail.workers.task.job import Place
from spectrail.workers.task.receipts import Counts, Receipt, SpanCounts
from spectrail.workers.task.spans import Days


class KnownFile(NamedTuple):
    fingerprint: str
    groups: int
    since: int  # the generation on top of which it was first read
    day: int | None  # of its date partition
    days: Days | None = None  # of its timestamps, if a window needed them
    newest: int | None = None  # the last of those that was not in the future
    group_days: tuple[Days, ...] = ()  # as `days`, for each row group if there are several

    def to_json(self) -> list[Any]:
        return list(self)

    @classmethod
    def from_json(cls, saved: list[Any]) -> "KnownFile":
        fingerprint, groups, since, day, days, newest, group_days = saved
        found = days and tuple(days), newest, tuple(map(tuple, group_days))
        return cls(fingerprint, groups, since, day, *found)


@dataclass(frozen=True)
class Catalog:
    files: dict[str, KnownFile] = field(default_factory=dict)  # by name
    units: list[Receipt] = field(default_factory=list)
    spill: bool = False  # ids go on from file to file, so streaming would mean reading twice
    excluded: str = ""  # the digest of the --exclude list that its units are right for

    @classmethod
    def read(cls, place: Place, ref: Ref, conditions: Iterable[str] = ()) -> "Catalog":
        """A build gives the store's `conditions` of --where, which an upgrade may need."""
        group = place.open(ref)
        saved = _lines(group.read("files")), _lines(group.read("units"))
        files, units = current_catalog(*saved, group.format, conditions)
        return cls(
            {name: KnownFile.from_json(rest) for name, *rest in files},
            list(map(Receipt.from_json, units)),
            group.meta["spill"],
            group.meta.get("excluded", ""),
        )

    def write(self, place: Place) -> Ref:
        arrays = {
            "files": _text([name, *known.to_json()] for name, known in self.files.items()),
            "units": _text(unit.to_json() for unit in self.units),
        }
        meta = {"spill": self.spill} | ({"excluded": self.excluded} if self.excluded else {})
        return place.writer("catalog").finish(meta, arrays)

    @property
    def spans(self) -> Iterator[SpanCounts]:
        return (span for unit in self.units for span in unit.spans)

    def fresh_files(self, generation: int) -> frozenset[str]:
        return frozenset(name for name, known in self.files.items() if known.since >= generation)

    def counts(self, files: frozenset[str] | None = None) -> Counts:
        return _counts([span for span in self.spans if files is None or span.name in files])

    def counts_by_day(self, files: frozenset[str]) -> list[Counts]:
        days = defaultdict(list)
        for span in self.spans:
            if span.name in files:
                days[self.files[span.name].day].append(span)
        return list(map(_counts, days.values()))


def _counts(spans: list[SpanCounts]) -> Counts:
    return Counts(
        sum(span.events for span in spans),
        sum(span.unknown for span in spans),
        sum(span.nulls for span in spans),
    )


def _text(records: Iterator[object]) -> np.ndarray:
    lines = "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records)
    return np.frombuffer(lines.encode(), np.uint8)


def _lines(text: np.ndarray) -> Iterator:
    return map(json.loads, text.tobytes().splitlines())
