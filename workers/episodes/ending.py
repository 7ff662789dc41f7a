"""Telling finished episodes from running ones, under --idle and --end-symbol.

What follows an event is known only once the log has gone on for --idle after it. Before that the
event is *late*: a next event may show, but an end cannot. So no step after a late event is learnt.
"""

from dataclasses import dataclass, replace

import numpy as np

from spectrail.data.read.order import key_before
from spectrail.data.symbols.alphabet import Alphabet
from spectrail.data.symbols.event_coder import EventCoder
from spectrail.data.symbols.patterns import symbol_spelt
from spectrail.data.values import names
from spectrail.data.values.findings import Finding, Remedy, report
from spectrail.data.values.layout import Layout
from spectrail.errors import InputError
from spectrail.solver.core.episodes import Episodes, offsets_of
from spectrail.workers.episodes.columns import Columns, rows_of
from spectrail.workers.episodes.pieces import Pieces

LATE = "late"  # the column
_COMPARED = 1_000  # of the commonest symbols, with one that may be misspelt


@dataclass(frozen=True)
class Ending:
    """An episode has ended if it meets every condition that was given."""

    cutoff: int | None  # events with a greater order key are late
    codes: np.ndarray | None  # of the end symbols
    stride: int | None  # with actions

    @classmethod
    def of(cls, layout: Layout, coder: EventCoder, log_end: int | None) -> "Ending":
        alphabet, codes = coder.observations, None
        if named := layout.settings.end_symbol:
            codes = np.setdiff1d([_code(text, alphabet) for text in named], [alphabet.size])
            if not len(codes):
                raise InputError(
                    f"--end-symbol {named[0]!r} is none of the known symbols, such as "
                    f"{alphabet.value_of(0)!r}, so no episode could end. Check its spelling."
                )
        return cls(cutoff_of(layout, log_end), codes, coder.stride if coder.actions else None)

    def columns(self, pieces: Pieces) -> Columns:
        if self.cutoff is None or pieces.order is None:
            return {}
        return {LATE: np.asarray(pieces.order, np.int64) > self.cutoff}

    def applied(self, episodes: Episodes) -> Episodes:
        ended, filled = episodes.ended.copy(), episodes.lengths > 0
        last = episodes.offsets[1:][filled] - 1
        if LATE in episodes.events:
            ended[filled] &= ~episodes.events[LATE][last]
        if self.codes is not None:
            codes = episodes.symbols[last]
            ended[filled] &= np.isin(codes % self.stride if self.stride else codes, self.codes)
            ended &= filled
        return replace(episodes, ended=ended)


def cutoff_of(layout: Layout, log_end: int | None) -> int | None:
    if layout.idle is None or log_end is None:
        return None
    return key_before(log_end, layout.idle, layout)


def to_learn_from(episodes: Episodes, uncut: bool = False) -> Episodes:
    """Each episode as far as its first late event, unless `uncut`."""
    if LATE not in episodes.events:
        return episodes
    events = dict(episodes.events)
    late = events.pop(LATE)
    if uncut or not late.any():
        return replace(episodes, events=events)
    counts = np.append(True, ~late)
    counts[episodes.offsets] = True
    rows, offsets = np.flatnonzero(counts[:-1]), offsets_of(counts[:-1])[episodes.offsets]
    symbols, events = episodes.symbols[rows], rows_of(events, rows)
    return replace(episodes, symbols=symbols, offsets=offsets, events=events)


def check_end_symbols(layout: Layout, coder: EventCoder) -> None:
    """One of several may just not have come yet, unless it is spelt nearly as a known one is."""
    alphabet, given = coder.observations, layout.settings.end_symbol
    unknown = [text for text in given if _code(text, alphabet) == alphabet.size]
    for text in unknown:
        known = (str(value) for value in alphabet.values[:_COMPARED])
        hint = names.suggestion(text, [value for value in known if value not in given])
        said = f"--end-symbol {text!r} is none of the known symbols{hint}, so it ends no episode."
        remedy = Remedy("Check its spelling. If it is new to the log, build once with --rebase now")
        is_small = len(unknown) < len(given) and not hint
        report([Finding("unknown-end", said, (remedy,), is_small=is_small)], layout.settings.accept)


def _code(text: str, alphabet: Alphabet) -> int:
    return alphabet.code_of(symbol_spelt(text, alphabet, "--end-symbol"))
