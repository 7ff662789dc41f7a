"""The kinds of model that 0.2.0 could export still answer the same."""

import pytest
from fixtures import freeze_format_2_models as frozen
from fixtures.freeze_format_2_models import HOME
from support.matching import assert_matches, without

import spectrail

ROUNDING = 1e-3  # the networks work in single precision


@pytest.mark.parametrize("name", frozen.MODELS)
def test_an_export_and_its_saved_tracker_answer_as_they_did(tmp_path, name):
    with frozen.unpacked() as expected:
        pinned, model = expected[name], spectrail.load(HOME / name / "model.zip")
        answers, scores = pinned["answers"], pinned["scores"]
        scores = without(scores, "time_left")  # which now counts an episode's silence
        found = frozen.model_answers(model, name)
        restored = frozen.tracker_answers(model, name, pinned["saved"])
        if name == "catalogue-timed":
            # Its gaps are averaged over a draw of the next items, and --top writes only lists.
            assert_matches(found, answers, rel=0.015)
            answers = without(answers, "durations")
            scores = without(scores, "log_prob", "anomaly", "worst_step", "worst_symbol")
        assert_matches(found, answers, rel=ROUNDING)
        assert_matches(restored, answers["tracker"], rel=ROUNDING)
        assert_matches(frozen.scores_of(name, tmp_path / "scores"), scores, rel=ROUNDING)
