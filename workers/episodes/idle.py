"""Inferring --idle from the pauses in a pilot, and how many of its episodes are still running."""

import time
from dataclasses import dataclass, replace

import numpy as np

from spectrail.data.checks.signs import MOST_STRAYS
from spectrail.data.read.order import order_numbers
from spectrail.data.values.findings import Finding, Remedy, report
from spectrail.data.values.layout import Layout
from spectrail.data.values.times import DAY, parse_duration, spelt_duration
from spectrail.workers.episodes.pieces import Pieces

FEWEST_EPISODES = 30  # fewer say little of how episodes end
# A false end moves the chance of any outcome by up to the share of episodes that have one, so
# under this share nothing moves by more than 0.02, which is about a model's own error.
MANY_RUNNING = 0.02
_FEWEST_RUNNING = 5  # the last few episodes of any log lie near its end
_WARNED_SHARE = 0.05  # where the order may be no clock at all, the estimate is less sure
_USUAL_PAUSES = 0.99  # of the pauses, those that --idle covers at least
# Of the running episodes, those that may pass for ended. Each is a likely false alarm, and at a
# false-alarm rate of 0.01 this many keep the healthy running episodes that are flagged under 3%.
_MISSED_RUNNING = 0.015
_MOST_OF_THE_LOG = 1 / 3  # the model lags by --idle, so it must leave most of the log to learn from
_HOLE = 1 / 20  # of a pilot's duration; so long a silence lies between the parts that were drawn
_MOST_PAUSES = 100_000  # enough for the last percentile


