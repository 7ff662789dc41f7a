"""Moving a quantile's level, so that intervals cover as many real rows as they claim."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from spectrail.records import from_stored, stored_as, to_stored


@stored_as("tails information below above")
@dataclass(frozen=True, eq=False)
class LevelMap:
    """For one numeric column, which level of the model's distribution to read for each level.

    A hidden state covers a patch of rows, so a number that the other cells all but fix is still
    spread over its patch, and its intervals are too wide. With nothing given they are right. So
    the map depends on how much a row tells of the column, and is linear between the knots.
    The median does not move. `estimate/calibrate.py` makes it.
    """

    tails: np.ndarray  # (tails,), rising from 0 to 0.5: the share of rows to leave outside
    information: np.ndarray  # (knots,), rising from 0; see `information_gain`
    below: np.ndarray  # (knots, tails): the model's chance below the number that leaves that share
    above: np.ndarray  # likewise above

    def to_json(self) -> dict[str, Any]:
        return {name: value.tolist() for name, value in to_stored(self).items()}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "LevelMap":
        return from_stored(cls, {name: np.array(value) for name, value in saved.items()})

    def moved(self, level: float, information: np.ndarray) -> np.ndarray:
        """The level to read for each row."""
        side, tail = (self.below, level) if level <= 0.5 else (self.above, 1 - level)
        at_knots = [np.interp(tail, self.tails, chances) for chances in side]
        moved = np.interp(information, self.information, at_knots)
        return moved if level <= 0.5 else 1 - moved


def information_gain(chances: np.ndarray, marginal: np.ndarray) -> np.ndarray:
    """From (cells, rows), each row's Kullback-Leibler divergence from the marginal, in nats."""
    chances = np.maximum(chances, 1e-300)  # a raw spectral estimate may be negative
    return np.maximum((chances * np.log(chances / marginal[:, None])).sum(axis=0), 0)
