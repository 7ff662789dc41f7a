"""An array as one Zarr v3 shard, whose inner chunks can be read and checked singly.

zarr reads these arrays. It does not write them because it reads a missing chunk as zeros, never
syncs, and is several times slower on them.
"""

import hashlib
import json
import math
from dataclasses import dataclass

import google_crc32c
import numpy as np
from numcodecs import blosc

from spectrail.records import stored_as

blosc.use_threads = False  # its thread pool takes a lock that every caller shares

CHUNK_BYTES = 1 << 19  # large enough to compress well, and small enough to fetch for a few rows
_INDEX_ROW = 16  # a chunk's offset and length
_CRC = 4  # bytes of a CRC-32C


@stored_as("shape dtype chunk_rows compressor size sha256")
@dataclass(frozen=True)
class Shard:
    shape: tuple[int, ...]
    dtype: str
    chunk_rows: int
    compressor: str
    size: int  # bytes stored; an array with no cells has no shard
    sha256: str  # of those bytes

    @property
    def chunks(self) -> int:
        return -(-self.shape[0] // self.chunk_rows)

    @property
    def key(self) -> str:
        return "c" + "/0" * len(self.shape)

    def index_range(self, first: int, stop: int) -> tuple[int, int]:
        """Where the index entries of these chunks lie."""
        start = self.size - _CRC - _INDEX_ROW * self.chunks
        return start + _INDEX_ROW * first, start + _INDEX_ROW * stop

    def metadata(self, name: str) -> bytes:
        inner = [max(length, 1) for length in self.shape[1:]]
        outer = [max(self.chunks, 1) * self.chunk_rows, *inner]
        little = {"name": "bytes", "configuration": {"endian": "little"}}
        compression = {"cname": self.compressor, "clevel": 1, "shuffle": "shuffle", "blocksize": 0}
        typesize = np.dtype(self.dtype).itemsize
        sharding = {
            "chunk_shape": [self.chunk_rows, *inner],
            "codecs": [
                little,
                {"name": "blosc", "configuration": {"typesize": typesize, **compression}},
                {"name": "crc32c"},
            ],
            "index_codecs": [little, {"name": "crc32c"}],
            "index_location": "end",
        }
        document = {
            "zarr_format": 3,
            "node_type": "array",
            "shape": self.shape,
            "data_type": self.dtype,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": outer}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "fill_value": False if self.dtype == "bool" else 0,
            "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
            "dimension_names": [f"{name}_{axis}" for axis in range(len(self.shape))],
        }
        return json.dumps(document, separators=(",", ":")).encode()


def encode(array: np.ndarray, chunk_rows: int | None, compressor: str) -> tuple[Shard, bytes]:
    array = np.ascontiguousarray(array)
    row_bytes = max(array.itemsize * math.prod(array.shape[1:]), 1)
    rows = max(min(chunk_rows or CHUNK_BYTES // row_bytes, len(array)), 1)
    parts: list[bytes] = []
    index, offset = [], 0
    for start in range(0, len(array) if array.size else 0, rows):
        chunk = array[start : start + rows]
        if len(chunk) < rows:
            chunk = np.concatenate([chunk, np.zeros_like(array[: rows - len(chunk)])])
        packed = blosc.compress(chunk, compressor.encode(), 1, blosc.SHUFFLE)
        parts += packed, _crc(packed)
        index.append((offset, len(packed) + _CRC))
        offset += len(packed) + _CRC
    if index:
        entries = np.array(index, "<u8").tobytes()
        parts += entries, _crc(entries)
    content = b"".join(parts)
    checksum = hashlib.sha256(content).hexdigest()
    return Shard(array.shape, array.dtype.name, rows, compressor, len(content), checksum), content


def parse_index(shard: Shard, entries: bytes, chunks: int) -> list[list[int]]:
    """Each chunk's offset and length. ValueError if they cannot be right."""
    index = np.frombuffer(entries, "<u8").reshape(chunks, 2).tolist()
    end = index[0][0]
    for offset, length in index:
        if offset != end or length <= _CRC or offset + length > shard.size:
            raise ValueError("a damaged index")
        end += length
    return index


def decode(shard: Shard, content: bytes, base: int, index: list[list[int]]) -> np.ndarray:
    """The listed chunks of `content`, which starts at byte `base`. ValueError if one is damaged."""
    rows = shard.chunk_rows
    array = np.empty((len(index) * rows, *shard.shape[1:]), shard.dtype)
    for number, (offset, length) in enumerate(index):
        end = offset - base + length
        packed = content[offset - base : end - _CRC]
        if _crc(packed) != content[end - _CRC : end]:
            raise ValueError("a damaged chunk")
        blosc.decompress(packed, array[number * rows : (number + 1) * rows])
    return array


def _crc(content: bytes) -> bytes:
    return google_crc32c.value(content).to_bytes(_CRC, "little")
