"""Finding a delimited file's separator and header row from its first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise

from spectrail.data.formats.quoting import Quoting
from spectrail.data.values import names

_SEPARATORS = ",;\t| "
_ROWS = 40  # that are judged: twice the titles and notes that may stand above a header
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*[\r\n]', re.IGNORECASE)
# The types of SQL, ClickHouse, Arrow and pandas, perhaps with arguments, as in Nullable(String).
_TYPE = re.compile(
    r"(?i)(\w+\(.*\)|(u|big|small|tiny)?int(eger)?\d*|long|float\d*|double( precision)?|real"
    r"|decimal|numeric|number|bool(ean)?|str(ing)?|text|n?(var)?char\w*( varying)?|utf8|object"
    r"|category|uuid|ipv[46]|jsonb?|date\d*|(date)?time(stamp)?(tz|_\w+|\d*)(\[.*\]| with.*)?)"
)


@dataclass(frozen=True)
class Dialect:
    separator: str
    header: list[str]  # one name for each field of a data row
    start: int  # bytes before the first data row
    cells: list[str]  # of the first data rows
    is_padded: bool  # spaces follow each separator
    has_types: bool = False  # a row of the columns' types follows the header, before `start`


def sniff(head: bytes, hints: Collection[str], quoting: Quoting) -> Dialect | None:
    """None if there is no header. `hints` are names that it is likely to hold.

    csv.Sniffer is misled by titles, decimal commas and times, and cannot use the hints.
    """
    text = head.decode()
    hint = _EXCEL_HINT.match(text)
    lines = io.StringIO(text, newline="").readlines(1 << 20)[: 8 * _ROWS]
    first = "".join(lines[:_ROWS])
    separators = [hint[1]] if hint else [s for s in _SEPARATORS if s in first or s == ","]
    keys = set(map(names.key, hints))
    scored = [found for s in separators if (found := _try(lines, s, quoting, keys, bool(hint)))]
    return max(scored, key=lambda found: found[0])[1] if scored else None


def _try(
    lines: list[str], separator: str, quoting: Quoting, keys: set[str], skip: int
) -> tuple[tuple, Dialect] | None:
    """How well the separator fits, and the dialect under it."""
    reader = csv.reader(
        lines[skip:],
        delimiter=separator,
        skipinitialspace=separator != " ",
        quotechar=quoting.quote,
        escapechar=quoting.escape,
        quoting=csv.QUOTE_MINIMAL if quoting.quote else csv.QUOTE_NONE,
    )
    rows: list[tuple[list[str], int]] = []  # the cells, and the lines up to their end
    with suppress(csv.Error):
        filled = ([cell.strip() for cell in row] for row in reader if "".join(row).strip())
        for row in islice(filled, _ROWS):
            rows.append((row, reader.line_num + skip))
    if not rows:
        return None
    widths = Counter(len(row) for row, _ in reversed(rows))  # on a tie, data outweighs a title
    width, agreeing = widths.most_common(1)[0]
    place, hits = _header_row([row for row, _ in rows], width, keys)
    row_names = _row_names([row for row, _ in rows], width)
    header, end = rows[0 if row_names else place]
    is_numbered = bool(row_names) and all(map(str.isdecimal, row_names))
    is_numbered = is_numbered and all(int(a) < int(b) for a, b in pairwise(row_names))
    if row_names:
        # Any other first column might be data, with the name of the last one missing.
        place, header = 0, [""] * is_numbered + header
    if separator == " " and ((hits < 2 and not is_numbered) or len(header) != width):
        return None
    data = [row for row, _ in rows[place + 1 :]]
    if not data or (len(header) != width and not _is_trailing(header, data, width)):
        width = len(header)  # the reader will name the first row that differs
    is_padded = separator != " " and lines[end - 1].count(separator + " ") >= max(width - 1, 1)
    if has_types := _begins_with_types(data):
        data, end = data[1:], rows[place + 1][1]
    dialect = Dialect(
        separator,
        [*header, *[""] * width][:width],
        len("".join(lines[:end]).encode()),
        [cell for row in data for cell in row],
        is_padded,
        has_types,
    )
    return (hits, width > 1 and agreeing > len(rows) / 2, agreeing, width), dialect


def _header_row(rows: list[list[str]], width: int, keys: set[str]) -> tuple[int, int]:
    """Its place, and how many hints it holds. Titles and notes above it have fewer cells filled."""
    filled = [sum(map(bool, row)) for row in rows]
    most = max(count for count, row in zip(filled, rows, strict=True) if len(row) == width)
    first = next(
        place
        for place, (count, row) in enumerate(zip(filled, rows, strict=True))
        # pandas leaves its index unnamed, and a note is a label with one value.
        if count >= most or (count == most - 1 and len(row) == width and (count > 2 or not row[0]))
    )
    if first and len(rows[first - 1]) == width and filled[first - 1] > 2 and _is_data(rows[first]):
        first -= 1
    best, best_hits = first, 0
    for place, row in enumerate(rows):
        hits = len(keys.intersection(map(names.key, row)))
        is_like_data = place > first and (
            _is_data(row) or (hits < min(2, len(keys)) and not _follows_note(rows, place))
        )
        if hits > best_hits and (hits > 1 or place >= first) and not is_like_data:
            best, best_hits = place, hits
        if best_hits > 1:
            break
    return best, best_hits


def _row_names(rows: list[list[str]], width: int) -> list[str]:
    """R writes a name before each row, and nothing for them in the header."""
    header, *data = rows
    firsts = [row[0] for row in data]
    fits = 1 < len(header) == width - 1 and all(len(row) == width for row in data)
    if not fits or _is_data(header) or not _is_data(data[0]) or _is_trailing(header, data, width):
        return []
    return firsts if len(set(firsts)) == len(firsts) else []


def _is_data(row: list[str]) -> bool:
    return any(re.fullmatch(r"[-+.,:/ ]*\d[-+.,:/ \d]*", cell) for cell in row)


def _begins_with_types(data: list[list[str]]) -> bool:
    """As in ClickHouse's TSVWithNamesAndTypes. A log of types would have them in the next row."""
    are_types = [len(row) > 1 and all(map(_TYPE.fullmatch, row)) for row in data[:2]]
    return any(are_types[:1]) and not any(are_types[1:])


def _follows_note(rows: list[list[str]], place: int) -> bool:
    return len(rows[place - 1]) != len(rows[place]) or rows[place - 1][0].endswith(":")


def _is_trailing(header: list[str], data: list[list[str]], width: int) -> bool:
    """Whether the header and the rows differ only by separators at their ends."""
    shorter = min(len(header), width)
    return not any(cell for row in (header, *data) for cell in row[shorter:])
