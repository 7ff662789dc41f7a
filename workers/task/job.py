"""What every task of one build is told, and how a worker opens the basis from it."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from spectrail.data.values.layout import Layout
from spectrail.errors import SpectrailError
from spectrail.solver.core.contracts import Packed
from spectrail.storage.groups import Group, GroupWriter, Ref
from spectrail.storage.layout import fresh_path
from spectrail.storage.objects import Objects, open_objects
from spectrail.workers.task.coders import read_coder
from spectrail.workers.task.family import Family

_opening = threading.Lock()


@dataclass(frozen=True)
class Place:
    """A store, and the generation under which new groups are written."""

    store: str
    generation: int

    @property
    def objects(self) -> Objects:
        return open_objects(self.store)

    def open(self, ref: Ref) -> Group:
        return Group.at(self.objects, ref)

    def writer(self, kind: str) -> GroupWriter:
        return GroupWriter(self.objects, fresh_path(self.generation, kind))

    def delete(self, refs: Iterable[Ref]) -> None:
        objects = self.objects
        with suppress(SpectrailError):  # `clean` frees them otherwise
            objects.delete(entry.key for ref in refs for entry in objects.list(ref.path))


@dataclass(frozen=True)
class Job(Place):
    family: Family
    basis_ref: Ref
    layout: Layout
    ids_per_file: bool
    open_ends: bool
    log_end: int | None = None  # with --idle, the greatest order key in the log

    @property
    def coder(self) -> Any:
        return self._opened[0]

    @property
    def basis(self) -> Any:
        return self._opened[1]

    @property
    def radius(self) -> int:
        """Events further than this from a change cannot tell that it happened."""
        return int(self.basis.radius) + 1  # an action may come from the event before

    @property
    def _opened(self) -> tuple[Any, Any]:
        with _opening:
            return _open_basis(
                self.store, self.basis_ref, type(self.family), self.layout.tells_ends
            )


@lru_cache(maxsize=2)
def _open_basis(store: str, ref: Ref, kind: type[Family], running: bool) -> tuple[Any, Any]:
    group = Group.at(open_objects(store), ref)
    family = kind()
    meta = group.meta["basis"] | {"running": running}  # so that any basis serves with or without
    coder = read_coder(group, family)
    return coder, family.unpack_basis(Packed(meta, group.read_all()), coder)
