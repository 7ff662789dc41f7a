"""Histories given as records: dicts, or the rows of a table, in the log's own column names."""

import difflib
from collections.abc import Mapping
from datetime import date
from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from spectrail.data.symbols.event_coder import EventCoder
from spectrail.data.symbols.fields import encode_value
from spectrail.data.values import names
from spectrail.data.values.canonical import is_null
from spectrail.data.values.layout import ONLY_SYMBOL, Layout
from spectrail.errors import InputError
from spectrail.models import covariates
from spectrail.models.arguments import is_single, listed
from spectrail.solver.core.columns import NOT_GIVEN, NULL, attribute_column
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.statistics.fields.schema import field_column

_ABSENT: Any = object()


class History(NamedTuple):
    events: list[Any]  # symbols, or (action, observation) pairs
    times: list[Any] | None = None  # if any record has one
    columns: Mapping[str, np.ndarray] = {}  # the attributes and the fields, as in `Episodes`
    next_action: Any = None  # with --action-timing after, that of the last record


def rows_of(history: Any) -> list[Any]:
    """The events of a list, of an Arrow, pandas or Polars table, or of a dict of columns."""
    if hasattr(history, "to_pylist"):
        return history.to_pylist()
    if hasattr(history, "to_dicts"):
        return history.to_dicts()
    if hasattr(history, "to_dict") and hasattr(history, "columns"):
        return history.to_dict("records")
    if isinstance(history, Mapping) and history and not any(map(is_single, history.values())):
        columns = [listed(column, name) for name, column in history.items()]
        if len(set(map(len, columns))) > 1:
            raise InputError("The columns of `history` must be of one length.")
        return [dict(zip(history, row, strict=True)) for row in zip(*columns, strict=True)]
    return listed(history, "history")


