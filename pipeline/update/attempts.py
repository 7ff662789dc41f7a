"""One build: plan, execute and commit, again if need be, and then the solve."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace

from spectrail.errors import BadFileError, DamagedError, InputError, SpectrailError
from spectrail.runner.runner import Runner
from spectrail.state.manifest import Manifest, Overtaken, Sketched, Store
from spectrail.state.status import how_solved, summary
from spectrail.state.upkeep import free_after_build
from spectrail.storage import manifests
from spectrail.storage.groups import Ref
from spectrail.update.arrivals import with_tonight
from spectrail.update.checks import check_reading
from spectrail.update.execute import Mirrored, execute
from spectrail.update.inventory import BadFiles
from spectrail.update.lineage import losses_after
from spectrail.update.mirror import Tally
from spectrail.update.plan import Plan, plan_build
from spectrail.update.request import Request
from spectrail.update.result import BuildResult
from spectrail.update.versions import add_version, run_solver
from spectrail.workers.task.spans import ChangedFileError

log = logging.getLogger("spectrail")

_REREADING_FLAG = re.compile("--(quote|escape|encoding|date-format)")
_TRIES_ON_A_CHANGING_FILE = 3  # one that changes so often is still being written


class Attempts:
    """Attempts, until one is not overtaken and meets no fault that it can work round."""

    def __init__(self, store: Store, request: Request, runner: Runner) -> None:
        self._store, self._request, self._runner = store, request, runner
        self._tally = Tally()
        self._skipped: list[str] = []
        self._check_everything = False
        self._changes_met = 0
        self._rebased: str | None = None
        self._number = 0  # of the manifest that the attempt stands on

    def run(self, dry_run: bool, no_solve: bool) -> BuildResult:
        while True:
            self._number = manifests.newest_number(self._store.objects)
            try:
                return self._attempt(dry_run, no_solve)
            except Overtaken:
                log.info("Another build committed first; going on from its result.")
            except BadFiles as bad:
                self._skip(bad.faults)
            except BadFileError as fault:
                self._skip([fault])
            except InputError:
                raise
            except SpectrailError as error:
                if manifests.newest_number(self._store.objects) != self._number:
                    continue  # `clean` may have deleted what the attempt stood on
                if self._check_everything or not isinstance(error, DamagedError):
                    raise
                self._check_everything = True

    def _attempt(self, dry_run: bool, no_solve: bool) -> BuildResult:
        store, tally = self._store, self._tally
        with tally.timing("sketch"):
            plan = self._plan()
        if dry_run:
            plan.check_shrinking(plan.changes.events)
            shown = plan.to_json()
            shown["solve"] &= not no_solve
            return replace(self._result(plan.before, plan.settings.family), plan=shown)
        mirrored = execute(plan, self._runner, tally)
        with tally.timing("reduce"):
            manifest = _commit(plan, mirrored, tally.scratch)
        self._number, self._rebased = manifest.number, mirrored.rebased or self._rebased
        self._request = replace(self._request, rebase_now=False)  # it is done, and saved
        if no_solve or manifest.is_solved:
            free_after_build(store, manifest)
            return self._result(manifest, plan.settings.family)
        with tally.timing("solve"):
            solved = run_solver(
                store, manifest, mirrored.catalog, plan.settings, self._runner, judged=True
            )
            manifest = add_version(
                store, manifest, plan.settings, *solved, by_build=True, serve=True
            )
        free_after_build(store, manifest)
        assert manifest.latest
        result = self._result(manifest, plan.settings.family)
        latest = manifest.latest
        return replace(result, solved=True, drift=latest.drift, **how_solved(latest))

    def _plan(self) -> Plan:
        """A plan that passes the checks, with the flags that they settle."""
        while True:
            asked = self._request, self._runner, self._skipped, self._check_everything
            plan = plan_build(self._store, *asked)
            if not (flags := check_reading(plan, self._runner)):
                return plan
            self._request = replace(self._request, settled=self._request.settled | flags)

    def _skip(self, faults: Sequence[BadFileError]) -> None:
        if (
            isinstance(faults[0], ChangedFileError)
            and self._changes_met < _TRIES_ON_A_CHANGING_FILE
        ):
            self._changes_met += 1
            log.info("%s changed while it was being read; listing the log again.", faults[0].url)
            return
        if not self._request.skip_bad_files or faults[0].url in self._skipped:
            others = f" {len(faults) - 1:,} other files cannot be read either." * (len(faults) > 1)
            advice = "Finished work is kept, and --skip-bad-files goes on without unreadable files."
            if self._number and _REREADING_FLAG.search(faults[0].cause):
                advice += " With another way to read them, give --rebase now too."
            raise BadFileError(faults[0].url, f"{faults[0].cause}{others}\n{advice}") from None
        for fault in faults:
            log.warning("Skipped, to be tried again next time: %s", fault)
            self._skipped.append(fault.url)

    def _result(self, manifest: Manifest | None, family: str) -> BuildResult:
        tally, latest = self._tally, manifest and manifest.latest
        return BuildResult(
            **(summary(manifest) if manifest else {"family": family}),
            events_read=tally.events_read,
            events_resumed=tally.events_resumed,
            events_removed=tally.events_removed,
            seconds={stage: round(seconds, 4) for stage, seconds in tally.seconds.items()},
            rebased=self._rebased,
            loss=latest.loss if latest else None,
            figures=latest.figures if latest else None,
            baseline_loss=latest.baseline_loss if latest else None,
        )


def _commit(plan: Plan, mirrored: Mirrored, scratch: list[Ref]) -> Manifest:
    """Make the new sum the store's, by writing the next manifest, and then delete `scratch`.

    Raises `Overtaken` if another build got there first.
    """
    before, counts = plan.before, mirrored.catalog.counts()
    catalog = replace(mirrored.catalog, excluded=plan.layout.excluded_digest)
    is_same = catalog == plan.catalog and not (plan.damaged or plan.rechecked)
    erasures, expired = losses_after(plan, mirrored)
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
        erasures=erasures,
        expired=expired,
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
