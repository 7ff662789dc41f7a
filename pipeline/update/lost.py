"""Noticing a symbol that has all but vanished from the new data, as when its tracking broke."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from spectrail.state.catalog import Catalog

# On ordinary days of a real shop, no symbol fell below a fifth of its usual share. So one that
# never does is steady, and a steady one that falls to half of that is lost.
STEADY_SHARE = 1 / 5
LOST_SHARE = 1 / 10  # half of STEADY_SHARE, so that a usual lull is not taken for a loss
# Events that a part of the log should have had of a symbol. By Poisson, one or none then come by
# chance once in 500,000 times, and once in 300 if the day was only half as busy for it.
FEWEST_EXPECTED = 16
FEWEST_EVENTS = 1_000  # in a part, or a tenth of the log; a smaller one may be a single bot
FEWEST_USUAL = 30  # events behind a usual share, which is then right to about a fifth
FEWEST_TO_SHOW_A_LULL = 3  # expected events; of fewer, none come by chance too often
REMEMBERED_PARTS = 28  # four weeks of days, so that a symbol that rests at weekends is not steady
MOST_LULLS = 1 / 5  # of the symbols, in a file that is like the rest of the log
_MOST_NAMED = 3  # lost symbols in the message, which stays one sentence


def lost_symbols(
    catalog: Catalog, served_generation: int, alphabet: Any, targets: Sequence[int]
) -> str | None:
    """Why a version must be held back, if a part that is not yet served lacks a steady symbol.

    A *part* is a date partition, or else the files that one build met first. Once a version that
    has learnt the loss is promoted, the symbol is no longer steady, so nothing more is held back.

    An outcome often has lulls, as purchases do at weekends. So one of the `targets` is also lost
    if a part has none of it, for the first time.
    """
    learnt, new = _parts(catalog, served_generation)
    if not learnt or not new:
        return None
    earlier = np.array(learnt[-REMEMBERED_PARTS:])
    events, counts = earlier[:, :1], earlier[:, 1:]
    usual = counts.sum(axis=0) / events.sum()
    # A first build without date folders is one part, so only its files show which symbols come in
    # bursts. Files that lack many symbols are left out, as the log may be filed by symbol.
    in_files = _lulls(_row_ranges(catalog, served_generation), usual)
    in_files = in_files[in_files.mean(axis=1) < MOST_LULLS]
    had_a_lull = _lulls(earlier, usual).any(axis=0) | in_files.any(axis=0)
    is_known = counts.sum(axis=0) >= FEWEST_USUAL
    was_absent = (_lulls(earlier, usual) & (counts == 0)).any(axis=0)
    must_come = np.isin(np.arange(len(usual)), targets) & ~was_absent
    for part in (each for each in new if each[0] >= min(FEWEST_EVENTS, events.sum() / 10)):
        expected, found = part[0] * usual, part[1:]
        is_scarce = (~had_a_lull & (found < LOST_SHARE * expected)) | (must_come & (found == 0))
        is_lost = is_known & (expected >= FEWEST_EXPECTED) & is_scarce
        if codes := np.flatnonzero(is_lost).tolist():
            said = [
                f"{found[code]:,} events of {alphabet.value_of(code)!r:.80} where about "
                f"{expected[code]:,.0f} are usual"
                for code in codes[:_MOST_NAMED]
            ]
            more = len(codes) - _MOST_NAMED
            others = f", and as few of {more:,} other symbols" if more > 0 else ""
            return f"a night's new data has {', '.join(said)}{others}"
    return None


def _lulls(parts: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """bool (parts, symbols). A part is its events, and then those of each watched symbol."""
    expected = parts[:, :1] * usual
    return (expected >= FEWEST_TO_SHOW_A_LULL) & (parts[:, 1:] < STEADY_SHARE * expected)


def _row_ranges(catalog: Catalog, served_generation: int) -> np.ndarray:
    """As parts, those that the served version has learnt, have no date and should show a lull."""
    rows = [
        [span.events, *span.symbols]
        for span in catalog.spans
        if span.symbols and span.events >= FEWEST_EVENTS
        if (file := catalog.files[span.name]).day is None and file.since < served_generation
    ]
    width = 1 + max(len(span.symbols) for span in catalog.spans)
    return np.array(rows, np.int64).reshape(-1, width)


def _parts(catalog: Catalog, served_generation: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Those that the served version has learnt, oldest first, and the others.

    Each is its events, and then those of each watched symbol.
    """
    parts: dict[tuple[int, int], Any] = defaultdict(int)
    new = set()
    for span in catalog.spans:
        if span.symbols and span.events:
            file = catalog.files[span.name]
            key = (0, file.since) if file.day is None else (1, file.day)
            parts[key] += np.array([span.events, *span.symbols])
            if file.since >= served_generation:
                new.add(key)
    return [parts[key] for key in sorted(parts.keys() - new)], [parts[key] for key in sorted(new)]
