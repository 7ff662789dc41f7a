"""Compiled filters over whole batches. Each matches its model's `advance` and `distribution`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from spectrail.jit import REORDER, Arrays, Index, kernel
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.vectors import MOST_SUMS, VECTOR, sum_rows
from spectrail.solver.predict.old.prefixes import DEEPEST, shared_events
from spectrail.solver.strings.matcher import first_child_from, longest_match


def run_scan(
    scan: Callable[..., None],
    episodes: Episodes,
    states: np.ndarray,
    stride: int,
    trail: np.ndarray | None,
    *model: Any,
) -> np.ndarray:
    """`Component.scan`, by a kernel and what it needs of the model."""
    chances = np.ones((3 if stride else 1, len(episodes.symbols) + len(episodes)))
    chances[2:] = 0  # so that conditioning on an action leaves the ends alone
    batch = episodes.symbols, episodes.offsets, np.empty((0, 0)) if trail is None else trail
    scan(batch, states, stride, chances, *model)
    return chances


def block_sums(rows: np.ndarray, stride: int) -> np.ndarray:
    return np.add.reduceat(rows, np.arange(0, len(rows), stride)) if stride else rows[:0]


@kernel()
def scan_markov(
    batch: Arrays, states: np.ndarray, stride: int, out: np.ndarray, links: Arrays, model: Arrays
) -> None:
    (symbols, offsets, trail), (first, last, suffix) = batch, links
    share, backoff, chance = model
    end = first[1] - 3
    for episode in range(len(offsets) - 1):
        node = int(states[episode, 0])
        stop = offsets[episode + 1]
        for event in range(offsets[episode], stop + 1):
            code = symbols[event] if event < stop else end
            if len(trail):
                trail[event + episode, 0] = node
            if stride and event < stop:
                low = code - code % stride
                high = min(low + stride, end)
                block, ending, weight, context = 0.0, 0.0, 1.0, node
                while weight > 0:
                    child = first_child_from(first, last, context, low)
                    while child < first[context + 1] and last[child] < high:
                        block += weight * share[child]
                        child += 1
                    child = first_child_from(first, last, context, end)
                    if child < first[context + 1] and last[child] == end:
                        ending += weight * share[child]
                    weight *= backoff[context]
                    context = suffix[context]
                out[1, event + episode], out[2, event + episode] = block, ending
            weight, context, child = 1.0, node, 1 + code
            while context != 0:
                found = first_child_from(first, last, context, code)
                if found < first[context + 1] and last[found] == code:
                    child = found
                    break
                weight *= backoff[context]
                context = suffix[context]
            out[0, event + episode] = weight * chance[child]
            if event < stop:
                node = child
        states[episode, 0] = node


@kernel()
def continue_markov(
    nodes: np.ndarray, links: Arrays, model: Arrays, chances: np.ndarray, children: np.ndarray
) -> None:
    (first, last, suffix), (backoff, chance) = links, model
    for row in range(len(nodes)):
        children[row] = 0
        weight, context, left = 1.0, nodes[row], children.shape[1]
        while True:
            for child in range(first[context], first[context + 1] - (context == 0)):
                if not children[row, last[child]]:
                    children[row, last[child]] = child
                    chances[row, last[child]] = weight * chance[child]
                    left -= 1
            if context == 0 or left == 0:
                break
            weight, context = weight * backoff[context], suffix[context]


@kernel()
def pull_markov(worth: np.ndarray, links: Arrays, backoff: np.ndarray, means: np.ndarray) -> None:
    """A context's children replace their suffixes in the mean of the next shorter context."""
    first, _, suffix = links
    means[0] = worth[1 : first[1]].sum()
    for node in range(1, len(means)):
        own, shorter = 0.0, means[suffix[node]]
        for child in range(first[node], first[node + 1]):
            own, shorter = own + worth[child], shorter - worth[suffix[child]]
        means[node] = own + backoff[node] * shorter


# Unsigned indices spare numba the check for negative ones, which stops a loop from vectorising.
@kernel(fastmath=REORDER)
def _dot(rows: np.ndarray, row: Index, column: Index, vector: np.ndarray, size: Index) -> float:
    total = 0.0
    for i in range(np.uint64(size)):
        total += rows[row, np.uint64(column) + i] * vector[i]
    return total


