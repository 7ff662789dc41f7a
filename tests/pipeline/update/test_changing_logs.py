"""What the basis knows is judged against the log as it is now, however small the pilot is."""

import random
from collections import defaultdict

import pyarrow as pa
import pytest
from support.stores import QUICK, day_folder, job_of, rows_of, write

import spectrail
from spectrail.data.symbols.tally import ValueTally
from spectrail.workers.fit import pilot

FLAGS = {"no_solve": True, "dim": 4, "max_test_length": 2, "ids_per_file": False}


@pytest.fixture(autouse=True)
def small_pilot(monkeypatch, no_fsync):
    monkeypatch.setattr(pilot, "PILOT_EVENTS", 2_000)


def known(store):
    return set(job_of(store).coder.observations.values)


def write_day(folder, day, change=lambda row: row, episodes=100):
    rows = rows_of(range(1_000 * day, 1_000 * day + episodes), seed=day)
    write(folder / "logs" / day_folder(day) / "part.parquet", list(map(change, rows)))


@pytest.mark.parametrize("tail", [0, 300])
def test_the_vocabulary_is_that_of_the_whole_log(tmp_path, tail):
    rng, expected, owners = random.Random(0), set("abcd"), defaultdict(set)

    def rare(row):
        if row[0] == 23_099 or (tail and rng.random() < 0.03):
            row = (*row[:2], f"rare {rng.randrange(tail + 1)}")
            expected.add(row[2])
            owners[row[2]].add(row[0])
        return row

    for day in range(70):
        write_day(tmp_path, day, rare)
    result = spectrail.build(tmp_path / "logs", store=tmp_path / "store", name_rare=True, **FLAGS)
    assert (known(tmp_path / "store"), result.unknown_share) == (expected, 0)
    spectrail.build(store=tmp_path / "store", name_rare=False, rebase="now", no_solve=True)
    assert known(tmp_path / "store") == {s for s in expected if len(owners[s]) != 1}


def test_a_pilot_that_is_small_for_ever_causes_no_rebase(tmp_path):
    for day in range(42):
        write_day(tmp_path, day, lambda row: (row[0] if row[0] % 10 < 3 else None, *row[1:]))
        if day >= 39:
            assert not spectrail.build(tmp_path / "logs", store=tmp_path / "store", **FLAGS).rebased
    assert (
        job_of(tmp_path / "store").open(job_of(tmp_path / "store").basis_ref).meta["facts"]["pilot"]
        < pilot.PILOT_EVENTS / 2
    )


def test_a_new_symbol_in_the_newest_of_many_interleaved_files_is_learnt(tmp_path):
    for day in range(61):
        rng = random.Random(day)
        symbols = [*"abc" * 3, "new" if day == 60 else "d"]
        rows = [(rng.randrange(10**4), day * 10**4 + n, rng.choice(symbols)) for n in range(900)]
        write(tmp_path / "logs" / day_folder(day) / "part.parquet", rows)
        if day >= 59:
            result = spectrail.build(tmp_path / "logs", store=tmp_path / "store", **FLAGS)
    assert result.rebased and "new" in known(tmp_path / "store")


def test_a_common_newcomer_is_not_lost_in_a_long_tail(tmp_path):
    rng, rebased = random.Random(0), []

    def symbol(day):
        draw = rng.random()
        return (
            f"t{rng.randrange(999)}" if draw < 0.28 else "hit" if day > 3 and draw > 0.75 else None
        )

    for day in range(7):
        write_day(tmp_path, day, lambda row, day=day: (*row[:2], symbol(day) or row[2]), 300)
        flags = {"window": "3d", "max_symbols": 8, **FLAGS}
        rebased.append(
            spectrail.build(tmp_path / "logs", store=tmp_path / "store", **flags).rebased
        )
    assert [day for day, reason in enumerate(rebased) if reason] == [4]
    assert "'hit'" in rebased[4] and "hit" in known(tmp_path / "store")


def test_long_symbols_shorten_the_pilot_but_not_the_vocabulary(tmp_path, monkeypatch):
    monkeypatch.setattr(pilot, "PILOT_BYTES", 500_000)
    write_day(tmp_path, 0, lambda row: (*row[:2], f"{row[0] % 40}{row[2] * 3_000}"), 250)
    spectrail.build(tmp_path / "logs", store=tmp_path / "store", **QUICK | FLAGS)
    job = job_of(tmp_path / "store")
    assert job.open(job.basis_ref).meta["facts"]["pilot"] < 500
    assert len(known(tmp_path / "store")) == 160


def test_a_tally_keeps_the_commonest_within_its_bounds():
    tally, rng = ValueTally(50), random.Random(0)
    for _ in range(20):
        values = [*[f"common {n}" for n in range(5)] * 9, *map(str, rng.sample(range(10**6), 40))]
        tally.add((pa.array([*values, None]),))
    ((kept, counts),) = tally.parts()
    assert len(counts) == 50 and counts[:5].tolist() == [180] * 5
    assert {each[:6] for each in kept[0][:5].to_pylist()} == {"common"}
    assert counts.sum() + tally.forgotten == 20 * 85
