"""Which of the basis's names the log still has: symbols, actions, and values of categories.

Each unit keeps a bit for each name. A name that no live unit uses came only from deleted rows.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from spectrail.errors import DamagedError
from spectrail.storage.groups import GroupWriter
from spectrail.workers.task.job import Place
from spectrail.workers.task.receipts import Receipt

_ARRAY = "used_names"
_READERS = 16  # at a time, which hides an object store's latency


def mark_used(mask: np.ndarray, codes: np.ndarray) -> None:
    if not mask.all():  # as it mostly is after the first batch
        mask |= np.bincount(codes, minlength=len(mask))[: len(mask)] > 0


def write_used_names(writer: GroupWriter, masks: Sequence[np.ndarray]) -> None:
    """`masks` has one for each list of names, in an order that the family keeps to."""
    if any(map(len, masks)):
        writer.add(_ARRAY, np.concatenate(masks), quick=True)


def count_unused_names(
    place: Place, live: Sequence[Receipt], removed: Sequence[Receipt] | None = None
) -> int:
    """The names that no `live` unit uses; with `removed`, only those that one of them did.

    A unit that does not say, or is damaged, is taken to use all if it is live, and none if not.
    """
    read = partial(_used_names, place)
    unused: np.ndarray | bool = removed is None
    with ThreadPoolExecutor(_READERS) as pool:
        for used in pool.map(read, removed or ()):
            unused = unused if used is None else unused | used
        # The newest first: they have replaced the removed ones, and so mostly settle it.
        for stop in range(len(live), 0, -_READERS):
            if not np.any(unused):
                break
            for used in pool.map(read, live[max(stop - _READERS, 0) : stop]):
                unused = False if used is None else unused & ~used
    return int(np.count_nonzero(unused))


def _used_names(place: Place, unit: Receipt) -> np.ndarray | None:
    try:
        group = place.open(unit.ref)
        return group.read(_ARRAY) if _ARRAY in group.arrays else None
    except DamagedError:
        return None
