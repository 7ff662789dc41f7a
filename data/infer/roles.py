"""Which column plays which part: as the flags say, or else by the usual names."""

import logging
import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeGuard

import numpy as np
import pyarrow as pa

from spectrail.data.infer.order import completed
from spectrail.data.infer.survey import Sample, Survey
from spectrail.data.read.lists import lengths_of, split_lists, text_lists
from spectrail.data.read.order import holds_bare_clocks, holds_clocks
from spectrail.data.read.where import parse_condition
from spectrail.data.sources import paths
from spectrail.data.values import arrays, names
from spectrail.data.values.canonical import number_of
from spectrail.data.values.findings import Finding, Remedy, report
from spectrail.data.values.layout import (
    MOST_FIELDS,
    NO_SYMBOL,
    Layout,
    ReadSettings,
    one_or_several,
    several,
)
from spectrail.data.values.numerals import matches
from spectrail.errors import InputError, UnreadableError

log = logging.getLogger("spectrail")

_WAYS_OUT = {
    "observation": "Name it with --observation COL, or model a table with --family tree.",
    "episode": "Name it with --episode COL, or pass --episode none if the log is one long episode.",
    "order": "Name it with --order COL, or pass --order none to keep the files' order.",
}


def named(survey: Survey, flag: str, name: str) -> str:
    """The column that a flag names, as the log spells it."""
    try:
        found = names.find(name, survey.names)
    except UnreadableError as error:
        raise InputError(f"{survey.first.url}: {error}.") from None
    if found is None:
        _check_header(survey)
        raise InputError(
            f"{survey.first.url} has no column {name!r}{names.suggestion(name, survey.names)}. "
            f"Its columns are {names.listed(survey.names)}. Name one of them in --{flag}."
        )
    return found


def with_parts(layout: Layout, survey: Survey) -> Layout:
    """The columns of a log of sequences."""
    settings = layout.settings
    action = named(survey, "action", settings.action) if settings.action else None
    reward = named(survey, "reward", settings.reward) if settings.reward else None
    unique = named(survey, "unique", settings.unique) if settings.unique else None
    ids = [named(survey, "episode", name) for name in several(settings.episode) if _is_set(name)]
    time = _given_order(survey, settings.time, "time")
    order = _given_order(survey, settings.order) if settings.order else time
    if time[1:] and time != order:
        raise InputError("A date and a time of day in --time must be the order too. Drop --order.")
    given = [part for text in settings.attribute for part in _split(survey, text)]
    attributes = list(dict.fromkeys(named(survey, "attribute", name) for name in given))
    then_by = [named(survey, "then-by", name) for name in settings.then_by]
    given = [part for text in settings.field for part in _split(survey, text)]
    fields = list(dict.fromkeys(named(survey, "field", name) for name in given))
    is_bare = _has_only_fields(settings, survey)
    observation = [
        named(survey, "observation", name) for name in settings.observation * (not is_bare)
    ]
    _check_fields(fields, {"observation": observation, "episode": ids, "attribute": attributes})
    taken = [action, reward, *ids, *order, *then_by, *observation, *time, *attributes, *fields]
    if is_bare:
        observation = fields[:1]  # which shows whether the rows hold lists
    elif not observation:
        found = _usual(survey, "observation", taken)
        if fields and not found:
            raise InputError(
                f"{survey.first.url} has no column with a usual name for the observation. Name it "
                "with --observation COL, or give --observation none if events have only fields."
            )
        observation = _only(survey, "observation", found)
    if settings.split:
        beside = [*observation[1:], action, reward, *time, *order, *then_by, unique, *fields]
        survey.splits = _split_columns(survey, observation[0], beside, settings.split)
    is_list = _holds_lists(survey, observation, settings.accept)
    if settings.episode is None:
        found = _usual(survey, "episode", taken)
        # A list is already an episode, which a user's id must not join to others.
        found = [name for name in found if not is_list or settings.gap or not names.is_user(name)]
        if not (found or is_list):
            report([_text_lists(survey, observation[0])], settings.accept)
        ids = _only(survey, "episode", found) if found or not is_list else []
    if settings.order is None and not time and (ids or not is_list or settings.idle):
        order = _usual_order(survey, settings.pause, taken, is_list)
    if then_by and not order:
        raise InputError(
            f"--then-by breaks ties in the order, and there is none. Give --order {then_by[0]!r}."
        )
    tested = [named(survey, "where", parse_condition(text).column) for text in settings.where]
    by_event = [*order[:1], *tested]  # if one of these holds lists, each event is read as a row
    return replace(
        _ordered_by(layout, *order),
        episode=one_or_several(list(dict.fromkeys(ids))),
        observation=(NO_SYMBOL,) if is_bare else tuple(observation),
        keeps_null_parts=len(observation) > 1,
        fields=tuple(fields),
        action=action,
        reward=reward,
        is_list=is_list,
        then_by=tuple(then_by),
        unique=unique,
        time=next(iter(time), None),
        attributes=tuple(attributes),
        splits=tuple(survey.splits),
        unnests=is_list and bool(then_by or unique or any(_is_list(survey, n) for n in by_event)),
    )


