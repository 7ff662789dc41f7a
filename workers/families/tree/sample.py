"""The rows that are kept for the solver, with their numbers: those with the lowest hashes."""

import numpy as np

from spectrail.data.read.batches import RowBatch
from spectrail.data.read.selection import row_numbers
from spectrail.data.values import arrays
from spectrail.data.values.ids import file_salt
from spectrail.solver.core.rows import Rows
from spectrail.storage.groups import Group, GroupWriter
from spectrail.workers.families.tree.coder import TableCoder
from spectrail.workers.sample.gather import SamplePlan, read_groups
from spectrail.workers.sample.keep import Threshold, sample_hash, write_rows
from spectrail.workers.task.job import Job


class KeptRows(Threshold):
    def __init__(self, rate: float, rows: int | None, coder: TableCoder) -> None:
        super().__init__(rate, rows)
        self._coder = coder
        self._parts: list[dict[str, np.ndarray]] = []  # each array has the rows first

    def add(self, cells: RowBatch, codes: np.ndarray, source: int, name: str) -> None:
        hashes = sample_hash(row_numbers(cells.rows), file_salt(name))
        kept = np.flatnonzero(hashes < self.below)
        part = {
            "key": hashes[kept],
            "source": np.full(len(kept), source, np.int32),
            "codes": codes[:, kept].T,
        }
        columns = {
            each: cells.columns[each].take(arrays.from_numpy(kept)) for each in self._coder.numeric
        }
        if (numbers := self._coder.numbers(columns, len(kept))) is not None:
            part["numbers"] = numbers.T
        self._parts.append(part)
        while self.lowered(sum(len(part["key"]) for part in self._parts)):
            self._parts = [{k: a[p["key"] < self.below] for k, a in p.items()} for p in self._parts]

    def write(self, writer: GroupWriter) -> None:
        write_rows(self._parts, writer)


def gather_sample(plan: SamplePlan, job: Job, size: int) -> tuple[Rows, np.ndarray]:
    """The sample, and which of its rows come from fresh files."""
    below = plan.below_for(size)
    names = ["sample_codes", *(["sample_numbers"] if job.coder.numeric else [])]

    def read(group: Group) -> tuple[np.ndarray, ...]:
        if "sample_key" not in group.arrays:
            return ()
        key = group.read("sample_key")
        count = int(key.searchsorted(below))
        is_fresh = np.array([span["name"] in plan.fresh for span in group.meta["spans"]])
        fresh = is_fresh[group.read("sample_source", 0, count)]
        return key[:count].copy(), fresh, *(group.read(n, 0, count).copy() for n in names)

    parts = list(filter(None, read_groups(plan.sources(below), job, read)))
    key, fresh, *cells = map(np.concatenate, zip(*parts, strict=True))
    del parts
    order = np.argsort(key, kind="stable")[:size]
    codes, *numbers = (each.T.take(order, axis=1) for each in cells)
    return Rows(codes, key[order].astype(np.uint64), *numbers), fresh[order]
