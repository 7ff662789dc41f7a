"""Episodes for the pilot, the sketch and the sample."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from spectrail.data.read.batches import EventBatch
from spectrail.data.symbols.alphabet import Alphabet
from spectrail.data.symbols.event_coder import Census, EventCoder
from spectrail.data.symbols.naming import Naming
from spectrail.data.symbols.patterns import codes_spelt, target_codes
from spectrail.data.values.layout import Layout
from spectrail.errors import InputError
from spectrail.solver.core import effort
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.statistics.basis import Basis, Covariates
from spectrail.solver.statistics.fields.counts import FieldCounts
from spectrail.workers.episodes.group import Grouper
from spectrail.workers.episodes.idle import Pauses, idle_facts
from spectrail.workers.episodes.pieces import Pieces
from spectrail.workers.episodes.read import owners_of, pieces_of, read_pieces
from spectrail.workers.episodes.rule import EpisodeRule
from spectrail.workers.episodes.stream import episodes_of, id_numbers
from spectrail.workers.families.sequence.steps import codes_of
from spectrail.workers.families.sequence.unknowns import Unknowns
from spectrail.workers.families.sequence.usage import Usage
from spectrail.workers.fit import pilot
from spectrail.workers.fit.pilot import count_batches
from spectrail.workers.ingest.exclusions import note_excluded
from spectrail.workers.ingest.route import Router
from spectrail.workers.ingest.unit import UnitSink
from spectrail.workers.sample.gather import SamplePlan, gather_episodes
from spectrail.workers.sample.keep import PieceSample
from spectrail.workers.sample.targets import TargetSample
from spectrail.workers.task.family import Chosen, PilotOptions
from spectrail.workers.task.job import Job
from spectrail.workers.task.spans import Unit

log = logging.getLogger("spectrail")

SMALLEST_BLOCK = 250_000  # events; the batches of small files are joined up to this


def choose(
    groups: Sequence[pilot.RowGroup], layout: Layout, options: PilotOptions
) -> Chosen | None:
    wanted = pilot.wanted_events(groups, layout)
    drawn = pilot.draw_events(groups, layout, wanted, options.basis.threads)
    batches, census = [batch for _, batch in drawn], options.census
    is_whole = bool(census or options.bins) or pilot.is_whole(groups, drawn, wanted)
    owners = [
        owners_of(batch, span.file.name, layout, options.ids_per_file) for span, batch in drawn
    ]
    naming = Naming.NOTHING if options.name_rare else Naming.for_pilot(np.concatenate(owners))
    if not (census or options.bins):  # bins cover every number
        census = count_batches(zip(batches, owners, strict=True))
        # A pilot in which every symbol repeats has most likely met them all.
        rarest = min(counts[-1] for _, counts in census.observations.parts())
        is_unsure = naming is Naming.TWO_EPISODES and not census.observations.is_all_shared()
        if not is_whole and (rarest <= 2 or is_unsure or census.observations.forgotten):
            return None
    shaping = options.max_symbols, options.bins, options.action_timing
    may_rank = options.basis.method == "best"
    coder = EventCoder.from_pilot(batches, *shaping, census, may_rank, layout.settings)
    coder = _without_unnamed(coder, naming, census, batches, owners, options.bins)
    if not is_whole and not all(codes_spelt(t, coder.observations) for t in layout.settings.target):
        return None  # a rare target need not be in the pilot
    rule = EpisodeRule(layout, coder, options.ids_per_file, not options.basis.open_ends)
    grouper = Grouper()
    for span, batch in drawn:
        grouper.add(pieces_of(batch, coder.encode(batch), rule, span.file.name))
    pieces = grouper.finish()
    episodes = replace(episodes_of(pieces, rule), keys=id_numbers(pieces, rule))
    facts: dict[str, Any] = {"naming": naming.value}
    if rule.ended and not rule.ending:
        has_all = pilot.is_whole(groups, drawn, wanted)
        facts |= idle_facts(Pauses.of(pieces, episodes.offsets, layout, has_all), layout)
    ordered = tuple(each.is_binned for each in coder.attributes.values())
    timing = coder.timing if layout.reward else None
    sizes_of_fields = tuple(each.size if each else None for each in coder.fields.values())
    basis = Basis.chosen(
        episodes,
        codes_of(coder, not options.basis.open_ends),
        replace(options.basis, catalogue=coder.catalogue),
        Covariates(layout.time_kind == "time", ordered, timing, sizes_of_fields),
    )
    unknown = int(coder.unknown(episodes.symbols).sum())
    once = int((np.bincount(episodes.symbols % coder.stride) == 1).sum())
    sizes = len(episodes.symbols), wanted, unknown, once
    return Chosen(coder, basis, *sizes, complete=is_whole, facts=facts)


def _without_unnamed(
    coder: EventCoder,
    naming: Naming,
    census: Census | None,
    batches: Sequence[EventBatch],
    owners: Sequence[np.ndarray],
    bins: int | None,
) -> EventCoder:
    """The coder less the symbols that may not be named. They counted in choosing its kind."""
    seen, weights, every = [batch.observation for batch in batches], None, coder.observations
    if naming is Naming.NOTHING or (census and census.observations.is_all_shared()):
        return coder
    if census:
        parts, owners = census.observations.parts(), census.observations.owners()
        seen, weights = [each for each, _ in parts], np.concatenate([n for _, n in parts])
    named = Alphabet.from_pilot(seen, every.size, bins, weights, naming, np.concatenate(owners))
    if not named.size:
        raise InputError(
            "No observation occurs twice, in two episodes, so there is nothing to learn. Choose "
            "another column with --observation, or group numbers with --bins."
        )
    if named.unnamed:
        log.info(
            "Leaving %s symbols unnamed, since each is in only one episode or event, and may be "
            "personal. --name-rare names them.",
            f"{named.unnamed:,}",
        )
    # A catalogue counts them by their hashes, as new items, until a second episode has them.
    named.pooled = 0 if coder.takes_new else max(named.pooled, every.pooled)
    return replace(coder, observations=named)


def misfit(coder: dict[str, Any], layout: Layout) -> str | None:
    if (width := len(coder["observations"]["columns"])) != len(layout.observation):
        return f"is for symbols of {width} --observation columns, not {len(layout.observation)}"
    if (coder["actions"] is None) != (layout.action is None):
        return f"is for a log {'with' if coder['actions'] else 'without'} --action"
    if (names := [name for name, _ in coder.get("attributes", ())]) != list(layout.attributes):
        return f"is for a log with {f'the attributes {names}' if names else 'no --attribute'}"
    if (names := [name for name, _ in coder.get("fields", ())]) != list(layout.fields):
        return f"is for a log with {f'the fields {names}' if names else 'no --field'}"
    return None


def read(unit: Unit, job: Job, sink: UnitSink) -> dict[str, Any]:
    rule = EpisodeRule.of(job)
    codes = target_codes(job.layout.settings.target, job.coder.observations)
    targets = [TargetSample(code, job.coder, sink.sample_rate * unit.events) for code in codes]
    router = Router(rule, sink, PieceSample(sink.sample_rate, sink.filtered), targets)
    unknowns, waiting, weight = Unknowns(rule, sink.counts), [], 0
    counted = job.basis.find(FieldCounts)
    usage, dropped = Usage(job.coder, sink.counts, counted.schema.numbers if counted else {}), []

    def watch(source: int, batch: EventBatch, codes: np.ndarray) -> None:
        unknowns.note(source, batch, codes)
        usage.note(source, codes)
        if batch.excluded:
            dropped.append(batch.excluded)

    for pieces in read_pieces(unit.spans, sink.counts, rule, watch=watch):
        usage.note_columns(pieces)
        if counted:
            unknowns.note_fields(pieces, counted.schema)
        waiting.append(pieces)
        if (weight := weight + pieces.weight * job.layout.event_weight) >= SMALLEST_BLOCK:
            router.add(Pieces.concatenate(waiting))
            waiting, weight = [], 0
    if waiting:
        router.add(Pieces.concatenate(waiting))
    unknowns.finish(sink.writer)
    usage.finish(sink.writer)
    if job.layout.excluded:
        note_excluded(sink.writer, job.layout, dropped, [span.file.name for span in unit.spans])
    return router.finish()


def sample_size(layout: Layout) -> int:
    return effort.SAMPLE_EVENTS // layout.event_weight


def sample(plan: SamplePlan, job: Job) -> tuple[Episodes, np.ndarray]:
    return gather_episodes(plan, job, sample_size(job.layout))
