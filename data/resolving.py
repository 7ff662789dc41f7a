"""Settling which columns play which part, from the flags and a survey of the log."""

import codecs
import logging
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from spectrail.data import arrays, names, paths, values
from spectrail.data.arrays import UnreadableError
from spectrail.data.files import LogFile
from spectrail.data.layout import Layout, ReadSettings
from spectrail.data.numerals import matches
from spectrail.data.resolving_order import with_order
from spectrail.data.selection import is_ruled_out
from spectrail.data.survey import Sample, Survey
from spectrail.data.where import parse_condition
from spectrail.errors import InputError

log = logging.getLogger("spectrail")

_WAYS_OUT = {
    "observation": "Name it with --observation COL, or model a table with --family tree.",
    "episode": "Name it with --episode COL, or pass --episode none if the log is one long episode.",
    "order": "Name it with --order COL, or pass --order none to keep the files' order.",
}


def resolve(files: Sequence[LogFile], settings: ReadSettings) -> Layout:
    _check_encoding(settings.encoding)
    conditions = [parse_condition(text) for text in settings.where]
    tested = [condition.column for condition in conditions]
    single = [settings.episode, settings.order, settings.action]
    given = [*settings.observation, *settings.columns, *tested]
    given += [name for name in single if name and name.lower() != "none"]
    files = [file for file in files if not is_ruled_out(file, conditions, tested)] or files
    survey = Survey(files, settings, given)
    folders = [name for name in tested if _named(survey, "where", name) in survey.folder_names]
    layout = Layout(settings, folder_columns=tuple(folders))
    is_tree = settings.family == "tree"
    layout = _with_columns(layout, survey) if is_tree else _with_parts(layout, survey)
    symbols = [*layout.observation, *layout.columns, *filter(None, [layout.action]), *tested]
    samples = survey.samples([*symbols, *filter(None, [layout.order])])
    if is_tree:
        layout = _without_nested(layout, samples)
    kinds = {name: _stands_for(name, samples[name]) for name in symbols}
    layout = replace(
        layout,
        numbers=tuple(name for name, kind in kinds.items() if kind is float),
        booleans=tuple(name for name, kind in kinds.items() if kind is bool),
    )
    layout = with_order(layout, samples.get(layout.order or "", []), survey)
    if not is_tree:
        _announce(layout, survey)
    return layout


def _check_encoding(encoding: str | None) -> None:
    try:
        b"\0\0\0\0".decode(codecs.lookup(encoding or "utf-8").name)
    except LookupError:
        raise InputError(
            f"--encoding {encoding!r} is not known. Give a name such as cp1251 or shift_jis."
        ) from None


def _named(survey: Survey, flag: str, name: str) -> str:
    try:
        found = names.find(name, survey.names)
    except UnreadableError as error:
        raise InputError(f"{survey.first.url}: {error}.") from None
    if found is None:
        raise InputError(
            f"{survey.first.url} has no column {name!r}{names.suggestion(name, survey.names)}. "
            f"Its columns are {names.listed(survey.names)}. Name one of them in --{flag}."
        )
    return found


def _part(
    survey: Survey, part: str, given: str | None, taken: Sequence[str | None], needed: bool
) -> str | None:
    """The column that a flag names, or else the only one with a usual name."""
    if given is not None:
        return None if given.lower() == "none" else _named(survey, part, given)
    found: list[str] = []
    for pool in (survey.shared_names, survey.names):
        free = [name for name in pool if name not in taken]
        # Folders are coarser than a column, so they order rows only when asked to.
        free = [name for name in free if part != "order" or name not in survey.folder_names]
        found = found or names.candidates(part, free)
    if found[1:]:
        raise InputError(
            f"{survey.first.url} has several columns that could be the {part}: "
            f"{names.listed(found)}. {_WAYS_OUT[part]}"
        )
    if needed and not found:
        raise InputError(
            f"{survey.first.url} has no column {part!r}, nor one with another usual name for it. "
            f"Its columns are {names.listed(survey.names)}. {_WAYS_OUT[part]}"
        )
    return found[0] if found else None


def _with_parts(layout: Layout, survey: Survey) -> Layout:
    settings = layout.settings
    action = _named(survey, "action", settings.action) if settings.action else None
    observation = [_named(survey, "observation", name) for name in settings.observation]
    flagged = [_part(survey, "episode", settings.episode or "none", [], False)]
    flagged += [_part(survey, "order", settings.order or "none", [], False), action]
    observation = observation or [_part(survey, "observation", None, flagged, True) or ""]
    samples = survey.samples(list(dict.fromkeys(observation)))
    is_list = {name: any(sample.is_list for sample in samples[name]) for name in samples}
    if any(is_list.values()) and not is_list[observation[0]]:
        raise InputError("Give the column of lists as the first --observation.")
    _refuse_lists_as_text(observation[0], samples[observation[0]])
    taken = [*observation, *flagged]
    in_lists = is_list[observation[0]]
    episode = _part(survey, "episode", settings.episode, taken, not in_lists)
    if in_lists and episode and not (settings.episode or settings.gap) and _is_user(episode):
        episode = None  # each row is already an episode, which a user id must not join to others
    order = settings.order if episode or not in_lists else settings.order or "none"
    order = _part(survey, "order", order, [*taken, episode], False)
    if in_lists and order and not settings.order:
        order = None if any(s.is_list for s in survey.samples([order])[order]) else order
    return replace(
        layout,
        episode=episode,
        order=order,
        observation=tuple(observation),
        action=action,
        is_list=in_lists,
    )


