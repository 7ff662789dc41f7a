"""One group as one file: a zip, which zarr's ZipStore opens too."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from spectrail.errors import DamagedError
from spectrail.storage.groups import Group, GroupWriter


class Memory(dict[str, bytes]):
    """Objects in memory."""

    url = "memory"

    def get(self, key: str, start: int = 0, stop: int | None = None) -> bytes | None:  # type: ignore[override]
        return self[key][start:stop] if key in self else None

    def put(self, key: str, content: bytes) -> None:
        self[key] = content

    stage = put

    def sync(self, folder: str) -> None:
        pass


def to_archive(meta: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> bytes:
    members, buffer = Memory(), io.BytesIO()
    GroupWriter(members, "").finish(meta, arrays)
    with zipfile.ZipFile(buffer, "w") as archive:
        for key, content in members.items():
            compression = zipfile.ZIP_DEFLATED if key.endswith(".json") else zipfile.ZIP_STORED
            archive.writestr(zipfile.ZipInfo(key), content, compression)
    return buffer.getvalue()


def from_archive(url: str, content: bytes) -> Group:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = Memory({name: archive.read(name) for name in archive.namelist()})
    except (zipfile.BadZipFile, zlib.error, ValueError, RuntimeError, EOFError, OSError):
        raise DamagedError(url, "is cut short or damaged") from None
    members.url = url
    return Group(members, "")
