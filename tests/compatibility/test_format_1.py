"""What the first release stored still opens, answers the same, and goes on."""

import json
import shutil

import pytest
from fixtures import freeze_release as frozen
from fixtures.freeze import FLAGS, answers, write_night
from fixtures.freeze_release import HOME
from support.matching import assert_matches, without
from support.stores import day_folder, fresh_digest

import spectrail


@pytest.fixture
def name():
    """The store to unpack, where a test names none."""


@pytest.fixture
def released(name, no_fsync):
    with frozen.unpacked(name) as expected:
        yield expected


@pytest.mark.parametrize("name", frozen.TRACKED)
def test_a_saved_tracker_is_restored(released, tmp_path, name):
    pinned, sources = released["trackers"][name], [HOME / name / "model.zip"]
    if name in frozen.STORES:
        spectrail.export(HOME / name / "store", tmp_path / "again.zip")
        sources += [HOME / name / "store", tmp_path / "again.zip"]
    for model in map(spectrail.load, sources):
        for tracker in (model.restore(pinned["saved"]), model.track(pinned["history"])):
            answers = frozen.tracker_answers(tracker, pinned["event"], pinned["action"])
            assert_matches(answers, without(pinned["answers"], "reach", "expected_steps"))
            # Those two are estimates, which the release made in another way.
            assert_matches(answers, pinned["answers"], rel=0.1)


def test_a_saved_tracker_is_refused_by_another_model(released):
    with pytest.raises(spectrail.InputError):
        spectrail.load(HOME / "gap/model.zip").restore(released["trackers"]["best"]["saved"])


@pytest.mark.parametrize("name", frozen.STORES)
def test_a_solved_store_stays_solved(released, name):
    store = HOME / name / "store"
    assert spectrail.verify(store)["ok"]
    assert not spectrail.build(store=store, dry_run=True).plan["solve"]
    for _ in range(2):  # the first may upgrade the store
        result = spectrail.build(store=store)
        assert (result.solved, result.events_read, result.rebased) == (False, 0, None)
    state = spectrail.status(store)
    assert_matches(state, released["stores"][name]["totals"])
    assert [version["version"] for version in state["versions"]] == [1]


@pytest.mark.parametrize("name", frozen.STORES)
def test_the_next_night_is_added_and_judged(released, tmp_path, name):
    pinned, store = released["stores"][name], HOME / name / "store"
    spectrail.clean(store, purge=True)
    frozen.add_night(name)
    result = spectrail.build(store=store)
    assert_matches(result.to_json(), pinned["later"])
    assert result.events_read == pinned["later"]["events"] - pinned["totals"]["events"]
    assert (result.solved, result.latest_version) == (True, 2)
    assert result.drift is not None
    assert result.drift["events"] == pinned["drift"]["events"]
    assert spectrail.verify(store)["ok"]
    if name != "kept":
        flags = {k: v for k, v in frozen.STORES[name].items() if k.startswith(("action", "gap"))}
        assert result.digest == fresh_digest(HOME / name / "logs", store, tmp_path, **flags)


@pytest.mark.parametrize("name", ["gap"])
def test_what_a_rebase_would_gain_is_said_once(released, caplog, name):
    store = HOME / name / "store"
    caplog.set_level("INFO", "spectrail")
    frozen.add_night(name)
    assert not spectrail.build(store=store, no_solve=True).rebased
    max((HOME / name / "logs").glob("*/*.parquet")).unlink()
    assert not spectrail.build(store=store, no_solve=True, allow_shrink=True).rebased
    assert caplog.text.count("A new one would take its symbols from the whole log") == 1


@pytest.mark.parametrize("name", [name for name in frozen.STORES if name != "kept"])
def test_the_shrink_guard_still_refuses(released, name):
    logs, store = HOME / name / "logs", HOME / name / "store"
    parts = sorted(logs.glob("*/part.parquet"))
    small = {"actions": "actions", "gap": "interleaved", "tree": "table"}.get(name, "grouped")
    parts[0].unlink()
    shutil.copy(HOME / "scored" / small / "part.parquet", parts[1])
    with pytest.raises(spectrail.InputError, match="--allow-shrink"):
        spectrail.build(store=store)
    assert_matches(spectrail.status(store), released["stores"][name]["totals"])


@pytest.mark.parametrize("name", ["kept"])
def test_events_whose_files_are_gone_are_not_rebased_away(released):
    store = HOME / "kept/store"
    assert not (HOME / "kept/logs" / day_folder(0)).exists()
    with pytest.raises(spectrail.InputError, match="--keep-missing"):
        spectrail.build(store=store, rebase="now")
    assert_matches(spectrail.status(store), released["stores"]["kept"]["totals"])


@pytest.mark.parametrize("name", frozen.INTERRUPTED)
def test_an_interrupted_build_resumes(released, tmp_path, name):
    logs, store = HOME / name / "logs", HOME / name / "store"
    result = spectrail.build(logs, store=store, **frozen.INTERRUPTED[name], **frozen.PIECEMEAL)
    assert result.events_resumed > 0
    assert_matches(result.to_json(), released["interrupted"][name])
    assert result.digest == fresh_digest(logs, store, tmp_path)
    assert spectrail.verify(store)["ok"]


@pytest.mark.parametrize("case", frozen.SCORED)
def test_a_released_model_scores_as_it_did(released, tmp_path, case):
    found, pinned = frozen.scores_of(case, tmp_path / "scores"), released["scores"][case]
    if case == "open-ends":  # the release ranked the end all the same, which was wrong
        for row, old in zip(found["rows"], pinned["rows"], strict=True):
            assert None not in row["next"]
            places = [place for place, symbol in enumerate(old["next"]) if symbol is not None]
            for key in ("next", "next_probability"):
                row[key], old[key] = row[key][: len(places)], [old[key][p] for p in places]
    assert_matches(found, pinned)


@pytest.mark.filterwarnings("ignore:Python 3.14 will:DeprecationWarning")
@pytest.mark.parametrize("name", FLAGS)
def test_a_store_that_was_moved_with_its_logs_opens_and_goes_on(tmp_path, no_fsync, name):
    shutil.unpack_archive(frozen.ARCHIVE.with_name("format-1.tar.xz"), tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())[name]
    logs, store, file = (tmp_path / name / part for part in ("logs", "store", "model.zip"))

    assert expected["totals"].items() <= spectrail.status(store).items()
    assert spectrail.verify(store)["ok"]
    for model in (store, file):
        assert answers(spectrail.load(model)) == pytest.approx(expected["answers"], rel=1e-6)
    spectrail.score(file, logs, out=tmp_path / "scores", false_alarm_rate=0.1)
    spectrail.report(store, out=tmp_path / "report.html")

    assert spectrail.build(logs, store=store, replace_logs=True).events_read == 0
    write_night(logs, name, 2)
    shutil.rmtree(logs / day_folder(0))
    result = spectrail.build(store=store)
    assert (result.served_version, result.files) == (2, 2)
    assert result.events_read < result.events
    assert result.digest == fresh_digest(logs, store, tmp_path, gap=FLAGS[name].get("gap"))


@pytest.mark.parametrize("name", ["gap"])
def test_reading_changes_no_byte_and_a_commit_writes_format_3(released, name):
    store = HOME / name / "store"

    def contents():
        return {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}

    before = contents()
    spectrail.status(store), spectrail.load(store), spectrail.build(store=store, dry_run=True)
    assert contents() == before
    frozen.add_night(name)
    spectrail.build(store=store, no_solve=True)
    assert json.loads(max((store / "manifests").iterdir()).read_bytes())["format"] == 3
