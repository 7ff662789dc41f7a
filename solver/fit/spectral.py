"""From the sketch to CPSRs of every rank: one SVD, then regressions on its coordinates.

The method is that of Hamilton, Fard and Pineau, "Modelling Sparse Dynamical Systems with Compressed
Predictive State Representations" (2013), with weights. F has a row for each history h, the summed
features of its futures; F_o has those of h followed by o; and W weighs the histories. With
W F = U S Vᵀ, cut to rank k, a history's state is its mean future in the coordinates V, and

    C_oᵀ = S⁻¹ Uᵀ W F_o V        readout_o = S⁻¹ Uᵀ W n_o        c∞ = the sum of the readouts

where n_o counts how often o followed each history.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.holdout import least_gain, mean_loss
from spectrail.solver.fit.contexts import Contexts
from spectrail.solver.predict.members.cpsr import Cpsr
from spectrail.solver.predict.members.member import chances_of
from spectrail.solver.statistics.contexts.projection import HISTORY_FLOOR, string_weights
from spectrail.solver.strings.matcher import ROOT, Matcher

HISTORIES = 2_000  # rows of F. Three times as many gain nothing on 3 million events of PocMan.
MOST_OPERATORS = 256  # each has k² numbers; the rarer symbols share one outcome
NOISE = 1e-11  # singular values below this share of the first are rounding errors

# An *anchor* is a context's mean state, toward which the filter is pulled. A model keeps so many up
# to ANCHORED_RANK, and beyond it more, as its operators grow. On PocMan at rank 192, keeping every
# context gains 0.08 bits over keeping 4,000.
ANCHORS, ANCHORED_RANK = 4_000, 64
ANCHOR_STRENGTH = 8.0  # positions' worth of the shorter context's mean in each anchor
FEWEST_FOR_ANCHOR = 3  # positions; with fewer, an anchor is nearly that of its suffix
LEAST_MASS = 0.1  # a state's mass should be 1, and with under this it is too noisy to rescale

PULLS = (0.0, 0.03, 0.1, 0.2, 0.4, 0.7, 1.0)  # from none to all; held-out loss chooses
# About a factor of three apart; held-out loss chooses.
FLOORS = (1e-6, 1e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3)
# Tried beyond the effort's own, up to the sketch's dimension, if the CPSR is the whole model.
HIGH_RANKS = (48, 64, 80, 96, 128, 160, 192, 224, 256, 320, 384)
_TINY = 1e-300  # keeps a quotient finite where nothing was counted


class Settings(NamedTuple):
    rank: int
    pull: float  # of the state toward its context's anchor, after each event
    floor: float  # the unigram's share of each prediction


UNTUNED = Settings(4, 0.2, 0.1)  # cautious, for a log so small that nothing is held out


@dataclass(frozen=True)
class Spectrum:
    """The regressions at full rank. Those of a lower rank are their leading blocks."""

    values: np.ndarray  # the singular values, as shares of the first
    matcher: Matcher
    common: np.ndarray  # bool (nodes,): the contexts that a CPSR keeps as anchors
    anchors: np.ndarray  # (nodes, k): each context's mean future
    start: np.ndarray  # (k,)
    c_inf: np.ndarray  # (k,)
    operators: np.ndarray  # (M, k, k)
    codes: np.ndarray  # (M,): the symbols that have them
    readout: np.ndarray  # (M + 2, k): for those symbols, for the rest, and for the end
    unigram: np.ndarray  # (V + 2,)

    def cpsr(self, rank: int, pull: float, floor: float) -> Cpsr:
        matcher, anchors = self._kept
        c_inf, readout = self.c_inf[:rank].copy(), self.readout[:, :rank].copy()
        usual = c_inf / c_inf.dot(c_inf)
        if (mass := self.anchors[ROOT, :rank].dot(c_inf)) > LEAST_MASS:
            usual = self.anchors[ROOT, :rank] / mass

        def normalised(states: np.ndarray) -> np.ndarray:
            masses = (states[..., :rank] @ c_inf)[..., None]
            rescaled = states[..., :rank] / np.maximum(masses, LEAST_MASS)
            return np.where(masses > LEAST_MASS, rescaled, usual)

        anchors, operators = normalised(anchors), self.operators[:, :rank, :rank].copy()
        # Truncation leaves c∞ᵀ C_o a little off the readout of o. The difference is made to lead
        # to the anchor of o alone, which is context o + 1.
        missing = readout[:-2] - c_inf @ operators
        for operator, anchor, row in zip(operators, anchors[1 + self.codes], missing, strict=True):
            operator += np.outer(anchor, row)
        return Cpsr(
            matcher.prefix,
            matcher.last,
            matcher.suffix,
            anchors.astype(np.float32),
            normalised(self.start),
            c_inf,
            operators,
            self.codes,
            readout,
            self.unigram,
            np.array([pull, floor]),
        )

    @cached_property
    def _kept(self) -> tuple[Matcher, np.ndarray]:
        matcher, nodes = self.matcher.subset(self.common)
        return matcher, self.anchors[nodes]


def decompose(contexts: Contexts, most_rank: int, open_ends: bool) -> Spectrum:
    matcher, totals = contexts.ngrams.matcher, contexts.ngrams.totals
    unigram = contexts.ngrams.counts[1 : matcher.width] + 0.5  # Jeffreys' prior
    unigram[-1] *= not open_ends
    unigram /= unigram.sum()
    codes = np.sort(np.argsort(-unigram[:-1], kind="stable")[:MOST_OPERATORS]).astype(np.int32)

    # A constant feature, as large as the others together, makes the mass linear in the state.
    size = np.linalg.norm(contexts.futures[ROOT]) / max(totals[ROOT], _TINY) or 1.0
    futures = np.column_stack([totals, contexts.futures / size])
    histories = _histories(contexts)
    floor = totals[ROOT] * HISTORY_FLOOR + _TINY
    weights = string_weights(matcher.lengths[histories], totals[histories], floor)
    matrix = futures[histories] * weights[:, None]
    if not totals[ROOT]:  # nothing was seen, so any one state will do
        matrix[0, 0] = weights[0] = 1.0
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    values = values[values > NOISE * values[0]]
    rank = min(most_rank, len(values))
    regress = (left[:, :rank] * weights[:, None] / values[:rank]).T  # S⁻¹ Uᵀ W
    futures = futures @ right[:rank].T

    means = _means(matcher, futures, totals, right[:rank, 0], _TINY)
    anchors = _means(matcher, futures, totals, right[:rank, 0], ANCHOR_STRENGTH)
    counts, successors, is_exact = _continuations(contexts, histories, codes, unigram)
    operators = np.empty((len(codes), rank, rank))
    for column in range(len(codes)):
        nodes = successors[:, column]
        states = np.where(is_exact[:, column, None], means[nodes], anchors[nodes])
        operators[column] = (regress @ (states * counts[:, column, None])).T
    readout, start = (regress @ counts).T, matcher.start(True)
    return Spectrum(
        values / values[0],
        matcher,
        _anchored(totals, rank),
        anchors,
        means[start] if totals[start] > ANCHOR_STRENGTH else anchors[start],
        readout.sum(axis=0),
        operators,
        codes,
        readout,
        unigram,
    )


def ranks_up_to(dim: int, ranks: tuple[int, ...]) -> tuple[int, ...]:
    """The ranks to try where the CPSR is the whole model: on from these, as far as the sketch."""
    return (*ranks, *(rank for rank in HIGH_RANKS if max(ranks) < rank <= dim))


def tune_filter(
    spectrum: Spectrum, tuning: Episodes, rank: int | None, ranks: tuple[int, ...]
) -> Settings:
    """The rank, unless it is given, and the pull and floor that held-out episodes prefer.

    They are chosen one at a time. A step costs the square of the rank, so the guards are tuned at
    no more than ANCHORED_RANK, and higher ranks are tried only while they help.
    """
    if not tuning.scored:
        return UNTUNED._replace(rank=rank or UNTUNED.rank)
    tried = [rank] if rank else sorted({min(each, len(spectrum.c_inf)) for each in ranks})
    low = [each for each in tried if each <= ANCHORED_RANK] or tried[:1]

    @cache
    def loss(settings: Settings) -> float:
        price = settings.rank * least_gain(tuning.scored) / 2  # settles near ties for the lower
        return mean_loss(chances_of(spectrum.cpsr(*settings), tuning)) + price

    best = min((Settings(each, pull, 0.01) for each in low for pull in (0.0, 0.2)), key=loss)
    best = min((best._replace(pull=pull) for pull in PULLS), key=loss)
    best = min((best._replace(floor=floor) for floor in FLOORS), key=loss)
    best = min((best._replace(rank=each) for each in low if each >= best.rank), key=loss)
    for lower, higher in zip(tried[len(low) - 1 :], tried[len(low) :], strict=False):
        if best.rank == lower:
            best = min((best, best._replace(rank=higher)), key=loss)
    if best.rank > low[-1]:
        best = min((best._replace(pull=pull) for pull in _near(best.pull, PULLS)), key=loss)
        best = min((best._replace(floor=floor) for floor in _near(best.floor, FLOORS)), key=loss)
    return best


def _near(value: float, ladder: tuple[float, ...]) -> tuple[float, ...]:
    step = ladder.index(value)
    return ladder[max(step - 2, 0) : step + 2]


def _anchored(totals: np.ndarray, rank: int) -> np.ndarray:
    most = int(ANCHORS * max(rank / ANCHORED_RANK, 1) ** 2)
    rarest = np.sort(totals)[-most] if len(totals) > most else 0
    return (totals > rarest) & (totals >= FEWEST_FOR_ANCHOR)


def _histories(contexts: Contexts) -> np.ndarray:
    """The commonest contexts, among those of which the sketch tells half of what came next."""
    ngrams = contexts.ngrams
    parents = ngrams.matcher.prefix[1:]
    explained = np.bincount(parents, ngrams.counts[1:], len(ngrams.counts))
    is_symbol = ngrams.matcher.last[1:] != contexts.codes.end
    goes_on = np.bincount(parents, is_symbol, len(explained)) > 0
    is_usable = goes_on & (explained >= 0.5 * ngrams.totals) & (ngrams.totals > 0)
    is_usable[ROOT] = True
    usable = np.flatnonzero(is_usable)
    return np.sort(usable[np.argsort(-ngrams.totals[usable], kind="stable")[:HISTORIES]])


def _means(
    matcher: Matcher, sums: np.ndarray, totals: np.ndarray, unit: np.ndarray, strength: float
) -> np.ndarray:
    """mean(h) = (sum(h) + strength * mean(h's suffix)) / (n(h) + strength); `unit` with no data."""
    means = np.empty_like(sums)
    means[ROOT] = sums[ROOT] / totals[ROOT] if totals[ROOT] else unit
    for level in matcher.levels[1:]:
        prior = strength * means[matcher.suffix[level]]
        means[level] = (sums[level] + prior) / (totals[level, None] + strength)
    return means


def _continuations(
    contexts: Contexts, histories: np.ndarray, codes: np.ndarray, unigram: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each (history, outcome): its count, the longest context after it, and if that is whole.

    The outcomes are the given codes, then all other symbols as one, and then the end. A count that
    the sketch leaves unexplained is shared among the missing outcomes, as after the suffix.
    """
    ngrams, matcher, end = contexts.ngrams, contexts.ngrams.matcher, contexts.codes.end
    is_wanted = np.zeros(len(matcher), bool)  # the histories, and all their suffixes
    is_wanted[histories] = True
    for level in matcher.levels[:0:-1]:
        is_wanted[matcher.suffix[level][is_wanted[level]]] = True
    nodes, row_of = np.flatnonzero(is_wanted), np.cumsum(is_wanted) - 1

    rest_column, end_column = len(codes), len(codes) + 1
    successors = matcher.find(nodes[:, None], np.concatenate([codes, [0, end]])[None])
    successors[:, rest_column] = -1
    is_known = successors >= 0
    counts = np.where(is_known, ngrams.counts[successors], 0)
    unexplained = np.maximum(ngrams.totals[nodes] - counts.sum(axis=1), 0)
    counts[ROOT, rest_column] = unexplained[ROOT] * (len(codes) < end)
    if not ngrams.totals[ROOT]:
        counts[ROOT] = [*unigram[codes], 1 - unigram[codes].sum() - unigram[-1], unigram[-1]]
    is_missing = ~is_known
    is_missing[:, end_column] = False  # every end is counted

    for level in matcher.levels[1:]:
        rows = row_of[level][is_wanted[level]]
        shorter = row_of[matcher.suffix[nodes[rows]]]
        # A trace of the unigram decides where the suffix has seen none of the missing outcomes.
        shares = (counts[shorter] + 1e-9 * counts[ROOT]) * is_missing[rows]
        shares /= np.maximum(shares.sum(axis=1, keepdims=True), _TINY)
        counts[rows] += unexplained[rows, None] * shares
        successors[rows] = np.where(is_known[rows], successors[rows], successors[shorter])
    rows = row_of[histories]
    return counts[rows], successors[rows], is_known[rows]
