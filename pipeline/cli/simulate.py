"""The commands that need no log of your own: simulate and demo."""

import shlex
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

import spectrail
from spectrail.cli.output import AsJson, say, say_json, say_table, tell
from spectrail.cli.wording import counted

_DEMO_EVENTS = 50_000  # enough for steady predictions, and solved in seconds
# The first two end on one page, and only their pasts tell the visitors apart.
_DEMO_HISTORIES = (
    ("home", "product", "product", "cart"),
    ("search", "product", "reviews", "cart"),
    ("help", "search", "product"),
)


def _option(text: str, panel: str, default: str | None = None) -> Any:
    return typer.Option(help=text, rich_help_panel=panel, show_default=default or False)


def simulate(
    kind: Annotated[
        str, typer.Argument(help="gridworld, pocman, hmm, catalogue, loans, wear or tree.")
    ],
    events: Annotated[int, typer.Option(help="How many events; for a tree, rows.")],
    out: Annotated[str, typer.Option(help="A new or empty folder.", metavar="DIR")],
    seed: Annotated[int, typer.Option(help="Draws the sample.")] = 0,
    model_seed: Annotated[int | None, _option("Draws the system itself.", "System", "0")] = None,
    states: Annotated[
        int | None, _option("hmm: hidden states (16). tree: values in a column.", "System")
    ] = None,
    symbols: Annotated[
        int | None, _option("hmm: distinct observations (20). catalogue: items (50,000).", "System")
    ] = None,
    mean_length: Annotated[
        int | None, _option("Events an episode: hmm (50), catalogue (6).", "System")
    ] = None,
    columns: Annotated[int | None, _option("tree: how many columns.", "System")] = None,
    hidden: Annotated[int | None, _option("tree: states of a hidden node.", "System")] = None,
    layout: Annotated[
        str | None, _option("long: an event a row. list: an episode a row.", "Episodes", "long")
    ] = None,
    days: Annotated[int | None, _option("Write this many date= folders.", "Episodes")] = None,
    start_date: Annotated[str | None, _option("The first day.", "Episodes", "2026-01-01")] = None,
    first_episode: Annotated[int | None, _option("The first episode id.", "Episodes", "0")] = None,
    policy: Annotated[
        str | None,
        _option("gridworld, pocman: a model whose policy is to play.", "Episodes", "at random"),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a simulated log as Parquet."""
    arguments = dict(locals())
    del arguments["as_json"]
    result = spectrail.simulate(**arguments)
    if as_json:
        return say_json(result)
    what = "rows" if kind == "tree" else f"events in {result['episodes']:,} episodes"
    files = counted(result["files"], "file")
    say(f"Wrote {events:,} {what} to {out} ({files}, {result['bytes'] / 1e6:,.1f} MB).")
    if result.get("measured_value") is not None:
        say(
            f"The policy's return was {result['measured_value']:,.4g}, give or take "
            f"{result['standard_error']:.2g}. Its model expected {result['value']:,.4g}."
        )
    say(f"Next: spectrail build {shlex.quote(out)} --store STORE{_flags_for(kind)}")


def _flags_for(kind: str) -> str:
    if kind == "wear":
        from spectrail.data.simulate.wear import SENSORS

        return f" --field {','.join(SENSORS)} --end-symbol failure"
    return " --family tree" if kind == "tree" else ""


def demo(
    out: Annotated[
        str | None,
        typer.Option(
            help="A new or empty folder for the log and the store.",
            metavar="DIR",
            show_default="a temporary folder",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Simulate a shop's clickstream, build a model of it, and show what it predicts."""
    from spectrail.data.simulate.shop import PAGES, shop
    from spectrail.data.simulate.write import EpisodeSource, write_episodes
    from spectrail.simulation import new_folder

    folder = Path(out).expanduser() if out else Path(tempfile.mkdtemp(prefix="spectrail-demo-"))
    logs, store = str(folder / "logs"), str(folder / "store")
    source = EpisodeSource(shop().sample, _DEMO_EVENTS, seed=0)
    with new_folder(out or folder) as staging:
        tell("Simulating a web shop. The first run after installing also compiles the kernels.")
        write_episodes(source, [staging / "logs"], labels=PAGES)
    tell(f"Building a model of {source.events:,} page views in {source.episodes_dealt:,} visits.")
    spectrail.build(logs, store=store, effort="quick")
    model = spectrail.load(store)
    predictions = [_prediction(model, history) for history in _DEMO_HISTORIES]
    if as_json:
        totals = {"events": source.events, "episodes": source.episodes_dealt}
        return say_json({"logs": logs, "store": store, **totals, "predictions": predictions})
    say("")
    say_table([("After these pages", "comes", "", "", "buys in the end"), *map(_row, predictions)])
    quoted = shlex.quote(store)
    say(
        "",
        "The first two visitors are on the same page; the model tells them apart by their pasts.",
        "",
        "Try next:",
        f"  spectrail predict {quoted} search product",
        f"  spectrail score {quoted} {shlex.quote(logs)} --out {shlex.quote(f'{folder}/scores')}",
        f"  spectrail report {quoted} --out {shlex.quote(f'{folder}/report.html')}",
        "  spectrail build YOUR_LOGS --store YOUR_STORE",
    )


def _prediction(model: Any, history: tuple[str, ...]) -> dict[str, Any]:
    chances = model.predict(history)
    chances.pop(spectrail.OTHER, None)
    likeliest = sorted(chances, key=chances.get, reverse=True)[:3]
    return {
        "history": history,
        "next": [{"symbol": page, "probability": chances[page]} for page in likeliest],
        "reaches_receipt": model.reach(history, "receipt"),
    }


def _row(prediction: dict[str, Any]) -> list[str]:
    return [
        " > ".join(prediction["history"]),
        *(f"{n['symbol'] or '(leaves)'} {n['probability']:.0%}" for n in prediction["next"]),
        f"{prediction['reaches_receipt']:.0%}",
    ]
