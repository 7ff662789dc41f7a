"""Every error that Spectrail raises on purpose. It imports none of Spectrail, so all may use it."""

from collections.abc import Sequence


def some(values: Sequence[object], most: int = 8) -> str:
    """The first few, for a message."""
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(repr, values[:most])) + more


class SpectrailError(Exception):
    """The work failed. The message names the place, the cause and the fix."""

    exit_code = 1


class InputError(SpectrailError):
    """The call or the input is wrong, and trying again unchanged will not help."""

    exit_code = 2


class BadFileError(InputError):
    """One log file cannot be read; `--skip-bad-files` goes on without it."""

    def __init__(self, url: str, cause: str) -> None:
        super().__init__(url, cause)
        self.url = url
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.url}: {self.cause}"


class UnreadableError(ValueError):
    """A fault in a file's contents, raised where the file's name is not known."""


class DamagedError(SpectrailError):
    """A stored object is missing or fails its checksum."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(key, cause)
        self.key = key
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.key} {self.cause}. Run `spectrail build` to repair the store from the logs."
