"""One declaration gives the flag, the keyword and the saved setting."""

import inspect
import re
import subprocess
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import typer
from typer.testing import CliRunner

import spectrail
from spectrail.cli.app import create_app
from spectrail.data.values.layout import Layout, ReadSettings
from spectrail.flags import declared_in, option
from spectrail.options import settings as saved
from spectrail.options.settings import Settings
from spectrail.options.table import options_of
from spectrail.scores.flags import LogFlags, read_settings
from spectrail.storage.upgrade.hashes import choice_of, inputs_of, scope_of, shape_of


@pytest.mark.parametrize("command", ["build", "solve", "score", "verify"])
def test_every_option_with_help_is_a_flag(command):
    flags = {p.name for p in typer.main.get_command(create_app()).commands[command].params}
    assert {each.name for each in options_of(command)} - flags <= {"client"}


@pytest.mark.parametrize("command", ["build", "solve", "score", "verify"])
def test_every_option_is_a_keyword(command):
    keywords = inspect.signature(getattr(spectrail, command)).parameters
    assert all(keywords[each.name].default == each.unset for each in options_of(command))


FUNCTIONS = [name for name in spectrail.__all__ if inspect.isfunction(getattr(spectrail, name))]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_wrong_keyword_is_an_input_error(name):
    with pytest.raises(spectrail.InputError, match="no keyword 'colour'"):
        getattr(spectrail, name)("logs", colour="red")


@pytest.mark.parametrize(
    "name", ["SequenceModel", "TreeModel", "Tracker", "Policy", "PolicyTracker"]
)
def test_so_is_a_wrong_keyword_of_a_method(name):
    methods = inspect.getmembers(getattr(spectrail, name), inspect.isfunction)
    for method in (each for called, each in methods if called[0] != "_" and called != "score"):
        with pytest.raises(spectrail.InputError, match="no keyword 'colour'"):
            method(None, colour="red")


def test_a_keyword_of_another_command_is_wrong_and_a_misspelt_one_is_named(tmp_path):
    with pytest.raises(spectrail.InputError, match="scratch"):
        spectrail.build("logs", tmp_path, scratch="red")
    with pytest.raises(spectrail.InputError, match="Did you mean 'episode'"):
        spectrail.build("logs", tmp_path, epsiode="id")


@pytest.mark.parametrize("flag", options_of("score"), ids=lambda each: each.name)
def test_score_accepts_no_flag_that_it_then_ignores(flag):
    applied_by_the_family = {"action_timing", "ends", "ids_per_file"}
    if flag.effect == "run" or flag.name in {*applied_by_the_family, "permissions"}:
        return
    own = Layout(ReadSettings())
    contents = SimpleNamespace(layout=own, info={"settings": {}})
    model = SimpleNamespace(family="sequence", contents=contents)
    value = flag.choices[-1] if flag.choices else {int: 3, bool: True}.get(flag.kind, "x")
    value = "ties" if flag.name == "accept" else value
    flags = LogFlags.of({"where": None, flag.name: value})
    if flag.fixed:
        with pytest.raises(spectrail.InputError, match="was fixed"):
            read_settings(model, flags)
    else:
        assert getattr(read_settings(model, flags), flag.name) in (value, (value,))


def test_the_hashes_are_those_of_the_second_release():
    flags = {"then_by": "b", "idle": "1h", "time": "t", "quote": "'", "unique": "u", "bins": 4}
    settings = Settings().updated(flags | {"logs": ("/logs",), "max_flagged": 0.1})
    layout = Layout(settings.read, "id", "t", ("e",), idle=3.6e12, time="t", then_by=("b",))
    assert shape_of(settings, layout) == "9f0a6db7f7f0"
    assert inputs_of(settings, layout, []).startswith("5e4809b0615be6ca")
    assert scope_of(["basis"], layout, False, False) == "3948760dd4"
    assert choice_of(settings, layout, None, True) == "e4093adb95eb"


def test_the_help_of_build_leads_with_six_flags():
    shown = CliRunner().invoke(create_app(), ["build", "--help"]).output
    six = "--store --episode --order --observation --time --target"
    assert re.findall(r"^\W+?(--[a-z-]+)  ", shown, re.M)[:6] == six.split()


def test_help_imports_nothing_heavy():
    code = "from spectrail.cli.app import create_app; import sys; create_app(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pyarrow", "dask", "numba", "zarr"} & set(loaded)


def test_a_new_option_is_hashed_only_while_it_is_set(monkeypatch):
    @dataclass(frozen=True)
    class Added:
        novel: str | None = option("read", "Columns", "Help.", in_shape=True)

    @dataclass(frozen=True)
    class Later(Added, Settings):
        pass

    def stored(settings):
        layout = Layout(ReadSettings())
        return shape_of(settings, layout), inputs_of(settings, layout, [])

    before = stored(Settings())
    monkeypatch.setitem(saved.SAVED, "novel", next(declared_in(Added)))
    given = Later().updated({"novel": "id"})
    assert all(old != new for old, new in zip(before, stored(given), strict=True))
    assert Later.from_json(given.to_json()) == given
    assert stored(Later()) == stored(given.updated({"novel": "none"})) == before
