"""The recipes that hand a model to other stacks."""

import pytest
from support.tutorials import follow

import spectrail

pytestmark = pytest.mark.usefixtures("no_fsync")


def test_mlflow_gives_the_models_answers_and_scikit_learn_learns_from_states(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    pytest.importorskip("mlflow")
    names = {}
    follow("guides/integrations.md", names=names)
    assert names["chances"][0] == pytest.approx(spectrail.load("cases").reach(["submit"], "pay"))
    assert names["chances"][0] == pytest.approx(sum(names["paid"]) / len(names["paid"]), abs=0.03)
    assert names["chances"][1] > 0.9 and min(names["areas"]) > 0.7
