"""Deciding from a pilot what each column of a table is: categories, numbers, times or an id."""

import logging
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spectrail.data.read.batches import RowBatch
from spectrail.data.symbols import categories, numeric, times
from spectrail.data.symbols.alphabet import Alphabet
from spectrail.data.symbols.event_coder import near_twins
from spectrail.data.symbols.numeric import is_whole
from spectrail.data.symbols.table_cells import numbers_of
from spectrail.data.symbols.vocabulary import Bins, Vocabulary
from spectrail.data.values import arrays
from spectrail.data.values.findings import Finding, report
from spectrail.data.values.numerals import as_numbers
from spectrail.errors import InputError, some

log = logging.getLogger("spectrail")

MAX_STATES = 250  # of one column, so that a cell is one byte
DEFAULT_BINS = 8  # enough to show which columns go together; the solver sees the numbers too
# The sketch's work grows with the square of all the columns' states. Beyond this sum, the columns
# with most values keep fewer, though never fewer than _LEAST_KEPT.
_ROOMY_STATES, _LEAST_KEPT = 2_048, 100
_ROWS_TO_JUDGE_IDS = 20  # in fewer, any column's values may all differ
_NEARLY_ALL = 0.9  # of the values are distinct in an id, which allows for some repeated rows
_MANY_ROWS = 1_000  # among which amounts repeat, and categories are far fewer than the rows
_COMPARED_ROWS, _COMPARED_COLUMNS = 20_000, 32  # bound the time spent on telling codes from amounts
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|index|no|number|uuid)$)|[a-z]I[dD]$")


class _Column(NamedTuple):
    alphabet: Alphabet
    typical: list[float] | None = None  # a number for each bin
    form: str | None = None  # of a numeric column: whether "ranges" or "values" name its states


def survey_table(
    batches: Sequence[RowBatch],
    max_symbols: int | None,
    bins: int | None,
    date_format: str | None = None,
    categorical: Collection[str] = (),
) -> tuple[Any, ...]:
    """The fields of a `TableCoder`. The table's own types say that `categorical` columns are."""
    for flag, value, least in (("--max-symbols", max_symbols, 1), ("--bins", bins, 2)):
        if value is not None and not least <= value <= MAX_STATES:
            raise InputError(
                f"For trees, {flag} must be from {least} to {MAX_STATES}, not {value}."
            )
    table = {
        name: [times.without_infinities(arrays.plain(batch.columns[name])) for batch in batches]
        for name in batches[0].columns
    }
    survey = _Survey(table, max_symbols, bins, categorical)
    found: dict[str, _Column | None] = {}
    spellings = {}
    for name, chunks in table.items():
        spelling = times.spelling_of(name, chunks, date_format)
        spelling = spelling or times.epoch_spelling_of(name, chunks)
        parts = times.useful_parts(chunks, spelling) if spelling else []
        if spelling and parts and not any(f"{name}.{part}" in table for part in parts):
            spellings[name] = spelling | {"parts": parts}
            found |= survey.parts_of(name, spellings[name])
        else:
            found[name] = survey.column(name, chunks)
    if not any(found.values()) and sum(map(len, batches)) < _ROWS_TO_JUDGE_IDS:
        # Only their names spoke against them.
        found = {name: survey.column("", table[name]) for name in found}
    kept = {name: column for name, column in found.items() if column}
    if max_symbols is None:
        kept = _within_room(kept)
    _report(kept, [name for name in found if name not in kept], bins)
    alphabets, typical, _ = map(list, zip(*kept.values(), strict=True))
    forms = {name: column.form for name, column in kept.items() if column.form}
    return list(kept), alphabets, typical, forms, spellings


