"""The density of an event's ordinary numbers, given the past and the event's codes.

A linear regression on the window, solved from the whole log, gives the mean and the covariance of
the standard numbers. They are then taken one after another, each given those before it:

    y_j = mean_j + sum over k < j of chain[j, k] e_k + shift_j + e_j,    e_j = scale_j z_j

where z_j follows a mixture of normal distributions with a heavy tail. The shift, the scale and the
mixture are fitted to the sample, for each *situation* of the number. After a past unlike any in the
sample every scale is widened, so a fault that lasts does not come to be expected.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spectrail.records import stored_as
from spectrail.solver.predict.fields.memory import FieldMemory

UNSEEN, STALE, FRESH = SITUATIONS = range(3)  # no usable value yet; not at the last event; at it
# This share of z follows Student's t with 4 degrees of freedom and this scale. So any number has a
# density, and one absurd value costs tens of nats, where a normal tail would cost millions.
TAIL_SHARE, TAIL_SCALE = 0.003, 2.5
_MOST_LOG_SCALE = 4.0  # by which the sample may change a scale
MOST_DOUBT = 4.0  # by which an unfamiliar past may widen the scales
_MOST_SHIFTS = 6  # inputs of a shift beside the indicators
_MOST_SPREADS = 7  # and of a scale


@stored_as("depths weights chain deviations")
@dataclass(frozen=True, eq=False)
class Regressions:
    """One for each *tier* of events: those early in an episode have only part of a window."""

    depths: np.ndarray  # (tiers,), rising from 0: the events that must have come before
    weights: np.ndarray  # (tiers, 1 + indicators + entries of the window, numbers)
    chain: np.ndarray  # (tiers, numbers, numbers), lower triangular with ones on the diagonal
    deviations: np.ndarray  # (tiers, numbers): of each e_j

    def tiers_of(self, steps: np.ndarray) -> np.ndarray:
        return self.depths.searchsorted(steps, "right") - 1

    def means(self, tiers: np.ndarray, indicators: np.ndarray, window: np.ndarray) -> np.ndarray:
        means, count = np.empty((len(tiers), self.weights.shape[2])), 1 + indicators.shape[1]
        counts = np.bincount(tiers)
        for tier in np.argsort(-counts)[: np.count_nonzero(counts)]:
            # The commonest tier takes all the rows, which saves copying them.
            rows = slice(None) if tier == counts.argmax() else tiers == tier
            weights = self.weights[tier]
            means[rows] = weights[0] + indicators[rows] @ weights[1:count]
            means[rows] += window[rows] @ weights[count:]
        return means

    def deviations_at(
        self, tiers: np.ndarray, situations: np.ndarray, ages: np.ndarray
    ) -> np.ndarray:
        """Wider where the last values were null, which the log itself may never have shown.

        With no value yet it is d, that of an episode's first event. With one that is a events old
        it is as for an autoregression of weight r, which explains as much as the tier does:

            d sqrt(1 + r^2 - 2 r^(a + 2))
        """
        deviations = self.deviations[tiers]
        lacking = np.nonzero(situations != FRESH)
        own, first = deviations[lacking], self.deviations[0, lacking[1]]
        r = np.sqrt(np.maximum(1 - (own / first) ** 2, 0))
        held = np.maximum(1 + r**2 - 2 * r ** (ages[lacking] + 2), 0)
        growth = np.where(situations[lacking] == UNSEEN, 1, held)
        deviations[lacking] = np.maximum(first * np.sqrt(growth), own)
        return deviations


@stored_as("cuts factors")
@dataclass(frozen=True, eq=False)
class Leanings:
    """How the level that the past leads one to expect of a number changes the chances of its codes.

    The codes' parents go back only a few events, and cannot know that a reading is 0 every night.
    The regression does. So P(code) ∝ P(code | parents) factor(band of the expected level, code).
    """

    cuts: np.ndarray  # (numbers, bands - 1): between the bands of standard numbers
    factors: np.ndarray  # (numbers, bands, codes); all ones for a number that has no leaning

    @cached_property
    def numbers(self) -> list[int]:
        """Those that have one."""
        return np.flatnonzero((self.factors != 1).any(axis=(1, 2))).tolist()

    def applied(self, number: int, expected: np.ndarray, chances: np.ndarray) -> np.ndarray:
        """To (events, codes) chances, given the (events, numbers) expected levels."""
        bands = self.cuts[number].searchsorted(expected[:, number])
        chances = chances * self.factors[number, bands, : chances.shape[1]]
        return chances / chances.sum(axis=1, keepdims=True)


@stored_as("gauge familiar shifts spreads mixtures extremes")
@dataclass(frozen=True, eq=False)
class Shapes:
    """All but the first two are (numbers, situations, ...)."""

    gap_scale: (
        np.ndarray
    )  # a gap g is seen as (log(g + gap_scale[0]) - gap_scale[1]) / gap_scale[2]
    familiar: np.ndarray  # (3, numbers): the least and greatest `Chain.levels`, and a weight
    shifts: np.ndarray  # weights of `Chain.shift_inputs`
    spreads: np.ndarray  # weights of `Chain.spread_inputs`, for the log of the scale
    mixtures: np.ndarray  # (3, components): shares, means and deviations of z
    extremes: np.ndarray  # the size of z that the sample hardly passes

    @classmethod
    def plain(
        cls, numbers: int, indicators: int, components: int, gap_scale: np.ndarray
    ) -> "Shapes":
        """No shift, the regression's own scale, and a normal distribution with a wider shoulder."""
        shape = numbers, len(SITUATIONS)
        mixtures = np.zeros((*shape, 3, components))
        mixtures[..., 0, :2], mixtures[..., 2, :], mixtures[..., 2, 1] = (0.9, 0.1), 1, 2
        shifts = np.zeros((*shape, _MOST_SHIFTS + indicators))
        spreads = np.zeros((*shape, _MOST_SPREADS + indicators))
        return cls(
            gap_scale, np.zeros((3, numbers)), shifts, spreads, mixtures, np.full(shape, 5.0)
        )

    def log_density(self, number: int, situations: np.ndarray, z: np.ndarray) -> np.ndarray:
        density = np.zeros(len(z))
        for situation in np.flatnonzero(np.bincount(situations)):
            rows = situations == situation
            density[rows] = mixture_density(
                self.mixtures[number, situation], z[rows].clip(-1e3, 1e3)
            )
        log_tail = math.log(TAIL_SHARE * 3 / 8 / TAIL_SCALE)
        log_tail -= 5 * np.log(np.hypot(1, z / (2 * TAIL_SCALE)))
        with np.errstate(divide="ignore"):
            return np.logaddexp(np.log((1 - TAIL_SHARE) * density), log_tail)

    @cached_property
    def peaks(self) -> np.ndarray:
        """The greatest log density of z, near enough."""
        mixtures = self.mixtures.reshape(-1, *self.mixtures.shape[2:])
        tops = [mixture_density(each, each[1]).max() for each in mixtures]
        return np.log(tops).reshape(self.extremes.shape)

    def draw(self, number: int, situations: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """z for each row. Draws come in opposite pairs, which steadies the mean of many."""
        shares, means, deviations = self.mixtures[number, situations].transpose(1, 0, 2)
        count, pairs = len(situations), (len(situations) + 1) // 2
        uniform = np.repeat(random.random(pairs), 2)[:count]
        signs = np.resize([1.0, -1.0], count)
        normal = np.repeat(random.standard_normal(pairs), 2)[:count] * signs
        heavy = np.repeat(random.standard_t(4, pairs), 2)[:count] * signs * TAIL_SCALE
        passed = (1 - TAIL_SHARE) * shares.cumsum(axis=1)
        picked = np.arange(count), (passed[:, :-1] <= uniform[:, None]).sum(axis=1)
        return np.where(uniform < passed[:, -1], means[picked] + deviations[picked] * normal, heavy)


def mixture_density(mixture: np.ndarray, z: np.ndarray) -> np.ndarray:
    density = np.zeros(len(z))
    for share, mean, deviation in mixture.T[mixture[0] > 0]:
        squares = np.minimum(((z - mean) / deviation) ** 2, 1_000)  # denormal numbers are slow
        density += share / (deviation * math.sqrt(2 * math.pi)) * np.exp(-squares / 2)
    return density


class Chain:
    """The numbers of many events, one number at a time: `expect` each, and then `observe` it."""

    def __init__(
        self,
        memory: FieldMemory,
        regressions: Regressions,
        shapes: Shapes,
        before: np.ndarray,
        codes: np.ndarray,
        times: np.ndarray,
    ) -> None:
        """`before` is the memory before each event, and `codes` and `times` are the event's."""
        part, self._shapes, self._regressions = memory.part, shapes, regressions
        self._tiers = regressions.tiers_of(before[:, memory.slots.steps])
        self._indicators = memory.indicators(codes)
        self.means = regressions.means(self._tiers, self._indicators, part(before, "window"))
        usual = memory.constants.usual
        self.levels = self.means - usual[0] - self._indicators @ usual[1:]  # what the past adds
        self._last, self._ages = part(before, "last"), part(before, "age")
        situations = np.where(self._ages > 0, STALE, FRESH)
        self.situations = np.where(part(before, "seen") > 0, situations, UNSEEN)
        self.deviations = regressions.deviations_at(self._tiers, self.situations, self._ages)
        self._unrest = np.log(part(before, "change") / memory.constants.changes + 0.1)
        self._mean_unrest = self._unrest.mean(axis=1)
        floor, centre, spread = shapes.gap_scale
        gaps = np.maximum(times - before[:, memory.slots.now], 0)
        self._gaps = np.nan_to_num((np.log(gaps + floor) - centre) / spread).clip(-4, 4)
        self.errors, self.scales = np.zeros_like(self.means), self.deviations.copy()
        self._unknown = np.zeros_like(self.means)  # the variance of each e_k that was not observed

    def linear(self, number: int) -> np.ndarray:
        """The mean before its shift."""
        return self.means[:, number] + self._chained(number, self.errors, 1)

    def shift_inputs(self, number: int) -> list[np.ndarray]:
        """The regression was fitted to nulls filled in and to repeats, which a shift makes good."""
        mean, last, gaps = self.means[:, number], self._last[:, number], self._gaps
        chained = self._chained(number, self.errors, 1)
        return [
            np.ones(len(mean)),
            mean,
            last - mean,
            chained,
            gaps,
            gaps * mean,
            *self._indicators.T,
        ]

    def spread_inputs(self, number: int) -> list[np.ndarray]:
        unknown = self._chained(number, self._unknown, 2) / self.deviations[:, number] ** 2
        return [
            np.ones(len(unknown)),
            self._unrest[:, number],
            self._mean_unrest,
            self.means[:, number].clip(-4, 4),
            self._gaps,
            np.log1p(self._ages[:, number]),
            np.log1p(unknown) / 2,
            *self._indicators.T,
        ]

    def location(self, number: int) -> np.ndarray:
        weights = self._shapes.shifts[number]
        shift = self._weighted(number, weights, self.shift_inputs(number)) if weights.any() else 0
        return self.linear(number) + shift

    def expect(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """The location and the scale."""
        logs = self._weighted(number, self._shapes.spreads[number], self.spread_inputs(number))
        logs = logs.clip(-_MOST_LOG_SCALE, _MOST_LOG_SCALE)
        self.scales[:, number] = self.deviations[:, number] * np.exp(logs) * self._doubt
        return self.location(number), self.scales[:, number]

    def observe(self, number: int, errors: np.ndarray) -> None:
        """Each e_j, or NaN where the number tells nothing of the later ones."""
        is_unknown = np.isnan(errors)
        self.errors[:, number] = np.where(is_unknown, 0, errors)
        self._unknown[:, number] = is_unknown * self.deviations[:, number] ** 2

    def blame(self) -> np.ndarray:
        """How many deviations each number is from what all the event's others would suggest.

        An error in one number shows in the later ones of the chain as well, but most in its own.
        With r the errors of the means and P their precision matrix, it is |P r|_j / sqrt(P_jj).
        """
        blame, weights = np.empty_like(self.errors), 1 / self.scales**2
        for tier in np.flatnonzero(np.bincount(self._tiers)):
            rows, inverse = self._tiers == tier, np.linalg.inv(self._regressions.chain[tier])
            pulls = (self.errors[rows] * weights[rows]) @ inverse
            blame[rows] = np.abs(pulls) / np.sqrt(weights[rows] @ inverse**2)
        return blame

    @cached_property
    def unfamiliarity(self) -> np.ndarray:
        """weight * excess^2, by the excess of each level over those that the sample had."""
        low, high, weights = self._shapes.familiar
        return weights * (self.levels - self.levels.clip(low, high)) ** 2

    @cached_property
    def _doubt(self) -> np.ndarray:
        """The regressions were never checked at such levels, and say less of what comes next."""
        return np.minimum(np.sqrt(1 + self.unfamiliarity.sum(axis=1)), MOST_DOUBT)

    def _chained(self, number: int, values: np.ndarray, power: int) -> np.ndarray:
        weights = self._regressions.chain[:, number, :number] ** power
        return (values[:, :number] @ weights.T)[np.arange(len(values)), self._tiers]

    def _weighted(self, number: int, weights: np.ndarray, inputs: list[np.ndarray]) -> np.ndarray:
        return (weights @ np.array(inputs))[self.situations[:, number], np.arange(len(self._tiers))]
