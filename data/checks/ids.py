"""Signs that ids join events which do not belong together, or lose those that do."""

import math
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from spectrail.data.checks.advice import where
from spectrail.data.checks.column import Column
from spectrail.data.checks.joined import Parts, check_joined, serial_numbers
from spectrail.data.checks.preview import Preview, paired
from spectrail.data.read.order import order_numbers, session_starts
from spectrail.data.values import arrays, names, numerals
from spectrail.data.values.findings import SMALL_SHARE, Finding, Remedy
from spectrail.data.values.layout import Layout

_NO_ID = (
    r"(?i)^\W*(nil|undefined|unknown|not.?set|missing|anonymous|0{8}[-0]*|f{8}[-f]*)\W*$"
    r"|^(0|-1|-?9{5,}|-99+|-?214748364[78]|4294967295|-?922337203685477580[78])$"
)
_EPISODE = "episode|session|visit|case|trace|sequence"
_USER = "(user|visitor|customer|client)(pseudo)?(id|name)?$"
# The digits that a spreadsheet shows or stores, or a double prints, and the zeros that prove it.
_DIGITS_KEPT = {6: 100, 15: 6, 17: 6}
_MOST_MARKERS = 8  # that are examined; each costs a pass over the preview, and a log has few
FEWEST_OF_A_GIANT = 100  # events
_FEWEST_OF_A_WORD = 20  # events of an id that may stand for none, and other ids beside it
_NEARLY_ALL = 0.9  # short of all, so that some dirty rows hide no pattern


def check_ids(preview: Preview) -> Iterator[Finding]:
    if preview.layout.episode is None:
        return
    users = [each for each in preview.others if _names_users(each, preview)]
    columns = [preview[name] for name in preview.layout.id_columns]
    found = [_mostly_null(preview), *map(_rounded, columns)]
    is_real = np.ones(len(preview), bool)
    for column in columns:
        if (is_none := _stands_for_none(column, preview, users)).any():
            found.append(_placeholder(column, is_none, preview, users))
            is_real &= ~is_none
    if is_real.any():
        found.append(
            _shared(preview, users, is_real) or check_joined(preview) or _giant(preview, is_real)
        )
    yield from filter(None, found)


def are_markers(texts: pa.Array) -> np.ndarray:
    """Which ids are spelt as programs spell "none"."""
    return ~arrays.is_valid(numerals.without_markers(texts)) | numerals.matches(texts, _NO_ID)


def are_of_users(layout: Layout) -> bool:
    """Whether the ids name people, who may well come back in every file."""
    last = layout.id_columns[-1]
    return names.is_user(last) or bool(re.search(_USER, names.key(last)))


def may_start_again(preview: Preview) -> bool:
    """Whether each file may have counted off its own ids.

    Machines and patients are numbered too, but they come in any order, and not all every day.
    """
    if (numbers := serial_numbers(preview)) is None:
        return False
    if re.search(_EPISODE, names.key(preview.layout.id_columns[-1])):
        return True
    turn = np.lexsort([numbers, preview.order if preview.layout.order else preview.kept])
    own = numbers[turn][preview.files[turn] == np.bincount(preview.files).argmax()]
    firsts = own[np.sort(np.unique(own, return_index=True)[1])]
    is_gapless = len(firsts) >= _NEARLY_ALL * (np.ptp(firsts) + 1)
    return bool(is_gapless or (np.diff(firsts) > 0).mean() >= _NEARLY_ALL)


def lone_events(preview: Preview) -> Finding:
    """For a log in which nearly every episode has turned out to have one event."""
    layout = preview.layout
    said = "Nearly every episode has only one event, so there is no sequence to learn."
    if layout.gap and preview.is_pair.any():
        remedy = Remedy(f"Pauses in {layout.order!r} cut them: try a longer --gap")
    elif layout.episode is None:
        remedy = Remedy("If rows belong together, name their id with --episode")
    else:
        said += f" Column {names.listed(layout.id_columns)} differs in nearly every row, as in"
        said += f" {preview.episode(0)}."
        others = [
            Remedy(f"If {c.name!r} is the id", {"episode": c.name}) for c in _other_ids(preview)
        ]
        remedy = next(iter(others), Remedy("Choose another with --episode"))
    remedies = [remedy]
    if not layout.is_list and preview[layout.observation[0]].values.type == pa.string():
        remedies.append(
            Remedy(f"If {layout.observation[0]!r} holds lists as text, add --split SEP")
        )
    return Finding("lone-events", said, tuple(remedies))


