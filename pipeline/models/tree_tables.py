"""The tables that a tree model is handed, and those that it hands back."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spectrail.data.sources import memory
from spectrail.data.symbols.times import time_parts
from spectrail.data.values import arrays
from spectrail.data.values.canonical import canonical
from spectrail.data.values.numerals import as_numbers
from spectrail.errors import InputError, UnreadableError
from spectrail.models.arguments import is_single
from spectrail.solver.core.rows import Rows
from spectrail.solver.tree.models.grid import Grid
from spectrail.workers.families.tree.coder import TableCoder

_CONVERSION_ERRORS = (pa.ArrowException, TypeError, ValueError, OverflowError)


def as_arrow(table: Any) -> pa.Table:
    if isinstance(table, Mapping) and all(map(is_single, table.values())):
        table = [table]
    try:
        if isinstance(table, list | tuple) and all(isinstance(row, Mapping) for row in table):
            names = dict.fromkeys(name for row in table for name in row)
            if not names:
                return pa.table({"": pa.nulls(len(table))}).select([])
            table = {name: [row.get(name) for row in table] for name in names}
        if isinstance(table, Mapping):
            return pa.table({str(name): _as_array(column) for name, column in table.items()})
        if memory.is_table(table):
            return memory.to_arrow(table)
    except _CONVERSION_ERRORS as error:
        raise InputError(
            f"The {type(table).__name__} cannot be read as a table: {error}"
        ) from error
    raise InputError(
        f"A {type(table).__name__} is not a table. Pass an Arrow table, a pandas or Polars "
        "DataFrame, a NumPy matrix, a dict of columns or a list of dicts; for files, use "
        "`spectrail.score`."
    )


def plain_columns(table: pa.Table, names: list[str]) -> dict[str, pa.Array]:
    """Those of the named columns that the table has."""
    columns = {}
    for name in names:
        places = table.schema.get_all_field_indices(name)
        if len(places) > 1:
            raise InputError(f"The table has {len(places)} columns named {name!r}. Keep one.")
        if places:
            try:
                columns[name] = arrays.plain(table[name].combine_chunks())
            except UnreadableError as error:
                raise InputError(f"Column {name!r} cannot be used: {error}.") from error
    return columns


def plain_cell(name: str, value: Any) -> pa.Array:
    return plain_columns(as_arrow({name: [value]}), [name])[name]


def parts_of_time(coder: TableCoder, name: str, time: Any) -> dict[str, Any]:
    parts = time_parts(plain_cell(name, time), coder.times[name])
    return {f"{name}.{part}": each[0].as_py() for part, each in parts.items()}


def decode(coder: TableCoder, rows: Rows, grids: dict[int, Grid]) -> pa.Table:
    """Values for codes, with a null where the state stands for no one value."""
    columns = []
    for column, (alphabet, cells) in enumerate(zip(coder.alphabets, rows.codes, strict=True)):
        if grid := grids.get(column):
            numbers = rows.numbers_in(grid.slot)
            is_whole = (
                grid.per_unit == 1
                and ((numbers == numbers.round()) & (np.abs(numbers) < 2**62)).all()
            )
            columns.append(arrays.from_numpy(numbers.astype(np.int64) if is_whole else numbers))
            continue
        values = coder.typical[column] or [alphabet.value_of(code) for code in range(alphabet.size)]
        try:
            known = pa.array([*values, None])
        except _CONVERSION_ERRORS:  # such as numbers beside "inf"
            known = pa.array([*map(str, values), None])
        columns.append(known.take(np.minimum(cells, len(values))))
    return pa.Table.from_arrays(columns, coder.names)


def fill_nulls(original: Any, table: pa.Table, guesses: pa.Table, numeric: Collection[str]) -> Any:
    """`original`, of which `table` is the Arrow form, with guesses in place of its nulls."""
    changed = {}
    for name, guess in zip(guesses.column_names, guesses.columns, strict=True):
        if name not in table.column_names:
            changed[name] = guess
            table = table.append_column(name, guess)
            continue
        column = table[name].combine_chunks()
        if (
            name in numeric
            and as_numbers(arrays.plain(column)).null_count > arrays.plain(column).null_count
        ):
            column = as_numbers(arrays.plain(column))  # stray text counts as missing
        is_known = arrays.plain(column).is_valid()
        if is_known.false_count and guess.null_count < len(guess):
            changed[name] = _merged(is_known, column, guess.combine_chunks())
            table = table.set_column(table.column_names.index(name), name, changed[name])
    if isinstance(original, np.ndarray) and not original.dtype.names:
        return np.column_stack([column.to_numpy() for column in table.columns])
    library = type(original).__module__.partition(".")[0]
    if library == "polars":
        return _polars_with(original, changed)
    return _pandas_with(original, changed) if library == "pandas" else table


def _merged(is_known: pa.Array, column: pa.Array, guess: pa.Array) -> pa.Array:
    """In the column's own type, if that can hold the guesses."""
    values = arrays.decoded(column)
    guess = _as_times(guess, values.type)
    if not is_known.true_count and not _fits(guess, values.type):
        return guess
    if values.type == pa.string_view():
        values = values.cast(pa.large_string())
    if not _fits(guess, values.type):
        common = (
            pa.float64() if all(arrays.is_number(a.type) for a in (values, guess)) else pa.string()
        )
        return pc.if_else(is_known, values.cast(common, safe=False), guess.cast(common, safe=False))
    merged = pc.if_else(is_known, values, guess.cast(values.type))
    if pa.types.is_dictionary(column.type):  # its values keep their order, and new ones follow
        known = pa.concat_arrays([column.dictionary.cast(merged.type), merged.drop_null()]).unique()
        merged = pa.DictionaryArray.from_arrays(
            pc.index_in(merged, known), known, ordered=column.type.ordered
        )
    return merged.cast(column.type) if _fits(merged, column.type) else merged


