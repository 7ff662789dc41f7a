"""Signs that one event is logged in several rows."""

import re

import numpy as np
import pyarrow as pa

from spectrail.data.checks.advice import where
from spectrail.data.checks.column import Column
from spectrail.data.checks.joined import Parts
from spectrail.data.checks.preview import Preview, paired
from spectrail.data.values import names, numerals
from spectrail.data.values.findings import SMALL_SHARE, Finding, Remedy
from spectrail.data.values.times import SECOND

_MOST_STAGES = 12  # a lifecycle has a handful of values, such as start and complete
_NEARLY_ALL = 0.9  # short of all, so that some dirty rows hide no pattern
_MANY_AT_ONE_TIME = 0.05  # of the rows. A few events do share a millisecond.
_BEYOND_CLICKS = 0.15  # of the rows, where a double click takes less than a step of the order


def check_repeats(preview: Preview) -> Finding | None:
    """Rows of one activity's stages may share an id as well, so those are looked for first."""
    activities = paired(preview.owners, preview.symbols)
    if activities.max() + 1 == len(preview):
        return None
    for column in preview.others if preview.layout.has_symbols else ():
        if found := _doubled(preview, column, activities):
            return found
    if preview.layout.unique:
        return None
    for column in sorted(preview.others, key=lambda column: not _names_events(column)):
        if found := _redelivered(preview, column):
            return found
    return _identical(preview)


def _doubled(preview: Preview, column: Column, activities: np.ndarray) -> Finding | None:
    """Whether, in an episode, a symbol comes as often with one value as with another."""
    if not 2 <= column.distinct <= _MOST_STAGES or (column.numbers and column.distinct > 2):
        return None
    codes, count = column.codes, activities.max() + 1
    stages = np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[:2]
    counts = [np.bincount(activities[codes == stage], minlength=count) for stage in stages]
    is_even = (counts[0] == counts[1]) & (counts[0] > 0)
    # Only some activities may have two stages, but then those nearly always do.
    if is_even.sum() < max(count / 2, 3):
        symbols = np.zeros(count, np.int64)
        symbols[activities] = preview.symbols
        needed = np.maximum(_NEARLY_ALL * np.bincount(symbols), 10)
        is_even &= (np.bincount(symbols, is_even) >= needed)[symbols]
        if is_even[activities].mean() < 5 * SMALL_SHARE:
            return None
        # Episodes that share an id double the symbol that they all open with, and not the others.
        has_both = np.all([np.bincount(symbols, each) > 0 for each in counts], axis=0)
        if has_both[preview.symbols].mean() >= _NEARLY_ALL and preview.layout.episode:
            parts = Parts(preview, column)
            if is_even[activities].mean() < 0.5 and parts.open_afresh():
                return parts.finding()
    places = [np.bincount(activities, (codes == s) * np.arange(len(codes)), count) for s in stages]
    in_turn = (places[0] < places[1])[is_even].mean()
    if max(in_turn, 1 - in_turn, is_even.mean()) < _NEARLY_ALL:
        return None
    stages = stages if in_turn >= 0.5 else stages[::-1]
    activity = activities == is_even.argmax()
    first, last = (int((activity & (codes == stage)).argmax()) for stage in stages)
    layout = preview.layout
    keep_one = Remedy("To keep one", where(layout, column.name, "=", column.text(last)))
    has_first, has_last = (np.isin(activities, activities[codes == s]).all() for s in stages)
    if not has_last:
        # It may end in several ways. If it need not end at all, the first stage is the one.
        sign = "=" if has_first else "!="
        keep_one = Remedy("To keep one", where(layout, column.name, sign, column.text(first)))
    return Finding(
        "lifecycle",
        f"Column {column.name!r} doubles the activities, as a lifecycle does: in "
        f"{preview.episode(first)}, {preview.symbol(first)} comes with {column.shown(first)!r} and "
        f"again with {column.shown(last)!r}.",
        (
            keep_one,
            Remedy("To tell them apart", {"observation": (*layout.observation, column.name)}),
        ),
    )


def _names_events(column: Column) -> bool:
    return bool(re.search("(event|message|insert)(uu)?id$|^uuid$", names.key(column.name)))


def _numbers_events(column: Column) -> bool:
    name = names.key(column.name)
    return bool(names.is_counter(column.name) and re.search("seq|event|hit|offset", name))


def _holds_tokens(column: Column) -> bool:
    """Whether nearly every row has a code of its own, such as a UUID."""
    if column.values.type != pa.string() or 3 * column.distinct < len(column.codes):
        return False
    head = column.values[:200]
    is_code = numerals.matches(head, r"^[-\w]+$") & numerals.matches(
        head, r"[a-zA-Z].*\d|\d.*[a-z]"
    )
    return bool(is_code.mean() >= _NEARLY_ALL and column.times is None)


