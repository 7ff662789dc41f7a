"""The solver's sample holds true episodes, or true stretches of them, however the log is cut."""

import random

import numpy as np
import pytest
from support.reference_sketch import lists_of
from support.stores import QUICK, episodes_in, job_of, rows_of, shrink_buffers, walk, write

import spectrail
from spectrail.state.catalog import Catalog
from spectrail.state.manifest import Store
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
    sample, _ = sample_of(tmp_path, rows_of(range(900)), small_basis, where="step = 0")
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
