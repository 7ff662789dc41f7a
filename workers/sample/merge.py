"""Merging the samples of several units into one group, which reads as a unit's sample does."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from spectrail.storage.groups import Group, GroupWriter, Ref
from spectrail.workers.episodes.pieces import Pieces
from spectrail.workers.sample.gather import Gathered, read_groups, read_pieces
from spectrail.workers.sample.keep import write_pieces, write_rows
from spectrail.workers.spill.runs import Run
from spectrail.workers.task.job import Job

# A merged sample holds about 1.2 times the solver's. A few huge ids could make it any size, so
# past this many times the solver's it keeps only lower hashes.
MOST_SIZES = 3


def merge_samples(sources: Sequence[Gathered], job: Job, below: int) -> Gathered:
    """What the sources have under `below`, or under the lowest threshold that any of them has."""
    below, writer = min(below, *(each.below for each in sources)), job.writer("sample")
    merge = _merge_rows if job.layout.settings.is_table else _merge_pieces
    meta, below = merge([each.ref for each in sources], below, job, writer)
    return Gathered(writer.finish(meta), below)


def _merge_rows(
    refs: Sequence[Ref], below: int, job: Job, writer: GroupWriter
) -> tuple[dict[str, Any], int]:
    def read(group: Group) -> tuple[Group, dict[str, np.ndarray]]:
        names = [name for name in group.arrays if name.startswith("sample_")]
        count = int(group.read("sample_key").searchsorted(below)) if names else 0
        return group, {n.removeprefix("sample_"): group.read(n, 0, count).copy() for n in names}

    parts: list[dict[str, np.ndarray]] = []
    spans: list[dict[str, str]] = []
    for group, part in read_groups(refs, job, read):
        if part:
            parts.append(part | {"source": part["source"] + len(spans)})
            spans += [{"name": span["name"]} for span in group.meta["spans"]]
    write_rows(parts, writer)
    return {"spans": spans}, below


def _merge_pieces(
    refs: Sequence[Ref], below: int, job: Job, writer: GroupWriter
) -> tuple[dict[str, Any], int]:
    """The merged group's meta, and the threshold that it is whole under.

    Its `spans` say where in which file each piece came from, which settles ties in the order.
    """
    size = job.family.ingest.sample_size(job.layout)
    parts: list[Pieces] = []
    spans: list[dict[str, Any]] = []
    long: Counter[tuple[int, int]] = Counter()

    def read(group: Group) -> tuple[Group, list[tuple[Run, Pieces]]]:
        return read_pieces(group, below)

    for group, sampled in read_groups(refs, job, read):
        for key, check, events in group.meta["long"]:
            long[key, check] += events
        for run, pieces in sampled:
            used, numbers = np.unique(pieces.source, return_inverse=True)
            parts.append(replace(pieces, source=(numbers + len(spans)).astype(np.int32)))
            for source in used.tolist():
                first, number = run.place_of(source)
                spans.append({"name": run.file_of(source), "first": first, "run": number})
        if sum(part.weight for part in parts) > MOST_SIZES * size:
            below = min(below, _hash_that_passes(parts, (MOST_SIZES - 1) * size))
            parts = [part.take(part.key < below) for part in parts]
    listed = [[*identity, events] for identity, events in long.items()]
    return {"runs": write_pieces(parts, writer), "spans": spans, "long": listed}, below


def _hash_that_passes(parts: Sequence[Pieces], weight: int) -> int:
    """The hash at which the pieces, from the lowest hash on, come to weigh more than this."""
    key = np.concatenate([part.key for part in parts])
    order = np.argsort(key)
    passed = np.concatenate([part.lengths.clip(1) for part in parts])[order].cumsum()
    return int(key[order[passed.searchsorted(weight, "right")]])
