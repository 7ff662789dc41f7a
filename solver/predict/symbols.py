"""What a predictor needs from its model of the symbols alone: a blend, or a catalogue."""

from typing import NamedTuple, Protocol

import numpy as np

from spectrail.solver.core.codes import Codes
from spectrail.solver.core.contracts import Packed
from spectrail.solver.predict.members.markov import Markov
from spectrail.solver.predict.members.member import LinearMember, Query, VectorMember, Walk
from spectrail.solver.predict.members.paper import PaperFilter
from spectrail.solver.predict.members.refined import Refined
from spectrail.solver.predict.members.window import Window
from spectrail.solver.predict.next import Next


class Chances(NamedTuple):
    """The answer to a `Query`."""

    asked: np.ndarray  # (rows, columns)
    named: np.ndarray  # (rows, named)
    # The same as `asked` under each model whose mean surprisal says how odd a step is.
    judges: list[np.ndarray]


class Linear(NamedTuple):
    """A member that is a linear system, and where its columns begin in a state."""

    member: LinearMember
    column: int
    size: int


class SymbolModel(Protocol):
    """It owns the first `size` columns of a state, and takes states that have more."""

    @property
    def codes(self) -> Codes: ...

    @property
    def size(self) -> int: ...

    @property
    def n_options(self) -> int:
        """The chances that `next` holds for one state, by which callers bound their batches."""

    @property
    def ranks_candidates(self) -> bool:
        """Whether a step ranks a few likely symbols, and leaves the many others a common share.

        Listing the likeliest then costs no more than scoring one event, and spelling out every
        symbol's chance costs far more.
        """

    @property
    def has_long_memory(self) -> bool:
        """Whether it knows which symbols came long ago, so that the summary need not count them."""

    @property
    def item_counts(self) -> np.ndarray | None:
        """Each symbol's events in the log, if it is a table of items and has no states to draw."""

    @property
    def window(self) -> Window | None:
        """Its last events, if it keeps them."""

    @property
    def exact(self) -> Linear | None:
        """The model itself, if it is a linear system."""

    @property
    def approximate(self) -> Linear | None:
        """A small linear system that is close to it, if it has one."""

    def start(self, started: bool = True) -> np.ndarray: ...

    def move(self, walk: Walk, shown: bool) -> None:
        """Follow the walk. Without `shown`, what only `vectors` needs may stand still."""

    def scan(self, walk: Walk, query: Query, shown: bool) -> Chances:
        """As `move`, and answer the query on the way."""

    def next(self, states: np.ndarray) -> Next: ...

    def for_nonconformity(self) -> "SymbolModel":
        """A model with the same `Chances.judges`, and without the parts that have no say there."""

    def last_codes(self, states: np.ndarray) -> np.ndarray:
        """The code that each past ends with: a symbol, the start's mark, or -1 if not known."""

    def vectors(self, states: np.ndarray) -> np.ndarray:
        """The states of `shown`, on which its operators act."""

    @property
    def shown(self) -> VectorMember:
        """The CPSR, or without one the refined model."""

    @property
    def best_linear(self) -> Refined | Markov | PaperFilter | None:
        """The member that users take away as the model's operators, if it has one."""

    def pack(self) -> Packed: ...
