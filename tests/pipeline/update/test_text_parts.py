"""A large text file is read in parts, and holds the same events as when it is read whole."""

import csv
import gzip
import io
import json

import pytest
from support.stores import assert_holds, episodes_in, job_of, rows_of

import spectrail
from spectrail.data.formats import lines
from spectrail.errors import InputError
from spectrail.state.catalog import Catalog
from spectrail.state.manifest import Store

ROWS = [(episode, step // 2, symbol) for episode, step, symbol in rows_of(range(150))]
HEADER = ["episode", "step", "observation", "note"]


@pytest.fixture(autouse=True)
def small_parts(monkeypatch, no_fsync):
    monkeypatch.setattr(lines, "PART_BYTES", 3_000)
    monkeypatch.setattr(lines, "HEAD_BYTES", 400)
    monkeypatch.setattr(lines, "BLOCK_BYTES", 1_000)


def as_csv(note=lambda row: "é", rows=ROWS, **dialect):
    text = io.StringIO()
    writer = csv.writer(text, **dialect)
    writer.writerows([HEADER, *((*row, note(number)) for number, row in enumerate(rows))])
    return text.getvalue()


def build(tmp_path, small_basis, content, name="log.csv", **flags):
    (tmp_path / "logs").mkdir(exist_ok=True)
    (tmp_path / "logs" / name).write_bytes(content)
    flags |= {"store": tmp_path / "store", "basis_from": small_basis, "no_solve": True}
    return spectrail.build(tmp_path / "logs", **flags)


def units_of(store):
    return Catalog.read(job_of(store), Store(store).current().sketched.catalog).units


JSON_LINES = "\n".join(json.dumps(dict(zip(HEADER, row, strict=False))) for row in ROWS)
CUT = {
    "plain": as_csv().encode(),
    "no last line break": as_csv(lineterminator="\n").encode().strip(),
    "marked, with totals": as_csv().encode("utf-8-sig") + b"Total,1,2,3\r\n",
    "windows-1252": as_csv().encode("cp1252"),
    "quoted": as_csv(lambda row: 'a "b", c', quoting=csv.QUOTE_ALL).encode(),
    "some line breaks": as_csv(lambda row: "x\ny" * (row % 37 == 0)).encode(),
    "json lines": JSON_LINES.encode(),
}
WHOLE = {
    "compressed": gzip.compress(as_csv(lambda row: hex(row**9)).encode()),
    "utf-16": as_csv().encode("utf-16"),
    "carriage returns": as_csv(lineterminator="\r").encode(),
    "rows within values": as_csv(lambda row: "x\n1,0,a,x\n2,0,b,x\n3,0,c,x").encode(),
}


@pytest.mark.parametrize("kind", CUT | WHOLE)
def test_a_file_is_cut_only_between_rows(small_basis, tmp_path, kind):
    content = (CUT | WHOLE)[kind]
    assert len(content) > 2 * lines.PART_BYTES
    build(tmp_path, small_basis, content, encoding="cp1252" if kind == "windows-1252" else None)
    assert_holds(tmp_path / "store", episodes_in(ROWS))
    assert (len(units_of(tmp_path / "store")) > 1) == (kind in CUT)


def test_a_value_that_looks_like_many_rows_is_never_misread(small_basis, tmp_path):
    content = as_csv(lambda row: "x\n" + "1,0,a,x\n" * 900 if row == 500 else "").encode()
    with pytest.raises(InputError, match="compress the file with gzip"):
        build(tmp_path, small_basis, content)


@pytest.mark.parametrize("was_cut", [False, True])
def test_a_file_keeps_its_parts_when_it_is_read_again(small_basis, tmp_path, monkeypatch, was_cut):
    monkeypatch.setattr(lines, "PART_BYTES", 3_000 if was_cut else 10**9)
    build(tmp_path, small_basis, CUT["plain"])
    monkeypatch.setattr(lines, "PART_BYTES", 2_000)
    late = [(episode, 99, "a") for episode in range(0, 150, 7)]  # so every unit must be saved
    built = build(tmp_path, small_basis, as_csv(rows=late).encode(), "more.csv")
    assert built.events_read == len(late)
    assert_holds(tmp_path / "store", episodes_in(ROWS + late))


def test_an_interrupted_reading_of_the_whole_is_no_first_part(small_basis, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(lines, "PART_BYTES", 10**9)
        patch.setattr("spectrail.update.mirror.add_up", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            build(tmp_path, small_basis, CUT["plain"])
    spectrail.build(tmp_path / "logs", tmp_path / "store", basis_from=small_basis, no_solve=True)
    assert_holds(tmp_path / "store", episodes_in(ROWS))


def test_rows_that_are_episodes_keep_their_numbers(small_basis, tmp_path):
    episodes = episodes_in(ROWS) * 2
    content = "\n".join(json.dumps({"observations": episode}) for episode in episodes)
    build(tmp_path, small_basis, content.encode(), "log.jsonl")
    assert_holds(tmp_path / "store", episodes)
    assert len(units_of(tmp_path / "store")) == 1


def test_the_sample_of_a_table_does_not_follow_the_units(tmp_path):
    rows = [f"{row % 2},{row // 2 % 3},{row % 5}" for row in range(2_500)]
    (log := tmp_path / "table.csv").write_text("\n".join(["a,b,c", *rows]))
    keys = []
    for unit_events in (1, 10**6):
        store = tmp_path / f"store-{unit_events}"
        built = spectrail.build(log, store, family="tree", no_solve=True, unit_events=unit_events)
        units = [job_of(store).open(unit.ref) for unit in units_of(store)]
        assert (built.events, len(units) > 1) == (len(rows), unit_events == 1)
        keys.append({key for unit in units for key in unit.read("sample_key").tolist()})
    assert keys[0] == keys[1]
    assert len(keys[0]) == len(rows)
