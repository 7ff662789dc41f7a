"""A catalogue's vocabulary at the solve: its basis's items, and those that have come since."""

from dataclasses import replace
from typing import Any

import numpy as np

from spectrail.data.symbols.alphabet import Alphabet
from spectrail.data.symbols.event_coder import MAX_ITEMS, EventCoder
from spectrail.data.symbols.naming import Naming
from spectrail.data.symbols.tally import ValueTally
from spectrail.data.values import arrays
from spectrail.data.values.canonical import canonical
from spectrail.solver.core.episodes import renumbered
from spectrail.workers.sample.gather import SamplePlan
from spectrail.workers.task.job import Job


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
    tally = ValueTally(MAX_ITEMS)
    for ref in plan.with_new_items:
        tally.add_stored(job.open(ref).read_all("new_"))
    values, codes = [], none
    if parts := tally.parts():
        weights = np.concatenate([counts for _, counts in parts])
        naming = Naming(job.open(job.basis_ref).meta["facts"]["naming"])
        counted = weights, naming, np.concatenate(tally.owners())
        values = Alphabet.from_pilot([each for each, _ in parts], MAX_ITEMS, None, *counted).values
    if values:
        columns = zip(*values, strict=True) if known.width > 1 else [values]
        spelt = ([None if v is None else canonical(v) for v in column] for column in columns)
        codes = coder.new_codes(list(map(arrays.from_texts, spelt)))
        # Of two names with one hash, the commoner takes the counts until the next basis.
        first = np.sort(np.unique(codes, return_index=True)[1])
        values, codes = [values[place] for place in first.tolist()], codes[first].astype(np.int64)
    symbols = renumbered(sample.symbols, known.size, codes)
    return (
        replace(coder, observations=known.resized(known.size, values), catalogue=False),
        codes,
        replace(sample, symbols=symbols, events=events),
    )
