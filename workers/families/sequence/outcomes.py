"""A target's chance after each event, and how it compares with what the episodes went on to do."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from spectrail.solver.core.episodes import Episodes
from spectrail.solver.forecast.forecaster import Forecaster, Question
from spectrail.solver.predict.predictor import Predictor
from spectrail.workers.scores.backtest import Backtest

OPEN_STEPS = 20  # within which a --target is checked, where episodes have no end


@dataclass(frozen=True)
class Target:
    forecaster: Forecaster
    observations: tuple[int, ...]
    within: int | None

    def questions(self) -> list[Question]:
        """Its chance, and then the steps left if episodes end. The first call solves them."""
        chance, has_end = (
            self.forecaster.chance(self.observations, self.within),
            self.forecaster.predictor.codes.has_end,
        )
        return [chance, self.forecaster.steps_left()] if has_end else [chance]

    def after_each_event(self, episodes: Episodes, carry: np.ndarray | None) -> np.ndarray:
        asked = [self.forecaster.chance(self.observations, self.within)]
        along = self.forecaster.predictor.states_along(episodes, carry)
        chances = [self.forecaster.answer(asked, states)[0] for _, states in along]
        return np.delete(np.concatenate([np.zeros(0), *chances]), episodes.position_offsets[:-1])


@dataclass
class Backtester:
    """Takes every event before the target first comes, where the outcome is known.

    With no horizon that is only in episodes that have ended. A running one can show that the target
    came but never that it did not, so counting those that did would overstate the observed rate.

    An episode may go on from one call to the next. Its chances then wait for their outcome: the
    last `within` of them, or with no horizon only their sums under either outcome.
    """

    target: Target
    sums: Backtest = field(default_factory=Backtest)
    _waiting: np.ndarray = field(default_factory=lambda: np.zeros(0))
    _either: tuple[Backtest, Backtest] | None = None  # if it never comes, and if it does
    _has_come: bool = False

    def add(
        self,
        episodes: Episodes,
        carry: np.ndarray | None = None,
        resumes: bool = False,
        goes_on: bool = False,
    ) -> Backtest:
        """The sums so far."""
        stride, within = self.target.forecaster.predictor.codes.stride, self.target.within
        waiting = self._waiting if resumes else np.zeros(0)
        chances = np.append(waiting, self.target.after_each_event(episodes, carry))
        is_target = np.isin(episodes.symbols % stride, self.target.observations)
        offsets = np.append(0, episodes.offsets[1:] + len(waiting))
        met = np.append(np.flatnonzero(is_target) + len(waiting), len(chances))
        firsts = np.minimum(met[met.searchsorted(offsets[:-1])], offsets[1:])
        has_come = firsts < offsets[1:]
        if resumes and self._has_come:
            firsts[0], has_come[0] = 0, True
        if resumes and self._either and episodes.ended[0]:
            self.sums += self._either[int(has_come[0])]
        owners, at = np.repeat(np.arange(len(episodes)), np.diff(offsets)), np.arange(len(chances))
        steps = firsts[owners] - at  # until the target, or until just after the last event
        came = has_come[owners] & (steps <= (within or np.inf))
        is_known = episodes.ended[owners]
        if within:
            is_known = is_known | came | (steps > within)
        self.sums += Backtest.of(chances[kept := (steps > 0) & is_known], came[kept])

        waits = chances[(steps > 0) & ~is_known & (owners == len(episodes) - 1)]
        earlier = self._either if resumes and len(episodes) == 1 else None
        self._has_come, self._waiting, self._either = goes_on and bool(has_come[-1]), waits, None
        if goes_on and within is None:
            never, comes = earlier or (Backtest(), Backtest())
            self._either = never + Backtest.of(waits, False), comes + Backtest.of(waits, True)
            self._waiting = np.zeros(0)
        return self.sums


def backtest_of(predictor: Predictor, code: int, episodes: Episodes) -> Backtest:
    """Of one --target, on sampled episodes."""
    within = None if predictor.codes.has_end else OPEN_STEPS
    return Backtester(Target(Forecaster(predictor), (code,), within)).add(episodes)


def foreseen(
    served: Predictor, code: int, fresh: Episodes, stratum: tuple[Episodes, float] | None
) -> dict[str, Any]:
    """How a night's outcomes were foreseen. A stratum, with its weight, has all that met it."""
    if stratum is None:
        sums = backtest_of(served, code, fresh)
    else:
        others = fresh.take(~fresh.having(fresh.symbols % served.codes.stride == code))
        met = backtest_of(served, code, stratum[0]).times(stratum[1])
        sums = backtest_of(served, code, others) + met
    return {key: value for key, value in sums.figures().items() if key != "calibration"}
