"""Expected counts, and the cursor that gathers them from the sample."""

from typing import Any, NamedTuple

import numpy as np

from spectrail.solver.core.simd import LANES
from spectrail.solver.fit.hmm.expectation import WINDOW, expect
from spectrail.solver.predict.members.topology import Topology

BEAM = 1e-4  # a state less likely than this, given its event, is not followed
NARROW_BEAM = 1e-3  # for clones on a large log, where it costs little and saves most of the work


class Expected(NamedTuple):
    """Arrays shaped like the parameters of `Refined`."""

    starts: np.ndarray
    emit: np.ndarray
    move: np.ndarray

    @classmethod
    def total(cls, parts: "list[Expected]") -> "Expected":
        total = parts[0].copy()
        for part in parts[1:]:
            for mine, theirs in zip(total, part, strict=True):
                mine += theirs
        return total

    def blank(self) -> "Expected":
        """Zeros, with room after each array for the kernel's last vector."""
        padded = (np.zeros(a.size + LANES, np.float32)[: a.size].reshape(a.shape) for a in self)
        return Expected(*padded)

    def copy(self) -> "Expected":
        copy = self.blank()
        for mine, theirs in zip(copy, self, strict=True):
            mine[...] = theirs
        return copy

    def __reduce__(self) -> tuple:
        return _padded, tuple(self)  # a pickled array loses the room after it

    def mix(self, other: "Expected", share: float, scale: float) -> None:
        """Replace a share of these counts by as much of the others, scaled."""
        for mine, theirs in zip(self, other, strict=True):
            mine *= 1 - share
            mine += share * scale * theirs + 1e-20


def _padded(*arrays: np.ndarray) -> Expected:
    return Expected(*arrays).copy()


class Reader:
    """A cursor that goes round a ring of events, carrying its belief between batches."""

    def __init__(self, stream: np.ndarray, topology: Topology, beam: float = BEAM) -> None:
        self._stream, self._routes, self._beam = stream, topology.routes, np.float32(beam)
        self._cursor = np.array([len(stream) - 1, 0, topology.widths[0]], np.int64)
        room = int(topology.widths.max()) + LANES
        self._tape: tuple[Any, ...] = (
            np.full(room, 1 / topology.widths[0], np.float32),
            np.zeros(room, np.float32),
            np.empty((WINDOW, 3), np.int64),
            np.empty(WINDOW * room, np.uint32),
            *np.empty((2, WINDOW * room), np.float32),
        )

    def expect(self, model: Expected, events: int, counts: Expected) -> None:
        place = (self._stream, self._cursor, events)
        expect(*place, self._beam, self._routes, model, counts, self._tape)
