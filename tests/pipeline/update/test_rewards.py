import random
from collections import defaultdict
from decimal import Decimal
from fractions import Fraction

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.stores import QUICK, fresh_digest, job_of, shrink_buffers, write

import spectrail
from spectrail.solver.core import effort

NAMES = ("episode", "step", "action", "observation", "reward")
FLAGS = {"action": "action", "reward": "reward", **QUICK}


def held(store):
    """For each (action, observation): its rows, its nulls and its exact sum."""
    coder, found = job_of(store).coder, {}
    for code, (rows, nulls, *limbs) in enumerate(
        spectrail.open_sketch(store)["rewards"][:].tolist()
    ):
        if rows or nulls or any(limbs):
            action, seen = divmod(code, coder.stride)
            total = Fraction(sum(limb << 20 * n for n, limb in enumerate(limbs)), 2**30)
            found[coder.actions.value_of(action), coder.observations.value_of(seen)] = [
                rows,
                nulls,
                total,
            ]
    return found


def summed(rows):
    sums = defaultdict(lambda: [0, 0, 0])
    for *_, action, seen, reward in rows:
        sums[action, seen][0] += 1
        sums[action, seen][1] += reward is None
        sums[action, seen][2] += Fraction(round(Fraction(reward or 0) * 2**30), 2**30)
    return sums


@pytest.mark.parametrize("timing", ["before", "after"])
def test_the_sums_mirror_a_changing_interleaved_log(tmp_path, monkeypatch, timing):
    shrink_buffers(monkeypatch)
    rng, logs, store, files = random.Random(0), tmp_path / "logs", tmp_path / "store", {}
    flags = FLAGS | {"action_timing": timing, "ids_per_file": False}
    for night, name in enumerate("abcab"):
        files[name] = [
            (rng.randrange(9), 100 * night + step, rng.choice("xy"), rng.choice("pq"), reward)
            for step in range(40)
            for reward in [rng.choice([None, 1e9, -1e9, 0.1, rng.gauss(0, 1e-6), rng.gauss(0, 99)])]
        ]
        write(logs / f"{name}.parquet", files[name], group_rows=15, names=NAMES)
        if night == 3:
            (logs / "c.parquet").unlink()
            del files["c"]
        built = spectrail.build(logs, store, no_solve=night < 4, **flags)
        assert held(store) == summed(row for rows in files.values() for row in rows)
    assert built.digest == fresh_digest(logs, store, tmp_path, **flags)
    nulls = sum(row[-1] is None for rows in files.values() for row in rows)
    assert any(f"null in {nulls} of the log's 80 rows" in text for text in built.warnings)
    with pytest.raises(spectrail.InputError, match="is for --reward and --action-timing"):
        fresh_digest(logs, store, tmp_path, action="action")


def test_rewards_outside_the_sample_count(tmp_path, monkeypatch):
    monkeypatch.setattr(effort, "SAMPLE_EVENTS", 200)
    rows = [(n, 0, "xy"[n % 2], "p", 1e4 if n == 1_001 else 1 - n % 2) for n in range(10_000)]
    built = spectrail.build(
        write(tmp_path / "log.parquet", rows, names=NAMES), tmp_path / "s", **FLAGS
    )
    assert built.figures["rewards"]["mean"] == 1.5
    assert spectrail.load(tmp_path / "s").plan().values() == pytest.approx(
        {"y": 2, "x": 1}, abs=0.02
    )


def test_the_papers_sketch_takes_rewards_beside_it(tmp_path):
    rows = [(n // 4, n % 4, "xy"[n % 3 > 0], "pq"[n % 5 > 0], n % 3 > 0) for n in range(600)]
    log = write(tmp_path / "log.parquet", rows, names=NAMES)
    spectrail.build(log, tmp_path / "s", **FLAGS | {"method": "paper"})
    assert held(tmp_path / "s") == summed(rows)
    assert spectrail.load(tmp_path / "s").plan().act() == "y"


def two_rows(rewards):
    columns = {"episode": [1, 1], "step": [0, 1], "action": ["x", "x"], "observation": ["p", "p"]}
    return pa.table(columns | {"reward": rewards})


@pytest.mark.parametrize(
    ("rewards", "total"),
    [
        ([True, False], 1),
        (["true", "TRUE"], 2),
        ([Decimal("1.25"), None], 1.25),
        (["-1.5", "NA"], -1.5),
        (pa.array(["2", "3"]).dictionary_encode(), 5),
        (pa.array([0.5, 2], pa.float32()), 2.5),
        (pa.nulls(2), 0),
    ],
)
def test_rewards_come_in_any_type_of_number(tmp_path, rewards, total):
    spectrail.build(two_rows(rewards), tmp_path, no_solve=True, **FLAGS)
    assert held(tmp_path)["x", "p"][2] == total


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize(
    ("reward", "cause"),
    [
        (float("nan"), "NaN is not a reward"),
        (float("-inf"), "infinity"),
        (1.5e9, "1,500,000,000 is out of range"),
        (-(2**63), "out of range"),
        ("high", "'high' is not a number"),
    ],
)
def test_what_is_no_reward_is_refused_by_name(tmp_path, suffix, reward, cause):
    path = tmp_path / f"log.{suffix}"
    if suffix == "csv":
        path.write_text(f"episode,step,action,observation,reward\n1,0,x,p,1\n1,1,x,p,{reward}\n")
    else:
        pq.write_table(two_rows([type(reward)(1), reward]), path)
    with pytest.raises(spectrail.InputError, match=f"log.{suffix}.*'reward'.*{cause}"):
        spectrail.build(path, tmp_path / "store", **FLAGS)


def test_lists_need_a_reward_for_each_action(tmp_path):
    lists = {"observations": [["p", "p"], [], ["p"]], "action": [["x", "y"], [], ["x"]]}
    log = pa.table(lists | {"reward": [[1, None], [], [4]]})
    spectrail.build(log, tmp_path / "a", **FLAGS)
    assert held(tmp_path / "a") == {("x", "p"): [2, 0, 5], ("y", "p"): [1, 1, 0]}
    with pytest.raises(spectrail.InputError, match="one reward for a whole list"):
        spectrail.build(pa.table(lists | {"reward": [1, 0, 4]}), tmp_path / "b", **FLAGS)


def test_rewards_need_actions_and_their_column(tmp_path):
    with pytest.raises(spectrail.InputError, match="--reward needs the column of actions"):
        spectrail.build(two_rows([1, 2]), tmp_path, reward="reward")
    with pytest.raises(spectrail.InputError, match=r"no column 'rewrd'.*--reward"):
        spectrail.build(two_rows([1, 2]), tmp_path, action="action", reward="rewrd")
