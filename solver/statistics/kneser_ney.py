"""Modified Kneser-Ney from sorted n-gram counts, pruned to a size.

The source is Chen and Goodman, "An Empirical Study of Smoothing Techniques for Language Modeling"
(1998). For a context h, with h' the same less its oldest symbol,

    P(o | h) = share(h o) + (1 - the sum of h's shares) P(o | h')
    share(h o) = (w(h o) - D(w(h o))) / the sum of w over h's outcomes

The *weight* w is the count for the longest contexts, and for those that begin with the start mark.
For any other it is the number of distinct symbols x for which x h o occurred. Weights and discounts
D come from the unpruned counts. A pruned n-gram has no share, so its mass goes to h'.

The counts may come in shards. A shorter context can then have n-grams in several, but only if it is
the first or the last of its length in each. So a shard leaves those *open*, and `join_shards`
finishes them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.core.episodes import offsets_of, spread
from spectrail.solver.core.statistic import Arrays, Counted
from spectrail.solver.statistics.ngram_keys import NgramKeys

# Made-up numbers of n-grams with weights of 0, 1, 2, 3, 4 and more. They fall off as in text, and
# steady the discounts of a small shard.
_PRIOR_FREQUENCIES = np.array([0, 20, 7, 4, 2.5, 0])
_LEAST_DISCOUNT, _LEAST_LEFT = 0.1, 0.02  # so that an n-gram both gives up some mass and keeps some
_MOST_MASS = 1 - 1e-6  # so that rounding to float32 cannot take all of a context's mass
_HIGHEST_CUT = 1 << 20  # an n-gram that was seen so often is never pruned
_OPEN = "open"  # the name of a shard's open n-grams, before their contexts' length


class _Level(NamedTuple):
    """The contexts of one length, in order, and the n-grams of each."""

    oldest: np.ndarray  # int32 (contexts,): the symbol that a context adds to the shorter one
    is_real: np.ndarray  # bool (contexts,): False if it only pads a start mark with another
    offsets: np.ndarray  # int64 (contexts + 1,), into the rest
    outcome: np.ndarray  # int32 (n-grams,)
    seen: np.ndarray  # int64 (n-grams,): the count
    weight: np.ndarray  # int64 (n-grams,)


class _Tree(NamedTuple):
    """Where the contexts of one length lie among the keys, and among the longer contexts."""

    first_key: np.ndarray  # int64 (contexts,)
    children: np.ndarray  # int64 (contexts + 1,): offsets into the contexts that are one longer


def estimate(counted: Counted, keys: NgramKeys, most: int, is_shard: bool) -> Arrays:
    """The arrays of an `NgramModel`, with at most `most` n-grams. Each name ends in a length."""
    levels = _levels(counted, keys)
    cut = _least_count_kept([level for level, _ in levels], most)
    arrays, is_child_kept = {"cut": np.array([cut])}, np.zeros(0, bool)
    for length, (level, tree) in zip(range(keys.order - 1, 0, -1), levels, strict=True):
        children = _sums(is_child_kept, tree.children)
        is_closed = np.ones(len(level.oldest), bool)
        if is_shard and length < keys.order - 1:
            is_closed[:1] = is_closed[-1:] = False
            opened = np.flatnonzero(~is_closed)
            spelt = [keys.symbols_at(counted, p, tree.first_key[opened]) for p in range(length)]
            arrays[f"{_OPEN}{length}"] = _open_rows(level, opened, spelt, children)
        cuts = np.where(is_closed & level.is_real, cut, np.iinfo(np.int64).max)
        part, is_child_kept = _pruned(level, cuts, children)
        arrays |= {f"{name}{length}": array for name, array in part.items()}
    return arrays | _continuations(level.outcome[is_closed.repeat(np.diff(level.offsets))])


def join_shards(shards: Sequence[Arrays], keys: NgramKeys) -> list[Arrays]:
    """The parts of an `NgramModel`: the shards, and between them the contexts that they left open.

    An open context keeps the n-grams that any of its shards would have kept.
    """
    lengths = range(keys.order - 2, 0, -1)
    if not lengths:
        return list(shards)
    nothing = {name: array[:0] for name, array in shards[0].items()}
    between = [dict(nothing) for _ in range(len(shards) + 1)]
    shard_cuts = np.concatenate([shard["cut"] for shard in shards])
    repeats = np.zeros((0, keys.order - 1), np.int64)
    kept_children = np.zeros((0, keys.order - 2), np.int64)
    for length in lengths:
        joined = _joined_level(shards, length, repeats, kept_children, keys.codes.start)
        level, contexts, repeats = joined.level, joined.contexts, joined.repeats
        cuts = np.full(len(contexts), np.iinfo(np.int64).max)
        np.minimum.at(cuts, joined.piece_context, shard_cuts[joined.piece_shard])
        cuts[~level.is_real] = np.iinfo(np.int64).max
        part, is_kept = _pruned(level, cuts, joined.children)
        kept_children = contexts[is_kept, :-1]
        # A context goes before the closed ones of the last shard in which it comes first.
        gaps = np.zeros(len(contexts), np.int64)
        np.maximum.at(gaps, joined.piece_context, joined.piece_shard + ~joined.piece_is_first)
        by_context = gaps[is_kept].searchsorted(np.arange(1, len(between)))
        by_ngram = offsets_of(part["followers"])[by_context]
        for name, array in part.items():
            pieces = np.split(array, by_ngram if name in ("symbol", "share") else by_context)
            for arrays, piece in zip(between, pieces, strict=True):
                arrays[f"{name}{length}"] = piece
    between[-1] |= _continuations(level.outcome)
    return [*(part for pair in zip(between, shards, strict=False) for part in pair), between[-1]]


def _levels(counted: Counted, keys: NgramKeys) -> list[tuple[_Level, _Tree]]:
    """From the longest contexts to those of one symbol."""
    start, shared = keys.codes.start, keys.shared_places(counted)
    outcome = keys.symbols_at(counted, keys.order - 1, slice(None))
    seen = weight = np.ascontiguousarray(counted.count, np.int64)
    first_key = np.flatnonzero(shared < keys.order - 1)
    offsets, children = np.append(first_key, len(counted)), np.zeros(len(first_key) + 1, np.int64)
    levels: list[tuple[_Level, _Tree]] = []
    for length in range(keys.order - 1, 0, -1):
        oldest = keys.symbols_at(counted, length - 1, first_key)
        if levels:
            offsets, outcome, seen, weight = _pooled(offsets[children], outcome, seen, start)
            np.copyto(weight, seen, where=(oldest == start).repeat(np.diff(offsets)))
        is_real = np.ones(len(oldest), bool)
        if length > 1:
            is_real = keys.symbols_at(counted, length - 2, first_key) != start
        level = _Level(oldest, is_real, offsets, outcome, seen, weight)
        levels.append((level, _Tree(first_key, children)))
        eldest = np.flatnonzero(shared[first_key] < length - 1)
        first_key, children = first_key[eldest], np.append(eldest, len(first_key))
    return levels


def _pooled(
    bounds: np.ndarray, outcome: np.ndarray, seen: np.ndarray, n_outcomes: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For each range of n-grams: offsets, its distinct outcomes, their counts and their n-grams."""
    offsets, distinct = np.zeros(len(bounds), np.int64), np.empty(len(outcome), np.int32)
    sums = np.empty((2, len(outcome)), np.int64)
    _pool(bounds, outcome, seen, np.zeros((n_outcomes, 2), np.int64), offsets, distinct, sums)
    size = offsets[-1]
    return offsets, distinct[:size], sums[0, :size], sums[1, :size]