def with_columns(layout: Layout, survey: Survey) -> Layout:
    """The columns of a table."""
    order = _given_order(survey, layout.settings.order)
    given = [part for text in layout.settings.columns for part in _split(survey, text)]
    columns = [named(survey, "columns", name) for name in given] or _all_columns(survey, order)
    return replace(_ordered_by(layout, *order), columns=tuple(dict.fromkeys(columns)))


def announce(layout: Layout) -> None:
    """Log what was chosen without a flag."""
    settings = layout.settings
    chosen = [
        f"{name!r} as the {part}"
        for part, name, given in (
            ("episode", layout.episode, settings.episode),
            ("order", layout.order_flag, settings.order or settings.time),
            ("observation", layout.observation[0], settings.observation),
        )
        if name and not given and name not in names.USUAL[part][0].split()
    ]
    if chosen:
        log.info("Using column %s.", ", ".join(chosen))
    if isinstance(layout.episode, str) and not settings.gap and names.is_user(layout.episode):
        said = f"Column {layout.episode!r} names users, so all that a user ever did is one episode."
        remedy = Remedy("To split it into sessions at pauses", {"gap": "30m"})
        report([Finding("user-ids", said, (remedy,), is_small=True)], settings.accept)
    if not layout.order and not settings.order and not layout.is_list:
        log.info(
            "No column has a usual name for the order, so it is the files' unless one shows it."
        )


def _has_only_fields(settings: ReadSettings, survey: Survey) -> bool:
    """Whether the flags say --observation none."""
    if [name.lower() for name in settings.observation] != [NO_SYMBOL]:
        return False
    if not settings.field and not names.find(NO_SYMBOL, survey.names):
        raise InputError(
            "With --observation none the events have only fields. Name them with --field COL."
        )
    return bool(settings.field)


def _check_fields(fields: list[str], others: dict[str, list[str]]) -> None:
    if len(fields) > MOST_FIELDS:
        raise InputError(f"There are {len(fields):,} fields, and the limit is {MOST_FIELDS}.")
    for flag, columns in others.items():
        for name in set(fields) & set(columns):
            raise InputError(f"Column {name!r} cannot be both --{flag} and --field. Choose one.")


def _ordered_by(layout: Layout, order: str | None = None, clock: str | None = None) -> Layout:
    return replace(layout, order=order, clock=clock)


def _is_set(flag: str | None) -> TypeGuard[str]:
    return flag is not None and flag.lower() != "none"


def _split(survey: Survey, text: str) -> list[str]:
    return [text] if text in survey.names else [part.strip() for part in text.split(",")]


def _usual(survey: Survey, part: str, taken: Sequence[str | None]) -> list[str]:
    """Columns that every surveyed file has come first, since others may have been added later."""
    pools = ([n for n in pool if n not in taken] for pool in (survey.shared_names, survey.names))
    return next(filter(None, (names.candidates(part, pool) for pool in pools)), [])


def _only(survey: Survey, part: str, found: list[str]) -> list[str]:
    if found[1:]:
        raise InputError(
            f"{survey.first.url} has several columns that could be the {part}: "
            f"{names.listed(found)}. {_WAYS_OUT[part]}"
        )
    if not found:
        _check_header(survey)
        raise InputError(
            f"{survey.first.url} has no column {part!r}, nor one with another usual name for it. "
            f"Its columns are {names.listed(survey.names)}. {_WAYS_OUT[part]}"
        )
    return found


def _check_header(survey: Survey) -> None:
    """For when a column is not found: the names may be no names at all."""
    is_wordy = any(len(name.split()) > 3 and re.search(r"\d", name) for name in survey.names)
    is_dated = any(re.search(r"\d\d:\d\d:\d\d|\d{4}-\d\d-\d\d", name) for name in survey.names)
    if (is_wordy or is_dated) and not names.USUAL_KEYS & set(map(names.key, survey.names)):
        said = f"{survey.first.url} has no header row: it begins {' '.join(survey.names)[:80]!r}."
        if not is_wordy:
            raise InputError(f"{said} Add a first row that names its columns.")
        raise InputError(
            f"{said} Raw log lines must be cut into named columns first. If the id is a line's "
            "1st word and the event its 7th: "
            """awk 'BEGIN {print "episode\\tevent"} {print $1 "\\t" $7}' FILE > log.tsv"""
        )


