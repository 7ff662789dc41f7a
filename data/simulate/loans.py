"""Loan applications with known times, in which the customer matters.

A wait is log-normal, given the steps on both sides, or exactly zero. An offer that took over
PATIENCE is more often cancelled. `segment` and `amount` sway the decisions, and a business waits
half as long for its review. `channel` has no effect.
"""

import numpy as np

STEPS = ("submit", "check", "ask", "review", "offer", "accept", "cancel", "decline", "pay")
SEGMENTS, CHANNELS = ("private", "business"), ("web", "branch", "phone")
MINUTE, HOUR, DAY = 60.0, 3_600.0, 86_400.0  # in seconds
PATIENCE = 2 * DAY  # a little over the median wait for an offer, so that both cases are common
# From a step to the next: its usual chance, and the median and the spread of the wait.
MOVES = {
    "submit": {"check": (1.0, 0.0, 0.0)},
    "check": {
        "ask": (0.3, 5 * MINUTE, 0.5),
        "review": (0.6, 8 * HOUR, 0.8),
        "decline": (0.1, 0.2, 0.4),
    },
    "ask": {"check": (0.85, 1.5 * DAY, 0.7), "cancel": (0.15, 30 * DAY, 0.05)},
    "review": {"offer": (0.7, 1.5 * DAY, 0.7), "decline": (0.3, 3 * HOUR, 0.6)},
    "offer": {"accept": (0.8, 1 * DAY, 0.9), "cancel": (0.2, 5 * DAY, 0.5)},
    "accept": {"pay": (1.0, 2 * HOUR, 0.3)},
}
_TABLE = np.array([[MOVES.get(a, {}).get(b, (0, 0, 0)) for b in STEPS] for a in STEPS], float)
_RECORD = [
    ("observation", "i4"),
    ("time", "m8[ms]"),
    ("segment", "U8"),
    ("amount", "i4"),
    ("channel", "U6"),
]


def next_step(
    step: np.ndarray, wait: np.ndarray, is_business: np.ndarray, amount: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(cases, STEPS) chances, medians and spreads, after a step that took `wait` seconds."""
    chances, medians, spreads = _TABLE[step].transpose(2, 0, 1)
    chances[:, STEPS.index("decline")] *= amount / 10_000 * np.where(is_business, 0.3, 1.5)
    chances[:, STEPS.index("cancel")] *= np.where(
        (step == STEPS.index("offer")) & (wait > PATIENCE), 6, 1
    )
    medians[:, STEPS.index("review")] *= np.where(is_business, 0.5, 1)
    return chances / np.maximum(chances.sum(axis=1, keepdims=True), 1e-300), medians, spreads


def sample(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Records whose times count from midnight on the day of the application."""
    is_business, channel = rng.random(count) < 0.3, rng.integers(len(CHANNELS), size=count)
    amount = (10 * np.exp(rng.normal(np.log(1_000), 0.7, count))).round(-1)
    case, step = np.arange(count), np.zeros(count, int)
    wait, time, drawn = np.zeros(count), rng.random(count) * DAY, []
    while len(case):
        drawn.append((case, step, time))
        chances, medians, spreads = next_step(step, wait, is_business[case], amount[case])
        rows = np.flatnonzero(chances.any(axis=1))
        step = (chances[rows].cumsum(axis=1) < rng.random((len(rows), 1)) * 0.999999).sum(axis=1)
        wait = medians[rows, step] * np.exp(spreads[rows, step] * rng.normal(size=len(rows)))
        case, time = case[rows], time[rows] + wait
    case, step, time = map(np.concatenate, zip(*drawn, strict=True))
    records = np.empty(len(case), _RECORD)
    records["observation"], records["time"] = step, (1000 * time).astype(np.int64)
    records["segment"] = np.take(SEGMENTS, is_business[case].astype(int))
    records["amount"], records["channel"] = amount[case], np.take(CHANNELS, channel[case])
    return records[np.argsort(case, kind="stable")], np.append(0, np.bincount(case).cumsum())


def dated(records: np.ndarray, day: np.datetime64) -> np.ndarray:
    """The records of cases that began on this day."""
    stamped = records.view([(n, "M8[ms]" if n == "time" else kind) for n, kind in _RECORD]).copy()
    stamped["time"] = day + records["time"]
    return stamped
