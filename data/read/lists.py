"""Rows that hold lists of events."""

import re
from collections import Counter
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spectrail.data.formats.table import in_column
from spectrail.data.values import arrays
from spectrail.data.values.findings import Finding, Remedy
from spectrail.errors import UnreadableError

_TRIED = 200  # values
# What may stand between items: a mark or an arrow, with any spaces about it, or else spaces alone.
_BETWEEN = r"\s*(?:[-=]+>|>+|[,;|\t\u2192\u203a])\s*|\s[-/+]\s"
_SPACE, _ANY_MARK = r"(?<=\S) (?=\S)", r"(?<=[^\W_])[\W_]+(?=[^\W_])"
_BRACKETED = r"(?s)^\[([^][]*)\]$|^\{([^{}]*)\}$|^\(([^()]*?),?\)$"


def split_lists(texts: pa.Array, separator: str) -> pa.Array:
    """Text such as `a > b` or `['a', 'b']` as lists. A column that holds lists stays as it is."""
    if arrays.is_list(texts.type):
        return texts
    texts = arrays.decoded(arrays.plain(texts))
    texts = pc.utf8_trim_whitespace(texts if texts.type == pa.string() else arrays.as_text(texts))
    bare = pc.replace_substring_regex(texts, _BRACKETED, r"\1\2\3")
    lists = pc.split_pattern(bare, separator.strip(" ") or " ")
    items = pc.utf8_trim_whitespace(lists.flatten())
    is_item = arrays.to_numpy(pc.binary_length(items)) > 0
    if not bare.equals(texts):  # as Python, JSON and Postgres print a list
        items = pc.replace_substring_regex(items, r"""(?s)^'(.*)'$|^"(.*)"$""", r"\1\2")
    lengths = lengths_of(lists)
    # An empty place between two marks is a null, but two spaces are as one.
    is_kept = is_item | (np.repeat(lengths > 1, lengths) & bool(separator.strip(" ")))
    offsets = np.append(0, np.cumsum(is_kept))[np.append(0, np.cumsum(lengths))]
    items = arrays.null_where(items, ~is_item).filter(arrays.from_numpy(is_kept))
    return pa.LargeListArray.from_arrays(arrays.from_numpy(offsets), items, mask=texts.is_null())


def text_lists(name: str, texts: pa.Array, is_suspected: bool = True) -> Finding | None:
    """If many of the values look like lists. `is_suspected`: something else shows that they may."""
    values = arrays.decoded(texts.drop_null()[:_TRIED]).to_pylist()
    for pattern in (_BETWEEN, _SPACE, _ANY_MARK) if is_suspected else (_BETWEEN,):
        marks = Counter(m for text in values for m in set(re.findall(pattern, text[:10_000])))
        if not marks:
            continue
        separator, count = marks.most_common(1)[0]
        if (pattern == _ANY_MARK or not is_suspected) and not _are_paths(values, separator):
            continue
        # Many paths have one step, but many symbols have two words.
        if count >= len(values) / (2 if separator == " " else 5):
            example = next(text for text in values if separator in text)
            return Finding(
                "text-lists",
                f"Column {name!r} seems to hold lists as text, such as {example[:60]!r}.",
                (Remedy("To read each as an episode", {"split": separator}),),
            )
    return None


def _are_paths(values: list[str], separator: str) -> bool:
    """Unlike `Home > Lamps` or `0,1,1`, paths differ in length and come back to an item."""
    lists = [text.split(separator) for text in set(values)]
    recurring = sum(len(set(items)) < len(items) for items in lists)
    return 4 * recurring >= len(lists) and len(set(map(len, lists))) >= 4


def lists_in(columns: dict[str, pa.Array], name: str) -> pa.Array:
    lists = columns[name]
    if lists.null_count == len(lists):
        return pa.nulls(len(lists), pa.list_(pa.int64()))
    if not arrays.is_list(lists.type):
        raise UnreadableError(
            f"column {name!r} holds single values, where the rest of the log holds lists. "
            "Write every file in one layout"
        )
    return lists


def lengths_of(lists: pa.Array) -> np.ndarray:
    lengths = pc.list_value_length(lists)
    numbers = arrays.to_numpy(lengths)
    return np.where(arrays.is_valid(lengths), numbers, 0) if lengths.null_count else numbers


def by_event(
    column: pa.Array, name: str, lengths: np.ndarray, rows: np.ndarray | range
) -> pa.Array:
    """One value for each event: from lists of these lengths, or a row's single value repeated."""
    if not arrays.is_list(column.type):
        owners = arrays.from_numpy(np.repeat(np.arange(len(lengths)), lengths))
        with in_column(name):
            # `plain` would make a time of day a number.
            is_timed = pa.types.is_temporal(column.type)
            return (column if is_timed else arrays.plain(column)).take(owners)
    differs = lengths_of(column) != lengths
    if differs.any():
        raise UnreadableError(
            f"in row {rows[int(differs.argmax())] + 1:,}, the list in column {name!r} is "
            "not as long as the list of observations. Give one value for each"
        )
    return column.flatten()


def unnested(
    rows: np.ndarray, columns: dict[str, pa.Array], events: str, needed: Collection[str]
) -> tuple[np.ndarray, dict[str, pa.Array]]:
    """A row for each event in the lists of `events`, and a null one for a list that has none."""
    lengths = lengths_of(lists_in(columns, events))
    filled = np.maximum(lengths, 1)
    is_real = np.repeat(lengths > 0, filled)
    places = None if is_real.all() else arrays.from_numpy(np.cumsum(is_real) - 1, is_real)
    flat = {}
    for name, column in columns.items():
        try:
            if arrays.is_list(column.type) and places is not None:
                flat[name] = by_event(column, name, lengths, rows).take(places)
            else:
                flat[name] = by_event(column, name, filled, rows)
        except UnreadableError:
            if name in needed:
                raise
    return np.repeat(rows, filled), flat
