"""The one trainer of hidden Markov models: gradient ascent, and EM, under a Dirichlet prior.

A kind of model supplies a `Structure`. The blend's refined members have `SymbolHmm`, which predicts
every code. A policy has `ControlledHmm`, whose distributions are conditional on the action.
"""

from dataclasses import dataclass, replace
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from spectrail.solver.fit.hmm.adam import SMALLEST, Adam
from spectrail.solver.fit.hmm.expectation import BEAM, Reader, Tables
from spectrail.solver.fit.hmm.substring_expectation import SubstringReader

WARM_UP = 10  # steps over which the rate rises, while Adam's means rest on few batches
COUNTS_EVERY = 8  # steps between updates of the running counts, which only shape the prior
COUNTS_SHARE = 0.1  # of those counts that an update replaces
PRIOR_EVERY = 64  # steps between estimates of the prior, each of which costs several steps
ANCHOR_LASTS = 1 / 1.4  # of the steps, so that the last of them follow the data alone
ANCHOR_TRACE = 0.002  # what is left of it then, which keeps unvisited rows defined
EM_BATCHES = 4  # in a pass, which then makes four M-steps for the price of one E-step


class Structure(Protocol):
    """Which parameters an event uses, and which of them sum to one.

    The rows of `starts` and the columns of `emit` always do.
    """

    @property
    def routes(self) -> np.ndarray:
        """As a `Reader` takes them."""

    @property
    def bounds(self) -> np.ndarray:
        """In each row of `move`, every run between two of these is a distribution."""

    @property
    def moves(self) -> slice:
        """The columns of `move` that lead to states."""

    def expect(self, model: Tables, reader: Reader, events: int, counts: Tables) -> object:
        """As `Reader.expect`."""

    def pseudo_counts(self, counts: Tables) -> Tables:
        """The prior, at a strength of one."""


AnyStructure = TypeVar("AnyStructure", bound=Structure)


@dataclass(frozen=True)
class Fit(Generic[AnyStructure]):
    structure: AnyStructure
    model: Tables
    counts: Tables  # expected counts of the whole stream, or a running estimate of them
    strength: float  # of the prior

    @classmethod
    def of(cls, structure: AnyStructure, counts: Tables, strength: float) -> Self:
        """The M-step: each distribution is counts + strength * pseudo-counts, normalised."""
        model, prior = counts.zeros(), structure.pseudo_counts(counts)
        for out, seen, assumed in zip(model, counts, prior, strict=True):
            np.multiply(assumed, strength, out)
            out += seen
        starts, emit, move = model
        starts /= starts.sum(axis=1, keepdims=True)
        emit /= emit.sum(axis=0)
        move[:] = normalised(move, structure.bounds)
        for array in model:
            np.maximum(array, SMALLEST, out=array)
        return cls(structure, model, counts, strength)

    def with_counts(self, counts: Tables) -> Self:
        return self.of(self.structure, counts, self.strength)

    def with_strength(self, strength: float) -> Self:
        return self.of(self.structure, self.counts, strength)


AnyFit = TypeVar("AnyFit", bound=Fit)


@dataclass(frozen=True)
class Schedule:
    """The rate rises over WARM_UP steps, stays, and falls to zero over the last `cooling`."""

    steps: int
    batch: int  # events
    rate: float
    cooling: float = 2 / 3  # a share of the steps
    beam: float = BEAM
    # Whether the first model takes the prior's place, and fades. From a random start that keeps
    # unlikely moves alive until the states differ, which avoids poor optima.
    anchored: bool = False
    sparsity: float = 0.0  # taken off every count in `move`, over a pass, to favour zeros


