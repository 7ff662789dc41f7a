"""The sample, position by position, as the heads learn from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spectrail.solver.core.columns import NOT_GIVEN, NULL, TIME, times_of
from spectrail.solver.core.contracts import Mapper
from spectrail.solver.core.episodes import Episodes, spread
from spectrail.solver.predict.predictor import Predictor
from spectrail.solver.predict.scan import POSITIONS_AT_ONCE, Reading, with_covariates_only
from spectrail.solver.predict.summary import Summary
from spectrail.solver.statistics.fields.schema import FIELD

BARE_SHARE = 0.35  # of masked episodes have nothing but symbols, as most questions do
MASKED_SHARE = 0.25  # of a head's positions are masked copies, on a log that fills them
FEWEST_COPIES, MOST_COPIES = 0.4, 2  # of each episode; more are needed to learn without attributes


@dataclass(frozen=True)
class Positions:
    """A row for each position of some episodes, of which the later may be masked copies."""

    episodes: Episodes
    sources: np.ndarray  # the position that each is, or is a copy of. The rest are by source.
    owners: np.ndarray  # its episode
    is_scored: np.ndarray
    outcomes: np.ndarray
    gaps: np.ndarray  # before the outcome; NaN where there is none
    masses: np.ndarray  # float32 (sources, classes + 1): the symbol model's chance of each class
    options: np.ndarray  # the same for the adjustment's outputs
    came: np.ndarray  # the output of what happened

    @classmethod
    def of(
        cls, predictor: Predictor, episodes: Episodes, splits_repeats: bool, each: Mapper
    ) -> "Positions":
        def read(part: Episodes) -> tuple[np.ndarray, ...]:
            reading = Reading.of(predictor, part, predictor.starts(part), for_heads=True)
            assert reading.masses is not None
            outcomes = reading.query.asked[:, 0]
            return outcomes, reading.gaps(), reading.masses, *reading.options(splits_repeats)

        episodes = with_covariates_only(predictor, episodes)
        parts = each(read, [part for _, part in episodes.parts(POSITIONS_AT_ONCE)])
        columns = map(np.concatenate, zip(*parts, strict=True))
        owners = episodes.owners
        return cls(episodes, np.arange(len(owners)), owners, episodes.is_scored, *columns)

    def with_masked(self, summary: Summary, most: int, random: np.random.Generator) -> "Positions":
        """With copies of episodes in which times and attributes are hidden, if any are read.

        `most` is the number of positions that the head has room for.
        """
        if summary.n_features == summary.of_symbols:
            return self
        episodes, limit = self.episodes, MOST_COPIES if len(summary.owners) else FEWEST_COPIES
        copies = np.clip(MASKED_SHARE * most / len(self.sources), FEWEST_COPIES, limit)
        picked = np.resize(random.permutation(len(episodes)), int(copies * len(episodes)) + 1)
        copied = spread(episodes.position_offsets[picked], episodes.lengths[picked] + 1)
        both = Episodes.concatenate([episodes, masked(episodes.take(picked), random)])
        return replace(self, episodes=both, sources=np.append(self.sources, copied))

    def gathered(
        self,
        summary: Summary,
        is_wanted: np.ndarray,
        work: Callable[[np.ndarray, np.ndarray], Sequence[np.ndarray]],
    ) -> list[np.ndarray]:
        """The arrays that `work` makes of the wanted rows' summaries and sources, a part at a time.

        `is_wanted` is by source.
        """
        arrays: list[np.ndarray] = []
        firsts, total, done = self.episodes.position_offsets, int(is_wanted[self.sources].sum()), 0
        for rows, part in self.episodes.parts(POSITIONS_AT_ONCE):
            sources = self.sources[firsts[rows.start] : firsts[rows.stop]]
            kept = is_wanted[sources]
            made = work(summary.along(part, summary.starts(part))[kept], sources[kept])
            arrays = arrays or [np.empty((total, *each.shape[1:]), each.dtype) for each in made]
            for into, each in zip(arrays, made, strict=True):
                into[done : done + len(each)] = each
            done += len(made[0])
        return arrays


def masked(episodes: Episodes, random: np.random.Generator, share: float = 1.0) -> Episodes:
    """With times and attributes hidden in this share of them, as users leave them out.

    Times may be missing, or undated, or known only early or only late in the episode. Fields are
    null in those that have nothing but symbols.
    """
    count, lengths, events = len(episodes), episodes.lengths, dict(episodes.events)
    is_masked, is_bare = random.random(count) < share, random.random(count) < BARE_SHARE
    hidden_share = np.where(is_bare, 1, random.random(count)) * is_masked
    for name in [name for name in events if name.startswith("attribute")]:
        is_hidden = np.repeat(random.random(count) < hidden_share, lengths)
        events[name] = np.where(is_hidden, np.uint8(NOT_GIVEN), events[name])
    is_hidden = np.repeat(is_masked & is_bare, lengths)
    for name in [name for name in events if name.startswith(FIELD)]:
        null = np.uint8(NULL) if events[name].dtype == np.uint8 else np.nan
        events[name] = np.where(is_hidden, null, events[name])
    if TIME in events:
        times = times_of(episodes)
        undated = times - times[np.repeat(episodes.offsets[:-1], lengths)]
        is_early = spread(0 * lengths, lengths) < np.repeat(random.random(count) * lengths, lengths)
        partly = np.where(is_early, np.nan, undated), np.where(is_early, times, np.nan)
        ways: list[Any] = [times, np.nan, np.nan, undated, *partly]
        way = np.where(is_bare, 1, random.integers(len(ways), size=count)) * is_masked
        events[TIME] = np.choose(np.repeat(way, lengths), ways)
    return replace(episodes, events=events)
