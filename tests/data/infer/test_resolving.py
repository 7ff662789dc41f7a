import logging
import subprocess
import sys

import pytest
from support.input_logs import open_log, write

from spectrail.errors import InputError

TIMES = ["2026-01-01 10:00", "2026-01-01 11:00"]


def layout_of(tmp_path, names, **flags):
    table = {n: TIMES if "time" in n.lower() or "date" in n else [1, 2] for n in names.split()}
    return open_log(write(tmp_path / "log.parquet", table), **flags)[1]


@pytest.mark.parametrize(
    ("names", "flags", "expected"),
    [
        ("episode session_id step timestamp event observation", {}, "episode step observation"),
        ("user_id sessionId date Timestamp event_name", {}, "sessionId Timestamp event_name"),
        (
            "case:concept:name concept:name time:timestamp",
            {},
            "case:concept:name time:timestamp concept:name",
        ),
        ("case_id activity", {}, "case_id None activity"),
        ("user_id step timestamp event", {"gap": "30m"}, "user_id timestamp event"),
        ("episode step observation", {"episode": "none", "order": "none"}, "None None observation"),
        ("episode event activity", {"action": "activity"}, "episode None event"),
        ("a b c", {"episode": "A", "order": "b", "observation": ("c",)}, "a b c"),
    ],
)
def test_parts_are_found(tmp_path, names, flags, expected):
    layout = layout_of(tmp_path, names, **flags)
    assert f"{layout.episode} {layout.order} {layout.observation[0]}" == expected


@pytest.mark.parametrize(
    ("names", "flags", "cause"),
    [
        ("episode page", {}, "no column 'observation'.*'episode', 'page'.*--observation COL"),
        ("id observation", {}, "'id', 'observation'.*--episode COL.*--episode none"),
        ("episode event activity", {}, "several.*'event', 'activity'.*--observation"),
        ("session_id case_id event", {}, "several.*--episode"),
        ("episode time timestamp event", {}, "several.*--order"),
        ("episode event", {"order": "evnt"}, "did you mean 'event'.*--order"),
        ("episode event", {"gap": "30m"}, "--gap needs.*--order"),
        ("episode step event", {"gap": "30m"}, "--gap 1800 if they are seconds"),
        ("episode time event", {"gap": "30"}, "not a duration"),
        ("episode time event", {"date_format": "DD/MM/YYYY"}, "strptime"),
        ("episode time event", {"date_format": "%Q"}, "strptime"),
    ],
)
def test_what_cannot_be_settled_names_the_flag(tmp_path, names, flags, cause):
    with pytest.raises(InputError, match=cause):
        layout_of(tmp_path, names, **flags)


def test_gaps_are_in_the_order_columns_units(tmp_path):
    assert layout_of(tmp_path, "episode step event", gap="2").gap == 2
    assert layout_of(tmp_path, "episode time event", gap="1h30m").gap == 5400 * 10**9
    assert layout_of(tmp_path, "episode step event", gap="1s", date_format="ms").gap == 10**9


def test_choices_and_doubts_are_logged(tmp_path, caplog):
    caplog.set_level(logging.INFO, "spectrail")
    layout_of(tmp_path, "episode step observation")
    layout_of(tmp_path, "user_id time event", gap="30m", observation=("event",))
    assert caplog.messages == ["Using column 'user_id' as the episode, 'time' as the order."]
    layout_of(tmp_path, "user_id logged_time event")
    assert "--gap 30m" in caplog.text


def test_a_column_added_later_is_not_preferred(tmp_path):
    table = {"episode": [1, 1], "time": TIMES, "event": [1, 2]}
    write(tmp_path / "1.parquet", table)
    write(tmp_path / "2.parquet", table | {"step": [1, 2]})
    assert open_log(tmp_path)[1].order == "time"


def test_a_users_lists_are_not_joined_unasked(tmp_path):
    table = {"user_id": [1, 1], "time": TIMES, "observations": [[1], [2]]}
    layout = open_log(write(tmp_path / "log.parquet", table))[1]
    assert (layout.is_list, layout.episode, layout.order) == (True, None, None)


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        ("episode,observation\n", {}, "no rows"),
        ("id,kind,what\n1,session,event\n2,a,b\n", {}, "'id', 'kind', 'what'"),
        ('episode,observations\n1,"[1, 2]"\n', {}, "lists as text.*--split"),
        ("episode,step,observation\n1,cart,a\n", {}, "'cart' is not.*--order none"),
        ("episode,step,observation\n1,,a\n", {}, "has no values.*--order none"),
        ("0,1,0\n1,1,0\n", {"family": "tree"}, "header row"),
    ],
)
def test_logs_that_cannot_be_meant_so_are_refused(tmp_path, content, flags, cause):
    with pytest.raises(InputError, match=cause):
        open_log(write(tmp_path / "log.csv", content), **flags)


def test_reading_does_not_import_pandas(tmp_path):
    write(tmp_path / "1.csv", 'case,time,event\na,13/01/2026,"1"\na,14/01/2026,\n')
    write(tmp_path / "2.jsonl", '{"case": 1, "time": "2026-01-15", "event": 2}\n')
    write(tmp_path / "3.parquet", {"case": [1, 2], "time": TIMES, "event": [1.0, None]})
    script = f"""
import sys
from spectrail.data.infer.resolve import ReadSettings, resolve_layout
from spectrail.data.read import batches as reading
from spectrail.data.sources.files import list_logs
found = list_logs([{str(tmp_path)!r}])
resolved = resolve_layout(found, ReadSettings(where=("time > 2026-01-01",)))
print(sum(len(b) for f in found for b in reading.read_events(f, resolved)), "pandas" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "3 False\n"
