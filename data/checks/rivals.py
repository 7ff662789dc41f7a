"""Other columns that could order the events, and what the data says of each."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spectrail.data.checks.column import Column
from spectrail.data.checks.preview import Preview, paired
from spectrail.data.values import arrays, dates, names, typed
from spectrail.data.values.findings import Remedy

NEARLY_ALL = 0.9  # short of all, so that some dirty rows hide no pattern
_FEWEST_EPISODES = 20  # that show a rule
_MOST_EVENTS = 20_000  # whose order is tried against chance
_SHUFFLES = 8  # enough for the mean and the spread of what chance gives
_DEVIATIONS = 5  # beyond the shuffles' mean. Eight shuffles pass it by chance once in a thousand.


@dataclass(frozen=True, eq=False)
class Rival:
    preview: Preview
    column: Column
    keys: np.ndarray
    is_known: np.ndarray  # of each event and the next

    @classmethod
    def of(cls, column: Column, preview: Preview) -> "Rival | None":
        keys = column.numbers if column.times is None else column.times
        if column.holds_clocks:
            is_text = column.values.type == pa.string()
            keys = typed.clocks_in(column.values) if is_text else typed.to_clocks(column.values)
        if keys is None:
            return None
        valid, numbers = arrays.is_valid(keys), arrays.to_numpy(keys)
        numbers = np.where(valid & np.isfinite(numbers), numbers, 0)
        return cls(preview, column, numbers, valid[1:] & valid[:-1])

    @property
    def name(self) -> str:
        return self.column.name

    @cached_property
    def is_time(self) -> bool:
        """Under any name, large numbers count if they behave as the events' times would."""
        if self.column.times is not None or self.column.holds_clocks:
            return self.column.times is not None
        is_dated = typed.are_recent_epochs(self.keys) or dates.are_digit_dates(self.keys)
        is_steady = is_dated and (self._is_monotone or self._is_compact)
        return is_steady and not names.is_id(self.name) and not self.counts(self.preview.is_pair)

    @cached_property
    def is_event_time(self) -> bool:
        """Whether it says when each event came, and not when its item was made or is due."""
        if not self.is_time or self.column.holds_days:
            return False
        is_own = 2 * self.column.distinct >= len(self.keys) or names.is_usual_order(self.name)
        return is_own or self._is_monotone or self._is_compact

    @property
    def is_named(self) -> bool:
        return names.is_timely(self.name) or names.is_counter(self.name)

    @property
    def is_full(self) -> bool:
        """Whether no event would be lost to it as the order."""
        return bool(self.is_known[self.preview.is_pair].all())

    @cached_property
    def is_related(self) -> bool:
        """Whether it has to do with the events' times at all. Chance reverses half the pairs."""
        pairs = self.preview.is_ordered & self.holds(np.not_equal)
        is_aligned = abs(self.share(pairs, np.less) - 0.5) > 0.15 and pairs.sum() >= 100
        is_listed = self.preview.layout.is_list and self.is_event_time  # a time for each event
        return is_aligned or is_listed or self._is_compact or names.is_usual_order(self.name)

    @cached_property
    def runs_down(self) -> bool:
        """Whether it falls from one value to many, as a budget does. A time would rise from one."""
        preview = self.preview
        ends = preview.starts, np.append(preview.starts[1:], len(preview)) - 1
        firsts, lasts = (np.unique(self.keys[end], return_counts=True)[1].max() for end in ends)
        least = max(NEARLY_ALL * len(preview.starts), _FEWEST_EPISODES)
        return bool(lasts < least <= firsts and not self.share(preview.is_pair, np.greater))

    @cached_property
    def _is_monotone(self) -> bool:
        pairs = self.preview.is_pair & self.holds(np.not_equal)
        one_way = max(self.share(pairs, np.less), self.share(pairs, np.greater))
        return bool(one_way >= NEARLY_ALL and pairs.sum() >= 5)

    @cached_property
    def _is_compact(self) -> bool:
        """Whether an episode's values lie far closer together than those of the log."""
        keys, pairs = self.keys.astype(float), self.preview.is_pair & self.holds(np.not_equal)
        if not pairs.any():
            return False
        known = keys[1:][self.is_known]
        apart = np.median(np.abs(known - np.random.default_rng(0).permutation(known)))
        return bool(2 * np.median(np.abs(np.diff(keys))[pairs]) < apart)

    def share(self, pairs: np.ndarray, relation: np.ufunc) -> float:
        """Of these pairs, those whose second key is so related to their first."""
        return (pairs & self.holds(relation)).sum() / max(pairs.sum(), 1)

    def holds(self, relation: np.ufunc) -> np.ndarray:
        return self.is_known & relation(self.keys[1:], self.keys[:-1])

    def counts(self, pairs: np.ndarray) -> bool:
        """Whether it numbers the events that these pairs link, one by one."""
        if self.column.times is not None or not pairs.any():
            return False
        keys = self.keys[_sorted_within(pairs, self.keys)]
        return (np.diff(keys) == 1)[pairs & self.is_known].sum() >= NEARLY_ALL * pairs.sum()

    def disagreement(self, other: "Rival", pairs: np.ndarray) -> float:
        """Once this has sorted the events that these pairs link, the share that `other` swaps."""
        theirs = other.keys[_sorted_within(pairs, self.keys, other.keys)]
        return (theirs[1:] < theirs[:-1])[pairs & other.is_known].sum() / max(pairs.sum(), 1)

    def reversal(self, backward: np.ndarray) -> str:
        event, preview = int(backward.argmax()), self.preview
        one, two = (f"{preview.symbol(e)} at {self.column.shown(e)!r}" for e in (event, event + 1))
        return f"in {preview.episode(event)}, {one} comes before {two}"


