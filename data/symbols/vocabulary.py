"""One column's known values, or its bins. Arrow is imported only to encode arrays."""

import math
import re
from bisect import bisect_right
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from spectrail.data.values.canonical import canonical, number_of

if TYPE_CHECKING:
    import pyarrow as pa

    from spectrail.data.symbols.lookup import ValueLookup

_LABEL = re.compile(r"\[(\S+), (\S+)\)")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Vocabulary:
    """Numbers a column's values from 0. An unknown value is `size`, and a null -1."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = list(values)
        self.size = len(self.values)

    def to_json(self) -> dict[str, Any]:
        return {"values": self.values}

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Vocabulary":
        if "times" in saved:
            return TimeBins(saved["edges"], saved["times"])
        if "edges" in saved:
            return Bins(saved["edges"], saved.get("null_strays", False))
        return Vocabulary(saved["values"])

    def index_of(self, value: Any) -> int:
        text = canonical(value)
        if text not in self._indices and self.size and not isinstance(self.values[0], str):
            text = canonical(number_of(text))  # a number may be typed as 1.50
        return self._indices.get(text, self.size)

    def encode(self, array: "pa.Array") -> np.ndarray:
        return self._lookup.encode(array)

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {canonical(value): index for index, value in enumerate(self.values)}

    @cached_property
    def _lookup(self) -> "ValueLookup":
        from spectrail.data.symbols.lookup import ValueLookup

        return ValueLookup(self._indices)


class Bins(Vocabulary):
    """Ranges of numbers, each including its lower edge. Their labels stand as the values.

    A cell that is no number is an unknown value or, with `null_strays`, a null.
    """

    def __init__(self, edges: Sequence[float], null_strays: bool = False) -> None:
        self.edges, self._null_strays = list(edges), null_strays
        bounds = map(canonical, [-math.inf, *self.edges, math.inf])
        super().__init__([f"[{low}, {high})" for low, high in pairwise(bounds)])

    @classmethod
    def of_equal_counts(cls, numbers: np.ndarray, counts: np.ndarray, bins: int) -> "Bins":
        """A value that fills several shares gets one bin, and the others divide what is left."""
        finite = np.isfinite(numbers)
        distinct, inverse = np.unique(numbers[finite], return_inverse=True)
        below = np.concatenate([[0], np.cumsum(np.bincount(inverse, counts[finite]))])
        edges, start = [], 0
        for left in range(bins, 1, -1):
            target = below[start] + (below[-1] - below[start]) / left
            cut = int(np.searchsorted(below, target))
            start = max(start + 1, cut - int(target - below[cut - 1] < below[cut] - target))
            if start >= len(distinct):
                break
            edges.append(float(distinct[start]))
        return cls(edges)

    def to_json(self) -> dict[str, Any]:
        return {"edges": self.edges} | ({"null_strays": True} if self._null_strays else {})

    def index_of(self, value: Any) -> int:
        text = canonical(value)
        if text in self._indices:
            return self._indices[text]
        number = number_of(text)
        if label := _LABEL.fullmatch(text):  # of other bins: take the one around its middle
            number = (number_of(label[1]) + number_of(label[2])) / 2
        return self.size if math.isnan(number) else bisect_right(self.edges, number)

    def encode(self, array: "pa.Array") -> np.ndarray:
        from spectrail.data.symbols.lookup import bin_indices

        indices = bin_indices(array, np.array(self.edges, float))
        return np.where(indices == self.size, -1, indices) if self._null_strays else indices


class TimeBins(Bins):
    """Ranges of dates or timestamps. The edges are seconds from 1970, and the labels are in UTC.

    A cell that is no time is a null.
    """

    def __init__(self, edges: Sequence[float], spelling: dict[str, Any]) -> None:
        super().__init__(edges)
        self._spelling = spelling
        moments = (_EPOCH + timedelta(seconds=edge) for edge in self.edges)
        shown = (each.isoformat()[:19].removesuffix("T00:00:00") for each in moments)
        self.values = [f"[{low}, {high})" for low, high in pairwise(["-inf", *shown, "inf"])]

    def to_json(self) -> dict[str, Any]:
        return {"edges": self.edges, "times": self._spelling}

    def index_of(self, value: Any) -> int:
        from spectrail.data.values.arrays import from_texts

        text = canonical(value)
        if text in self._indices:
            return self._indices[text]
        if label := _LABEL.fullmatch(text):  # of other bins: take the one in which it begins
            return 0 if label[1] == "-inf" else self.index_of(label[1])
        index = int(self.encode(from_texts([text]))[0])
        return self.size if index < 0 else index

    def encode(self, array: "pa.Array") -> np.ndarray:
        from spectrail.data.symbols.times import in_seconds
        from spectrail.data.values import arrays

        return super().encode(in_seconds(arrays.plain(array), self._spelling))