def _given_order(survey: Survey, flag: str | None, option: str = "order") -> list[str]:
    """No column, one, or a date and a time of day."""
    parts = _split(survey, flag) if _is_set(flag) else []
    order = [named(survey, option, name) for name in parts]
    if order[2:] or (order[1:] and not _holds(survey, order[1], holds_clocks, holds_bare_clocks)):
        ties = "".join(f" --then-by {name!r}" for name in order[1:])
        raise InputError(
            f"--{option} takes one column, or a date and a time of day as DATE,TIME. To break "
            f"ties, give --{option} {order[0]!r}{ties}."
        )
    if list(map(names.key, order)) == ["date"]:
        times = [name for name in survey.names if names.key(name) == "time"][:1]
        order += [name for name in times if _holds(survey, name, holds_clocks)]
    return order


def _usual_order(
    survey: Survey, gap: str | None, taken: Sequence[str | None], is_list: bool
) -> list[str]:
    unasked = [*taken, *survey.folder_names]  # folders are too coarse to order events by
    found = _usual(survey, "order", unasked)
    if gap and math.isnan(number_of(gap)) and list(map(names.key, found)) == ["step"]:
        found = _usual(survey, "order", [*unasked, *found]) or found  # steps have no duration
    if is_list:  # a list of times beside the events is already in their order
        found = [name for name in found if not _is_list(survey, name)]
    pair = sorted(found, key=names.key)
    is_pair = list(map(names.key, pair)) == ["date", "time"]
    if is_pair and _holds(survey, pair[1], holds_clocks, holds_bare_clocks):
        return pair
    others = [name for name in survey.shared_names if names.is_timely(name) and name not in taken]
    return found and completed(_only(survey, "order", found)[0], others, survey)


def _holds(survey: Survey, name: str, *tests: Callable[[pa.Array], bool]) -> bool:
    return any(test(each.values) for each in survey.samples([name])[name] for test in tests)


def _is_list(survey: Survey, name: str) -> bool:
    return any(sample.is_list for sample in survey.samples([name])[name])


def _holds_lists(survey: Survey, observation: list[str], accepted: Sequence[str]) -> bool:
    samples = survey.samples(observation)
    are_lists = [any(sample.is_list for sample in samples[name]) for name in observation]
    if any(are_lists) and not are_lists[0]:
        raise InputError("Give the column of lists as the first --observation.")
    for name in (name for name, is_list in zip(observation, are_lists, strict=True) if is_list):
        if fields := [other for other in survey.names if other.startswith(f"{name}.")]:
            raise InputError(
                f"{survey.first.url}: column {name!r} holds lists of records. Name one of their "
                f"fields with --observation: {names.listed(fields)}."
            )
    is_plural = names.key(observation[0]) in ("observations", "events")
    if is_plural and any(map(_holds_lists_as_text, samples[observation[0]])):
        report([_text_lists(survey, observation[0])], accepted)
    return are_lists[0]


def _text_lists(survey: Survey, name: str) -> Finding | None:
    samples = survey.samples([name])[name]
    texts = (each.values for each in samples if arrays.value_type(each.values.type) == pa.string())
    return next((text_lists(name, each) for each in texts), None)


def _split_columns(
    survey: Survey, first: str, beside: Sequence[str | None], separator: str
) -> list[str]:
    """The observation, and the columns beside it whose text has as many items in each row."""
    samples = survey.samples(wanted := [first, *filter(None, beside)])
    lengths = {}
    for name in (name for name in wanted if samples[name]):
        with suppress(UnreadableError):
            lengths[name] = lengths_of(split_lists(samples[name][0].values, separator))
    own = lengths.pop(first, np.zeros(0))
    alike = [name for name, each in lengths.items() if np.array_equal(each, own)]
    return [first, *alike * bool(own.max(initial=0) > 1)]


def _holds_lists_as_text(sample: Sample) -> bool:
    if sample.values.type != pa.string() or sample.values.null_count == len(sample.values):
        return False
    return bool(matches(sample.values.drop_null(), r"(?s)^\[.*\]$").all())


def _all_columns(survey: Survey, order: list[str]) -> list[str]:
    dated = paths.date_keys(survey.first.partitions) & survey.folder_names
    columns = [name for name in survey.names if name not in order and name not in dated]
    # pandas saves its index under such names.
    columns = [name for name in columns if name and not name.startswith("__index_level_")]
    if len(set(columns)) < len(columns):
        repeated = next(name for name in columns if columns.count(name) > 1)
        raise InputError(
            f"{survey.first.url} has several columns named {repeated!r}. Give it a header row "
            "with a different name for each column."
        )
    return columns
