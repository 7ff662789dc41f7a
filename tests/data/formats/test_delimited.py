import bz2
import csv
import gzip
import io
import lzma
import unicodedata
import zipfile

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.input_logs import (
    batches,
    columns,
    csv_text,
    episodes,
    open_log,
    shop_episodes,
    shop_rows,
    write,
)

from spectrail.data.formats import lines
from spectrail.errors import BadFileError, InputError

ROWS = shop_rows()
TEXT = csv_text(ROWS)
HEADER, BODY = TEXT.split("\n", 1)
TRUTH = shop_episodes(ROWS)


def zipped(members):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as writer:
        for name, text in members.items():
            writer.writestr(name, text)
    return archive.getvalue()


def after_third_row(line):
    rows = TEXT.split("\n")
    return "\n".join([*rows[:4], line, *rows[4:]])


COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
    "zip": lambda data: zipped({"log.csv": data, "__MACOSX/._log.csv": ""}),
}
SAME = {
    **{f"separator {s!r}": csv_text(ROWS, delimiter=s) for s in ",;\t| "},
    **{name: TEXT.encode(name) for name in ("utf-8-sig", "utf-16", "utf-32")},
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "mixed line ends": TEXT.replace("\n", "\r\n", 9),
    "no last line end": TEXT.rstrip(),
    "blank lines": "\n" + after_third_row("") + "\n\n",
    "line of spaces": after_third_row("   "),
    "bare separators": after_third_row(",,,,") + ",,,,\n,,\n",
    "all quoted": csv_text(ROWS, quoting=csv.QUOTE_ALL),
    "padded": csv_text(ROWS, delimiter="\t", quoting=csv.QUOTE_ALL).replace("\t", ", "),
    "spaces around a value": TEXT.replace(",pay,", ", pay ,", 1),
    "decomposed accents": unicodedata.normalize("NFD", TEXT),
    "title": "Shop events, January\n\n" + TEXT,
    "padded title": "Shop events,,,,\n,,,,\n" + TEXT,
    "export details": "Exported:,2026-03-01\nBy:,ops\n# filter: none\n" + TEXT,
    "group names": "Who,When,What,,\n" + TEXT,
    "separator line": "sep=;\n" + csv_text(ROWS, delimiter=";"),
    "header case": HEADER.upper() + "\n" + BODY,
    "header spaces": HEADER.replace(",", " ,") + " \n" + BODY,
    "header words": "Session ID,Timestamp,Event,Position,Price\n" + BODY,
    "separator after rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "separator after the header": HEADER + ",\n" + BODY,
    "separator after both": TEXT.replace("\n", ",\n"),
    "reversed columns": csv_text([dict(reversed(row.items())) for row in ROWS]),
    "pandas index": csv_text([{"": n} | row for n, row in enumerate(ROWS)]),
    "lines in another column": csv_text([row | {"note": 'a\n"b",\nc'} for row in ROWS]),
    "joined files": after_third_row(HEADER),
    "totals": TEXT + "Total,,,619560,90210.5\n",
}


@pytest.mark.parametrize("name", SAME)
def test_spellings_of_one_log_read_alike(tmp_path, name):
    path = write(tmp_path / "log.CSV", SAME[name])
    assert episodes(path) == TRUTH
    assert sum(batch.nulls for batch in batches(path)) == 0
    _, first_night = open_log(write(tmp_path / "first.csv", TEXT))
    assert episodes(path, first_night) == TRUTH


@pytest.mark.parametrize("name", [name for name in SAME if name != "separator ' '"])
def test_tables_need_no_usual_names(tmp_path, name):
    read = columns(write(tmp_path / "table.csv", SAME[name]))
    read = {name.lower(): values for name, values in read.items()}
    for name in ("event", "position", "price"):
        assert read[name] == [row[name] for row in ROWS]


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_files_are_read_whole_or_refused(tmp_path, suffix):
    packed = COMPRESSORS[suffix](TEXT.encode())
    files, layout = open_log(write(tmp_path / f"log.csv.{suffix}", packed))
    assert episodes(files[0].url, layout) == TRUTH
    with pytest.raises(BadFileError, match=rf"cut\.csv\.{suffix}"):
        episodes(write(tmp_path / f"cut.csv.{suffix}", packed[:-40]), layout)


