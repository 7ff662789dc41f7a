"""A store's state, as its newest manifest gives it, and the way to commit the next."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from spectrail.data.values.layout import Layout
from spectrail.errors import DamagedError, InputError
from spectrail.options.settings import Settings
from spectrail.records import from_stored, stored_as, to_stored
from spectrail.storage import manifests
from spectrail.storage.groups import Ref
from spectrail.storage.layout import generation_of
from spectrail.storage.objects import Objects, open_objects
from spectrail.storage.upgrade.hashes import inputs_of


class Overtaken(Exception):
    """Another build committed first, so this one starts again from its manifest."""


@stored_as("flags erasures expired events origin change has_expired_rows can_continue reason")
@dataclass(frozen=True)
class Lineage:
    """How a version stands to the last fresh solve. `update/lineage.py` has the rules."""

    flags: str  # a hash of them, with the layout and the basis
    erasures: int  # these two are the sketch's, as the version was solved
    expired: int
    events: int  # at the fresh solve
    origin: int | None = None  # the version of that solve; None if it is this one
    change: float = 0.0  # the events that have come or expired since, as a share of `events`
    has_expired_rows: bool = False  # it goes back to a model that was fitted to some
    can_continue: bool = False  # a warm solve could start from it
    reason: str | None = None  # why it was solved afresh, if it could otherwise have been warm


@stored_as(
    "version manifest previous created method shape events episodes unknown nulls model trial "
    "loss baseline_loss candidates drift held_back figures suspect lineage"
)
@dataclass(frozen=True)
class Version:
    version: int
    manifest: int  # the number of the manifest that added it
    previous: int | None  # and of the one that added the version before
    created: str
    method: str
    shape: str  # versions of one shape model the same thing, and can be compared
    events: int
    episodes: int
    unknown: float
    nulls: int
    model: Ref
    trial: Ref
    loss: float | None
    baseline_loss: float | None
    candidates: list[dict[str, Any]]
    drift: dict[str, Any] | None
    held_back: str | None
    figures: dict[str, Any] = field(default_factory=dict)  # more about the held-out data
    suspect: list[list[int]] = field(default_factory=list)  # generations with too many flags
    lineage: Lineage | None = None

    def to_json(self) -> dict[str, Any]:
        return to_stored(self) | {"lineage": self.lineage and to_stored(self.lineage)}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Version":
        lineage = saved.get("lineage") and from_stored(Lineage, saved["lineage"])
        return _with_refs(cls, saved | {"lineage": lineage})


@stored_as("version manifest model trial")
@dataclass(frozen=True)
class Kept:
    version: int
    manifest: int
    model: Ref
    trial: Ref


@stored_as("ref below generation units")
@dataclass(frozen=True)
class KeptSample:
    """The merged samples of all the units that one generation had."""

    ref: Ref
    below: int  # it has every piece or row of theirs whose hash is lower
    generation: int
    units: int

    def is_within(self, units: Iterable[Ref]) -> bool:
        """Whether those units are all among these. If not, it may hold rows that were erased."""
        return sum(generation_of(unit.path) < self.generation for unit in units) == self.units


@stored_as(
    "layout shape basis basis_facts catalog total digest files events episodes unknown nulls "
    "skipped running arrivals layers erasures expired"
)
@dataclass(frozen=True)
class Sketched:
    """The log as it was last mirrored."""

    layout: Layout
    shape: str
    basis: Ref
    basis_facts: dict[str, Any]  # methods, pilot, full_pilot, unknown_share, new_share
    catalog: Ref
    total: Ref
    digest: str
    files: int
    events: int
    episodes: int
    unknown: float
    nulls: int
    skipped: list[str]  # files that could not be read
    running: int = 0  # episodes that have not ended, by --idle or --end-symbol
    arrivals: list[list[int]] = field(default_factory=list)  # when data last came, and how much
    layers: tuple[Ref, ...] = ()  # whose sum is the total's sparse counts, oldest first
    erasures: int = 0  # how many builds may have taken rows away, other than by the window
    expired: int = 0  # events that the window has taken, in all


@stored_as("number generation created settings sketched solved latest served kept held_back sample")
@dataclass(frozen=True)
class Manifest:
    number: int
    generation: int  # the number of the manifest that last changed the sketch
    created: str
    settings: Settings
    sketched: Sketched
    solved: dict[str, Any] | None = None  # the last build's generation, and a hash of its inputs
    latest: Version | None = None
    served: Version | None = None
    kept: list[Kept] = field(default_factory=list)
    held_back: str | None = None  # why, until a model passes or one is promoted
    sample: KeptSample | None = None

    def to_json(self) -> dict[str, Any]:
        return to_stored(self) | {
            "settings": self.settings.to_json(),
            "sketched": to_stored(self.sketched) | {"layout": self.sketched.layout.to_json()},
            "latest": self.latest and self.latest.to_json(),
            "served": self.served and self.served.to_json(),
            "kept": list(map(to_stored, self.kept)),
            "sample": self.sample and to_stored(self.sample),
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Manifest":
        sketched = saved["sketched"] | {"layout": Layout.from_json(saved["sketched"]["layout"])}
        sketched["layers"] = tuple(Ref(*layer) for layer in sketched.get("layers", ()))
        parsed = {
            "settings": Settings.from_json(saved["settings"]),
            "sketched": _with_refs(Sketched, sketched),
            "latest": saved["latest"] and Version.from_json(saved["latest"]),
            "served": saved["served"] and Version.from_json(saved["served"]),
            "kept": [_with_refs(Kept, each) for each in saved["kept"]],
            "sample": saved.get("sample") and _with_refs(KeptSample, saved["sample"]),
        }
        return from_stored(cls, saved | parsed)

    @property
    def inferred_idle(self) -> str | None:
        """The idle duration that the sketch was made with, if no flag gave it."""
        settings, facts, layout = self.settings, self.sketched.basis_facts, self.sketched.layout
        is_free = settings.idle is None and settings.ends != "open" and not layout.tells_ends
        is_used = is_free and layout.order_kind == "time" and facts.get("many_running")
        return facts["idle"] if is_used else None

    @property
    def is_solved(self) -> bool:
        """Whether a build has already made a model of this sketch, with these flags."""
        return bool(self.served and self.solved and self.solved["of"] == self._inputs)

    @property
    def solved_generation(self) -> int:
        """Files that were first read on top of this generation, or later, are the night's."""
        return self.solved["generation"] if self.solved else 0

    def marked_solved(self) -> "Manifest":
        return replace(self, solved={"of": self._inputs, "generation": self.generation})

    @property
    def _inputs(self) -> str:
        sketched = self.sketched
        sketch = [sketched.digest, sketched.events, sketched.nulls, sketched.basis.sha256]
        return inputs_of(self.settings, sketched.layout, sketch)

    def keeping(self, newest: int) -> "Manifest":
        served = self.served.version if self.served else None
        recent = self.kept[-newest:]
        return replace(self, kept=[k for k in self.kept if k in recent or k.version == served])