def normalised(table: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """With each run of a row summing to one, unless it is all zeros."""
    totals = np.add.reduceat(table, bounds[:-1], axis=1) + 1e-30
    return table / np.repeat(totals, np.diff(bounds), axis=1)


def ascend(
    fit: AnyFit, stream: np.ndarray, schedule: Schedule, substrings: SubstringReader | None = None
) -> AnyFit:
    """Adam's steps up the log posterior of the stream, and of the sketch's substrings if given."""
    structure, steps = fit.structure, schedule.steps
    model, counts, seen = fit.model.copy(), fit.counts.copy(), fit.model.zeros()
    reader, adam = Reader(stream, structure.routes, schedule.beam), Adam(model, structure.bounds)
    share = schedule.batch / len(stream)
    prior, strength = fit.model, fit.strength * share
    for step in range(steps):
        if schedule.anchored:
            strength = max(1 - step / (ANCHOR_LASTS * steps), 0) ** 2 + ANCHOR_TRACE
        elif step % PRIOR_EVERY == 0:
            prior = structure.pseudo_counts(counts)
        structure.expect(model, reader, schedule.batch, seen)
        if substrings:
            substrings.expect(model, share, seen)
        seen.move[:, structure.moves] *= model.move[:, structure.moves]
        if step % COUNTS_EVERY == 0 and not substrings:  # whose counts may be negative
            for running, new in zip(counts, seen, strict=True):
                running *= 1 - COUNTS_SHARE
                running += COUNTS_SHARE * (1 / share) * new + 1e-20  # subnormals are slow
        if schedule.sparsity:
            np.maximum(seen.move - schedule.sparsity * share, 0, out=seen.move)
        pace = min((step + 1) / WARM_UP, 1, (steps - step) / (schedule.cooling * steps))
        adam.step(seen, prior, strength, schedule.rate * pace)
    return replace(fit, model=model, counts=counts)


def run_em(fit: AnyFit, stream: np.ndarray, passes: int) -> AnyFit:
    """Incremental EM (Neal and Hinton, 1998): a batch's new counts replace its old in the total."""
    reader = Reader(stream, fit.structure.routes)
    sizes = np.diff(np.linspace(0, len(stream), EM_BATCHES + 1).astype(int)).tolist()
    batches = [_expected(fit, reader, size) for size in sizes]
    for turn in range(EM_BATCHES * (passes - 1)):
        fit = fit.with_counts(Tables.total(batches))
        batches[turn % EM_BATCHES] = _expected(fit, reader, sizes[turn % EM_BATCHES])
    return fit.with_counts(Tables.total(batches))


def absorb(fit: AnyFit, stream: np.ndarray, known: float) -> AnyFit:
    """One EM step on new events, beside the counts that the model implies for `known` old ones."""
    implied = _implied(fit, fit.counts, known / fit.counts.emit.sum())
    counts = Tables.total([implied, expected_counts(fit, stream)])
    # The model holds the prior already. A trace of it keeps unvisited rows defined.
    return fit.of(fit.structure, counts, fit.strength / 10)


def step_toward(fit: AnyFit, stream: np.ndarray, share: float) -> AnyFit:
    """Stepwise EM (Cappé and Moulines, 2009), on a stream that is this share of all the events.

        counts = the stream's + what the model implies for the other events

    The model holds the prior for those, so the stream brings only its own share of that.
    """
    seen = expected_counts(fit, stream)
    # One more visit to each state, so that one which the stream missed stays as it is.
    counts = Tables.total([_implied(fit, seen, 1 / share - 1, visits=1), seen])
    return fit.of(fit.structure, counts, share * fit.strength)


def _implied(fit: Fit, seen: Tables, times: float, visits: float = 0) -> Tables:
    """The counts that the model expects, if it uses each distribution `times` as often as seen."""
    bounds, model, scale = fit.structure.bounds, fit.model, np.float32(times)
    leaving = np.repeat(np.add.reduceat(seen.move, bounds[:-1], axis=1), np.diff(bounds), axis=1)
    return Tables(
        model.starts * (seen.starts.sum(axis=1, keepdims=True) + visits) * scale,
        model.emit * (seen.emit.sum(axis=0) + visits) * scale,
        model.move * (leaving + visits) * scale,
    )


def expected_counts(fit: Fit, stream: np.ndarray) -> Tables:
    """The E-step."""
    return _expected(fit, Reader(stream, fit.structure.routes), len(stream))


def _expected(fit: Fit, reader: Reader, events: int) -> Tables:
    counts, moves = fit.model.zeros(), fit.structure.moves
    fit.structure.expect(fit.model, reader, events, counts)
    counts.move[:, moves] *= fit.model.move[:, moves]
    return counts
