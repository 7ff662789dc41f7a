"""Mini-batch EM for the refined model."""

from dataclasses import dataclass

import numpy as np

from spectrail.solver.sequence import expectation
from spectrail.solver.sequence.refined import Refined

WINDOW = 32  # events that evidence travels back over


@dataclass(frozen=True)
class Counts:
    """Expected counts, shaped like the parameters of `Refined`."""

    starts: np.ndarray
    emit: np.ndarray
    move: np.ndarray

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.starts, self.emit, self.move

    def scaled(self, factor: float) -> "Counts":
        return Counts(*(array * np.float32(factor) for array in self.arrays))

    def absorb(self, other: "Counts", keep: float, take: float) -> None:
        for mine, theirs in zip(self.arrays, other.arrays, strict=True):
            mine *= np.float32(keep)
            mine += np.float32(take) * theirs


class Reader:
    """Cursors spread evenly round a ring of events, each carrying its belief between batches."""

    def __init__(self, stream: np.ndarray, model: Refined, lanes: int, offset: int = 0) -> None:
        self._stream = stream
        self._cursors = np.arange(lanes) * len(stream) // lanes + offset
        self._beliefs = np.tile(model.starts[0], (lanes, 1))
        self._leaving, self._later = np.empty((2, lanes * WINDOW, model.size), np.float32)
        self._spare = np.empty_like(self._beliefs)
        groups = len(model.move)
        self._group = np.append(model.group, groups + np.array([1, 1, 0, 0])).astype(np.int32)
        self.events = lanes * WINDOW

    def expect(self, model: Refined) -> Counts:
        """The expected counts in each cursor's next window."""
        codes = self._stream.take(self._cursors + np.arange(WINDOW)[:, None], mode="wrap")
        self._cursors = (self._cursors + WINDOW) % len(self._stream)
        bounds = np.zeros((len(model.move) + 2) * WINDOW + 2, np.int64)
        slots, lanes = np.empty(codes.shape, np.int64), np.empty(codes.size, np.int64)
        expectation.sort_windows(codes, self._group, bounds, slots, lanes)
        order = (codes, bounds, slots, lanes)

        end, unseen = model.emit[-1:], np.ones((1, model.size), np.float32)
        emit = np.concatenate([model.emit, unseen, end, unseen])
        leaving, later, spare = self._leaving, self._later, self._spare
        chances, emitted = np.empty(codes.size, np.float32), np.zeros_like(emit)
        expectation.forward(
            *order, model.starts, emit, model.move, self._beliefs, leaving, chances, spare
        )
        reverse = np.ascontiguousarray(model.move.transpose(0, 2, 1))
        expectation.backward(*order, emit, reverse, leaving, chances, later, emitted, spare)

        edges = bounds[::WINDOW].tolist()
        runs = [slice(first, stop) for first, stop in zip(edges, edges[1:], strict=False)]
        moved = reverse
        for run, out in zip(runs, moved, strict=False):
            np.dot(leaving[run].T, later[run], out)
        moved *= model.move
        emitted[-4] += emitted[-2]
        starts = np.stack([emitted.sum(axis=0), later[runs[-1]].sum(axis=0) * model.starts[1]])
        return Counts(starts, emitted[:-3], moved)
