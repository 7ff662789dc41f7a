"""Freeing what nothing needs. storage/layout.py says why this is safe beside a build."""

import errno
import os
import re
from dataclasses import replace
from typing import Any

from spectrail.errors import DamagedError, InputError, SpectrailError
from spectrail.flags import command
from spectrail.state.audit import needed_groups, note_damage, noted_damage
from spectrail.state.catalog import Catalog
from spectrail.state.manifest import Manifest, Store
from spectrail.storage.layout import generation_of, list_groups
from spectrail.storage.objects import TEMPORARY
from spectrail.workers.task.job import Place

KEEP = 7
_HALF_WRITTEN = re.compile(rf"manifests/([0-9]+)\.json{re.escape(TEMPORARY)}\w+")


@command()
def clean(
    store: str | os.PathLike[str], *, purge: bool = False, keep: int | None = None
) -> dict[str, Any]:
    """Delete orphans, and all versions but the served one and the newest `keep`.

    `purge` keeps only the served and the newest version, and also deletes uncommitted work, so a
    build that is running starts again.
    """
    if keep is not None and keep < 1:
        raise InputError(f"--keep must be at least 1, not {keep}.")
    opened = Store(store)
    sweep = _Sweep(opened)
    dropped: set[str] = set()

    def trimmed(manifest: Manifest) -> Manifest:
        fewer = manifest.keeping(keep or (1 if purge else KEEP))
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
    return {
        "objects_deleted": sweep.deleted,
        "bytes_freed": sweep.freed,
        "bytes_kept": sweep.kept,
        "versions_kept": [kept.version for kept in manifest.kept],
    }


class _Sweep:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.deleted = self.freed = self.kept = 0

    def delete_unneeded(self, manifest: Manifest, dropped: set[str]) -> set[str]:
        """Returns the paths of the groups that went."""
        objects = self._store.objects
        manifest, needed = _needed(self._store, manifest)
        listed = list_groups(objects)
        paths = {p for p in listed if generation_of(p) < manifest.generation or p in dropped}
        paths -= needed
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
