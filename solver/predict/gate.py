"""The gate: a network that weighs a blend's experts at each step, from the past alone.

It is the gating network of a mixture of experts (Jacobs et al., 1991). Whatever it says, the blend
is a distribution. Its outputs are, in order: the members that vote; the n-gram counts at each
length of context, if it has them; the recency caches; and a certain end.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from spectrail.jit import Arrays, kernel
from spectrail.solver.core.codes import Codes
from spectrail.solver.core.network import UNAVAILABLE, Choices, Network, forward, softmax_into
from spectrail.solver.core.pasts import WINDOW, Pasts
from spectrail.solver.predict.members import recency
from spectrail.solver.predict.members.member import Query
from spectrail.solver.predict.members.ngrams import NgramModel
from spectrail.solver.predict.members.recency import (
    AGREEING,
    CACHES,
    RUN,
    TOTALS,
    VARIETY,
    add_matches,
    count_matches,
)
from spectrail.solver.predict.members.window import pasts_along

# Stored gates were fitted with these, so they are part of the format.
NAMED = 24  # the commonest symbols, which the gate tells apart when they come last
MINOR = -4.0  # the prior logit of an expert that is seldom the best: about one part in fifty
_EMPTY_CACHE = 0.02  # added to a cache's total weight, so that its logarithm is finite
_COUNT_SCALE = 8  # of a context's `seen_log`, which brings it to the size of the other inputs

_NO_CONTEXTS = np.zeros((0, 0), np.int32), np.zeros(0, np.uint8), np.zeros(0)


class Weighed(NamedTuple):
    """The gate's decision at some positions."""

    shares: np.ndarray  # (outputs, positions)
    scaled: np.ndarray  # (positions, caches): a cache's share for each unit of its weight
    ending: np.ndarray  # (positions,): the shares that go straight to the end
    hits: np.ndarray  # the caches' and the counts' look-ups for the first code that was asked
    counted: np.ndarray
    contexts: np.ndarray


@dataclass(frozen=True, eq=False)
class Gate:
    codes: Codes
    network: Network
    votes: np.ndarray  # the fixed weights of the members that vote, which are its priors
    # By last symbol, how often the end came next. The caches have seen no end, so they give it this
    # rate; otherwise the more the gate trusted them, the longer an episode would run on.
    end_rates: np.ndarray
    counts: NgramModel | None = None  # of the whole log

    @cached_property
    def experts(self) -> dict[str, slice]:
        """The outputs that are not members, by the names that `solve` prints."""
        first, lengths = len(self.votes), self.counts.order if self.counts else 0
        counted = {f"{lengths}-gram counts": slice(first, first + lengths)} if lengths else {}
        return counted | {"recency cache": slice(first + lengths, None)}

    def weigh(self, pasts: Pasts, first_asked: np.ndarray) -> Weighed:
        inputs, evidence, *found = self._look_up(pasts, first_asked)
        known = self._priors, evidence, self._end_rates, *pasts.arrays
        return Weighed(*_weigh(self.network(inputs), *known), *found)

    def add_experts(
        self, weighed: Weighed, pasts: Pasts, query: Query, asked: np.ndarray, named: np.ndarray
    ) -> None:
        """Add what the counts, the caches and the certain end give to a query's chances."""
        other, hits, counted = self.codes.other, weighed.hits, weighed.counted
        by_length = weighed.shares[len(self.votes) : -CACHES - 1]
        for column, width in enumerate(query.widths.tolist()):
            low = query.asked[:, column].copy()
            if column:
                hits = recency.look_up(pasts, other, low, width)[0]
                counted = self.counts.look_up(pasts, low, width)[0] if self.counts else counted
            asked[:, column] += np.einsum("pc,pc->p", hits, weighed.scaled)
            asked[:, column] += weighed.ending * (low == self.codes.end)
            if self.counts:
                asked[:, column] += np.einsum("pl,lp->p", counted, by_length)
        if len(query.named):
            recency.add_mixture(pasts, other, weighed.scaled, weighed.ending, query, named)
            if self.counts:
                self.counts.add_mixture(weighed.contexts, by_length, query, named)

    def decide(self, state: np.ndarray, column: int, query: Query, named: np.ndarray) -> np.ndarray:
        """`weigh` and `add_experts` in one call, since a live step is mostly the cost of its calls.

        It gives the shares of a gate without counts, for one state with its window at `column`.
        """
        return _decide(state, column, query.place, named, *self._for_deciding)

    def choices(self, pasts: Pasts, of_members: np.ndarray) -> Choices:
        """What it is fitted to, given the members' (positions, votes) chances of the outcomes."""
        outcomes = pasts.outcomes
        inputs, evidence, hits, counted, _ = self._look_up(pasts, outcomes)
        totals, is_end = evidence[:, TOTALS : TOTALS + CACHES], outcomes[:, None] == self.codes.end
        last = np.where(pasts.depth > 0, pasts.text[pasts.at - 1], 0)
        ends = self.end_rates.take(last, mode="clip")[:, None]
        cached = hits * (1 - ends) / np.maximum(totals, 1e-300) + ends * is_end
        priors = np.tile(self._priors, (len(pasts), 1))
        priors[:, -CACHES - 1 : -1] += (totals == 0) * np.float32(UNAVAILABLE)
        chances = [of_members, *([counted] if self.counts else []), cached, is_end]
        return Choices(inputs, priors, np.hstack(chances, dtype=np.float32))

    def _look_up(self, pasts: Pasts, low: np.ndarray) -> tuple[np.ndarray, ...]:
        hits, evidence = recency.look_up(pasts, self.codes.other, low)
        counted, (contexts, seen_log, backoff) = hits, _NO_CONTEXTS
        if self.counts:
            counted, contexts = self.counts.look_up(pasts, low)
            seen_log, backoff = self.counts.tables.seen_log, self.counts.tables.backoff
        named = min(NAMED, self.codes.end)
        inputs = _inputs(evidence, *pasts.arrays, named, contexts, seen_log, backoff)
        return inputs, evidence, hits, counted, contexts

    @cached_property
    def _priors(self) -> np.ndarray:
        counted = [*[MINOR] * (self.counts.order - 1), 0.0] if self.counts else []
        end = MINOR - 1 if self.codes.has_end else UNAVAILABLE
        return np.array([*np.log(self.votes), *counted, *[MINOR] * CACHES, end], np.float32)

    @cached_property
    def _end_rates(self) -> np.ndarray:
        return np.array(self.end_rates, float)

    @cached_property
    def _for_deciding(self) -> tuple[Any, ...]:
        tables = recency.WEIGHTS, self.network.for_kernels, self._priors, self._end_rates
        return WINDOW, self.codes.other, self.codes.end, *tables