@dataclass(frozen=True)
class Pauses:
    """In nanoseconds, or in the order column's own unit."""

    running_share: float
    idle: float
    episodes: int

    @classmethod
    def of(
        cls, pieces: Pieces, offsets: np.ndarray, layout: Layout, is_whole: bool
    ) -> "Pauses | None":
        """From a pilot's pieces and its episodes' offsets. None if they cannot tell.

        An episode that has been silent for a time t after the symbol s is running with the odds
        (events of s that a pause of over t follows) / (events of s that nothing follows).
        """
        keys, bounds = pieces.order, np.unique(offsets)
        if keys is None or len(bounds) <= FEWEST_EPISODES or bounds[-1] != len(keys):
            return None
        times = order_numbers(keys, layout)
        firsts, lasts = times[bounds[:-1]], times[bounds[1:] - 1]
        if layout.order_kind != "time" and np.mean(firsts == np.median(firsts)) > 0.5:
            return None  # steps, or times since each episode's start
        has_next = np.ones(len(times), bool)
        has_next[bounds[1:] - 1] = False
        rows = np.flatnonzero(has_next)
        rows = rows[:: len(rows) // _MOST_PAUSES + 1]
        end = _before_strays(times[times <= _end_of(lasts, layout)], layout)
        rows = rows[times[rows + 1] <= end]
        if not is_whole:
            rows = rows[~_crosses_a_hole(times, rows)]
        pauses = times[rows + 1] - times[rows]
        if not pauses.any():
            return None
        final = pieces.symbols[bounds[1:] - 1]
        longer = _count_longer(pieces.symbols[rows], pauses, final, end - lasts)
        _, kind, endings = np.unique(final, return_inverse=True, return_counts=True)
        odds = longer * (has_next.sum() / len(rows)) / endings[kind]  # the rows are a sample
        share, duration = float(np.mean(odds / (1 + odds))), end - firsts.min()
        if not is_whole:  # a part of the log has more edges than the whole
            share = min(share, 2 * float(np.mean(lasts - firsts)) / duration)
        idle = min(_long_pause(np.sort(pauses[pauses > 0])), _MOST_OF_THE_LOG * duration)
        return cls(float(share), float(idle), len(lasts))

    def are_many_running(self, share: float = MANY_RUNNING) -> bool:
        return self.running_share >= max(share, _FEWEST_RUNNING / self.episodes)


def idle_facts(pauses: Pauses | None, layout: Layout) -> dict[str, object]:
    """What a basis keeps of them: `idle`, as the flag would spell it, and `many_running`."""
    if pauses is None:
        return {}
    if layout.order_kind == "time":
        idle = layout.settings.gap or spelt_duration(pauses.idle)
        return {"idle": idle, "many_running": pauses.are_many_running()}
    if pauses.are_many_running(_WARNED_SHARE):
        said = (
            f"About {pauses.running_share:.0%} of the episodes touch the end of the log, and may "
            "still be running. Each would teach the model a false end."
        )
        remedy = Remedy(
            f"If {layout.order!r} is a time, give --end-symbol or --idle {pauses.idle:.2g}, and "
            "--rebase now if the store exists"
        )
        report([Finding("open-ends", said, (remedy,), is_small=True)], layout.settings.accept)
    return {}


def with_inferred_idle(layout: Layout, facts: dict[str, object]) -> Layout:
    """The layout under a basis with these facts, unless flags already tell the ends."""
    if "idle" not in facts or layout.order_kind != "time" or layout.tells_ends:
        return layout
    inferred = replace(layout, usual_idle=parse_duration(str(facts["idle"])))
    return inferred.telling_ends(inferred.usual_idle) if facts["many_running"] else inferred


def _count_longer(
    symbols: np.ndarray, pauses: np.ndarray, final: np.ndarray, silences: np.ndarray
) -> np.ndarray:
    """For each `final` symbol and its silence, the longer pauses that follow that symbol."""
    ordered, stride = np.sort(pauses), np.int64(len(pauses) + 1)
    # A symbol and the rank of a duration make one key, which sorts by both.
    keys = np.sort(symbols * stride + ordered.searchsorted(pauses, "right"))
    asked = final * stride + ordered.searchsorted(silences, "right")
    return keys.searchsorted((final + 1) * stride) - keys.searchsorted(asked, "right")


def _end_of(lasts: np.ndarray, layout: Layout) -> float:
    """A few wrong clocks in the future must not make every episode look long ended."""
    is_past = lasts <= time.time_ns() + DAY
    if layout.order_kind == "time" and is_past.mean() > _USUAL_PAUSES:
        return float(lasts[is_past].max())
    return float(lasts.max())


def _before_strays(times: np.ndarray, layout: Layout) -> float:
    """Nor must a few late rows. If episodes are running without them, a check then names them."""
    count = len(times) // 10 + 2
    last = np.sort(np.partition(times, -count)[-count:] if count < len(times) else times)
    silences, few = np.diff(last), int(min(len(times) * (1 - _USUAL_PAUSES), MOST_STRAYS))
    if layout.order_kind == "time" and few:
        for place in range(len(silences) - few, len(silences)):
            if silences[place] > max(DAY, 2 * silences[:place].max(initial=0)):
                return float(last[place])
    return float(last[-1])


def _crosses_a_hole(times: np.ndarray, rows: np.ndarray) -> np.ndarray:
    ordered = np.sort(times[:: len(times) // _MOST_PAUSES + 1])
    is_hole = np.diff(ordered) > _HOLE * (ordered[-1] - ordered[0])
    middles = (ordered[:-1][is_hole] + ordered[1:][is_hole]) / 2
    return middles.searchsorted(times[rows]) != middles.searchsorted(times[rows + 1])


def _long_pause(pauses: np.ndarray) -> float:
    """The least d that few of the sorted pauses exceed, and few running episodes either.

    A snapshot meets a pause in proportion to its length, so the share of running episodes that
    have been silent for longer than d is sum(max(pause - d, 0)) / sum(pause).
    """
    beyond = np.cumsum(pauses[::-1])[::-1] - pauses * np.arange(len(pauses), 0, -1)
    least = pauses[np.argmax(beyond <= _MISSED_RUNNING * pauses.sum())]
    return float(max(least, np.quantile(pauses, _USUAL_PAUSES)))
