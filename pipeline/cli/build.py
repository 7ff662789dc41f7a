"""The `build` command."""

import shlex
from typing import Annotated, Any

import typer

import spectrail
from spectrail.cli import wording
from spectrail.cli.options import with_flags_of
from spectrail.cli.output import AsJson, say, say_json, say_table, tell
from spectrail.cli.wording import counted

HELD_BACK = 3  # the exit code, after those of a failure and of a wrong call
_QUESTIONS = {"tree": "--given COL=VALUE --target COL"}  # where `predict` takes no history


@with_flags_of("build")
def build(
    store: Annotated[str, typer.Option(help="A folder or an object-store URL.", metavar="DIR")],
    logs: Annotated[
        list[str] | None,
        typer.Argument(
            help="Files, folders, globs or URLs: the whole log. The store saves them.",
            metavar="[LOGS]...",
            show_default=False,
        ),
    ] = None,
    as_json: AsJson = False,
    **flags: Any,
) -> None:
    """Bring a store up to date with its logs, and solve it.

    The first build, the nightly build and the resume are this one command.
    Most logs need only the first six flags, and columns with usual names need none.
    """
    result = spectrail.build(logs, store, **flags).to_json()
    if as_json:
        say_json(result)
    elif flags["dry_run"]:
        say(_plan(result))
    else:
        _summarise(result, store)
    if result["held_back"]:
        tell(wording.held_back(result, store))
        raise typer.Exit(0 if flags["dry_run"] else HELD_BACK)


def _plan(result: dict[str, Any]) -> str:
    plan, item = result["plan"], wording.terms(result["family"]).item
    steps = ["choose a basis"] * plan["new_basis"]
    if plan["units"]:
        events = counted(plan["events_to_read"], item)
        files = counted(plan["files_to_read"], "file")
        steps.append(f"read about {events} from {files} in {counted(plan['units'], 'unit')}")
    if plan["events_to_remove"]:
        steps.append(f"subtract {counted(plan['events_to_remove'], item)}")
    steps += ["solve"] * plan["solve"]
    if not steps:
        return "Nothing new: a build would read and solve nothing."
    return f"A build would {', then '.join(steps)}. Nothing was changed."


def _summarise(result: dict[str, Any], store: str) -> None:
    family, served, seconds = result["family"], result["served_version"], result["seconds"]
    item = wording.terms(family).item
    verbs = {"events_read": "read", "events_resumed": "resumed", "events_removed": "subtracted"}
    work = [f"{verb} {counted(result[key], item)}" for key, verb in verbs.items() if result[key]]
    if not work and not result["solved"]:
        say("Nothing new: read nothing and solved nothing.")
    rows = [("Log", wording.totals(result))]
    if work or result["solved"]:
        stages = ", ".join(
            f"{name} {spent:.1f}" for name, spent in seconds.items() if spent >= 0.05
        )
        took = f"{sum(seconds.values()):.1f} s" + f" ({stages})" * bool(stages)
        rows.append(("This run", f"{', '.join(work) or 'read nothing'}, in {took}"))
    rows += wording.left_out(result)
    if result["rebased"]:
        rows.append(("Rebased", result["rebased"]))
    if result["drift"]:
        rows.append(("Drift", wording.drift(result["drift"], family)))
        rows += [("Outcome", wording.outcome(each)) for each in result["drift"].get("outcomes", ())]
    if result["solved"]:
        rows.append((f"Version {result['latest_version']}", wording.quality(result)))
    if result["warm_since"]:
        rows.append(("Solved", f"warm, with the structure of version {result['warm_since']}"))
    elif result["solved_afresh"]:
        rows.append(("Solved", f"afresh, since {result['solved_afresh']}"))
    if rewards := (result["figures"] or {}).get("rewards"):
        rows.append(("Rewards", wording.rewards(rewards)))
    rows.append(("Served", f"version {served}" if served else "no model yet"))
    say_table(rows, indent=0)
    quoted = shlex.quote(store)
    if served is None:
        say("", f"Next: spectrail solve {quoted}")
    elif result["solved"] and not result["held_back"]:
        question = f"predict {quoted} {_QUESTIONS.get(family, '[SYMBOL...]')}"
        if "field_log_likelihood" in (result["figures"] or {}):
            question = f"forecast {quoted} --history @RECORDS.json"
        say("", "Next:", f"  spectrail {question}")
        say(*[f"  spectrail plan {quoted}"] * bool(rewards))
        say(f"  spectrail evaluate {quoted} OTHER_LOGS")
        say(f"  spectrail report {quoted} --out report.html")