@kernel(fastmath=REORDER)
def _times(
    vector: np.ndarray, size: Index, flat: np.ndarray, at: Index, out: np.ndarray, width: Index
) -> None:
    """out = vector @ the (size, width) matrix at flat[at:], eight rows at a time."""
    step = np.uint64(width)
    for j in range(step):
        out[j] = 0.0
    for i in range(0, size - 7, 8):
        a, b, c, d = vector[i], vector[i + 1], vector[i + 2], vector[i + 3]
        e, f, g, h = vector[i + 4], vector[i + 5], vector[i + 6], vector[i + 7]
        first, half = np.uint64(at + i * width), np.uint64(at + (i + 4) * width)
        two, three = step + step, step + step + step
        for j in range(step):
            m, n = first + j, half + j
            upper = a * flat[m] + b * flat[m + step] + c * flat[m + two] + d * flat[m + three]
            lower = e * flat[n] + f * flat[n + step] + g * flat[n + two] + h * flat[n + three]
            out[j] += upper + lower
    for i in range(size - size % 8, size):
        first = np.uint64(at + i * width)
        for j in range(step):
            out[j] += vector[i] * flat[first + j]


@kernel(fastmath=REORDER)
def scan_refined(
    batch: Arrays,
    states: np.ndarray,
    stride: int,
    out: np.ndarray,
    model: Arrays,
    like: np.ndarray,
) -> None:
    """`move` is flat: each group's (states, width) matrix in turn, then room for a vector.

    The beliefs after an episode's first events are kept, for the next may begin in the same way.
    They have the precision of `like`.
    """
    symbols, offsets, trail = batch
    emit, leave, move, routes, blocks, by_action = model
    end, size = len(emit) - 1, states.shape[1] - 1
    beliefs = np.empty((DEEPEST + 3, size + VECTOR), like.dtype)
    leaving = beliefs[-1]
    places = np.full(DEEPEST + 2, -1)  # the block of each belief
    for episode in range(len(offsets) - 1):
        first, stop, block = offsets[episode], offsets[episode + 1], int(states[episode, 0])
        differ = len(trail) + (block != places[0])
        for i in range(np.uint64(blocks[block + 1] - blocks[block])):
            before, beliefs[0, i] = beliefs[0, i], states[episode, np.uint64(1) + i]
            differ += before != beliefs[0, i]
        places[0] = block
        depth = 0 if differ else shared_events(symbols, offsets, episode)
        for row in range(len(out)):
            for step in range(depth):
                out[row, first + episode + step] = out[
                    row, offsets[episode - 1] + episode - 1 + step
                ]
        for event in range(first + depth, stop + 1):
            block = places[depth]
            low, width = np.int64(blocks[block]), np.int64(blocks[block + 1] - blocks[block])
            if len(trail):
                _write_belief(trail, event + episode, block, beliefs, depth, width)
            code = symbols[event] if event < stop else end
            chance = out[0, event + episode] = _dot(emit, code, low, beliefs[depth], width)
            if event == stop:
                _write_belief(states, episode, block, beliefs, depth, width)
                break
            if stride:
                out[1, event + episode] = _dot(
                    by_action, code // stride, low, beliefs[depth], width
                )
                out[2, event + episode] = _dot(emit, end, low, beliefs[depth], width)
            scale = 1 / chance
            for i in range(np.uint64(width)):
                leaving[i] = beliefs[depth, i] * leave[code, np.uint64(low) + i] * scale
            depth = min(depth + 1, DEEPEST + 1)
            row_width = routes[code, 2]
            at = routes[code, 0] * emit.shape[1] + low * row_width
            if beliefs.itemsize == 8:
                _times(leaving, width, move, at, beliefs[depth], row_width)
            else:
                for j in range(0, row_width, MOST_SUMS):
                    some = min(row_width - j, MOST_SUMS)
                    sum_rows(leaving, width, move, at + j, row_width, beliefs[depth, j:], some)
            places[depth] = routes[code, 3]


