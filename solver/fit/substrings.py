"""Counts of the commonest substrings of a sample, topped up from the sketch."""

from dataclasses import dataclass

import numpy as np

from spectrail.solver.core.episodes import Episodes
from spectrail.solver.strings.matcher import Matcher
from spectrail.solver.strings.substrings import BREAK, Occurrences

LONGEST = 24  # symbols in a counted substring; each further one costs a pass over the sample
RAREST_SHARE = 32  # under pressure, an n-gram is dropped before its context if this much rarer
COMPLETE = 0.9  # the share of a context's count that the sketch must split by next symbol


@dataclass(frozen=True)
class Ngrams:
    matcher: Matcher
    counts: np.ndarray  # float64 (nodes,): how often the last code followed the prefix
    totals: np.ndarray  # float64 (nodes,): how often anything followed, dropped n-grams included


def count_ngrams(episodes: Episodes, n_symbols: int, most: int, longest: int = LONGEST) -> Ngrams:
    """Every continuation of every repeated context, or of as many common ones as `most` allows."""
    width = n_symbols + 3
    occurrences = Occurrences(_framed(episodes, n_symbols), width)
    nodes, sizes = np.zeros(1, int), occurrences.sizes
    prefix, last, counts = [np.array([-1])], [np.array([0])], [sizes]
    priorities, totals = [np.array([np.inf])], []
    least, numbered = 2.0, 1
    for length in range(longest):
        parents, codes, children = occurrences.split(every_code=length == 0)
        totals.append((nodes, np.bincount(parents, children, len(nodes))))
        priority = np.minimum(sizes[parents], RAREST_SHARE * children.astype(float))
        if length == 0:
            priority[:] = np.inf
        rivals = np.concatenate([*priorities, priority])
        if len(rivals) > most + width:
            least = max(least, np.partition(rivals, -most - width)[-most - width] + 1)
        kept = np.flatnonzero(priority >= least)
        children, codes = children[kept], codes[kept]
        prefix.append(nodes[parents[kept]])
        last.append(codes)
        counts.append(children)
        priorities.append(priority[kept])
        growing = np.flatnonzero((children >= least) & (codes != n_symbols + 1))
        occurrences.keep(kept[growing])
        nodes, sizes = numbered + growing, children[growing]
        numbered += len(codes)
        if not len(nodes):
            break
    total = np.zeros(numbered)
    for nodes, followed in totals:
        total[nodes] = followed
    whole = Matcher.linked(np.concatenate(prefix), np.concatenate(last))
    matcher, old = whole.subset(np.concatenate(priorities) >= least)
    count = np.concatenate(counts).astype(float)
    total[0] -= count[width]  # the start mark is a context, and never an outcome
    count[width] = 0
    return Ngrams(matcher, count[old], total[old])


def topped_up(sample: Ngrams, sketch: Ngrams) -> Ngrams:
    """Use the whole log's counts after each context whose continuations the sketch holds.

    What the sketch leaves unexplained is shared out as in the sample.
    """
    matcher, size = sample.matcher, len(sample.matcher)
    there = sketch.matcher.locate(matcher)
    known = there >= 0
    full = np.where(known, sketch.counts[there], 0)
    totals = np.where(known, sketch.totals[there], 0)
    explained = np.bincount(matcher.prefix[1:], full[1:], size)
    complete = (explained >= COMPLETE * totals) & (totals > sample.totals)
    rest = sample.totals - np.bincount(matcher.prefix[1:], (sample.counts * known)[1:], size)
    scale = np.maximum((totals - explained) / np.maximum(rest, 1), 1)
    counts = np.where(known, np.maximum(full, sample.counts), sample.counts * scale[matcher.prefix])
    counts = np.where(complete[matcher.prefix], counts, sample.counts)
    return Ngrams(matcher, counts, np.where(complete, totals, sample.totals))


def _framed(episodes: Episodes, n_symbols: int) -> np.ndarray:
    """The episodes in one array: start mark, events, end mark, and BREAK where nothing is known."""
    marks = np.full((len(episodes), 3), BREAK, np.int32)
    marks[episodes.started, 0] = n_symbols + 2
    marks[episodes.ended, 1] = n_symbols + 1
    offsets = episodes.offsets
    places = np.stack([offsets[:-1], offsets[1:], offsets[1:]], axis=1)
    return np.insert(episodes.symbols, places.ravel(), marks.ravel())
