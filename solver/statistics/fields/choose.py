"""The statistics of a log's fields, fitted to its pilot."""

from collections.abc import Sequence

import numpy as np

from spectrail.solver.core.codes import Codes
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.statistics.fields.counts import FieldCounts
from spectrail.solver.statistics.fields.moments import FieldMoments
from spectrail.solver.statistics.fields.schema import (
    Category,
    Number,
    Schema,
    field_column,
    shifted,
)
from spectrail.solver.statistics.fields.survey import survey_number
from spectrail.solver.statistics.fields.window import choose_moments
from spectrail.solver.statistics.gaps import Ranks

RANKED_SYMBOLS = 250  # so that a rank is one byte


def choose_field_statistics(
    pilot: Episodes, codes: Codes, sizes: Sequence[int | None], events: int
) -> list[FieldCounts | FieldMoments]:
    """`sizes` has the known values of each category, and None for each number."""
    fields: list[Number | Category] = []
    for place, size in enumerate(sizes):
        values = pilot.events[field_column(place)]
        if size is None:
            fields.append(survey_number(values, shifted(values, pilot.offsets, np.nan)))
        else:
            fields.append(Category(size))
    schema = Schema(tuple(fields), Ranks.chosen(pilot, codes).codes[:RANKED_SYMBOLS])
    chosen: list[FieldCounts | FieldMoments] = [FieldCounts.chosen(pilot, schema)]
    return [*chosen, choose_moments(pilot, schema, events)] if schema.numbers else chosen