def _as_times(guess: pa.Array, kind: pa.DataType) -> pa.Array:
    """Undo `arrays.plain`, which counts nanoseconds, and the spelling of a zoned time in UTC."""
    if pa.types.is_timestamp(kind) and _fits(guess, pa.timestamp(kind.unit)):
        return guess.cast(pa.timestamp(kind.unit)).cast(kind)
    if arrays.is_number(guess.type) and (pa.types.is_duration(kind) or pa.types.is_time(kind)):
        nanoseconds = pa.duration("ns") if pa.types.is_duration(kind) else pa.time64("ns")
        return guess.cast(pa.int64(), safe=False).cast(nanoseconds).cast(kind, safe=False)
    return guess


def _fits(values: pa.Array, kind: pa.DataType) -> bool:
    try:
        values.cast(kind)
    except _CONVERSION_ERRORS:
        return False
    return True


def _polars_with(frame: Any, changed: dict[str, Any]) -> Any:
    import polars

    frame = frame.lazy().collect()
    for name, column in changed.items():
        series = polars.Series(name, column)
        if isinstance(kind := frame.schema.get(name), polars.Enum):
            series = series.cast(polars.String)
            series = series.cast(
                polars.Enum(
                    kind.categories.clone().append(series.drop_nulls()).unique(maintain_order=True)
                )
            )
        frame = frame.with_columns(series)
    return frame


def _pandas_with(frame: Any, changed: dict[str, Any]) -> Any:
    labels = {str(label): label for label in frame.columns}
    frame = frame.copy()
    for name, column in changed.items():
        series = column.to_pandas().set_axis(frame.index)
        if name in labels and hasattr(frame[labels[name]], "cat"):  # it may have gone by its text
            own = {str(each): each for each in frame[labels[name]].cat.categories}
            if hasattr(series, "cat"):
                series = series.cat.rename_categories(lambda each, own=own: own.get(each, each))
        if name in labels and _holds(frame[labels[name]].dtype, series):
            series = series.astype(frame[labels[name]].dtype)
        frame[labels.get(name, name)] = series
    return frame


def _holds(dtype: Any, series: Any) -> bool:
    if hasattr(dtype, "categories"):
        return bool(series.isin(dtype.categories).all())
    try:
        return series.astype(dtype).tolist() == series.tolist()
    except (TypeError, ValueError):
        return False


def _as_array(column: Any) -> Any:
    """A list of mixed types, such as numbers and a stray word, is read as text."""
    if not isinstance(column, list | tuple):
        return column
    with suppress(pa.ArrowInvalid, pa.ArrowTypeError):
        return pa.array(column)
    return pa.array([None if cell is None else canonical(cell) for cell in column])
