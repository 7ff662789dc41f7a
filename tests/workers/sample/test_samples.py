"""The solver's sample holds true episodes, or true stretches of them, however the log is cut."""

import random
from dataclasses import replace

import numpy as np
import pytest
from support.reference_sketch import lists_of
from support.stores import QUICK, episodes_in, job_of, rows_of, shrink_buffers, walk, write

import spectrail
from spectrail.runner.runner import open_runner
from spectrail.state.catalog import Catalog
from spectrail.state.manifest import Store
from spectrail.update import sample as gathering
from spectrail.workers.sample.gather import SamplePlan

pytestmark = pytest.mark.usefixtures("no_fsync")


def sample_of(folder, rows, small_basis, files=3, **flags):
    for number in range(files):
        part = rows[len(rows) * number // files : len(rows) * (number + 1) // files]
        write(folder / "logs" / f"{number}.parquet", part, 200)
    flags |= {"basis_from": small_basis, "no_solve": True, "ids_per_file": False}
    spectrail.build(folder / "logs", store=folder / "store", **flags)
    return sample_in(folder / "store")


def sample_in(store):
    job = job_of(store)
    units = Catalog.read(job, Store(store).current().sketched.catalog).units
    sample = job.family.ingest.sample(SamplePlan.of(units, frozenset()), job)[0]
    names = job.coder.observations.value_of
    return sample, ["".join(map(names, episode)) for episode in lists_of(sample)]


@pytest.mark.parametrize("gap", [None, 1])
def test_it_is_the_same_whole_episodes_for_grouped_and_shuffled_rows(
    small_basis, tmp_path, monkeypatch, gap
):
    monkeypatch.setattr("spectrail.solver.core.effort.SAMPLE_EVENTS", 1_500)
    rows = [(episode, step + step // 5, symbol) for episode, step, symbol in rows_of(range(900))]
    flags = {"gap": gap and str(gap)}
    sample, grouped = sample_of(tmp_path / "a", rows, small_basis, **flags)
    mixed = random.Random(0).sample(rows, len(rows))
    assert sample_of(tmp_path / "b", mixed, small_basis, unit_events=900, **flags)[1] == grouped
    assert 1_500 <= len(sample.symbols) < 1_520
    assert set(grouped) <= set(map("".join, episodes_in(rows, gap)))
    assert sample.started.all() and sample.ended.all() and (np.diff(sample.keys) > 0).all()


def test_dropping_high_hashes_on_the_way_leaves_it_the_same(small_basis, tmp_path, monkeypatch):
    monkeypatch.setattr("spectrail.solver.core.effort.SAMPLE_EVENTS", 300)
    monkeypatch.setattr("spectrail.workers.sample.gather.MARGIN", 20)
    rows = rows_of(range(900))
    mixed = random.Random(0).sample(rows, len(rows))  # so that a dropped id comes up again
    _, at_once = sample_of(tmp_path, mixed, small_basis, files=9, unit_events=700)
    monkeypatch.setattr("spectrail.workers.sample.gather.SPARE_WEIGHT", 0)
    assert sample_in(tmp_path / "store")[1] == at_once


def test_a_filter_that_drops_most_rows_does_not_starve_it(small_basis, tmp_path, monkeypatch):
    monkeypatch.setattr("spectrail.solver.core.effort.SAMPLE_EVENTS", 500)
    sample, _ = sample_of(
        tmp_path, rows_of(range(900)), small_basis, where="step = 0", accept="lone-events"
    )
    assert len(sample.symbols) == 500


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_giant_episode_comes_in_true_stretches(small_basis, tmp_path, monkeypatch, shuffled):
    shrink_buffers(monkeypatch)
    monkeypatch.setattr("spectrail.workers.spill.write.RUN_WEIGHT", 500)
    monkeypatch.setattr("spectrail.workers.spill.merge.WINDOW", 300)
    monkeypatch.setattr("spectrail.workers.sample.stretches.STRETCH", 40)
    monkeypatch.setattr("spectrail.solver.core.effort.SAMPLE_EVENTS", 1_000)
    giant = walk(random.Random(1), 3_000)
    rows = [(5, step, symbol) for step, symbol in enumerate(giant)] + rows_of(range(10, 50))
    rows = random.Random(0).sample(rows, len(rows)) if shuffled else rows
    sample, texts = sample_of(tmp_path, rows, small_basis)
    stretches = [text for text in texts if len(text) == 40]
    assert 12 < len(stretches) < 35
    assert all(text in "".join(giant) for text in stretches)
    assert (sample.started & sample.ended).tolist() == [len(text) < 40 for text in texts]


def test_one_long_episode_is_partly_held_out(tmp_path):
    rows = [(1, step, symbol) for step, symbol in enumerate(walk(random.Random(0), 8_000))]
    log = write(tmp_path / "log.parquet", rows)
    assert 0.3 < spectrail.build(log, store=tmp_path / "store", **QUICK).loss < 0.8


def test_a_few_ids_that_are_long_only_over_many_units_come_in_stretches(
    small_basis, tmp_path, monkeypatch
):
    monkeypatch.setattr("spectrail.workers.spill.runs.LONG_PIECE", 500)
    monkeypatch.setattr("spectrail.workers.sample.stretches.STRETCH", 20)
    monkeypatch.setattr("spectrail.solver.core.effort.SAMPLE_EVENTS", 400)
    walks = {device: "".join(walk(random.Random(device), 2_000)) for device in (4, 6, 9)}
    rows = [(device, step, walks[device][step]) for step in range(2_000) for device in walks]
    _, texts = sample_of(tmp_path, rows, small_basis, unit_events=600)
    assert 10 < len(texts) < 30
    assert all(len(text) == 20 and text in " ".join(walks.values()) for text in texts)


def test_it_is_full_again_after_most_of_the_log_is_deleted(small_basis, tmp_path, monkeypatch):
    monkeypatch.setattr("spectrail.solver.core.effort.SAMPLE_EVENTS", 500)
    sample_of(tmp_path, rows_of(range(900)), small_basis, files=9, unit_events=700)
    for number in range(1, 9):
        (tmp_path / "logs" / f"{number}.parquet").unlink()
    spectrail.build(store=tmp_path / "store", allow_shrink=True, no_solve=True)
    assert len(sample_in(tmp_path / "store")[0].symbols) >= 500


def assert_gathered_as_from_the_units(store):
    """Returns how many groups the solver then opens. The first file counts as fresh."""
    manifest, fresh = Store(store).current(), frozenset({"0.parquet"})
    job = replace(job_of(store), generation=manifest.generation)
    catalog = Catalog.read(job, manifest.sketched.catalog)
    with open_runner(2) as runner:
        plan = gathering.plan_sample(Store(store), manifest, catalog, fresh, job, runner)
    found, is_fresh = job.family.ingest.sample(plan, job)
    expected, was_fresh = job.family.ingest.sample(SamplePlan.of(catalog.units, fresh), job)
    np.testing.assert_equal(vars(found), vars(expected))
    assert is_fresh.tolist() == was_fresh.tolist() and is_fresh.any()
    return len(plan.sources(plan.below_for(job.family.ingest.sample_size(job.layout))))


@pytest.mark.parametrize("kind", ["grouped", "tied", "table"])
def test_many_units_are_merged_as_a_tree_and_kept_until_one_goes(
    small_basis, tmp_path, monkeypatch, kind
):
    monkeypatch.setattr("spectrail.solver.core.effort.SAMPLE_EVENTS", 1_500)
    monkeypatch.setattr(gathering, "MOST_OPENED", 3)
    monkeypatch.setattr(gathering, "FEWEST_MERGED", 2)
    rows, store = rows_of(range(900)), tmp_path / "store"
    flags = {"basis_from": small_basis, "ids_per_file": False}
    if kind == "tied":  # so that the files' order decides that of the events
        rows = random.Random(0).sample([(e, step // 3, s) for e, step, s in rows], len(rows))
    elif kind == "table":
        flags = {"family": "tree", "columns": "episode,step,observation"}

    def build(*numbers):
        for number in numbers:
            write(tmp_path / "logs" / f"{number}.parquet", rows[500 * number :][:500])
        spectrail.build(tmp_path / "logs", store, no_solve=True, unit_events=500, **flags)
        return Store(store).current().sample

    build(*range(11))
    assert assert_gathered_as_from_the_units(store) == 1
    kept = Store(store).current().sample
    assert [path.name for path in store.glob("groups/*/sample-*")] == [kept.ref.path[14:]]
    if kind != "grouped":  # where an episode that goes on has its unit read again
        assert build(11) == kept and assert_gathered_as_from_the_units(store) == 2

    next((store / kept.ref.path).glob("*_key/c/0")).write_bytes(b"rot")
    assert not spectrail.verify(store)["ok"]
    assert build() is None and spectrail.verify(store)["ok"]
    assert assert_gathered_as_from_the_units(store) == 1

    (tmp_path / "logs" / "5.parquet").unlink()
    build()
    assert not list(store.glob("groups/*/sample-*")) and spectrail.verify(store)["ok"]
    assert assert_gathered_as_from_the_units(store) == 1


def test_a_merged_sample_stays_small_and_the_units_then_stand_in(
    small_basis, tmp_path, monkeypatch
):
    monkeypatch.setattr("spectrail.solver.core.effort.SAMPLE_EVENTS", 300)
    monkeypatch.setattr("spectrail.workers.sample.gather.MARGIN", 20)
    monkeypatch.setattr(gathering, "MOST_OPENED", 4)
    monkeypatch.setattr(gathering, "FEWEST_MERGED", 2)
    sample_of(tmp_path, rows_of(range(900)), small_basis, files=9, unit_events=700)
    assert assert_gathered_as_from_the_units(tmp_path / "store") >= 9
    merged = job_of(tmp_path / "store").open(Store(tmp_path / "store").current().sample.ref)
    assert 0 < sum(run["events"] for run in merged.meta["runs"]) <= 900


def test_a_solve_gives_the_same_model_through_the_tree(small_basis, tmp_path, monkeypatch):
    sample_of(tmp_path, rows_of(range(900)), small_basis, files=5, unit_events=700)
    direct = spectrail.solve(tmp_path / "store", **QUICK)["loss"]
    monkeypatch.setattr(gathering, "MOST_OPENED", 4)
    assert spectrail.solve(tmp_path / "store", **QUICK)["loss"] == direct
    assert Store(tmp_path / "store").current().sample
