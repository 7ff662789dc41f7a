"""The commands as a script or a person meets them."""

import hashlib
import subprocess
import sys

import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
import zarr
from support.services import run, run_json
from support.stores import QUICK, assert_holds, rows_of, snapshot, write

import spectrail

ROWS = rows_of(range(300))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    log, store = write(folder / "log.parquet", ROWS), folder / "store"
    return log, store, run("build", log, "--store", store, "--effort", "quick")


def test_a_build_says_what_it_read_how_good_the_model_is_and_what_to_run(built):
    _, store, done = built
    assert (done.returncode, done.stderr) == (0, "")
    for said in (f"{len(ROWS):,} events in 300 episodes", "bigram counts", f"predict {store}"):
        assert said in done.stdout


def test_the_json_keys_and_the_digest(built):
    log, store, _ = built
    result, status = run_json("build", log, "--store", store), run_json("status", store)
    expected = {"served_version": 1, "latest_version": 1, "files": 1, "events": len(ROWS)}
    expected |= {"episodes": 300, "sketch": result["sketch"]}
    table = zarr.open_group(store / result["sketch"], mode="r")["table"][:]
    expected["digest"] = hashlib.sha256(table.tobytes()).hexdigest()
    assert expected.items() <= result.items() and expected.items() <= status.items()
    assert (result["events_read"], set(result["seconds"])) == (
        0,
        {"basis", "sketch", "reduce", "solve"},
    )


def test_the_other_commands_can_be_read(built, tmp_path):
    store = built[1]
    for words, said in (
        (("status", store), "--effort quick"),
        (("verify", store), "Sound"),
        (("clean", store), "with 1 version"),
        (("build", "--store", store, "--dry-run"), "Nothing new"),
        (("export", store, "--out", tmp_path / "model.zip"), "Wrote version 1"),
    ):
        assert said in run(*words).stdout


def test_an_error_is_a_few_lines_and_exit_2(tmp_path):
    done = run("build", tmp_path / "nowhere", "--store", tmp_path / "store")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == f"Error: {tmp_path}/nowhere does not exist. Check the path.\n"
    assert "no Spectrail store" in run_json("status", tmp_path, code=2)["error"]
    assert "--nope" in run_json("status", tmp_path, "--nope", code=2)["error"]


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda path: path, "does not exist"),
        (lambda path: path.write_text("not Parquet"), "Parquet"),
        (lambda path: write(path, ROWS, names=("episode", "step", "thing")), "thing"),
        (lambda path: write(path, []), "no events"),
        (lambda path: write(path, [(1, 0, None)]), "no events"),
    ],
)
def test_bad_input_is_named_and_changes_no_store(built, tmp_path, make, said):
    make(bad := tmp_path / "bad.parquet")
    before = snapshot(built[1])
    for store in (built[1], tmp_path / "new"):
        with pytest.raises(spectrail.InputError, match=said) as raised:
            spectrail.build(bad, store=store, replace_logs=True)
        assert "bad.parquet" in str(raised.value)
    assert snapshot(built[1]) == before
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    "flags",
    [
        {"method": "em"},
        {"effort": "hard"},
        {"window": "36h"},
        {"rank": -1},
        {"threads": 0},
        {"unit_events": 0},
        {"columns": "a"},
        {"action_timing": "after"},
        {"rebase": "soon"},
    ],
)
def test_a_wrong_flag_is_named_before_anything_is_written(built, tmp_path, flags):
    with pytest.raises(spectrail.InputError, match="--" + next(iter(flags)).replace("_", "-")):
        spectrail.build(built[0], store=tmp_path / "store", **flags)
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize("episodes", [[[], [0]], [[7] * 10], [[1, 2, 3, 2]], [[], [], [1, 1]] * 30])
def test_the_smallest_logs_give_a_distribution(tmp_path, episodes):
    log = write(tmp_path / "log.parquet", [(e,) for e in episodes], names=("observations",))
    assert spectrail.build(log, store=tmp_path / "store").episodes == len(episodes)
    assert_holds(tmp_path / "store", episodes)
    model = spectrail.load(tmp_path / "store")
    chances = model.predict([2, 6]).values()
    assert min(chances) > 0 and sum(chances) == pytest.approx(1)
    assert -100 < model.log_prob([2, 6]) < -2


def test_tables_in_memory_give_the_digest_of_their_file(built, tmp_path):
    log, store, _ = built
    for table in (pq.read_table(log), pd.read_parquet(log), pl.read_parquet(log)):
        result = spectrail.build(table, store=tmp_path / "store", basis_from=store, **QUICK)
        assert (result.digest, result.latest_version) == (spectrail.status(store)["digest"], 1)
    with pytest.raises(spectrail.InputError, match="table in memory"):
        spectrail.build(store=tmp_path / "store")


def test_an_exported_model_stands_alone_and_damage_to_it_is_explained(built, tmp_path):
    store, file = built[1], tmp_path / "model.zip"
    spectrail.export(store, file)
    assert spectrail.load(file).predict(["a"]) == spectrail.load(store).predict(["a"])
    content = file.read_bytes()
    assert str(store.parent) not in str(
        zarr.open_group(zarr.storage.ZipStore(file), mode="r").attrs.asdict()
    )
    middle = len(content) // 2
    for damaged in (
        b"",
        b"text",
        content[:middle],
        content[:middle] + bytes(200) + content[middle + 200 :],
    ):
        file.write_bytes(damaged)
        with pytest.raises(spectrail.InputError, match=r"model\.zip is (damaged|not a Spectrail)"):
            spectrail.load(file)


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import spectrail.cli.app", {"numpy", "dask"}),
        ("import spectrail; spectrail.load(sys.argv[1]).predict(['a'])", {"dask", "zarr"}),
    ],
)
def test_help_and_prediction_import_nothing_heavy(built, code, unwanted):
    script = f"import sys; {code}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, built[1]], text=True).split()
    assert unwanted.isdisjoint(loaded)


def test_export_replaces_an_earlier_model_but_never_a_log(built, tmp_path):
    for _ in range(2):
        spectrail.export(built[1], tmp_path / "model")
    with pytest.raises(spectrail.InputError, match="is not a model"):
        spectrail.export(built[1], built[0])
    assert len(pq.read_table(built[0])) == len(ROWS)
