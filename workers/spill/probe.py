"""Finding the streamed pieces that were not whole episodes after all."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from spectrail.storage.groups import Ref
from spectrail.workers.spill.ranges import smaller_ranges
from spectrail.workers.spill.runs import KeyRange, Run
from spectrail.workers.task.job import Place
from spectrail.workers.task.receipts import Receipt

KEYS_AT_A_TIME = 4_000_000  # of 8 bytes, so that with their sorted copy they take 64 MB


@dataclass(frozen=True)
class UnitRanges:
    """Units and the range of keys in each, in a form that is small to send."""

    refs: list[Ref]
    lows: np.ndarray
    highs: np.ndarray

    @classmethod
    def of(cls, units: Sequence[Receipt]) -> "UnitRanges":
        units = [unit for unit in units if unit.keys]
        lows, highs = (np.array([unit.keys[end] for unit in units], np.int64) for end in (0, -1))
        return cls([unit.ref for unit in units], lows, highs)

    def runs(self, place: Place, keys: KeyRange, *kinds: str) -> list[Run]:
        near = np.flatnonzero((self.lows <= keys[1]) & (self.highs >= keys[0]))
        groups = (place.open(self.refs[number]) for number in near)
        return [run for group in groups for run in Run.all_of(group, *kinds) if run.overlaps(keys)]


def probe(keys: KeyRange, place: Place, added: UnitRanges, kept: UnitRanges) -> set[str]:
    """The units with a streamed piece whose key some other piece has too."""
    new, old = (units.runs(place, keys, "index", "spill") for units in (added, kept))
    if not new or not any(run.is_index for run in new + old):
        return set()
    found: set[str | None] = set()
    for part in smaller_ranges(keys, [(run, run.facts.pieces) for run in new], KEYS_AT_A_TIME):
        new_keys = [run.keys(part) for run in new]
        every = _merged([key for _, key in new_keys])
        if not len(every):
            continue
        shared = [every[1:][every[1:] == every[:-1]]]
        for run in old:
            key = run.keys((int(every[0]), int(every[-1])))[1]
            shared.append(key[is_among(key, every)])
            if run.is_index and len(shared[-1]):
                found.update(run.streamers)
        twice = np.sort(np.concatenate(shared))
        for run, (first, key) in zip(new, new_keys, strict=True):
            if run.is_index and (hits := is_among(key, twice)).any():
                numbers = np.unique(run.streamer_numbers(first, first + len(key))[hits])
                found.update(run.streamers[number] for number in numbers)
    return set(filter(None, found))


def _merged(ordered: list[np.ndarray]) -> np.ndarray:
    """The stable sort merges what is in order already, which is quick only if runs hardly mix."""
    ordered = sorted(filter(len, ordered), key=lambda key: key[0]) or ordered
    least = sum(map(len, ordered)) // (16 * len(ordered))
    large = [key for key in ordered if len(key) > least]
    are_apart = all(one[-1] <= other[0] for one, other in pairwise(large))
    every = np.concatenate(ordered)
    every.sort(kind="stable" if are_apart else None)
    return every


def is_among(key: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    if not len(ordered):
        return np.zeros(len(key), bool)
    return ordered.take(np.searchsorted(ordered, key), mode="clip") == key
