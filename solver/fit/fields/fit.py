"""The model of the fields, as fitted without the held-out episodes and with them."""

from dataclasses import replace

import numpy as np

from spectrail.solver.core.columns import gaps_of, times_of
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.holdout import Holdout
from spectrail.solver.core.statistic import Sketch
from spectrail.solver.fit.fields.codes import smoothed_chances
from spectrail.solver.fit.fields.leanings import fit_leanings, no_leanings
from spectrail.solver.fit.fields.linear import Moments, shortened
from spectrail.solver.fit.fields.shapes import COMPONENTS, fit_shapes
from spectrail.solver.predict.fields.memory import Constants, FieldMemory
from spectrail.solver.predict.fields.model import FieldModel
from spectrail.solver.predict.fields.numbers import Regressions, Shapes
from spectrail.solver.statistics.fields.counts import FieldCounts
from spectrail.solver.statistics.fields.moments import FieldMoments
from spectrail.solver.statistics.fields.schema import ORDINARY, Number

MOST_EVENTS = 60_000  # of the sample, that the shapes are fitted to
MOST_SLOTS = 15_000_000  # and of their memories together: 120 MB


def fit_fields(
    counts: FieldCounts,
    moments: FieldMoments | None,
    sketch: Sketch,
    holdout: Holdout[Episodes],
    whole: Episodes,
    memory: FieldMemory | None = None,
) -> tuple[FieldModel, FieldModel]:
    """The holdout model and the final one. They have one memory, and so the same features.

    `whole` is the sample before the holdout cut up its long episodes, and with them their seasons.
    A `memory` that is given is kept, for the sake of heads that were fitted to its features.
    """
    reduced = {name: array.copy() for name, array in sketch.items() if name.startswith("field_")}
    counts.add(reduced, holdout.held_out, -1)
    if moments:
        moments.add(reduced, holdout.held_out, -1)
        views = [Moments(moments, moments.read(each)) for each in (reduced, sketch)]
        longest = (memory.constants if memory else moments).lags.max(initial=0)
        solved = [view.regressions(longest) for view in views]
        used = max(int(each.depths[-1]) for each in solved)
        constants = memory.constants if memory else views[1].constants(used)
        solved = [shortened(each, constants) for each in solved]
    else:
        constants, solved = _without_numbers()
    memory, models = FieldMemory(counts.schema, constants), []
    samples = holdout.train, whole
    for sums, regressions, sample in zip((reduced, sketch), solved, samples, strict=True):
        sample = cut_to_events(sample, min(MOST_EVENTS, MOST_SLOTS // memory.visible))
        sizes = len(counts.schema.numbers), len(constants.indicators), COMPONENTS
        shapes = Shapes.plain(*sizes, _gap_scale(gaps_of(sample)))
        chances = smoothed_chances(counts, sums)
        leanings = no_leanings(counts.schema)
        model = FieldModel(memory, counts.forest, chances, regressions, shapes, leanings)
        models.append(_fitted(model, sample) if moments and len(sample.symbols) else model)
    return models[0], models[1]


def memories_before(memory: FieldMemory, episodes: Episodes) -> np.ndarray:
    """(events, visible): the memory before each event."""
    trail = np.empty((len(episodes.symbols) + len(episodes), memory.visible))
    memory.scan(episodes, np.tile(memory.start(), (len(episodes), 1)), 0, trail)
    return np.delete(trail, episodes.position_offsets[1:] - 1, axis=0)


def _fitted(model: FieldModel, sample: Episodes) -> FieldModel:
    """With the shapes and the leanings that the sample shows."""
    memory, before = model.memory, memories_before(model.memory, sample)
    columns, previous = memory.columns(sample), memory.part(before, "logged")
    codes = memory.codes(sample.symbols, columns, previous)
    standard = memory.usable(memory.standard(memory.numbers(columns, len(before))), previous)
    standard[codes[:, [1 + place for place in model.schema.numbers]] != ORDINARY] = np.nan
    steps = np.array([_step(each) for each in model.schema.numbers.values()])
    fit_shapes(model.chain(before, codes, times_of(sample)), model.shapes, standard, steps)
    return replace(model, leanings=fit_leanings(model, before, codes))


def _step(number: Number) -> float:
    """Between neighbouring values of a rounded number, in standard units, at a usual value."""
    if not number.per_unit:
        return 0.0
    return float(np.exp(np.mean(number.log_slope(np.array([number.typical]))))) / number.per_unit


def cut_to_events(episodes: Episodes, most: int) -> Episodes:
    """The first episodes, of which the last may be cut short."""
    taken = episodes.take(episodes.position_offsets[:-1] < most)
    events = {name: column[:most] for name, column in taken.events.items()}
    offsets = np.minimum(taken.offsets, most)
    return Episodes(taken.symbols[:most], offsets, taken.started, taken.ended, taken.keys, events)


def _gap_scale(gaps: np.ndarray) -> np.ndarray:
    if not len(positive := gaps[gaps > 0]):
        return np.array([1.0, 0.0, 1.0])
    floor = np.quantile(positive, 0.05)
    logs = np.log(gaps[gaps >= 0] + floor)
    return np.array([floor, logs.mean(), max(logs.std(), 0.5)])


def _without_numbers() -> tuple[Constants, list[Regressions]]:
    indicators, lags = np.zeros((0, 2), np.int64), np.zeros(0, np.int64)
    row, none = np.zeros((1, 0)), np.zeros(0)
    constants = Constants(indicators, lags, row, none, none, row)
    shapes = (1, 1, 0), (1, 0, 0), (1, 0)
    return constants, 2 * [Regressions(np.zeros(1, np.int64), *map(np.zeros, shapes))]
