"""Nothing is overwritten that is not ours, and nothing private gets out or outlives its rows."""

import ntpath
import os
import shutil
import zipfile
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from support.bytes_held import decoded
from support.clicks import long_table, visits, write_files
from support.stores import QUICK, day_folder, fresh_digest

import spectrail
from spectrail.state.manifest import Store
from spectrail.storage import manifests, objects, sealed

pytestmark = pytest.mark.usefixtures("no_fsync")

SECRET = "/reset?token=s3cr3t"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private")
    episodes = [*visits(300, seed=0), ["home", SECRET, SECRET, "search"]]
    spectrail.build(write_files(long_table(episodes), folder / "logs"), folder / "store", **QUICK)
    return folder / "store"


def test_only_our_own_files_are_overwritten(store, tmp_path):
    with zipfile.ZipFile(tmp_path / "book.xlsx", "w") as book:
        book.writestr("xl/workbook.xml", "sales")
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as zarr_store:
        zarr_store.writestr("table/zarr.json", "{}")
    (tmp_path / "keys.csv").write_text("PK,name\n1,x\n")
    (tmp_path / "index.html").write_text("<!doctype html>\n<title>Mine</title>")
    for path in sorted(tmp_path.iterdir()):
        before, write = (
            path.read_bytes(),
            spectrail.report if "html" in path.name else spectrail.export,
        )
        with pytest.raises(spectrail.InputError, match="exists, and is not"):
            write(store, path)
        assert path.read_bytes() == before
    for write, name in ((spectrail.export, "model.zip"), (spectrail.report, "report.html")):
        (tmp_path / name).touch()  # as mktemp leaves it
        assert write(store, tmp_path / name)["bytes"] == write(store, tmp_path / name)["bytes"] > 0


def test_a_windows_path_is_split_at_its_backslash(monkeypatch):
    monkeypatch.setattr(
        objects, "os", SimpleNamespace(path=ntpath, PathLike=os.PathLike, fspath=os.fspath)
    )
    folder, name = objects.split_location(r"C:\models\shop.zip")
    assert (folder.url, name) == (r"C:\models", "shop.zip")


def test_what_only_one_episode_has_is_named_nowhere(store, tmp_path):
    spectrail.export(store, tmp_path / "model.zip")
    spectrail.report(store, tmp_path / "report.html")
    for content in (decoded(store), decoded(tmp_path / "model.zip")):
        assert b"receipt" in content and b"s3cr3t" not in content
    assert "s3cr3t" not in (tmp_path / "report.html").read_text()
    assert "s3cr3t" not in repr(spectrail.load(store).paths("search", top=1_000))
    logs = store.with_name("logs")
    assert SECRET in spectrail.fit(logs, name_rare=True, **QUICK).symbols


@pytest.mark.parametrize(
    ("episodes", "named"),
    [
        ([["a", "b"], ["a", "c"]], "abc"),  # an example
        ([[*"ab" * 600, "c", "c", SECRET]], "abc"),  # one long episode
        ([*[["1", "2"]] * 60, ["3"], ["4917612345678"], ["98765"]], "123"),  # serial numbers
    ],
)
def test_a_tiny_log_and_one_of_few_episodes_have_their_own_rules(episodes, named):
    assert sorted(spectrail.fit(episodes, **QUICK).symbols) == list(named)


def test_a_catalogue_names_an_item_once_a_second_episode_has_it(tmp_path):
    random, logs, store = np.random.default_rng(0), tmp_path / "logs", tmp_path / "store"
    episodes = [[f"i{n}" for n in random.integers(0, 1_500, 4)] for _ in range(1_000)]
    write_files(long_table([*episodes, ["i1", SECRET], ["i1", "early"]]), logs / "0")
    spectrail.build(logs, store, effort="quick")
    later = [["i2", "early"], ["new", "i3"], ["new", "i4"], ["s3cr3t2", "s3cr3t2"]]
    write_files(long_table(later, first=5_000), logs / "1")
    assert spectrail.build(store=store).rebased is None
    assert {"early", "new"} <= set(spectrail.load(store).symbols)
    spectrail.export(store, tmp_path / "model.zip")
    assert b"s3cr3t" not in decoded(tmp_path / "model.zip")


