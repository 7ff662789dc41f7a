"""N-grams as the keys of sparse counts.

A key spells the context backwards, newest symbol first, and then the outcome. Start marks stand in
for events before the first. So n-grams whose contexts end alike lie together once they are sorted.
With three symbols to each half of the key, the 5-gram a b c d e is

    high = d c b        low = a e 0
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.core.codes import Codes
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.statistic import KEY_BITS, Counted
from spectrail.solver.statistics import sparse

_U = np.uint64


@dataclass(frozen=True)
class NgramKeys:
    """Where each symbol lies in a key. *Place* 0 has the newest symbol of the context."""

    codes: Codes  # any higher code than its symbols counts as other
    order: int  # the places: those of the context, and last the outcome's

    @staticmethod
    def highest_order(codes: Codes) -> int:
        return 2 * (KEY_BITS // codes.start.bit_length())

    def symbols_at(self, counted: Counted, place: int, rows: np.ndarray | slice) -> np.ndarray:
        """The symbol in one place of some of the keys."""
        half = counted.high if place < self._per_half else counted.low
        return (half[rows] >> self._shift(place) & (1 << self._bits) - 1).astype(np.int32)

    def without_outcome(self, keys: np.ndarray) -> np.ndarray:
        """For (keys, 2), the lowest key that has the same context."""
        return keys & self._in_places((1 << self._bits) - 1, range(self.order - 1))

    def shared_places(self, counted: Counted) -> np.ndarray:
        """uint8: in how many of its first places each key equals the one before."""
        return _shared_places(counted.high, counted.low, self._bits, self._per_half)

    def count(self, batch: Episodes) -> Iterator[Counted]:
        """How often each n-gram occurs, in parts of bounded size."""
        words, low = self.spell(batch)
        for first in range(0, len(words), sparse.MOST_KEYS):
            rows = slice(first, first + sparse.MOST_KEYS)
            yield self.tally(words[rows], low[rows])

    def spell(self, batch: Episodes) -> tuple[np.ndarray, np.ndarray]:
        """The key at each position, but for unseen ends and where the context was cut away.

        If a key's symbols fit in one word, the first array has them and the second is empty.
        Otherwise the arrays have the two halves.
        """
        positions, context = len(batch.symbols) + len(batch), range(self.order - 1)
        words = np.empty(positions, np.uint64)
        low = np.empty(0 if self._fits_a_word else positions, np.uint64)
        patterns = [
            self._in_places((1 << self._bits) - 1, context),
            self._in_places(self.codes.start, context),
            self._in_places(1, range(self.order - 1, self.order)),
        ]
        episodes = (
            _read_only(batch.symbols, np.int32),
            _read_only(batch.offsets, np.int64),
            np.where(batch.started, 0, self.order - 1),
            batch.ended & self.codes.has_end,
        )
        (used, unused), newest_shift = self._low_bits, self._shift(0)
        if self._fits_a_word:
            patterns = [[high << used | rest >> unused, 0] for high, rest in patterns]
            newest_shift += used
        marks = self.codes.other, self.codes.end
        in_words = np.array(patterns, np.uint64)
        size = _spell(*episodes, *marks, in_words, self._bits, newest_shift, words, low)
        return words[:size], low[:size]

    def tally(self, words: np.ndarray, low: np.ndarray) -> Counted:
        """Count up to MOST_KEYS keys, as `spell` gives them. It overwrites `words`."""
        if not self._fits_a_word:  # the rank of the high half among the batch's stands in for it
            highs = np.empty(len(words), np.int64)
            sparse.sorted_with_rows(words.view(np.int64), words)
            _rank_highs(words, low, *self._low_bits, highs)
        words.sort()
        size = np.count_nonzero(words[1:] != words[:-1]) + min(len(words), 1)
        high, count = np.empty(size, np.int64), np.empty(size, np.int64)
        counted = Counted(high, np.zeros(size, np.int64), count)
        _count_runs(words, *self._low_bits, counted.high, counted.low, counted.count)
        if self._fits_a_word:
            return counted
        return Counted(highs[counted.high], counted.low, counted.count)

    @property
    def _bits(self) -> int:
        """Of one symbol."""
        return self.codes.start.bit_length()

    @property
    def _per_half(self) -> int:
        return KEY_BITS // self._bits

    @property
    def _low_bits(self) -> tuple[int, int]:
        """How many bits of the low half hold symbols, and how many unused ones lie under them."""
        used = self._bits * max(self.order - self._per_half, 0)
        return used, self._bits * self._per_half - used

    @property
    def _fits_a_word(self) -> bool:
        return self._bits * self.order <= 64

    def _shift(self, place: int) -> int:
        return self._bits * (self._per_half - 1 - place % self._per_half)

    def _in_places(self, code: int, places: range) -> list[int]:
        """The halves of the key that has this code in these places, and zeros in the others."""
        halves = [0, 0]
        for place in places:
            halves[place // self._per_half] |= code << self._shift(place)
        return halves


def _read_only(array: np.ndarray, dtype: type) -> np.ndarray:
    """Arrow's buffers are read-only, and numba would compile once for each kind."""
    view: np.ndarray = np.require(array, dtype, "C").view()
    view.flags.writeable = False
    return view


