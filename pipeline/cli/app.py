"""Running a command: its messages, its errors, its exit code, and being told to stop."""

import logging
import os
import signal
import sys
import threading
from types import FrameType
from typing import Annotated, NoReturn

import typer

from spectrail.cli import apply, build, paths, plan, predict, serve, simulate
from spectrail.cli.compile import compile
from spectrail.cli.output import say, say_json, tell
from spectrail.cli.store import clean, export, promote, solve, status, verify
from spectrail.errors import SpectrailError
from spectrail.runner import progress

_GRACE_SECONDS = 3  # to tidy up after a signal
_PANELS = {
    "Learn": (build.build, simulate.simulate, simulate.demo),
    "Use": (
        predict.predict,
        predict.reach,
        paths.paths,
        predict.forecast,
        plan.plan,
        apply.evaluate,
        apply.score,
        apply.report,
        serve.serve,
    ),
    "Look after a store": (solve, status, promote, export, verify, clean),
    "Install": (compile,),
}


class _Stopped(BaseException):
    """Not a KeyboardInterrupt, which typer would turn into a silent exit."""


def create_app() -> typer.Typer:
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_root)
    for panel, commands in _PANELS.items():
        for command in commands:
            app.command(rich_help_panel=panel)(command)
    return app


def run() -> None:
    _show_messages()
    progress.wanted.set(True)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        create_app()(prog_name="spectrail")
    except _Stopped as stopped:
        _exit_now(stopped.args[0])
    except SystemExit as stop:  # typer has shown a usage error, if that was the cause
        if "--json" in sys.argv and hasattr(cause := stop.__context__, "format_message"):
            say_json({"error": cause.format_message(), "exit_code": stop.code})  # type: ignore[union-attr]
        raise
    except SpectrailError as error:
        _fail(str(error), error.exit_code)
    except MemoryError:
        _fail("The memory ran out. Finished work is kept: run again with fewer --threads.", 1)


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"spectrail {version('spectrail')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, help="Show the version.")
    ] = False,
) -> None:
    """Learn predictive models from event logs of any size. To see it work: spectrail demo"""


class _Messages(logging.Handler):
    """Says each thing once, though a build may go through several attempts."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._said:
            self._said.add(message)
            tell(f"Warning: {message}" if record.levelno >= logging.WARNING else message)


def _show_messages() -> None:
    log = logging.getLogger("spectrail")
    log.setLevel(logging.INFO)
    log.addHandler(_Messages())
    log.propagate = False


def _fail(message: str, code: int) -> NoReturn:
    tell(f"Error: {message}")
    if "--json" in sys.argv:
        say_json({"error": message, "exit_code": code})
    sys.exit(code)


def _stop(number: int, frame: FrameType | None) -> NoReturn:
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_DFL)
    timer = threading.Timer(_GRACE_SECONDS, _exit_now, [number])
    timer.daemon = True
    timer.start()
    raise _Stopped(number)


def _exit_now(number: int) -> NoReturn:
    """Without waiting for the tasks. A store is as safe from this as from a power cut."""
    kept = "Finished work is kept: run the same command again to go on."
    tell(
        f"Stopped. {kept if 'build' in sys.argv[1:2] else 'Run the same command again to redo it.'}"
    )
    sys.stderr.flush()
    os._exit(128 + number)
