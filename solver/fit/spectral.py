"""From the sketch to CPSRs of every rank: one SVD, then regressions on its coordinates."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.holdout import least_gain, mean_loss
from spectrail.solver.fit.contexts import Contexts
from spectrail.solver.predict.members.cpsr import Cpsr
from spectrail.solver.predict.members.member import chances_of
from spectrail.solver.strings.matcher import ROOT, Matcher

HISTORIES = 2000
ANCHORS = 4000
DECAY = 0.6  # a history's weight falls by this for each symbol
MOST_OPERATORS = 256
ANCHOR_STRENGTH = 8.0  # positions' worth of the shorter context's mean in each anchor
PULLS = (0.0, 0.03, 0.1, 0.2, 0.4, 0.7, 1.0)
FLOORS = (1e-6, 1e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3)
UNTUNED = (4, 0.2, 0.1)  # rank, pull and floor when nothing is held out
NOISE = 1e-11  # singular values below this share of the first are rounding errors


@dataclass(frozen=True)
class Spectrum:
    """The regressions at full rank. Those of a lower rank are their leading blocks."""

    values: np.ndarray  # (k,)
    matcher: Matcher
    common: np.ndarray  # bool (nodes,): the contexts that a CPSR keeps as anchors
    anchors: np.ndarray  # (nodes, k): each context's mean future
    start: np.ndarray  # (k,)
    c_inf: np.ndarray  # (k,)
    operators: np.ndarray  # (M, k, k)
    codes: np.ndarray  # (M,)
    readout: np.ndarray  # (M + 2, k)
    unigram: np.ndarray  # (V + 2,)

    @cached_property
    def _kept(self) -> tuple[Matcher, np.ndarray]:
        matcher, nodes = self.matcher.subset(self.common)
        return matcher, self.anchors[nodes]

    def cpsr(self, rank: int, pull: float, floor: float) -> Cpsr:
        matcher, anchors = self._kept
        c_inf, readout = self.c_inf[:rank].copy(), self.readout[:, :rank].copy()
        usual = c_inf / c_inf.dot(c_inf)
        if (total := self.anchors[ROOT, :rank].dot(c_inf)) > 0.1:
            usual = self.anchors[ROOT, :rank] / total

        def normalised(states: np.ndarray) -> np.ndarray:
            totals = (states[..., :rank] @ c_inf)[..., None]
            return np.where(totals > 0.1, states[..., :rank] / np.maximum(totals, 0.1), usual)

        anchors, operators = normalised(anchors), self.operators[:, :rank, :rank].copy()
        # Truncation leaves c_inf C_o a little off the regression for P(o). Make them agree.
        missing = readout[:-2] - c_inf @ operators
        operators += anchors[1 + self.codes, :, None] * missing[:, None, :]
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


def decompose(contexts: Contexts, most_rank: int, open_ends: bool) -> Spectrum:
    ngrams = contexts.ngrams
    matcher, totals = ngrams.matcher, ngrams.totals
    unigram = ngrams.counts[1 : matcher.width] + 0.5
    unigram[-1] *= not open_ends
    unigram /= unigram.sum()
    codes = np.sort(np.argsort(-unigram[:-1], kind="stable")[:MOST_OPERATORS]).astype(np.int32)

    # A constant feature makes the normaliser exactly linear in the state.
    size = np.linalg.norm(contexts.futures[ROOT]) / max(totals[ROOT], 1e-300) or 1.0
    futures = np.column_stack([totals, contexts.futures / size])
    histories = _histories(contexts)
    weights = DECAY ** matcher.lengths[histories] / np.sqrt(
        totals[histories] + totals[ROOT] * 1e-4 + 1e-300
    )
    matrix = futures[histories] * weights[:, None]
    if not totals[ROOT]:  # nothing was seen, so any one state will do
        matrix[0, 0] = weights[0] = 1.0
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    values = values[values > NOISE * values[0]]
    rank = min(most_rank, len(values))
    regress = (left[:, :rank] * weights[:, None] / values[:rank]).T
    futures = futures @ right[:rank].T

    means = _means(matcher, futures, totals, right[:rank, 0], 1e-300)
    anchors = _means(matcher, futures, totals, right[:rank, 0], ANCHOR_STRENGTH)
    counts, successors, is_exact = _continuations(contexts, histories, codes, unigram)
    operators = np.empty((len(codes), rank, rank))
    for index in range(len(codes)):
        nodes = successors[:, index]
        after = np.where(is_exact[:, index, None], means[nodes], anchors[nodes])
        operators[index] = (regress @ (after * counts[:, index, None])).T
    readout = (regress @ counts).T
    start = matcher.start(True)
    return Spectrum(
        values / values[0],
        matcher,
        totals > max(np.sort(totals)[-ANCHORS:][0] * (len(totals) > ANCHORS), 2),
        anchors,
        means[start] if totals[start] > ANCHOR_STRENGTH else anchors[start],
        readout.sum(axis=0),
        operators,
        codes,
        readout,
        unigram,
    )


def tune_filter(
    spectrum: Spectrum, tuning: Episodes, rank: int | None, ranks: tuple[int, ...]
) -> tuple[int, float, float]:
    """The rank, unless it is given, and the pull and floor that held-out episodes prefer."""
    if not tuning.scored:
        return rank or UNTUNED[0], *UNTUNED[1:]
    tried = [rank] if rank else sorted({min(each, len(spectrum.c_inf)) for each in ranks})

    @cache
    def loss(settings: tuple[int, float, float]) -> float:
        thrift = settings[0] * least_gain(tuning.scored) / 2
        return mean_loss(chances_of(spectrum.cpsr(*settings), tuning)) + thrift

    best = min(((each, pull, 0.01) for each in tried for pull in (0.0, 0.2)), key=loss)
    best = min(((best[0], pull, best[2]) for pull in PULLS), key=loss)
    best = min(((*best[:2], floor) for floor in FLOORS), key=loss)
    return min(((each, *best[1:]) for each in tried if each >= best[0]), key=loss)


def _histories(contexts: Contexts) -> np.ndarray:
    """The commonest contexts, among those whose continuations the sketch mostly holds."""
    ngrams = contexts.ngrams
    explained = np.bincount(ngrams.matcher.prefix[1:], ngrams.counts[1:], len(ngrams.counts))
    going_on = ngrams.matcher.last != ngrams.matcher.width - 2
    has_more = np.bincount(ngrams.matcher.prefix[1:], going_on[1:], len(explained)) > 0
    usable = has_more & (explained >= 0.5 * ngrams.totals) & (ngrams.totals > 0)
    usable[ROOT] = True
    usable = np.flatnonzero(usable)
    return np.sort(usable[np.argsort(-ngrams.totals[usable], kind="stable")[:HISTORIES]])


def _means(
    matcher: Matcher, sums: np.ndarray, totals: np.ndarray, unit: np.ndarray, strength: float
) -> np.ndarray:
    """Each context's mean, drawn toward that of its suffix."""
    means = np.empty_like(sums)
    means[ROOT] = sums[ROOT] / totals[ROOT] if totals[ROOT] else unit
    for level in matcher.levels[1:]:
        prior = strength * means[matcher.suffix[level]]
        means[level] = (sums[level] + prior) / (totals[level, None] + strength)
    return means


