"""Writing a model as one file, to be handed to others."""

import hashlib
import json
import os
from typing import Any

from spectrail.errors import InputError
from spectrail.storage.archive import is_model_archive, to_archive
from spectrail.storage.objects import absolute, split_location, write_file


def write_archive(
    out: str | os.PathLike[str], meta: dict[str, Any], arrays: dict[str, Any], mode: int
) -> dict[str, Any]:
    """`mode` is the most that the file may allow; see storage/permissions.py."""
    url = absolute(out)
    if os.path.isdir(url):
        raise InputError(f"{url} is a folder. Give --out a file name, such as {url}/model.zip.")
    objects, name = split_location(url)
    if objects.get(name, 0, 1) and not is_model_archive(objects, name):
        raise InputError(f"{url} exists, and is not a model. Remove it, or change --out.")
    content = to_archive(_with_values_hidden(meta), arrays)
    write_file(url, content, mode)
    return {"out": url, "version": meta["version"], "bytes": len(content)}


def _with_values_hidden(meta: dict[str, Any]) -> dict[str, Any]:
    """The values of --where are often people, so they leave the store only as hashes."""
    layout, info = meta["layout"], meta["info"]
    if not layout["settings"]["where"]:
        return meta
    from spectrail.data.read.where import with_values_hidden

    # Another model has another salt, and the same model gives the same file.
    salt = hashlib.sha256(json.dumps(info["calibration"]).encode()).hexdigest()[:8]
    hidden = {"where": [with_values_hidden(text, salt) for text in layout["settings"]["where"]]}
    return meta | {
        "layout": layout | {"settings": layout["settings"] | hidden},
        "info": info | {"settings": info["settings"] | hidden},
    }
