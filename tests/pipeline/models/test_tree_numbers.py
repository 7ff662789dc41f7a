"""A tree's answers about numbers and times."""

import pickle
from datetime import UTC, datetime
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support.reference_tree import batch_of, coder_of, model_of

from spectrail.data.simulate.tree import random_tree
from spectrail.errors import InputError
from spectrail.solver.tree.models import predictor

TRUTH = random_tree(6, 3, 3, 0)  # heavy tails, cents, counts, a spike, and two of categories
METHODS = ["best", "chow-liu", "spectral"]


def draw(rows, seed):
    return TRUTH.mixed_table(rows, np.random.default_rng(seed))


@cache
def fitted(method="best"):
    return model_of(draw(8000, 0), method=method, effort="quick")


def test_intervals_cover_what_they_claim():
    fresh = draw(6000, 1)
    for name in ("x0", "x1", "x2"):
        (low, high), cells = fitted().quantiles(fresh, name, [0.05, 0.95]).T, fresh[name].to_numpy()
        assert 0.88 <= ((low <= cells) & (cells <= high)).mean() <= 0.92


@pytest.mark.parametrize("method", METHODS)
def test_every_query_answers_from_one_distribution(method):
    model, given = fitted(method), {"x0": 3.21, "x4": 1}
    close = {"abs": 0.02 if method == "spectral" else 1e-6}  # where its floor acts
    counts = np.arange(-50, 2000)
    rows = {name: [value] * len(counts) for name, value in given.items()}
    chances = np.exp(model.log_prob(rows | {"x2": counts}) - model.log_prob(given))
    assert chances.sum() == pytest.approx(1, **close)
    inside = chances[(counts >= 20) & (counts <= 41)].sum()
    assert model.probability(given, "x2", 20, 41)[0] == pytest.approx(inside, **close)
    for label, chance in model.predict(given, ["x2"])["x2"].items():
        low, high = map(float, label[1:-1].split(","))
        assert chances[(counts >= low) & (counts < high)].sum() == pytest.approx(chance, **close)
    median = model.quantiles(given, "x2", 0.5)[0]
    assert model.impute(given)["x2"].to_pylist() == [median]
    assert (
        model.probability(given, "x2", high=median - 1)
        < 0.5
        <= model.probability(given, "x2", high=median)
    )

    drawn = model.sample(20_000, 0, given).to_pandas()
    assert (drawn.x0 == 3.21).all() and drawn.x2.dtype == np.int64
    assert drawn.x2.between(20, 41).mean() == pytest.approx(inside, abs=0.03)
    assert (drawn.x3 == 0).mean() == pytest.approx(
        model.probability(given, "x3", 0, 0)[0], abs=0.03
    )
    assert (
        drawn.x3.min() == 0 and drawn.x3.nunique() > 5000 and (drawn.x1 == drawn.x1.round(2)).all()
    )


def test_wide_nodes_follow_columns_that_determine_each_other(monkeypatch):
    random = np.random.default_rng(0)
    net = random.lognormal(3, 1, 3500)
    table = pa.table(
        {"net": net, "gross": 1.2 * net, "tax": 0.2 * net * random.normal(1, 0.01, 3500)}
    )
    model, fresh = model_of(table[:3000], method="em"), table[3000:]
    assert len(model.parameters()["tensors"][0]) > 32
    errors = model.impute(fresh.drop_columns("net"))["net"].to_numpy() / net[3000:] - 1
    assert np.median(np.abs(errors)) < 0.02
    assert len(model.contents.predictor.segmenter.tensors[0]) <= 16

    wide = model_of(draw(400, 0), method="em", rank=20, effort="quick")
    rows = wide._encode(draw(100, 1).drop_columns("x1"))[1]
    slow = np.vstack(wide.contents.predictor.state_surprisal(rows))
    monkeypatch.setattr(predictor, "_WORTH_COMPILING", 0)
    assert np.vstack(wide.contents.predictor.state_surprisal(rows)) == pytest.approx(slow, abs=1e-7)


