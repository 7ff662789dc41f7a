"""From a sketch and a sample to a predictor."""

import numpy as np
from threadpoolctl import threadpool_limits

from spectrail.solver.family import Candidate, Sketch, Solution, SolveOptions, is_held_out
from spectrail.solver.sequence.basis import SequenceBasis
from spectrail.solver.sequence.blending import blend_weights
from spectrail.solver.sequence.component import chances_of, mean_loss
from spectrail.solver.sequence.contexts import read_contexts
from spectrail.solver.sequence.episodes import Episodes
from spectrail.solver.sequence.expectation import as_stream
from spectrail.solver.sequence.moments import summed
from spectrail.solver.sequence.ngrams import count_ngrams
from spectrail.solver.sequence.predictor import SequencePredictor
from spectrail.solver.sequence.refining import refine
from spectrail.solver.sequence.seeding import Seeder
from spectrail.solver.sequence.smoothing import smooth, tune_smoothing
from spectrail.solver.sequence.spectral import decompose


def solve(
    basis: SequenceBasis, sketch: Sketch, sample: Episodes, options: SolveOptions
) -> Solution:
    if options.method == "paper":
        from spectrail.solver.sequence.paper import solve_paper

        return solve_paper(basis, sketch, sample, options)
    held = is_held_out(sample.keys)
    held &= not held.all()
    train, held_out = sample.take(~held), sample.take(held)
    sketch = {name: array.copy() for name, array in sketch.items()}
    basis.add(sketch, held_out, -1)
    with threadpool_limits(1, "blas"):
        ngrams = count_ngrams(train, basis.n_symbols, 100_000)
        smoothing = tune_smoothing(ngrams, held_out, basis.open_ends, 10)
        spectrum = decompose(read_contexts(basis, summed(basis, sketch)), 32, basis.open_ends)
        group = np.zeros(basis.n_symbols + 1, np.int32)
        counts = Seeder(spectrum, train).counts(16, group, np.random.default_rng(0))
        models = {
            "markov": smooth(ngrams, smoothing, basis.open_ends),
            "cpsr": spectrum.cpsr(min(options.rank or 16, len(spectrum.c_inf)), 0.2, 0.01),
            "refined": refine(
                counts, group, spectrum.unigram, as_stream(train, basis.n_symbols), 50
            ),
        }
        chances = np.array([chances_of(model, held_out) for model in models.values()])
        weights = np.array([float(name == options.method) for name in models])
        weights = weights if weights.any() else blend_weights(chances)
    baseline = smooth(ngrams.up_to(2), smoothing, basis.open_ends)
    predictor = SequencePredictor(
        options.method, basis.open_ends, tuple(models.values()), weights, baseline, spectrum.values
    )
    candidates = [Candidate(n, mean_loss(c), float(w)) for n, c, w in zip(models, chances, weights)]
    return Solution(predictor, predictor, held_out, candidates)