def _with_refs(record: type, saved: dict[str, Any]) -> Any:
    groups = saved.keys() & {"basis", "catalog", "total", "model", "trial", "ref"}
    return from_stored(record, saved | {name: Ref(*saved[name]) for name in groups})


class Store:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.objects: Objects = open_objects(location)
        self.url = self.objects.url

    def manifest(self, number: int) -> Manifest:
        return Manifest.from_json(manifests.read(self.objects, number))

    def current(self) -> Manifest:
        if number := manifests.newest_number(self.objects):
            return self.manifest(number)
        if self.objects.list("groups"):
            raise InputError(
                f"The first build of {self.url} has not finished. Wait for it, or run the same "
                "`spectrail build` command again to go on."
            )
        raise InputError(
            f"There is no Spectrail store at {self.url}. Check the path, or make one with "
            f"`spectrail build LOGS --store {self.url}`."
        )

    def soundest(self) -> tuple[Manifest | None, bool]:
        """The newest manifest that can be read, and whether a newer one is damaged.

        In that case it takes the damaged one's number, so that the next commit follows both.
        """
        newest = manifests.newest_number(self.objects)
        for number in range(newest, 0, -1):
            try:
                found = self.manifest(number)
            except DamagedError:
                continue
            if number == newest:
                return found, False
            return replace(found, number=newest, generation=newest), True
        return None, newest > 0

    def _commit(self, manifest: Manifest, after: int) -> Manifest | None:
        """None if another writer has taken the next number."""
        manifest = replace(manifest, number=after + 1, created=now())
        return manifest if manifests.write(self.objects, after + 1, manifest.to_json()) else None

    def commit_sketch(
        self,
        base: Manifest | None,
        after: int,
        settings: Settings,
        sketched: Sketched,
        damaged: Collection[str],
    ) -> Manifest:
        """Begin a generation. What `solve`, `promote` and `clean` committed meanwhile is kept."""
        newest = base
        while True:
            start = (
                self._without(newest, damaged) if newest else Manifest(0, 0, "", settings, sketched)
            )
            manifest = replace(start, generation=after + 1, settings=settings, sketched=sketched)
            manifest = manifest.keeping(settings.keep)
            if manifest.is_solved:  # the same rows in other files, which are then nothing new
                manifest = manifest.marked_solved()
            if committed := self._commit(manifest, after):
                return committed
            newest = self.current()
            after = newest.number
            if base is None or newest.generation != base.generation:
                raise Overtaken

    def _without(self, manifest: Manifest, damaged: Collection[str]) -> Manifest:
        """Drop what is damaged. For a served version, the last before it that passed stands in."""
        if manifest.sample and manifest.sample.ref.path in damaged:
            manifest = replace(manifest, sample=None)
        kept = [k for k in manifest.kept if not {k.model.path, k.trial.path} & set(damaged)]
        manifest, served = replace(manifest, kept=kept), manifest.served
        if not served or any(each.version == served.version for each in kept):
            return manifest
        numbers = {each.version for each in kept if each.version < served.version}
        passed = (v for v in self.history(manifest) if v.version in numbers and not v.held_back)
        manifest = replace(manifest, served=next(passed, None))
        if manifest.held_back is None:
            return replace(manifest, solved={"of": "", "generation": manifest.solved_generation})
        reason = f"{manifest.held_back} Version {served.version} has since been lost to damage."
        return replace(manifest, held_back=reason)

    def amend(self, change: Callable[[Manifest], Manifest]) -> Manifest:
        """Commit a change to the newest manifest, whichever that is by then."""
        while True:
            current = self.current()
            if (changed := change(current)) == current:
                return current
            if committed := self._commit(changed, current.number):
                return committed

    def kept_version(self, manifest: Manifest, version: int | None) -> Version:
        """The served version, or else the one with this number."""
        if version is None and manifest.served:
            return manifest.served
        for each in manifest.kept:
            if each.version == version:
                return self.manifest(each.manifest).latest  # type: ignore[return-value]
        if version is None or not manifest.kept:
            raise InputError(f"{self.url} serves no model yet. Run `spectrail solve {self.url}`.")
        kept = ", ".join(str(each.version) for each in manifest.kept)
        raise InputError(f"{self.url} does not keep version {version}. It keeps {kept}.")

    def history(self, manifest: Manifest) -> Iterator[Version]:
        """Every version, kept or not, newest first."""
        version = manifest.latest
        while version:
            yield version
            try:
                version = self.manifest(version.previous).latest if version.previous else None
            except DamagedError:
                return


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
