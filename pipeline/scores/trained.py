"""Whether a model has seen the log that it is evaluated on."""

import os
from collections.abc import Sequence

from spectrail.data.sources.files import LogFile
from spectrail.errors import SpectrailError
from spectrail.models.contents import Contents
from spectrail.state.catalog import Catalog
from spectrail.state.manifest import Store
from spectrail.workers.task.job import Place
from spectrail.workers.task.spans import fingerprint_of


def trained_share(
    contents: Contents, files: Sequence[LogFile], events: int, episodes: int
) -> float:
    """The share of the files' bytes that the model was trained on, as far as that can be told.

    A store knows the files that it has read. An export, or a copy of the log, is recognised only
    as a whole, by its numbers of events and episodes.
    """
    if contents.info.get("trained_on") == [events, episodes]:
        return 1.0
    read = _fingerprints(contents)
    seen = sum(file.size for file in files if _whole(fingerprint_of(file)) in read)
    return seen / max(sum(file.size for file in files), 1)


def _fingerprints(contents: Contents) -> set[str]:
    """Of the files that the model's store had read when it made this version."""
    if contents.source is None or os.path.isfile(contents.source):
        return set()
    store = Store(contents.source)
    try:
        manifest = store.current()
        made = store.kept_version(manifest, contents.version).manifest
        catalog = Catalog.read(Place(store.url, manifest.generation), manifest.sketched.catalog)
    except SpectrailError:  # the model has outlived its store, or its version there
        return set()
    return {_whole(known.fingerprint) for known in catalog.files.values() if known.since < made}


def _whole(fingerprint: str) -> str:
    """Without the number of parts that a large text file was read in."""
    return fingerprint.partition("/")[0]
