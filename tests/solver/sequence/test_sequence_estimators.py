"""Each estimator against a slow version written from its definition."""

import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from support.sketching import first_statistic, sketch_of
from support.solving import drawn

from spectrail.data.simulate.machines import busy_hmm, random_machine
from spectrail.solver.core.contracts import BasisOptions
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.fit.blend import blend_weights
from spectrail.solver.fit.contexts import read_contexts, summed
from spectrail.solver.fit.hmm.expectation import Reader, Tables, as_stream
from spectrail.solver.fit.hmm.substring_expectation import SubstringReader
from spectrail.solver.fit.hmm.symbols import SymbolFit, SymbolHmm
from spectrail.solver.fit.spectral import decompose
from spectrail.solver.fit.substrings import count_ngrams
from spectrail.solver.predict.members.member import chances_of
from spectrail.solver.predict.members.topology import topology_of

LOG = drawn(random_machine("general", 4, 3, seed=0), 12, seed=0)
END, START = 4, 5
TOPOLOGIES = [("hmm", 5), ("automaton", 37), ("cloned", 30)]


def strings_of(trie):
    strings = [()]
    for prefix, last in zip(trie.prefix[1:].tolist(), trie.last[1:].tolist(), strict=True):
        strings.append((*strings[prefix], last))
    return strings


def exact_moments(basis, machine):
    """What the sketch of an endless log would hold, for each million episodes."""
    going = (1 - machine.stop)[:, None] * machine.emit
    operators = [going[:, [code]] * machine.move[:, 0] for code in range(basis.n_symbols)]
    operators.append(0 * operators[0])
    mark, nothing = basis.n_symbols + 1, np.eye(len(machine.stop))
    visits = np.linalg.solve(nothing - sum(operators).T, machine.initial)
    pasts = []
    for string in strings_of(basis.contexts):
        mass = machine.initial if mark in string else visits
        pasts.append(
            np.linalg.multi_dot([mass, nothing, *(operators[c] for c in string if c != mark)])
        )
    futures = []
    for string in strings_of(basis.tests):  # each reversed
        chances = machine.stop if mark in string else np.ones(len(nothing))
        for code in string[mark in string :]:
            chances = operators[code] @ chances
        futures.append(chances)
    features = basis.features.astype(float)
    features[1:] -= features[basis.tests.suffix[1:]]  # they are sums over a future's beginnings
    pasts = 1e6 * np.array(pasts)
    return np.column_stack(
        [pasts.sum(axis=1), pasts @ machine.stop, pasts @ np.array(futures).T @ features]
    )


def test_exact_moments_give_an_hmms_probabilities():
    machine = busy_hmm(4, 3, mean_length=6, seed=1)
    everything = Episodes.from_lists([list(s) for s in itertools.product(range(3), repeat=4)] * 2)
    endings = Episodes.from_lists([[]] * 2)
    basis = first_statistic(Episodes.concatenate([everything, endings]), 3, BasisOptions())
    spectrum = decompose(read_contexts(basis, exact_moments(basis, machine)), 64, False)
    assert len(spectrum.values) == 4
    test = drawn(machine, 200, seed=0)
    chances = chances_of(spectrum.cpsr(4, pull=0.0, floor=1e-14), test)
    found = np.multiply.reduceat(chances, test.position_offsets[:-1])
    np.testing.assert_allclose(found, np.exp(machine.log_prob(test.symbols, test.offsets)), 1e-8)


@pytest.mark.parametrize("most", [30, 10**6])
def test_ngram_counts(most):
    texts = [(START, *codes, END) for codes in np.split(LOG.symbols, LOG.offsets[1:-1])]
    truth = Counter(t[a:b] for t in texts for b in range(2, len(t) + 1) for a in range(b))
    ngrams = count_ngrams(LOG, 3, most)
    strings = strings_of(ngrams.matcher)
    assert dict(zip(strings[1:], ngrams.counts[1:], strict=True)) == {
        s: truth[s] for s in strings[1:]
    }
    if most < len(truth):
        assert len(strings) <= most + 7
    else:
        assert {s for s in truth if len(s) <= 24 and truth[s[:-1]] > 1} <= set(strings)


def random_fit(kind, states):
    rng, unigram = np.random.default_rng(0), np.array([0.4, 0.3, 0.15, 0.05, 0.1])
    topology = topology_of(kind, states, unigram, 1000)
    shapes = [
        (2, topology.widths[0]),
        (5, topology.states),
        (topology.states, topology.columns[-1]),
    ]
    counts = Tables(*(rng.exponential(size=shape).astype(np.float32) for shape in shapes))
    return SymbolFit.of(SymbolHmm(topology, unigram), counts, 1.0)


