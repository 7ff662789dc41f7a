"""Each odd log gives the digest of its clean, grouped twin under the same basis."""

import gzip
from datetime import UTC, timedelta
from itertools import pairwise

import pandas as pd
import pyarrow as pa
import pytest
from support.input_logs import csv_text, json_text, shop_episodes, shop_rows, write

import spectrail
from spectrail.errors import BadFileError

ROWS = shop_rows(120)


def build(logs, store, **flags):
    return spectrail.build(logs, store=str(store), no_solve=True, threads=1, **flags)


def clean_log(folder, episodes):
    return str(write(folder / "clean.parquet", {"observations": list(episodes)}))


@pytest.fixture(scope="module")
def twin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("twin")
    result = build(clean_log(folder, shop_episodes(ROWS).values()), folder / "store")
    return str(folder / "store"), result.digest


def spreadsheet(folder):
    rows = [row | {"timestamp": f"{row['timestamp']:%d.%m.%Y %H:%M:%S}"} for row in ROWS]
    text = csv_text([{k.title(): v for k, v in row.items()} for row in rows], delimiter=";")
    content = f"Export;;;;\n;;;;\n{text}".replace("\n", "\r\n").encode("utf-8-sig")
    return str(write(folder / "export.csv", content)), {}


def three_writers(folder):
    write(folder / "a.csv.gz", gzip.compress(csv_text(ROWS[:40]).encode("utf-16")))
    epochs = [
        r | {"timestamp": r["timestamp"].replace(tzinfo=UTC).timestamp()} for r in ROWS[40:80]
    ]
    write(folder / "b.jsonl", json_text(epochs))
    rows = [*ROWS[80:], ROWS[0] | {"event": None}]
    write(folder / "c.parquet", pa.Table.from_pylist(rows), use_deprecated_int96_timestamps=True)
    return str(folder), {}


def ids_in_folders(folder):
    for name in {row["session_id"] for row in ROWS}:
        table = pa.Table.from_pylist([row for row in ROWS if row["session_id"] == name])
        for bot in ("true", "false"):
            path = folder / f"bot={bot}" / f"session_id={name}" / "0.parquet"
            write(path, table.drop_columns("session_id"))
    return str(folder), {"where": ["bot = false"]}


def in_memory(folder):
    return pd.DataFrame(ROWS).astype({"event": "category"}), {"order": "position"}


@pytest.mark.parametrize("make", [spreadsheet, three_writers, ids_in_folders, in_memory])
def test_odd_logs(tmp_path, twin, make):
    logs, flags = make(tmp_path / "log")
    assert build(logs, tmp_path / "store", basis_from=twin[0], **flags).digest == twin[1]


def test_nights_in_other_formats_and_a_half_written_one(tmp_path, twin):
    logs, store = tmp_path / "log", tmp_path / "store"
    write(logs / "1.parquet", pa.Table.from_pylist(ROWS[:40]))
    build(str(logs), store, basis_from=twin[0])
    write(
        logs / "2.tsv", csv_text([dict(reversed(r.items())) for r in ROWS[40:80]], delimiter="\t")
    )
    write(logs / "3.jsonl", json_text(ROWS[80:])[:-50])
    with pytest.raises(BadFileError, match=r"3\.jsonl"):
        build(str(logs), store)
    assert build(str(logs), store, skip_bad_files=True).events == 80
    write(logs / "3.jsonl", json_text(ROWS[80:]))
    assert build(str(logs), store).digest == twin[1]


def test_a_gap_makes_sessions(tmp_path):
    sessions = []
    ordered = sorted(ROWS, key=lambda row: (row["session_id"], row["timestamp"]))
    for before, row in pairwise([{"session_id": None}, *ordered]):
        is_same = before["session_id"] == row["session_id"]
        if not is_same or row["timestamp"] - before["timestamp"] > timedelta(days=3):
            sessions.append([])
        sessions[-1].append(row["event"])
    clean = build(clean_log(tmp_path, sessions), tmp_path / "clean")
    logs, _ = spreadsheet(tmp_path)
    found = build(logs, tmp_path / "store", basis_from=str(tmp_path / "clean"), gap="3d")
    assert (found.episodes, found.digest) == (len(sessions), clean.digest)


def test_a_table_in_csv(tmp_path):
    rows = [{"event": r["event"], "price": r["price"], "paid": r["price"] > 900} for r in ROWS]
    rows[3]["price"] = None
    path = write(tmp_path / "clean.parquet", pa.Table.from_pylist(rows))
    clean = build(str(path), tmp_path / "clean", family="tree", bins=4)
    rows = [
        row | {"price": f"{row['price']:.2f}".replace(".", ",") if row["price"] else "NA"}
        for row in rows
    ]
    path = write(tmp_path / "odd.csv", csv_text(rows[::-1], delimiter=";") + ";;\n")
    found = build(str(path), tmp_path / "odd", family="tree", basis_from=str(tmp_path / "clean"))
    assert (found.events, found.digest) == (len(rows), clean.digest)
