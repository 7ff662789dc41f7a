"""Every name, parameter, flag and JSON key of each release is still there."""

import json
import re

import pytest
from fixtures import freeze_format_2 as second
from fixtures import freeze_format_3 as third
from fixtures import freeze_release as frozen
from fixtures.freeze_release import HOME
from support.services import run

import spectrail

FIRST, *LATER = SURFACES = [json.loads(e.SURFACE.read_text()) for e in (frozen, second, third)]
COMMANDS = {
    f"{name}-{number}": (name, usage)
    for number, surface in enumerate(SURFACES, 1)
    for name, usage in surface["commands"].items()
}


@pytest.fixture
def released(no_fsync):
    with frozen.unpacked("gap"), second.unpacked(*second.DESCRIBED), third.unpacked():
        yield


def assert_takes(function, pinned, where):
    found = frozen.parameters_of(function)
    by_name = {parameter["name"]: parameter for parameter in found}
    for place, old in enumerate(pinned):
        if old["kind"].startswith("VAR_"):  # its keywords are checked by calling
            continue
        new = by_name.pop(old["name"], None)
        assert new, f"{where} lost {old['name']}"
        assert new["kind"] in (old["kind"], "POSITIONAL_OR_KEYWORD"), (where, new)
        assert old["kind"] == "KEYWORD_ONLY" or found.index(new) == place, (where, new)
        assert "default" not in old or new.get("default") == old["default"], (where, new)
    for new in by_name.values():
        assert "default" in new or new["kind"].startswith("VAR_"), f"{where} now needs {new}"


def lost(pinned, found):
    return {(name, key) for name, keys in pinned.items() for key in set(keys) - set(found[name])}


def test_the_exported_names_remain():
    assert {name for surface in SURFACES for name in surface["all"]} <= set(spectrail.__all__)
    for error in (spectrail.InputError, spectrail.DamagedError):
        assert issubclass(error, spectrail.SpectrailError)
    assert issubclass(spectrail.BadFileError, spectrail.InputError)


def test_members_and_their_parameters_remain(released):
    owners = frozen.owners() | second.owners() | third.owners()
    for owner_name, members in (each for s in SURFACES for each in s["members"].items()):
        for name, parameters in members.items():
            member = getattr(owners[owner_name], name)
            if parameters is not None:
                assert_takes(member, parameters, f"{owner_name}.{name}")


@pytest.mark.parametrize("name", FIRST["keywords"])
def test_the_keywords_for_logs_remain(released, tmp_path, name):
    function, given = getattr(spectrail, name), (HOME / "best/model.zip", HOME / "scored/grouped")
    out = {"out": tmp_path / "scores", "overwrite": True} if name == "score" else {}
    assert function(*given, **out, **FIRST["keywords"][name]) == function(*given, **out)
    with pytest.raises((spectrail.InputError, TypeError), match="no_such_keyword"):
        function(*given, **out, no_such_keyword=None)


def test_the_keywords_for_flags_and_the_servers_questions_remain():
    for surface in LATER:
        assert not lost(surface["flags"], second.keywords())
        assert not lost(surface["routes"], second.routes())


@pytest.fixture(scope="module")
def helps():
    """Flags are parsed before --help is obeyed, so this tries the hidden ones too."""
    commands = [
        [name, *(f"{f}=1" if kind == "value" else f for f, kind in each["flags"].items()), "--help"]
        for name, each in COMMANDS.values()
    ]
    return dict(zip(COMMANDS, frozen.outputs_of(commands), strict=True))


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_takes_its_flags_and_arguments(helps, name):
    _, pinned = COMMANDS[name]
    usage = re.search(r"\[OPTIONS\](.*)", re.sub(r"\x1b\[[\d;]*m", "", helps[name]))[1].split()
    assert len(usage) >= len(pinned["arguments"])
    for word, argument in zip(usage, pinned["arguments"], strict=False):
        assert argument["name"] in word.lower()
        assert argument["required"] or word.startswith("[")
        assert not argument["many"] or word.endswith("...")
    assert all(word.startswith("[") for word in usage[len(pinned["arguments"]) :])


def test_help_does_not_excuse_an_unknown_flag():
    assert run("status", "--no-such-flag", "--help").returncode == 2


@pytest.mark.parametrize(
    "ask",
    [frozen.function_keys, frozen.command_keys, second.new_keys, third.outcome_and_field_keys],
)
def test_results_keep_their_keys(released, tmp_path, ask):
    found, pinned = ask(tmp_path), [s[ask.__name__] for s in SURFACES if ask.__name__ in s]
    assert pinned and not {key for each in pinned for key in lost(each, found)}
