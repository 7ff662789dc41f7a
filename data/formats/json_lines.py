"""JSON Lines, streamed in blocks: by Arrow where a key keeps one type, else a line at a time."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from spectrail.data.formats.lines import Lines
from spectrail.data.formats.source import Chunk, Source, numbered
from spectrail.data.values import arrays
from spectrail.data.values.canonical import canonical
from spectrail.data.values.names import key
from spectrail.errors import UnreadableError

Path = tuple[str, ...]

_NAMED_AS_JSON = re.compile(r"\.(jsonl?|ndjson)(\.\w+)?$", re.IGNORECASE)
_OPENING = re.compile(rb'\s*(\[\s*)?\{\s*["}]')
_HEAD_RECORDS = 200  # parsed in Python to learn the keys, which is slow for more
_EACH = "\0"  # in a path, stands for each record of a list


def is_json(lines: Lines) -> bool:
    return bool(_OPENING.match(lines.head) or _NAMED_AS_JSON.search(lines.url))


class JsonSource(Source):
    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._paths: dict[str, Path] = {}
        self._head = _records(lines.head.splitlines()[:_HEAD_RECORDS])
        self.names, self.n_groups = [], lines.parts
        self.is_empty = lines.is_whole and not lines.head.strip()
        for record in self._head:
            self._note_keys(record, ())

    def _note_keys(self, record: dict[str, Any], above: Path) -> None:
        for name, value in record.items():
            path = (*above, name)
            dotted = ".".join(_fields_of(path))
            if isinstance(value, dict):
                if self._paths.setdefault(dotted, path) == path and dotted in self.names:
                    self.names.remove(dotted)  # it was null at first
                self._note_keys(value, path)
            elif dotted not in self._paths:
                self._paths[dotted] = path
                self.names.append(dotted)
            if isinstance(value, list) and _EACH not in path:
                for each in (each for each in value[:_HEAD_RECORDS] if isinstance(each, dict)):
                    self._note_keys(each, (*path, _EACH))

    def search(self, names: Collection[str] | None) -> None:
        """Writers leave out null keys, so a column may first appear anywhere."""
        for block in islice(self._lines.blocks(), 2 if names is None else None):
            known = set(map(key, self.names))
            missing = [name for name in names or () if key(name) not in known]
            if names is not None and not missing:
                return
            if names is None or any(_may_hold(block, name) for name in missing):
                for record in _records(block.splitlines()):
                    self._note_keys(record, ())

    def group_sizes(self, list_column: str | None) -> list[int]:
        if list_column is None:
            return self._lines.estimated_counts
        lists = [_at(record, self._paths[list_column]) for record in self._head]
        lengths = [len(each) if isinstance(each, list) else 1 for each in lists]
        counts = self._lines.estimated_counts
        return [max(1, count * sum(lengths) // max(len(lengths), 1)) for count in counts]

    def safe_parts(self) -> int:
        return self._lines.safe_parts()

    def chunks(self, names: Sequence[str], groups: Sequence[int], size: int) -> Iterator[Chunk]:
        for part in groups:
            blocks = self._blocks([self._paths[name] for name in names], part)
            yield from numbered(blocks, size, self._lines.offset_of(part))

    def _blocks(self, paths: list[Path], part: int) -> Iterator[list[pa.Array]]:
        if not paths:
            return
        columns = _columns(self._head, paths)
        for block in self._lines.blocks(0, part):
            try:
                columns = _by_arrow(block, paths, [column.type for column in columns])
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                columns = _columns(_records(block.splitlines()), paths)
            yield columns


def _fields_of(path: Path) -> list[str]:
    return [name for name in path if name != _EACH]


def _may_hold(block: bytes, name: str) -> bool:
    """A quick test, which spares parsing a whole file for a key that it lacks."""
    letters = key(name.rpartition(".")[2])
    pattern = r"[\s_.:@-]*".join([*map(re.escape, letters), '"\\s*:'])
    return not letters.isascii() or re.search(pattern.encode(), block, re.IGNORECASE) is not None


def _by_arrow(block: bytes, paths: list[Path], kinds: list[pa.DataType]) -> list[pa.Array]:
    """With types given, since Arrow's guesses turn text into times and long ids into floats."""
    if not _OPENING.match(block):
        raise pa.ArrowInvalid
    options = pyarrow.json.ParseOptions(
        explicit_schema=pa.schema(_type_of(dict(zip(paths, kinds, strict=True)))),
        unexpected_field_behavior="ignore",
    )
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1)
    table = pyarrow.json.read_json(pa.BufferReader(block), reading, options)
    columns = [arrays.field_at(table[p[0]].combine_chunks(), _fields_of(p[1:])) for p in paths]
    for column in columns:
        column.validate(full=True)
        values = column.flatten() if arrays.is_list(column.type) else column
        if values.type == pa.float64() and (abs(arrays.to_numpy(values)) >= 2**53).any():
            raise pa.ArrowInvalid  # they may have been integers
    return columns


