"""Random probabilistic automata and HMMs, with the true probability of any episode."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spectrail.errors import InputError
from spectrail.jit import kernel

KINDS = ("hmm", "deterministic", "general")


@dataclass(frozen=True, eq=False)
class Machine:
    """In each state the episode stops, or else emits a symbol and then moves."""

    initial: np.ndarray  # (states,)
    stop: np.ndarray  # (states,)
    emit: np.ndarray  # (states, symbols), given that the episode goes on
    move: np.ndarray  # (states, symbols, states); (states, 1, states) if the symbol has no say

    def sample(
        self, episodes: int, seed: int | np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Episodes laid end to end: int32 symbols, and int64 offsets from zero."""
        rng = np.random.default_rng(seed)
        offsets = np.zeros(episodes + 1, np.int64)
        symbols = np.empty(1 << 16, np.int32)
        cursor = np.array([0, 0, -1])
        while _sample(*self._tables, self.stop, rng, cursor, symbols, offsets):
            expected = len(symbols) * episodes // max(cursor[0], 1)
            more = np.clip(expected * 1.05 - len(symbols), len(symbols) / 4, len(symbols) * 64)
            symbols = np.concatenate([symbols, np.empty(int(more), np.int32)])
        return symbols[: offsets[-1]], offsets

    def log_prob(self, symbols: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Each episode's natural log probability, its end included."""
        result = np.zeros(len(offsets) - 1)
        symbols, offsets = np.asarray(symbols, np.int32), np.asarray(offsets, np.int64)
        _forward(self.initial, self.stop, self.emit, self.move, symbols, offsets, result)
        return result

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        moves = self.move.reshape(-1, len(self.stop))
        return _alias_tables(self.initial[None]), _alias_tables(self.emit), _alias_tables(moves)


def random_machine(kind: str, states: int, symbols: int, seed: int) -> Machine:
    """A sparse machine in the manner of the PAutomaC contest, with 8 to 30 events an episode."""
    if kind not in KINDS:
        raise InputError(f"The machine kind {kind!r} is unknown. Use one of {', '.join(KINDS)}.")
    rng = np.random.default_rng(seed)
    emit = _sparse_rows(rng, (states, symbols), max(2, round(symbols * rng.uniform(0.2, 0.6))))
    successors = 1 if kind == "deterministic" else max(2, round(states * rng.uniform(0.04, 0.15)))
    move = _sparse_rows(rng, (states, 1 if kind == "hmm" else symbols, states), successors)
    for state in range(states):  # a ring, so that every state is in use
        row = move[state, 0 if kind == "hmm" else emit[state].argmax()]
        pair = [row.argmax(), (state + 1) % states]
        row[pair] = row[pair[::-1]]
    stop = rng.uniform(0.2, 1.8, states) / (1 + rng.uniform(8, 30))
    return Machine(_sparse_rows(rng, (states,), successors), stop, emit, move)


def busy_hmm(states: int, symbols: int, mean_length: float, seed: int) -> Machine:
    """An HMM of high entropy, in which any symbol can follow any history."""
    rng = np.random.default_rng(seed)
    # Real vocabularies have a few common symbols and a long tail.
    emit = rng.exponential(size=(states, symbols)) ** 2 / (np.arange(symbols) + 20)
    move = 0.9 * _sparse_rows(rng, (states, 1, states), 3) + 0.1 / states
    return Machine(
        rng.dirichlet(np.ones(states)),
        np.full(states, 1 / (1 + mean_length)),
        emit / emit.sum(axis=1, keepdims=True),
        move,
    )


def _sparse_rows(rng: np.random.Generator, shape: tuple[int, ...], nonzero: int) -> np.ndarray:
    rows = rng.exponential(size=shape) * (rng.random(shape).argsort(axis=-1) < nonzero)
    return rows / rows.sum(axis=-1, keepdims=True)


def _alias_tables(rows: np.ndarray) -> np.ndarray:
    """Walker's tables: cell i is drawn evenly, and stands if a draw is below its fraction.

    Otherwise the cell's whole part is the outcome.
    """
    tables = rows * rows.shape[1]
    _pair_up(tables, np.empty(rows.shape[1], np.int64))
    return tables


@kernel()
def _pair_up(tables: np.ndarray, stack: np.ndarray) -> None:
    width = tables.shape[1]
    for row in tables:
        small, large = 0, width  # two stacks, growing inwards
        for cell in range(width):
            if row[cell] < 1:
                stack[small] = cell
                small += 1
            else:
                large -= 1
                stack[large] = cell
        while small and large < width:
            cell, donor = stack[small - 1], stack[large]
            row[donor] -= 1 - row[cell]
            row[cell] = donor + min(row[cell], 1 - 1e-9)
            small -= 1
            if row[donor] < 1:
                stack[small] = donor
                small += 1
                large += 1
        for index in range(width):
            if index < small or index >= large:
                row[stack[index]] = stack[index]


@kernel(inline="always")
def _draw(tables: np.ndarray, row: int, uniform: float) -> int:
    scaled = uniform * tables.shape[1]
    cell = int(scaled)
    alias = int(tables[row, cell])
    stands = scaled - cell < tables[row, cell] - alias
    return alias + stands * (cell - alias)


@kernel()
def _sample(
    initial: np.ndarray,
    emit: np.ndarray,
    move: np.ndarray,
    stop: np.ndarray,
    rng: np.random.Generator,
    cursor: np.ndarray,
    symbols: np.ndarray,
    offsets: np.ndarray,
) -> bool:
    """Go on from `cursor` (episode, event, state or -1); True if `symbols` ran out of room."""
    episode, event, state = cursor[0], cursor[1], cursor[2]
    rows_per_state = len(move) // len(stop)
    while episode < len(offsets) - 1 and event < len(symbols):
        if state < 0:
            state = _draw(initial, 0, rng.random())
        if rng.random() < stop[state]:
            episode += 1
            offsets[episode] = event
            state = -1
        else:
            symbol = _draw(emit, state, rng.random())
            symbols[event] = symbol
            event += 1
            row = state if rows_per_state == 1 else state * rows_per_state + symbol
            state = _draw(move, row, rng.random())
    cursor[0], cursor[1], cursor[2] = episode, event, state
    return episode < len(offsets) - 1


@kernel()
def _forward(
    initial: np.ndarray,
    stop: np.ndarray,
    emit: np.ndarray,
    move: np.ndarray,
    symbols: np.ndarray,
    offsets: np.ndarray,
    result: np.ndarray,
) -> None:
    states = len(stop)
    belief, following = np.zeros(states), np.zeros(states)
    for episode in range(len(result)):
        for state in range(states):
            belief[state] = initial[state]
        for symbol in symbols[offsets[episode] : offsets[episode + 1]]:
            total = 0.0
            for state in range(states):
                weight = belief[state] * (1 - stop[state]) * emit[state, symbol]
                if weight > 0:
                    total += weight
                    row = move[state, min(symbol, move.shape[1] - 1)]
                    for target in range(states):
                        following[target] += weight * row[target]
            result[episode] += np.log(total)
            for state in range(states):
                belief[state] = following[state] / max(total, 1e-300)
                following[state] = 0
        total = 0.0
        for state in range(states):
            total += belief[state] * stop[state]
        result[episode] += np.log(total)
