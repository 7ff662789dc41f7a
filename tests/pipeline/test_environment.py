"""Where the kernels are cached, and what a terminal shows."""

import os
import subprocess
import sys
from contextlib import suppress

import pytest
from support.services import command
from support.stores import rows_of, write

MODULE = """
from spectrail.jit import kernel

@kernel()
def double(x):
    return 2 * x

print(double(21), sum(double.stats.cache_hits.values()))
"""


def test_kernels_compile_once_though_the_install_and_home_cannot_be_written(tmp_path):
    (tmp_path / "module.py").write_text(MODULE)
    (tmp_path / "temporary").mkdir()
    for name in ("__pycache__", "home"):  # a file in a folder's place stops even root
        (tmp_path / name).touch()
    env = {n: v for n, v in os.environ.items() if n not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}
    env |= {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "temporary")}
    run = [sys.executable, tmp_path / "module.py"]
    assert [subprocess.check_output(run, env=env, text=True) for _ in "12"] == ["42 0\n", "42 1\n"]


def test_a_terminal_gets_a_bar_with_rate_and_time_left(small_basis, tmp_path):
    pty = pytest.importorskip("pty")
    log = write(tmp_path / "log.parquet", rows_of(range(200)), group_rows=400)
    flags = "--basis-from", small_basis, "--unit-events", 1, "--no-solve"
    ours, theirs = pty.openpty()
    env, shown = os.environ | {"TERM": "xterm", "COLUMNS": "120"}, b""
    words = command("build", log, "--store", tmp_path / "store", *flags)
    with subprocess.Popen(words, stderr=theirs, stdout=subprocess.DEVNULL, env=env) as build:
        os.close(theirs)
        with suppress(OSError):  # how Linux says that the other side has closed
            while more := os.read(ours, 4096):
                shown += more
    os.close(ours)
    assert build.returncode == 0
    assert all(word in shown for word in (b"Sketching", b"events/s", b"left"))
