"""Small solved models for the sequence solver's tests, and slow ways to ask them."""

from dataclasses import replace

import numpy as np
from support.sketching import sketch_of

from spectrail.solver.core.codes import Codes
from spectrail.solver.core.contracts import BasisOptions, SolveOptions, Sums
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.forecast.forecaster import Forecaster
from spectrail.solver.predict.predictor import Events
from spectrail.solver.predict.scan import scan
from spectrail.solver.solve import solve
from spectrail.solver.statistics.basis import Basis, Covariates


def drawn(machine, episodes, seed):
    return Episodes.whole(*machine.sample(episodes, seed))


def solved(episodes, n_symbols, method="best", open_ends=False, sample=None, actions=1, **options):
    episodes = replace(episodes, ended=episodes.ended & (not open_ends))
    sample = episodes if sample is None else sample
    codes = Codes(n_symbols, actions, not open_ends)
    covariates = Covariates(ordered=(False,) * ("attribute0" in episodes.events))
    basis = Basis.chosen(sample, codes, BasisOptions(open_ends=open_ends), covariates)
    options = SolveOptions(method, **{"effort": "quick", **options})
    return solve(basis, Sums(sketch_of(basis, episodes)), sample, options)


def surprisal(predictor, episodes):
    return scan(predictor, episodes).surprisal


def excess(predictor, machine, test):
    """Nats a position beyond the true model's."""
    truth = -machine.log_prob(test.symbols, test.offsets).sum()
    return (surprisal(predictor, test).sum() - truth) / test.scored


def after(predictor, state, code, time=None):
    states = state[None].copy()
    predictor.advance(states, Events(np.array([code], np.int32), time and np.array([time])))
    return states[0]


def walk(predictor, codes):
    """The state before each code, and after the last."""
    states = [predictor.start()[0]]
    for code in codes:
        states.append(after(predictor, states[-1], code))
    return np.array(states)


def distributions(predictor, states):
    """Of one state, or of each of some."""
    chances = predictor.next(np.atleast_2d(states)).prob(np.arange(predictor.codes.n_outcomes))
    return chances if states.ndim == 2 else chances[0]


def ahead(predictor, state, steps):
    return list(Forecaster(predictor).ahead(state, steps))[-1][0]


def steps_left(forecaster, states):
    return forecaster.answer([forecaster.steps_left()], np.atleast_2d(states))[0]
