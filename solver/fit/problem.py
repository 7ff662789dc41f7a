"""All that a stage of the solve is given."""

from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from spectrail.solver.core.codes import Codes
from spectrail.solver.core.contracts import Solution, SolveOptions, Sums
from spectrail.solver.core.effort import EFFORTS, Effort
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.holdout import Holdout, Losses
from spectrail.solver.predict.predictor import Predictor
from spectrail.solver.predict.scan import scan
from spectrail.solver.statistics.basis import Basis

Solved = Solution[Predictor, Episodes]


@dataclass(frozen=True)
class Problem:
    basis: Basis
    codes: Codes  # of the model, which has a catalogue's newest items too
    sums: Sums
    sample: Episodes
    holdout: Holdout[Episodes]
    options: SolveOptions
    pool: Executor  # each job runs on one thread, so their number cannot change any rounding
    ranks_items: bool  # it calls for a `Catalogue`, and not for a `Blend`

    @property
    def effort(self) -> Effort:
        return EFFORTS[self.options.effort]

    def random(self) -> np.random.Generator:
        return np.random.default_rng(self.options.seed % 2**64)


def by_episode(nats: np.ndarray, episodes: Episodes) -> Losses:
    """From the nats at each scored position."""
    return Losses.by_owner(nats, episodes.owners[episodes.is_scored])


def losses_on(predictor: Predictor, episodes: Episodes) -> Losses:
    return by_episode(scan(predictor, episodes).surprisal[episodes.is_scored], episodes)