def _refuse_lists_as_text(name: str, samples: list[Sample]) -> None:
    for sample in samples:
        if names.key(name) in ("observations", "events") and sample.values.type == pa.string():
            texts = sample.values.drop_null()
            if len(texts) and matches(texts, r"(?s)^\[.*\]$").all():
                raise InputError(
                    f"{sample.file.url}: column {name!r} holds lists that were turned into text. "
                    "Save lists as Parquet or JSON Lines, or write one event a row."
                )


def _with_columns(layout: Layout, survey: Survey) -> Layout:
    settings = layout.settings
    order = _part(survey, "order", settings.order or "none", [], False)
    given = [
        part.strip()
        for name in settings.columns
        for part in ([name] if name in survey.names else name.split(","))
    ]
    columns = [_named(survey, "columns", name) for name in given]
    if not given:
        dated = paths.date_keys(survey.first.partitions) & survey.folder_names
        columns = [name for name in survey.names if name != order and name not in dated]
        # pandas saves its index under such names.
        columns = [name for name in columns if name and not name.startswith("__index_level_")]
        if len(set(columns)) < len(columns):
            repeated = next(name for name in columns if columns.count(name) > 1)
            raise InputError(
                f"{survey.first.url} has several columns named {repeated!r}. Give it a header row "
                "with a different name for each column."
            )
    return replace(layout, order=order, columns=tuple(dict.fromkeys(columns)))


def _without_nested(layout: Layout, samples: dict[str, list[Sample]]) -> Layout:
    nested = [
        name
        for name in layout.columns
        if any(pa.types.is_nested(sample.values.type) for sample in samples[name])
    ]
    if len(nested) == len(layout.columns) or (nested and layout.settings.columns):
        raise InputError(
            f"A tree needs single values, but {names.listed(nested)} hold lists or maps. "
            "Choose others with --columns, or model sequences without --family tree."
        )
    if nested:
        log.info("Leaving out %s: lists and maps cannot be in a tree.", names.listed(nested))
    return replace(layout, columns=tuple(name for name in layout.columns if name not in nested))


def _stands_for(name: str, samples: list[Sample]) -> type:
    kinds: set[type] = set()
    for sample in samples:
        column = sample.values.flatten() if sample.is_list else sample.values
        kind = arrays.value_type(column.type)
        if arrays.is_number(kind) or kind == pa.bool_():
            kinds.add(bool if kind == pa.bool_() else float)
        elif column.null_count < len(column):
            is_text = sample.is_untyped and kind == pa.string()
            kinds.add(values.text_stands_for(column, sample.spelling()) if is_text else str)
    texts = [s.values for s in samples if s.is_untyped and s.values.type == pa.string()]
    if str in kinds and texts and (stray := values.spoilt_number(texts[0])):
        log.warning(
            "Column %r looks like numbers, but values such as %r are not, so it is read as text. "
            "To have numbers, remove units and notes from its cells.",
            name,
            stray,
        )
    return kinds.pop() if len(kinds) == 1 else str


def _is_user(name: str) -> bool:
    return names.key(name) in map(names.key, names.USERS)


def _announce(layout: Layout, survey: Survey) -> None:
    settings = layout.settings
    chosen = [
        f"{name!r} as the {part}"
        for part, name, given in (
            ("episode", layout.episode, settings.episode),
            ("order", layout.order, settings.order),
            ("observation", layout.observation[0], settings.observation),
        )
        if name and not given and name not in names.USUAL[part][0]
    ]
    if chosen:
        log.info("Using column %s.", ", ".join(chosen))
    if layout.episode and not settings.gap and _is_user(layout.episode):
        log.warning(
            "Column %r names users, so all that a user ever did is one episode. To split it into "
            "sessions at pauses, add --gap 30m.",
            layout.episode,
        )
    if not layout.order and not settings.order and not layout.is_list:
        used = (layout.episode, layout.action, *layout.observation)
        timely = [n for n in survey.names if names.is_timely(n) and n not in used]
        timely = [name for name in timely if name not in survey.folder_names]
        log.log(
            logging.WARNING if timely else logging.INFO,
            "No column has a usual name for the order, so events stay in the files' order.%s",
            f" To sort them, add --order {timely[0]!r}." if timely else "",
        )
