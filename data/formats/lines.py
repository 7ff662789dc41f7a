"""A text file as blocks of whole lines in UTF-8, whatever its compression and encoding."""

import bz2
import codecs
import gzip
import lzma
import re
import sys
import zipfile
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from typing import IO, Any

import pyarrow as pa

from spectrail.data.sources.bytes import open_bytes
from spectrail.data.sources.files import LogFile
from spectrail.errors import UnreadableError

LONGEST_ROW = 1 << 26  # bytes
HEAD_BYTES = 1 << 16  # judged at a file's start and beside a cut: hundreds of usual rows
BLOCK_BYTES = 1 << 22  # parsed at once, which repays the parser's start and bounds its memory
PART_BYTES = 1 << 25  # of a large file, for one task: far more than it reads to find its cuts
_MOST_PARTS = 1_024  # of one file, each of which the catalog lists
_LARGEST_CUT_FILE = 1 << 40  # since a byte's place serves as a row number
_CUT_ENCODINGS = ("utf-8", "ascii", "cp1252", "iso8859-1")  # in which a line feed is always one
_USUAL_COMPRESSION = 6  # a rough ratio for text; it only sizes the units of work
_NOT_TEXT = (
    "it is not a Parquet, CSV, TSV or JSON Lines file. If it is UTF-16 with no byte-order mark, "
    "give --encoding utf-16-le"
)
_XES = (
    "it is an XES event log, which is XML. Convert it to CSV with pm4py: "
    """`python -c "import pm4py; pm4py.read_xes('log.xes').to_csv('log.csv', index=False)"`"""
)

