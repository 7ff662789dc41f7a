"""The one way that hot loops are compiled. Any folder may import it."""

import os
import tempfile
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[Function], Function]:
    """Compile with numba, without the GIL, and cache the result wherever that is possible."""

    def compile_lazily(function: Function) -> Function:
        settings = {"nogil": True, "error_model": "numpy", **options}
        for _ in range(2):
            try:
                return cast(Function, numba.njit(cache=True, **settings)(function))
            except RuntimeError:  # neither the install nor the home folder is writable
                if not _cache_in_temporary_folder():
                    break
        return cast(Function, numba.njit(**settings)(function))

    return compile_lazily


def _cache_in_temporary_folder() -> bool:
    if not hasattr(os, "getuid"):
        return False
    try:
        folder = os.path.join(tempfile.gettempdir(), f"spectrail-kernels-{os.getuid()}")
        os.makedirs(folder, mode=0o700, exist_ok=True)
        status = os.lstat(folder)
    except OSError:
        return False
    # Cached kernels are code, so a folder that others can write to is not used.
    if status.st_uid != os.getuid() or status.st_mode & 0o022:
        return False
    numba.config.CACHE_DIR = folder
    return True
