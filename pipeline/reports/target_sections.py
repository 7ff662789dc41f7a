"""What the report says of each --target: how episodes get there, and how well that was foreseen."""

from typing import Any

from spectrail.data.symbols.alphabet import OTHER
from spectrail.data.symbols.patterns import target_codes
from spectrail.models.paths import ASSOCIATION
from spectrail.models.sequence import SequenceModel
from spectrail.reports.markup import Markup, chip, join, label, section, table, tag
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.predict.predictor import Predictor
from spectrail.workers.families.sequence.outcomes import OPEN_STEPS, backtest_of

LISTED = 6  # ways and steps
BAR = 240  # pixels, for all the episodes


def target_sections(model: SequenceModel, held_out: Episodes, trial: Predictor) -> list[Markup]:
    contents, sections = model.contents, []
    for code in target_codes(contents.layout.settings.target, contents.coder.observations):
        symbol = model.shared.book.outcomes[code]
        found, name = model.paths(symbol, LISTED), label(symbol)
        foreseen = backtest_of(trial, code, held_out).figures()
        sections += [_funnel(name, found), _ways(name, found), _steps(name, found)]
        sections.append(_foreseen(name, foreseen, trial.codes.has_end))
    return sections


def _funnel(name: str, found: dict[str, Any]) -> Markup:
    stages = [(label(s["symbol"]), s["share"], _percent(s["reach"])) for s in found["funnel"]]
    rows = [
        (step, _percent(share), tag("div", class_="bar", style=f"width: {BAR * share:.0f}px"), on)
        for step, share, on in [
            ("(start)", 1, _percent(found["share"])),
            *stages,
            (name, found["share"], ""),
        ]
    ]
    caption = f"The steps that most episodes pass on their way to {name}. {ASSOCIATION}"
    head = ("Step", "Of all episodes", "", f"Go on to {name}")
    return section(f"The funnel to {name}", caption, table(head, rows))


def _ways(name: str, found: dict[str, Any]) -> Markup:
    rows = [
        (
            kind,
            _percent(way["share"]),
            join(chip("(other)" if s is OTHER else label(s)) for s in way["path"]),
        )
        for key, kind in (("to_target", "get there"), ("dropping_out", "drop out"))
        for way in found[key]
    ]
    caption = "The commonest ways. A step is shown only the first time that an episode takes it."
    return section(
        f"Ways to {name}, and out", caption, table(("Of those that", "Share", "Way"), rows)
    )


def _steps(name: str, found: dict[str, Any]) -> Markup:
    rows = [
        (label(step["symbol"]), *(_percent(step[key]) for key in ("before", "after", "observed")))
        for step in found["steps"]
    ]
    caption = (
        f"The chance of {name} just before a step first comes and just after, and how often it "
        "did follow."
    )
    head = ("Step", "Before", "After", "Observed")
    return section(f"What moves the chance of {name}", caption, table(head, rows), wide=False)


def _foreseen(name: str, figures: dict[str, Any], has_end: bool) -> Markup:
    title = f"Was {name} foreseen?"
    if figures["auc"] is None:
        return section(title, "Too little was held out to show it.", wide=False)
    rows = [
        (f"{band['events']:,}", _percent(band["predicted"]), _percent(band["observed"]))
        for band in figures["calibration"]
    ]
    caption = (
        f"Its chance {'before the end' if has_end else f'within {OPEN_STEPS} steps'}, after each "
        f"event of episodes that the model never saw. The AUC is {figures['auc']:.3f}, where "
        "guessing gets 0.5."
    )
    return section(title, caption, table(("Events", "The model said", "It came"), rows), wide=False)


def _percent(share: float | None) -> str:
    if share is None:
        return ""
    return "<0.01%" if 0 < share < 1e-4 else f"{100 * share:.3g}%"
