"""Regressions of the numbers on their window, solved from the moments of the whole log.

Each is a ridge regression. How many lags each number uses, and how strongly they are shrunk, is
chosen by generalised cross-validation (Golub, Heath and Wahba, 1979), which needs only the sums:

    GCV = mean squared error / (1 - c * effective weights / windows)^2
"""

from dataclasses import dataclass, replace

import numpy as np

from spectrail.solver.predict.fields.memory import Constants
from spectrail.solver.predict.fields.numbers import Regressions
from spectrail.solver.statistics.fields.moments import ONE, FieldMoments

RECENT = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)  # numbers of recent lags that are tried
# Tried, from next to none to a forecast of the mean; held-out rows choose.
RIDGES = (1e-9, 1e-6, 1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1.0, 10.0, 1e3)
CAUTION = 2.0  # c above. Plain GCV has 1, but neighbouring windows are not independent
LEAST_GAIN = 1e-3  # of the squared error, that a longer window must save
FUTURE, MOST_RANK = 8, 12  # rows that the predictive state is to foresee, and its size at most
_LEAST_SPREAD = 64 / ONE  # so that the sums' rounding is not blown up into a feature
_LEAST_DEVIATION = 2 / ONE  # two steps of the fixed point in which the moments are summed


@dataclass(frozen=True)
class _Fit:
    """Of each number on the window as far as some lag."""

    weights: np.ndarray  # (entries of the window, numbers), on the centred entries
    scores: np.ndarray  # (numbers,): GCV
    freedom: np.ndarray  # (numbers,): effective weights

    def or_better(self, other: "_Fit", margin: float = 0.0) -> "_Fit":
        wins = other.scores < (1 - margin) * self.scores
        pairs = zip(vars(other).values(), vars(self).values(), strict=True)
        return _Fit(*(np.where(wins, new, old) for new, old in pairs))


