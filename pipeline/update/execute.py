"""Carrying out a plan. All that it writes stays unseen until the commit."""

import logging
from dataclasses import dataclass, replace
from typing import Any

from spectrail.data.checks.after import unknown_symbols
from spectrail.data.values.findings import report
from spectrail.errors import InputError
from spectrail.runner.runner import Runner
from spectrail.state import audit
from spectrail.state.catalog import Catalog
from spectrail.state.manifest import Manifest, Store
from spectrail.storage.groups import Ref
from spectrail.storage.layout import FOLDERS
from spectrail.storage.permissions import close_store, mode_after
from spectrail.update import guards
from spectrail.update.age import (
    facts_of_the_log,
    needs_census,
    parts_of_the_night,
    reason_to_rebase,
)
from spectrail.update.basis import check_serves, job_for, obtain_basis
from spectrail.update.changes import find_changes
from spectrail.update.closing import few_ended
from spectrail.update.mirror import Mirror, Tally
from spectrail.update.plan import Plan
from spectrail.workers.episodes.ending import check_end_symbols
from spectrail.workers.fit.judge import broken_by_counts
from spectrail.workers.fit.pilot import no_events
from spectrail.workers.fit.vocabulary import count_confused_items
from spectrail.workers.sums.total import Total
from spectrail.workers.task.names import count_unused_names
from spectrail.workers.task.receipts import Counts, SpanCounts

log = logging.getLogger("spectrail")


@dataclass(frozen=True)
class Mirrored:
    basis: Ref
    facts: dict[str, Any]
    catalog: Catalog
    total: Total
    rebased: str | None = None  # the reason


def execute(plan: Plan, runner: Runner, tally: Tally) -> Mirrored:
    _keep_as_private_as_the_logs(plan)
    if plan.before is None or plan.is_afresh:
        return _afresh(plan, runner, tally)
    sketched = plan.before.sketched
    sizes = sketched.events, sketched.episodes
    total = Total(sketched.total, *sizes, sketched.digest, sketched.running, sketched.layers)
    mirrored = _mirror(plan, sketched.basis, sketched.basis_facts, total, runner, tally)
    if mirrored.total == total:
        _look_for_damage(plan, plan.before, runner)
    elif reason := _reason_for_a_new_basis(plan, plan.before, mirrored, runner):
        log.warning("Rebasing, which reads the whole log again: %s.", reason)
        changes = find_changes(Catalog(), plan.inventory, [], (), plan.request.unit_events, runner)
        # If the log has symbols that the basis lacks, a pilot could miss them again.
        census = bool(plan.layout.observation and mirrored.catalog.counts().unknown)
        return _afresh(replace(plan, rebased=reason, changes=changes), runner, tally, census)
    elif advice := mirrored.facts.get("advice"):  # from an upgrade, to be given once
        log.warning("%s", advice)
        return replace(mirrored, facts={n: v for n, v in mirrored.facts.items() if n != "advice"})
    return mirrored


def _keep_as_private_as_the_logs(plan: Plan) -> None:
    if plan.settings.permissions == "logs" and plan.request.table is None:
        read = (span.file.url for unit in plan.changes.unread for span in unit.spans)
        close_store(plan.place.store, mode_after(read, plan.place.store), FOLDERS)


def _afresh(plan: Plan, runner: Runner, tally: Tally, census: bool = False) -> Mirrored:
    settings = plan.settings
    if plan.before is None and not runner.is_local:
        guards.check_workers_see(plan.place, runner)
    with tally.timing("basis"):
        work = plan.inventory.work({}, runner)
        if not work and plan.inventory.window:
            raise _no_events(plan)
        basis = obtain_basis(
            plan.place, settings, plan.layout, work, runner, census and not settings.bins
        )
    facts = plan.place.open(basis).meta["facts"]
    check_serves(facts["methods"], settings.method, settings.basis_from or plan.place.store)
    mirrored = _mirror(plan, basis, facts, None, runner, tally)
    if not (census or settings.basis_from) and needs_census(facts, mirrored.catalog):
        log.info("The log has symbols that the pilot missed, so it is read once more.")
        return _afresh(plan, runner, tally, census=True)
    share, expected = mirrored.catalog.counts().unknown_share, facts["unknown_share"]
    if share > 2 * expected + 0.05:
        report([unknown_symbols(share, mirrored.total.events, "basis")], settings.accept)
    return replace(mirrored, facts=facts_of_the_log(facts, mirrored.catalog), rebased=plan.rebased)


