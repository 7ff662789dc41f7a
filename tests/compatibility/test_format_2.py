"""What 0.2.0 stored still opens, answers the same, and goes on."""

import ast
import json
import re
import tarfile
from pathlib import Path

import pytest
from fixtures import freeze_format_2 as frozen
from fixtures.freeze_format_2 import HOME
from support.matching import assert_matches
from support.stores import fresh_digest

import spectrail
from spectrail.solver.core import statistic

ROUNDING = 1e-3  # the networks work in single precision

each_store = pytest.mark.parametrize("name", frozen.READING)


@pytest.fixture
def pinned(name, no_fsync):
    with frozen.unpacked(name) as expected:
        yield expected[name]


@each_store
def test_a_store_its_export_and_a_saved_tracker_answer_as_they_did(pinned, tmp_path, name):
    store = HOME / name / "store"
    assert spectrail.verify(store)["ok"]
    assert_matches(spectrail.status(store), pinned["totals"])
    for model in map(spectrail.load, (store, HOME / name / "model.zip")):
        assert_matches(frozen.model_answers(model, name), pinned["answers"], rel=ROUNDING)
        if name in frozen.ASKED:
            restored = frozen.tracker_answers(model, name, pinned["saved"])
            assert_matches(restored, pinned["answers"]["tracker"], rel=ROUNDING)
    assert_matches(frozen.scores_of(name, tmp_path / "scores"), pinned["scores"], rel=ROUNDING)


@each_store
def test_a_store_stays_solved_and_goes_on_to_the_digest_of_a_fresh_build(pinned, tmp_path, name):
    logs, store = HOME / name / "logs", HOME / name / "store"
    same = spectrail.build(store=store)
    assert (same.solved, same.events_read, same.rebased) == (False, 0, None)
    result = frozen.go_on(name, store)
    assert_matches(result.to_json(), pinned["later"])
    assert (result.solved, result.latest_version) == (True, pinned["version"] + 1)
    assert result.drift is not None
    assert result.digest == fresh_digest(logs, store, tmp_path, **frozen.READING[name])
    assert spectrail.verify(store)["ok"]


@pytest.fixture(scope="module")
def receipts():
    with tarfile.open(frozen.ARCHIVE) as archive:
        return [
            json.load(archive.extractfile(member))["attributes"]
            for member in archive
            if re.fullmatch(r"\w+/store/groups/\d+/[\w-]+/zarr\.json", member.name)
        ]


@pytest.fixture(scope="module")
def solver_code():
    files = Path(statistic.__file__).parents[1].rglob("*.py")
    return [path.read_text("utf-8") for path in files]


def test_every_statistic_is_in_the_fixture(receipts, solver_code):
    """A statistic is a class with a `name` and `columns`. A new one needs a fixture of its own."""
    names = set()
    for node in (node for text in solver_code for node in ast.parse(text).body):
        if isinstance(node, ast.ClassDef):
            body = ast.unparse(node)
            if re.search(r"^    (def )?columns\b", body, re.M):
                names.update(re.findall(r"^    name(?:: .*)? = '(\w+)'$", body, re.M))
    assert names == {name for each in receipts for name in each["meta"].get("statistics", ())}


def test_the_arrays_that_only_some_logs_bring_are_in_the_fixture(receipts):
    names = {name for each in receipts for name in each["arrays"]}
    stored = re.sub(r"spill\d+", "spill0", " ".join(names))
    wanted = (
        "alignment attribute_counts coder_0_ends control_plan_vectors cuts_zigzag excluded_key "
        "gap_after_zigzag gate_layer0 item_states new_ ngrams_shard0001 openings pairs_shard0001 "
        "ranker_layer0 rewards_zigzag sample_numbers spill0_check spill0_event_attribute0 "
        "spill0_event_draw spill0_event_reward spill0_event_then0 spill0_event_time "
        "spill0_event_unique tilt_net0"
    )
    assert not [name for name in wanted.split() if f" {name}" not in f" {stored}"]