@pytest.mark.parametrize("where", ["observation", "attribute", "field", "table"])
def test_after_an_erasure_no_byte_has_what_only_the_deleted_rows_had(tmp_path, where):
    logs, store = tmp_path / "logs", tmp_path / "store"
    log = long_table(visits(400, seed=0))
    is_theirs = pc.less(log["episode"], 12)  # one person's visits
    log = log.append_column("city", pc.if_else(pc.less(log["episode"], 200), "Oslo", "Rome"))
    place = 2 if where == "observation" else 3
    log = log.set_column(place, log.column_names[place], pc.if_else(is_theirs, SECRET, log[place]))
    flags = {
        "observation": QUICK,
        "attribute": {"attribute": "city", **QUICK},
        "field": {"field": "city", **QUICK},
        "table": {"family": "tree", "columns": "observation,city", "method": "chow-liu"},
    }[where]
    write_files(log, logs)
    spectrail.build(logs, store, **flags)
    assert b"s3cr3t" in decoded(store)
    write_files(log.filter(pc.invert(is_theirs)), logs)
    result = spectrail.build(store=store)
    assert "rows that were deleted" in result.rebased and result.held_back is None
    assert not spectrail.clean(store, purge=True)["warnings"]
    spectrail.export(store, tmp_path / "model.zip")
    assert b"s3cr3t" not in decoded(store) + decoded(tmp_path / "model.zip")
    assert spectrail.verify(store)["ok"] and len(spectrail.status(store)["versions"]) == 2


@pytest.mark.parametrize("gap", [None, "30m"])
def test_a_number_of_one_person_is_no_spike_and_an_erasure_takes_a_shared_one(tmp_path, gap):
    logs, store, random = tmp_path / "logs", tmp_path / "store", np.random.default_rng(0)
    person, step = np.divmod(np.arange(2_400), 40)
    pay = random.normal(50_000, 8_000, len(step)).round(2)
    pay[person == 0], pay[(person == 1) | (person == 2)] = 61_234.56, 43_210.98
    seconds = step + 3_600 * (step >= 20)  # two visits each, under --gap
    columns = {"episode": person, "time": seconds.astype("M8[s]"), "pay": pay}
    log = pa.table(columns | {"observation": random.choice(["in", "out"], len(step))})
    flags = {"field": "pay", "gap": gap, "idle": "none", "no_solve": True, "dim": 4}
    spectrail.build(write_files(log, logs), store, **flags)
    assert b"43210.98" in decoded(store) and b"61234.56" not in decoded(store)
    write_files(log.filter(person > 2), logs)
    assert "rows that were deleted" in spectrail.build(store=store, no_solve=True).rebased
    spectrail.clean(store, purge=True)
    held = decoded(store)
    assert b"43210.98" not in held and np.float64(43_210.98).tobytes() not in held


def test_expiry_causes_no_rebase_and_a_purge_says_what_is_left(tmp_path):
    logs, store = tmp_path / "logs", tmp_path / "store"
    for day in range(3):
        episodes = [*visits(100, seed=day), *[[SECRET]] * 2 * (day == 0)]
        write_files(long_table(episodes, first=1_000 * day), logs / day_folder(day))
    spectrail.build(logs, store, **QUICK)
    shutil.rmtree(logs / day_folder(0))
    result = spectrail.build(store=store)
    assert (result.rebased, result.events_read) == (None, 0)
    assert result.digest == fresh_digest(logs, store, tmp_path)
    assert "still names" in spectrail.clean(store, purge=True)["warnings"][0]


def test_a_purge_takes_earlier_flags_and_unknown_symbols_out_of_the_manifests(tmp_path):
    logs, store = tmp_path / "logs", tmp_path / "store"
    write_files(long_table([*visits(60, seed=0), [SECRET] * 20]), logs)
    spectrail.build(logs, store, where="observation != alice", **QUICK)
    write_files(long_table(visits(60, seed=0)), logs)
    spectrail.build(store=store, where="none", rebase="now")
    spectrail.clean(store, purge=True)
    assert b"alice" not in decoded(store) and b"s3cr3t" not in decoded(store)


@pytest.mark.parametrize(
    "url",
    [
        "s3://key:hunter2@127.0.0.1/logs",
        "s3://key:hun/ter2@127.0.0.1/logs",
        "http://hunter2@127.0.0.1:9/logs",
        "http://127.0.0.1:9/logs?sv=1&sig=hunter2",
    ],
)
def test_a_url_with_a_password_is_refused_without_repeating_it(store, tmp_path, url):
    logs, new = store.with_name("logs"), tmp_path / "store"
    for call in (
        lambda: spectrail.build(url, new),
        lambda: spectrail.build(logs, url),
        lambda: spectrail.build(logs, new, exclude=url),
        lambda: spectrail.build(logs, new, basis_from=url),
        lambda: spectrail.evaluate(store, url),
        lambda: spectrail.export(store, url),
    ):
        with pytest.raises(spectrail.InputError, match="password or a token") as refusal:
            call()
        assert "ter2" not in str(refusal.value)
    assert not new.exists()


