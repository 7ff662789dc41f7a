"""Signs, whatever the columns are named, that one id holds several episodes."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from spectrail.data.checks.column import Column
from spectrail.data.checks.preview import Preview, paired
from spectrail.data.values import arrays, names
from spectrail.data.values.findings import SMALL_SHARE, Finding, Remedy
from spectrail.data.values.times import spelt_duration

_NEARLY_ALL = 0.9  # short of all, so that some dirty rows hide no pattern
_MOSTLY = 0.8  # short of all, since filters and lost rows leave holes in a numbering
_FEWEST_PARTS = 20  # that do not open their id
_MOST_NUMBERS = 1_000  # of one user's sessions
# Mean nats by which a part's first symbol is likelier as an opening than as the next symbol.
# Parts of one episode give less than 0, since there the symbol before tells more.
_OPENING_ODDS = 0.3
_SURE_ODDS = 8  # nats in all, or 3,000 to 1


def check_joined(preview: Preview) -> Finding | None:
    layout = preview.layout
    if layout.is_list or layout.gap or not preview.is_pair.any():
        return None
    resets = _step_resets(preview)
    for parts in _divisions(preview):
        if parts.explain(resets):
            found, nested = parts.finding(), {"order": parts.name, "then_by": (layout.order,)}
            remedy = Remedy("If they are rounds of one episode", nested)
            return replace(found, remedies=(*found.remedies, remedy))
        if parts.are_numbered_sessions() or parts.are_visits_in_turn():
            return parts.finding()
    if not len(resets):
        return _counted_again(preview)
    event, order = int(resets[0]), preview[layout.order or ""]
    return Finding(
        "reused-ids",
        f"The steps in column {order.name!r} start again {len(resets):,} times within an id, so "
        f"different episodes are mixed: in {preview.file(event)}, {preview.episode(event)} comes "
        f"to {order.shown(event)!r} a second time.",
        (Remedy("Give each episode an id of its own"),),
    )


def serial_numbers(preview: Preview) -> np.ndarray | None:
    """For each event the number in its id, if the ids were counted off, as 1, 2, 3 or s1, s2, s3.

    The few ids that have no number get -1.
    """
    ids = preview[preview.layout.id_columns[-1]]
    texts = arrays.as_text(ids.values.dictionary_encode().dictionary).to_pylist()
    ends = [re.fullmatch(r"(.*?)(\d{1,9})\D*", text[:100]) for text in texts]
    numbers = np.array([int(end[2]) if end else -1 for end in ends])
    found = np.sort(numbers[numbers >= 0])
    stems = {end[1] for end in ends if end}  # random ids may end in digits, but begin in many ways
    if len(found) < max(_NEARLY_ALL * len(texts), 2) or len(stems) > max(len(found) / 10, 1):
        return None
    return numbers[ids.codes] if np.median(np.diff(found)) <= 2 else None


def _counted_again(preview: Preview) -> Finding | None:
    """Within one file, as when daily exports were joined: the ids count up, and then start over."""
    layout = preview.layout
    if layout.episode is None or names.is_user(layout.id_columns[-1]):
        return None
    pairs = preview.is_pair & (np.diff(preview.files) == 0)
    remedies = [Remedy("Give each episode an id of its own")]
    if layout.order is None:
        is_break = pairs & (np.diff(preview.kept) != 1)
    elif layout.order_kind == "time" and (gap := _widest_step(np.diff(preview.order)[pairs])):
        is_break = pairs & (np.diff(preview.order) > gap)
        remedies.insert(0, Remedy("To cut them apart", {"gap": spelt_duration(gap)}))
    else:
        return None
    if is_break.sum() < len(preview.starts) / 4 or (numbers := serial_numbers(preview)) is None:
        return None
    opens = np.append(True, is_break | ~preview.is_pair)
    turns = (np.lexsort([numbers[opens], key[opens]]) for key in (preview.order, preview.kept))
    if max((np.diff(numbers[opens][turn]) == 1).mean() for turn in turns) < _MOSTLY:
        return None
    if not Parts(preview, Column("", arrays.from_numpy(np.cumsum(opens)))).open_afresh():
        return None
    event = int(is_break.argmax())
    return Finding(
        "reused-ids",
        f"The ids in column {names.listed(layout.id_columns)} count up and then start over, so "
        f"different episodes are joined: in {preview.file(event)}, {preview.episode(event)} opens "
        f"again with {preview.symbol(event + 1)}.",
        tuple(remedies),
    )


def _widest_step(pauses: np.ndarray) -> float | None:
    """A pause amid the greatest ratio between one of the longer pauses and the next in size."""
    pauses = np.sort(pauses[pauses > 0]).astype(float)
    longer = pauses[len(pauses) // 3 : len(pauses) - _FEWEST_PARTS + 1]
    if len(longer) < _FEWEST_PARTS:
        return None
    place = int((longer[1:] / longer[:-1]).argmax())
    return float(np.sqrt(longer[place] * longer[place + 1]))


def _step_resets(preview: Preview) -> np.ndarray:
    """The events at which an id's steps, which else count up in the file, start again."""
    if preview.layout.order_kind != "integer" or not preview.is_tied.any():
        return np.zeros(0, np.int64)
    rows = np.lexsort([preview.kept, preview.owners])
    steps, files = preview.order[rows], preview.files[rows]
    pairs = preview.is_pair & (files[1:] == files[:-1])
    resets = pairs & (steps[1:] == steps.min()) & (steps[:-1] > steps.min())
    counts = pairs & (np.diff(steps) == 1)
    is_rule = resets.sum() >= max(2 * SMALL_SHARE * len(preview.starts), 3)
    is_rule &= (counts | resets).sum() >= 0.8 * pairs.sum()  # one-event episodes only tie
    # The same events again are copies, which another check tells.
    is_rule &= (preview.is_tied & preview.is_change).sum() >= preview.is_tied.sum() / 10
    return rows[1:][resets & is_rule]


