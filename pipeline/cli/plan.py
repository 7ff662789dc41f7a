"""`plan`: which action to take."""

from typing import Annotated

import typer

import spectrail
from spectrail.cli.options import Model, Version
from spectrail.cli.output import AsJson, say, say_json, say_table
from spectrail.cli.predict import after, events_of
from spectrail.errors import InputError


def plan(
    model: Model,
    discount: Annotated[
        float, typer.Option(metavar="G", help="What a reward is worth one step later.")
    ] = 0.95,
    history: Annotated[
        str | None,
        typer.Option(metavar="JSON", help="The episode so far, as [action, observation] pairs."),
    ] = None,
    version: Version = None,
    as_json: AsJson = False,
) -> None:
    """The action that earns most, for a model built with --action and --reward."""
    loaded = spectrail.load(model, version)
    if not isinstance(loaded, spectrail.SequenceModel):
        raise InputError(f"{model} is a tree model, which has no actions. Use `spectrail predict`.")
    policy = loaded.plan(discount)
    events = events_of(loaded, None, history)
    result = policy.describe(events)
    if as_json:
        return say_json(result)
    if result["action"] is None:
        say(f"The log takes no action {after(events)}. Give what is seen next with --history.")
    else:
        say(f"Best {after(events)}: {result['action']}")
        say_table(
            (action, "hardly tried here" if action in result["unsupported"] else f"{value:,.4g}")
            for action, value in result["values"].items()
        )
    say("", f"Return from the start, at a discount of {discount:g}:")
    if policy.value_error is None:
        own = "This policy, as the model expects (it leans high)", f"{policy.value:,.4g}"
    else:
        own = "This policy, tested on the log", f"{policy.value:,.4g} ± {policy.value_error:,.2g}"
    say_table([own, ("The policy in the log", f"{policy.logged_value:,.4g}")])
