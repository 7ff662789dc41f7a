"""The manual's pages, followed as a reader would, and held to what they claim."""

import re
import shutil
from pathlib import Path

import pytest
from support import services
from support.clicks import read_scores
from support.commands import answer
from support.lake import Delta, Iceberg, table_of
from support.stores import rows_of
from support.tutorials import DOCS, blocks, follow

import spectrail

pytestmark = pytest.mark.usefixtures("no_fsync")

DAY_8 = "clicks/date=2026-03-08"


def followed(page, **options):
    """All that its commands printed, which has the first line of each output that it shows."""

    def without_figures(text):
        return re.sub(r"\d[\d.,e-]*", "0", " ".join(text.split()))

    printed = "\n".join(follow(page, **options))
    shown = (code for language, code in blocks((DOCS / page).read_text()) if language == "text")
    for output in shown:
        assert without_figures(output.splitlines()[0]) in without_figures(printed), page
    return printed


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """Its folder, and a copy of that as the tutorial leaves it."""
    folder = tmp_path_factory.mktemp("tutorial")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        followed("start/tutorial.md")
    return folder, shutil.copytree(folder, tmp_path_factory.mktemp("copy") / "folder")


@pytest.fixture
def after_the_tutorial(tutorial, monkeypatch):
    folder, copy = tutorial  # the store knows its logs by their path, so the place must be the same
    shutil.rmtree(folder)
    monkeypatch.chdir(shutil.copytree(copy, folder))


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_tutorial_finds_the_two_kinds_of_visitor(after_the_tutorial):
    model = spectrail.load("shop")
    to_cart = [model.predict([first, "product"])["cart"] for first in ("search", "home")]
    assert to_cart == pytest.approx([0.45, 0.05], abs=0.02)  # as clicks.py draws them
    outcome = spectrail.evaluate("shop", DAY_8, target="receipt")["outcome"]
    assert outcome["predicted_rate"] == pytest.approx(outcome["observed_rate"], abs=0.03)
    visits = [["search", "product"], ["home"]]  # with none of the log's columns
    assert model.score(visits)["log_prob"].to_pylist() == pytest.approx(
        list(map(model.log_prob, visits)), abs=1e-3
    )
    funnel = [stage["symbol"] for stage in model.paths("receipt")["funnel"]]
    assert funnel == ["search", "product", "cart", "checkout"]
    assert "<svg" in Path("shop.html").read_text()


def test_the_reference_names_every_key_and_column(after_the_tutorial):
    def keys(value):
        if isinstance(value, list):
            return {key for each in value for key in keys(each)}
        if isinstance(value, dict):
            return set(value) | keys([v for key, v in value.items() if key != "settings"])
        return set()

    asked = "shop", DAY_8, "--target", "receipt"
    results = [
        answer("predict", "shop", "home"),
        answer("reach", "shop", "home", "--target", "receipt"),
        answer("paths", "shop", "--target", "receipt"),
        answer("evaluate", *asked, "--top", 2),
        answer("score", *asked, "--out", "a", "--top", 2, "--states", "--false-alarm-rate", 0.01),
        answer("score", *asked, "--out", "b", "--events"),
        answer("build", "--store", "shop", "--dry-run"),
        answer("export", "shop", "--out", "model"),
        *(answer(command, "shop") for command in ("status", "verify", "clean")),
        *(read_scores(folder)[0] for folder in "ab"),
    ]
    named = re.findall(r"`(\w+)`", (DOCS / "reference/outputs.md").read_text())
    assert keys(results) - set(named) == set()


def test_the_guide_to_reading_mends_its_export(empty_folder):
    followed("guides/input.md")
    status = spectrail.status("visits")
    assert (status["episodes"], status["settings"]["unique"]) == (1000, "event_id")
    assert spectrail.load("visits").reach(["home"], "receipt") == pytest.approx(0.25, abs=0.03)


def test_using_a_model(after_the_tutorial):
    assert "Recall@3" in followed("guides/using.md")
    assert max(row["reach"] for row in read_scores("chances")) > 0.5


def test_the_guide_to_outcomes_lists_only_visits_that_are_still_going_on(empty_folder):
    printed = followed("guides/outcomes.md")
    assert "search > product > cart > checkout > receipt" in printed
    visits = read_scores("open", "reach")
    chances = [row["reach"] for row in visits if not row["ended"]]
    assert f"Of {len(chances)} running episodes" in printed
    assert f"is {sum(chances) / len(chances):.1%}, so about {sum(chances):.1f} should" in printed
    assert {row["reach"] for row in visits if row["ended"]} == {0}
    assert visits[-1]["reach"] > 0.6 and visits[-1]["start"].minute > 50
    model, pages, times = spectrail.load("buyers"), ["search", "product", "cart"], [0, 40, 90]
    assert model.reach(pages, "receipt", times=times) == pytest.approx(0.8, abs=0.06)
    assert model.reach(pages, "receipt", times=times, now=600) < 0.01


def test_the_guide_to_anomalies_finds_the_card_tester(after_the_tutorial):
    assert re.search(r"worst step\n.*mallory.*\d: checkout", followed("guides/anomalies.md"))
    flagged = [row["flagged"] for row in read_scores("alarms")]
    assert len(flagged) == 2001 and 1 <= sum(flagged) <= 30
    attack = read_scores("explained", "step")
    assert attack[3]["expected"] == "receipt" and attack[3]["surprise"] > 5


