"""The kinds of model that 0.2.0 could export still answer the same."""

import pytest
from fixtures import freeze_format_2_models as frozen
from fixtures.freeze_format_2_models import HOME
from support.matching import assert_matches

import spectrail

ROUNDING = 1e-3  # the networks work in single precision


@pytest.mark.parametrize("name", frozen.MODELS)
def test_an_export_and_its_saved_tracker_answer_as_they_did(tmp_path, name):
    with frozen.unpacked() as expected:
        pinned, model = expected[name], spectrail.load(HOME / name / "model.zip")
        assert_matches(frozen.model_answers(model, name), pinned["answers"], rel=ROUNDING)
        restored = frozen.tracker_answers(model, name, pinned["saved"])
        assert_matches(restored, pinned["answers"]["tracker"], rel=ROUNDING)
        assert_matches(frozen.scores_of(name, tmp_path / "scores"), pinned["scores"], rel=ROUNDING)
