"""The report's pictures, as inline SVG: charts of numbers, the state graph and the latent tree."""

import io
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from spectrail.reports.markup import Markup, shorten, tag

BLUE, GREY, ORANGE, INK = "#2f6fde", "#9aa5b5", "#e2711d", "#4a5568"
HALF, WIDE = (5.0, 2.3), (10.4, 2.3)  # inches
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "spectrail",
    "font.size": 9.5,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": "#cbd2dc",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": INK,
    "ytick.color": INK,
    "legend.frameon": False,
}

WIDTH, HEIGHT = 1080, 520  # in SVG units; the page scales a drawing to its own width
FAINTEST_ARROW = 0.08  # the least probability of a move that is drawn


def reliability(predicted: np.ndarray, observed: np.ndarray, counts: np.ndarray) -> Markup:
    def draw(axes: Axes) -> None:
        axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
        errors = 2 * np.sqrt(predicted * (1 - predicted) / counts)
        axes.errorbar(predicted, observed, errors, fmt="o", color=BLUE, markersize=5, linewidth=1)
        axes.set(xlabel="predicted", ylabel="happened", xlim=(-0.02, 1.02), ylim=(-0.03, 1.03))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))

    return _svg(draw)


def spectrum(values: np.ndarray) -> Markup:
    def draw(axes: Axes) -> None:
        shown = values[values > values.max() * 1e-8] / values.max()
        axes.semilogy(np.arange(1, len(shown) + 1), shown, ".-", color=BLUE, linewidth=1)
        axes.set(xlabel="rank", ylabel="share of the largest")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))

    return _svg(draw, WIDE)


def by_version(
    versions: Sequence[int], lines: dict[str, Sequence[float | None]], unit: str
) -> Markup:
    def draw(axes: Axes) -> None:
        for (name, values), colour in zip(lines.items(), (BLUE, GREY, ORANGE), strict=False):
            points = np.array(values, float)
            if np.isfinite(points).any():
                axes.plot(versions, points, "o-", color=colour, label=name, markersize=4)
        axes.set(xlabel="version", ylabel=unit)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend(ncols=3, loc="lower left", bbox_to_anchor=(0, 1))

    return _svg(draw, WIDE)


def by_size(curve: Sequence[Sequence[float]], model: tuple[int, float], unit: str) -> Markup:
    def draw(axes: Axes) -> None:
        axes.semilogx(*zip(*curve, strict=True), "o-", color=GREY, label="Kneser-Ney", markersize=4)
        axes.plot(*model, "o", color=BLUE, label="this model")
        axes.set(xlabel="events learnt from", ylabel=unit)
        axes.legend(ncols=2, loc="lower left", bbox_to_anchor=(0, 1))

    return _svg(draw, WIDE)


def _svg(draw: Callable[[Axes], None], size: tuple[float, float] = HALF) -> Markup:
    text = io.StringIO()
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=size, layout="constrained")
        draw(figure.subplots())
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", transparent=True, metadata=no_metadata)
    # The prologue and namespaces are for a file of its own, and hold the only addresses.
    attributes, _, body = text.getvalue().partition("<svg")[2].partition(">")
    view_box = attributes.partition('viewBox="')[2].partition('"')[0]
    return Markup(f'<svg class="chart" role="img" viewBox="{view_box}">{body}')


def ring_order(occupancy: np.ndarray, transitions: np.ndarray, first: int) -> list[int]:
    """States in an order that puts those with most traffic between them side by side."""
    flow = occupancy[:, None] * transitions
    traffic = flow + flow.T
    order = [first]
    while len(order) < len(occupancy):
        left = [state for state in range(len(occupancy)) if state not in order]
        order.append(max(left, key=lambda state: traffic[order[-1], state]))

    def length(ring: list[int]) -> float:
        angles = 2 * np.pi * np.argsort(ring) / len(ring)
        return float((np.sqrt(traffic) * np.abs(np.sin((angles[:, None] - angles) / 2))).sum())

    while True:  # move one state at a time while that shortens the arrows
        moved = [
            [*rest[:slot], state, *rest[slot:]]
            for state in order[1:]
            for rest in [[other for other in order if other != state]]
            for slot in range(1, len(order))
        ]
        best = min([order, *moved], key=length)
        if length(best) > length(order) - 1e-9:
            return order
        order = best


def state_graph(
    occupancy: np.ndarray, transitions: np.ndarray, names: Sequence[tuple[str, str]]
) -> Markup:
    """States on a ring, each named by its (past, future), with arrows for the likely moves."""
    count = len(occupancy)
    angles = np.pi + 2 * np.pi * (np.arange(count) + 0.25) / count
    centre = np.array([WIDTH, HEIGHT]) / 2
    outward = np.column_stack([np.cos(angles), np.sin(angles)])
    places = centre + outward * [245, 190]
    radii = 13 + 17 * np.sqrt(occupancy / occupancy.max())
    parts = []
    for source in range(count):
        moves = [t for t in np.argsort(-transitions[source]).tolist() if t != source][:3]
        for rank, target in enumerate(moves):
            chance = float(transitions[source, target])
            if chance >= (FAINTEST_ARROW if rank else FAINTEST_ARROW / 8):
                hint = tag("title", f"{source + 1} to {target + 1}: {chance:.0%}")
                ends = [source, target]
                # An arrow that passes other states bends inward, to miss them.
                pull = 0.0 if (target - source) % count in (1, count - 1) else 0.4
                middle = (1 - pull) * places[ends].mean(axis=0) + pull * centre
                parts.append(tag("g", hint, _arrow(places[ends], radii[ends], middle, chance)))
    for state, (past, future) in enumerate(names):
        x, y = places[state]
        left, top = places[state] + outward[state] * (radii[state] + 9) + [0, -3]
        top += 14 * outward[state, 1]
        anchor = "start" if outward[state, 0] > 0 else "end"
        parts += [
            tag("circle", cx=x, cy=y, r=radii[state], class_="state"),
            tag("text", state + 1, x=x, y=y + 5, class_="number"),
            tag("text", shorten(past, 28), x=left, y=top, text_anchor=anchor, class_="past"),
            tag("text", shorten(future, 34), x=left, y=top + 16, text_anchor=anchor),
        ]
    return tag("svg", *parts, viewBox=f"0 0 {WIDTH} {HEIGHT}", class_="drawing", role="img")


