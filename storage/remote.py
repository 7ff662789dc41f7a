"""Object-store URLs, opened through obstore with its usual environment variables.

A store saves its URLs for good and prints them, so none may hold credentials.
"""

import re
from datetime import timedelta
from functools import lru_cache
from typing import Any
from urllib.parse import unquote, urlsplit

from spectrail.errors import InputError

_INVALID_KEY = re.compile(r'object with invalid path: .*?"(.*)"')
_BUSY = re.compile(r"(?s)status code.{1,40}?\b(429|5[0-9][0-9]) ")  # delta-rs breaks the line
_RETRIED = re.compile(r"after [0-9]+ retries")

# obstore's own ten retries are over in a few seconds, and a throttled bucket takes longer than that
# to recover. Each pause is drawn from the first up to GROWTH times the last, so these last about a
# minute in all. A refusal, such as of wrong credentials, is never retried.
RETRIES, FIRST_PAUSE, LONGEST_PAUSE, GROWTH = 16, 0.5, 5.0, 3  # the pauses are in seconds

# In abfss://container@account and its kin, what stands before the @ is a name and no secret.
_USER = re.compile(r"^(https?://)[^/]*@|^([a-z][a-z0-9+]*://)[^/:@]*:(?![0-9]+/)[^@]*@", re.I)
_SIGNED = re.compile(
    r"\?(.*&)?(sig|[\w-]*(signature|token|password|secret|credential|key)[\w-]*)=.*", re.I
)


def is_remote(url: str) -> bool:
    return "://" in url and not url.startswith("file://")


def local_path(url: str) -> str:
    return unquote(urlsplit(url).path) if url.startswith("file://") else url


def connect(url: str) -> tuple[Any, str]:
    """The obstore store of the URL's bucket, and the key within it."""
    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    return _bucket(f"{scheme}://{bucket}"), key.strip("/")


@lru_cache(maxsize=16)
def _bucket(root: str) -> Any:
    from obstore.store import from_url

    backoff = {
        "init_backoff": timedelta(seconds=FIRST_PAUSE),
        "max_backoff": timedelta(seconds=LONGEST_PAUSE),
        "base": GROWTH,
    }
    retries: Any = {"max_retries": RETRIES, "backoff": backoff}
    try:
        return from_url(root, retry_config=retries)
    except Exception as error:
        raise InputError(
            f"{root} cannot be opened: {first_line(error)}. Use a folder, or an s3://, gs:// or "
            "az:// URL with that service's environment variables set."
        ) from error


def first_line(error: BaseException) -> str:
    """obstore follows its message with a long debugging dump."""
    return str(error).strip().partition("\n")[0]


def is_denied(error: BaseException | None) -> bool:
    from obstore.exceptions import PermissionDeniedError

    return isinstance(error, PermissionDeniedError)


def is_unavailable(error: BaseException | None) -> bool:
    """Whether the service was busy, down or out of reach for as long as it was retried."""
    return bool(_BUSY.search(str(error)) or _RETRIED.search(str(error)))


def invalid_key(error: BaseException) -> str | None:
    """The key that made a listing fail, because obstore cannot spell it."""
    found = _INVALID_KEY.search(first_line(error))
    return found[1] if found else None


def explain(error: BaseException) -> str:
    """Why a request failed, and what to do."""
    if key := invalid_key(error):
        return (
            f"it holds the key {key!r}, and a key with //, /./, /../ or a control character "
            "cannot be opened. Rename or delete that object with the service's own tools."
        )
    if "BadScheme" in str(error):
        return (
            "the endpoint is plain HTTP. Use an https:// endpoint, or allow it with "
            "AWS_ALLOW_HTTP=true (AZURE_ALLOW_HTTP=true for az://)."
        )
    if is_unavailable(error):
        cause = first_line(error).rstrip(".")
        if status := _BUSY.search(str(error)):
            cause = cause if "status code" in cause else f"status {status[1]}"
            return f"the service stayed busy or down ({cause}). Run the same command again later."
        return (
            f"the service does not answer ({cause}). Check the network and the endpoint, and that "
            "credentials are set, then run the same command again."
        )
    return f"{first_line(error).rstrip('.')}. Check the URL and the credentials, then run it again."


def without_credentials(url: str) -> str:
    return _SIGNED.sub("", _USER.sub(r"\1\2", url)) if "://" in url else url


def refuse_credentials(url: str) -> str:
    """The URL or path itself, if it has none."""
    if (bare := without_credentials(url)) != url:
        raise InputError(
            f"The URL of {bare} holds a password or a token, which would be saved and printed. "
            "Leave it out, and set the service's environment variables, such as "
            "AWS_SECRET_ACCESS_KEY or AZURE_STORAGE_SAS_KEY."
        )
    return url
