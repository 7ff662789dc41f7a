"""The options of build, solve, evaluate and score, each declared once.

A field's name is the Python keyword, the flag and the saved key, so it never changes. The flags
that say how rows are read are declared where they are used, in data/values/flags.py.
"""

import os
from dataclasses import dataclass
from functools import partial
from typing import Any

from spectrail.data.values.flags import ReadSettings
from spectrail.data.values.times import parse_day
from spectrail.errors import InputError
from spectrail.flags import Option, declared_in, option

# The usual pairs of an effect and a panel of `--help`, with the commands that take them.
_symbols = partial(option, "basis", "Shaping", commands="build score")
_model = partial(option, "basis", "Model")
_method = partial(option, "solve", "Method", commands="build solve")
_upkeep = partial(option, "upkeep", "Upkeep")
_run = partial(option, "run", "This run")
_ALL = "build solve score"
_SEQUENCE, _TREE = ("sequence",), ("tree",)


def _absolute(location: str) -> str:
    from spectrail.storage.objects import absolute

    return absolute(location)


def _source(location: str) -> str:
    from spectrail.data.sources.files import normalise_sources
    from spectrail.storage.remote import refuse_credentials

    return normalise_sources([refuse_credentials(location)])[0]


def _newick(path: str) -> str:
    try:
        with open(os.path.expanduser(path), encoding="utf-8-sig") as file:
            return file.read().strip()
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "it is not UTF-8 text"
        raise InputError(f"--tree {path} cannot be read: {cause}. Name a Newick file.") from error


@dataclass(frozen=True, kw_only=True)
class SavedOptions(ReadSettings):
    """Those that a store remembers, beside the flags for reading rows that it inherits.

    `score` and `evaluate` apply those by themselves. One from here that they take is either
    `fixed`, or is applied by name, in `scores` or by its family's `work`.
    """

    action_timing: str = option(
        "read",
        "Columns",
        "Whether a row's action was taken before its observation or after it.",
        default="before",
        choices=("before", "after"),
        commands="build score",
    )
    bins: int | None = _symbols(
        "Group numbers into this many ranges of about equal counts.", "N", fixed=True
    )
    ids_per_file: bool | None = option(  # None: not said, so ids that look restarted are an error
        "read",
        "Shaping",
        "Whether episode ids start again in every file.",
        families=_SEQUENCE,
        commands="build score",
    )
    max_symbols: int | None = _symbols(
        "Keep this many of the commonest symbols, and pool the rest as `other`.", "N", fixed=True
    )
    name_rare: bool = option(
        "basis",
        "Shaping",
        "Name even the symbols that only one episode has.",
        default=False,
        families=_SEQUENCE,
    )
    ends: str = _symbols(
        "With open, every episode was cut off, so no end is learnt or scored. If only the "
        "newest were, see --idle.",
        default="observed",
        choices=("observed", "open"),
    )

    projection: str = _model(
        "How futures are compressed: learned (the default), gaussian, or none.",
        "NAME",
        default="learned",
        choices=("learned", "gaussian", "none"),
    )
    dim: int | None = _model(
        "How many numbers a future is compressed to. Chosen from the log by default.", "D"
    )
    max_test_length: int | None = _model(
        "The longest future that the sketch counts, in events.", "N", families=_SEQUENCE
    )
    seed: int = _model("Seeds the projection and the solver.", "S", default=0)
    tree: str | None = _model(
        "Trees: use the structure in this Newick file.", "FILE", families=_TREE, parse=_newick
    )

    method: str = _method(
        "Sequences: best (the default), cpsr, refined, markov, paper. "
        "Trees: best, spectral, em, chow-liu, paper.",
        "NAME",
        default="best",
    )
    rank: int | None = _method(
        "How many hidden states or dimensions. By default, or with 0, held-out data chooses.", "K"
    )
    effort: str = _method(
        "How hard the solver tries: for seconds, for up to about a minute (the default), or for "
        "about ten minutes.",
        default="standard",
        choices=("quick", "standard", "thorough"),
    )

    window: str | None = _upkeep("Keep only the newest days, such as 30d.", "DURATION")
    keep_missing: bool = _upkeep(
        "Keep what was counted of a date partition after its files are deleted.", default=False
    )
    exclude: tuple[str, ...] = _upkeep(
        "Leave out the episodes that this file lists. A glob will do. Repeatable.",
        "FILE",
        default=(),
        families=_SEQUENCE,
        parse=_source,
    )
    max_flagged: float | None = _upkeep(
        "Hold the model back if the served one flags more of the new data. About 0.03 by default; "
        "1 never does.",
        "SHARE",
    )
    warm: bool = _upkeep(
        "Continue the served model where that is sound (the default), or always solve afresh.",
        default=True,
        families=_SEQUENCE,
    )
    keep: int = _upkeep("Versions to keep, beside the served one; 7 by default.", "N", default=7)
    permissions: str = _upkeep(
        "What is written is no more open than the logs (the default), or follows the umask alone.",
        default="logs",
        choices=("logs", "umask"),
        commands="build score",
    )
    rebase: str = _upkeep(  # "now" holds for one run, and is never saved
        "When to choose a new basis, which reads the whole log again: as needed (the default), "
        "never, or in this run.",
        default="auto",
        choices=("auto", "never", "now"),
    )
    basis_from: str | None = _upkeep(
        "Copy that store's basis with the flags that shaped it, and never rebase.",
        "STORE",
        parse=_absolute,
    )


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """What one build is to do."""

    until: int | None = _run(
        "The last day of --window. By default, the log's newest.", "DATE", kind=str, parse=parse_day
    )
    allow_shrink: bool = _run("Go on though over half of the events have vanished.", default=False)
    skip_bad_files: bool = _run(
        "List the files that cannot be read, and go on without them.",
        default=False,
        commands="build score",
    )
    replace_logs: bool = _run("Replace the saved LOGS with those given now.", default=False)
    dry_run: bool = _run("Say what a build would do, and change nothing.", default=False)
    no_solve: bool = _run("Update the sketch, but make no new model.", default=False)
    unit_events: int | None = _run(
        "The most events that one task reads. Chosen from the log and the workers by default.",
        "N",
        commands="build score",
    )


@dataclass(frozen=True, kw_only=True)
class MachineOptions:
    """Where the work is done."""

    threads: int | None = _run(
        "Threads to use; all cores by default.", "N", commands=f"{_ALL} verify"
    )
    scheduler: str | None = _run("Run on this Dask cluster.", "ADDRESS", commands=_ALL)
    client: Any = _run(None, commands=_ALL)  # noqa: RUF009 (it is a field)
    scratch: str | None = _run(
        "Where to sort the log; every worker must see it.", "DIR", commands="score"
    )


OPTIONS = {each.name: each for each in declared_in(SavedOptions, RunOptions, MachineOptions)}


def options_of(command: str) -> list[Option]:
    return [each for each in OPTIONS.values() if command in each.commands.split()]


def names_of(*effects: str) -> list[str]:
    return [name for name, each in OPTIONS.items() if each.effect in effects]