def _mirror(
    plan: Plan, basis: Ref, facts: dict[str, Any], old: Total | None, runner: Runner, tally: Tally
) -> Mirrored:
    is_sound = old and plan.damaged.isdisjoint(ref.path for ref in (old.ref, *old.layers))
    total = old if is_sound and plan.catalog.units else None
    with tally.timing("sketch"):
        job = job_for(plan.place, plan.settings, basis, plan.layout)
        if old is None and job.layout.idle and not plan.layout.idle:
            log.info(
                "Many episodes are still running, so one counts as ended only after a silence of "
                "%s, and the model lags the log by as much. To change that, give --idle a "
                "duration, or none.",
                facts["idle"],
            )
        if plan.settings.end_symbol:
            check_end_symbols(plan.layout, job.coder)
        if plan.settings.target:
            saved = plan.before.settings.target if plan.before else ()
            guards.check_targets(plan.settings.target, saved, job.coder.observations)
        mirror = Mirror(plan, job, runner, tally)
        if old and total and not mirror.has_work:
            return Mirrored(basis, facts, replace(plan.catalog, files=plan.inventory.known), old)
        added = mirror.read()
    events = sum(unit.events for unit in (*mirror.changes.kept, *added))
    if not events:
        plan.place.delete([unit.ref for unit in added])
        raise _no_events(plan)
    plan.check_shrinking(events)
    with tally.timing("reduce"):
        mirrored = Mirrored(basis, facts, *mirror.add_up(added, total))
    report([few_ended(mirrored.total)], plan.settings.accept)
    return mirrored


def _look_for_damage(plan: Plan, manifest: Manifest, runner: Runner) -> None:
    """A build with nothing new has time for this, and may have been run to repair."""
    store = Store(plan.place.store)
    refs = audit.touched(store, manifest, audit.needed_groups(manifest, plan.catalog))
    for path, faults in audit.find_faults(store, manifest, refs, runner).items():
        if path not in plan.damaged:
            raise faults[0]


def _no_events(plan: Plan) -> InputError:
    logs = ", ".join(plan.settings.logs)
    if plan.inventory.window:
        return InputError(f"No row of {logs} lies in the window. Check --window and --until.")
    return no_events(plan.layout, logs)


def _reason_for_a_new_basis(
    plan: Plan, before: Manifest, mirrored: Mirrored, runner: Runner
) -> str | None:
    """If one is needed, and may be chosen."""
    # Another store's basis never claimed to name only what this log has.
    erased = None if plan.settings.basis_from else _erased(plan, mirrored)
    reason = erased or _aged(before, mirrored) or _confused(plan, mirrored, runner)
    if reason is None:
        return None
    catalog, served, settings = mirrored.catalog, before.served, plan.settings
    # One broken night must not fill the vocabulary with its rubbish.
    if (
        served
        and before.settings.logs == settings.logs
        and not (before.held_back or served.held_back)
    ):
        usual = Counts(served.events, served.unknown, served.nulls)
        if broken_by_counts(parts_of_the_night(before, catalog), usual):
            return None
    if plan.inventory.missing:
        advice = "It cannot be chosen again, since files kept by --keep-missing are gone."
    elif settings.rebase == "never" or settings.basis_from:
        advice = "To choose it again, build once with --rebase now."
    else:
        return reason
    log.warning("The basis no longer fits: %s. %s", reason, advice)
    return None


def _aged(before: Manifest, mirrored: Mirrored) -> str | None:
    if mirrored.total.digest == before.sketched.digest:
        return None
    catalog = mirrored.catalog
    # Builds that solve nothing must not dilute tonight's files with their own.
    nights = map(catalog.fresh_files, sorted({before.solved_generation, before.generation}))
    reasons = (reason_to_rebase(mirrored.facts, catalog, n) for n in nights)
    return next(filter(None, reasons), None)


def _confused(plan: Plan, mirrored: Mirrored, runner: Runner) -> str | None:
    """If new items of a catalogue are counted as one."""
    if units := [unit.ref for unit in mirrored.catalog.units if unit.has_new_items]:
        job = job_for(plan.place, plan.settings, mirrored.basis, plan.layout)
        if confused := runner.call(count_confused_items, units, job):
            return f"{confused:,} new items share the hash that they are counted under"
    return None


def _erased(plan: Plan, mirrored: Mirrored) -> str | None:
    """If rows were deleted, as opposed to expiring, and the basis names what only they had."""
    inventory = plan.inventory
    days = [live.known.day for live in inventory.live.values() if live.known.day is not None]
    oldest = min(days, default=None)

    def was_deleted(span: SpanCounts) -> bool:
        if live := inventory.live.get(span.name):
            return live.known.fingerprint != span.fingerprint
        known = plan.catalog.files[span.name]
        is_oldest = known.day is not None and oldest is not None and known.day < oldest
        return not (is_oldest or inventory.is_expiring(known) or plan.skipped)

    deleted = [
        unit
        for unit in plan.changes.removed
        if unit.ref.path in plan.outdated or any(map(was_deleted, unit.spans))
    ]
    if unused := count_unused_names(plan.place, mirrored.catalog.units, deleted):
        return f"{unused:,} of the basis's symbols or values came only from rows that were deleted"
    return None