class Moments:
    """The mean and the covariance of a window's entries, without its leading 1."""

    def __init__(self, statistic: FieldMoments, sums: np.ndarray) -> None:
        self.statistic, self.count = statistic, max(sums[0, 0], 0.0)
        self.numbers, self.width = len(statistic.schema.numbers), statistic.width
        self.mean = sums[0, 1:] / max(self.count, 1)
        self.covariance = sums[1:, 1:] / max(self.count, 1) - np.outer(self.mean, self.mean)
        if self.count < 10:  # too few windows to say anything: the pilot's scale stands
            self.mean, self.covariance = 0 * self.mean, np.eye(len(self.mean))

    def regressions(self, longest: int) -> Regressions:
        """With weights for every lag of the statistic, which are zero beyond the `longest`."""
        lags, runs = self.statistic.lags, self.statistic.runs
        counts = {0, runs[0][-1], *(c for c in RECENT if c in runs[0]), *(run[-1] for run in runs)}
        tiers, best = [], None
        for count in sorted(each for each in counts if lags[each] <= longest):
            fit = self._fit(count)
            fit = fit if best is None else best.or_better(fit, LEAST_GAIN)
            if best is None or (fit.scores != best.scores).any():
                tiers.append((lags[count], *self._tier(fit)))
            best = fit
        return Regressions(*map(np.array, zip(*tiers, strict=True)))

    def constants(self, longest: int) -> Constants:
        """For a memory whose regressions look no further back than this."""
        numbers, lags = np.arange(self.numbers), self.statistic.lags
        lags = lags[(lags > 0) & (lags <= longest)]
        weights, chain, deviations = self._tier(self._fit(0))
        usual = weights[: 1 + self.width - self.numbers]
        spreads = np.maximum(np.linalg.norm(chain * deviations, axis=1), _LEAST_SPREAD)
        variances, lagged = self.covariance.diagonal(), numbers + self.width
        squares = variances[numbers] + variances[lagged] - 2 * self.covariance[numbers, lagged]
        changes = np.sqrt(np.maximum(2 / np.pi * squares, _LEAST_DEVIATION**2))
        recent = int(np.count_nonzero(lags == np.arange(1, len(lags) + 1)))
        projection = self._projection(recent)
        return Constants(self.statistic.indicators, lags, usual, spreads, changes, projection)

    def _fit(self, lags: int) -> _Fit:
        """On the event's own indicators and the rows at so many lags."""
        inputs, targets = np.arange(self.numbers, (lags + 1) * self.width), np.arange(self.numbers)
        variances, count = self.covariance.diagonal()[targets], max(self.count, 1)
        best = _Fit(np.zeros((len(self.mean), self.numbers)), variances + 1e-12, 0 * variances)
        if not len(inputs):
            return best
        among, cross = self.covariance[np.ix_(inputs, inputs)], self.covariance[inputs][:, targets]
        values, vectors = np.linalg.eigh(among)
        # A number's own past and the event's indicators are few, and may be left unshrunk.
        own = [np.flatnonzero((inputs % self.width == n) | (inputs < self.width)) for n in targets]

        def scored(weights: np.ndarray, freedom: np.ndarray) -> _Fit:
            errors = variances - np.einsum("ij,ij->j", weights, 2 * cross - among @ weights)
            room = np.maximum(1 - CAUTION * freedom / count, 1e-9)
            padded = np.zeros_like(best.weights)
            padded[inputs] = weights
            return _Fit(padded, (np.maximum(errors, 0) + 1e-12) / room**2, freedom)

        for ridge in RIDGES:
            inverse = (vectors / (np.maximum(values, 0) + ridge)) @ vectors.T
            weights = inverse @ cross
            freedom = np.full(self.numbers, len(inputs) - ridge * np.trace(inverse))
            best = best.or_better(scored(weights, freedom))
            if ridge == RIDGES[0]:
                continue
            relief = ridge - min(1e-4 * ridge, 1e-6)  # what is left keeps the solve stable
            for number, places in enumerate(own):  # Woodbury's identity takes the ridge off them
                columns = inverse[:, places]
                core = np.linalg.inv(np.eye(len(places)) / relief - columns[places])
                weights[:, number] += columns @ (core @ weights[places, number])
                own_part = columns[places] + columns[places] @ core @ columns[places]
                freedom[number] += relief * np.trace(own_part)
                freedom[number] -= ridge * np.sum(core * (columns.T @ columns))
            best = best.or_better(scored(weights, freedom))
        return best

    def _tier(self, fit: _Fit) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Its weights, chain and deviations."""
        to_errors = np.eye(len(self.mean), self.numbers) - fit.weights
        count = max(self.count, 1)
        # Errors on new events are larger than those on the events that were fitted.
        growth = 1 / np.maximum(1 - (fit.freedom + np.arange(self.numbers) + 1) / count, 0.2)
        covariance = to_errors.T @ self.covariance @ to_errors
        variances = np.maximum(covariance.diagonal(), 0)
        covariance += np.diag(variances * self.numbers / count + _LEAST_DEVIATION**2)
        values, vectors = np.linalg.eigh(covariance)
        lower = np.linalg.cholesky((vectors * np.maximum(values, _LEAST_DEVIATION**2)) @ vectors.T)
        weights = np.vstack([self.mean @ to_errors, fit.weights[self.numbers :]])
        return weights, lower / lower.diagonal(), lower.diagonal() * growth

    def _projection(self, recent: int) -> np.ndarray:
        """The linear predictive state, as the CPSR's: a regression of low rank of future on past.

        With W the ridge regression of the next rows' numbers on the rows before them, and C those
        rows' covariance, the state is the past times W times the top eigenvectors of W' C W.
        """
        rows = len(self.statistic.runs[0])
        ahead = min(FUTURE, rows // 2)
        past = np.arange(ahead * self.width, min(rows, ahead + recent) * self.width)
        future = np.flatnonzero(np.arange(ahead * self.width) % self.width < self.numbers)
        among = self.covariance[np.ix_(past, past)]
        ridge = np.eye(len(past)) * (1e-3 + len(past) / max(self.count, 1))
        weights = np.linalg.solve(among + ridge, self.covariance[np.ix_(past, future)])
        values, vectors = np.linalg.eigh(weights.T @ among @ weights)
        noise = (len(past) ** 0.5 + len(future) ** 0.5) ** 2 / max(self.count, 1)
        kept = np.flatnonzero(values > max(noise, 1e-3))[::-1][:MOST_RANK]
        projection = weights @ vectors[:, kept] / np.sqrt(values[kept])
        return np.vstack([-self.mean[past] @ projection, projection])


def shortened(regressions: Regressions, constants: Constants) -> Regressions:
    """Without the weights of the lags that the memory does not keep, which are zero."""
    indicators, numbers = len(constants.indicators), regressions.weights.shape[2]
    entries = 1 + indicators + len(constants.lags) * (numbers + indicators)
    return replace(regressions, weights=np.ascontiguousarray(regressions.weights[:, :entries]))
