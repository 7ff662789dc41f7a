"""Numbered manifests. Writing the next number, if it is free, is the only way to commit."""

import re
from typing import Any

from spectrail.storage import sealed
from spectrail.storage.objects import Objects
from spectrail.storage.upgrade.stores import current_manifest

_NAME = re.compile(r"manifests/([0-9]+)\.json")


def key_of(number: int) -> str:
    return f"manifests/{number:08d}.json"


def newest_number(objects: Objects) -> int:
    """Zero for a store with no commit."""
    names = (_NAME.fullmatch(entry.key) for entry in objects.list("manifests"))
    return max((int(name[1]) for name in names if name), default=0)


def read(objects: Objects, number: int) -> dict[str, Any]:
    key = key_of(number)
    fields = sealed.unseal(objects.get(key), f"{objects.url}/{key}")
    saved = {name: value for name, value in fields.items() if name not in sealed.header()}
    return current_manifest(saved, fields["format"])


def overwrite(objects: Objects, number: int, fields: dict[str, Any]) -> None:
    """For an erasure, and never of the newest. The number stays taken."""
    key, content = key_of(number), sealed.seal(sealed.header() | fields)[0]
    if objects.get(key) != content:
        objects.put(key, content)


def write(objects: Objects, number: int, fields: dict[str, Any]) -> bool:
    """False if another writer took the number first."""
    return objects.create(key_of(number), sealed.seal(sealed.header() | fields)[0])
