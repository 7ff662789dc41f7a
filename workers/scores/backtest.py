"""Chances held against what happened, in sums of a fixed size that tasks can add up."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

# Chances are binned by their log odds, to a two-hundredth. For the AUC, those in a bin are tied.
BINS, WIDEST_LOGIT = 8_000, 20.0
CALIBRATION_EDGES = (
    0.001,
    0.01,
    0.03,
    0.1,
    0.2,
    0.3,
    0.5,
    0.7,
    0.9,
)  # finer where outcomes are rare
_LEAST = 1 / (1 + np.exp(WIDEST_LOGIT))


@dataclass
class Backtest:
    """Row 0 is for the moments after which the outcome did not come, and row 1 for the others."""

    counts: np.ndarray = field(default_factory=lambda: np.zeros((2, BINS)))
    chances: np.ndarray = field(default_factory=lambda: np.zeros(BINS))  # their sum
    nats: float = 0.0

    @classmethod
    def of(cls, chances: np.ndarray, came: np.ndarray | bool) -> "Backtest":
        chances, came = chances.clip(_LEAST, 1 - _LEAST), np.broadcast_to(came, chances.shape)
        bins = _bins(chances)
        counts = np.bincount(bins + BINS * came, minlength=2 * BINS).reshape(2, BINS)
        nats = -np.log(np.where(came, chances, 1 - chances)).sum()
        return cls(counts.astype(float), np.bincount(bins, chances, BINS), float(nats))

    def __add__(self, other: "Backtest") -> "Backtest":
        return Backtest(
            self.counts + other.counts, self.chances + other.chances, self.nats + other.nats
        )

    def times(self, weight: float) -> "Backtest":
        return Backtest(weight * self.counts, weight * self.chances, weight * self.nats)

    def figures(self) -> dict[str, Any]:
        """The baseline always says the observed rate, which no constant could better."""
        (misses, hits), (missed, came) = self.counts, self.counts.sum(axis=1).tolist()
        moments, has_both = missed + came, missed * came > 0
        above = self.counts[:, ::-1].cumsum(axis=1)[:, ::-1]  # in each bin or a higher one
        precision = above[1] / np.maximum(above.sum(axis=0), _LEAST)
        shares = np.array([each / moments for each in (missed, came) if each])
        return {
            "events": int(moments),
            "auc": float(misses @ (above[1] - hits / 2) / (missed * came)) if has_both else None,
            "average_precision": float(hits @ precision / came) if came else None,
            "log_loss": self.nats / moments if moments else None,
            "baseline_log_loss": float(0.0 - shares @ np.log(shares)) if moments else None,
            "predicted_rate": float(self.chances.sum() / moments) if moments else None,
            "observed_rate": came / moments if moments else None,
            "calibration": self._calibration(),
        }

    def _calibration(self) -> list[dict[str, float]]:
        firsts = np.append(0, _bins(np.array(CALIBRATION_EDGES)))
        sums = (
            np.add.reduceat(a, firsts)
            for a in (self.counts.sum(axis=0), self.chances, self.counts[1])
        )
        return [
            {
                "events": int(count),
                "predicted": float(said / count),
                "observed": float(came / count),
            }
            for count, said, came in zip(*sums, strict=True)
            if count
        ]


def _bins(chances: np.ndarray) -> np.ndarray:
    places = (np.log(chances / (1 - chances)) / WIDEST_LOGIT + 1) / 2 * BINS
    return np.clip(places.astype(np.int64), 0, BINS - 1)
