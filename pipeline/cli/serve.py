"""`serve`: a model behind HTTP."""

from importlib.util import find_spec
from typing import Annotated

import typer

from spectrail.cli.options import Model, Version
from spectrail.errors import InputError


def serve(
    model: Model,
    host: Annotated[
        str, typer.Option(help="The address to listen on. There is no authentication.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    version: Version = None,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="A further name by which the server may be called, such as its proxy's. "
            "Repeatable.",
        ),
    ] = None,
) -> None:
    """Answer questions over HTTP, and take up each version that the store promotes."""
    if not all(map(find_spec, ("fastapi", "uvicorn", "prometheus_client"))):
        raise InputError("Serving needs the extra `server`: pip install 'spectrail[server]'.")
    if wrong := [name for name in allow_host or () if not name or "/" in name]:
        raise InputError(f"--allow-host takes a name such as models.example.org, not {wrong[0]!r}.")
    from spectrail.server.run import serve

    serve(model, host, port, version, allow_host or ())
