"""Column names: matching them loosely, and the usual ones for each part."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import chain

from spectrail.errors import UnreadableError

USERS = "user_id user uid visitor_id customer_id client_id user_pseudo_id"
# For each flag, tiers of names. The first tier with any match decides, and must have only one.
USUAL = {
    "episode": (
        "episode",
        "episode_id session_id session user_session case_id case case:concept:name trace_id "
        "visit_id sequence_id",
        USERS,
    ),
    "order": (
        "step",
        "timestamp time:timestamp time ts datetime date event_time event_timestamp event_ts "
        "complete_timestamp",
        "created_at occurred_at start_time start_timestamp event_date",
        "seq sequence_number step_index event_index",
    ),
    "observation": (
        "observation observations",
        "event events activity concept:name event_name event_type activity_name",
    ),
}
_COUNTERS = "index idx order ordinal position step counter number num no"
_MOST_LISTED = 40  # columns in a message, which then stays readable


@lru_cache(maxsize=1 << 14)
def key(name: str) -> str:
    """The same for "Session ID", "sessionId" and "session_id"."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_.:@-]+", "", folded) or folded.strip()


USUAL_KEYS = frozenset(map(key, " ".join(chain(*USUAL.values())).split()))


def is_in(name: str, tier: str) -> bool:
    return key(name) in map(key, tier.split())


def find(name: str, names: Sequence[str], taken: Collection[str] = ()) -> str | None:
    """`name` as `names` spell it. Those in `taken` are other columns, however alike."""
    found = [name] * names.count(name)
    found = found or [each for each in names if key(each) == key(name) and each not in taken]
    if found[1:]:
        raise UnreadableError(
            f"several columns could be {name!r}: {listed(found)}. Rename all but one"
        )
    return found[0] if found else None


def candidates(part: str, names: Sequence[str]) -> list[str]:
    """The columns with a usual name for `part`, from the best tier that has any."""
    for tier in USUAL[part]:
        if found := [name for name in names if is_in(name, tier)]:
            is_finer = any(key(name) not in ("date", "time") for name in found)
            return [name for name in found if not (is_finer and key(name) == "date")]
    return []


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:60]) for name in names[:_MOST_LISTED]) or "none"
    return shown + (f" and {len(names) - _MOST_LISTED:,} more" if names[_MOST_LISTED:] else "")


def suggestion(name: str, names: Sequence[str]) -> str:
    close = difflib.get_close_matches(name, names, 1)
    return f" (did you mean {close[0]!r}?)" if close else ""


def words(name: str) -> list[str]:
    """Of "createdAt" and of "created_at" alike."""
    return re.split(r"[\s_.:@-]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_usual_order(name: str) -> bool:
    return bool(candidates("order", [name]))


def is_timely(name: str) -> bool:
    """Whether the name suggests that the column holds times."""
    parts = words(name)
    return bool(
        {"ts", "at"} & set(parts) or re.search("time|date|epoch|when|stamp", " ".join(parts))
    )


def is_id(name: str) -> bool:
    return bool(re.search("id$|^key$", words(name)[-1]))


def is_counter(name: str) -> bool:
    """Whether the name suggests a sequence number."""
    return bool(re.search("seq|offset", key(name))) or is_in(words(name)[-1], _COUNTERS)


def is_user(name: str) -> bool:
    return is_in(name, USERS)
