"""JSON documents that carry their format version and their own checksum."""

import hashlib
import json
from typing import Any

from spectrail.errors import DamagedError, InputError

FORMAT = 3  # that this version writes; `storage/upgrade` reads the earlier ones
_BLANK = b"0" * 64


def header() -> dict[str, Any]:
    """The first fields of whatever is to be sealed."""
    return {"format": FORMAT, "sha256": _BLANK.decode()}


def seal(document: dict[str, Any]) -> tuple[bytes, str]:
    """The document's bytes and checksum, which is taken with zeros standing in its own place."""
    text = json.dumps(document, separators=(",", ":"), allow_nan=False).encode()
    checksum = hashlib.sha256(text).hexdigest()
    return text.replace(_BLANK, checksum.encode(), 1), checksum


def unseal(content: bytes | None, place: str, within: str | None = None) -> dict[str, Any]:
    """The checked document, or its field `within` if that is where the header stands."""
    if content is None:
        raise DamagedError(place, "is missing")
    try:
        document = json.loads(content)
        fields = document[within] if within else document
        checksum, is_newer = fields["sha256"].encode(), fields["format"] > FORMAT
    except (ValueError, KeyError, TypeError, AttributeError):
        raise DamagedError(place, "cannot be parsed") from None
    # First, since one flipped bit can turn a format into a newer one.
    if hashlib.sha256(content.replace(checksum, _BLANK, 1)).hexdigest().encode() != checksum:
        raise DamagedError(place, "fails its checksum")
    if is_newer:
        raise InputError(
            f"{place} has format {fields['format']}, and this Spectrail reads formats up to "
            f"{FORMAT}. Upgrade Spectrail."
        )
    return fields