def _least_count_kept(levels: Sequence[_Level], most: int) -> int:
    """The lowest count that at most `most` n-grams reach, of all lengths together."""
    highest = min(max(int(level.seen.max(initial=0)) for level in levels), _HIGHEST_CUT)
    frequencies = np.zeros(highest + 1, np.int64)
    for level in levels:
        _add_frequencies(level.seen, level.offsets, level.is_real, frequencies)
    return min(int((np.cumsum(frequencies[::-1]) > most).sum()), _HIGHEST_CUT)


def _pruned(level: _Level, cuts: np.ndarray, children: np.ndarray) -> tuple[Arrays, np.ndarray]:
    """The n-grams that were seen as often as their context's cut, and which contexts have any."""
    contexts, ngrams = len(cuts), len(level.seen)
    followers, totals = np.zeros(contexts, np.int32), np.empty(contexts)
    symbol, share = np.empty(ngrams, np.int32), np.empty(ngrams, np.float32)
    counts = level.offsets, level.outcome, level.seen, level.weight
    contexts, ngrams = _keep(*counts, cuts, _discounts(level), followers, totals, symbol, share)
    is_kept = followers > 0
    return {
        "oldest": level.oldest[is_kept],
        "longer": children[is_kept].astype(np.int32),
        "followers": followers[is_kept],
        "seen_log": (4 * np.log2(totals[:contexts])).astype(np.uint8),
        "symbol": symbol[:ngrams],
        "share": share[:ngrams],
    }, is_kept