def rivals_in(preview: Preview) -> list[Rival]:
    """Times first, and the finest of each kind."""
    symbols = preview.symbols.max() + 1
    rivals: list[Rival] = []
    for column in preview.others:
        if not (preview.is_pair & (np.diff(column.codes) != 0)).any():
            continue
        is_telling = len(preview) > 10 * symbols and not names.is_counter(column.name)
        if is_telling and paired(preview.symbols, column.codes).max() < symbols:
            continue  # a property of the symbol, such as the day that an item came out
        rivals += filter(None, [Rival.of(column, preview)])
    return sorted(rivals, key=lambda rival: (not rival.is_time, -rival.column.distinct))


def other_orders(preview: Preview | None) -> tuple[Remedy, ...]:
    """The remedies for events that have no time."""
    remedies = [Remedy("Fill in their times")]
    if preview:
        full = (r for r in rivals_in(preview) if not preview.logged[r.name].values.null_count)
        others = [r.name for r in full if r.is_event_time or r.counts(preview.is_pair)]
        remedies += [Remedy("To order by another column", {"order": name}) for name in others[:1]]
    return *remedies, Remedy("If the files are in order", {"order": "none"})


class Patterns:
    """Whether the symbols follow each other less at random than they would in a shuffled order.

    A column of numbers may be the time since the episode began, or the time spent on each event.
    Its values cannot tell which, but only the true order brings out the symbols' patterns.
    Only the events that `pairs` link are moved.
    """

    def __init__(self, preview: Preview, pairs: np.ndarray) -> None:
        self._symbols = preview.symbols[:_MOST_EVENTS]
        self._is_pair, self._pairs = (p[: _MOST_EVENTS - 1] for p in (preview.is_pair, pairs))
        logged = preview[preview.layout.observation[0]].values[:_MOST_EVENTS]
        self._ranks = arrays.to_numpy(pc.rank(logged, tiebreaker="dense"))
        self._random = np.random.default_rng(0)

    @cached_property
    def show_as_logged(self) -> bool:
        return self.show_by(np.arange(len(self._symbols)))

    def show_by(self, keys: np.ndarray) -> bool:
        """Rows that were merely sorted by their symbols do not count."""
        keys = keys[:_MOST_EVENTS]
        ranks = self._ranks[_sorted_within(self._pairs, keys)]
        if (ranks[1:] >= ranks[:-1])[self._pairs].all():
            return False
        return self._beats(keys, lambda: self._random.random(len(keys)))

    def gain_by(self, keys: np.ndarray) -> bool:
        """Beyond what comes of the keys' depending on the symbol, as a price or a dwell does."""
        keys, by_symbol = keys[:_MOST_EVENTS], np.argsort(self._symbols, kind="stable")

        def swapped() -> np.ndarray:
            drawn = np.empty_like(keys)
            drawn[by_symbol] = keys[np.lexsort([self._random.random(len(keys)), self._symbols])]
            return drawn

        return self._beats(keys, swapped)

    def saved_by(self, keys: np.ndarray) -> float:
        """The nats that the symbols save if each run of linked events is sorted by these keys."""
        places = np.arange(len(self._symbols))
        return len(places) * (self.entropy(places) - self.entropy(keys))

    def _beats(self, keys: np.ndarray, drawn: Callable[[], np.ndarray]) -> bool:
        by_chance = [self.entropy(drawn()) for _ in range(_SHUFFLES)]
        margin = _DEVIATIONS * np.std(by_chance, ddof=1) + 1e-9
        return bool(self.entropy(keys) < np.mean(by_chance) - margin)

    def entropy(self, keys: np.ndarray) -> float:
        """Of pairs of neighbouring symbols, with the start and the end, in the order of `keys`."""
        symbols = self._symbols[_sorted_within(self._pairs, keys[:_MOST_EVENTS])] + 1
        before = np.append(0, np.where(self._is_pair, symbols[:-1], 0))
        lasts = symbols[np.append(~self._is_pair, True)]
        steps = np.append(before * (symbols.max() + 1) + symbols, -lasts)
        shares = np.unique(steps, return_counts=True)[1] / len(steps)
        return float(-(shares * np.log(shares)).sum())


def _sorted_within(pairs: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """The events in the order of the keys, within each run that the pairs link."""
    return np.lexsort([*keys[::-1], np.append(0, np.cumsum(~pairs))])
