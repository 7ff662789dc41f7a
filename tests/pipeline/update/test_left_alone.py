"""With no flag, a nightly job learns no false end, incident or lost event, and fills no disk."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.clicks import cases, long_table, visits, write_files
from support.stores import QUICK, day_folder, fresh_digest, job_of

import spectrail
from spectrail.workers.fit.alarms import Alarms, Limit

pytestmark = pytest.mark.usefixtures("no_fsync")

INCIDENT = [["home", "receipt", "returns", "receipt"]] * 40


@pytest.fixture
def night(tmp_path):
    def night(day, episodes, **flags):
        write_files(long_table(episodes, first=10_000 * day), tmp_path / "logs" / day_folder(day))
        return spectrail.build(tmp_path / "logs", tmp_path / "store", **QUICK, **flags)

    return night


def by_day(log, folder):
    days = log["time"].to_numpy().astype("datetime64[D]")
    for day in np.unique(days):
        yield write_files(log.filter(days == day), folder / f"date={day}")


def test_an_inferred_idle_duration_is_saved_and_the_mirror_holds_under_it(tmp_path):
    logs, store, flags = tmp_path / "logs", tmp_path / "store", {"no_solve": True, "dim": 4}
    for number, _ in enumerate(by_day(cases(1_000, seed=0), logs)):
        if number == 5:
            first = spectrail.build(logs, store, **flags)
    last = spectrail.build(store=store, no_solve=True)
    assert last.running and last.events_read < last.events
    assert last.idle == first.idle == spectrail.status(store)["settings"]["idle"]
    assert last.digest == fresh_digest(logs, store, tmp_path)
    assert last.digest == fresh_digest(logs, store, tmp_path, idle=last.idle)
    with pytest.raises(spectrail.InputError, match=r"--idle.*--rebase now"):
        spectrail.build(store=store, idle="none")
    off = spectrail.build(store=store, idle="none", rebase="now", no_solve=True)
    assert (off.running, off.idle) == (0, None)
    assert spectrail.build(store=store, idle="auto", rebase="now", no_solve=True).running


def test_an_idle_duration_is_inferred_from_a_pilot_that_is_part_of_the_log(tmp_path, monkeypatch):
    monkeypatch.setattr("spectrail.workers.fit.pilot.PILOT_EVENTS", 4_000)
    # As if the pilot's many edges had cut every episode. Their lengths must then bound that share.
    monkeypatch.setattr("spectrail.workers.episodes.idle._count_longer", lambda *_: 10**6)
    steps = np.arange(30_000)  # a visit of ten clicks begins every second, and lasts a minute
    times = (1_728_000_000 + steps // 10 + 7 * (steps % 10)).astype("M8[s]")
    log = pa.table({"episode": steps // 10, "time": times, "observation": steps % 3})
    write_files(log.sort_by("time"), tmp_path / "logs", row_group_size=1_000)
    spectrail.build(tmp_path / "logs", tmp_path / "store", no_solve=True, dim=4)
    assert 7e9 <= job_of(tmp_path / "store").layout.usual_idle < 60e9


def long_history(seed):
    """Years of cases that last days: few of all are running, but most of the last night's."""
    log = cases(5_000, seed, finished=True)
    episode, seconds = log["episode"].to_numpy(), log["time"].to_numpy().astype(np.int64)
    seconds = seconds - (episode < 4_940) * (episode % 700 + 20) * 86_400
    log = log.set_column(1, "time", pa.array(seconds.astype("datetime64[s]")))
    return log, seconds / 86_400 - 20_000


