"""Kills, signals, races, a cluster and S3, all with real processes."""

import os
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count

import pyarrow.parquet as pq
import pytest
from distributed import Client
from support.services import command, receipts, run, run_json, running, scheduler, wait_for, worker
from support.stores import QUICK, assert_holds, day_folder, episodes_in, rows_of, write

import spectrail
from spectrail.storage.objects import open_objects

ROWS = rows_of(range(900))
UNITS = 30


@pytest.fixture
def flags(small_basis, tmp_path):
    log = write(tmp_path / "log.parquet", ROWS, group_rows=len(ROWS) // UNITS + 1)
    return log, "--store", tmp_path / "store", "--basis-from", small_basis, "--unit-events", 1


def test_after_sigkill_only_unfinished_units_are_read(flags, tmp_path):
    store, words = tmp_path / "store", ("build", *flags, "--no-solve", "--threads", 2)
    with running(command(*words)):
        wait_for(lambda: len(receipts(store)) >= 5)
    finished = len(receipts(store))
    assert finished < UNITS
    result = run_json(*words)
    assert len(receipts(store)) == UNITS
    assert result["events_resumed"] >= (finished - 1) * (len(ROWS) // UNITS)
    assert result["events_resumed"] + result["events_read"] == len(ROWS)
    assert_holds(store, episodes_in(ROWS))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_build_and_says_how_to_go_on(flags, tmp_path, number):
    with running(command("build", *flags), stderr=subprocess.PIPE, text=True) as build:
        wait_for(lambda: receipts(tmp_path / "store"))
        build.send_signal(number)
        said = build.communicate(timeout=60)[1]
    assert build.returncode == 128 + number
    assert said.splitlines()[-1].endswith("run the same command again to go on.")
    assert "Traceback" not in said


def test_two_builds_and_a_cleaner_at_once_are_all_safe(flags, tmp_path):
    store, log = tmp_path / "store", flags[0]
    write(log, ROWS[:4000], group_rows=500)
    spectrail.build(log, store=store, basis_from=flags[4], **QUICK)
    write(log, ROWS, group_rows=len(ROWS) // UNITS + 1)
    start = partial(running, command("build", *flags), stderr=None)
    with start() as one, start() as other:
        while None in (one.poll(), other.poll()):
            spectrail.clean(store, keep=1)
            assert sum(spectrail.load(store).predict(["a"]).values()) == pytest.approx(1)
            time.sleep(0.1)
    assert (one.returncode, other.returncode) == (0, 0)
    assert (
        spectrail.status(store)["served_version"] == spectrail.status(store)["latest_version"] == 2
    )
    assert spectrail.verify(store)["ok"]
    assert_holds(store, episodes_in(ROWS))


def stall_one_worker(client, marker):
    """The first worker to write its fifth unit hangs. `marker` links to its pid."""

    def install():  # nested, so that it travels by value
        from spectrail.workers.ingest import unit

        plain, written = unit.read_unit, count(1)

        def read_unit(work, job, how):
            receipt = plain(work, job, how)
            if next(written) == 5:
                with suppress(FileExistsError):
                    marker.symlink_to(str(os.getpid()))
                    time.sleep(300)
            return receipt

        unit.read_unit = read_unit

    client.run(install)


def holds_results(client, pid):
    held = client.run(lambda dask_worker: (os.getpid(), list(dask_worker.data)))
    return any(key.startswith("read_unit") for key in dict(held.values())[pid])


def test_a_cluster_survives_a_killed_worker_and_names_one_that_is_unfit(flags, tmp_path):
    store, stalled = tmp_path / "store", tmp_path / "stalled"
    with ExitStack() as stack:
        address = stack.enter_context(scheduler(tmp_path))
        workers = [stack.enter_context(worker(address)) for _ in range(2)]
        client = stack.enter_context(Client(address, set_as_default=False))
        client.wait_for_workers(2)
        stall_one_worker(client, stalled)
        words = "build", *flags, "--scheduler", address, "--method", "markov", "--effort", "quick"
        with running(command(*words)) as build:
            wait_for(lambda: stalled.is_symlink() or build.poll())
            [doomed] = (each for each in workers if str(each.pid) == os.readlink(stalled))
            # A result on its way to the client dies too, and these units are as short as that way.
            wait_for(lambda: not holds_results(client, doomed.pid))
            doomed.kill()
            assert build.wait(300) == 0
        assert len(receipts(store)) == UNITS  # the one that was read twice has been freed
        assert_holds(store, episodes_in(ROWS))
        assert spectrail.status(store)["served_version"] == 1

        table, other = pq.read_table(flags[0]), tmp_path / "other"
        built = spectrail.build(table, store=other, basis_from=store, client=client, no_solve=True)
        assert built.digest == spectrail.status(store)["digest"]
        assert not list(other.glob("groups/*/table-*"))

        (tmp_path / "bare").mkdir()
        (tmp_path / "bare" / "sitecustomize.py").write_text(
            "import sys; sys.modules['spectrail'] = None"
        )
        stack.enter_context(
            worker(address, env=os.environ | {"PYTHONPATH": str(tmp_path / "bare")})
        )
        client.wait_for_workers(2)
        with pytest.raises(spectrail.InputError, match=r"worker tcp://127.0.0.1.*Install the same"):
            spectrail.build(store=store, client=client)


@pytest.mark.skipif(
    not os.path.isdir("/proc/self/cwd"), reason="needs a path that differs by process"
)
def test_a_worker_that_cannot_see_the_log_or_the_store_is_named(flags, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    with scheduler(tmp_path) as address, worker(address, cwd=tmp_path / "elsewhere"):
        for log, store in (("/proc/self/cwd/log.parquet", "a"), (flags[0], "/proc/self/cwd/b")):
            with pytest.raises(spectrail.InputError, match=r"worker .*cannot see /proc/self/cwd"):
                spectrail.build(log, store=store, scheduler=address)
    assert not list((tmp_path / "elsewhere").iterdir())


def test_logs_and_store_on_s3(s3_folder, small_basis, tmp_path):
    logs, store, bucket = f"{s3_folder}/logs", f"{s3_folder}/store", open_objects(s3_folder)
    for night in range(3):
        rows = ROWS[night * 2000 : night * 2000 + 2000]
        name = f"logs/{day_folder(night)}/part.parquet"
        bucket.put(name, write(tmp_path / name, rows, 700).read_bytes())
        flags = {"no_solve": night < 2, **QUICK}  # a model is hundreds of requests to moto
        result = spectrail.build(logs, store=store, basis_from=small_basis, window="2d", **flags)
        assert (result.events_read, result.served_version) == (2000, 1 if night == 2 else None)
    assert spectrail.clean(store, purge=True)["bytes_freed"] == 0  # the builds did that
    assert spectrail.verify(store)["ok"]
    spectrail.export(store, f"{s3_folder}/model.zip")
    assert spectrail.load(f"{s3_folder}/model.zip").predict() == spectrail.load(store).predict()
    assert run("build", "--store", store).stdout.startswith("Nothing new")
    copy = open_objects(tmp_path / "copy")
    for entry in bucket.list("store"):
        copy.put(entry.key, bucket.get(entry.key))
    assert_holds(tmp_path / "copy" / "store", episodes_in(ROWS[2000:6000]))

    chunk = f"store/{result.sketch}/table/c/0/0"
    bucket.put(chunk, bucket.get(chunk)[:-9])
    assert [fault["path"] for fault in spectrail.verify(store)["damaged"]] == [
        f"{s3_folder}/{chunk}"
    ]
    assert spectrail.build(store=store).digest == result.digest
    assert spectrail.verify(store)["ok"]
