"""A cached kernel is used only while it is what the code says."""

import importlib
import os
import shutil
import subprocess
import sys

import numba
import pytest

FILES = {
    "caller": "from callee import add\nfrom constants import TIMES\n"
    "@kernel()\ndef total(x):\n    return TIMES * add(x)\n",
    "callee": "@kernel()\ndef add(x):\n    return x + 1\n",
    "constants": "TIMES = 2\nUNUSED = 1\n",
}


@pytest.fixture
def call(tmp_path, monkeypatch):
    """Imports the kernel afresh, as a new process would. Gives its result, and if it was cached."""
    from spectrail import jit

    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "code").mkdir()
    for name, text in FILES.items():
        (tmp_path / "code" / f"{name}.py").write_text(f"from spectrail.jit import kernel\n{text}")

    def call(folder="code"):
        monkeypatch.syspath_prepend(tmp_path / folder)
        jit._digest.cache_clear()
        try:
            total = importlib.import_module("caller").total
            return total(10), bool(total.stats.cache_hits)
        finally:
            for name in FILES:
                sys.modules.pop(name, None)

    return call


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_a_kernel_is_compiled_again_only_when_what_it_reaches_changes(call, tmp_path):
    assert [call(), call()] == [(22, False), (22, True)]
    edit(tmp_path / "code" / "callee.py", "x + 1", "x + 20")
    assert call() == (60, False)
    edit(tmp_path / "code" / "constants.py", "TIMES = 2", "TIMES = 3")
    assert call() == (90, False)
    edit(tmp_path / "code" / "constants.py", "UNUSED = 1", "UNUSED = 22")
    assert call() == (90, True)
    shutil.copytree(tmp_path / "code", tmp_path / "copy")
    assert call("copy") == (90, True)


@pytest.mark.parametrize("has_home", [True, False])
def test_a_read_only_install_compiles_nothing(call, tmp_path, monkeypatch, has_home):
    def refuse(locator):  # in place of modes, which do not hold root back
        if not has_home or "__pycache__" in locator.get_cache_path():
            raise PermissionError

    call()
    for path in (tmp_path / "code").rglob("*"):
        os.utime(path, (0, 0))  # as an image's layers may
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", refuse)
    assert call() == (22, True)


def test_a_cached_kernel_loads_without_the_compilers_libraries(call, tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    call()
    script = "import sys, caller; print(caller.total(10), 'scipy.linalg' in sys.modules)"
    ran = subprocess.run([sys.executable, "-c", script], cwd=tmp_path / "code", capture_output=True)
    assert ran.stdout.split() == [b"22", b"False"]


@pytest.mark.parametrize("kind", ["nbi", "nbc"])
@pytest.mark.parametrize("left", [0, 40])
def test_a_cache_that_a_crash_cut_short_is_made_again(call, tmp_path, kind, left):
    call()
    for path in tmp_path.rglob(f"*.{kind}"):
        path.write_bytes(path.read_bytes()[:left])
    assert [call(), call()] == [(22, False), (22, True)]


def test_a_full_disk_stops_no_kernel_and_leaves_no_stale_one(call, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    call()
    edit(tmp_path / "code" / "caller.py", "TIMES * add(x)", "TIMES + add(x) + 0")
    with monkeypatch.context() as patch:
        patch.setattr("numba.core.caching.IndexDataCacheFile._save_data", full)
        assert call() == (13, False)
    assert call() == (13, False)
