"""Episodes that are still going on when the log ends: --idle and --end-symbol."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from support.clicks import cases, read_scores
from support.stores import DAY, FIRST_DAY, QUICK, assert_holds, day_folder, write

import spectrail

pytestmark = pytest.mark.usefixtures("no_fsync")

START = FIRST_DAY * DAY


def timed(*episodes):
    """Each is its symbols, and then their seconds."""
    pairs = (zip(times, symbols, strict=True) for symbols, *times in episodes)
    return [(n, START + time, symbol) for n, own in enumerate(pairs) for time, symbol in own]


@pytest.fixture(scope="module")
def cut_off(tmp_path_factory):
    log, store = cases(8_000, seed=0), tmp_path_factory.mktemp("cases")
    result = spectrail.build(log, store=store, effort="quick")
    return log, cases(8_000, seed=0, finished=True), store, result


def test_a_snapshot_teaches_the_true_length(cut_off):
    log, whole, store, result = cut_off
    cut = np.bincount(log["episode"]) < np.bincount(whole["episode"])
    assert cut.mean() > 1 / 3 and result.running > cut.sum()
    truth = pytest.approx(len(whole) / result.episodes, rel=0.05)
    assert spectrail.load(store).expected_steps() == truth
    assert not result.warnings
    reached = len(whole.filter(pc.field("observation") == "receipt")["episode"].unique())
    assert spectrail.load(store).reach([], "receipt") == pytest.approx(reached / 8_000, abs=0.025)
    spectrail.solve(store, method="cpsr", effort="quick")  # from the sketch, not the sample
    assert spectrail.load(store, 2).expected_steps() == truth


@pytest.mark.parametrize("target", [None, "win"])
def test_a_snapshot_of_long_cases_teaches_the_chance_of_what_comes_late(target):
    """Cases that ended early show that they never won, and running ones cannot show it yet."""
    random = np.random.default_rng(0)
    lengths = random.geometric(1 / 15, 6_000)
    case = np.repeat(np.arange(len(lengths)), lengths)
    step = np.arange(len(case)) - (lengths.cumsum() - lengths)[case]
    hours = random.integers(30, size=len(lengths))[case] + step
    symbols = random.choice(["a", "b", "win"], len(case), p=[0.48, 0.48, 0.04])
    log = pa.table({"episode": case, "time": (START + 3_600 * hours).astype("M8[s]")})
    log = log.append_column("observation", pa.array(symbols)).filter(hours < 30)
    truth = len(np.unique(case[symbols == "win"])) / len(lengths)
    model = spectrail.fit(log, target=target, effort="quick")
    assert model.reach([], "win") == pytest.approx(truth, abs=0.025)


def test_running_episodes_are_flagged_at_the_stated_rate(cut_off, tmp_path):
    result = spectrail.score(cut_off[2], cases(9_000, seed=1), tmp_path, false_alarm_rate=0.1)
    scores = pq.read_table(tmp_path)
    ended, flagged = scores["ended"].to_numpy(), scores["flagged"].to_numpy()
    assert result["running"] == np.sum(~ended) > 3_000
    is_long = scores["events"].to_numpy() > 1  # no first page is rare
    assert 0.07 < flagged[~ended & is_long].mean() < 0.14 and 0.05 < flagged[ended].mean() < 0.14


def test_a_snapshot_ordered_by_numbers_gets_a_warning_and_a_finished_log_none(cut_off, tmp_path):
    def warnings(log, name, **flags):
        return spectrail.build(log, store=tmp_path / name, no_solve=True, dim=4, **flags).warnings

    numbered = cut_off[0].set_column(1, "clock", pc.cast(cut_off[0]["time"], pa.int64()))
    (said,) = warnings(
        numbered.set_column(1, "n", pc.subtract(numbered["clock"], START)), "cut", order="n"
    )
    assert "touch the end of the log" in said and "--idle" in said
    assert not warnings(cut_off[1], "finished")
    assert "Check that --idle" in warnings(cut_off[0], "long", idle="7d")[0]
    assert not warnings(cut_off[0], "open", ends="open")
    steps = {"episode": np.repeat(range(50), 4), "step": [*range(4)] * 50}
    assert not warnings(pa.table(steps | {"observation": [*"abcd"] * 50}), "steps")


def test_time_alone_closes_an_episode_and_a_lost_night_reopens_it(small_basis, tmp_path):
    logs, store = tmp_path / "logs", tmp_path / "store"
    rows = timed(("ab", 0, 40), ("abcd", 30, 41, 50, 100), ("dc", DAY, DAY + 59))
    for day, own in enumerate([rows[:6], rows[6:]]):
        write(logs / day_folder(day) / "part.parquet", own, times=True)
        result = spectrail.build(
            logs, store=store, idle="1m", basis_from=small_basis, no_solve=True
        )
    assert (result.events_read, result.running) == (2, 1)
    assert_holds(store, ["ab", "abcd", "dc"], [None, None, 1])
    (logs / day_folder(1) / "part.parquet").unlink()
    spectrail.build(store=store, no_solve=True)
    assert_holds(store, ["ab", "abcd"], [None, 2])  # after 41 s, an end could not have shown


@pytest.mark.parametrize("unit", [1, 0.25])
def test_score_tells_ends_by_the_same_rule_unless_flags_differ(tmp_path, unit):
    rows = timed(("abz", 0, 1, 2), ("ab", 0, 1), ("az", 8, 9), ("az", 6, 7))
    log = write(tmp_path / "log.parquet", [(n, (t - START) * unit, s) for n, t, s in rows])
    flags = {"idle": 2 * unit, "end_symbol": "z"}
    assert spectrail.build(log, store=tmp_path / "store", **flags, **QUICK).running == 2
    model = spectrail.load(tmp_path / "store")
    for given, expected in (
        ({}, [True, False, False, True]),
        ({"idle": "none"}, [True, False, True, True]),
        ({"end_symbol": "none"}, [True, True, False, True]),
    ):
        spectrail.score(model, log, tmp_path / "out", overwrite=True, **given)
        scores = read_scores(tmp_path / "out", "episode")
        assert [row["ended"] for row in scores] == expected
        pairs = zip(["abz", "ab", "az", "az"], expected, strict=True)
        chances = [model.log_prob(list(symbols), end) for symbols, end in pairs]
        assert [row["log_prob"] for row in scores] == pytest.approx(chances, abs=1e-4)
        bits = spectrail.evaluate(model, log, **given)["bits_per_event"]
        assert bits == pytest.approx(-sum(chances) / np.log(2) / (9 + sum(expected)), abs=1e-4)


def test_lists_and_compound_symbols_end_too(tmp_path):
    times = pa.array([START, START + 50, START + 100], pa.timestamp("s"))
    lists = pa.table({"observations": [["a", "b"], ["a"], ["a", "b"]], "time": times})
    assert spectrail.build(lists, store=tmp_path / "lists", idle="1m", no_solve=True).running == 2
    pairs = pa.table({"episode": [1, 1, 2], "page": ["a", "b", "b"], "status": [1, 2, 3]})
    flags = {"observation": ["page", "status"], "no_solve": True}
    for name, symbol in (("tuple", [("b", 2)]), ("text", '["b", 2]')):
        assert (
            spectrail.build(pairs, store=tmp_path / name, end_symbol=symbol, **flags).running == 1
        )
    with pytest.raises(spectrail.InputError, match="JSON list"):
        spectrail.build(pairs, store=tmp_path / "bad", end_symbol="b", **flags)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"idle": "5m", "order": "none"}, "--idle needs the times"),
        ({"idle": "soon"}, "not a duration"),
        ({"idle": "5m", "ends": "open"}, "--ends observed"),
        ({"end_symbol": "clsoed"}, "Check its spelling"),
    ],
)
def test_flags_that_cannot_tell_an_end_are_refused(cut_off, tmp_path, flags, said):
    with pytest.raises(spectrail.InputError, match=said):
        spectrail.build(cut_off[0][:100], store=tmp_path, no_solve=True, **flags)


def test_a_wrong_clock_and_an_unknown_end_symbol_are_named(cut_off, tmp_path):
    log = cut_off[0][:100]
    late = log[:1].set_column(1, "time", pc.cast(pa.array(["2200-01-01"]), log["time"].type))
    flags = {"idle": "1d", "end_symbol": [log["observation"][0].as_py(), "clsoed"], "dim": 4}
    with pytest.raises(spectrail.InputError, match=r"the time 2200-01-01.*--accept stray-time"):
        spectrail.build(pa.concat_tables([log, late]), store=tmp_path, no_solve=True, **flags)
    result = spectrail.build(log, store=tmp_path, no_solve=True, **flags)
    assert "'clsoed' is none" in result.warnings[0]


def test_the_thin_tail_of_the_slowest_episodes_is_no_stray_time(tmp_path):
    """New cases stop coming after ten days. Two slow ones go on, with pauses of days."""
    quick = [("abc", n * 864, n * 864 + 600, n * 864 + 1_200) for n in range(1_000)]
    slow = [("abbbc", *(DAY * day + n for day in (9, 10, 11, 15, 19))) for n in range(2)]
    log = write(tmp_path / "log.parquet", timed(*quick, *slow), times=True)
    built = spectrail.build(log, tmp_path / "store", no_solve=True, idle="2d", dim=4)
    assert (built.events, built.running) == (3_010, 2)