def test_given_takes_any_number_or_a_range(caplog):
    model = pickle.loads(pickle.dumps(fitted()))
    for number in (-1e308, "12.345", 10**30, np.float32(2.5), np.inf):
        assert sum(model.predict({"x1": number}, ["x4"])["x4"].values()) == pytest.approx(1)
    assert not caplog.text
    ranges = model.predict(targets=["x1"])["x1"]
    mixed = sum(p * model.predict({"x1": label}, ["x4"])["x4"][0] for label, p in ranges.items())
    assert mixed == pytest.approx(model.predict(targets=["x4"])["x4"][0])
    label = next(iter(ranges))
    low, high = map(float, label[1:-1].split(","))
    assert low <= model.sample(1, 0, {"x1": label})["x1"][0].as_py() < high
    assert model.predict({"x1": "cheap"}) == model.predict() and "no number" in caplog.text
    assert np.all(np.diff(model.log_prob({"x1": [1e3, 1e5, 1e9]})) < -5)


def test_quantiles_of_other_columns_and_bad_questions():
    model = fitted()
    assert model.quantiles({}, "x4", [0.001, 0.999]).tolist() == [[0, 2]]
    assert model.probability({}, "x4", 1, 1)[0] == pytest.approx(model.predict()["x4"][1])
    assert model.quantiles(draw(0, 0), "x1").shape == (0, 3)
    for q in (0, 50, [], "half", [0.5, np.nan]):
        with pytest.raises(InputError, match="between 0 and 1"):
            model.quantiles({}, "x1", q)
    for ends in ((3, 2), ("a", None), (np.nan, 1)):
        with pytest.raises(InputError, match="the lower first"):
            model.probability({}, "x1", *ends)
    binned = model_of(
        draw(300, 0).append_column("word", pa.array(["a"] * 300)), bins=4, method="chow-liu"
    )
    assert binned.sample(500, 0).to_pandas().x1.nunique() == 4
    for name, said in (("x1", "--bins"), ("word", "does not hold numbers")):
        with pytest.raises(InputError, match=said):
            binned.quantiles({}, name)


def test_a_few_amounts_are_numbers_and_keep_their_names():
    random = np.random.default_rng(0)
    table = {"visits": random.poisson(4, 2000), "code": random.integers(0, 12, 2000)}
    model = model_of(table, method="chow-liu")
    assert list(model.contents.coder.numeric) == ["visits"]
    assert set(model.predict()["visits"]) == set(table["visits"].tolist())
    assert model.log_prob({"visits": 500})[0] < -15


def test_stray_cells_count_as_missing(caplog):
    table = draw(600, 0).to_pandas().astype({"x1": str})
    table.loc[::50, "x1"] = "unknown"
    model = model_of(table, effort="quick")
    assert "'x1' holds numbers, but 12 of the 600" in caplog.text and "'unknown'" in caplog.text
    logs = model.log_prob([{"x1": cell, "x4": 0} for cell in ("unknown", None, 9.5)])
    assert logs[0] == logs[1] != logs[2]
    filled = model.impute(table).x1
    assert filled.notna().all() and filled[1] == float(table.x1[1])
    table.loc[::3, "x1"] = "unknown"
    assert "x1" in coder_of(table).numeric
    table.loc[::3, "x1"] = [f"part {row % 20}" for row in range(200)]
    assert "x1" not in coder_of(table).numeric


