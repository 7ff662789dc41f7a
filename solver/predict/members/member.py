"""What the predictor needs from each model that it blends."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from spectrail.solver.core.episodes import Episodes, spread
from spectrail.solver.predict.old.chains import Chain

Trail = np.ndarray | None  # (positions, size), to be filled with the state at each position
Keeper = Callable[[np.ndarray], None] | None  # is given last states, some rows at a time


class Component(Protocol):
    @property
    def size(self) -> int:
        """The length of a state."""

    def start(self, started: bool = True) -> np.ndarray: ...

    def advance(self, state: np.ndarray, code: int) -> np.ndarray: ...

    def distribution(self, state: np.ndarray) -> np.ndarray: ...

    def distributions(self, states: np.ndarray) -> np.ndarray: ...

    def scan(
        self, episodes: Episodes, states: np.ndarray, stride: int = 0, trail: Trail = None
    ) -> np.ndarray:
        """Filter each episode, turning its row of `states` from the first state into the last.

        Row 0 of the result is, for each position, the chance of what happened there. With a
        stride, row 1 is the chance of its whole block of codes and row 2 that of the end.
        """

    def branch(self, states: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The chain's mass after each state's every symbol, weighted by (states, V + 1) weights."""

    def chain(self, allowed: np.ndarray) -> Chain:
        """The linear system that follows the symbols of a (V + 1,) mask."""

    def onward_table(self, values: np.ndarray) -> np.ndarray:
        """Rows of values for the chain's states, made ready for `onward`."""

    def onward(self, states: np.ndarray, table: np.ndarray, chances: np.ndarray) -> np.ndarray:
        """The (rows, states, V + 1) values after each symbol. `chances` are the distributions."""


def first_states(component: Component, episodes: Episodes) -> np.ndarray:
    return np.stack([component.start(False), component.start(True)])[episodes.started.astype(int)]


def scored_positions(episodes: Episodes) -> np.ndarray:
    """A mask of every position but the ends that were not seen."""
    scored = np.ones(len(episodes.symbols) + len(episodes), bool)
    scored[episodes.position_offsets[1:] - 1] = episodes.ended
    return scored


def outcomes_of(episodes: Episodes, n_symbols: int) -> np.ndarray:
    """What happened at each position, taking every episode to have ended."""
    return np.insert(episodes.symbols, episodes.offsets[1:], n_symbols + 1)


def chances_of(component: Component, episodes: Episodes) -> np.ndarray:
    """The probability given to each thing that happened."""
    chances = component.scan(episodes, first_states(component, episodes))[0]
    return chances[scored_positions(episodes)]


class Member(NamedTuple):
    component: Component
    weight: float
    span: slice  # its part of the predictor's state


class Distinct(NamedTuple):
    """A scan in which episodes that are the same appear once."""

    surprisal: np.ndarray  # these two as in a `Scan`
    oddness: np.ndarray
    starts: np.ndarray  # (distinct + 1,): where each one's positions begin
    rows: np.ndarray  # (episodes,): which of them each episode is

    def positions(self) -> np.ndarray:
        """Those of every episode in turn."""
        return spread(self.starts[self.rows], np.diff(self.starts)[self.rows])


class Foreseen(NamedTuple):
    """The next step of some states."""

    chances: np.ndarray  # (states, V + 2)
    members: list[np.ndarray]  # those of each component that votes
    traits: np.ndarray  # float32 (states, features): what else the blend knows of the situation
