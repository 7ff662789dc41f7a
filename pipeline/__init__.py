"""Spectrail learns predictive models from event logs of any size."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spectrail.api import SequenceModel as SequenceModel
    from spectrail.api import TreeModel as TreeModel
    from spectrail.api import export as export
    from spectrail.api import fit as fit
    from spectrail.api import load as load
    from spectrail.data.symbols.alphabet import OTHER as OTHER
    from spectrail.errors import BadFileError as BadFileError
    from spectrail.errors import DamagedError as DamagedError
    from spectrail.errors import InputError as InputError
    from spectrail.errors import SpectrailError as SpectrailError
    from spectrail.models.policy import Policy as Policy
    from spectrail.models.policy import PolicyTracker as PolicyTracker
    from spectrail.models.tracker import Tracker as Tracker
    from spectrail.reports import report as report
    from spectrail.scores.quality import evaluate as evaluate
    from spectrail.scores.write import score as score
    from spectrail.simulation import simulate as simulate
    from spectrail.state.status import open_sketch as open_sketch
    from spectrail.state.status import status as status
    from spectrail.state.status import verify as verify
    from spectrail.state.upkeep import clean as clean
    from spectrail.update.entry import build as build
    from spectrail.update.result import BuildResult as BuildResult
    from spectrail.update.versions import promote as promote
    from spectrail.update.versions import solve as solve
else:
    # Names load on first use, so that `--help` and prediction never pay for Dask.
    _NAMES = {
        "api": ["SequenceModel", "TreeModel", "export", "fit", "load"],
        "data.symbols.alphabet": ["OTHER"],
        "errors": ["BadFileError", "DamagedError", "InputError", "SpectrailError"],
        "models.policy": ["Policy", "PolicyTracker"],
        "models.tracker": ["Tracker"],
        "reports": ["report"],
        "scores.quality": ["evaluate"],
        "scores.write": ["score"],
        "simulation": ["simulate"],
        "state.status": ["open_sketch", "status", "verify"],
        "state.upkeep": ["clean"],
        "update.entry": ["build"],
        "update.result": ["BuildResult"],
        "update.versions": ["promote", "solve"],
    }
    _HOMES = {name: module for module, names in _NAMES.items() for name in names}
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'spectrail' has no attribute {name!r}")
        return getattr(import_module(f"spectrail.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
