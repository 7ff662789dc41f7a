"""In-memory tables, which are written to Parquet so that they take the same road as files."""

import hashlib
import os
from typing import Any

import numpy as np

from spectrail.data.sources.files import CONTENT_STAMP, LogFile
from spectrail.errors import InputError

_GROUP_ROWS = 1 << 20  # one batch of the reader


def is_table(obj: Any) -> bool:
    if isinstance(obj, str | os.PathLike | list | tuple):
        return False
    if isinstance(obj, np.ndarray):
        return obj.ndim == 2 or bool(obj.dtype.names)
    library = type(obj).__module__.partition(".")[0]
    return hasattr(obj, "__arrow_c_stream__") or library in ("pandas", "polars")


def write_table(obj: Any, folder: str) -> LogFile:
    import pyarrow as pa
    import pyarrow.parquet as pq

    path = os.path.join(os.path.abspath(folder), "table.parquet")
    os.makedirs(folder, exist_ok=True)
    try:
        pq.write_table(to_arrow(obj).replace_schema_metadata(), path, row_group_size=_GROUP_ROWS)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(
            f"The {type(obj).__name__} cannot be read as a table: {error}. Pass an Arrow table "
            "or a pandas or Polars DataFrame, with one type and one name to each column."
        ) from error
    with open(path, "rb") as written:
        digest = hashlib.file_digest(written, "sha256").hexdigest()
    return LogFile(path, "table", os.path.getsize(path), CONTENT_STAMP + digest)


def to_arrow(obj: Any) -> Any:
    """The columns of a plain matrix are named 0, 1, ..., as pandas names them."""
    import pyarrow as pa

    if isinstance(obj, np.ndarray):
        if obj.dtype.names:
            return pa.table({name: _column(obj[name]) for name in obj.dtype.names})
        matrix = obj if np.ma.isMaskedArray(obj) else np.asarray(obj)  # np.matrix has no vectors
        return pa.table({str(place): _column(cells) for place, cells in enumerate(matrix.T)})
    if hasattr(obj, "iloc") and hasattr(obj, "columns"):
        named = [name for name in obj.index.names if name is not None and name not in obj.columns]
        frame = obj.reset_index(named) if named else obj
        columns = [_column(column) for _, column in frame.items()]
        return pa.table(columns, names=list(map(str, frame.columns)))
    table = pa.table(obj.collect() if hasattr(obj, "collect") else obj)
    return table.cast(pa.schema(field.with_type(_writable(field.type)) for field in table.schema))


def _writable(kind: Any) -> Any:
    """Without Polars' views of strings, which Parquet's writer refuses inside other types."""
    import pyarrow as pa

    def writable_field(field: Any) -> Any:
        return field.with_type(_writable(field.type))

    if kind == pa.string_view():
        return pa.large_string()
    if kind == pa.binary_view():
        return pa.large_binary()
    if pa.types.is_dictionary(kind) and kind.value_type == pa.string_view():
        return pa.dictionary(kind.index_type, pa.string(), kind.ordered)
    if pa.types.is_struct(kind):
        return pa.struct(map(writable_field, kind))
    if pa.types.is_large_list(kind):
        return pa.large_list(writable_field(kind.value_field))
    if pa.types.is_list(kind):
        return pa.list_(writable_field(kind.value_field))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(writable_field(kind.value_field), kind.list_size)
    return kind


def _column(column: Any) -> Any:
    """A pandas Series or a NumPy vector as an Arrow array."""
    import pyarrow as pa

    from spectrail.data.values.canonical import canonical

    # The ranges of `pd.cut`, and periods such as months, go by the text that pandas shows.
    if hasattr(column, "cat") and _is_shown_as_text(column.cat.categories):
        column = column.cat.rename_categories(list(map(str, column.cat.categories)))
    elif _is_shown_as_text(column):
        column = column.astype(object).map(str, na_action="ignore")
    try:
        return pa.array(column, from_pandas=not np.ma.isMaskedArray(column))
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):  # objects of mixed types
        if hasattr(column, "map"):
            return pa.array(column.map(canonical, na_action="ignore"), from_pandas=True)
        return pa.array([None if x is None or x != x else canonical(x) for x in column])


def _is_shown_as_text(values: Any) -> bool:
    return str(values.dtype).startswith(("interval", "period"))
