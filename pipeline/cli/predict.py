"""`predict`, `reach` and `forecast`: questions to a model, which read no log."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

import typer

import spectrail
from spectrail.cli.options import Model, Version
from spectrail.cli.output import AsJson, say, say_json, say_table, tell
from spectrail.cli.wording import counted
from spectrail.errors import InputError

SHOWN = 10  # outcomes printed for a person, unless --top says otherwise
LEAST_SHOWN = 0.0005  # a smaller chance would round to 0.0%
BAR = 30  # characters for a chance of one, which leaves a line room for the symbol

Symbols = Annotated[
    list[str] | None,
    typer.Argument(help="The episode so far, from its start.", show_default=False),
]
SymbolsOnly = Annotated[
    bool, typer.Option("--symbols-only", help="Rank only symbols, not the end.")
]
History = Annotated[
    str | None,
    typer.Option(
        metavar="JSON",
        help="The episode so far as a JSON list of records, compound symbols or "
        "(action, observation) pairs; or @FILE, which holds that list.",
    ),
]
Times = Annotated[
    str | None,
    typer.Option(
        metavar="JSON", help="When each event came: a JSON list of timestamps or numbers."
    ),
]
Now = Annotated[
    str | None, typer.Option(metavar="TIME", help="The episode has been silent until then.")
]
Given = Annotated[
    list[str] | None,
    typer.Option(metavar="COL=VALUE", help="An attribute, or a tree's known cell. Repeatable."),
]


def predict(
    model: Model,
    symbols: Symbols = None,
    history: History = None,
    top: Annotated[int | None, typer.Option(min=1, help="Give only the likeliest K.")] = None,
    symbols_only: SymbolsOnly = False,
    ahead: Annotated[int | None, typer.Option(min=1, help="Look T steps on.")] = None,
    action: Annotated[
        list[str] | None,
        typer.Option(help="The action to take next. Repeat it to roll out a plan."),
    ] = None,
    times: Times = None,
    now: Now = None,
    given: Given = None,
    target: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="Trees: a column wanted. Repeatable.")
    ] = None,
    version: Version = None,
    as_json: AsJson = False,
) -> None:
    """What comes next in an episode, or what the other cells of a table row hold."""
    from spectrail.models.answers import duration_json, next_json

    loaded = spectrail.load(model, version)
    if not isinstance(loaded, spectrail.SequenceModel):
        if symbols or history or ahead or action or symbols_only or times or now:
            raise InputError(
                f"{model} is a tree model. Ask with --given COL=VALUE and --target COL."
            )
        return _predict_cells(loaded, given or [], target, top, as_json)
    if target or (given and not loaded.contents.coder.attributes):
        raise InputError(
            f"{model} is a sequence model, and --given and --target are for trees. Give the "
            "episode so far as symbols, or build with --attribute to use --given."
        )
    events = events_of(loaded, symbols, history)
    plan, known = action or [], _known(loaded, times, given)
    tracker = loaded.track(events, **known)
    duration = (
        {} if plan or (ahead or 1) > 1 else duration_json(loaded, tracker, "time_to_next", now)
    )
    if len(plan) > 1 and ahead not in (None, len(plan)):
        raise InputError(f"{len(plan)} actions look {len(plan)} steps on. Leave out --ahead.")
    if len(plan) > 1 and now is not None:
        raise InputError("A plan of several actions starts at the last event. Leave out --now.")
    if len(plan) > 1:
        steps = loaded.rollout(events, plan, **known)
    else:
        steps = [tracker.predict(ahead=ahead or 1, action=plan[0] if plan else None, now=now)]
    if symbols_only:
        steps = [
            {s: p for s, p in each.items() if s not in (None, spectrail.OTHER)} for each in steps
        ]
    if as_json:
        results = [next_json(chances, top) for chances in steps]
        return say_json(
            {**results[-1], "steps": results} if len(plan) > 1 else results[0] | duration
        )
    for number, chances in enumerate(steps):
        distance = number + 1 if len(plan) > 1 else ahead or 1
        heading = "Next" if distance == 1 else f"{distance} steps on"
        taken = ", ".join(plan[: number + 1])
        say(f"{heading}, {after(events)}{f', taking {taken}' if plan else ''}:")
        _show(chances, top)
    _show_duration("Time to the next event", duration, loaded)


def reach(
    model: Model,
    symbols: Symbols = None,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="SYMBOL", help="The symbol to reach. Repeat it for any of several."),
    ] = None,
    within: Annotated[
        str | None,
        typer.Option(
            metavar="T", help="Look T steps on, or a duration such as 24h, not to the end."
        ),
    ] = None,
    history: History = None,
    times: Times = None,
    now: Now = None,
    given: Given = None,
    action: Annotated[
        str | None, typer.Option(help="The action to take first. Later ones are as in the log.")
    ] = None,
    precise: Annotated[
        bool, typer.Option("--precise", help="Follow the model's own futures, which is slow.")
    ] = False,
    version: Version = None,
    as_json: AsJson = False,
) -> None:
    """The chance that an episode reaches a symbol, and how many events it has left."""
    from spectrail.models.answers import duration_json

    loaded = spectrail.load(model, version)
    if not isinstance(loaded, spectrail.SequenceModel):
        raise InputError(f"{model} is a tree model, which has no steps. Use `spectrail predict`.")
    if (within is not None or action is not None) and not target:
        flag = "--action" if within is None else "--within"
        raise InputError(f"{flag} needs a symbol to reach. Add --target SYMBOL.")
    events = events_of(loaded, symbols, history)
    tracker = loaded.track(events, **_known(loaded, times, given))
    limit = int(within) if within and re.fullmatch(r"[-+]?[0-9]+", within) else within
    wanted = targets_of(loaded, target)
    chance = (
        tracker.reach(wanted, limit, action=action, precise=precise, now=now) if wanted else None
    )
    steps = (
        None
        if wanted and not loaded.contents.predictor.codes.has_end
        else tracker.expected_steps(now=now)
    )
    duration = duration_json(loaded, tracker, "time_left", now)
    if as_json:
        return say_json(
            {"probability": chance, "within": limit, "expected_steps": steps} | duration
        )
    if target and chance is not None:
        horizon = "before the end" if within is None else f"within {within}"
        horizon += " steps" * isinstance(limit, int)
        horizon += "" if action is None else f", taking {action}"
        say(f"Chance of {' or '.join(target)} {horizon}, {after(events)}: {percent(chance)}")
    if steps is not None:
        say(f"Expected events left: {steps:,.2f}")
    _show_duration("Time left", duration, loaded)


def forecast(
    model: Model,
    symbols: Symbols = None,
    history: History = None,
    ahead: Annotated[int, typer.Option(min=1, help="Look T steps on.")] = 1,
    top: Annotated[
        int | None, typer.Option(min=1, help="Give only a category's likeliest K.")
    ] = None,
    times: Times = None,
    given: Given = None,
    version: Version = None,
    as_json: AsJson = False,
) -> None:
    """The fields of an event to come, given that the episode goes on."""
    from spectrail.models.answers import forecast_json

    loaded = spectrail.load(model, version)
    if not isinstance(loaded, spectrail.SequenceModel):
        raise InputError(f"{model} is a tree model, which has no steps. Use `spectrail predict`.")
    events = events_of(loaded, symbols, history)
    found = forecast_json(loaded.forecast(events, ahead, **_known(loaded, times, given)), top)
    if as_json:
        return say_json(found)
    say(f"{'The next event' if ahead == 1 else f'{ahead} steps on'}, {after(events)}:")
    say_table((name, _described(each, top or 4)) for name, each in found["fields"].items())


def _described(field: dict[str, Any], top: int) -> str:
    if "values" in field:
        listed = [each for each in field["values"][:top] if each["probability"] >= LEAST_SHOWN]
        named = ("(null)" if each["value"] is None else each["value"] for each in listed)
        return ", ".join(
            f"{n} {percent(e['probability'])}" for n, e in zip(named, listed, strict=True)
        )
    low, *_, high = field["quantiles"].values()
    said = (
        f"mean {field['mean']:.6g}, median {field['median']:.6g}; 90% from {low:.6g} to {high:.6g}"
    )
    return said + (f"; null {percent(field['null'])}" if field["null"] >= LEAST_SHOWN else "")


def _known(model: Any, times: str | None, given: list[str] | None) -> dict[str, Any]:
    return {
        "times": None if times is None else _json_list(times, "--times"),
        "attributes": _cells(given or [], model.contents.coder.attributes),
    }


def _cells(given: list[str], columns: Any) -> dict[str, str]:
    known = {}
    for pair in given:
        # A column's name may itself hold "=".
        names = [name for name in columns if pair.startswith(f"{name}=")]
        name = max(names, key=len) if names else pair.partition("=")[0]
        if "=" not in pair or name in known:
            raise InputError(f"--given takes COL=VALUE, once for each column, not {pair!r}.")
        known[name] = pair[len(name) + 1 :]
    return known


def _show_duration(heading: str, found: dict[str, Any], model: Any) -> None:
    from spectrail.models.covariates import shown_duration

    for duration in found.values():
        durations = (
            duration["median"],
            duration["mean"],
            duration["quantiles"][0.05],
            duration["quantiles"][0.95],
        )
        median, mean, low, high = (
            shown_duration(each, model.contents.layout) for each in durations
        )
        say(f"{heading}, if it goes on: median {median}, mean {mean}; 90% from {low} to {high}")


def targets_of(model: Any, texts: list[str] | None) -> list[Any]:
    is_compound = model.family == "sequence" and len(model.contents.layout.observation) > 1
    return [_json_list(text, "--target") if is_compound else text for text in texts or []]


def events_of(
    model: "spectrail.SequenceModel", symbols: list[str] | None, history: str | None
) -> list[Any]:
    if symbols and history is not None:
        raise InputError("Give the episode either as symbols or with --history, not both.")
    if symbols and model.contents.coder.actions is not None:
        raise InputError(
            """This model has actions. Give pairs: --history '[["action", "observation"], ...]'."""
        )
    if symbols and len(model.contents.layout.observation) > 1:
        example = json.dumps([model.contents.layout.observation])
        raise InputError(f"This model has compound symbols. Give lists: --history '{example}'.")
    if symbols and not model.contents.layout.has_symbols:
        raise InputError(
            "This model's events have only fields. Give a JSON list of records: --history "
            "@RECORDS.json."
        )
    if history is not None and history.startswith("@"):
        try:
            history = Path(history[1:]).expanduser().read_text("utf-8-sig")
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or "it is not UTF-8 text"
            raise InputError(f"--history {history} cannot be read: {cause}.") from None
    events = _json_list(history, "--history") if history is not None else symbols or []
    for event, code in zip(events, model.shared.book.codes(events), strict=True):
        if code % model.contents.coder.stride == model.contents.coder.observations.size:
            tell(f"Warning: {event!r} was rare or absent in the log, and counts as other.")
    return events


def _json_list(text: str, flag: str) -> list[Any]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, list):
        records = """ or, of records, '[{"price": 3}]'""" if flag == "--history" else ""
        raise InputError(
            f"""{flag} must be a JSON list such as '["a", "b"]'{records}, not {text!r:.80}."""
        )
    return value


def _predict_cells(
    model: "spectrail.TreeModel",
    given: list[str],
    targets: list[str] | None,
    top: int | None,
    as_json: bool,
) -> None:
    from spectrail.models.answers import LEVELS, cells_json

    known = _cells(given, model.contents.coder.names)
    columns, quantiles = model.predict_with_quantiles(known, targets or None, LEVELS)
    if as_json:
        return say_json(cells_json(columns, quantiles, top))
    for column, chances in columns.items():
        say(f"{column}:{_spread(quantiles[column]) if column in quantiles else ''}")
        _show(chances, top)


def _spread(quantiles: dict[float, float]) -> str:
    lowest, low, median, high, highest = (f"{value:.7g}" for value in quantiles.values())
    return f" median {median}; 50% from {low} to {high}, and 90% from {lowest} to {highest}"


def _show(chances: dict[Any, float], top: int | None) -> None:
    from spectrail.models.answers import next_json

    outcome = next_json(chances, None)
    shown, rest = outcome["next"][: top or SHOWN], outcome["next"][top or SHOWN :]
    rows = [("(end)" if o["symbol"] is None else o["symbol"], o["probability"]) for o in shown]
    if rest:
        rows.append((f"({len(rest):,} more)", sum(o["probability"] for o in rest)))
    if outcome["other"] >= LEAST_SHOWN:
        rows.append(("(other)", outcome["other"]))
    say_table((name, percent(p).rjust(6), "#" * min(BAR, round(BAR * p))) for name, p in rows)


def percent(chance: float) -> str:
    return "<0.1%" if 0 < chance < 0.001 else f"{chance:.1%}"


def after(events: list[Any]) -> str:
    if not events:
        return "at the start"
    if isinstance(events[-1], dict):
        return f"after {counted(len(events), 'event')}"
    return f"after {'... ' * (len(events) > 5)}{', '.join(map(str, events[-5:]))}"
