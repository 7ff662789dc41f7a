"""Ranking the values of a pilot or a census, to choose an alphabet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spectrail.data.symbols.naming import SERIAL_ROOM, Naming
from spectrail.data.symbols.vocabulary import Bins, Vocabulary
from spectrail.data.values import arrays
from spectrail.data.values.numerals import as_numbers


@dataclass(frozen=True)
class _Column:
    """A pilot column. Its distinct values are sorted, so that ties never depend on row order."""

    ranks: np.ndarray  # of each value among the distinct ones; -1 for a null
    spelt: pa.Array  # the distinct values, as text
    kind: type  # what they were logged as: bool, float (any number) or str
    bins: Bins | None = None

    def vocabulary(self, ranks: np.ndarray) -> tuple[Vocabulary, np.ndarray]:
        """A vocabulary with the values at `ranks`, and their indices in it; -1 for a null."""
        if self.bins:
            return self.bins, ranks
        known = dict.fromkeys(ranks[ranks >= 0].tolist())
        indices = {rank: index for index, rank in enumerate(known)}
        texts = self.spelt.take(arrays.from_numpy(np.array(list(indices), np.int64))).to_pylist()
        values = [_typed(text, self.kind) for text in texts]
        return Vocabulary(values), np.array([indices.get(r, -1) for r in ranks.tolist()], np.int64)


def take_census(
    batches: Sequence[tuple[pa.Array, ...]],
    most: Callable[[np.ndarray], int],
    bins: int | None,
    weights: np.ndarray | None,
    naming: Naming,
    owners: np.ndarray | None,
) -> dict[str, Any]:
    """The arguments of an `Alphabet`. `most` says how many to keep, given the falling counts."""
    columns = [_survey(chunks, bins) for chunks in zip(*batches, strict=True)]
    if not columns:
        return {"columns": [Vocabulary([])]}
    present = np.logical_or.reduce([column.ranks >= 0 for column in columns])
    ranks = [column.ranks[present] for column in columns]
    keys = ranks[0]
    for column, more in zip(columns[1:], ranks[1:], strict=True):
        keys = np.unique(keys * (len(column.spelt) + 1) + more, return_inverse=True)[1]
    counts = np.bincount(keys, None if weights is None else weights[present]).astype(np.int64)
    distinct = int(np.count_nonzero(counts))
    ranked = np.argsort(-counts, kind="stable")[:distinct]
    room, unnamed = most(counts[ranked]), ranked[:0]
    if owners is not None and not all(column.bins for column in columns):
        may_be_named = naming.allows(keys, counts, owners[present])[ranked]
        if len(columns) == 1 and not may_be_named.all():
            may_be_named |= _are_serial_numbers(columns[0].spelt, distinct)[ranked]
        ranked, unnamed = ranked[may_be_named], ranked[~may_be_named]
    kept, pooled = np.split(ranked, [room])
    example = np.zeros(len(counts), np.int64)
    example[keys] = np.arange(len(keys))
    parts = [c.vocabulary(r[example[kept]]) for c, r in zip(columns, ranks, strict=True)]
    symbols = np.column_stack([part[1] for part in parts]).tolist() if parts[1:] else None
    return {
        "columns": [part[0] for part in parts],
        "symbols": symbols,
        "pooled": len(pooled) + len(unnamed),
        "unnamed": len(unnamed),
        "distinct_share": distinct / max(int(counts.sum()), 1),
        **_rare(
            columns, [each[example[pooled]] for each in ranks], counts[pooled], counts[unnamed]
        ),
    }


def _are_serial_numbers(spelt: pa.Array, distinct: int) -> np.ndarray:
    """Whole numbers of about the size of the vocabulary, which say only that the item exists."""
    is_whole = pc.match_substring_regex(spelt, r"^[0-9]{1,9}$")
    rows = np.flatnonzero(arrays.is_true(is_whole))
    numbers = arrays.to_numpy(spelt.filter(is_whole).cast(pa.int64()))
    found = np.zeros(len(spelt), bool)
    found[rows] = numbers < SERIAL_ROOM * distinct
    return found


def _rare(
    columns: list[_Column], ranks: list[np.ndarray], counts: np.ndarray, unnamed: np.ndarray
) -> dict[str, Any]:
    """What is kept of the pooled symbols, which are given commonest first.

    Those that may not be named, whose counts are `unnamed`, are not even remembered as hashes.
    """
    if not len(counts):
        return {}
    from spectrail.data.symbols.naming import MOST_REMEMBERED, remember

    pairs = zip(columns, (each[:MOST_REMEMBERED] for each in ranks), strict=True)
    spelt = [column.spelt.take(arrays.from_numpy(each, each >= 0)) for column, each in pairs]
    # Good and Turing: new symbols will be as common as those that were seen once.
    new = np.count_nonzero(counts[:MOST_REMEMBERED] == 1) + counts[MOST_REMEMBERED:].sum()
    share = (new + unnamed.sum() + 1) / (counts.sum() + unnamed.sum() + 1)
    return {"rare": remember(spelt), "new_share": float(share)}


def _survey(chunks: Sequence[pa.Array], bins: int | None) -> _Column:
    chunks = [arrays.plain(chunk) for chunk in chunks]
    logged = {arrays.value_type(chunk.type) for chunk in chunks if chunk.null_count < len(chunk)}
    kind = bool if logged == {pa.bool_()} else float if all(map(arrays.is_number, logged)) else str
    if bins and (binned := _binned(chunks, bins)):
        return binned
    encoded = [c if pa.types.is_dictionary(c.type) else c.dictionary_encode() for c in chunks]
    texts = [arrays.as_text(chunk.dictionary) for chunk in encoded]
    every = pa.concat_arrays(texts)
    ranks = arrays.to_numpy(pc.rank(every, tiebreaker="dense")).astype(np.int64) - 1
    starts = np.cumsum([0, *map(len, texts)])
    places = np.concatenate([_places(c, at) for c, at in zip(encoded, starts[:-1], strict=True)])
    if kind is str:  # text keeps the spelling that it was logged in, such as "True"
        every = pa.concat_arrays(
            [
                chunk.dictionary if chunk.dictionary.type == pa.string() else text
                for chunk, text in zip(encoded, texts, strict=True)
            ]
        )
    descending = arrays.to_numpy(pc.array_sort_indices(every, order="descending"))
    first = np.zeros(ranks.max(initial=-1) + 1, np.uint64)
    first[ranks[descending]] = descending
    return _Column(np.append(ranks, -1)[places], every.take(arrays.from_numpy(first)), kind)


def _places(chunk: pa.DictionaryArray, start: int) -> np.ndarray:
    places = arrays.to_numpy(chunk.indices).astype(np.int64) + start
    return np.where(arrays.is_valid(chunk), places, -1) if chunk.null_count else places


def _binned(chunks: Sequence[pa.Array], bins: int) -> _Column | None:
    """None unless the column holds only numbers, and more of them than there are bins."""
    numbers = []
    for chunk in chunks:
        parsed = as_numbers(chunk)
        if parsed.null_count > chunk.null_count:
            return None
        numbers.append(arrays.to_numpy(arrays.as_float64(parsed.drop_null())))
    distinct, counts = np.unique(np.concatenate(numbers), return_counts=True)
    if len(distinct) <= bins:
        return None
    ranges = Bins.of_equal_counts(distinct, counts, bins)
    ranks = np.concatenate([ranges.encode(chunk) for chunk in chunks]).astype(np.int64)
    return _Column(ranks, arrays.from_texts(ranges.values), str, ranges)


def _typed(text: str, kind: type) -> Any:
    if kind is bool:
        return text == "true"
    if kind is str or "inf" in text:  # JSON has no infinity
        return text
    return int(text) if text.lstrip("-").isdigit() else float(text)
