"""Alerts that stay sharp: --max-flagged, --exclude, and nights that are small or fail to come."""

import shutil
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.clicks import list_table, long_table, visits, write_files
from support.stores import DAY, QUICK, assert_holds, day_folder, episodes_in, rows_of, write

import spectrail
from spectrail.cli.app import create_app

pytestmark = pytest.mark.usefixtures("no_fsync")

INCIDENT = [["home", "receipt", "returns", "receipt"]] * 40


def test_an_incident_is_held_back_until_its_flagged_episodes_are_excluded(tmp_path):
    logs, store, lists = tmp_path / "logs", tmp_path / "store", tmp_path / "flagged"

    def night(day, episodes, **flags):
        write_files(long_table(episodes, first=10_000 * day), logs / day_folder(day))
        return spectrail.build(logs, store=store, **flags)

    night(0, visits(4_000, seed=0), max_flagged=0.04, **QUICK)
    calm = night(1, visits(500, seed=1))
    assert calm.served_version == 2 and calm.drift["flagged_share"] < 0.025
    bad = night(2, visits(460, seed=2) + INCIDENT)
    assert bad.served_version == 2 and "--max-flagged is 0.04" in bad.held_back
    wanted = {"false_alarm_rate": 0.01, "flagged_only": True}
    scored = spectrail.score(store, logs / day_folder(2), lists, **wanted)
    assert bad.drift["flagged_share"] == scored["flagged"] / 500 >= 0.08
    assert len(pq.read_table(lists)) == scored["flagged"]
    after = night(3, visits(1_500, seed=3))  # which would dilute it to under 0.04
    assert after.served_version == 2 and "an earlier night" in after.held_back
    mended = spectrail.build(store=store, exclude=lists / "*.parquet")
    assert (mended.held_back, mended.served_version, mended.warnings) == (None, 5, [])
    assert mended.episodes == after.episodes - scored["flagged"]
    assert mended.events_read < after.events_read  # only that night again
    again = spectrail.score(store, list_table(INCIDENT), tmp_path / "again", **wanted)
    assert again["flagged"] == len(INCIDENT)
    spectrail.export(store, tmp_path / "model.zip")
    assert str(lists) not in str(spectrail.load(tmp_path / "model.zip").contents.info)


def test_a_table_reports_its_flagged_share_too(tmp_path, answers):
    for night, rows in enumerate([answers[:2_500], answers[2_500:]]):
        write_files(rows, tmp_path / "logs" / day_folder(night))
        flags = {"family": "tree", "method": "chow-liu"}
        result = spectrail.build(tmp_path / "logs", store=tmp_path / "store", **flags)
    scored = spectrail.score(
        tmp_path / "store", rows, tmp_path / "out", version=1, false_alarm_rate=0.01
    )
    assert result.drift["flagged_share"] == scored["flagged"] / 500


@pytest.fixture
def build(small_basis, tmp_path):
    def build(**flags):
        flags = {"basis_from": small_basis, "no_solve": True, **flags}
        return spectrail.build(tmp_path / "logs", store=tmp_path / "store", **flags)

    return build


def write_day(tmp_path, day, episodes=20):
    rows = rows_of(range(100 * day, 100 * day + episodes), seed=day)
    write(tmp_path / "logs" / day_folder(day) / "part.parquet", rows)
    return rows


def test_a_changed_list_reads_only_the_units_that_it_concerns(build, tmp_path):
    days, listed = [write_day(tmp_path, day) for day in range(3)], tmp_path / "logs" / "bad.csv"
    for ids, read in (
        ([3, 205], [0, 1, 2]),
        ([3, 205, 999], []),
        ([205, 107], [0, 1]),
        ([], [1, 2]),
    ):
        listed.write_text("".join(f"{each}\n" for each in ["episode", *ids]))
        kept = [[row for row in rows if row[0] not in ids] for rows in days]
        assert build(exclude=listed).events_read == sum(len(kept[day]) for day in read)
        assert_holds(tmp_path / "store", episodes_in([row for rows in kept for row in rows]))


@pytest.mark.parametrize("column", ["row", "episode"])
def test_episodes_go_by_their_file_where_scores_do(build, tmp_path, column):
    for day in (0, 1):
        table = (list_table if column == "row" else long_table)([["a"], ["b", "c"], ["d"]])
        write_files(table, tmp_path / "logs" / day_folder(day))
    listed, flags = tmp_path / "bad.parquet", {"ids_per_file": column == "episode" or None}
    build(**flags)
    write(listed, [(f"{day_folder(1)}/part-0.parquet", 1)], names=["file", column])
    assert build(exclude=listed).events_read == 2
    assert_holds(tmp_path / "store", ["a", "bc", "d", "a", "d"])
    write(listed, [("part-0.parquet", 1)], names=["file", column])
    with pytest.raises(spectrail.InputError, match="could be"):
        build()
    assert build(exclude="none").episodes == 6


