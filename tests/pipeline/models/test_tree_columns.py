"""What a tree makes of the columns of real tables and frames."""

import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support.reference_tree import coder_of, model_of

import spectrail
from spectrail.data.sources.memory import write_table

PLAIN = {"family": "tree", "method": "chow-liu", "threads": 1}


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_a_category_of_integers_is_filled_in_with_one_that_occurs(random):
    is_rich = random.random(1500) < 0.5
    codes = np.where(is_rich, random.choice([10, 80], 1500), random.integers(20, 70, 1500))
    frame = pd.DataFrame({"rich": is_rich, "use": pd.Categorical(codes)})
    assert "use" in coder_of({"rich": is_rich, "use": codes}).numeric  # only its type tells
    model = spectrail.fit(frame, **PLAIN)
    chances = model.predict({"rich": True})["use"]
    assert set(list(chances)[:2]) == {10, 80} and len(chances) == 52
    filled = model.impute(frame.assign(use=frame.use.mask(is_rich))).use
    assert set(filled[is_rich]) <= {10, 80} and filled.dtype == frame.use.dtype


def test_codes_are_told_from_amounts_by_their_order(random):
    number = random.integers(0, 60, 4000)
    hours = np.where(random.random(4000) < 0.5, 40, random.integers(1, 80, 4000))
    table = {
        "branch": random.permutation(60)[number],
        "age": number + 18,
        "pay": number + random.normal(0, 10, 4000),
        "hours": hours,
        "popular": np.where(hours == 40, 37, hours),
        "shop_code": random.integers(1000, 1400, 4000),
        "post": [f"{n:05}" for n in random.integers(9900, 10_100, 4000)],
    }
    assert list(coder_of(table).numeric) == ["age", "pay", "hours"]


