"""Whether a build may start from the served model, or has to solve afresh.

A version's *lineage* says what has happened to the log since the fresh solve that it goes back to.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

from spectrail.options.settings import Settings
from spectrail.state.manifest import Lineage, Manifest
from spectrail.storage.upgrade.hashes import inputs_of

if TYPE_CHECKING:
    from spectrail.update.execute import Mirrored
    from spectrail.update.plan import Plan

# Events that came or expired, as a share of the log at the last fresh solve. A log that is half as
# large again may bear a larger model.
MOST_CHANGE = 0.5


def losses_after(plan: "Plan", mirrored: "Mirrored") -> tuple[int, int]:
    """The sketch's `erasures` and `expired`, with this build's."""
    if plan.before is None:
        return 0, 0
    before, catalog = plan.before.sketched, mirrored.catalog
    if (before.digest, before.events) == (mirrored.total.digest, mirrored.total.events):
        return before.erasures, before.expired
    if mirrored.rebased or _may_erase(plan):
        return before.erasures + 1, before.expired
    left = catalog.counts(frozenset(plan.catalog.files)).events
    return before.erasures, before.expired + max(plan.catalog.counts().events - left, 0)


def _may_erase(plan: "Plan") -> bool:
    """A file that was replaced may only have grown, but nothing shows that."""
    inventory = plan.inventory
    if plan.outdated or not plan.catalog.files:  # by --exclude, or the catalog was damaged
        return True
    return not all(
        inventory.known[name].fingerprint == known.fingerprint
        if name in inventory.known
        else inventory.has_expired(known)
        for name, known in plan.catalog.files.items()
    )


def fresh_lineage(manifest: Manifest, settings: Settings, reason: str | None = None) -> Lineage:
    sketched = manifest.sketched
    flags = inputs_of(settings, sketched.layout, [sketched.basis.sha256])
    return Lineage(flags, sketched.erasures, sketched.expired, sketched.events, reason=reason)


def next_lineage(manifest: Manifest, settings: Settings) -> Lineage:
    """That of a build's version. It is warm if the rules allow, which the solver may overrule."""
    served, sketched = manifest.served, manifest.sketched
    fresh = fresh_lineage(manifest, settings)
    if not (settings.warm and served and served.lineage and served.lineage.can_continue):
        return fresh
    earlier = served.lineage
    if earlier.flags != fresh.flags:
        return replace(fresh, reason="the flags or the basis have changed")
    if earlier.erasures != fresh.erasures:
        return replace(fresh, reason="files were deleted or replaced, or episodes excluded")
    expired = sketched.expired - earlier.expired
    changed = abs(sketched.events - served.events + expired) + expired
    warm = replace(
        earlier,
        expired=sketched.expired,
        origin=earlier.origin or served.version,
        change=earlier.change + changed / earlier.events,
        has_expired_rows=earlier.has_expired_rows or expired > 0,
        reason=None,
    )
    if warm.change > MOST_CHANGE:
        said = f"{warm.change:.0%} of the log has changed since version {warm.origin}"
        return replace(fresh, reason=said)
    return warm
