"""Making a new sum the store's, by writing the next manifest."""

from dataclasses import replace

from spectrail.state.manifest import Manifest, Sketched, Store
from spectrail.storage.groups import Ref
from spectrail.update.arrivals import with_tonight
from spectrail.update.execute import Mirrored
from spectrail.update.plan import Plan


def commit(plan: Plan, mirrored: Mirrored, scratch: list[Ref]) -> Manifest:
    """Raises `Overtaken` if another build got there first. `scratch` is deleted afterwards."""
    before, counts = plan.before, mirrored.catalog.counts()
    catalog = replace(mirrored.catalog, excluded=plan.layout.excluded_digest)
    is_same = catalog == plan.catalog and not plan.damaged
    sketched = Sketched(
        layout=replace(plan.layout, excluded=None),
        shape=plan.shape,
        basis=mirrored.basis,
        basis_facts=mirrored.facts,
        catalog=before.sketched.catalog if before and is_same else catalog.write(plan.place),
        total=mirrored.total.ref,
        layers=mirrored.total.layers,
        digest=mirrored.total.digest,
        files=len(plan.inventory.live),
        events=mirrored.total.events,
        episodes=mirrored.total.episodes,
        unknown=counts.unknown,
        nulls=counts.nulls,
        skipped=plan.skipped,
        running=mirrored.total.running,
        arrivals=with_tonight(plan, mirrored),
    )
    if (
        before
        and not plan.mends
        and (before.sketched, before.settings) == (sketched, plan.settings)
        and before.settings.accept == plan.settings.accept
    ):
        return before
    store = Store(plan.place.store)
    manifest = store.commit_sketch(before, plan.after, plan.settings, sketched, plan.damaged)
    plan.place.delete(scratch)
    return manifest
