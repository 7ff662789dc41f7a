"""Credentials in URLs. A store saves its URLs for good and prints them, so none may have any."""

import re

from spectrail.errors import InputError

# In abfss://container@account and its kin, what stands before the @ is a name and no secret.
_USER = re.compile(r"^(https?://)[^/]*@|^([a-z][a-z0-9+]*://)[^/:@]*:(?![0-9]+/)[^@]*@", re.I)
_SIGNED = re.compile(
    r"\?(.*&)?(sig|[\w-]*(signature|token|password|secret|credential|key)[\w-]*)=.*", re.I
)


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