@pytest.mark.parametrize(
    ("name", "per_second"), [("created", 1), ("seen_at", 1000), ("ts", 10**9), ("time", 1.0)]
)
def test_counts_from_1970_are_times(random, name, per_second):
    seconds = 1_750_000_000 + random.choice(30 * 86_400, 1200, replace=False)
    seconds = np.sort(seconds) if name == "created" else seconds
    is_dark = seconds % 86_400 < 6 * 3600
    model = model_of({name: seconds * per_second, "dark": is_dark}, method="chow-liu")
    assert model.columns == [f"{name}.hour", f"{name}.weekday", "dark"]
    night = (1_760_000_000 // 86_400 * 86_400 + 7200) * per_second
    assert model.predict({name: night})["dark"][True] > 0.9
    assert model.predict({name: 0}) == model.predict()


def test_many_counts_within_a_few_years_are_times_under_any_name(random):
    seen = 1_750_000_000_000 + random.choice(30 * 86_400_000, 1200, replace=False)
    wide = 10**9 + random.choice(10**9, 1200, replace=False)
    assert coder_of({"seen": seen, "account": wide}).names == ["seen.hour", "seen.weekday"]


def test_other_large_numbers_are_no_times(random):
    large = 1_700_000_000 + random.integers(0, 10**7, 300)
    table = {"bytes": large, "order_id": np.sort(large), "row": 1_700_000_000 + np.arange(300)}
    assert coder_of(table).names == ["bytes"]


def test_dates_as_digits_are_times_and_unclear_ones_stop():
    days = pd.date_range("2025-01-01", periods=100).strftime("%Y%m%d").astype(int)
    assert coder_of({"order_date": days}).names == ["order_date.weekday"]
    firsts = pd.date_range("2020-01-01", periods=40, freq="MS").strftime("%d/%m/%Y")
    with pytest.raises(spectrail.InputError, match=r"'due'.*--date-format"):
        coder_of({"due": firsts})


def test_200_cities_are_told_apart_unless_the_table_is_wide(random):
    cities = np.array([f"city {n}" for n in range(200)])[random.permutation(4000) % 200]
    assert coder_of({"city": cities}).states == [200]
    assert coder_of({f"c{n}": cities for n in range(16)}).states == [128] * 16


@pytest.mark.parametrize("method", ["chow-liu", "em"])
def test_draws_stay_within_what_was_seen(random, method):
    share = random.beta(5, 1, 400).round(4)
    table = {"share": share, "day": random.integers(1, 367, 400), "rate": 100 * share}
    model = model_of(table, method=method, effort="quick")
    drawn = model.sample(50_000, 0).to_pandas()
    assert drawn.share.between(0, 1).all() and drawn.day.between(1, 366).all()
    assert drawn.day.nunique() > 350 and drawn.share.mean() == pytest.approx(share.mean(), abs=0.01)
    assert model.quantiles({"rate": 100}, "share", 0.99)[0] <= 1
    assert np.isfinite(model.log_prob({"share": 1.5})[0])


def test_nothing_that_one_row_has_is_in_the_model_or_the_report(random, tmp_path):
    frame = pd.DataFrame(
        {
            "note": random.choice(["fine", "late"], 600).astype(object),
            "salary": random.normal(50_000, 8_000, 600).round(2),
            "grade": random.choice(np.arange(12) * 100.5, 600),
        }
    )
    frame.loc[7] = "under investigation", 987_654.32, 76_543.5
    spectrail.build(frame, store=tmp_path / "store", **PLAIN)
    spectrail.report(tmp_path / "store", out=tmp_path / "report.html")
    spectrail.export(tmp_path / "store", out=tmp_path / "model.zip")
    model, page = spectrail.load(tmp_path / "store"), (tmp_path / "report.html").read_text()
    with zipfile.ZipFile(tmp_path / "model.zip") as archive:
        exported = b"".join(map(archive.read, archive.namelist())).decode("latin-1")
    assert "late" in exported
    for text in (page, exported, repr(model.predict()), repr(model.sample(5000, 0).to_pydict())):
        assert not any(secret in text for secret in ("investigation", "987654", "76543"))
    strangest = page.partition("Strangest rows")[2].partition("</table>")[0]
    assert "salary" in strangest and not any(f"{pay:.10g}" in strangest for pay in frame.salary)
    assert model.score(frame).anomaly.idxmax() == 7


def test_many_values_that_come_once_are_other():
    coder = coder_of({"town": ["a", "b"] * 200 + [f"hamlet {n}" for n in range(40)]})
    assert coder.values(0) == ["a", "b", spectrail.OTHER]


def test_a_plain_matrix_is_a_table(random):
    matrix = np.repeat(random.integers(0, 3, (300, 1)), 3, axis=1).astype(float)
    model = spectrail.fit(matrix, **PLAIN)
    assert model.columns == ["0", "1", "2"] and len(model.score(matrix)) == 300
    assert model.impute(np.array([[2, np.nan, 2], [np.nan, 1, 1]])).tolist() == [[2] * 3, [1] * 3]
    assert np.array_equal(model.log_prob(matrix), model.log_prob(pd.DataFrame(matrix)))


def test_ranges_and_periods_of_pandas_go_by_their_text(random):
    age = random.integers(1, 90, 500)
    frame = pd.DataFrame({"young": age <= 30, "band": pd.cut(age, [0, 30, 90])})
    frame["month"] = pd.period_range("2025-01", periods=2, freq="M")[age % 2]
    model = spectrail.fit(frame, **PLAIN)
    assert set(model.predict()["month"]) == {"2025-01", "2025-02"}
    for band in ("(0, 30]", pd.Interval(0, 30)):
        assert model.predict({"band": band})["young"][True] > 0.95
    filled = model.impute(frame.assign(band=frame.band.mask(age % 3 == 0)))
    assert filled.band.equals(frame.band)


def test_polars_text_inside_structs_and_lists_is_written(tmp_path):
    page = {"url": "https://example.org/a/long/path", "tags": ["a long tag, not inlined"]}
    frame = pl.DataFrame({"page": [page] * 3000, "visits": [[page]] * 3000})
    written = pa.parquet.read_table(write_table(frame, str(tmp_path)).url)
    assert written.to_pylist() == frame.to_dicts()


def test_intervals_of_a_sum_are_calibrated_whatever_is_given(random):
    net, fee = random.lognormal(3, 0.6, 9000).round(2), random.choice([0, 5, 10], 9000)
    table = pa.table({"net": net, "fee": fee, "total": net + fee, "tax": (net / 5).round(2)})
    model, fresh = model_of(table[:6000], method="em", effort="quick", rank=24), table[6000:]

    def covered(given, **how):
        low, high = model.quantiles(fresh.select(given), "total", [0.05, 0.95], **how).T
        return ((low <= fresh["total"].to_numpy()) & (fresh["total"].to_numpy() <= high)).mean()

    assert covered(["net", "fee", "tax"], calibrated=False) > 0.94
    for given in (["net", "fee", "tax"], ["net"], ["fee"]):
        assert 0.86 < covered(given) < 0.94
    row = {"net": 20.0, "fee": 5}
    levels = model.quantiles(row, "total", np.linspace(0.01, 0.99, 99))[0]
    assert (np.diff(levels) >= 0).all() and levels[49] == model.impute(row)["total"][0].as_py()


def test_an_amount_sits_beside_the_grade_that_only_the_size_reveals(random):
    size, grade = random.normal(size=4000), random.integers(0, 4, 4000)
    table = {f"side{n}": size + random.normal(0, 0.15, 4000) for n in range(4)}
    table |= {"grade": grade, "price": size + 0.3 * grade + random.normal(0, 0.05, 4000)}
    assert "(grade,price)" in model_of(table, method="em", effort="quick", rank=32).newick()