def test_a_list_that_cannot_be_read_stops_the_build(build, tmp_path):
    write_day(tmp_path, 0)
    listed = tmp_path / "bad.parquet"
    with pytest.raises(spectrail.InputError, match=r"--exclude: .*bad.parquet does not exist"):
        build(exclude=listed)
    write(listed, [(1,)], names=["user"])
    with pytest.raises(spectrail.InputError, match=r"bad.parquet.* no column 'episode'"):
        build(exclude=listed, skip_bad_files=True)
    assert "leaves nothing out" in build(exclude=tmp_path / "later" / "*.csv").warnings[0]
    write(listed, [(1, True), (2, False)], names=["episode", "flagged"])
    with pytest.raises(spectrail.InputError, match="--flagged-only"):
        build(exclude=listed)
    assert build(exclude=listed, accept="unflagged").episodes == 18


def test_a_list_may_name_the_logs_own_id_columns_and_all_of_a_file(build, tmp_path):
    names = ["shop", "visit", "observation"]
    write(
        tmp_path / "logs" / "1.parquet", [("x", 1, "a"), ("y", 1, "b"), (None, 1, "c")], names=names
    )
    write(tmp_path / "logs" / "2.parquet", [("x", 1, "d")], names=names)
    listed = write(tmp_path / "bad.parquet", [("x", 1)], names=names[:2])
    build(episode=names[:2], exclude=listed)
    assert_holds(tmp_path / "store", ["b"])


def test_a_vanished_day_is_not_given_up_for_a_list(build, tmp_path):
    days, listed = [write_day(tmp_path, day) for day in range(3)], tmp_path / "bad.parquet"
    build(keep_missing=True, exclude=write(listed, [(1,)], names=["episode"]))
    shutil.rmtree(tmp_path / "logs" / day_folder(0))
    assert build(exclude="none").episodes == 59  # what it left out cannot come back
    with pytest.raises(spectrail.InputError, match=r"--exclude needs .*--allow-shrink"):
        build(exclude=write(listed, [(2,)], names=["episode"]))
    build(exclude=listed, allow_shrink=True)
    assert_holds(tmp_path / "store", episodes_in(days[1] + days[2]))


@pytest.mark.parametrize("backlog", [True, False])
def test_a_small_night_and_a_long_silence_get_a_warning(build, tmp_path, monkeypatch, backlog):
    def warnings_on(day):
        now = start + day * DAY
        monkeypatch.setattr("spectrail.update.arrivals.time", lambda: now)
        return " ".join(build().warnings)

    start = time.time()
    for day in range(5):
        write_day(tmp_path, day, 40)
        assert (backlog and day < 4) or not warnings_on(day)
    write_day(tmp_path, 5, 3)
    assert "far smaller than usual" in warnings_on(5)
    assert not warnings_on(5) and not warnings_on(7)
    assert "No new data has come for 3d, where it usually comes every 24h" in warnings_on(8)
    write_day(tmp_path, 9, 25)
    assert not warnings_on(9)
    write_day(tmp_path, 9, 26)  # mended, which adds little
    assert not warnings_on(9)


def test_a_night_with_failed_blocks_in_a_real_system_log_is_held_back(shared_data, tmp_path):
    data, logs = shared_data / "sequences" / "hdfs", tmp_path / "logs"
    train, normal, abnormal = (
        pq.read_table(data / f"{n}.parquet") for n in ("train", "normal", "abnormal")
    )
    nights = [train, normal[:1200], pa.concat_tables([normal[1200:2400], abnormal[:120]])]
    results = []
    for day, rows in enumerate(nights):
        write_files(rows, logs / day_folder(day))
        results.append(spectrail.build(logs, store=tmp_path / "store", max_flagged=0.04, **QUICK))
    assert [result.served_version for result in results] == [1, 2, 2]
    assert "--max-flagged" in results[2].held_back


def test_a_night_too_small_to_be_sampled_is_still_summed_up(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("spectrail.solver.core.effort.SAMPLE_EVENTS", 400)
    logs, store = tmp_path / "logs", tmp_path / "store"
    write(logs / "0.parquet", rows_of(range(900)))
    spectrail.build(logs, store=store, **QUICK)
    write(logs / "1.parquet", rows_of([900]))
    create_app()(["build", "--store", str(store)], standalone_mode=False)
    assert spectrail.status(store)["versions"][-1]["drift"]["loss"] is None
    assert "too little of the new data was sampled" in capsys.readouterr().out
