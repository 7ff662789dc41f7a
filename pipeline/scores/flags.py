"""The flags of `evaluate` and `score`: the target, and how the log is read.

A log is read as the model's own was, unless a flag says otherwise.
"""

import logging
import os
import re
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from spectrail.data.values.flags import ReadSettings
from spectrail.errors import InputError
from spectrail.flags import flag
from spectrail.models.arguments import check_count
from spectrail.options.settings import SAVED
from spectrail.runner.runner import Runner
from spectrail.workers.families.sequence.outcomes import Target

logger = logging.getLogger("spectrail")


class LogFlags(SimpleNamespace):
    """The options of `evaluate` and `score`, as given.

    None leaves the model's own setting. "none" drops one that is optional, such as `gap`.
    """

    @classmethod
    def of(cls, keywords: dict[str, Any]) -> "LogFlags":
        flags = cls(**keywords)
        flags.saved = {
            name: SAVED[name].tidied(value)
            for name, value in keywords.items()
            if name in SAVED and value is not None
        }
        flags.episode = flags.saved.get("episode")
        return flags


def as_model(model: Any, version: int | None) -> Any:
    """`model` is a store, an exported file, or what `spectrail.load` returned."""
    if isinstance(model, str | os.PathLike):
        from spectrail.models.files import load

        return load(model, version)
    if not hasattr(model, "contents"):
        raise InputError(f"`model` must be a path or a loaded model, not {type(model).__name__}.")
    if version is not None:
        raise InputError("A loaded model is one version already. Leave out `version`.")
    return model


def read_settings(model: Any, flags: LogFlags) -> ReadSettings:
    """The model's own settings for reading, under every such flag that was given."""
    own, built_with = model.contents.layout.settings, model.contents.info["settings"]
    for name, value in flags.saved.items():
        option = SAVED[name]
        if option.fixed and value != built_with.get(name):
            raise InputError(f"{flag(name)} was fixed when the model was built. Leave it out.")
        # A table's --episode names the column that is copied to its scores.
        if value and name != "episode" and model.family not in (option.families or [model.family]):
            raise InputError(
                f"{flag(name)} is for {option.families[0]}s, and this is a {model.family}."
            )
    changes = {name: value for name, value in flags.saved.items() if name in vars(own)}
    changes["settled"] = tuple(name for name in own.settled if name not in changes)
    if changes.get("accept"):
        changes["accept"] = (*own.accept, *changes["accept"])
    if flags.where is None and own.where:
        logger.info(
            "Keeping only rows with %s, as the model did. To keep all, add --where none.",
            re.sub(r"hidden-\w+:[-:0-9a-f]+", "hidden values", " and ".join(own.where)),
        )
    return replace(own, reward=None, **changes).read


def target_of(model: Any, symbol: Any, within: int | None) -> Target | None:
    if symbol is None or (isinstance(symbol, list) and not symbol):
        if within is not None:
            raise InputError("--within needs a symbol to reach. Add --target SYMBOL.")
        return None
    if model.family != "sequence":
        raise InputError("--target is for sequences, and this is a tree model.")
    book = model.shared.book
    if within is None:
        book.check_within(within)
    else:
        check_count("within", within)
    return Target(model.shared.forecaster, book.targets(symbol), within and int(within))


def solved(runner: Runner, target: Target | None) -> Target | None:
    """Solved once, in a task, so that the tasks that it is sent to need not."""
    return target and runner.map(_solve, [target])[0]


def _solve(target: Target) -> Target:
    target.questions()
    return target
