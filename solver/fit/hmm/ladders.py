"""The one search among hidden Markov models: fit rising sizes of each kind, while that pays."""

from collections.abc import Callable, Iterable, Mapping
from typing import Protocol, TypeVar

from spectrail.solver.core.contracts import Mapper
from spectrail.solver.core.holdout import Losses


class Rung(Protocol):
    @property
    def states(self) -> int: ...


class Judged(Protocol):
    @property
    def losses(self) -> Losses:
        """On held-out episodes."""


AnyRung = TypeVar("AnyRung", bound=Rung)
AnyJudged = TypeVar("AnyJudged", bound=Judged)


def climb_ladders(
    ladders: Mapping[str, list[AnyRung]],
    fit: Callable[[str, AnyRung], AnyJudged],
    is_promising: Callable[[list[AnyJudged], AnyRung, AnyJudged], bool],
    each: Mapper,
) -> dict[str, list[AnyJudged]]:
    """The candidates of each kind, from the smallest. All ladders go up together, a rung at a time.

    `is_promising` is given a kind's candidates so far, its next rung, and the best of any kind.
    """
    tried: dict[str, list[AnyJudged]] = {kind: [] for kind in ladders}
    jobs = [(kind, ladder[0]) for kind, ladder in ladders.items()]
    while jobs:
        jobs.sort(key=lambda job: -job[1].states)  # the longest first, so that all end together
        for (kind, _), candidate in zip(jobs, each(lambda job: fit(*job), jobs), strict=True):
            tried[kind].append(candidate)
        leader = least_loss(candidate for found in tried.values() for candidate in found)
        climbing = {kind for kind, _ in jobs}
        jobs = [
            (kind, ladder[len(tried[kind])])
            for kind, ladder in ladders.items()
            if kind in climbing and len(tried[kind]) < len(ladder)
        ]
        jobs = [(kind, rung) for kind, rung in jobs if is_promising(tried[kind], rung, leader)]
    return tried


def least_loss(candidates: Iterable[AnyJudged]) -> AnyJudged:
    """For equals in cost, such as restarts. It is the first if nothing was held out."""
    return min(candidates, key=lambda candidate: candidate.losses.mean or 0.0)
