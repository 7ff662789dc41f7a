"""Our groups as zarr reads them. Nothing else imports zarr, which is slow to load."""

from collections.abc import Iterable

import numpy as np
import zarr
from zarr.buffer.cpu import Buffer
from zarr.storage import MemoryStore

from spectrail.errors import DamagedError
from spectrail.storage import shards
from spectrail.storage.groups import RECEIPT, Group, Ref
from spectrail.storage.objects import Readable


def as_zarr(
    group: Group, with_chunks: bool = True, more: Iterable[tuple[str, np.ndarray]] = ()
) -> zarr.Group:
    """Read-only, over checked bytes in memory: zarr would read a vanished chunk as zeros.

    It shows `more` arrays beside the group's own.
    """
    contents = dict(group.contents(with_chunks))
    for name, array in more:
        shard, content = shards.encode(array, None, "lz4")
        contents[f"{name}/{RECEIPT}"] = shard.metadata(name)
        contents |= {f"{name}/{shard.key}": content} if content else {}
    held: dict = {key: Buffer.from_bytes(content) for key, content in contents.items()}
    return zarr.open_group(MemoryStore(held, read_only=True), mode="r", zarr_format=3)


def zarr_faults(objects: Readable, ref: Ref) -> list[DamagedError]:
    """Check every byte of a group, and that zarr finds in its metadata the arrays that we do."""
    try:
        group = Group.at(objects, ref)
    except DamagedError as fault:
        return [fault]
    if faults := group.faults():
        return faults
    place = f"{objects.url}/{ref.path}/{RECEIPT}"
    try:
        opened = as_zarr(group, with_chunks=False)
        arrays = {name: zarr.open_array(opened.store, path=name, mode="r") for name in group.arrays}
    except Exception as error:  # zarr raises several unrelated classes
        return [DamagedError(place, f"cannot be opened by zarr {zarr.__version__} ({error})")]
    theirs = {name: (array.shape, array.dtype.name) for name, array in arrays.items()}
    ours = {name: (shard.shape, shard.dtype) for name, shard in group.arrays.items()}
    return [] if theirs == ours else [DamagedError(place, "describes other arrays to zarr")]
