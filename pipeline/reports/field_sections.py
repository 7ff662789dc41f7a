"""What the report says of each field."""

from typing import Any

import numpy as np

from spectrail.models.sequence import SequenceModel
from spectrail.reports.markup import Markup, chip, join, label, section, table
from spectrail.solver.predict.fields.model import FieldModel
from spectrail.solver.statistics.fields.parents import NONE
from spectrail.solver.statistics.fields.schema import MISSING, SYMBOL

MOST_VALUES = 4  # of a category, that are shown
_LEAST_WEIGHT = 1e-9  # of a lag that is in use


def field_sections(model: SequenceModel, version: dict[str, Any]) -> list[Markup]:
    fields, summary = model.contents.predictor.fields, model.contents.predictor.summary
    if not (fields and summary):
        return []
    names, figures = list(model.contents.coder.fields), version["figures"].get("fields", {})
    seen = summary.field_features if summary.of_fields else np.zeros(0, int)
    informing = set(fields.memory.feature_owners[seen].tolist())

    def ends(place: int, null: int) -> tuple[str, str, str]:
        nats = figures.get(names[place], {}).get("log_likelihood")
        shown = "" if nats is None else f"{nats:.3f}"
        return (
            f"{fields.usual_chances(place)[null]:.1%}",
            shown,
            "yes" if place in informing else "no",
        )

    numbers, categories = [], []
    for number, (place, field) in enumerate(fields.schema.numbers.items()):
        own = figures.get(names[place], {})
        usual = " to ".join(
            f"{x:.4g}" for x in field.logged(np.array(field.levels[:1] + field.levels[-1:]))
        )
        errors = (f"{own[key]:.4g}" if key in own else "" for key in ("error", "last_value_error"))
        covered = f"{own['covered']:.0%}" if "covered" in own else ""
        row = label(names[place]), usual, _looks_back(fields, number), *errors, covered
        numbers.append((*row, *ends(place, MISSING)))
    for place, category in fields.schema.categories.items():
        alphabet, chances = model.contents.coder.fields[names[place]], fields.usual_chances(place)
        assert alphabet
        commonest = np.argsort(-chances[:-1], kind="stable")[:MOST_VALUES].tolist()
        commonest = [code for code in commonest if chances[code] >= 0.005]
        values = join(chip(f"{label(alphabet.value_of(c))} {chances[c]:.0%}") for c in commonest)
        baseline = figures.get(names[place], {}).get("baseline_log_likelihood")
        row = label(names[place]), values, _first_parent(fields, place, names)
        shown = "" if baseline is None else f"{baseline:.3f}"
        categories.append((*row, shown, *ends(place, category.n_codes - 1)))

    last = "Null", "Log-likelihood", "Informs"
    said = (
        " The log-likelihood is in nats an event, on held-out data. A field informs if it tells "
        "something of the symbols, the times or the outcomes to come."
    )
    of_numbers = section(
        "Fields: numbers",
        "The error is the mean absolute error one step ahead, beside that of repeating the last "
        "value. About 90% of values should fall within the 90% interval." + said,
        table(
            ("Field", "Nine in ten", "Looks back", "Error", "Last value's", "Within", *last),
            numbers,
        ),
    )
    of_categories = section(
        "Fields: categories",
        "The baseline is the log-likelihood of each value's share of the whole log." + said,
        table(("Field", "Commonest", "Depends most on", "Baseline", *last), categories),
    )
    return [of_numbers] * bool(numbers) + [of_categories] * bool(categories)


def _looks_back(fields: FieldModel, number: int) -> str:
    """The recent events that its regression uses, and the seasons."""
    memory, lags = fields.memory, fields.memory.constants.lags
    weights = fields.regressions.weights[-1, 1 + len(memory.constants.indicators) :, number]
    used = lags[np.abs(weights).reshape(len(lags), memory.width).max(axis=1) > _LEAST_WEIGHT]
    recent = int(np.count_nonzero(used == np.arange(1, len(used) + 1)))
    runs = np.split(used[recent:], np.flatnonzero(np.diff(used[recent:]) > 1) + 1)
    seasons = ", ".join(f"{int(np.median(run)):,}" for run in runs if len(run))
    return f"{recent}, and around {seasons}" if seasons else str(recent)


def _first_parent(fields: FieldModel, place: int, names: list[str]) -> str:
    if (parent := int(fields.forest.parents[fields.forest.roots[place]])) == NONE:
        return "nothing"
    lag, column = divmod(parent, len(fields.schema.sizes))
    owners = [*names, *(names[each] for each in fields.schema.numbers)]
    name = "the symbol" if column == SYMBOL else label(owners[column - 1])
    return f"{name}, {lag} back" if lag else name
