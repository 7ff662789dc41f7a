"""Each folder imports only what docs/architecture.md allows it."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EVERYWHERE = {"errors", "jit"}
MAY_IMPORT = {
    "storage": set(),
    "solver": set(),
    "data": {"storage"},
    "workers": {"data", "solver", "storage"},
}
NO_INPUT_OR_OUTPUT = {"dask", "distributed", "obstore", "pyarrow", "zarr", "numcodecs", "pathlib"}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_a_folder_imports_only_those_below_it(folder):
    allowed = {folder, *MAY_IMPORT[folder], *EVERYWHERE}
    banned = NO_INPUT_OR_OUTPUT if folder == "solver" else {"dask", "distributed"}
    found = [(path, name) for path in (ROOT / folder).rglob("*.py") for name in imports_of(path)]
    assert found
    assert not [
        f"{path.relative_to(ROOT)} imports {'.'.join(name)}"
        for path, name in found
        if name[0] in banned or (name[0] == "spectrail" and allowed.isdisjoint(name[1:2]))
    ]


def test_what_every_folder_may_import_stands_alone():
    assert not list(imports_of(ROOT / "pipeline" / "errors.py"))
    assert all(name[0] != "spectrail" for name in imports_of(ROOT / "pipeline" / "jit.py"))
