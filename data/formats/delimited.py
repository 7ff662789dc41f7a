"""CSV and its kin, streamed in blocks. Every value is read as text."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from spectrail.data.formats.dialect import Dialect, sniff
from spectrail.data.formats.lines import HEAD_BYTES, LONGEST_ROW, Lines
from spectrail.data.formats.quoting import ESCAPE, NO_QUOTE, Quoting
from spectrail.data.formats.source import Chunk, Source, numbered
from spectrail.data.values import arrays, numerals
from spectrail.data.values.findings import Finding, report
from spectrail.data.values.layout import ReadSettings
from spectrail.data.values.names import key
from spectrail.errors import UnreadableError

_TOTALS = re.compile(
    rb'(?:^|(?<=[\r\n]))"?(?:Grand [Tt]otal|Totals?|TOTAL):?"?[,;\t|][-+.,;\t|" \de]*(?![^\r\n])'
)
_NULL = "\\N"  # as Postgres, MySQL, Hive and ClickHouse write it, in a column of any type
MOST_COLUMNS = 20_000  # more than a spreadsheet holds; a look at each takes a millisecond
_LINES_IN_A_VALUE = 10_000  # how far back to look for the end of a row


class DelimitedSource(Source):
    is_untyped = True

    def __init__(self, lines: Lines, hints: Collection[str], settings: ReadSettings) -> None:
        self._lines, self._quoting = lines, Quoting.of(settings)
        self._accepted = settings.accept
        self._dialect = sniff(lines.head, hints, self._quoting) or Dialect(",", [], 0, [], False)
        self.names, self.n_groups = self._dialect.header, lines.parts
        if len(self.names) > MOST_COLUMNS:
            raise UnreadableError(
                f"it has {len(self.names):,} columns, and the limit is {MOST_COLUMNS:,}. Write "
                "only the columns to be modelled. If each is an event, write a row for each"
            )
        if self._dialect.has_types:
            said = "Below its header, the log has a row of types, which is left out."
            report([Finding("not-data", said, is_small=True)], self._accepted)
        rest = lines.head[self._dialect.start :].strip(b' ,;|"\t\r\n')
        # One line without any name that is looked for may as well be a file of another kind.
        is_header = not self.names or key(self.names[0]) in map(key, hints)
        self.is_empty = lines.is_whole and not rest and (is_header or len(self.names) > 1)
        if not self.names and not self.is_empty:
            raise UnreadableError("it does not begin with a header row")

    @cached_property
    def decimal_mark(self) -> str | None:
        shown = numerals.decimal_mark(arrays.from_texts(self._dialect.cells))
        if self._dialect.separator == ";":
            return shown
        # Between commas, a quoted 3,4 is more likely a pair than a number.
        is_european = shown == "," and any(re.search(r"\.\d{3},", c) for c in self._dialect.cells)
        return "," if is_european else "." if self._dialect.separator == "," else shown or "."

    def group_sizes(self, list_column: str | None) -> list[int]:
        return self._lines.estimated_counts

    def safe_parts(self) -> int:
        return self._lines.safe_parts(self._is_between_rows)

    def _is_between_rows(self, before: bytes, after: bytes) -> bool:
        """Whether both sides are sound rows. Inside a quoted value, one would not be."""
        after = after[: _last_even_line(self._quoting.masked(after))]
        try:
            return all(
                block and self._is_closed(self._quoting.masked(block)) and self._parse(block, [0])
                for block in map(self._unpadded, (before, after))
            )
        except (UnreadableError, pa.ArrowInvalid):
            return False

    def chunks(self, names: Sequence[str], groups: Sequence[int], size: int) -> Iterator[Chunk]:
        first_place = {name: place for place, name in reversed(list(enumerate(self.names)))}
        places = [first_place[name] for name in names]
        for part in groups:
            blocks = self._whole_rows(part)
            blocks = self._without_totals(blocks) if part == self.n_groups - 1 else blocks
            rows = (self._data_rows(block, places) for block in blocks)
            yield from numbered(rows, size, self._lines.offset_of(part))

    def _without_totals(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        """A spreadsheet may end in a row of sums, labelled with a word that no other row has."""
        last, is_label = next(blocks, b""), True
        for block in blocks:
            is_label = is_label and not _TOTALS.search(last[:HEAD_BYTES])
            yield last
            last = block
        body = last.rstrip(b" ,;|\t\r\n")
        start = max(body.rfind(b"\n"), body.rfind(b"\r")) + 1
        if is_label and start and _TOTALS.match(body, start) and not _TOTALS.search(body, 0, start):
            said = f"{self._lines.url} ends in a row of totals, which is left out."
            report([Finding("not-data", said, is_small=True)], self._accepted)
            last = last[:start]
        if last:
            yield last

    def _whole_rows(self, part: int) -> Iterator[bytes]:
        """Blocks that end outside quotes. Left to Arrow, a stray quote would swallow rows."""
        rest = b""
        for block in self._lines.blocks(self._dialect.start, part):
            block = rest + self._unpadded(block)
            cut, masked = len(block), self._quoting.masked(block)
            if not self._is_closed(masked):
                cut = _last_even_line(masked)
                cut *= self._is_closed(masked[:cut])
            if cut:
                yield block[:cut]
            rest = block[cut:]
            if len(rest) > LONGEST_ROW:
                break
        if rest:
            odd = (row for row in rest.splitlines() if self._quoting.masked(row).count(b'"') % 2)
            row = (
                self._quoting.escaped_row(rest, self._dialect.separator) or next(odd, rest)
            ).decode()
            if part < self.n_groups - 1 and len(rest) <= LONGEST_ROW:
                raise UnreadableError(
                    f"a quotation mark in or near the row {_shown(row)} is still open after many "
                    "lines that look like rows. If it is a stray one, quote that value and double "
                    "the marks inside it. If the value is that long, compress the file with gzip, "
                    "so that it is read in one piece"
                )
            raise UnreadableError(
                f"a quotation mark is never closed, in or near the row {_shown(row)}. "
                f"{self._advice(row)} quote that value and double the marks inside it"
            )

    def _unpadded(self, block: bytes) -> bytes:
        separator, quote = self._dialect.separator.encode(), (self._quoting.quote or "").encode()
        if not (self._dialect.is_padded and quote and quote in block):
            return block
        return re.sub(re.escape(separator) + b" +" + re.escape(quote), separator + quote, block)

    def _advice(self, row: str) -> str:
        advice = self._quoting.advice(row)
        return f"{advice} Else" if advice else "The file may be cut short; if not,"

    @cached_property
    def _breaks_lines(self) -> bool:
        return self._quoting.breaks_lines_as_a_rule(self._lines.head, self._dialect.separator)

    def _check_quotes(self, block: bytes, columns: list[pa.Array]) -> None:
        """These are read without a fault, but not as they were meant."""
        if b'"' not in block:
            return
        quoting, separator, found = self._quoting, self._dialect.separator, []
        row = quoting.escaped_row(block, separator)
        if row and any(pc.match_substring(column, "\\").true_count for column in columns):
            said = f"a backslash stands before a quotation mark, as in {_shown(row.decode())}."
            found.append(Finding("escaped-quotes", said, (ESCAPE,)))
        has_breaks = block.count(b"\n" if b"\n" in block else b"\r") > len(columns[0])
        is_odd = has_breaks and not self._breaks_lines
        if is_odd and (row := quoting.swallowing_row(block, separator, len(self.names))):
            said = f"the quote in {_shown(row.decode())} swallows the next rows into one value."
            found.append(Finding("stray-quotes", said, (NO_QUOTE,)))
        for finding in found:
            if finding.kind not in self._accepted:
                raise UnreadableError(finding.worded().removesuffix("."))

    def _is_closed(self, block: bytes) -> bool:
        if b'"' not in block:
            return block[-1:] in b"\r\n"  # else its last line break is escaped
        end = rf"\x{ord(self._dialect.separator):02x}\r\n"
        unquoted = f'[^"{end}][^{end}]*'
        field = rf'"([^"]|"")*" *|("([^"\r\n]|"")*")?({unquoted})?'
        offsets = pa.py_buffer(np.array([0, len(block)], np.int32))
        whole = pa.Array.from_buffers(pa.binary(), 1, [None, offsets, pa.py_buffer(block)])
        return bool(numerals.matches(whole, f"^(({field})[{end}])*$")[0])

    def _data_rows(self, block: bytes, places: list[int]) -> list[pa.Array]:
        """Without rows that are empty, or that repeat the header as files joined end to end do."""
        columns = self._parse(block, places)
        self._check_quotes(block, columns)
        suspects = _equals(columns[0], self.names[places[0]])
        if all(column.null_count for column in columns):
            suspects = suspects | _are_empty(columns)
        if not suspects.any():
            return columns
        every = self._parse(block, list(range(len(self.names))))
        is_header = np.logical_and.reduce(list(map(_equals, every, self.names))) & (len(every) > 1)
        keep = arrays.from_numpy(~(_are_empty(every) | is_header))
        return [column.filter(keep) for column in columns]

    def _parse(self, block: bytes, places: list[int]) -> list[pa.Array]:
        faults = []

        def on_odd_row(row: csv.InvalidRow) -> str:
            if row.text.strip(self._dialect.separator + ' \t"\x1a'):
                faults.append(row)
                return "error"
            return "skip"

        if self._quoting.escape and _NULL.encode() in block:  # Arrow would unescape it to N
            edge = re.escape(self._dialect.separator) + r"\r\n"
            block = re.sub(rf"(?<![^{edge}])\\N(?![^{edge}])".encode(), b"", block)
        wanted = [str(place) for place in places]
        try:
            table = csv.read_csv(
                pa.BufferReader(block),
                csv.ReadOptions(
                    use_threads=False,
                    block_size=len(block) + 1,
                    column_names=list(map(str, range(len(self.names)))),
                ),
                csv.ParseOptions(
                    delimiter=self._dialect.separator,
                    quote_char=self._quoting.quote or False,
                    escape_char=self._quoting.escape or False,
                    newlines_in_values=True,
                    invalid_row_handler=on_odd_row,
                ),
                csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(wanted, pa.string()),
                    include_columns=wanted,
                    null_values=["", _NULL],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:
            if not faults:
                raise
            raise UnreadableError(self._misfit(faults[0].text, faults[0].actual_columns)) from None
        return [self._tidied(table[str(place)].combine_chunks()) for place in places]

    def _misfit(self, row: str, fields: int) -> str:
        said = f"the row {_shown(row)} has {fields} fields, but the header has {len(self.names)}."
        is_first = self._lines.head.startswith(row.encode(), self._dialect.start)
        if is_first and fields == len(self.names) + 1 and "\\" not in row:
            said += " If rows begin with names, as R writes them, give those a name in the header."
        fix = f"remove the row, or quote the values that hold {self._dialect.separator!r}"
        if fields > len(self.names) and not self._quoting.advice(row):
            return f"{said} Either {fix}"
        return f"{said} {self._advice(row)} {fix}"

    def _tidied(self, texts: pa.Array) -> pa.Array:
        """Without spaces around values. A value that is only a space may be a symbol, and stays."""
        data = np.frombuffer(texts.buffers()[2] or b"", np.int8)
        if data.min(initial=127) > ord(" "):  # bytes beyond ASCII are negative
            return texts
        trimmed = pc.utf8_trim(texts, " \t\0\ufeff\xa0")
        is_blank = arrays.to_numpy(pc.binary_length(trimmed)) == 0
        if is_blank.any() and (self._dialect.is_padded or len(self.names) == 1):
            trimmed = arrays.null_where(trimmed, is_blank)
        elif is_blank.any():
            trimmed = pc.if_else(arrays.from_numpy(is_blank), texts, trimmed)
        return arrays.composed(trimmed)


def _equals(column: pa.Array, text: str) -> np.ndarray:
    return arrays.to_numpy(pc.is_in(column, value_set=arrays.from_texts([text or None])))


def _are_empty(columns: list[pa.Array]) -> np.ndarray:
    return ~np.logical_or.reduce([arrays.is_valid(column) for column in columns])


def _last_even_line(block: bytes) -> int:
    """The end of the last line that has an even number of quotation marks before it, or zero."""
    newline = b"\n" if b"\n" in block else b"\r"
    cut, quotes = len(block), block.count(b'"')
    for _ in range(_LINES_IN_A_VALUE):
        earlier = block.rfind(newline, 0, max(cut - 1, 0)) + 1
        cut, quotes = earlier, quotes - block.count(b'"', earlier, cut)
        if quotes % 2 == 0:
            return cut
    return 0


def _shown(row: str) -> str:
    return repr(row[:100]) + "..." * (len(row) > 100)
