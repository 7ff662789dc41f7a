"""How much learnt policies earn in the true systems.

With --data DIR, the classic problems in DIR/control are included.
"""

import argparse
import logging
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import scratch, table

import spectrail
from spectrail.data.simulate.gridworld import GridWorld
from spectrail.data.simulate.play import play, returns
from spectrail.data.simulate.pocman import PocMan

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.problems import Problem

BEST_KNOWN = {"tiger": 19.37, "cheese": 3.486, "shuttle": 32.89, "hallway": 1.007}
DISCOUNT, HORIZON = 0.95, 130
OBSERVATIONS = 1 + 2**10  # the start, and PocMan's ten bits


class Reflex:
    """Q-iteration on a log's steps, where the state is the last observation alone."""

    def __init__(self, log: Any) -> None:
        self.explore, self.rng = 0.0, np.random.default_rng(0)
        self.actions, taken = np.unique(log["action"].to_numpy(), return_inverse=True)
        is_first, after = log["step"].to_numpy() == 0, 1 + log["observation"].to_numpy()
        before, is_last = np.roll(after, 1) * ~is_first, np.roll(is_first, -1)
        shape = OBSERVATIONS, len(self.actions)
        keys = np.ravel_multi_index((before, taken), shape)
        counts = np.bincount(keys, minlength=np.prod(shape)).reshape(shape)
        rewards, values = log["reward"].to_numpy(), np.zeros(shape[0])
        for _ in range(200):
            targets = rewards + DISCOUNT * values[after] * ~is_last
            means = np.bincount(keys, targets, counts.size).reshape(shape) / np.maximum(counts, 1)
            self.values = np.where(counts > 0, means, -np.inf)
            values = np.where(counts.any(axis=1), self.values.max(axis=1), 0)

    def track(self) -> "ReflexTracker":
        return ReflexTracker(self)


class ReflexTracker:
    def __init__(self, policy: Reflex) -> None:
        self._policy, self._state = policy, 0

    def update(self, pair: Any) -> None:
        self._state = 1 + pair[1]

    def act(self) -> Any:
        policy = self._policy
        scores = policy.values[self._state]
        if policy.rng.random() < policy.explore:
            scores = np.isfinite(scores) + policy.rng.random(len(scores))
        return policy.actions.item(scores.argmax())


def rival_of(policy: Any) -> Any:
    """The policy of the planner that was not chosen."""
    return policy.planned_by("value iteration" if policy.planner == "fitted Q" else "fitted Q")


def estimates(policy: Any) -> tuple[str, str]:
    return f"{policy.value:.4g} ± {policy.value_error:.2g}", f"{policy.logged_value:.4g}"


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
            earned = shown(problem.returns(policy, episodes // 20, seed + 1))
            rival = shown(problem.returns(rival_of(policy), episodes // 40, seed + 1))
            found = policy.planner, earned, *estimates(policy), rival, f"{seconds:.0f}"
            rows.append((name, f"{explore:.0%}", states, best, *found))
    head = "Problem|Explores|States|Best known|Planner|Measured|`value`|`logged_value`"
    table([*head.split("|"), "Other planner", "CPU s"], rows)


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
        reflex, reflexes = Reflex(log), []
        for reflex.explore in (0, 0.1, 0.3, 0.5):
            reflexes.append(earned(reflex))
        rivals = max(reflexes, key=np.mean), earned(rival_of(policy))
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
                policy.planner,
                shown(own),
                *estimates(policy),
                *map(shown, rivals),
                f"{micros:.0f}",
                f"{seconds:.0f}",
            )
        )
    head = "World|States|Planner|Measured|`value`|`logged_value`|Last observation|Other planner"
    table([*head.split("|"), "µs a step", "CPU s"], rows)
    print(f"GridWorld's best reflex, found in the true maze: {best_reflex(GridWorld()):.4g}")


def indifferent(episodes: int, effort: str | None, seed: int) -> None:
    """Six steps through 200 pages. A twentieth of the steps pay 1, whichever action is taken."""
    rows, truth = [], 0.05 * (1 - DISCOUNT**6) / (1 - DISCOUNT)
    for each in range(seed, seed + 3):
        rng, shape = np.random.default_rng(each), (episodes, 6)
        pages = rng.integers(40, size=(episodes, 1)) + rng.integers(2, size=shape).cumsum(axis=1)
        seen = np.where(np.arange(6) < 5, pages % 40 + 40 * np.arange(6), -1)
        steps = {"action": rng.integers(5, size=shape), "reward": rng.random(shape) < 0.05}
        steps |= {"observation": seen, "episode": np.indices(shape)[0]}
        policy = learnt(pa.table({name: a.ravel() for name, a in steps.items()}), effort)[0]
        rows.append((each, f"{truth:.4g}", *estimates(policy)))
    table(("Seed", "Any policy's true value", "`value`", "`logged_value`"), rows)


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
    indifferent(episodes, effort, arguments.seed)
