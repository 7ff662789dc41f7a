"""A nightly build continues the served model, and solves afresh when it must."""

import random
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.stores import day_folder, fresh_digest, rows_of, write

import spectrail

pytestmark = pytest.mark.usefixtures("no_fsync")

DAYS, EPISODES = 10, 500  # of each day, which then has about 3,700 events


def write_day(logs, day, episodes=EPISODES, symbols="abcd"):
    rows = rows_of(range(10_000 * day, 10_000 * day + episodes), day, symbols)
    return write(logs / day_folder(day) / "part.parquet", rows)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("warm")
    for day in range(DAYS):
        write_day(folder / "logs", day)
    spectrail.build(folder / "logs", folder / "store", effort="quick", threads=1)
    shutil.copytree(folder, saved := tmp_path_factory.mktemp("saved") / "copy")
    return folder, saved


@pytest.fixture
def paths(first):
    """The logs and the store as the first build left them, in the place that the store knows."""
    folder, saved = first
    shutil.rmtree(folder)
    shutil.copytree(saved, folder)
    return folder / "logs", folder / "store"


def loss_on_new_episodes(store, folder, symbols="abcd"):
    log = write(folder / "test.parquet", rows_of(range(3_000), 99, symbols))
    return spectrail.evaluate(store, log)["bits_per_event"]


def test_a_small_night_moves_the_answers_a_little(paths, tmp_path):
    logs, store = paths
    before = spectrail.load(store)
    write_day(logs, DAYS, episodes=10)
    result = spectrail.build(store=store)
    after = spectrail.load(store)

    assert (result.warm_since, result.solved_afresh, result.served_version) == (1, None, 2)
    assert result.digest == fresh_digest(logs, store, tmp_path)
    histories = [list(each) for each in ("a", "ab", "ac", "abcda", "adb", "abcdab")]
    moves = [abs(after.reach(each, "d") - before.reach(each, "d")) for each in histories]
    assert 0 < np.mean(moves) < 0.008
    assert sum(after.predict(["a"]).values()) == pytest.approx(1)


def test_warm_nights_end_as_good_as_a_fresh_solve(paths, tmp_path):
    logs, store = paths
    for day in range(DAYS, DAYS + 4):
        write_day(logs, day)
        assert spectrail.build(store=store).warm_since == 1
    warm = loss_on_new_episodes(store, tmp_path)
    assert spectrail.solve(store, promote=True)["warm_since"] is None
    assert warm < loss_on_new_episodes(store, tmp_path) + 0.01

    write_day(logs, DAYS + 4, episodes=10)
    assert spectrail.build(store=store).warm_since == 6


def test_a_log_that_has_grown_by_half_is_solved_afresh(paths):
    logs, store = paths
    write_day(logs, DAYS, 3 * EPISODES)
    assert spectrail.build(store=store).warm_since == 1
    write_day(logs, DAYS + 1, 3 * EPISODES)
    result = spectrail.build(store=store)
    assert result.warm_since is None
    assert "of the log has changed since version 1" in result.solved_afresh


def test_a_model_that_has_fallen_behind_is_solved_afresh(paths):
    """The new episodes have a longer memory than any member that was chosen for the old."""
    logs, store = paths
    rng = random.Random(0)
    rows = [
        (10**6 + episode, step, symbol)
        for episode in range(700)
        for step, symbol in enumerate(rng.choice(["aabbccdd", "addcbbca"]) * 3)
    ]
    write(logs / day_folder(DAYS) / "part.parquet", rows)
    assert "lost some of its lead" in spectrail.build(store=store).solved_afresh


@pytest.mark.parametrize("how", ["deleted", "rewritten", "excluded"])
def test_after_an_erasure_the_model_is_that_of_a_fresh_solve(paths, tmp_path, how):
    logs, store = paths
    flags = {}
    if how == "deleted":  # the oldest day, which only a window may take unremarked
        shutil.rmtree(logs / day_folder(0))
    elif how == "rewritten":
        write_day(logs, 3, EPISODES - 1)
    else:
        pq.write_table(pa.table({"episode": [30_001]}), tmp_path / "list.parquet")
        flags = {"exclude": tmp_path / "list.parquet"}
    spectrail.build(store=store, no_solve=True, **flags)
    write_day(logs, DAYS, episodes=100)  # a later night must not forget it
    result = spectrail.build(store=store)

    assert "deleted or replaced" in result.solved_afresh
    assert result.warm_since is None
    if how == "rewritten":
        assert result.loss == spectrail.solve(store)["loss"]


def test_expiry_keeps_a_store_warm_and_a_purge_says_so(paths, caplog):
    logs, store = paths
    write_day(logs, DAYS)
    result = spectrail.build(store=store, window=f"{DAYS}d")
    assert result.events_removed > 0
    assert result.warm_since == 1
    spectrail.clean(store, purge=True)
    assert "have since expired" in caplog.text


@pytest.mark.parametrize("flags", [{"warm": False}, {"method": "markov"}])
def test_flags_can_ask_for_a_fresh_solve(paths, flags):
    logs, store = paths
    write_day(logs, DAYS, episodes=10)
    assert spectrail.build(store=store, **flags).warm_since is None


@pytest.mark.parametrize("method", ["markov", "cpsr", "refined"])
def test_each_member_learns_a_new_habit(paths, method):
    logs, store = paths
    spectrail.build(store=store, method=method)
    before = spectrail.load(store).predict(["a"])["c"]
    write_day(logs, DAYS, episodes=100, symbols="acbd")
    result = spectrail.build(store=store, max_flagged=1)
    assert result.warm_since == 2
    warm = spectrail.load(store, version=3).predict(["a"])["c"]
    assert np.isclose(warm - before, 0.015, atol=0.012)