class Records:
    """Reads and writes one model's records. A column that the model does not use is passed over."""

    def __init__(self, coder: EventCoder, layout: Layout) -> None:
        self._coder, self._layout = coder, layout
        self._observation = layout.observation * layout.has_symbols
        # A date and a time of day in two columns must be given as `times`.
        time = layout.time if layout.time != layout.order or not layout.clock else None
        single = filter(None, [layout.action, time, layout.order])
        self._time = time
        self._used = [
            *self._observation,
            *coder.fields,
            *coder.attributes,
            *layout.id_columns,
            *single,
        ]
        self._spellings: dict[tuple[Any, ...], dict[str, Any]] = {}

    def read(self, history: Any, last_action: Any = None) -> History:
        """Plain events may stand among the records. Their fields are null."""
        events = rows_of(history)
        if not any(isinstance(event, Mapping) for event in events):
            return History(events)
        records = [self._known(event) if isinstance(event, Mapping) else {} for event in events]
        self._check_episode(records)
        for step, record in enumerate(records):
            if isinstance(events[step], Mapping):
                events[step], last_action = self._event(record, last_action)
            else:
                last_action = None
        times = None
        if any(self._time in record for record in records):
            times = [
                None if is_null(t := record.get(self._time or "")) else t for record in records
            ]
        return History(events, times, self._columns(records), last_action)

    def written(self, events: list[Any], drawn: Episodes) -> list[dict[str, Any]]:
        """The records of drawn events, which are given as symbols or pairs too."""
        layout, columns = self._layout, dict[str, list[Any]]()
        if layout.action:
            actions, events = [each[0] for each in events], [each[1] for each in events]
            if self._coder.timing == "after":  # a row has the action that led to the next
                actions = [*actions[1:], None]
                for last in drawn.offsets[1:][drawn.lengths > 0].tolist():
                    actions[last - 1] = None
            columns[layout.action] = actions
        for part, name in enumerate(self._observation):
            is_compound = len(self._observation) > 1
            columns[name] = [e[part] if is_compound and isinstance(e, tuple) else e for e in events]
        for number, (name, alphabet) in enumerate(self._coder.fields.items() if events else ()):
            values = drawn.events[field_column(number)].tolist()
            if alphabet:
                columns[name] = [None if v == NULL else alphabet.value_of(v) for v in values]
            else:
                columns[name] = [None if value != value else value for value in values]
        return [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=False)
        ]

    def _known(self, record: Mapping[Any, Any]) -> dict[str, Any]:
        """Its values under the model's own names for their columns."""
        if any(isinstance(value, Mapping) for value in record.values()):
            record = _flattened(record)
        if (spelt := self._spellings.get(keys := tuple(record))) is None:
            spelt = self._spelt(keys)
            self._spellings = {keys: spelt} | (self._spellings if len(self._spellings) < 64 else {})
        return {name: record[key] for name, key in spelt.items()}

    def _spelt(self, keys: tuple[Any, ...]) -> dict[str, Any]:
        """The key of each column that records with these keys have."""
        folded = {names.key(str(key)): key for key in keys}
        found = {n: n if n in keys else folded.get(names.key(n), _ABSENT) for n in self._used}
        found = {name: key for name, key in found.items() if key is not _ABSENT}
        unused = [str(key) for key in keys if key not in found.values()]
        for name in (n for n in (*self._coder.fields, *self._coder.attributes) if n not in found):
            for slip in difflib.get_close_matches(name, unused[:1_000], 1, 0.8):
                raise InputError(
                    f"A record has {slip!r} and not {name!r}, which the model uses. Mend its "
                    f"spelling, or give {name!r} as null."
                )
        if not any(name in found for name in self._observation or self._coder.fields):
            raise InputError(
                f"A record needs {names.listed([*(self._observation or self._coder.fields)])}, and "
                f"one has only {names.listed(list(map(str, keys)))}."
            )
        return found

    def _event(self, record: dict[str, Any], last_action: Any) -> tuple[Any, Any]:
        """The symbol or the pair, and the action that the next event will follow."""
        parts = [None if is_null(part := record.get(name)) else part for name in self._observation]
        if parts and all(part is None for part in parts):
            raise InputError(
                f"A record's {self._observation[0]!r} is null, so it is no event. Leave it out."
            )
        symbol = tuple(parts) if parts[1:] else parts[0] if parts else ONLY_SYMBOL
        if self._layout.action is None:
            return symbol, None
        action = None if is_null(action := record.get(self._layout.action)) else action
        if self._coder.timing == "after":
            return (last_action, symbol), action
        return (action, symbol), None

    def _columns(self, records: list[dict[str, Any]]) -> dict[str, np.ndarray]:
        columns = {}
        for number, (name, alphabet) in enumerate(self._coder.fields.items()):
            values = [encode_value(name, alphabet, record.get(name)) for record in records]
            columns[field_column(number)] = np.array(values, np.uint8 if alphabet else float)
        for number, name in enumerate(self._coder.attributes):
            codes, code = np.empty(len(records), np.uint8), NOT_GIVEN
            for step, record in enumerate(records):
                if name in record and code in (NULL, NOT_GIVEN):  # the first value is what counts
                    code = covariates.attribute_codes({name: record[name]}, self._coder)[number]
                codes[step] = code
            columns[attribute_column(number)] = codes
        return columns

    def _check_episode(self, records: list[dict[str, Any]]) -> None:
        for name in self._layout.id_columns:
            if len(ids := {str(record[name]) for record in records if name in record}) > 1:
                raise InputError(
                    f"A history is one episode, and these records have {len(ids):,} values of "
                    f"{name!r}. Ask about one at a time, or use `spectrail.score` for many."
                )
        order: list[Any] = [record.get(self._layout.order or "") for record in records]
        for before, after in pairwise(order):
            has_order = isinstance(after, Real | date) and type(before) is type(after)
            if has_order and after < before:
                raise InputError(
                    f"The records are out of order: {self._layout.order!r} goes from {before} to "
                    f"{after}. Sort them."
                )


def _flattened(record: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """With nested values under dotted names, as a log's columns have them."""
    flat: dict[str, Any] = {}
    for key, value in record.items():
        name = f"{prefix}{key}"
        flat |= _flattened(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return flat
