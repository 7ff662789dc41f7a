"""Signs that a row's action was taken after its observation, and not before it."""

import numpy as np
import pyarrow.compute as pc

from spectrail.data.checks.preview import Preview, paired
from spectrail.data.values import arrays
from spectrail.data.values.findings import Finding, Remedy

_AFTER = Remedy("If each action answers its row's observation", {"action_timing": "after"})
_BEFORE = Remedy("If it led to it", {"action_timing": "before"}, rereads=False)
_DEVIATIONS = 6  # of the G statistic above its mean, for an effect to be beyond doubt


def check_timing(preview: Preview) -> Finding | None:
    """For a log that is read as if each action came before the observation in its row."""
    layout = preview.layout
    pairs = preview.is_ordered if layout.order else preview.is_pair
    if layout.action is None or pairs.sum() < 3:
        return None
    actions = preview[layout.action].codes
    if (actions[preview.starts] < 0).mean() > 0.5:
        return None  # nothing was done before the first observation, as is right
    return _next_observation(preview, pairs) or _late_effect(preview, pairs, actions + 1)


def _next_observation(preview: Preview, pairs: np.ndarray) -> Finding | None:
    observed = preview[preview.layout.observation[0]]
    changes = pairs & (np.diff(observed.codes) != 0)
    if changes.sum() < 3:
        return None
    texts = arrays.as_text(observed.values)
    for column in (each for each in preview.others if each.distinct <= 2 * observed.distinct + 2):
        is_next = arrays.is_true(pc.equal(arrays.as_text(column.values)[:-1], texts[1:]))
        if min(is_next[pairs].mean(), is_next[changes].mean()) >= 0.98:
            event = int((is_next & changes).argmax())
            return Finding(
                "action-timing",
                f"Column {column.name!r} holds the next row's observation, as "
                f"{column.shown(event)!r} in {preview.episode(event)} does, so a row's action "
                "comes after its observation.",
                (_AFTER, _BEFORE),
                is_settled=True,
            )
    return None


def _late_effect(preview: Preview, pairs: np.ndarray, actions: np.ndarray) -> Finding | None:
    """Whether an action bears on the next observation, and yet not on the one in its own row."""
    before, after = preview.symbols[:-1][pairs], preview.symbols[1:][pairs]
    earlier, own = actions[:-1][pairs], actions[1:][pairs]
    if _dependence(earlier, after, paired(before, own)) < _DEVIATIONS:
        return None
    if _dependence(own, after, paired(before, earlier)) >= _DEVIATIONS / 2:
        return None
    return Finding(
        "action-timing",
        f"The actions in column {preview.layout.action!r} bear on the next row's observation, and "
        "not on that of their own row, as in rows of (state, action, reward).",
        (_AFTER, _BEFORE),
    )


def _dependence(x: np.ndarray, y: np.ndarray, given: np.ndarray) -> float:
    """How far G = 2 n I(x; y | given) lies above that of x shuffled within `given`, in deviations.

    Without dependence G is about chi-squared, whose variance is twice its mean.
    """

    def statistic(x: np.ndarray) -> float:
        terms = ((1, (x, y)), (1, ()), (-1, (x,)), (-1, (y,)))
        tables = ((sign, np.bincount(paired(given, *codes))) for sign, codes in terms)
        return 2 * sum(sign * float((n * np.log(n)).sum()) for sign, n in tables)

    shuffled = np.empty_like(x)
    random = np.random.default_rng(0).random(len(x))
    shuffled[np.argsort(given, kind="stable")] = x[np.lexsort([random, given])]
    by_chance = statistic(shuffled)
    return (statistic(x) - by_chance) / np.sqrt(4 * max(by_chance, 1))  # of the two together
