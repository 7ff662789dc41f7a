"""One row of scores for each episode or table row of a log."""

import logging
import math
import os
from dataclasses import replace
from numbers import Real
from typing import Any

from spectrail.data.values import arrays
from spectrail.errors import InputError
from spectrail.flags import command
from spectrail.models.arguments import check_count
from spectrail.options.table import options_of
from spectrail.runner.messages import with_warnings
from spectrail.scores.flags import LogFlags, as_model
from spectrail.scores.folder import ScoreFolder
from spectrail.scores.logs import Prepared, apply_to_log, as_sources
from spectrail.solver.core.calibration import Calibration
from spectrail.workers.scores.parts import Output, strangest, write_scores

logger = logging.getLogger("spectrail")

FEWEST_ALARMS = 3  # among the held-out items, for a rate to be measured and not extrapolated


@command(options_of("score"))
@with_warnings
def score(
    model: Any,
    logs: Any,
    out: str | os.PathLike[str],
    *,
    version: int | None = None,
    top: int | None = None,
    symbols_only: bool = False,
    states: bool = False,
    target: Any = None,
    within: int | None = None,
    events: bool = False,
    false_alarm_rate: float | None = None,
    flagged_only: bool = False,
    overwrite: bool = False,
    **flags: Any,
) -> dict[str, Any]:
    """Write Parquet parts to the folder or URL `out`, then `_SUCCESS`, and return a summary.

    `model` is a store, an exported file or a loaded model. `logs` and `flags` are as for `build`,
    and the flags default to the model's own. Memory does not grow with the log.
    """
    settings = LogFlags.of(flags)
    loaded = as_model(model, version)
    if top is not None:
        check_count("top", top)
    elif symbols_only:
        raise InputError("--symbols-only is about the likeliest next symbols. Add --top K.")
    calibration = Calibration.from_json(loaded._info["calibration"])
    if false_alarm_rate is not None:
        _check_rate(false_alarm_rate, calibration.items)
    elif flagged_only:
        raise InputError("--flagged-only needs a threshold. Add --false-alarm-rate, such as 0.01.")
    goals = _goals(loaded, target, within)
    if events and loaded.family != "sequence":
        raise InputError("--events is for sequences, and this is a tree model.")
    if events and (top or states or goals or false_alarm_rate):
        raise InputError(
            "--events writes a row for each event, and --top, --states, --target and "
            "--false-alarm-rate are about whole episodes. Score twice, and join on the episode."
        )
    if states and loaded._info.get("states_aligned_to", 0) is None:
        logger.warning(
            "The state vectors of version %d could not be aligned to those of the version before. "
            "Train any model that takes them again.",
            loaded._info["version"],
        )
    folder = ScoreFolder.claim(out, overwrite, as_sources(logs))

    def write(log: Prepared) -> tuple[dict[str, Any], list[str]]:
        names = arrays.from_texts([file.name for file in log.files])
        wanted = false_alarm_rate, top, states, log.text_ids, symbols_only, flagged_only
        solved = log.runner.map(_solved, list(goals.values()), loaded._predictor)
        outcomes, alignment = dict(zip(goals, solved, strict=True)), loaded._info.get("alignment")
        output = Output(folder.url, names, calibration, *wanted, events, outcomes, alignment)
        output = replace(output, mode=folder.mode_within(log.mode))
        log.work.check(output)
        tasks = list(enumerate(log.sources))
        with folder.replacing(log.runner, output.mode):
            written = log.runner.map(
                write_scores, tasks, log.work, output, label="Scoring", weights=log.weights
            )
            totals = log.check([each.totals for each in written])
        summary = {
            "rows": totals.events if events else totals.episodes or totals.events,
            **log.work.counts(totals),
            "flagged": None if false_alarm_rate is None else totals.flagged,
            "strangest": strangest(row for each in written for row in each.strangest),
        }
        return summary, [part for each in written for part in each.parts]

    (summary, parts), skipped = apply_to_log(loaded, logs, settings, write, folder.url)
    about = {"family": loaded.family, "version": loaded._info["version"]}
    folder.finish(parts, {**about, "rows": summary["rows"], "skipped_files": skipped})
    return {
        **about,
        "out": os.fspath(out),
        "parts": len(parts),
        **summary,
        "skipped_files": skipped,
    }


def _goals(model: Any, target: Any, within: int | None) -> dict[str, tuple | None]:
    """The arguments of each column's `outcome`."""
    if target is None or (isinstance(target, list) and not target):
        if within is not None:
            raise InputError("--within needs a symbol to reach. Add --target SYMBOL.")
        return {}
    if model.family != "sequence":
        raise InputError("--target is for sequences, and this is a tree model.")
    if within is None:
        model._forecaster.check_within(within)
    else:
        check_count("within", within)
    steps = None if model._predictor.open_ends else (None, None)
    reach = model._book.target_codes(target), within and int(within)
    return {"reach": reach, "expected_steps": steps}


def _solved(goal: tuple | None, predictor: Any) -> Any:
    return goal and predictor.outcome(*goal)


def _check_rate(rate: float, held_out: int) -> None:
    if not isinstance(rate, Real) or not 0 < rate < 1:
        raise InputError(
            f"--false-alarm-rate is a share between 0 and 1, such as 0.01, not {rate!r}."
        )
    if rate * held_out < FEWEST_ALARMS:
        logger.warning(
            "The anomaly scale rests on %s held-out episodes or rows, and a false-alarm rate of %g "
            "needs about %s. The rate is extrapolated, so expect it to be rough.",
            f"{held_out:,}",
            rate,
            f"{math.ceil(FEWEST_ALARMS / rate):,}",
        )
