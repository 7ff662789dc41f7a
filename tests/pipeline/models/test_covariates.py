import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import spectrail
from spectrail import InputError
from spectrail.data.simulate import loans

DAY = 86_400
QUICK = {"method": "markov", "effort": "quick"}
OFFERED = ["submit", "check", "review", "offer"]
MONDAY = datetime(2026, 1, 12, 9, tzinfo=UTC)


def simulated(folder, events, seed):
    spectrail.simulate("loans", events=events, seed=seed, out=folder)
    return pq.read_table(folder)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loans")
    log, names = simulated(folder / "log", 60_000, 0), ["segment", "amount", "channel"]
    is_null = pa.array((log["step"].to_numpy() > 0) | (log["episode"].to_numpy() % 7 == 0))
    log = log.set_column(4, "segment", pc.if_else(is_null, None, log["segment"]))
    spectrail.build(log, store=folder / "store", time="time", attribute=names, **QUICK)
    return folder / "store"


@pytest.fixture(scope="module")
def timed(store):
    return spectrail.load(store)


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    return simulated(tmp_path_factory.mktemp("fresh") / "log", 3_000, 1)


def scored(model, log, folder, **flags):
    spectrail.score(model, log, out=folder, **flags)
    return pq.read_table(folder).sort_by("episode")


def case_of(log, episode):
    rows = log.filter(pc.field("episode") == episode).to_pydict()
    given = {name: rows[name][0] for name in ("segment", "amount", "channel")}
    return rows["observation"], {"times": rows["time"], "attributes": given}


@pytest.mark.parametrize("segment", loans.SEGMENTS)
def test_the_future_of_a_new_case_is_the_simulators(timed, segment):
    records, offsets = loans.sample(100_000, np.random.default_rng(5))
    first, last = records[offsets[:-1]], records[offsets[1:] - 1]
    own = first["segment"] == segment
    spans = (last["time"] - first["time"])[own] / np.timedelta64(1, "s")
    paid = last["observation"][own] == loans.STEPS.index("pay")
    tracker = timed.track(["submit"], times=[MONDAY], attributes={"segment": segment})
    assert tracker.time_to_next().median == 0
    assert tracker.time_left().median == pytest.approx(np.median(spans), rel=0.12)
    assert tracker.time_left().mean == pytest.approx(spans.mean(), rel=0.15)
    # The networks' fit follows the processor's rounding, and moves a chance by a few hundredths.
    precise, blind = tracker.reach("pay", precise=True), timed.reach(["submit"], "pay")
    assert precise == pytest.approx(paid.mean(), abs=0.07)
    assert abs(precise - paid.mean()) < 0.75 * abs(blind - paid.mean())
    assert tracker.reach("pay") == pytest.approx(precise, abs=0.06)
    assert tracker.reach("pay", 6) == pytest.approx(tracker.reach("pay", 6, precise=True), abs=0.06)
    assert tracker.reach("pay", "3d") == pytest.approx((paid & (spans < 3 * DAY)).mean(), abs=0.05)
    assert tracker.expected_steps() == pytest.approx(np.diff(offsets)[own].mean() - 1, rel=0.07)


def test_a_longer_duration_reaches_no_less(timed):
    chances = [timed.reach(OFFERED, "pay", span) for span in ("1s", "12h", timedelta(2), "900d")]
    assert chances == sorted(chances) and chances[0] < 1e-3
    assert chances[-1] == pytest.approx(timed.reach(OFFERED, "pay"), abs=0.03)


def test_a_slow_offer_is_more_often_cancelled(timed):
    quick, slow = (timed.predict(OFFERED, times=[0, 0, 9_000, end]) for end in (70_000, 5 * DAY))
    assert quick["cancel"] == pytest.approx(0.2, abs=0.05)
    assert slow["cancel"] == pytest.approx(0.6, abs=0.1)
    assert quick["cancel"] < timed.predict(OFFERED)["cancel"] < slow["cancel"]
    later = timed.predict(OFFERED, ahead=2, times=[0, 0, 9_000, 5 * DAY])
    assert later["pay"] == pytest.approx(slow["accept"], abs=0.01)
    assert sum(slow.values()) == pytest.approx(1) and sum(later.values()) == pytest.approx(1)


def test_what_says_nothing_changes_nothing(timed):
    history, plain = OFFERED[:3], timed.predict(OFFERED[:3])
    for given in ({}, {"channel": "web"}, {"segment": None}, {"segment": "unheard of"}):
        assert timed.predict(history, attributes=given) == plain
    small, large = (timed.predict(history, attributes={"amount": n}) for n in (3_000, "3e4"))
    assert small["decline"] + 0.05 < plain["decline"] < large["decline"] - 0.1


