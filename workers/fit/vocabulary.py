"""A catalogue's vocabulary at the solve: its basis's items, and those that have come since."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from spectrail.data.symbols.alphabet import Alphabet
from spectrail.data.symbols.event_coder import MAX_ITEMS, EventCoder
from spectrail.data.symbols.naming import Naming, hash_symbols
from spectrail.data.symbols.tally import ValueTally
from spectrail.data.values import arrays
from spectrail.data.values.canonical import canonical
from spectrail.solver.core.episodes import renumbered
from spectrail.storage.groups import Ref
from spectrail.workers.sample.gather import SamplePlan
from spectrail.workers.task.job import Job

# An item takes the counts under its code only if it has this share of them. Any other is named,
# and starts as one that has never come, since its pairs would be another item's.
OWN_SHARE = 0.9
NO_CODE = -2  # which nothing is counted under
FEWEST_CONFUSED = 5  # events of each of two such items; fewer are not worth reading the log again


def vocabulary_for(
    sample: Any, plan: SamplePlan, job: Job, method: str
) -> tuple[Any, np.ndarray, Any]:
    """The model's coder, the counts' codes for its new items, and the sample in its codes."""
    coder, none = job.coder, np.zeros(0, np.int64)
    if not (isinstance(coder, EventCoder) and coder.catalogue):
        return coder, none, sample
    known = coder.observations
    events = {name: column for name, column in sample.events.items() if name != "draw"}
    if method != "best":  # the others have only the dense sketch
        size = job.basis.statistics[0].n_symbols  # of the dense sums
        coder = replace(coder, observations=known.resized(size), catalogue=False)
        return coder, none, replace(sample.pooled(size), events=events)
    tally, values, codes = _new_items(plan.with_new_items, job), [], none
    if parts := tally.parts():
        weights = np.concatenate([counts for _, counts in parts])
        counted = weights, _naming(job), np.concatenate(tally.owners())
        values = Alphabet.from_pilot([each for each, _ in parts], MAX_ITEMS, None, *counted).values
    if values:
        columns = zip(*values, strict=True) if known.width > 1 else [values]
        spelt = ([None if v is None else canonical(v) for v in column] for column in columns)
        hashes = hash_symbols(list(map(arrays.from_texts, spelt)))
        items = _Hashed.of(tally, job)
        is_own = items.events >= OWN_SHARE * items.events_of_code
        codes = np.where(np.isin(hashes, items.hashes[is_own]), coder.code_of_hash(hashes), NO_CODE)
        codes = codes.astype(np.int64)
    symbols = renumbered(sample.symbols, known.size, codes)
    return (
        replace(coder, observations=known.resized(known.size, values), catalogue=False),
        codes,
        replace(sample, symbols=symbols, events=events),
    )


def count_confused_items(units: Sequence[Ref], job: Job) -> int:
    """The new items that share their code with another, so that only a new basis can count them."""
    if not (tally := _new_items(units, job)).parts():
        return 0
    items = _Hashed.of(tally, job)
    least = np.minimum(items.events, items.events_of_code - items.events)
    return int(np.count_nonzero(items.may_be_named & (least >= FEWEST_CONFUSED)))


class _Hashed(NamedTuple):
    """The distinct new items. A code keeps 30 bits of a hash, so two of 40,000 may share one."""

    hashes: np.ndarray  # of 64 bits, which tell all apart
    events: np.ndarray
    events_of_code: np.ndarray  # of all the items that have this one's code
    may_be_named: np.ndarray

    @classmethod
    def of(cls, tally: ValueTally, job: Job) -> "_Hashed":
        every = np.concatenate([hash_symbols(values) for values, _ in tally.parts()])
        hashes, item = np.unique(every, return_inverse=True)  # one may be logged in two types
        events = np.bincount(item, np.concatenate([counts for _, counts in tally.parts()]))
        code = np.unique(job.coder.code_of_hash(hashes), return_inverse=True)[1]
        may_be_named = _naming(job).allows(item, events, np.concatenate(tally.owners()))
        return cls(hashes, events, np.bincount(code, events)[code], may_be_named)


def _new_items(units: Sequence[Ref], job: Job) -> ValueTally:
    tally = ValueTally(MAX_ITEMS)
    for ref in units:
        tally.add_stored(job.open(ref).read_all("new_"))
    return tally


def _naming(job: Job) -> Naming:
    return Naming(job.open(job.basis_ref).meta["facts"]["naming"])
