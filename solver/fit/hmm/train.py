"""Fitting one refined model of a given topology."""

from dataclasses import dataclass, replace

import numpy as np

from spectrail.solver.fit.hmm.em import BEAM, NARROW_BEAM, Expected, Reader
from spectrail.solver.fit.hmm.maximisation import Ascent, maximise, pseudo_counts
from spectrail.solver.fit.hmm.substring_expectation import SubstringReader
from spectrail.solver.fit.substrings import Ngrams
from spectrail.solver.predict.members.refined import Refined
from spectrail.solver.predict.members.topology import Topology

PRIOR_EVERY = 64  # batches between estimates of the prior
WARM_UP = 10  # batches over which the step size rises
EM_BATCHES = 4  # in a pass
LARGE_STREAM = 1_000_000  # events


@dataclass(frozen=True)
class Fit:
    topology: Topology
    unigram: np.ndarray
    model: Expected
    counts: Expected  # expected counts of the whole stream, or a running estimate of them
    strength: float  # of the prior

    @classmethod
    def of(
        cls, topology: Topology, unigram: np.ndarray, counts: Expected, strength: float
    ) -> "Fit":
        """The M-step."""
        model = maximise(counts, pseudo_counts(counts, topology, unigram), topology, strength)
        return cls(topology, unigram, model, counts, strength)

    def refined(self) -> Refined:
        starts, emit, move = (array.copy() for array in self.model)
        emit[self.unigram == 0] = 0  # the end, if ends are open
        topology = self.topology
        return Refined(starts, emit, move, topology.group, topology.target, topology.blocks)

    def with_strength(self, strength: float) -> "Fit":
        return Fit.of(self.topology, self.unigram, self.counts, strength)


def is_well_fed(topology: Topology, stream: np.ndarray) -> bool:
    """Clones start well apart, so on many events they need neither a wide beam nor long."""
    return topology.is_cloned and len(stream) > LARGE_STREAM


def climb(
    fit: Fit, stream: np.ndarray, events: int, batch: int, rate: float, sketch: Ngrams | None = None
) -> Fit:
    """Gradient steps whose size falls to zero, on the stream and on the sketch's counts."""
    model, counts, seen = fit.model.copy(), fit.counts.copy(), fit.model.blank()
    beam = NARROW_BEAM if is_well_fed(fit.topology, stream) else BEAM
    reader, ascent = Reader(stream, fit.topology, beam), Ascent(model, fit.topology.columns)
    substrings = sketch and SubstringReader(sketch, fit.topology, counts.emit.sum(axis=0))
    steps, share = max(events // batch, 1), batch / len(stream)
    for step in range(steps):
        if step % PRIOR_EVERY == 0:
            prior = pseudo_counts(counts, fit.topology, fit.unigram)
        reader.expect(model, batch, seen)
        if substrings:
            substrings.expect(model, share, seen)
        np.multiply(seen.move, model.move, seen.move)
        if step % 8 == 0 and not substrings:
            counts.mix(seen, 0.1, 1 / share)
        pace = min((step + 1) / WARM_UP, 1, 1.5 * (steps - step) / steps)
        ascent.step(seen, prior, fit.strength * share, rate * pace)
    return replace(fit, model=model, counts=counts)


def settle(fit: Fit, stream: np.ndarray, passes: int) -> Fit:
    """Mini-batch EM in which each batch's new counts replace its old ones in the total."""
    reader = Reader(stream, fit.topology)
    sizes = np.diff(np.linspace(0, len(stream), EM_BATCHES + 1).astype(int)).tolist()
    batches = [_expected(fit, reader, size) for size in sizes]
    for turn in range(EM_BATCHES * (passes - 1)):
        fit = Fit.of(fit.topology, fit.unigram, Expected.total(batches), fit.strength)
        batches[turn % EM_BATCHES] = _expected(fit, reader, sizes[turn % EM_BATCHES])
    return Fit.of(fit.topology, fit.unigram, Expected.total(batches), fit.strength)


def absorb(fit: Fit, stream: np.ndarray, known: float) -> Fit:
    """One EM step on new events, beside the counts that the model implies for `known` old ones."""
    topology, scale = fit.topology, np.float32(known / fit.counts.emit.sum())
    seen, model = fit.counts, fit.model
    implied = Expected(
        model.starts * seen.starts.sum(axis=1, keepdims=True) * scale,
        model.emit * seen.emit.sum(axis=0) * scale,
        model.move * topology.group_sums(seen.move)[:, topology.column_group] * scale,
    )
    counts = Expected.total([implied, _expected(fit, Reader(stream, topology), len(stream))])
    # The model holds the prior already. A trace of it keeps unvisited rows defined.
    return Fit.of(topology, fit.unigram, counts, fit.strength / 10)


def _expected(fit: Fit, reader: Reader, events: int) -> Expected:
    counts = fit.model.blank()
    reader.expect(fit.model, events, counts)
    np.multiply(counts.move, fit.model.move, counts.move)
    return counts
