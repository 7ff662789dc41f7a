"""An episode's attributes as one-byte codes: its commonest values, or ranges of numbers or dates.

Arrow is imported only to choose and to encode, so that a loaded model does without it.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from spectrail.data.symbols.alphabet import Alphabet
from spectrail.data.symbols.vocabulary import Bins, TimeBins
from spectrail.data.values.canonical import canonical
from spectrail.data.values.findings import Finding, Remedy

if TYPE_CHECKING:
    import pyarrow as pa

    from spectrail.data.read.batches import EventBatch

NULL = 255  # an alphabet's own codes, with its other, stay below 254
MOST_VALUES = 250  # so that those codes fit a byte
RANGES = 32  # of about 3% of the episodes each
FEW_NUMBERS = 100  # these may be codes, such as those of branches, so each gets its own range


def choose_alphabet(
    name: str, batches: Sequence["EventBatch"], date_format: str | None = None
) -> Alphabet:
    """From a pilot, in which each episode counts once however many events it has."""
    from spectrail.data.symbols import categories, numeric, times

    chunks = _one_for_each_episode(name, batches)
    if spelling := times.spelling_of(name, chunks, date_format):
        seconds = numeric.as_floats([times.in_seconds(chunk, spelling) for chunk in chunks])
        ranges = Bins.of_equal_counts(*np.unique(seconds, return_counts=True), RANGES)
        return Alphabet([TimeBins(ranges.edges, spelling)])
    parsed = None if numeric.has_leading_zeros(chunks) else numeric.numbers_in(chunks)
    if parsed is None:
        return categories.categories_of(chunks, MOST_VALUES)[0]
    distinct, counts = np.unique(numeric.as_floats(parsed), return_counts=True)
    if len(distinct) <= numeric.FEW_LABELS and _has_words(chunks, parsed):
        return categories.categories_of(chunks, MOST_VALUES)[0]  # such as 1, 2, 3 and "4+"
    numeric.report_strays(name, chunks, parsed)
    named = categories.may_be_named(distinct, counts, sum(map(len, chunks))) & np.isfinite(distinct)
    edges = distinct[named][1:].tolist()
    if len(distinct) > FEW_NUMBERS or 2 * named.sum() < len(distinct):
        edges = Bins.of_equal_counts(distinct, counts, RANGES).edges
    # The code of an unknown value follows the highest range, and would be taken for a higher one.
    return Alphabet([Bins(edges, null_strays=True)])


def taken_for_labels(name: str, alphabet: Alphabet) -> Finding | None:
    """Whether a saved alphabet lists many dates or numbers, as one of version 0.2 may."""
    from spectrail.data.symbols import numeric, times
    from spectrail.data.values import arrays

    if alphabet.is_binned or alphabet.size <= FEW_NUMBERS:
        return None
    texts = [arrays.from_texts(list(map(canonical, alphabet.values)))]
    if numeric.has_leading_zeros(texts):
        return None
    if not (numeric.numbers_in(texts) or times.spelling_of(name, texts, None)):
        return None
    return Finding(
        "old-attribute",
        f"The store takes the values of attribute {name!r}, such as {texts[0][0].as_py()!r}, for "
        "unrelated labels, as an earlier Spectrail did.",
        (Remedy("To group them by their size", {"rebase": "now"}, rereads=False),),
    )


def encode(alphabet: Alphabet, values: "pa.Array") -> np.ndarray:
    return alphabet.encode((values,)).astype(np.uint8)  # a null's -1 becomes NULL


def translation(target: Alphabet, source: Alphabet) -> np.ndarray:
    """The target's code for each byte of the source."""
    codes = np.arange(256, dtype=np.uint8)
    codes[: source.size + 1] = target.translation(source)
    return codes


def _has_words(chunks: Sequence["pa.Array"], parsed: Sequence["pa.Array"]) -> bool:
    from spectrail.data.symbols.numeric import count_known, count_markers

    return count_known(chunks) - sum(map(count_markers, chunks)) > count_known(parsed)


def _one_for_each_episode(name: str, batches: Sequence["EventBatch"]) -> list["pa.Array"]:
    """Each episode's first value that is not null, in the order of the pilot's rows.

    Counted by events, the values of long episodes would be the ones that are kept, and having a
    code of its own would tell the model that an episode will be long.
    """
    from spectrail.data.values import arrays

    rows, owners = [], []
    for number, batch in enumerate(batches):
        rows.append(np.flatnonzero(arrays.is_valid(batch.attributes[name])))
        owners.append(episode_keys(batch, number)[rows[-1]])
    is_first = np.zeros(sum(map(len, rows)), bool)
    is_first[np.unique(np.concatenate(owners), return_index=True)[1]] = True
    firsts = np.split(is_first, np.cumsum(list(map(len, rows)))[:-1])
    return [
        batch.attributes[name].take(arrays.from_numpy(filled[first]))
        for batch, filled, first in zip(batches, rows, firsts, strict=True)
    ]


def episode_keys(batch: "EventBatch", number: int) -> np.ndarray:
    """For each event of the pilot's `number`th batch, an integer that stands for its episode."""
    from spectrail.data.values.ids import id_keys

    if batch.ids is not None:
        keys = id_keys(batch.ids)[0].view(np.int64)
    else:  # each list is an episode; with no lists either, each row is all that can be told apart
        keys = (number << 32) + np.arange(
            len(batch if batch.offsets is None else batch.offsets[1:])
        )
    return keys if batch.offsets is None else np.repeat(keys, np.diff(batch.offsets))
