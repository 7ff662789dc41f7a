"""What the report says of a model with rewards."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from spectrail.models.sequence import SequenceModel
from spectrail.reports.markup import Markup, chip, join, label, section, table
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.k_means import k_means, squared_distances

MOST_STATES = 12  # rows that a reader takes in at once
STEPS = 5_000  # which give each row's share to within a point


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
    if policy.value_error is None:
        estimate = f"The model expects a return of {policy.value:,.4g}, which leans high,"
    else:
        estimate = f"Held-out episodes give a return of {policy.value:,.4g}"
        estimate += f" ± {policy.value_error:,.2g}"
    caption = (
        f"{estimate} for the best policy, at a discount of {policy.discount:g}. The policy in the "
        f"log gets {policy.logged_value:,.4g}. Below, held-out steps are grouped by the state that "
        "the policy sees in them."
    )
    head = ("Share", "Reached by", "The log took", "Best action", "Value")
    return section("Best actions", caption, table(head, rows))


def _choices(model: SequenceModel, episodes: Episodes) -> Iterator[_Choice]:
    for first, stop in pairwise(episodes.offsets):
        codes = episodes.symbols[first:stop].tolist()
        events = [model.shared.book.event(code) for code in codes]
        for step, belief, best, value in model.plan().decisions(codes):
            after = _event(*events[step - 1]) if step else "(start)"
            yield _Choice(belief, after, _action(events[step][0]), _action(best), value)


def _event(action: Any, seen: Any) -> str:
    return label(seen) if action is None else f"{label(action)}: {label(seen)}"


def _action(action: Any) -> str:
    return "(none)" if action is None else label(action)


def _usual(names: tuple[str, ...]) -> Markup:
    shares = [(name, count / len(names)) for name, count in Counter(names).most_common(4)]
    return join(chip(f"{name}  {share:.0%}") for name, share in shares if share >= shares[0][1] / 5)
