"""Opening a page in headless Chromium."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
)


def open_page(page: Path, screenshot: Path, size: tuple[int, int] = (1200, 1200)) -> str:
    """The page's DOM once it has loaded. Skips the test where there is no browser."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        pytest.skip("Chromium is not on the PATH")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # it will not start sandboxed as root
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [browser, *_FLAGS, *["--no-sandbox"] * is_root, f"--user-data-dir={profile}"]
        command += [f"--window-size={size[0]},{size[1]}", f"--screenshot={screenshot}"]
        command += ["--dump-dom", page.resolve().as_uri()]
        done = subprocess.run(command, capture_output=True, check=True, timeout=120)
    return done.stdout.decode()
