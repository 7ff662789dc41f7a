"""Coded episodes, laid end to end.

`Codes` says what the numbers stand for.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from spectrail.records import stored_as


@stored_as("symbols offsets started ended keys", optional="events attributes")
@dataclass(frozen=True)
class Episodes:
    """An episode of n events has n+1 positions: one before each event, and one before its end."""

    symbols: np.ndarray  # int32 (events,)
    offsets: np.ndarray  # int64 (episodes + 1,), from zero
    started: np.ndarray  # bool (episodes,); False for a stretch cut from a longer episode
    ended: np.ndarray  # bool (episodes,); False if the end was not seen, and so is not scored
    keys: np.ndarray  # uint64 (episodes,); evenly spread hashes in a sample, otherwise unused
    events: Mapping[str, Any] = field(default_factory=dict)  # named columns, a value an event
    attributes: Mapping[str, Any] = field(default_factory=dict)  # and a value an episode

    @classmethod
    def whole(cls, symbols: np.ndarray, offsets: np.ndarray, ended: bool = True) -> "Episodes":
        count = len(offsets) - 1
        return cls(
            np.ascontiguousarray(symbols, np.int32),
            np.ascontiguousarray(offsets, np.int64),
            np.ones(count, bool),
            np.full(count, ended),
            np.arange(count, dtype=np.uint64),
        )

    @classmethod
    def from_lists(cls, lists: list[list[int]], ended: bool = True) -> "Episodes":
        symbols = np.array([code for episode in lists for code in episode], np.int32)
        return cls.whole(symbols, offsets_of(np.array([len(e) for e in lists], np.int64)), ended)

    @classmethod
    def concatenate(cls, parts: "list[Episodes]") -> "Episodes":
        return cls(
            np.concatenate([part.symbols for part in parts]),
            offsets_of(np.concatenate([part.lengths for part in parts])),
            np.concatenate([part.started for part in parts]),
            np.concatenate([part.ended for part in parts]),
            np.concatenate([part.keys for part in parts]),
            {name: np.concatenate([p.events[name] for p in parts]) for name in parts[0].events},
            {n: np.concatenate([p.attributes[n] for p in parts]) for n in parts[0].attributes},
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def position_offsets(self) -> np.ndarray:
        """Where each episode begins in an array with one entry per position."""
        return self.offsets + np.arange(len(self.offsets))

    @property
    def scored(self) -> int:
        """How many things a model predicts here: the events, and the ends that were seen."""
        return len(self.symbols) + int(self.ended.sum())

    @property
    def owners(self) -> np.ndarray:
        """The episode of each position."""
        return np.repeat(np.arange(len(self)), self.lengths + 1)

    @property
    def is_scored(self) -> np.ndarray:
        """A mask of every position but the ends that were not seen."""
        scored = np.ones(len(self.symbols) + len(self), bool)
        scored[self.position_offsets[1:] - 1] = self.ended
        return scored

    def having(self, is_marked: np.ndarray) -> np.ndarray:
        """Whether each episode has any of the marked events."""
        return np.diff(np.flatnonzero(is_marked).searchsorted(self.offsets)) > 0

    def at_positions(self, of_events: np.ndarray, at_ends: Any) -> np.ndarray:
        """A value for each event, spread to the position before it, and another for each end."""
        return np.insert(of_events, self.offsets[1:], at_ends)

    def parts(self, positions: int) -> "Iterator[tuple[slice, Episodes]]":
        """Runs of whole episodes, of about so many positions each, and their numbers."""
        part_of = self.position_offsets[:-1] // positions
        bounds = [*np.flatnonzero(np.diff(part_of, prepend=-1)).tolist(), len(self)]
        for first, stop in pairwise(bounds):
            yield slice(first, stop), self.take(np.arange(first, stop))

    def pooled(self, n_symbols: int) -> "Episodes":
        """With every code past so many symbols as their other."""
        return replace(self, symbols=np.minimum(self.symbols, np.int32(n_symbols)))

    def take(self, chosen: np.ndarray) -> "Episodes":
        """The episodes picked by a mask or by indices."""
        starts = self.offsets[:-1][chosen]
        lengths = self.offsets[1:][chosen] - starts
        rows = spread(starts, lengths)
        return Episodes(
            self.symbols[rows],
            offsets_of(lengths),
            self.started[chosen],
            self.ended[chosen],
            self.keys[chosen],
            {name: column[rows] for name, column in self.events.items()},
            {name: column[chosen] for name, column in self.attributes.items()},
        )


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def spread(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The indices of the ranges [start, start + length), one range after another."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def renumbered(codes: np.ndarray, known: int, new_codes: np.ndarray) -> np.ndarray:
    """With `new_codes` numbered on from the `known` symbols, and any other code as other."""
    result, late = codes.astype(np.int32), np.flatnonzero(codes >= known)
    order = np.argsort(new_codes)
    places = np.append(order, len(order))[new_codes[order].searchsorted(codes[late])]
    is_named = np.append(new_codes, -1)[places] == codes[late]
    result[late] = known + np.where(is_named, places, len(order))
    return result
