"""How many of the new episodes the served model flags, and whether that holds a version back."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Any

import numpy as np

from spectrail.solver.core.calibration import Calibration

FALSE_ALARM_RATE = 0.01  # at which a night is flagged; a few hundred episodes can measure it
FEWEST_SAMPLED_ALARMS = 5  # where only a part of a night is scored, fewer may be chance
# With no --max-flagged. On 21 nights of a real shop, the share lay between 0.003 and 0.014, so a
# night must have about twice the highest of those, and as much more than the store's own usual.
LEAST_LIMIT = 0.03
TIMES_USUAL = 2.5  # the margin above the usual share, as just explained
BY_CHANCE = 1e-3  # so that chance alone holds a small night's version back once in three years


@dataclass(frozen=True)
class Night:
    """Files that the served model has not learnt."""

    generations: list[list[int]]  # ranges, on top of which the files were first read
    files: frozenset[str]
    events: int


@dataclass(frozen=True)
class Limit:
    """The share of a night that may be flagged."""

    share: float
    is_given: bool  # by --max-flagged; else it must also be exceeded by more than chance

    @classmethod
    def of(cls, given: float | None, accepted: Sequence[float]) -> "Limit":
        """`accepted` are the shares of recent nights that the served version has learnt."""
        if given is not None:
            return cls(given, is_given=True)
        usual = median_low([FALSE_ALARM_RATE, *accepted])  # one promoted incident is not usual
        return cls(max(LEAST_LIMIT, TIMES_USUAL * usual), is_given=False)


@dataclass(frozen=True)
class Alarms:
    flagged: int
    items: int
    is_whole: bool  # else they are a sample of the night
    held_out: int = 0  # the items that the anomaly scale rests on

    @classmethod
    def of(cls, night: Night, items: Any, evidence_of: Callable, scale: Calibration) -> "Alarms":
        if not len(items):
            return cls(0, 0, False)
        anomaly = scale.anomaly(evidence_of(items))
        flagged = int((anomaly > -math.log10(FALSE_ALARM_RATE)).sum())
        is_whole = len(getattr(items, "symbols", items)) >= night.events
        return cls(flagged, len(items), is_whole, scale.items)

    @property
    def share(self) -> float | None:
        return self.flagged / self.items if self.items else None

    def exceeds(self, limit: Limit) -> bool:
        if (self.share or 0) <= limit.share:
            return False
        if limit.is_given:
            return self.is_whole or self.flagged >= FEWEST_SAMPLED_ALARMS
        return self._chance < BY_CHANCE

    @property
    def _chance(self) -> float:
        """Of so many alarms or more among ordinary items, by the beta-binomial distribution.

        A threshold that a share r of m held-out items exceed has a true rate of Beta(rm + 1,
        (1 - r)m + 1), so a scale that rests on few items needs more alarms to convince.
        """
        from scipy.special import betaln

        above = FALSE_ALARM_RATE * self.held_out + 1
        below = (1 - FALSE_ALARM_RATE) * self.held_out + 1
        flagged = np.arange(self.flagged, self.items + 1)
        calm = self.items - flagged
        ways = -math.log(self.items + 1) - betaln(flagged + 1, calm + 1)
        return float(
            np.exp(ways + betaln(flagged + above, calm + below) - betaln(above, below)).sum()
        )
