"""What a build is to do, from the manifest and the listing. Planning writes nothing."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from spectrail.data.checks.files import with_other_logs
from spectrail.data.sources.files import LogFile
from spectrail.data.values.layout import Layout
from spectrail.errors import InputError
from spectrail.options.settings import Settings
from spectrail.runner.runner import Runner
from spectrail.state import audit
from spectrail.state.catalog import Catalog
from spectrail.state.manifest import Manifest, Overtaken, Store
from spectrail.storage import manifests
from spectrail.storage.upgrade.hashes import shape_of
from spectrail.update import exclusions, guards
from spectrail.update.basis import check_serves
from spectrail.update.changes import Changes, find_changes
from spectrail.update.inventory import Inventory
from spectrail.update.recheck import rechecked
from spectrail.update.request import Request, list_files, settle_layout, settle_settings
from spectrail.workers.task.job import Place

log = logging.getLogger("spectrail")


@dataclass(frozen=True)
class Plan:
    request: Request
    place: Place
    after: int  # the number of the manifest that it stands on
    before: Manifest | None  # the newest one that can be read
    mends: bool  # a newer one is damaged
    settings: Settings
    layout: Layout
    shape: str
    catalog: Catalog  # as it was
    damaged: frozenset[str]  # the paths of groups
    skipped: list[str]  # files that cannot be read
    inventory: Inventory
    rebased: str | None  # why a store that has a basis needs a new one
    changes: Changes  # not counting what an interrupted build has finished
    outdated: frozenset[str]  # the paths of units that were read under another --exclude
    rechecked: frozenset[str]  # and of those of an earlier release, whose signs were just noted

    @property
    def is_afresh(self) -> bool:
        return self.before is None or self.rebased is not None

    def to_json(self) -> dict[str, Any]:
        """What a dry run shows."""
        unread = self.changes.unread
        is_done = self.before and replace(self.before, settings=self.settings).is_solved
        return {
            "files_to_read": len({span.file.name for unit in unread for span in unit.spans}),
            "events_to_read": sum(unit.events for unit in unread),
            "events_to_remove": sum(unit.events for unit in self.changes.removed),
            "units": len(unread),
            "new_basis": self.is_afresh,
            "solve": bool(self.changes or not is_done),
        }

    def check_shrinking(self, events: int) -> None:
        before, request = self.before, self.request
        if not before or before.sketched.shape != self.shape or request.allow_shrink:
            return
        guards.check_shrinking(self.catalog, self.inventory, events)
        if request.until is None and before.settings.window == self.settings.window:
            guards.check_window_jump(self.catalog, self.inventory, events)


def plan_build(
    store: Store, request: Request, runner: Runner, skipped: Collection[str], check_everything: bool
) -> Plan:
    after = manifests.newest_number(store.objects)
    before, mends = store.soundest()
    after, generation = (before.number, before.generation) if before else (after, after)
    settings = settle_settings(request, before, store.url)
    lists = exclusions.lists_of(settings)
    not_logs = {file.url for file in lists}
    others: list[LogFile] = []
    listed = list_files(request, settings, before, store.url, others)
    listed, others = ([f for f in each if f.url not in not_logs] for each in (listed, others))
    files = [file for file in listed if file.url not in skipped]
    if not files and not (before and settings.keep_missing and not request.rebase_now):
        raise InputError(f"No file of {', '.join(settings.logs)} is there and can be read.")
    if files:
        runner.check_sees(files[0].url)
    if before:
        runner.check_sees(f"{store.url}/{manifests.key_of(after)}")
    layout = settle_layout(request, settings, before, files)
    layout = replace(layout, settings=replace(layout.settings, accept=settings.accept))
    if others:
        listed = with_other_logs(listed, others, layout)
        files = [file for file in listed if file.url not in skipped]
    catalog, damaged = _audit(store, before, runner, check_everything)
    if before and mends:
        log.warning("The newest manifest is damaged, so this build goes on from an older one.")
    unreadable = [file for file in listed if file.url in skipped]
    known = catalog if before is None or before.sketched.layout == layout else _unread(catalog)
    inventory = Inventory(
        files, unreadable, known, layout, settings, request.until, generation, runner
    )
    rebased = None
    if before and before.sketched.basis.path in damaged:
        rebased = "the basis was damaged"
    elif before and request.rebase_now:
        rebased = "asked for with --rebase now"
    elif before:
        check_serves(before.sketched.basis_facts["methods"], settings.method, store.url)
    names = inventory.known.keys() | {file.name for file in listed} if lists else ()
    excluded = exclusions.read_excluded(lists, layout, bool(settings.ids_per_file), names)
    layout, place = replace(layout, excluded=excluded), Place(store.url, generation)
    outdated = {} if rebased else exclusions.outdated_units(catalog, damaged, layout, place, runner)
    is_misread: dict[str, bool] = {}
    if not rebased:
        catalog, is_misread = rechecked(catalog, inventory, layout, runner)
        outdated = {path: False for path in is_misread if is_misread[path]} | outdated
    if before and settings.keep_missing:
        is_moved = before.settings.logs != settings.logs and request.flags["keep_missing"] is None
        is_unknown = not catalog.files and before.sketched.catalog.path in damaged
        lost = guards.lost_files(catalog, inventory, damaged, bool(rebased))
        _check_kept_files(request, inventory, lost, is_moved, is_unknown, bool(rebased))
        inventory.forget(lost)
        outdated = _of_files_at_hand(outdated, catalog, inventory, request)
    kept = Catalog() if rebased else catalog
    changes = find_changes(kept, inventory, [], {*damaged, *outdated}, request.unit_events, runner)
    shape = shape_of(settings, layout)
    state = catalog, damaged, sorted(skipped), inventory, rebased, changes, frozenset(outdated)
    return Plan(
        request, place, after, before, mends, settings, layout, shape, *state, frozenset(is_misread)
    )


def _unread(catalog: Catalog) -> Catalog:
    """What was learnt of the files holds only as long as they are read the same way."""
    vanishing = {name: known for name, known in catalog.files.items() if known.day is not None}
    return Catalog({name: known._replace(fingerprint="") for name, known in vanishing.items()})


def _audit(
    store: Store, before: Manifest | None, runner: Runner, everything: bool
) -> tuple[Catalog, frozenset[str]]:
    if before is None:
        return Catalog(), frozenset()
    catalog = audit.catalog_if_sound(store, before)
    refs = audit.needed_groups(before, catalog)
    refs = refs if everything else audit.vital_or_noted(store, before, refs)
    found = audit.find_faults(store, before, refs, runner)
    if found and manifests.newest_number(store.objects) != before.number:
        raise Overtaken
    for fault, *_ in found.values():
        log.warning(
            "%s %s. Whatever the store still needs of it will be made again.",
            fault.key,
            fault.cause,
        )
    return catalog, frozenset(found)


def _of_files_at_hand(
    outdated: dict[str, bool], catalog: Catalog, inventory: Inventory, request: Request
) -> dict[str, bool]:
    """A vanished day cannot be read again: what it left out stays out, and no more can go."""
    named = [path for path, holds in outdated.items() if holds]
    lost = guards.lost_files(catalog, inventory, named, rebasing=False)
    if lost and not request.allow_shrink:
        raise guards.loss_of_kept_files(lost, "--exclude needs files to be read again")
    inventory.forget(lost)
    missing = set(inventory.missing)
    gone = {u.ref.path for u in catalog.units if any(span.name in missing for span in u.spans)}
    return {path: holds for path, holds in outdated.items() if path not in gone}


def _check_kept_files(
    request: Request,
    inventory: Inventory,
    lost: list[str],
    is_moved: bool,
    is_unknown: bool,
    rebasing: bool,
) -> None:
    if inventory.too_new and not request.allow_shrink:
        raise guards.loss_of_kept_files(inventory.too_new, "--until ends the window earlier")
    if is_moved and inventory.missing:
        raise InputError(
            f"The store keeps days that the new LOGS lack, as of {inventory.missing[0]}. "
            "Add --keep-missing if the log has only moved, or --no-keep-missing to drop them."
        )
    if (lost or is_unknown) and not request.allow_shrink:
        cause = "A new basis needs the whole log" if rebasing else "The store is damaged"
        raise guards.loss_of_kept_files(lost, cause)
