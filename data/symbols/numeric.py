"""Whether a column holds numbers, typed or as text. Tables and attributes share these rules.

A column comes as the chunks of a pilot, with one value for each row or for each episode.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spectrail.data.values import arrays
from spectrail.data.values.findings import Finding, report
from spectrail.data.values.numerals import as_numbers, matches, without_markers

MOST_STRAYS = 0.05  # of a column's cells, not counting NA and its kin; more are no slips
_MOST_WORDS_FOR_NONE = 3  # such as "unknown", "refused" and "none"
FEW_LABELS = 32  # distinct whole numbers that may be mere labels, such as a month's days


def numbers_in(chunks: Sequence[pa.Array]) -> list[pa.Array] | None:
    """The column as numbers, typed or not, with null for its stray cells; or None for words.

    Stray cells are few or, among many different numbers, repeat a word such as "unknown".
    """
    parsed = [as_numbers(chunk) for chunk in chunks]
    numbers = count_known(parsed)
    if not numbers:
        return None
    cells = count_known(chunks) - sum(map(count_markers, chunks))
    if cells - numbers <= max(MOST_STRAYS * cells, 1):
        return parsed
    words = pa.chunked_array(map(arrays.as_text, _strays(chunks, parsed)), pa.string()).unique()
    has_few_words = len(words) - count_markers(words) <= _MOST_WORDS_FOR_NONE
    return parsed if has_few_words and len(np.unique(as_floats(parsed))) > FEW_LABELS else None


def _strays(chunks: Sequence[pa.Array], parsed: Sequence[pa.Array]) -> list[pa.Array]:
    pairs = zip(chunks, parsed, strict=True)
    return [chunk.filter(pc.and_not(chunk.is_valid(), part.is_valid())) for chunk, part in pairs]


def as_floats(parsed: Sequence[pa.Array]) -> np.ndarray:
    """The numbers that are not null, in one array."""
    return np.concatenate([arrays.to_numpy(arrays.as_float64(p.drop_null())) for p in parsed])


def count_known(chunks: Sequence[pa.Array]) -> int:
    return sum(len(chunk) - chunk.null_count for chunk in chunks)


def count_markers(array: pa.Array) -> int:
    """The cells that hold NA or its kin."""
    if arrays.value_type(array.type) != pa.string():
        return 0
    return without_markers(arrays.decoded(array)).null_count - array.null_count


def is_whole(numbers: np.ndarray) -> bool:
    return bool((numbers == np.round(numbers)).all())


def has_leading_zeros(chunks: Sequence[pa.Array]) -> bool:
    """Whether whole numbers are padded, as postcodes such as 02134 are and amounts are not."""
    texts = (c for c in chunks if arrays.value_type(c.type) == pa.string())
    return any(matches(arrays.decoded(chunk), "^0[0-9]+$").any() for chunk in texts)


def report_strays(name: str, chunks: Sequence[pa.Array], parsed: Sequence[pa.Array]) -> None:
    """Say how many cells of a column of numbers are none."""
    cells, numbers = count_known(chunks), count_known(parsed)
    if numbers == cells:
        return
    example = str(next(filter(len, _strays(chunks, parsed)))[0].as_py())[:40]
    said = (
        f"Column {name!r} holds numbers, but {cells - numbers:,} of the {cells:,} cells looked at "
        f"are not, such as {example!r}. They count as missing."
    )
    report([Finding("stray-cells", said, is_small=True)], ())
