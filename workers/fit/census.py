"""Counting the symbols of the whole log, for a vocabulary that a pilot would get wrong."""

from collections.abc import Iterable, Sequence

import numpy as np

from spectrail.data.read.batches import EventBatch, read_events
from spectrail.data.symbols.event_coder import MAX_ACTIONS, MAX_ITEMS, Census
from spectrail.data.symbols.tally import ValueTally
from spectrail.data.values.layout import Layout
from spectrail.storage.groups import Ref
from spectrail.workers.episodes.read import owners_of
from spectrail.workers.task.job import Place
from spectrail.workers.task.spans import Unit


def count_batches(batches: Iterable[tuple[EventBatch, np.ndarray]]) -> Census:
    """Each batch comes with the owners of its events."""
    census = _empty()
    for batch, owners in batches:
        census.observations.add(batch.observation, owners=owners)
        if batch.action is not None:
            census.actions.add((batch.action,))
    return census


def count_unit(unit: Unit, place: Place, layout: Layout, ids_per_file: bool) -> Ref:
    census = count_batches(
        (batch, owners_of(batch, span.file.name, layout, ids_per_file))
        for span in unit.spans
        for batch in read_events(span.file, layout, span.groups, span.days)
    )
    arrays = census.observations.to_arrays("observations") | census.actions.to_arrays("actions")
    return place.writer("scratch").finish({}, arrays)


def join_counts(refs: Sequence[Ref], place: Place) -> Census:
    census = _empty()
    for group in map(place.open, refs):
        census.observations.add_stored(group.read_all("observations_"))
        census.actions.add_stored(group.read_all("actions_"))
    return census


def _empty() -> Census:
    """With room to spare, so that only symbols too rare to be kept are miscounted."""
    return Census(ValueTally(2 * MAX_ITEMS), ValueTally(100 * MAX_ACTIONS))