def test_where_few_are_running_the_build_pays_nothing_but_scores_still_tell(tmp_path):
    (log, days), logs, store = long_history(0), tmp_path / "logs", tmp_path / "store"
    write_files(log.filter(days < 3), logs / "old")
    first = spectrail.build(logs, store, **QUICK)
    assert (first.running, first.idle) == (0, None)
    write_files(log.filter((days >= 3) & (days < 7)), logs / "new")
    second = spectrail.build(store=store)
    assert second.held_back is None and second.drift["flagged_share"] < 0.1

    live, whole = cases(2_000, seed=1), cases(2_000, seed=1, finished=True)
    is_running = np.bincount(live["episode"]) < np.bincount(whole["episode"])
    model = spectrail.load(store)
    scores = model.score(live, false_alarm_rate=0.01)
    assert scores["ended"].to_numpy()[is_running].mean() < 0.01
    assert scores["flagged"].to_numpy()[is_running].mean() < 0.05
    assert "ended" not in model.score(live, idle="none").column_names
    assert "ended" not in model.score([["home"]]).column_names  # it has no times to tell by


def test_an_incident_is_held_back_and_one_promote_accepts_it(night, tmp_path):
    night(0, visits(4_000, seed=0))
    assert night(1, visits(500, seed=1)).served_version == 2
    bad = night(2, visits(460, seed=2) + INCIDENT)
    assert bad.served_version == 2 and "flags" in bad.held_back
    scores = spectrail.load(tmp_path / "store").score(INCIDENT, false_alarm_rate=0.01)
    assert scores["flagged"].to_numpy().all()
    assert night(3, visits(500, seed=3)).served_version == 2
    spectrail.promote(tmp_path / "store", 4)
    assert night(4, visits(500, seed=4)).served_version == 5
    other = [["returns", "search", "returns", "home", "returns"]] * 60
    assert night(5, visits(440, seed=5) + other, max_flagged=1).served_version == 6


def test_a_night_is_judged_without_the_earlier_sessions_of_its_users(tmp_path):
    def day(number, episodes):
        log = long_table(episodes)  # the same users come every day
        seconds = (20_000 + number) * 86_400 + log["step"].to_numpy()
        log = log.set_column(1, "time", pa.array(seconds.astype("datetime64[s]")))
        return write_files(log, tmp_path / "logs" / day_folder(number))

    for number in range(8):
        day(number, visits(500, seed=number))
    spectrail.build(tmp_path / "logs", tmp_path / "store", gap="30m", **QUICK)
    tonight = day(8, visits(460, seed=8) + INCIDENT)
    scores = spectrail.score(tmp_path / "store", tonight, tmp_path / "out", false_alarm_rate=0.01)
    bad = spectrail.build(store=tmp_path / "store")
    assert bad.drift["flagged_share"] == pytest.approx(scores["flagged"] / 500, abs=0.005)
    assert "flags" in bad.held_back


def test_the_default_limit_allows_for_chance_and_for_the_stores_own_usual_share():
    usual = Limit.of(None, [0.01, 0.004])
    assert not Alarms(2, 20, True, held_out=1_000).exceeds(usual)
    assert Alarms(2, 20, True, held_out=1_000).exceeds(Limit.of(0.04, []))
    assert Alarms(50, 1_000, True, held_out=1_000).exceeds(usual)
    assert not Alarms(50, 1_000, True, held_out=30).exceeds(usual)
    assert not Alarms(50, 1_000, True, held_out=1_000).exceeds(Limit.of(None, [0.05, 0.04]))
    assert Alarms(50, 1_000, True, held_out=1_000).exceeds(Limit.of(None, [0.3]))


def without(symbol, episodes):
    return [kept for each in episodes if (kept := [s for s in each if s != symbol])]


def test_a_lost_symbol_is_named_and_holds_back_until_one_promote(night, tmp_path):
    flags = {"max_flagged": 1}  # so that nothing else holds it back
    night(0, visits(2_000, seed=0), **flags)
    assert night(1, visits(600, seed=1)).held_back is None
    for day in (2, 3):
        lost = night(day, without("receipt", visits(600, seed=day)))
        assert lost.served_version == 2 and "0 events of 'receipt'" in lost.held_back
    spectrail.promote(tmp_path / "store", lost.latest_version)
    assert night(4, without("receipt", visits(600, seed=4))).held_back is None


