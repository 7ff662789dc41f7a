"""How much work a solve may do. Every budget is a count, so a model never depends on the clock."""

from dataclasses import dataclass

SAMPLE_EVENTS = 6_000_000
MAX_RANK = 256


@dataclass(frozen=True)
class Effort:
    tuning_events: int  # held-out events that every choice is made on
    markov_nodes: int  # n-grams kept
    smoothing_steps: int  # optimiser iterations for the n-gram's discounts
    ranks: tuple[int, ...]  # tried for the CPSR, in this order
    states: tuple[int, ...]  # tried for the refined model, in this order
    em_events: int  # events that EM may visit for one model of 64 states


EFFORTS = {
    "quick": Effort(20_000, 100_000, 8, (2, 6, 16, 32), (8, 32), 1_000_000),
    "standard": Effort(
        80_000, 300_000, 30, (1, 2, 4, 8, 12, 16, 24, 32, 48, 64), (8, 16, 32, 64, 96), 8_000_000
    ),
    "thorough": Effort(
        200_000,
        1_000_000,
        60,
        (1, 2, 3, 4, 6, 8, 12, 16, 20, 24, 32, 40, 48, 64, 96),
        (8, 16, 32, 64, 96, 128, 192),
        40_000_000,
    ),
}