def test_the_nightly_job_holds_the_bots_back_and_then_leaves_them_out(after_the_tutorial):
    followed("guides/nightly.md")
    excluded = {row["episode"] for row in read_scores("flagged/2026-03-09")}
    assert {f"bot{number}" for number in range(200)} <= excluded and len(excluded) < 280
    status = spectrail.status("shop")
    assert [bool(each["held_back"]) for each in status["versions"]] == [False, False, True, False]
    assert status["served_version"] == spectrail.load("shop.model").contents.version == 2


def test_serving(after_the_tutorial, monkeypatch, capsys):
    pytest.importorskip("fastapi")
    monkeypatch.setenv("no_proxy", "localhost")
    printed = followed("guides/serving.md")
    assert '"probability":0.7' in printed and '"status":"ok"' in printed
    anomalies = [float(line.split()[2]) for line in capsys.readouterr().out.splitlines()[:5]]
    assert max(anomalies[:4]) < 2 < anomalies[4]


def test_erasing_a_person(after_the_tutorial):
    followed("guides/privacy.md")
    days = [path.read_text() for path in Path("clicks").glob("*/clicks.csv")]
    status = spectrail.status("shop")
    assert status["events"] == sum(day.count("\n") - 1 for day in days)
    assert "u963," not in "".join(days) and not status["versions"][0]["kept"]


def test_the_guide_to_catalogues_ends_in_lists_that_hold_new_items(after_the_tutorial):
    assert "Recall@20" in followed("guides/catalogues.md")
    suggested = spectrail.load("items").recommend(["tent"], top=3, exclude=["tent"])
    assert {item for item, _ in suggested} == {"stove", "mat", "lantern"}
    before, after = (set(spectrail.load("catalogue", version).symbols) for version in (1, 2))
    lists = [row["next"] for row in read_scores("lists")]
    assert {len(each) for each in lists} == {20}
    assert {item for each in lists for item in each} & (after - before)


def test_the_table_of_endings_is_what_the_flags_do(empty_folder):
    followed("concepts/episodes.md")
    page = (DOCS / "concepts/episodes.md").read_text()
    claimed = re.findall(r"^\| `--.*?` \| (\d) \| (\d?)", page, re.M)
    for store, (episodes, running) in zip("abcde", claimed, strict=True):
        status = spectrail.status(store)
        assert (status["episodes"], status["running"]) == (int(episodes), int(running or 0))


def test_the_guide_to_tables_finds_the_slip(empty_folder):
    assert re.search(r"worst cell\n.*fare = 900", followed("guides/tables.md"))
    tree = spectrail.load("taxis")
    assert tree.predict({"km": 18}, ["zone"])["zone"]["airport"] > 0.75
    low, median, high = tree.quantiles({"km": 7}, "fare")[0]
    assert low < 17 < high and median == pytest.approx(17, abs=1.5)


def test_the_guide_to_sensors_forecasts_and_names_the_spoilt_readings(empty_folder):
    printed = followed("guides/sensors.md")
    assert re.search(r"worst field\n.*10: \w+ +flow\n.*40: \w+ +pressure", printed)
    assert read_scores("fleet", "episode")[0]["events"] == 102  # as the page says
    outcome = spectrail.evaluate("plant", "fresh", target="failure", within=10)["outcome"]
    assert outcome["log_loss"] < outcome["baseline_log_loss"] / 2
    page = Path("plant.html").read_text()
    assert re.search(r"vibration.*?>yes<.*?humidity.*?>no<", page, re.S)


def test_in_a_notebook(empty_folder, capsys):
    followed("guides/notebook.md")
    assert float(capsys.readouterr().out.split()[0]) == pytest.approx(0.25, abs=0.04)
    assert spectrail.load("shop.model").predict(["home"])["search"] > 0.9


def test_buckets_lakes_and_clusters(empty_folder, tmp_path, s3_folder, monkeypatch):
    rows = table_of(rows_of(range(40)))
    Delta(tmp_path / "lake" / "events", tmp_path, rows)
    iceberg = Iceberg(tmp_path / "iceberg", tmp_path, rows, has_hint=False)
    monkeypatch.setenv("PYICEBERG_CATALOG__TEST__URI", iceberg.uri)
    config = pytest.importorskip("pyiceberg.utils.config").Config()
    monkeypatch.setattr("pyiceberg.catalog._ENV_CONFIG", config)  # it is read at the import
    with services.scheduler(tmp_path) as address, services.worker(address):
        places = {
            "s3://bucket": s3_folder,
            "iceberg://prod/web.events": "iceberg://test/logs.events",
            "tcp://scheduler:8786": address,
        }
        followed("guides/scaling.md", places=places)
    assert (
        spectrail.status("on-cluster")["digest"] == spectrail.status(f"{s3_folder}/store")["digest"]
    )
    assert {spectrail.status(f"from-{kind}")["events"] for kind in ("delta", "iceberg")} == {
        len(rows)
    }


def test_the_papers_commands_run(empty_folder):
    assert "5 steps on" in follow("reference/paper.md", until="## What it")[-1]
