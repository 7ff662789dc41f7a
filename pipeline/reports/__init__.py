"""One self-contained HTML page about a store's model."""

import os
import re
from typing import Any

from spectrail.errors import InputError
from spectrail.flags import command
from spectrail.storage.objects import absolute, split_location, write_file
from spectrail.storage.permissions import mode_of_source

# How every release's page has begun.
_OUR_HEAD = re.compile(
    rb'<!doctype html>\s<html lang="en"><head>.*Content-Security-Policy.*<title>Spectrail: '
)
_HEAD_BYTES = 1_024  # which holds that


@command()
def report(
    store: str | os.PathLike[str], out: str | os.PathLike[str], *, version: int | None = None
) -> dict[str, Any]:
    """Write the page for the served model, or for `version`, to the file or URL `out`."""
    from spectrail.reports.page import render

    if not isinstance(store, str | os.PathLike):
        raise InputError(
            f"A report needs the path or URL of the store, not a {type(store).__name__}: only the "
            "store holds the held-out data and the earlier versions."
        )
    url = absolute(out)
    if os.path.isdir(url) or not url.lower().endswith((".html", ".htm")):
        raise InputError(
            f"--out must name an HTML file, such as report.html, not {os.fspath(out)}."
        )
    if os.path.isfile(absolute(store)):
        raise InputError(
            f"{os.fspath(store)} is a file. A report needs the store, which holds the held-out "
            "data and the earlier versions."
        )
    objects, name = split_location(url)
    if (head := objects.get(name, 0, _HEAD_BYTES)) and not _OUR_HEAD.match(head):
        raise InputError(
            f"{os.fspath(out)} exists, and is not a Spectrail report. Remove it, or change --out."
        )
    page, number = render(absolute(store), version)
    content = page.encode(errors="replace")
    write_file(url, content, mode_of_source(absolute(store)))
    return {"out": os.fspath(out), "version": number, "bytes": len(content)}
