"""An event's fields as arrays: a number as float64, and a category as a one-byte code.

A field is described by its alphabet, or by None if it is a number. Arrow is imported only to choose
and to encode columns, so that a loaded model does without it.
"""

import logging
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from spectrail.data.symbols import attributes
from spectrail.data.symbols.alphabet import Alphabet
from spectrail.data.values.canonical import canonical, is_null, number_of
from spectrail.errors import InputError, some

if TYPE_CHECKING:
    import pyarrow as pa

    from spectrail.data.read.batches import EventBatch

log = logging.getLogger("spectrail")

Fields = dict[str, Alphabet | None]  # by column


def choose_fields(batches: Sequence["EventBatch"], date_format: str | None = None) -> Fields:
    """From a pilot, by the rules that tell a table's numbers from its categories."""
    fields = {name: _choose(name, batches, date_format) for name in batches[0].fields}
    numbers = [name for name, alphabet in fields.items() if alphabet is None]
    categories = [name for name in fields if name not in numbers]
    kinds = {"numbers": numbers, "categories": categories}
    if said := [f"{some(names)} as {kind}" for kind, names in kinds.items() if names]:
        log.info("Modelling %s.", ", and ".join(said))
    return fields


def encode(alphabet: Alphabet | None, values: "pa.Array") -> np.ndarray:
    """A null is NaN among numbers, as is whatever is no number; among codes it is 255."""
    if alphabet is not None:
        return attributes.encode(alphabet, values)
    import pyarrow as pa

    from spectrail.data.symbols.table_cells import numbers_of

    # A float32 is taken as it is, since spelling it out would take longer than all the rest.
    return numbers_of(values.cast(pa.float64()) if values.type == pa.float32() else values)


def encode_value(name: str, alphabet: Alphabet | None, value: Any) -> float:
    """As `encode`, for one value that a user gave. Text that is no number is an error."""
    if alphabet is None and isinstance(value, float | np.floating):
        return float(value)
    if isinstance(value, list | tuple | set | np.ndarray):
        raise InputError(f"The field {name!r} takes one value, not {value!r:.60}.")
    if is_null(value) or (isinstance(value, str) and not value and alphabet is None):
        return math.nan if alphabet is None else attributes.NULL
    if alphabet is not None:
        return alphabet.code_of(value)
    if math.isnan(number := number_of(canonical(value))):
        raise InputError(f"The field {name!r} is a number or null, not {value!r:.60}.")
    return number


def _choose(name: str, batches: Sequence["EventBatch"], date_format: str | None) -> Alphabet | None:
    from spectrail.data.symbols import categories, numeric, times
    from spectrail.data.values.findings import Finding, report

    chunks = [batch.fields[name] for batch in batches]
    if not numeric.count_known(chunks):
        said = f"The field {name!r} is null in every row looked at, so it teaches nothing."
        report([Finding("empty-field", said, is_small=True)], ())
        return None
    parsed = None if numeric.has_leading_zeros(chunks) else numeric.numbers_in(chunks)
    if parsed is not None and _are_numbers(name, numeric.as_floats(parsed)):
        numeric.report_strays(name, chunks, parsed)
        return None
    if times.spelling_of(name, chunks, date_format):
        raise InputError(
            f"The field {name!r} holds dates or times, and a field is a number or a category. "
            f"To model when events come, give --time {name!r}."
        )
    alphabet, distinct = categories.categories_of(
        _once_an_episode(name, batches), attributes.MOST_VALUES
    )
    if distinct > max(2 * alphabet.size, attributes.MOST_VALUES):
        said = (
            f"The field {name!r} has {distinct:,} values or more. The {alphabet.size} commonest "
            "that several episodes share are kept, and the rest are pooled as other."
        )
        report([Finding("many-values", said, is_small=True)], ())
    return alphabet


def _are_numbers(name: str, numbers: np.ndarray) -> bool:
    """Whether they are amounts, and not a few labels such as 0 and 1, or codes."""
    from spectrail.data.symbols import categories, numeric

    values, counts = np.unique(numbers[np.abs(numbers) < 2**53], return_counts=True)
    if not len(values) or not numeric.is_whole(values):
        return bool(len(values))
    if len(values) <= numeric.FEW_LABELS:
        # In a short log every number is one of few, but then hardly any repeats.
        return len(values) > max(len(numbers) / 2, 2) or categories.are_amounts(values, counts)
    return not categories.is_named_as_codes(name)


def _once_an_episode(name: str, batches: Sequence["EventBatch"]) -> list["pa.Array"]:
    """Each value once for each episode that has it, so that one person's own value is not named.

    Among a few episodes, such as machines, a value of one alone is ordinary, and all events count.
    """
    from spectrail.data.symbols.categories import FEWEST_TO_HIDE
    from spectrail.data.values import arrays
    from spectrail.data.values.ids import id_keys, mixed

    chunks = [batch.fields[name] for batch in batches]
    owners = [attributes.episode_keys(batch, number) for number, batch in enumerate(batches)]
    if len(np.unique(np.concatenate(owners))) < FEWEST_TO_HIDE:
        return chunks
    rows = [np.flatnonzero(arrays.is_valid(chunk)) for chunk in chunks]
    values = (id_keys(arrays.as_text(chunk.drop_null()))[0].view(np.int64) for chunk in chunks)
    pairs = [mixed(own[at]) ^ each for own, at, each in zip(owners, rows, values, strict=True)]
    is_first = np.zeros(sum(map(len, rows)), bool)
    is_first[np.unique(np.concatenate(pairs), return_index=True)[1]] = True
    firsts = np.split(is_first, np.cumsum(list(map(len, rows)))[:-1])
    return [c.take(arrays.from_numpy(at[f])) for c, at, f in zip(chunks, rows, firsts, strict=True)]
