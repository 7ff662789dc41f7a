"""One self-contained HTML page about a store's model."""

import os
from typing import Any

from spectrail.errors import InputError
from spectrail.flags import command
from spectrail.storage.objects import absolute, open_objects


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
    page, number = render(absolute(store), version)
    folder, _, name = url.replace(os.sep, "/").rpartition("/")
    content = page.encode(errors="replace")
    open_objects(folder or "/").put(name, content)
    return {"out": os.fspath(out), "version": number, "bytes": len(content)}
