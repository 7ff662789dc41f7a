"""A model's answers as JSON, in the shapes that the commands and the server share."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from spectrail.data.symbols.alphabet import OTHER
from spectrail.models.forecasts import Number
from spectrail.models.sequence import SequenceModel
from spectrail.models.tracker import Tracker
from spectrail.solver.core.episodes import Episodes
from spectrail.workers.families.sequence.steps import sum_steps

LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)  # of the quantiles given for a column of numbers


def next_json(chances: Mapping[Any, float], top: int | None) -> dict[str, Any]:
    ranked = sorted(chances.items(), key=lambda item: -item[1])
    named = [{"symbol": s, "probability": p} for s, p in ranked if s is not OTHER]
    return {"next": named[:top], "other": chances.get(OTHER, 0.0)}


def duration_json(
    model: SequenceModel, tracker: Tracker, name: str, now: Any = None
) -> dict[str, Any]:
    """`time_to_next` or `time_left` under its own name, if the model can say."""
    is_known = (
        tracker.events > 0 if name == "time_to_next" else model.contents.predictor.codes.has_end
    )
    if not (model.contents.layout.time and is_known):
        return {}
    duration = getattr(tracker, name)(now=now)
    quantiles = {level: duration.quantile(level) for level in LEVELS}
    return {name: {"median": duration.median, "mean": duration.mean, "quantiles": quantiles}}


def forecast_json(forecast: Mapping[str, Any], top: int | None) -> dict[str, Any]:
    """A category of numbers has the keys of both kinds. Among its `values`, None is null."""
    fields: dict[str, dict[str, Any]] = {name: {} for name in forecast}
    for name, each in forecast.items():
        if isinstance(each, Number):
            quantiles = {level: each.quantile(level) for level in LEVELS}
            fields[name] |= {"mean": each.mean, "median": each.median, "quantiles": quantiles}
            fields[name]["null"] = each.null
        if isinstance(each, dict):
            values = [{"value": v, "probability": p} for v, p in each.items() if v is not OTHER]
            fields[name] |= {"values": values[:top], "other": each[OTHER], "null": each[None]}
    return {"fields": fields}


def next_of_each(model: SequenceModel, histories: list[list[int]]) -> list[dict[Any, float]]:
    """`predict` for several coded histories at once."""
    predictor, episodes = model.contents.predictor, Episodes.from_lists(histories, ended=False)
    predictor.follow(episodes, states := predictor.starts(episodes), shown=False)
    chances = predictor.next(states).prob(np.arange(predictor.codes.n_outcomes))
    return list(map(model.shared.book.named, chances))


def cells_json(
    columns: dict[str, dict[Any, float]], quantiles: dict[str, Any], top: int | None
) -> dict[str, Any]:
    ranked = {column: next_json(chances, top)["next"] for column, chances in columns.items()}
    return {"targets": ranked} | ({"quantiles": quantiles} if quantiles else {})


def episode_json(
    model: SequenceModel, history: list[Any], end: bool, times: Any = None, attributes: Any = None
) -> dict[str, Any]:
    """An episode's row of `score`."""
    contents, book = model.contents, model.shared.book
    read = book.records.read(history)
    episode, history = book.episode(read, end, times, attributes), read.events
    new = book.new_events(history, episode.symbols)
    sums = sum_steps(contents.predictor, contents.coder, episode, new)
    worst, fields = int(sums.worst[0]) if sums.steps[0] else None, contents.coder.fields
    return {
        "events": len(history),
        "unknown_events": int(contents.coder.unknown(episode.symbols).sum()),
        "log_prob": -float(sums.surprisal[0]),
        "anomaly": float(contents.calibration.anomaly(sums.evidence)[0]),
        "worst_step": worst,
        "worst_symbol": None
        if worst in (None, len(history))
        else book.observation(history[worst or 0]),
    } | ({"worst_field": [*fields, None][sums.worst_field[0]]} if fields else {})