@kernel()
def _decide(
    state: np.ndarray,
    column: int,
    place: np.ndarray,
    named: np.ndarray,
    size: int,
    other: int,
    end: int,
    fading: np.ndarray,
    layers: Arrays,
    priors: np.ndarray,
    end_rates: np.ndarray,
) -> np.ndarray:
    no_events, zeros = np.zeros(1, np.int32), np.zeros(2, np.int64)
    text, at, depth = pasts_along(no_events, zeros, state, zeros, column, size, end)
    evidence = count_matches(text, at, depth, other, no_events, 1, fading)[1]
    no_counts = np.zeros((0, 0), np.int32), np.zeros(0, np.uint8), np.zeros(0)
    inputs = _inputs(evidence, text, at, depth, min(NAMED, end), *no_counts)
    logits = forward(inputs, layers)
    shares, scaled, ending = _weigh(logits, priors, evidence, end_rates, text, at, depth)
    add_matches(text, at, depth, other, fading, scaled, ending, place, named)
    return shares


@kernel()
def _inputs(
    evidence: np.ndarray,
    text: np.ndarray,
    places: np.ndarray,
    depths: np.ndarray,
    named: int,
    contexts: np.ndarray,
    seen_log: np.ndarray,
    backoff: np.ndarray,
) -> np.ndarray:
    """How much evidence each expert has and how far that agrees, and the last symbol."""
    lengths, last_at = max(contexts.shape[1] - 1, 0), VARIETY + 1
    counts_at = last_at + named
    inputs = np.zeros((len(places), counts_at + (3 * lengths + 1 if lengths else 0)), np.float32)
    for row in range(len(places)):
        for cache in range(CACHES):
            total = evidence[row, TOTALS + cache]
            inputs[row, TOTALS + cache] = math.log(np.float32(total + _EMPTY_CACHE))
            inputs[row, AGREEING + cache] = evidence[row, AGREEING + cache] / max(total, 1e-30)
        for column in (RUN, VARIETY):
            inputs[row, column] = math.log(np.float32(1 + evidence[row, column]))
        last = text[places[row] - 1] if depths[row] else -1
        if 0 <= last < named:
            inputs[row, last_at + last] = 1
        for length in range(lengths):
            context = contexts[row, 1 + length]
            inputs[row, counts_at + length] = seen_log[context] / _COUNT_SCALE
            inputs[row, counts_at + lengths + length] = math.log(np.float32(backoff[context]))
            inputs[row, counts_at + 2 * lengths + length] = context > 0
        if lengths:  # codes go by frequency, so this says how rare the last symbol is
            inputs[row, -1] = math.log(np.float32(1 + max(last, 0)))
    return inputs


@kernel()
def _weigh(
    logits: np.ndarray,
    priors: np.ndarray,
    evidence: np.ndarray,
    end_rates: np.ndarray,
    text: np.ndarray,
    places: np.ndarray,
    depths: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    count, outputs = logits.shape
    shares, scaled, ending = np.empty((outputs, count)), np.empty((count, CACHES)), np.empty(count)
    own, first_cache = np.empty(outputs), outputs - CACHES - 1
    for row in range(count):
        for output in range(outputs):
            logits[row, output] += priors[output]
        for cache in range(CACHES):
            if evidence[row, TOTALS + cache] == 0:
                logits[row, first_cache + cache] += UNAVAILABLE
        softmax_into(logits[row], own)
        for output in range(outputs):
            shares[output, row] = own[output]
        last = text[places[row] - 1] if depths[row] else 0
        rate, ending[row] = end_rates[min(last, len(end_rates) - 1)], own[-1]
        for cache in range(CACHES):
            share = own[first_cache + cache]
            scaled[row, cache] = share * (1 - rate) / max(evidence[row, TOTALS + cache], 1e-300)
            ending[row] += share * rate
    return shares, scaled, ending
