"""The baseline: an interpolated n-gram with Chen and Goodman's modified Kneser-Ney smoothing."""

import numpy as np

ORDERS = 12


def best_kneser_ney(train, test):
    """Bits per event, ends included, at the order that suits `test` best; and that order.

    Each log is (symbols, offsets), with symbols numbered from zero.
    """
    end = int(max(train[0].max(), test[0].max())) + 1
    width = end + 2
    text = np.concatenate([np.insert(s, offsets[1:], end) for s, offsets in (train, test)])
    sizes = np.concatenate([np.diff(offsets) + 1 for _, offsets in (train, test)])
    step = np.arange(len(text)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    fitted = len(train[0]) + len(train[1]) - 1

    context, shorter = np.zeros(len(text), np.int64), None
    chances, losses = np.full(len(text) - fitted, 1 / (end + 1)), []
    for order in range(1, ORDERS + 1):
        keys, first, gram = np.unique(
            context * width + text, return_index=True, return_inverse=True
        )
        level = (keys // width, gram[fitted:], context[fitted:])
        if shorter is not None:  # below the top order, count the distinct symbols that came before
            shorter_level, shorter_gram = shorter
            kinds = np.bincount(
                shorter_gram[first[first < fitted]], minlength=len(shorter_level[0])
            )
            chances = _interpolated(chances, kinds, *shorter_level)
        counts = np.bincount(gram[:fitted], minlength=len(keys))
        losses.append(-np.log2(_interpolated(chances, counts, *level)).mean())
        if order > np.argmin(losses) + 2:
            break
        shorter = level, gram
        earlier = np.where(step >= order, np.roll(text, order), end + 1)
        context = np.unique(context * width + earlier, return_inverse=True)[1]
    return min(losses), int(np.argmin(losses)) + 1


def _interpolated(lower, counts, context_of_gram, grams, contexts):
    n = np.maximum(np.bincount(np.minimum(counts, 5), minlength=6), 1)
    y = n[1] / (n[1] + 2 * n[2])
    discounts = [0] + [np.clip(k - (k + 1) * y * n[k + 1] / n[k], 0.05, k) for k in (1, 2, 3)]
    taken = np.array(discounts)[np.minimum(counts, 3)]
    totals = np.bincount(context_of_gram, counts)[contexts]
    freed = np.bincount(context_of_gram, taken)[contexts]
    seen = ((counts - taken)[grams] + freed * lower) / np.maximum(totals, 1)
    return np.where(totals > 0, seen, lower)
