"""Signs that lists hold more than their events, or that one event is a whole list."""

import numpy as np
import pyarrow as pa

from spectrail.data.checks.advice import where
from spectrail.data.checks.preview import Preview
from spectrail.data.read.lists import text_lists
from spectrail.data.values import arrays, numerals
from spectrail.data.values.findings import SMALL_SHARE, Finding, Remedy

_FEWEST_LISTS = 3  # that are padded
# No word, a word in marks such as <pad> or __eos__, or a word for nothing.
_FILLER = r"(?i)^\W*$|^[<\[_].*[>\]_]$|^(pad(ding)?|none|null|nan?|empty)$"


def check_padding(preview: Preview) -> Finding | None:
    """Lists of one length, in which one symbol comes only in a run at the end, or the start."""
    layout, lengths = preview.layout, np.diff(preview.starts, append=len(preview))
    if not layout.is_list or (lengths == lengths.max()).mean() < 0.9 or lengths.max() < 3:
        return None
    column = preview[layout.observation[0]]
    # As they were logged, since a padded list of times sorts the padding to the front.
    as_logged = np.lexsort([preview.kept, preview.owners])
    codes = column.codes[as_logged]
    for codes_in, pairs in ((codes, preview.is_pair), (codes[::-1], preview.is_pair[::-1])):
        pad = np.bincount(codes_in[np.append(~pairs, True)]).argmax()
        is_pad = codes_in == pad
        runs = np.bincount(np.cumsum(np.append(0, ~pairs)), is_pad)
        is_varied = (runs >= 2).sum() >= _FEWEST_LISTS - 1 and len(np.unique(runs)) >= 2
        if not is_varied or (pairs & is_pad[:-1] & ~is_pad[1:]).any():
            continue
        event = int((column.codes == pad).argmax())
        text = column.text(event)
        is_filler = bool(numerals.matches(arrays.from_texts([text]), _FILLER)[0])
        if column.numbers is not None:
            numbers = arrays.to_numpy(column.numbers)
            is_filler |= numbers[event] in (0, numbers.min(), numbers.max())
        return Finding(
            "padding",
            f"The lists in column {column.name!r} all have {lengths.max():,} items, and "
            f"{text!r} only fills them up, as padding does. It is {is_pad.mean():.0%} of the "
            "events.",
            (Remedy("To leave it out", where(layout, column.name, "!=", text)),),
            # A word such as "churned" is more likely a state that is never left.
            is_small=not is_filler or bool(is_pad.mean() < SMALL_SHARE),
        )
    return None


def lists_as_text(preview: Preview) -> Finding | None:
    """For a log in which nearly every episode has turned out to have one event."""
    column = preview[preview.layout.observation[0]]
    if preview.layout.is_list or column.values.type != pa.string():
        return None
    return text_lists(column.name, column.values)
