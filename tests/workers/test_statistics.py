"""A new statistic needs only to be listed by a basis, and may ask for named columns."""

import random
from collections import defaultdict

import numpy as np
import pytest
import zarr
from support.stores import rows_of, shrink_buffers, write

import spectrail
from spectrail.solver.statistics.basis import Basis
from spectrail.workers.task import job

pytestmark = pytest.mark.usefixtures("no_fsync")


class Pauses:
    """The sum of the steps in the order column that lead to each symbol."""

    name, columns, radius = "pauses", frozenset({"order"}), 1

    def empty_sketch(self):
        return {"pauses": np.zeros(5, np.int64)}

    def add(self, sketch, batch, sign=1):
        pauses = np.diff(batch.events["order"], prepend=0)
        pauses[batch.offsets[:-1]] = 0
        np.add.at(sketch["pauses"], batch.symbols, sign * pauses)


def with_pauses(patch):
    def unpack(packed, codes, plain=Basis.unpack):
        basis = plain(packed, codes)
        return Basis(basis.codes, (*basis.statistics, Pauses()))

    patch.setattr(Basis, "unpack", unpack)
    patch.setattr(job, "_open_basis", job._open_basis.__wrapped__)  # which remembers


def test_it_is_mirrored_through_spills_giants_and_deletions(small_basis, tmp_path, monkeypatch):
    shrink_buffers(monkeypatch)
    with_pauses(monkeypatch)
    rows = rows_of(range(40)) + rows_of([77], length=(150, 150))
    rows = [(episode, step * step, symbol) for episode, step, symbol in rows]
    rows = random.Random(0).sample(rows, len(rows))
    files = [rows[0::3], rows[1::3], rows[2::3], rows_of(range(100, 130))]
    paths = [write(tmp_path / "logs" / f"{n}.parquet", part) for n, part in enumerate(files)]
    flags = {"basis_from": small_basis, "no_solve": True, "unit_events": 100, "ids_per_file": False}
    spectrail.build(tmp_path / "logs", store=tmp_path / "store", **flags)
    paths[1].unlink()
    result = spectrail.build(store=tmp_path / "store", no_solve=True)

    expected, last = defaultdict(int), {}
    for episode, step, symbol in sorted(files[0] + files[2] + files[3]):
        expected[symbol] += step - last.get(episode, step)
        last[episode] = step
    stored = zarr.open_group(f"{tmp_path}/store/{result.sketch}", mode="r")["pauses"][:4]
    assert sorted(stored.tolist()) == sorted(expected.values())


def test_one_that_a_stored_sum_lacks_is_an_error(small_basis, tmp_path, monkeypatch):
    write(tmp_path / "logs" / "0.parquet", rows_of(range(40)))
    flags = {"store": tmp_path / "store", "basis_from": small_basis, "no_solve": True}
    spectrail.build(tmp_path / "logs", **flags)
    write(tmp_path / "logs" / "1.parquet", rows_of(range(50, 90)))
    with_pauses(monkeypatch)
    with pytest.raises(spectrail.SpectrailError, match="lacks the statistic 'pauses'"):
        spectrail.build(**flags)
