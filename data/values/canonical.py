"""Canonical text: the one spelling by which symbols match, whatever type they were logged in."""

import math
import re
import unicodedata
from decimal import Decimal
from typing import Any

import numpy as np

WHOLE = r"(?:0|-?[1-9][0-9]*)"
NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
TRUTHS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}

_is_whole = re.compile(WHOLE).fullmatch
_is_number = re.compile(NUMBER).fullmatch


def canonical(value: Any) -> str:
    """3, 3.0, "3" and "3.0" all give "3", but "007" and "1.10" stay as they are."""
    if isinstance(value, str):
        if value.endswith(".0") and _is_whole(value[:-2]):
            return value[:-2]
        return TRUTHS.get(value) or unicodedata.normalize("NFC", value)
    if type(value) is int:  # first, for a catalogue has millions
        return str(value)
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, Decimal) and value.is_finite() and value == int(value):
        return str(int(value))
    if isinstance(value, float | np.floating | Decimal):
        number = float(str(value))  # through text, so that float32 0.1 is 0.1
        return str(int(number)) if number.is_integer() else repr(number)
    if isinstance(value, bytes):
        return canonical(bytes_text(value))
    return str(value)


def is_null(value: Any) -> bool:
    """None, or what NumPy and pandas put in its place."""
    return value is None or (not isinstance(value, str) and str(value) in ("nan", "<NA>", "NaT"))


def spellings(text: str) -> tuple[str, ...]:
    """Every string with composed accents whose canonical text is `text`."""
    if _is_whole(text):
        return text, text + ".0"
    return text, *(spelling for spelling, truth in TRUTHS.items() if truth == text)


def bytes_text(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.hex()


def integer_of(text: str) -> int | None:
    """The int64 that canonical text spells, if any."""
    if len(text) <= 20 and _is_whole(text) and -(2**63) <= int(text) < 2**63:
        return int(text)
    return None


def number_of(text: str) -> float:
    """NaN for text that is no number."""
    return float(text) if _is_number(text) or text in ("inf", "-inf") else math.nan


def loosely(text: str) -> str:
    """The same for words that differ only as slips of typing do, such as "Pay " and "pay"."""
    return unicodedata.normalize("NFKC", text).casefold().strip(" \t\0.,;")
