"""The search for the hidden states that best foretell what actions lead to and earn."""

from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from spectrail.solver.control.hidden import Hidden
from spectrail.solver.control.steps import Steps
from spectrail.solver.core.effort import EFFORTS, Effort
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.holdout import Holdout, first_events
from spectrail.solver.fit.hmm.em import Expected
from spectrail.solver.fit.hmm.maximisation import Ascent
from spectrail.solver.fit.hmm.train import WARM_UP
from spectrail.solver.predict.members.topology import OVERHEAD

SHARED = (1, 2, 4, 8, 16, 32)  # states, any of which can show any observation
GROWN = 96  # states, into which the best of those is split
NEAR = 0.05  # if its loss is within this share of the best cloned model's
CLONED = (0, 2, 4, 8, 16, 32)  # states of an observation's own, on average; at least one
MOST_BLOCKS = 250
MOST_CELLS = 2_500_000
EVENTS_PER_STATE = 50
SCOUTING_RATE, FINISHING_RATE = 0.5, 0.15
LIKENESS = 8  # states start alike, but for noise of one over the root of this
NARROW = 16  # states in a block
STRENGTHS = (0.03, 0.3, 2.0, 8.0, 30.0)  # of the prior, tried once a model is fitted
WEAK = 0.3
DOUBT = 1.5  # taken off every count, which removes what is within about two standard errors of zero
STEPS, BATCH = 240, 4096  # of a scout, at the standard effort
FINISHING_WORK = 2e8  # in a batch, in the units of `Topology.work`


@dataclass(frozen=True, eq=False)
class Fitted:
    hidden: Hidden
    model: Expected
    strength: float
    surprisal: np.ndarray  # of the held-out steps

    def beats(self, simpler: "Fitted") -> bool:
        """By more than a standard error."""
        gains = simpler.surprisal - self.surprisal
        return bool(gains.sum() > 1 + np.sqrt((gains**2).sum()))