def _divisions(preview: Preview) -> Iterator["Parts"]:
    for column in preview.others:
        if 2 <= column.distinct <= len(preview) / 1.5 and not column.values.null_count:
            parts = Parts(preview, column)
            if len(preview.starts) < parts.count <= len(preview) / 1.5:
                yield parts


class Parts:
    """The events that share an id and a value of another column."""

    def __init__(self, preview: Preview, column: Column) -> None:
        self._preview, self._column = preview, column
        self._parts = paired(preview.owners, column.codes)
        self._firsts = np.unique(self._parts, return_index=True)[1]
        self.name, self.count = column.name, len(self._firsts)

    def explain(self, resets: np.ndarray) -> bool:
        """Whether each of them has each step once."""
        if not len(resets):
            return False
        return paired(self._parts, paired(self._preview.order)).max() + 1 == len(self._parts)

    def are_numbered_sessions(self) -> bool:
        """Whether the ids count 1, 2, 3 within each value of the column, one after the other."""
        preview, users = self._preview, self._column.codes
        numbers = _numbers_of(preview)
        if numbers is None or self._column.distinct < 5 or self.count < 3 * len(preview.starts):
            return False
        rows = np.lexsort([preview.kept, preview.order, users])
        moves = np.diff(numbers[rows])[np.diff(users[rows]) == 0]
        moves = moves[moves != 0]
        by_part = np.argsort(self._parts, kind="stable")
        steps = np.diff(preview.order[by_part])[np.diff(self._parts[by_part]) == 0]
        if preview.share(preview.is_tied) > 0.5 and (steps == 1).mean() >= _NEARLY_ALL:
            # Steps start again in each session, so they do not tell which session came first.
            rows = np.lexsort([numbers, users])
            moves = np.diff(numbers[rows])[np.diff(users[rows]) == 0]
            return bool(moves.any() and (moves[moves != 0] == 1).mean() >= _NEARLY_ALL)
        if len(moves) < 3 or (moves == 1).mean() < _NEARLY_ALL:
            return False
        # The stages of a few long runs rise so too, but then the whole log's numbers only rise.
        anyones = np.diff(numbers[np.lexsort([preview.kept, preview.order])])
        is_mixed = preview.layout.order and (anyones < 0).sum() > 0.1 * self.count
        return bool(is_mixed or self.open_afresh())

    def are_visits_in_turn(self) -> bool:
        """Whether they follow each other within their id, and each opens as an episode does."""
        preview, name = self._preview, self._preview.layout.id_columns[-1]
        if names.is_user(name) or not names.candidates("episode", [name]):
            return False  # a machine's days, or a user's sessions, may be meant as one episode
        switches = (preview.is_pair & (np.diff(self._parts) != 0)).sum()
        later = self.count - len(preview.starts)
        is_of_many = self._column.distinct <= len(preview.starts) / 10  # as a day or a batch is
        return bool(is_of_many and later >= _NEARLY_ALL * switches and self.open_afresh())

    def open_afresh(self) -> bool:
        odds = self._opening_odds()
        return bool(odds.sum() > max(_OPENING_ODDS * len(odds), _SURE_ODDS))

    def go_on(self) -> bool:
        """Whether each surely takes up where the events before it left off."""
        odds = self._opening_odds()
        return bool(-odds.sum() > max(_OPENING_ODDS * len(odds), _SURE_ODDS))

    def _opening_odds(self) -> np.ndarray:
        """For the first symbol of each later part: log P(it opens) - log P(it follows the last).

        Both chances are counted without the event itself, and smoothed toward the symbol's share.
        """
        preview, symbols = self._preview, self._preview.symbols
        later = np.setdiff1d(self._firsts, preview.starts)
        if len(later) < _FEWEST_PARTS:
            return np.zeros(0)
        own, shares = symbols[later], np.bincount(symbols) / len(symbols)
        openers = preview.starts if len(preview.starts) >= _FEWEST_PARTS else self._firsts
        is_among = len(openers) == self.count
        opened = np.bincount(symbols[openers], minlength=len(shares))[own] - is_among
        opening = (opened + 8 * shares[own]) / (len(openers) - is_among + 8)
        is_inner = preview.is_pair & (np.diff(self._parts) == 0)
        steps = paired(symbols[:-1], symbols[1:])
        followed = np.bincount(steps, is_inner)[steps[later - 1]]
        seen = np.bincount(symbols[:-1], is_inner)[symbols[later - 1]]
        return np.log(opening) - np.log((followed + 8 * shares[own]) / (seen + 8))

    def finding(self) -> Finding:
        preview, name = self._preview, self.name
        counts = np.bincount(preview.owners[self._firsts])
        event, columns = int(preview.starts[counts.argmax()]), preview.layout.id_columns
        return Finding(
            "reused-ids",
            f"The ids in column {names.listed(columns)} seem to be used again for each value of "
            f"{name!r}, so different episodes are joined: {preview.episode(event)} has "
            f"{counts.max():,} such values.",
            (Remedy("To keep them apart", {"episode": (name, *columns)}),),
        )


def _numbers_of(preview: Preview) -> np.ndarray | None:
    """For each event the number that its id ends in, if all are small, as 3 and s3 are."""
    ids = preview[preview.layout.id_columns[-1]]
    if preview.layout.id_columns[1:] or not 2 <= ids.distinct <= _MOST_NUMBERS:
        return None
    texts = arrays.as_text(ids.values.dictionary_encode().dictionary).to_pylist()
    ends = [end for text in texts if (end := re.fullmatch(r"\D*(\d{1,4})", text))]
    return np.array([int(end[1]) for end in ends])[ids.codes] if len(ends) == len(texts) else None
