"""The conditions of --where, tested on values, on folders and on row groups' statistics."""

import hashlib
import math
import operator
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spectrail.data.read.order import time_keys
from spectrail.data.values import arrays, dates, names, typed
from spectrail.data.values.canonical import canonical, integer_of, number_of, spellings
from spectrail.errors import InputError, UnreadableError

_QUOTED = r"'[^']*'|\"[^\"]*\"|`[^`]*`"
_CONDITION = re.compile(
    rf"(?P<column>{_QUOTED}|[^=!<>]+?)(?:\s*(?P<sign>==?|!=|<>|<=?|>=?)\s*(?P<value>[^=<>~\s].*)"
    r"|\s+(?P<among>(?:not\s+)?in)\s*[\s(\[](?P<values>.+?)[)\]]?|\s+is\s+(?P<null>(?:not\s+)?null))",
    re.IGNORECASE | re.DOTALL,
)
_JOINED = re.compile(r"\s(and|or|&&?|\|\|?)\s.*([=<>]|\s(in|is)\s)", re.IGNORECASE)
_HIDDEN = re.compile(
    r"hidden-(?P<kind>texts|numbers):(?P<salt>[0-9a-f]{8}):(?P<digests>[-0-9a-f]+)"
)
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_KERNELS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}
_CALENDAR = ("month", "day", "hour", "minute", "week")  # folders pad these with zeros


@dataclass(frozen=True)
class _Hidden:
    salt: str
    digests: frozenset[str]

    def has(self, array: pa.Array) -> np.ndarray:
        coded = array.dictionary_encode()
        texts = arrays.as_text(coded.dictionary).to_pylist()
        listed = np.array([_digest(self.salt, text) in self.digests for text in texts], bool)
        return arrays.is_true(arrays.from_numpy(listed).take(coded.indices))


@dataclass(frozen=True)
class Condition:
    """As in SQL, a null passes no test but "is null"."""

    column: str
    test: str  # one of _ORDERINGS, "in", "not in", "null" or "not null"
    texts: tuple[str, ...] = ()  # the values, in canonical text
    numbers: tuple[float, ...] = ()  # the same, if all are numbers
    times: tuple[int, ...] = ()  # their sort keys, if all are dates
    hidden: "_Hidden | None" = None  # the values, if they are known only by their hashes

    def passes(self, array: pa.Array, spelling: typed.Spelling) -> np.ndarray:
        """A mask for a plain array."""
        if self.test.endswith("null"):
            return arrays.is_valid(array) ^ (self.test == "null")
        if array.null_count == len(array):
            return np.zeros(len(array), bool)
        if pa.types.is_dictionary(array.type) and self.test not in _ORDERINGS:
            return arrays.is_true(
                arrays.from_numpy(self.passes(array.dictionary, spelling)).take(array.indices)
            )
        comparable, targets = self._comparable(array, spelling)
        if self.test not in _ORDERINGS:
            hidden = self.hidden
            is_among = hidden.has(comparable) if hidden else self._is_among(comparable, targets)
            return is_among if self.test == "in" else ~is_among & arrays.is_valid(array)
        if comparable.type == pa.string():
            target = arrays.from_texts(targets)[0]
            return arrays.is_true(pc.call_function(_KERNELS[self.test], [comparable, target]))
        passed = _ORDERINGS[self.test](arrays.to_numpy(comparable), targets[0])
        return passed & arrays.is_valid(comparable)

    def may_pass(self, bounds: pa.Array | None) -> bool:
        """Whether a value between these two could pass."""
        if bounds is None or self.hidden or self.test not in ("in", *_ORDERINGS):
            return True
        targets: tuple
        if bounds.type == pa.string():  # text sorts unlike the numbers and dates that it spells
            is_plain = all(text.isascii() and len(spellings(text)) == 1 for text in self.texts)
            if self.numbers or self.times or self.test != "in" or not is_plain:
                return True
            (low, high), targets = bounds.to_pylist(), self.texts
        elif arrays.is_time(bounds.type) and self.times:
            (low, high), targets = time_keys(bounds).to_pylist(), self.times
        elif arrays.is_number(bounds.type) and self.numbers:
            (low, high), targets = bounds.to_pylist(), self.numbers
        else:
            return True
        if self.test == "in":
            return any(not (target < low or target > high) for target in targets)
        end = low if "<" in self.test else high
        return end != end or _ORDERINGS[self.test](end, targets[0])  # old writers store NaN

    def _comparable(self, array: pa.Array, spelling: typed.Spelling) -> tuple[pa.Array, tuple]:
        """The values and the targets, both as times, numbers or text."""
        is_ordering = self.test in _ORDERINGS
        if self.times and (arrays.is_time(array.type) or not self.numbers):
            return time_keys(typed.to_times(array, spelling, strict=is_ordering)), self.times
        is_calendar = names.key(self.column) in _CALENDAR
        if self.numbers and (is_ordering or is_calendar or arrays.is_number(array.type)):
            numbers = typed.to_numbers(array, spelling)
            is_single = numbers.type == pa.float32()
            return arrays.as_float64(numbers) if is_single else numbers, self.numbers
        if arrays.is_time(array.type) or (is_ordering and arrays.is_number(array.type)):
            wanted = "a date such as 2026-01-31" if arrays.is_time(array.type) else "a number"
            raise UnreadableError(f"--where compares it with {self.texts[0]!r}, not with {wanted}")
        return arrays.as_text(array), self.texts

    @staticmethod
    def _is_among(array: pa.Array, targets: tuple) -> np.ndarray:
        if array.type == pa.string():
            return arrays.is_true(pc.is_in(array, value_set=arrays.from_texts(targets)))
        numbers = arrays.to_numpy(array)
        found = np.zeros(len(array), bool)
        for target in targets:
            found |= numbers == target
        return found & arrays.is_valid(array)


@lru_cache(maxsize=256)
def parse_condition(text: str) -> Condition:
    match = _CONDITION.fullmatch(text.strip())
    if not match or _JOINED.search(re.sub(_QUOTED, "''", text)):
        raise InputError(
            f"--where {text!r} is not one condition. Write COLUMN OP VALUE, where OP is =, !=, <, "
            "<=, >, >=, in or not in, such as 'country = DE' or 'status in (200, 304)'. Repeat "
            "--where for conditions that must all hold."
        )
    column = _unquoted(match["column"])
    if match["null"]:
        return Condition(column, " ".join(match["null"].lower().split()))
    if match["among"]:
        test = " ".join(match["among"].lower().split())
        given = re.findall(rf"\s*({_QUOTED}|[^,]+)\s*(?:,|$)", match["values"])
    else:
        test = {"=": "in", "==": "in", "!=": "not in", "<>": "not in"}.get(match["sign"], "")
        test, given = test or match["sign"], [match["value"]]
    texts = tuple(canonical(_unquoted(value)) for value in given)
    if test in ("in", "not in") and (hashed := _HIDDEN.fullmatch(texts[0])):
        hidden = _Hidden(hashed["salt"], frozenset(hashed["digests"].split("-")))
        # A stand-in number makes `_comparable` treat the column as it would for the real ones.
        return Condition(column, test, texts, (0,) * (hashed["kind"] == "numbers"), (), hidden)
    numbers: list[Any] = [
        number_of(text) if integer_of(text) is None else integer_of(text) for text in texts
    ]
    are_numbers = not any(map(math.isnan, numbers))
    return Condition(column, test, texts, tuple(numbers) * are_numbers, _times(texts, text))


def with_values_hidden(text: str, salt: str) -> str:
    """The same condition, with salted hashes in place of the values that it lists.

    Bounds and dates name nobody, and stay as they are.
    """
    condition = parse_condition(text)
    if condition.test not in ("in", "not in") or condition.times or condition.hidden:
        return text
    values = {*condition.texts, *map(canonical, condition.numbers)}
    digests = "-".join(sorted(_digest(salt, value) for value in values))
    column = _CONDITION.fullmatch(text.strip())["column"]  # type: ignore[index]
    kind = "numbers" if condition.numbers else "texts"
    return f"{column} {condition.test} (hidden-{kind}:{salt}:{digests})"


def _digest(salt: str, text: str) -> str:
    """Of 96 bits, so that none of a billion values passes for a listed one."""
    return hashlib.blake2b(text.encode(), digest_size=12, salt=salt.encode()).hexdigest()


def _times(texts: tuple[str, ...], condition: str) -> tuple[int, ...]:
    spelt = arrays.from_texts(texts)
    if any(re.match(r"\d\d?\.\d\d?\.\d\d$", text) for text in texts):
        return ()  # a version, such as 1.2.10
    try:
        times = dates.parse_dates(spelt, None, lambda: dates.shown_day_first(spelt))
    except UnreadableError:
        raise InputError(f"Write the date in --where {condition!r} as 2026-01-31.") from None
    return () if times.null_count else tuple(time_keys(times).to_pylist())


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1] if re.fullmatch(_QUOTED, text) else text