class Search:
    def __init__(self, steps: Steps, effort: Effort, seed: int) -> None:
        self._steps, self._seed = steps, seed % 2**64
        self._scale = (effort.candidate_events / EFFORTS["standard"].candidate_events) ** 0.5
        self._starts = max(effort.restarts, 1)
        train, held_out = Holdout.of(steps.episodes).parts
        self._train = first_events(train, effort.candidate_events)
        self._tuning = first_events(held_out, effort.tuning_events)

    def best(self, pool: Executor) -> Fitted:
        """The simplest model that no other beats."""
        shared, cloned = pool.map(self._climb_ladder, (self._shared(), self._cloned()))
        is_near = shared.surprisal.sum() < (1 + NEAR) * cloned.surprisal.sum()
        if is_near and shared.hidden.states >= NARROW:
            shared = self._grown(shared)
        small, large = sorted((shared, cloned), key=lambda fitted: fitted.hidden.states)
        chosen = large if large.beats(small) else small
        if chosen.hidden.widths.max() == 1:
            return chosen
        finished = self._finish(chosen)
        return chosen if chosen.beats(finished) else finished

    def _shared(self) -> list[Hidden]:
        block_of = np.zeros(self._steps.n_observations, int)
        return [Hidden(self._steps, block_of, np.array([size])) for size in SHARED]

    def _cloned(self) -> list[Hidden]:
        """Block 0 has the start, and the observations that are too rare for a block."""
        steps = self._steps
        counts = np.bincount(steps.pair_observation[steps.pairs], minlength=steps.n_observations)
        own = (counts >= 10) & (np.argsort(np.argsort(-counts, kind="stable")) < MOST_BLOCKS)
        block_of = np.cumsum(own) * own
        visits = np.bincount(block_of, counts)
        visits[0] += len(steps.episodes)
        sizes = np.sqrt(visits) / np.sqrt(visits).mean()
        ladder = [np.clip(np.rint(sizes * size), 1, 96).astype(int) for size in CLONED]
        return [Hidden(steps, block_of, widths) for widths in ladder]

    def _climb_ladder(self, ladder: list[Hidden]) -> Fitted:
        best, failures = self._scout(ladder[0]), 0
        for hidden in ladder[1:]:
            if not self._is_affordable(hidden):
                break
            fitted = self._scout(hidden)
            best, failures = (fitted, 0) if fitted.beats(best) else (best, failures + 1)
            if failures >= 2 and hidden.widths.max() >= 8:  # small models can all be equally bad
                break
        return best

    def _is_affordable(self, hidden: Hidden) -> bool:
        has_data = hidden.states * EVENTS_PER_STATE <= len(self._train.symbols)
        return has_data and hidden.cells <= self._scale * MOST_CELLS

    def _grown(self, parent: Fitted) -> Fitted:
        """Split its states, if that helps. Places that look alike differ only in what lies far on.

        From a random start, a model this large fits the noise before it finds such differences.
        """
        hidden = Hidden(self._steps, parent.hidden.block_of, np.array([GROWN]))
        if self._scale < 1 or not self._is_affordable(hidden):
            return parent
        visits = parent.hidden.expect(parent.model, self._train).counts.emit.sum(axis=0)
        model = hidden.split(parent.model, visits, np.random.default_rng(self._seed))
        steps, batch = int(self._scale * 2 * STEPS), int(self._scale * 4 * BATCH)
        _climb(hidden, model, self._train, steps, batch, FINISHING_RATE)
        grown = self._judged(hidden, model)
        return grown if grown.beats(parent) else parent

    def _scout(self, hidden: Hidden) -> Fitted:
        """A short climb from a random start; the best of several where that is cheap."""
        rng, even = np.random.default_rng([self._seed, hidden.states]), hidden.even()
        if hidden.widths.max() == 1:
            return self._judged(hidden, even)
        steps, batch = int(self._scale * STEPS), int(self._scale * max(BATCH, hidden.cells // 60))
        scouts = []
        is_cheap = hidden.widths.max() <= NARROW and hidden.cells <= 60 * BATCH
        for _ in range(self._starts if is_cheap else 1):
            noise = rng.standard_gamma(LIKENESS, even.move.shape, np.float32) / LIKENESS
            model = hidden.maximise(even._replace(move=even.move * noise), 1e-3)
            _climb(hidden, model, self._train, steps, batch, SCOUTING_RATE, prior=model.copy())
            scouts.append(self._judged(hidden, model))
        return min(scouts, key=lambda fitted: fitted.surprisal.sum())

    def _finish(self, scout: Fitted) -> Fitted:
        """Climb on in large batches. Where a weak prior suits the log, favour zeros too.

        A move that cannot happen is otherwise given a chance of about its standard error. Such
        leaks all blur the state, and can cost a value a tenth of its size.
        """
        hidden, model = scout.hidden, scout.model.copy()
        work = OVERHEAD + np.average(hidden.widths**2, weights=hidden.widths**2)
        steps, batch = int(self._scale * STEPS / 2), int(self._scale * FINISHING_WORK / work)
        doubt = DOUBT if scout.strength <= WEAK else 0
        _climb(hidden, model, self._train, steps, batch, FINISHING_RATE, doubt)
        return self._judged(hidden, model)

    def _judged(self, hidden: Hidden, model: Expected) -> Fitted:
        """After a step of EM, under the weakest prior that suits the held-out steps."""
        counts = hidden.expect(model, self._train).counts
        models = (hidden.maximise(counts, strength) for strength in STRENGTHS)
        judged = [
            Fitted(hidden, each, strength, hidden.expect(each, self._tuning).surprisal)
            for each, strength in zip(models, STRENGTHS, strict=True)
        ]
        best = min(judged, key=lambda fitted: fitted.surprisal.sum())
        return next(fitted for fitted in judged if not best.beats(fitted))


def _climb(
    hidden: Hidden,
    model: Expected,
    episodes: Episodes,
    steps: int,
    batch: int,
    rate: float,
    doubt: float = 0,
    prior: Expected | None = None,
) -> None:
    """Improve the model in place, by gradient steps whose size falls to zero.

    The prior fades out. Until then it keeps unlikely moves alive, which avoids poor optima.
    """
    ascent, events = Ascent(model, hidden.bounds), len(episodes.symbols)
    spans = list(pairwise(np.linspace(0, events, -(-events // batch) + 1).astype(int).tolist()))
    for step in range(steps):
        counts = hidden.expect(model, episodes, spans[step % len(spans)]).counts
        if doubt:
            np.maximum(counts.move - doubt / len(spans), 0, out=counts.move)
        strength = max(1 - 1.4 * step / steps, 0) ** 2 + 0.002 if prior else 0
        pace = min((step + 1) / WARM_UP, 1, 2.5 * (steps - step) / steps)
        ascent.step(counts, prior or model, strength, rate * pace)
