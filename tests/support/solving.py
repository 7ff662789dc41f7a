"""Small solved models for the sequence solver's tests."""

from dataclasses import replace

import numpy as np
from support.sketching import choose_basis, sketch_of

from spectrail.solver.core.contracts import BasisOptions, SolveOptions, Sums
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.solve import solve


def drawn(machine, episodes, seed):
    return Episodes.whole(*machine.sample(episodes, seed))


def solved(episodes, n_symbols, method="best", open_ends=False, sample=None, **options):
    episodes = replace(episodes, ended=episodes.ended & (not open_ends))
    sample = episodes if sample is None else sample
    basis = choose_basis(sample, n_symbols, BasisOptions(open_ends=open_ends))
    options = SolveOptions(method, **{"effort": "quick", **options})
    return solve(basis, Sums(sketch_of(basis, episodes)), sample, options)


def excess(predictor, machine, test):
    """Nats a position beyond the true model's."""
    truth = -machine.log_prob(test.symbols, test.offsets).sum()
    return (predictor.surprisal(test).sum() - truth) / test.scored


def walk(predictor, codes):
    """The state before each code, and after the last."""
    states = [predictor.start()]
    for code in codes:
        states.append(predictor.advance(states[-1], int(code)))
    return np.array(states)
