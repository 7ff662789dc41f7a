"""The total's sparse counts, as *layers* whose sum they are.

A night adds a small layer and leaves the large ones alone, as in a log-structured merge tree. A
layer is merged with all the newer ones once they outweigh it. So there are only a few layers, and
each count is rewritten only a few times.
"""

from collections.abc import Sequence

from spectrail.runner.runner import Runner
from spectrail.storage.groups import Ref
from spectrail.storage.layout import fresh_path
from spectrail.storage.upgrade.models import released_edges
from spectrail.workers.sums import shards
from spectrail.workers.sums.total import Term
from spectrail.workers.task.job import Job

SMALL_LAYER_BYTES = 1 << 20  # rewriting so little costs less than keeping it apart
# One merge reads a little of each of its tables for every shard. These limits keep it to about 250
# tables, each read by 12,000 rows. More terms are merged in rounds.
MOST_MERGED_TERMS = 128
MOST_MERGED_BYTES = 1_500 << 20  # the second of those limits, for terms that have many tables each


def add_layer(
    layers: Sequence[Ref], terms: Sequence[Term], is_whole: bool, job: Job, runner: Runner
) -> tuple[list[Ref], list[Ref]]:
    """The layers with the terms added, and the scratch groups written on the way.

    With `is_whole` they become one, which holds nothing of what was subtracted.
    """
    kept = 0 if is_whole else _left_alone([layer.size for layer in layers])
    scratch: list[Ref] = []
    while len(groups := _in_groups(terms, by_size=not scratch)) > 1:
        merged = [
            layer
            for first in range(0, len(groups), runner.threads)  # so the plans stay small
            for layer in _merge(groups[first : first + runner.threads], "scratch", job, runner)
        ]
        scratch += merged
        terms = [(layer, 1) for layer in merged]
    terms = [*((layer, 1) for layer in layers[kept:]), *terms]
    return [*layers[:kept], *_merge([terms], "counts", job, runner, is_total=not kept)], scratch


def digests_of(layers: Sequence[Ref], job: Job, runner: Runner) -> list[bytes]:
    """What the sparse counts add to the digest."""
    if edges := released_edges(job.open(job.basis_ref).meta["basis"]):
        plans = runner.call(shards.plan_between, layers, job, edges)
        return runner.map(shards.hash_shard, plans, job, label="Hashing counts")
    return shards.fingerprints_of(layers, job)


def _left_alone(sizes: Sequence[int]) -> int:
    """How many of the layers, from the oldest, are each larger than all the newer ones together."""
    for number, size in enumerate(sizes):
        if size <= max(sum(sizes[number + 1 :]), SMALL_LAYER_BYTES):
            return number
    return len(sizes)


def _in_groups(terms: Sequence[Term], by_size: bool) -> list[list[Term]]:
    """A partial sum has tables in proportion to its size, where a layer counts as one."""
    groups: list[list[Term]] = [[]]
    size = 0
    for term in terms:
        size += term[0].size * by_size
        if groups[-1] and (len(groups[-1]) == MOST_MERGED_TERMS or size > MOST_MERGED_BYTES):
            groups.append([])
            size = term[0].size * by_size
        groups[-1].append(term)
    return groups


def _merge(
    groups: Sequence[Sequence[Term]], kind: str, job: Job, runner: Runner, is_total: bool = False
) -> list[Ref]:
    """A layer for each group of terms."""
    plans = runner.map(shards.plan_sum, groups, job, -(-runner.threads // len(groups)))
    paths = [fresh_path(job.generation, kind) for _ in groups]
    tasks = [(plan, path) for own, path in zip(plans, paths, strict=True) for plan in own]
    summed = iter(runner.map(shards.sum_shard, tasks, job, is_total, label="Summing counts"))
    layers = [([next(summed) for _ in own], path) for own, path in zip(plans, paths, strict=True)]
    return runner.map(shards.finish_layer, layers, job)
