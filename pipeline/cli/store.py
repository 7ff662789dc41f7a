"""The commands that look after a store."""

import shlex
from typing import Annotated, Any

import typer

import spectrail
from spectrail.cli import options, wording
from spectrail.cli.output import AsJson, say, say_json, say_table, tell
from spectrail.flags import flag
from spectrail.options.table import OPTIONS

_VERSIONS_SHOWN = 10  # to fit a screen; the JSON has more


@options.with_flags_of("solve")
def solve(
    store: options.Store,
    promote: Annotated[bool, typer.Option("--promote", help="Serve the new version.")] = False,
    as_json: AsJson = False,
    **flags: Any,
) -> None:
    """Make a new version from the sketch, reading no log."""
    result = spectrail.solve(store, promote=promote, **flags)
    if as_json:
        return say_json(result)
    family, version = result["family"], result["version"]
    rows = [
        (
            c["name"],
            wording.loss(c["loss"], family),
            f"{c['weight']:.0%}" if c["weight"] else "",
            f"adds {wording.loss(c['adds'], family)}" if "adds" in c else "",
        )
        for c in result["candidates"]
    ]
    if rows:
        head = ("Candidate", f"Held-out {wording.terms(family).loss_unit}", "Weight", "")
        say_table([head, *rows], indent=0)
        say("")
    say(f"Version {version}: {wording.quality(result)}.")
    if result["served_version"] == version:
        say("It is served.")
    else:
        say(f"To serve it: spectrail promote {shlex.quote(store)} --version {version}")


def status(store: options.Store, as_json: AsJson = False) -> None:
    """Show a store's totals, saved flags and versions."""
    result = spectrail.status(store)
    if as_json:
        return say_json(result)
    family, served = result["family"], result["served_version"]
    rows = [("Logs", ", ".join(result["settings"]["logs"])), ("Holds", wording.totals(result))]
    rows += [("Flags", _flags(result["settings"]) or "the defaults")]
    rows += wording.left_out(result)
    rows += [("Digest", result["digest"]), ("Updated", _time(result["updated"]) + " UTC")]
    say_table([*rows, ("Served", f"version {served}" if served else "no model yet")], indent=0)
    versions = result["versions"]
    shown = [v for v in versions if v in versions[-_VERSIONS_SHOWN:] or v["version"] == served]
    if shown:
        items = f"{wording.terms(family).item.title()}s"
        head = ("Version", "Built (UTC)", "Method", items, "Held out", "Baseline", "New data", "")
        say("")
        say_table([head, *(_version_row(each, family, served) for each in shown)], indent=0)
        if _of_fields(shown[-1]) is None:
            say(f"Losses are in {wording.terms(family).loss_unit}.")
        else:
            say("Held out is the fields' log-likelihood, in nats an event (higher is better).")
    if result["held_back"]:
        say("", wording.held_back(result, store))


def _version_row(version: dict[str, Any], family: str, served: int | None) -> list[str]:
    standing = ["held back"] * bool(version["held_back"]) + ["not kept"] * (not version["kept"])
    losses = version["loss"], version["baseline_loss"], (version["drift"] or {}).get("loss")
    cells = [wording.loss(each, family) for each in losses]
    if (of_fields := _of_fields(version)) is not None:
        cells = [f"{of_fields:.3f}", "-", "-"]
    return [
        str(version["version"]),
        _time(version["created"]),
        version["method"],
        f"{version['events']:,}",
        *cells,
        "served" if version["version"] == served else ", ".join(standing),
    ]


def _of_fields(version: dict[str, Any]) -> float | None:
    """Their log-likelihood, where the events have nothing else to predict."""
    figures = version["figures"] or {}
    return figures.get("field_log_likelihood") if wording.is_certain(version["loss"]) else None


def _time(moment: str) -> str:
    return moment[:16].replace("T", " ")


def _flags(saved: dict[str, Any]) -> str:
    words = []
    for name, value in saved.items():
        if name not in OPTIONS or value == OPTIONS[name].default:
            continue
        value = "FILE" if name == "tree" else value
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        else:
            values = value if isinstance(value, list) else [value]
            words += [word for each in values for word in (flag(name), str(each))]
    return shlex.join(words)


def promote(
    store: options.Store,
    version: Annotated[int, typer.Option(help="A kept version.", metavar="N")],
    as_json: AsJson = False,
) -> None:
    """Serve a version: a rollback, or one that was held back."""
    result = spectrail.promote(store, version)
    if as_json:
        return say_json(result)
    say(f"Version {version} is served.")


def export(
    model: options.Model,
    out: Annotated[str, typer.Option(help="The file to write.", metavar="FILE")],
    version: options.Version = None,
    as_json: AsJson = False,
) -> None:
    """Write a model as one self-contained file."""
    result = spectrail.export(model, out, version)
    if as_json:
        return say_json(result)
    say(f"Wrote version {result['version']} to {out} ({wording.size(result['bytes'])}).")


@options.with_flags_of("verify")
def verify(store: options.Store, as_json: AsJson = False, **flags: Any) -> None:
    """Check every checksum, and name what is damaged."""
    result = spectrail.verify(store, **flags)
    if as_json:
        say_json(result)
    elif result["ok"]:
        groups = wording.counted(result["groups"], "group")
        say(f"Sound: every checksum holds in {groups} ({wording.size(result['bytes'])}).")
    if not result["ok"]:
        for fault in result["damaged"]:
            tell(f"Damaged: {fault['path']} {fault['cause']}.")
        tell(f"To repair it from the logs: spectrail build --store {shlex.quote(store)}")
        raise typer.Exit(1)


def clean(
    store: options.Store,
    purge: Annotated[
        bool,
        typer.Option("--purge", help="Also delete old versions and all uncommitted work."),
    ] = False,
    keep: Annotated[
        int | None,
        typer.Option(
            help="Versions to keep, beside the served one.",
            metavar="N",
            show_default="as for build",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Delete what nothing needs. Safe beside a running build."""
    result = spectrail.clean(store, purge=purge, keep=keep)
    if as_json:
        return say_json(result)
    versions = wording.counted(len(result["versions_kept"]), "version")
    say(
        f"Freed {wording.size(result['bytes_freed'])}. The store holds "
        f"{wording.size(result['bytes_kept'])}, with {versions}."
    )
