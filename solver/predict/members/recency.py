"""The episode's own history as a predictor: what has followed the last few symbols so far."""

import numpy as np

from spectrail.solver.core.pasts import WINDOW

# For each predictor: the last symbols that must match, how fast older events fade, and whether
# events equal to the last one are left out.
MATCHED = np.array([0, 0, 0, 0, 1, 1, 2, 3, 5])
FADING = np.array([1.0, 0.5, 1.0, 0.75, 1.0, 0.9, 0.98, 0.98, 0.98])
ELSEWHERE = np.array([0, 0, 1, 1, 0, 0, 0, 0, 0], bool)
WEIGHTS = np.maximum(FADING ** np.arange(WINDOW)[:, None], 1e-12)  # (age, predictors)
PREDICTORS = len(MATCHED)
FACTS = 2 * PREDICTORS + 2


def own_weights(windows: np.ndarray, n_symbols: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The codes of (states, WINDOW) windows, newest first; each predictor's weight on each; facts.

    The facts are each predictor's total weight, then its weight on the newest symbol that it
    predicts, the length of the last run of one symbol, and how many symbols there are.
    """
    depth = max(int((windows >= 0).sum(axis=1).max()), 1)
    codes = windows[:, : -depth - 1 : -1].astype(np.int64)
    is_event = (codes >= 0) & (codes <= n_symbols)
    matched, goes_on = np.zeros(codes.shape, np.int64), is_event.copy()
    for back in range(1, min(MATCHED[-1], depth - 1) + 1):
        goes_on[:, -back] = False
        goes_on[:, :-back] &= (codes[:, back:] == codes[:, back - 1, None]) & (codes[:, back:] >= 0)
        matched += goes_on
    is_last = codes == codes[:, :1]
    counts = is_event[..., None] & (matched[..., None] >= MATCHED)
    counts &= ~(is_last[..., None] & ELSEWHERE)
    weights = counts * WEIGHTS[:depth]
    newest = np.take_along_axis(codes, counts.argmax(axis=1), axis=1)
    agreeing = (weights * (codes[..., None] == newest[:, None])).sum(axis=1)
    run = np.logical_and.accumulate(is_last & is_event, axis=1).sum(axis=1)
    ordered = np.sort(np.where(is_event, codes, -1), axis=1)
    variety = (ordered[:, 1:] != ordered[:, :-1]).sum(axis=1) + (ordered[:, 0] >= 0)
    return codes, weights, np.column_stack([weights.sum(axis=1), agreeing, run, variety])
