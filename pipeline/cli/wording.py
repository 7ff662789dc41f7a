"""Figures as people read them."""

import math
import shlex
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spectrail.workers.task.family import Terms


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def size(count: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:,.1f} {unit}"
    return counted(count, "byte")


def terms(family: str) -> "Terms":
    from spectrail.workers.families.registry import FAMILIES

    return FAMILIES[family].terms


def loss(nats: float | None, family: str) -> str:
    return "-" if nats is None else f"{nats / terms(family).nats:.3f}"


def totals(result: dict[str, Any]) -> str:
    item = terms(result["family"]).item
    episodes = f" in {counted(result['episodes'], 'episode')}" if item == "event" else ""
    if result["running"]:
        rule = f" by --idle {result['idle']}" if result["idle"] else ""
        episodes += f" ({result['running']:,} still running{rule})"
    return f"{counted(result['events'], item)}{episodes}, from {counted(result['files'], 'file')}"


def left_out(result: dict[str, Any]) -> list[tuple[str, str]]:
    nulls = [("Nulls", f"{counted(result['nulls'], 'row')} dropped")] if result["nulls"] else []
    return nulls + [("Skipped", url) for url in result["skipped_files"]]


def is_certain(nats: float | None) -> bool:
    """Whether a loss shows as 0.000 bits, as that of symbols does where events have only fields."""
    return nats is not None and nats < 0.0005 * math.log(2)


def quality(result: dict[str, Any]) -> str:
    family = result["family"]
    if result["loss"] is None:
        return "the log is too small to hold any of it out"
    figures = result["figures"] or {}
    rivals = f"{terms(family).baseline} get {loss(result['baseline_loss'], family)}"
    if "kneser_ney_loss" in figures:
        rivals += f" and Kneser-Ney {loss(figures['kneser_ney_loss'], family)}"
    said = (
        f"{terms(family).loss(result['loss'])} on held-out data, where {rivals} (lower is better)"
    )
    if (fields := figures.get("field_log_likelihood")) is not None:
        of_fields = f"the fields have a log-likelihood of {fields:.3f} nats an event"
        if is_certain(result["loss"]):
            return f"{of_fields} on held-out data (higher is better)"
        said += f"; {of_fields}"
    if not figures.get("pooled_share"):
        return said
    return (
        f"{said}; {loss(figures['full_loss'], family)} if it had to name the "
        f"{figures['pooled_share']:.2%} of events that it pools as other"
    )


def rewards(facts: dict[str, Any]) -> str:
    said = [f"{facts['mean']:,.4g} a step on average"]
    if facts["nulls"]:
        said.append(counted(facts["nulls"], "null"))
    if facts["cut_off_at"]:
        said.append(f"episodes of {facts['cut_off_at']:,} steps were taken as cut off, not ended")
    return "; ".join(said)


def outcome(found: dict[str, Any]) -> str:
    """How the served model foresaw a target in the new data."""
    if not found["events"]:
        return f"{found['target']}: no outcome is known yet in the new data"
    said = (
        f"{found['target']} came after {100 * found['observed_rate']:.3g}% of the new events, and "
        f"the served model foresaw {100 * found['predicted_rate']:.3g}%; log loss "
        f"{found['log_loss']:.3g}, where a constant rate gets {found['baseline_log_loss']:.3g}"
    )
    return said if found["auc"] is None else f"{said}; AUC {found['auc']:.3f}"


def drift(found: dict[str, Any], family: str) -> str:
    scored = "too little of the new data was sampled to score it"
    if found["loss"] is not None:
        scored = (
            f"the served model scored {terms(family).loss(found['loss'])} on the new "
            f"data, against its usual {loss(found['usual_loss'], family)}"
        )
    said = [scored, f"{found['unknown_share']:.1%} unknown symbols"]
    if is_certain(found["loss"]) and is_certain(found["usual_loss"]):
        del said[0]
    if (flagged := found.get("flagged_share")) is not None:
        said.append(f"{flagged:.1%} flagged, where 1% is usual")
    return "; ".join(said)


def held_back(result: dict[str, Any], store: str) -> str:
    return (
        f"{result['held_back']} Version {result['served_version']} is served. Mend the logs "
        f"and build again, or accept it: spectrail promote {shlex.quote(store)} --version "
        f"{result['latest_version']}"
    )
