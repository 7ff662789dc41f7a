"""How an option is declared, and how its flag, keyword and saved value follow from that.

Imports nothing heavy, for `--help`, and nothing above it, so any module may use it.
"""

import difflib
import inspect
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import wraps
from numbers import Integral, Real
from typing import Any, Literal, ParamSpec, Self, TypeVar, get_args

from spectrail.errors import InputError
from spectrail.records import retyped

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# read: how rows become episodes. basis: what is sketched. A change to either needs a rebase.
# solve: a change makes a new version. upkeep: saved, and free to change. run: never saved.
Effect = Literal["read", "basis", "solve", "upkeep", "run"]


@dataclass(frozen=True)
class Option:
    effect: Effect
    panel: str
    help: str | None  # None: a Python keyword with no flag
    metavar: str | None = None
    commands: str = "build"  # of build, solve, score, verify; evaluate takes what score does
    families: tuple[str, ...] = ()  # empty for all
    choices: tuple[str, ...] = ()
    parse: Callable[[str], Any] | None = None  # from the text given to the field's value
    keeps_none: bool = False  # "none" is a value, and does not take the saved one back
    fixed: bool = False  # part of the model, so that score may only repeat it
    in_shape: bool = False  # models that differ in it cannot be compared; see upgrade/hashes.py
    name: str = ""
    kind: Any = None  # str, int, float, bool, or tuple for repeatable text; by default the field's
    default: Any = None

    @property
    def unset(self) -> Any:
        """What stands for "not given". A saved option then keeps its saved value."""
        return self.default if self.effect == "run" else None

    def tidied(self, value: Any) -> Any:
        """A given value, checked and in its saved form. "none", or 0, takes a saved one back."""
        if self.kind in (int, float):
            kind, noun = (Integral, "a whole number") if self.kind is int else (Real, "a number")
            if isinstance(value, bool) or not isinstance(value, kind) or not float(value) >= 0:
                raise InputError(f"{flag(self.name)} must be {noun}, at least 0, not {value!r}.")
            return self.kind(value) or self.default
        if self.kind is tuple:
            values = several(value if isinstance(value, Iterable) else str(value))
            if self.default is None:
                return one_or_several(values)
            is_taken_back = values == ("none",) and not self.keeps_none
            return () if is_taken_back else tuple(map(self.parse or str, values))
        if self.kind is bool:
            return bool(value)
        text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
        if text.lower() == "none" and self.default is None and not self.keeps_none:
            return None
        if self.choices:
            check_choice(self.name, text, self.choices)
        return self.parse(text) if self.parse else text

    def parameter(self, annotation: Any = None) -> inspect.Parameter:
        given: Any = str | Sequence[str] if self.kind is tuple else self.kind
        return inspect.Parameter(
            self.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=self.unset,
            annotation=annotation or (given | None if self.unset is None else given),
        )


def option(
    effect: Effect,
    panel: str,
    help: str | None,
    metavar: str | None = None,
    *,
    default: Any = None,
    compare: bool = True,
    **more: Any,
) -> Any:
    """A dataclass field that is also a flag and a keyword. `more` are attributes of `Option`."""
    metadata = {Option: Option(effect, panel, help, metavar, **more)}
    return field(default=default, compare=compare, metadata=metadata)


@dataclass(frozen=True)
class Flags:
    """A record whose fields are options, saved under their own names."""

    def to_json(self) -> dict[str, Any]:
        return retyped(vars(self), list)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        return cls(**retyped(saved, tuple))

    def part(self, record: type[Result], **more: Any) -> Result:
        """Another dataclass, with these flags in the fields that share their names."""
        wanted = {each.name for each in fields(record)}  # type: ignore[arg-type]
        return record(**{name: v for name, v in vars(self).items() if name in wanted} | more)


def declared_in(*tables: Any) -> Iterator[Option]:
    for each in (each for table in tables for each in fields(table) if Option in each.metadata):
        said: Option = each.metadata[Option]
        kind = tuple if each.default == () else (*get_args(each.type), each.type)[0]
        yield replace(said, name=each.name, kind=said.kind or kind, default=each.default)


def command(
    options: Iterable[Option] = (),
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Make a public function refuse a keyword that it does not know, with InputError.

    Its `**` parameter, if it has one, takes `options`. Each of them arrives there, given or not.
    """
    unset = {each.name: each for each in options}

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @wraps(function)
        def checked(*args: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            if keywords:
                check_keywords(function.__name__, keywords, known)
            if unset:
                keywords.update({n: each.unset for n, each in unset.items() if n not in keywords})
            return function(*args, **keywords)

        if unset:
            show_keywords(checked, (each.parameter() for each in unset.values()))
        known = [name for name in inspect.signature(checked).parameters if name != "self"]
        return checked

    return decorate


def with_checked_methods(cls: type[Result]) -> type[Result]:
    """Make each public method, inherited or not, refuse an unknown keyword as a `command` does."""
    for name, method in inspect.getmembers(cls, inspect.isfunction):
        if not name.startswith("_") and not inspect.getfullargspec(method).varkw:
            setattr(cls, name, command()(method))
    return cls


def check_keywords(function: str, given: Iterable[str], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            takes = ", ".join(known) or "none"
            hint = f"Did you mean {close[0]!r}?" if close else f"It takes {takes}."
            raise InputError(f"`{function}` has no keyword {name!r}. {hint}")


def show_keywords(function: Callable[..., Any], keywords: Iterable[inspect.Parameter]) -> None:
    """Let Typer, help() and `inspect` see what arrives in the function's `**` parameter."""
    signature = inspect.signature(function)
    *own, _ = signature.parameters.values()
    shown = vars(function)["__signature__"] = signature.replace(parameters=[*own, *keywords])
    annotations = {name: each.annotation for name, each in shown.parameters.items()}
    function.__annotations__ = function.__annotations__ | annotations


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"{flag(name)} {value} is unknown. Use one of {', '.join(choices)}.")


def several(given: str | Iterable[str] | None) -> tuple[str, ...]:
    """The values of a flag that may be repeated. One of several parts is written as JSON."""
    values = (given,) if isinstance(given, str) or not isinstance(given or (), Iterable) else given
    return tuple(json.dumps(v) if isinstance(v, list | tuple) else str(v) for v in values or ())


def one_or_several(values: Sequence[str]) -> str | tuple[str, ...] | None:
    """One value by itself, several as a tuple, and none as None."""
    return tuple(values) if values[1:] else next(iter(values), None)
