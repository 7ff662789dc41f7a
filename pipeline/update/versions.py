"""Solving the sketch into a new version, and choosing which version is served."""

import os
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any

from spectrail.errors import DamagedError, InputError
from spectrail.flags import command
from spectrail.options.settings import SAVED, Settings
from spectrail.options.table import options_of
from spectrail.runner.messages import with_warnings
from spectrail.state.manifest import Kept, Lineage, Manifest, Overtaken, Store, Version, now
from spectrail.state.status import describe, summary
from spectrail.update.lineage import fresh_lineage, next_lineage

if TYPE_CHECKING:
    from spectrail.runner.runner import Runner
    from spectrail.state.catalog import Catalog
    from spectrail.workers.fit.alarms import Night
    from spectrail.workers.fit.solve import Solved

USUAL_NIGHTS = 14  # two of each weekday


@command(options_of("solve"))
@with_warnings
def solve(store: str | os.PathLike[str], *, promote: bool = False, **given: Any) -> dict[str, Any]:
    """Make a new version from the sketch, reading no log. The flags are not saved.

    It is served only with `promote`, or if no version is.
    """
    from spectrail.runner.runner import open_runner
    from spectrail.state.catalog import Catalog
    from spectrail.update.basis import check_serves
    from spectrail.workers.task.job import Place

    opened = Store(store)
    while True:
        manifest = opened.current()
        settings = manifest.settings.updated({n: v for n, v in given.items() if n in SAVED})
        check_serves(manifest.sketched.basis_facts["methods"], settings.method, opened.url)
        try:
            catalog = Catalog.read(Place(opened.url, 0), manifest.sketched.catalog)
            with open_runner(given["threads"], given["scheduler"], given["client"]) as runner:
                runner.check_sees(f"{opened.url}/{manifest.sketched.total.path}/zarr.json")
                solved = run_solver(opened, manifest, catalog, settings, runner, judged=False)
            manifest = add_version(
                opened, manifest, settings, *solved, by_build=False, serve=promote
            )
        except (Overtaken, DamagedError):
            if opened.current().generation == manifest.generation:
                raise
        else:
            assert manifest.latest
            return summary(manifest) | describe(manifest.latest, manifest)


@command()
def promote(store: str | os.PathLike[str], version: int) -> dict[str, Any]:
    """Serve a kept version: a rollback, or one that was held back."""
    from spectrail.storage.groups import faults_of

    opened = Store(store)
    if version is None:
        raise InputError("Say which version to serve. `spectrail status` lists them.")

    def serve(manifest: Manifest) -> Manifest:
        chosen = opened.kept_version(manifest, version)
        for fault in faults_of(opened.objects, chosen.model):
            raise fault
        return replace(manifest, served=chosen, held_back=None)

    return summary(opened.amend(serve))


