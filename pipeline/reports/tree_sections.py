"""What the report says of a latent tree."""

from typing import TYPE_CHECKING, Any

import numpy as np

from spectrail.reports import drawings, sections
from spectrail.reports.markup import Markup, chip, join, label, section, table
from spectrail.solver.core.rows import MISSING, Rows
from spectrail.workers.families.tree.measure import weigh_rows

if TYPE_CHECKING:
    from spectrail.models.tree import TreeModel
    from spectrail.solver.tree.models.predictor import TreePredictor

MOST_CELLS = 2_000_000  # put through the model for each section
STRANGEST = 10  # rows shown; `score` gives the rest
CELLS_SHOWN = 5  # of a row or a segment, which then fit one line
SEGMENTS_SHOWN = 8  # the largest, which fit a screen


def tree_sections(
    model: "TreeModel", version: dict[str, Any], held_out: Rows, trial: "TreePredictor"
) -> tuple[list[Markup], dict[str, int]]:
    names = [label(name) for name in model.contents.coder.names]
    rows = held_out.take(np.arange(min(len(held_out), MOST_CELLS // len(names))))
    caption = (
        "Filled dots are columns and open ones are hidden variables. Columns that depend on each "
        "other are near in the tree, and thicker lines are stronger ties."
    )
    own = [
        _reliability(rows, trial.on_ranges(trial.grids)).section(),
        section("Tree", caption, drawings.latent_tree(names, model.contents.predictor.edges())),
        _segments(model, names),
        _strangest(model, names, rows, trial),
        sections.spectrum(model.contents.predictor.singular_values),
    ]
    return own, {"columns": len(names)}


def _reliability(rows: Rows, trial: "TreePredictor") -> sections.Reliability:
    """Each cell's chances, given the rest of its row."""
    counts = sections.Reliability()
    for block, columns in trial.conditionals(rows):
        for codes, chances in zip(rows.codes[:, block], columns, strict=True):
            observed = codes != MISSING
            happened = np.arange(len(chances))[:, None] == codes[observed]
            counts.add(chances[:, observed].ravel(), happened.ravel())
    return counts


def _segments(model: "TreeModel", names: list[str]) -> Markup:
    """The largest states of one hidden node, each by the columns that set it most apart."""
    coder = model.contents.coder
    tree, grids = model.contents.predictor.segmenter, model.contents.predictor.grids
    if tree is None:
        return Markup()
    shares, tables = tree.tensors[tree.structure.root][0], tree.given_root()

    def described(column: int, state: int) -> Markup:
        chances, overall = tables[column][state], shares @ tables[column]
        if grid := grids.get(column):
            low, high = (grid.quantile(chances[:, None], level)[0] for level in (0.25, 0.75))
            ends = dict.fromkeys(
                np.format_float_positional(x, 4, fractional=False, trim="-") for x in (low, high)
            )
            return chip(f"{names[column]} {' to '.join(ends)}")
        own = int((chances * np.log(chances / overall)).argmax())
        return chip(f"{names[column]} = {label(coder.values(column)[own])} ({chances[own]:.0%})")

    apart = np.array([(each * np.log(each / (shares @ each))).sum(axis=1) for each in tables])
    listed = []
    for number, state in enumerate(np.argsort(-shares, kind="stable")[:SEGMENTS_SHOWN].tolist()):
        columns = [
            c for c in np.argsort(-apart[:, state])[:CELLS_SHOWN].tolist() if apart[c, state] > 0.01
        ]
        listed.append((number, f"{shares[state]:.0%}", join(described(c, state) for c in columns)))
    caption = (
        f"The largest of {len(shares)} hidden states, numbered as by score --states. A number is "
        "shown by its middle half, and a value with its share of the segment."
    )
    return section("Segments", caption, table(("State", "Rows", "What sets it apart"), listed))


def _strangest(model: "TreeModel", names: list[str], rows: Rows, trial: "TreePredictor") -> Markup:
    if not len(rows):
        return Markup()
    _, evidence, cells = weigh_rows(trial, rows)
    anomaly = model.contents.calibration.anomaly(evidence)
    chosen = np.argsort(-anomaly, kind="stable")[:STRANGEST]

    listed = []
    for row in chosen.tolist():
        known = [c for c in np.argsort(-cells[:, row]).tolist() if rows.codes[c, row] != MISSING]
        chips = (chip(names[c], "worst" if c == known[0] else "") for c in known[:CELLS_SHOWN])
        listed.append((f"{anomaly[row]:.1f}", join(chips)))
    caption = (
        "Among the held-out rows. An anomaly of 3 is one in a thousand. A row may be a person, so "
        "its values are not shown; the score command ranks a whole table."
    )
    return section("Strangest rows", caption, table(("Anomaly", "Least expected columns"), listed))
