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
FEWEST_TO_HIDE = 50  # ids. Among fewer, such as a few machines, a value of one alone is ordinary


def choose_field_statistics(
    pilot: Episodes, codes: Codes, sizes: Sequence[int | None], events: int
) -> list[FieldCounts | FieldMoments]:
    """`sizes` has the known values of each category, and None for each number.

    The pilot's episodes have the same key if they have the same id.
    """
    are_many = len(np.unique(pilot.keys)) >= FEWEST_TO_HIDE
    owners = np.repeat(pilot.keys, pilot.lengths) if are_many else None
    fields: list[Number | Category] = []
    for place, size in enumerate(sizes):
        values = pilot.events[field_column(place)]
        if size is None:
            fields.append(survey_number(values, shifted(values, pilot.offsets, np.nan), owners))
        else:
            fields.append(Category(size))
    schema = Schema(tuple(fields), Ranks.chosen(pilot, codes).codes[:RANKED_SYMBOLS])
    chosen: list[FieldCounts | FieldMoments] = [FieldCounts.chosen(pilot, schema)]
    return [*chosen, choose_moments(pilot, schema, events)] if schema.numbers else chosen
