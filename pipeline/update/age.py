"""Noticing that the log has changed: what is new in it, and whether the basis still fits."""

from collections import Counter
from typing import Any

from spectrail.state.catalog import Catalog
from spectrail.state.manifest import Manifest
from spectrail.storage.upgrade.hashes import unknown_key
from spectrail.workers.task.receipts import Counts

# Times the log that the basis was chosen from. All such rebases together then read only a seventh
# more than the last one.
OUTGROWN = 8
MISSED_SHARE = 1e-7  # below it, reading a huge log once more is not worth the symbols
# Of a catalogue's events. Its new items are in the pair counts alone, so with more of them the
# model has lost much.
MOST_NEW = 0.3
MOST_USUAL = 256  # unknown symbols that a basis remembers; a rarer one is under 0.4% of them
FEWEST_UNKNOWN = 10  # events; fewer are stray rows, and not worth reading the log again
# The unknown symbols call for a new basis if they are twice their usual share of the night plus
# this much, which chance does not give, ...
NIGHT_MARGIN, COMMON_MARGIN = 0.005, 0.05  # for all of them together, and for any one
# ... and have raised their share of the whole log by half plus this much. That second test keeps a
# vocabulary that changes daily from rebasing every night.
LOG_MARGIN = 0.0005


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
    commonest = _unknowns(catalog).most_common(MOST_USUAL)
    usual = {unknown_key(label): n / total.events for label, n in commonest}
    share = max(total.unknown_share, facts["unknown_share"])
    return facts | {
        "unknown_share": share,
        "events": total.events,
        "strangers": usual,
        "unlisted_share": 0.0,
        "item_share": _new_item_share(catalog),
    }


def needs_census(facts: dict[str, Any], catalog: Catalog) -> bool:
    """Whether a basis that was chosen from a pilot alone has turned out to lack symbols."""
    return not facts["complete"] and catalog.counts().unknown_share > MISSED_SHARE


def reason_to_rebase(facts: dict[str, Any], catalog: Catalog, fresh: frozenset[str]) -> str | None:
    """`fresh` are the night's files."""
    night, total, usual = catalog.counts(fresh), catalog.counts(), facts["unknown_share"]
    expected = max(usual, facts["new_share"])
    is_new = night.unknown >= FEWEST_UNKNOWN and night.unknown_share > 2 * expected + NIGHT_MARGIN
    if is_new and total.unknown_share > 1.5 * usual + LOG_MARGIN:
        return f"{night.unknown_share:.1%} of the new data has symbols that the basis lacks"
    # One common unknown value is lost in the share of a long tail, or of a table's many columns.
    overall = _unknowns(catalog)
    for label, events in _unknowns(catalog, fresh).most_common(MOST_USUAL):
        own = facts["strangers"].get(unknown_key(label), facts["unlisted_share"])
        is_common = events >= FEWEST_UNKNOWN and events > (2 * own + COMMON_MARGIN) * night.events
        if is_common and overall[label] > (1.5 * own + LOG_MARGIN) * total.events:
            return f"{events / night.events:.0%} of the new data has {label}, which the basis lacks"
    if (new := _new_item_share(catalog) - facts["item_share"]) > MOST_NEW:
        return f"{new:.0%} of the log has items that came after the basis"
    then = facts["events"]
    is_small = facts["pilot"] < facts["full_pilot"] / 2
    if (is_small or facts["sparse"]) and total.events > OUTGROWN * then:
        return (
            f"the log has grown to {total.events // then:,} times the {then:,} that the basis was "
            "chosen from"
        )
    return None


def _new_item_share(catalog: Catalog) -> float:
    """Of a catalogue's events, those with items that came later, or were too rare to be named."""
    return sum(span.new for span in catalog.spans) / catalog.counts().events


def _unknowns(catalog: Catalog, files: frozenset[str] | None = None) -> Counter[str]:
    counts: Counter[str] = Counter()
    for span in catalog.spans:
        if span.unknowns and (files is None or span.name in files):
            counts.update(span.unknowns)
    return counts
