"""The sample, position by position, as the networks learn from it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from spectrail.solver.core.columns import NOT_GIVEN, TIME, gaps_of, times_of
from spectrail.solver.core.episodes import Episodes, spread
from spectrail.solver.covariates.memory import STEPS
from spectrail.solver.covariates.predictor import CovariatePredictor
from spectrail.solver.covariates.screen import Errors
from spectrail.solver.predict.members.member import outcomes_of, scored_positions


@dataclass(frozen=True)
class Lessons:
    """A row for each position of some episodes, of which later ones may be veiled copies."""

    owners: np.ndarray  # the episode
    sources: np.ndarray  # the position that it is, or is a copy of
    memories: np.ndarray
    outcomes: np.ndarray
    scored: np.ndarray
    gaps: np.ndarray  # before the outcome; NaN where there is none
    outlook: np.ndarray  # float32 (rows, classes + 1)

    @classmethod
    def of(cls, predictor: CovariatePredictor, episodes: Episodes) -> "Lessons":
        first, own = predictor.first_states(episodes, None), predictor.own
        memories = predictor.memories_along(episodes, first[:, own:])
        outlook = np.zeros((len(memories), predictor.lens.classes + 1), np.float32)
        if not predictor.ranks:
            for at, chances in predictor.base_along(episodes, first):
                outlook[at] = predictor.outlook(chances)
        return cls(
            np.repeat(np.arange(len(episodes)), episodes.lengths + 1),
            np.arange(len(memories)),
            memories,
            outcomes_of(episodes, predictor.n_symbols),
            scored_positions(episodes),
            np.insert(gaps_of(episodes), episodes.offsets[1:], np.nan),
            outlook,
        )

    def with_veiled(
        self,
        predictor: CovariatePredictor,
        episodes: Episodes,
        copies: float,
        random: np.random.Generator,
    ) -> "Lessons":
        """With copies in which times and attributes are hidden, as users may leave them out."""
        picked = np.resize(random.permutation(len(episodes)), int(copies * len(episodes)) + 1)
        some, count = episodes.take(picked), len(picked)
        first = predictor.first_states(some, None)[:, predictor.own :]
        is_bare = random.random(count) < 0.35
        hidden_share = np.where(is_bare, 1, random.random(count))[:, None]
        known = first[:, predictor.lens.attributes]
        known[random.random(known.shape) < hidden_share] = NOT_GIVEN

        way = np.repeat(np.where(is_bare, 0, random.integers(6, size=count)), some.lengths)
        steps = spread(0 * some.lengths, some.lengths)
        is_early = steps < np.repeat(random.random(count) * some.lengths, some.lengths)
        times = times_of(some)
        undated = times - times[np.repeat(some.offsets[:-1], some.lengths)]
        ways = [np.nan, np.nan, times, undated, np.where(is_early, np.nan, undated)]
        times = np.choose(way, [*ways, np.where(is_early, times, np.nan)])
        memories = predictor.memories_along(replace(some, events={TIME: times}), first)
        copied = spread(episodes.position_offsets[picked], some.lengths + 1)
        rows = np.append(self.sources, copied)
        rest = (each[rows] for each in (self.outcomes, self.scored, self.gaps, self.outlook))
        return Lessons(self.owners[rows], rows, np.vstack([self.memories, memories]), *rest)


def errors_of(lessons: Lessons, predictor: CovariatePredictor) -> Errors:
    """What a predictor without attributes gets wrong: overall, and after each class of symbol."""
    classes, episodes = predictor.lens.classes, lessons.owners[-1] + 1
    ranks = predictor.last_ranks(lessons.memories, 0)
    last = np.where(lessons.memories[:, STEPS] == 0, classes, np.minimum(ranks, classes - 1))
    came, afters = predictor.classes.take(lessons.outcomes, mode="clip"), range(classes + 1)
    blocks: list[sparse.csr_array] = []
    labels: list[dict] = []

    def add(
        rows: np.ndarray, errors: np.ndarray, about: list[dict], by: np.ndarray, key: str
    ) -> None:
        cells = lessons.owners[rows], np.arange(len(rows))
        for value in (None, *afters):
            chosen = np.ones(len(rows), bool) if value is None else by[rows] == value
            if chosen.any() and (value is not None or key == "after"):
                picks = np.ones(chosen.sum(), np.float32), (cells[0][chosen], cells[1][chosen])
                summing = sparse.csr_array(picks, (episodes, len(rows)))
                blocks.append(sparse.csr_array(summing @ errors))
                labels.extend(each | ({} if value is None else {key: value}) for each in about)

    if not predictor.ranks:
        rows = np.flatnonzero(lessons.scored)
        errors = (came[rows, None] == np.arange(classes + 1)) - lessons.outlook[rows]
        add(rows, errors, [{"symbol": each} for each in afters], last, "after")
    if predictor.gaps:
        rows = np.flatnonzero(~np.isnan(lessons.gaps))
        places = np.empty((len(rows), 1))  # of each gap in its distribution, from -0.5 to 0.5
        for start in range(0, len(rows), 8192):
            at = rows[start : start + 8192]
            chances = predictor.gaps.histograms.chances(
                ranks[at], predictor.ranked.of(lessons.outcomes[at])
            )
            cells = np.arange(len(at)), predictor.gaps.bins.of(lessons.gaps[at])
            places[start : start + 8192, 0] = (
                chances.cumsum(axis=1)[cells] - chances[cells] / 2 - 0.5
            )
        add(rows, places, [{"gaps": True}], last, "after")
        add(rows, places, [{"gaps": True}], came, "before")
    return Errors(
        sparse.hstack(blocks, "csr") if blocks else sparse.csr_array((episodes, 0)), labels
    )