def _redelivered(preview: Preview, column: Column) -> Finding | None:
    if names.is_user(column.name) or not column.distinct:
        return None
    if not (names.is_id(column.name) or _numbers_events(column) or _holds_tokens(column)):
        return None
    events = np.flatnonzero(column.codes >= 0)
    codes = column.codes[events]
    own = paired(preview.owners[events], codes)
    _, firsts = np.unique(own, return_index=True)
    repeats = np.flatnonzero(firsts[own] != np.arange(len(own)))
    originals, repeats = events[firsts[own[repeats]]], events[repeats]
    is_alike = preview.symbols[originals] == preview.symbols[repeats]
    if not len(repeats) or is_alike.mean() < _NEARLY_ALL or len(firsts) < 0.3 * len(events):
        return None
    # The id of an item comes again with its symbol too, but in other episodes as well.
    is_global = len(firsts) - column.distinct <= 0.05 * len(repeats)
    restarts = paired(codes, preview.symbols[events]).max() >= 1.5 * column.distinct
    is_of_the_episode = len(firsts) == len(np.unique(preview.owners[events]))
    if not (is_global or (restarts and (_names_events(column) or _numbers_events(column)))):
        return None
    if is_of_the_episode and not _names_events(column):
        return None
    event, share = int(repeats[is_alike.argmax()]), len(repeats) / len(preview)
    return Finding(
        "retries",
        f"{share:.1%} of the rows repeat an event id in column {column.name!r}: in "
        f"{preview.episode(event)}, {column.shown(event)!r} comes again with "
        f"{preview.symbol(event)}.",
        (Remedy("To keep the first of each", {"unique": column.name}),),
        is_settled=_names_events(column) and is_global and bool(is_alike.all()),
        is_small=share < SMALL_SHARE,
    )


def _come_late(preview: Preview, is_same: np.ndarray) -> bool:
    """Whether the repeats lie after later events, in files that are otherwise in order."""
    is_back = np.diff(preview.kept) < 0
    follows_one = preview.is_ordered & np.append(False, is_same[:-1])
    others = preview.is_ordered & ~follows_one
    return bool(
        is_back[follows_one].sum() > follows_one.sum() / 2
        and is_back[others].sum() <= SMALL_SHARE * others.sum()
    )


def _run_again(preview: Preview) -> Finding | None:
    """With no order: ids whose rows lie together, and later come once more, all alike."""
    if preview.layout.is_list:
        return None
    is_break = preview.is_pair & (np.diff(preview.kept) != 1)
    sizes = np.diff(preview.starts, append=len(preview))
    halves = np.repeat(sizes // 2, sizes)
    places = np.arange(len(preview)) - np.repeat(preview.starts, sizes)
    twins = np.where(places < halves, np.arange(len(preview)) + halves, np.arange(len(preview)))
    is_odd = preview.symbols != preview.symbols[twins]
    is_odd |= np.append(is_break, False) != (places == halves - 1)
    is_twice = ~np.logical_or.reduceat(is_odd, preview.starts) & (sizes % 2 == 0) & (sizes > 2)
    share = sizes[is_twice].sum() / 2 / len(preview)
    if is_twice.sum() < max(is_break.sum() / 3, 3) or share < SMALL_SHARE:
        return None
    event = int(preview.starts[is_twice.argmax()])
    return Finding(
        "copies",
        f"{share:.1%} of the rows repeat a whole episode: in {preview.file(event)}, "
        f"{preview.episode(event)} comes twice, alike.",
        (Remedy("Remove the copies"),),
    )


def _identical(preview: Preview) -> Finding | None:
    """Rows alike in every column, too many, too late or too exact for double clicks."""
    layout = preview.layout
    if not layout.order:
        return _run_again(preview)
    if not preview.is_tied.any():
        return None
    steps = np.diff(preview.order)[preview.is_ordered]
    if layout.order_kind == "time":
        is_fine, many = (steps % SECOND != 0).sum() > len(steps) / 2, _MANY_AT_ONE_TIME
    else:
        is_fine, many = (steps == 1).sum() >= max(_NEARLY_ALL * len(steps), 1), SMALL_SHARE
    is_same = preview.is_tied & ~preview.is_change
    for column in preview.others:
        is_same &= np.diff(column.codes) == 0
    is_coarse = (preview.is_tied & ~is_same).sum() > is_same.sum() / 10  # other events tie too
    if not is_fine:
        # Ids that start again in each file open alike, at the time 0.
        is_same &= (np.diff(preview.files) == 0) | (preview.order[1:] != preview.order.min())
        many = _MANY_AT_ONE_TIME if _come_late(preview, is_same) else _BEYOND_CLICKS
    if is_coarse or is_same.sum() < max(many * len(preview), 3):
        return None
    event, order = int(is_same.argmax()), preview[layout.order or ""]
    remedies = [Remedy("Remove the copies")]
    if is_fine and (is_same == preview.is_tied).all() and not layout.clock:
        remedies.append(Remedy("Or, to keep the first of each", {"unique": order.name}))
    files = dict.fromkeys(preview.file(each) for each in (event, event + 1))
    return Finding(
        "copies",
        f"{is_same.sum() / len(preview):.1%} of the rows repeat another in every column: in "
        f"{' and '.join(files)}, {preview.episode(event)} has {preview.symbol(event)} twice at "
        f"{order.name} {order.shown(event)!r}.",
        tuple(remedies),
    )
