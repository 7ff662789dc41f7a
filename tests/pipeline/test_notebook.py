"""A model with no store to name, tables back, pictures inline, and states that keep meaning."""

import shutil

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support.clicks import list_table, long_table, read_scores, visits

import spectrail

EPISODES = visits(40, seed=7)


def test_lists_are_fitted_scored_saved_and_shown(tmp_path):
    model = spectrail.fit([["<script>", "b", 3], ["<script>", "c"]] * 200, effort="quick", dim=4)
    assert model.predict(["<script>", "b"])["3"] > 0.9
    scores = model.score([["<script>", "c"], ["c", "c", "c"]], target="c", within=2).to_pydict()
    assert scores["row"] == [0, 1] and scores["anomaly"][1] > scores["anomaly"][0] + 2
    model.save(tmp_path / "model.zip")
    assert spectrail.load(tmp_path / "model.zip").predict(["b"]) == model.predict(["b"])
    page = model._repr_html_()
    assert "<svg" in page and "<b>1,000</b>events" in page
    assert "<script>" not in page and "&lt;script&gt;" in page


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_a_frame_comes_back_as_one_in_the_order_of_its_ids(model, tmp_path, kind):
    table = long_table(EPISODES)
    scores = model.score(kind(table.to_pydict()))
    spectrail.score(model, table, tmp_path)
    assert isinstance(scores, kind)
    assert list(scores["anomaly"]) == [row["anomaly"] for row in read_scores(tmp_path, "episode")]
    assert model.score(EPISODES)["log_prob"].to_pylist() == pytest.approx(list(scores["log_prob"]))


def test_a_saved_model_is_the_exported_one(model, shop_store, tmp_path):
    model.save(tmp_path / "saved")
    spectrail.export(shop_store, tmp_path / "exported")
    assert (tmp_path / "saved").read_bytes() == (tmp_path / "exported").read_bytes()


def test_a_tree_and_a_result_show_themselves(tree_store, answers, tmp_path):
    tree = spectrail.load(tree_store)
    assert tree.score(answers)["log_prob"].to_numpy() == pytest.approx(tree.log_prob(answers))
    assert "<svg" in tree._repr_html_() and "<b>drink" not in tree._repr_html_()
    result = spectrail.build(list_table(EPISODES), tmp_path / "store", effort="quick", dim=4)
    assert "<svg" in result._repr_html_()
    shutil.rmtree(tmp_path / "store")
    assert "<b>40</b>episodes" in result._repr_html_()


@pytest.mark.parametrize(
    "data, message", [([], "no episodes"), ([["a"], 3], "list of symbols"), ([[("a", 1)]], "plain")]
)
def test_what_is_no_list_of_episodes_is_refused(data, message):
    with pytest.raises(spectrail.InputError, match=message):
        spectrail.fit(data)


def test_states_keep_their_meaning_from_version_to_version(tmp_path, caplog):
    store, flags = tmp_path / "store", {"method": "cpsr", "effort": "quick", "dim": 16}

    def states(version):
        scores = spectrail.load(store, version).score(EPISODES, states=True)
        return np.array(scores["state"].to_pylist())

    spectrail.build(list_table(visits(6_000, seed=1)), store, rank=8, **flags)
    result = spectrail.build(list_table(visits(9_000, seed=2)), store, replace_logs=True)
    assert result.figures["states_aligned_to"] == 1
    spectrail.solve(store, rank=12, promote=True)
    for version in (2, 3):
        assert np.square(states(version) - states(1)).mean() < 0.1 * states(1).var(axis=0).mean()
    model = spectrail.load(store, 2)
    assert model.track(EPISODES[0]).state == pytest.approx(states(2)[0], abs=1e-4)
    found = model.parameters(raw=True)
    assert model.track().state == pytest.approx(found["c0"])
    chance = found["c_inf"] @ found["C"][found["symbols"].index("home")] @ found["c0"]
    assert chance == pytest.approx(model.predict()["home"], abs=0.02)

    assert spectrail.solve(store, rank=1)["figures"]["states_aligned_to"] is None
    assert states(4).shape[1] == 1 and "could not be aligned" in caplog.text
