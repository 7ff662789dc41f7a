from datetime import UTC, datetime, timedelta, timezone
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.input_logs import (
    batches,
    csv_text,
    episodes,
    open_log,
    shop_episodes,
    shop_rows,
    write,
)

from spectrail.data.infer.resolve import resolve_layout
from spectrail.data.read.batches import read_events
from spectrail.data.read.order import order_keys, order_values, session_starts
from spectrail.data.sources.files import list_logs
from spectrail.data.values import arrays
from spectrail.data.values.layout import Layout, ReadSettings
from spectrail.data.values.times import parse_day
from spectrail.data.values.typed import Spelling
from spectrail.errors import BadFileError, InputError
from spectrail.workers.task.spans import survey_files

ROWS = shop_rows()
TIMES = [row["timestamp"].replace(tzinfo=UTC) for row in ROWS]
ZONES = [UTC, timezone(timedelta(hours=5, minutes=30)), timezone(timedelta(hours=-8))]


def log_of(tmp_path, stamps, name="log.csv"):
    rows = [row | {"timestamp": stamp} for row, stamp in zip(ROWS, stamps, strict=False)]
    return write(tmp_path / name, csv_text(rows))


def times_in(path, layout=None, **flags):
    layout = layout or open_log(path, **flags)[1]
    return [t for b in batches(path, layout) for t in order_values(b.order, layout).to_pylist()]


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S.%f", "%Y-%m-%d %H:%M:%S UTC"),
        *("%Y-%m-%d %H:%M:%S,000", "%Y/%m/%d %H:%M:%S", "%Y%m%dT%H%M%S", "%Y-%m-%dT%H:%M:%S%z"),
        *("%d/%m/%Y %H:%M:%S", "%d.%m.%Y %H:%M:%S", "%d-%m-%y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p"),
        *("%d %b %Y %H:%M:%S", "%B %d, %Y %I:%M:%S %p", "%d-%b-%y %H.%M.%S"),
        *("%d/%b/%Y:%H:%M:%S %z", "%a, %d %b %Y %H:%M:%S %z", "%a %b %d %H:%M:%S %Y"),
    ],
)
def test_usual_dates_need_no_flag(tmp_path, form):
    zones = ZONES if "%z" in form else [UTC]
    stamps = [t.astimezone(zones[n % len(zones)]).strftime(form) for n, t in enumerate(TIMES)]
    assert times_in(log_of(tmp_path, stamps)) == TIMES


def test_one_file_may_mix_spellings(tmp_path):
    spellings = [str, lambda t: f"{t.month}/{t.day}/{t.year} {t.hour}:{t:%M:%S}", datetime.ctime]
    assert times_in(log_of(tmp_path, [spellings[n % 3](t) for n, t in enumerate(TIMES)])) == TIMES


@pytest.mark.parametrize("scale", [1, 1.0, 10**3, 10**6, 10**9])
def test_numbers_since_1970_are_times(tmp_path, scale):
    path = log_of(tmp_path, [int(t.timestamp()) * scale for t in TIMES])
    assert times_in(path) == TIMES
    assert times_in(path, open_log(log_of(tmp_path, TIMES, "first.csv"))[1]) == TIMES


def test_serial_numbers_order_but_are_not_taken_for_times(tmp_path):
    path = log_of(tmp_path, [t.timestamp() / 86400 + 25569 for t in TIMES])
    assert episodes(path) == shop_episodes(ROWS)
    with pytest.raises(BadFileError, match="is not a date"):
        episodes(path, open_log(log_of(tmp_path, TIMES, "first.csv"))[1])


@pytest.mark.parametrize(
    "form", ["%y/%m/%d %H:%M:%S", "%Y-%d-%m %H:%M:%S", "%Y%m%d%H%M%S", "%j %Y %X"]
)
def test_other_dates_take_a_format(tmp_path, form):
    assert times_in(log_of(tmp_path, [t.strftime(form) for t in TIMES]), date_format=form) == TIMES


def test_day_and_month_must_be_told_apart(tmp_path):
    path = log_of(tmp_path, ["01/02/2026", "03/02/2026"], "1.csv")
    with pytest.raises(InputError, match=r"1\.csv.*01/02/2026.*--date-format"):
        open_log(path)
    assert times_in(path, date_format="%m/%d/%Y")[1] == datetime(2026, 3, 2, tzinfo=UTC)
    with pytest.raises(BadFileError, match="--date-format"):
        episodes(path, open_log(log_of(tmp_path / "other", TIMES))[1])


