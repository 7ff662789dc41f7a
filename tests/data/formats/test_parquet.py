import uuid
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.input_logs import batches, columns, episodes, open_log, write

from spectrail.data.read.batches import group_sizes, read_events
from spectrail.data.sources.files import list_logs
from spectrail.data.sources.memory import is_table, write_table
from spectrail.errors import BadFileError, InputError

CLEAN = {"episode": [1, 1, 2, 1], "step": [10, 9, 0, 100], "observation": [3, 4, 3, 5]}
TRUTH = {"1": ["4", "3", "5"], "2": ["3"]}
TEXTS = [pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.binary_view()]
NUMBERS = [pa.int8(), pa.uint32(), pa.uint64(), pa.float32(), pa.float64(), pa.decimal128(22, 2)]


def retyped(values, kind):
    if kind == "dictionary":
        return pa.array(["unused", *map(str, values)]).dictionary_encode()[1:]
    return pa.array(map(str, values) if kind in TEXTS else values).cast(kind)


@pytest.mark.parametrize("kind", [*TEXTS, *NUMBERS, "dictionary"], ids=str)
@pytest.mark.parametrize("copies", [1, 3000])
def test_a_later_night_may_use_any_type(tmp_path, kind, copies):
    _, layout = open_log(write(tmp_path / "1.parquet", CLEAN), where=("observation != 6",))
    rows = {"observation": [3, 4, 3, 5, 6], "step": [10, 9, 0, 100, 0], "episode": [1, 1, 2, 1, 1]}
    later = {name.upper(): retyped(values * copies, kind) for name, values in rows.items()}
    path = write(tmp_path / "2.parquet", {"added": [0] * 5 * copies} | later)
    repeated = {name: [s for s in each for _ in range(copies)] for name, each in TRUTH.items()}
    assert episodes(path, layout) == repeated


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (pa.array([2**53, 2**53 + 1]), [2**53, 2**53 + 1]),
        (pa.array([2**64 - 1, 1], pa.uint64()), [2**64 - 1, 1]),
        (pa.array([Decimal(10**30), Decimal(10**30 + 1)]), [10**30, 10**30 + 1]),
        (pa.array([1.5, 2.0]), [1.5, 2]),
        (pa.array([b"\xff\x00", b"a"]), ["ff00", "a"]),
        (pa.array([True, False]), ["true", "false"]),
        (pa.array([bytes(16), b"\1" * 16], pa.uuid()), [uuid.UUID(int=0), uuid.UUID("01" * 16)]),
    ],
)
def test_ids_stay_apart(tmp_path, ids, expected):
    path = write(tmp_path / "log.parquet", {"episode": ids, "observation": ["a", "b"]})
    assert list(episodes(path)) == list(map(str, expected))


def test_ids_that_floats_have_rounded_are_refused(tmp_path):
    path = write(tmp_path / "log.parquet", {"episode": [2.0**60], "observation": ["a"]})
    with pytest.raises(BadFileError, match="may have merged"):
        episodes(path)


def test_nulls_are_dropped_and_counted(tmp_path):
    write(tmp_path / "1.parquet", CLEAN)
    write(tmp_path / "2.parquet", CLEAN | {"observation": pa.nulls(4)})
    holes = {"episode": [None, 3, 3, 3], "step": [1, None, 1, 1], "observation": [1, 1, np.nan, 7]}
    write(tmp_path / "3.parquet", holes)
    assert episodes(tmp_path) == TRUTH | {"3": ["7"]}
    assert [(batch.nulls, list(batch.rows)) for batch in batches(tmp_path)[1:]] == [
        (4, []),
        (3, [3]),
    ]


def test_hive_folders_are_columns_and_scratch_files_are_not_logs(tmp_path):
    for folder in (
        "episode=007",
        "episode=7",
        "episode=a%2Fb",
        "episode=__HIVE_DEFAULT_PARTITION__",
    ):
        write(tmp_path / folder / "part-0.c000.snappy.parquet", {"observation": ["x"]})
    write(tmp_path / "episode=own" / "part-0", {"episode": ["inside"], "observation": ["y"]})
    write(tmp_path / "episode=7" / "empty.parquet", {"other": pa.array([], pa.int8())})
    write(tmp_path / "_temporary" / "episode=7" / "part-0.parquet", {"observation": ["z"]})
    for name in ("_SUCCESS", "episode=7/.part-0.parquet.crc", "episode=7/b.parquet.tmp"):
        write(tmp_path / name, "junk")
    assert episodes(tmp_path) == {"007": ["x"], "7": ["x"], "a/b": ["x"], "inside": ["y"]}


def test_fields_of_records_are_columns(tmp_path):
    pages = [{"name": "a", "size": 1}, None, {"name": "b", "size": 2}]
    path = write(tmp_path / "log.parquet", {"episode": [1] * 3, "page": pages})
    assert episodes(path, observation=("page.size", "page.name")) == {"1": [("1", "a"), ("2", "b")]}


