"""A new version's state vectors, mapped to the coordinates of the version that is served.

Each solve picks its own directions, and may pick another number of them. The same histories are
put through both models, and least squares gives the map that keeps the vectors' meaning.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from spectrail.errors import DamagedError
from spectrail.solver.core.episodes import Episodes, offsets_of, spread
from spectrail.solver.predict.predictor import Predictor
from spectrail.storage.groups import Ref
from spectrail.workers.fit.stored import StoredVersion
from spectrail.workers.task.job import Job

HISTORIES = 4_000  # many times the numbers in a state, so that the regression is well posed
LONGEST = 40  # events of each, by when a filter has forgotten where it began
LEAST_AGREEMENT = 0.5  # the share of the old vectors' variance that the map must give back


@dataclass(frozen=True)
class Before:
    """The version that is served as a solve begins."""

    version: int
    model: Ref
    trial: Ref
    is_alike: bool  # it reads the log in the same way
    changes: tuple[float, float] | None = None  # as in `WarmStart`, if the solve may continue it


def alignment(
    job: Job,
    coder: Any,
    predictor: Predictor,
    sample: Episodes,
    before: Before,
    served: StoredVersion,
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The figures to report, and the arrays to store."""
    failed: dict[str, Any] = {"states_aligned_to": None, "states_agreement": None}
    if not before.is_alike or not len(sample.symbols):
        return failed, {}
    try:
        (earlier, its_coder), group = served.model, served.group
        earlier_map = group.read("alignment") if "alignment" in group.arrays else None
    except DamagedError:  # solving again is one way to replace a damaged version
        return failed, {}
    histories = _histories(sample)
    old = _vectors(earlier, job.family.measure.translated(histories, coder, its_coder))
    old = old if earlier_map is None else old @ earlier_map
    new = _vectors(predictor, histories)
    sizes = np.linalg.norm(old, axis=1, keepdims=True)
    weights = 1 / np.maximum(sizes, 3 * np.median(sizes) + 1e-300)  # a few states are wild
    old, new, fitted = old * weights, new * weights, len(old) * 3 // 4
    matrix = np.linalg.lstsq(new[:fitted], old[:fitted], rcond=1e-5)[0]
    missed = np.square(new[fitted:] @ matrix - old[fitted:]).sum(axis=1).mean()
    agreement = float(1 - missed / max(old.var(axis=0).sum(), 1e-6 * np.square(old).mean(), 1e-300))
    if not agreement >= LEAST_AGREEMENT:
        return failed, {}
    figures = {"states_aligned_to": before.version, "states_agreement": round(agreement, 4)}
    return figures, {"alignment": matrix}


def _histories(sample: Episodes) -> Episodes:
    """What led up to events drawn at random."""
    stops = np.random.default_rng(0).integers(len(sample.symbols), size=HISTORIES) + 1
    starts = sample.offsets[sample.offsets.searchsorted(stops) - 1]
    lengths = np.minimum(stops - starts, LONGEST)
    symbols = sample.symbols[spread(stops - lengths, lengths)]
    histories = Episodes.whole(symbols, offsets_of(lengths), ended=False)
    histories.started[:] = stops - lengths == starts
    return histories


def _vectors(predictor: Predictor, histories: Episodes) -> np.ndarray:
    return predictor.symbols.vectors(predictor.last_states(histories))
