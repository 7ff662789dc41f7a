"""What a blend needs from each of its members: one compiled filter.

The same kernel serves a live step, a distribution and the scan of a whole log. It is given a
`Walk`, which says which events to follow, and a `Query`, which says which chances to give.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.core.codes import Codes
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.predict.members.chains import Chain

DEEPEST = 24  # first events that two episodes share, at most; longer matches are rare
NO_TRAIL = np.zeros((0, 0))
_NO_EVENTS = np.zeros(0, np.int32)

MOST_DENSE_CELLS = 1 << 25  # 256 MB; larger models give sparse matrices, one at a time

Entries = Callable[[int], tuple[np.ndarray, ...]]  # a symbol's values, with their rows and columns


class Walk(NamedTuple):
    """Episodes to follow. An episode of n events has n + 1 positions."""

    symbols: np.ndarray  # int32 (events,)
    offsets: np.ndarray  # int64 (episodes + 1,)
    states: np.ndarray  # float64 (episodes, size): each goes in as the first, and ends as the last
    trail: np.ndarray  # float64 (positions, size), to be filled with every state; or NO_TRAIL
    # int64 (episodes,): its first positions that repeat those of the episode before, from the same
    # state. They get no row in an `Answer`.
    shared: np.ndarray

    @classmethod
    def along(
        cls,
        episodes: Episodes,
        states: np.ndarray,
        trail: np.ndarray = NO_TRAIL,
        shared: np.ndarray | None = None,
    ) -> "Walk":
        symbols = np.require(episodes.symbols, np.int32, ["C", "W"])
        shared = np.zeros(len(states), np.int64) if shared is None else shared
        return cls(
            symbols, np.require(episodes.offsets, np.int64, ["C", "W"]), states, trail, shared
        )

    @classmethod
    def one_step(cls, states: np.ndarray, symbols: np.ndarray) -> "Walk":
        counting, zeros = _ranges(len(states))
        return cls(symbols, counting, states, NO_TRAIL, zeros)

    @classmethod
    def standing(cls, states: np.ndarray) -> "Walk":
        """With no events, so that each state has just its own position."""
        zeros = _ranges(len(states) + 1)[1]
        return cls(_NO_EVENTS, zeros, states, NO_TRAIL, zeros)


class Query(NamedTuple):
    """The chances that are wanted at each distinct position, which is a *row*."""

    asked: np.ndarray  # int32 (rows, columns): codes that differ from row to row
    widths: np.ndarray  # int32 (columns,): 1, or the stride for the whole block that begins there
    named: np.ndarray  # int32: codes that are the same for every row. Sorted; the last is the end.
    place: np.ndarray  # int32 (V + 3,): each code's place in `named`, or -1

    @classmethod
    def naming(cls, codes: Codes, symbols: np.ndarray) -> "Query":
        """These symbols and the end."""
        named = np.append(np.sort(symbols), codes.end).astype(np.int32)
        place = np.full(codes.start + 1, -1, np.int32)
        place[named] = np.arange(len(named))
        return NOTHING._replace(named=named, place=place)

    def asking(self, columns: list[np.ndarray], widths: list[int]) -> "Query":
        asked = np.ascontiguousarray(np.column_stack(columns), np.int32)
        return self._replace(asked=asked, widths=np.array(widths, np.int32))


NOTHING = Query(np.zeros((0, 0), np.int32), *np.zeros((3, 0), np.int32))  # only moves the states


class Answer(NamedTuple):
    """Where a member puts the chances of a `Query`."""

    asked: np.ndarray  # float64 (rows, columns), to be set
    named: np.ndarray  # float64 (rows, named), to be added to, since the members share it
    weights: np.ndarray  # float64 (rows,): the member's share of what it adds


NO_ANSWER = Answer(NO_TRAIL, NO_TRAIL, np.zeros(0))


class Member(Protocol):
    """A filter over its own columns of the predictor's state."""

    @property
    def n_symbols(self) -> int: ...

    @property
    def size(self) -> int:
        """How many columns."""

    def start(self, started: bool = True) -> np.ndarray:
        """At an episode's start, or else before a stretch whose past is not known."""

    def scan(self, walk: Walk, column: int, query: Query, answer: Answer) -> None:
        """Follow the walk in the columns from `column` on, and answer the query on the way."""

    def in_single_precision(self) -> Self:
        """The same model, quicker if it can be, and right to about six digits."""


