"""A predictor's quality on sampled episodes. `Measure` says what each function is for."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from spectrail.data.symbols import attributes
from spectrail.data.symbols.event_coder import EventCoder
from spectrail.solver.core.calibration import Evidence
from spectrail.solver.core.columns import attribute_column
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.holdout import Losses, first_events
from spectrail.solver.predict.predictor import Predictor
from spectrail.solver.predict.scan import scan, with_covariates_only
from spectrail.solver.statistics.fields.schema import FIELD, field_column
from spectrail.workers.families.sequence.fields import field_figures
from spectrail.workers.families.sequence.fields import strange_share as strange_share
from spectrail.workers.families.sequence.outcomes import foreseen as foreseen
from spectrail.workers.families.sequence.steps import (
    beginnings,
    held_out_episodes,
    naming_cost,
)
from spectrail.workers.task.family import Scorer

_NUMBERED = "attribute", FIELD  # columns that each coder numbers and codes in its own way
MOST_EVENTS = 200_000  # which measure a loss to a few thousandths of a nat, in under a second


def bounded(batch: Episodes) -> Episodes:
    return first_events(batch, MOST_EVENTS)


def translated(batch: Episodes, source: EventCoder, target: EventCoder) -> Episodes:
    events = {name: each for name, each in batch.events.items() if not name.startswith(_NUMBERED)}
    for number, name in enumerate(target.fields):
        if (column := _translated_field(batch, name, source, target)) is not None:
            events[field_column(number)] = column
    for number, (name, alphabet) in enumerate(target.attributes.items()):
        if name in source.attributes:
            logged = batch.events.get(attribute_column(list(source.attributes).index(name)))
            if logged is not None:
                codes = attributes.translation(alphabet, source.attributes[name])
                events[attribute_column(number)] = codes[logged]
    symbols = target.translation(source)[batch.symbols].astype(np.int32)
    return replace(batch, symbols=symbols, events=events)


def _translated_field(
    batch: Episodes, name: str, source: EventCoder, target: EventCoder
) -> np.ndarray | None:
    """None if the batch lacks it, or it is a number to one coder and a category to the other."""
    if name not in source.fields:
        return None
    logged = batch.events.get(field_column(list(source.fields).index(name)))
    old, new = source.fields[name], target.fields[name]
    if logged is not None and old and new:
        return attributes.translation(new, old)[logged]
    return None if old or new else logged


def unknown(batch: Episodes, coder: EventCoder) -> np.ndarray:
    return coder.unknown(batch.symbols) | coder.lacks_action(batch.symbols)


def blank_share(batch: Episodes) -> float:
    return 0.0  # a null drops its row


def sameness(batch: Episodes) -> float:
    return np.bincount(batch.symbols, minlength=1).max() / max(len(batch.symbols), 1)


def scorer(predictor: Predictor, coder: EventCoder, batch: Episodes) -> Scorer:
    return partial(_by_episode, scan(predictor, batch).surprisal, batch)


def baseline_losses(predictor: Predictor, coder: EventCoder, batch: Episodes) -> Losses:
    return _by_episode(predictor.bigram_surprisal(batch), batch)


def figures(
    predictor: Predictor, coder: EventCoder, batch: Episodes, loss: float
) -> dict[str, Any]:
    pooled = int(coder.unknown(batch.symbols).sum())
    found = {
        "pooled_share": pooled / max(len(batch.symbols), 1),
        "full_loss": loss + pooled * naming_cost(coder.observations) / batch.scored,
    }
    if predictor.kneser_ney:
        nats = predictor.kneser_ney_surprisal(batch)
        found["kneser_ney_loss"] = float(nats.sum() / batch.scored)
    return found | (field_figures(predictor, coder, batch) if predictor.fields else {})


def evidence(predictor: Predictor, coder: EventCoder, batch: Episodes) -> Evidence:
    sums = held_out_episodes(_for_nonconformity(predictor, batch), coder, batch)
    # Stretches of long episodes stand in for whole ones, and so does all that has no ends.
    whole = sums.evidence.take(batch.ended | ~batch.started | ~batch.ended.any())
    return whole.with_beginnings(beginnings(batch, sums.scan.nonconformity))


def as_scored(predictor: Predictor, coder: EventCoder, batch: Episodes) -> Evidence:
    return held_out_episodes(_for_nonconformity(predictor, batch), coder, batch).evidence


def _for_nonconformity(predictor: Predictor, batch: Episodes) -> Predictor:
    """Without the parts that have no say in nonconformity, and take most of a scan's time."""
    if with_covariates_only(predictor, batch).events:
        return predictor
    return replace(predictor, symbols=predictor.symbols.for_nonconformity(), adjustment=None)


def _by_episode(nats: np.ndarray, batch: Episodes, skipped: np.ndarray | None = None) -> Losses:
    events = np.ones(len(batch.symbols), bool) if skipped is None else ~skipped
    counts = np.insert(events, batch.offsets[1:], batch.ended)
    starts = batch.position_offsets[:-1]
    return Losses(
        np.add.reduceat(np.where(counts, nats, 0), starts, dtype=np.float64),
        np.add.reduceat(counts, starts, dtype=np.float64),
    )
