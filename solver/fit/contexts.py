"""The sketch as the solvers read it: n-gram counts, and the mean future of each context."""

from dataclasses import dataclass

import numpy as np

from spectrail.solver.core.statistic import Sketch
from spectrail.solver.fit.substrings import Ngrams
from spectrail.solver.statistics.contexts.sums import ContextSums
from spectrail.solver.strings.matcher import ROOT, Matcher


@dataclass(frozen=True)
class Contexts:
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
    n_symbols, trie, size = basis.n_symbols, basis.contexts, len(sums)
    # Subtracting stretches of long episodes is inexact at their edges.
    counts = np.maximum(sums[:, 0], 0)
    ends = np.clip(sums[:, 1], 0, counts)
    cuts = ends * basis.open_ends
    if basis.running:
        sums, cuts = sums[:, :-1], np.clip(sums[:, -1], 0, counts - ends)
    ending = np.zeros(size, bool) if basis.open_ends else ends > 0
    for level in reversed(trie.levels):
        ending[trie.suffix[level][ending[level]]] = True
    ending[ROOT] = True
    enders = np.flatnonzero(ending)

    prefix = np.append(trie.prefix, enders)
    last = np.where(trie.last > n_symbols, n_symbols + 2, trie.last)
    last = np.append(last, np.full(len(enders), n_symbols + 1))
    order = np.lexsort((last, prefix, np.append(trie.lengths, trie.lengths[enders] + 1)))
    prefix, last = np.argsort(order)[prefix[order]], last[order]
    prefix[ROOT], last[ROOT] = -1, 0
    matcher = Matcher.linked(prefix, last)

    def arranged(of_contexts: np.ndarray, of_ends: np.ndarray) -> np.ndarray:
        return np.concatenate([of_contexts, of_ends])[order]

    arrivals = arranged(counts, ends[enders] * (not basis.open_ends))
    arrivals[[ROOT, matcher.start(True)]] = 0
    totals = arranged(counts - cuts, np.zeros(len(enders)))
    futures = arranged(sums[:, 2:], np.zeros((len(enders), sums.shape[1] - 2)))
    return Contexts(Ngrams(matcher, arrivals, totals), futures * (totals > 0)[:, None])
