"""What the values of one column could be: categories, whole numbers, times or times of day."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from spectrail.data.read.order import holds_clocks, time_keys
from spectrail.data.values import arrays, dates, names, numerals, typed
from spectrail.data.values.times import DAY
from spectrail.errors import UnreadableError

_TRIED = 32  # values, before all are parsed
_SHOWN = 60  # characters


@dataclass(frozen=True)
class Column:
    name: str
    values: pa.Array

    @cached_property
    def codes(self) -> np.ndarray:
        return codes_of(self.values)

    @property
    def distinct(self) -> int:
        return int(self.codes.max(initial=-1)) + 1

    @cached_property
    def holds_clocks(self) -> bool:
        return holds_clocks(self.values)

    @cached_property
    def numbers(self) -> pa.Array | None:
        if self.values.type == pa.string() and numerals.are_numbers(self._head).mean() < 0.9:
            return None
        numbers = numerals.as_numbers(self.values)
        return numbers if numbers.null_count < len(numbers) else None

    @cached_property
    def times(self) -> pa.Array | None:
        """Sort keys, if the values are times."""
        if arrays.is_time(self.values.type):
            return time_keys(self.values)
        with suppress(UnreadableError):
            if self.numbers is not None:
                numbers = arrays.to_numpy(self.numbers.drop_null())
                is_dated = typed.are_recent_epochs(numbers) or dates.are_digit_dates(numbers)
                if is_dated and names.is_timely(self.name):
                    return time_keys(typed.to_times(self.numbers, typed.Spelling()))
            elif self.values.type == pa.string() and self._may_be_dates:
                return self._as_times(dates.shown_day_first(self.values) is not False)
        return None

    @cached_property
    def holds_days(self) -> bool:
        """Whether the values are dates, with no time of day."""
        return self.times is not None and not (arrays.to_numpy(self.times.drop_null()) % DAY).any()

    def text(self, row: int) -> str:
        value = self.values[int(row) :][:1]
        value = value.cast(pa.string()) if pa.types.is_time(value.type) else arrays.as_text(value)
        return value[0].as_py() or ""

    def shown(self, row: int) -> str:
        text = self.text(row)
        return text[:_SHOWN] + "..." * (len(text) > _SHOWN)

    @cached_property
    def _head(self) -> pa.Array:
        head = numerals.without_markers(self.values.drop_null()[: 32 * _TRIED]).drop_null()
        return head[:_TRIED] if len(head) else arrays.from_texts([""])

    @property
    def _may_be_dates(self) -> bool:
        if not numerals.matches(self._head, r"\d{4}|\d:\d\d|\d/\d").all():  # 1.2.10 is a version
            return False
        return any(not Column("", self._head)._as_times(way).null_count for way in (True, False))

    def _as_times(self, day_first: bool) -> pa.Array:
        spelling = typed.Spelling(day_first=partial(bool, day_first))
        return time_keys(typed.to_times(self.values, spelling, strict=False))


def codes_of(values: pa.Array) -> np.ndarray:
    """Numbers from 0 for the distinct values, and -1 for null."""
    indices = values.dictionary_encode().indices
    return np.where(arrays.is_valid(indices), arrays.to_numpy(indices), -1).astype(np.int64)


def joined(parts: Sequence[pa.Array | None], sizes: Sequence[int]) -> pa.Array:
    """As text if their types differ. A part that is missing is null."""
    filled = [None if p is None or p.null_count == len(p) else arrays.decoded(p) for p in parts]
    kinds = {part.type for part in filled if part is not None}
    if len(kinds) > 1:
        filled = [None if part is None else arrays.as_text(part) for part in filled]
    kind = pa.string() if len(kinds) > 1 else next(iter(kinds), pa.int64())
    pairs = zip(filled, sizes, strict=True)
    return pa.concat_arrays([pa.nulls(size, kind) if p is None else p for p, size in pairs])
