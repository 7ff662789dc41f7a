"""What 0.3.0 stored still opens, answers the same, and goes on."""

import pytest
from fixtures import freeze_format_3 as frozen
from fixtures.freeze_format_3 import HOME
from support.matching import assert_matches
from support.stores import fresh_digest

import spectrail

ROUNDING = 1e-3  # the networks work in single precision

pytestmark = pytest.mark.parametrize("name", frozen.READING)


@pytest.fixture
def pinned(name, no_fsync):
    with frozen.unpacked(name) as expected:
        yield expected[name]


def test_a_store_its_export_and_a_saved_tracker_answer_as_they_did(pinned, tmp_path, name):
    store = HOME / name / "store"
    assert spectrail.verify(store)["ok"]
    assert_matches(spectrail.status(store), pinned["totals"])
    for source, saved in ((store, None), (HOME / name / "model.zip", pinned["saved"])):
        found = frozen.answers(spectrail.load(source), name, saved)
        assert_matches(found, pinned["answers"], rel=ROUNDING)
    assert_matches(frozen.scores_of(name, tmp_path / "scores"), pinned["scores"], rel=ROUNDING)


def test_a_store_stays_solved_and_goes_on_to_the_digest_of_a_fresh_build(pinned, tmp_path, name):
    logs, store = HOME / name / "logs", HOME / name / "store"
    same = spectrail.build(store=store)
    assert (same.solved, same.events_read, same.rebased) == (False, 0, None)
    result = frozen.go_on(name, store, no_solve=True)
    assert_matches(result.to_json(), pinned["later"])
    assert result.digest == fresh_digest(logs, store, tmp_path, **frozen.READING[name])
