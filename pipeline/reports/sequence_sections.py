"""What the report says of a sequence model."""

from typing import TYPE_CHECKING, Any

import numpy as np

from spectrail.models.actions import given_action
from spectrail.models.sequence import SequenceModel
from spectrail.reports import drawings, sections
from spectrail.reports.covariate_sections import covariate_sections
from spectrail.reports.decisions import best_actions
from spectrail.reports.markup import Markup, chip, join, label, section, table
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.pasts import Pasts
from spectrail.solver.covariates.predictor import CovariatePredictor
from spectrail.workers.families.sequence.steps import held_out_episodes

if TYPE_CHECKING:
    from spectrail.solver.predict.old.predictor import SequencePredictor

MOST_STATES = 12
CALIBRATION_STEPS = 15_000
WARM_UP = 20  # events that a stretch cut from a long episode needs to find its state
STRANGEST = 10
BEFORE, AFTER = 7, 3  # events shown around the worst one


def sequence_sections(
    model: SequenceModel, version: dict[str, Any], held_out: Episodes, trial: "SequencePredictor"
) -> tuple[list[Markup], dict[str, int]]:
    own = [
        *(_catalogue if trial.ranks else _vocabulary)(model, held_out, trial),
        best_actions(model, held_out),
        *covariate_sections(model),
        _strangest(model, held_out, trial),
        sections.spectrum(model._predictor.singular_values),
    ]
    return own, {"episodes": version["episodes"], "symbols": model._coder.observations.size}


def _vocabulary(model: SequenceModel, held_out: Episodes, trial: Any) -> list[Markup]:
    return [_reliability(model, held_out, trial).section(), *states(model)]


def _catalogue(model: SequenceModel, held_out: Episodes, trial: Any) -> list[Markup]:
    """Whole distributions are too long to draw, so only candidates and a few items are shown."""
    if isinstance(trial, CovariatePredictor):  # which leaves a ranking as it is
        trial = trial.base
    pasts = Pasts.of(held_out, trial.n_symbols).take(slice(CALIBRATION_STEPS))
    counts = sections.Reliability()
    if len(pasts):
        codes, chances, *_ = trial.ranked(pasts.windows(len(trial.start())))
        counts.add(chances[codes >= 0], (codes == pasts.outcomes[:, None])[codes >= 0])
    return [counts.section(), items(model)]


def items(model: SequenceModel) -> Markup:
    items, rows = model._predictor.items, []
    ranks = np.unique(np.geomspace(1, max(len(model.symbols) // 4, 1), MOST_STATES).astype(int))
    for rank, code in zip(ranks.tolist(), items.by_popularity[ranks - 1].tolist(), strict=True):
        item = model._book.event(code)
        listed = [(label(s), p) for s, p in model.recommend([item], top=4, exclude=[item])]
        rows.append((f"{rank:,}", label(item), f"{items.facts[code, 0]:,.0f}", _chips(listed)))
    caption = "From the commonest down into the tail, with what is recommended after each."
    grid = table(("Rank", "Item", "Events", "Followed by"), rows)
    return section("Items", caption, grid)


def states(model: SequenceModel) -> tuple[Markup, Markup]:
    graph = model._predictor.state_graph(MOST_STATES)
    start = int(graph.arriving[:, -1].argmax())
    order = drawings.ring_order(graph.occupancy, graph.transitions, start)
    occupancy, moves = graph.occupancy[order], graph.transitions[np.ix_(order, order)]
    pasts = [_typical(model, graph.arriving[state], "(start)") for state in order]
    futures = [_typical(model, graph.emitting[state], "(end)") for state in order]
    names = [
        (
            ", ".join(name for name, share in past[:2] if share >= past[0][1] / 3),
            "→ " + ", ".join(f"{name} {share:.0%}" for name, share in future[:2]),
        )
        for past, future in zip(pasts, futures, strict=True)
    ]
    drawing = section(
        "States",
        "Each is named by the event that leads to it, then what tends to follow. Larger states "
        "are commoner, and thicker arrows are likelier moves.",
        drawings.state_graph(occupancy, moves, names),
    )
    rows = (
        (n + 1, f"{occupancy[n]:.0%}", f"{moves[n, n]:.0%}", _chips(pasts[n]), _chips(futures[n]))
        for n in range(len(order))
    )
    head = ("State", "Share", "Stays", "Reached by", "Followed by")
    return drawing, section("Pasts and futures", "The states above, in full.", table(head, rows))


def _typical(model: SequenceModel, weights: np.ndarray, last: str) -> list[tuple[str, float]]:
    shares = weights / (weights.sum() or 1.0)
    likeliest = np.argsort(-shares, kind="stable")[:4].tolist()
    return [
        (last if code == len(shares) - 1 else _name(model, code), float(shares[code]))
        for code in likeliest
        if shares[code] >= 0.03 or code == likeliest[0]
    ]


def _name(model: SequenceModel, code: int) -> str:
    event = model._book.event(code)
    if model._coder.actions is None:
        return label(event)
    return label(event[1]) if event[0] is None else f"{label(event[0])}: {label(event[1])}"


def _chips(typical: list[tuple[str, float]]) -> Markup:
    return join(chip(f"{name}  {share:.0%}") for name, share in typical)


def _reliability(
    model: SequenceModel, held_out: Episodes, trial: "SequencePredictor"
) -> sections.Reliability:
    counts, stride = sections.Reliability(), model._coder.stride
    steps_left = min(CALIBRATION_STEPS, 20_000_000 // (model._coder.n_symbols + 2))
    for index in range(len(held_out)):
        if steps_left <= 0:
            break
        codes = held_out.symbols[held_out.offsets[index] : held_out.offsets[index + 1]]
        state = trial.start()
        for step, code in enumerate(codes[:steps_left].tolist()):
            if held_out.started[index] or step >= WARM_UP:
                chances, _ = given_action(trial.distribution(state), stride, code // stride)
                counts.add(chances, code % stride)
            state = trial.advance(state, code)
        if held_out.ended[index] and len(codes) <= steps_left:
            counts.add(trial.distribution(state), -1)
        steps_left -= len(codes) + 1
    return counts


def _strangest(model: SequenceModel, held_out: Episodes, trial: "SequencePredictor") -> Markup:
    if not len(held_out):
        return Markup()
    tally = held_out_episodes(trial, model._coder, held_out)
    anomaly = model._forecaster.calibration.anomaly(tally.evidence)
    rows: dict[Markup, tuple[object, ...]] = {}  # episodes that look alike are shown once
    for index in np.argsort(-anomaly, kind="stable")[: 20 * STRANGEST].tolist():
        codes = held_out.symbols[held_out.offsets[index] : held_out.offsets[index + 1]]
        excerpt = _excerpt(model, codes, int(tally.worst[index]), bool(held_out.ended[index]))
        rows.setdefault(excerpt, (f"{anomaly[index]:.1f}", f"{len(codes):,}", excerpt))
    return sections.strangest("episodes", ("Anomaly", "Events", ""), [*rows.values()][:STRANGEST])


def _excerpt(model: SequenceModel, codes: np.ndarray, worst: int, ended: bool) -> Markup:
    steps = len(codes) + ended
    first, stop = max(0, worst - BEFORE), min(steps, worst + AFTER + 1)
    chips = [
        chip(
            _name(model, int(codes[step])) if step < len(codes) else "(end)",
            "worst" if step == worst else "",
        )
        for step in range(first, stop)
    ]
    gap = chip("…", "gap")
    return join([gap] * (first > 0) + chips + [gap] * (stop < steps))
