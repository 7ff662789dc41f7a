"""Searching all that a store or an exported model holds."""

from spectrail.storage import objects
from spectrail.storage.archive import from_archive
from spectrail.storage.groups import Group
from spectrail.storage.layout import list_groups


def decoded(path):
    """Every byte of a store or an exported model, and of each of its arrays once decoded."""
    if path.is_file():
        groups, files = [from_archive("", path.read_bytes())], []
    else:
        held = objects.open_objects(path)
        names = [name for name in list_groups(held) if (path / name / "zarr.json").exists()]
        groups = [Group(held, name) for name in names]
        files = [each.read_bytes() for each in path.rglob("*") if each.is_file()]
    arrays = [each.tobytes() for group in groups for each in group.read_all().values()]
    return b"\n".join([*files, *arrays, *(repr(group.meta).encode() for group in groups)])
