"""Real processes on loopback: the command, a Dask cluster, and an S3 server."""

import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path


def command(*words):
    return [sys.executable, "-m", "spectrail", *map(str, words)]


def run(*words, **options):
    return subprocess.run(command(*words), capture_output=True, text=True, timeout=300, **options)


def run_json(*words, code=0):
    done = run(*words, "--json")
    assert done.returncode == code, done.stderr
    return json.loads(done.stdout)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.005)
    return found


def receipts(store):
    return list(Path(store).glob("groups/*/unit-*/zarr.json"))


@contextmanager
def running(words, **options):
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **options}
    with subprocess.Popen(words, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def dask(*words):
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    return [sys.executable, "-m", "dask", *map(str, words), *loopback]


@contextmanager
def scheduler(folder):
    file = folder / "scheduler.json"
    with running(dask("scheduler", "--port", 0, "--scheduler-file", file)):
        wait_for(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        yield json.loads(file.read_text())["address"]


def worker(address, **options):
    return running(dask("worker", address, "--nthreads", 1, "--no-nanny"), **options)
