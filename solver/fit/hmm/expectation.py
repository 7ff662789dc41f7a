"""The E-step of every hidden Markov model, with or without actions: scaled forward-backward.

An event with code x takes the belief b over the states to

    b'[t] = sum over s of  b[s] * emit[x, s] * move[s, column(x) + t] * show[pair(x), t]  / chance

where `chance` makes b' sum to one, and is the probability of x. Only a model of actions has
`show`. The backward pass gives the posterior of each term, which is added to its parameters' counts
(Rabiner, 1989). Nothing here knows which parameters sum to one: that is a `Structure`'s to say.

It is compiled, works in single precision, and skips unlikely states.
"""

from typing import Any, NamedTuple

import numpy as np

from spectrail.jit import REORDER, Arrays, kernel
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.vectors import VECTOR, exceeding, load_at, splat, store_at, total

BEAM = 1e-4  # a state less likely than this, given its event, adds too little to be followed
WINDOW = 512  # evidence travels back no further than this, which keeps the tape in cache
END_UNSEEN, START_UNSEEN = 1, 2  # added to the code of a boundary between episodes
N_BOUNDARIES = 4  # every combination of those two bits
COLUMN, FIRST_STATE, WIDTH, PAIR, ACTION = range(5)  # of a route; the last two only with actions
_CODE, _FIRST_LISTED, _FIRST_BEFORE, _PLACE = range(4)  # what the tape keeps of each step
# For each byte, the places of its set bits, and how many those are.
_BITS = np.arange(1 << VECTOR)[:, None] >> np.arange(VECTOR) & 1
_PLACES, _SET = np.argsort(-_BITS, kind="stable").astype(np.uint32), _BITS.sum(axis=1)


class Tables(NamedTuple):
    """A model's parameters, or their counts, in float32.

    The kernel reads rows in whole vectors, so it takes only those made by `zeros` or `copy`, which
    leave room for one after each array.
    """

    starts: np.ndarray  # (2, states of block 0): with an unknown past, and at an episode's start
    emit: np.ndarray  # (outcomes, states); the last outcome is the end
    move: np.ndarray  # (states, columns)

    @classmethod
    def total(cls, parts: "list[Tables]") -> "Tables":
        summed = parts[0].copy()
        for part in parts[1:]:
            for mine, theirs in zip(summed, part, strict=True):
                mine += theirs
        return summed

    def zeros(self) -> "Tables":
        return Tables(*(padded_zeros(array.shape) for array in self))

    def copy(self) -> "Tables":
        copy = self.zeros()
        for mine, theirs in zip(copy, self, strict=True):
            mine[...] = theirs
        return copy

    def __reduce__(self) -> tuple:
        return _padded, tuple(self)  # a pickled array loses the room after it


def _padded(*arrays: np.ndarray) -> Tables:
    return Tables(*arrays).copy()


def padded_zeros(shape: tuple[int, ...]) -> np.ndarray:
    return np.zeros(shape[0] * shape[1] + VECTOR, np.float32)[:-VECTOR].reshape(shape)


class Arrivals(NamedTuple):
    """What a model of actions adds to the E-step. An empty array is one that is not wanted."""

    show: np.ndarray  # float32 (pairs, states): P(observation | action, next state)
    shown: np.ndarray  # its counts
    rewards: np.ndarray  # (stream,)
    earned: np.ndarray  # (actions, states): takes each reward, times the state's posterior
    cut: np.ndarray  # (states,): with `rewards`, takes the belief wherever an end was not seen
    nats: np.ndarray  # (stream,): takes each event's surprisal, and then nothing is counted


def as_stream(episodes: Episodes, end: int) -> np.ndarray:
    """All episodes in a ring, each followed by a boundary, whose code is `end` or a little more."""
    next_started = np.roll(episodes.started, -1)
    boundaries = end + END_UNSEEN * ~episodes.ended + START_UNSEEN * ~next_started
    return np.insert(episodes.symbols, episodes.offsets[1:], boundaries).astype(np.int32)