@pytest.mark.parametrize("years", [(1500, 2026, 3000, 9999), (2024, 2025, 2026, 2027)])
def test_int96_times_do_not_wrap(tmp_path, years):
    times = [datetime(year, 1, 1, tzinfo=UTC) for year in reversed(years)]
    table = {"episode": [1] * 4, "timestamp": times, "observation": list("dcba")}
    path = write(tmp_path / "log.parquet", table, use_deprecated_int96_timestamps=True)
    assert episodes(path) == {"1": list("abcd")}


def test_int96_times_keep_their_nanoseconds(tmp_path):
    table = CLEAN | {"step": pa.array(CLEAN["step"]).cast(pa.timestamp("ns"))}
    path = write(tmp_path / "log.parquet", table, use_deprecated_int96_timestamps=True)
    assert episodes(path) == TRUTH


@pytest.mark.parametrize("make", [pa.list_, pa.large_list])
@pytest.mark.parametrize("kind", [pa.int32(), pa.string(), pa.string_view()], ids=str)
def test_lists_are_episodes_even_when_empty(tmp_path, make, kind):
    spell = int if kind == pa.int32() else str
    lists = [[], [spell(0)], None, [spell(1), None, spell(2)], [None], [spell(9)]]
    table = {"observations": pa.array(lists, make(kind)), "n": range(6)}
    path = write(tmp_path / "log.parquet", table, row_group_size=4)
    assert episodes(path, where=("n < 5",)) == {0: [], 1: ["0"], 3: ["1", "2"], 4: []}
    assert sum(batch.nulls for batch in batches(path)) == 3


def test_lists_of_one_id_join_in_order(tmp_path):
    table = {"episode": [1, None, 1], "step": [2, 0, 1], "observations": [[3], [8, 9], [1, 2]]}
    assert episodes(write(tmp_path / "log.parquet", table)) == {"1": ["1", "2", "3"]}


def test_lists_take_actions_and_further_parts(tmp_path):
    table = {
        "observations": [[1, None, 2], [3]],
        "moves": [list("abc"), [None]],
        "site": ["x", "y"],
    }
    path = write(tmp_path / "log.parquet", table)
    (batch,) = batches(path, observation=("observations", "site"), action="moves")
    assert batch.action.to_pylist() == ["a", "b", "c", None]
    assert batch.observation[1].to_pylist() == ["x", "x", "x", "y"]
    write(path, table | {"moves": [["a"], ["b"]]})
    with pytest.raises(BadFileError, match="in row 1, the list in column 'moves' is not as long"):
        batches(path, action="moves")


@pytest.mark.parametrize("as_lists", [False, True])
def test_row_groups_and_batches_tile_the_file(tmp_path, as_lists):
    values = [[n] * 10 for n in range(100)] if as_lists else range(1000)
    table = {"episode": range(len(values)), "observations": values}
    path = write(tmp_path / "log.parquet", table, row_group_size=len(values) // 10)
    (file,), layout = open_log(path)
    assert group_sizes(file, layout) == [100] * 10
    for size in (30, 250):
        found = list(read_events(file, layout, range(3, 8), batch_rows=size))
        assert max(map(len, found)) <= size
        ids = [n for batch in found for n in batch.ids.to_pylist()]
        assert ids == [row for batch in found for row in batch.rows]
        assert ids == list(range(len(values) * 3 // 10, len(values) * 8 // 10))
    assert 50 <= sum(map(len, read_events(file, layout, limit=50))) <= 100


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[: len(data) // 2], "truncated or half-written"),
        (lambda data: data[:3], "truncated or half-written"),
        (lambda data: b"", "0 bytes"),
        (lambda data: b"episode,observation\n1,a\n", "not a Parquet file"),
        (lambda data: data[:200] + bytes(20) + data[220:], "damaged"),
    ],
)
def test_a_damaged_file_is_named_and_spoils_no_other(tmp_path, spoil, cause):
    table = {"episode": range(999), "observation": range(999)}
    good = write(tmp_path / "2.parquet", table, write_page_checksum=True)
    bad = write(tmp_path / "1.parquet", spoil(good.read_bytes()))
    _, layout = open_log(tmp_path)
    with pytest.raises(BadFileError, match=rf"1\.parquet: .*{cause}"):
        episodes(bad, layout)
    with pytest.raises(BadFileError, match=cause):
        episodes(bad)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"step": [0.5, 1, 2, 3]}, "column 'step'.*whole numbers"),
        ({"step": list("abcd")}, "column 'step'.*'a' is not a number"),
        ({"step": [datetime(2026, 1, 1)] * 4}, "column 'step'.*is not a number"),
        ({"observation": [[1]] * 4}, "column 'observation'.*single values"),
    ],
)
def test_a_night_that_means_something_else_is_refused(tmp_path, change, cause):
    _, layout = open_log(write(tmp_path / "1.parquet", CLEAN))
    with pytest.raises(BadFileError, match=cause):
        episodes(write(tmp_path / "2.parquet", CLEAN | change), layout)


def test_a_column_does_not_stand_in_for_one_of_a_like_name(tmp_path):
    _, layout = open_log(write(tmp_path / "1.parquet", {"a": [1], "A": [2]}), family="tree")
    assert columns(write(tmp_path / "2.parquet", {"A": [3]}), layout) == {"a": [None], "A": [3]}


