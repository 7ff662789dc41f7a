"""Forward-backward given the actions. It adds to the refined model's a factor for the arrival."""

import numpy as np

from spectrail.jit import REORDER, Arrays, kernel
from spectrail.solver.core.simd import LANES
from spectrail.solver.fit.hmm.em import BEAM
from spectrail.solver.fit.hmm.expectation import WINDOW, move_back, move_forward


@kernel(fastmath=REORDER)
def expect(
    episodes: Arrays, first: int, stop: int, routes: np.ndarray, model: Arrays, counts: Arrays
) -> np.ndarray:
    """Add the expected counts of a range of steps, and return each one's surprisal.

    A row of `routes` is a kind of step's (column of `move`, first state, states, pair, action).
    `leave` has a row for each kind and one for the end, and `show` one for each pair. The counts
    in `moved` still lack a factor `move`, and both need LANES numbers after their last.
    """
    kinds, rewards, offsets, started, ended = episodes
    (starts, leave, move, show), (begun, left, moved, shown, earned, cut) = model, counts
    room, surprisal = max(routes[:, 2].max(), starts.shape[1]) + LANES, np.zeros(stop - first)
    belief, later = np.zeros(room, np.float32), np.zeros(room, np.float32)
    arrived, scales = np.empty((WINDOW, room), np.float32), np.empty(WINDOW, np.float32)
    marks, states = np.empty((WINDOW, 2), np.int64), np.empty(WINDOW * room, np.uint32)
    weights, gains = np.empty(WINDOW * room, np.float32), np.empty(WINDOW * room, np.float32)
    episode, at, low, width = np.searchsorted(offsets, first, side="right") - 1, first, 0, 0
    while at < stop:
        episode += at == offsets[episode + 1]
        steps = min(stop, offsets[episode + 1], at + WINDOW) - at
        opens, which = (
            at in (first, offsets[episode]),
            int(at == offsets[episode] and started[episode]),
        )
        if opens:
            low, width = 0, starts.shape[1]
            for i in range(width):
                belief[i] = starts[which, i]
        used = 0
        for step in range(steps):
            kind, offset, chance = np.uint64(kinds[at + step]), np.uint64(low), np.float32(0)
            marks[step, 0], marks[step, 1] = used, low
            for i in range(np.uint64(width)):
                chance += belief[i] * leave[kind, offset + i]
            scale = np.float32(1) / chance
            for i in range(np.uint64(width)):
                gain, slot = leave[kind, offset + i] * scale, np.uint64(used)
                states[slot], weights[slot], gains[slot] = offset + i, belief[i] * gain, gain
                used += belief[i] * gain > np.float32(BEAM)
            low, width, pair = routes[kind, 1], routes[kind, 2], np.uint64(routes[kind, 3])
            move_forward(
                move, routes[kind, 0], width, states, weights, marks[step, 0], used, belief
            )
            offset, sight = np.uint64(low), np.float32(0)
            for i in range(np.uint64(width)):
                belief[i] *= show[pair, offset + i]
                sight += belief[i]
            scales[step] = scale = np.float32(1) / sight
            for i in range(np.uint64(width)):
                arrived[step, i] = belief[i] = belief[i] * scale
            surprisal[at + step - first] = -np.log(np.float64(chance) * sight)

        closes, ending = at + steps == offsets[episode + 1], np.float32(0)
        later[:] = 0
        for i in range(width):
            later[i] = leave[-1, low + i] if closes and ended[episode] else 1
            ending += belief[i] * later[i]
        surprisal[at + steps - 1 - first] -= np.log(ending)
        for i in range(width):
            later[i] /= ending
            if closes and ended[episode]:
                left[-1, low + i] += belief[i] * later[i]
            elif closes:
                cut[low + i] += belief[i]
        for step in range(steps - 1, -1, -1):
            kind = np.uint64(kinds[at + step])
            column, size, action = routes[kind, 0], routes[kind, 2], routes[kind, 4]
            offset, pair = np.uint64(routes[kind, 1]), np.uint64(routes[kind, 3])
            for i in range(np.uint64(size)):
                shown[pair, offset + i] += arrived[step, i] * later[i]
                later[i] *= show[pair, offset + i] * scales[step]
            for n in range(np.uint64(marks[step, 0]), np.uint64(used)):
                cell = states[n] * move.shape[1] + column
                evidence = move_back(move, moved, cell, size, weights[n], later, 0)
                left[kind, states[n]] += weights[n] * evidence
                earned[action, states[n]] += weights[n] * evidence * rewards[at + step]
                gains[n] *= evidence
            for i in range(np.uint64(size)):
                later[i] = 0
            for n in range(np.uint64(marks[step, 0]), np.uint64(used)):
                later[np.uint64(states[n] - marks[step, 1])] = gains[n]
            used = marks[step, 0]
        if opens:
            for i in range(starts.shape[1]):
                begun[which, i] += starts[which, i] * later[i]
        at += steps
    return surprisal
