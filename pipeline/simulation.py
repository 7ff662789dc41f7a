"""`simulate`: writing simulated logs, and trying a policy in a simulator."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date, timedelta
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from spectrail.data.simulate import loans, wear
from spectrail.data.simulate.gridworld import GridWorld
from spectrail.data.simulate.machines import busy_hmm
from spectrail.data.simulate.play import World, play, returns
from spectrail.data.simulate.pocman import PocMan
from spectrail.data.simulate.write import EpisodeSource, Rename, Sampler, write_episodes
from spectrail.errors import InputError, SpectrailError
from spectrail.flags import command, flag
from spectrail.storage.remote import is_remote, local_path

_EPISODE_OPTIONS = ("layout", "days", "start_date", "first_episode")
_OPTIONS = {
    "gridworld": (*_EPISODE_OPTIONS, "policy"),
    "pocman": (*_EPISODE_OPTIONS, "policy"),
    "hmm": (*_EPISODE_OPTIONS, "states", "symbols", "mean_length", "model_seed"),
    "catalogue": (*_EPISODE_OPTIONS, "symbols", "mean_length", "model_seed"),
    "loans": ("days", "start_date", "first_episode"),
    "wear": ("days", "start_date", "first_episode"),
    "tree": ("columns", "states", "hidden", "model_seed"),
}
_WORLDS: dict[str, Any] = {"gridworld": GridWorld, "pocman": PocMan}
_OPTIONAL = {name for names in _OPTIONS.values() for name in names}
_RANGES = {
    "events": (1, 10**13),
    "seed": (0, 2**63 - 1),
    "model_seed": (0, 2**63 - 1),
    "states": (1, 1_000),
    "symbols": (1, 10_000_000),
    "mean_length": (1, 1_000_000),
    "days": (1, 10_000),
    "first_episode": (0, 2**62),
    "columns": (2, 10_000),
    "hidden": (1, 100),
}
_MOST_EMISSIONS = 20_000_000  # states times symbols
_FIRST_DAY = date(2026, 1, 1)
_STAGING = "_temporary"  # listings pass over it


@command()
def simulate(
    kind: str,
    *,
    events: int,
    out: str | os.PathLike[str],
    seed: int = 0,
    model_seed: int | None = None,
    states: int | None = None,
    symbols: int | None = None,
    mean_length: int | None = None,
    layout: str | None = None,
    days: int | None = None,
    start_date: str | None = None,
    first_episode: int | None = None,
    columns: int | None = None,
    hidden: int | None = None,
    policy: Any = None,
) -> dict[str, Any]:
    """Write exactly `events` events (rows, for a tree) as Parquet in the new or empty folder `out`.

    `kind` is gridworld, pocman, hmm, catalogue, loans, wear or tree. `seed` draws the sample and
    `model_seed` the system, so runs that differ only in `seed` are samples of one system. `layout`
    is long or list. `days` shares the events among `date=` folders, from `start_date` on.

    In gridworld and pocman the agent moves at random, or by `policy`: a `Policy`, or a model to
    plan with. The result then has its mean discounted return, `measured_value`.
    """
    given = dict(locals())
    options = {n: value for n, value in given.items() if n in _OPTIONAL and value is not None}
    _check(kind, options, events, seed)
    if kind == "tree":
        from spectrail.data.simulate.tree import write_tree_log

        with new_folder(out) as folder:
            write_tree_log(str(folder), events, seed, **options)
            totals: dict[str, Any] = {"events": events, **_sizes(folder)}
    else:
        partitions = _partitions(days, start_date)
        dated = {"catalogue": _catalogue, "loans": _loans}.get(kind)
        sampler, rename = dated(options) if dated else (_sampler(kind, options), None)
        labels = {"loans": loans.STEPS, "wear": wear.SYMBOLS}.get(kind)
        source = EpisodeSource(sampler, events, seed)
        if policy is not None:
            source = PolicySource(_WORLDS[kind](), policy, events, seed)
        with new_folder(out) as folder:
            folders = [folder / partition for partition in partitions]
            write_episodes(source, folders, layout == "list", first_episode or 0, labels, rename)
            totals = {"events": events, "episodes": source.episodes_dealt, **_sizes(folder)}
        if isinstance(source, PolicySource):
            totals |= source.figures()
    return {"kind": kind, "out": os.fspath(out), **totals}


@contextmanager
def new_folder(out: str | os.PathLike[str]) -> Iterator[Path]:
    """A place to write, whose contents appear in `out` only once all of them are complete."""
    name = os.fspath(out)
    if is_remote(name):
        raise InputError(f"{name} is a URL. Simulate into a local folder, then copy it there.")
    folder = Path(local_path(name)).expanduser()
    staging = folder / _STAGING
    try:
        existed = folder.exists()
        if existed and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{name} is already in use. Name a new or empty folder.")
        staging.mkdir(parents=True)
    except OSError as error:
        raise InputError(
            f"{name} cannot be made: {error.strerror}. Name another folder."
        ) from error
    try:
        yield staging
        for child in sorted(staging.iterdir()):
            child.rename(folder / child.name)
    except OSError as error:
        raise SpectrailError(f"{name} cannot be written: {error}") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        if not existed:
            with suppress(OSError):
                folder.rmdir()  # goes through only if nothing was written


def _check(kind: str, options: dict[str, Any], events: int, seed: int) -> None:
    if kind not in _OPTIONS:
        raise InputError(f"There is no simulator {kind!r}. Use one of {', '.join(_OPTIONS)}.")
    for name, value in {"events": events, "seed": seed, **options}.items():
        if name in options and name not in _OPTIONS[kind]:
            raise InputError(f"{flag(name)} does not apply to {kind}. Leave it out.")
        if name in _RANGES:
            low, high = _RANGES[name]
            if not isinstance(value, Integral) or not low <= int(value) <= high:
                raise InputError(
                    f"{flag(name)} must be a whole number from {low} to {high:,}, not {value!r}."
                )
    if options.get("layout", "long") not in ("long", "list"):
        raise InputError(f"--layout must be long or list, not {options['layout']!r}.")


def _catalogue(options: dict[str, Any]) -> tuple[Sampler, Rename]:
    from spectrail.data.simulate.catalogue import Catalogue

    sizes = options.get("symbols", 50_000), options.get("mean_length", 6)
    shop = Catalogue(*sizes, options.get("model_seed", 0))
    first = (date.fromisoformat(str(options.get("start_date", _FIRST_DAY))) - _FIRST_DAY).days
    return shop.sample, lambda shelves, day: shop.items(shelves, first + day)


def _loans(options: dict[str, Any]) -> tuple[Sampler, Rename]:
    first = np.datetime64(date.fromisoformat(str(options.get("start_date", _FIRST_DAY))))
    return loans.sample, lambda records, day: loans.dated(records, first + day)


def _sampler(kind: str, options: dict[str, Any]) -> Sampler:
    if kind in _WORLDS:
        return _WORLDS[kind]().sample
    if kind == "wear":
        return wear.sample
    states, symbols = options.get("states", 16), options.get("symbols", 20)
    if states * symbols > _MOST_EMISSIONS:
        raise InputError(f"--states times --symbols must be at most {_MOST_EMISSIONS:,}.")
    length, model_seed = options.get("mean_length", 50), options.get("model_seed", 0)
    return busy_hmm(states, symbols, length, model_seed).sample


def _partitions(days: int | None, start_date: str | None) -> list[str]:
    if days is None and start_date is None:
        return ["."]
    try:
        first = date.fromisoformat(str(start_date or _FIRST_DAY))
        return [f"date={first + timedelta(day)}" for day in range(days or 1)]
    except (ValueError, OverflowError):
        raise InputError(f"--start-date must be like 2026-01-31, not {start_date!r}.") from None


def _sizes(folder: Path) -> dict[str, int]:
    sizes = [path.stat().st_size for path in folder.rglob("*.parquet")]
    return {"files": len(sizes), "bytes": sum(sizes)}


class PolicySource(EpisodeSource):
    """Episodes that a policy plays, and what it earns in them."""

    def __init__(self, world: World, policy: Any, events: int, seed: int) -> None:
        if isinstance(policy, str | os.PathLike):
            from spectrail.models.files import load

            policy = load(policy)
        self._policy = policy.plan() if hasattr(policy, "plan") else policy
        if not hasattr(self._policy, "logged_value"):
            raise InputError("--policy takes a model that was built with --action and --reward.")
        super().__init__(partial(play, world, self._policy), events, seed)
        self._moments = np.zeros(3)

    def deal(self, at_least: int) -> tuple[np.ndarray, np.ndarray]:
        steps, offsets = super().deal(at_least)
        earned = returns(steps["reward"], offsets, self._policy.discount)
        whole = earned[:-1] if self.events_dealt == self.events else earned  # the last is cut short
        self._moments += (whole[:, None] ** np.arange(3)).sum(axis=0)
        return steps, offsets

    def figures(self) -> dict[str, float | None]:
        """The measured ones are None if fewer than two episodes were played out."""
        count, total, squares = self._moments.tolist()
        mean = error = None
        if count >= 2:
            mean = total / count
            error = (max(squares / count - mean**2, 0) / (count - 1)) ** 0.5
        return {"value": self._policy.value, "measured_value": mean, "standard_error": error}
