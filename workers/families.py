"""Where each model family keeps the same few things. Modules load on first use."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

from spectrail.solver.family import Packed, Sketch, Solution, SolveOptions


@dataclass(frozen=True)
class Family:
    name: str
    methods: tuple[str, ...]
    noun: str  # what the log holds
    _coder: tuple[str, str]
    _batch: tuple[str, str]

    def unpack_coder(self, saved: dict[str, Any]) -> Any:
        return _find(*self._coder).from_json(saved)

    def unpack_basis(self, packed: Packed) -> Any:
        return _find(f"solver.{self.name}.basis", "unpack_basis")(packed)

    def unpack_predictor(self, packed: Packed) -> Any:
        return _find(f"solver.{self.name}.predictor", "unpack_predictor")(packed)

    def unpack_batch(self, arrays: dict[str, Any]) -> Any:
        return _find(*self._batch)(**arrays)

    def solve(self, basis: Any, sketch: Sketch, sample: Any, options: SolveOptions) -> Solution:
        return _find(f"solver.{self.name}.solve", "solve")(basis, sketch, sample, options)


def _find(module: str, name: str) -> Any:
    return getattr(import_module(f"spectrail.{module}"), name)


FAMILIES = {
    "sequence": Family(
        "sequence",
        ("best", "cpsr", "refined", "markov", "paper"),
        "events",
        ("data.event_coder", "EventCoder"),
        ("solver.sequence.episodes", "Episodes"),
    ),
    "tree": Family(
        "tree",
        ("best", "spectral", "em", "chow-liu", "paper"),
        "rows",
        ("workers.table_coder", "TableCoder"),
        ("solver.tree.rows", "Rows"),
    ),
}