def beliefs_times(states: np.ndarray, blocks: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Each belief times its block's rows of a table that has a few dozen columns at most."""
    width = table.shape[1]
    flat, out = np.append(table, np.zeros(VECTOR)), np.empty(len(states) * width + VECTOR)
    _beliefs_times(states, blocks, flat, width, out)
    return out[:-VECTOR].reshape(-1, width)


@kernel()
def _beliefs_times(
    states: np.ndarray, blocks: np.ndarray, flat: np.ndarray, width: int, out: np.ndarray
) -> None:
    belief = np.empty(states.shape[1])
    for row in range(len(states)):
        block = int(states[row, 0])
        low, size = blocks[block], blocks[block + 1] - blocks[block]
        for i in range(np.uint64(size)):
            belief[i] = states[row, np.uint64(1) + i]
        sum_rows(belief, size, flat, low * width, width, out[row * width :], width)


@kernel(forceinline=True)
def _write_belief(
    states: np.ndarray, row: Index, block: Index, beliefs: np.ndarray, depth: Index, width: Index
) -> None:
    states[row, 0] = block
    for i in range(np.uint64(width)):
        states[row, np.uint64(1) + i] = beliefs[depth, i]
    for i in range(np.uint64(width + 1), np.uint64(states.shape[1])):
        states[row, i] = 0.0


@kernel(fastmath=REORDER)
def scan_cpsr(
    batch: Arrays, states: np.ndarray, stride: int, out: np.ndarray, links: Arrays, model: Arrays
) -> None:
    """`operators` and `readout` come transposed and flat, to act on a row vector."""
    (symbols, offsets, trail), (first, last, suffix) = batch, links
    anchors, operators, c_inf, readout, floor, outcome, part, blocks, guards = model
    rank, outcomes, end = len(c_inf), len(floor), len(part) - 1
    state, moved, chances = np.empty(rank), np.empty(rank), np.empty(outcomes)
    for episode in range(len(offsets) - 1):
        node = int(states[episode, 0])
        for i in range(rank):
            state[i] = states[episode, 1 + i]
        stop = offsets[episode + 1]
        for event in range(offsets[episode], stop + 1):
            code = symbols[event] if event < stop else end
            if len(trail):
                trail[event + episode, 0] = node
                for i in range(rank):
                    trail[event + episode, 1 + i] = state[i]
            _times(state, rank, readout, 0, chances, outcomes)
            total = 0.0
            for m in range(outcomes):
                chances[m] = max(chances[m], 0.0) + floor[m]
                total += chances[m]
            out[0, event + episode] = chances[outcome[code]] * part[code] / total
            if event == stop:
                break
            if stride:
                out[1, event + episode] = _dot(blocks, code // stride, 0, chances, outcomes) / total
                out[2, event + episode] = chances[outcomes - 1] / total
            node = longest_match(first, last, suffix, node, np.int64(code))
            pull, keep = 1.0, 0.0
            if outcome[code] < outcomes - 2:
                _times(state, rank, operators, outcome[code] * rank * rank, moved, rank)
                total, square = 0.0, 0.0
                for i in range(rank):
                    total += moved[i] * c_inf[i]
                    square += moved[i] * moved[i]
                if total > guards[2] and square < (guards[3] * total) ** 2:
                    _times(moved, rank, readout, 0, chances, outcomes)
                    negative = 0.0
                    for m in range(outcomes):
                        negative -= min(chances[m], 0.0)
                    pull = min(guards[0] + guards[1] * negative / total, 1.0)
                    keep = (1 - pull) / total
            for i in range(rank):
                state[i] = pull * anchors[node, i] + (keep * moved[i] if keep else 0.0)
        states[episode, 0] = node
        for i in range(rank):
            states[episode, 1 + i] = state[i]


@kernel()
def faded_sums(
    codes: np.ndarray, worth: np.ndarray, allowed: np.ndarray, fading: np.ndarray
) -> np.ndarray:
    """(3, rows, fadings): the weights of the allowed events, of the others, and of the worth."""
    sums = np.zeros((3, len(codes), fading.shape[1]), np.float32)
    for row in range(len(codes)):
        for place in range(codes.shape[1] - 1, -1, -1):
            code = codes[row, place]
            if code < 0:
                break
            if code < len(allowed):
                passes = np.float32(allowed[code])
                gain = passes * np.float32(worth[row, place])
                for each in range(fading.shape[1]):
                    sums[0, row, each] += fading[place, each] * passes
                    sums[1, row, each] += fading[place, each] * (np.float32(1) - passes)
                    sums[2, row, each] += fading[place, each] * gain
    return sums
