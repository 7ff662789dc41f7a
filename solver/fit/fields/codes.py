"""The chance of each field's codes at each node of its tree, from the whole log's counts."""

import numpy as np
from scipy.special import gammaln

from spectrail.solver.core.statistic import Sketch
from spectrail.solver.statistics.fields.counts import FieldCounts
from spectrail.solver.statistics.fields.parents import NONE
from spectrail.solver.statistics.fields.schema import REPEAT, Number

CONCENTRATION = 2.0 ** np.arange(0, 13)  # tried for each split; the greatest all but undoes it
_UNSEEN = 0.5  # events that the codes of a field share before any is counted


def smoothed_chances(statistic: FieldCounts, sketch: Sketch) -> np.ndarray:
    """As `FieldModel.chances`."""
    roots, tables = statistic.forest.roots, []
    for place, counts in enumerate(statistic.tables(sketch)):
        field, is_possible = statistic.schema.fields[place], np.ones(counts.shape[1])
        if isinstance(field, Number) and field.spikes and not field.holds:
            is_possible[REPEAT] = 0
        above = statistic.forest.above[roots[place] : roots[place + 1]]
        above = np.where(above == NONE, NONE, above - roots[place])
        tables.append(_smoothed(np.maximum(counts, 0.0), above, is_possible).ravel())
    return np.concatenate(tables)


def _smoothed(counts: np.ndarray, above: np.ndarray, is_possible: np.ndarray) -> np.ndarray:
    """Each node's counts c, shrunk toward the chances p of the node above: (c + a p) / (n + a).

    The concentration a is averaged over its posterior, given the node's and its siblings' counts.
    """
    levels = [np.zeros(1, np.int64)]
    while len(below := np.flatnonzero(np.isin(above, levels[-1]))):
        levels.append(below)
    for nodes in levels[:0:-1]:
        np.add.at(counts, above[nodes], counts[nodes])
    chances, totals = np.empty_like(counts), counts.sum(axis=1)
    chances[0] = (counts[0] + _UNSEEN * is_possible / is_possible.sum()) / (totals[0] + _UNSEEN)
    for nodes in levels[1:]:
        own, prior, total = counts[nodes], chances[above[nodes]], totals[nodes]
        families = np.unique(above[nodes], return_inverse=True)[1]
        rows, codes = np.nonzero(own)
        evidence = np.empty((families.max() + 1, len(CONCENTRATION)))
        for number, concentration in enumerate(CONCENTRATION):
            pseudo = concentration * prior[rows, codes]
            cells = gammaln(pseudo + own[rows, codes]) - gammaln(pseudo)
            logs = (
                np.bincount(rows, cells, len(nodes))
                + gammaln(concentration)
                - gammaln(concentration + total)
            )
            evidence[:, number] = np.bincount(families, logs)
        posterior = np.exp(evidence - evidence.max(axis=1, keepdims=True))
        posterior = (posterior / posterior.sum(axis=1, keepdims=True))[families]
        kept = (posterior * CONCENTRATION / (total[:, None] + CONCENTRATION)).sum(
            axis=1, keepdims=True
        )
        chances[nodes] = kept * prior + (1 - kept) * own / np.maximum(total, 1)[:, None]
        # Shrinking at every level would leave what was never seen with next to no chance.
        chances[nodes] += is_possible * 0.01 / (totals[0] + 1) / is_possible.sum()
        chances[nodes] /= chances[nodes].sum(axis=1, keepdims=True)
    return chances
