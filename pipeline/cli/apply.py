"""`evaluate`, `score` and `report`: a model put to work on logs."""

from typing import Annotated, Any

import typer

import spectrail
from spectrail.cli import wording
from spectrail.cli.options import Logs, Model, Store, Version, with_flags_of
from spectrail.cli.output import AsJson, say, say_json, say_table
from spectrail.cli.predict import SymbolsOnly, percent, targets_of

Within = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Reach it in N steps, not by the end.")
]


@with_flags_of("score")
def evaluate(
    model: Model,
    logs: Logs,
    top: Annotated[
        int | None,
        typer.Option(min=1, metavar="K", help="Also rank the next symbol among the K likeliest."),
    ] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SYMBOL", help="Backtest the chance to reach it. Repeat it for any of several."
        ),
    ] = None,
    within: Within = None,
    version: Version = None,
    as_json: AsJson = False,
    **flags: Any,
) -> None:
    """How well a model predicts other logs. Column and shaping flags default to the model's."""
    loaded = spectrail.load(model, version)
    flags |= {"top": top, "target": targets_of(loaded, target), "within": within}
    result = spectrail.evaluate(loaded, logs, **flags)
    if as_json:
        return say_json(result)
    terms = wording.terms(result["family"])
    if "bits_per_event" in result:
        heading = "Bits per event, lower is better"
        key, baseline = "bits_per_event", "bigram baseline"
    else:
        heading = f"Mean log-likelihood in nats a {terms.item}, higher is better"
        key, baseline = "log_likelihood", terms.baseline
    rows = {"model": key, "Kneser-Ney baseline": f"kneser_ney_{key}", baseline: f"baseline_{key}"}
    if share := result.get("pooled_share"):
        rows[f"model, paying to name the {share:.2%} that it pools"] = f"full_{key}"
    if result.get("fields") and wording.is_certain(result[key] * terms.nats):
        say(f"{_size(result)}.")
    else:
        say(f"{_size(result)}. {heading}:")
        say_table((n, f"{result[k]:.4f}") for n, k in rows.items() if result.get(k) is not None)
    if (timed := result.get("time_log_likelihood")) is not None:
        say("", f"Log-likelihood of symbol and gap, higher is better: {timed:.4f} nats an event.")
    if fields := result.get("fields"):
        say("", "Log-likelihood of the fields in nats an event, higher is better:")
        every = {**fields, "(all together)": result["field_log_likelihood"]}
        say_table((name, f"{nats:8.4f}") for name, nats in every.items())
    if result.get("ranked_events"):
        say("", f"Ranking {result['ranked_events']:,} events, higher is better:")
        lists = {"model": "", baseline: "baseline_", "model, on symbols new to the episode": "new_"}
        ranked = [
            (name, f"{result[f'{who}recall_at_k']:.4f}", f"{result[f'{who}mrr_at_k']:.4f}")
            for name, who in lists.items()
            if result[f"{who}recall_at_k"] is not None
        ]
        say_table([("", f"Recall@{top}", f"MRR@{top}"), *ranked])
        say(f"The model's first guess was right {result['accuracy']:.1%} of the time.")
    if target:
        _show_backtest(_goal(target, within), result["outcome"])


@with_flags_of("score")
def score(
    model: Model,
    logs: Logs,
    out: Annotated[str, typer.Option(metavar="DIR", help="A folder or an object-store URL.")],
    top: Annotated[
        int | None, typer.Option(min=1, metavar="K", help="Add the K likeliest next symbols.")
    ] = None,
    symbols_only: SymbolsOnly = False,
    states: Annotated[
        bool, typer.Option("--states", help="Add each episode's last state, or each row's segment.")
    ] = False,
    target: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SYMBOL", help="Add the chance to reach it. Repeat it for any of several."
        ),
    ] = None,
    within: Within = None,
    now: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="Episodes have been silent until then. By default, the log's latest "
            "time, unless --ends open.",
        ),
    ] = None,
    events: Annotated[
        bool, typer.Option("--events", help="Write a row for each event, with its surprise.")
    ] = False,
    false_alarm_rate: Annotated[
        float | None,
        typer.Option(metavar="R", help="Add `flagged`, true for this share of ordinary rows."),
    ] = None,
    flagged_only: Annotated[
        bool, typer.Option("--flagged-only", help="Write only those rows, as for build --exclude.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace earlier scores.")] = False,
    version: Version = None,
    as_json: AsJson = False,
    **flags: Any,
) -> None:
    """Write each episode's or table row's probability and anomaly as Parquet."""
    flags |= {"symbols_only": symbols_only, "flagged_only": flagged_only}
    flags |= {"top": top, "states": states, "false_alarm_rate": false_alarm_rate}
    loaded = spectrail.load(model, version)
    flags |= {"target": targets_of(loaded, target), "within": within, "events": events, "now": now}
    result = spectrail.score(loaded, logs, out, overwrite=overwrite, **flags)
    if as_json:
        return say_json(result)
    say(f"Scored {_size(result)} into {out}.")
    if false_alarm_rate is not None:
        expected = false_alarm_rate * result["rows"]
        say(f"Flagged {result['flagged']:,}; false alarms alone would give about {expected:,.0f}.")
    if target:
        _show_likeliest(_goal(target, within), result)
    has_symbols = loaded.family != "sequence" or loaded.contents.layout.has_symbols
    shown = [_described(row, has_symbols) for row in result["strangest"]]
    if shown and (false_alarm_rate or not target):
        scale = "a surprise of 7 nats is about" if events else "an anomaly of 3 is"
        is_scaled = not (events and "worst field" in shown[0])  # a density has the log's units
        say("", f"The strangest{f' ({scale} one in a thousand)' * is_scaled}:")
        say_table([list(shown[0]), *(list(row.values()) for row in shown)])


