"""One group as one file: a zip, which zarr's ZipStore opens too."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from spectrail.errors import DamagedError
from spectrail.storage.groups import Group, GroupWriter


def to_archive(meta: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:

        def put(key: str, content: bytes) -> None:
            compression = zipfile.ZIP_DEFLATED if key.endswith(".json") else zipfile.ZIP_STORED
            archive.writestr(zipfile.ZipInfo(key), content, compression)

        GroupWriter(put, "").finish(meta, arrays)
    return buffer.getvalue()


def from_archive(url: str, content: bytes) -> Group:
    return Group(_Members(url, content), "")


class _Members:
    def __init__(self, url: str, content: bytes) -> None:
        self.url = url
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                self._members = {name: archive.read(name) for name in archive.namelist()}
        except (zipfile.BadZipFile, zlib.error, ValueError, RuntimeError, EOFError, OSError):
            raise DamagedError(url, "is cut short or damaged") from None

    def get(self, key: str, start: int = 0, stop: int | None = None) -> bytes | None:
        return self._members[key][start:stop] if key in self._members else None
