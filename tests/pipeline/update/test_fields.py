"""Fields and null parts on their way into the store."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from support.stores import job_of, shrink_buffers

import spectrail
from spectrail.data.symbols.alphabet import Alphabet
from spectrail.solver.statistics.fields.moments import FieldMoments

pytestmark = pytest.mark.usefixtures("no_fsync")
FIELDS = {"field": ["level", "price", "colour", "flag"], "no_solve": True}


def records(lengths, seed=0, first=0):
    random, count = np.random.default_rng(seed), sum(lengths)
    symbols = random.integers(2, size=count)
    price = np.repeat(random.lognormal(2, 1.5, count), 2)[:count].round(2)
    columns = {
        "episode": np.repeat(first + np.arange(len(lengths)), lengths),
        "step": np.concatenate([np.arange(length) for length in lengths]),
        "observation": np.take(["view", "cart"], symbols),
        "level": pa.array(3 * symbols + random.normal(size=count), mask=random.random(count) < 0.2),
        "price": pa.array(price, mask=random.random(count) < 0.1),
        "colour": pa.array(
            np.take(["red", "green", "blue"], np.roll(symbols, 1) * 2), mask=price < 2
        ),
        "flag": price > 9,
    }
    return pa.table(columns)


def saved(table, path):
    path.parent.mkdir(exist_ok=True)
    pq.write_table(table, path)
    return path.parent


def test_the_sums_mirror_the_log_through_spills_giants_and_deletions(tmp_path, monkeypatch):
    table = records([40] * 12 + [3, 1, 200])
    whole = spectrail.build(
        saved(table, tmp_path / "a/log.parquet"), store=tmp_path / "whole", **FIELDS
    )
    moments = job_of(tmp_path / "whole").basis.find(FieldMoments)
    assert len(moments.indicators) and moments.lags[-1] > 3

    shrink_buffers(monkeypatch)
    monkeypatch.setattr("spectrail.workers.spill.write.RUN_WEIGHT", 300)
    flags = FIELDS | {"basis_from": tmp_path / "whole", "unit_events": 250, "ids_per_file": False}
    rows = np.random.default_rng(1).permutation(len(table))
    late = np.isin(rows, np.arange(500, 520))
    saved(table.take(rows[~late][0::2]), tmp_path / "b/0.parquet")
    saved(table.take(rows[~late][1::2]), tmp_path / "b/1.parquet")
    saved(records([30] * 3, 2, first=100), tmp_path / "b/2.parquet")
    assert spectrail.build(tmp_path / "b", store=tmp_path / "parts", **flags).digest != whole.digest
    saved(table.take(rows[late]), tmp_path / "b/3.parquet")
    (tmp_path / "b/2.parquet").unlink()
    assert spectrail.build(store=tmp_path / "parts", no_solve=True).digest == whole.digest


@pytest.mark.parametrize("observation", ["observation", "none"])
def test_text_and_lists_give_the_same_sums(observation, tmp_path):
    table, flags = records([25] * 20), FIELDS | {"observation": observation}
    pyarrow.csv.write_csv(table, tmp_path / "log.csv")
    grouped = table.group_by("episode", use_threads=False)
    lists = grouped.aggregate([(name, "list") for name in table.column_names[2:]])
    lists = lists.rename_columns([name.removesuffix("_list") for name in lists.column_names])
    logs = (
        saved(table, tmp_path / "a/log.parquet"),
        tmp_path / "log.csv",
        saved(lists, tmp_path / "b/log.parquet"),
    )
    built = [
        spectrail.build(log, store=tmp_path / f"store{n}", **flags) for n, log in enumerate(logs)
    ]
    assert [(each.events, each.digest) for each in built] == [(500, built[0].digest)] * 3
    kinds = {
        name: each and sorted(each.values)
        for name, each in job_of(tmp_path / "store1").coder.fields.items()
    }
    assert kinds == {"level": None, "price": None, "colour": ["blue", "red"], "flag": [False, True]}


def test_numbers_that_leave_their_range_for_good_cause_a_rebase(tmp_path):
    logs = saved(records([30] * 20), tmp_path / "logs/0.parquet")
    spectrail.build(logs, store=tmp_path / "store", **FIELDS)
    moved = records([30] * 10, 1, first=50)
    moved = moved.set_column(3, "level", pa.array(moved["level"].to_numpy() + 1_000))
    saved(moved, logs / "1.parquet")
    assert (
        "outside the range of 'level'"
        in spectrail.build(store=tmp_path / "store", no_solve=True).rebased
    )


def test_a_value_that_one_episode_has_is_not_named(tmp_path):
    table = records([5] * 80)
    notes = np.where(table["episode"].to_numpy() == 7, "ann@example.org", "none given")
    logs = saved(table.append_column("note", pa.array(notes)), tmp_path / "logs/0.parquet")
    spectrail.build(logs, store=tmp_path / "store", field="note", no_solve=True)
    assert job_of(tmp_path / "store").coder.fields["note"].values == ["none given"]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"observation": "none"}, "Name them with --field"),
        ({"field": "pirce"}, "no column 'pirce'.*'price'"),
        ({"field": "colour", "observation": "colour"}, "both --observation and --field"),
        ({"field": "when"}, "holds dates or times"),
        ({"field": "price", "method": "paper"}, "knows only symbols"),
    ],
)
def test_what_cannot_be_a_field_is_refused(flags, said, tmp_path):
    table = records([10] * 5)
    table = table.append_column("when", pa.array(np.arange(50).astype("M8[D]")))
    with pytest.raises(spectrail.InputError, match=said):
        spectrail.build(
            saved(table, tmp_path / "logs/0.parquet"), store=tmp_path / "store", **flags
        )


def test_a_null_part_of_a_compound_symbol_is_a_value(tmp_path):
    kinds = ["view", "view", "buy", None, None] * 20
    items = [7, 8, None, 7, None] * 20
    table = pa.table(
        {"episode": np.arange(100) // 5, "step": range(100), "kind": kinds, "item": items}
    )
    logs, store = saved(table, tmp_path / "logs/0.parquet"), tmp_path / "store"
    built = spectrail.build(logs, store=store, observation=["kind", "item"], method="markov")
    assert (built.events, built.nulls) == (80, 20)
    model = spectrail.load(store)
    assert model.predict([("view", 7), ("view", 8)])["buy", None] > 0.9
    assert model.predict([("view", 7), ("view", 8), ("buy", float("nan"))])[None, 7] > 0.9
    assert model.score(table, events=True)["symbol"][2].as_py() == {"kind": "buy", "item": None}


@pytest.mark.parametrize("bins", [None, 2])
def test_a_null_part_is_neither_the_word_none_nor_an_unknown_value(bins):
    columns = (
        pa.array(["a", "a", "None", None, "b", "b"]),
        pa.array([1.5, None, 2.5, 2.5, 3.5, None]),
    )
    alphabet = Alphabet.from_json(Alphabet.from_pilot([columns], 5, bins).to_json())
    codes = alphabet.encode(columns)
    assert sorted(codes) == list(range(6))
    assert [alphabet.code_of(alphabet.value_of(code)) for code in range(5)] == list(range(5))
    assert not alphabet.is_new(columns).any()
    unseen = pa.array(["z", "z", None]), pa.array([None, 2.5, None])
    assert alphabet.encode(unseen).tolist() == [5, 5, -1]


@pytest.mark.parametrize("role", ["field", "attribute"])
def test_a_category_that_is_spelt_in_two_ways_is_pointed_out(tmp_path, role):
    cities = ["New York", "New\xa0York", "Paris"]
    rows = [
        f"{visit},{step},page{step},{cities[visit % 3]}" for visit in range(60) for step in (0, 1)
    ]
    (log := tmp_path / "log.csv").write_text("\n".join(["episode,step,event,city", *rows]), "utf-8")
    said = " ".join(spectrail.build(log, tmp_path / "a", no_solve=True, **{role: "city"}).warnings)
    assert "In column 'city'" in said and "'New\\xa0York'" in said
