"""The last step from rows to episodes, for the pilot, the sketch, the sample and scoring alike.

It takes pieces that each hold one id's events in order, cuts them at gaps, and pairs up actions.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import numpy as np

from spectrail.data.read.batches import REWARD, THEN, UNIQUE
from spectrail.data.read.order import session_starts
from spectrail.solver.core.episodes import Episodes, offsets_of
from spectrail.workers.episodes.columns import rows_of
from spectrail.workers.episodes.pieces import Pieces
from spectrail.workers.episodes.read import ABSENT
from spectrail.workers.episodes.rule import EpisodeRule
from spectrail.workers.episodes.sort import portions

STRETCH = 1 << 15  # events; a scan holds a state for each episode among them
_NO_CODE = np.zeros(0, np.int32)


def episodes_of(pieces: Pieces, rule: EpisodeRule, logged: np.ndarray = _NO_CODE) -> Episodes:
    """`logged` is the code before the first event, if its episode began earlier."""
    offsets, codes, events = _session_offsets(pieces, rule), pieces.symbols, pieces.events
    events = {name: each for name, each in events.items() if not name.startswith((THEN, UNIQUE))}
    if rule.ending:
        events |= rule.ending.columns(pieces)
    attributes = {name: events[name][offsets[:-1]] for name in rule.attributes}
    if ABSENT in events and events[ABSENT].any():
        rows, offsets = np.flatnonzero(~events[ABSENT]), offsets_of(~events[ABSENT])[offsets]
        codes, events = codes[rows], rows_of(events, rows)
    if REWARD in events:
        events["taken"] = (codes // rule.coder.stride).astype(np.uint16)
    if len(logged):
        codes = rule.coder.pair(np.append(logged, codes), np.append(0, offsets[1:] + 1))[1:]
    else:
        codes = rule.coder.pair(codes, offsets)
    whole = replace(
        Episodes.whole(codes, offsets, rule.ended), events=events, attributes=attributes
    )
    return rule.ending.applied(whole) if rule.ending else whole


def id_numbers(pieces: Pieces, rule: EpisodeRule) -> np.ndarray:
    """For each of `episodes_of`, the number of its piece. Under --gap, several share one."""
    if rule.layout.gap is None:
        return np.arange(len(pieces), dtype=np.uint64)
    starts = _session_offsets(pieces, rule)[:-1]
    return (pieces.offsets.searchsorted(starts, "right") - 1).astype(np.uint64)


@dataclass(frozen=True)
class Stretch:
    """Few enough events to scan at once. A long episode spans many."""

    episodes: Episodes
    before: np.ndarray  # the code that the first episode had reached, if it began earlier
    resumes: bool  # the first episode began in an earlier stretch
    goes_on: bool  # the last one has more in the next

    @property
    def unfinished(self) -> np.ndarray:
        """The number of the last episode, if it goes on."""
        return np.arange(len(self.episodes) - self.goes_on, len(self.episodes))

    def carry(self, start: np.ndarray, reached: np.ndarray | None) -> np.ndarray | None:
        """Each episode's first state, given the last states of the stretch before."""
        if not self.resumes or reached is None:
            return None
        states = np.tile(start, (len(self.episodes), 1))
        states[0] = reached[-1]
        return states


def stream(ordered: Iterable[Pieces], rule: EpisodeRule, times: int = 1) -> Iterator[Stretch]:
    """For a rule with attributes. An id may go on from one of `ordered` to the next.

    A reader that keeps little for each episode may take so many `times` the usual stretch.
    """
    most = STRETCH * (times if rule.layout.gap is None else 1)
    slices = (part for pieces in ordered for part in _slices(pieces, most))
    resumes, logged, before = False, _NO_CODE, _NO_CODE  # the last code, unpaired and paired
    for pieces, following in pairwise(chain(slices, [None])):
        assert pieces is not None
        goes_on = following is not None and _goes_on(pieces, following, rule)
        episodes = episodes_of(pieces, rule, logged)
        episodes.started[0] = not len(before)
        episodes.ended[-1] &= not goes_on
        yield Stretch(episodes, before, resumes, goes_on)
        if goes_on and episodes.lengths[-1]:
            real = ~pieces.events[ABSENT] if ABSENT in pieces.events else slice(None)
            logged, before = pieces.symbols[real][-1:], episodes.symbols[-1:]
        elif not goes_on or len(episodes) > 1:
            logged = before = _NO_CODE
        resumes = goes_on


def _session_offsets(pieces: Pieces, rule: EpisodeRule) -> np.ndarray:
    if pieces.order is None or rule.layout.gap is None:
        return pieces.offsets
    return session_starts(np.asarray(pieces.order, np.int64), pieces.offsets, rule.layout)


def _slices(pieces: Pieces, most: int) -> Iterator[Pieces]:
    """Cut between ids where possible, since handing a state on costs time."""
    for first, stop in portions(pieces.offsets, most):
        part = pieces.between(first, stop)
        if len(part) > 1:
            yield part
        else:
            for start in range(0, len(part.symbols), STRETCH):
                yield part.events_at(slice(start, start + STRETCH))


def _goes_on(pieces: Pieces, following: Pieces, rule: EpisodeRule) -> bool:
    last = pieces.between(len(pieces) - 1, len(pieces)).events_at(slice(-1, None))
    seam = Pieces.concatenate([last, following.events_at(slice(1))]).joined()
    return len(_session_offsets(seam, rule)) == 2
