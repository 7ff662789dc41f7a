"""Kneser-Ney models for the blend and as a baseline, and how their loss falls with more data."""

from typing import Any

from spectrail.solver.core.codes import Codes
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.holdout import first_events, mean_loss
from spectrail.solver.core.statistic import Condensed
from spectrail.solver.fit.problem import Problem
from spectrail.solver.predict.members.ngrams import NgramModel
from spectrail.solver.statistics.ngrams import NgramCounts
from spectrail.solver.statistics.sparse import Accumulator, added

BASELINE_ORDER = 5  # the usual order of a Kneser-Ney baseline
BASELINE_NGRAMS = 400_000  # about 5 MB of the model
CURVE_SHARES = (1 / 64, 1 / 16, 1 / 4)  # of the sample
FEWEST_FOR_CURVE = 500  # events; the loss of a smaller model is mostly noise


def blend_counts(problem: Problem) -> tuple[NgramCounts, Condensed | None, Episodes, Episodes, int]:
    """The first arguments of `kneser_ney`, for a blend."""
    codes, (train, held_out) = problem.codes, problem.holdout.parts
    counts = problem.basis.find(NgramCounts)
    counts = counts or NgramCounts.unsharded(codes.n_symbols, not codes.has_end, BASELINE_ORDER)
    events = int(problem.sums.sketch["table"][:, 0].sum()) - held_out.scored
    return counts, problem.sums.condensed.get(counts.name), train, held_out, events


def kneser_ney(
    counts: NgramCounts,
    whole_log: Condensed | None,
    train: Episodes,
    held_out: Episodes,
    events: int,
    tuning: Episodes,
    has_curve: bool = True,
) -> tuple[NgramModel, NgramModel, dict[str, Any]]:
    """The trial and the final model, of the whole log if it was counted and else of the sample.

    The figures hold [events, loss] for models of ever more of the `events` that are not held out.
    Without `has_curve` they hold only the last.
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
    shares = (*CURVE_SHARES, *[1] * (events > 4 * train.scored and bool(whole_log)))
    for share in shares if has_curve else ():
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
    return mean_loss(model.chances_of(episodes, Codes(len(model.after) - 2))[episodes.is_scored])
