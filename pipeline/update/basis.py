"""Getting a basis: from a pilot, from another store, or from a build that was interrupted."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from spectrail.data.values.layout import Layout
from spectrail.errors import DamagedError, InputError
from spectrail.flags import flag
from spectrail.options.settings import BASIS_FLAGS, Settings
from spectrail.runner.runner import Runner
from spectrail.runner.units import Work, cut_units
from spectrail.state.manifest import Store
from spectrail.storage import sealed
from spectrail.storage.groups import Group, Ref, faults_of
from spectrail.storage.layout import generation_folder
from spectrail.storage.upgrade.hashes import choice_of
from spectrail.workers.episodes.idle import with_inferred_idle
from spectrail.workers.families.registry import FAMILIES
from spectrail.workers.fit.pilot import RowGroup, choose_basis, count_unit, no_events
from spectrail.workers.task.family import PilotOptions
from spectrail.workers.task.job import Job, Place

MOST_PILOT_GROUPS = 10_000  # that the pilot's task may choose from, which keeps its message small


def obtain_basis(
    place: Place,
    settings: Settings,
    layout: Layout,
    work: Sequence[Work],
    runner: Runner,
    census: bool,
) -> Ref:
    """Racing and resumed builds agree on one basis, so that they can share their units.

    With `census`, the symbols of the whole log are counted even if the pilot sees no need.
    """
    events, threads = sum(sum(sizes) for _, sizes in work), runner.threads if runner.is_local else 1
    options = PilotOptions(
        replace(settings.basis_options, events=events, threads=threads),
        settings.max_symbols,
        settings.bins,
        settings.action_timing,
        bool(settings.ids_per_file),
        settings.name_rare,
    )
    source = settings.basis_from and Store(settings.basis_from).current().sketched.basis
    files = [f"{span.file.name} {span.fingerprint}" for span, _ in work]
    witnesses = [] if source else files[:: len(files) // 16 + 1]
    name = choice_of(settings, layout, source, census)
    own = None
    for attempt in count():
        key = f"{generation_folder(place.generation)}/choice-{name}/{attempt}.json"
        if place.objects.get(key) is None:
            if settings.basis_from:
                own = own or _copied(place, settings, layout)
            elif _row_groups(work):
                own = own or _chosen(place, layout, work, options, runner, census)
            else:
                raise no_events(layout, ", ".join(settings.logs))
            choice = sealed.header() | {"basis": own, "files": witnesses}
            if place.objects.create(key, sealed.seal(choice)[0]):
                return own
        try:
            choice = sealed.unseal(place.objects.get(key), key)
        except DamagedError:
            continue
        # A build that failed may have chosen its basis from files that have since been mended.
        is_current = set(choice["files"]) <= set(files)
        if is_current and not faults_of(place.objects, chosen := Ref(*choice["basis"])):
            return chosen
    raise AssertionError


def _chosen(
    place: Place,
    layout: Layout,
    work: Sequence[Work],
    options: PilotOptions,
    runner: Runner,
    census: bool,
) -> Ref:
    def choose(counted: Sequence[Ref]) -> Ref | None:
        asked = place, FAMILIES[layout.settings.family], layout, options, counted
        return runner.call(choose_basis, _row_groups(work), *asked, label="Choosing the basis")

    if not census and (basis := choose([])):
        return basis
    units = cut_units(work, None)
    weights = [unit.events for unit in units]
    counted = runner.map(
        count_unit,
        units,
        place,
        layout,
        options.ids_per_file,
        label="Counting symbols",
        weights=weights,
    )
    basis = choose(counted)
    place.delete(counted)
    assert basis
    return basis


def job_for(place: Place, settings: Settings, basis: Ref, layout: Layout) -> Job:
    if layout.order_kind == "time" and settings.idle is None and settings.ends != "open":
        layout = with_inferred_idle(layout, place.open(basis).meta["facts"])
    flags = bool(settings.ids_per_file), settings.ends == "open"
    return Job(place.store, place.generation, FAMILIES[settings.family], basis, layout, *flags)


def inherit_basis_flags(saved: Settings, source: str, given: dict[str, Any]) -> Settings:
    """With --basis-from, the flags that shaped that basis are this store's too."""
    theirs = Store(source).current().settings
    inherited = {name: getattr(theirs, name) for name in ("family", *BASIS_FLAGS)}
    if theirs.method == "paper" and given["method"] is None:
        given = given | {"method": "paper"}
    settings = replace(saved, **inherited).updated(given)
    for name, value in inherited.items():
        if getattr(settings, name) != value:
            raise InputError(
                f"{flag(name)} differs from that of {source}, whose basis is to be used as it "
                f"is. Leave out {flag(name)} or --basis-from."
            )
    return settings


def check_serves(methods: Sequence[str], method: str, store: str) -> None:
    if method not in methods:
        raise InputError(
            f"The basis of {store} serves {', '.join(methods)}, but not --method {method}. Run "
            f"`spectrail build --store {shlex.quote(store)} --method {method} --rebase now`, "
            "which reads the whole log again, or build another store with that method."
        )


def _copied(place: Place, settings: Settings, layout: Layout) -> Ref:
    source = Store(settings.basis_from or "")
    group = Group.at(source.objects, source.current().sketched.basis)
    meta, coder = group.meta, group.meta["coder"]
    if fault := FAMILIES[meta["family"]].ingest.misfit(coder, layout):
        raise InputError(f"The basis of {source.url} {fault}. Match it, or leave out --basis-from.")
    theirs = source.current().sketched.layout
    timing = theirs.reward and coder["timing"]
    if timing != (layout.reward and settings.action_timing):
        flags = f"--reward and --action-timing {timing}" if timing else "no --reward"
        raise InputError(
            f"The basis of {source.url} is for {flags}. Match it, or leave out --basis-from."
        )
    if (bool(theirs.time), theirs.counts_seconds) != (bool(layout.time), layout.counts_seconds):
        unit = "timestamps" if theirs.counts_seconds else "plain numbers"
        had = f"--time in {unit}" if theirs.time else "no --time"
        raise InputError(
            f"The basis of {source.url} is for a log with {had}. Match it, or leave out "
            "--basis-from."
        )
    if layout.action:
        meta = meta | {"coder": coder | {"timing": settings.action_timing}}
    return place.writer("basis").finish(meta, group.read_all())


def _row_groups(work: Sequence[Work]) -> list[RowGroup]:
    total = sum(len(sizes) for _, sizes in work)
    # Of a huge log, runs of a hundred, since an interleaved pilot needs neighbours.
    period = 100 * -(-total // MOST_PILOT_GROUPS)
    every = ((s, g, size) for s, sizes in work for g, size in zip(s.groups, sizes, strict=True))
    return [
        (replace(span, first=group, stop=group + 1), size)
        for number, (span, group, size) in enumerate(each for each in every if each[2])
        if number % period < 100
    ]
