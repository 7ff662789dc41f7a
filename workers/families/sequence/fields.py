"""How well the fields are predicted, for the build's figures, the report and the night's judge."""

from typing import Any

import numpy as np

from spectrail.data.symbols.event_coder import EventCoder
from spectrail.solver.core.columns import times_of
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.fit.fields.fit import cut_to_events, memories_before
from spectrail.solver.predict.fields.model import FieldModel
from spectrail.solver.predict.predictor import Predictor
from spectrail.solver.statistics.fields.schema import field_column

MOST_EVENTS = 20_000  # on which the fields are measured; each needs their whole memory
DRAWN_EVENTS, DRAWS = 500, 59  # the third lowest and highest of 59 draws bound a 90% interval
STRANGE_NATS = 7.0  # about one value in a thousand is so far out


def field_figures(predictor: Predictor, coder: EventCoder, batch: Episodes) -> dict[str, Any]:
    """`field_log_likelihood`, and in `fields` some figures of each."""
    model, batch = predictor.fields, cut_to_events(batch, MOST_EVENTS)
    if not (model and len(batch.symbols)):
        return {}
    before = memories_before(model.memory, batch)
    nats = model.surprise(before, batch).nats.mean(axis=0)
    found = {
        name: {"log_likelihood": -float(n)} for name, n in zip(coder.fields, nats, strict=True)
    }
    names = list(found)
    for place, category in model.schema.categories.items():
        codes = np.minimum(batch.events[field_column(place)], category.n_codes - 1)
        chances = model.usual_chances(place)[codes]
        found[names[place]]["baseline_log_likelihood"] = float(np.log(chances).mean())
    for place, figures in _of_numbers(model, before, batch).items():
        found[names[place]] |= figures
    return {"field_log_likelihood": -float(nats.sum()), "fields": found}


def strange_share(predictor: Predictor, batch: Episodes) -> float:
    """As in `Measure`."""
    model = predictor.fields
    if not (model and len((batch := cut_to_events(batch, MOST_EVENTS)).symbols)):
        return 0.0
    found = model.surprise(memories_before(model.memory, batch), batch)
    return float((found.nonconformity > STRANGE_NATS).mean())


def _of_numbers(
    model: FieldModel, before: np.ndarray, batch: Episodes
) -> dict[int, dict[str, float]]:
    """One step ahead and given the symbol: the median's mean error, the last value's, and cover."""
    rows = np.unique(np.linspace(0, len(before) - 1, DRAWN_EVENTS).astype(int))
    random, times = np.random.default_rng(0), times_of(batch)[rows]
    asked = before[rows], batch.symbols[rows], times, random
    draws = [model.draw(*asked).columns for _ in range(DRAWS if model.schema.numbers else 0)]
    found = {}
    for number, (place, field) in enumerate(model.schema.numbers.items()):
        drawn = np.column_stack([each[field_column(place)] for each in draws])
        truth, (least, most) = batch.events[field_column(place)][rows], field.limits
        last = field.logged(model.memory.part(before, "last")[rows, number])
        counts = (truth >= least) & (truth <= most) & ~np.isnan(drawn).all(axis=1)
        counts &= model.memory.part(before, "seen")[rows, number] > 0
        if counts.any():
            levels = [0.05, 0.5, 0.95]
            low, median, high = np.nanquantile(drawn[counts], levels, axis=1, method="weibull")
            truth = truth[counts]
            found[place] = {
                "error": float(np.abs(median - truth).mean()),
                "last_value_error": float(np.abs(last[counts] - truth).mean()),
                "covered": float(((low <= truth) & (truth <= high)).mean()),
            }
    return found
