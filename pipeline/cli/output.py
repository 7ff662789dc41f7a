"""How commands speak: results on standard output, everything else on standard error."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def plain(value: object) -> str:
    """Text from a log, made safe for a terminal: control characters are shown, not obeyed."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(value))


def say(*lines: str) -> None:
    for line in lines:
        print(plain(line))


def tell(message: str) -> None:
    print(plain(message), file=sys.stderr)


def say_json(result: dict[str, Any]) -> None:
    print(json.dumps(result, default=str, allow_nan=False))


def say_table(rows: Iterable[Sequence[object]], indent: int = 2) -> None:
    cells = [[plain(cell).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        print(" " * indent + "  ".join(padded).rstrip())
