"""Figures as people read them."""

import math
import shlex
from typing import Any


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def size(count: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:,.1f} {unit}"
    return counted(count, "byte")


def item(family: str) -> str:
    return "row" if family == "tree" else "event"


def loss_unit(family: str) -> str:
    return "nats per row" if family == "tree" else "bits per event"


def loss(nats: float | None, family: str) -> str:
    return "-" if nats is None else f"{nats if family == 'tree' else nats / math.log(2):.3f}"


def totals(result: dict[str, Any]) -> str:
    family = result["family"]
    episodes = "" if family == "tree" else f" in {counted(result['episodes'], 'episode')}"
    files = counted(result["files"], "file")
    return f"{counted(result['events'], item(family))}{episodes}, from {files}"


def quality(result: dict[str, Any]) -> str:
    family = result["family"]
    if result["loss"] is None:
        return "the log is too small to hold any of it out"
    baseline = "independent columns" if family == "tree" else "bigram counts"
    return (
        f"{loss(result['loss'], family)} {loss_unit(family)} on held-out data, where {baseline} "
        f"get {loss(result['baseline_loss'], family)} (lower is better)"
    )


def drift(found: dict[str, Any], family: str) -> str:
    return (
        f"the served model scored {loss(found['loss'], family)} {loss_unit(family)} on the new "
        f"data, against its usual {loss(found['usual_loss'], family)}; "
        f"{found['unknown_share']:.1%} unknown symbols"
    )


def held_back(result: dict[str, Any], store: str) -> str:
    return (
        f"{result['held_back']} Version {result['served_version']} is served. Mend the logs "
        f"and build again, or accept it: spectrail promote {shlex.quote(store)} --version "
        f"{result['latest_version']}"
    )
