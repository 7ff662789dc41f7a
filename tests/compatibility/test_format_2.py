"""What 0.2.0 stored still opens, answers the same, and goes on."""

import pytest
from fixtures import freeze_format_2 as frozen
from fixtures.freeze_format_2 import HOME
from support.matching import assert_matches, without
from support.stores import fresh_digest

import spectrail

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
    scores = without(pinned["scores"], "time_left")  # which now counts an episode's silence
    assert_matches(frozen.scores_of(name, tmp_path / "scores"), scores, rel=ROUNDING)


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