def _arrow(ends: np.ndarray, radii: np.ndarray, middle: np.ndarray, chance: float) -> Markup:
    across = (ends[1] - ends[0]) @ [[0, 1], [-1, 0]]
    bend = middle + 0.1 * across  # so that a move and its reverse stay apart
    inward = (bend - ends) / np.linalg.norm(bend - ends, axis=1, keepdims=True)
    width = 1 + 6 * chance
    start, tip = ends + inward * (radii[:, None] + 3)
    base = tip + inward[1] * (7 + width)
    side = inward[1] @ [[0, 1], [-1, 0]] * (3 + 0.7 * width)
    return tag(
        "g",
        tag("path", d=f"M{_at(start)} Q{_at(bend)} {_at(base)}", stroke_width=width),
        tag("polygon", points=f"{_at(tip)} {_at(base + side)} {_at(base - side)}"),
        class_="arrow",
        opacity=min(1.0, 0.4 + chance),
    )


def latent_tree(names: Sequence[str], edges: Sequence[tuple[int, int, float]]) -> Markup:
    """Columns around the rim, hidden variables inside. Nodes past the columns are hidden."""
    neighbours: dict[int, list[int]] = defaultdict(list)
    for a, b, _ in edges:
        neighbours[a].append(b)
        neighbours[b].append(a)
    far = _walk(neighbours, 0)[0][-1]
    order, parents = _walk(neighbours, far)
    path = [order[-1]]
    while path[-1] != far:
        path.append(parents[path[-1]])
    order, parents = _walk(neighbours, path[len(path) // 2])  # from the middle of the longest path

    children: dict[int, list[int]] = defaultdict(list)
    for node in order[1:]:
        children[parents[node]].append(node)
    columns, stack = [], [order[0]]
    while stack:
        node = stack.pop()
        columns += [node] if node < len(names) else []
        stack += children[node]
    angle = {node: 2 * math.pi * slot / len(columns) for slot, node in enumerate(columns)}
    height: dict[int, int] = {}
    for node in reversed(order):
        height[node] = 1 + max((height[child] for child in children[node]), default=-1)
        if node >= len(names):
            angle[node] = float(np.mean([angle[child] for child in children[node]] or [0.0]))

    rim = max(170.0, 2.8 * len(columns))
    radius = {node: rim * (1 - height[node] / max(height[order[0]], 1)) for node in order}
    place = {node: _polar(radius[node], angle[node]) for node in order}
    strongest = max((strength for *_, strength in edges), default=0.0) or 1.0
    parts = []
    for a, b, strength in edges:
        line = f"M{_at(place[a])} L{_at(place[b])}"
        thickness = 0.7 + 3.5 * max(strength, 0.0) / strongest
        parts.append(tag("path", d=line, stroke_width=thickness, class_="edge"))
    for node in order:
        x, y = place[node]
        if node < len(names):
            leader = f"M{_at(place[node])} L{_at(_polar(rim + 5, angle[node]))}"
            parts += [tag("path", d=leader, class_="leader"), _spoke(names[node], rim, angle[node])]
        parts.append(
            tag("circle", cx=x, cy=y, r=4, class_="state" if node < len(names) else "hidden")
        )
    reach = rim + 20 + 7 * min(24, max(map(len, names)))
    width = max(2 * reach, WIDTH)
    box = f"{-width / 2:.0f} {-reach:.0f} {width:.0f} {2 * reach:.0f}"
    return tag("svg", *parts, viewBox=box, class_="drawing", role="img")


def _walk(neighbours: dict[int, list[int]], root: int) -> tuple[list[int], dict[int, int]]:
    """Nodes breadth first, and their parents."""
    order, parents = [root], {root: root}
    for node in order:
        fresh = [other for other in neighbours[node] if other not in parents]
        parents.update(dict.fromkeys(fresh, node))
        order += fresh
    return order, parents


def _spoke(name: str, rim: float, angle: float) -> Markup:
    flipped = math.cos(angle) < 0
    return tag(
        "text",
        shorten(name, 24),
        x=(rim + 10) * (-1 if flipped else 1),
        y=4,
        text_anchor="end" if flipped else "start",
        transform=f"rotate({math.degrees(angle) + 180 * flipped:.2f})",
    )


def _polar(radius: float, angle: float) -> np.ndarray:
    return radius * np.array([math.cos(angle), math.sin(angle)])


def _at(point: np.ndarray) -> str:
    return f"{point[0]:.1f},{point[1]:.1f}"
