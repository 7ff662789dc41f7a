"""Why episodes reach a target or do not: its funnel, the ways there and out, and what moves it."""

from dataclasses import replace
from typing import Any

import numpy as np

from spectrail.data.symbols.alphabet import OTHER
from spectrail.errors import InputError
from spectrail.models.shared import Shared
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.predict.paths import Paths
from spectrail.workers.families.sequence.outcomes import OPEN_STEPS

ASSOCIATION = (
    "These are associations, not causes: sending people to a step need not change what they do."
)

DRAWN_POSITIONS = 40_000  # about a second's work
LONGEST_DRAWN = 200  # events, so that no one episode uses up the positions
MOST_NAMED = 60  # among drawn episodes
FUNNEL_SHARE = 0.5  # of the episodes that reach the target; they came through each of its steps
FEWEST_DRAWS = 10  # of a step, for its effect to be shown


def paths_to(shared: Shared, target: Any, top: int) -> dict[str, Any]:
    """As `SequenceModel.paths`."""
    predictor, targets = shared.predictor, shared.book.targets(target)
    if not targets:
        raise InputError("Name a symbol to reach.")
    longest = LONGEST_DRAWN if predictor.codes.has_end else OPEN_STEPS
    drawn, paths = shared.forecaster.drawn(DRAWN_POSITIONS, longest), predictor.paths
    if paths is None or len(targets) != 1 or targets[0] not in paths.named:
        paths = _of_draws(drawn, targets, predictor.codes.stride)
    goal = paths.named.tolist().index(targets[0])
    names = [*(shared.book.outcomes[code] for code in paths.named.tolist()), OTHER]
    names[goal] = names[goal] if len(targets) == 1 else target
    reached = float(paths.before[goal, goal])
    # The shares that had each step before the target or without it, and that then reached it.
    through, reaching = np.diag(paths.before) - paths.before[goal], paths.before[:, goal]
    rates = reaching / np.maximum(through, 1e-300)
    is_stage = (reaching >= FUNNEL_SHARE * reached) & (reaching > 0) & (through > 1e-12)
    # In their usual order: by how many of the other stages mostly come first.
    earlier = (paths.before > paths.before.T)[is_stage].sum(axis=0)
    funnel = [
        {"symbol": names[step], "share": float(through[step]), "reach": float(rates[step])}
        for step in np.lexsort((-through, earlier)).tolist()
        if is_stage[step]
    ]
    ways = [paths.way(node) for node in range(len(paths.parent))]

    def commonest(shares: np.ndarray, is_wanted: list[bool], total: float) -> list[dict[str, Any]]:
        nodes = np.flatnonzero(np.array(is_wanted) & (shares > 0))
        return [
            {
                "path": [names[step] for step in ways[node]],
                "share": min(float(shares[node]) / total, 1.0),
            }
            for node in nodes[np.argsort(-shares[nodes], kind="stable")[:top]].tolist()
        ]

    observed = dict(zip(paths.named.tolist(), rates.tolist(), strict=True))
    return {
        "source": "log" if paths is predictor.paths else "model",
        "share": reached,
        "funnel": funnel,
        "to_target": commonest(paths.passed, [way[-1:] == [goal] for way in ways], reached),
        "dropping_out": commonest(paths.stopped, [goal not in way for way in ways], 1 - reached),
        "steps": _moving_steps(shared, drawn, targets, observed)[:top],
    }


def _of_draws(drawn: Episodes, targets: tuple[int, ...], stride: int) -> Paths:
    """In which all the targets count as the first."""
    symbols = np.where(np.isin(drawn.symbols % stride, targets), targets[0], drawn.symbols % stride)
    counts = np.bincount(symbols, minlength=stride)[: stride - 1]
    named = np.union1d(np.argsort(-counts, kind="stable")[:MOST_NAMED], targets[:1])
    return Paths.counted(replace(drawn, symbols=symbols), np.ones(len(drawn)), named)


def _moving_steps(
    shared: Shared, drawn: Episodes, targets: tuple[int, ...], observed: dict[int, float]
) -> list[dict[str, Any]]:
    """The model's mean chance just before each observation first comes, and just after."""
    forecaster, codes = shared.forecaster, shared.predictor.codes
    asked = [forecaster.chance(targets, None if codes.has_end else OPEN_STEPS)]
    along = shared.predictor.states_along(drawn)
    chances = np.concatenate([forecaster.answer(asked, states)[0] for _, states in along])
    owners, symbols = np.repeat(np.arange(len(drawn)), drawn.lengths), drawn.symbols % codes.stride
    met = np.append(0, np.isin(symbols, targets).cumsum())
    events = np.unique(owners * codes.stride + symbols, return_index=True)[1]
    events = events[met[events + 1] == met[drawn.offsets[owners[events]]]]  # before any target
    counts, before, after = (
        np.bincount(symbols[events], each)
        for each in (None, chances[events + owners[events]], chances[events + owners[events] + 1])
    )
    steps = [
        {"symbol": shared.book.outcomes[code], "observed": observed.get(code)}
        | {"before": float(before[code] / counts[code]), "after": float(after[code] / counts[code])}
        for code in np.flatnonzero(counts[: codes.stride - 1] >= FEWEST_DRAWS).tolist()
    ]
    return sorted(steps, key=lambda step: -abs(step["after"] - step["before"]))
