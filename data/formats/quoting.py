"""How a delimited file quotes and escapes its values, and signs that it does so otherwise."""

import re
from dataclasses import dataclass
from itertools import islice

from spectrail.data.values.findings import Remedy
from spectrail.data.values.layout import ReadSettings

ESCAPE = Remedy("If a backslash escapes the next character, as Spark's does", {"escape": "\\"})
NO_QUOTE = Remedy("If quotation marks are plain text in this log", {"quote": "none"})
_LINES_TO_TRY = 200  # in a block


@dataclass(frozen=True)
class Quoting:
    quote: str | None
    escape: str | None
    is_given: bool  # the user has said how values are quoted

    @classmethod
    def of(cls, settings: ReadSettings) -> "Quoting":
        quote = None if settings.quote == "none" else settings.quote or '"'
        return cls(quote, settings.escape, settings.quote is not None)

    def masked(self, block: bytes) -> bytes:
        """As long as the block, with its rows ending in the same places, and quoted as usual."""
        if self.escape and (escape := self.escape.encode()) in block:
            block = re.sub(b"(?s)" + re.escape(escape) + b".", b"__", block)
        if self.quote != '"':
            block = block.replace(b'"', b"_")
            block = block.replace(self.quote.encode(), b'"') if self.quote else block
        return block

    def advice(self, row: str) -> str | None:
        """For a row that could not be read."""
        if not self.escape and re.search(r"""\\(["',;|\t]|$)""", row):
            return ESCAPE.worded()
        if not self.is_given and re.search(r"(^|[,;|\t])'", row):
            return """If values are in single quotes, give --quote "'"."""
        return NO_QUOTE.worded() if self.quote and self.quote in row else None

    def escaped_row(self, block: bytes, separator: str) -> bytes | None:
        """A line whose quotes make sense only if a backslash escapes some of them."""
        if self.escape or self.quote != '"' or b'\\"' not in block:
            return None
        mark = re.escape(separator)
        doubled, escaped = (
            re.compile(rf'(?:(?: *"{inner}*+" *|[^"{mark}]*+)(?:{mark}|$))++'.encode())
            for inner in ('(?:[^"]|"")', r'(?:[^"\\]|\\.)')
        )
        lines = islice((line for line in block.splitlines() if b'\\"' in line), _LINES_TO_TRY)
        return next((x for x in lines if escaped.fullmatch(x) and not doubled.fullmatch(x)), None)

    def breaks_lines_as_a_rule(self, head: bytes, separator: str) -> bool:
        """Whether half the rows have a quoted value of several lines, which is then no accident."""
        values = self._of_several_lines(head, separator)
        rows = head.count(b"\n") - sum(value[0].count(b"\n") for value in values)
        return len(values) >= max(5, rows / 2)

    def _of_several_lines(self, block: bytes, separator: str) -> list[re.Match[bytes]]:
        mark, newline = re.escape(separator), b"\n" if b"\n" in block else b"\r"
        values = re.finditer(rf'(?<![^{mark}\r\n])"(?:[^"]|"")*+"'.encode(), self.masked(block))
        return list(islice((each for each in values if newline in each[0]), 20 * _LINES_TO_TRY))

    def swallowing_row(self, block: bytes, separator: str, width: int) -> bytes | None:
        """A whole row that opens a quoted value, in which only other whole rows follow."""
        if self.is_given or width < 2:
            return None
        newline = b"\n" if b"\n" in block else b"\r"
        for value in self._of_several_lines(block, separator):
            start = block.rfind(newline, 0, value.start()) + 1
            stop = block.find(newline, value.end())
            lines = list(filter(None, block[start:stop].splitlines()))
            fields = [line.split(separator.encode()) for line in lines]
            if all(len(each) == width for each in fields) and _are_alike(fields[0], fields[-1]):
                return lines[0]
        return None


def _are_alike(first: list[bytes], second: list[bytes]) -> bool:
    """Whether half the unquoted fields of two lines are alike in having digits and letters."""

    def kind(field: bytes) -> tuple[bool, ...]:
        return tuple(bool(re.search(each, field)) for each in (rb"\d", rb"[a-zA-Z\x80-\xff]", b'"'))

    pairs = [(a, b) for a, b in zip(first, second, strict=True) if a and b'"' not in a]
    return 2 * sum(kind(a) == kind(b) for a, b in pairs) >= max(len(pairs), 1)
