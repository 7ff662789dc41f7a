"""Refusing a build that would lose events by accident, or that cannot do what is asked."""

import logging
from collections.abc import Collection, Sequence
from datetime import date, timedelta

from spectrail.data.symbols.alphabet import Alphabet
from spectrail.data.symbols.patterns import codes_spelt
from spectrail.errors import InputError, some
from spectrail.runner.runner import Runner
from spectrail.state.catalog import Catalog
from spectrail.storage.layout import fresh_path
from spectrail.update.inventory import Inventory
from spectrail.workers.task.job import Place

log = logging.getLogger(__name__)

LEAST_LEFT = 1 / 2  # of the events; people seldom delete more, but a disk that is not mounted does
LEAST_IN_WINDOW = 1 / 50  # less than one day of a month, so an ordinary window never leaves so few


def check_shrinking(catalog: Catalog, inventory: Inventory, events: int) -> None:
    """What the window lets go does not count as having vanished."""
    known = catalog.files | inventory.known
    spans = [span for span in catalog.spans if not inventory.is_expiring(known[span.name])]
    if events < LEAST_LEFT * (had := sum(span.events for span in spans)):
        example = next((span for span in spans if not inventory.holds(span)), spans[0]).name
        raise InputError(
            f"The log has shrunk from {had:,} events to {events:,}; for one, {example} is gone or "
            "has changed. Is its disk mounted? The store is unchanged. If the events are meant to "
            "be gone, give --allow-shrink."
        )


def check_window_jump(catalog: Catalog, inventory: Inventory, events: int) -> None:
    """A few rows with a late date must not make the whole log expire."""
    if inventory.window and events < LEAST_IN_WINDOW * (had := catalog.counts().events):
        last = date(1970, 1, 1) + timedelta(inventory.window[1])
        raise InputError(
            f"The window now ends on {last}, and would keep {events:,} of {had:,} events. Has some "
            "row or folder a wrong date? The store is unchanged. End the window with --until, or "
            "give --allow-shrink."
        )


def lost_files(
    catalog: Catalog, inventory: Inventory, damaged: Collection[str], rebasing: bool
) -> list[str]:
    """The files kept by --keep-missing whose events this build cannot carry over."""
    days = {name: inventory.live[name].known.day for name in inventory.missing}
    units = (unit for unit in catalog.units if unit.ref.path in damaged)
    hit = {days[span.name] for unit in units for span in unit.spans if span.name in days}
    return sorted(name for name, day in days.items() if rebasing or day in hit)


def loss_of_kept_files(lost: Sequence[str], cause: str) -> InputError:
    gone = f"{lost[0]} is gone" if lost else "files may be gone"
    gone = f"{len(lost):,} files are gone, such as {lost[0]}" if len(lost) > 1 else gone
    return InputError(
        f"{cause}, but {gone}: only --keep-missing has kept their events. Bring back the files or "
        "a copy of the store, or give --allow-shrink to go on without them."
    )


def check_targets(targets: Sequence[str], saved: Sequence[str], symbols: Alphabet) -> None:
    """A new target that is no symbol is misspelt. A saved one may only have left the window."""
    for target in targets:
        if codes_spelt(target, symbols):
            continue
        if target not in saved:
            raise InputError(
                f"--target {target} is not among the symbols that the store knows, which are "
                f"{some(symbols.values)}. If it is new to the log, add --rebase now."
            )
        log.warning("The log no longer has the --target %s.", target)


def check_workers_see(place: Place, runner: Runner) -> None:
    """For a new store, which has no manifest to look for."""
    key = f"{fresh_path(place.generation, 'scratch')}/probe"
    place.objects.put(key, b"Can the workers see this?")
    try:
        runner.check_sees(f"{place.store}/{key}")
    finally:
        place.objects.delete([key])
