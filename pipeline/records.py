"""Dataclasses under the names that they are stored by, which no renaming in Python changes.

Imports nothing of Spectrail, so any module may use it.
"""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, Field, fields
from typing import Any, TypeVar

Record = TypeVar("Record")


def stored_as(names: str, optional: str = "") -> Callable[[type[Record]], type[Record]]:
    """Give each field, in order, its stored name. These are part of the format.

    Those in `optional` are left out while they have their defaults, as an array that a record
    may lack. A field that is not compared is not stored.
    """

    def declare(cls: Any) -> Any:
        stored = [each for each in fields(cls) if each.compare]
        pairs = zip([*names.split(), *optional.split()], stored, strict=True)
        cls._stored = [
            (name, field.name, _default(field) if name in optional.split() else MISSING)
            for name, field in pairs
        ]
        return cls

    return declare


def to_stored(record: Any, prefix: str = "") -> dict[str, Any]:
    """The fields as they are, with no copy, so records within it are the caller's to convert."""
    return {
        prefix + name: getattr(record, field)
        for name, field, left_out in record._stored
        if left_out is MISSING or _differs(getattr(record, field), left_out)
    }


def from_stored(cls: type[Record], saved: Mapping[str, Any], prefix: str = "") -> Record:
    """A name that `saved` lacks takes its default; with none, it is an error."""
    stored = ((prefix + name, field) for name, field, _ in cls._stored)  # type: ignore[attr-defined]
    return cls(**{field: saved[name] for name, field in stored if name in saved})


def changed_fields(record: Any) -> dict[str, Any]:
    """The stored fields that differ from their defaults, or have none."""
    values = ((each, getattr(record, each.name)) for each in fields(record) if each.compare)
    return {each.name: value for each, value in values if _differs(value, _default(each))}


def retyped(values: Mapping[str, Any], sequence: type) -> dict[str, Any]:
    """With tuples as lists for JSON, or lists as tuples for a frozen record."""
    return {n: sequence(v) if isinstance(v, list | tuple) else v for n, v in values.items()}


def _default(field: Field) -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()


def _differs(value: Any, default: Any) -> bool:
    return value is not None if default is None else value != default
