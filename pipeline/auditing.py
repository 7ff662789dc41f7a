"""Finding damage among the groups that a manifest needs."""

from collections.abc import Iterable, Sequence

from spectrail.catalog import Catalog
from spectrail.errors import DamagedError
from spectrail.running import Runner, in_batches
from spectrail.state import Manifest, Store
from spectrail.storage.groups import Ref, faults_of
from spectrail.storage.layout import list_groups
from spectrail.storage.objects import open_objects
from spectrail.workers.job import Place

DAMAGE_NOTE = "DAMAGED"  # left by `verify`; it changes the group's size, which `build` sees


def needed_groups(manifest: Manifest, catalog: Catalog) -> list[Ref]:
    sketched = manifest.sketched
    return [
        sketched.basis,
        sketched.catalog,
        sketched.total,
        *(ref for kept in manifest.kept for ref in (kept.model, kept.trial)),
        *(unit.ref for unit in catalog.units),
    ]


def catalog_if_sound(store: Store, manifest: Manifest) -> Catalog:
    try:
        return Catalog.read(Place(store.url, manifest.generation), manifest.sketched.catalog)
    except DamagedError:
        return Catalog()


def suspects(store: Store, manifest: Manifest, refs: Iterable[Ref]) -> list[Ref]:
    """The groups worth a checksum tonight: the vital ones, and any whose listing has changed."""
    listed, sketched = list_groups(store.objects), manifest.sketched
    committed = max((entry.modified for entry in listed.get(sketched.catalog.path, ())), default=0)
    vital = {sketched.basis, sketched.catalog, sketched.total}
    vital |= {manifest.served.model, manifest.served.trial} if manifest.served else set()

    def is_suspect(ref: Ref) -> bool:
        entries = listed.get(ref.path, ())
        is_resized = sum(entry.size for entry in entries) != ref.size
        return is_resized or any(entry.modified > committed for entry in entries)

    return [ref for ref in refs if ref in vital or is_suspect(ref)]


def find_faults(store: Store, refs: Sequence[Ref], runner: Runner) -> dict[str, list[DamagedError]]:
    """What is wrong with each damaged group, by its path."""
    batches = in_batches(refs, runner.threads, least=16, most=64)
    found = runner.map(_faults, batches, store.url, label="Checking" if len(refs) > 32 else None)
    return {path: faults for batch in found for path, faults in batch.items()}


def _faults(refs: Sequence[Ref], store: str) -> dict[str, list[DamagedError]]:
    objects = open_objects(store)
    return {ref.path: faults for ref in refs if (faults := faults_of(objects, ref))}
