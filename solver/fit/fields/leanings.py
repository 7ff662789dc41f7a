"""Fitting the `Leanings` of the numbers that have spikes, by iterative proportional fitting."""

import numpy as np

from spectrail.solver.predict.fields.model import FieldModel
from spectrail.solver.predict.fields.numbers import Leanings
from spectrail.solver.statistics.fields.schema import Schema

BANDS = 12  # of equal shares: fine enough to tell dawn from night in hourly readings
_ROUNDS = 20  # the factors have all but settled by then
_UNSEEN = 0.5  # events of each code in each band, so that none becomes impossible


def no_leanings(schema: Schema) -> Leanings:
    codes = max((each.n_codes for each in schema.numbers.values()), default=0)
    count = len(schema.numbers)
    return Leanings(np.zeros((count, BANDS - 1)), np.ones((count, BANDS, codes)))


def fit_leanings(model: FieldModel, before: np.ndarray, codes: np.ndarray) -> Leanings:
    """To events with these memories and codes. Each must pay Schwarz's price for its factors."""
    found, rows = no_leanings(model.schema), np.arange(len(codes))
    contexts, expected = model.contexts(codes, before), model.expected_levels(before)
    for number, (place, field) in enumerate(model.schema.numbers.items()):
        if not field.spikes:
            continue
        cuts = np.quantile(expected[:, number], np.arange(1, BANDS) / BANDS)
        in_band = np.eye(BANDS)[bands := cuts.searchsorted(expected[:, number])]
        came, plain = codes[:, 1 + place], model.code_chances(place, contexts, None)
        observed = in_band.T @ np.eye(field.n_codes)[came]
        chances, factors = plain, np.ones_like(observed)
        for _ in range(_ROUNDS):
            factors *= (observed + _UNSEEN) / (in_band.T @ chances + _UNSEEN * factors)
            chances = plain * factors[bands]
            chances /= chances.sum(axis=1, keepdims=True)
        gain = np.log(chances[rows, came] / plain[rows, came]).sum()
        if gain > (BANDS - 1) * len(field.spikes) * np.log(len(rows) + 1) / 2:
            found.cuts[number], found.factors[number, :, : field.n_codes] = cuts, factors
    return found
