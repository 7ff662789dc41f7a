"""Noticing that the basis no longer fits the log."""

from typing import Any

from spectrail.workers.judging import Counts

OUTGROWN = 8  # times the pilot
FEWEST_UNKNOWN = 10


def reason_to_rebase(facts: dict[str, Any], night: Counts, total: Counts) -> str | None:
    """`facts` describe the basis: its pilot, and the share of the log that it could not name."""
    usual = facts["unknown_share"]
    expected = max(usual, facts["new_share"])
    # The second test keeps a vocabulary that changes daily from rebasing every night.
    is_new = night.unknown >= FEWEST_UNKNOWN and night.unknown_share > 2 * expected + 0.005
    if is_new and total.unknown_share > 1.5 * usual + 0.0005:
        return f"{night.unknown_share:.1%} of the new data has symbols that the basis lacks"
    if facts["pilot"] < facts["full_pilot"] / 2 and total.events > OUTGROWN * facts["pilot"]:
        return (
            f"the log has grown to {total.events // facts['pilot']:,} times the "
            f"{facts['pilot']:,} that the basis was chosen from"
        )
    return None
