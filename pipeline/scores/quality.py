"""A model's quality on other logs, beside a simple baseline, and whether it has seen them."""

import logging
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

from spectrail.data.sources.files import LogFile
from spectrail.errors import InputError, SpectrailError
from spectrail.flags import command
from spectrail.models.arguments import check_count
from spectrail.models.contents import Contents
from spectrail.models.sequence import SequenceModel
from spectrail.options.table import options_of
from spectrail.runner.messages import with_warnings
from spectrail.scores.flags import LogFlags, as_model, target_of
from spectrail.scores.logs import Prepared, apply_to_log
from spectrail.state.catalog import Catalog
from spectrail.state.manifest import Store
from spectrail.workers.scores.parts import evaluate_source
from spectrail.workers.task.job import Place
from spectrail.workers.task.spans import fingerprint_of

logger = logging.getLogger("spectrail")


@command(options_of("score"))
@with_warnings
def evaluate(
    model: Any,
    logs: Any,
    *,
    version: int | None = None,
    top: int | None = None,
    target: Any = None,
    within: int | None = None,
    **flags: Any,
) -> dict[str, Any]:
    """How well `model` predicts `logs`: the keys of `spectrail evaluate --json`.

    `model` is a store, an exported file or a loaded model. `logs` and `flags` are as for `build`,
    and the flags default to the model's own. The baseline is a bigram model, or for a tree,
    independent columns. With `top`, it also says how often the next symbol was among so many.
    With `target`, it holds the chance of that, after each event, against what went on to happen.
    """
    settings = LogFlags.of(flags)
    loaded = as_model(model, version)
    if top is not None:
        check_count("top", top)
        if not isinstance(loaded, SequenceModel):
            raise InputError("--top ranks the symbols of a sequence model. Leave it out.")
    figures, skipped = apply_to_log(
        loaded,
        logs,
        settings,
        partial(_figures, loaded.contents),
        top=top,
        target=target_of(loaded, target, within),
    )
    return {
        "family": loaded.family,
        "version": loaded.contents.version,
        **figures,
        "skipped_files": skipped,
    }


def _figures(contents: Contents, log: Prepared) -> dict[str, Any]:
    work = log.work
    parts = log.runner.map(
        evaluate_source, log.sources, work, label="Evaluating", weights=log.weights
    )
    totals = log.check(parts)
    if share := trained_share(contents, log.files, totals.events, totals.episodes):
        logger.warning(
            "The model was trained on %s, so these figures flatter it. For a backtest, evaluate "
            "on a later log that it has not seen.",
            "this log" if share == 1 else f"{share:.0%} of this log",
        )
    return work.counts(totals) | work.figures(totals) | {"trained_share": share}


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
