"""Scoring from a table to a table. It takes the usual road, through a temporary folder."""

import os
import tempfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from spectrail.data.sources.memory import is_table
from spectrail.data.values.canonical import canonical
from spectrail.errors import InputError
from spectrail.scores.write import score

_LISTS = "observations"  # the column that holds a list of lists
# Such lists are whole episodes of symbols, and have none of the columns of the model's own log.
_AS_LISTS = {"observation": _LISTS, "episode": ()} | dict.fromkeys(
    ("order", "then_by", "time", "where", "gap", "idle", "unique", "split"), "none"
)


def score_table(model: Any, data: Any, options: dict[str, Any]) -> Any:
    log = as_log(data, model.family)
    if log is not data and _LISTS in log.column_names and model.family == "sequence":
        options = _AS_LISTS | options
    with tempfile.TemporaryDirectory(prefix="spectrail-") as folder:
        score(model, log, folder, **options)
        scores = pq.read_table(folder)
    if is_table(log) and "file" in scores.column_names:
        scores = scores.drop_columns("file")
    keys = ("row", "step") if "row" in scores.column_names else ("episode", "start", "step")
    scores = scores.sort_by([(key, "ascending") for key in keys if key in scores.column_names])
    library = type(data).__module__.partition(".")[0]
    if library == "polars":
        import polars

        return polars.from_arrow(scores)
    return scores.to_pandas() if library == "pandas" else scores


def as_log(data: Any, family: str | None = None) -> Any:
    """Episodes, records or columns as a table; tables and paths as they are.

    The rows of a matrix are episodes, except to a tree.
    """
    if is_table(data) and (family == "tree" or not isinstance(data, np.ndarray)):
        return data
    if isinstance(data, np.ndarray) or (hasattr(data, "iloc") and not hasattr(data, "columns")):
        data = data.tolist()
    try:
        if isinstance(data, Mapping):
            return pa.table(dict(data))
        if not isinstance(data, list | tuple):
            return data
        if not data:
            raise InputError("The list holds no episodes.")
        if all(isinstance(each, str | os.PathLike) for each in data):
            return data
        if all(isinstance(each, Mapping) for each in data):
            return pa.Table.from_struct_array(pa.array(data))
    except (pa.ArrowException, TypeError) as error:
        raise InputError(f"This {type(data).__name__} is no table: {error}") from None
    return pa.table({_LISTS: _episodes(data)})


def _episodes(lists: Any) -> pa.Array:
    episodes = [each.tolist() if isinstance(each, np.ndarray) else each for each in lists]
    for episode in episodes:
        if not isinstance(episode, list | tuple):
            raise InputError(f"Each episode must be a list of symbols, not {episode!r:.60}.")
        if any(isinstance(symbol, list | tuple | dict) for symbol in episode):
            raise InputError(
                "A list of lists holds plain symbols. For actions or compound symbols, pass a "
                "table with a column for each part."
            )
    try:
        return pa.array(episodes)
    except (pa.ArrowException, OverflowError):  # symbols of mixed types, which match by their text
        return pa.array([[s if s is None else canonical(s) for s in each] for each in episodes])
