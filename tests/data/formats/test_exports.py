"""What other tools write is read rightly, or refused for its true cause."""

import gzip
import re

import pytest
from support.input_logs import batches, columns, episodes, write

from spectrail.errors import InputError

DATE_AND_TIME = {"order": "D,T", "date_format": "%y%m%d"}
RIGHT = {"1": ["a", "b", "c"]}


def log_of(tmp_path, header, *rows, name="log.csv"):
    return write(tmp_path / name, "\n".join([header, *rows, ""]))


@pytest.mark.parametrize(
    ("header", "c_a_b", "flags"),
    [
        ("event_date,event_time", ["2026-06-02,0:09", "2026-06-01,9:05", "2026-06-01,23:00"], {}),
        ("date,loggedAt", [f"2026-06-01,2026-06-01T0{hour}:00:00Z" for hour in (9, 7, 8)], {}),
        ("occurredAt", ["1780000009", "1780000001500", "1780000004"], {}),
        ("ts", [f"2026-06-01 10:00:00:{millis}" for millis in (100, 9, 80)], {}),
        ("ts", ["26/01/02 08:00", "25/12/30 08:00", "26/01/01 08:00"], {"date_format": "%y/%m/%d"}),
        ("D,T", ["260602,5", "260601,90000", "260601,235959"], DATE_AND_TIME),
    ],
)
def test_orders(tmp_path, header, c_a_b, flags):
    rows = (f"1,{when},{symbol}" for when, symbol in zip(c_a_b, "cab", strict=True))
    assert episodes(log_of(tmp_path, f"session,{header},event", *rows), **flags) == RIGHT


def test_the_offsets_that_are_advised_for_zones_work(tmp_path):
    rows = [
        "1,2026-11-01 01:10:00 PST,b",
        "1,2026-11-01 01:40:00 PDT,a",
        "1,2026-11-01 02:00 PST,c",
    ]
    path = log_of(tmp_path, "session,ts,event", *rows)
    with pytest.raises(InputError, match=r"abbreviation \(PDT, PST\)") as refusal:
        episodes(path)
    for zone, offset in re.findall(r"s/( \w+)/( [-+]\d+)/", str(refusal.value)):
        path.write_text(path.read_text().replace(zone, offset))
    assert episodes(path) == RIGHT


@pytest.mark.parametrize("marker", ["NA", r"\N", "null"])
def test_markers_among_numbers_are_null_ids(tmp_path, marker):
    path = log_of(tmp_path, "session,event", "1,a", f"{marker},z", "1,b", "1,c")
    assert (episodes(path), batches(path)[0].nulls) == (RIGHT, 1)


@pytest.mark.parametrize(
    ("notes", "advice", "flags"),
    [
        (['"5 inch', "", 'nail 5"'], "--quote none", {"quote": "none"}),
        (['"open', "", ""], "--quote none", {"quote": "none"}),
        (["", r'"say \"x\",\"y\""', ""], r"--escape '\'", {"escape": "\\"}),
        (["", r"x\,y", ""], r"--escape '\'", {"escape": "\\"}),
        (["", "'x,y'", ""], '--quote "\'"', {"quote": "'"}),
    ],
)
def test_other_quoting_is_named_and_can_be_given(tmp_path, caplog, notes, advice, flags):
    rows = (f"1,{symbol},{note}" for symbol, note in zip("abc", notes, strict=True))
    path = log_of(tmp_path, "session,event,note", *rows)
    with pytest.raises(InputError) as refusal:
        episodes(path)
    assert advice in str(refusal.value)
    assert (episodes(path, **flags), caplog.text) == (RIGHT, "")


def test_escaped_quotes_stop_only_in_a_column_that_is_read(tmp_path):
    path = log_of(tmp_path, "session,event,note", "1,a,", r'1,b,"say \"x\""', "1,c,")
    assert episodes(path) == RIGHT
    with pytest.raises(InputError, match="--accept escaped-quotes"):
        episodes(path, observation=("note",))
    assert episodes(path, observation=("note",), escape="\\") == {"1": ['say "x"']}


def test_lines_within_a_value_and_paths_that_end_in_a_backslash_are_no_fault(tmp_path, caplog):
    rows = ['1,a,"two\nlines"', '1,b,"C:\\logs\\"', '1,c,"x ""y"""']
    assert (episodes(log_of(tmp_path, "session,event,note", *rows)), caplog.text) == (RIGHT, "")


@pytest.mark.parametrize("flags", [{"quote": "''"}, {"escape": ","}, {"escape": '"'}])
def test_a_mark_that_cannot_quote_is_refused(tmp_path, flags):
    with pytest.raises(InputError, match=f"--{next(iter(flags))}"):
        episodes(log_of(tmp_path, "session,event", "1,a"), **flags)


def test_row_names_as_r_writes_them(tmp_path):
    rows = (f'"{number}" 1 {number} "{symbol}"' for number, symbol in enumerate("abc", 1))
    assert episodes(log_of(tmp_path, '"session" "step" "event"', *rows, name="log.txt")) == RIGHT


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xes", '<?xml version="1.0"?>\n<log>\n<trace/>\n</log>\n', "XES.*pm4py"),
        ("a.xml", '<?xml version="1.0"?>\n<rows/>\n', "it is XML"),
        ("a.json", '{"session": 1, "event": "a"}{"session": 1, "event": "b"}', "line breaks.*jq"),
        ("a.log", '10.0.0.1 - - [01/Jun/2026:10:00:00 +0000] "GET /a HTTP/1.1" 200\n' * 3, "Raw"),
        ("a.log", "2026-06-01 10:00:00,120 INFO worker 7 started job 12\n" * 3, "Raw log"),
    ],
)
def test_true_causes(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        episodes(write(tmp_path / name, content))


def test_a_given_encoding_is_strict(tmp_path):
    path = write(tmp_path / "log.csv", "session,event\n1,café\n".encode("cp1252"))
    assert episodes(path, encoding="cp1252") == {"1": ["café"]}
    for encoding in ("utf-8", "ascii"):
        with pytest.raises(InputError, match=encoding):
            episodes(path, encoding=encoding)


@pytest.mark.parametrize("names", ["a.json.gz b.json c.json", "x.log.2.gz x.log.1 x.log"])
def test_compressed_files_vouch_for_their_plain_kin(tmp_path, names):
    for step, name in enumerate(names.split()):
        line = f'{{"session": 1, "step": {step}, "event": "{"abc"[step]}"}}\n'.encode()
        write(tmp_path / name, gzip.compress(line) if name.endswith("gz") else line)
    write(tmp_path / "about.txt", "Not a log.")
    assert episodes(tmp_path) == RIGHT


@pytest.mark.parametrize(
    ("first", "day", "said"),
    [
        ("7,x,46030", "4602", "serial dates, such as 46030"),
        ("NA,x,", "2026-01-0", None),
    ],
)
def test_marks_of_a_spreadsheet_on_a_table(tmp_path, caplog, first, day, said):
    rows = (f"{n},x,{day}{n}" for n in range(1, 10))
    columns(log_of(tmp_path, "spend,plan,signup_date", first, *rows))
    assert said in caplog.text if said else not caplog.text
