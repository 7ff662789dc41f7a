"""`paths`: how episodes get to a target, and where they drop out."""

from typing import Annotated, Any

import typer

import spectrail
from spectrail.cli.options import Model, Version
from spectrail.cli.output import AsJson, say, say_json, say_table
from spectrail.cli.predict import percent, targets_of
from spectrail.errors import InputError


def paths(
    model: Model,
    target: Annotated[
        list[str],
        typer.Option(metavar="SYMBOL", help="The symbol to reach. Repeat it for any of several."),
    ],
    top: Annotated[int, typer.Option(min=1, metavar="K", help="List so many of each.")] = 10,
    version: Version = None,
    as_json: AsJson = False,
) -> None:
    """The funnel to a symbol, the common ways there and out, and the steps that move its chance."""
    from spectrail.models.paths import ASSOCIATION

    loaded = spectrail.load(model, version)
    if not isinstance(loaded, spectrail.SequenceModel):
        raise InputError(f"{model} is a tree model, which has no steps. Use `spectrail predict`.")
    found, goal = loaded.paths(targets_of(loaded, target), top), " or ".join(target)
    if as_json:
        return say_json(_plain(found))
    whose = "the log's episodes" if found["source"] == "log" else "episodes that the model drew"
    say(f"{percent(found['share'])} of {whose} reach {goal}.")
    stages = [(s["symbol"], percent(s["share"]), percent(s["reach"])) for s in found["funnel"]]
    _show(
        "The funnel, or the steps that at least half of them pass, in their usual order:",
        ("", "of all episodes", f"go on to {goal}"),
        stages,
    )
    for key, title in (
        ("to_target", "there, of those that reach it"),
        ("dropping_out", "out, of the others"),
    ):
        ways = [
            (percent(way["share"]), " > ".join(map(_name, way["path"])) or "(no event)")
            for way in found[key]
        ]
        _show(f"The common ways {title}:", ("share", "each step's first time"), ways)
    steps = [
        (
            s["symbol"],
            *("" if s[k] is None else percent(s[k]) for k in ("before", "after", "observed")),
        )
        for s in found["steps"]
    ]
    _show(
        "The steps that move the chance most, when they first come:",
        ("", "before", "after", "observed"),
        steps,
    )
    say("", ASSOCIATION)


def _show(title: str, head: tuple[str, ...], rows: list[Any]) -> None:
    if rows:
        say("", title)
        say_table([head, *rows])


def _name(symbol: Any) -> str:
    return "(other)" if symbol is spectrail.OTHER else str(symbol)


def _plain(found: dict[str, Any]) -> dict[str, Any]:
    """In JSON, null stands for the rarer symbols."""
    for way in (*found["to_target"], *found["dropping_out"]):
        way["path"] = [None if step is spectrail.OTHER else step for step in way["path"]]
    return found
