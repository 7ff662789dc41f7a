"""The likeliest symbols after each episode, and where the true next symbol stood among them."""

from typing import Any

import numpy as np

from spectrail.data.symbols.event_coder import EventCoder
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.predict.members.markov import Markov

_MOST_CHANCES = 2_000_000  # held at once


def likeliest(
    predictor: Any, coder: EventCoder, states: np.ndarray, top: int, with_end: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The observations, or the end, likeliest after each state, and their chances."""
    if predictor.ranks:
        return predictor.likeliest(states, top, with_end)
    top = min(top, coder.observations.size + with_end)
    codes, chances = [], []
    for some in np.array_split(states, 1 + len(states) * coder.n_symbols // _MOST_CHANCES):
        joint = predictor.distributions(some)
        seen = joint[:, :-1].reshape(len(some), -1, coder.stride).sum(axis=1)
        seen = seen / seen.sum(1)[:, None] if predictor.open_ends else seen
        seen = np.hstack([seen, joint[:, -1:]]) if with_end else seen
        seen[:, coder.observations.size] = -np.inf  # "other" is no symbol to name
        best = np.sort(np.argpartition(-seen, top - 1, axis=1)[:, :top], axis=1)
        ranked = np.argsort(-np.take_along_axis(seen, best, 1), axis=1, kind="stable")
        codes.append(np.take_along_axis(best, ranked, 1))
        chances.append(np.take_along_axis(seen, codes[-1], 1))
    return np.concatenate(codes), np.concatenate(chances)


def model_ranks(
    predictor: Any, coder: EventCoder, episodes: Episodes, carry: np.ndarray | None, top: int
) -> np.ndarray:
    """Each event's place among the symbols, from 1, given any action; 0 past `top`."""
    if predictor.ranks:
        listed = predictor.likeliest_at_each(episodes, carry, top)
        listed = np.delete(listed, episodes.position_offsets[1:] - 1, axis=0)
        return _places(listed == episodes.symbols[:, None])
    ranks, size = np.zeros(len(episodes.symbols), np.int64), coder.observations.size
    is_event, done = np.insert(np.ones(len(ranks), bool), episodes.offsets[1:], False), 0
    for block in predictor.states_along(episodes, carry):
        block, is_event = block[is_event[: len(block)]], is_event[len(block) :]
        for first in range(0, len(block), step := _MOST_CHANCES // coder.n_symbols + 1):
            states = block[first : first + step]
            events, each = slice(done, done := done + len(states)), np.arange(len(states))
            actions, own = np.divmod(episodes.symbols[events], coder.stride)
            chances = predictor.distributions(states)[:, :-1].reshape(len(each), -1, coder.stride)
            chances, truth = chances[each, actions, :size], chances[each, actions, own][:, None]
            before = (chances > truth) | ((chances == truth) & (np.arange(size) < own[:, None]))
            ranks[events] = np.where(own < size, before.sum(axis=1) + 1, 0)
    return np.where(ranks <= top, ranks, 0)


def bigram_ranks(
    bigram: Markov, coder: EventCoder, before: np.ndarray, codes: np.ndarray, top: int
) -> np.ndarray:
    """As `model_ranks`, for `codes` that each came after one of `before`."""
    ranks, keys = (
        np.zeros(len(codes), np.int64),
        before.astype(np.int64) * 2**31 + codes // coder.stride,
    )
    order = np.argsort(keys)
    for events in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(order) else ():
        low = int(codes[events[0]]) // coder.stride * coder.stride
        listed = bigram.likeliest_after(int(before[events[0]]), low, low + coder.stride - 1, top)
        ranks[events] = _places(listed == codes[events, None])
    return ranks


def _places(is_true: np.ndarray) -> np.ndarray:
    return (is_true.argmax(axis=1) + 1) * is_true.any(axis=1)