def check_gradient(fit, counts, log_likelihood):
    """Expected counts are the slope of the log-likelihood in the parameters' logarithms."""
    rng, model = np.random.default_rng(1), fit.refined()
    np.multiply(counts.move, model.move, counts.move)
    emit, move = model.emit, model.move
    slopes = {
        "starts": counts.starts - counts.starts.sum(axis=1, keepdims=True) * model.starts,
        "emit": counts.emit - counts.emit.sum(axis=0) * emit,
        "move": counts.move
        - fit.topology.group_sums(counts.move)[:, fit.topology.column_group] * move,
    }
    for name, slope in slopes.items():
        direction = rng.standard_normal(slope.shape)
        values = []
        for step in (0.003, -0.003):
            moved = (getattr(model, name) * np.exp(step * direction)).astype(np.float32)
            values.append(log_likelihood(replace(model, **{name: moved})))
        assert (slope * direction).sum() == pytest.approx(
            (values[0] - values[1]) / 0.006, 0.01, 1e-3
        )


@pytest.mark.parametrize(("kind", "states"), [*TOPOLOGIES, ("hmm", 96), ("automaton", 203)])
def test_a_scan_in_single_precision_differs_only_by_rounding(kind, states):
    model = random_fit(kind, states).refined()
    rough = chances_of(model.in_single_precision(), LOG)
    np.testing.assert_allclose(rough, chances_of(model, LOG), rtol=1e-5)


@pytest.mark.parametrize(("kind", "states"), TOPOLOGIES)
def test_expected_counts_of_episodes(kind, states):
    index = np.arange(len(LOG))
    log = Episodes(LOG.symbols, LOG.offsets, index % 3 > 0, index % 2 > 0, LOG.keys)
    log.ended[-1] = False  # the reader begins on the last boundary, in no particular state
    fit, stream = random_fit(kind, states), as_stream(log, END)
    counts = fit.model.zeros()
    Reader(stream, fit.topology.routes, beam=0).expect(fit.model, len(stream), counts)
    assert counts.emit.sum() == pytest.approx(log.scored, rel=1e-4)
    check_gradient(fit, counts, lambda model: np.log(chances_of(model, log)).sum())


@pytest.mark.parametrize(("kind", "states"), TOPOLOGIES)
def test_expected_counts_of_substrings(kind, states):
    fit = random_fit(kind, states)
    basis = first_statistic(LOG.take(np.arange(2)), 3, BasisOptions())
    ngrams = read_contexts(basis, summed(basis, sketch_of(basis, LOG))).ngrams
    matcher, occupancy = ngrams.matcher, np.full(fit.topology.states, 1 / fit.topology.states)
    counts = fit.model.zeros()
    SubstringReader(ngrams, fit.topology, occupancy).expect(fit.model, 1.0, counts)

    def log_likelihood(model):
        parameters, total = model.parameters(), 0.0
        readout = np.vstack([parameters["c_inf"] @ parameters["C"], parameters["c_end"]])
        beliefs = {0: occupancy, matcher.start(True): parameters["c0"]}
        for node in range(len(matcher)):
            children = [c for c in np.flatnonzero(matcher.prefix == node) if matcher.last[c] <= END]
            codes = matcher.last[children]
            if not (codes < END).any():
                continue
            chances = readout[codes] @ beliefs[node]
            rest = ngrams.totals[node] - ngrams.counts[children].sum()
            total += ngrams.counts[children] @ np.log(chances)
            total += rest * np.log(1 - chances.sum()) if rest else 0
            for child, code, chance in zip(children, codes, chances, strict=True):
                if code < END:
                    beliefs[child] = parameters["C"][code] @ beliefs[node] / chance
        return total * ngrams.totals[0] / ngrams.counts.sum()

    check_gradient(fit, counts, log_likelihood)


def test_blend_weights_recover_a_lopsided_mixture():
    rng = np.random.default_rng(0)
    models = rng.dirichlet(np.full(8, 3), size=3)
    outcomes = rng.choice(8, 200_000, p=np.array([0.9, 0.1, 0]) @ models)
    assert blend_weights(models[:, outcomes]) == pytest.approx([0.9, 0.1, 0], abs=0.02)
