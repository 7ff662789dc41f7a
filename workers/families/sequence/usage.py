"""Noting, while a unit is read, how much it uses of what the basis names."""

from collections.abc import Mapping, Sequence

import numpy as np

from spectrail.data.symbols.event_coder import EventCoder
from spectrail.jit import kernel
from spectrail.solver.core.columns import attribute_column
from spectrail.solver.statistics.fields.schema import Number, field_column
from spectrail.storage.groups import GroupWriter
from spectrail.workers.episodes.pieces import Pieces
from spectrail.workers.task.names import mark_used, write_used_names
from spectrail.workers.task.receipts import SpanCounts

# The commonest symbols, whose loss is watched for. Every row range's counts of them stand in the
# catalog, which a build reads whole, so this bounds a line of it to about a kilobyte.
WATCHED_SYMBOLS = 256
_FEW = 32_768  # counts that stay in a core's own cache


class Usage:
    """Which names occur in the unit at all, and how often the commonest symbols do in each file."""

    def __init__(
        self, coder: EventCoder, counts: Sequence[SpanCounts], numbers: Mapping[int, Number]
    ) -> None:
        """`numbers` are the numeric fields by their places. Their spikes are names too."""
        self._coder, self._spans = coder, counts
        named = {attribute_column(n): each for n, each in enumerate(coder.attributes.values())}
        named |= {field_column(n): each for n, each in enumerate(coder.fields.values()) if each}
        self._columns, self._alphabets = list(named), [coder.observations, *named.values()]
        self._alphabets += [coder.actions] if coder.actions else []
        self._used = [np.zeros(each.size, bool) for each in self._alphabets]
        self._spikes = [(field_column(n), x) for n, each in numbers.items() for x in each.spikes]
        self._used_spikes = np.zeros(len(self._spikes), bool)
        # A catalogue's items come and go as a matter of course.
        watched = 0 if coder.catalogue else min(coder.observations.size, WATCHED_SYMBOLS)
        self._counts = np.zeros((len(counts), watched), np.int64)

    def note(self, source: int, codes: np.ndarray) -> None:
        if self._coder.actions:
            actions, codes = np.divmod(codes, self._coder.stride)
            mark_used(self._used[-1], actions)
        _count(np.require(codes, np.int32, ["C", "W"]), self._used[0], self._counts[source])

    def note_columns(self, pieces: Pieces) -> None:
        """Those of the attributes, and of the fields."""
        for number, name in enumerate(self._columns, 1):
            mark_used(self._used[number], pieces.events[name])
        for unseen in np.flatnonzero(~self._used_spikes).tolist():
            name, spike = self._spikes[unseen]
            self._used_spikes[unseen] = spike in pieces.events[name]

    def finish(self, writer: GroupWriter) -> None:
        for span, counts in zip(self._spans, self._counts, strict=True):
            span.symbols = counts.tolist()
        pairs = zip(self._alphabets, self._used, strict=True)
        masks = [used for alphabet, used in pairs if not alphabet.is_binned]
        write_used_names(writer, [*masks, self._used_spikes])


@kernel()
def _count(codes: np.ndarray, used: np.ndarray, counts: np.ndarray) -> None:
    """Below _FEW names, counting them all is quicker than a branch that is guessed wrongly."""
    every = np.zeros(min(len(used), _FEW) + 1, np.int64)
    for code in codes:
        place = np.uint32(code)  # a negative code is past them all
        every[min(place, np.uint32(len(every) - 1))] += 1
        if len(used) > _FEW and place < len(used):
            used[place] = True
    counts += every[: len(counts)]
    for code in range(len(every) - 1):
        used[code] |= every[code] > 0
