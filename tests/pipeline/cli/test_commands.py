"""What the commands print, and the tutorial's commands as they stand in its page."""

import subprocess
import sys

import pytest
from support.clicks import list_table, visits, write_files
from support.commands import answer, printed

import spectrail


def test_predict_and_reach_answer_as_the_model_does(shop_store, model):
    result = answer("predict", shop_store, "search", "product", "--ahead", 2)
    chances = {each["symbol"]: each["probability"] for each in result["next"]}
    assert chances | {spectrail.OTHER: result["other"]} == model.predict(["search", "product"], 2)
    assert len(answer("predict", shop_store, "--history", '["home"]', "--top", 2)["next"]) == 2
    assert answer("reach", shop_store, "home", "--target", "cart", "--within", 4) == {
        "probability": model.reach(["home"], "cart", 4),
        "within": 4,
        "expected_steps": model.expected_steps(["home"]),
    }


def test_a_tree_is_asked_with_text_and_answers_in_its_own_types(tree_store, answers, tmp_path):
    asked = answer("predict", tree_store, "--given", "q0=1", "--given", "q1=1", "--target", "q2")
    assert asked["targets"]["q2"][0] == {"symbol": 1, "probability": pytest.approx(0.88, abs=0.03)}
    logs = write_files(answers, tmp_path / "logs")
    assert "3,000 rows" in printed("evaluate", tree_store, logs)
    assert "worst cell" in printed("score", tree_store, logs, "--out", tmp_path / "out")


@pytest.mark.parametrize(
    ("store", "words", "message"),
    [
        ("shop_store", ["--given", "a=1"], "for trees"),
        ("shop_store", ["--history", "home"], "JSON list"),
        ("shop_store", ["home", "--history", "[]"], "not both"),
        ("tree_store", ["home"], "tree model"),
        ("tree_store", ["--given", "q0"], "COL=VALUE"),
    ],
)
def test_a_question_of_the_wrong_kind_is_explained(request, store, words, message):
    with pytest.raises(spectrail.InputError, match=message):
        printed("predict", request.getfixturevalue(store), *words)


def test_symbols_stay_text_in_the_terminal(shop_store, tmp_path):
    logs = write_files(list_table([*visits(5, 0), ["[red]\x1b[2J"]]), tmp_path / "logs")
    assert "0: [red]\\x1b[2J" in printed("score", shop_store, logs, "--out", tmp_path / "out")


def test_predicting_imports_nothing_heavy(shop_store, tmp_path):
    spectrail.export(shop_store, tmp_path / "model")
    command = [sys.executable, "-Ximporttime", "-m", "spectrail", "predict", tmp_path / "model"]
    done = subprocess.run([*command, "home"], capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported and "product" in done.stdout
    assert not imported & {"dask", "pyarrow", "pandas", "matplotlib"}
