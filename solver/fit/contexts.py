"""The sketch as the solvers read it: n-gram counts, and the summed future of each context."""

from dataclasses import dataclass

import numpy as np

from spectrail.solver.core.codes import Codes
from spectrail.solver.core.statistic import Sketch
from spectrail.solver.fit.substrings import Ngrams
from spectrail.solver.statistics.contexts.sums import FEATURES, LASTS, POSITIONS, ContextSums
from spectrail.solver.strings.matcher import ROOT, Matcher


@dataclass(frozen=True)
class Contexts:
    codes: Codes
    ngrams: Ngrams  # the basis's contexts, and each of them followed by the end
    futures: np.ndarray  # float64 (nodes, d): summed over `ngrams.totals` positions


def summed(basis: ContextSums, sketch: Sketch) -> np.ndarray:
    """The table with each position under every context that its past ends with, not just one.

    The cuts, if there are any, are its last column.
    """
    table = np.hstack([sketch[name] for name in ("table", "cuts") if name in sketch])
    basis.contexts.sum_to_suffixes(table)
    return table.astype(np.float64)


def read_contexts(basis: ContextSums, sums: np.ndarray) -> Contexts:
    """From what `summed` gives. A position at which an episode was cut off predicts nothing."""
    # Subtracting stretches of long episodes is inexact at their edges, hence the clipping.
    positions = np.maximum(sums[:, POSITIONS], 0)
    lasts, none = np.clip(sums[:, LASTS], 0, positions), np.zeros(len(sums))
    ends, cuts = (lasts, none) if basis.codes.has_end else (none, lasts)
    if basis.running:
        sums, cuts = sums[:, :-1], np.clip(sums[:, -1], 0, positions - lasts)
    ended = _contexts_before_an_end(basis, ends)
    matcher, order = _with_ends(basis, ended)

    def by_node(of_contexts: np.ndarray, of_ends: np.ndarray | None = None) -> np.ndarray:
        if of_ends is None:
            of_ends = np.zeros((len(ended), *of_contexts.shape[1:]))
        return np.concatenate([of_contexts, of_ends])[order]

    counts = by_node(positions, ends[ended])
    counts[[ROOT, matcher.start(True)]] = 0  # no event leads to these
    totals = by_node(positions - cuts)
    futures = by_node(sums[:, FEATURES]) * (totals > 0)[:, None]
    return Contexts(basis.codes, Ngrams(matcher, counts, totals), futures)


def _contexts_before_an_end(basis: ContextSums, ends: np.ndarray) -> np.ndarray:
    """Those after which an episode ended, with all their suffixes and the empty one."""
    has_ended = ends > 0
    for level in reversed(basis.contexts.levels):
        has_ended[basis.contexts.suffix[level][has_ended[level]]] = True
    has_ended[ROOT] = True
    return np.flatnonzero(has_ended)


def _with_ends(basis: ContextSums, ended: np.ndarray) -> tuple[Matcher, np.ndarray]:
    """A matcher of the contexts and of the `ended` ones with an end, and its nodes' order in those.

    The basis spells the start mark with the end's code, since its strings never have both.
    """
    trie, codes = basis.contexts, basis.codes
    prefix = np.append(trie.prefix, ended)
    last = np.where(trie.last == codes.end, codes.start, trie.last)
    last = np.append(last, np.full(len(ended), codes.end))
    order = np.lexsort((last, prefix, np.append(trie.lengths, trie.lengths[ended] + 1)))
    prefix, last = np.argsort(order)[prefix[order]], last[order]
    prefix[ROOT], last[ROOT] = -1, 0
    return Matcher.linked(prefix, last), order