def test_a_password_that_an_earlier_release_saved_is_not_shown_and_is_purged(store, tmp_path):
    old = shutil.copytree(store, tmp_path / "store")
    saved = Store(old).current().to_json()
    saved["settings"]["logs"] = ["s3://key:hunter2@bucket/logs"]
    content = sealed.seal(sealed.header() | {"format": 2} | saved)[0]
    (old / manifests.key_of(saved["number"])).write_bytes(content)
    assert spectrail.status(old)["settings"]["logs"] == ["s3://bucket/logs"]
    spectrail.clean(old, purge=True)
    assert b"hunter2" not in decoded(old)


def test_an_export_hides_the_values_of_where_and_still_applies_them(tmp_path):
    log = long_table(visits(200, seed=0))
    number = log["episode"].to_numpy()
    log = log.append_column("user", pa.array(np.where(number % 5, "bob", "alice@example.org")))
    log = log.append_column("account", pa.array(np.where(number % 3, 1.5, 77_123_456)))
    where = ["user not in ('alice@example.org', carol)", "account != 77123456", "step < 9"]
    store, file = tmp_path / "store", tmp_path / "model.zip"
    built = spectrail.build(log, store, where=where, **QUICK)
    spectrail.export(store, file)
    spectrail.report(store, tmp_path / "report.html")
    spectrail.load(file).save(tmp_path / "again.zip")
    assert (tmp_path / "again.zip").read_bytes() == file.read_bytes()
    for content in (decoded(file), (tmp_path / "report.html").read_bytes()):
        assert not [value for value in (b"alice", b"carol", b"77123456") if value in content]
    assert spectrail.evaluate(file, log)["events"] == built.events < 0.6 * len(log)
    assert spectrail.evaluate(file, log, where="none")["events"] == len(log)


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def modes(*paths):
    return {p.stat().st_mode & 0o777 for path in paths for p in (path, *path.rglob("*"))}


@pytest.mark.parametrize(
    ("file_mode", "folder_mode", "flags", "expected"),
    [
        (0o600, 0o755, {}, {0o700, 0o600}),
        (0o644, 0o700, {}, {0o700, 0o600}),
        (0o640, 0o755, {}, {0o750, 0o640}),
        (0o644, 0o755, {}, {0o755, 0o644}),
        (0o600, 0o755, {"permissions": "umask"}, {0o755, 0o644}),
    ],
)
def test_nothing_is_more_open_than_its_source(
    tmp_path, usual_umask, file_mode, folder_mode, flags, expected
):
    logs = write_files(long_table(visits(60, seed=0)), tmp_path / "logs", files=2)
    (logs / "part-1.parquet").chmod(file_mode)
    logs.chmod(folder_mode)
    store, *others = written = [tmp_path / name for name in ("store", "out", "m", "r.html", "s")]
    spectrail.build(logs, store, **QUICK, **flags)
    spectrail.score(store, logs, others[0], **flags)
    spectrail.export(store, others[1])
    spectrail.report(store, others[2])
    spectrail.fit(logs, **QUICK, **flags).save(others[3])
    assert modes(*written[:4]) == expected
    assert modes(others[3]) <= expected | {0o600}  # the tests' own folder is closed, and counts


def test_a_replaced_file_keeps_its_mode_and_a_shared_folder_its_own(store, tmp_path, usual_umask):
    logs, file, out = store.with_name("logs"), tmp_path / "model.zip", tmp_path / "scores"
    spectrail.export(store, file)
    spectrail.score(store, logs, out)
    for each in (file, *out.iterdir()):
        each.chmod(0o600)
    spectrail.export(store, file)
    spectrail.score(store, logs, out, overwrite=True)
    assert modes(file, *out.iterdir()) == {0o600}

    shared = write_files(long_table(visits(9, seed=0)), tmp_path / "shared")
    (shared / "part-0.parquet").chmod(0o600)
    spectrail.build(shared / "part-0.parquet", shared, no_solve=True)
    assert shared.stat().st_mode & 0o777 == 0o755
    assert modes(shared / "groups", shared / "manifests") == {0o700, 0o600}