def _discounts(level: _Level) -> np.ndarray:
    """D for weights of 0, 1, 2 and more. With n_k the number of n-grams of weight k,

    D(k) = k - (k + 1) Y n_(k+1) / n_k,  where Y = n_1 / (n_1 + 2 n_2)
    """
    frequencies = np.zeros(len(_PRIOR_FREQUENCIES), np.int64)
    _add_frequencies(level.weight, level.offsets, level.is_real, frequencies)
    n, k = frequencies + _PRIOR_FREQUENCIES, np.arange(1, 4)
    y = n[1] / (n[1] + 2 * n[2])
    return np.append(
        0, np.clip(k - (k + 1) * y * n[k + 1] / n[k], _LEAST_DISCOUNT, k - _LEAST_LEFT)
    )


def _continuations(outcomes: np.ndarray) -> Arrays:
    """The weights of the empty context: after how many distinct symbols each outcome was seen."""
    after = np.bincount(outcomes)
    return {"seen": np.flatnonzero(after), "after": after[after > 0]}


def _sums(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return np.diff(offsets_of(values)[offsets])


def _open_rows(
    level: _Level, opened: np.ndarray, spelt: list[np.ndarray], children: np.ndarray
) -> np.ndarray:
    """A row for each n-gram of the open contexts.

    Its columns are the context's symbols, the outcome, the count, the weight, and the number of
    the context's children that the shard has kept.
    """
    sizes = np.diff(level.offsets)[opened]
    rows = spread(level.offsets[opened], sizes)
    own = level.outcome[rows], level.seen[rows], level.weight[rows]
    contexts = [symbols.repeat(sizes) for symbols in spelt]
    return np.column_stack([*contexts, *own, children[opened].repeat(sizes)])


class _Joined(NamedTuple):
    """The open contexts of one length. A *piece* is the part of one that lies in one shard."""

    level: _Level
    contexts: np.ndarray  # int64 (contexts, length)
    children: np.ndarray  # int64 (contexts,): how many longer contexts are kept
    repeats: np.ndarray  # (shorter context, outcome), for each n-gram's every piece but one
    piece_context: np.ndarray
    piece_shard: np.ndarray
    piece_is_first: np.ndarray  # in its shard


def _joined_level(
    shards: Sequence[Arrays], length: int, repeats: np.ndarray, kept: np.ndarray, start: int
) -> _Joined:
    """Add up the pieces, given two things about the open contexts that are one longer.

    Each of their pieces has added one to a weight here, so their `repeats` are taken off again.
    And `kept` has a context of this length for each of them that was kept.
    """
    opened = [shard[f"{_OPEN}{length}"] for shard in shards]
    rows, shard = np.concatenate(opened), np.arange(len(shards)).repeat(list(map(len, opened)))
    spelt, (outcome, seen, weight, closed_children) = rows[:, :length], rows[:, length:].T
    begins_context, begins_shard = _differs(spelt), _differs(shard[:, None])
    contexts, context_of = spelt[begins_context], np.cumsum(begins_context) - 1
    pieces = np.flatnonzero(begins_context | begins_shard)

    def number_of(wanted: np.ndarray) -> np.ndarray:
        """Of contexts that are in order, as these are."""
        numbers = {tuple(context): number for number, context in enumerate(contexts.tolist())}
        begins = _differs(wanted)
        distinct = [numbers[tuple(context)] for context in wanted[begins].tolist()]
        return np.array(distinct, np.int64)[np.cumsum(begins) - 1]

    ngrams, ngram_of = np.unique(context_of * start + outcome, return_inverse=True)
    context, outcome = np.divmod(ngrams, start)
    sums = np.zeros((2, len(ngrams)), np.int64)
    np.add.at(sums[0], ngram_of, seen)
    np.add.at(sums[1], ngram_of, weight)
    repeated = ngrams.searchsorted(number_of(repeats[:, :-1]) * start + repeats[:, -1])
    sums[1] -= np.bincount(repeated, minlength=len(ngrams))
    np.copyto(sums[1], sums[0], where=contexts[context, -1] == start)

    children = np.bincount(number_of(kept), minlength=len(contexts))
    np.add.at(children, context_of[pieces], closed_children[pieces])
    offsets = offsets_of(np.bincount(context, minlength=len(contexts)))
    is_real = (contexts[:, :-1] != start).all(axis=1)
    oldest = contexts[:, -1].astype(np.int32)
    level = _Level(oldest, is_real, offsets, outcome.astype(np.int32), sums[0], sums[1])
    again = np.arange(len(ngrams)).repeat(np.bincount(ngram_of, minlength=len(ngrams)) - 1)
    repeats = np.column_stack([contexts[context[again], :-1], outcome[again]])
    piece_facts = context_of[pieces], shard[pieces], begins_shard[pieces]
    return _Joined(level, contexts, children, repeats, *piece_facts)


def _differs(rows: np.ndarray) -> np.ndarray:
    """Whether each row differs from the one before."""
    differs = np.ones(len(rows), bool)
    differs[1:] = (rows[1:] != rows[:-1]).any(axis=1)
    return differs


@kernel()
def _add_frequencies(
    values: np.ndarray, offsets: np.ndarray, is_real: np.ndarray, frequencies: np.ndarray
) -> None:
    """Count the real contexts' n-grams by value. The last count takes all higher values too."""
    highest, ones = len(frequencies) - 1, 0
    for row in range(len(values)):
        if values[row] == 1:  # most are, and a register is quicker to add to than memory
            ones += 1
        else:
            frequencies[min(values[row], highest)] += 1
    frequencies[min(1, highest)] += ones
    for context in range(len(is_real)):
        if not is_real[context]:
            for row in range(offsets[context], offsets[context + 1]):
                frequencies[min(values[row], highest)] -= 1


@kernel()
def _keep(
    offsets: np.ndarray,
    outcome: np.ndarray,
    seen: np.ndarray,
    weight: np.ndarray,
    cuts: np.ndarray,
    discounts: np.ndarray,
    followers: np.ndarray,
    totals: np.ndarray,
    symbol: np.ndarray,
    share: np.ndarray,
) -> tuple[int, int]:
    """List the kept n-grams and the counts of their contexts, and say how many of each there are.

    Each is written, and then overwritten unless it is kept, so there is no branch to guess.
    """
    contexts = ngrams = np.uint64(0)
    for context in range(len(cuts)):
        first, stop = np.uint64(offsets[context]), np.uint64(offsets[context + 1])
        total_seen = total_weight = 0
        for row in range(first, stop):
            total_seen += seen[row]
            total_weight += weight[row]
        before, scale = ngrams, _MOST_MASS / total_weight
        for row in range(first, stop):
            symbol[ngrams] = outcome[row]
            share[ngrams] = scale * (weight[row] - discounts[np.uint64(min(weight[row], 3))])
            ngrams += np.uint64(seen[row] >= cuts[context])
        followers[context], totals[contexts] = ngrams - before, total_seen
        contexts += np.uint64(ngrams > before)
    return int(np.int64(contexts)), int(np.int64(ngrams))


@kernel()
def _pool(
    bounds: np.ndarray,
    outcome: np.ndarray,
    seen: np.ndarray,
    totals: np.ndarray,
    offsets: np.ndarray,
    distinct: np.ndarray,
    sums: np.ndarray,
) -> None:
    """`totals` has a row for each outcome, and is all zeros between one range and the next."""
    size = 0
    for group in range(len(bounds) - 1):
        first, is_sorted = size, True
        for row in range(bounds[group], bounds[group + 1]):
            code = outcome[row]
            if not totals[code, 1]:
                is_sorted &= size == first or distinct[size - 1] < code
                distinct[size] = code
                size += 1
            totals[code, 0] += seen[row]
            totals[code, 1] += 1
        if 32 * (size - first) > len(totals) and not is_sorted:  # a scan then beats a sort
            size = first
            for code in range(len(totals)):
                if totals[code, 1]:
                    distinct[size] = code
                    size += 1
        elif not is_sorted:
            _sort(distinct, first, size)
        for row in range(first, size):
            code = distinct[row]
            sums[0, row], sums[1, row] = totals[code, 0], totals[code, 1]
            totals[code, 0] = totals[code, 1] = 0
        offsets[group + 1] = size


@kernel()
def _sort(values: np.ndarray, first: int, stop: int) -> None:
    """Shell's. numba's own sort allocates, which shows on millions of tiny ranges."""
    gap = (stop - first) // 3 + 1
    while gap:
        for row in range(first + gap, stop):
            value, place = values[row], row
            while place - gap >= first and values[place - gap] > value:
                values[place] = values[place - gap]
                place -= gap
            values[place] = value
        gap = gap // 3 + 1 if gap > 2 else gap - 1
