"""The E-step, compiled: forward-backward in single precision, skipping unlikely states."""

from typing import Any

import numpy as np

from spectrail.jit import REORDER, Arrays, kernel
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.simd import (
    LANES,
    exceeding,
    load,
    multiply_add,
    splat,
    store,
    total,
)

WINDOW = 512  # evidence travels back no further than this, which keeps the tape in cache
# For each byte, the places of its set bits, and how many those are.
_BITS = np.arange(1 << LANES)[:, None] >> np.arange(LANES) & 1
_PLACES, _SET = np.argsort(-_BITS, kind="stable").astype(np.uint32), _BITS.sum(axis=1)


def as_stream(episodes: Episodes, n_symbols: int) -> np.ndarray:
    """All episodes in a ring, each followed by a boundary code from V + 1.

    The code is one higher if the end was not seen, and two higher if the next start was not.
    """
    boundaries = n_symbols + 1 + ~episodes.ended + 2 * ~np.roll(episodes.started, -1)
    return np.insert(episodes.symbols, episodes.offsets[1:], boundaries).astype(np.int32)


@kernel(fastmath=REORDER, forceinline=True)
def move_forward(
    move: np.ndarray,
    column: int,
    width: int,
    states: np.ndarray,
    weights: np.ndarray,
    first: int,
    stop: int,
    belief: np.ndarray,
) -> None:
    """belief = the weighted sum of the listed states' rows. It may write a little past `width`."""
    j = 0
    while j < width and width > 3 * LANES:
        j = min(j, (width - 1) // LANES * LANES - 3 * LANES)  # four sums cost no more than one
        a = b = c = d = splat(0)
        for n in range(np.uint64(first), np.uint64(stop)):
            weight, at = splat(weights[n]), states[n] * move.shape[1] + column + j
            a = multiply_add(weight, load(move, at), a)
            b = multiply_add(weight, load(move, at + LANES), b)
            c = multiply_add(weight, load(move, at + 2 * LANES), c)
            d = multiply_add(weight, load(move, at + 3 * LANES), d)
        store(belief, j, a)
        store(belief, j + LANES, b)
        store(belief, j + 2 * LANES, c)
        store(belief, j + 3 * LANES, d)
        j += 4 * LANES
    while j < width:
        a = splat(0)
        for n in range(np.uint64(first), np.uint64(stop)):
            at = states[n] * move.shape[1] + column + j
            a = multiply_add(splat(weights[n]), load(move, at), a)
        store(belief, j, a)
        j += LANES


@kernel(fastmath=REORDER, forceinline=True)
def move_back(
    move: np.ndarray,
    moved: np.ndarray,
    at: int,
    width: int,
    weight: float,
    later: np.ndarray,
    offset: int,
) -> np.float32:
    """Count one state's moves, and weigh them by the later evidence, which ends in zeros."""
    weights, sums, j = splat(weight), splat(0), 0
    while j < width:
        future = load(later, offset + j)
        sums = multiply_add(load(move, at + j), future, sums)
        store(moved, at + j, multiply_add(weights, future, load(moved, at + j)))
        j += LANES
    return total(sums)


@kernel(forceinline=True)
def _list_likely(
    belief: np.ndarray,
    emit: np.ndarray,
    at: int,
    width: int,
    least: Any,
    states: np.ndarray,
    listed: int,
) -> int:
    """Append the places at which belief times emission exceeds `least`, without a branch."""
    for j in range(0, width, LANES):
        joint = multiply_add(load(belief, j), load(emit, at + j), splat(0))
        bits = np.uint64(exceeding(joint, splat(least)) & (1 << min(width - j, LANES)) - 1)
        for lane in range(LANES):
            states[np.uint64(listed + lane)] = j + _PLACES[bits, lane]
        listed += _SET[bits]
    return listed


@kernel(fastmath=REORDER)
def expect(
    stream: np.ndarray,
    cursor: np.ndarray,
    events: int,
    beam: np.float32,
    routes: np.ndarray,
    model: Arrays,
    counts: Arrays,
    tape: Arrays,
) -> None:
    """Add the expected counts of the next events; those in `moved` still lack a factor `move`.

    `cursor` (place, first state, states) and `belief` carry over between calls. A row of `routes`
    is a code's (first column, first state, states). Rows are read in whole vectors, so `emit`,
    `move` and `moved` need LANES numbers after their last. The rest of the tape serves one window.
    """
    (starts, emit, move), (started, emitted, moved) = model, counts
    belief, later, marks, states, weights, gains = tape
    place, low, width = cursor[0], cursor[1], cursor[2]
    end = len(emit) - 1
    while events > 0:
        steps = min(events, WINDOW)
        events -= steps
        used = 0
        for step in range(steps):
            code = stream[place]
            place = place + 1 if place + 1 < len(stream) else 0
            marks[step, 0], marks[step, 1], marks[step, 2] = code, used, low
            first = used
            if code <= end or code == end + 2:
                row, offset = np.uint64(min(code, end)), np.uint64(low)
                chance = np.float32(0)
                for i in range(np.uint64(width)):
                    chance += belief[i] * emit[row, offset + i]
                scale = np.float32(1) / chance
                # Few states pass, so a slightly wider beam sifts them first, a vector at a time.
                at, least = min(code, end) * emit.shape[1] + low, 0.999 * beam * chance
                listed = _list_likely(belief, emit, at, width, least, states, first)
                for n in range(np.uint64(first), np.uint64(listed)):
                    i, slot = states[n], np.uint64(used)
                    gain = emit[row, offset + i] * scale
                    states[slot], weights[slot], gains[slot] = offset + i, belief[i] * gain, gain
                    used += belief[i] * gain > beam
            column, low, width = routes[code, 0], routes[code, 1], routes[code, 2]
            if code < end:
                move_forward(move, column, width, states, weights, first, used, belief)
            else:
                for i in range(width):
                    belief[i] = starts[int(code < end + 2), i]

        for i in range(width):
            later[i] = 1
        for i in range(width, len(later)):
            later[i] = 0
        for step in range(steps - 1, -1, -1):
            code, first, before = marks[step, 0], marks[step, 1], marks[step, 2]
            column, size = routes[code, 0], routes[code, 2]
            row = np.uint64(min(code, end))
            if code >= end:
                which = int(code < end + 2)
                for i in range(size):
                    started[which, i] += starts[which, i] * later[i]
            for n in range(np.uint64(first), np.uint64(used)):
                evidence = np.float32(1)
                if code < end:
                    at = states[n] * move.shape[1] + column
                    evidence = move_back(move, moved, at, size, weights[n], later, 0)
                emitted[row, states[n]] += weights[n] * evidence
                gains[n] *= evidence
            for j in range(0, size, LANES):
                store(later, j, splat(0))
            for n in range(np.uint64(first), np.uint64(used)):
                later[np.uint64(states[n] - before)] = gains[n]
            if first == used and step:  # an end that was not seen says nothing
                for i in range(routes[marks[step - 1, 0], 2]):
                    later[i] = 1
            used = first
    cursor[0], cursor[1], cursor[2] = place, low, width
