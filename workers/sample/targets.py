"""A stratum of the sample for each --target: the episodes that have it, under a higher threshold.

A unit keeps the streamed pieces that have a target, which are whole episodes. Of spilled ones it
keeps only the ids, since their other pieces may lie in any unit's spill.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from spectrail.data.symbols.event_coder import EventCoder
from spectrail.data.symbols.patterns import target_codes
from spectrail.solver.core.contracts import Stratum
from spectrail.solver.core.episodes import Episodes
from spectrail.storage.groups import Group, GroupWriter
from spectrail.workers.episodes.pieces import Pieces, new_id
from spectrail.workers.sample.gather import SamplePlan, read_groups
from spectrail.workers.sample.keep import ALL_HASHES, sample_hash
from spectrail.workers.sample.stretches import Sampled, as_episodes
from spectrail.workers.spill import runs
from spectrail.workers.spill.locate import Located, Sources, locate
from spectrail.workers.task.job import Job

ENOUGH = 3_000  # episodes with a target, which fix its rate to 2%; a sample that has them will do
MOST_EVENTS = 400_000  # in a stratum, which is about what a head can learn from
UNIT_SHARE = 0.25  # of the room for a unit's sample, that each target may have besides
LEAST_ROOM = 20_000  # events, so that one small file cannot lower the threshold for all


def has_target(
    symbols: np.ndarray, offsets: np.ndarray, code: int, coder: EventCoder
) -> np.ndarray:
    """For each piece or episode."""
    met = np.flatnonzero((symbols % coder.stride if coder.actions else symbols) == code)
    return np.diff(met.searchsorted(offsets)) > 0


class TargetSample:
    """What one unit keeps for one target. The threshold falls by halves until that fits."""

    def __init__(self, code: int, coder: EventCoder, sampled_events: float) -> None:
        self._code, self._coder, self._name = code, coder, f"target{code}_"
        self._room, self._below = max(UNIT_SHARE * sampled_events, LEAST_ROOM), ALL_HASHES
        self._whole: list[Pieces] = []
        self._ids = np.zeros((3, 0), np.int64)  # hash, key and check

    def add(self, pieces: Pieces, are_whole: bool) -> None:
        found = pieces.take(has_target(pieces.symbols, pieces.offsets, self._code, self._coder))
        hashes = sample_hash(found.key, found.check)
        if are_whole:
            self._whole.append(replace(found, key=hashes, check=0 * hashes, order=None))
        else:
            self._ids = np.hstack([self._ids, [hashes, found.key, found.check]])
        while self._kept() > self._room:
            self._below //= 2

    def write(self, writer: GroupWriter) -> tuple[list[dict[str, Any]], dict[str, int]]:
        """What the unit's meta is to say: its runs, and its threshold."""
        written, parts = [], [part for part in self._whole if len(part)]
        if parts:
            whole = Pieces.concatenate(parts).by_id()
            written.append(runs.write_run(writer, f"{self._name}whole", whole))
        if self._ids.size:
            writer.add(f"{self._name}ids", self._ids.T.copy(), quick=True)
        return written, {f"{self._name}below": self._below}

    def _kept(self) -> int:
        """Drop what is over the threshold, and count the rest."""
        self._ids = self._ids[:, self._ids[0] < self._below]
        if self._whole:
            whole = Pieces.concatenate(self._whole)
            self._whole = [whole.take(whole.key < self._below)]
        return self._ids.size + sum(len(part.symbols) for part in self._whole)