_DECOMPRESSORS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    **{b"BZh%d" % level: bz2.open for level in range(1, 10)},
    b"\x28\xb5\x2f\xfd": lambda stream: pa.CompressedInputStream(stream, "zstd"),
    b"\x04\x22\x4d\x18": lambda stream: pa.CompressedInputStream(stream, "lz4"),
}
_MARKS = {  # UTF-32 first, since its mark begins with that of UTF-16
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


class Lines:
    def __init__(self, file: LogFile, encoding: str | None) -> None:
        self.url = file.url
        self._file = file
        self._encoding = encoding or "utf-8"  # until a byte-order mark says otherwise
        self._is_compressed = False
        self.parts = file.parts
        self.head = b""
        with closing(self._blocks()) as blocks:
            while len(self.head) < HEAD_BYTES // 2 and (block := next(blocks, None)):
                self.head += block
        self.is_whole = len(self.head) < HEAD_BYTES // 2  # then the file need not be opened again
        if self.head.count(b"\0", 0, 1024) > 16 or self.head.startswith((b"ARROW1", b"Obj\x01")):
            raise UnreadableError(_NOT_TEXT)
        if re.match(rb"\s*<(\?xml\s|!--|log[\s>])", self.head):
            is_xes = re.search(rb"<log[\s>]", self.head) and re.search(rb"<trace|xes", self.head)
            raise UnreadableError(_XES if is_xes else "it is XML. Export it as CSV or JSON Lines")

    @property
    def estimated_counts(self) -> list[int]:
        """Of the lines in each part."""
        lines = max(self.head.count(b"\n"), self.head.count(b"\r"), 1)
        size = self._file.size * (_USUAL_COMPRESSION if self._is_compressed else 1)
        count = lines if self.is_whole else max(lines, lines * size // len(self.head))
        return [max(count // self.parts, 1)] * self.parts

    def safe_parts(self, is_between_rows: Callable[[bytes, bytes], bool] | None = None) -> int:
        """A part begins after the first line feed past its share of the bytes.

        `is_between_rows` judges each cut by the whole lines before it and after it.
        """
        size, encoding = self._file.size, codecs.lookup(self._encoding).name
        fewest = min(size // PART_BYTES, _MOST_PARTS)
        is_plain = not self._is_compressed and encoding in _CUT_ENCODINGS
        if fewest < 2 or size >= _LARGEST_CUT_FILE or not is_plain:
            return 1

        def is_safe(offset: int) -> bool:
            stream.seek(max(offset - HEAD_BYTES, 0))
            before, after = stream.read(min(offset, HEAD_BYTES)), stream.read(HEAD_BYTES)
            cut = after.find(b"\n") + 1
            before, after = (before + after[:cut]).partition(b"\n")[2], after[cut:]
            after = after[: after.rfind(b"\n") + 1]
            if not (cut and before and after):
                return False
            sides = (side.decode(encoding, "replace").encode() for side in (before, after))
            return not is_between_rows or is_between_rows(*sides)

        with open_bytes(self._file) as stream:
            tried = range(fewest, fewest + 4)  # a cut may fall in a rare value of several lines
            safe = (n for n in tried if all(is_safe(size * i // n) for i in range(1, n)))
            return next(safe, 1)

    def offset_of(self, part: int) -> int:
        return self._file.size * part // self.parts

    def blocks(self, skip: int = 0, part: int | None = None) -> Iterator[bytes]:
        """A part or the whole, less the file's first `skip` bytes. The first block is small."""
        skip *= not part
        for block in [self.head] if self.is_whole and self.parts == 1 else self._blocks(part):
            if skip < len(block):
                yield block[skip:]
            skip = max(skip - len(block), 0)

    def _blocks(self, part: int | None = None) -> Generator[bytes, None, None]:
        rest = b""
        for piece in self._pieces(part):
            cut = max(piece.rfind(b"\n"), piece.rfind(b"\r")) + 1
            if cut:
                yield rest + piece[:cut]
                rest = b""
            rest += piece[cut:]
            if len(rest) > LONGEST_ROW:
                fix = ". If it is JSON objects without line breaks, add them with `jq -c . FILE`"
                fix *= rest.startswith(b"{")
                raise UnreadableError(f"it has a line longer than {LONGEST_ROW >> 20} MiB{fix}")
        if rest:
            yield rest + b"\n"

    def _pieces(self, part: int | None) -> Iterator[bytes]:
        with ExitStack() as stack:
            stream = self._decompressed(stack.enter_context(open_bytes(self._file)), stack)
            left = sys.maxsize
            if part is not None and self.parts > 1:
                start, stop = self._start_of(part, stream), self._start_of(part + 1, stream)
                left = stop - stream.seek(start)
            piece = stream.read(min(HEAD_BYTES, left))
            left -= len(piece)
            if not part:
                marked = (name for mark, name in _MARKS.items() if piece.startswith(mark))
                self._encoding = next(marked, self._encoding)
                piece = piece.removeprefix(codecs.BOM_UTF8)
            decoder = codecs.getincrementaldecoder(self._encoding)()
            try:
                while piece:
                    yield decoder.decode(piece).encode()
                    left -= len(piece := stream.read(min(BLOCK_BYTES, left)))
                decoder.decode(b"", final=True)
            except UnicodeError as error:
                raise UnreadableError(self._misfit(error, piece)) from None

    def _misfit(self, error: UnicodeError, piece: bytes) -> str:
        """Why `piece`, which is empty at the end of the file, could not be decoded."""
        if not piece:
            return f"it is cut short within a character, or is not in {self._encoding} (--encoding)"
        if b"\0" in piece[:1024] and self._encoding == "utf-8":
            return _NOT_TEXT
        found = str(error)
        if isinstance(error, UnicodeDecodeError):
            near = error.object[max(error.start - 20, 0) : error.start + 20]
            found = f"the byte 0x{error.object[error.start]:02x} in {str(near)[1:]} does not fit"
        return (
            f"it is not in {self._encoding}: {found}. Name the log's encoding with --encoding, "
            "such as cp1252 for Western Windows, cp1251 or shift_jis, or save the file as UTF-8"
        )

    def _start_of(self, part: int, stream: IO[bytes]) -> int:
        offset = stream.seek(self.offset_of(part))
        return offset + stream.read(HEAD_BYTES).find(b"\n") + 1 if part else 0

    def _decompressed(self, stream: IO[bytes], stack: ExitStack) -> IO[bytes]:
        start = stream.read(8)
        stream.seek(0)
        if start.startswith(b"PK\x03\x04"):
            self._is_compressed = True
            return stack.enter_context(_only_member(stack.enter_context(zipfile.ZipFile(stream))))
        for magic, decompress in _DECOMPRESSORS.items():
            if start.startswith(magic):
                self._is_compressed = True
                return stack.enter_context(decompress(stream))
        return stream


def _only_member(archive: zipfile.ZipFile) -> IO[bytes]:
    members = [name for name in archive.namelist() if not name.endswith("/")]
    members = [name for name in members if not name.startswith("__MACOSX/")]
    if "[Content_Types].xml" in members or "content.xml" in members:
        raise UnreadableError("it is a spreadsheet. Save it as CSV")
    if len(members) != 1:
        raise UnreadableError(f"it is an archive of {len(members)} files. Unpack it")
    try:
        return archive.open(members[0])
    except (RuntimeError, NotImplementedError) as error:  # a password, or a rare compression
        raise UnreadableError(f"it cannot be unpacked here ({error}). Unpack it first") from None
