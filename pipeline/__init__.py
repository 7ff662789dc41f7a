"""Spectrail learns predictive models from event logs of any size."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spectrail.building import BuildResult, build
    from spectrail.data.alphabet import OTHER
    from spectrail.errors import BadFileError, DamagedError, InputError, SpectrailError
    from spectrail.evaluating import evaluate
    from spectrail.inspecting import status, verify
    from spectrail.loading import export, load
    from spectrail.reporting import report
    from spectrail.scoring import score
    from spectrail.sequence_model import SequenceModel
    from spectrail.simulating import simulate
    from spectrail.tree_model import TreeModel
    from spectrail.upkeep import clean
    from spectrail.versions import promote, solve

# Names load on first use, so that `--help` and prediction never pay for Dask.
_HOMES = {
    "OTHER": "data.alphabet",
    "BadFileError": "errors",
    "BuildResult": "building",
    "DamagedError": "errors",
    "InputError": "errors",
    "SequenceModel": "sequence_model",
    "SpectrailError": "errors",
    "TreeModel": "tree_model",
    "build": "building",
    "clean": "upkeep",
    "evaluate": "evaluating",
    "export": "loading",
    "load": "loading",
    "promote": "versions",
    "report": "reporting",
    "score": "scoring",
    "simulate": "simulating",
    "solve": "versions",
    "status": "inspecting",
    "verify": "inspecting",
}

__all__ = [
    "OTHER",
    "BadFileError",
    "BuildResult",
    "DamagedError",
    "InputError",
    "SequenceModel",
    "SpectrailError",
    "TreeModel",
    "build",
    "clean",
    "evaluate",
    "export",
    "load",
    "promote",
    "report",
    "score",
    "simulate",
    "solve",
    "status",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'spectrail' has no attribute {name!r}")
    return getattr(import_module(f"spectrail.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
