"""Stores of tables with numbers, night after night."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from support.stores import fresh_digest
from typer.testing import CliRunner

import spectrail
from spectrail.cli.app import create_app
from spectrail.data.simulate.tree import random_tree
from spectrail.models.files import held_out

TRUTH = random_tree(6, 3, 3, 0)
QUICK = {"family": "tree", "effort": "quick", "threads": 1}


def draw(rows, seed, unit=1.0):
    frame = TRUTH.mixed_table(rows, np.random.default_rng(seed)).to_pandas()
    return frame.assign(x0=frame.x0 * unit, x3=frame.x3 * unit)


def write(logs, night, frame):
    logs.mkdir(exist_ok=True)
    frame.to_parquet(logs / f"{night}.parquet")


def scored(store, frame, out, **flags):
    spectrail.score(store, frame, out=out, overwrite=True, threads=1, **flags)
    return pd.read_parquet(out)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("numbers") / "store"
    spectrail.build(draw(10_000, 0), store=folder, **QUICK)
    return folder


def test_far_numbers_are_flagged_and_named(store, tmp_path):
    usual = draw(3000, 1)
    scores = scored(store, usual, tmp_path, false_alarm_rate=0.01)
    assert 0.003 < scores.flagged.mean() < 0.02
    assert scores.log_prob.to_numpy() == pytest.approx(spectrail.load(store).log_prob(usual))
    near, far = (
        scored(
            store, usual[:300].assign(x1=usual.x1.max() * times), tmp_path, false_alarm_rate=0.01
        )
        for times in (10, 1000)
    )
    assert far.flagged.all() and (far.worst_column == "x1").all()
    assert (far.anomaly > near.anomaly).all()


def test_states_are_segments_that_the_report_describes(store, tmp_path):
    rows = draw(3000, 1)
    scores = scored(store, rows, tmp_path / "scores", states=True)
    assert scores.state_probability.between(0.1, 1).all()
    assert rows.groupby(scores.state).x2.var().mean() < 0.8 * rows.x2.var()
    spectrail.report(store, out=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text().partition("<h2>Segments")[2]
    share = re.search(r"<td>0</td><td>(\d+)%</td>", page)[1]
    assert int(share) / 100 == pytest.approx((scores.state == 0).mean(), abs=0.1)
    assert re.search(r"x2 \d+ to \d+", page)

    spectrail.build(rows[:200], store=tmp_path / "plain", method="chow-liu", **QUICK)
    with pytest.raises(spectrail.InputError, match="hidden states"):
        scored(tmp_path / "plain", rows, tmp_path / "scores", states=True)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_nights_are_mirrored_and_judged_whatever_the_unit(tmp_path, unit):
    logs, store = tmp_path / "logs", tmp_path / "store"
    write(logs, 0, draw(3000, 0, unit))
    first = spectrail.build(logs, store=store, unit_events=1000, **QUICK)
    assert (first.loss < 0) == (unit < 1)
    write(logs, 1, draw(1000, 1, unit))
    result = spectrail.build(store=store)
    assert result.served_version == 2
    assert result.drift["loss"] == pytest.approx(first.loss, abs=0.6)
    assert result.digest == fresh_digest(logs, store, tmp_path, family="tree")
    kept = held_out(store, 2, spectrail.load(store).contents.coder)[0]
    assert np.isin(kept.numbers[0], pd.read_parquet(logs).x0).all()
    spectrail.report(store, out=tmp_path / "report.html")
    bars = re.findall(
        r'class="bar \w*" style="width:(.*?)%', (tmp_path / "report.html").read_text()
    )
    assert 0 < float(bars[0]) < float(bars[-1]) == 100  # the model, and the baseline

    write(logs, 2, draw(1000, 2, unit * 1000))
    assert spectrail.build(store=store).served_version == 2


def test_a_rebase_may_swap_bins_and_densities_and_add_columns(tmp_path):
    logs, store = tmp_path / "logs", tmp_path / "store"
    for night, bins in enumerate((8, 0, 8)):
        rows = draw(3000, night, 1e-6)
        rows["at"] = pd.Timestamp("2025-01-01") + pd.to_timedelta(
            night * 9 + rows.index / 3000, "D"
        )
        write(logs, night, rows)
        result = spectrail.build(
            logs, store=store, bins=bins, **QUICK, **({"rebase": "now"} if night else {})
        )
        model = spectrail.load(store)
        assert result.served_version == night + 1
        assert bool(model.parameters()["densities"]) == (not bins)
        assert ("at.weekday" in model.columns) == (night > 0)


def test_a_csv_with_times_and_strays(tmp_path, caplog):
    rows = draw(1500, 0).astype({"x1": object})
    rows["at"] = pd.Timestamp("2025-01-01") + pd.to_timedelta(rows.index * 17, "min")
    rows.loc[::60, "x1"] = "unknown"
    rows.to_csv(tmp_path / "table.csv", index=False)
    spectrail.build(tmp_path / "table.csv", store=tmp_path / "store", **QUICK)
    assert "They count as missing" in caplog.text
    model = spectrail.load(tmp_path / "store")
    assert (
        model.columns[-2:] == ["at.hour", "at.weekday"] and "x1" in model.parameters()["densities"]
    )
    scores = scored(
        tmp_path / "store", tmp_path / "table.csv", tmp_path / "scores", false_alarm_rate=0.01
    )
    assert scores.unknown_events.sum() == 25 and scores.flagged[::60].mean() < 0.2
    assert scores.log_prob.to_numpy() == pytest.approx(model.log_prob(rows))


def test_one_recoded_column_among_many_brings_a_rebase(tmp_path, caplog):
    logs, store, random = tmp_path / "logs", tmp_path / "store", np.random.default_rng(0)
    for night in range(3):
        rows = pd.DataFrame(random.integers(0, 2, (300, 250))).add_prefix("c")
        write(logs, night, rows.assign(c7=rows.c7 + 10 * (night == 2)))
        result = spectrail.build(logs, store=store, method="chow-liu", **QUICK)
        assert bool(result.rebased) == (night == 2)
    assert "100% of the new data has an unseen value in the column 'c7'" in result.rebased
    assert result.rebased in caplog.text and result.served_version == 3
    assert set(spectrail.load(store, 3).predict(targets=["c7"])["c7"]) == {0, 1, 10, 11}


def test_a_night_of_na_in_a_column_of_numbers_brings_none(tmp_path):
    logs, store, random = tmp_path / "logs", tmp_path / "store", np.random.default_rng(0)
    for night, cell in enumerate(("1", "NA", "12 kg")):
        rows = pd.DataFrame(random.integers(0, 2, (300, 60))).add_prefix("c")
        rows["weight"] = random.normal(size=300).astype(str)
        rows.loc[:50, "weight"] = cell
        write(logs, night, rows)
        result = spectrail.build(logs, store=store, no_solve=True, **QUICK)
        assert bool(result.rebased) == (night == 2)


def test_the_command_gives_quantiles(store):
    def run(*words):
        asked = ["predict", str(store), "--given", "x0=2.5", *words]
        return CliRunner().invoke(create_app(), asked, catch_exceptions=False).stdout

    levels = [0.05, 0.25, 0.5, 0.75, 0.95]
    counts = spectrail.load(store).quantiles({"x0": 2.5}, "x2", levels)[0]
    found = json.loads(run("--json"))["quantiles"]
    assert list(found) == ["x1", "x2", "x3"]
    assert found["x2"] == dict(zip(map(str, levels), counts, strict=True))
    assert f"x2: median {counts[2]:.0f}; 50% from {counts[1]:.0f} to" in run("--target", "x2")
    assert list(json.loads(run("--json", "--target", "x0", "--target", "x4"))) == ["targets"]