def _other_ids(preview: Preview) -> list[Column]:
    """The full columns that could be the episode's id, the finest first."""
    symbols = preview.logged[preview.layout.observation[0]].codes
    found = [
        column
        for column in (preview.logged[other.name] for other in preview.others)
        if (names.is_id(column.name) or names.is_user(column.name))
        and (column.codes >= 0).mean() >= 0.95
        and 0 < column.distinct < 0.9 * len(column.codes)
        and paired(column.codes, symbols).max() >= column.distinct  # else it is the symbol's id
    ]
    ids = preview.logged_ids[preview.has_id]
    # The fewer of its values one id has, the more it is the same thing by another name.
    return sorted(found, key=lambda c: (paired(ids, c.codes[preview.has_id]).max(), -c.distinct))


def _mostly_null(preview: Preview) -> Finding | None:
    layout, share = preview.layout, 1 - preview.has_id.mean()
    is_guess = layout.settings.episode is None
    # A user's id is null until the login, so the rows that are lost are the episodes' starts.
    many = 0.1 if is_guess and are_of_users(layout) else 0.5
    if share <= min(many, 0.25 if is_guess else 1) or not (others := _other_ids(preview)):
        return None
    example = others[0].shown(int((~preview.has_id & (others[0].codes >= 0)).argmax()))
    remedies = [Remedy("To keep them", {"episode": others[0].name})]
    remedies += [Remedy("To drop them", {"episode": layout.id_columns}, rereads=False)] * is_guess
    return Finding(
        "null-ids",
        f"Column {names.listed(layout.id_columns)} is null in {share:.0%} of the rows, which are "
        f"dropped, while {others[0].name!r} is full, with values such as {example!r}.",
        tuple(remedies),
        is_small=not (is_guess and share > many),
    )


def _rounded(column: Column) -> Finding | None:
    example = rounded_id(column.values, in_bits_too=True)
    return None if example is None else rounded(column.name, example)


def rounded_id(ids: pa.Array, in_bits_too: bool = False) -> str | None:
    """An example, if the ids have lost their last digits."""
    if ids.type != pa.string() and not arrays.is_number(ids.type):
        return None
    texts = arrays.as_text(ids.drop_null().unique()[:200])
    # A hexadecimal id may be 12e45, but not with a point or a sign.
    is_short = numerals.matches(texts, r"^\d([.,]\d{1,14}[eE]\+?|[eE]\+)\d\d$")
    if is_short.any():
        return texts[int(is_short.argmax())].as_py()
    is_long = numerals.matches(texts, r"^-?\d{8,30}$")
    digits = [text.lstrip("-") for text in texts.filter(arrays.from_numpy(is_long)).to_pylist()]
    is_cut = any(_are_cut(digits, *each) for each in _DIGITS_KEPT.items())
    if in_bits_too and math.gcd(*map(int, digits)) % 3:  # days in seconds end in zero bits too
        bits = [f"{int(text):b}" for text in digits]
        is_cut |= any(_are_cut(bits, kept, 20) for kept in (24, 53))
    return max(digits, key=len) if is_cut else None


def rounded(name: str, example: str, file: str | None = None) -> Finding:
    return Finding(
        "rounded-ids",
        f"The ids in column {name!r}{f' of {file}' if file else ''} look rounded, such as "
        f"{example!r}, as by a spreadsheet or a floating-point type, so different episodes may "
        "have merged.",
        (Remedy("Export them again as text, or choose another --episode"),),
    )


def _are_cut(texts: list[str], kept: int, evidence: int) -> bool:
    """Whether the long ones use their first `kept` digits, and have only zeros after those."""
    long = [each for each in texts if len(each) > kept]
    used = max((len(each.rstrip("0")) for each in long), default=0)
    return used == kept and sum(len(each) - kept for each in long) >= evidence


def _names_users(column: Column, preview: Preview) -> bool:
    """In a log of cases, the user is whoever worked on a step."""
    ids, key = preview.layout.id_columns, names.key(column.name)
    if any(re.search(f"case|trace|{_USER}", names.key(name)) for name in ids):
        return False
    is_user = names.is_user(column.name) or re.search(_USER, key)
    return bool(is_user and (_are_visits(preview) or names.is_id(column.name)))


