"""The symbols that a model knows, and their codes."""

from collections.abc import Callable, Sequence
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from spectrail.data.symbols.vocabulary import Bins, Vocabulary
from spectrail.data.values.canonical import is_null
from spectrail.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

    from spectrail.data.symbols.lookup import IntegerLookup
    from spectrail.data.symbols.naming import Naming

MAX_BINS = 1000  # finer ranges leave too few events in each; --field keeps the number itself


class Other(Enum):
    """Stands for all the symbols that are too rare to have a code, or were never seen."""

    OTHER = "other"

    def __repr__(self) -> str:
        return "spectrail.OTHER"

    __str__ = __repr__
    __hash__ = object.__hash__  # Enum's own is slow, and every prediction has this key


OTHER = Other.OTHER
"""In an answer, all the symbols that are too rare to be named, or were never seen."""


class Alphabet:
    """Codes from 0 for the values of one column or the tuples of several; `size` is other."""

    def __init__(
        self,
        columns: Sequence[Vocabulary],
        symbols: Sequence[Sequence[int]] | None = None,
        pooled: int = 0,
        distinct_share: float = 0.0,
        rare: str | None = None,
        new_share: float = 1.0,
        unnamed: int = 0,
    ) -> None:
        self._columns = tuple(columns)
        # For a compound: each symbol's index in each column's vocabulary, or -1 for a null.
        self._symbols = None if symbols is None else [tuple(symbol) for symbol in symbols]
        self.size = columns[0].size if symbols is None else len(symbols)
        self.pooled = pooled  # distinct values of the pilot that count as other
        self.distinct_share = distinct_share  # distinct values / values, in the pilot
        self._rare = rare  # a Bloom filter of the pooled values
        self.new_share = new_share  # of the events that count as other, those that `is_new` flags
        self.unnamed = unnamed  # of the pooled, those too rare to be named; it is not saved

    @classmethod
    def from_pilot(
        cls,
        batches: Sequence[tuple["pa.Array", ...]],
        max_symbols: int | Callable[[np.ndarray], int],
        bins: int | None,
        weights: np.ndarray | None = None,
        naming: "Naming | None" = None,
        owners: np.ndarray | None = None,
    ) -> "Alphabet":
        """The commonest symbols first. Columns of more than `bins` distinct numbers are binned.

        `weights` and `owners` have an entry for each row of the batches; see naming.py.
        """
        from spectrail.data.symbols.census import take_census
        from spectrail.data.symbols.naming import Naming

        if bins is not None and not 2 <= bins <= MAX_BINS:
            raise InputError(f"--bins must be from 2 to {MAX_BINS:,}, not {bins:,}.")
        most = max_symbols if callable(max_symbols) else lambda counts: max_symbols
        return cls(**take_census(batches, most, bins, weights, naming or Naming.NOTHING, owners))

    def resized(self, size: int, more: Sequence[Any] = ()) -> "Alphabet":
        """With only its first `size` symbols, and then `more`. Not for bins."""
        values = [*self.values[:size], *more]
        facts = self.pooled + self.size - size, self.distinct_share, self._rare, self.new_share
        if self._symbols is None:
            return Alphabet([Vocabulary(values)], None, *facts)
        parts = (dict.fromkeys(part) for part in zip(*values, strict=True))
        columns = [Vocabulary([each for each in part if each is not None]) for part in parts]
        return Alphabet(columns, [_indices(columns, value) for value in values], *facts)

    @property
    def values(self) -> list[Any]:
        if self._symbols is None:
            return self._columns[0].values
        return list(map(self.value_of, range(self.size)))

    def to_json(self) -> dict[str, Any]:
        return {
            "columns": [column.to_json() for column in self._columns],
            "symbols": None if self._symbols is None else list(map(list, self._symbols)),
            "pooled": self.pooled,
            "distinct_share": self.distinct_share,
            "rare": self._rare,
            "new_share": self.new_share,
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Alphabet":
        rest = {name: value for name, value in saved.items() if name != "columns"}
        return cls(list(map(Vocabulary.from_json, saved["columns"])), **rest)

    @property
    def width(self) -> int:
        """The number of columns in a symbol."""
        return len(self._columns)

    @property
    def is_binned(self) -> bool:
        return any(isinstance(column, Bins) for column in self._columns)

    @property
    def edges(self) -> Any:
        """Between the ranges of a single binned column."""
        bins = self._columns[0]
        assert isinstance(bins, Bins)
        return bins.edges

    def encode(self, columns: tuple["pa.Array", ...]) -> np.ndarray:
        """int32 codes, with `size` for an unknown symbol and -1 where every column is null."""
        codes = self._columns[0].encode(columns[0])
        if self._symbols is None:
            return codes
        null = codes < 0
        for column, array, join in zip(self._columns[1:], columns[1:], self._joins, strict=True):
            indices = column.encode(array)
            null &= indices < 0
            codes = join.encode(codes.astype(np.int64) * (column.size + 2) + indices)
        codes[null] = -1
        return codes

    def is_new(self, columns: Sequence["pa.Array"]) -> np.ndarray:
        """Which rows hold a symbol that the pilot never saw, not even as a rare one."""
        is_other = self.encode(tuple(columns)) == self.size
        if self._rare is None or not is_other.any():
            return is_other
        from spectrail.data.symbols.naming import recall
        from spectrail.data.values import arrays

        places = arrays.from_numpy(np.flatnonzero(is_other))
        parts = [arrays.plain(array).take(places) for array in columns]
        for place, column in enumerate(self._columns):
            if isinstance(column, Bins):
                bins = column.encode(parts[place])
                labels = arrays.from_texts([*column.values, ""])
                parts[place] = labels.take(arrays.from_numpy(bins, bins >= 0))
        is_other[is_other] = ~recall(self._rare, parts)
        return is_other

    def code_of(self, value: Any) -> int:
        if value is OTHER or value is None:
            return self.size
        if self._symbols is None:
            return self._columns[0].index_of(value)
        if not isinstance(value, tuple | list) or len(value) != self.width:
            raise InputError(
                f"A symbol of this model has {self.width} parts, such as {self.value_of(0)!r}, "
                f"but {value!r} was given."
            )
        return self._codes.get(_indices(self._columns, value), self.size)

    def value_of(self, code: int) -> Any:
        if code == self.size:
            return OTHER
        if self._symbols is None:
            return self._columns[0].values[code]
        parts = zip(self._columns, self._symbols[code], strict=True)
        return tuple(None if index < 0 else column.values[index] for column, index in parts)

    def translation(self, source: "Alphabet") -> np.ndarray:
        """This alphabet's code for each code of `source`, and last for its other."""
        if source.width != self.width:
            return np.full(source.size + 1, self.size, np.int32)
        own, theirs = self.values, source.values
        same = 0  # two versions of a catalogue begin alike, and are long
        while same + 4096 <= len(theirs) and own[same : same + 4096] == theirs[same : same + 4096]:
            same += 4096
        rest = [*map(self.code_of, theirs[same:]), self.size]
        return np.append(np.arange(same), rest).astype(np.int32)

    @cached_property
    def _codes(self) -> dict[tuple[int, ...], int]:
        return {symbol: code for code, symbol in enumerate(self._symbols or ())}

    @cached_property
    def _joins(self) -> list["IntegerLookup"]:
        """For each further column, (number of the parts so far, its index) -> a new number."""
        from spectrail.data.symbols.lookup import IntegerLookup

        joins = []
        numbers = [symbol[0] for symbol in self._codes]
        for place, column in enumerate(self._columns[1:], 1):
            pairs = zip(numbers, self._codes, strict=True)
            keys = [number * (column.size + 2) + symbol[place] for number, symbol in pairs]
            renumbered = {key: number for number, key in enumerate(dict.fromkeys(keys))}
            joins.append(IntegerLookup(renumbered, len(renumbered)))
            numbers = [renumbered[key] for key in keys]
        return joins


def _indices(columns: Sequence[Vocabulary], parts: Sequence[Any]) -> tuple[int, ...]:
    """A NaN is a null too, as pandas spells it so."""
    pairs = zip(columns, parts, strict=True)
    return tuple(-1 if is_null(part) else column.index_of(part) for column, part in pairs)
