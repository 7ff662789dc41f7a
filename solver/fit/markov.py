"""Kneser-Ney smoothing with discounts, and the counts that they apply to, tuned on held-out data.

An n-gram seen c times gives up `flat + growth * ln c` of its count to the next shorter context,
and each context adds `strength` pseudo-counts of that shorter context's prediction. With d
that discount and h' the shorter context, this is interpolated Kneser-Ney (Chen and Goodman, 1999):

    P(o | h) = (c(h o) - d(h o) + (strength + Σ d(h ·)) P(o | h')) / (c(h) + strength)
"""

from dataclasses import dataclass

import numpy as np

from spectrail.solver.core.codes import Codes
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.fit.substrings import Ngrams, count_ngrams
from spectrail.solver.predict.members.markov import Markov
from spectrail.solver.strings.matcher import ROOT, Matcher, contexts_of

BIGRAMS = 200_000  # in the baseline: every pair of 450 symbols
DEPTHS = 10  # longer contexts are too rare to tune apart, and share the last row of settings
# Logit flat, logit growth and log strength: the usual discount of about 0.75.
USUAL = np.array([1.0, 0.0, 0.0])
POWERS = (0.0, 0.3, 0.6, 1.0)  # tried in turn, for as long as the loss falls
TRUST = 0.15  # nats of penalty for each squared unit away from the usual, against tiny tuning sets


@dataclass(frozen=True)
class Smoothing:
    power: float  # an n-gram counts c ** power toward its suffix: 0 is Kneser-Ney, 1 raw counts
    settings: np.ndarray  # (DEPTHS, 3), by the context's length, in the units of USUAL


class _Tables:
    """What every smoothing with one power has in common."""

    def __init__(self, ngrams: Ngrams, power: float, open_ends: bool) -> None:
        matcher, size = ngrams.matcher, len(ngrams.matcher)
        raw = ngrams.counts
        own = np.maximum(raw - np.bincount(matcher.suffix[1:], raw[1:], size), 0)
        self.counts = own.copy()
        for level in matcher.levels[:1:-1]:
            passed = np.bincount(
                matcher.suffix[level], self.counts[level] ** power * (raw[level] > 0)
            )
            self.counts[: len(passed)] += passed
        self.counts[ROOT] = 0
        self.seen = (self.counts > 0).astype(float)
        self.logs = np.log(np.maximum(self.counts, 1))

        def by_context(values: np.ndarray) -> np.ndarray:
            return np.bincount(matcher.prefix[1:], values[1:], size)

        dropped = np.maximum(ngrams.totals - by_context(raw), 0)
        self.kinds, self.log_sums = by_context(self.seen), by_context(self.logs)
        self.kept = by_context(self.counts)
        # Dropped n-grams all go to the backoff, in the same proportion after any change of counts.
        self.dropped = dropped * self.kept / np.maximum(by_context(raw), 1)
        self.base = np.zeros(matcher.width)
        outcomes = matcher.width - 1 - open_ends
        self.base[:outcomes] = 1 / outcomes


def smooth(ngrams: Ngrams, smoothing: Smoothing, open_ends: bool) -> Markov:
    matcher, tables = ngrams.matcher, _Tables(ngrams, smoothing.power, open_ends)
    flat, growth, strength = _natural(smoothing.settings)[np.minimum(matcher.lengths, DEPTHS - 1)].T
    totals = tables.kept + tables.dropped + strength
    backoff = (strength + tables.dropped + flat * tables.kinds + growth * tables.log_sums) / totals
    context = matcher.prefix
    share = tables.counts - flat[context] * tables.seen - growth[context] * tables.logs
    share /= totals[context]
    share[matcher.levels[1]] += backoff[ROOT] * tables.base
    backoff[ROOT] = 0
    weights = (share.astype(np.float32), backoff.astype(np.float32))
    return Markov(matcher.prefix, matcher.last, matcher.suffix, *weights)


def bigram(sample: Episodes, codes: Codes, most: int = BIGRAMS) -> Markov:
    """The baseline that every model is shown beside."""
    ngrams = count_ngrams(sample, codes.n_symbols, most, longest=2)
    return smooth(ngrams, Smoothing(0.0, np.tile(USUAL, (DEPTHS, 1))), not codes.has_end)


