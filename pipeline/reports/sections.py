"""The parts of the report that all families share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from spectrail.reports import drawings
from spectrail.reports.markup import Markup, section, table, tag
from spectrail.workers.task.family import Terms

BINS = 10  # of the calibration chart: the usual tenths
MOST_CANDIDATES = 8  # shown, so that the chart stays short
MOST_VERSIONS = 14  # listed; the chart shows all


def headline(
    terms: Terms, sizes: dict[str, int], loss: float | None, baseline_loss: float | None
) -> Markup:
    figures = {noun: f"{count:,}" for noun, count in sizes.items()}
    if loss is not None and baseline_loss is not None:
        figures[f"{terms.loss_unit}, held out"] = f"{loss / terms.nats:.3f}"
        figures["for the baseline"] = f"{baseline_loss / terms.nats:.3f}"
    return tag("div", *(tag("div", tag("b", v), k) for k, v in figures.items()), class_="figures")


def quality(terms: Terms, version: dict[str, Any]) -> Markup:
    unit, scale = terms.loss_unit, 1 / terms.nats
    caption = f"Loss in {unit} on held-out data. Lower is better."
    if version["loss"] is None:
        return section("Quality", "The log was too small to hold any of it out.", wide=False)
    baseline = terms.baseline.capitalize()
    rows = [
        ("This model", version["loss"], 0.0, "served"),
        *((c["name"], c["loss"], c["weight"], "") for c in _notable(version["candidates"])),
        (baseline, version["baseline_loss"], 0.0, "baseline"),
    ]
    if (figures := version["figures"]).get("pooled_share"):
        named = f"This model, naming the {figures['pooled_share']:.1%} that it pools"
        rows.insert(1, (named, figures["full_loss"], 0.0, "served"))
    if "kneser_ney_loss" in figures:
        rows.insert(-1, ("Kneser-Ney", figures["kneser_ney_loss"], 0.0, "baseline"))
    losses = [loss for _, loss, _, _ in rows]
    # A density's loss can be below zero. Then the bars start a little below the best.
    start = 0.0 if min(losses) >= 0 else min(losses) - np.ptp(losses) / 4
    length = max(losses) - start or 1.0
    cells = []
    for name, loss, weight, kind in rows:
        bar = tag("div", class_=f"bar {kind}", style=f"width:{(loss - start) / length:.1%}")
        track, share = tag("div", bar, class_="track"), f"{weight:.0%}" if weight else ""
        cells.append((tag("b", name) if kind else name, f"{loss * scale:.3f}", track, share))
    note = tag("p", "Candidates may have been scored on only part of it.")
    grid = table(("Model", "Loss", "", "Weight"), cells)
    return section("Quality", caption, grid, note, wide=False)


def _notable(candidates: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The model's parts, and the best of each other method. The blend is the model itself."""
    shown, methods = [], {"blend", "gated blend"}
    for candidate in sorted(candidates, key=lambda c: (-c["weight"], c["loss"])):
        method = candidate["name"].partition(",")[0]
        if candidate["weight"] or method not in methods:
            shown.append(candidate)
        methods.add(method)
    return sorted(shown[:MOST_CANDIDATES], key=lambda c: c["loss"])


def growth(terms: Terms, version: dict[str, Any]) -> Markup:
    """Loss against the size of the log."""
    curve = [(events, loss / terms.nats) for events, loss in version["figures"].get("curve", ())]
    if len(curve) < 2 or version["loss"] is None:
        return Markup()
    (fewer, before), (more, after) = curve[-2:]
    gain = (before - after) / np.log2(more / fewer)
    verdict = "More data should still help" if gain > 0.005 * after else "More data will add little"
    caption = (
        f"{verdict}: lately, each doubling has gained an n-gram model {gain:.3f} "
        f"{terms.loss_unit} on held-out data."
    )
    chart = drawings.by_size(
        curve, (version["events"], version["loss"] / terms.nats), terms.loss_unit
    )
    return section("Does more data help?", caption, chart)


class Reliability:
    """Counts of how often outcomes happened, by the probability that they were given."""

    def __init__(self) -> None:
        self.counts, self.predicted, self.happened = np.zeros((3, BINS))

    def add(self, chances: np.ndarray, happened: np.ndarray | int) -> None:
        """`happened` picks out the entries of `chances` that came true."""
        bins = np.clip(chances * BINS, 0, BINS - 1).astype(np.int64)
        self.counts += np.bincount(bins, minlength=BINS)
        self.predicted += np.bincount(bins, np.clip(chances, 0, 1), BINS)
        np.add.at(self.happened, bins[happened], 1)

    def section(self) -> Markup:
        shown = self.counts >= 5
        if not shown.any():
            return section("Calibration", "Too little was held out to show it.", wide=False)
        counts = self.counts[shown]
        chart = drawings.reliability(
            self.predicted[shown] / counts, self.happened[shown] / counts, counts
        )
        caption = "Held-out outcomes. Honest chances lie on the line."
        return section("Calibration", caption, chart, wide=False)


def spectrum(values: np.ndarray) -> Markup:
    if not len(values) or not values.max() > 0:
        return Markup()
    caption = "Each one well above the floor is a direction of hidden state that the log reveals."
    return section("Singular values", caption, drawings.spectrum(values))


def nights(terms: Terms, versions: Sequence[dict[str, Any]], served: int | None) -> Markup:
    unit, scale = terms.loss_unit, 1 / terms.nats

    def scaled(source: dict[str, Any] | None, key: str) -> float | None:
        return None if not source or source.get(key) is None else source[key] * scale

    def shown(value: float | None) -> str:
        return "" if value is None else f"{value:.3f}"

    lines: dict[str, Sequence[float | None]] = {
        "held out": [scaled(v, "loss") for v in versions],
        "baseline": [scaled(v, "baseline_loss") for v in versions],
        "new data, under the model served then": [scaled(v["drift"], "loss") for v in versions],
    }
    has_trend = sum(loss is not None for loss in lines["held out"]) > 1
    chart = (
        [drawings.by_version([v["version"] for v in versions], lines, unit)] if has_trend else []
    )
    rows = (
        (
            v["version"],
            str(v["created"])[:16].replace("T", " "),
            f"{v['events']:,}",
            shown(scaled(v, "loss")),
            shown(scaled(v["drift"], "loss")),
            f"{v['drift']['unknown_share']:.2%}" if v["drift"] else "",
            "" if (share := (v["drift"] or {}).get("flagged_share")) is None else f"{share:.2%}",
            _standing(v, served),
        )
        for v in reversed(versions[-MOST_VERSIONS:])
    )
    size = f"{terms.item.title()}s"
    head = ("Version", "Built (UTC)", size, "Held out", "New data", "Unknown", "Flagged", "")
    caption = f"Loss in {unit}. New data that scores well above the held-out figure is drift."
    return section("Night by night", caption, *chart, table(head, rows))


def _standing(version: dict[str, Any], served: int | None) -> str:
    if version["version"] == served:
        return tag("b", "served")
    return f"held back: {version['held_back']}" if version["held_back"] else ""


def strangest(noun: str, head: Sequence[str], rows: Sequence[Sequence[object]]) -> Markup:
    caption = (
        f"Among the held-out {noun}, with the most surprising part marked. An anomaly of 3 is one "
        "in a thousand. The score command ranks a whole log, with ids."
    )
    return section(f"Strangest {noun}", caption, table(head, rows)) if rows else Markup()
