"""Counting the `Lifts` of the field that says most about the next symbol, if any does.

Each lift is (observed + a) / (expected + a), and expects what would be seen if the field told
nothing more. With b(c | s) the share of the code c among the events of the symbol s:

    lift(c, o)      expects the sum of b(c | s) over the steps to o
    lift(s, c, o)   expects, of the steps from s to o, a share in proportion to b(c | s) lift(c, o)

So a field that follows from the symbol, as an item's category does, has lifts of one.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spectrail.solver.core.episodes import Episodes, offsets_of
from spectrail.solver.core.holdout import first_events, is_better
from spectrail.solver.fit.problem import Problem, Solved, losses_on
from spectrail.solver.predict.fields.lifts import Lifts
from spectrail.solver.predict.predictor import Predictor

CONCENTRATION = (0.3, 1.0, 4.0, 16.0)  # a above, as tried
MOST_STEPS = 2_000_000  # of the sample that are counted
COMPARED_STEPS = 300_000  # and that the fields are compared on
MOST_CELLS = 4_000_000  # of each table: 16 MB
JUDGED_POSITIONS = 20_000  # held-out; they bound the cost of choosing a field and its concentration
COST = 5e-3  # nats a position, since scoring then needs every position's whole distribution


@dataclass(frozen=True)
class Steps:
    """From one known symbol to another, with a field's code at the first."""

    last: np.ndarray
    code: np.ndarray
    next: np.ndarray
    n_codes: int  # with a lift; a category's commonest values come first
    classes: np.ndarray  # the summary's class of each symbol

    @classmethod
    def of(cls, predictor: Predictor, episodes: Episodes, column: int) -> "Steps":
        assert predictor.fields
        schema, symbols, count = predictor.fields.schema, episodes.symbols, predictor.codes.other
        previous = schema.previous(episodes.events, episodes.offsets)
        codes = schema.codes(symbols, episodes.events, previous, [column])[column]
        n_codes = int(min(schema.sizes[column], max(MOST_CELLS // count, 2)))
        is_step = (symbols < count) & (codes < n_codes)
        is_step[:-1] &= (symbols[1:] < count) & (symbols[1:] != symbols[:-1])
        is_step[episodes.offsets[1:][episodes.lengths > 0] - 1] = False
        at = np.flatnonzero(is_step)
        last, code, after = np.array([symbols[at], codes[at], symbols[at + 1]], np.int64)
        return cls(last, code, after, n_codes, predictor.classes[:count])

    def lifts(self, column: int, concentration: float) -> Lifts:
        (last, followers), observed = self._pairs
        singles = self._singles(concentration)
        expected = self.shares[last] * singles.T[followers]
        expected *= observed.sum(axis=1, keepdims=True) / expected.sum(axis=1, keepdims=True)
        pairs = _lift(observed, expected, concentration)
        # The adjustment has moved each class as a whole already.
        came, due = (_by(self.classes, each) for each in self._totals)
        of_classes = _lift(came, due, concentration)
        singles = (singles / of_classes.T[:, self.classes]).astype(np.float32, order="C")
        offsets = offsets_of(np.bincount(last, minlength=len(self.classes)))
        tables = singles, offsets, followers.astype(np.int32), pairs.astype(np.float32)
        return Lifts(np.array([column]), np.array([concentration]), *tables)

    @cached_property
    def shares(self) -> np.ndarray:
        """(symbols, codes): b(c | s), with one event's worth of the shares over all symbols."""
        counts = self._counted(self.last, len(self.classes))
        usual = (counts.sum(axis=0) + 1) / (counts.sum() + self.n_codes)
        return (counts + usual) / (counts.sum(axis=1, keepdims=True) + 1)

    def _singles(self, concentration: float) -> np.ndarray:
        return _lift(*self._totals, 4 * concentration).T  # each touches far more steps than a pair

    @cached_property
    def _totals(self) -> tuple[np.ndarray, np.ndarray]:
        """(symbols, codes): the steps to each symbol, observed and expected."""
        size = len(self.classes)
        expected = [np.bincount(self.next, each[self.last], size) for each in self.shares.T]
        return self._counted(self.next, size), np.column_stack(expected)

    @cached_property
    def _pairs(self) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
        """The commonest (s, o), in rising order, and their (pairs, codes) counts."""
        size, room = len(self.classes), MOST_CELLS // self.n_codes
        keys, places, counts = np.unique(
            self.last * size + self.next, return_inverse=True, return_counts=True
        )
        kept = np.sort(np.argsort(-counts, kind="stable")[:room])
        rows = np.full(len(keys), len(kept))
        rows[kept] = np.arange(len(kept))
        return np.divmod(keys[kept], size), self._counted(rows[places], len(kept) + 1)[:-1]

    def _counted(self, rows: np.ndarray, size: int) -> np.ndarray:
        cells = np.bincount(rows * self.n_codes + self.code, minlength=size * self.n_codes)
        return cells.reshape(size, self.n_codes).astype(float)


def with_lifts(problem: Problem, solution: Solved) -> Solved:
    """Where there are fields, and too many symbols for the adjustment to tell them apart."""
    trial, codes = solution.trial, problem.codes
    if not (trial.fields and trial.summary) or len(trial.summary.named) >= codes.n_symbols:
        return solution
    judged = first_events(solution.held_out, JUDGED_POSITIONS)
    if codes.has_actions or problem.options.method == "refined" or not judged.scored:
        return solution
    column = _most_telling(trial, first_events(problem.holdout.train, COMPARED_STEPS), judged)
    steps = Steps.of(trial, first_events(problem.holdout.train, MOST_STEPS), column)
    tried = {a: replace(trial, lifts=steps.lifts(column, a)) for a in CONCENTRATION}
    losses = {a: losses_on(each, judged) for a, each in tried.items()}
    best = min(losses, key=lambda a: losses[a].mean or 0)
    if not is_better(losses[best], losses_on(trial, judged), COST, errors=2):
        return solution
    final = recounted(replace(solution.predictor, lifts=tried[best].lifts), problem.sample)
    return replace(solution, trial=tried[best], predictor=final)


def recounted(predictor: Predictor, sample: Episodes) -> Predictor:
    """With its lifts, if it has any, counted on this sample."""
    if not predictor.lifts:
        return predictor
    column, concentration = predictor.lifts.column.item(), predictor.lifts.concentration.item()
    steps = Steps.of(predictor, first_events(sample, MOST_STEPS), column)
    return replace(predictor, lifts=steps.lifts(column, concentration))


def _most_telling(predictor: Predictor, train: Episodes, judged: Episodes) -> int:
    """The column whose held-out codes the next symbol helps most to guess, given the last symbol.

    By Bayes' rule that is also the one that helps most to guess the next symbol, and it takes no
    pass over the model.
    """
    assert predictor.fields

    def gain(column: int) -> float:
        steps, held = (Steps.of(predictor, each, column) for each in (train, judged))
        lifts, size = steps.lifts(column, 1.0), len(steps.classes)
        keys = np.repeat(np.arange(size), np.diff(lifts.offsets)) * size + lifts.followers
        if not len(keys):
            return 0.0
        places = keys.searchsorted(wanted := held.last * size + held.next).clip(0, len(keys) - 1)
        factors = np.where((keys[places] == wanted)[:, None], lifts.pairs[places], 1)
        factors = factors * lifts.singles.T[held.next]
        factors /= (steps.shares[held.last] * factors).sum(axis=1, keepdims=True)
        return float(np.log(factors[np.arange(len(factors)), held.code]).sum())

    return max(range(1, len(predictor.fields.schema.sizes)), key=gain)


def _lift(observed: np.ndarray, expected: np.ndarray, concentration: float) -> np.ndarray:
    return (observed + concentration) / (expected + concentration)


def _by(classes: np.ndarray, table: np.ndarray) -> np.ndarray:
    """The sums of its rows by class."""
    return np.column_stack([np.bincount(classes, each) for each in table.T])
