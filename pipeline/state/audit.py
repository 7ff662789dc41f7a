"""Finding damage among the groups that a manifest needs."""

from collections.abc import Callable, Iterable, Sequence

from spectrail.errors import DamagedError
from spectrail.runner.runner import Runner, in_batches
from spectrail.state.catalog import Catalog
from spectrail.state.manifest import Manifest, Store
from spectrail.storage.groups import Ref, faults_of
from spectrail.storage.layout import fresh_path, list_groups
from spectrail.storage.objects import open_objects
from spectrail.workers.task.job import Place


def needed_groups(manifest: Manifest, catalog: Catalog) -> list[Ref]:
    sketched, sample, units = manifest.sketched, manifest.sample, [u.ref for u in catalog.units]
    return [
        sketched.basis,
        sketched.catalog,
        *dict.fromkeys([sketched.total, *sketched.layers]),
        *(ref for kept in manifest.kept for ref in (kept.model, kept.trial)),
        *units,
        *([sample.ref] if sample and sample.is_within(units) else []),
    ]


def catalog_if_sound(store: Store, manifest: Manifest) -> Catalog:
    try:
        place = Place(store.url, manifest.generation)
        return Catalog.read(place, manifest.sketched.catalog, manifest.settings.where)
    except DamagedError:
        return Catalog()


def note_damage(store: Store, manifest: Manifest, paths: Iterable[str]) -> None:
    """Tell the next build, which would not read every byte unasked."""
    key = f"{fresh_path(manifest.generation, 'damage')}/paths.txt"
    store.objects.put(key, "\n".join(paths).encode())


def noted_damage(store: Store, manifest: Manifest) -> set[str]:
    notes = (path for path in list_groups(store.objects, manifest.generation) if "/damage-" in path)
    texts = (store.objects.get(f"{path}/paths.txt") or b"" for path in notes)
    return {path for text in texts for path in text.decode(errors="replace").split()}


def vital_or_noted(store: Store, manifest: Manifest, refs: Iterable[Ref]) -> list[Ref]:
    """The groups that every build checks. Their number does not grow with the log."""
    sketched, served = manifest.sketched, manifest.served
    vital = [sketched.basis, sketched.catalog, sketched.total]
    paths = {ref.path for ref in (*vital, *((served.model, served.trial) if served else ()))}
    paths |= noted_damage(store, manifest)
    return [ref for ref in refs if ref.path in paths]


def touched(store: Store, manifest: Manifest, refs: Iterable[Ref]) -> list[Ref]:
    """The groups whose sizes or times have changed. Finding them means listing the whole store."""
    listed = list_groups(store.objects)
    committed = max((e.modified for e in listed.get(manifest.sketched.catalog.path, ())), default=0)

    def is_touched(ref: Ref) -> bool:
        entries = listed.get(ref.path, ())
        is_resized = sum(entry.size for entry in entries) != ref.size
        return is_resized or any(entry.modified > committed for entry in entries)

    return list(filter(is_touched, refs))


def find_faults(
    store: Store,
    manifest: Manifest,
    refs: Sequence[Ref],
    runner: Runner,
    check: Callable = faults_of,
) -> dict[str, list[DamagedError]]:
    """What is wrong with each damaged group, by its path."""
    batches = in_batches(refs, runner.threads, least=16, most=64)
    found = runner.map(
        _faults, batches, store.url, check, label="Checking" if len(refs) > 32 else None
    )
    faults = {path: faults for batch in found for path, faults in batch.items()}
    for kept in (kept for kept in manifest.kept if kept.model in refs):
        try:
            store.manifest(kept.manifest)  # it holds the version's record
        except DamagedError as fault:
            faults.setdefault(kept.model.path, []).append(fault)
    return faults


def _faults(refs: Sequence[Ref], store: str, check: Callable) -> dict[str, list[DamagedError]]:
    objects = open_objects(store)
    return {ref.path: faults for ref in refs if (faults := check(objects, ref))}
