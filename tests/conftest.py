import gc
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["support.s3", "support.azure", "support.gate"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A worker takes a file at a time, so the longest must not come last. The first few need different
# kernels, which two workers would otherwise both compile.
FIRST = """
    sequence_solver tree_solver any_history policy catalogue covariates gated guides processes
    server integrity format_2 format_1 reading ageing public_surface numeric_tables mirroring
"""
MEMORY, ROOM = "/dev/shm", 4 << 30  # a run leaves under a quarter of that

# A store is hundreds of small files, and on a disk, syncing and deleting them outlasts the work.
has_room = os.access(MEMORY, os.W_OK) and shutil.disk_usage(MEMORY).free > ROOM
if has_room and "TMPDIR" not in os.environ:
    os.environ["TMPDIR"], tempfile.tempdir = MEMORY, None
# The workers fill the cores already, and BLAS threads that wait for each other spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_collection_modifyitems(items):
    places = {f"test_{name}": place for place, name in enumerate(FIRST.split())}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


def pytest_collection_finish():
    """As the command does: most objects are the libraries', and need not be walked each time."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return folder


@pytest.fixture(scope="session")
def small_basis(tmp_path_factory):
    """A store whose basis looks only a few events each way, so that short logs outreach it."""
    from support.stores import rows_of, write

    import spectrail

    folder = tmp_path_factory.mktemp("basis")
    rows = rows_of(range(20), length=(1, 2)) + rows_of(range(20, 40), 1, "cdab", (1, 2))
    log = write(folder / "log.parquet", rows)
    spectrail.build(log, store=folder / "store", no_solve=True, dim=4, max_test_length=2)
    return folder / "store"


@pytest.fixture
def no_fsync(monkeypatch):
    """For tests that build hundreds of stores, and cut no power."""
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
