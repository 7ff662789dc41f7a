"""Memory follows the settings, not the size of the log."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

FILE_EVENTS = 500_000
# The buffers are small enough for the smaller log to fill them. getrusage would count the parent.
BUILD = """
import sys, spectrail
from spectrail.workers.ingest import stitch
from spectrail.workers.spill import write
stitch.EVENTS_AT_A_TIME = write.RUN_WEIGHT = 300_000
flags = {"no_solve": True, "threads": 1, "unit_events": 1_000_000}
spectrail.build(sys.argv[1], sys.argv[2], basis_from=sys.argv[3], **flags)
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""


def write_log(folder, files):
    """In every other file, the rows of the episodes are shuffled."""
    folder.mkdir()
    random, rows = np.random.default_rng(0), np.arange(FILE_EVENTS)
    orders = rows, random.permutation(rows)
    symbols = pa.DictionaryArray.from_arrays(random.integers(0, 4, len(rows), np.int8), [*"abcd"])
    for number in range(files):
        episode, step = np.divmod(number * FILE_EVENTS + orders[number % 2], 20)
        table = pa.table({"episode": episode, "step": step, "observation": symbols})
        pq.write_table(table, folder / f"{number}.parquet", use_dictionary=["observation", "step"])
    return folder


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_peak_memory_stays_flat_as_a_log_grows_tenfold(small_basis, tmp_path):
    def peak_mb(files):
        logs = write_log(tmp_path / f"logs{files}", files)
        words = [sys.executable, "-c", BUILD, logs, tmp_path / f"store{files}", small_basis]
        return int(subprocess.check_output(words)) / 1e3

    peak_mb(2)  # the compiler takes memory too, so it must have done its work
    small, large = peak_mb(4), peak_mb(40)
    # Holding even one 4-byte code for each further event would take 72 MB.
    assert large - small < 50, (small, large)