def report(
    store: Store,
    out: Annotated[str, typer.Option(metavar="FILE.html", help="The page to write.")],
    version: Version = None,
    as_json: AsJson = False,
) -> None:
    """Write one self-contained page: quality, calibration, states or tree, and drift."""
    result = spectrail.report(store, out, version=version)
    if as_json:
        return say_json(result)
    say(f"Wrote {out}, about version {result['version']}. Open it in a browser.")


def _size(result: dict[str, Any]) -> str:
    if "episodes" not in result:
        return f"{result['rows']:,} rows"
    unknown = result["unknown_events"]
    note = f" ({unknown:,} with a rare or unseen symbol)" if unknown else ""
    return f"{result['events']:,} events{note} in {wording.counted(result['episodes'], 'episode')}"


def _goal(target: list[str], within: int | None) -> str:
    return f"{' or '.join(target)} {f'within {within} steps' if within else 'before the end'}"


def _show_backtest(goal: str, outcome: dict[str, Any]) -> None:
    if not outcome["events"]:
        return say("", f"After no event is it known whether {goal} came.")
    say("", f"The chance of {goal}, after each of {outcome['events']:,} events:")
    rows = {
        "log loss, lower is better": "log_loss",
        "log loss of one constant rate": "baseline_log_loss",
        "AUC": "auc",
        "average precision": "average_precision",
    }
    say_table((name, f"{outcome[k]:.4f}") for name, k in rows.items() if outcome[k] is not None)
    whole = {"events": outcome["events"]} | {
        k: outcome[f"{k}_rate"] for k in ("predicted", "observed")
    }
    bands = [("", each) for each in outcome["calibration"]] + [("all", whole)]
    say("", "Calibration, from the least likely events to the likeliest:")
    lines = [
        (n, f"{b['events']:,}", f"{b['predicted']:.2%}", f"{b['observed']:.2%}") for n, b in bands
    ]
    say_table([("", "events", "predicted", "observed"), *lines])


def _show_likeliest(goal: str, result: dict[str, Any]) -> None:
    said = f"The mean chance of {goal} is {percent(result['mean_reach'])}"
    if result["rows"] == result["episodes"]:
        # An episode that has ended has no chance left, so it is no part of the mean.
        expected, running = result["mean_reach"] * result["rows"], result.get("running")
        if running:
            said = (
                f"Of {wording.counted(running, 'running episode')}, the mean chance of {goal} is "
                f"{percent(expected / running)}"
            )
        said += f", so about {expected:,.1f} should get there"
    say(f"{said}.")
    shown = [
        {"reach": percent(row["reach"]), **_names(row)}
        | {key: row[key] for key in ("events", "step") if key in row}
        for row in result["likeliest"]
        if row["reach"] > 0
    ]
    if shown:
        say("", "The likeliest:")
        say_table([list(shown[0]), *(list(row.values()) for row in shown)])


def _names(row: dict[str, Any]) -> dict[str, Any]:
    names: dict[str, Any] = {key: row[key] for key in ("episode", "file", "row") if key in row}
    return names | ({"start": row["start"][:19]} if isinstance(row.get("start"), str) else {})


def _described(row: dict[str, Any], has_symbols: bool) -> dict[str, Any]:
    names = _names(row)
    field = {"worst field": row["worst_field"] or ""} if "worst_field" in row else {}
    if "surprise" in row:
        event = {
            key: "(other)" if row[key] is None else row[key]
            for key in (("step", "symbol", "expected") if has_symbols else ("step",))
        }
        return {"surprise": f"{row['surprise']:.1f}", **names, **event, **field}
    symbol = row["worst_symbol"]
    if "worst_column" in row:
        worst = {"worst cell": f"{row['worst_column']} = {symbol}"}
    else:
        symbol = tuple(symbol.values()) if isinstance(symbol, dict) else symbol
        unnamed = "(end)" if row["worst_step"] == row["events"] else "(other)"
        step = f"{row['worst_step']}: {unnamed if symbol is None else symbol}"
        step = step if has_symbols or symbol is None else str(row["worst_step"])
        worst = {"events": f"{row['events']:,}", "worst step": step}
    return {"anomaly": f"{row['anomaly']:.1f}", **names, **worst, **field}
