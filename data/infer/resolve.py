"""From the flags and a survey of the log to its layout."""

import codecs
import logging
import string
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from spectrail.data.infer.cells import check_amounts, check_cells
from spectrail.data.infer.order import tie_kind, with_order_and_time
from spectrail.data.infer.roles import announce, named, with_columns, with_parts
from spectrail.data.infer.survey import Sample, Survey
from spectrail.data.read.selection import is_ruled_out
from spectrail.data.read.where import parse_condition
from spectrail.data.sources.files import LogFile
from spectrail.data.values import arrays, names, numerals, typed
from spectrail.data.values.findings import report
from spectrail.data.values.layout import Layout, ReadSettings
from spectrail.errors import InputError

log = logging.getLogger("spectrail")


def resolve_layout(
    files: Sequence[LogFile], settings: ReadSettings, day_first: bool | None = None
) -> Layout:
    """Settle the columns and their kinds from a few of the files, and log what was chosen.

    `day_first` is what a related log has shown, and holds if these files' dates show nothing.
    """
    _check_encoding(settings.encoding)
    _check_quoting(settings)
    conditions = [parse_condition(text) for text in settings.where]
    tested = [condition.column for condition in conditions]
    given = [name for name in settings.named_columns if name.lower() != "none"]
    given += [*settings.columns, *tested]
    given += [part.strip() for name in given if "," in name for part in name.split(",")]
    files = [file for file in files if not is_ruled_out(file, conditions, tested)] or files
    survey = Survey(files, settings, given)
    folders = [name for name in tested if named(survey, "where", name) in survey.folder_names]
    layout = Layout(settings, day_first=day_first, folder_columns=tuple(folders))
    layout = with_columns(layout, survey) if settings.is_table else with_parts(layout, survey)
    symbols = [*layout.observation * layout.has_symbols, *layout.columns]
    symbols += [*filter(None, [layout.action]), *tested, *layout.attributes, *layout.fields]
    keys = [*filter(None, [layout.order, layout.time]), *layout.then_by]
    samples = survey.samples([*symbols, *keys, *layout.id_columns])
    if settings.is_table:
        layout = _without_nested(layout, samples)
    report(check_cells(samples, settings.is_table), settings.accept)
    kinds = {name: _stands_for(samples[name]) for name in symbols}
    measured = {*layout.columns, *layout.attributes, *layout.fields}
    texts = (name for name, kind in kinds.items() if kind is str)
    report(
        (check_amounts(name, samples[name], name in measured) for name in texts), settings.accept
    )
    layout = replace(
        layout,
        numbers=tuple(name for name, kind in kinds.items() if kind is float),
        booleans=tuple(name for name, kind in kinds.items() if kind is bool),
        numeric_ids=tuple(name for name in layout.id_columns if _are_numerals(samples[name])),
        then_kinds=tuple(tie_kind(name, samples[name], settings) for name in layout.then_by),
    )
    layout = with_order_and_time(layout, samples, survey)
    if not settings.is_table:
        announce(layout)
    return layout


def _check_encoding(encoding: str | None) -> None:
    try:
        b"\0\0\0\0".decode(codecs.lookup(encoding or "utf-8").name)
    except LookupError:
        raise InputError(
            f"--encoding {encoding!r} is not known. Give a name such as cp1251 or shift_jis."
        ) from None


def _check_quoting(settings: ReadSettings) -> None:
    quote = None if settings.quote == "none" else settings.quote
    for flag, mark in (("quote", quote), ("escape", settings.escape)):
        if mark is not None and (len(mark) != 1 or mark not in string.punctuation or mark in ",;|"):
            raise InputError(
                f"--{flag} must be none, or a punctuation mark that is no separator, not {mark!r}."
            )
    if settings.escape == (settings.quote or '"'):
        raise InputError("A doubled quotation mark is always understood. Leave out --escape.")


def _are_numerals(samples: list[Sample]) -> bool:
    """Whether untyped ids are whole numbers, but for markers such as NA."""
    texts = [s.values.unique() for s in samples if s.is_untyped and s.values.type == pa.string()]
    ids = numerals.without_markers(pa.concat_arrays(texts)).drop_null() if texts else []
    return len(ids) > 0 and bool(numerals.matches(ids, r"^-?[0-9]+(\.0)?$").all())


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


def _stands_for(samples: list[Sample]) -> type:
    kinds: set[type | None] = set()
    for sample in samples:
        column = sample.flat
        kind = arrays.value_type(column.type)
        if arrays.is_number(kind) or kind == pa.bool_():
            kinds.add(bool if kind == pa.bool_() else float)
        elif column.null_count < len(column):
            is_text = sample.is_untyped and kind == pa.string()
            kinds.add(typed.text_stands_for(column, sample.spelling) if is_text else str)
    kinds.discard(None)
    return (kinds.pop() if len(kinds) == 1 else None) or str
