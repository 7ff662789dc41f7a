"""What tasks count while they apply a model to a log."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from spectrail.workers.scores.backtest import Backtest
from spectrail.workers.task.receipts import SpanCounts


@dataclass
class Totals:
    events: int = 0  # for a tree, rows
    episodes: int = 0
    ends: int = 0  # that were seen, and scored
    unknown: int = 0  # events or cells whose value the model has no code for
    nulls: int = 0  # rows dropped
    text_ids: int = 0  # batches whose ids are text
    flagged: int = 0
    surprisal: float = 0.0  # nats
    baseline: float = 0.0  # nats, under the simple model
    kneser_ney: float = 0.0
    gaps: int = 0  # events that have one, and the log density of their symbols and gaps
    timed: float = 0.0
    fields: np.ndarray | None = None  # the nats of each
    first: int = 0  # ranked events whose symbol came first
    # Of ranked events: their number, those whose symbol was listed, and the sum of 1 / rank.
    ranks: np.ndarray = field(default_factory=lambda: np.zeros(3))
    baseline_ranks: np.ndarray = field(default_factory=lambda: np.zeros(3))
    new_ranks: np.ndarray = field(default_factory=lambda: np.zeros(3))
    reach: float = 0.0  # the sum of that column
    backtest: Backtest | None = None
    counts: list[SpanCounts] = field(default_factory=list)  # of the rows that were read

    @classmethod
    def sum(cls, parts: Iterable["Totals"]) -> "Totals":
        total = cls()
        for part in parts:
            for name, value in vars(part).items():
                if value is not None:
                    so_far = getattr(total, name)
                    setattr(total, name, value if so_far is None else so_far + value)
        return total