def test_any_file_of_the_log_may_settle_them(tmp_path):
    for number in range(30):
        log_of(tmp_path / "log", ["13/02/2026" if number == 7 else "01/02/2026"], f"{number}.csv")
    _, layout = open_log(tmp_path / "log")
    assert times_in(tmp_path / "log" / "0.csv", layout) == [datetime(2026, 2, 1, tzinfo=UTC)]
    with pytest.raises(BadFileError, match="'02/13/2026' is not a date"):
        episodes(log_of(tmp_path, ["02/13/2026"]), layout)


def test_a_related_log_settles_only_what_this_one_does_not(tmp_path):
    for stamp, day_first in (("01/02/2026", True), ("01/13/2026", False)):
        files = list_logs([str(log_of(tmp_path, [stamp]))])
        assert resolve_layout(files, ReadSettings(), day_first=True).day_first is day_first


def test_a_short_year_that_may_come_first_is_not_guessed(tmp_path):
    with pytest.raises(InputError, match="--date-format"):
        open_log(log_of(tmp_path, ["26/01/30", "26/01/31", "26/02/01"]))


@pytest.mark.parametrize("stamp", ["2026-02-30", "2026-01-01 25:00", "2026-01-01 10:00 CET"])
def test_a_false_date_is_named(tmp_path, stamp):
    with pytest.raises(BadFileError, match=f"'{stamp}' is not a date"):
        episodes(log_of(tmp_path, [*TIMES[:5], stamp]))


def test_a_date_and_a_time_of_day_order_together(tmp_path):
    rows = [
        {
            "case": row["session_id"],
            "event": row["event"],
            "Time": f"{t.hour}:{t:%M:%S}",
            "Date": t.date(),
        }
        for row, t in zip(ROWS, TIMES, strict=True)
    ]
    path = write(tmp_path / "log.csv", csv_text(rows))
    assert times_in(path) == times_in(path, order="date,time") == TIMES
    assert times_in(path, order="date") == TIMES
    with pytest.raises(InputError, match="DATE,TIME"):
        open_log(path, order="date,case")


@pytest.mark.parametrize(
    "kind", [pa.timestamp("ms", "Asia/Tokyo"), pa.int64(), pa.string()], ids=str
)
def test_days_select_rows(tmp_path, kind):
    times = sorted(TIMES)
    stamps = pa.array(times, pa.timestamp("ms")).cast(kind)
    table = {"episode": range(60), "timestamp": stamps, "observation": [0] * 60}
    (file,), layout = open_log(write(tmp_path / "log.parquet", table, row_group_size=7))
    days = [parse_day(str(t.date())) for t in times]
    assert survey_files([file], layout, today=days[-1])[0].days == (days[0], days[-1])
    read = read_events(file, layout, days=(days[20], days[40]))
    expected = [n for n, day in enumerate(days) if days[20] <= day <= days[40]]
    assert [row for batch in read for row in batch.rows] == expected


VALUES = {
    "integer": (st.integers(-(2**63), 2**63 - 1) | st.integers(0, 20), 5, 5),
    "real": (st.floats(-1e300, 1e300) | st.integers(-9, 9).map(lambda n: n / 2), 1.5, 1.5),
    "time": (
        st.datetimes(timezones=st.just(UTC))
        | st.tuples(st.sampled_from([2026, 9999]), st.integers(0, 20)).map(
            lambda pair: datetime(pair[0], 1, 1, 0, pair[1], tzinfo=UTC)
        ),
        300 * 10**9,
        timedelta(minutes=5),
    ),
}


@pytest.mark.parametrize("kind", VALUES)
@settings(max_examples=50)
@given(st.data())
def test_keys_sort_return_and_split_as_their_values_do(kind, data):
    strategy, gap, span = VALUES[kind]
    groups = data.draw(st.lists(st.lists(strategy, max_size=6).map(sorted), min_size=1, max_size=3))
    values = [value for group in groups for value in group]
    layout = Layout(ReadSettings(), order_kind=kind, gap=gap)
    keys = arrays.to_numpy(order_keys(pa.array(values), kind, Spelling()))
    assert order_values(keys, layout).to_pylist() == values
    assert list(np.argsort(keys, kind="stable")) == sorted(range(len(keys)), key=values.__getitem__)
    offsets = np.cumsum([0, *map(len, groups)])
    cuts = [
        start + place + 1
        for start, group in zip(offsets, groups, strict=False)
        for place, (before, after) in enumerate(pairwise(group))
        if after - before > span
    ]
    assert list(session_starts(keys, offsets, layout)) == sorted([*offsets, *cuts])
