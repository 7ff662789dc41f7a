"""Signs that a value of the observation is padding, a null, a whole list or another's twin."""

import re

import numpy as np
import pyarrow as pa

from spectrail.data.checks.advice import where
from spectrail.data.checks.column import Column
from spectrail.data.checks.preview import Preview
from spectrail.data.read.lists import text_lists
from spectrail.data.values import arrays, numerals
from spectrail.data.values.canonical import loosely
from spectrail.data.values.findings import SMALL_SHARE, Finding, Remedy

_FEWEST_LISTS = 3  # that are padded
_FEWEST_OF_A_TWIN = 20  # events
_FEW_SYMBOLS = 200  # more may be the words of a text, in which The and the do differ
# No word, a word in marks such as <pad> or __eos__, or a word for nothing.
_FILLER = r"(?i)^\W*$|^[<\[_].*[>\]_]$|^(pad(ding)?|none|null|nan?|empty)$"
_NULL = r"(?i)^\W?null\W?$|^<NA>$|^#N/A$"


def check_padding(preview: Preview) -> Finding | None:
    """One symbol comes only in a run at the end, or the start, that fills up to a length."""
    layout, lengths = preview.layout, np.diff(preview.starts, append=len(preview))
    if not layout.has_symbols or lengths.max() < 3:
        return None
    is_even = layout.is_list and (lengths == lengths.max()).mean() >= 0.9
    column = preview[layout.observation[0]]
    # As they were logged, since a padded list of times sorts the padding to the front.
    as_logged = np.lexsort([preview.kept, preview.owners])
    codes = column.codes[as_logged] + 1
    for codes_in, pairs in ((codes, preview.is_pair), (codes[::-1], preview.is_pair[::-1])):
        pad = np.bincount(codes_in[np.append(~pairs, True)]).argmax()
        is_pad = codes_in == pad
        runs = np.bincount(np.cumsum(np.append(0, ~pairs)), is_pad)
        is_varied = (runs >= 2).sum() >= _FEWEST_LISTS - 1 and len(np.unique(runs)) >= 2
        if not pad or not is_varied or (pairs & is_pad[:-1] & ~is_pad[1:]).any():
            continue
        event = int((column.codes + 1 == pad).argmax())
        text = column.text(event)
        is_filler = bool(numerals.matches(arrays.from_texts([text]), _FILLER)[0])
        if not is_even:  # as when each batch was padded, or the lists were made rows
            if not (is_filler or (layout.is_list and text in ("0", "-1"))):
                continue
            is_filler = True
        elif column.numbers is not None:
            numbers = arrays.to_numpy(column.numbers)
            is_filler |= numbers[event] in (0, numbers.min(), numbers.max())
        return Finding(
            "padding",
            f"In column {column.name!r}, {text!r} only fills episodes up, to as many as "
            f"{lengths.max():,} events, as padding does. It is {is_pad.mean():.0%} of the events.",
            (Remedy("To leave it out", where(layout, column.name, "!=", text)),),
            # A word such as "churned" is more likely a state that is never left.
            is_small=not is_filler or bool(is_pad.mean() < SMALL_SHARE),
        )
    return None


def check_cells(preview: Preview) -> Finding | None:
    """Text that is taken for one symbol, and may be none or several."""
    layout = preview.layout
    column = preview[layout.observation[0]]
    if layout.observation[1:] or column.values.type != pa.string():
        return None
    texts = column.values.dictionary_encode().dictionary
    # One tool has one spelling of null. Beside NA or None, it is a word like those.
    is_marker = numerals.matches(texts, _NULL) | ~arrays.is_valid(numerals.without_markers(texts))
    if preview.is_untyped and is_marker.sum() == 1:
        text, share = texts[int(is_marker.argmax())].as_py(), is_marker[column.codes].mean()
        if re.search(_NULL, text):
            return Finding(
                "null-symbol",
                f"Column {column.name!r} has {text!r} in {share:.1%} of the rows, which is how "
                "some tools write a null.",
                (Remedy("To leave those rows out", where(layout, column.name, "!=", text)),),
                is_small=bool(share < SMALL_SHARE),
            )
    lists = None if layout.is_list else text_lists(column.name, column.values, is_suspected=False)
    return lists or _twins(column, texts)


def _twins(column: Column, texts: pa.Array) -> Finding | None:
    """Two common spellings of one word. Rare ones are counted when the symbols are chosen."""
    counts, seen = np.bincount(column.codes + 1)[1:], dict[str, str]()
    is_common = counts >= max(SMALL_SHARE * counts.sum(), _FEWEST_OF_A_TWIN)
    for code in np.flatnonzero(is_common & (len(texts) <= _FEW_SYMBOLS)):
        text = texts[int(code)].as_py()
        if len(word := loosely(text)) > 2 and seen.setdefault(word, text) != text:
            return Finding(
                "near-twins",
                f"Column {column.name!r} has both {seen[word]!r} and {text!r}, the latter in "
                f"{counts[code] / counts.sum():.0%} of the rows. They would be different symbols.",
                (Remedy("If they mean the same, spell them alike"),),
            )
    return None


def lists_as_text(preview: Preview) -> Finding | None:
    """For a log in which nearly every episode has turned out to have one event."""
    column = preview[preview.layout.observation[0]]
    if preview.layout.is_list or column.values.type != pa.string():
        return None
    return text_lists(column.name, column.values)
