"""Compiled look-ups for many positions. Each matches a function that takes states."""

from typing import Any

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.core.pasts import WINDOW, Pasts
from spectrail.solver.predict.members.ngrams import NgramModel, NgramTables
from spectrail.solver.predict.members.recency import ELSEWHERE, FACTS, MATCHED, PREDICTORS, WEIGHTS

_LONGEST = int(MATCHED[-1])
_BITS = 1 << np.arange(PREDICTORS)
_COUNTED_AFTER = tuple(np.int32(_BITS @ (n == MATCHED)) for n in range(_LONGEST + 1))
_ELSEWHERE = np.int32(_BITS @ ELSEWHERE)
_BY_PREDICTOR = np.ascontiguousarray(WEIGHTS.T)
_LANES = 8
_ROOM = WINDOW + 2 * _LANES


def scan_own(
    pasts: Pasts, n_symbols: int, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each predictor's weight on the codes from `low` up to `high`, and `own_weights`' facts."""
    hits, facts = np.empty((PREDICTORS, len(pasts))), np.empty((FACTS, len(pasts)))
    seen = np.full(n_symbols + 1, -1)
    _scan_own(pasts.text, pasts.at, pasts.depth, low, high, _BY_PREDICTOR, seen, hits, facts)
    return hits.T, facts.T


def add_own(pasts: Pasts, shares: np.ndarray, chances: np.ndarray) -> None:
    """Add each predictor's weights, times its share, to the rows of `chances`."""
    _add_own(
        pasts.text, pasts.at, pasts.depth, _BY_PREDICTOR, np.ascontiguousarray(shares), chances
    )


def write_windows(pasts: Pasts, states: np.ndarray) -> None:
    """`Pasts.windows`, into the last columns of the states."""
    _write_windows(pasts.text, pasts.at, pasts.depth, states)


@kernel()
def _write_windows(
    text: np.ndarray, places: np.ndarray, depths: np.ndarray, states: np.ndarray
) -> None:
    for row in range(len(places)):
        window, depth = states[row, -WINDOW:], depths[row]
        window[: WINDOW - depth] = -1
        for age in range(depth):
            window[WINDOW - 1 - age] = text[places[row] - 1 - age]


def pasts_of_states(states: np.ndarray) -> Pasts:
    """`Pasts.of_windows` of their last columns, without reading what is empty."""
    text, bounds = np.empty(len(states) * WINDOW, np.int32), np.zeros(len(states) + 1, np.int64)
    _read_windows(np.ascontiguousarray(states, float), text, bounds)
    return Pasts(text, bounds[1:], np.diff(bounds))


@kernel()
def _read_windows(states: np.ndarray, text: np.ndarray, bounds: np.ndarray) -> None:
    for row in range(len(states)):
        window, depth = states[row, -WINDOW:], 0
        while depth < WINDOW and window[WINDOW - 1 - depth] >= 0:
            depth += 1
        bounds[row + 1] = bounds[row] + depth
        for age in range(depth):
            text[bounds[row + 1] - 1 - age] = window[WINDOW - 1 - age]


@kernel(forceinline=True)
def _look_back(
    text: np.ndarray, at: Any, depth: Any, other: Any, codes: np.ndarray, counts: np.ndarray
) -> int:
    """The events by age, and for each the predictors that count it, as bits. Returns how many.

    Nothing here branches on a symbol, so that it works on whole vectors.
    """
    for age in range(np.uint64(depth)):
        codes[age] = text[np.uint64(at - 1) - age]
    for beyond in range(depth, depth + _LONGEST + 1):
        codes[beyond] = -1
    events = depth - (depth > 0 and codes[depth - 1] > other)  # less the mark of the start
    for age in range(np.uint64(events)):
        bits, is_match = _COUNTED_AFTER[0], True
        for back in range(_LONGEST):
            earlier = codes[age + np.uint64(back + 1)]
            is_match &= (earlier == codes[back]) & (earlier >= 0)
            bits |= _COUNTED_AFTER[back + 1] * is_match
        counts[age] = bits & ~(_ELSEWHERE * (codes[age] == codes[0]))
    for beyond in range(events, events + _LANES):
        counts[beyond] = 0
    return events


@kernel()
def _add_own(
    text: np.ndarray,
    places: np.ndarray,
    depths: np.ndarray,
    weights: np.ndarray,
    shares: np.ndarray,
    chances: np.ndarray,
) -> None:
    codes, counts = np.zeros(_ROOM, np.int32), np.zeros(_ROOM, np.int32)
    for position in range(len(places)):
        at, depth = places[position], depths[position]
        for age in range(_look_back(text, at, depth, chances.shape[1] - 2, codes, counts)):
            chance = 0.0
            for each in range(PREDICTORS):
                chance += weights[each, age] * shares[position, each] * (counts[age] >> each & 1)
            chances[position, codes[age]] += chance


@kernel(fastmath={"reassoc", "contract", "nsz"})
def _scan_own(
    text: np.ndarray,
    places: np.ndarray,
    depths: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    weights: np.ndarray,
    seen: np.ndarray,
    hits: np.ndarray,
    facts: np.ndarray,
) -> None:
    """`hits` and `facts` have a column for each position."""
    codes, counts = np.zeros(_ROOM, np.int32), np.zeros(_ROOM, np.int32)
    for position in range(len(places)):
        events = _look_back(text, places[position], depths[position], len(seen) - 1, codes, counts)
        run, variety, used = 0, 0, 0
        for age in range(events):
            run += (codes[age] == codes[0]) & (run == age)
            variety += seen[np.uint64(codes[age])] != position
            seen[np.uint64(codes[age])] = position
            used |= counts[age]
        first, stop = np.int32(low[position]), np.int32(high[position])
        for each in range(PREDICTORS):
            total, agreeing, hit = 0.0, 0.0, 0.0
            bit, youngest = np.int32(1 << each), 0
            if used & bit:
                while not counts[youngest] & bit:
                    youngest += 1
                newest = codes[youngest]
                for lane in range(np.uint64((events + _LANES - 1) // _LANES * _LANES)):
                    weight = weights[each, lane] * ((counts[lane] & bit) != 0)
                    total += weight
                    agreeing += weight * (codes[lane] == newest)
                    hit += weight * ((first <= codes[lane]) & (codes[lane] < stop))
            facts[each, position], facts[PREDICTORS + each, position] = total, agreeing
            hits[each, position] = hit
        facts[-2, position], facts[-1, position] = run, variety


def add_ngrams(
    model: NgramModel, contexts: np.ndarray, shares: np.ndarray, chances: np.ndarray
) -> None:
    """`NgramModel.add_mixture` for each row, with the contexts that `scan_ngrams` found."""
    _add_ngrams(model.tables, model.unigram, contexts, np.ascontiguousarray(shares), chances)


@kernel()
def _add_ngrams(
    model: NgramTables,
    unigram: np.ndarray,
    contexts: np.ndarray,
    shares: np.ndarray,
    chances: np.ndarray,
) -> None:
    for position in range(len(contexts)):
        left = 0.0
        for length in range(contexts.shape[1] - 1, -1, -1):
            left, context = left + shares[position, length], contexts[position, length]
            if context:
                for row in range(model.first_follower[context], model.first_follower[context + 1]):
                    chances[position, model.symbol[row]] += left * model.share[row]
                left *= model.backoff[context]
        for code in range(len(unigram)):
            chances[position, code] += left * unigram[code]


def scan_ngrams(
    model: NgramModel, pasts: Pasts, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The chance of the codes from `low` up to `high`, and the context, for each length from 0.

    Past the longest context that the model has, the chance repeats and the context is 0.
    """
    chances = np.empty((len(pasts), model.order))
    contexts = np.zeros(chances.shape, np.int32)
    if (high - low == 1).all():
        chances[:, 0] = model.unigram[low]
    else:
        below = np.append(0, model.unigram.cumsum())
        chances[:, 0] = below[high] - below[low]
    _scan_ngrams(model.tables, pasts.text, pasts.at, pasts.depth, low, high, chances, contexts)
    return chances, contexts


@kernel(forceinline=True)
def first_at_least(values: np.ndarray, low: Any, high: Any, value: Any) -> Any:
    while low < high:
        middle = (low + high) >> 1
        if values[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


@kernel(forceinline=True)
def longer_context(model: NgramTables, context: Any, code: Any) -> Any:
    """0 if there is none."""
    stop = np.int64(model.first_longer[context + 1])
    found = first_at_least(model.oldest, np.int64(model.first_longer[context]), stop, code)
    return found if found < stop and model.oldest[found] == code else 0


@kernel()
def _scan_ngrams(
    model: NgramTables,
    text: np.ndarray,
    places: np.ndarray,
    depths: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    chances: np.ndarray,
    contexts: np.ndarray,
) -> None:
    for position in range(len(places)):
        context, chance = 0, chances[position, 0]
        for length in range(1, chances.shape[1]):
            if length <= depths[position] and (context or length == 1):
                context = longer_context(model, context, text[places[position] - length])
            else:
                context = 0
            if context:
                chance *= model.backoff[context]
                row, stop = (
                    np.int64(model.first_follower[context]),
                    model.first_follower[context + 1],
                )
                row = first_at_least(model.symbol, row, np.int64(stop), low[position])
                while row < stop and model.symbol[row] < high[position]:
                    chance += model.share[row]
                    row += 1
            chances[position, length], contexts[position, length] = chance, context
