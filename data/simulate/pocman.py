"""PocMan (Silver and Veness, 2010).

An observation has ten bits. Bits 0-3: a ghost in sight to the north, east, south and west.
Bits 4-7: a free cell that way. Bit 8: food in the 3x3 square. Bit 9: a ghost within two cells.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from spectrail.data.simulate.gridworld import HEADINGS
from spectrail.data.simulate.play import STEP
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
_TUNNEL_ROW = 8  # of the maze above, whose two ends join
# Rules of the game: how near a ghost reacts, its chances to chase and to stall, a pill's steps.
_NEAR, _CHASE, _STALL, _PILL_STEPS = 6, 0.75, 0.25, 15
_FOOD, _PILL = 1, 2  # what a cell holds
_MOVING, _HITTING_A_WALL, _DYING = -1.0, -25.0, -100.0  # rewards
_EATING, _EATING_A_GHOST, _CLEARING = 10.0, 25.0, 1000.0  # rewards too
_LONGEST_EPISODE = 100_000  # never reached in practice; it bounds the buffer


class _Board(NamedTuple):
    neighbours: np.ndarray  # (cells, 4); -1 for a wall
    square: np.ndarray  # (cells, 9): the free cells round each, padded with itself
    distance: np.ndarray  # (cells, cells), Manhattan
    sensed: np.ndarray  # (cells, cells): the bits seen at one cell with a ghost at the other
    stock: np.ndarray  # (cells,): 0, _FOOD or _PILL
    homes: np.ndarray  # (4,)
    start: int


class _Game(NamedTuple):
    food: np.ndarray  # (cells,), as `stock`
    ghosts: np.ndarray  # (4,)
    came_from: np.ndarray  # (4,)
    own: np.ndarray  # the agent's cell, the steps left of its pill, and the food that is left
    ways: np.ndarray  # scratch


class PocMan:
    def __init__(self) -> None:
        numbers = (np.zeros(size, np.int64) for size in (4, 4, 3, 5))
        self._game = _Game(np.zeros(len(_board().stock), np.int8), *numbers)

    def begin(self, rng: np.random.Generator) -> None:
        _begin(_board(), self._game, rng)

    def step(self, action: int, rng: np.random.Generator) -> tuple[int, float, bool]:
        return _step(_board(), self._game, action, rng)

    def sample(self, episodes: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """STEP records, of an agent that takes any open way with equal chance."""
        offsets, steps, done = np.zeros(episodes + 1, np.int64), np.zeros(0, STEP), 0
        while done < episodes:
            kept, room = steps[: offsets[done]], 2 * _LONGEST_EPISODE + 100 * (episodes - done)
            steps = np.empty(len(kept) + room, STEP)
            steps[: len(kept)] = kept
            done = _play(_board(), self._game, rng, done, steps, offsets)
        return steps[: offsets[-1]], offsets


def sample_pocman(episodes: int, seed: int | np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Episodes laid end to end: int32 observations, and int64 offsets from zero."""
    steps, offsets = PocMan().sample(episodes, np.random.default_rng(seed))
    return steps["observation"].copy(), offsets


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


@kernel(forceinline=True)
def _begin(board: _Board, game: _Game, rng: np.random.Generator) -> None:
    stock, food, left = board.stock, game.food, 0
    for cell in range(len(stock)):
        food[cell] = 0 if stock[cell] == _FOOD and rng.random() < 0.5 else stock[cell]
        left += food[cell] > 0
    for ghost in range(4):
        game.ghosts[ghost], game.came_from[ghost] = board.homes[ghost], -1
    game.own[0], game.own[1], game.own[2] = board.start, 0, left


@kernel(forceinline=True)
def _step(
    board: _Board, game: _Game, action: int, rng: np.random.Generator
) -> tuple[int, float, bool]:
    neighbours, square, distance, sensed, _, homes, _ = board
    food, ghosts, came_from, own, ways = game
    agent, reward, alive, observation = neighbours[own[0], action], _MOVING, True, 0
    if agent < 0:
        agent, reward = own[0], reward + _HITTING_A_WALL
    power = _PILL_STEPS if food[agent] == _PILL else max(0, own[1] - 1)
    own[0], own[1], own[2] = agent, power, own[2] - (food[agent] > 0)
    reward += _EATING * (food[agent] > 0) + _CLEARING * (own[2] == 0)
    food[agent] = 0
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
                at, came_from[ghost], reward = homes[ghost], -1, reward + _EATING_A_GHOST
            else:
                alive = False
        ghosts[ghost] = at
        observation |= sensed[agent, at]
    for index in range(9):
        observation |= (food[square[agent, index]] > 0) << 8
    return observation, reward + _DYING * (not alive), not alive or own[2] == 0


@kernel()
def _play(
    board: _Board,
    game: _Game,
    rng: np.random.Generator,
    first: int,
    steps: np.ndarray,
    offsets: np.ndarray,
) -> int:
    """Play episodes from `first` on while there is room; return how many are done."""
    event, neighbours, own, ways = offsets[first], board.neighbours, game.own, game.ways
    for episode in range(first, len(offsets) - 1):
        limit, is_over = event + _LONGEST_EPISODE, False
        if limit > len(steps):
            return episode
        _begin(board, game, rng)
        while not is_over and event < limit:
            n_ways = 0
            for heading in range(4):
                ways[n_ways] = heading
                n_ways += neighbours[own[0], heading] >= 0
            step, action = steps[event], ways[int(rng.random() * n_ways)]
            step["observation"], step["reward"], is_over = _step(board, game, action, rng)
            step["action"] = action
            event += 1
        offsets[episode + 1] = event
    return len(offsets) - 1