def test_a_table_gains_and_loses_columns(tmp_path):
    write(tmp_path / "date=2026-01-01" / "site=x" / "0.parquet", {"a": [1], "tags": [[1]]})
    write(tmp_path / "date=2026-01-02" / "site=y" / "0.parquet", {"b": [True], "A": [2]})
    assert columns(tmp_path) == {"a": [1, 2], "b": [None, True], "site": ["x", "y"]}
    assert list(columns(tmp_path, columns=("b,a",))) == ["b", "a"]
    with pytest.raises(InputError, match="'tags' hold lists"):
        columns(tmp_path, columns=("a", "tags"))


@pytest.mark.parametrize(
    "table",
    [
        pa.table(CLEAN),
        pd.DataFrame(CLEAN).set_index("episode"),
        pd.DataFrame(CLEAN | {"observation": [3, "4", 3.0, 5]}),
        pl.DataFrame(CLEAN).with_columns(pl.col("observation").cast(str).cast(pl.Categorical)),
        pl.LazyFrame(CLEAN),
    ],
)
def test_tables_in_memory(tmp_path, table):
    assert is_table(table)
    first, again = (write_table(table, str(tmp_path / name)) for name in "ab")
    assert episodes(first.url) == TRUTH
    assert first.stamp == again.stamp


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical, pl.Enum(["5", "4", "3", "unused"])])
@pytest.mark.parametrize("copies", [1, 3000])
def test_files_from_polars(tmp_path, kind, copies):
    frame = pl.concat([pl.DataFrame(CLEAN)] * copies).cast({"observation": pl.String})
    frame = frame.cast({"observation": kind})
    frame.write_parquet(tmp_path / "long.parquet")
    lists = frame.sort("step").group_by("episode", maintain_order=True).agg("observation")
    lists.write_parquet(tmp_path / "lists.parquet")
    repeated = {name: [s for s in each for _ in range(copies)] for name, each in TRUTH.items()}
    for path in (*tmp_path.iterdir(), write_table(lists, str(tmp_path / "memory")).url):
        assert episodes(path, where=("episode != 3",)) == repeated


def test_files_of_other_writers(shared_data):
    folder = shared_data / "parquet-writers"
    flags = {"episode": "date_string_col", "order": "id", "observation": ("string_col",)}
    found = episodes(folder / "alltypes_tiny_pages.parquet", **flags)
    assert (len(found), sum(map(len, found.values()))) == (730, 7300)
    rows = [len(next(iter(columns(file.url).values()))) for file in list_logs([str(folder)])]
    assert rows == [7300, 5120, 1000, 4, 68]


@pytest.mark.parametrize("distinct", [40_000, 300])
def test_batches_of_long_texts_are_bounded_by_bytes(tmp_path, distinct):
    texts = [f"{number % distinct:01500}" for number in range(40_000)]
    table = {"episode": [1] * len(texts), "observation": texts}
    found = batches(write(tmp_path / "log.parquet", table))
    assert 10e6 < max(batch.nbytes for batch in found) < 18e6
    assert [text for batch in found for text in batch.observation[0].to_pylist()] == texts


def test_one_long_symbol_in_a_dictionary_is_not_decoded_at_once(tmp_path):
    symbols = pa.DictionaryArray.from_arrays([0, 1] * 5_000, ["a", "x" * 65_536])
    table = {"episode": [1] * 10_000, "observation": symbols}
    found = batches(write(tmp_path / "log.parquet", table, store_schema=False))
    assert sum(map(len, found)) == 10_000
    assert max(map(len, found)) * 65_536 / 2 <= 1 << 26


def test_a_list_past_the_limit_is_refused_with_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr("spectrail.data.formats.parquet.LONGEST_LIST", 100)
    for lists in ([["a"] * 101], [["a"] * 101, *[["b"]] * 50]):
        with pytest.raises(InputError, match=r"a list of 101 items.*a row for each event"):
            batches(write(tmp_path / "log.parquet", {"observations": lists}))


def test_text_in_a_record_is_read_across_row_groups(tmp_path):
    pages = [{"name": name} for name in "ab" * 3_000 + "cd" * 3_000]
    table = {"episode": [1] * len(pages), "page": pages}
    path = write(tmp_path / "log.parquet", table, row_group_size=6_000)
    found = batches(path, observation=("page.name",))
    assert [{"name": n} for batch in found for n in batch.observation[0].to_pylist()] == pages


def test_row_groups_count_though_the_footers_total_is_zero(tmp_path):
    path = write(tmp_path / "log.parquet", {"a": [1, 2, 3, 4, 5, 6]})
    total = b"\x16\x0c\x19\x1c"  # six rows, and then a list of one row group
    assert path.read_bytes().count(total) == 1
    path.write_bytes(path.read_bytes().replace(total, b"\x16\x00\x19\x1c"))
    assert pq.read_metadata(path).num_rows == 0
    assert columns(path) == {"a": [1, 2, 3, 4, 5, 6]}
