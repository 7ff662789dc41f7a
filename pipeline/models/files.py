"""Models out of stores and files, and into files. Nothing here imports Dask."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from spectrail.data.values.layout import Layout
from spectrail.errors import DamagedError, InputError, SpectrailError
from spectrail.models.contents import Contents
from spectrail.models.sequence import SequenceModel
from spectrail.models.tree import TreeModel
from spectrail.solver.core.contracts import Packed
from spectrail.state.manifest import Store, Version
from spectrail.storage import manifests
from spectrail.storage.archive import from_archive, is_model_archive, to_archive
from spectrail.storage.groups import Group
from spectrail.storage.objects import absolute, split_location, write_file
from spectrail.storage.permissions import mode_of_source
from spectrail.storage.remote import is_remote
from spectrail.workers.families.registry import FAMILIES
from spectrail.workers.fit.stored import read_model, read_trial

Location = str | os.PathLike[str]
Result = TypeVar("Result")

MODELS = {"sequence": SequenceModel, "tree": TreeModel}  # what `load` gives for each family


def load(model: Location, version: int | None = None) -> SequenceModel | TreeModel:
    """The model in an exported file, or a store's served model, or else its `version`."""
    return load_as(MODELS, model, version)


def load_as(
    classes: Mapping[str, type], model: Location, version: int | None, result: Any = None
) -> Any:
    """As `load`, with the class of each family given, and the result of the build that made it."""
    contents, url = _with_group(model, version, _contents), absolute(model)
    contents = replace(contents, source=url, mode=mode_of_source(url), result=result)
    return classes[contents.family](contents)


def export(model: Location, out: Location, version: int | None = None) -> dict[str, Any]:
    """Write a model as one self-contained file, which holds no episode ids."""
    meta, arrays = _with_group(model, version, lambda g, n: (g.meta | {"version": n}, g.read_all()))
    return write_archive(out, meta, arrays, mode_of_source(absolute(model)))


def held_out(store: Location, version: int, coder: Any) -> tuple[Any, Any]:
    """A version's held-out items, and the predictor that was fitted without them."""
    opened = Store(store)

    def read(kept: Version) -> Any:
        group = Group.at(opened.objects, kept.trial)
        return read_trial(group, FAMILIES[group.meta["family"]], coder)

    trial = _with_version(opened, version, read)
    return trial.held_out, trial.predictor


def _contents(group: Group, number: int) -> Contents:
    meta: dict[str, Any] = group.meta | {"version": number}
    arrays = group.read_all()
    predictor, coder = read_model(group, FAMILIES[meta["family"]], arrays)
    return Contents(predictor, coder, Layout.from_json(meta["layout"]), Packed(meta, arrays))


def _with_group(
    model: Location, version: int | None, use: Callable[[Group, int], Result]
) -> Result:
    url = absolute(model)
    store, content = Store(url), None
    if os.path.isfile(url) or (is_remote(url) and not manifests.newest_number(store.objects)):
        is_bucket = url.count("/") == 2 and is_remote(url)
        if not is_bucket:
            objects, name = split_location(url)
            content = objects.get(name)
    if content is None:
        return _with_version(
            store, version, lambda v: use(Group.at(store.objects, v.model), v.version)
        )
    if content[:2] != b"PK"[: len(content)]:
        raise InputError(
            f"{url} is not a Spectrail model. Name a store, or a file from `spectrail export`."
        )
    try:
        group = from_archive(url, content)
        if version not in (None, group.meta["version"]):
            raise InputError(f"{url} holds only version {group.meta['version']}, not {version}.")
        return use(group, group.meta["version"])
    except DamagedError as fault:
        raise InputError(
            f"{url} is damaged or is not a Spectrail model: {fault.key} {fault.cause}. Copy or "
            "export it again."
        ) from None


def _with_version(store: Store, version: int | None, use: Callable[[Version], Result]) -> Result:
    while True:
        manifest = store.current()
        try:
            return use(store.kept_version(manifest, version))
        except SpectrailError:
            if store.current().number == manifest.number:  # else it was replaced and cleaned away
                raise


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
