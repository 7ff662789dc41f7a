"""The folder that scores go to. Only what `score` itself writes is ever deleted from it."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from spectrail.data.sources.files import normalise_sources
from spectrail.data.sources.paths import PARQUET_SUFFIXES
from spectrail.errors import InputError, SpectrailError
from spectrail.runner.runner import Runner
from spectrail.scores.logs import SPILL_PREFIX
from spectrail.storage.objects import TEMPORARY, Objects, absolute, open_objects
from spectrail.storage.permissions import mode_after
from spectrail.workers.scores.parts import PART

SUCCESS = "_SUCCESS"
STARTED = "_STARTED"
_SIGNATURE = {"written_by": "spectrail score"}


@dataclass
class ScoreFolder:
    objects: Objects
    leftovers: list[str]  # the working files of runs that were killed

    @classmethod
    def claim(
        cls, out: str | os.PathLike[str], overwrite: bool, logs: Sequence[str]
    ) -> "ScoreFolder":
        """Check that scores may go here. Nothing is changed yet."""
        url, name = absolute(out), os.fspath(out)
        if os.path.isfile(url):
            raise InputError(f"{name} is a file. --out takes a folder, for the parts.")
        if any(f"{source}/".startswith(f"{url}/") for source in normalise_sources(logs)):
            raise InputError(f"{name} holds the log itself. Give --out a folder of its own.")
        objects = open_objects(url)
        keys = sorted(entry.key for entry in objects.list())
        for key in (key for key in keys if not key.startswith(SPILL_PREFIX)):
            is_data = key.endswith(PARQUET_SUFFIXES) and not PART.fullmatch(key)
            if is_data or key.endswith("zarr.json") or (key == SUCCESS and not _is_ours(objects)):
                raise InputError(
                    f"{name} holds {key}, which `spectrail score` did not write, and will not "
                    "delete or mix with its scores. Give --out a folder of its own."
                )
        if keys and not overwrite:
            raise InputError(f"{name} is in use. Name a new folder, or add --overwrite.")
        return cls(objects, [key for key in keys if key.startswith(SPILL_PREFIX)])

    @property
    def url(self) -> str:
        return self.objects.url

    def mode_within(self, most: int) -> int:
        """That of the new scores, which are no more open than those that they replace."""
        return most & mode_after([f"{self.url}/{key}" for key in self._parts()], self.url)

    @contextmanager
    def replacing(self, runner: Runner, mode: int) -> Iterator[None]:
        """Clear out earlier scores, `_SUCCESS` first, and the new ones too if writing fails."""
        self.objects = open_objects(self.url, mode)
        self.objects.delete([SUCCESS])
        self.objects.delete([*self._parts(), *self.leftovers])
        try:
            self.objects.put(STARTED, b"")
            runner.check_sees(f"{self.url}/{STARTED}")
            yield
        except BaseException:
            with suppress(SpectrailError):
                self.objects.delete([*self._parts(), STARTED])
            raise

    def finish(self, parts: list[str], summary: dict[str, Any]) -> None:
        found = self._parts()
        if sorted(parts) != sorted(key for key in found if TEMPORARY not in key):
            raise SpectrailError(
                f"The parts in {self.url} are not those that this run wrote. If another run is "
                "writing there, let it end, then run again with --overwrite."
            )
        # A worker that died, or whose task was run elsewhere too, may have left half a part.
        self.objects.delete([STARTED, *(key for key in found if TEMPORARY in key)])
        self.objects.put(SUCCESS, json.dumps({**_SIGNATURE, **summary, "parts": parts}).encode())

    def _parts(self) -> list[str]:
        keys = (entry.key for entry in self.objects.list())
        return [key for key in keys if PART.fullmatch(key.partition(TEMPORARY)[0])]


def _is_ours(objects: Objects) -> bool:
    return (objects.get(SUCCESS) or b"").startswith(json.dumps(_SIGNATURE)[:-1].encode())