@kernel()
def _spell(
    symbols: np.ndarray,
    offsets: np.ndarray,
    skipped: np.ndarray,
    ended: np.ndarray,
    other: int,
    end: int,
    patterns: np.ndarray,
    bits: int,
    newest_shift: int,
    words: np.ndarray,
    lows: np.ndarray,
) -> int:
    """The context is a shift register. `skipped` has the first positions that each episode lacks.

    The rows of `patterns` are keys: with all of the context's bits, with the context before an
    episode's first event, and with an outcome of 1. Without `lows`, a key is all in its first half.
    """
    (context_high, context_low), (start_high, start_low), (unit_high, unit_low) = patterns
    symbol_mask, size = _U((1 << bits) - 1), _U(0)
    for episode in range(len(ended)):
        first, stop = offsets[episode], offsets[episode + 1]
        high, low, first_kept = start_high, start_low, first + skipped[episode]
        for event in range(first, stop + ended[episode]):
            code = _U(min(symbols[_U(event)], other) if event < stop else end)
            words[size] = high | code * unit_high
            if len(lows):
                lows[size] = low | code * unit_low
                low = (low >> _U(bits) | (high & symbol_mask) << _U(newest_shift)) & context_low
            high = (high >> _U(bits) | code << _U(newest_shift)) & context_high
            size += _U(event >= first_kept)
    return int(np.int64(size))


@kernel()
def _rank_highs(
    words: np.ndarray, low: np.ndarray, low_used: int, low_unused: int, highs: np.ndarray
) -> None:
    """Turn sorted (high, row) into (rank of high, low), and note the high of each rank."""
    rank, last = np.int64(-1), np.int64(-1)
    for place in range(len(words)):
        high = np.int64(words[place] >> _U(sparse.ROW_BITS))
        row = words[place] & _U(sparse.MOST_KEYS - 1)
        rank += high != last
        highs[_U(rank)] = last = high
        words[place] = _U(rank) << _U(low_used) | low[row] >> _U(low_unused)


@kernel()
def _count_runs(
    words: np.ndarray,
    low_used: int,
    low_unused: int,
    high: np.ndarray,
    low: np.ndarray,
    count: np.ndarray,
) -> None:
    """The two halves and the length of each run of equal words. `low` starts as zeros."""
    run, length = _U(0), 0
    for place in range(len(words)):
        word = words[place]
        is_new = word != words[_U(max(place - 1, 0))]
        run, length = run + _U(is_new), length * (1 - is_new) + 1
        high[run], count[run] = word >> _U(low_used), length
        if low_used:
            low[run] = (word & (_U(1) << _U(low_used)) - _U(1)) << _U(low_unused)


@kernel()
def _shared_places(high: np.ndarray, low: np.ndarray, bits: int, per_half: int) -> np.ndarray:
    shared = np.zeros(len(high), np.uint8)
    for row in range(1, len(high)):
        in_high, in_low = high[row] ^ high[row - 1], low[row] ^ low[row - 1]
        differing, places = (in_high, 0) if in_high else (in_low, per_half)
        for place in range(per_half):
            places += differing >> bits * place == 0
        shared[row] = places
    return shared
