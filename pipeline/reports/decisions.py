"""What the report says of a model with rewards."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from spectrail.models.sequence import SequenceModel
from spectrail.reports.markup import Markup, chip, join, label, section, table
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.k_means import k_means, squared_distances

MOST_STATES = 12
STEPS = 5_000


class _Choice(NamedTuple):
    belief: np.ndarray
    after: str
    logged: str
    best: str
    value: float


def best_actions(model: SequenceModel, held_out: Episodes) -> Markup:
    if model.contents.control is None:
        return Markup()
    policy, rows = model.plan(), []
    if choices := list(islice(_choices(model, held_out), STEPS)):
        points = np.sqrt([choice.belief for choice in choices])
        centres = k_means(points, np.ones(len(points)), MOST_STATES, np.random.default_rng(0))
        nearest = squared_distances(points, centres).argmin(axis=1)
        for state, count in Counter(nearest.tolist()).most_common():
            _, *named, values = zip(
                *(choices[n] for n in np.flatnonzero(nearest == state)), strict=True
            )
            rows.append(
                (f"{count / len(choices):.0%}", *map(_usual, named), f"{np.mean(values):,.4g}")
            )
    caption = (
        f"The model expects a return of {policy.value:,.4g} from the best policy, at a discount of "
        f"{policy.discount:g}. The policy in the log gets {policy.logged_value:,.4g}. Below, "
        "held-out steps are grouped by the state that the policy sees in them."
    )
    head = ("Share", "Reached by", "The log took", "Best action", "Value")
    return section("Best actions", caption, table(head, rows))


def _choices(model: SequenceModel, episodes: Episodes) -> Iterator[_Choice]:
    policy = model.plan()
    dynamics = policy._dynamics
    for first, stop in zip(episodes.offsets[:-1], episodes.offsets[1:], strict=True):
        tracker, after = policy.track(), "(start)"
        for code in episodes.symbols[first:stop].tolist():
            (situation, belief), (action, seen) = tracker._state, model.shared.book.event(code)
            if tracker.events or not dynamics.looks_first:
                values, whole = (
                    policy._values(situation, belief)[0],
                    np.zeros(len(dynamics.going_on)),
                )
                whole[dynamics.spans[situation]] = belief
                best = policy._actions[values.argmax()]
                yield _Choice(whole, after, _action(action), _action(best), values.max())
            tracker._follow(code)
            after = label(seen) if action is None else f"{label(action)}: {label(seen)}"


def _action(action: Any) -> str:
    return "(none)" if action is None else label(action)


def _usual(names: tuple[str, ...]) -> Markup:
    shares = [(name, count / len(names)) for name, count in Counter(names).most_common(4)]
    return join(chip(f"{name}  {share:.0%}") for name, share in shares if share >= shares[0][1] / 5)
