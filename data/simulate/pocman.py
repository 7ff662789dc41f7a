"""PocMan (Silver and Veness, 2010), with an agent that takes any open way with equal chance.

An observation has ten bits. Bits 0-3: a ghost in sight to the north, east, south and west.
Bits 4-7: a free cell that way. Bit 8: food in the 3x3 square. Bit 9: a ghost within two cells.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from spectrail.data.simulate.gridworld import HEADINGS
from spectrail.jit import kernel

# "." holds food half the time, "o" a pill, "-" nothing; "P" and "g" are where the players start.
MAZE = (
    ".................",
    ".##.###.#.###.##.",
    "o...............o",
    ".##.#.#####.#.##.",
    "....#...#...#....",
    "###.###.#.###.###",
    "###.#-------#.###",
    "###.#-#-gg#-#.###",
    "---.#-#-gg#-#.---",
    "###.#-#####-#.###",
    "###.#-------#.###",
    "###.#.#####.#.###",
    "........P........",
    ".##.###.#.###.##.",
    "o.#...........#.o",
    "#.#.#.#####.#.#.#",
    "....#...#...#....",
    ".######.#.######.",
    ".................",
)
_TUNNEL_ROW = 8
_NEAR, _CHASE, _STALL, _PILL_STEPS = 6, 0.75, 0.25, 15
_FOOD, _PILL = 1, 2
_LONGEST_EPISODE = 100_000  # never reached in practice; it bounds the buffer


class _Board(NamedTuple):
    neighbours: np.ndarray  # (cells, 4); -1 for a wall
    square: np.ndarray  # (cells, 9): the free cells round each, padded with itself
    distance: np.ndarray  # (cells, cells), Manhattan
    sensed: np.ndarray  # (cells, cells): the bits seen at one cell with a ghost at the other
    stock: np.ndarray  # (cells,): 0, _FOOD or _PILL
    homes: np.ndarray  # (4,)
    start: int


def sample_pocman(episodes: int, seed: int | np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Episodes laid end to end: int32 observations, and int64 offsets from zero."""
    rng = np.random.default_rng(seed)
    offsets = np.zeros(episodes + 1, np.int64)
    symbols = np.zeros(0, np.int32)
    done = 0
    while done < episodes:
        room = 2 * _LONGEST_EPISODE + 100 * (episodes - done)
        symbols = np.concatenate([symbols, np.empty(room, np.int32)])
        done = _play(_board(), rng, done, symbols, offsets)
    return symbols[: offsets[-1]], offsets


@cache
def _board() -> _Board:
    cells = {(y, x): c for y, row in enumerate(MAZE) for x, c in enumerate(row) if c != "#"}
    number = {cell: index for index, cell in enumerate(cells)}
    places, marks = np.array(list(cells)), np.array(list(cells.values()))
    distance = np.abs(places[:, None] - places[None]).sum(axis=-1)
    sensed = (distance <= 2) << 9
    neighbours = np.full((len(cells), 4), -1)
    for (y, x), cell in number.items():
        for heading, (dy, dx) in enumerate(HEADINGS):
            column = (x + dx) % len(MAZE[0]) if y == _TUNNEL_ROW else x + dx
            neighbours[cell, heading] = number.get((y + dy, column), -1)
            sensed[cell] |= int(neighbours[cell, heading] >= 0) << (4 + heading)
            ahead = (y + dy, x + dx)
            while ahead in number:
                sensed[cell, number[ahead]] |= 1 << heading
                ahead = (ahead[0] + dy, ahead[1] + dx)
    around = [(dy, dx) for dy in (-1, 0, 1) for dx in (-1, 0, 1)]
    square = [
        [number.get((y + dy, x + dx), c) for dy, dx in around] for (y, x), c in number.items()
    ]
    return _Board(
        neighbours,
        np.array(square),
        distance.astype(np.int8),
        sensed.astype(np.int16),
        (marks == ".") * _FOOD + (marks == "o") * _PILL,
        np.flatnonzero(marks == "g"),
        int(np.argmax(marks == "P")),
    )


@kernel()
def _play(
    board: _Board, rng: np.random.Generator, first: int, symbols: np.ndarray, offsets: np.ndarray
) -> int:
    """Play episodes from `first` on while there is room; return how many are done."""
    neighbours, square, distance, sensed, stock, homes, start = board
    food = np.zeros(len(stock), np.int8)
    ghosts, came_from, ways = np.zeros(4, np.int64), np.zeros(4, np.int64), np.zeros(5, np.int64)
    event = offsets[first]
    for episode in range(first, len(offsets) - 1):
        limit = event + _LONGEST_EPISODE
        if limit > len(symbols):
            return episode
        left = 0
        for cell in range(len(stock)):
            food[cell] = 0 if stock[cell] == _FOOD and rng.random() < 0.5 else stock[cell]
            left += food[cell] > 0
        for ghost in range(4):
            ghosts[ghost], came_from[ghost] = homes[ghost], -1
        agent, power, alive = start, 0, True
        while alive and left and event < limit:
            n_ways = 0
            for heading in range(4):
                ways[n_ways] = neighbours[agent, heading]
                n_ways += ways[n_ways] >= 0
            agent = ways[int(rng.random() * n_ways)]
            power = _PILL_STEPS if food[agent] == _PILL else max(0, power - 1)
            left -= food[agent] > 0
            food[agent] = 0
            observation = 0
            for ghost in range(4):
                at = ghosts[ghost]
                urge = 0  # 1 to chase, -1 to flee
                moves = at != agent
                if moves and distance[agent, at] < _NEAR:
                    if power:
                        urge, moves = -1, rng.random() >= _STALL
                    elif rng.random() < _CHASE:
                        urge = 1
                if moves:
                    ways[0], n_ways, best = came_from[ghost], 0, 1000  # turn back at a dead end
                    for heading in range(4):
                        cell = neighbours[at, heading]
                        if cell >= 0 and cell != came_from[ghost]:
                            cost = urge * distance[agent, cell]
                            if cost < best:
                                n_ways, best = 0, cost
                            if cost == best:
                                ways[n_ways] = cell
                                n_ways += 1
                    came_from[ghost] = at
                    at = ways[int(rng.random() * n_ways) if n_ways > 1 else 0]
                if at == agent:
                    if power:
                        at, came_from[ghost] = homes[ghost], -1
                    else:
                        alive = False
                ghosts[ghost] = at
                observation |= sensed[agent, at]
            for index in range(9):
                observation |= (food[square[agent, index]] > 0) << 8
            symbols[event] = observation
            event += 1
        offsets[episode + 1] = event
    return len(offsets) - 1
