"""The search for the hidden states that best foretell what actions lead to and earn."""

from dataclasses import dataclass, replace

import numpy as np

from spectrail.solver.control.hidden import FAINT, ControlledHmm
from spectrail.solver.control.steps import Steps
from spectrail.solver.core.contracts import Mapper
from spectrail.solver.core.effort import Effort
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.holdout import Holdout, Losses, first_events, is_better
from spectrail.solver.fit.hmm.ladders import climb_ladders, least_loss
from spectrail.solver.fit.hmm.train import Fit, Schedule, ascend, expected_counts
from spectrail.solver.predict.members.topology import OVERHEAD, WIDEST_BLOCK

SHARED = (1, 2, 4, 8, 16, 32)  # states, any of which can show any observation
CLONED = (0, 2, 4, 8, 16, 32)  # states of an observation's own, on average; at least one
MOST_BLOCKS = 250  # a move has a parameter for each pair of states, so more could not be cloned
RAREST_BLOCK = 10  # times that an observation must have been seen to get states of its own
EVENTS_PER_STATE = 50  # a state has moves for every action, so it needs more than a member's does
ERRORS = 1.0  # by which a larger model must win, since a planner exploits whatever is only noise
NEAR = 0.05  # shared states are split only if their loss is within this share of the clones'
NARROW = 16  # states in a block: up to here restarts are cheap, and from here splitting is tried
PLATEAU = 8  # states in a block; below this, models can all be equally bad
FIRST_RATE, FINISHING_RATE = 0.5, 0.15  # Adam's; a random start has far to go
COOLING = 0.4  # of the steps; a random start needs the full rate for longer than a spectral one
LIKENESS = 8  # states start alike, but for noise of one over the root of this
SMALL_MODEL = 250_000  # parameters; past this a batch grows, so that counting outlasts Adam's step
FINISHING_WORK = 50_000  # multiplications for each event of a candidate's batch
STRENGTHS = (0.03, 0.3, 2.0, 8.0, 30.0)  # of the prior, tried once a model is fitted
WEAK = 0.3  # a log that suits no stronger a prior has moves that never happen
SPARSITY = 1.5  # off every count, which removes what is within about two standard errors of zero


@dataclass(frozen=True, eq=False)
class Candidate:
    fit: Fit[ControlledHmm]
    losses: Losses

    @property
    def states(self) -> int:
        return self.fit.structure.states

    @property
    def widest(self) -> int:
        return int(self.fit.structure.widths.max())


def _beats(new: Candidate, old: Candidate) -> bool:
    return is_better(new.losses, old.losses, errors=ERRORS)


def _simplest_unbeaten(candidates: list[Candidate]) -> Candidate:
    """They are given from the simplest, and each must beat the best before it."""
    best = candidates[0]
    for candidate in candidates[1:]:
        best = candidate if _beats(candidate, best) else best
    return best


def _is_promising(tried: list[Candidate], _larger: ControlledHmm, _leader: Candidate) -> bool:
    """Until two sizes in a row have failed. A random start is too uneven to show a trend."""
    return _simplest_unbeaten(tried) in tried[-2:] or tried[-1].widest < PLATEAU


