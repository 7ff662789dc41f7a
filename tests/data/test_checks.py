"""Each kind of misreading is found, and the flags that the finding gives read the log rightly."""

import random
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest
from support.input_logs import csv_text, json_text, open_log, write

from spectrail.data.checks import preview as previews
from spectrail.data.checks.before import findings_in
from spectrail.data.checks.ids import lone_events
from spectrail.data.checks.preview import Part, preview_of
from spectrail.data.read.batches import group_sizes
from spectrail.data.values.findings import spelt

START = datetime(2026, 3, 13, 23, 50)
PAGES = ["home", "search", "item", "cart", "pay"]


def visits(count=30, seed=0):
    """Rows with all that is true of them; tests choose what the export keeps."""
    rng, rows = random.Random(seed), []
    for visit in range(count):
        moment = START + timedelta(seconds=17 * visit)
        for step in range(rng.randint(3, 8)):
            moment += timedelta(seconds=rng.randint(5, 90), milliseconds=rng.randrange(1000))
            page = rng.choice(PAGES)
            rows.append({"visit": visit, "n": step, "at": moment, "page": page, "row": len(rows)})
    return rows


def export(rows, **columns):
    usual = {"session_id": lambda r: 5000 + r["visit"], "event": lambda r: r["page"]}
    columns = {name: make for name, make in (usual | columns).items() if make}
    return [{name: make(row) for name, make in columns.items()} for row in rows]


def seconds(row):
    return int((row["at"] - datetime(1970, 1, 1)).total_seconds())


def at(row):
    return row["at"]


ROWS = visits()
SHUFFLED = random.Random(1).sample(ROWS, len(ROWS))
RIGHT = sorted([row["page"] for row in ROWS if row["visit"] == n] for n in range(30))


def saved(folder, rows, form):
    if form == "parquet":
        return write(folder / "log.parquet", pa.Table.from_pylist(rows))
    return write(folder / f"log.{form}", (csv_text if form == "csv" else json_text)(rows))


def look(path, how=findings_in, **flags):
    files, layout = open_log(path, **flags)
    parts = [Part(file, range(len(group_sizes(file, layout)))) for file in files]
    preview = preview_of(parts, layout, False)
    return how(preview) if how else preview


def episodes_seen(path, **flags):
    preview = look(path, None, **flags)
    cuts = np.flatnonzero(~preview.is_pair) + 1
    return sorted(each.tolist() for each in np.split(preview["event"].values.to_pylist(), cuts))


def late(row, seconds):
    return row | {"at": row["at"] + timedelta(seconds=seconds)}


def delayed(row):
    return late(row, 200 * (row["row"] % 2) + 1)["at"]


def minute(row):
    return row["at"].replace(second=0, microsecond=0)


PUSHES = [late(row, 9_000) | {"none": True, "page": "push"} for row in ROWS[::9]]
ROBOT = [late(ROWS[0], n) | {"visit": 777, "page": "home"} for n in range(400)]
RETRIED = SHUFFLED + [late(row, 600) for row in ROWS[::7]]
STAGED = [late(r, n) | {"stage": stage} for r in ROWS for n, stage in enumerate(["begin", "end"])]
MENDED = {
    "ties and a counter": (
        export(SHUFFLED, timestamp=minute, hit=lambda r: r["n"]),
        "--then-by hit",
    ),
    "ties and an offset": (
        export(SHUFFLED, timestamp=minute, log_id=lambda r: 7 * r["row"]),
        "--then-by log_id",
    ),
    "ties and a finer time": (export(SHUFFLED, timestamp=minute, device=at), "--then-by device"),
    "a day beside a finer time": (
        export(SHUFFLED, day=lambda r: r["at"].date(), logged=at),
        "--order logged",
        {"order": "day"},
    ),
    "a step that is a stage": (
        export(SHUFFLED, step=lambda r: PAGES.index(r["page"]), logged=at),
        "--order logged",
    ),
    "an order of arrival": (
        export(ROWS, timestamp=delayed, sent=at),
        "--order sent",
    ),
    "a clock that a counter contradicts": (
        export(ROWS, timestamp=delayed, hit_no=lambda r: r["n"]),
        "--order hit_no",
    ),
    "no order, but times": (export(SHUFFLED, moment=at), "--order moment"),
    "no order, but a counter": (export(SHUFFLED, hit=lambda r: r["n"]), "--order hit"),
    "a time of day": (
        export(SHUFFLED, day=lambda r: r["at"].date(), clock=lambda r: r["at"].time()),
        "--order day,clock",
        {"order": "clock"},
    ),
    "two units": (
        export(SHUFFLED, t=lambda r: seconds(r) * 1000 ** (r["row"] % 2)),
        "--date-format epoch",
        {"order": "t"},
    ),
    "two units, of which one was named": (
        export(SHUFFLED, timestamp=lambda r: seconds(r) * 1000 ** (r["row"] % 2)),
        "--date-format epoch",
        {"date_format": "ms"},
    ),
    **{
        f"the id {none}": (
            export(
                ROWS + PUSHES,
                session_id=lambda r, none=none: none if "none" in r else f"s-{r['visit']}",
                timestamp=at,
            ),
            f"--where 'session_id != {shown}'",
        )
        for none, shown in [("-1", "-1"), ("0", "0"), ("(not set)", '"(not set)"')]
    },
    "a robot": (export(ROWS + ROBOT, timestamp=at), "--where 'session_id != 5777'"),
    "sessions numbered for each user": (
        export(
            ROWS,
            session_id=lambda r: r["visit"] % 3 + 1,
            user_id=lambda r: f"u{r['visit'] // 3}",
            timestamp=at,
        ),
        "--episode user_id --episode session_id",
    ),
    "ids that are mostly null": (
        export(
            ROWS,
            session_id=lambda r: r["visit"] if r["page"] == "pay" else None,
            cookieId=lambda r: f"c{r['visit']}",
            hit_id=lambda r: r["row"],
            timestamp=at,
        ),
        "--episode cookieId",
    ),
    "retries": (
        export(RETRIED, timestamp=at, dedupe_key=lambda r: f"k{r['row']}"),
        "--unique dedupe_key",
    ),
    "retries whose ids start again": (
        export(RETRIED, timestamp=at, event_id=lambda r: r["n"]),
        "--unique event_id",
    ),
    "a lifecycle": (
        export(STAGED, timestamp=at, phase=lambda r: r["stage"], task_id=lambda r: r["row"]),
        "--where 'phase = end'",
    ),
}


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("case", MENDED)
def test_the_advice_gives_the_right_episodes_and_ends_the_finding(tmp_path, case, form):
    rows, advice, *given = MENDED[case]
    path, flags = saved(tmp_path, rows, form), next(iter(given), {})
    assert episodes_seen(path, **flags) != RIGHT
    (finding,) = look(path, **flags)
    assert spelt(finding.remedies[0].flags) == advice
    flags = flags | finding.remedies[0].flags
    assert (episodes_seen(path, **flags), look(path, **flags)) == (RIGHT, [])


