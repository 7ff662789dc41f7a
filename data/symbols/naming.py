"""Rare values: which symbols a model may name, and a memory of those that it does not.

A symbol that a single episode has may be a token or an address. An *owner* is an integer that
stands for an episode's id, or SHARED for a value that several have. The memory of the pilot's rare
values tells a value never seen from a pooled one.
"""

import base64
from collections.abc import Iterator, Sequence
from enum import StrEnum

import numpy as np
import pyarrow as pa

from spectrail.data.values import arrays
from spectrail.data.values.ids import hash_ids, mixed

SHARED = np.iinfo(np.int64).min
# Among fewer episodes, such as a handful of machines, a symbol of one alone is ordinary.
FEWEST_EPISODES = 50
FEWEST_EVENTS = 1_000  # fewer, in so few episodes, are an example, whose every symbol is wanted
# A whole number below this many times the distinct symbols is a serial number, and is always named.
# A log may show few of a shop's numbered items, and a token or a phone number lies far above.
SERIAL_ROOM = 100

MOST_REMEMBERED = 100_000  # values, so that the Bloom filter adds at most 200 kB to a basis
_BYTES_EACH = 2  # with eight probes, one new value in 1,700 passes for a known one
_PROBES = 8  # near the best number, 11, for those 16 bits a value
_NULL_PART = "\0null"  # stands for one in a hash


class Naming(StrEnum):
    """What a symbol needs in order to be named. A basis keeps the rule that it was chosen by."""

    TWO_EPISODES = "episodes"
    TWO_EVENTS = "events"
    NOTHING = "nothing"

    @classmethod
    def for_pilot(cls, owners: np.ndarray) -> "Naming":
        """`owners` has one for each event."""
        parts = owners[: FEWEST_EPISODES * FEWEST_EVENTS], owners  # the first mostly settles it
        if any(len(np.unique(part)) >= FEWEST_EPISODES for part in parts):
            return cls.TWO_EPISODES
        return cls.TWO_EVENTS if len(owners) >= FEWEST_EVENTS else cls.NOTHING

    def allows(self, keys: np.ndarray, counts: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """For each distinct value, given each row's key and owner and each key's count."""
        if self is Naming.TWO_EPISODES:
            return joint_owners(keys, owners, len(counts)) == SHARED
        return counts >= (2 if self is Naming.TWO_EVENTS else 1)


def joint_owners(keys: np.ndarray, owners: np.ndarray, size: int) -> np.ndarray:
    """For each key below `size`: the owner of its rows if they all have the same, else SHARED."""
    joint = np.zeros(size, np.int64)
    joint[keys] = owners
    joint[keys[owners != joint[keys]]] = SHARED
    return joint


def remember(columns: Sequence[pa.Array]) -> str:
    """A Bloom filter of the rows, in base64."""
    bits = np.zeros(8 * _BYTES_EACH * max(len(columns[0]), 16), bool)
    for places in _probes(columns, len(bits)):
        bits[places] = True
    return base64.b64encode(np.packbits(bits).tobytes()).decode()


def recall(memory: str, columns: Sequence[pa.Array]) -> np.ndarray:
    """Which rows were remembered."""
    bits = np.unpackbits(np.frombuffer(base64.b64decode(memory), np.uint8)).view(bool)
    return np.logical_and.reduce([bits[places] for places in _probes(columns, len(bits))])


def hash_symbols(columns: Sequence[pa.Array]) -> np.ndarray:
    """By canonical text. It is part of the format."""
    hashes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        texts = arrays.as_text(arrays.plain(column))
        texts = texts.fill_null(arrays.from_texts([_NULL_PART])[0]) if texts.null_count else texts
        hashes = mixed(hashes) ^ hash_ids(texts)[0].view(np.int64)
    return hashes


def _probes(columns: Sequence[pa.Array], size: int) -> Iterator[np.ndarray]:
    hashes = hash_symbols(columns)
    for _ in range(_PROBES):
        hashes = mixed(hashes)
        yield hashes % size
