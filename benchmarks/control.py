"""How much learnt policies earn in the true systems.

With --data DIR, the classic problems in DIR/control are included.
"""

import argparse
import logging
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from harness import scratch, table

import spectrail
from spectrail.data.simulate.gridworld import GridWorld
from spectrail.data.simulate.play import play, returns
from spectrail.data.simulate.pocman import PocMan
from spectrail.solver.core.k_means import k_means, squared_distances

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.problems import Problem

BEST_KNOWN = {"tiger": 19.37, "cheese": 3.486, "shuttle": 32.89, "hallway": 1.007}
DISCOUNT, HORIZON = 0.95, 130
CELLS = 300


class Tabular:
    """Fitted Q-iteration on a log's steps, where `cell_of` names each situation."""

    def __init__(
        self, log: Any, follow: Callable[[], Any], cell_of: Callable[[Any], int], ends: bool
    ) -> None:
        self.follow, self.cell_of, self.explore = follow, cell_of, 0.0
        self.rng = np.random.default_rng(0)
        self.actions, taken = np.unique(log["action"].to_numpy(), return_inverse=True)
        is_last = np.append(log["step"].to_numpy()[1:] == 0, True)
        cells = np.array([(cell_of(a), cell_of(b)) for a, b in _pasts(log, follow)])
        shape = max(cells.max() + 1, 2_000), len(self.actions)
        keys = np.ravel_multi_index((cells[:, 0], taken), shape)
        self.counts = np.bincount(keys, minlength=np.prod(shape)).reshape(shape)
        rewards, values = log["reward"].to_numpy(), np.zeros(shape[0])
        for _ in range(200):
            targets = rewards + DISCOUNT * values[cells[:, 1]] * ~(is_last & ends)
            means = np.bincount(keys, targets, self.counts.size).reshape(shape) / np.maximum(
                self.counts, 1
            )
            self.values = np.where(self.counts > 0, means, -np.inf)
            values = np.where(self.counts.any(axis=1), self.values.max(axis=1), 0)

    def track(self) -> "TabularTracker":
        return TabularTracker(self)


class TabularTracker:
    def __init__(self, policy: Tabular) -> None:
        self._policy, self._past = policy, policy.follow()
        self.update = self._past.update

    def act(self) -> Any:
        policy = self._policy
        merits = policy.values[policy.cell_of(self._past._state)]
        if policy.rng.random() < policy.explore:
            merits = np.isfinite(merits) + policy.rng.random(len(merits))
        return policy.actions.item(merits.argmax())


class LastSeen:
    _state = 0

    def update(self, pair: Any) -> None:
        self._state = 1 + pair[1]


def _pasts(log: Any, follow: Callable[[], Any]) -> Any:
    """The state before and after each row."""
    for step, *pair in zip(
        *(log[name].to_pylist() for name in ("step", "action", "observation")), strict=True
    ):
        if step == 0:
            tracker = follow()
        before = tracker._state
        tracker.update(pair)
        yield before, tracker._state


def on_learnt_state(log: Any, policy: Any, ends: bool) -> Tabular:
    """The rival planner: its cells are clusters of the policy's own beliefs."""
    dynamics = policy._dynamics

    def point(state: tuple[int, np.ndarray]) -> np.ndarray:
        whole = np.zeros(len(dynamics.going_on), np.float32)
        whole[dynamics.spans[state[0]]] = np.sqrt(state[1])
        return whole

    points = np.array([point(state) for state, _ in _pasts(log.slice(0, 20_000), policy.track)])
    centres = k_means(points, np.ones(len(points)), CELLS, np.random.default_rng(0))
    halves = squared_distances(centres, 0 * centres[:1])[:, 0] / 2

    def cell_of(state: tuple[int, np.ndarray]) -> int:
        return int(
            (
                centres[:, dynamics.spans[state[0]]] @ np.sqrt(state[1], dtype=np.float32) - halves
            ).argmax()
        )

    return Tabular(log, policy.track, cell_of, ends)