def gather_strata(plan: SamplePlan, job: Job, sample: Episodes) -> dict[int, Stratum]:
    """For the targets of which the sample has too few, and the log has more."""
    share, strata = len(sample.symbols) / max(plan.events, 1), {}
    for code in target_codes(job.layout.settings.target, job.coder.observations):
        seen = has_target(sample.symbols, sample.offsets, code, job.coder).sum()
        if share > 0.5 or seen >= ENOUGH or plan.long_events > plan.events // 10:
            continue
        parts, below = _pieces(plan, job, f"target{code}_")
        if parts and below / ALL_HASHES > share:
            episodes, fresh = as_episodes(parts, job, plan.uncut, cuts_long=False)
            kept = np.flatnonzero(has_target(episodes.symbols, episodes.offsets, code, job.coder))
            kept = kept[np.argsort(episodes.keys[kept], kind="stable")]
            strata[code] = Stratum(episodes.take(kept), share * ALL_HASHES / below, fresh[kept])
    return strata


def _pieces(plan: SamplePlan, job: Job, name: str) -> tuple[list[Sampled], int]:
    """The ids with the lowest hashes, each as one piece; and the threshold that they are under."""

    def read(group: Group) -> tuple[int, np.ndarray, list[Sampled]]:
        ids = group.read(f"{name}ids") if f"{name}ids" in group.arrays else np.zeros((0, 3), int)
        whole = []
        for run in runs.Run.all_of(group, f"{name}whole"):
            pieces = run.pieces((0, below - 1))
            is_fresh = [run.file_of(source) in plan.fresh for source in pieces.source.tolist()]
            whole.append(_sampled(pieces, np.array(is_fresh, bool)))
        return group.meta[f"{name}below"], ids, whole

    below, ids, parts = ALL_HASHES, np.zeros((0, 3), np.int64), list[Sampled]()
    for own_below, own_ids, own in read_groups(plan.refs, job, read):
        ids, parts = np.vstack([ids, own_ids]), parts + own
        hashes = np.unique(np.concatenate([ids[:, 0], *(part.pieces.key for part in parts)]))
        below = min(below, own_below, *hashes[ENOUGH : ENOUGH + 1].tolist())
        ids, parts = ids[ids[:, 0] < below], _under(parts, below)
    parts += _from_spill(ids, plan, job)
    if parts:
        keys, lengths = (
            np.concatenate([getattr(p.pieces, n) for p in parts]) for n in ("key", "lengths")
        )
        order = np.argsort(keys)
        below = min([below, *keys[order][lengths[order].cumsum() > MOST_EVENTS][:1].tolist()])
    return _under(parts, below), below


def _from_spill(ids: np.ndarray, plan: SamplePlan, job: Job) -> list[Sampled]:
    """All the events of these ids, from every unit."""
    if not len(ids):
        return []
    keys = np.unique(ids[:, 1])
    bounds = int(keys[0]), int(keys[-1])
    sources = Sources(plan.spilled.runs(job, bounds, "spill"))
    located = Located.sorted_from(
        [locate(sources, n, bounds, keys) for n in range(len(sources.runs))]
    )
    located = located[np.isin(sample_hash(located.key, located.check), ids[:, 0])]
    owners = np.cumsum(new_id(located.key, located.check)) - 1
    # An id that is longer than this comes into the sample in stretches, and not by its hash.
    located = located[(np.bincount(owners, located.length) <= runs.LONG_PIECE)[owners]]
    if not len(located):
        return []
    is_fresh = np.array([file in plan.fresh for file in sources.files])[located.source]
    pieces = located.load(sources)
    return [Sampled.of_ids(replace(pieces, key=sample_hash(pieces.key, pieces.check)), is_fresh)]


def _sampled(pieces: Pieces, is_fresh: np.ndarray) -> Sampled:
    order = np.zeros(len(pieces.symbols), np.int64) if pieces.order is None else pieces.order
    is_whole = np.ones(len(pieces), bool)
    return Sampled(
        replace(pieces, order=order),
        is_whole,
        is_whole,
        is_fresh,
        np.full(len(pieces), runs.LOWEST),
    )


def _under(parts: Sequence[Sampled], below: int) -> list[Sampled]:
    masks = ((part, part.pieces.key < below) for part in parts)
    return [part.take(kept) for part, kept in masks if kept.any()]
