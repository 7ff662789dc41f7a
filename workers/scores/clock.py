"""The latest time in a log, until which `score` takes its episodes to have been silent."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from spectrail.data.values.layout import Layout
from spectrail.solver.core.columns import times_of
from spectrail.solver.core.episodes import Episodes

CLOCK_DRIFT = 86_400.0  # seconds; a time further in the future than this is a wrong clock's


@dataclass(frozen=True)
class Clock:
    latest: float = -math.inf
    earliest: float = math.inf  # at which an episode begins
    at_earliest: int = 0  # episodes
    episodes: int = 0
    latest_of_all: float = -math.inf  # for a log that lies wholly in the future

    @classmethod
    def of(cls, episodes: Episodes, layout: Layout) -> "Clock":
        times = times_of(episodes)
        firsts = times[episodes.offsets[:-1][episodes.started & (episodes.lengths > 0)]]
        earliest = float(np.nanmin(np.append(firsts, math.inf)))
        latest = float(times[is_credible(times, layout)].max(initial=-math.inf))
        of_all = float(np.nanmax(np.append(times, -math.inf)))
        return cls(latest, earliest, int((firsts == earliest).sum()), len(firsts), of_all)

    @classmethod
    def joined(cls, clocks: Iterable["Clock"]) -> "Clock":
        parts = [cls(), *clocks]
        earliest = min(each.earliest for each in parts)
        at_earliest = sum(each.at_earliest for each in parts if each.earliest == earliest)
        latest = max(each.latest for each in parts)
        of_all = max(each.latest_of_all for each in parts)
        return cls(latest, earliest, at_earliest, sum(each.episodes for each in parts), of_all)

    def now(self, layout: Layout) -> float:
        """NaN if most episodes begin at one number, for then each has a clock of its own."""
        is_shared = layout.time_kind == "time" or 2 * self.at_earliest <= self.episodes
        latest = self.latest if math.isfinite(self.latest) else self.latest_of_all
        return latest if is_shared and math.isfinite(latest) else math.nan


def is_credible(times: np.ndarray, layout: Layout) -> np.ndarray:
    return times <= (time.time() + CLOCK_DRIFT if layout.time_kind == "time" else math.inf)