class Search:
    def __init__(self, steps: Steps, holdout: Holdout[Episodes], effort: Effort, seed: int) -> None:
        self._steps, self._effort, self._seed = steps, effort, seed % 2**64
        self._train = first_events(holdout.train, effort.candidate_events)
        self._tuning = first_events(holdout.held_out, effort.tuning_events)
        self._stream = steps.stream_of(self._train)

    def best(self, each: Mapper) -> Fit[ControlledHmm]:
        """The simplest model that no other beats."""
        ladders = {
            kind: [first, *filter(self._is_affordable, rest)]
            for kind, (first, *rest) in (("shared", self._shared()), ("cloned", self._cloned()))
        }
        tried = climb_ladders(ladders, lambda _, hmm: self._try(hmm), _is_promising, each)
        shared, cloned = _simplest_unbeaten(tried["shared"]), _simplest_unbeaten(tried["cloned"])
        margin = NEAR * (cloned.losses.mean or 0)
        if shared.states >= NARROW and not is_better(cloned.losses, shared.losses, cost=margin):
            shared = self._split(shared)
        chosen = _simplest_unbeaten(sorted((shared, cloned), key=lambda found: found.states))
        if chosen.widest == 1:  # nothing is hidden, so counting has found the optimum
            return chosen.fit
        return _simplest_unbeaten([self._finish(chosen), chosen]).fit

    def _shared(self) -> list[ControlledHmm]:
        block_of = np.zeros(self._steps.n_observations, int)
        return [ControlledHmm(self._steps, block_of, np.array([size])) for size in SHARED]

    def _cloned(self) -> list[ControlledHmm]:
        """Block 0 has the start, and the observations that are too rare for a block."""
        steps = self._steps
        counts = np.bincount(steps.pair_observation[steps.pairs], minlength=steps.n_observations)
        ranks = np.argsort(np.argsort(-counts, kind="stable"))
        has_block = (counts >= RAREST_BLOCK) & (ranks < MOST_BLOCKS)
        block_of = np.cumsum(has_block) * has_block
        visits = np.bincount(block_of, counts)
        visits[0] += len(steps.episodes)
        sizes = np.sqrt(visits) / np.sqrt(visits).mean()
        ladder = [np.clip(np.rint(sizes * size), 1, WIDEST_BLOCK).astype(int) for size in CLONED]
        return [ControlledHmm(steps, block_of, widths) for widths in ladder]

    def _is_affordable(self, hmm: ControlledHmm) -> bool:
        has_data = hmm.states * EVENTS_PER_STATE <= len(self._train.symbols)
        return has_data and hmm.parameters <= self._effort.control_parameters

    def _try(self, hmm: ControlledHmm) -> Candidate:
        """A short ascent from a random start; the best of several where that is cheap."""
        rng, uniform = np.random.default_rng([self._seed, hmm.states]), hmm.uniform(self._train)
        if hmm.widths.max() == 1:
            return self._judged(uniform)
        effort, even = self._effort, uniform.model
        growth = max(1, hmm.parameters / SMALL_MODEL)
        schedule = self._schedule(1, growth, FIRST_RATE, anchored=True)
        is_cheap = hmm.widths.max() <= NARROW and growth == 1
        candidates = []
        for _ in range(max(effort.restarts, 1) if is_cheap else 1):
            noise = rng.standard_gamma(LIKENESS, even.move.shape, np.float32) / LIKENESS
            start = Fit.of(hmm, even._replace(move=even.move * noise), FAINT)
            candidates.append(self._ascended(start, schedule))
        return least_loss(candidates)

    def _split(self, parent: Candidate) -> Candidate:
        """Split its states, if that helps. Places that look alike differ only in what lies far on.

        From a random start, a model this large fits the noise before it finds such differences.
        """
        states = self._effort.control_split_states
        hmm = replace(parent.fit.structure, widths=np.array([states]))
        if not states or not self._is_affordable(hmm):
            return parent
        start = hmm.split(parent.fit, np.random.default_rng(self._seed))
        split = self._ascended(start, self._schedule(2, 4, FINISHING_RATE))
        return _simplest_unbeaten([parent, split])

    def _finish(self, candidate: Candidate) -> Candidate:
        """Go on in large batches. Where a weak prior suits the log, favour zeros too.

        A move that cannot happen is otherwise given a chance of about its standard error. Such
        leaks all blur the state, and can cost a value a tenth of its size.
        """
        fit, squares = candidate.fit, candidate.fit.structure.widths**2
        growth = FINISHING_WORK / (OVERHEAD + np.average(squares, weights=squares))
        sparsity = SPARSITY if fit.strength <= WEAK else 0
        return self._ascended(fit, self._schedule(0.5, growth, FINISHING_RATE, sparsity=sparsity))

    def _schedule(
        self, length: float, growth: float, rate: float, anchored: bool = False, sparsity: float = 0
    ) -> Schedule:
        """`length` times the effort's steps, with `growth` times its batch."""
        steps, batch = length * self._effort.control_steps, growth * self._effort.control_batch
        batch = min(int(batch), len(self._stream))
        return Schedule(int(steps), batch, rate, COOLING, anchored=anchored, sparsity=sparsity)

    def _ascended(self, fit: Fit[ControlledHmm], schedule: Schedule) -> Candidate:
        """The prior's strength is chosen afterwards, so the ascent has none."""
        return self._judged(ascend(replace(fit, strength=0), self._stream, schedule))

    def _judged(self, fit: Fit[ControlledHmm]) -> Candidate:
        """After a step of EM, under the weakest prior that suits the held-out steps."""
        hmm, counts = fit.structure, expected_counts(fit, self._stream)
        fits = (Fit.of(hmm, counts, strength) for strength in STRENGTHS)
        judged = [Candidate(each, hmm.losses(each.model, self._tuning)) for each in fits]
        best = least_loss(judged)
        return next(candidate for candidate in judged if not _beats(best, candidate))
