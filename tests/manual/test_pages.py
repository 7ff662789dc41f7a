"""The manual is whole. `mkdocs build` checks the links between its pages."""

import inspect
import re

import pytest
from support.tutorials import DOCS, blocks
from typer.main import get_command

import spectrail
from spectrail.cli.app import create_app

ROOT = DOCS.parent
PAGES = list(DOCS.rglob("*.md"))


def test_a_test_follows_every_guide_that_has_code():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    for page in [*DOCS.glob("guides/*.md"), *DOCS.glob("concepts/*.md")]:
        if {"sh", "python"} & {language for language, _ in blocks(page.read_text())}:
            name = re.escape(page.relative_to(DOCS).as_posix())
            assert re.search(rf'follow(ed)?\("{name}"(\)|, places=|, names=)', tests), page


def test_the_guides_and_the_reference_speak_only_of_flags_that_exist():
    commands = get_command(create_app()).commands.values()
    flags = {n for c in commands for each in c.params for n in each.opts + each.secondary_opts}
    for page in (p for p in PAGES if p.parent.name in ("start", "guides", "concepts", "reference")):
        spoken = set(re.findall(r"`(--[a-z][a-z-]*)", page.read_text()))
        assert spoken - flags - {"--help"} == set(), page


@pytest.mark.parametrize("name", spectrail.__all__)
def test_the_reference_describes_every_public_name(name):
    assert f"::: spectrail.{name}\n" in (DOCS / "reference/python.md").read_text()
    assert inspect.getdoc(getattr(spectrail, name))


def test_the_readme_links_to_files_that_exist():
    for target in re.findall(r"\]\(([^)#]+)", (ROOT / "README.md").read_text()):
        assert (ROOT / target).exists(), target
