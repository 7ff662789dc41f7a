"""Looking at a store without changing what it serves: `status`, `verify` and `open_sketch`."""

import os
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any

from spectrail.errors import DamagedError, SpectrailError
from spectrail.flags import command
from spectrail.records import to_stored
from spectrail.state.manifest import Manifest, Store, Version
from spectrail.storage.groups import Group

if TYPE_CHECKING:
    import zarr

MOST_LISTED = 90  # versions, beside those that are kept: a quarter, at one request each
_VERSION_KEYS = (
    "version created method events episodes loss baseline_loss candidates drift held_back"
)


def summary(manifest: Manifest) -> dict[str, Any]:
    sketched = manifest.sketched
    return {
        "family": manifest.settings.family,
        "served_version": manifest.served.version if manifest.served else None,
        "latest_version": manifest.latest.version if manifest.latest else None,
        "held_back": manifest.held_back,
        "files": sketched.files,
        "events": sketched.events,
        "episodes": sketched.episodes,
        "running": sketched.running,
        "idle": manifest.inferred_idle or manifest.settings.read.idle,
        "nulls": sketched.nulls,
        "unknown_share": sketched.unknown / max(sketched.events, 1),
        "skipped_files": sketched.skipped,
        "digest": sketched.digest,
        "sketch": sketched.total.path,
    }


def describe(version: Version, manifest: Manifest) -> dict[str, Any]:
    is_kept = any(kept.version == version.version for kept in manifest.kept)
    stored = to_stored(version)
    return {key: stored[key] for key in _VERSION_KEYS.split()} | {
        "figures": version.figures,
        "kept": is_kept,
        **how_solved(version),
    }


def how_solved(version: Version) -> dict[str, Any]:
    lineage = version.lineage
    return {"warm_since": lineage and lineage.origin, "solved_afresh": lineage and lineage.reason}


@command()
def status(store: str | os.PathLike[str]) -> dict[str, Any]:
    """The store's totals, saved flags and recent versions, oldest first."""
    opened = Store(store)
    manifest = opened.current()
    versions = {each.version: each for each in islice(opened.history(manifest), MOST_LISTED)}
    if manifest.served:
        versions[manifest.served.version] = manifest.served
    return summary(manifest) | {
        "updated": manifest.created,
        "settings": manifest.settings.to_json()
        | {"idle": manifest.inferred_idle or manifest.settings.idle},
        "versions": [describe(versions[number], manifest) for number in sorted(versions)],
    }


@command()
def open_sketch(store: str | os.PathLike[str]) -> "zarr.Group":
    """The store's total as a read-only zarr group, or DamagedError if it fails a checksum.

    It is held in memory, compressed, so later builds and `clean` do not change it.
    """
    from spectrail.storage.zarr_view import as_zarr
    from spectrail.workers.sums.shards import whole_arrays
    from spectrail.workers.task.job import Place

    opened = Store(store)
    while True:
        sketched = opened.current().sketched
        total, layers = sketched.total, [ref for ref in sketched.layers if ref != sketched.total]
        try:
            counts = whole_arrays(layers, Place(opened.url, 0))
            return as_zarr(Group.at(opened.objects, total), more=counts)
        except DamagedError:
            if opened.current().sketched.total == total:  # else it was replaced meanwhile
                raise


@command()
def verify(store: str | os.PathLike[str], *, threads: int | None = None) -> dict[str, Any]:
    """Check every checksum, and that zarr opens every group.

    Damage is noted in the store, so that the next build repairs it.
    """
    from spectrail.runner.runner import open_runner
    from spectrail.state.audit import catalog_if_sound, find_faults, needed_groups, note_damage
    from spectrail.storage.zarr_view import zarr_faults

    opened = Store(store)
    while True:
        try:
            manifest = opened.current()
        except DamagedError as fault:
            return _verdict([fault], 0, 0)
        refs = needed_groups(manifest, catalog_if_sound(opened, manifest))
        with open_runner(threads) as runner:
            found = find_faults(opened, manifest, refs, runner, zarr_faults)
        # What seems missing may have been replaced and cleaned away meanwhile.
        if not found or opened.current().number == manifest.number:
            break
    if found:
        with suppress(SpectrailError):  # the store may be read-only from here
            note_damage(opened, manifest, found)
    faults = [fault for each in found.values() for fault in each]
    return _verdict(faults, len(refs), sum(ref.size for ref in refs))


def _verdict(faults: list[DamagedError], groups: int, size: int) -> dict[str, Any]:
    damaged = [{"path": fault.key, "cause": fault.cause} for fault in faults]
    return {"ok": not faults, "damaged": damaged, "groups": groups, "bytes": size}