@pytest.mark.parametrize(
    ("spell", "separator"),
    [
        (lambda x: f"{x:.2f}", ","),
        (lambda x: f"{x:.8e}", ","),
        (lambda x: f"{x:,.2f}", ","),
        (lambda x: f"{x:.2f}".replace(".", ","), ";"),
        (lambda x: f"{x:.2f}".replace(".", ","), ","),
        (lambda x: f"{x:,.2f}".translate({44: ".", 46: ","}), ";"),
        (lambda x: f"{x:,.2f}".translate({44: "\xa0", 46: ","}), "\t"),
    ],
)
def test_numbers_go_by_value(tmp_path, spell, separator):
    rows = [row | {name: spell(row[name]) for name in ("position", "price")} for row in ROWS]
    path = write(tmp_path / "log.csv", csv_text(rows, delimiter=separator))
    assert episodes(path, order="position", observation=("price",)) == shop_episodes(ROWS, "price")


def test_a_mark_that_could_be_either_is_refused(tmp_path):
    path = write(tmp_path / "log.csv", "episode;step;observation\na;700;x\na;1.050;y\n")
    with pytest.raises(InputError, match=r"'1\.050' is a decimal one or separates thousands"):
        episodes(path)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["3", "3.0", "NA", ""], [3, 3, None, None]),
        (["TRUE", "false", "NA"], [True, False, None]),
        (["007", "7"], ["007", "7"]),
        (["4.10", "4.1"], ["4.10", "4.1"]),
        (["3,4", "1,0"], ["3,4", "1,0"]),
        (["EU", "NA"], ["EU", "NA"]),
        (["1", "-", "2"], ["1", "-", "2"]),
        (["a", " ", "b"], ["a", " ", "b"]),
        (["9007199254740993", "1"], [2**53 + 1, 1]),
    ],
)
def test_text_is_a_number_only_where_the_whole_column_is(tmp_path, cells, expected):
    path = write(tmp_path / "t.csv", csv_text([{"id": "x", "value": cell} for cell in cells]))
    assert columns(path)["value"] == expected


def test_a_code_in_a_later_night_is_not_taken_for_a_number(tmp_path):
    _, layout = open_log(write(tmp_path / "1.csv", "episode,observation\na,7\n"))
    later = write(tmp_path / "2.csv", "episode,observation\na,007\na,7.0\na,oops\na,NA\n")
    assert episodes(later, layout) == {"a": ["007", "7", "oops"]}


@pytest.mark.parametrize("stray", ["kg", "$12.50"])
def test_a_cell_that_spoils_a_column_of_numbers_is_named(tmp_path, caplog, stray):
    columns(write(tmp_path / "t.csv", csv_text([ROWS[0] | {"price": stray}, *ROWS])))
    assert f"'price' looks like numbers, but values such as '{stray}'" in caplog.text


