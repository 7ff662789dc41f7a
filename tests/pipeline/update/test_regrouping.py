"""Logs with more sorted runs than a task should read at once."""

import random
from collections import Counter

import pytest
from support.stores import assert_holds, episodes_in, job_of, rows_of, shrink_buffers, write

import spectrail
from spectrail.runner import regroup
from spectrail.state.catalog import Catalog
from spectrail.state.manifest import Store
from spectrail.storage.groups import Group


@pytest.fixture(autouse=True)
def few_runs(monkeypatch, no_fsync):
    shrink_buffers(monkeypatch)


@pytest.fixture
def rounds(monkeypatch):
    """Counts the rounds of merging."""
    counted, batches = [], regroup._batches
    monkeypatch.setattr(regroup, "_batches", lambda *how: counted.append(1) or batches(*how))
    return counted


def write_parts(logs, rows, size):
    starts = range(0, len(rows), size)
    return [write(logs / f"part-{start}.parquet", rows[start : start + size]) for start in starts]


def shuffled(ids):
    """Steps tie in threes, so the order of the rows matters."""
    rows = [(f"id-{episode}", step // 3, symbol) for episode, step, symbol in rows_of(ids)]
    rows += [("giant", 0, symbol) for _, _, symbol in rows_of([0], length=(70, 70))]
    random.Random(0).shuffle(rows)
    return rows


def test_merged_runs_keep_the_order_of_files_and_rows(small_basis, tmp_path, rounds):
    logs, store, rows = tmp_path / "logs", tmp_path / "store", shuffled(range(80))
    flags = {"store": store, "basis_from": small_basis, "no_solve": True, "unit_events": 70}
    flags["accept"] = "placeholder-id"  # the giant
    write_parts(logs, rows[:450], 35)
    spectrail.build(logs, **flags)
    assert len(rounds) > 1
    assert_holds(store, episodes_in(rows[:450]))

    files = write_parts(logs / "then", rows[450:], 35)
    spectrail.build(logs, **flags)
    assert_holds(store, episodes_in(rows))

    rounds.clear()
    for file in files:
        file.unlink()
    spectrail.build(logs, **flags)
    assert rounds
    assert_holds(store, episodes_in(rows[:450]))
    assert not list(store.rglob("scratch-*"))


def test_merged_keys_show_which_unit_streamed_a_part_of_an_episode(small_basis, tmp_path, rounds):
    logs, store, rows = tmp_path / "logs", tmp_path / "store", []
    for number in range(14):
        own = [(f"id-{number}-{each}", step, "abcd"[each]) for each in range(4) for step in (0, 1)]
        late = [("id-3-1", 2, "c")] * (number == 9)
        last = [(f"last-{number}-{each}", 0, "a") for each in range(9)]
        rows += (part := [*own[:4], *late, *own[4:], *last])
        write(logs / f"part-{number}.parquet", part)
    spectrail.build(logs, store=store, basis_from=small_basis, no_solve=True, unit_events=1)
    assert rounds
    assert_holds(store, episodes_in(rows))
    units = Catalog.read(job_of(store), Store(store).current().sketched.catalog).units
    respilled = {unit.spans[0].name for unit in units if not unit.indexed}
    assert respilled == {"part-3.parquet", "part-9.parquet"}


def test_ids_that_rise_with_time_are_not_merged(small_basis, tmp_path, rounds):
    logs, store, rows = tmp_path / "logs", tmp_path / "store", []
    for number in range(12):
        rows += (part := rows_of(range(3 * number, 3 * number + 3), length=(5, 5)))
        write(logs / f"part-{number}.parquet", sorted(part, key=lambda row: row[1]))
    spectrail.build(logs, store=store, basis_from=small_basis, no_solve=True, unit_events=1)
    assert not rounds
    assert_holds(store, episodes_in(rows))


def test_reads_grow_little_faster_than_the_events(small_basis, tmp_path, monkeypatch):
    reads, read = Counter(), Group.read
    monkeypatch.setattr(Group, "read", lambda *how: reads.update([events]) or read(*how))
    monkeypatch.setattr("spectrail.workers.spill.write.RUN_WEIGHT", 100)
    monkeypatch.setattr("spectrail.workers.ingest.stitch.EVENTS_AT_A_TIME", 100)
    for events in (1_000, 6_000):
        rows = [(f"id-{row // 100}-{row % 10}", row, "abcd"[row % 4]) for row in range(events)]
        write_parts(logs := tmp_path / f"logs-{events}", rows, 100)
        flags = {"basis_from": small_basis, "no_solve": True, "unit_events": 100, "threads": 1}
        spectrail.build(logs, store=tmp_path / f"store-{events}", **flags)
    assert reads[6_000] < 15 * reads[1_000]  # the square would be 36 times