def long_id(row):
    return random.Random(row["visit"]).randrange(10**18, 2 * 10**18)


@pytest.mark.parametrize(
    ("columns", "said"),
    [
        ({"timestamp": minute}, "are both at '2026-03-"),
        ({"timestamp": lambda r: f"{seconds(r):.5E}"}, "too few digits"),
        ({"timestamp": lambda r: np.float32(seconds(r))}, "steps of 128"),
        ({"session_id": lambda r: int(float(long_id(r)))}, "look rounded"),
        ({"session_id": lambda r: round(long_id(r), -4)}, "look rounded"),
        ({"session_id": lambda r: f"{long_id(r):.5E}"}, "look rounded"),
        ({"session_id": lambda r: str(r["visit"]) if r["n"] else "NULL"}, "The id 'NULL'"),
    ],
)
def test_what_else_is_named(tmp_path, columns, said):
    rows = export(ROWS, **{"timestamp": at} | columns)
    table = {name: pa.array([row[name] for row in rows]) for name in rows[0]}
    (finding,) = look(write(tmp_path / "log.parquet", table))
    assert said in finding.said
    assert repr(next(iter(columns))) in finding.said


HARMLESS = {
    "properties": {
        "price": lambda r: r["row"] * 7919 % 500,
        "item_id": lambda r: PAGES.index(r["page"]),
        "released_at": lambda r: START - timedelta(hours=PAGES.index(r["page"]) * 7),
        "due_date": lambda r: (START + timedelta(r["row"] % 11)).date(),
        "browser": lambda r: "ab"[r["row"] % 2],
        "event_id": lambda r: r["row"],
        "payload": lambda r: {"text": "x" * 500, "list": [1, r["row"]]},
    },
    "a later clock": {"received_at": delayed},
    "a login": {"user_id": lambda r: f"u{r['visit']}" if r["n"] else "anonymous"},
    "workers": {"session_id": None, "case_id": lambda r: r["visit"], "user": lambda r: r["n"]},
    "letters as ids": {"session_id": lambda r: chr(65 + r["visit"] % 26) + "AB"[r["visit"] // 26]},
    "ids from zero": {"session_id": lambda r: r["visit"]},
    "signed ids": {"session_id": lambda r: r["visit"] - 15},
    "long ids": {"session_id": long_id},
    "snowflakes": {"session_id": lambda r: long_id(r) >> 12 << 12},
    "times as ids": {"session_id": lambda r: (1_772_000_000_123 + 977 * r["visit"]) * 10**6},
    "time since the start": {"timestamp": lambda r: f"00:{r['n']:02}:00"},
}


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("case", HARMLESS)
def test_no_false_alarm(tmp_path, case, form):
    rows = export(SHUFFLED, **{"timestamp": at} | HARMLESS[case])
    assert look(saved(tmp_path, rows, form)) == []


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_lists_of_records_whose_times_are_out_of_order(tmp_path, form):
    hits = [[] for _ in range(30)]
    for row in SHUFFLED:
        hits[row["visit"]].append({"tags": ["a"], "on": {"page": row["page"]}, "ts": seconds(row)})
    path = saved(tmp_path, [{"hits": each} for each in hits], form)
    (finding,) = look(path, observation=("hits.on.page",))
    assert finding.remedies[0].flags == {"order": "hits.ts"}
    assert look(path, observation=("hits.on.page",), order="hits.ts") == []


def test_lone_events_are_explained(tmp_path):
    rows = export(ROWS, session_id=lambda r: r["row"], tab_id=lambda r: r["visit"])
    finding = lone_events(look(saved(tmp_path, rows, "csv"), None))
    assert finding.remedies[0].flags == {"episode": "tab_id"}


def test_a_preview_is_small_and_reaches_from_the_first_row_to_the_last(tmp_path, monkeypatch):
    monkeypatch.setattr(previews, "EVENTS", 240)
    for part in range(4):
        numbers = range(1000 * part, 1000 * part + 1000)
        table = {"episode": [n // 300 for n in numbers], "step": numbers, "event": ["a"] * 1000}
        write(tmp_path / f"{part}.parquet", table, row_group_size=100)
    preview = look(tmp_path, None)
    assert (len(preview), preview.order[0], preview.order[-1] // 100) == (240, 0, 39)
    assert not preview.is_whole
