"""What the model expected before each event, and where the true symbol stood among the likeliest.

`score --events` writes the first, and `evaluate --top` sums the second.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from spectrail.data.values import arrays
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.predict.predictor import Predictor
from spectrail.workers.episodes.columns import as_arrow
from spectrail.workers.episodes.stream import Stretch
from spectrail.workers.families.sequence.symbols import Symbols
from spectrail.workers.scores.totals import Totals


@dataclass
class Ranker:
    """Ranks every event but each episode's first, a stretch at a time."""

    predictor: Predictor
    top: int
    had: np.ndarray | None = None  # the observations of an episode that goes on

    def add(self, stretch: Stretch, carry: np.ndarray | None, totals: Totals) -> None:
        episodes = stretch.episodes
        counts = np.ones(len(episodes.symbols) + 1, bool)
        counts[episodes.offsets[:-1][episodes.started]] = False
        events = np.flatnonzero(counts[:-1])
        ranks = likeliest_along(self.predictor, episodes, carry, self.top)[0]
        ranks = _places(ranks == episodes.symbols[:, None] % self.predictor.codes.stride)[events]
        before = np.append(np.append(0, stretch.before)[-1], episodes.symbols)[events]
        simple, is_new = (
            self._bigram_ranks(before, episodes.symbols[events]),
            self._is_new(stretch)[events],
        )
        totals.first += int((ranks == 1).sum())
        for sums, own in (
            (totals.ranks, ranks),
            (totals.baseline_ranks, simple),
            (totals.new_ranks, ranks[is_new]),
        ):
            sums += [len(own), np.count_nonzero(own), (1 / own[own > 0]).sum()]

    def _is_new(self, stretch: Stretch) -> np.ndarray:
        """Which events have an observation that their episode had not had. Other always is."""
        episodes, stride = stretch.episodes, self.predictor.codes.stride
        earlier = self.had if stretch.resumes and self.had is not None else np.zeros(0, np.int64)
        owners = np.repeat(np.arange(len(episodes)), episodes.lengths)
        keys = np.append(earlier, owners * stride + episodes.symbols % stride)
        distinct, firsts = np.unique(keys, return_index=True)
        self.had = distinct[distinct // stride == len(episodes) - 1] % stride
        is_new = np.bincount(firsts, minlength=len(keys)) > 0
        return (is_new | (keys % stride == stride - 1))[len(earlier) :]

    def _bigram_ranks(self, before: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """For `codes` that each came after one of `before`, given their actions."""
        ranks, stride = np.zeros(len(codes), np.int64), self.predictor.codes.stride
        keys = before.astype(np.int64) * self.predictor.codes.n_actions + codes // stride
        order = np.argsort(keys)
        for events in (
            np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(order) else ()
        ):
            low = int(codes[events[0]]) // stride * stride
            listed = self.predictor.bigram.likeliest_after(
                int(before[events[0]]), low, low + stride - 1, self.top
            )
            ranks[events] = _places(listed == codes[events, None])
        return ranks


def likeliest_along(
    predictor: Predictor, episodes: Episodes, carry: np.ndarray | None, top: int
) -> tuple[np.ndarray, np.ndarray]:
    """Before each event, the likeliest observations and their chances, given its action."""
    actions = episodes.at_positions(episodes.symbols // predictor.codes.stride, 0)
    found = [
        predictor.next(states).given(actions[at])[0].top(top)
        for at, states in predictor.states_along(episodes, carry)
    ]
    codes, chances = map(np.concatenate, zip(*found, strict=True))
    ends = episodes.position_offsets[1:] - 1
    return np.delete(codes, ends, axis=0), np.delete(chances, ends, axis=0)


def ranking_figures(totals: Totals) -> dict[str, float | int | None]:
    def mean(total: float, count: float) -> float | None:
        return float(total / count) if count else None

    figures: dict[str, float | int | None] = {"ranked_events": int(totals.ranks[0])}
    named = {"": totals.ranks, "baseline_": totals.baseline_ranks, "new_": totals.new_ranks}
    for prefix, (count, recalled, reciprocal) in named.items():
        figures[f"{prefix}recall_at_k"] = mean(recalled, count)
        figures[f"{prefix}mrr_at_k"] = mean(reciprocal, count)
    return figures | {
        "accuracy": mean(totals.first, totals.ranks[0]),
        "new_events": int(totals.new_ranks[0]),
    }


def _places(is_true: np.ndarray) -> np.ndarray:
    """From 1; 0 where it is not listed."""
    return np.asarray(is_true @ np.arange(1, is_true.shape[1] + 1))


def event_rows(
    predictor: Predictor,
    symbols: Symbols,
    episodes: Episodes,
    carry: np.ndarray | None,
    nats: np.ndarray,
    earlier: int,
    raw_names: list[str],
) -> dict[str, pa.Array]:
    """`nats` is at each position, and the first episode had `earlier` events before these."""
    owners = np.repeat(np.arange(len(episodes)), episodes.lengths)
    events, stride = np.arange(len(owners)), predictor.codes.stride
    expected, chances = likeliest_along(predictor, episodes, carry, 1)
    raw = [as_arrow(episodes.events[name]) for name in raw_names]
    return {
        "step": arrays.from_numpy(events - episodes.offsets[owners] + earlier * (owners == 0)),
        "symbol": symbols.of(episodes.symbols % stride, raw),
        "surprise": arrays.from_numpy(nats[events + owners]),
        "expected": symbols.of(expected.ravel()),
        "expected_probability": arrays.from_numpy(chances.ravel()),
    }
