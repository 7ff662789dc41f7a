"""What the benchmarks share: a scratch folder, measuring in a fresh process, and tables."""

import argparse
import multiprocessing
import os
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_mb: float  # resident
    result: Any  # what the function returned, or the command's standard output


@contextmanager
def scratch() -> Iterator[Path]:
    """A temporary folder, under TMPDIR if that is set."""
    with tempfile.TemporaryDirectory(prefix="spectrail-benchmark-") as folder:
        yield Path(folder)


def measure(work: Callable[..., Any] | Sequence[Any], *args: Any, **keywords: Any) -> Measured:
    """Run a module-level function, or a command line, in a process of its own."""
    if not callable(work):
        work, args = _command, ([str(word) for word in work],)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_timed, work, args, keywords).result()


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [headers, ["---"] * len(headers), *rows]
    print(
        "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines),
        end="\n\n",
        flush=True,
    )


def parser_with_logs(description: str, sections: Collection[str]) -> argparse.ArgumentParser:
    """The command line of a benchmark whose sections read the public data or the code log."""
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("--data", type=Path, help="the folder of public data sets")
    parser.add_argument("--code", type=Path, help="the folder that holds top8k/ and all/")
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to try the script")
    return parser


def run_sections(description: str, *sections: Callable[[float], None]) -> None:
    """The command line of a benchmark whose sections each take a scale for their sizes."""
    named = {section.__name__: section for section in sections}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", choices=named, default=list(named))
    parser.add_argument("--quick", action="store_true", help="a hundredth of the size")
    arguments = parser.parse_args()
    for name in arguments.only:
        named[name](0.01 if arguments.quick else 1)


def _timed(work: Callable[..., Any], args: tuple, keywords: dict[str, Any]) -> Measured:
    started = time.perf_counter()
    result = work(*args, **keywords)
    seconds = time.perf_counter() - started
    if work is _command:
        return Measured(
            seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3, result
        )
    return Measured(seconds, _own_peak_kb() / 1e3, result)


def _own_peak_kb() -> int:
    """On Linux getrusage counts the parent's peak as well, so ask /proc."""
    if os.path.exists("/proc/self/status"):
        status = Path("/proc/self/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def _command(words: list[str]) -> str:
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout
