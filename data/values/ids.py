"""Episode ids as 128 bits, by canonical text, straight from the Arrow buffers.

The first half, the *key*, is the id itself if that is an integer, so that a log sorted by id has
narrow key ranges. The second half, the *check*, is then zero. Other ids are hashed into both.
"""

import hashlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from spectrail.data.values import arrays
from spectrail.jit import kernel

_U = np.uint64
_BLOCK = 4_096  # rows compared at once, whose flags stay in the first-level cache


def file_salt(name: str) -> int:
    """What keeps one file's ids or row numbers apart from those of other files."""
    digest = hashlib.sha256(name.encode(errors="surrogateescape")).digest()
    return int.from_bytes(digest[:8], "little", signed=True) | 1


def run_starts(ids: pa.Array) -> np.ndarray:
    """The first row of each run of equal values."""
    if ids.type == pa.string():
        changes = arrays.to_numpy(pc.not_equal(ids[1:], ids[:-1]))
        return np.flatnonzero(np.append(True, changes)[: len(ids)])
    values = arrays.to_numpy(ids.indices if pa.types.is_dictionary(ids.type) else ids)
    if values.dtype not in (np.int32, np.int64):  # so that the kernel compiles at most twice
        values = values.astype(np.int64)
    values.flags.writeable = False
    return _value_changes(values)


def id_keys(
    ids: pa.Array, rows: np.ndarray | None = None, salt: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The int64 key and check of each id, or of those in `rows`."""
    rows = np.arange(len(ids)) if rows is None else rows
    if pa.types.is_integer(ids.type):
        key, check = arrays.to_numpy(ids)[rows].astype(np.int64), np.zeros(len(rows), np.int64)
    elif pa.types.is_dictionary(ids.type):
        places = arrays.to_numpy(ids.indices)[rows].astype(np.int64)
        if len(ids.dictionary) < len(places):
            key, check = (half[places] for half in id_keys(ids.dictionary))
        else:
            key, check = id_keys(ids.dictionary, places)
    else:
        texts = ids if ids.type == pa.string() else arrays.as_text(ids)
        key, check = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
        _text_keys(*text_buffers(texts), rows, key, check)
    return salted(key, check, salt) if salt else (key, check)


def salted(key: np.ndarray, check: np.ndarray, salt: int) -> tuple[np.ndarray, np.ndarray]:
    """Ids of one file. Their keys stay within a narrow range, which begins at the salt."""
    return np.where(check == 0, key, key >> 16) + salt, mixed(mixed(key) ^ check ^ salt) | 1


def mixed(values: np.ndarray) -> np.ndarray:
    """A fixed shuffle of the 64-bit integers (SplitMix64)."""
    bits = values.view(_U) + _U(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> _U(shift)
        bits *= _U(factor)
    return (bits ^ (bits >> _U(31))).view(np.int64)


def hash_ids(ids: pa.Array, salt: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Two uint64 halves that identify each id, the first evenly spread."""
    key, check = id_keys(ids, salt=salt)
    return mixed(key ^ check).view(_U), check.view(_U)


def text_buffers(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    _, offsets, content = texts.buffers()
    views = (
        np.frombuffer(offsets or bytes(4), np.int32, len(texts) + 1, 4 * texts.offset),
        np.frombuffer(content or b"", np.uint8),
    )
    for view in views:
        view.flags.writeable = False  # or each kernel would compile for both kinds of buffer
    return views


@intrinsic
def _word(typing: Any, content: Any, at: Any) -> Any:
    """The eight bytes from `at`, which need not be aligned."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(start, [arguments[1]]), ir.IntType(64).as_pointer())
        return builder.load(address, align=1)

    return types.uint64(content, types.int64), emit


@kernel(forceinline=True)
def _word_before(content: np.ndarray, at: Any, end: Any) -> np.uint64:
    """Up to eight bytes from `at`, with zeros in place of those from `end` on."""
    if at + 8 <= end:
        return _word(content, at)
    if at + 8 <= len(content):
        return _word(content, at) & ((_U(1) << _U(8 * (end - at))) - _U(1))
    word = _U(0)
    for place in range(at, end):
        word |= _U(content[place]) << _U(8 * (place - at))
    return word


@kernel()
def _value_changes(values: np.ndarray) -> np.ndarray:
    # Most of `starts` is never touched. NumPy would ask for huge pages, which are cleared whole.
    starts, changes = np.empty(len(values) + 1, np.int64), np.empty(_BLOCK, np.uint8)
    starts[0], count = 0, min(len(values), 1)
    for first in range(1, len(values), _BLOCK):
        rows = min(_BLOCK, len(values) - first)
        changes[rows:] = 0
        for row in range(rows):  # this vectorises
            changes[row] = values[_U(first + row)] != values[_U(first + row - 1)]
        for row in range(0, rows, 8):
            word = _word(changes, row)
            while True:  # no branch tells none from one, since it could not be guessed
                starts[_U(count)] = first + row + np.int64(trailing_zeros(word) >> _U(3))
                count += word != 0
                word &= word - _U(1)
                if not word:
                    break
    return starts[:count] if 2 * count > len(values) else starts[:count].copy()


@kernel(forceinline=True)
def _stirred(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> _U(32))) * _U(0xD6E8FEB86659FD93)
    bits = (bits ^ (bits >> _U(32))) * _U(0xD6E8FEB86659FD93)
    return bits ^ (bits >> _U(32))


@kernel()
def _text_keys(
    offsets: np.ndarray, content: np.ndarray, rows: np.ndarray, key: np.ndarray, check: np.ndarray
) -> None:
    for slot in range(len(rows)):
        start, end = np.int64(offsets[rows[slot]]), np.int64(offsets[rows[slot] + 1])
        negative = start < end and content[start] == 45  # "-"
        first = at = start + negative
        value = _U(0)
        while at < end and 48 <= content[at] <= 57:
            value = value * _U(10) + _U(content[at] - 48)
            at += 1
        if at > first and (content[first] != 48 or at == start + 1):  # no leading zero, nor "-0"
            if at + 2 == end and content[at] == 46 and content[at + 1] == 48:  # ".0"
                end = at
            if at == end and at - first <= 19 and value < (_U(1) << _U(63)) + _U(negative):
                key[slot], check[slot] = (_U(0) - value if negative else value), 0
                continue
        low, high = _stirred(_U(end - start) + _U(0x243F6A8885A308D3)), _U(0x13198A2E03707344)
        for place in range(start, end, 8):
            word = _word_before(content, place, end)
            low, high = _stirred(low ^ word), _stirred(high + word) ^ low
        key[slot], check[slot] = _stirred(low + high), _stirred(high) | _U(1)
