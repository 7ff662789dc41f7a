"""What the model knows of each item, and how the solve derives it from the pair counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spectrail.jit import kernel
from spectrail.records import stored_as
from spectrail.solver.core.effort import EFFORTS
from spectrail.solver.core.episodes import offsets_of, renumbered, spread
from spectrail.solver.core.statistic import Arrays
from spectrail.solver.statistics import pairs
from spectrail.solver.statistics.item_rows import (
    KIND_WEIGHTS,
    SHARES,
    ItemRows,
    as_bytes,
    keep_best,
    widest_row,
)

STATE_SIZE = 64  # numbers for each item, which fill one cache line
HOP = 24  # of a row's best, followed for two hops
LONGEST_FAR_ROW = 64  # cells; about as many as there are candidates
_UNSEEN = 0.3  # the count of an item that never came
LOG_COUNT, LOG_END_RATE, LOG_REPEAT_RATE = 1, 2, 3  # columns of `Items.features`


@stored_as("near_sizes near_other near_shares far_sizes far_other far_shares states facts")
@dataclass(frozen=True, eq=False)
class Items:
    """Every array has a row for each item, and then one for other."""

    near_sizes: np.ndarray  # int32; these three are the rows of pairs
    near_other: np.ndarray
    near_shares: np.ndarray
    far_sizes: np.ndarray  # and these the rows of items two hops away
    far_other: np.ndarray
    far_shares: np.ndarray
    states: np.ndarray  # int8 (items + 1, STATE_SIZE), each of length 127 or 0
    facts: np.ndarray  # float32 (items + 1, 3): how often it came, came last, and came twice

    @cached_property
    def near(self) -> ItemRows:
        return ItemRows(offsets_of(self.near_sizes), self.near_other, self.near_shares)

    @cached_property
    def far(self) -> ItemRows:
        return ItemRows(offsets_of(self.far_sizes), self.far_other, self.far_shares)

    @cached_property
    def popularity(self) -> np.ndarray:
        """A distribution. Other gets as much as the items that came once, by Good and Turing."""
        seen = self.facts[:, pairs.SEEN].astype(np.float64)
        seen[-1] += (seen[:-1] == 1).sum()
        return (seen + _UNSEEN) / (seen + _UNSEEN).sum()

    @cached_property
    def by_popularity(self) -> np.ndarray:
        return np.argsort(-self.popularity[:-1], kind="stable").astype(np.int32)

    @cached_property
    def features(self) -> np.ndarray:
        """float32 (items + 1, 4): its popularity, and the logs of its count and its two rates.

        Each rate is smoothed toward that of all items, with the weight of three occurrences.
        """
        seen, overall = (
            self.facts[:, :1],
            (self.facts.sum(axis=0) + 1) / (self.facts[:, 0].sum() + 3),
        )
        rates = (self.facts[:, 1:] + 3 * overall[1:]) / (seen + 3)
        return np.column_stack([self.popularity, np.log1p(seen), np.log(rates)]).astype(np.float32)


def items_of(
    shards: Sequence[Arrays], known: int, new_codes: np.ndarray, effort: str, seed: int
) -> Items:
    def joined(name: str, is_code: bool = False) -> np.ndarray:
        array = np.concatenate([shard[name] for shard in shards])
        return renumbered(array, known, new_codes) if is_code else array

    count = known + len(new_codes) + 1
    facts = np.zeros((count, 3), np.float32)
    np.add.at(facts, (joined("fact_item", True), joined("fact")), joined("fact_count"))
    item, sizes = joined("item", True), joined("sizes")
    order = np.argsort(item, kind="stable")
    order = order[item[order] < count - 1]
    cells = spread(offsets_of(sizes)[order], sizes[order])
    near_sizes = np.zeros(count, np.int32)
    near_sizes[item[order]] = sizes[order]
    near = ItemRows(offsets_of(near_sizes), joined("other", True)[cells], joined("shares")[cells])
    del cells
    strengths = sum(w * SHARES[kind] for w, kind in zip(KIND_WEIGHTS, near.shares.T, strict=True))
    far = _two_hops(near, np.asarray(strengths), EFFORTS[effort].kept_pairs // 2)
    states = _states(near, np.asarray(strengths), facts[:, pairs.SEEN], seed)
    return Items(near_sizes, near.other, near.shares, *far, states, facts)


def _two_hops(
    near: ItemRows, strengths: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    wanted = np.where(np.diff(near.offsets) > 0, LONGEST_FAR_ROW, 0)
    width = int(np.clip(widest_row(wanted, most), 2, LONGEST_FAR_ROW))
    sizes = np.zeros(len(wanted), np.int32)
    other, shares = np.empty(width * len(wanted), np.int32), np.empty(width * len(wanted), "f4")
    cells = _hop(near.offsets, near.other, strengths, width, sizes, other, shares)
    return sizes, other[:cells].copy(), as_bytes(shares[:cells, None])


@kernel()
def _hop(
    offsets: np.ndarray,
    near: np.ndarray,
    strengths: np.ndarray,
    width: int,
    sizes: np.ndarray,
    other: np.ndarray,
    shares: np.ndarray,
) -> int:
    slot_of, best = np.full(len(sizes), -1, np.int32), np.empty(width, np.int64)
    items, sums, cells = np.empty(HOP * HOP, np.int32), np.empty(HOP * HOP, np.float32), 0
    for item in range(len(sizes)):
        found = 0
        for first in range(offsets[item], min(offsets[item] + HOP, offsets[item + 1])):
            between = near[first]
            for second in range(
                offsets[between], min(offsets[between] + HOP, offsets[between + 1])
            ):
                reached = near[second]
                if reached != item:
                    if slot_of[reached] < 0:
                        slot_of[reached], items[found], sums[found] = found, reached, 0
                        found += 1
                    sums[slot_of[reached]] += strengths[first] * strengths[second] / 4
        sizes[item] = keep_best(sums, 0, found, best, 0, width)
        for slot in best[: sizes[item]]:
            other[cells], shares[cells] = items[slot], sums[slot]
            cells += 1
        for slot in range(found):
            slot_of[items[slot]] = -1
    return cells


def _states(near: ItemRows, strengths: np.ndarray, seen: np.ndarray, seed: int) -> np.ndarray:
    """Item embeddings by random projection, which relate items that were never paired.

    With A the damped matrix of pairs and R Gaussian, (items, STATE_SIZE), they are the unit rows of
    unit(A²R) + unit(A⁴R), much as in FastRP (Chen and others, 2019).
    """
    from scipy.sparse import csr_array

    root, size = (seen + 1) ** 0.25, STATE_SIZE
    weights = strengths**0.75 * np.repeat(root, np.diff(near.offsets)) / root[near.other]
    step = csr_array((weights, near.other, near.offsets.astype(np.int32)), (len(seen),) * 2)
    pushed = np.random.default_rng(seed % 2**64).standard_normal((len(seen), size), np.float32)
    total = np.zeros_like(pushed)
    for _ in range(2):
        pushed = _unit(step @ (step @ pushed))
        total += pushed
    total = _unit(total)
    total *= 127
    return np.round(total, out=total).astype(np.int8)


def _unit(rows: np.ndarray) -> np.ndarray:
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None] + np.float32(1e-20)
    return rows
