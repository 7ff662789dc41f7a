"""Clusters that grow, pause, differ and die."""

import os
import threading
import time
from contextlib import contextmanager

import dask
import pytest
from distributed import Client, LocalCluster, get_task_stream, get_worker
from distributed.core import Status
from support.services import free_port, wait_for, worker
from support.stores import QUICK, assert_holds, episodes_in, rows_of, write

import spectrail
from spectrail.runner import cluster, spread, watch
from spectrail.runner.runner import open_runner
from spectrail.storage.objects import open_objects

ROWS = rows_of(range(60))


@contextmanager
def local_cluster(workers):
    """In this process, which saves starting Python again."""
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    options = {"processes": False, "threads_per_worker": 1, "memory_limit": 0, **loopback}
    with (
        LocalCluster(n_workers=workers, **options) as started,
        Client(started, set_as_default=False) as client,
    ):
        yield started, client


@pytest.fixture
def build(small_basis, tmp_path, monkeypatch, no_fsync):
    monkeypatch.setattr(cluster, "LOOK_SECONDS", 0.05)
    monkeypatch.setattr(watch, "QUIET_SECONDS", 0)
    log = write(tmp_path / "log.parquet", ROWS, group_rows=100)
    flags = {"store": tmp_path / "store", "basis_from": small_basis, "unit_events": 100, **QUICK}
    return lambda client: spectrail.build(log, client=client, **flags)


