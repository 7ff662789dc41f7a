"""Failed writes, damaged stores, bad files, and clean-up."""

import itertools
import os
import shutil

import numpy as np
import pytest
import zarr
from support.faults import failing_write, held_in_memory
from support.stores import QUICK, assert_holds, day_folder, episodes_in, rows_of, snapshot, write

import spectrail
from spectrail.data.read import batches
from spectrail.workers.families.sequence.family import SequenceFamily

pytestmark = pytest.mark.usefixtures("no_fsync")

ROWS = rows_of(range(60))


@pytest.fixture(scope="module")
def two_nights(small_basis, tmp_path_factory):
    """A store of two nights, with an episode that spans them."""
    folder = tmp_path_factory.mktemp("two-nights")
    for name, rows in (("1", ROWS[:203]), ("2", ROWS[203:])):
        write(folder / "logs" / f"{name}.parquet", rows)
        spectrail.build(folder / "logs", store=folder / "store", basis_from=small_basis, **QUICK)
    return folder, shutil.copytree(folder, tmp_path_factory.mktemp("copy"), dirs_exist_ok=True)


@pytest.fixture
def built(two_nights):
    folder, copy = two_nights
    shutil.rmtree(folder)
    shutil.copytree(copy, folder)
    return folder / "logs", folder / "store"


@pytest.mark.parametrize("is_first", [True, False])
def test_each_write_of_a_build_may_fail(small_basis, tmp_path, monkeypatch, is_first):
    logs, store = tmp_path / "logs", tmp_path / "store"
    files, solutions, solve = held_in_memory(monkeypatch, store), [], SequenceFamily.solve

    def build():
        flags = {"basis_from": small_basis, "threads": 1, "no_solve": is_first, **QUICK}
        result = spectrail.build(logs, store=store, **flags)
        return result.digest, result.events, result.episodes, result.served_version

    def served():
        return None if is_first else spectrail.load(store).predict(["a"])

    def solve_once(*arguments):  # every attempt comes to the same sketch
        solutions.append(solutions[0] if solutions else solve(*arguments))
        return solutions[0]

    write(logs / "1.parquet", ROWS[:40])
    if not is_first:
        build()
    write(logs / "2.parquet", ROWS[40:80])
    monkeypatch.setattr(SequenceFamily, "solve", solve_once)
    start, old, whole, new = dict(files), served(), build(), served()
    assert whole[1:3] == (80, len(episodes_in(ROWS[:80])))
    for at in itertools.count():
        files.clear()
        files.update(start)
        with failing_write(at, landed=at % 2) as outcome:
            build()
        if not outcome.failed:
            break
        assert served() in (old, new)
        assert build() == whole
    assert at > 30


