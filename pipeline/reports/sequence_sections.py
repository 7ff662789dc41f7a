"""What the report says of a sequence model."""

from typing import Any

import numpy as np

from spectrail.models.sequence import SequenceModel
from spectrail.reports import drawings, sections
from spectrail.reports.covariate_sections import covariate_sections
from spectrail.reports.decisions import best_actions
from spectrail.reports.field_sections import field_sections
from spectrail.reports.markup import Markup, chip, join, label, section, table
from spectrail.reports.target_sections import target_sections
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.holdout import first_events
from spectrail.solver.forecast.state_graph import state_graph
from spectrail.solver.predict.next import REST
from spectrail.solver.predict.predictor import Predictor
from spectrail.workers.families.sequence.steps import held_out_episodes

MOST_STATES = 12  # the labels of more would overlap in the drawing
CALIBRATION_STEPS = 15_000  # held-out; enough for a rate in each tenth of the chart
MOST_CHANCES = 20_000_000  # in all those steps, so fewer for a large vocabulary
WARM_UP = 20  # events that a stretch cut from a long episode needs to find its state
STRANGEST = 10  # episodes shown; `score` gives the rest
BEFORE, AFTER = 7, 3  # events shown around the worst one


def sequence_sections(
    model: SequenceModel, version: dict[str, Any], held_out: Episodes, trial: Predictor
) -> tuple[list[Markup], dict[str, int]]:
    own = [
        _reliability(held_out, trial).section(),
        *target_sections(model, held_out, trial),
        *structure(model),
        best_actions(model, held_out),
        *covariate_sections(model),
        *field_sections(model, version),
        _strangest(model, held_out, trial),
        sections.spectrum(model.contents.predictor.singular_values),
    ]
    return own, {"episodes": version["episodes"], "symbols": model.contents.coder.observations.size}


def structure(model: SequenceModel) -> tuple[Markup, ...]:
    """A table of its items if it keeps one, and else its states. The first can stand alone."""
    counts = model.contents.predictor.symbols.item_counts
    return _states(model) if counts is None else (_items(model, counts),)


def _items(model: SequenceModel, counts: np.ndarray) -> Markup:
    commonest, rows = np.argsort(-counts, kind="stable"), []
    ranks = np.unique(np.geomspace(1, max(len(model.symbols) // 4, 1), MOST_STATES).astype(int))
    for rank, code in zip(ranks.tolist(), commonest[ranks - 1].tolist(), strict=True):
        item = model.shared.book.event(code)
        listed = [(label(s), p) for s, p in model.recommend([item], top=4, exclude=[item])]
        rows.append((f"{rank:,}", label(item), f"{counts[code]:,.0f}", _chips(listed)))
    caption = "From the commonest down into the tail, with what is recommended after each."
    grid = table(("Rank", "Item", "Events", "Followed by"), rows)
    return section("Items", caption, grid)


def _states(model: SequenceModel) -> tuple[Markup, Markup]:
    graph = state_graph(model.contents.predictor, MOST_STATES)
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
    event = model.shared.book.event(code)
    if model.contents.coder.actions is None:
        return label(event)
    return label(event[1]) if event[0] is None else f"{label(event[0])}: {label(event[1])}"


def _chips(typical: list[tuple[str, float]]) -> Markup:
    return join(chip(f"{name}  {share:.0%}") for name, share in typical)


def _reliability(held_out: Episodes, trial: Predictor) -> sections.Reliability:
    """Of the end and of every symbol that had a chance of its own, given the action taken."""
    counts, codes = sections.Reliability(), trial.codes
    episodes = first_events(
        held_out, min(CALIBRATION_STEPS, MOST_CHANCES // trial.symbols.n_options)
    )
    outcomes, owners = episodes.at_positions(episodes.symbols, codes.end), episodes.owners
    steps = np.arange(len(owners)) - episodes.position_offsets[owners]
    is_counted = episodes.is_scored & (episodes.started[owners] | (steps >= WARM_UP))
    actions = episodes.at_positions(episodes.symbols // codes.stride, 0)
    for at, states in trial.states_along(episodes):
        following, kept = trial.next(states).given(actions[at])[0], is_counted[at]
        options, chances = following.options()
        is_listed = (
            kept[:, None] & (options != REST) & (options // codes.stride == actions[at, None])
        )
        counts.add(chances[is_listed], (options == outcomes[at, None])[is_listed])
        if codes.has_end:
            counts.add(following.end[kept], (outcomes[at] == codes.end)[kept])
    return counts


def _strangest(model: SequenceModel, held_out: Episodes, trial: Predictor) -> Markup:
    if not len(held_out):
        return Markup()
    tally = held_out_episodes(trial, model.contents.coder, held_out)
    anomaly = model.contents.calibration.anomaly(tally.evidence)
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
