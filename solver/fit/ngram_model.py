"""Kneser-Ney models for the blend and as a baseline, and how their loss falls with more data."""

from typing import Any

import numpy as np

from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.holdout import first_events, mean_loss
from spectrail.solver.core.pasts import Pasts
from spectrail.solver.core.statistic import Condensed
from spectrail.solver.predict.members.member import scored_positions
from spectrail.solver.predict.members.ngrams import NgramModel
from spectrail.solver.predict.old.counts_scan import scan_ngrams
from spectrail.solver.statistics.ngrams import NgramCounts
from spectrail.solver.statistics.sparse import Accumulator, added

BASELINE_ORDER = 5
BASELINE_NGRAMS = 400_000
CURVE_SHARES = (1 / 64, 1 / 16, 1 / 4)  # of the sample
FEWEST_FOR_CURVE = 500  # events


def kneser_ney(
    counts: NgramCounts,
    whole_log: Condensed | None,
    train: Episodes,
    held_out: Episodes,
    tuning: Episodes,
    events: int,
) -> tuple[NgramModel, NgramModel, dict[str, Any]]:
    """The trial and the final model, of the whole log if it was counted and else of the sample.

    The figures hold [events, loss] for models of ever more of the `events` that are not held out.
    """

    def model(shards: list) -> NgramModel:
        return NgramModel.of(shards, counts.n_symbols, counts.open_ends)

    def small(counted: Any) -> NgramModel:
        return model(
            [
                counts.estimate(
                    counted, len(counted) * counts.order if whole_log else BASELINE_NGRAMS
                )
            ]
        )

    sized = []
    for share in (*CURVE_SHARES, *[1] * (events > 4 * train.scored and bool(whole_log))):
        if (part := first_events(train, int(share * train.scored))).scored >= FEWEST_FOR_CURVE:
            loss = loss_of(small(Accumulator(counts.count(part)).take()), tuning)
            sized.append([len(part.symbols), loss])
    if whole_log:
        trial, final = model(whole_log.trial), model(whole_log.final)
    else:
        fitted, rest = (Accumulator(counts.count(part)).take() for part in (train, held_out))
        trial, final, events = small(fitted), small(added(fitted, rest)), len(train.symbols)
    if not tuning.scored:
        return trial, final, {}
    return trial, final, {"curve": [*sized, [events, loss_of(trial, tuning)]]}


def loss_of(model: NgramModel, episodes: Episodes) -> float:
    known = len(model.after) - 2
    pasts = Pasts.of(episodes.pooled(known), known).take(scored_positions(episodes))
    outcomes = pasts.outcomes.astype(np.int64)
    return mean_loss(scan_ngrams(model, pasts, outcomes, outcomes + 1)[0][:, -1])