def tune_smoothing(ngrams: Ngrams, tuning: Episodes, open_ends: bool, steps: int) -> Smoothing:
    from scipy.optimize import minimize

    usual = np.tile(USUAL, (DEPTHS, 1))
    if not tuning.scored:
        return Smoothing(0.0, usual)
    questions = _Questions(ngrams.matcher, tuning)

    def improved(power: float, settings: np.ndarray, steps: int) -> tuple[float, Smoothing]:
        result = minimize(
            questions.loss,
            settings.ravel(),
            args=(questions.look_up(_Tables(ngrams, power, open_ends)),),
            jac=True,
            method="L-BFGS-B",
            bounds=[(-8, 8), (-8, 8), (-8, 14)] * DEPTHS,
            options={"maxiter": steps, "ftol": 1e-6},
        )
        return result.fun, Smoothing(power, result.x.reshape(DEPTHS, 3))

    best = improved(POWERS[0], usual, steps)
    for power in POWERS[1:]:
        rival = improved(power, best[1].settings, steps // 2)
        if rival[0] > best[0]:
            break
        best = rival
    return best[1]


def _natural(settings: np.ndarray) -> np.ndarray:
    return np.column_stack([1 / (1 + np.exp(-settings[:, :2])), np.exp(settings[:, 2])])


class _Questions:
    """The distinct (context, outcome) pairs of the tuning set, longest contexts first."""

    def __init__(self, matcher: Matcher, tuning: Episodes) -> None:
        outcomes = tuning.at_positions(tuning.symbols, matcher.width - 2)
        keys = contexts_of(matcher, tuning).astype(np.int64) * matcher.width + outcomes
        keys, repeats = np.unique(keys[tuning.is_scored], return_counts=True)
        nodes, self.codes = np.divmod(keys[::-1], matcher.width)
        self.repeats = repeats[::-1]
        self.pairs: list[tuple[np.ndarray, np.ndarray]] = []  # by length: contexts and n-grams
        for level in matcher.levels[::-1]:
            here = nodes[: np.count_nonzero(nodes >= level.start)].copy()
            if len(here):
                self.pairs.insert(0, (here, matcher.find(here, self.codes[: len(here)])))
                nodes[: len(here)] = matcher.suffix[here]

    def look_up(self, tables: _Tables) -> tuple[np.ndarray, list[tuple[np.ndarray, ...]]]:
        rows = []
        for contexts, ngrams in self.pairs:
            ngrams = np.maximum(ngrams, ROOT)  # whose count is zero
            rows.append(
                (
                    *(values[ngrams] for values in (tables.counts, tables.seen, tables.logs)),
                    *(v[contexts] for v in (tables.kinds, tables.log_sums, tables.dropped)),
                    (tables.kept + tables.dropped)[contexts],
                )
            )
        return tables.base[self.codes], rows

    def loss(
        self, flat_settings: np.ndarray, facts: tuple[np.ndarray, list[tuple[np.ndarray, ...]]]
    ) -> tuple[float, np.ndarray]:
        """The penalised loss for each outcome, and its gradient."""
        settings = flat_settings.reshape(DEPTHS, 3)
        natural = _natural(settings)
        chances, tape = facts[0].copy(), []
        for length, (count, seen, log, kinds, log_sums, dropped, total) in enumerate(facts[1]):
            flat, growth, strength = natural[min(length, DEPTHS - 1)]
            shorter = chances[: len(count)].copy()
            scale = 1 / (total + strength)
            backoff = (strength + dropped + flat * kinds + growth * log_sums) * scale
            longer = (count - flat * seen - growth * log) * scale + backoff * shorter
            chances[: len(count)] = longer
            slopes = (kinds * shorter - seen, log_sums * shorter - log, shorter - longer)
            tape.append((length, scale, backoff, slopes))
        gradient, pull = np.zeros((DEPTHS, 3)), -self.repeats / chances
        for length, scale, backoff, slopes in reversed(tape):
            scaled = pull[: len(scale)] * scale
            gradient[min(length, DEPTHS - 1)] += [scaled.dot(slope) for slope in slopes]
            pull[: len(scale)] *= backoff
        gradient *= natural
        gradient[:, :2] *= 1 - natural[:, :2]
        loss = TRUST * ((settings - USUAL) ** 2).sum() - self.repeats.dot(np.log(chances))
        gradient += 2 * TRUST * (settings - USUAL)
        # Scaled so that the optimiser's first step, of unit length, is a sensible one.
        scale = 1 / np.sqrt(self.repeats.sum())
        return loss * scale, gradient.ravel() * scale