def test_every_spelling_of_a_time_means_the_same(timed):
    moments = [MONDAY + timedelta(hours=hours) for hours in (0, 0, 5, 70)]
    seconds = np.array([moment.timestamp() for moment in moments])
    spellings = [
        seconds,
        seconds * 1000,
        seconds.astype("M8[s]").astype("M8[ns]"),
        pa.array(moments),
    ]
    for times in [*spellings, [moment.isoformat() for moment in moments]]:
        assert (
            timed.time_left(OFFERED, times=times).mean
            == timed.time_left(OFFERED, times=moments).mean
        )


def test_scores_trackers_and_methods_agree(timed, fresh, tmp_path):
    opened = fresh.filter(pc.field("step") < 4)
    rows = scored(timed, opened, tmp_path / "s", top=1, target="pay", ends="open").to_pylist()
    for row in rows[:20]:
        history, known = case_of(opened, row["episode"])
        tracker = timed.track(attributes=known["attributes"], anomaly=True)
        for symbol, time in zip(history, known["times"], strict=True):
            tracker = timed.restore(tracker.save())
            tracker.update(symbol, time=time)
        assert row["log_prob"] == pytest.approx(
            timed.log_prob(history, end=False, **known), abs=1e-4
        )
        assert row["time_left"] == pytest.approx(tracker.time_left().mean, rel=1e-3)
        assert row["reach"] == pytest.approx(timed.reach(history, "pay", **known), abs=1e-4)
        assert row["anomaly"] == pytest.approx(tracker.anomaly, abs=1e-3)
        assert row["next_probability"][0] == pytest.approx(tracker.recommend(1)[0][1], abs=1e-4)


def test_the_likelihood_is_near_the_truths(timed, fresh):
    steps = np.array([loans.STEPS.index(name) for name in fresh["observation"].to_pylist()])
    gaps = np.diff(fresh["time"].cast(pa.int64()).to_numpy(), prepend=0) / 1e3
    at = np.flatnonzero(fresh["step"].to_numpy() > 0)
    who = fresh["segment"].to_numpy()[at] == "business", fresh["amount"].to_numpy()[at]
    moves = loans.next_step(steps[at - 1], gaps[at - 1], *who)
    chance, median, spread = (each[np.arange(len(at)), steps[at]] for each in moves)
    gap, median, spread = (each[median > 0] for each in (gaps[at], median, spread))
    density = -((np.log(gap / median) / spread) ** 2) / 2 - np.log(
        gap * spread * (2 * np.pi) ** 0.5
    )
    truth = (np.log(chance).sum() + density.sum()) / len(at)
    found = spectrail.evaluate(timed, fresh, top=1)
    assert truth - 0.06 < found["time_log_likelihood"] < truth + 0.01
    bare = spectrail.evaluate(
        timed, fresh.select(["episode", "step", "observation"]), time="none", top=1
    )
    assert "time_log_likelihood" not in bare and "lacks the attributes" in bare["warnings"][0]
    assert found["bits_per_event"] < bare["bits_per_event"] - 0.02
    assert found["accuracy"] > bare["accuracy"]


@pytest.mark.parametrize("factor", [0.01, 50])
def test_a_step_far_too_soon_or_too_late_is_flagged(timed, fresh, tmp_path, factor):
    times, is_pay = (
        fresh["time"].cast(pa.int64()).to_numpy(),
        fresh["observation"].to_numpy() == "pay",
    )
    odd = np.flatnonzero(is_pay)[:50]
    times = times.copy()
    times[odd] = times[odd - 1] + factor * (times[odd] - times[odd - 1])
    log = fresh.set_column(3, "time", pa.array(times, pa.timestamp("ms")))
    rows = scored(timed, log, tmp_path / "s", false_alarm_rate=0.01)
    is_odd = np.isin(rows["episode"], fresh["episode"].to_numpy()[odd])
    assert (
        rows["flagged"].to_numpy()[is_odd].all()
        and rows["flagged"].to_numpy()[~is_odd].mean() < 0.04
    )
    assert set(rows["worst_symbol"].to_numpy()[is_odd]) == {"pay"}


def test_the_report_says_where_time_goes_and_who_matters(store, tmp_path):
    spectrail.report(store, out=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert (
        "<tbody><tr><td>ask</td><td>cancel</td>" in page.partition("Where the time goes")[2][:700]
    )
    for name, matters in (("segment", "yes"), ("amount", "yes"), ("channel", "no")):
        assert f"<td>{name}</td><td>{matters}</td>" in page
    assert "The higher it is: decline is more likely" in page


def test_the_command_line_takes_times_and_attributes_without_a_compiler(store, timed, tmp_path):
    spectrail.export(store, tmp_path / "model.zip")
    flags = [str(tmp_path / "model.zip"), *OFFERED, "--times", "[0, 0, 9000, 400000]", "--json"]

    def run(*words):
        command = [sys.executable, "-X", "importtime", "-m", "spectrail", *words, *flags]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        return json.loads(done.stdout), done.stderr

    known = {"times": [0, 0, 9_000, 400_000], "attributes": {"amount": 900}}
    found, _ = run("predict", "--given", "amount=900")
    assert found["time_to_next"]["median"] == timed.time_to_next(OFFERED, **known).median
    found, _ = run("reach", "--given", "amount=900", "--target", "pay", "--within", "24h")
    assert found["probability"] == pytest.approx(timed.reach(OFFERED, "pay", "24h", **known))
    assert found["time_left"]["mean"] == timed.time_left(OFFERED, **known).mean


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"times": [1]}, "a time for each"),
        ({"times": [5, "soon"]}, "must be a timestamp"),
        ({"times": [5, 4]}, "earlier than"),
        ({"attributes": {"colour": 1}}, "Its attributes are 'segment'"),
        ({"attributes": {"amount": "much"}}, "holds numbers"),
        ({"within": "a while"}, "not a duration"),
    ],
)
def test_a_bad_question_is_refused(timed, asked, said):
    with pytest.raises(InputError, match=said):
        timed.reach(OFFERED[:2], "pay", **asked)