def _stands_for_none(column: Column, preview: Preview, users: list[Column]) -> np.ndarray:
    """A mask of the events. NA among AA and AB, or 0 before 1, must also hold too many of them."""
    if pa.types.is_temporal(column.values.type):
        return np.zeros(len(preview), bool)
    texts = arrays.as_text(column.values.dictionary_encode().dictionary)
    sizes = np.bincount(column.codes + 1)[1:]
    is_marker = are_markers(texts) | _is_a_large_word(texts, sizes)
    others = texts.filter(arrays.from_numpy(~is_marker))
    is_none = np.zeros(len(preview), bool)
    for code in np.flatnonzero(is_marker)[:_MOST_MARKERS]:
        text, events = texts[int(code)].as_py(), column.codes == code
        is_vast = sizes[code] >= max(5 * sizes[~is_marker].max(initial=0), _FEWEST_OF_A_WORD)
        if text == "0" and numerals.matches(others, r"^\d{1,3}$").any():
            # It may be the first of the serial numbers, and steps that count through it show that.
            is_counted = preview.layout.order and (np.diff(preview.order[events]) == 1).all()
            if is_counted or not is_vast or len(others) < _FEWEST_OF_A_WORD:
                continue
        shape = re.sub("[1-9]", r"\\d+", re.escape(text))
        shape = "[A-Za-z]" * len(text) if text.isalpha() else shape
        is_alone = len(others) < 3  # so that nothing shows what an id is like
        is_odd = text != "0" and not (is_alone or numerals.matches(others, f"^{shape}$").any())
        is_shared = any(len(_users_in(each, events)) > 1 for each in users)
        is_large = sizes[code] > max(3 * np.median(sizes), 2 * sizes[~is_marker].max(initial=0))
        if is_alone or (text == "-1" and not is_odd):  # it may be a long episode like any other
            is_large &= sizes[code] >= FEWEST_OF_A_GIANT
        # One of the usual size joins nothing, unless it is of a kind that no other id is.
        is_number = numerals.matches(others, r"^\d+$").all()
        is_odd &= bool(sizes[code] >= 2 * np.median(sizes) or is_number)
        if is_odd or is_shared or is_large:
            is_none |= events
    return is_none


def _is_a_large_word(texts: pa.Array, sizes: np.ndarray) -> np.ndarray:
    """A mask of the ids: the only one without a digit, if it is also far the largest."""
    is_word = ~numerals.matches(texts, r"\d")
    if is_word.sum() != 1 or len(texts) < _FEWEST_OF_A_WORD:
        return np.zeros(len(texts), bool)
    return is_word & (sizes >= max(5 * sizes[~is_word].max(), _FEWEST_OF_A_WORD))


def _users_in(users: Column, events: np.ndarray) -> np.ndarray:
    return np.unique(users.codes[events & (users.codes >= 0)])


def _placeholder(
    column: Column, is_none: np.ndarray, preview: Preview, users: list[Column]
) -> Finding:
    codes, firsts, counts = np.unique(column.codes[is_none], return_index=True, return_counts=True)
    values = [column.text(row) for row in np.flatnonzero(is_none)[firsts[np.argsort(-counts)]]]
    is_worst = column.codes == codes[counts.argmax()]
    sharing = max(((len(_users_in(each, is_worst)), each.name) for each in users), default=(0, ""))
    whose = f" of {sharing[0]:,} values of {sharing[1]!r}" * (sharing[0] > 1)
    share = float(is_none.mean())
    return placeholder(preview.layout, column.name, values, share, whose)


def placeholder(
    layout: Layout, name: str, ids: list[str], share: float, whose: str = ""
) -> Finding:
    return Finding(
        "placeholder-id",
        f"The id {ids[0]!r} in column {name!r} seems to stand for none, and joins {share:.1%} of "
        f"the events{whose}.",
        (Remedy("To leave them out", where(layout, name, "!=", *ids)),),
        is_small=share < SMALL_SHARE,
    )


