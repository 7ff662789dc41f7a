"""A sample as steps: an action, the reward that it earned, and the observation that followed."""

from dataclasses import dataclass, replace

import numpy as np

from spectrail.solver.core.codes import Codes
from spectrail.solver.core.episodes import Episodes, offsets_of
from spectrail.solver.fit.hmm.expectation import END_UNSEEN, START_UNSEEN, as_stream

GRADES = 8  # of reward: enough to tell states apart, while each multiplies the kinds of step
MOST_OBSERVATIONS = 500  # a backup weighs every plan for each, so its cost follows this
MOST_KINDS = 20_000  # of step, each a parameter of every state; rare observations are pooled
FEWEST_STARTS = 30  # fewer say too little of the start, so stretches stand in for them
SHORTEST_LIMIT = 8  # steps; episodes that are all shorter are taken to have ended by themselves


@dataclass(frozen=True)
class Steps:
    """Actions are the log's, then none, then the beginning of an episode that opens with a look.

    Observations are numbered from the commonest. Then come the pooled rest, and the nothing that
    is seen after a last action.
    """

    episodes: Episodes  # a symbol is a kind of step: a pair and a grade of its `reward`
    kind_pair: np.ndarray  # (kinds,), rising
    pair_action: np.ndarray  # (pairs,), rising
    pair_observation: np.ndarray
    seen_as: np.ndarray  # the observation for each of the log's
    n_actions: int
    limit: int  # the length at which many episodes were cut off; 0 for none

    @property
    def n_observations(self) -> int:
        return int(self.seen_as.max()) + 2

    @property
    def pooled_share(self) -> float:
        return float(np.mean(self.pair_observation[self.pairs] == self.n_observations - 2))

    @property
    def pairs(self) -> np.ndarray:
        """That of each step."""
        return self.kind_pair[self.episodes.symbols]

    def are_whole(self, episodes: Episodes) -> np.ndarray:
        """Which of these show how an episode starts."""
        return episodes.started | (self.episodes.started.sum() < FEWEST_STARTS)

    def stream_of(self, episodes: Episodes) -> np.ndarray:
        """A reader begins in no particular state, so it is given a last boundary with no end."""
        end = len(self.kind_pair)
        stream = as_stream(episodes, end)
        opening = end + END_UNSEEN + START_UNSEEN * ~episodes.started[:1]
        return np.append(stream, opening).astype(np.int32)


def as_steps(sample: Episodes, codes: Codes, after: bool) -> Steps:
    """Each event has its row's action `taken`, its `reward`, and that as `logged`, to grade."""
    sample, stride, none = sample.take(sample.lengths > 0), codes.stride, codes.n_actions - 1
    sample, limit = _without_false_ends(sample, stride)
    grades, actions = _graded(sample.events["logged"]), sample.events["taken"].astype(np.int64)
    room = max(MOST_KINDS // ((none + 1) * (int(grades.max()) + 1)), 8)
    seen_as = _commonest_first(sample.symbols % stride, stride, min(room, MOST_OBSERVATIONS))
    observations, nothing = seen_as[sample.symbols % stride], int(seen_as.max()) + 1
    earned, offsets = sample.events["reward"], sample.offsets
    if after:  # a row's action leads to the next row's observation
        acts_last = sample.ended & (actions[offsets[1:] - 1] != none)
        kept = np.insert(np.ones(len(actions), bool), offsets[1:], acts_last)
        observations = np.insert(observations, offsets[1:], nothing)[kept]
        actions = np.insert(actions, offsets[:-1], none + 1)[kept]
        grades, earned = (np.insert(each, offsets[:-1], 0)[kept] for each in (grades, earned))
        offsets = offsets_of(sample.lengths + acts_last)
    kinds, symbols = np.unique(
        (actions * (nothing + 1) + observations) * 2 * GRADES + grades, return_inverse=True
    )
    pairs, kind_pair = np.unique(kinds // (2 * GRADES), return_inverse=True)
    episodes = Episodes(
        symbols.astype(np.int32),
        offsets,
        sample.started,
        sample.ended,
        sample.keys,
        {"reward": earned},
    )
    return Steps(episodes, kind_pair, *np.divmod(pairs, nothing + 1), seen_as, none + 2, limit)


def _without_false_ends(sample: Episodes, stride: int) -> tuple[Episodes, int]:
    """The longest episodes were cut off, unless nothing ever follows their last observation.

    Experiments stop after so many steps. Taken for ends, those stops would shrink every value.
    """
    longest, observations = int(sample.lengths.max()), sample.symbols % stride
    if longest < SHORTEST_LIMIT:
        return sample, 0
    last = observations[sample.offsets[1:] - 1]
    is_followed = np.bincount(observations, minlength=stride) > np.bincount(last, minlength=stride)
    is_cut = sample.ended & sample.started & (sample.lengths == longest) & is_followed[last]
    is_limit = is_cut.sum() > max(len(sample) // 50, 2)  # more than tie for longest by chance
    return replace(sample, ended=sample.ended & ~is_cut), longest if is_limit else 0


def _graded(rewards: np.ndarray) -> np.ndarray:
    """Common values have grades of their own, and the others share theirs by quantile."""
    values, places, counts = np.unique(rewards, return_inverse=True, return_counts=True)
    if len(values) <= GRADES:
        return places
    is_common = counts * GRADES >= len(rewards)
    rest = counts * ~is_common
    shared = (rest.cumsum() - rest) * (GRADES - is_common.sum()) // (rest.sum() + 1)
    return np.where(is_common, GRADES - is_common.cumsum(), shared)[places]


def _commonest_first(observations: np.ndarray, size: int, most: int) -> np.ndarray:
    counts = np.bincount(observations, minlength=size)
    ranks = np.argsort(np.argsort(-counts, kind="stable"))
    return np.minimum(ranks, min(int(np.count_nonzero(counts)), most))