def test_a_symbol_that_has_had_lulls_or_is_merely_unlucky_holds_nothing_back(night, tmp_path):
    write_files(
        long_table(without("receipt", visits(600, 9)), 90_000), tmp_path / "logs" / day_folder(0)
    )
    night(1, visits(2_000, seed=0), max_flagged=1)
    assert night(2, without("receipt", visits(600, seed=2))).held_back is None
    assert night(3, without("search", visits(6, seed=3))).held_back is None


def test_a_target_with_lulls_is_lost_when_it_first_fails_to_come_at_all(night, tmp_path):
    def lull(seed):
        buyer = ["search", "product", "cart", "checkout", "receipt"]
        return [buyer, *without("receipt", visits(600, seed))]

    write_files(long_table(lull(9), 90_000), tmp_path / "logs" / day_folder(0))
    night(1, visits(2_000, seed=0), max_flagged=1, target="receipt")
    assert night(2, lull(2)).held_back is None
    lost = night(3, without("receipt", visits(600, seed=3)))
    assert lost.served_version == 2 and "0 events of 'receipt'" in lost.held_back
    spectrail.promote(tmp_path / "store", lost.latest_version)
    assert night(4, without("receipt", visits(600, seed=4))).held_back is None


def test_the_files_of_a_first_build_show_which_symbols_come_in_bursts(tmp_path):
    def add(name, episodes):
        write_files(long_table(episodes, 10_000 * len(name)), tmp_path / "logs" / name)

    add("a", visits(2_000, seed=0))
    add("bb", without("receipt", visits(600, seed=1)))
    spectrail.build(tmp_path / "logs", tmp_path / "store", max_flagged=1, **QUICK)
    add("ccc", without("receipt", visits(600, seed=2)))
    assert spectrail.build(store=tmp_path / "store").held_back is None
    add("dddd", without("search", visits(600, seed=3)))
    assert "0 events of 'search'" in spectrail.build(store=tmp_path / "store").held_back


def test_under_a_window_the_store_levels_off_with_no_clean(night, tmp_path):
    store, sizes = tmp_path / "store", []
    for day in range(7):
        night(day, visits(300, seed=day), window="2d", keep=2)
        sizes.append(len(list((store / "groups").glob("*/*"))))
    assert sizes[3:] == [sizes[3]] * 4
    assert spectrail.clean(store)["objects_deleted"] == 0 and spectrail.verify(store)["ok"]
    assert spectrail.promote(store, 6)["served_version"] == 6


def test_a_build_deletes_nothing_else_in_its_folder(night, tmp_path):
    theirs = write_files(long_table([["a"]]), tmp_path / "store" / "groups" / "0" / "team")
    for day in range(2):
        night(day, visits(50, seed=day), no_solve=True)
    assert len(pq.read_table(theirs)) == 1


def test_one_long_series_is_held_back_on_the_night_that_its_unit_changes(tmp_path):
    random, steps = np.random.default_rng(0), np.arange(288 * 16)
    celsius = 60 + 5 * np.sin(steps * np.pi / 144) + random.normal(0, 0.3, len(steps))
    heat = np.where(steps < 288 * 15, celsius, 1.8 * celsius + 32)
    log = pa.table({"time": (300 * steps + 1_728_000_000).astype("M8[s]"), "heat": heat})
    flags = {"episode": "none", "order": "time", "observation": "none", "field": "heat"}
    results = [
        spectrail.build(tmp_path / "logs", tmp_path / "store", ends="open", effort="quick", **flags)
        for day, _ in enumerate(by_day(log, tmp_path / "logs"))
        if day >= 12
    ]
    *usual, changed = (each.held_back for each in results)
    assert usual == [None] * 3 and "a field far from what the served model expects" in changed