@dataclass(frozen=True)
class _Survey:
    table: dict[str, list[pa.Array]]  # the pilot's chunks of each column
    max_symbols: int | None
    bins: int | None
    categorical: Collection[str]

    def parts_of(self, name: str, spelling: times.Spelling) -> dict[str, _Column | None]:
        log.info("Modelling the times in %r by their %s.", name, ", ".join(spelling["parts"]))
        found: dict[str, _Column | None] = {}
        for part in spelling["parts"]:
            if part in times.CYCLES:
                found[f"{name}.{part}"] = _Column(Alphabet([Vocabulary(times.CYCLES[part])]))
            else:
                years = [as_numbers(times.time_parts(c, spelling)[part]) for c in self.table[name]]
                found[f"{name}.{part}"] = self.column("", years)
        return found

    def column(self, name: str, chunks: list[pa.Array]) -> _Column | None:
        """None for an id."""
        is_labelled = name in self.categorical or numeric.has_leading_zeros(chunks)
        if is_labelled or (parsed := numeric.numbers_in(chunks)) is None:
            return self._categories(name, chunks, may_be_id=True)
        numbers = numeric.as_floats(parsed)
        values, counts = np.unique(numbers, return_counts=True)
        distinct = len(values)
        if all(part.type == pa.int64() for part in parsed):  # long ids are too near for floats
            distinct = len(pa.chunked_array(parsed).drop_null().unique())
        if _is_id(name, distinct, len(numbers), numbers):
            return None
        is_typed = len(numbers) < numeric.count_known(chunks) or all(
            arrays.is_number(chunk.type) for chunk in chunks
        )
        has_many = len(values) > self._most_unbinned(values)
        is_free = not (self.bins or self.max_symbols)
        if not (has_many or (is_typed and is_free and categories.are_amounts(values, counts))):
            return self._categories(name, chunks)
        if not self.bins and self._holds_codes(name, values):
            log.info("Modelling %r as categories: its numbers look like codes.", name)
            return self._categories(name, chunks)
        numeric.report_strays(name, chunks, parsed)
        named = values[categories.may_be_named(values, counts, sum(map(len, chunks)))]
        if not has_many and len(named) > 1:
            named = named.astype(np.int64) if is_whole(values) else named
            return _Column(Alphabet([Bins(named[1:].tolist())]), named.tolist(), "values")
        alphabet = Alphabet.from_pilot(
            [(p,) for p in parsed], MAX_STATES, self.bins or DEFAULT_BINS
        )
        return _Column(alphabet, _middles(alphabet, numbers), None if self.bins else "ranges")

    def _categories(
        self, name: str, chunks: list[pa.Array], may_be_id: bool = False
    ) -> _Column | None:
        alphabet, distinct = categories.categories_of(chunks, self.max_symbols or MAX_STATES)
        if may_be_id and _is_id(name, distinct, numeric.count_known(chunks), None):
            return None
        if lone := distinct - alphabet.size - alphabet.pooled:
            log.info(
                "In %r, a value that only one row has is not named, and counts as missing: %d.",
                *(name, lone),
            )
        return _Column(alphabet)

    def _most_unbinned(self, values: np.ndarray) -> int:
        if self.bins:
            return self.bins
        return (
            max(numeric.FEW_LABELS, self.max_symbols or 0) if is_whole(values) else 2 * DEFAULT_BINS
        )

    def _holds_codes(self, name: str, values: np.ndarray) -> bool:
        if name not in self.table or not is_whole(values):
            return False
        if categories.is_named_as_codes(name):
            return True
        numbers = numbers_of(self._first_rows(name))
        others = (ranks for other, ranks in self._ranks.items() if other != name)
        return len(values) <= MAX_STATES and categories.are_codes(numbers, others)

    @cached_property
    def _ranks(self) -> dict[str, np.ndarray]:
        """For some columns, the rank of each cell's value among the column's, and NaN for a null.

        Any numbering of categories serves: rows that agree in a category agree in its rank.
        """
        found = {}
        for name in list(self.table)[:_COMPARED_COLUMNS]:
            cells = self._first_rows(name)
            cells = (numeric.numbers_in([cells]) or [cells])[0]
            ranks = arrays.to_numpy(pc.rank(cells, tiebreaker="min"))
            found[name] = np.where(arrays.is_valid(cells), ranks, np.nan)
        return found

    def _first_rows(self, name: str) -> pa.Array:
        """As text if files disagree on the column's type."""
        chunks = list(_limited(self.table[name], _COMPARED_ROWS))
        is_alike = len({chunk.type for chunk in chunks}) == 1
        return pa.concat_arrays(chunks if is_alike else list(map(arrays.as_text, chunks)))


