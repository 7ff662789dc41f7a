"""A look at the first rows of a few files, spread over the log."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

import pyarrow as pa

from spectrail.data.formats.table import open_table
from spectrail.data.read.lists import split_lists
from spectrail.data.sources.files import LogFile
from spectrail.data.values import arrays, names
from spectrail.data.values.layout import ReadSettings
from spectrail.data.values.typed import Spelling
from spectrail.errors import BadFileError, InputError

_FILES = 6  # spread over the log, so that one odd file does not speak for all
_ROWS = 1 << 15  # of each file: enough to judge a column, and quick to read
_CELLS = 1 << 19  # so fewer rows of a wide file
_BYTES = 1 << 22  # and fewer still if its values are long


@dataclass(frozen=True)
class Sample:
    """The first values of one column in one file."""

    file: LogFile
    values: pa.Array
    is_untyped: bool
    decimal_mark: str | None

    @property
    def is_list(self) -> bool:
        return arrays.is_list(self.values.type)

    @property
    def flat(self) -> pa.Array:
        return self.values.flatten() if self.is_list else self.values

    @property
    def spelling(self) -> Spelling:
        return Spelling(decimal_mark=lambda: self.decimal_mark)


class Survey:
    def __init__(
        self, files: Sequence[LogFile], settings: ReadSettings, given: Collection[str]
    ) -> None:
        """`given` are the columns that flags name. Files that cannot be read are passed over."""
        self._files = files
        self._settings = settings
        self._hints = [*given, *(() if settings.is_table else names.USUAL_KEYS)]
        self._headers: dict[LogFile, list[str]] = {}
        self.folder_names: set[str] = set()
        self.splits: Collection[str] = ()  # the columns that --split makes lists, once known
        self._read_headers(given, wants_all=settings.is_table and not settings.columns)
        spelt: dict[str, str] = {}
        self.names: list[str] = []  # each column once, as the first file to have it spells it
        for header in self._headers.values():
            self.names += [name for name in header if names.key(name) not in spelt]
            spelt = {names.key(name): name for name in header} | spelt
        shared = set.intersection(*(set(map(names.key, h)) for h in self._headers.values()))
        self.shared_names = [name for name in self.names if names.key(name) in shared]
        self.first = next(iter(self._headers))

    def _read_headers(self, given: Collection[str], wants_all: bool) -> None:
        faults: list[BadFileError] = []
        for file in _spread(self._files):
            try:
                with open_table(file, self._hints, self._settings) as table:
                    if not table.source.is_empty:
                        missing = [name for name in given if name not in table.names]
                        table.source.search(None if wants_all else missing)
                        self._headers[file] = table.names
                        self.folder_names.update(table.folder_names)
            except BadFileError as error:
                faults.append(error)
            if len(self._headers) == _FILES:
                break
        if faults and not self._headers:
            raise faults[0]
        if not self._headers:
            where = self._files[0].url if len(self._files) == 1 else "The log"
            raise InputError(f"{where} has no rows, so there are no events to learn from.")

    def samples(self, wanted: Sequence[str]) -> dict[str, list[Sample]]:
        """For each column, a sample or two from each surveyed file that has it."""
        found: dict[str, list[Sample]] = {name: [] for name in wanted}
        faults = []
        size = max(min(_ROWS, _CELLS // max(len(found), 1)), 256)
        for file in self._headers:
            try:
                with open_table(file, self._hints, self._settings) as table:
                    missing = table.bind(found, set(self.names))
                    present = [name for name in found if name not in missing]
                    mark = table.source.decimal_mark
                    for rows, columns in islice(table.chunks(present, size=size), 2):
                        for name, column in columns.items():
                            if name in self.splits:
                                column = split_lists(column, self._settings.split or "")
                            found[name].append(Sample(file, column, table.is_untyped(name), mark))
                        if len(rows) == size or sum(c.nbytes for c in columns.values()) > _BYTES:
                            break
            except BadFileError as error:
                faults.append(error)
        if faults and not any(found.values()):
            raise faults[0]
        return found

    def shown_day_first(self, name: str) -> bool | None:
        """Reads on through the whole log until a date settles it."""
        for file in _spread(self._files):
            with suppress(BadFileError), open_table(file, self._hints, self._settings) as table:
                if table.source.is_empty or table.bind([name]):
                    continue
                if (shown := table.shown_day_first(name)) is not None:
                    return shown
        return None


def _spread(files: Sequence[LogFile]) -> Iterator[LogFile]:
    """Every file, beginning with a few from the first to the last."""
    places = (step * (len(files) - 1) // (_FILES - 1) for step in range(_FILES * bool(files)))
    return (files[place] for place in dict.fromkeys(chain(places, range(len(files)))))
