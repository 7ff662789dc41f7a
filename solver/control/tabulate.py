"""From episodes to `Cells`: filter them, cluster their beliefs, and count the steps between."""

import numpy as np

from spectrail.jit import REORDER, kernel
from spectrail.solver.control.cells import ENDED, TRAINING, Cells, Partition, Transitions
from spectrail.solver.control.dynamics import Dynamics
from spectrail.solver.control.steps import Steps
from spectrail.solver.core.episodes import Episodes, offsets_of
from spectrail.solver.core.holdout import first_events
from spectrail.solver.core.k_means import k_means

# The best size depends on the log: of 100 to 1,500 cells, hallway did best with 200 to 400 and
# PocMan with the most. So the sizes cover that range, and their values are averaged.
PARTITIONS = 4
CELLS_PER_STATE = 1.5  # in the coarsest, so that it tells apart all that the model does
FEWEST_CELLS = 100  # even two states have many beliefs that matter: three cells misjudge tiger
STEPS_PER_CHOICE = 45  # for each cell and action of the finest, on average
MOST_CELLS = 1_600  # a policy's value takes a dense solve, which costs the cube of this
POINTS_PER_CELL = 8  # that k-means places the centres among; its cost follows points times cells
GROUPS = 32  # of held-out episodes, whose scatter gives a standard error to within an eighth
POSITIONS_AT_ONCE = 50_000  # 20 MB of beliefs, at most


def tabulate(
    dynamics: Dynamics, steps: Steps, train: Episodes, held_out: Episodes, seed: int
) -> list[Cells]:
    episodes = Episodes.concatenate([train, held_out])
    groups = np.append(np.full(len(train), TRAINING), 1 + np.arange(len(held_out)) % GROUPS)
    partitions = _partitions(dynamics, steps, train, np.random.default_rng(seed % 2**64))
    visited: list[list[np.ndarray]] = [[] for _ in partitions]
    batch_of = episodes.position_offsets[:-1] // POSITIONS_AT_ONCE
    for batch in np.unique(batch_of):
        beliefs = _filtered(dynamics, steps, episodes.take(batch_of == batch))
        for partition, found in zip(partitions, visited, strict=True):
            found.append(partition.cells_of(*beliefs))
    return [
        Cells(partition, _counted(steps, episodes, groups, np.concatenate(found)))
        for partition, found in zip(partitions, visited, strict=True)
    ]


def _partitions(
    dynamics: Dynamics, steps: Steps, train: Episodes, rng: np.random.Generator
) -> list[Partition]:
    fewest = np.clip(CELLS_PER_STATE * len(dynamics.going_on), FEWEST_CELLS, MOST_CELLS)
    fed = len(train.symbols) / (max(dynamics.none, 1) * STEPS_PER_CHOICE)
    sizes = np.geomspace(fewest, np.clip(fed, fewest, MOST_CELLS), PARTITIONS)
    if dynamics.show.shape[1] == 1:  # nothing is hidden, so each stage is one cell
        sizes = sizes[:1]
    stages, roots = _filtered(dynamics, steps, first_events(train, POSITIONS_AT_ONCE))
    # A policy may seek out what the log seldom met, so rare stages get more than their share.
    shares = np.sqrt(np.bincount(stages, minlength=len(dynamics.stage_examples)))
    partitions = []
    for size in sizes:
        centres = []
        for stage, situation in enumerate(dynamics.stage_examples.tolist()):
            cells = max(round(size * shares[stage] / shares.sum()), 1)
            rows = rng.permutation(np.flatnonzero(stages == stage))[
                : POINTS_PER_CELL * max(cells, 200)
            ]
            if len(rows):
                centres.append(k_means(roots[rows], np.ones(len(rows), np.float32), cells, rng))
            else:
                typical = np.sqrt(dynamics.typical(situation), dtype=np.float32)
                centres.append(np.pad(typical, (0, roots.shape[1] - len(typical)))[None])
        firsts = offsets_of(np.array([len(each) for each in centres]))
        partitions.append(Partition(firsts, np.concatenate(centres)))
    return partitions


def _counted(
    steps: Steps, episodes: Episodes, groups: np.ndarray, cells: np.ndarray
) -> Transitions:
    """`cells` has one for each position."""
    firsts, lasts = episodes.position_offsets[:-1], episodes.position_offsets[1:] - 1
    cells[lasts[episodes.ended]] = ENDED
    actions = steps.pair_action[steps.kind_pair[episodes.symbols]]
    columns = np.repeat(groups, episodes.lengths), np.delete(cells, lasts), actions
    # A stretch was filtered as if it began an episode, so its first belief is wrong.
    is_kept = np.ones(len(actions), bool)
    is_kept[episodes.offsets[:-1]] = steps.are_whole(episodes)
    shape = (GROUPS + 1, cells.max() + 1, steps.n_actions, cells.max() + 2)
    keys = np.ravel_multi_index((*columns, np.delete(cells, firsts) - ENDED), shape)[is_kept]
    keys, rows, counts = np.unique(keys, return_inverse=True, return_counts=True)
    group, cell, action, following = (
        column.astype(np.int32) for column in np.unravel_index(keys, shape)
    )
    rewards = episodes.events["reward"][is_kept]
    sums = np.bincount(rows, rewards), np.bincount(rows, rewards**2)
    return Transitions(group, cell, action, following + ENDED, counts.astype(np.int32), *sums)


def _filtered(
    dynamics: Dynamics, steps: Steps, episodes: Episodes
) -> tuple[np.ndarray, np.ndarray]:
    """At each position, the stage and the square root of the belief that a tracker would have."""
    pairs, (situation, first) = steps.kind_pair[episodes.symbols], dynamics.first()
    situations = np.insert(dynamics.situation_of[pairs], episodes.offsets[:-1], situation)
    blocks = dynamics.block_of[dynamics.pairs[:, 1]]
    routes = np.column_stack([dynamics.pairs[:, 0], *dynamics.blocks[[blocks, blocks + 1]]])
    beliefs = np.zeros((len(situations), dynamics.show.shape[1]), np.float32)
    beliefs[episodes.position_offsets[:-1], : len(first)] = first
    _filter(pairs, episodes.offsets, routes, len(first), dynamics.move, dynamics.arrive, beliefs)
    return dynamics.stage_of[situations], np.sqrt(beliefs, out=beliefs)


@kernel(fastmath=REORDER)
def _filter(
    pairs: np.ndarray,
    offsets: np.ndarray,
    routes: np.ndarray,
    first_width: int,
    move: np.ndarray,
    arrive: np.ndarray,
    beliefs: np.ndarray,
) -> None:
    """`Dynamics.advance` along each episode. A pair's route is its action and its block's ends."""
    for episode in range(len(offsets) - 1):
        low, width = 0, first_width
        for step in range(offsets[episode], offsets[episode + 1]):
            pair, before, after = pairs[step], beliefs[step + episode], beliefs[step + episode + 1]
            action, next_low, next_high = routes[pair]
            for state in range(width):
                weight = before[state]
                if weight > 1e-12:  # smaller ones lead to subnormal numbers, which are slow
                    row = move[action, low + state, next_low:next_high]
                    for target in range(len(row)):
                        after[target] += weight * row[target]
            low, width, chance = next_low, next_high - next_low, 0.0
            for state in range(width):
                chance += np.float64(after[state]) * arrive[pair, state]
            for state in range(width):
                after[state] *= arrive[pair, state] / chance
