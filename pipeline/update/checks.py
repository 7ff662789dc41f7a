"""Checking what a build is about to read, and what came of it."""

import logging
from collections.abc import Iterable
from dataclasses import replace

from spectrail.data.checks.findings import findings_in
from spectrail.data.checks.glance import Part, glance_at
from spectrail.data.checks.ids import lone_events
from spectrail.errors import InputError
from spectrail.update.plan import Plan
from spectrail.workers.sums.total import Total
from spectrail.workers.task.spans import Span

log = logging.getLogger("spectrail")

_LONE_SHARE = 0.95  # episodes for each event


def check_reading(plan: Plan) -> None:
    """Of the new rows."""
    if not plan.layout.observation:
        return
    parts, per_file = _parts(plan), bool(plan.settings.ids_per_file)
    # A flag may since have confirmed what was guessed, as --order none does.
    found = findings_in(parts, replace(plan.layout, settings=plan.settings.read), per_file)
    for finding in found:
        if finding.is_question and plan.before is None:
            raise InputError(f"{parts[0].file.url}: {finding.worded()}")
        log.warning("%s", finding.worded(of_a_store=True))


def check_episodes(plan: Plan, total: Total) -> None:
    """Only the whole log shows this: a part of it has scraps of many long episodes."""
    if not plan.layout.observation or not total.episodes >= _LONE_SHARE * total.events > 1:
        return
    if glance := glance_at(_parts(plan), plan.layout, bool(plan.settings.ids_per_file)):
        log.warning("%s", lone_events(glance).worded(of_a_store=True))


def _parts(plan: Plan) -> list[Part]:
    spans: Iterable[Span] = (span for unit in plan.changes.unread for span in unit.spans)
    return [Part(span.file, span.groups, span.days) for span in spans]
