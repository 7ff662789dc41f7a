"""The flags that remedies give."""

import re

from spectrail.data.values.layout import Layout


def where(layout: Layout, column: str, sign: str, *values: str) -> dict[str, tuple[str, ...]]:
    """With the conditions that are already there, which the new flags replace."""
    conditions = [f"{_quoted(column)} {sign} {_quoted(value)}" for value in values]
    return {"where": (*layout.settings.where, *conditions)}


def order_by(layout: Layout, order: str) -> dict[str, str]:
    """Where --time gave the order, it is the flag to change."""
    return {"time" if layout.time and not layout.settings.order else "order": order}


def _quoted(text: str) -> str:
    mark = next((mark for mark in "\"`'" if mark not in text), '"')
    return text if re.fullmatch(r"[-\w.:]+", text) else f"{mark}{text}{mark}"
