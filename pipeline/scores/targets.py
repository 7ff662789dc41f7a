"""The `--target` and `--within` of `score` and `evaluate`."""

from typing import Any

from spectrail.errors import InputError
from spectrail.models.arguments import check_count
from spectrail.runner.runner import Runner
from spectrail.workers.families.sequence.outcomes import Target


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
