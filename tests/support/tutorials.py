"""Following a page of the manual as a reader would, in the current folder.

- Every `sh` and `python` block is run. The Python blocks of a page share their names.
- A block whose first line is a comment such as `# nightly.sh` is saved under that name instead.
- A `csv` block is saved under the name that the page last gave, and a linked script is copied here.
- A command must exit with 0, or as its comment says: `spectrail build ...  # exits with 3`.
- `spectrail serve ... &` runs until the page ends, on a free port in place of 8000.
"""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from support.services import command, free_port, running, wait_for
from typer.testing import CliRunner

from spectrail.cli.app import create_app

DOCS = Path(__file__).resolve().parents[2] / "docs"


def blocks(text):
    """The language and the code of each fenced block."""
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.S | re.M)


def follow(page, until="\0", places=None, names=None):
    """Returns what each command printed, and leaves the Python blocks' variables in `names`.

    `places` maps the page's addresses to the test's own.
    """
    text = (DOCS / page).read_text("utf-8").partition(until)[0]
    for script in re.findall(r"\]\(([\w./-]+\.py)\)", text):
        shutil.copy((DOCS / page).parent / script, ".")
    port = free_port()
    for written, real in {"localhost:8000": f"localhost:{port}", **(places or {})}.items():
        text = text.replace(written, real)
    outputs, names = [], {} if names is None else names
    with ExitStack() as servers:
        for language, block in blocks(text):
            if file := re.match(r"# ([\w-]+\.(py|sh))\n", block):
                Path(file[1]).write_text(block)
            elif language == "csv":
                names_before = re.findall(r"`([\w-]+\.csv)`", text.partition(block)[0])
                Path(names_before[-1]).write_text(block)
            elif language == "python":
                exec(block, names)
            elif language == "sh":
                for line in block.replace("\\\n", "").splitlines():
                    words = shlex.split(os.path.expandvars(line), comments=True)
                    if words[-1:] == ["&"]:
                        _serve(words[1:-1], port, servers)
                    elif words:
                        outputs.append(_run(line, words))
    return outputs


def _run(line, words):
    """A plain `spectrail` command runs in this process, which has the kernels loaded already."""
    is_refused = "# exits with 2" in line  # only the real command turns an error into its code
    if words[0] == "spectrail" and not {"|", ">", "&&", "||"} & set(words) and not is_refused:
        done = CliRunner().invoke(create_app(), words[1:], catch_exceptions=False)
        code = done.exit_code
    else:
        path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        done = subprocess.run(
            line, shell=True, capture_output=True, text=True, env=os.environ | path
        )
        code = done.returncode
    expected = re.search(r"# exits with (\d+)", line)
    assert code == (int(expected[1]) if expected else 0), (line, done.stdout, done.stderr)
    return done.stdout


def _serve(words, port, servers):
    server = servers.enter_context(running(command(*words, "--port", port)))

    def is_listening():
        assert server.poll() is None, words
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_for(is_listening)
