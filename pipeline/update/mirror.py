"""Bringing the sketch into line with the files, under one basis."""

import logging
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from spectrail.errors import InputError
from spectrail.runner.runner import Runner
from spectrail.state.catalog import Catalog
from spectrail.storage.groups import Ref
from spectrail.storage.upgrade.hashes import scope_of
from spectrail.update import closing
from spectrail.update.changes import Changes, check_cover, find_changes, find_orphans
from spectrail.update.checks import check_read
from spectrail.update.plan import Plan
from spectrail.update.reduce import add_up, stitch_changes, units_to_spill
from spectrail.workers.ingest.unit import Reading, read_unit
from spectrail.workers.sample.gather import sample_rate
from spectrail.workers.sample.keep import ALL_HASHES
from spectrail.workers.sums.total import Total
from spectrail.workers.task.job import Job
from spectrail.workers.task.receipts import Receipt
from spectrail.workers.task.spans import Unit

log = logging.getLogger("spectrail")


@dataclass
class Tally:
    """What one run has done, over all its attempts."""

    run: str = field(default_factory=lambda: secrets.token_hex(4))
    seconds: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(("basis", "sketch", "reduce", "solve"), 0.0)
    )
    events_read: int = 0
    events_resumed: int = 0
    events_removed: int = 0
    scratch: list[Ref] = field(default_factory=list)

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[stage] += time.perf_counter() - started


class Mirror:
    """Takes up what an interrupted build finished; `read` and then `add_up` do the rest."""

    def __init__(self, plan: Plan, job: Job, runner: Runner, tally: Tally) -> None:
        self._job, self._settings, self._inventory = job, plan.settings, plan.inventory
        self._runner, self._tally, self._damaged = runner, tally, plan.damaged
        self._plan = plan
        before = Catalog() if plan.is_afresh else plan.catalog
        self._spills = before.spill
        self._scope = scope_of(job.basis_ref, job.layout, job.ids_per_file, job.open_ends)
        orphans = find_orphans(job, self._scope, runner)
        self._orphans = [unit for unit, _ in orphans]
        self._own = {unit.ref.path for unit, run in orphans if run == tally.run}

        def changes() -> Changes:
            most, unfit = plan.request.unit_events, self._damaged | plan.outdated
            return find_changes(before, plan.inventory, self._orphans, unfit, most, runner)

        self.changes = changes() if orphans else plan.changes
        if thin := self._thinly_sampled():
            log.info("The log has shrunk so far that the rest is read again, for a larger sample.")
            self._damaged |= thin
            self.changes = changes()

    @property
    def has_work(self) -> bool:
        return bool(self.changes or self._unsaved(self.changes.kept))

    def read(self) -> list[Receipt]:
        """The units that are new to the total."""
        changes, settings = self.changes, self._settings
        layout = self._job.layout
        must_spill = settings.keep_missing or bool(layout.gap or layout.idle)
        read = self._read(changes.unread, self._spills or must_spill, "Sketching")
        resumed = sum(unit.events for unit in changes.adopted if unit.ref.path not in self._own)
        added = [*changes.adopted, *read]
        self._tally.events_read = sum(unit.events for unit in added) - resumed
        self._tally.events_resumed = resumed
        self._tally.events_removed = sum(unit.events for unit in changes.removed)
        return added

    def add_up(self, added: list[Receipt], total: Total | None) -> tuple[Catalog, Total]:
        """Change the old `total`, or sum everything afresh if there is none to trust."""
        runner, kept, removed = self._runner, self.changes.kept, self.changes.removed
        before, job = (closing.as_of([*kept, *units], self._job) for units in (removed, added))
        crossed, others = closing.crossed(kept, before, job)
        new, old = added, kept
        is_sound = self._damaged.isdisjoint(unit.ref.path for unit in removed)
        if not (total and is_sound) or _events([*removed, *crossed]) > _events(others):
            total, added, kept, removed, crossed = None, [*kept, *added], [], [], []
        wanted = units_to_spill(added, kept, job, runner)
        self._spills |= 2 * _events([u for u in added if u.ref.path in wanted]) > _events(added)
        spilled = self._spilled([*added, *kept], wanted)
        added, kept = ([spilled.get(u.ref.path, u) for u in units] for units in (added, kept))
        differences, leaving = [], removed
        if kept and before != job:  # out as the old end of the log saw them, and in as the new does
            differences += stitch_changes([], [*removed, *crossed], others, before, runner)[0]
            differences += stitch_changes(crossed, [], others, job, runner)[0]
            leaving = []
        stitched, suspicions = stitch_changes(added, leaving, kept, job, runner)
        differences += stitched
        self._tally.scratch += differences

        terms = [(ref, 1) for ref in differences]
        terms += [(unit.ref, 1) for unit in added if unit.sketched]
        terms += [(unit.ref, -1) for unit in removed if unit.sketched]
        summed, scratch = add_up(total, terms, bool(removed), job, runner)
        self._tally.scratch += scratch
        units = [*kept, *added]
        check_cover(units, self._inventory)
        check_read(self._plan, job.layout, new, old, suspicions, summed.events, summed.episodes)
        if summed.events != _events(units) and not job.layout.unique:  # which drops repeats
            raise RuntimeError(f"The total has {summed.events} events, not {_events(units)}")
        return Catalog(self._inventory.known, units, self._spills), summed

    def _thinly_sampled(self) -> set[str]:
        changes = self.changes
        if _events(changes.removed) <= changes.events or self._inventory.missing:
            return set()
        least = self._sample_rate * ALL_HASHES / 3
        return {unit.ref.path for unit in changes.kept if unit.sample_below < least}

    @property
    def _sample_rate(self) -> float:
        size = self._job.family.ingest.sample_size(self._job.layout)
        return sample_rate(size, self.changes.events)

    def _unsaved(self, units: Sequence[Receipt]) -> set[str]:
        """With --keep-missing, every event must be saved while its file is still there."""
        if not self._settings.keep_missing:
            return set()
        return {u.ref.path for u in units if u.indexed and self._inventory.unit_of(u)}

    def _spilled(self, units: Sequence[Receipt], wanted: set[str]) -> dict[str, Receipt]:
        """For each wanted unit, one of the same rows that has all its events saved."""
        wanted = wanted | self._unsaved(units)
        spare = {_rows(unit): unit for unit in self._orphans if not unit.indexed}
        found, again = {}, {}
        for unit in (unit for unit in units if unit.ref.path in wanted):
            if _rows(unit) in spare:
                found[unit.ref.path] = spare[_rows(unit)]
            elif to_read := self._inventory.unit_of(unit):
                again[unit.ref.path] = to_read
            else:
                raise InputError(
                    f"Episodes of {unit.spans[0].name} go on in newer files, but it vanished "
                    "before --keep-missing could save its events. Bring the file back, or let it "
                    "go with one build that has --no-keep-missing."
                )
        if again:
            events = f"{sum(unit.events for unit in again.values()):,}"
            log.info("Reading %s events once more, to save episodes that may go on.", events)
        read = self._read(list(again.values()), True, "Saving episodes")
        return found | dict(zip(again, read, strict=True))

    def _read(self, units: Sequence[Unit], spill: bool, label: str) -> list[Receipt]:
        job = self._job
        how = Reading(self._scope, self._tally.run, self._sample_rate, spill)
        weights = [unit.events for unit in units]
        return self._runner.map(read_unit, units, job, how, label=label, weights=weights)


def _events(units: Sequence[Receipt]) -> int:
    return sum(unit.events for unit in units)


def _rows(unit: Receipt) -> str:
    return repr([(s.name, s.fingerprint, s.first, s.stop, s.days) for s in unit.spans])
