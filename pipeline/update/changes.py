"""What a build must do: the units to keep, to subtract, to adopt and to read."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from spectrail.errors import DamagedError
from spectrail.runner.runner import Runner, in_batches
from spectrail.runner.units import cut_units
from spectrail.state.catalog import Catalog
from spectrail.storage.groups import RECEIPT, Group
from spectrail.storage.layout import list_groups
from spectrail.update.inventory import Inventory
from spectrail.workers.task.job import Place
from spectrail.workers.task.receipts import Receipt
from spectrail.workers.task.spans import Unit


@dataclass(frozen=True)
class Changes:
    kept: list[Receipt]
    removed: list[Receipt]
    adopted: list[Receipt]  # finished by a build that never committed
    unread: list[Unit]

    def __bool__(self) -> bool:
        return bool(self.removed or self.adopted or self.unread)

    @property
    def events(self) -> int:
        """What the log will hold, by the footers where it has not been read."""
        read = sum(unit.events for unit in (*self.kept, *self.adopted))
        return read + sum(unit.events for unit in self.unread)


def find_changes(
    catalog: Catalog,
    inventory: Inventory,
    orphans: Sequence[Receipt],
    damaged: Collection[str],
    unit_events: int | None,
    runner: Runner,
) -> Changes:
    covered: dict[str, set[int]] = defaultdict(set)

    def claims(unit: Receipt) -> bool:
        """Take the unit if it is still right, and overlaps none that was taken."""
        if unit.ref.path in damaged or not all(map(inventory.holds, unit.spans)):
            return False
        if not all(covered[s.name].isdisjoint(range(s.first, s.stop)) for s in unit.spans):
            return False
        for span in unit.spans:
            covered[span.name].update(range(span.first, span.stop))
        return True

    kept: list[Receipt] = []
    removed: list[Receipt] = []
    for unit in catalog.units:
        (kept if claims(unit) else removed).append(unit)
    # Where a unit was read twice, the second reading saved what the stitch needs.
    adopted = [unit for unit in sorted(orphans, key=lambda unit: unit.indexed) if claims(unit)]
    unread = cut_units(inventory.work(covered, runner), unit_events, runner.threads)
    return Changes(kept, removed, adopted, unread)


def find_orphans(place: Place, scope: str, runner: Runner) -> list[tuple[Receipt, str]]:
    """The sound units that were finished since the last commit, each with the run that made it."""
    paths = sorted(
        path
        for path, entries in list_groups(place.objects, place.generation).items()
        if f"/unit-{scope}-" in path and any(e.key == f"{path}/{RECEIPT}" for e in entries)
    )
    batches = in_batches(paths, runner.threads, least=4, most=64)
    return [each for batch in runner.map(_sound_units, batches, place) for each in batch]


def _sound_units(paths: Sequence[str], place: Place) -> list[tuple[Receipt, str]]:
    found = []
    for path in paths:
        try:
            group = Group(place.objects, path)
        except DamagedError:
            continue
        if not group.faults():
            found.append((Receipt.of_group(group), group.meta["run"]))
    return found


def check_cover(units: Sequence[Receipt], inventory: Inventory) -> None:
    """The last guard before a commit: each live row group is in exactly one unit."""
    ranges: dict[str, list[int]] = defaultdict(list)
    for unit in units:
        for span in unit.spans:
            ranges[span.name] += range(span.first, span.stop)
    wanted = {name: list(live.groups) for name, live in inventory.live.items()}
    for name in wanted.keys() | ranges.keys():
        if sorted(ranges[name]) != wanted.get(name):
            raise RuntimeError(f"The units do not cover {name} exactly once")
