"""Freeing what nothing needs. storage/layout.py says why this is safe beside a build."""

import errno
import logging
import os
import re
from collections.abc import Set
from contextlib import suppress
from dataclasses import replace
from typing import Any

from spectrail.errors import DamagedError, InputError, SpectrailError
from spectrail.flags import command
from spectrail.runner.messages import with_warnings
from spectrail.state.audit import catalog_if_sound, needed_groups, note_damage, noted_damage
from spectrail.state.catalog import Catalog
from spectrail.state.manifest import Manifest, Store, Version
from spectrail.storage import manifests
from spectrail.storage.layout import generation_of, list_groups
from spectrail.storage.objects import TEMPORARY
from spectrail.storage.sealed import FORMAT
from spectrail.workers.task.job import Place
from spectrail.workers.task.names import count_unused_names

log = logging.getLogger("spectrail")

_PURGED = "the reason was purged"
_HALF_WRITTEN = re.compile(rf"manifests/([0-9]+)\.json{re.escape(TEMPORARY)}\w+")


@command()
@with_warnings
def clean(
    store: str | os.PathLike[str], *, purge: bool = False, keep: int | None = None
) -> dict[str, Any]:
    """Delete orphans, and all versions but the served one and the newest `keep`.

    Every build does as much, with its own --keep.

    `purge` keeps only the served and the newest version, and also deletes uncommitted work, so a
    build that is running starts again.
    """
    if keep is not None and keep < 1:
        raise InputError(f"--keep must be at least 1, not {keep}.")
    opened = Store(store)
    sweep = _Sweep(opened)
    dropped: set[str] = set()

    def trimmed(manifest: Manifest) -> Manifest:
        fewer = manifest.keeping(keep or (1 if purge else manifest.settings.keep))
        gone = (kept for kept in manifest.kept if kept not in fewer.kept)
        dropped.clear()
        dropped.update(ref.path for kept in gone for ref in (kept.model, kept.trial))
        return replace(fewer, generation=manifest.number + 1) if purge else fewer

    noted = noted_damage(opened, opened.current()) if purge else set()
    try:
        manifest = opened.amend(trimmed)
    except SpectrailError as error:
        if getattr(error.__cause__, "errno", None) not in (errno.ENOSPC, errno.EDQUOT):
            raise
        # The commit needs room, so what it would free goes first. Should another command commit
        # in that moment and need some of it, the next build is told to make that again.
        early = sweep.delete_unneeded(trimmed(opened.current()), dropped)
        manifest = opened.amend(trimmed)
        noted |= early & _needed(opened, manifest)[1]
    if noted:
        note_damage(opened, manifest, noted)
    sweep.delete_unneeded(manifest, dropped)
    if purge:
        _redact_manifests(opened, manifest)
        _warn_of_names_left(opened, manifest)
    return {
        "objects_deleted": sweep.deleted,
        "bytes_freed": sweep.freed,
        "bytes_kept": sweep.kept,
        "versions_kept": [kept.version for kept in manifest.kept],
    }


def _redact_manifests(store: Store, newest: Manifest) -> None:
    """Earlier manifests cannot be deleted, so they lose the flags, paths and reasons that they had.

    They take the newest one's flags and sketch, as their own groups have just been deleted.
    """

    def redacted(version: Version | None) -> Version | None:
        is_held = version and version.held_back and version != newest.latest
        return replace(version, held_back=_PURGED) if version and is_held else version

    for number in range(1, newest.number):
        with suppress(DamagedError):
            old = store.manifest(number)
            blank = replace(old, settings=newest.settings, sketched=newest.sketched)
            blank = replace(blank, latest=redacted(old.latest), served=redacted(old.served))
            blank = replace(blank, held_back=old.held_back and _PURGED, solved=None)
            manifests.overwrite(store.objects, number, blank.to_json())


def _warn_of_names_left(store: Store, manifest: Manifest) -> None:
    place, sketched = Place(store.url, 0), manifest.sketched
    advice = "To erase it, run `spectrail build` with --rebase now, and purge again."
    if manifest.held_back or not manifest.is_solved:
        log.warning(
            "The served version may have been fitted to rows that are now deleted. To erase it, "
            "serve a new one, and purge again."
        )
    elif manifest.served and manifest.served.lineage and manifest.served.lineage.has_expired_rows:
        log.warning(
            "The served version continues one that was fitted to rows which have since expired. "
            "To erase them, run `spectrail solve` with --promote, and purge again."
        )
    if place.open(sketched.basis).format < FORMAT:
        log.warning("An earlier Spectrail chose the basis, so it may name anything. %s", advice)
    elif unused := count_unused_names(place, catalog_if_sound(store, manifest).units):
        log.warning(
            "The basis still names what the log no longer has: %s symbols or values. %s",
            *(f"{unused:,}", advice),
        )


def free_after_build(store: Store, manifest: Manifest) -> None:
    """Delete what nothing needs. A failure here does not undo the build, so it only warns."""
    try:
        _Sweep(store).delete_unneeded(manifest, set(), _fallback(store, manifest))
    except SpectrailError as error:
        log.warning("What the store no longer needs could not be deleted: %s", error)


def _fallback(store: Store, manifest: Manifest) -> set[str]:
    """Should this manifest be damaged, only the catalog before it lists the vanished days."""
    if manifest.settings.keep_missing and manifest.number > 1:
        with suppress(DamagedError):
            return {store.manifest(manifest.number - 1).sketched.catalog.path}
    return set()


class _Sweep:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.deleted = self.freed = self.kept = 0

    def delete_unneeded(
        self, manifest: Manifest, dropped: set[str], spared: Set[str] = frozenset()
    ) -> set[str]:
        """Returns the paths of the groups that went."""
        objects = self._store.objects
        manifest, needed = _needed(self._store, manifest)
        listed = list_groups(objects)
        paths = {p for p in listed if generation_of(p) < manifest.generation or p in dropped}
        paths -= needed | spared
        unneeded = [entry for path in paths for entry in listed[path]]
        self.freed += sum(entry.size for entry in unneeded)
        self.kept = sum(entry.size for path in listed.keys() - paths for entry in listed[path])
        for entry in objects.list("manifests"):
            if (name := _HALF_WRITTEN.fullmatch(entry.key)) and int(name[1]) <= manifest.number:
                unneeded.append(entry)
        objects.delete(entry.key for entry in unneeded)
        self.deleted += len(unneeded)
        return paths


def _needed(store: Store, manifest: Manifest) -> tuple[Manifest, set[str]]:
    """The manifest, or a newer one if another `clean` has overtaken it, and its groups' paths."""
    while True:
        try:
            catalog = Catalog.read(Place(store.url, 0), manifest.sketched.catalog)
            return manifest, {ref.path for ref in needed_groups(manifest, catalog)}
        except DamagedError:
            if (newer := store.current()).number == manifest.number:
                raise
            manifest = newer