def _continuations(
    contexts: Contexts, histories: np.ndarray, codes: np.ndarray, unigram: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Counts of (history, outcome), the longest context after each symbol, and if it is whole.

    The outcomes are the given codes, every other symbol, and the end. A count that the sketch
    leaves unexplained is shared out among the missing outcomes as after the history's suffix.
    """
    ngrams = contexts.ngrams
    matcher, end = ngrams.matcher, ngrams.matcher.width - 2
    wanted = np.zeros(len(matcher), bool)
    wanted[histories] = True
    for level in matcher.levels[:0:-1]:
        wanted[matcher.suffix[level][wanted[level]]] = True
    nodes, row_of = np.flatnonzero(wanted), np.cumsum(wanted) - 1
    outcomes = np.concatenate([codes, [0, end]])
    successors = matcher.find(nodes[:, None], outcomes[None])
    successors[:, -2] = -1
    known = successors >= 0
    counts = np.where(known, ngrams.counts[successors], 0)
    unexplained = np.maximum(ngrams.totals[nodes] - counts.sum(axis=1), 0)
    counts[ROOT, -2] = unexplained[ROOT] * (len(codes) < end)
    if not ngrams.totals[ROOT]:
        counts[ROOT] = [*unigram[codes], 1 - unigram[codes].sum() - unigram[-1], unigram[-1]]
    missing = ~known
    missing[:, -1] = False  # every end is counted
    for level in matcher.levels[1:]:
        rows = row_of[level][wanted[level]]
        shorter = row_of[matcher.suffix[nodes[rows]]]
        shares = (counts[shorter] + 1e-9 * counts[ROOT]) * missing[rows]
        shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)
        counts[rows] += unexplained[rows, None] * shares
        successors[rows] = np.where(known[rows], successors[rows], successors[shorter])
    rows = row_of[histories]
    return counts[rows], successors[rows], known[rows]
