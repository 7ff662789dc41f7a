"""Writing nothing that more people can read than can read its source.

A *mode* here is that of a folder, such as 0o750, and a file takes it without the bits to execute.
The umask applies on top. Only local files on POSIX systems have one: a bucket has its own policy.
"""

import logging
import os
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress

from spectrail.errors import SpectrailError
from spectrail.storage.remote import is_remote

log = logging.getLogger("spectrail")

OPEN = 0o777  # every permission bit: a source that sets no bound


def mode_after(sources: Iterable[str], target: str) -> int:
    """The most that `target` may allow: nothing to a class of users that cannot read every source.

    A closed folder above a source counts, unless the target lies in it too. The group's rights
    count only if the target will have the same group.
    """
    if os.name != "posix" or is_remote(target):
        return OPEN
    paths = {source for source in sources if not is_remote(source)}
    folders = {os.path.dirname(path) for path in paths}
    while folders := {each for each in folders if os.path.commonpath([each, target]) != each}:
        paths |= folders
        folders = {os.path.dirname(each) for each in folders}
    mode, group = OPEN, _group_for(target)
    for path in paths:
        with suppress(OSError):  # whoever reads it will say what is wrong
            status = os.stat(path)
            needed = stat.S_IXOTH if stat.S_ISDIR(status.st_mode) else stat.S_IROTH
            if not status.st_mode & needed:
                mode &= ~stat.S_IRWXO
                if not (status.st_mode & needed << 3 and status.st_gid == group):
                    mode &= ~stat.S_IRWXG
    return mode


def mode_of(path: str) -> int:
    """That of a folder; OPEN if there is none yet."""
    try:
        return stat.S_IMODE(os.stat(path).st_mode) & OPEN | stat.S_IRWXU
    except OSError:
        return OPEN


def mode_of_source(url: str) -> int:
    """The most that a copy of a store's model, or of an exported one, may allow."""
    if is_remote(url):
        return OPEN
    inner = f"{url}/groups"
    return mode_after([inner if os.path.isdir(inner) else url], f"{url}.copy")


def close_store(url: str, mode: int, own: Collection[str]) -> None:
    """Hold a store to `mode`. What is written in it later takes the mode of these folders.

    A folder that holds more than the store's `own` folders is not the store's to change.
    """
    if mode == OPEN:
        return
    try:
        os.makedirs(url, mode, exist_ok=True)
        is_shared = not set(os.listdir(url)) <= set(own)
        for folder in [f"{url}/{name}" for name in own] if is_shared else [url]:
            os.makedirs(folder, mode, exist_ok=True)
            if (had := stat.S_IMODE(os.stat(folder).st_mode)) & OPEN & ~mode:
                os.chmod(folder, had & ~(OPEN & ~mode))
                if os.listdir(folder):
                    log.warning(
                        "%s is now closed to users who cannot read the logs. If they are to read "
                        "the store, open it again with chmod, and give --permissions umask.",
                        url,
                    )
    except OSError as error:
        raise SpectrailError(
            f"{url} cannot be made as private as the logs: {error.strerror}. Run as its owner, or "
            "give --permissions umask."
        ) from error


def _group_for(target: str) -> int:
    """The group that the target has, or that it will get."""
    folder = target
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    status = os.stat(folder)
    return status.st_gid if folder == target or status.st_mode & stat.S_ISGID else os.getegid()
