"""Noticing that the log has changed: what is new in it, and whether the basis still fits."""

from collections import Counter
from typing import Any

from spectrail.state.catalog import Catalog
from spectrail.state.manifest import Manifest
from spectrail.workers.task.receipts import Counts

OUTGROWN = 8  # times the log that the basis was chosen from
MISSED_SHARE = 1e-7  # below it, reading a huge log once more is not worth the symbols
MOST_NEW = 0.3  # of a catalogue's events; its new items are in the pair counts alone
MOST_USUAL = 256  # strangers that a basis remembers
FEWEST_UNKNOWN = 10


def parts_of_the_night(manifest: Manifest, catalog: Catalog) -> list[Counts]:
    """The new data in parts that are each judged alone, so that a rewrite hides no broken day."""
    days = catalog.counts_by_day(catalog.fresh_files(manifest.solved_generation))
    largest = max((day.events + day.nulls for day in days), default=0)
    parts = [day for day in days if 5 * (day.events + day.nulls) >= largest]  # not stray late rows
    latest, total = manifest.latest, catalog.counts()
    if latest and manifest.settings.window is None and total.events >= latest.events:
        # What a growing file has gained shows only in the totals.
        gained = total.events - latest.events
        unknown = min(total.unknown - latest.unknown, gained)
        parts.append(Counts(gained, unknown, max(total.nulls - latest.nulls, 0)))
    return parts


def facts_of_the_log(facts: dict[str, Any], catalog: Catalog) -> dict[str, Any]:
    """A new basis's facts, with what the whole log showed of it. Later nights are held to these."""
    total = catalog.counts()
    usual = {label: n / total.events for label, n in _strangers(catalog).most_common(MOST_USUAL)}
    share = max(total.unknown_share, facts["unknown_share"])
    return facts | {
        "unknown_share": share,
        "events": total.events,
        "strangers": usual,
        "unlisted_share": 0.0,
    }


def needs_census(facts: dict[str, Any], catalog: Catalog) -> bool:
    """Whether a basis that was chosen from a pilot alone has turned out to lack symbols."""
    return not facts["complete"] and catalog.counts().unknown_share > MISSED_SHARE


def reason_to_rebase(facts: dict[str, Any], catalog: Catalog, fresh: frozenset[str]) -> str | None:
    """`fresh` are the night's files."""
    night, total, usual = catalog.counts(fresh), catalog.counts(), facts["unknown_share"]
    expected = max(usual, facts["new_share"])
    # The second test keeps a vocabulary that changes daily from rebasing every night.
    is_new = night.unknown >= FEWEST_UNKNOWN and night.unknown_share > 2 * expected + 0.005
    if is_new and total.unknown_share > 1.5 * usual + 0.0005:
        return f"{night.unknown_share:.1%} of the new data has symbols that the basis lacks"
    # One common stranger is lost in the share of a long tail, or of a table's many columns.
    overall = _strangers(catalog)
    for label, events in _strangers(catalog, fresh).most_common(MOST_USUAL):
        own = facts["strangers"].get(label, facts["unlisted_share"])
        is_common = events >= FEWEST_UNKNOWN and events > (2 * own + 0.05) * night.events
        if is_common and overall[label] > (1.5 * own + 0.0005) * total.events:
            return f"{events / night.events:.0%} of the new data has {label}, which the basis lacks"
    if (new := sum(span.new for span in catalog.spans)) > MOST_NEW * total.events:
        return f"{new / total.events:.0%} of the log has items that came after the basis"
    then = facts["events"]
    is_small = facts["pilot"] < facts["full_pilot"] / 2
    if (is_small or facts["sparse"]) and total.events > OUTGROWN * then:
        return (
            f"the log has grown to {total.events // then:,} times the {then:,} that the basis was "
            "chosen from"
        )
    return None


def _strangers(catalog: Catalog, files: frozenset[str] | None = None) -> Counter[str]:
    counts: Counter[str] = Counter()
    for span in catalog.spans:
        if span.strangers and (files is None or span.name in files):
            counts.update(span.strangers)
    return counts
