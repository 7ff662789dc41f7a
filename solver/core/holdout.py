"""Which part of the sample is held out, and the one test of whether a model is better there."""

from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from spectrail.solver.core.episodes import Episodes, offsets_of, spread
from spectrail.solver.core.rows import Rows

Batch = TypeVar("Batch", Episodes, Rows)

HELD_OUT_ONE_IN = 10  # the usual tenth. It is part of the format: trials are judged by it later.
CHECKED_SHARE = 1 / 3  # of the held-out items; the networks that weigh members learn from the rest
MOST_CHECKED = 200_000  # predictions, which measure a loss to a few thousandths of a nat
SHORTEST_STRETCH = 64  # events: enough for a filter to find its state and then be judged
SMALLEST_GAIN = 5e-5  # nats a prediction; less is invisible in any figure that we print
BOOTSTRAPS = 100  # which give a share to 0.05
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # times 2^64; its multiples scatter evenly


@dataclass(frozen=True)
class Holdout(Generic[Batch]):
    """A sample in two parts. An item's part follows its key, so it stays the same across nights."""

    train: Batch  # never empty, unless the sample is
    held_out: Batch  # may be empty for a tiny log
    stretch: int = 0  # the events into which long episodes were cut, if any were

    @classmethod
    def of(cls, sample: Batch) -> "Holdout[Batch]":
        stretch = 0
        if isinstance(sample, Episodes):
            sample, stretch = _in_stretches(sample)
        is_held = cls.holds(sample.keys)
        has_data = sample.lengths > 0 if isinstance(sample, Episodes) else True
        if not (has_data & ~is_held).any():
            is_held[:] = False
        return cls(sample.take(~is_held), sample.take(is_held), stretch)

    @staticmethod
    def holds(keys: np.ndarray) -> np.ndarray:
        return keys % np.uint64(HELD_OUT_ONE_IN) == 0

    @property
    def parts(self) -> tuple[Batch, Batch]:
        return self.train, self.held_out

    @cached_property
    def checked(self) -> Batch:
        """The held-out items that no network is fitted to, so that each can be judged on them."""
        return self.held_out.take(self._is_checked)

    @cached_property
    def unchecked(self) -> Batch:
        """The other held-out items. A gate learns from these, as its members never saw them."""
        return self.held_out.take(~self._is_checked)

    @cached_property
    def _is_checked(self) -> np.ndarray:
        held = self.held_out
        before = held.position_offsets[:-1] if isinstance(held, Episodes) else np.arange(len(held))
        return before < min(int(held.scored * CHECKED_SHARE), MOST_CHECKED)


@dataclass(frozen=True)
class Losses:
    """For each episode or row, its nats and the number of predictions behind them."""

    nats: np.ndarray
    scored: np.ndarray

    @classmethod
    def by_owner(cls, nats: np.ndarray, owners: np.ndarray) -> "Losses":
        """From single predictions, each with the number of its episode."""
        return cls(np.bincount(owners, nats), np.bincount(owners).astype(float))

    @property
    def mean(self) -> float | None:
        return float(self.nats.sum() / self.scored.sum()) if self.scored.any() else None

    @property
    def standard_error(self) -> float:
        """Of the mean. Whole episodes are the independent draws, for their steps are not."""
        residuals = self.nats - (self.mean or 0) * self.scored
        return float(np.sqrt((residuals**2).sum()) / max(self.scored.sum(), 1))

    def __sub__(self, other: "Losses") -> "Losses":
        """The difference on the same items."""
        return Losses(self.nats - other.nats, self.scored)


def is_better(new: Losses, old: Losses, cost: float = 0.0, errors: float = 0.0) -> bool:
    """Whether `new` beats `old` on the same held-out items, by enough to be preferred.

        mean gain > least_gain + cost + errors * standard error of the gain

    `cost` is the nats a prediction that `new` must earn for being slower or larger. `errors` is
    how sure the gain must be: 0 where the choice is harmless, and more where it is not.
    """
    gain = old - new
    if gain.mean is None:
        return False
    return gain.mean > least_gain(gain.scored.sum()) + cost + errors * gain.standard_error


def shares_of_best(nats: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """How likely each candidate is to be the best, where `is_better` would have to pick one.

    `nats` are (predictions, questions, candidates), and the result (questions, candidates). It is
    the share of Bayesian bootstraps over episodes that each wins (Yao et al., 2018). Ties share.
    """
    firsts = np.flatnonzero(np.diff(owners, prepend=-1))
    by_owner = np.add.reduceat(nats, firsts) if len(firsts) else nats
    weights = np.random.default_rng(0).exponential(size=(BOOTSTRAPS, len(firsts)))
    totals = np.tensordot(weights, by_owner, 1)
    wins = totals == totals.min(axis=2, keepdims=True)
    return (wins / wins.sum(axis=2, keepdims=True)).mean(axis=0)


def least_gain(predictions: float) -> float:
    """The nats a prediction by which any choice must beat a simpler one.

    It is one nat in all, which is Akaike's price of one more parameter.
    """
    return max(1.0 / max(predictions, 1), SMALLEST_GAIN)


def first_events(episodes: Episodes, most: int) -> Episodes:
    """The episodes up to the one that brings their positions to `most`."""
    return episodes.take(episodes.position_offsets[:-1] < most)


def mean_loss(chances: np.ndarray) -> float:
    """The mean of -ln(chance)."""
    return float(-np.log(np.maximum(chances, 1e-300)).sum() / max(len(chances), 1))


def _in_stretches(sample: Episodes) -> tuple[Episodes, int]:
    """Cut up any episode that is over a fiftieth of the sample, so that a tenth can be held out."""
    events, lengths = len(sample.symbols), sample.lengths
    is_long = lengths > max(4 * SHORTEST_STRETCH, events // 50)
    if not is_long.any():
        return sample, 0
    # About 400 stretches, of a power of two, so that a growing log is cut in the same places.
    stretch = max(SHORTEST_STRETCH, 1 << (events // 400).bit_length())
    pieces = np.where(is_long, -(-lengths // stretch), 1)
    owner, index = np.repeat(np.arange(len(sample)), pieces), spread(0 * pieces, pieces)
    is_last = index == pieces[owner] - 1
    # Adding the index holds out every tenth stretch. The multiple of ten shuffles them.
    scatter = index.astype(np.uint64) * _GOLDEN_RATIO >> np.uint64(5)
    keys = sample.keys[owner]
    shuffled = scatter * np.uint64(10) + keys % np.uint64(10**18) + index.astype(np.uint64)
    cut = Episodes(
        sample.symbols,
        offsets_of(np.where(is_last, lengths[owner] - index * stretch, stretch)),
        sample.started[owner] & (index == 0),
        sample.ended[owner] & is_last,
        np.where(is_long[owner], shuffled, keys),
        sample.events,
    )
    return cut.take(np.argsort(cut.keys, kind="stable")), stretch