def test_other_encodings_take_a_flag(tmp_path):
    path = write(tmp_path / "log.csv", "episode,observation\na,Баре\n".encode("cp1251"))
    assert episodes(path, encoding="cp1251") == {"a": ["Баре"]}
    with pytest.raises(InputError, match=r"log\.csv: it is not in utf-8.*0xc1.*--encoding"):
        episodes(path)
    unmarked = write(tmp_path / "wide.csv", TEXT.encode("utf-16-le"))
    with pytest.raises(InputError, match="--encoding utf-16-le"):
        episodes(unmarked)
    assert episodes(unmarked, encoding="utf-16-le") == TRUTH
    with pytest.raises(InputError, match="not in ascii"):
        episodes(path, encoding="ascii")
    with pytest.raises(InputError, match="'klingon' is not known"):
        episodes(path, encoding="klingon")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXT + "s1,2026-03-0", "has 2 fields, but the header has 5"),
        (after_third_row("s1,2026-03-01,a,b,1,2"), "has 6 fields"),
        ("```csv\n" + TEXT + "```\n", "the row '```'"),
        (TEXT + 's1,2026-03-01,pay,1,"2', "never closed"),
        ('session_id\ttimestamp\tevent\na\t2026-01-01\t"x\nb\t2026-01-01\t"y\n', "never closed"),
        (after_third_row("s1,yesterday,pay,1,2"), "'yesterday' is not a date"),
        (TEXT.replace("event", "kind", 1), "no column 'event'.*'kind'.*--observation"),
        (TEXT.replace("price", "event", 1), "several columns could be 'event'"),
        (BODY, "has no column"),
        (b"", "0 bytes"),
        (bytes(range(256)) * 4 + bytes(64), "has no column|not a Parquet, CSV"),
        (zipped({"[Content_Types].xml": "", "xl/a": ""}), "spreadsheet"),
        (zipped({"a.csv": TEXT, "b.csv": TEXT}), "archive of 2 files"),
    ],
    ids=lambda value: value if len(value) < 50 else "",
)
def test_a_faulty_night_is_refused_by_name(tmp_path, content, cause):
    _, layout = open_log(write(tmp_path / "first.csv", TEXT))
    with pytest.raises(BadFileError, match=rf"later\.csv: .*({cause})"):
        episodes(write(tmp_path / "later.csv", content), layout)


@pytest.mark.parametrize("content", [HEADER, HEADER + "\n\n", "\n", gzip.compress(b"", mtime=0)])
def test_a_night_without_rows_is_no_fault(tmp_path, content):
    write(tmp_path / "1.csv", TEXT)
    write(tmp_path / "2.csv", content)
    assert episodes(tmp_path) == TRUTH


def test_a_header_cut_short_is_not_an_empty_night(tmp_path):
    _, layout = open_log(write(tmp_path / "1.csv", TEXT))
    with pytest.raises(BadFileError):
        episodes(write(tmp_path / "2.csv", "sessi"), layout)


CELLS = st.text('aé,;"\n 表', min_size=1, max_size=6).map(lambda text: f"x{text}x")


@settings(max_examples=25)
@given(
    st.lists(CELLS, min_size=1, max_size=30),
    st.integers(1, 40),
    st.sampled_from(["utf-8", "utf-16"]),
)
def test_blocks_may_end_anywhere(tmp_path_factory, cells, block, encoding):
    rows = [{"episode": "a", "observation": cell, "note": cell} for cell in cells]
    path = write(tmp_path_factory.mktemp("log") / "log.csv", csv_text(rows).encode(encoding))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "HEAD_BYTES", 128)
        patch.setattr(lines, "BLOCK_BYTES", block)
        assert episodes(path) == {"a": cells}
        assert [row for batch in batches(path) for row in batch.rows] == list(range(len(cells)))


@pytest.mark.parametrize(
    ("name", "cases", "events"), [("sepsis", 1050, 15214), ("receipt", 1434, 8577)]
)
def test_public_exports_need_no_flags(shared_data, name, cases, events):
    found = episodes(shared_data / "sequences" / name / "export.csv")
    assert (len(found), sum(map(len, found.values()))) == (cases, events)


def test_a_file_of_100_000_columns_is_refused(tmp_path):
    more = range(100_000)
    header = ",".join(["episode", "observation", *(f"c{n}" for n in more)])
    (tmp_path / "wide.csv").write_text(f"{header}\n1,a{',0' * len(more)}\n")
    with pytest.raises(InputError, match="100,002 columns, and the limit is 20,000"):
        episodes(tmp_path / "wide.csv")