def run_solver(
    store: Store,
    manifest: Manifest,
    catalog: "Catalog",
    settings: Settings,
    runner: "Runner",
    judged: bool,
) -> tuple["Solved", Lineage]:
    """With `judged`, as a build does: it is held to the served model, and may start from that."""
    from spectrail.data.symbols.patterns import target_codes
    from spectrail.runner.runner import usable_cores
    from spectrail.update.age import parts_of_the_night
    from spectrail.update.basis import job_for
    from spectrail.update.closing import end_of
    from spectrail.update.lost import lost_symbols
    from spectrail.update.sample import plan_sample
    from spectrail.workers.fit.alarms import Limit
    from spectrail.workers.fit.align import Before
    from spectrail.workers.fit.judge import Incumbent
    from spectrail.workers.fit.solve import condense_shard, count_held_out, solve_sketch
    from spectrail.workers.sums.shards import plan_solve
    from spectrail.workers.task.job import Place
    from spectrail.workers.task.receipts import Counts

    sketched, served, incumbent = manifest.sketched, manifest.served, None
    fresh: frozenset[str] = frozenset()
    if judged and served and served.shape == sketched.shape:
        fresh = catalog.fresh_files(manifest.solved_generation)
        usual, night = Counts(served.events, served.unknown, served.nulls), catalog.counts(fresh)
        days = parts_of_the_night(manifest, catalog)
        limit = Limit.of(settings.max_flagged, _accepted_shares(store, manifest, served))
        watched = _nights_to_watch(store, manifest, catalog), limit
        incumbent = Incumbent(served.version, served.loss, usual, night, days, *watched)
    job = job_for(Place(store.url, manifest.generation), settings, sketched.basis, sketched.layout)
    job = replace(job, log_end=end_of(catalog.units))
    options = settings.solve_options(runner.threads if runner.is_local else min(usable_cores(), 2))
    if not runner.is_local and runner.threads > 1:
        from spectrail.runner.spread import on_workers

        options = replace(options, spread=on_workers)
    # An export names no path.
    saved = replace(settings, logs=(), basis_from=None, exclude=()).to_json()
    plan = plan_sample(store, manifest, catalog, fresh, job, runner)
    scratch, parts = [], []
    if settings.method == "best" and sketched.basis_facts["sparse"]:
        scratch = [runner.call(count_held_out, plan, job)]
        shards = runner.call(plan_solve, sketched.layers, job)
        shared = job, scratch[0], settings.effort
        parts = runner.map(condense_shard, shards, *shared, label="Solving counts")
    lineage = next_lineage(manifest, settings) if incumbent else fresh_lineage(manifest, settings)
    before = served and Before(
        served.version, served.model, served.trial, served.shape == sketched.shape
    )
    if before and served and served.lineage and lineage.origin:
        earlier = served.lineage.change
        before = replace(before, changes=(earlier, lineage.change - earlier))
    asked = job, plan, options, saved, incumbent, before
    solved, warmth = runner.call(solve_sketch, sketched.total, parts, *asked, label="Solving")
    job.delete(scratch + parts)
    if warmth.refused:
        lineage = fresh_lineage(manifest, settings, warmth.refused)
    lineage = replace(lineage, can_continue=warmth.can_continue)
    if served and incumbent and any(span.symbols for span in catalog.spans):
        generation = store.manifest(served.manifest).generation
        symbols = job.coder.observations
        targets = target_codes(settings.target or (), symbols)
        if lost := lost_symbols(catalog, generation, symbols, targets):
            reasons = filter(None, [solved.held_back, lost])
            solved = replace(solved, held_back="; and ".join(reasons))
    return solved, lineage


def _accepted_shares(store: Store, manifest: Manifest, served: Version) -> list[float]:
    """The flagged shares of the last nights that the served version has learnt."""
    learnt = (each for each in store.history(manifest) if each.version <= served.version)
    shares = ((each.drift or {}).get("flagged_share") for each in islice(learnt, USUAL_NIGHTS))
    return [share for share in shares if share is not None]


def _nights_to_watch(store: Store, manifest: Manifest, catalog: "Catalog") -> list["Night"]:
    """Tonight, and the nights that a version is held back for, which no calm night may excuse."""
    from spectrail.workers.fit.alarms import Night

    def night(generations: list[list[int]]) -> Night:
        parts = (catalog.fresh_files(a) - catalog.fresh_files(b) for a, b in generations)
        files = frozenset[str]().union(*parts)
        return Night(generations, files, catalog.counts(files).events)

    nights = [night([[manifest.solved_generation, manifest.generation]])]
    if manifest.held_back:
        held = next((version for version in store.history(manifest) if version.held_back), None)
        nights += [night(held.suspect)] if held and held.suspect else []
    return nights


def add_version(
    store: Store,
    source: Manifest,
    settings: Settings,
    solved: "Solved",
    lineage: Lineage,
    by_build: bool,
    serve: bool,
) -> Manifest:
    """Commit a model of the sketch in `source`, unless that is no longer the newest."""
    sketched = source.sketched

    def with_version(manifest: Manifest) -> Manifest:
        if manifest.generation != source.generation:
            raise Overtaken
        if by_build and manifest.is_solved:  # by a build beside this one
            return manifest
        latest = manifest.latest
        version = Version(
            version=latest.version + 1 if latest else 1,
            manifest=manifest.number + 1,
            previous=latest.manifest if latest else None,
            created=now(),
            method=settings.method,
            shape=sketched.shape,
            events=sketched.events,
            episodes=sketched.episodes,
            unknown=sketched.unknown,
            nulls=sketched.nulls,
            lineage=lineage,
            **vars(solved),
        )
        kept = Kept(version.version, version.manifest, version.model, version.trial)
        manifest = replace(manifest, latest=version, kept=[*manifest.kept, kept])
        if not manifest.served:  # a hold outlasts the loss of the served version
            manifest = replace(manifest, served=version)
        elif serve and not version.held_back:
            manifest = replace(manifest, served=version, held_back=None)
        elif version.held_back:
            reason = f"Version {version.version} is held back: {version.held_back}."
            manifest = replace(manifest, held_back=reason)
        if by_build or manifest.served is version:
            manifest = manifest.marked_solved()
        return manifest.keeping(settings.keep)

    return store.amend(with_version)