@runtime_checkable
class LinearMember(Member, Protocol):
    """A member whose future is linear in a *mass* over its hidden states."""

    def chain(self, allowed: np.ndarray) -> Chain:
        """The system that goes on by the symbols of a (V + 1,) mask, and drops all other mass."""

    def mass(self, state: np.ndarray) -> np.ndarray:
        """For one state, which has only this member's columns."""

    def expected(self, states: np.ndarray, column: int, values: np.ndarray) -> np.ndarray:
        """(states, n): each state's mass times the (hidden states, n) values."""


@runtime_checkable
class VectorMember(Member, Protocol):
    """A member that users can take away, as operators that act on a vector."""

    def vectors(self, states: np.ndarray) -> np.ndarray:
        """For states that have only this member's columns."""

    def parameters(self) -> dict[str, Any]:
        """`c0`, `c_inf`, `c_end`, and in `C` an operator for each of `codes`."""


def outcome_query(episodes: Episodes, codes: Codes, rows: np.ndarray | None = None) -> Query:
    """What happened at each position, or at these; with actions, also its block and the end."""
    outcomes = episodes.at_positions(episodes.symbols, codes.end)
    outcomes = outcomes if rows is None else outcomes[rows]
    if not codes.has_actions:
        return NOTHING.asking([outcomes], [1])
    blocks = np.where(outcomes < codes.end, outcomes - outcomes % codes.stride, 0)
    return NOTHING.asking(
        [outcomes, blocks, np.full_like(outcomes, codes.end)], [1, codes.stride, 1]
    )


def given_actions(chances: np.ndarray, query: Query, codes: Codes) -> np.ndarray:
    """From the answer to `outcome_query`, the chance of each outcome given the action taken.

        P(o | a) = P(a, o) P(no end) / P(a)

    An episode ends before an action is taken, so the action leaves that chance alone.
    """
    if not codes.has_actions:
        return chances[:, 0]
    outcome, block, end = chances[:, :3].T
    return np.where(query.asked[:, 0] == codes.end, outcome, outcome * (1 - end) / block)


def chances_alone(member: Member, episodes: Episodes, codes: Codes) -> np.ndarray:
    """What one member gives to each position's outcome, given its action."""
    query = outcome_query(episodes, codes)
    states = np.stack([member.start(False), member.start(True)])[episodes.started.astype(int)]
    answer = NO_ANSWER._replace(asked=np.empty(query.asked.shape))
    member.scan(Walk.along(episodes, states), 0, query, answer)
    return given_actions(answer.asked, query, codes)


def chances_of(member: Member, episodes: Episodes) -> np.ndarray:
    """The probability that a member gives to each thing that happened, actions included."""
    return chances_alone(member, episodes, Codes(member.n_symbols))[episodes.is_scored]


@kernel(forceinline=True)
def last_symbol_named(named: np.ndarray) -> int:
    """The highest code of `Query.named` but for the end; a sorted list can be left after it."""
    return named[-2] if len(named) > 1 else -1


@lru_cache(maxsize=8)
def _ranges(count: int) -> tuple[np.ndarray, np.ndarray]:
    return np.arange(count + 1), np.zeros(count, np.int64)


class SparseOperators(Sequence[Any]):
    """Each is made when it is asked for, since a catalogue's would not all fit in memory."""

    def __init__(self, entries: Entries, count: int, size: int) -> None:
        self._entries, self._codes, self._size = entries, range(count), size

    def __len__(self) -> int:
        return len(self._codes)

    def __getitem__(self, index: Any) -> Any:
        from scipy.sparse import csr_array

        if isinstance(index, slice):
            return [self[code] for code in self._codes[index]]
        values, rows, columns = self._entries(self._codes[index])
        return csr_array((values, (rows, columns)), (self._size, self._size))


def operators_of(entries: Entries, count: int, size: int) -> Any:
    """One (count, size, size) array if that is small enough, and else a sequence."""
    if count * size**2 > MOST_DENSE_CELLS:
        return SparseOperators(entries, count, size)
    operators = np.zeros((count, size, size))
    for code, operator in enumerate(operators):
        values, rows, columns = entries(code)
        operator[rows, columns] = values
    return operators