def _type_of(kinds: dict[Path, pa.DataType]) -> pa.DataType:
    """The record that has these types at these paths."""
    if list(kinds) == [()]:
        return kinds[()]
    firsts = dict.fromkeys(path[:1] for path in kinds)
    if list(firsts) == [(_EACH,)] and all(map(arrays.is_list, kinds.values())):
        return pa.list_(_type_of({path[1:]: kind.value_type for path, kind in kinds.items()}))
    if () in firsts or (_EACH,) in firsts:
        raise pa.ArrowInvalid  # one key is wanted in two shapes
    return pa.struct(
        (name, _type_of({path[1:]: kind for path, kind in kinds.items() if path[0] == name}))
        for (name,) in firsts
    )


def _records(lines: list[bytes]) -> list[dict[str, Any]]:
    records = []
    for line in filter(bytes.strip, lines):
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise UnreadableError(_fault(line, getattr(error, "msg", "too deep"))) from None
        if not isinstance(record, dict):
            raise UnreadableError(_fault(line, "it is another kind of value"))
        records.append(record)
    return records


def _fault(line: bytes, cause: str) -> str:
    if line.strip() == b"{" or line.lstrip().startswith(b"["):
        return (
            "it is a JSON array or an indented document, where JSON Lines has one object a line. "
            "Convert an array of objects with `jq -c '.[]'`"
        )
    if cause == "Extra data" and re.search(rb"}\s*{", line):
        return (
            "its JSON objects follow each other without line breaks. Add them with `jq -c . FILE`"
        )
    is_open = line.count(b"{") > line.count(b"}")
    fix = "The file may be cut short; if not, correct" if is_open else "Correct"
    return (
        f"the line {line[:100].decode(errors='ignore')!r} is not a JSON object ({cause}). "
        f"{fix} or remove that line"
    )


def _at(record: Any, path: Path) -> Any:
    for place, name in enumerate(path, 1):
        if name == _EACH and isinstance(record, list):
            return [_at(each, path[place:]) for each in record]
        record = record.get(name) if isinstance(record, dict) else None
    return record


def _columns(records: list[dict[str, Any]], paths: list[Path]) -> list[pa.Array]:
    return [
        _array([_at(record, path) for record in records], ".".join(_fields_of(path)))
        for path in paths
    ]


def _array(values: list[Any], name: str) -> pa.Array:
    """Values of one type as that type; a mixture as canonical text."""
    values = [None if value != value else value for value in values]  # NaN
    kinds = set(map(type, values)) - {type(None)}
    valid = np.array([value is not None for value in values], bool)
    if kinds == {list}:
        offsets = np.cumsum([0, *(len(value or ()) for value in values)], dtype=np.int32)
        inner = _array([each for value in values for each in value or ()], name)
        return pa.ListArray.from_arrays(
            arrays.from_numpy(offsets), inner, mask=arrays.from_numpy(~valid)
        )
    if kinds == {dict}:  # only the type matters, since no part of a model takes objects
        return pa.StructArray.from_buffers(pa.struct([]), len(values), [None])
    if kinds & {list, dict}:
        raise UnreadableError(f"the key {name!r} mixes lists, objects and single values")
    largest = max((abs(value) for value in values if type(value) is int), default=0)
    for allowed, dtype, limit in (
        ({bool}, "?", 1),
        ({int}, "i8", 2**63),
        ({int, float}, "f8", 2**53),
    ):
        if kinds and kinds <= allowed and largest < limit:
            return arrays.from_numpy(np.array([value or 0 for value in values], dtype), valid)
    return arrays.from_texts(
        [value if isinstance(value, str | None) else canonical(value) for value in values]
    )
