"""The recency cache: what has followed the last few symbols so far, in this very episode.

It is a cache language model (Kuhn and De Mori, 1990) with several *caches*. Each looks through the
last events for those that came after the same symbols as now, and weighs them by their age:

    P(o) = Σ fading^age [that event was o] / Σ fading^age, over the events that the cache counts
"""

from typing import Any

import numpy as np

from spectrail.jit import REORDER, kernel
from spectrail.solver.core.pasts import WINDOW, Pasts
from spectrail.solver.predict.members.member import Query

# For each cache: the last symbols that must match, how fast older events fade, and whether events
# equal to the last one are left out. Short matches are common, so those come with a short memory
# as well as a long one. The gate learns which to trust, so the exact values matter little.
MATCHED = np.array([0, 0, 0, 0, 1, 1, 2, 3, 5])
FADING = np.array([1.0, 0.5, 1.0, 0.75, 1.0, 0.9, 0.98, 0.98, 0.98])
ELSEWHERE = np.array([0, 0, 1, 1, 0, 0, 0, 0, 0], bool)
CACHES = len(MATCHED)

# The columns of `look_up`'s evidence: each cache's total weight; its weight on the newest symbol
# that it counts; the length of the last run of one symbol; and how many symbols there have been.
TOTALS, AGREEING, RUN, VARIETY = 0, CACHES, 2 * CACHES, 2 * CACHES + 1

_LANES = 8  # the sums over ages run to a whole number of vectors
WEIGHTS = np.maximum(FADING[:, None] ** np.arange(WINDOW + _LANES), 1e-12)  # (caches, age)
_LONGEST = int(MATCHED[-1])
_BITS = 1 << np.arange(CACHES)
_COUNTED_AFTER = tuple(np.int32(_BITS @ (n == MATCHED)) for n in range(_LONGEST + 1))
_ELSEWHERE = np.int32(_BITS @ ELSEWHERE)
_ROOM = WINDOW + 2 * _LANES  # the window, and padding for whole vectors to be read past its end


def look_up(
    pasts: Pasts, other: int, low: np.ndarray, width: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Each cache's (positions, caches) weight on `width` codes from `low` on, and the evidence."""
    return count_matches(*pasts.arrays, other, low, width, WEIGHTS)


def add_mixture(
    pasts: Pasts, other: int, scaled: np.ndarray, ending: np.ndarray, query: Query, into: np.ndarray
) -> None:
    """Add the chances of the named codes. `scaled` is each cache's share over its total weight.

    The last named code is the end, which gets `ending`.
    """
    add_matches(*pasts.arrays, other, WEIGHTS, scaled, ending, query.place, into)


@kernel(forceinline=True)
def _look_back(
    text: np.ndarray, at: Any, depth: Any, other: Any, codes: np.ndarray, counts: np.ndarray
) -> int:
    """The events by age, and for each the caches that count it, as bits. Returns how many.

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


@kernel(fastmath=REORDER)
def count_matches(
    text: np.ndarray,
    places: np.ndarray,
    depths: np.ndarray,
    other: int,
    low: np.ndarray,
    width: int,
    weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    hits, evidence = np.empty((len(places), CACHES)), np.empty((len(places), VARIETY + 1))
    codes, counts = np.zeros(_ROOM, np.int32), np.zeros(_ROOM, np.int32)
    met_at = np.zeros(other + 1, np.int32)  # one more than the last position that met each code
    for position in range(len(places)):
        events = _look_back(text, places[position], depths[position], other, codes, counts)
        run, variety, used = 0, 0, 0
        for age in range(events):
            run += (codes[age] == codes[0]) & (run == age)
            variety += met_at[np.uint64(codes[age])] <= position
            met_at[np.uint64(codes[age])] = position + 1
            used |= counts[age]
        first, stop = np.int32(low[position]), np.int32(low[position] + width)
        for each in range(CACHES):
            total, agreeing, hit = 0.0, 0.0, 0.0
            bit, youngest = np.int32(1 << each), 0
            if used & bit:
                while not counts[youngest] & bit:
                    youngest += 1
                newest = codes[youngest]
                for age in range(np.uint64((events + _LANES - 1) // _LANES * _LANES)):
                    weight = weights[each, age] * ((counts[age] & bit) != 0)
                    total += weight
                    agreeing += weight * (codes[age] == newest)
                    hit += weight * ((first <= codes[age]) & (codes[age] < stop))
            evidence[position, TOTALS + each], evidence[position, AGREEING + each] = total, agreeing
            hits[position, each] = hit
        evidence[position, RUN], evidence[position, VARIETY] = run, variety
    return hits, evidence


@kernel(fastmath=REORDER)
def add_matches(
    text: np.ndarray,
    places: np.ndarray,
    depths: np.ndarray,
    other: int,
    weights: np.ndarray,
    scaled: np.ndarray,
    ending: np.ndarray,
    place: np.ndarray,
    into: np.ndarray,
) -> None:
    codes, counts = np.zeros(_ROOM, np.int32), np.zeros(_ROOM, np.int32)
    by_age = np.empty(_ROOM)
    for position in range(len(places)):
        events = _look_back(text, places[position], depths[position], other, codes, counts)
        ages = np.uint64((events + _LANES - 1) // _LANES * _LANES)
        for age in range(ages):
            chance = 0.0
            for each in range(CACHES):
                chance += weights[each, age] * scaled[position, each] * (counts[age] >> each & 1)
            by_age[age] = chance
        into[position, -1] += ending[position]
        for event in range(events):
            if place[codes[event]] >= 0:
                into[position, place[codes[event]]] += by_age[event]
