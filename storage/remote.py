"""Object-store URLs, opened through obstore with its usual environment variables."""

from functools import lru_cache
from typing import Any
from urllib.parse import unquote, urlsplit

from spectrail.errors import InputError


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

    try:
        return from_url(root)
    except Exception as error:
        raise InputError(
            f"{root} cannot be opened: {first_line(error)}. Use a folder, or an s3://, gs:// or "
            "az:// URL with that service's environment variables set."
        ) from error


def first_line(error: BaseException) -> str:
    """obstore follows its message with a long debugging dump."""
    return str(error).strip().partition("\n")[0]
