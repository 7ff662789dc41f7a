"""The one way that hot loops are compiled. Any folder may import it."""

import hashlib
import inspect
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import CompileResultCacheImpl, FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

Arrays = tuple[np.ndarray, ...]  # several that a kernel takes as one argument
Index = Any  # an integer of any width
REORDER = {"reassoc", "contract", "nsz"}  # lets sums vectorise, and keeps NaN and infinity intact

_CONSTANTS = (int, float, str, bytes, type, np.generic, np.dtype)
_kernels: list[Any] = []  # of the modules that have been imported


def kernel(**options: Any) -> Callable[[Function], Function]:
    """Compile with numba, without the GIL, and cache the result wherever that is possible."""

    def compile_lazily(function: Function) -> Function:
        compiled = numba.njit(**{"nogil": True, "error_model": "numpy", **options})(function)
        compiled._cache = _cache_for(function, compiled)
        _kernels.append(compiled)
        return cast(Function, compiled)

    return compile_lazily


def cache_beside_the_code() -> None:
    """From now on, whatever NUMBA_CACHE_DIR says. Every later process looks there too."""
    numba.config.CACHE_DIR = ""
    for compiled in _kernels:
        compiled._cache = _cache_for(compiled.py_func, compiled)


def compiled_and_missed() -> tuple[list[str], list[str]]:
    """The kernels that this process has called, by themselves or within another, and the rest."""
    reached: set[Any] = set()
    for compiled in _kernels:
        if compiled.signatures:
            list(_facts(compiled, reached))
    functions = [compiled.py_func for compiled in _kernels]
    names = {function: f"{function.__module__}.{function.__name__}" for function in functions}
    return (
        [name for function, name in names.items() if function in reached],
        [name for function, name in names.items() if function not in reached],
    )


def _cache_for(function: Callable[..., Any], compiled: Any) -> "_KernelCache":
    with suppress(RuntimeError):  # if neither the install nor the home folder is writable
        return _KernelCache(function, compiled)
    if _cache_in_temporary_folder():
        with suppress(RuntimeError):
            return _KernelCache(function, compiled)
    return _ReadOnlyCache(function, compiled)


class _KernelCache(FunctionCache):
    """numba's own cache looks only at the kernel's file, and trusts whatever it finds.

    It also passes over a folder that it cannot write to, such as the install in a container.
    """

    def __init__(self, function: Callable[..., Any], compiled: Any) -> None:
        super().__init__(function)
        self._compiled, installed = compiled, _InstalledLocator(function)
        # Taken now, for an upgrade may come before the first call. An image changes a file's time.
        stamp, name = installed.get_source_stamp(), self._impl.filename_base
        folders = dict.fromkeys([self._cache_path, installed.get_cache_path()])
        self._cache_file: Any = _FirstOf(
            [_CheckedFiles(IndexDataCacheFile(folder, name, stamp)) for folder in folders]
        )

    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba would first import all that it can compile, and SciPy, which takes half a second.

        Only a kernel that hashed text would need any of that in order to be loaded.
        """
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def _index_key(self, signature: Any, codegen: Any) -> tuple:
        return *super()._index_key(signature, codegen), self._code

    @cached_property
    def _code(self) -> str:
        """Taken at the first call, by when every callee is defined. It holds no path or time."""
        return hashlib.sha256("\n".join(_facts(self._compiled, set())).encode()).hexdigest()


class _InstalledLocator:
    """Where numba caches a function if it can write there: in `__pycache__`, beside its file."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._py_file, self._line = function.__code__.co_filename, function.__code__.co_firstlineno

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> "_InstalledLocator":
        return cls(function)

    def get_cache_path(self) -> str:
        return os.path.join(os.path.dirname(self._py_file), "__pycache__")

    def ensure_cache_path(self) -> None:
        pass

    def get_source_stamp(self) -> str:
        return _digest(self._py_file)

    def get_disambiguator(self) -> str:
        return str(self._line)


class _ReadOnlyCache(_KernelCache):
    """For a process that can write nowhere."""

    class _impl_class(CompileResultCacheImpl):
        _locator_classes = (_InstalledLocator,)


class _FirstOf:
    """Several folders of kernels. All are read, and the first is written."""

    def __init__(self, folders: list["_CheckedFiles"]) -> None:
        self._folders, self.save, self.flush = folders, folders[0].save, folders[0].flush

    def load(self, key: tuple) -> Any:
        return next(filter(None, (folder.load(key) for folder in self._folders)), None)


class _CheckedFiles:
    def __init__(self, files: Any) -> None:
        self._files = files
        self.flush = files.flush

    def load(self, key: tuple) -> Any:
        try:
            # The index is written first, so after a crash or a race it may point to other code.
            saved_key, compiled = self._files.load(key)
        except Exception:  # absent, or damaged, at which unpickling may raise anything
            return None
        return compiled if saved_key == key else None

    def save(self, key: tuple, compiled: Any) -> None:
        with suppress(OSError):  # on a full disk, go on without the cache
            try:
                self._files.save(key, (key, compiled))
            except Exception:
                self._files.flush()  # starts the index afresh
                self._files.save(key, (key, compiled))


def _facts(value: Any, seen: set[Any]) -> Iterator[str]:
    """What is compiled in with `value`: the files of the code that it reaches, and constants."""
    if isinstance(value, _CONSTANTS):
        yield repr(value)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {value.tobytes().hex()}"
    elif isinstance(value, tuple):
        for each in value:
            yield from _facts(each, seen)
    elif isinstance(function := inspect.unwrap(value), FunctionType) and function not in seen:
        seen.add(function)
        if function is value and not _is_ours(function.__module__):
            return  # a library's
        yield _digest(function.__code__.co_filename)
        yield repr(sorted((k, _spelt(v)) for k, v in getattr(value, "targetoptions", {}).items()))
        names = sorted(set(_names(function.__code__)))
        used = [function.__globals__[name] for name in names if name in function.__globals__]
        for module in [m for m in used if isinstance(m, ModuleType) and _is_ours(m.__name__)]:
            used += [vars(module)[name] for name in names if name in vars(module)]
        cells = (cell.cell_contents for cell in function.__closure__ or ())
        yield from _facts((*used, *cells, *(function.__defaults__ or ())), seen)


def _spelt(option: Any) -> str:
    """A set's own spelling differs from process to process."""
    return repr(sorted(option) if isinstance(option, set) else option)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == "spectrail"


@cache
def _digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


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
