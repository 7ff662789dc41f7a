"""One row of scores for each episode or table row of a log, and the folder that they go to.

Only what `score` itself writes is ever deleted from that folder.
"""

import json
import logging
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from spectrail.data.sources.files import normalise_sources
from spectrail.data.sources.paths import PARQUET_SUFFIXES
from spectrail.data.values import arrays
from spectrail.errors import InputError, SpectrailError
from spectrail.flags import command
from spectrail.models.arguments import check_count
from spectrail.models.covariates import need_time, time_value
from spectrail.options.table import options_of
from spectrail.runner.messages import with_warnings
from spectrail.runner.runner import Runner
from spectrail.scores.flags import LogFlags, as_model, solved, target_of
from spectrail.scores.logs import SPILL_PREFIX, Prepared, apply_to_log, as_sources
from spectrail.storage.objects import TEMPORARY, Objects, absolute, open_objects
from spectrail.storage.permissions import mode_after
from spectrail.workers.scores.parts import PART, Output, highest, write_scores
from spectrail.workers.scores.sources import Clock, is_credible

logger = logging.getLogger("spectrail")

FEWEST_ALARMS = 3  # among the held-out items, for a rate to be measured and not extrapolated

SUCCESS = "_SUCCESS"
STARTED = "_STARTED"
_SIGNATURE = {"written_by": "spectrail score"}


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
    now: Any = None,
    events: bool = False,
    false_alarm_rate: float | None = None,
    flagged_only: bool = False,
    overwrite: bool = False,
    **flags: Any,
) -> dict[str, Any]:
    """Write Parquet parts to the folder or URL `out`, then `_SUCCESS`, and return a summary.

    `model` is a store, an exported file or a loaded model. `logs` and `flags` are as for `build`,
    and the flags default to the model's own. Memory does not grow with the log.

    Episodes have been silent until `now`: by default the log's latest time, unless `ends="open"`.
    A catalogue's `top` lists come without `log_prob` and `anomaly`, unless there is a
    `false_alarm_rate`.
    """
    settings = LogFlags.of(flags)
    loaded = as_model(model, version)
    contents = loaded.contents
    if top is not None:
        check_count("top", top)
    elif symbols_only:
        raise InputError("--symbols-only is about the likeliest next symbols. Add --top K.")
    if events and loaded.family != "sequence":
        raise InputError("--events is for sequences, and this is a tree model.")
    if events and (top or states or false_alarm_rate or now is not None):
        raise InputError(
            "--events writes a row for each event, and --top, --states, --now and "
            "--false-alarm-rate are about whole episodes. Score twice, and join on the episode."
        )
    if false_alarm_rate is not None:
        _check_rate(false_alarm_rate, contents.calibration.items)
    elif flagged_only:
        raise InputError("--flagged-only needs a threshold. Add --false-alarm-rate, such as 0.01.")
    goal = target_of(loaded, target, within)
    until = math.nan if now is None else time_value(now, contents.layout)
    steps_left = None
    if loaded.family == "sequence" and not (contents.layout.has_symbols or events):
        steps_left = contents.predictor.codes.has_end and loaded.shared.forecaster.steps_left()
    looks_ahead = goal or (loaded.family == "sequence" and contents.predictor.time_left)
    if states and loaded.contents.info.get("states_aligned_to", 0) is None:
        logger.warning(
            "The state vectors of version %d could not be aligned to those of the version before. "
            "Train any model that takes them again.",
            loaded.contents.version,
        )
    # Scoring the events would rank candidates at every step, where the list needs only the last.
    ranks = loaded.family == "sequence" and contents.predictor.symbols.ranks_candidates
    lists_only = bool(ranks and top and false_alarm_rate is None)
    folder = ScoreFolder.claim(out, overwrite, as_sources(logs))

    def write(log: Prepared) -> tuple[dict[str, Any], list[str]]:
        names = arrays.from_texts([file.name for file in log.files])
        wanted = false_alarm_rate, top, states, log.text_ids, symbols_only, flagged_only, events
        silent_until = until
        if now is not None:
            need_time(log.work.layout, "`now` (--now)")
        elif log.work.layout.time and settings.ends != "open" and not events and looks_ahead:
            silent_until = _latest_time(log)
        own = (
            solved(log.runner, goal),
            silent_until,
            contents.alignment,
            folder.mode_within(log.mode),
        )
        output = Output(
            folder.url, names, contents.calibration, *wanted, *own, lists_only, steps_left
        )
        log.work.check(output)
        tasks = list(enumerate(log.sources))
        with folder.replacing(log.runner, output.mode):
            written = log.runner.map(
                write_scores, tasks, log.work, output, label="Scoring", weights=log.weights
            )
            totals = log.check([each.totals for each in written])
        summary: dict[str, Any] = {
            "rows": totals.events if events else totals.episodes or totals.events,
            **log.work.counts(totals),
            "flagged": None if false_alarm_rate is None else totals.flagged,
            "strangest": [],
        }
        for name in output.ranked_by:
            key = "likeliest" if name == "reach" else "strangest"
            summary[key] = highest(
                (row for each in written for row in each.highest.get(name, ())), name
            )
        if goal:
            summary["mean_reach"] = totals.reach / max(summary["rows"], 1)
        return summary, [part for each in written for part in each.parts]

    (summary, parts), skipped = apply_to_log(loaded, logs, settings, write, folder.url)
    about = {"family": loaded.family, "version": loaded.contents.version}
    folder.finish(parts, {**about, "rows": summary["rows"], "skipped_files": skipped})
    return {
        **about,
        "out": os.fspath(out),
        "parts": len(parts),
        **summary,
        "skipped_files": skipped,
    }