def best_reflex(world: GridWorld) -> float:
    """The best return found, in the true maze, for one fixed action after each observation."""
    rng, cells = np.random.default_rng(0), np.arange(len(world.walls))

    def value(rule: np.ndarray) -> float:
        moves = world.moves[cells, rule[world.walls]]
        chain = np.eye(len(cells)) - DISCOUNT * moves * (cells != world.goal)
        later = np.linalg.solve(chain, moves[:, world.goal])
        return float(
            (world.moves[world.start] @ np.where(cells == world.goal, 1, DISCOUNT * later)).max()
        )

    best = 0.0
    for _ in range(30):
        rule = rng.integers(4, size=16)
        for seen in np.tile(np.unique(world.walls), 4):
            rule[seen] = np.argmax(
                [value(np.where(np.arange(16) == seen, a, rule)) for a in range(4)]
            )
        best = max(best, value(rule))
    return best


def learnt(log: Any, effort: str | None) -> tuple[Any, int, float]:
    """The policy, its hidden states, and the build's CPU seconds."""
    with scratch() as folder:
        started = time.process_time()
        built = spectrail.build(
            log, folder, action="action", reward="reward", effort=effort, threads=1
        )
        seconds = time.process_time() - started
        return spectrail.load(folder).plan(DISCOUNT), built.figures["rewards"]["states"], seconds


def shown(values: np.ndarray) -> str:
    return f"{values.mean():.4g} ± {values.std() / len(values) ** 0.5:.2g}"


def classic(data: Path, episodes: int, effort: str | None, seed: int) -> None:
    rows = []
    for name, best in BEST_KNOWN.items():
        problem = Problem(**np.load(data / f"{name}.npz"))
        for explore in (1.0,) if name == "hallway" else (1.0, 0.2):
            log = problem.log(episodes, 30, seed, explore)
            policy, states, seconds = learnt(log, effort)
            earned, rival = problem.returns(policy, episodes // 20, seed + 1), ""
            if explore == 1:
                rival = shown(
                    problem.returns(on_learnt_state(log, policy, False), episodes // 40, seed + 1)
                )
            values = (f"{each:.4g}" for each in (policy.value, policy.logged_value))
            share = f"{earned.mean() / best:.0%}"
            rows.append(
                (
                    name,
                    f"{explore:.0%}",
                    states,
                    best,
                    shown(earned),
                    share,
                    *values,
                    rival,
                    f"{seconds:.0f}",
                )
            )
    head = "Problem|Explores|States|Best known|Measured|Share|`value`|`logged_value`|Fitted Q|CPU s"
    table(head.split("|"), rows)


def simulated(events: int, effort: str | None, seed: int) -> None:
    rows = []
    for name, world in (("gridworld", GridWorld()), ("pocman", PocMan())):

        def earned(policy: Any, world: Any = world) -> np.ndarray:
            steps, offsets = play(
                world, policy, events // 500, np.random.default_rng(seed + 1), HORIZON
            )
            return returns(steps["reward"], offsets, DISCOUNT)

        with scratch() as folder:
            spectrail.simulate(name, events=events, out=folder, seed=seed)
            log = pq.read_table(folder)
        policy, states, seconds = learnt(log, effort)
        own = earned(policy)
        reflex, reflexes = Tabular(log, LastSeen, int, True), []
        for reflex.explore in (0, 0.1, 0.3, 0.5):
            reflexes.append(earned(reflex))
        rivals = max(reflexes, key=np.mean), earned(on_learnt_state(log, policy, True))
        values = (f"{each:.4g}" for each in (policy.value, policy.logged_value))
        tracker, started = policy.track(), time.process_time()
        for pair in zip(
            log["action"][:5_000].to_pylist(), log["observation"][:5_000].to_pylist(), strict=True
        ):
            tracker.update(pair)
            tracker.act()
        micros = (time.process_time() - started) / min(5_000, len(log)) * 1e6
        rows.append(
            (
                name,
                states,
                shown(own),
                *values,
                *map(shown, rivals),
                f"{micros:.0f}",
                f"{seconds:.0f}",
            )
        )
    head = "World|States|Measured|`value`|`logged_value`|Last observation|Fitted Q|µs a step|CPU s"
    table(head.split("|"), rows)
    print(f"GridWorld's best reflex, found in the true maze: {best_reflex(GridWorld()):.4g}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--quick", action="store_true", help="a twentieth of the size")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.getLogger("spectrail").setLevel(logging.ERROR)
    episodes, effort = (500, "quick") if arguments.quick else (10_000, None)
    if arguments.data:
        classic(arguments.data / "control", episodes, effort, arguments.seed)
    simulated(30 * episodes, effort, arguments.seed)
