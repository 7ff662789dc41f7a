"""Signs that a text file's first rows, or a column's cells, are not what they are taken for."""

import re
from collections.abc import Iterator
from itertools import pairwise

import pyarrow as pa

from spectrail.data.infer.survey import Sample
from spectrail.data.values import arrays, names, numerals, typed
from spectrail.data.values.findings import Finding, Remedy

_LOOKED_AT = 200  # rows
_SERIAL_DAYS = (25_569, 60_000)  # 1970 to 2064
_DATE = r"^\d{4}-\d\d-\d\d|^\d\d?[/.]\d\d?[/.]\d\d|^\d\d?:\d\d"


def check_cells(samples: dict[str, list[Sample]], is_table: bool) -> Iterator[Finding | None]:
    firsts = {name: each[0] for name, each in samples.items() if each and not each[0].is_list}
    texts = {
        name: each.values[:_LOOKED_AT]
        for name, each in firsts.items()
        if each.is_untyped and each.values.type == pa.string()
    }
    if texts:
        url = firsts[next(iter(texts))].file.url
        yield (is_table and _no_header(url, texts)) or _second_header(url, texts) or None
    for name, sample in firsts.items():
        yield _serial_dates(name, sample.values)


def check_amounts(name: str, samples: list[Sample], is_measured: bool) -> Finding | None:
    """For a column that is read as text. `is_measured`: numbers in it would be modelled as such."""
    texts = [each for each in samples if arrays.value_type(each.values.type) == pa.string()]
    if not texts:
        return None
    if is_measured and (amount := typed.unread_amount(texts[0].values)):
        return Finding(
            "units",
            f"Column {name!r} holds amounts as text, such as {amount!r}, which would be taken for "
            "unrelated labels.",
            (Remedy("Write them as plain numbers in one unit"),),
        )
    if texts[0].is_untyped and (stray := typed.spoilt_number(texts[0].values)):
        said = f"Column {name!r} looks like numbers, but values such as {stray!r} are not."
        remedy = Remedy("To have only numbers, remove units and notes from its cells")
        return Finding("stray-cells", said, (remedy,), is_small=True)
    return None


def _no_header(url: str, columns: dict[str, pa.Array]) -> Finding | None:
    """Whether the names could be values of their columns. Years and 0, 1, 2 are true names."""
    if any(
        _are_measured(c) and not _are_measured(arrays.from_texts([n])) for n, c in columns.items()
    ):
        return None
    numeric = [name for name in columns if re.fullmatch(r"\d+", name)]
    is_series = len(numeric) > 1 and len({int(b) - int(a) for a, b in pairwise(numeric)}) == 1
    labels = numeric * (is_series and 0 < int(numeric[1]) - int(numeric[0]) <= 10)
    alike = [name for name, values in columns.items() if _could_be_among(name, values)]
    if 2 * len(set(alike) - set(labels)) <= len(columns):
        return None
    return Finding(
        "no-header",
        f"{url} has no header row: it begins {names.listed(list(columns)[:5])}, as its other rows "
        "might.",
        (Remedy("Add a first row that names its columns"),),
    )


def _could_be_among(name: str, values: pa.Array) -> bool:
    if not _are_measured(arrays.from_texts([name])):
        return name in values.to_pylist()
    if not _are_measured(values):
        return False
    # A date above amounts names a day's column.
    is_date = numerals.matches(values, _DATE).any()
    return bool(is_date) == bool(re.search(_DATE, name))


def _are_measured(texts: pa.Array) -> bool:
    """Whether they are numbers, dates or times of day."""
    texts = numerals.without_markers(texts).drop_null()
    return (
        len(texts) > 0
        and (numerals.are_numbers(texts) | numerals.matches(texts, _DATE)).mean() > 0.9
    )


def _second_header(url: str, columns: dict[str, pa.Array]) -> Finding | None:
    measured = {n: c[:1] for n, c in columns.items() if len(c) > 5 and _are_measured(c[1:])}
    words = [n for n, c in measured.items() if not numerals.without_markers(c, True).null_count]
    if not words or any(numerals.matches(c[:1], r"^[^a-zA-Z]*\d").any() for c in columns.values()):
        return None
    # One stray word may just happen to lie in the first row, among ordinary values.
    others = [c for name, c in columns.items() if name not in measured and c[0].is_valid]
    if any(c[0].as_py() in c[1:].to_pylist() for c in others):
        return None
    return Finding(
        "second-header",
        f"The first row of {url} has {measured[words[0]][0].as_py()!r} above the numbers or dates "
        f"of column {words[0]!r}, as a row of units or of types would.",
        (Remedy("Remove it"),),
    )


def _serial_dates(name: str, values: pa.Array) -> Finding | None:
    if not {"date", "day", "datetime", "timestamp"} & set(names.words(name)) or pa.types.is_nested(
        values.type
    ):
        return None
    days = arrays.to_numpy(numerals.as_numbers(arrays.plain(values[:_LOOKED_AT])).drop_null())
    if not (len(days) and _SERIAL_DAYS[0] <= days.min() and days.max() <= _SERIAL_DAYS[1]):
        return None
    return Finding(
        "serial-dates",
        f"Column {name!r} seems to hold a spreadsheet's serial dates, such as {days[0]:g}, which "
        "are read as plain numbers.",
        (Remedy("To model them as dates, export them as 2026-01-31"),),
        is_small=True,
    )