def _latest_time(log: Prepared) -> float:
    """NaN if the log has no one clock. Sorting the log by its time has found it already."""
    layout = log.work.layout
    latest = math.nan if log.log_end is None else log.log_end / 1e9
    is_by_time = layout.time == layout.order and layout.order_kind == "time"
    if is_by_time and is_credible(np.array(latest), layout):
        return latest
    clocks = log.runner.map(_clock, log.sources, log.work, label="Timing", weights=log.weights)
    return Clock.joined(clocks).now(layout)


def _clock(source: Any, work: Any) -> Clock:
    return work.clock(source)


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


@dataclass
class ScoreFolder:
    objects: Objects
    leftovers: list[str]  # the working files of runs that were killed

    @classmethod
    def claim(
        cls, out: str | os.PathLike[str], overwrite: bool, logs: Sequence[str]
    ) -> "ScoreFolder":
        """Check that scores may go here. Nothing is changed yet."""
        url, name = absolute(out), os.fspath(out)
        if os.path.isfile(url):
            raise InputError(f"{name} is a file. --out takes a folder, for the parts.")
        if any(f"{source}/".startswith(f"{url}/") for source in normalise_sources(logs)):
            raise InputError(f"{name} holds the log itself. Give --out a folder of its own.")
        objects = open_objects(url)
        keys = sorted(entry.key for entry in objects.list())
        for key in (key for key in keys if not key.startswith(SPILL_PREFIX)):
            is_data = key.endswith(PARQUET_SUFFIXES) and not PART.fullmatch(key)
            if is_data or key.endswith("zarr.json") or (key == SUCCESS and not _is_ours(objects)):
                raise InputError(
                    f"{name} holds {key}, which `spectrail score` did not write, and will not "
                    "delete or mix with its scores. Give --out a folder of its own."
                )
        if keys and not overwrite:
            raise InputError(f"{name} is in use. Name a new folder, or add --overwrite.")
        return cls(objects, [key for key in keys if key.startswith(SPILL_PREFIX)])

    @property
    def url(self) -> str:
        return self.objects.url

    def mode_within(self, most: int) -> int:
        """That of the new scores, which are no more open than those that they replace."""
        return most & mode_after([f"{self.url}/{key}" for key in self._parts()], self.url)

    @contextmanager
    def replacing(self, runner: Runner, mode: int) -> Iterator[None]:
        """Clear out earlier scores, `_SUCCESS` first, and the new ones too if writing fails."""
        self.objects = open_objects(self.url, mode)
        self.objects.delete([SUCCESS])
        self.objects.delete([*self._parts(), *self.leftovers])
        try:
            self.objects.put(STARTED, b"")
            runner.check_sees(f"{self.url}/{STARTED}")
            yield
        except BaseException:
            with suppress(SpectrailError):
                self.objects.delete([*self._parts(), STARTED])
            raise

    def finish(self, parts: list[str], summary: dict[str, Any]) -> None:
        found = self._parts()
        if sorted(parts) != sorted(key for key in found if TEMPORARY not in key):
            raise SpectrailError(
                f"The parts in {self.url} are not those that this run wrote. If another run is "
                "writing there, let it end, then run again with --overwrite."
            )
        # A worker that died, or whose task was run elsewhere too, may have left half a part.
        self.objects.delete([STARTED, *(key for key in found if TEMPORARY in key)])
        self.objects.put(SUCCESS, json.dumps({**_SIGNATURE, **summary, "parts": parts}).encode())

    def _parts(self) -> list[str]:
        keys = (entry.key for entry in self.objects.list())
        return [key for key in keys if PART.fullmatch(key.partition(TEMPORARY)[0])]


def _is_ours(objects: Objects) -> bool:
    return (objects.get(SUCCESS) or b"").startswith(json.dumps(_SIGNATURE)[:-1].encode())