def _limited(chunks: list[pa.Array], rows: int) -> Iterator[pa.Array]:
    """The same number of rows from the start of each chunk."""
    return (arrays.decoded(chunk[: rows // len(chunks) + 1]) for chunk in chunks)


def _is_id(name: str, distinct: int, cells: int, numbers: np.ndarray | None) -> bool:
    is_named_so = bool(_ID_NAME.search(name))
    if cells < _ROWS_TO_JUDGE_IDS:
        return is_named_so and distinct == cells > 2
    if numbers is None:
        return distinct > _NEARLY_ALL * cells or distinct > max(cells / 2, _MANY_ROWS)
    if distinct < _NEARLY_ALL * cells or not is_whole(numbers):
        return False
    # Whole numbers that hardly repeat may yet be amounts, such as incomes.
    is_counter = np.ptp(numbers) < 2 * cells or (np.diff(numbers) > 0).mean() > 0.95
    return bool(is_named_so or is_counter or distinct == cells >= _MANY_ROWS)


def _middles(alphabet: Alphabet, numbers: np.ndarray) -> list[float]:
    """The median of each bin."""
    finite = np.sort(numbers[np.isfinite(numbers)])
    codes = alphabet.encode((arrays.from_numpy(finite),))
    middles = []
    for code in range(alphabet.size):
        inside = finite[codes == code]
        middles.append(float(inside[len(inside) // 2]) if len(inside) else 0.0)
    return list(map(int, middles)) if is_whole(finite) and abs(finite).max() < 2**53 else middles


def _within_room(kept: dict[str, _Column]) -> dict[str, _Column]:
    """With the rarest values of the widest columns pooled, if the states are too many."""
    sizes = np.array([column.alphabet.size + 1 for column in kept.values()])
    limits = range(MAX_STATES, _LEAST_KEPT, -1)
    most = next((n for n in limits if np.minimum(sizes, n + 1).sum() <= _ROOMY_STATES), _LEAST_KEPT)
    return {
        name: column
        if column.alphabet.is_binned or column.alphabet.size <= most
        else _Column(column.alphabet.resized(most))
        for name, column in kept.items()
    }


def _report(kept: dict[str, _Column], ids: list[str], bins: int | None) -> None:
    alphabets = {name: column.alphabet for name, column in kept.items()}
    if not alphabets:
        raise InputError(
            f"Every column ({some(ids)}) looks like an id, with a different value in nearly every "
            "row. A tree needs columns of categories or amounts."
        )
    if ids:
        said = f"Leaving out {some(ids)}: nearly every value differs, as in an id."
        report([Finding("id-column", said, is_small=True)], ())
    binned = [name for name, alphabet in alphabets.items() if alphabet.is_binned]
    if binned and bins:
        log.info("Putting the numbers of %s in %d bins (--bins).", some(binned), bins)
    elif binned:
        log.info("Modelling %s as numbers.", some(binned))
    elif bins:
        log.warning("--bins has no effect: no column holds more than %d distinct numbers.", bins)
    for name, alphabet in alphabets.items():
        report([near_twins(alphabet, f"In column {name!r}, the values")], ())
        if alphabet.pooled:
            log.info(
                "Keeping the %d commonest values of %r, and pooling %s rare ones as other.",
                alphabet.size,
                name,
                f"{alphabet.pooled:,}",
            )
