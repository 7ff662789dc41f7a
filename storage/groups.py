"""Zarr groups that are written once and vouch for their own contents.

A group's `zarr.json` goes last and lists a checksum for each array, so it is also the receipt:
where it exists the group is whole.
"""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from spectrail.errors import DamagedError
from spectrail.records import from_stored, to_stored
from spectrail.storage import sealed, shards
from spectrail.storage.objects import Readable, Writable
from spectrail.storage.shards import Shard
from spectrail.storage.upgrade.stores import current_meta

RECEIPT = "zarr.json"


class Ref(NamedTuple):
    """A group, as others point to it. In JSON it is a list."""

    path: str
    sha256: str  # of its receipt
    size: int  # bytes in all its objects


def _key(path: str, *parts: str) -> str:
    return "/".join(filter(None, (path, *parts)))


def _size(arrays: Mapping[str, Shard]) -> int:
    return sum(shard.size + len(shard.metadata(name)) for name, shard in arrays.items())


class GroupWriter:
    def __init__(
        self, objects: Writable, path: str, shared: bool = False, durable: bool = True
    ) -> None:
        """Several tasks write a `shared` group, and any may run twice. One gathers the `arrays`.

        A group that only its own run will ever read need not be `durable` through a power cut.
        """
        self._durable = durable
        self._write = objects.put if shared else objects.stage
        self._objects = objects
        self._path = path
        self.arrays: dict[str, Shard] = {}

    def add(
        self, name: str, array: np.ndarray, chunk_rows: int | None = None, quick: bool = False
    ) -> None:
        shard, content = shards.encode(array, chunk_rows, "lz4" if quick else "zstd")
        if content:
            self._write(_key(self._path, name, shard.key), content)
        self._write(_key(self._path, name, RECEIPT), shard.metadata(name))
        self.arrays[name] = shard

    def finish(self, meta: dict[str, Any], arrays: Mapping[str, np.ndarray] | None = None) -> Ref:
        for name, array in (arrays or {}).items():
            self.add(name, array)
        listed = {name: to_stored(shard) for name, shard in self.arrays.items()}
        attributes = {**sealed.header(), "arrays": listed, "meta": meta}
        content, checksum = sealed.seal(
            {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        )
        if self._durable:
            self._objects.sync(self._path)
        (self._objects.put if self._durable else self._write)(_key(self._path, RECEIPT), content)
        return Ref(self._path, checksum, _size(self.arrays) + len(content))


class Group:
    """A stored group. Whatever is missing or altered raises DamagedError."""

    def __init__(self, objects: Readable, path: str, sha256: str | None = None) -> None:
        self._objects = objects
        self.path = path
        receipt = objects.get(_key(path, RECEIPT))
        attributes = sealed.unseal(receipt, self._place(RECEIPT), "attributes")
        if sha256 not in (None, attributes["sha256"]):
            raise DamagedError(self._place(RECEIPT), "is not the one that was committed")
        self.format: int = attributes["format"]
        self.meta = current_meta(attributes["meta"], self.format)
        self.arrays = {
            name: from_stored(Shard, fields | {"shape": tuple(fields["shape"])})
            for name, fields in attributes["arrays"].items()
        }
        self._receipt = attributes["sha256"], receipt or b""

    @classmethod
    def at(cls, objects: Readable, ref: Ref) -> "Group":
        return cls(objects, ref.path, ref.sha256)

    @property
    def ref(self) -> Ref:
        checksum, receipt = self._receipt
        return Ref(self.path, checksum, _size(self.arrays) + len(receipt))

    def read(self, name: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Rows start to stop of an array, fetching only the chunks that hold them."""
        shard = self.arrays[name]
        stop = shard.shape[0] if stop is None else min(stop, shard.shape[0])
        if start >= stop or not shard.size:
            return np.zeros((max(stop - start, 0), *shard.shape[1:]), shard.dtype)
        first, end = start // shard.chunk_rows, -(-stop // shard.chunk_rows)
        low, high = shard.index_range(first, end)
        try:
            if end - first == shard.chunks:
                base, content = 0, self._checked(name)
                index = shards.parse_index(shard, content[low:high], end - first)
            else:
                index = shards.parse_index(shard, self._fetch(name, low, high), end - first)
                base = index[0][0]
                content = self._fetch(name, base, sum(index[-1]))
            rows = shards.decode(shard, content, base, index)
        except ValueError:
            raise DamagedError(self._place(name, shard.key), "fails its checksum") from None
        skipped = first * shard.chunk_rows
        return rows[start - skipped : stop - skipped]

    def read_all(self, prefix: str = "") -> dict[str, np.ndarray]:
        """The arrays whose names begin with `prefix`, by the rest of their names."""
        return {n.removeprefix(prefix): self.read(n) for n in self.arrays if n.startswith(prefix)}

    def contents(self, with_chunks: bool) -> Iterator[tuple[str, bytes]]:
        """Each object as it was written, by its key within the group."""
        yield RECEIPT, self._receipt[1]
        for name, shard in self.arrays.items():
            yield _key(name, RECEIPT), shard.metadata(name)
            if with_chunks and shard.size:
                yield _key(name, shard.key), self._checked(name)

    def faults(self) -> list[DamagedError]:
        """Check every byte of every array."""
        found = []
        for name, shard in self.arrays.items():
            metadata = self._objects.get(_key(self.path, name, RECEIPT))
            if metadata != shard.metadata(name):
                cause = "is missing" if metadata is None else "was altered"
                found.append(DamagedError(self._place(name, RECEIPT), cause))
            try:
                if shard.size:
                    self._checked(name)
            except DamagedError as fault:
                found.append(fault)
        return found

    def _checked(self, name: str) -> bytes:
        shard, content = self.arrays[name], self._fetch(name)
        if hashlib.sha256(content).hexdigest() != shard.sha256:
            raise DamagedError(self._place(name, shard.key), "fails its checksum")
        return content

    def _fetch(self, name: str, start: int = 0, stop: int | None = None) -> bytes:
        key = self.arrays[name].key
        content = self._objects.get(_key(self.path, name, key), start, stop)
        if content is None:
            raise DamagedError(self._place(name, key), "is missing")
        return content

    def _place(self, *parts: str) -> str:
        return f"{self._objects.url}/{_key(self.path, *parts)}"


def faults_of(objects: Readable, ref: Ref) -> list[DamagedError]:
    try:
        return Group.at(objects, ref).faults()
    except DamagedError as fault:
        return [fault]