class Reader:
    """A cursor that goes round a stream from its last boundary, and keeps its belief between calls.

    `routes` has a row for each code and then for each kind of boundary: the first COLUMN of `move`
    that it uses, and the FIRST_STATE and WIDTH of the block of states that it leads to.
    """

    def __init__(self, stream: np.ndarray, routes: np.ndarray, beam: float = BEAM) -> None:
        self._stream, self._routes, self._beam = stream, routes, np.float32(beam)
        width, room = int(routes[-1, WIDTH]), int(routes[:, WIDTH].max()) + VECTOR
        self._cursor = np.array([len(stream) - 1, 0, width], np.int64)
        self._tape: tuple[Any, ...] = (
            np.full(room, 1 / width, np.float32),
            np.zeros(room, np.float32),
            np.empty((WINDOW, 4), np.int64),
            np.empty(WINDOW * room, np.uint32),
            *np.empty((2, WINDOW * room), np.float32),
            np.empty((WINDOW, room), np.float32),
            np.empty(WINDOW, np.float32),
        )

    def expect(
        self, model: Tables, events: int, counts: Tables, arrivals: Arrivals | None = None
    ) -> None:
        """Add the expected counts of the next events. Those in `move` still lack a factor `move`.

        It is the same for all events, so the caller applies it once.
        """
        place = (self._stream, self._cursor, events)
        _expect(*place, self._beam, self._routes, model, counts, self._tape, arrivals)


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
    while j < width and width > 3 * VECTOR:
        j = min(j, (width - 1) // VECTOR * VECTOR - 3 * VECTOR)  # four sums cost no more than one
        a = b = c = d = splat(0)
        for n in range(np.uint64(first), np.uint64(stop)):
            weight, at = splat(weights[n]), states[n] * move.shape[1] + column + j
            a = weight * load_at(move, at) + a
            b = weight * load_at(move, at + VECTOR) + b
            c = weight * load_at(move, at + 2 * VECTOR) + c
            d = weight * load_at(move, at + 3 * VECTOR) + d
        store_at(belief, j, a)
        store_at(belief, j + VECTOR, b)
        store_at(belief, j + 2 * VECTOR, c)
        store_at(belief, j + 3 * VECTOR, d)
        j += 4 * VECTOR
    while j < width:
        a = splat(0)
        for n in range(np.uint64(first), np.uint64(stop)):
            at = states[n] * move.shape[1] + column + j
            a = splat(weights[n]) * load_at(move, at) + a
        store_at(belief, j, a)
        j += VECTOR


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
        future = load_at(later, offset + j)
        sums = load_at(move, at + j) * future + sums
        store_at(moved, at + j, weights * future + load_at(moved, at + j))
        j += VECTOR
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
    for j in range(0, width, VECTOR):
        joint = load_at(belief, j) * load_at(emit, at + j)
        bits = np.uint64(exceeding(joint, splat(least)) & (1 << min(width - j, VECTOR)) - 1)
        for lane in range(VECTOR):
            states[np.uint64(listed + lane)] = j + _PLACES[bits, lane]
        listed += _SET[bits]
    return listed


@kernel(fastmath=REORDER)
def _expect(
    stream: np.ndarray,
    cursor: np.ndarray,
    events: int,
    beam: np.float32,
    routes: np.ndarray,
    model: Arrays,
    counts: Arrays,
    tape: Arrays,
    arrivals: Arrivals | None,
) -> None:
    """Forward and then back over each window. Without `arrivals`, their lines are not compiled.

    Going forward, each step lists its likely `states`, with their `weights` given the event and
    their `gains`, which are emit / chance. Going back, `later` is the backward variable.
    """
    (starts, emit, move), (started, emitted, moved) = model, counts
    belief, later, marks, states, weights, gains, arrived, scales = tape
    if arrivals is not None:
        show, shown, rewards, earned, cut, nats = arrivals
    place, low, width = cursor[0], cursor[1], cursor[2]
    end = len(emit) - 1
    while events > 0:
        steps = min(events, WINDOW)
        events -= steps
        used = 0
        for step in range(steps):
            code, first, chance = stream[place], used, np.float32(1)
            marks[step, _CODE], marks[step, _FIRST_LISTED] = code, first
            marks[step, _FIRST_BEFORE], marks[step, _PLACE] = low, place
            if code <= end or code == end + START_UNSEEN:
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
            elif arrivals is not None and len(arrivals.rewards) and place + 1 < len(stream):
                for i in range(width):
                    cut[low + i] += belief[i]
            column, low, width = (
                routes[code, COLUMN],
                routes[code, FIRST_STATE],
                routes[code, WIDTH],
            )
            if code < end:
                move_forward(move, column, width, states, weights, first, used, belief)
            else:
                for i in range(width):
                    belief[i] = starts[int(code < end + START_UNSEEN), i]
            if arrivals is not None:
                seen = np.float32(1)
                if code < end:
                    pair, offset = np.uint64(routes[code, PAIR]), np.uint64(low)
                    seen = np.float32(0)
                    for i in range(np.uint64(width)):
                        belief[i] *= show[pair, offset + i]
                        seen += belief[i]
                    scales[step] = scale = np.float32(1) / seen
                    for i in range(np.uint64(width)):
                        arrived[step, i] = belief[i] = belief[i] * scale
                if len(nats):
                    nats[place] = -np.log(np.float64(chance) * seen)
            place = place + 1 if place + 1 < len(stream) else 0
        if arrivals is not None and len(arrivals.nats):
            continue

        for i in range(width):
            later[i] = 1
        for i in range(width, len(later)):
            later[i] = 0
        for step in range(steps - 1, -1, -1):
            code, first = marks[step, _CODE], marks[step, _FIRST_LISTED]
            column, size, row = routes[code, COLUMN], routes[code, WIDTH], np.uint64(min(code, end))
            if code >= end:
                which = int(code < end + START_UNSEEN)
                for i in range(size):
                    started[which, i] += starts[which, i] * later[i]
            elif arrivals is not None:
                pair, offset = np.uint64(routes[code, PAIR]), np.uint64(routes[code, FIRST_STATE])
                for i in range(np.uint64(size)):
                    shown[pair, offset + i] += arrived[step, i] * later[i]
                    later[i] *= show[pair, offset + i] * scales[step]
            for n in range(np.uint64(first), np.uint64(used)):
                evidence = np.float32(1)
                if code < end:
                    at = states[n] * move.shape[1] + column
                    evidence = move_back(move, moved, at, size, weights[n], later, 0)
                emitted[row, states[n]] += weights[n] * evidence
                gains[n] *= evidence
                if arrivals is not None and len(arrivals.rewards):
                    reward = rewards[marks[step, _PLACE]]
                    earned[routes[code, ACTION], states[n]] += weights[n] * evidence * reward
            for j in range(0, size, VECTOR):
                store_at(later, j, splat(0))
            before = marks[step, _FIRST_BEFORE]
            for n in range(np.uint64(first), np.uint64(used)):
                later[np.uint64(states[n] - before)] = gains[n]
            if first == used and step:  # an end that was not seen says nothing
                for i in range(routes[marks[step - 1, _CODE], WIDTH]):
                    later[i] = 1
            used = first
    cursor[0], cursor[1], cursor[2] = place, low, width
