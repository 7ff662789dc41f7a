"""The GridWorld of Hamilton, Fard and Pineau (2013), under a uniform policy."""

import numpy as np

from spectrail.data.simulate.machines import Machine

MAZE = (
    ".......#...",
    ".G#........",
    "..#.....###",
    "..#S.......",
    ".......#...",
)
HEADINGS = ((-1, 0), (0, 1), (1, 0), (0, -1))  # north, east, south, west
_SLIPS = ((0, 0.8), (1, 0.1), (-1, 0.1))  # quarter turns away from the move meant


def gridworld() -> Machine:
    """After each move the agent sees a wall bit per heading. Reaching the goal ends the episode."""
    cells = {(y, x): c for y, row in enumerate(MAZE) for x, c in enumerate(row) if c != "#"}
    number = {cell: state for state, cell in enumerate(cells)}
    done = len(cells)
    emit, move = np.zeros((done + 1, 16)), np.zeros((done + 1, done + 1))
    for (y, x), state in number.items():
        reached = [number.get((y + dy, x + dx), state) for dy, dx in HEADINGS]
        emit[state, sum(1 << heading for heading in range(4) if reached[heading] == state)] = 1
        for meant in range(4):
            for turn, chance in _SLIPS:
                move[state, reached[(meant + turn) % 4]] += chance / 4
    marks = list(cells.values())
    stop = np.eye(done + 1)[done]
    move[[marks.index("G"), done]] = stop
    emit[done, 0] = 1
    return Machine(move[marks.index("S")].copy(), stop, emit, move[:, None])
