"""The CPSR's statistic: for each context, the sum of the features of the futures after it."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from spectrail.records import from_stored, to_stored
from spectrail.solver.core.codes import Codes
from spectrail.solver.core.contracts import Packed
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.statistic import Adder, Sketch
from spectrail.solver.strings.scratch import Allocate, Scratch
from spectrail.solver.strings.trie import Trie

if TYPE_CHECKING:
    from spectrail.solver.strings.automaton import Automaton

POSITIONS, LASTS, FEATURES = 0, 1, slice(2, None)  # the table's columns


@dataclass(frozen=True, eq=False)
class ContextSums:
    """The sketch has a row per context: positions, last positions, and their futures' features.

    A position counts under its longest context only. With open ends no episode has an end mark,
    and the second column counts where episodes were cut off. Where only some are `running`, the
    array `cuts` counts that.
    """

    codes: Codes
    contexts: Trie  # code V + 1 is the start mark; symbol c alone is context c + 1
    tests: Trie  # each held reversed; code V + 1 is the end mark
    features: np.ndarray  # int16 (tests, d), by the longest test that a future begins with
    pools: bool = False  # the log has higher codes too, as a catalogue does, which count as other
    running: bool = False

    name = "contexts"
    columns = frozenset[str]()

    methods = ("best", "cpsr", "refined", "markov")

    @property
    def n_symbols(self) -> int:
        return self.codes.n_symbols

    @property
    def open_ends(self) -> bool:
        return not self.codes.has_end

    @property
    def dim(self) -> int:
        return self.features.shape[1]

    @property
    def radius(self) -> int:
        return self.contexts.depth + self.tests.depth

    def pairs_of(
        self, episodes: Episodes, empty: Allocate = np.empty
    ) -> tuple[np.ndarray, np.ndarray]:
        """The longest context and the longest test at each position."""
        from spectrail.solver.strings.automaton import frame

        text = frame(episodes, self.codes, empty)
        return self._forwards.match(text, empty), self._backwards.match(text, empty)

    def empty_sketch(self) -> Sketch:
        sketch = {"table": np.zeros((len(self.contexts), 2 + self.dim), np.int64)}
        if self.running:
            sketch["cuts"] = np.zeros((len(self.contexts), 1), np.int64)
        return sketch

    def add(self, sketch: Sketch, batch: Episodes, sign: int = 1) -> None:
        adder = self.adder(sketch, sign)
        adder.add(batch)
        adder.flush()

    def adder(self, sketch: Sketch, sign: int) -> Adder[Episodes]:
        if sketch["table"].shape != (len(self.contexts), 2 + self.dim):
            raise ValueError("The sketch was made under another basis")
        return _ContextAdder(self, sketch, sign)

    def pack(self) -> Packed:
        arrays = to_stored(self.contexts, "context_") | to_stored(self.tests, "test_")
        meta = {"n_symbols": self.n_symbols, "pools": self.pools}
        return Packed(meta, arrays | {"features": self.features})

    @classmethod
    def unpack(cls, packed: Packed, codes: Codes) -> "ContextSums":
        return cls(
            replace(codes, n_symbols=packed.meta["n_symbols"]),
            from_stored(Trie, packed.arrays, "context_"),
            from_stored(Trie, packed.arrays, "test_"),
            np.ascontiguousarray(packed.arrays["features"]),
            packed.meta["pools"],
            packed.meta["running"],
        )

    def __reduce__(self) -> tuple[object, ...]:
        """Without the automata, which are large."""
        return type(self), tuple(getattr(self, each.name) for each in fields(self))

    @cached_property
    def panels(self) -> np.ndarray:
        from spectrail.solver.statistics.contexts.panels import as_panels

        return as_panels(self.features)

    @cached_property
    def _forwards(self) -> "Automaton":
        from spectrail.solver.strings.automaton import Automaton

        return Automaton(self.contexts, self.codes, backwards=False)

    @cached_property
    def _backwards(self) -> "Automaton":
        from spectrail.solver.strings.automaton import Automaton

        return Automaton(self.tests, self.codes, backwards=True)


class _ContextAdder:
    """It holds back what it can, so that the table's rows are touched seldom."""

    def __init__(self, basis: ContextSums, sketch: Sketch, sign: int) -> None:
        from spectrail.solver.statistics.contexts.kernel import Bins

        table, self._cuts = sketch["table"], sketch.get("cuts")
        self._basis, self._table, self._sign = basis, table, sign
        self._bins, self._scratch = Bins(table, basis.panels, sign), Scratch()
        self._ends = np.zeros(len(table), np.int64)

    def add(self, batch: Episodes) -> None:
        basis = self._basis
        batch = batch.pooled(basis.n_symbols) if basis.pools else batch
        contexts, tests = basis.pairs_of(batch, self._scratch.reuse())
        self._bins.add(contexts, tests)
        stops = batch.position_offsets[1:] - 1
        last = contexts[stops[batch.ended] if basis.codes.has_end else stops]
        self._ends += np.bincount(last, minlength=len(self._ends))
        if self._cuts is not None:
            np.add.at(self._cuts[:, 0], contexts[stops[~batch.ended]], self._sign)

    def flush(self) -> None:
        self._bins.flush()
        rows = np.flatnonzero(self._ends)
        self._table[rows, LASTS] += self._sign * self._ends[rows]
        self._ends[rows] = 0
