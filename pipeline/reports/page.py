"""The report, put together."""

from collections.abc import Callable
from importlib.resources import files
from typing import Any

from spectrail.models.files import held_out, load
from spectrail.reports import sections
from spectrail.reports.markup import Markup, label, tag
from spectrail.reports.sequence_sections import sequence_sections
from spectrail.reports.tree_sections import tree_sections
from spectrail.state.status import status
from spectrail.workers.families.registry import FAMILIES

# Each gives its sections, and sizes for the header.
_OWN_SECTIONS: dict[str, Callable] = {"sequence": sequence_sections, "tree": tree_sections}
# Even a mistake in escaping could then run no script and fetch nothing.
_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


def render(store: str, version: int | None) -> tuple[str, int]:
    """The page, and the version that it describes."""
    state = status(store)
    model = load(store, version)
    number = model.contents.version
    described = next(entry for entry in state["versions"] if entry["version"] == number)
    family = state["family"]
    terms = FAMILIES[family].terms
    own, own_sizes = _OWN_SECTIONS[family](
        model, described, *held_out(store, number, model.contents.coder)
    )
    sizes = {f"{terms.item}s": described["events"]} | own_sizes
    name = label(store.rstrip("/").rpartition("/")[2])
    main = tag(
        "main",
        sections.quality(terms, described),
        *own,
        sections.growth(terms, described),
        sections.nights(terms, state["versions"], state["served_version"]),
    )
    style = Markup(files("spectrail.reports").joinpath("report.css").read_text("utf-8"))
    head = tag("head", _HEAD, tag("title", f"Spectrail: {name}"), tag("style", style))
    body = tag("body", _header(name, family, described, sizes), main)
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n", number


def _header(name: str, family: str, version: dict[str, Any], sizes: dict[str, int]) -> Markup:
    return tag(
        "header",
        tag("h1", name),
        tag(
            "p",
            f"Spectrail {family} model, version {version['version']}, method {version['method']}, "
            f"built {str(version['created'])[:10]}",
        ),
        sections.headline(FAMILIES[family].terms, sizes, version["loss"], version["baseline_loss"]),
    )
