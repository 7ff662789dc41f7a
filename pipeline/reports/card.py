"""A model or a build's result as a piece of HTML: a summary, and the report's main picture."""

import re
from contextlib import suppress
from importlib.resources import files
from typing import Any

from spectrail.errors import SpectrailError
from spectrail.models.files import load
from spectrail.reports import drawings, sections, sequence_sections
from spectrail.reports.markup import Markup, label, section, tag
from spectrail.workers.families.registry import FAMILIES


def model_html(model: Any) -> str:
    return _card(model.family, model, model.contents.result)


def result_html(result: Any) -> str:
    model = None
    if result.store and result.latest_version:
        with suppress(SpectrailError):  # the store may be gone, and the summary still stands
            model = load(result.store, result.latest_version)
    return _card(result.family, model, result)


def _card(family: str, model: Any, result: Any) -> str:
    terms, sizes, about, notes = FAMILIES[family].terms, {}, [], []
    if result:
        sizes[f"{terms.item}s"] = result.events
        if family == "sequence":
            sizes["episodes"] = result.episodes
        notes = [*filter(None, [result.held_back]), *result.warnings]
    if model:
        about = [
            f"version {model.contents.version}",
            f"method {model.contents.predictor.method}",
        ]
        named = "symbols" if family == "sequence" else "columns"
        sizes[named] = len(getattr(model, named))
    losses = (result.loss, result.baseline_loss) if result else (None, None)
    header = tag(
        "header",
        tag("p", ", ".join([f"Spectrail {family} {'model' if model else 'build'}", *about])),
        sections.headline(terms, sizes, *losses),
    )
    parts = [header, *(tag("p", note) for note in notes), *([_picture(model)] if model else [])]
    return str(tag("div", tag("style", _style()), *parts, class_="spectrail"))


def _picture(model: Any) -> Markup:
    if model.family == "tree":
        drawing = drawings.latent_tree(
            list(map(label, model.columns)), model.contents.predictor.edges()
        )
        return section("Tree", "Filled dots are columns, and open ones are hidden.", drawing)
    return sequence_sections.structure(model)[0]


def _style() -> Markup:
    """The report's rules, nested so that they leave the rest of the notebook alone."""
    rules = files("spectrail.reports").joinpath("report.css").read_text("utf-8")
    rules = re.sub(r"^(:root|body) ", "& ", rules, flags=re.MULTILINE)
    return Markup(f".spectrail {{ max-width: 1000px; {rules} header {{ padding: 12px 22px; }} }}")
