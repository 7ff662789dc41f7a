"""The checks that come before the full read, on a preview of the rows that are to be read."""

from collections.abc import Collection, Sequence
from typing import Any

from spectrail.data.checks.actions import check_timing
from spectrail.data.checks.ids import check_ids
from spectrail.data.checks.lists import check_cells, check_padding
from spectrail.data.checks.order import check_order
from spectrail.data.checks.preview import Preview
from spectrail.data.checks.repeats import check_repeats
from spectrail.data.checks.times import check_times
from spectrail.data.values.findings import Finding, announce


def findings_in(preview: Preview | None, doubts_timing: bool = False) -> list[Finding]:
    """`doubts_timing`: no flag has said whether actions come before or after observations."""
    if preview is None:
        return []
    accepted = preview.layout.settings.accept
    padding = check_padding(preview)
    if padding and _stops(padding, accepted):
        return [padding]  # the lists beside it are padded too, and would mislead the other checks
    ids = list(check_ids(preview))
    found = [padding, check_cells(preview), *ids, check_repeats(preview)]
    times, order = check_times(preview), check_order(preview)
    if order and order.kind == "ties" and any(_stops(each, accepted) for each in ids):
        order = None  # joined episodes tie, and breaking their ties would hide them
    if times and _stops(times, accepted):
        # Faulty times show as a faulty order too. But a column may break the ties of coarse ones.
        order = order if times.kind == "coarse-times" and order and order.is_settled else None
    found += [times, order, check_timing(preview) if doubts_timing else None]
    return list(filter(None, found))


def _stops(finding: Finding, accepted: Collection[str]) -> bool:
    return not finding.is_small and finding.kind not in accepted


def settled_flags(findings: Sequence[Finding], accepted: Collection[str]) -> dict[str, Any]:
    """The flags that mend the first finding which the data settles. It is announced."""
    for finding in findings:
        if finding.is_settled and finding.kind not in accepted:
            announce(finding)
            return dict(finding.remedies[0].flags)
    return {}
