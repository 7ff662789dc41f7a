"""A memory of the pilot's rare values, by which a value never seen is told from a pooled one."""

import base64
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from spectrail.data.values import arrays
from spectrail.data.values.ids import hash_ids, mixed

MOST_REMEMBERED = 100_000  # values, so that the Bloom filter adds at most 200 kB to a basis
_BYTES_EACH = 2  # with eight probes, one new value in 1,700 passes for a known one
_PROBES = 8  # near the best number, 11, for those 16 bits a value
_NULL_PART = "\0null"  # stands for one in a hash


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