def _shared(preview: Preview, users: list[Column], is_real: np.ndarray) -> Finding | None:
    for user in sorted(users, key=lambda each: each.values.null_count):
        is_known = is_real & (user.codes >= 0) & ~_stands_for_none(user, preview, [])
        owners = preview.owners[is_known]
        firsts = np.unique(paired(owners, user.codes[is_known]), return_index=True)[1]
        counts = np.bincount(owners[firsts], minlength=preview.owners.max() + 1)
        share = (counts > 1)[preview.owners].mean()
        if share < SMALL_SHARE or _are_logins(preview, user, is_known):
            continue
        if not _are_workers(preview, user):
            return _joined_users(preview, user, counts, bool(share < 2 * SMALL_SHARE))
    return None


def _are_workers(preview: Preview, user: Column) -> bool:
    """Whether a few users take over many episodes from each other, as a help desk's do."""
    is_few = user.distinct <= len(preview.starts) / 3
    return is_few and not _are_visits(preview) and Parts(preview, user).go_on()


def _are_visits(preview: Preview) -> bool:
    return any(re.search("session|visit", names.key(name)) for name in preview.layout.id_columns)


def _are_logins(preview: Preview, user: Column, is_known: np.ndarray) -> bool:
    """Whether an id changes its user just once, and with no longer a pause than usual."""
    owners, codes = preview.owners[is_known], user.codes[is_known]
    is_pair = owners[1:] == owners[:-1]
    is_switch = is_pair & (codes[1:] != codes[:-1])
    switches = np.bincount(owners[1:][is_switch])
    if not preview.layout.order or (switches[switches > 0] == 1).mean() < _NEARLY_ALL:
        return False
    pauses = np.diff(order_numbers(preview.order[is_known], preview.layout))
    return bool(
        np.median(pauses[is_switch]) <= 5 * np.median(pauses[is_pair]) and len(switches) > 9
    )


def _joined_users(preview: Preview, user: Column, counts: np.ndarray, is_small: bool) -> Finding:
    """`counts` are the users of each id."""
    event, columns = int(preview.owners.searchsorted(counts.argmax())), preview.layout.id_columns
    return Finding(
        "shared-ids",
        f"{(counts > 1).sum() / (counts > 0).sum():.0%} of the ids in column "
        f"{names.listed(columns)} span several users, so different users' events are joined: "
        f"{preview.episode(event)} has {counts.max():,} values of {user.name!r}.",
        (Remedy("To keep them apart", {"episode": (user.name, *columns)}),),
        is_small=is_small,
    )


def _giant(preview: Preview, is_real: np.ndarray) -> Finding | None:
    layout = preview.layout
    offsets = np.append(preview.starts, len(preview))
    offsets = session_starts(preview.order if layout.order else None, offsets, layout)
    sizes = np.diff(offsets) * is_real[offsets[:-1]]
    ranked = np.sort(sizes[sizes > 0])[::-1]
    event = int(offsets[sizes.argmax()])
    own = slice(event, event + ranked[0])
    # One long episode may fill the place that was looked at, though it is little of the log.
    is_fair = preview.is_whole or np.ptp(preview.kept[own]) > len(preview) / 3
    is_one_run = (
        layout.is_list or (np.diff(preview.order[own]) == 1).all()
    )  # its steps vouch for it
    if len(ranked) < 4 or not is_fair or is_one_run:
        return None
    column = max((preview[name] for name in layout.id_columns), key=lambda each: each.distinct)
    sizes = ranked[0], ranked[min(len(ranked) // 8 + 1, 3)], np.median(ranked), len(preview)
    return giant(layout, column.name, column.text(event), *sizes)


def giant(
    layout: Layout, name: str, text: str, size: int, runner_up: int, usual: float, events: int
) -> Finding | None:
    """`runner_up` is the size of one of the next largest ids. In a long tail, it is close."""
    share = size / events
    if size < max(FEWEST_OF_A_GIANT, 50 * usual, 10 * runner_up) or share < SMALL_SHARE:
        return None
    return Finding(
        "giant-id",
        f"One id, {name} {text[:60]!r}, holds {share:.0%} of the events, where a usual episode "
        f"has {usual:.3g}.",
        (Remedy("If it is a robot, or stands for none", where(layout, name, "!=", text)),),
        is_small=bool(share < 5 * SMALL_SHARE and size < 1_000 * usual),
    )
