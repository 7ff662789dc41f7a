"""What the commands print, and the tutorial's commands as they stand in its page."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.clicks import list_table, read_scores, visits, write_files
from support.commands import answer, printed
from support.tutorials import follow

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


def test_the_tutorial_runs_and_says_what_is_so(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DAY", "2026-03-08")
    outputs = follow("start/tutorial.md")
    assert any(re.search(r"worst step\n.*mallory.*\d: checkout", text) for text in outputs)
    flagged = [row["flagged"] for row in read_scores("scores/2026-03-08")]
    assert len(flagged) == 2001 and 1 <= sum(flagged) <= 30
    attack = [row for row in read_scores("explained", "step") if row["episode"] == "mallory"]
    assert attack[3]["expected"] == "receipt" and attack[3]["surprise"] > 5
    assert max(row["reach"] for row in read_scores("chances")) > 0.5
    model = spectrail.load("shop.model")
    to_cart = [model.predict([first, "product"])["cart"] for first in ("search", "home")]
    assert to_cart[0] > 3 * to_cart[1]
    assert spectrail.status("shop")["served_version"] == 2
    assert Path("shop.html").stat().st_size > 0


def test_the_catalogue_tutorial_ends_in_lists_that_hold_new_items(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert any("Recall@20" in text for text in follow("guides/catalogues.md"))
    before, after = (set(spectrail.load("shop", version).symbols) for version in (1, 2))
    lists = [row["next"] for row in read_scores("lists")]
    assert {len(each) for each in lists} == {20}
    assert {item for each in lists for item in each} & (after - before)


@pytest.mark.parametrize(
    "page, until, said",
    [
        ("guides/tables.md", "## Columns", "Scored 100,000 rows"),
        ("reference/paper.md", "## What it", "5 steps on"),
    ],
)
def test_the_first_commands_of_a_page_run(tmp_path, monkeypatch, page, until, said):
    monkeypatch.chdir(tmp_path)
    assert said in follow(page, until)[-1]
