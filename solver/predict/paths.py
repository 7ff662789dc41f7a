"""The ways that episodes take, counted: what `paths` and a report's funnel are made from.

An episode's *way* is its observations in the order in which each first came, so loops and repeats
count once. Only ways that several episodes share are kept, so that none shows one person's.
"""

from dataclasses import dataclass

import numpy as np

from spectrail.records import stored_as
from spectrail.solver.core.episodes import Episodes, offsets_of

LONGEST_WAY = 16  # steps; hardly any two episodes share a longer one
FEWEST_EPISODES = 3  # that share a way
WAYS_FOR_EACH = 40  # the commonest that end in each observation, and as many that stop there


@stored_as("named parent last passed stopped before")
@dataclass(frozen=True, eq=False)
class Paths:
    """A prefix tree of ways, whose node 0 is the start. Counts are shares of all episodes."""

    named: np.ndarray  # the observations that ways tell apart; all others are one more step
    parent: np.ndarray  # (nodes,)
    last: np.ndarray  # (nodes,): a place in `named`, or after them for any other
    passed: np.ndarray  # (nodes,): the episodes that begin this way
    stopped: np.ndarray  # (nodes,): those that have no further step
    before: np.ndarray  # (named, named): [a, b] had a, and b only later; [a, a] had a at all

    @classmethod
    def counted(cls, episodes: Episodes, weights: np.ndarray, named: np.ndarray) -> "Paths":
        """The episodes' symbols are observations."""
        places = np.full(max(episodes.symbols.max(initial=0), named.max(initial=0)) + 1, len(named))
        places[named] = np.arange(len(named))
        owners = np.repeat(np.arange(len(episodes)), episodes.lengths)
        firsts = np.sort(np.unique(owners * (len(named) + 1) + places[episodes.symbols], True)[1])
        owners, steps, shares = (
            owners[firsts],
            places[episodes.symbols[firsts]],
            weights / weights.sum(),
        )
        offsets = offsets_of(np.bincount(owners, minlength=len(episodes)))
        parent, last, passed, stopped = _pruned(*_tree(steps, offsets, shares, len(named) + 1))
        before = _before(steps, owners, offsets, shares, len(named) + 1)[:-1, :-1]
        return cls(named, parent, last, passed, stopped, before)

    def way(self, node: int) -> list[int]:
        return [*self.way(self.parent[node]), int(self.last[node])] if node else []


def _tree(
    steps: np.ndarray, offsets: np.ndarray, shares: np.ndarray, width: int
) -> list[np.ndarray]:
    """Each node's parent, last step, and shares that pass and stop, a level at a time."""
    lengths, root = np.diff(offsets), np.zeros(1, np.int64)
    going, nodes, count = np.arange(len(lengths)), np.zeros(len(lengths), np.int64), 1
    levels: list[tuple[np.ndarray, ...]] = [
        (root, root, np.ones(1), shares[lengths == 0].sum(keepdims=True))
    ]
    for depth in range(LONGEST_WAY):
        going, nodes = (each[lengths[going] > depth] for each in (going, nodes))
        keys = nodes * width + steps[offsets[going] + depth]
        _, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        going, keys = (each[sizes[groups] >= FEWEST_EPISODES] for each in (going, keys))
        distinct, groups = np.unique(keys, return_inverse=True)
        stops = lengths[going] == depth + 1
        stops &= np.bincount(groups, stops)[groups] >= FEWEST_EPISODES
        sums = (np.bincount(groups, shares[going] * each) for each in (True, stops))
        levels.append((*np.divmod(distinct, width), *sums))
        nodes, count = count + groups, count + len(distinct)
    return [np.concatenate(column) for column in zip(*levels, strict=True)]


def _pruned(*columns: np.ndarray) -> list[np.ndarray]:
    """With the commonest ways to each observation and out of it, and those that they begin with."""
    parent, last, passed, stopped = columns
    is_kept = np.arange(len(parent)) == 0
    for shares in (passed, stopped):
        order = np.lexsort((-shares, last))
        is_kept[order] |= (
            np.arange(len(order)) - last[order].searchsorted(last[order]) < WAYS_FOR_EACH
        )
    for _ in range(LONGEST_WAY):
        is_kept[parent[is_kept]] = True
    numbers = is_kept.cumsum() - 1
    return [numbers[parent][is_kept], *(each[is_kept] for each in (last, passed, stopped))]


def _before(
    steps: np.ndarray, owners: np.ndarray, offsets: np.ndarray, shares: np.ndarray, width: int
) -> np.ndarray:
    """Each step is paired with itself, and then with those one further on, two, and so on."""
    total, at = np.zeros(width * width), np.arange(len(steps))
    for lag in range(width):
        at = at[at + lag < offsets[owners[at] + 1]]
        total += np.bincount(steps[at] * width + steps[at + lag], shares[owners[at]], width * width)
    return total.reshape(width, width)