def with_file(folder, name, text):
    """The environment of a process that finds this file first."""
    (path := folder / "site" / name).parent.mkdir(parents=True)
    path.write_text(text)
    paths = [str(folder / "site"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


def test_an_adaptive_cluster_that_starts_empty_builds_and_scores_to_s3(build, tmp_path, s3_folder):
    with local_cluster(0) as (started, client):
        started.adapt(minimum=0, maximum=2, interval="100ms", wait_count=20)
        assert build(client).served_version == 1
        log, out = tmp_path / "log.parquet", f"{s3_folder}/scores"
        assert spectrail.score(tmp_path / "store", log, out, client=client)["rows"] == 60
    assert_holds(tmp_path / "store", episodes_in(ROWS))
    assert open_objects(out).get("_SUCCESS")


def test_the_number_of_threads_follows_the_cluster():
    with local_cluster(1) as (started, client), open_runner(client=client) as runner:
        assert runner.threads == 1
        started.scale(3)
        client.wait_for_workers(3)
        assert runner.threads == 3


def test_paused_workers_are_named_waited_for_and_given_up(build, monkeypatch, caplog):
    with local_cluster(1) as (_, client):

        async def set_status(dask_worker, status):
            dask_worker.status = Status[status]

        client.run(set_status, status="paused")
        monkeypatch.setattr(watch, "PAUSED_SECONDS", 0.5)
        with pytest.raises(spectrail.SpectrailError, match=r"paused the worker tcp.*memory-limit"):
            build(client)
        caplog.clear()
        monkeypatch.setattr(watch, "PAUSED_SECONDS", 60)

        def resume():
            wait_for(lambda: "for lack of memory. Waiting" in caplog.text, 60)
            client.run(set_status, status="running")

        threading.Thread(target=resume).start()
        assert build(client).events == len(ROWS)


async def pause(dask_worker):
    dask_worker.status = Status.paused


def fit_when_paused(items):
    """As a solve does, on a worker that has just run short of memory."""
    time.sleep(1.2)  # the scheduler learns what is running from heartbeats, twice a second
    get_worker().loop.add_callback(pause, get_worker())
    time.sleep(0.3)
    return spread.on_workers(abs, items)


def test_a_pause_during_the_solve_is_no_progress(monkeypatch):
    monkeypatch.setattr(cluster, "LOOK_SECONDS", 0.05)
    monkeypatch.setattr(watch, "PAUSED_SECONDS", 0.5)
    with (
        local_cluster(1) as (_, client),
        open_runner(client=client) as runner,
        pytest.raises(spectrail.SpectrailError, match="paused the worker"),
    ):
        runner.call(fit_when_paused, [-1, -2])


def test_a_result_that_is_lost_with_the_last_worker_is_not_waited_for_ever(monkeypatch):
    monkeypatch.setattr(cluster, "LOOK_SECONDS", 0.05)
    monkeypatch.setattr(watch, "NO_WORKERS_SECONDS", 0.5)
    with local_cluster(1) as (started, client):

        def lose_the_rest(_):
            wait_for(lambda: all(each.status == "finished" for each in client.futures.values()))
            started.scale(0)
            wait_for(lambda: not client.nthreads())

        with pytest.raises(spectrail.SpectrailError, match="has had no workers"):
            cluster.Cluster(client).run(abs, [-1, -2], (), lose_the_rest)


@pytest.mark.parametrize(("named", "said"), [(None, "none is set"), ("absent", "cannot be loaded")])
def test_tls_without_certificates_names_the_settings(named, said):
    files = {f"distributed.comm.tls.{key}": named for key in ("ca-file", "client.cert")}
    with (
        dask.config.set(files),
        pytest.raises(spectrail.InputError, match=rf"{said}.*TLS__CA_FILE"),
        open_runner(scheduler=f"tls://127.0.0.1:{free_port()}"),
    ):
        pass


def test_a_worker_that_joins_later_with_another_dask_is_named(build, tmp_path):
    env = with_file(tmp_path, "dask-2025.0.dist-info/METADATA", "Name: dask\nVersion: 2025.0\n")
    older = "import dask, distributed; dask.__version__ = '2025.0'"  # where older ones look
    (tmp_path / "site" / "sitecustomize.py").write_text(older)
    with (
        local_cluster(0) as (started, client),
        worker(started.scheduler_address, env=env),
        pytest.raises(spectrail.InputError, match=r"This is Dask .* worker tcp.* has 2025\.0"),
    ):
        build(client)


@pytest.mark.skipif(not os.path.isdir("/proc/self/cwd"), reason="needs a path for each process")
def test_a_worker_that_joins_later_must_see_the_files_too(tmp_path, monkeypatch):
    (tmp_path / "log").touch()
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    with local_cluster(1) as (started, client), open_runner(client=client) as runner:
        runner.check_sees("/proc/self/cwd/log")
        with worker(started.scheduler_address, cwd=tmp_path / "elsewhere"):
            client.wait_for_workers(2)
            with pytest.raises(spectrail.InputError, match=r"worker tcp.* cannot see /proc/self"):
                runner.map(abs, [1, 2])


def test_a_task_that_kills_its_worker_is_named_with_its_file(build, tmp_path):
    crash = "import os, spectrail.workers.task.spans as f; f._survey = lambda *_: os._exit(1)"
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        local_cluster(0) as (started, client),
        worker(started.scheduler_address, env=with_file(tmp_path, "sitecustomize.py", crash)),
        pytest.raises(
            spectrail.SpectrailError, match=r"survey_files, which reads \S*/log\.parquet"
        ),
    ):
        build(client)


@pytest.mark.parametrize("system", ["hmm", "tree"])
def test_candidates_are_tasks_of_several_workers_and_give_the_same_model(tmp_path, system):
    store, flags = (
        tmp_path / "store",
        {"family": "tree"} if system == "tree" else {"effort": "quick"},
    )
    spectrail.simulate(system, out=tmp_path / "log", events=1_000)
    alone = spectrail.build(tmp_path / "log", store=store, **flags)
    with local_cluster(3) as (_, client), get_task_stream(client) as stream:
        solved = spectrail.solve(store, client=client)
    assert len({each["worker"] for each in stream.data if "fit_candidate" in each["key"]}) > 1
    versions = {each["version"]: each for each in spectrail.status(store)["versions"]}
    assert versions[solved["version"]]["candidates"] == versions[alone.served_version]["candidates"]
