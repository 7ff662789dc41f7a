"""Bringing the units' samples together for the solver, and keeping the result for later solves.

With few units the solver opens them all. With more, a tree of tasks first merges their samples
into one, which the store keeps until a unit is removed. Later solves open that and the newer units.
"""

from collections.abc import Sequence
from dataclasses import replace

from spectrail.runner.runner import Runner, in_batches
from spectrail.state.catalog import Catalog
from spectrail.state.manifest import KeptSample, Manifest, Overtaken, Store
from spectrail.storage.groups import faults_of
from spectrail.storage.layout import generation_of
from spectrail.workers.sample.gather import Gathered, SamplePlan
from spectrail.workers.sample.merge import merge_samples
from spectrail.workers.task.job import Job

MOST_OPENED = 32  # groups, by one task: on a bucket that takes about a second
FEWEST_MERGED = 8  # by one task, since each level of the tree writes the whole sample again


def plan_sample(
    store: Store,
    manifest: Manifest,
    catalog: Catalog,
    fresh: frozenset[str],
    job: Job,
    runner: Runner,
) -> SamplePlan:
    plan = SamplePlan.of(catalog.units, fresh)
    below = plan.below_for(job.family.ingest.sample_size(job.layout))
    sources = [Gathered(unit.ref, unit.sample_below) for unit in catalog.units]
    kept = manifest.sample
    is_usable = kept and kept.below >= below and kept.is_within(plan.refs)
    if kept and is_usable and not faults_of(store.objects, kept.ref):
        newer = [each for each in sources if generation_of(each.ref.path) >= kept.generation]
        sources = [Gathered(kept.ref, kept.below), *newer]
    if len(sources) > MOST_OPENED:
        sources = [merged := _merged(sources, below, job, runner)]
        _keep(store, KeptSample(*merged, manifest.generation, len(catalog.units)))
    return replace(plan, gathered=sources)


def _merged(sources: Sequence[Gathered], below: int, job: Job, runner: Runner) -> Gathered:
    scratch: list[Gathered] = []
    while len(sources) > MOST_OPENED:
        batches = in_batches(sources, runner.threads, FEWEST_MERGED, MOST_OPENED)
        sources = runner.map(merge_samples, batches, job, below, label="Gathering the sample")
        scratch += sources
    merged = runner.call(merge_samples, sources, job, below)
    job.delete(each.ref for each in scratch)
    return merged


def _keep(store: Store, sample: KeptSample) -> None:
    def with_sample(manifest: Manifest) -> Manifest:
        if manifest.generation != sample.generation:
            raise Overtaken
        return replace(manifest, sample=sample)

    store.amend(with_sample)
