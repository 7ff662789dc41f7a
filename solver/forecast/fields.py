"""The fields of an event to come, from particles that draw the events before it."""

from typing import NamedTuple

import numpy as np

from spectrail.solver.forecast.times import drawn_gaps
from spectrail.solver.predict.predictor import Events, Predictor
from spectrail.solver.statistics.fields.schema import FIRST_SPIKE, MISSING, ORDINARY, REPEAT

PARTICLES = 2_000  # for the next event, which places a 90% interval to a twentieth of a deviation
FEWEST_PARTICLES = 500  # far ahead, where each costs a step for every event on the way
MOST_SLOTS = 30_000_000  # of all their states: 240 MB, which the widest state fills with 100
FEWEST_ORDINARY = 30  # draws of a number, below which those that came out null stand in too


class Spread(NamedTuple):
    """A number's distribution as weighted draws, given that it is not null."""

    values: np.ndarray  # rising
    weights: np.ndarray  # sum to one
    null: float


def forecast_fields(
    predictor: Predictor, state: np.ndarray, ahead: int
) -> list[np.ndarray | Spread]:
    """For each category the chances of its codes, and for each number its `Spread`.

    They are of the event so many steps on, given that the episode lasts until then. The draws are
    seeded, so a question always gets the same answer.
    """
    model, summary, random = predictor.fields, predictor.summary, np.random.default_rng(0)
    assert model and summary
    count = max(int(PARTICLES / ahead**0.5) // 2 * 2, FEWEST_PARTICLES)
    count = min(count, MOST_SLOTS // len(state) // 2 * 2) if ahead > 1 else count
    states, weights = state[None], np.ones(1)
    for step in range(1, ahead + 1):
        if step == ahead:  # no state moves on, so the long seasons' rows need not be copied
            states = states[:, : predictor.symbols.size + summary.visible]
        rows, events, weights = _next_events(predictor, states, weights, count, random)
        states = states[rows] if len(states) == 1 or (rows != np.arange(count)).any() else states
        blocks = summary.field_blocks(predictor.summaries(states))
        drawn = model.draw(blocks, events.symbols, events.times, random)
        if step < ahead:
            predictor.advance(states, events._replace(fields=drawn.columns), shown=False)

    found: list[np.ndarray | Spread] = [weights @ chances for chances in drawn.chances]
    for number, (place, field) in enumerate(model.schema.numbers.items()):
        chances, is_ordinary = drawn.chances[place], drawn.codes[:, 1 + place] == ORDINARY
        of_codes = weights @ chances
        own = weights * (is_ordinary if is_ordinary.sum() >= FEWEST_ORDINARY else 1)
        values = [drawn.ordinary[:, number], np.array(field.spikes)]
        shares = [of_codes[ORDINARY] * own / own.sum(), of_codes[FIRST_SPIKE:]]
        if field.holds:
            may_repeat = chances[:, REPEAT] > 0
            values.append(model.memory.part(blocks, "logged")[may_repeat, number])
            shares.append((weights * chances[:, REPEAT])[may_repeat])
        order = (every := np.concatenate(values)).argsort()
        ordered = np.concatenate(shares)[order]
        found[place] = Spread(every[order], ordered / ordered.sum(), float(of_codes[MISSING]))
    return found


def _next_events(
    predictor: Predictor,
    states: np.ndarray,
    weights: np.ndarray,
    count: int,
    random: np.random.Generator,
) -> tuple[np.ndarray, Events, np.ndarray]:
    """For each of `count` particles: the state that it comes from, its next event, and its weight.

    None ends; each weighs by its chance of going on. They are drawn afresh by their weights when
    those have become uneven.
    """
    situation, rows = predictor.situation(states), np.arange(count)
    going_on = np.maximum(1 - situation.next.end, 1e-300)
    weights = weights * going_on / (weights @ going_on)
    uniforms = (random.permutation(count) + 0.5) / count
    if len(states) == 1:  # neighbours get one symbol, so that their opposite errors cancel
        passed = situation.next.total(np.ones(1))[:-1].clip(1e-300).cumsum()
        symbols = passed.searchsorted(np.sort(uniforms) * passed[-1])
    else:
        symbols = situation.next.draw(uniforms * going_on).clip(0, predictor.codes.other)
    if weights @ weights > 2 / count:
        rows = weights.cumsum().searchsorted((rows + 0.5) / count).clip(0, len(states) - 1)
        symbols, weights = symbols if len(states) == 1 else symbols[rows], np.full(count, 1 / count)
    times = predictor.now(states)[rows]
    if predictor.gaps and not np.isnan(times).all():
        times = times + drawn_gaps(situation, rows, symbols, random.random(count))
    return rows, Events(symbols.astype(np.int32), times), weights
