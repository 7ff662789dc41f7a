"""A misread log is read right, or stops with advice that reads it right. A sound one goes on."""

import gzip
import random
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pytest
from support.funnel import (
    START,
    at,
    episodes_of,
    export,
    follow,
    late,
    saved,
    seconds,
    shuffled,
    visits,
)
from support.input_logs import batches, columns, csv_text, write
from support.stores import QUICK, fresh_digest, job_of

import spectrail
from spectrail.data.checks import preview
from spectrail.data.values import findings
from spectrail.state.manifest import Store
from spectrail.workers.task.receipts import SpanCounts

ROWS = visits()
MIXED = shuffled(ROWS)
RIGHT = episodes_of(ROWS)
DAYS = [[row for row in ROWS if row["visit"] // 50 == day] for day in range(3)]
PAGES = ["home", "search", "item", "cart", "pay"]


def pick(seed, row, choices):
    return random.Random(f"{seed} {row['row']}").choice(choices)


def hour(row):
    return START + timedelta(hours=row["visit"])


def each_day(**columns):
    return {f"day-{day}.csv": export(rows, **columns) for day, rows in enumerate(DAYS)}


def lists(make, **more):
    return {"log.jsonl": [{"events": make(each)} | more for each in RIGHT]}


def assert_holds(folder, episodes):
    digest = fresh_digest(pa.table({"events": episodes}), folder / "store", folder)
    assert spectrail.status(folder / "store")["digest"] == digest


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Of the clean log."""
    store = tmp_path_factory.mktemp("funnel") / "store"
    spectrail.build(pa.Table.from_pylist(export(ROWS)), store=store, **QUICK)
    return store


@pytest.fixture
def logs(tmp_path):
    def logs(files):
        for name, rows in ({"log.csv": files} if isinstance(files, list) else files).items():
            (saved if isinstance(rows, list) else write)(tmp_path / "logs" / name, rows)
        return tmp_path / "logs"

    return logs


@pytest.fixture
def build(store, logs, tmp_path):
    def build(files=None, **flags):
        is_built = (tmp_path / "store" / "manifests").exists()
        flags = {"basis_from": None if is_built else store, "no_solve": True} | flags
        return spectrail.build(logs(files or {}), store=tmp_path / "store", **flags)

    return build


PUSHES = [late(row, 9_000) | {"none": True, "page": "home"} for row in ROWS[::9]]
STAGED = [late(r, n) | {"stage": stage} for r in ROWS for n, stage in enumerate(["begin", "end"])]
RETRIED = MIXED + [late(row, 600) for row in ROWS[::7]]
QUOTED = {20: '"red shoes', 150: '27"'}
# The files, the flags, and the flags that the data settles or else the finding that stops.
MISREAD = {
    "times by another name, newest first": (
        export(ROWS[::-1], timestamp=None, logged=at),
        {},
        {"order": "logged"},
    ),
    "seconds by a name that says nothing": (
        export(MIXED, timestamp=None, t=seconds),
        {},
        {"order": "t"},
    ),
    "two clocks that disagree": (
        export(MIXED, timestamp=None, made=at, got=lambda r: late(r, pick(0, r, [1, 300]))["at"]),
        {},
        "no-order",
    ),
    "the time so far, and no other order": (
        export(MIXED, timestamp=None, x=lambda r: 1.5 * r["elapsed"]),
        {},
        "no-order",
    ),
    "ties and a counter": (
        export(MIXED, timestamp=hour, hit=lambda r: r["n"]),
        {},
        {"then_by": ["hit"]},
    ),
    "days, and the time so far": (
        export(MIXED, timestamp=lambda r: hour(r).date(), timeframe=lambda r: r["elapsed"]),
        {},
        "ties",
    ),
    "a step that is a stage": (
        export(MIXED, step=lambda r: PAGES.index(r["page"])),
        {},
        {"order": "timestamp"},
    ),
    "seconds beside milliseconds": (
        export(MIXED, timestamp=None, seq=lambda r: seconds(r) * pick(0, r, [1, 1000])),
        {},
        {"date_format": "epoch"},
    ),
    "plain seconds, newest first": (
        export(ROWS[::-1], timestamp=None, uptime=lambda r: seconds(r) % 10**6),
        {},
        "no-order",
    ),
    "ties in a file that runs newest first": (
        export(ROWS[::-1], timestamp=lambda r: r["at"] - timedelta(seconds=seconds(r) % 300)),
        {},
        {"newest_first": True},
    ),
    "the server's clock beside the client's": (
        export(ROWS, timestamp=lambda r: late(r, pick(0, r, [1, 300]))["at"], client_ts=at),
        {},
        "contradicted-order",
    ),
    "retries with a number": (export(RETRIED, event_index=lambda r: r["n"]), {}, "retries"),
    "retries": (
        export(RETRIED, event_id=lambda r: f"e{r['row']}"),
        {},
        {"unique": "event_id"},
    ),
    "retries with a token by any name": (
        export(RETRIED, nonce=lambda r: f"a{r['row']:x}"),
        {},
        "retries",
    ),
    "steps that come twice": (
        export(ROWS + ROWS[::9], timestamp=None, step=lambda r: r["n"]),
        {},
        "copies",
    ),
    "an id for none": (
        export(ROWS + PUSHES, session_id=lambda r: -1 if "none" in r else r["visit"]),
        {},
        "placeholder-id",
    ),
    "ids that start again, with steps": (
        each_day(session_id=lambda r: r["visit"] % 50, timestamp=None, step=lambda r: r["n"]),
        {},
        "restarted-ids",
    ),
    "ids that start again, with times": (
        each_day(session_id=lambda r: f"s{r['visit'] % 50}"),
        {},
        "restarted-ids",
    ),
    "ids that start again, with no order": (
        each_day(session_id=lambda r: r["visit"] % 50, timestamp=None),
        {},
        "restarted-ids",
    ),
    "ids that start again within one file": (
        export(ROWS, session_id=lambda r: r["visit"] % 50),
        {},
        "reused-ids",
    ),
    "ids that each shop counts off": (
        export(ROWS, session_id=lambda r: r["visit"] // 3, shop=lambda r: "abc"[r["visit"] % 3]),
        {},
        "reused-ids",
    ),
    "sessions numbered within each member": (
        export(ROWS, session_id=lambda r: r["visit"] % 3 + 1, who=lambda r: f"m{r['visit'] // 3}"),
        {},
        "reused-ids",
    ),
    "sessions numbered within each user": (
        export(ROWS, session_id=lambda r: r["visit"] % 3 + 1, user_id=lambda r: r["visit"] // 3),
        {},
        "shared-ids",
    ),
    "start and complete rows": (export(STAGED, phase=lambda r: r["stage"]), {}, "lifecycle"),
    "two stray quotes": (
        {
            "log.tsv": "session_id\ttimestamp\tevent\tquery\n"
            + "".join(
                f"{r['visit']}\t{r['at']}\t{r['page']}\t{QUOTED.get(n, '')}\n"
                for n, r in enumerate(ROWS)
            )
        },
        {},
        "stray-quotes",
    ),
    "a switch to JSON": (
        {"a.csv": export(DAYS[0]), "b.json": export(DAYS[1]), "c.json": export(DAYS[2])}
        | {"stats.json": [{"rows": 5}], "plot.png": b"\x89PNG\0"},
        {},
        {},
    ),
    "a number after the extension": (
        {f"events.csv00{day}": export(rows) for day, rows in enumerate(DAYS)},
        {},
        {},
    ),
    "a row of types": (
        {
            "log.csv": csv_text(export(ROWS)).replace(
                "\n", "\nUInt64,DateTime,Nullable(String)\n", 1
            )
        },
        {},
        {},
    ),
    "a warehouse's null": (
        export(ROWS + PUSHES, event=lambda r: "\\N" * ("none" in r) or r["page"]),
        {},
        {},
    ),
    "a warehouse's null, escaped": (
        export(ROWS + PUSHES, event=lambda r: "\\N" * ("none" in r) or r["page"]),
        {"escape": "\\"},
        {},
    ),
    "a symbol with no time": (
        export(
            ROWS, timestamp=lambda r: None if r["page"] == "pay" else r["at"], n=lambda r: r["n"]
        ),
        {},
        "untimed-events",
    ),
    "a symbol with only a date": (
        export(ROWS, timestamp=lambda r: r["at"].date() if r["page"] == "pay" else r["at"]),
        {},
        "untimed-events",
    ),
    "a default time": (
        export(ROWS + PUSHES, timestamp=lambda r: datetime(2000, 1, 1) if "none" in r else r["at"]),
        {},
        "missing-times",
    ),
    "a tool's word for null": (
        export(ROWS + PUSHES, event=lambda r: "NULL" * ("none" in r) or r["page"]),
        {},
        "null-symbol",
    ),
    "times that stand for none": (
        export(ROWS + PUSHES, timestamp=lambda r: datetime(1970, 1, 1) if "none" in r else r["at"]),
        {},
        "missing-times",
    ),
    "zeros that stand for none": (
        export(ROWS + PUSHES, timestamp=lambda r: 0 if "none" in r else seconds(r)),
        {},
        "missing-times",
    ),
    "padding": (lists(lambda each: (each + ["<pad>"] * 40)[:40]), {}, "padding"),
    "padding in front": (lists(lambda each: ([""] * 40 + each)[-40:]), {}, "padding"),
    "padding of each batch": (
        lists(lambda each: each + ["PAD"] * (-len(each) % 4)),
        {},
        "padding",
    ),
    "printed tuples": ({"log.csv": lists(lambda e: str(tuple(e)))["log.jsonl"]}, {}, "text-lists"),
    "paths": (lists(" > ".join), {}, "text-lists"),
    "printed lists": ({"log.csv": lists(str)["log.jsonl"]}, {}, "text-lists"),
    "words with an id": (
        [{"session_id": n, "event": " ".join(each)} for n, each in enumerate(RIGHT)],
        {},
        "text-lists",
    ),
    "lists and their times, out of order": (
        {
            "log.jsonl": [
                {"events": [r["page"] for r in own], "when": list(map(seconds, own))}
                for own in ([r for r in MIXED if r["visit"] == n] for n in range(150))
            ]
        },
        {},
        {"order": "when"},
    ),
}


@pytest.mark.parametrize("case", MISREAD)
def test_a_misread_log_is_settled_or_its_advice_mends_it(build, tmp_path, case):
    files, flags, outcome = MISREAD[case]
    _, stops = follow(build, files, **flags)
    assert_holds(tmp_path, RIGHT)
    if isinstance(outcome, str):
        assert stops == [outcome]
    else:
        assert stops == []
        assert outcome.items() <= spectrail.status(tmp_path / "store")["settings"].items()
    assert build().events_read == 0


@pytest.mark.parametrize("case", MISREAD)
def test_evaluate_reads_it_as_a_build_does(store, logs, case):
    files, flags, outcome = MISREAD[case]
    result, stops = follow(spectrail.evaluate, store, logs(files), idle="none", **flags)
    clean = spectrail.evaluate(store, pa.table({"events": RIGHT}))
    assert stops == ([outcome] if isinstance(outcome, str) else [])
    assert (result["events"], result["episodes"]) == (len(ROWS), len(RIGHT))
    assert result["bits_per_event"] == pytest.approx(clean["bits_per_event"])


TWICE = {
    "beside its own archive": {
        "a.csv": export(ROWS),
        "a.csv.gz": gzip.compress(csv_text(export(ROWS)).encode()),
    },
    "a day, in another order": each_day() | {"again.parquet": export(shuffled(DAYS[1]))},
    "exports that overlap": {"a.csv": export(ROWS[:300]), "b.csv": export(ROWS[260:])},
    "within one sorted file": export(sorted(ROWS + DAYS[1], key=lambda row: row["row"])),
    "lists": lists(list) | {"more.jsonl": lists(list)["log.jsonl"]},
}


@pytest.mark.parametrize("case", TWICE)
def test_rows_that_came_twice_stop_until_they_are_accepted(build, store, tmp_path, case):
    with pytest.raises(spectrail.InputError, match=r"twice.*--accept copies"):
        build(TWICE[case])
    with pytest.raises(spectrail.InputError, match="--accept copies"):
        spectrail.score(store, tmp_path / "logs", tmp_path / "scores")
    assert not list((tmp_path / "scores").glob("*.parquet"))
    assert build(accept="copies").events > len(ROWS)


CLICKED = [row for row in ROWS for _ in range(pick(1, row, [1] * 9 + [2]))]
SPREAD = [late(row, 86_400 * row["n"] + 3_600) | {"day": row["n"] % 4} for row in ROWS]
SOUND = {
    "double clicks": (export(CLICKED), CLICKED),
    "double clicks, dealt among files": (
        {f"{n}.csv": export(shuffled(CLICKED)[n::3]) for n in range(3)},
        CLICKED,
    ),
    "real ties": (export(ROWS, timestamp=hour, position=lambda r: pick(0, r, range(99))), ROWS),
    "a dwell and no order": (
        export(ROWS, timestamp=None, time_on_page=lambda r: pick(0, r, range(999))),
        ROWS,
    ),
    "an item's date and no order": (
        export(ROWS, timestamp=None, due=lambda r: START.date() + timedelta(pick(0, r, range(99)))),
        ROWS,
    ),
    "steps, and a clock that is a little off": (
        export(ROWS, step=lambda r: r["n"], timestamp=lambda r: late(r, pick(0, r, [0, 40]))["at"]),
        ROWS,
    ),
    "long cases in daily files": (
        {f"{day}.csv": export([r for r in SPREAD if r["day"] == day]) for day in range(4)},
        ROWS,
    ),
    "a price that was set before": (
        export(ROWS, priced_at=lambda r: late(r, -pick(0, r, range(40_000)))["at"]),
        ROWS,
    ),
    "a budget and no order": (export(ROWS, timestamp=None, left=lambda r: 99 - r["n"]), ROWS),
    "a help desk's workers": (
        export(
            ROWS, session_id=None, episode=lambda r: r["visit"], user_id=lambda r: pick(0, r, "abc")
        ),
        ROWS,
    ),
    "a day's report and a broken workbook": (
        each_day() | {"day-3.png": b"\x89PNG\0", "users.xlsx": b"PK\x03\x04" + bytes(99)},
        ROWS,
    ),
    "a login": (export(ROWS, user_id=lambda r: f"{'au'[r['n'] > 0]}{r['visit']}"), ROWS),
    "a long history": (
        export(ROWS, timestamp=lambda r: r["at"] - timedelta(days=150 * r["visit"])),
        ROWS,
    ),
}


@pytest.mark.parametrize("case", SOUND)
def test_a_sound_log_goes_on_with_every_event(build, case):
    files, rows = SOUND[case]
    result = build(files)
    assert (result.events, result.episodes) == (len(rows), len(RIGHT))


def test_numbered_patients_may_come_back_on_other_days(build):
    numbers = [random.Random(day).sample(range(100), 50) for day in range(3)]
    files = each_day(session_id=None, patient=lambda r: numbers[r["visit"] // 50][r["visit"] % 50])
    assert build(files, episode="patient").episodes == len({n for day in numbers for n in day})


# No flag can mend these. The files, and the events that are read once the finding is accepted.
BEYOND_FLAGS = {
    "other-files": (each_day() | {"day-3.avro": b"Obj\x01"}, len(ROWS)),
    "null-files": (
        each_day() | {"day-2.csv": export(DAYS[2], event=lambda r: "", name=lambda r: r["page"])},
        len(DAYS[0] + DAYS[1]),
    ),
    "near-twins": (
        each_day() | {"day-2.csv": export(DAYS[2], event=lambda r: r["page"].upper())},
        len(ROWS),
    ),
    "rounded-ids": (
        export(ROWS, session_id=lambda r: f"{1.7e12 + 3e6 * r['visit']:.5E}"),
        len(ROWS),
    ),
    "unknown-symbols": (export(ROWS, event=lambda r: f"/{r['page']}"), len(ROWS)),
}


@pytest.mark.parametrize("kind", BEYOND_FLAGS)
def test_what_no_flag_mends_stops_every_command(build, store, tmp_path, kind):
    files, events = BEYOND_FLAGS[kind]
    with pytest.raises(spectrail.InputError, match=f"--accept {kind}"):
        build(files)
    with pytest.raises(spectrail.InputError, match=f"--accept {kind}"):
        spectrail.evaluate(store, tmp_path / "logs")
    with pytest.raises(spectrail.InputError, match=f"--accept {kind}"):
        spectrail.score(store, tmp_path / "logs", tmp_path / "scores")
    assert not list((tmp_path / "scores").glob("*.parquet"))
    assert build(accept=kind).events == events


def test_a_stop_leaves_the_store_as_it_was_and_acceptance_is_saved(build, tmp_path):
    before = build({"0.csv": export(DAYS[0])})
    night = export(DAYS[1], session_id=lambda r: r["visit"] if r["visit"] % 5 else -1)
    with pytest.raises(spectrail.InputError, match="'session_id != -1' --rebase now"):
        build({"1.csv": night})
    assert spectrail.status(tmp_path / "store")["digest"] == before.digest
    assert build(accept="placeholder-id").events_read == len(night)
    assert build(accept="copies").events_read == 0
    build({"2.csv": export(DAYS[2], session_id=lambda r: r["visit"] if r["visit"] % 5 else -1)})
    assert spectrail.status(tmp_path / "store")["settings"]["accept"] == [
        "copies",
        "placeholder-id",
    ]
    with pytest.raises(spectrail.InputError, match="names no finding"):
        build(accept="everything")


def test_a_built_store_stops_for_a_flag_that_a_new_one_would_settle(build, tmp_path):
    build({"0.csv": export(DAYS[0], event_id=lambda r: r["row"])})
    night = export(DAYS[1] + DAYS[2] + DAYS[2][::5], event_id=lambda r: r["row"])
    assert follow(build, {"1.csv": night})[1] == ["retries"]
    assert_holds(tmp_path, RIGHT)


def test_accepting_keeps_a_flag_from_being_settled(build):
    rows = export(RETRIED, event_id=lambda r: r["row"])
    assert "read with --unique event_id" in build(rows).warnings[0]
    assert build(accept="retries", rebase="now").events == len(RETRIED)


def test_a_model_scores_a_log_that_lacks_a_settled_column(build, tmp_path):
    build(export(ROWS[::-1], timestamp=None, logged=at), no_solve=False, **QUICK)
    result = spectrail.evaluate(tmp_path / "store", pa.table({"events": RIGHT}))
    assert result["events"] == len(ROWS)


@pytest.mark.parametrize(
    ("column", "value", "kind"),
    [
        ("session_id", -1, "placeholder-id"),
        ("session_id", 424_242, "giant-id"),
        ("timestamp", datetime(1970, 1, 1), "missing-times"),
    ],
)
def test_what_lies_deep_in_a_file_shows_in_the_full_read(
    build, store, tmp_path, monkeypatch, column, value, kind
):
    monkeypatch.setattr(preview, "EVENTS", 100)
    deep = [row | {column: value} for row in export([late(r, 1) for r in ROWS[200:]])]
    files = {"log.parquet": export(ROWS) + deep}
    assert build(files, dry_run=True).warnings == []
    with pytest.raises(spectrail.InputError, match=kind):
        build()
    assert follow(build)[1] == [kind]  # again, from the work that the first try left
    assert_holds(tmp_path, RIGHT)
    result, stops = follow(spectrail.evaluate, store, tmp_path / "logs")
    assert (result["events"], stops) == (len(ROWS), [kind])


@pytest.mark.parametrize(("value", "kind"), [("1.77E+12", "rounded-ids"), (-1, "placeholder-id")])
def test_one_spoilt_file_shows_in_the_full_read(build, monkeypatch, value, kind):
    monkeypatch.setattr(preview, "PLACES", 1)
    files = each_day() | {"day-1.csv": export(DAYS[1][:60], session_id=lambda r: value)}
    assert build(files, dry_run=True).warnings == []
    with pytest.raises(spectrail.InputError, match=f"--accept {kind}"):
        build()


def test_minutes_are_not_taken_for_hours(build):
    rows = export(ROWS, timestamp=None, t=lambda r: _clock(r["elapsed"] / 4)[2:])
    with pytest.raises(spectrail.InputError, match="--accept short-durations"):
        build(rows, time="t", basis_from=None)


def test_score_goes_on_with_a_runaway_episode(store, logs, tmp_path):
    robot = [late(ROWS[0], n) | {"visit": 777} for n in range(400)]
    result = spectrail.score(store, logs(export(ROWS + robot)), tmp_path / "scores")
    assert result["strangest"][0]["episode"] in (5777, "5777")
    assert "One id, session_id '5777'" in result["warnings"][0]


def test_one_stray_time_does_not_close_the_running_episodes(build):
    running = build(export(ROWS), idle="1d").running
    stray = late(ROWS[-1], 9 * 86_400) | {"visit": 999}
    result, stops = follow(build, {"stray.csv": export([stray])})
    assert (stops, result.running) == (["stray-time"], running)
    assert running > 25


def _clock(seconds):
    return f"{int(seconds) // 3600}:{int(seconds) // 60 % 60:02}:{int(seconds) % 60:02}"


TIMES = {
    "digits": (lambda r: f"{r['at']:%Y%m%d%H%M%S}", "timestamp"),
    "digits by a name that says nothing": (lambda r: f"{r['at']:%Y%m%d%H%M%S}", "t"),
    "digits with milliseconds": (lambda r: f"{r['at']:%Y%m%d%H%M%S}000", "timestamp"),
    "digits with a short year": (lambda r: f"{r['at']:%y%m%d%H%M%S}", "timestamp"),
    "pandas' durations": (lambda r: f"0 days 0{_clock(r['elapsed'])}", "t"),
    "Python's durations": (lambda r: str(timedelta(1, r["elapsed"] - 100)), "t"),
    "ISO's durations": (lambda r: f"PT{r['elapsed'] // 60:g}M{r['elapsed'] % 60:g}S", "t"),
    "Go's durations": (lambda r: f"{r['elapsed'] // 60:g}m{r['elapsed'] % 60:g}s", "t"),
}


@pytest.mark.parametrize("case", TIMES)
def test_times_in_any_spelling_give_the_true_gaps(logs, tmp_path, case):
    spelt, name = TIMES[case]
    path = logs(export(MIXED, **{"timestamp": None, name: spelt}))
    spectrail.build(path, store=tmp_path / "store", time=name, no_solve=True)
    layout = Store(tmp_path / "store").current().sketched.layout
    (batch,) = batches(path, layout)
    assert layout.counts_seconds
    times = dict(zip((row["row"] for row in MIXED), batch.columns["time"], strict=True))
    since_start = [times[row["row"]] - times[row["row"] - row["n"]] for row in ROWS]
    assert since_start == pytest.approx([row["elapsed"] for row in ROWS], abs=1e-3)


@pytest.mark.parametrize(
    ("more", "flags", "said"),
    [
        ({}, {}, "give --time timestamp"),
        ({"timestamp": None, "step": lambda r: r["n"]}, {}, "'step' contradicts"),
        ({"timestamp": None}, {}, "out of the files' order"),
        ({}, {"order": "timestamp"}, "steps back"),
    ],
)
def test_the_time_spent_on_each_event_is_no_clock(build, more, flags, said):
    rows = export(ROWS, dwell=lambda r: pick(0, r, range(5, 900)), **more)
    with pytest.raises(spectrail.InputError, match=f"{said}.*--accept not-a-clock"):
        build(rows, time="dwell", basis_from=None, **flags)


def _trials(next_state):
    """A light that the action "go" switches, in rows of (state, action)."""
    rng, rows = random.Random(0), []
    for episode in range(60):
        state = "red"
        for step in range(8):
            action = rng.choice(["go", "stop"])
            after = {"red": "green", "green": "red"}[state] if action == "go" else state
            rows.append({"episode": episode, "step": step, "observation": state, "act": action})
            rows[-1] |= {"then": after} if next_state else {}
            state = after
    return rows


@pytest.mark.parametrize("next_state", [True, False])
def test_an_action_that_follows_its_observation(build, tmp_path, next_state):
    _, stops = follow(build, _trials(next_state), action="act", basis_from=None)
    assert stops == ["action-timing"] * (not next_state)
    assert spectrail.status(tmp_path / "store")["settings"]["action_timing"] == "after"
    build(action_timing="before", rebase="now")
    assert spectrail.status(tmp_path / "store")["settings"]["action_timing"] == "before"


def test_an_action_that_led_to_its_observation(build):
    rows = [row | {"observation": row.pop("then")} for row in _trials(True)]
    rows = [{name: row[name] for name in ("episode", "step", "observation", "act")} for row in rows]
    assert build(rows, action="act", basis_from=None).warnings == []


def test_split_also_cuts_the_columns_that_run_beside_the_observation(logs):
    text = 'user,path,how,at\nu,"a|b||c",x|y|z|x,3|1|2|4\nu,,,\nv,d,y,9\n'
    flags = {"observation": ("path",), "action": "how", "order": "at", "split": "|"}
    (batch,) = batches(logs({"log.csv": text}), **flags)
    assert batch.observation[0].to_pylist() == ["a", "b", "c", "d"]
    assert (batch.action.to_pylist(), batch.order.tolist()) == (list("xyxy"), [3, 1, 4, 9])


def test_text_in_another_encoding_stops_and_the_flag_reads_it(build, tmp_path):
    words = dict(zip(PAGES, ["главная", "поиск", "товар", "корзина", "оплата"], strict=True))
    files = {"log.csv": csv_text(export(ROWS, event=lambda r: words[r["page"]])).encode("cp1251")}
    with pytest.raises(spectrail.BadFileError, match=r"log\.csv: it is not in utf-8.*--encoding"):
        build(files, basis_from=None)
    build(basis_from=None, encoding="cp1251")
    assert_holds(tmp_path, [[words[page] for page in each] for each in RIGHT])


def test_a_file_with_the_logs_columns_is_not_passed_over_in_silence(build):
    with pytest.raises(spectrail.InputError, match=r"a\.csv\.old has the log's columns"):
        build({"a.csv": export(DAYS[0]), "a.csv.old": export(DAYS[1])})
    assert build(accept="other-files").events == len(DAYS[0])


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("32,2026-03-01 10:00,7\n" + "35,2026-03-02 11:00,9\n" * 9, "no-header"),
        ("red,1.5,yes\n" + "red,2.5,no\nblue,3,yes\n" * 5, "no-header"),
        ("size,weight\ncm,kg\n" + "1,2\n3,4\n" * 5, "second-header"),
        ("country,2024,2025,2026\n" + "DE,1,2,3\nFR,3,2,1\n" * 5, None),
        ("0,1,2\n" + "1,0,1\n0,1,1\n" * 5, None),
    ],
)
def test_a_tables_first_rows(logs, text, kind):
    path = logs({"table.csv": text})
    if kind:
        with pytest.raises(spectrail.InputError, match=f"--accept {kind}"):
            columns(path)
    assert len(columns(path, accept=(kind,))) == text.partition("\n")[0].count(",") + 1


def test_an_accountants_brackets_are_negative(logs):
    path = logs({"table.csv": 'gain,note\n"(1,200.50)",(1)\n30,(2)\n(4),(1)\n'})
    assert columns(path) == {"gain": [-1200.5, 30, -4], "note": ["(1)", "(2)", "(1)"]}


@pytest.mark.parametrize(
    "spelt",
    [
        lambda n: f"{'-' * (n < 0)}${abs(n):,.2f}",
        lambda n: f"(£{-n:.2f})" if n < 0 else f"£{n:.2f}",
        lambda n: f"{n:,.2f} €".translate(str.maketrans(",.", ".,")),
        lambda n: f"{abs(n):.2f}{'-' * (n < 0)}",
    ],
)
def test_prices_are_numbers(logs, spelt):
    prices = [37.25 * n for n in range(-20, 60)]
    rows = [{"price": spelt(n), "plan": f"${5 + int(n) % 2}"} for n in prices]
    found = columns(logs(rows))
    assert (found["price"], set(found["plan"])) == (prices, {"$5", "$6"})


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
@pytest.mark.parametrize("spelt", ["{} kg", "{}%", "{}$ {}€"])
def test_amounts_with_units_are_no_labels(build, name, spelt):
    forms = spelt.split() if "$" in spelt else [spelt]
    files = {name: export(ROWS, size=lambda r: forms[r["visit"] % len(forms)].format(r["visit"]))}
    with pytest.raises(spectrail.InputError, match=r"'size' holds amounts.*--accept units"):
        build(files, attribute="size", basis_from=None)
    assert build().events == len(ROWS)  # it is no matter while no flag names the column


def test_the_docs_list_every_finding():
    page = (Path(__file__).parents[3] / "docs/reference/findings.md").read_text(encoding="utf-8")
    assert findings.tables() in page


def read_as_version_0_2(patch):
    patch.setattr("spectrail.update.checks.findings_in", lambda *_: [])
    patch.setattr("spectrail.update.mirror.check_read", lambda *_: None)
    patch.setattr("spectrail.workers.episodes.read.note_signs", lambda *_: None)
    patch.setattr("spectrail.data.formats.delimited._NULL", "no such cell")
    patch.setattr("spectrail.data.infer.resolve.check_cells", lambda *_: [])
    patch.setattr("spectrail.data.symbols.numeric.numbers_in", lambda *_: None)
    noted = SpanCounts.of
    patch.setattr(SpanCounts, "of", lambda span: replace(noted(span), signs=None))


def test_an_earlier_store_stops_for_numbers_that_it_took_for_labels(build, tmp_path, monkeypatch):
    rows = export(visits(300), amount=lambda r: str(7 * (r["visit"] // 2)))
    with monkeypatch.context() as patch:
        read_as_version_0_2(patch)
        build({"log.jsonl": rows}, attribute="amount", basis_from=None)
    assert follow(build)[1] == ["old-attribute"]
    assert job_of(tmp_path / "store").coder.attributes["amount"].is_binned


def test_an_earlier_store_stops_for_a_table_with_no_header(build, monkeypatch):
    with monkeypatch.context() as patch:
        read_as_version_0_2(patch)
        build({"t.csv": "red,1.5\n" + "red,2.5\nblue,3\n" * 9}, family="tree", basis_from=None)
    with pytest.raises(spectrail.InputError, match="--accept no-header"):
        build()


@pytest.mark.parametrize(
    ("files", "kind"),
    [
        (MISREAD["times by another name, newest first"][0], "no-order"),
        (MISREAD["ids that start again, with times"][0], "restarted-ids"),
        (MISREAD["a symbol with no time"][0], "untimed-events"),
        (MISREAD["a warehouse's null"][0], None),
    ],
)
def test_a_store_of_an_earlier_release_is_checked_once(build, tmp_path, monkeypatch, files, kind):
    with monkeypatch.context() as patch:
        read_as_version_0_2(patch)
        build(files)
    assert follow(build)[1] == [kind] * bool(kind)
    assert_holds(tmp_path, RIGHT)
    monkeypatch.setattr("spectrail.update.recheck._recount", None)
    assert build().events_read == 0
