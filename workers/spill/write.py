"""Writing a unit's runs, and summing them up for its receipt."""

from typing import Any

import numpy as np

from spectrail.storage.groups import GroupWriter
from spectrail.workers.episodes.columns import weight_of
from spectrail.workers.episodes.group import Grouper
from spectrail.workers.episodes.pieces import Pieces
from spectrail.workers.spill import runs
from spectrail.workers.task.receipts import QUANTILES

# Events, or pieces, that are sorted in memory at a time. With their keys and copies that is about
# 100 MB a thread.
RUN_WEIGHT = 3_000_000


class RunWriter:
    def __init__(self, writer: GroupWriter) -> None:
        self._writer, self._waiting = writer, Grouper()
        self._quantiles: list[tuple[np.ndarray, int]] = []
        self.runs: list[dict[str, Any]] = []

    def spill(self, pieces: Pieces) -> Pieces | None:
        """Returns the sorted run, if these pieces filled one."""
        self._waiting.add(pieces)
        is_full = self._waiting.weight * weight_of(pieces.events) >= RUN_WEIGHT
        return self.flush() if is_full else None

    def flush(self) -> Pieces | None:
        if not self._waiting.weight:
            return None
        pieces, self._waiting = self._waiting.finish(), Grouper()
        self.write(pieces)
        return pieces

    def write(self, pieces: Pieces) -> None:
        """These are sorted already."""
        self._note(runs.write_run(self._writer, f"spill{len(self.runs)}", pieces), pieces.key)

    def index(self, key: np.ndarray, streamers: np.ndarray | None = None) -> None:
        name = f"index{len(self.runs)}"
        if streamers is not None:
            self._writer.add(f"{name}_streamer", streamers, runs.PIECE_CHUNK, quick=True)
        self._note(runs.write_index(self._writer, name, key), key)

    def summary(self) -> dict[str, Any]:
        spills = [run for run in self.runs if run["sources"]]
        orders = [order for run in spills for order in run["orders"]]
        return {
            "indexed": sum(run["pieces"] for run in self.runs if not run["sources"]),
            "spilled": sum(run["pieces"] + run["events"] for run in spills),
            "keys": self._key_quantiles(),
            "orders": [min(orders), max(orders)] if orders else [],
        }

    def _note(self, run: dict[str, Any], key: np.ndarray) -> None:
        self.runs.append(run)
        places = np.linspace(0, len(key) - 1, 8 * QUANTILES + 1).astype(np.int64)
        self._quantiles.append((key[places], run["pieces"] + run["events"]))

    def _key_quantiles(self) -> list[int]:
        if not self._quantiles:
            return []
        keys = np.concatenate([keys for keys, _ in self._quantiles])
        weights = np.concatenate([np.full(len(keys), load) for keys, load in self._quantiles])
        order = np.argsort(keys)
        passed = np.cumsum(weights[order])
        places = np.searchsorted(passed, passed[-1] * np.arange(QUANTILES + 1) // QUANTILES)
        return keys[order][places].tolist()
