"""Episodes with fields, and their model, without a store."""

from dataclasses import replace

import numpy as np

from spectrail.solver.core.codes import Codes
from spectrail.solver.core.episodes import Episodes, offsets_of
from spectrail.solver.core.holdout import Holdout
from spectrail.solver.fit.fields.fit import fit_fields
from spectrail.solver.statistics.fields.choose import choose_field_statistics


def episodes_with(columns, lengths, symbols=None):
    """A column of floats is a number, and one of uint8 a category."""
    symbols = np.zeros(len(columns[0])) if symbols is None else symbols
    plain = Episodes.whole(symbols, offsets_of(np.asarray(lengths)), ended=False)
    return replace(plain, events={f"field{n}": each for n, each in enumerate(columns)})


def statistics_of(episodes):
    columns = episodes.events.values()
    sizes = [None if c.dtype == float else int(c[c < 255].max()) + 1 for c in columns]
    codes = Codes(int(episodes.symbols.max()) + 1)
    return choose_field_statistics(episodes, codes, sizes, len(episodes.symbols))


def model_of(episodes):
    statistics, sketch = statistics_of(episodes), {}
    for each in statistics:
        sketch |= each.empty_sketch()
        each.add(sketch, episodes)
    return fit_fields(*[*statistics, None][:2], sketch, Holdout.of(episodes), episodes)[1]


def autoregression(count, length, weight, random):
    """Independent episodes, end to end, whose innovations have a deviation of 1."""
    values = random.normal(size=(count, length))
    values[:, 0] /= np.sqrt(1 - weight**2)
    for step in range(1, length):
        values[:, step] += weight * values[:, step - 1]
    return values.ravel()