def test_a_model_without_them_says_how_to_get_them(model):
    for ask in (
        model.time_left,
        lambda h: model.predict(h, times=[0]),
        lambda h: model.reach(h, h[0], "1h"),
    ):
        with pytest.raises(InputError, match="--time"):
            ask(model.symbols[:1])
    with pytest.raises(InputError, match="--attribute age"):
        model.predict([], attributes={"age": 3})


def test_plain_numbers_in_lists_and_a_wildcard(tmp_path):
    random = np.random.default_rng(0)
    rows = [
        {
            "page": random.choice(["a", "b", "c"], n).tolist(),
            "status": random.choice([200, 500], n, p=[0.8, 0.2]).tolist(),
            "hours": (1.5 * np.arange(n)).tolist(),
        }
        for n in random.geometric(0.2, 500)
    ]
    flags = {"observation": ["page", "status"], "time": "hours", **QUICK}
    spectrail.build(pa.Table.from_pylist(rows), store=tmp_path / "store", **flags)
    model, history = spectrail.load(tmp_path / "store"), [("a", 200)]
    listed = model.reach(history, [(page, 500) for page in "abc"])
    assert model.reach(history, ("*", 500)) == model.reach(history, (..., "500")) == listed
    assert model.time_to_next(history).median == 1.5
    assert model.reach(history, ("*", 500), "3.2u") == pytest.approx(
        model.reach(history, ("*", 500), 2), abs=0.01
    )
    for target, within, said in (
        (("*", 404), None, "No symbol"),
        (("*", 500), "3h", "plain numbers"),
    ):
        with pytest.raises(InputError, match=said):
            model.reach(history, target, within)


def test_unfinished_cases_do_not_shorten_the_time_left(tmp_path):
    log = simulated(tmp_path / "log", 15_000, 2)
    is_cut = (log["episode"].to_numpy() % 2 == 0) & (log["step"].to_numpy() > 1)
    ends = {"end_symbol": ["pay", "cancel", "decline"], "time": "time"}
    spectrail.build(log.filter(pa.array(~is_cut)), store=tmp_path / "store", **ends, **QUICK)
    records, offsets = loans.sample(50_000, np.random.default_rng(5))
    spans = (records["time"][offsets[1:] - 1] - records["time"][offsets[:-1]]) / np.timedelta64(
        1, "s"
    )
    left = spectrail.load(tmp_path / "store").time_left(["submit"])
    assert left.median == pytest.approx(np.median(spans), rel=0.15)


def test_the_counts_mirror_the_log(tmp_path):
    log, folder = simulated(tmp_path / "all", 4_000, 3), tmp_path / "log"
    folder.mkdir()
    flags = {"time": "time", "attribute": "segment", "no_solve": True}
    for number, part in enumerate(
        np.array_split(np.random.default_rng(0).permutation(len(log)), 4)
    ):
        pq.write_table(
            log.take(part).drop_columns(["segment"] * (number == 3)), folder / f"{number}.parquet"
        )
        spectrail.build(folder, store=tmp_path / "store", **flags)
    (folder / "1.parquet").unlink()
    digest = spectrail.build(folder, store=tmp_path / "store", no_solve=True).digest
    again = spectrail.build(
        folder, store=tmp_path / "fresh", basis_from=tmp_path / "store", **flags
    )
    assert again.digest == digest
    gaps = spectrail.open_sketch(tmp_path / "fresh")["gap_pairs"][:].sum()
    assert gaps == again.events - again.episodes
    changed = pq.read_table(folder / "0.parquet")
    pq.write_table(changed.set_column(4, "segment", changed["segment"][::-1]), folder / "0.parquet")
    assert spectrail.build(folder, store=tmp_path / "store", no_solve=True).digest != digest
    with pytest.raises(InputError, match="is for a log with --time"):
        spectrail.build(
            folder, store=tmp_path / "other", basis_from=tmp_path / "store", attribute="segment"
        )
