"""One group as one file: a zip, which zarr's ZipStore opens too."""

import io
import re
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from spectrail.errors import DamagedError
from spectrail.storage.groups import Group, GroupWriter
from spectrail.storage.objects import Readable

# A zip's signature, the rest of a member's header of 30 bytes, and an array's chunk or metadata.
_FIRST_MEMBER = re.compile(rb"PK\x03\x04.{26}[\w.-]+/(c/0|zarr\.json)", re.DOTALL)
_HEAD_BYTES = 256  # with room for the longest name of an array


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


def is_model_archive(objects: Readable, key: str) -> bool:
    """Whether Spectrail wrote this file. Another zip, which may be huge, is not read whole."""
    if not _FIRST_MEMBER.match(objects.get(key, 0, _HEAD_BYTES) or b""):
        return False
    try:
        return "predictor" in from_archive(key, objects.get(key) or b"").meta
    except DamagedError:
        return False


def from_archive(url: str, content: bytes) -> Group:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = Memory({name: archive.read(name) for name in archive.namelist()})
    except (zipfile.BadZipFile, zlib.error, ValueError, RuntimeError, EOFError, OSError):
        raise DamagedError(url, "is cut short or damaged") from None
    members.url = url
    return Group(members, "")
