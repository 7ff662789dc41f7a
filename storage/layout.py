"""Where things lie in a store.

A group is named after the *generation* of the sketch that its writer started from, and only a
commit on top of that generation may be the first to point to it. So a group of an earlier
generation that the newest manifest does not need can never be needed again, and deleting it is
safe whatever else is running. That takes no lock, lease or clock.
"""

import re
import secrets
from collections import defaultdict

from spectrail.storage.objects import Entry, Objects

FOLDERS = ("groups", "manifests")
# Exact, since what it matches may be deleted, and the folder may hold other things.
_IN_GROUP = re.compile(r"groups/[0-9]{6,}/[^/]+-[0-9a-f]{12}(?=/)")


def generation_folder(generation: int) -> str:
    return f"groups/{generation:06d}"


def fresh_path(generation: int, kind: str) -> str:
    return f"{generation_folder(generation)}/{kind}-{secrets.token_hex(6)}"


def generation_of(path: str) -> int:
    return int(path.split("/")[1])


def list_groups(objects: Objects, generation: int | None = None) -> dict[str, list[Entry]]:
    """The objects of each group, whole or not, by the group's path."""
    groups = defaultdict(list)
    for entry in objects.list("groups" if generation is None else generation_folder(generation)):
        if found := _IN_GROUP.match(entry.key):
            groups[found[0]].append(entry)
    return dict(groups)