@pytest.mark.parametrize("fault", ["missing", "flipped", "rotted"])
@pytest.mark.parametrize(
    "kind", ["sketch", "unit", "model", "trial", "basis", "catalog", "manifest"]
)
def test_verify_names_damage_and_build_repairs_it(built, kind, fault):
    _, store = built
    spectrail.clean(store, purge=True)
    if kind == "manifest":
        victim, fault = max(store.glob("manifests/*")), "flipped"
    else:
        victim = max(store.glob(f"groups/*/{kind}-*/*/c/**/0"), key=lambda p: (p.is_file(), p))
    content, status = victim.read_bytes(), victim.stat()
    victim.unlink()
    if fault != "missing":
        victim.write_bytes(content[:20] + bytes([content[20] ^ 4]) + content[21:])
    if fault != "flipped" or kind == "manifest":  # a rewritten file is noticed unaided
        if fault == "rotted":
            os.utime(victim, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert [each["path"] for each in spectrail.verify(store)["damaged"]] == [str(victim)]
        if kind == "unit":
            spectrail.clean(store, purge=True)  # which must not forget what `verify` found
    else:
        os.utime(victim, (status.st_atime + 60, status.st_mtime + 60))
    if kind == "model":
        with pytest.raises(spectrail.DamagedError, match="spectrail build"):
            spectrail.load(store)
    spectrail.build(store=store)
    assert spectrail.verify(store)["ok"]
    assert_holds(store, episodes_in(ROWS))
    assert next(iter(spectrail.load(store).predict(["a"]))) == "b"


def test_unnoticed_rot_in_a_unit_is_never_subtracted(built):
    logs, store = built
    for victim in store.glob("groups/*/unit-*/table_zigzag/c/0/0"):
        status = victim.stat()
        victim.write_bytes(bytes(status.st_size))
        os.utime(victim, ns=(status.st_atime_ns, status.st_mtime_ns))
    (logs / "1.parquet").unlink()
    spectrail.build(store=store, no_solve=True)
    assert_holds(store, episodes_in(ROWS[203:]))


@pytest.mark.parametrize("length", [0, 300])
def test_a_half_written_file_stops_the_build_or_is_skipped_and_tried_again(built, length):
    logs, store = built
    more, before = rows_of(range(60, 90), seed=1), snapshot(store)
    whole = write(logs / "3.parquet", more[:99]).read_bytes()
    write(logs / "4.parquet", more[99:])
    (logs / "3.parquet").write_bytes(whole[:length])
    with pytest.raises(spectrail.BadFileError, match=r"(?s)3\.parquet.*--skip-bad-files"):
        spectrail.build(store=store)
    assert snapshot(store) == before
    result = spectrail.build(store=store, skip_bad_files=True, no_solve=True)
    assert result.skipped_files == [str(logs / "3.parquet")]
    assert_holds(store, episodes_in(ROWS + more[99:]))
    (logs / "3.parquet").write_bytes(whole)
    assert spectrail.build(store=store, no_solve=True).skipped_files == []
    assert_holds(store, episodes_in(ROWS + more))


def test_a_file_that_fails_midway_keeps_the_finished_units(small_basis, tmp_path):
    logs, store = tmp_path / "logs", tmp_path / "store"
    flags = {"basis_from": small_basis, "no_solve": True, "threads": 1, "unit_events": 1}
    for number in range(3):
        write(logs / f"{number}.parquet", ROWS[100 * number : 100 * number + 100])
    whole = (logs / "1.parquet").read_bytes()
    (logs / "1.parquet").write_bytes(whole[:4] + bytes(60) + whole[64:])
    with pytest.raises(spectrail.BadFileError, match=r"1\.parquet"):
        spectrail.build(logs, store=store, **flags)
    result = spectrail.build(logs, store=store, skip_bad_files=True, **flags)
    assert (result.events_resumed, result.events_read) == (100, 100)
    assert_holds(store, episodes_in(ROWS[:100] + ROWS[200:300]))


def test_a_file_rewritten_while_it_is_read_is_read_again(small_basis, tmp_path, monkeypatch):
    log, read_events = write(tmp_path / "log.parquet", ROWS[:100]), batches.read_events

    def rewriting(*arguments):
        yield from read_events(*arguments)
        monkeypatch.undo()
        write(log, ROWS)

    monkeypatch.setattr(batches, "read_events", rewriting)
    spectrail.build(log, store=tmp_path / "store", basis_from=small_basis, no_solve=True)
    assert_holds(tmp_path / "store", episodes_in(ROWS))


def test_a_cleaned_store_with_a_window_stops_growing(small_basis, tmp_path):
    logs, store, groups = tmp_path / "logs", tmp_path / "store", []
    for night in range(6):
        rows = rows_of(range(50 * night, 50 * night + 50), seed=night)
        write(logs / day_folder(night) / "part.parquet", rows)
        with failing_write(3):
            spectrail.build(logs, store=store, basis_from=small_basis, window="2d", **QUICK)
        spectrail.build(logs, store=store, basis_from=small_basis, window="2d", **QUICK)
        kept = spectrail.clean(store, keep=2)["versions_kept"]
        groups.append(len(list(store.glob("groups/*/*"))))
    assert kept == [5, 6]
    assert groups[1:] == [9] * 5  # a basis, a catalog, a total, two units, two models, two trials
    with pytest.raises(spectrail.InputError, match=r"does not keep version 4\. It keeps 5, 6"):
        spectrail.promote(store, 4)


def test_purging_leaves_an_erased_id_nowhere(small_basis, tmp_path):
    logs, store, person = tmp_path / "logs", tmp_path / "store", 987_654_321_123

    def is_stored():
        arrays = (zarr.open_array(p.parent, mode="r") for p in store.glob("groups/*/*/*/zarr.json"))
        values = [array[:] for array in arrays]
        texts = [*snapshot(store).values(), *(array.tobytes() for array in values)]
        in_text = any(str(person).encode() in text for text in texts)
        return in_text or any(np.any(array == person) for array in values if array.itemsize == 8)

    write(logs / "1.parquet", ROWS + rows_of([person]))
    spectrail.build(logs, store=store, basis_from=small_basis, **QUICK)
    write(logs / "2.parquet", [(person, 99, "a")])
    with failing_write(10):  # leaves a unit that was never committed
        spectrail.build(store=store)
    (logs / "2.parquet").unlink()
    assert is_stored()
    write(logs / "1.parquet", ROWS)
    spectrail.build(store=store)
    spectrail.clean(store, purge=True)
    assert not is_stored()
    assert_holds(store, episodes_in(ROWS))
