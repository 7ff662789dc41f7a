"""Checking what a build is about to read, and what came of it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from spectrail.data.checks.after import Read
from spectrail.data.checks.before import findings_in, settled_flags
from spectrail.data.checks.ids import lone_events
from spectrail.data.checks.lists import lists_as_text
from spectrail.data.checks.preview import Part, Preview, preview_of
from spectrail.data.infer.cells import check_cells
from spectrail.data.infer.survey import Survey
from spectrail.data.symbols.attributes import taken_for_labels
from spectrail.data.values.findings import Finding, report
from spectrail.data.values.layout import Layout
from spectrail.runner.runner import Runner
from spectrail.state.manifest import Manifest
from spectrail.update.basis import job_for
from spectrail.update.plan import Plan
from spectrail.workers.ingest.suspicions import Suspicions, look_at_spill
from spectrail.workers.spill.probe import UnitRanges
from spectrail.workers.spill.ranges import key_ranges
from spectrail.workers.task.receipts import Receipt

_LONE_SHARE = 0.95  # episodes for each event
_FEWEST_LONE = 20  # events. A smaller log may be the first minutes of a sound one.


def check_reading(plan: Plan, runner: Runner) -> dict[str, Any]:
    """Before the full read. Flags that come back are settled by the data: plan again with them.

    A store that has been built keeps its flags until it is rebased, so it stops for those too.
    """
    settings = plan.settings
    is_timing_open = settings.action_timing == "before" and "action-timing" not in settings.accept
    found = findings_in(_preview(plan), is_timing_open)
    if (plan.before is None or plan.request.rebase_now) and (
        flags := settled_flags(found, settings.accept)
    ):
        return flags
    _report(found, plan)
    if plan.before and (units := _rechecked(plan)):
        _report(_misread_columns(plan, plan.before), plan)
        spilled, sketched = [unit for unit in units if unit.spilled], plan.before.sketched
        ranges = key_ranges([(unit, unit.spilled) for unit in spilled], runner.threads)
        saved = UnitRanges.of(spilled), plan.place, plan.layout
        suspicions = Suspicions.sum(runner.map(look_at_spill, ranges, *saved))
        check_read(plan, plan.layout, units, [], suspicions, sketched.events, sketched.episodes)
    return {}


def check_read(
    plan: Plan,
    layout: Layout,
    added: Sequence[Receipt],
    kept: Sequence[Receipt],
    suspicions: Suspicions,
    events: int,
    episodes: int,
) -> None:
    """After the full read of the units `added`. `events` and `episodes` are of the whole log."""
    new, old = ([span for unit in units for span in unit.spans] for units in (added, kept))
    layout, per_file = replace(layout, settings=plan.settings.read), plan.settings.ids_per_file
    length = events / max(episodes, 1)
    read = Read(layout, per_file, new, old, length, cache(partial(_preview, plan)))
    suspicions.add_streamed(added)
    found = suspicions.findings(read)
    # Only the whole log shows this: a part of it has scraps of many long episodes. More episodes
    # than events are empty lists, which say nothing of the ids.
    if events >= episodes >= _LONE_SHARE * events > 1 and (preview := read.preview()):
        # With rewards, one decision an episode is a bandit's log, which a policy can be had from.
        lone = replace(lone_events(preview), is_small=events < _FEWEST_LONE or bool(layout.reward))
        found.append(lists_as_text(preview) or lone)
    _report(found, plan)


def _misread_columns(plan: Plan, before: Manifest) -> list[Finding | None]:
    """What an earlier release chose for good, and a first build would not."""
    layout = plan.layout
    if layout.settings.is_table:
        units = filter(None, map(plan.inventory.unit_of, _rechecked(plan)))
        files = list(dict.fromkeys(span.file for unit in units for span in unit.spans))
        samples = Survey(files, layout.settings, layout.columns).samples(layout.columns)
        return [each for each in check_cells(samples, True) if each and not each.is_small]
    coder = job_for(plan.place, plan.settings, before.sketched.basis, layout).coder
    return [taken_for_labels(name, alphabet) for name, alphabet in coder.attributes.items()]


def _report(findings: Sequence[Finding | None], plan: Plan) -> None:
    report(findings, plan.settings.accept, needs_rebase=plan.before is not None)


def _rechecked(plan: Plan) -> list[Receipt]:
    return [unit for unit in plan.changes.kept if unit.ref.path in plan.rechecked]


def _preview(plan: Plan) -> Preview | None:
    """Of the rows that no build has checked."""
    if plan.settings.is_table:
        return None
    units = [*filter(None, map(plan.inventory.unit_of, _rechecked(plan))), *plan.changes.unread]
    parts = [Part(span.file, span.groups, span.days) for unit in units for span in unit.spans]
    # A flag may since have confirmed what was guessed, as --order none does.
    layout = replace(plan.layout, settings=plan.settings.read)
    return preview_of(parts, layout, bool(plan.settings.ids_per_file))
