"""What the report says of times and attributes."""

from typing import Any

import numpy as np

from spectrail.data.values.canonical import canonical
from spectrail.models.covariates import shown_duration
from spectrail.models.sequence import SequenceModel
from spectrail.reports.markup import Markup, label, section, table, tag
from spectrail.solver.core.columns import NULL
from spectrail.solver.predict.summary import Summary

MOST_WAITS = 15  # rows of the table, which then fits a screen


def covariate_sections(model: SequenceModel) -> list[Markup]:
    waits = [_waits(model)] if model.contents.layout.time else []
    return waits + ([_attributes(model)] if model.contents.coder.attributes else [])


def _waits(model: SequenceModel) -> Markup:
    predictor = model.contents.predictor
    assert predictor.gaps
    histograms = predictor.gaps.histograms
    bins, counts, paired = histograms.bins, histograms.counts["gap_pairs"], histograms.paired
    spent = counts @ bins.middles
    rows = []
    for cell in np.argsort(-spent, kind="stable")[: min(MOST_WAITS, np.count_nonzero(spent))]:
        waits = bins.quantiles(counts[[cell, cell]].astype(float), np.array([0.5, 0.9]))
        share = spent[cell] / spent.sum()
        rows.append(
            (
                *(_ranked(model, rank, paired) for rank in divmod(int(cell), paired)),
                f"{counts[cell].sum():,}",
                *(shown_duration(wait, model.contents.layout) for wait in waits.tolist()),
                f"{share:.1%}",
                tag("div", class_="bar", style=f"width: {120 * spent[cell] / spent.max():.0f}px"),
            )
        )
    caption = "The waits that add up to the most time, over the whole log. "
    caption += f"{counts[:, 0].sum() / max(counts.sum(), 1):.0%} of all gaps are exactly zero."
    if predictor.adjustment and predictor.adjustment.sees_times:
        caption += " The times so far also tell which symbol comes next."
    head = ("After", "Until", "Waits", "Median", "Nine in ten within", "Share of the time", "")
    return section("Where the time goes", caption, table(head, rows))


def _attributes(model: SequenceModel) -> Markup:
    found = zip(
        model.contents.coder.attributes.items(), model.contents.predictor.findings, strict=True
    )
    rows = [
        (
            label(name),
            "yes" if finding["matters"] else "no",
            f"{finding.get('evidence', 0):.1f}",
            f"{finding['null_share']:.0%}",
            f"{_who(finding, alphabet)}: {_effect(model, finding)}" if finding["matters"] else "",
        )
        for (name, alphabet), finding in sorted(
            found, key=lambda pair: (-pair[1]["matters"], -pair[1].get("evidence", 0))
        )
    ]
    caption = (
        "An attribute matters if it tells something that the events so far do not. The evidence is "
        "in standard errors. The model leaves the others out. These are associations, not causes."
    )
    head = ("Attribute", "Matters", "Evidence", "Null", "Clearest effect")
    return section("Attributes", caption, table(head, rows))


def _who(finding: dict[str, Any], alphabet: Any) -> str:
    if "trend" in finding:
        return "The higher it is"
    if "from" in finding:
        return f"From {canonical(alphabet.edges[finding['from'] - 1])} up"
    code = finding["code"]
    return "If null" if code == NULL else f"If {label(alphabet.value_of(code))}"


def _effect(model: SequenceModel, finding: dict[str, Any]) -> str:
    classes = _summary(model).n_classes
    if "symbol" in finding:
        symbol = finding["symbol"]
        name = "the end" if symbol == classes else _ranked(model, symbol, classes)
        said = f"{name} is {'more' if finding['rises'] else 'less'} likely"
    else:
        said = f"waits are {'longer' if finding['rises'] else 'shorter'}"
    if finding.get("after") == classes:
        return f"{said} at the start"
    sides = [side for side in ("after", "before") if side in finding]
    return " ".join([said, *(f"{side} {_ranked(model, finding[side], classes)}" for side in sides)])


def _ranked(model: SequenceModel, rank: int, count: int) -> str:
    if rank >= count - 1:
        return "(a rarer symbol)"
    event = model.shared.book.event(int(_summary(model).ranked[rank]))
    return label(
        event if model.contents.coder.actions is None or event[0] is not None else event[1]
    )


def _summary(model: SequenceModel) -> Summary:
    assert model.contents.predictor.summary
    return model.contents.predictor.summary
