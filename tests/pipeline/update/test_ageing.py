"""Drift, rebasing and promotion."""

import random
import shutil

import pytest
from support.services import run, run_json
from support.stores import QUICK, day_folder, fresh_digest, rows_of, write

import spectrail
from spectrail.state.manifest import Store

pytestmark = pytest.mark.usefixtures("no_fsync")


def usual(night, **options):
    return rows_of(range(1000 * night, 1000 * night + 500), seed=night, **options)


def rewritten(rows, symbol, seed=0):
    rng = random.Random(seed)
    return [(episode, step, symbol(rng, was)) for episode, step, was in rows]


@pytest.fixture(scope="module")
def first_night(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    write(folder / "logs" / day_folder(0) / "part.parquet", usual(0))
    spectrail.build(folder / "logs", store=folder / "store", **QUICK)
    return folder


@pytest.fixture
def night(first_night, tmp_path):
    """Adds a night's rows to the log of a fresh copy of the store, and builds."""
    shutil.copytree(first_night / "store", tmp_path / "store")

    def night(number, rows, **flags):
        write(first_night / "logs" / day_folder(number) / "part.parquet", rows)
        return spectrail.build(store=tmp_path / "store", **flags)

    yield night
    for folder in sorted((first_night / "logs").iterdir())[1:]:
        shutil.rmtree(folder)


def test_a_usual_night_is_served_and_shows_no_drift(night):
    result = night(1, usual(1))
    assert (result.served_version, result.held_back, result.rebased) == (2, None, None)
    assert result.drift["loss"] == pytest.approx(result.drift["usual_loss"], abs=0.1)
    assert (result.drift["unknown_share"], result.drift["events"]) == (0, len(usual(1)))


def test_new_symbols_that_matter_bring_a_new_basis(night, first_night, tmp_path):
    rows = usual(1, symbols="abcde")
    result = night(1, rows)
    share = sum(symbol == "e" for *_, symbol in rows) / len(rows)
    assert result.drift["unknown_share"] == pytest.approx(share)
    assert "symbols that the basis lacks" in result.rebased
    assert result.unknown_share == 0 and "flags" in result.held_back  # it may be a new error
    spectrail.promote(tmp_path / "store", 2)
    assert spectrail.load(tmp_path / "store").predict(list("abcd"))["e"] > 0.2
    assert fresh_digest(first_night / "logs", tmp_path / "store", tmp_path) == result.digest


def test_where_it_may_not_or_cannot_rebase_it_warns(night, first_night, tmp_path, caplog):
    assert night(1, usual(1, symbols="abcde"), rebase="never", keep_missing=True).rebased is None
    assert "no longer fits" in caplog.text and "--rebase now" in caplog.text
    shutil.rmtree(first_night / "logs" / day_folder(1))
    assert night(2, usual(2, symbols="abcde"), rebase="auto").rebased is None
    assert "files kept by --keep-missing are gone" in caplog.text


def test_a_log_that_outgrows_its_pilot_brings_a_new_basis(night):
    result = night(1, rows_of(range(1000, 6000)), no_solve=True)
    assert "the log has grown" in result.rebased
    assert night(2, usual(9), no_solve=True).rebased is None


@pytest.mark.parametrize(
    ("symbol", "reason"),
    [
        (lambda rng, was: f"{rng.random()}", "values that the model does not know"),
        (lambda rng, was: was if rng.random() < 0.2 else None, "is null"),
        (lambda rng, was: rng.choice("abcd"), "the served model scores"),
        (lambda rng, was: "a", "new data"),
    ],
)
def test_a_broken_night_is_stored_but_not_served(night, symbol, reason):
    result = night(1, rewritten(usual(1), symbol))
    assert (result.served_version, result.latest_version, result.rebased) == (1, 2, None)
    assert reason in result.held_back
    mended = night(1, usual(1))
    assert (mended.served_version, mended.held_back) == (3, None)


def test_a_clearly_worse_model_exits_3_until_it_is_promoted(night, tmp_path):
    store = tmp_path / "store"
    first = spectrail.load(store).predict(["a"])
    assert "on earlier held-out data" in night(1, usual(1), method="cpsr", rank=1).held_back
    retried = run("build", "--store", store)
    assert retried.returncode == 3
    assert f"spectrail promote {store} --version 2" in retried.stderr
    assert spectrail.load(store).predict(["a"]) == first
    assert run_json("promote", store, "--version", 2)["served_version"] == 2
    assert spectrail.build(store=store).held_back is None
    assert spectrail.load(store).predict(["a"]) != first
    spectrail.promote(store, 1)
    assert spectrail.build(store=store).served_version == 1


def test_solve_reads_no_log_and_is_served_only_when_asked(tmp_path):
    log, store = write(tmp_path / "log.parquet", usual(0)), tmp_path / "store"
    spectrail.build(log, store=store, no_solve=True, **QUICK)
    with pytest.raises(spectrail.InputError, match="spectrail solve"):
        spectrail.load(store)
    log.unlink()
    assert spectrail.solve(store)["served_version"] == 1
    assert spectrail.solve(store, method="cpsr", rank=2)["served_version"] == 1
    assert spectrail.solve(store, promote=True)["served_version"] == 3
    assert spectrail.load(store, 1).predict(["a"]) == spectrail.load(store).predict(["a"])


def test_a_broken_night_leaves_no_mark_once_it_is_deleted(night, first_night, tmp_path):
    assert night(1, rewritten(usual(1), lambda rng, was: f"{rng.random()}")).held_back
    assert night(2, usual(2)).rebased is None
    spectrail.promote(tmp_path / "store", 3)
    shutil.rmtree(first_night / "logs" / day_folder(1))
    assert spectrail.build(store=tmp_path / "store").served_version == 4


def test_a_night_of_nulls_is_broken_but_one_bot_is_not(night):
    assert night(1, [(1000, step, "a") for step in range(250)]).held_back is None
    assert (
        "100% of a night's new data is null"
        in night(2, rewritten(usual(2), lambda *_: None)).held_back
    )


def test_the_basis_of_a_failed_build_is_not_used_for_mended_logs(tmp_path):
    for seed in (1, 2):
        write(tmp_path / "logs" / f"{seed}.parquet", rows_of(range(20), seed))
    with pytest.raises(spectrail.InputError, match="--ids-per-file"):
        spectrail.build(tmp_path / "logs", store=tmp_path / "store", no_solve=True)
    write(tmp_path / "logs" / "2.parquet", rows_of(range(20, 40), symbols="wxyz"))
    result = spectrail.build(tmp_path / "logs", store=tmp_path / "store", no_solve=True)
    assert result.unknown_share == 0


def test_a_table_is_held_back_after_a_night_without_most_columns(tmp_path):
    rng, logs, names = random.Random(0), tmp_path / "logs", tuple("abcde")
    for night, width in enumerate((5, 5, 2)):
        causes = [rng.random() for _ in range(600)]
        rows = [[rng.random() < cause for _ in range(width)] for cause in causes]
        write(logs / day_folder(night) / "part.parquet", rows, names=names[:width])
        result = spectrail.build(logs, store=tmp_path / "store", family="tree", method="chow-liu")
    assert (result.served_version, result.latest_version) == (2, 3)
    assert "60% of the new data's cells are null" in result.held_back


def test_a_rewrite_of_the_past_does_not_hide_a_broken_day(night, first_night):
    write(first_night / "logs" / day_folder(2) / "part.parquet", usual(2) + usual(3))
    result = night(1, rewritten(usual(1), lambda rng, was: f"{rng.random()}"))
    assert "100% of a night's new data" in result.held_back


@pytest.mark.parametrize("has_older", [False, True])
def test_damage_to_the_served_version_does_not_lift_a_hold(night, tmp_path, has_older):
    store = tmp_path / "store"
    if has_older:
        night(1, usual(1))
    assert night(2, rewritten(usual(2), lambda rng, was: f"{rng.random()}")).held_back
    shutil.rmtree(store / Store(store).current().served.trial.path)
    result = spectrail.build(store=store)
    assert "lost to damage" in result.held_back
    assert result.served_version == (1 if has_older else 3)


def test_a_second_broken_night_is_held_back_too(night):
    for number in (1, 2):
        result = night(number, rewritten(usual(number), lambda rng, _: f"{rng.random()}", number))
    assert (result.served_version, result.latest_version) == (1, 3)


def test_a_long_tail_of_rare_symbols_is_no_reason_to_rebase(tmp_path):
    for night in range(3):
        rows = rewritten(usual(night), lambda rng, was: int(rng.random() ** -2), seed=night)
        write(tmp_path / "logs" / f"{night}.parquet", rows)
        result = spectrail.build(tmp_path / "logs", store=tmp_path / "store", no_solve=True, dim=4)
        assert result.rebased is None
    assert result.unknown_share > 0.01


def test_a_new_action_brings_a_new_basis(tmp_path):
    names, rng = ("episode", "step", "observation", "action"), random.Random(0)
    for night, actions in enumerate(("xy", "xyz")):
        rows = [(*row, rng.choice(actions)) for row in usual(night)]
        write(tmp_path / "logs" / f"{night}.parquet", rows, names=names)
        result = spectrail.build(tmp_path / "logs", store=tmp_path / "s", action="action", **QUICK)
    assert result.rebased and result.served_version == 2
    assert result.drift["unknown_share"] == pytest.approx(1 / 3, abs=0.03)


def test_rubbish_appended_to_one_growing_file_is_held_back(tmp_path):
    rows = usual(0) + usual(1)
    for more in ([], rewritten(usual(2), lambda rng, was: f"{rng.random()}")):
        log = write(tmp_path / "log.parquet", rows + more)
        result = spectrail.build(log, store=tmp_path / "store", **QUICK)
    assert (result.served_version, result.latest_version, result.rebased) == (1, 2, None)