@pytest.mark.parametrize("form", ["naive", "zoned", "iso", "day first"])
def test_times_become_hours_and_weekdays(form):
    seconds = np.random.default_rng(0).integers(0, 30 * 86_400, 1500)
    times = pd.Series(pd.Timestamp("2025-01-06") + pd.to_timedelta(seconds, "s"))
    logged = {
        "naive": times,
        "zoned": times.dt.tz_localize("America/New_York"),
        "iso": times.astype(str),
        "day first": times.dt.strftime("%d/%m/%Y %H:%M"),
    }[form]
    table = pd.DataFrame(
        {"at": logged, "dark": times.dt.hour < 6, "rest": times.dt.day_of_week > 4}
    )
    model = model_of(table, method="chow-liu")
    assert model.columns == ["at.hour", "at.weekday", "dark", "rest"]
    assert list(model.predict(targets=["at"])) == ["at.hour", "at.weekday"]
    filled = model.impute(table[["at"]])
    assert filled.equals(table)
    sunday = {"zoned": datetime(2025, 3, 2, 8, tzinfo=UTC), "day first": "02/03/2025 03:00"}
    answer = model.predict({"at": sunday.get(form, "2025-03-02 03:00")})
    assert answer["dark"][True] > 0.9 and answer["rest"][True] > 0.9
    assert np.isfinite(model.log_prob(model.sample(5, 0))).all()


def test_the_parts_of_a_time_follow_its_span_and_oddities_are_missing():
    days = np.datetime64("2015-01-01") + np.arange(0, 3000, 3)
    coder = coder_of(
        {"born": days, "shift": np.arange(1000).astype("datetime64[s]"), "x": [1] * 1000}
    )
    assert coder.names == ["born.weekday", "born.month", "born.year", "x"]
    rows, unseen = coder.encode(
        coder.cells(batch_of({"born": ["soon", None, "9999-12-31", "2015-02-02"]}))
    )
    assert rows.codes[:2].tolist() == [[255, 255, 255, 0], [255, 255, 255, 1]]
    assert unseen.tolist() == [1, 1, 1, 0]
    endless = pa.array([0, 10**6, 2**63 - 1, 1 - 2**63] * 9).cast(pa.timestamp("us"))
    assert coder_of({"until": endless}).states == [2]


def test_durations_and_zoned_times_are_filled_in_as_they_were_logged():
    seconds = np.arange(600) % 100 + 3600 * (is_long := np.arange(600) % 3 == 0)
    table = pa.table(
        {
            "long": is_long,
            "wait": pa.array(seconds, pa.duration("s")),
            "clock": pa.array(seconds.astype(np.int32), pa.time32("s")),
            "due": pa.array(86_400 * is_long, pa.timestamp("s", "Asia/Tokyo")),
        }
    )
    model = model_of(table, method="chow-liu")
    gappy = pa.concat_tables([table[:1], table[:1].select(["long"])], promote_options="default")
    filled = model.impute(gappy)
    assert filled.schema == table.schema
    guess = filled.to_pylist()[1]
    assert guess["wait"].seconds // 100 == 36 and guess["clock"].hour == 1
    assert guess["due"] == table["due"][0].as_py()
    for name in ("wait", "clock"):
        assert model.predict({name: guess[name]}, ["long"])["long"][True] > 0.9


def test_impute_keeps_the_order_of_categories():
    model = model_of({"size": ["S", "M", "L", "L"] * 9}, method="chow-liu")
    for order in (["S", "M", "L"], ["S", "M"]):
        for is_ordered in (True, False):
            frame = pd.DataFrame({"size": pd.Categorical(["M", None, "S"], order, is_ordered)})
            for filled in (model.impute(frame), model.impute(pa.table(frame)).to_pandas()):
                assert filled["size"].tolist() == ["M", "L", "S"]
                assert filled["size"].cat.categories.tolist() == ["S", "M", "L"]
                assert filled["size"].cat.ordered == is_ordered
        filled = model.impute(pl.DataFrame({"size": ["M", None]}, {"size": pl.Enum(order)}))
        assert filled["size"].dtype == pl.Enum(["S", "M", "L"]) and filled["size"][1] == "L"


def test_a_numpy_array_needs_names():
    frame = draw(5, 1).to_pandas()
    assert np.array_equal(
        fitted().log_prob(frame.to_records(index=False)), fitted().log_prob(frame)
    )
    with pytest.raises(InputError, match="needs column names"):
        fitted().log_prob(frame.to_numpy())


def test_values_that_differ_only_in_case_are_pointed_out(caplog):
    coder_of({"region": ["West", "WEST", "East"] * 9})
    assert "'region'" in caplog.text and "differ only in case" in caplog.text
