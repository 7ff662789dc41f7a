"""A model's quality on other logs, beside a simple baseline."""

import logging
from functools import partial
from typing import Any

from spectrail.errors import InputError
from spectrail.flags import command
from spectrail.models.arguments import check_count
from spectrail.models.contents import Contents
from spectrail.models.sequence import SequenceModel
from spectrail.options.table import options_of
from spectrail.runner.messages import with_warnings
from spectrail.scores.flags import LogFlags, as_model, target_of
from spectrail.scores.logs import Prepared, apply_to_log
from spectrail.scores.trained import trained_share
from spectrail.workers.scores.parts import evaluate_source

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
