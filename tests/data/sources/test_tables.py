"""Delta and Iceberg tables count as their live rows do in plain Parquet."""

import json
import shutil
import struct
import sys
import zlib
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.input_logs import columns, episodes
from support.lake import Delta, Iceberg, table_of
from support.stores import DAY, FIRST_DAY, assert_holds, episodes_in, fresh_digest, rows_of, write

import spectrail
from spectrail.data.sources import walk
from spectrail.data.sources.files import list_logs
from spectrail.data.sources.snapshots import DeletedRows
from spectrail.storage import remote
from spectrail.storage.objects import open_objects

ROWS = rows_of(range(40))
pytestmark = pytest.mark.usefixtures("no_fsync")
both = pytest.mark.parametrize("kind", [Delta, Iceberg])


@pytest.fixture
def build(small_basis, tmp_path):
    def build(logs, **flags):
        store = tmp_path / "store"
        return spectrail.build(logs, store=store, basis_from=small_basis, no_solve=True, **flags)

    return build


def by_id(rows):
    return {str(e): [s for episode, _, s in rows if episode == e] for e, _, _ in rows}


@both
@pytest.mark.parametrize("place", ["folder", "s3"])
def test_every_kind_of_commit_keeps_the_mirror(kind, place, build, tmp_path, request):
    root = tmp_path / "a b" if place == "folder" else request.getfixturevalue("s3_folder")
    table, live = kind(f"{root}/events", tmp_path, table_of(ROWS)), list(ROWS)

    def check():
        result = build(table.url)
        plain = write(tmp_path / "live.parquet", live)
        assert result.digest == fresh_digest(plain, tmp_path / "store", tmp_path)
        assert result.events == len(live)
        return result

    check()
    live += (added := rows_of(range(40, 60), seed=1))
    table.append(table_of(added))
    assert check().events_read == len(added)
    live = [row for row in live if row[0] >= 9]
    table.delete_below(9)
    check()
    live = [(e, step, "a" if e == 41 else symbol) for e, step, symbol in live]
    table.set_to_a(41)
    files = check().files
    table.compact()
    assert check().files < files
    assert check().events_read == 0
    assert_holds(tmp_path / "store", episodes_in(live))


@both
def test_a_table_is_found_from_above_within_and_by_a_glob(kind, tmp_path):
    table = kind(tmp_path / "lake" / "land=de" / "events", tmp_path, table_of(ROWS))
    table.delete_below(9)
    live = [row for row in ROWS if row[0] >= 9]
    assert episodes(f"{table.url}/**/*.parquet") == by_id(live)
    assert episodes(tmp_path / "lake", where=("land = de",)) == by_id(live)
    odd = by_id([row for row in live if row[0] % 2])
    assert episodes(table.url, where=("shop = 'shop 1/é.done'",)) == odd
    (partition,) = Path(table.url).rglob("shop=shop*1%2F*")
    assert episodes(partition) == odd
    moved = shutil.move(table.url, tmp_path / "moved")
    assert episodes(moved) == by_id(live)


@both
def test_a_store_that_read_the_table_as_files_is_corrected(kind, build, tmp_path, monkeypatch):
    table = kind(tmp_path / "events", tmp_path, table_of(ROWS))
    table.compact()
    table.delete_below(20)
    with monkeypatch.context() as release:
        release.setattr(walk.Walk, "_notes_table", lambda *_: False)
        release.setattr("spectrail.data.sources.files._refuse_bare_iceberg", lambda _: None)
        heap = build(table.url, accept="copies").events
    live = [row for row in ROWS if row[0] >= 20]
    assert heap > 2 * len(live)
    build(table.url, allow_shrink=True)
    assert_holds(tmp_path / "store", episodes_in(live))
    table.delete_below(38)
    with pytest.raises(spectrail.InputError, match="has shrunk"):
        build(table.url)
    table.delete_below(99)
    with pytest.raises(spectrail.InputError, match=r"snapshot of the .* table .* has no rows"):
        build(table.url)


@pytest.mark.parametrize(
    ("kind", "library"), [(Delta, "deltalake"), (Iceberg, "pyiceberg.catalog")]
)
def test_without_its_extra_a_table_is_refused(kind, library, build, tmp_path, monkeypatch):
    table, extra = kind(tmp_path / "events", tmp_path, table_of(ROWS)), kind.__name__.lower()
    build(table.url)
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"spectrail.data.sources.{extra}")
    monkeypatch.delattr(f"spectrail.data.sources.{extra}")
    with pytest.raises(spectrail.InputError, match=rf"events is a table .* extra `{extra}`"):
        build(table.url)


@both
def test_a_new_column_is_null_in_older_files_and_costs_no_reading(kind, build, tmp_path):
    table = kind(tmp_path / "events", tmp_path, table_of(ROWS))
    build(table.url)
    added = rows_of(range(40, 50))
    wider = table_of(added).append_column("device", [["phone"] * len(added)])
    if kind is Delta:
        table.append(wider, schema_mode="merge")
    else:
        table.table.update_schema().union_by_name(wider.schema).commit()
        table.append(wider)
    assert build(table.url).events_read == len(added)
    assert episodes(table.url, where=("device is null",)) == by_id(ROWS)


def commit_to_delta(table, *actions):
    name = f"{table.table.version() + 1:020}.json"
    Path(table.url, "_delta_log", name).write_text("\n".join(map(json.dumps, actions)))


def first_actions(table, name):
    lines = Path(table.url, "_delta_log", f"{0:020}.json").read_text().splitlines()
    return [action[name] for action in map(json.loads, lines) if name in action]


@pytest.mark.parametrize("mode", ["name", "id", "iceberg"])
def test_renamed_columns_are_followed(mode, build, tmp_path):
    """Two columns swap names, so that going by the files' own would read the wrong one."""
    other = [(e, step, "dcba"["abcd".index(symbol)]) for e, step, symbol in ROWS]
    first = table_of(ROWS).append_column("other", table_of(other)["observation"])
    first = first.append_column("page", [[{"kind": symbol} for _, _, symbol in ROWS]])
    if mode == "iceberg":
        table = Iceberg(tmp_path / "events", tmp_path, first)
    else:
        table = Delta(tmp_path / "events", tmp_path, first, **{"delta.columnMapping.mode": mode})
    build(table.url)
    assert_holds(tmp_path / "store", episodes_in(ROWS))
    renames = [("observation", "_"), ("other", "observation"), ("_", "other"), ("page", "view")]
    if mode == "iceberg":
        for old, new in renames:
            table.table.update_schema().rename_column(old, new).commit()
    else:
        (metadata,) = first_actions(table, "metaData")
        for old, new in renames:
            renamed = metadata["schemaString"].replace(f'"name":"{old}"', f'"name":"{new}"')
            metadata["schemaString"] = renamed
        commit_to_delta(table, {"metaData": metadata})
    build(table.url)
    assert_holds(tmp_path / "store", episodes_in(other))
    assert episodes(table.url, observation=("view.kind",)) == by_id(ROWS)


def deletion_vector(folder, places):
    """As the Delta protocol lays one out, in a file of its own."""
    from pyroaring import BitMap

    data = struct.pack("<iqI", 1681511377, 1, 0) + BitMap(places).serialize()
    path = Path(folder, f"deletion_vector_{uuid4()}.bin")
    path.write_bytes(
        b"\1" + struct.pack(">i", len(data)) + data + struct.pack(">I", zlib.crc32(data))
    )
    where = {"storageType": "p", "pathOrInlineDv": path.as_uri(), "offset": 1}
    return where | {"sizeInBytes": len(data), "cardinality": len(places)}


def test_deletion_vectors_are_honoured(build, tmp_path):
    on = {"delta.enableDeletionVectors": "true"}
    table = Delta(tmp_path / "a b", tmp_path, table_of(ROWS), **on)
    build(table.url)
    add = next(a for a in first_actions(table, "add") if "0" in a["partitionValues"]["shop"])
    even = [row for row in ROWS if not row[0] % 2]
    for places in ([0, 9, 10, 30], [0, 1, 9, 10, 30, len(even) - 1]):
        removed = add | {"deletionTimestamp": 0}
        add = add | {"deletionVector": deletion_vector(table.url, places)}
        commit_to_delta(table, {"remove": removed}, {"add": add})
        live = [row for row in ROWS if row not in [even[place] for place in places]]
        assert build(table.url).events == len(ROWS) - len(places)
        assert_holds(tmp_path / "store", episodes_in(live))
    assert len(columns(table.url)["step"]) == len(live)


def test_an_unknown_delta_feature_is_refused_by_name(tmp_path):
    table = Delta(tmp_path / "events", tmp_path, table_of(ROWS))
    features = {"readerFeatures": ["rowShuffling"], "writerFeatures": ["rowShuffling"]}
    commit_to_delta(table, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | features})
    with pytest.raises(spectrail.InputError, match=r"Delta table .*events.*rowShuffling"):
        list_logs([table.url])


def commit_delete_file(
    table, rows, content="POSITION_DELETES", file_format="PARQUET", partition=(), **more
):
    """pyiceberg writes none, so its append is made to list one in a manifest of deletes."""
    from pyiceberg import manifest
    from pyiceberg.typedef import Record

    path = Path(table.url, "data", f"{uuid4()}-deletes.parquet")
    pq.write_table(pa.table(rows), path)
    file = manifest.DataFile.from_args(
        content=manifest.DataFileContent[content],
        file_path=f"file://{path}",
        file_format=manifest.FileFormat[file_format],
        partition=Record(*partition),
        record_count=len(pa.table(rows)),
        file_size_in_bytes=path.stat().st_size,
        **more,
    )
    file.spec_id = table.table.spec().spec_id
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            manifest.ManifestWriterV2, "content", lambda _: manifest.ManifestContent.DELETES
        )
        with table.table.transaction() as change, change.update_snapshot().fast_append() as append:
            append.append_data_file(file)


def test_position_deletes_are_honoured(build, tmp_path):
    table = Iceberg(tmp_path / "events", tmp_path, table_of(ROWS), partition=None)
    build(table.url)
    (task,), gone = table.table.scan().plan_files(), set()
    for places in ([0, 17, 18], [18, 64, len(ROWS) - 1]):
        commit_delete_file(table, {"file_path": [task.file.file_path] * 3, "pos": places})
        gone |= set(places)
        live = [row for place, row in enumerate(ROWS) if place not in gone]
        assert build(table.url).events == len(live) == len(table.table.scan().to_arrow())
        assert_holds(tmp_path / "store", episodes_in(live))


@pytest.mark.parametrize(
    ("how", "named"),
    [({"content": "EQUALITY_DELETES"}, "equality delete"), ({"file_format": "PUFFIN"}, "vectors")],
)
def test_other_iceberg_deletes_are_refused_by_name(how, named, tmp_path):
    table = Iceberg(tmp_path / "events", tmp_path, table_of(ROWS), partition=None)
    commit_delete_file(table, {"episode": [1]}, equality_ids=[1], **how)
    with pytest.raises(spectrail.InputError, match=rf"events has .*{named}.*rewrite_data_files"):
        list_logs([table.url])


@pytest.mark.parametrize(("episode", "shop"), [(500, "shop 1/é.done"), (5, "another shop")])
def test_equality_deletes_that_match_no_row_are_passed_over(episode, shop, tmp_path):
    table = Iceberg(tmp_path / "events", tmp_path, table_of(ROWS))
    bounds = {1: struct.pack("<q", episode)}
    stated = {"lower_bounds": bounds, "upper_bounds": bounds, "equality_ids": [1]}
    commit_delete_file(
        table, {"episode": [episode]}, "EQUALITY_DELETES", partition=[shop], **stated
    )
    table.append(table_of(newer := rows_of(range(499, 503))))
    assert episodes(table.url) == by_id(ROWS + newer)


def metadata_file(table):
    return Path(table.table.metadata_location.removeprefix("file://"))


@pytest.fixture
def in_catalog(monkeypatch):
    """pyiceberg reads its configuration once, as it is imported."""

    def in_catalog(table):
        from pyiceberg.utils.config import Config

        monkeypatch.setenv("PYICEBERG_CATALOG__TEST__URI", table.uri)
        monkeypatch.setattr("pyiceberg.catalog._ENV_CONFIG", Config())
        return "iceberg://test/logs.events"

    return in_catalog


def test_the_catalog_is_asked_and_a_failed_commit_is_not_taken(build, in_catalog, tmp_path):
    table = Iceberg(tmp_path / "events", tmp_path, table_of(ROWS))
    build(table.url)
    Path(table.url, "metadata", "version-hint.text").unlink()
    current = metadata_file(table)
    table.append(table_of(rows_of(range(40, 60))))
    table.catalog.drop_table("logs.events")  # so that the append's file is as one that failed
    table.table = table.catalog.register_table("logs.events", f"file://{current}")
    with pytest.raises(spectrail.InputError, match=r"iceberg://CATALOG.*json.*--replace-logs"):
        build(table.folder)
    assert episodes(current) == by_id(ROWS)
    result = build(in_catalog(table), replace_logs=True)
    assert (result.events, result.events_read) == (len(ROWS), 0)
    table.append(table_of(added := rows_of(range(60, 70))))
    assert spectrail.build(store=tmp_path / "store", no_solve=True).events_read == len(added)
    assert_holds(tmp_path / "store", episodes_in(ROWS + added))
    for url, said in (
        ("test/logs.other", "no table"),
        ("x/a.b", "pyiceberg.yaml"),
        ("a.b", "as ice"),
    ):
        with pytest.raises(spectrail.InputError, match=said):
            list_logs([f"iceberg://{url}"])


def test_a_numbered_hint_holds_until_a_catalog_takes_the_table_over(tmp_path):
    table = Iceberg(tmp_path / "events", tmp_path, table_of(ROWS[:100]), None, has_hint=False)
    folder = metadata_file(table).parent
    shutil.copy(metadata_file(table), folder / "v8.metadata.json")
    table.append(table_of(ROWS[100:]))
    shutil.copy(metadata_file(table), folder / "v9.metadata.json")
    (folder / "version-hint.text").write_text("8\n")  # its writer died after the commit
    assert episodes(table.url) == by_id(ROWS)
    table.append(table_of(rows_of(range(40, 60))))
    with pytest.raises(
        spectrail.InputError, match=r"a catalog wrote 0000.* after its version hint"
    ):
        list_logs([table.url])


def test_a_table_whose_metadata_lies_elsewhere_is_not_read_as_files(in_catalog, tmp_path):
    elsewhere = {"write.metadata.path": f"file://{tmp_path}/apart/metadata"}
    table = Iceberg(tmp_path / "events", tmp_path, table_of(ROWS), has_hint=False, **elsewhere)
    table.delete_below(9)
    with pytest.raises(spectrail.InputError, match=r"table \S*/events is current.*iceberg://"):
        list_logs([table.url])
    live = by_id([row for row in ROWS if row[0] >= 9])
    assert episodes(metadata_file(table)) == episodes(in_catalog(table)) == live
    assert len(list_logs([f"{table.url}/**/*.parquet"])) == 4


def test_files_without_field_ids_follow_the_name_mapping(tmp_path):
    table = Iceberg(tmp_path / "events", tmp_path, table_of(ROWS)[:0], partition=None)
    pq.write_table(table_of(ROWS), tmp_path / "added.parquet")
    table.table.add_files([f"file://{tmp_path}/added.parquet"])
    table.table.update_schema().rename_column("observation", "page").commit()
    added = rows_of(range(40, 50))
    table.append(table_of(added).rename_columns({"observation": "page"}))
    assert episodes(table.url, observation=("page",)) == by_id(ROWS + added)


@pytest.mark.parametrize("mode", ["name", "id", "iceberg", "mapped"])
def test_fields_in_a_list_of_records_follow_their_renames(mode, tmp_path):
    hits = [[{"kind": symbol, "other": "x"} for symbol in each] for each in by_id(ROWS).values()]
    first = pa.table({"episode": list(by_id(ROWS)), "shop": ["a"] * len(hits), "hits": hits})
    renames = [("kind", "_"), ("other", "kind"), ("_", "other")]
    if mode in ("name", "id"):
        table = Delta(tmp_path / "events", tmp_path, first, **{"delta.columnMapping.mode": mode})
        (metadata,) = first_actions(table, "metaData")
        for old, new in renames:
            renamed = metadata["schemaString"].replace(f'"name":"{old}"', f'"name":"{new}"')
            metadata["schemaString"] = renamed
        commit_to_delta(table, {"metaData": metadata})
    else:
        table = Iceberg(tmp_path / "events", tmp_path, first[: 99 * (mode == "iceberg")], None)
        if mode == "mapped":
            pq.write_table(first, tmp_path / "added.parquet")
            table.table.add_files([f"file://{tmp_path}/added.parquet"])
            renames = [("other", "unused"), ("kind", "page")]
        for old, new in renames:
            table.table.update_schema().rename_column(("hits", "element", old), new).commit()
    assert episodes(table.url, observation=(f"hits.{renames[-1][1]}",)) == by_id(ROWS)


def test_a_shallow_clone_reads_the_files_of_its_source(tmp_path):
    source = Delta(tmp_path / "a b", tmp_path, table_of(ROWS))
    adds = first_actions(source, "add")
    actions = [{name: first_actions(source, name)[0]} for name in ("protocol", "metaData")]
    actions += [{"add": a | {"path": f"file:{quote(source.url)}/{a['path']}"}} for a in adds]
    (log := tmp_path / "clone" / "_delta_log").mkdir(parents=True)
    (log / f"{0:020}.json").write_text("\n".join(map(json.dumps, actions)))
    assert episodes(tmp_path / "clone") == by_id(ROWS)


def test_deletion_vectors_of_every_kind_in_a_table_of_billions(tmp_path):
    """Only the log is read, so the files need not hold the rows that it states."""
    table = Delta(
        tmp_path / "t", tmp_path, table_of(ROWS), **{"delta.enableDeletionVectors": "true"}
    )
    add, stats = first_actions(table, "add")[0], json.dumps({"numRecords": 10**9})
    stored = deletion_vector(table.url, [3, 70_000])
    # The protocol's own example of a name.
    (named := Path(table.url, "ab")).mkdir()
    path = stored["pathOrInlineDv"].removeprefix("file://")
    shutil.copy(path, named / "deletion_vector_d2c639aa-8816-431a-aaf6-d3fe2512ff61.bin")
    inline = "^Bg9^0rr910000000000iXQKl0SSi2000000rr917YTKo8uo:q0%0oL"
    vectors = [
        stored,
        stored | {"storageType": "u", "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^"},
        stored | {"storageType": "i", "pathOrInlineDv": inline, "offset": None},
    ]
    added = [
        add | {"path": f"big-{n}", "stats": stats, "deletionVector": v}
        for n, v in enumerate(vectors)
    ]
    commit_to_delta(table, *({"add": each} for each in added))
    files = [file for file in list_logs([table.url]) if file.name.startswith("big")]
    deleted = [DeletedRows(file.in_table.deleted).among(range(10**5)) for file in files]
    assert [each.nonzero()[0].tolist() for each in deleted] == [[3, 70_000]] * 3
    Path(path).write_bytes(Path(path).read_bytes()[:-1] + b"?")
    with pytest.raises(spectrail.InputError, match=r"deletion vector in .* is damaged"):
        list_logs([table.url])


@pytest.mark.parametrize("kind", [None, Delta])
def test_a_throttled_bucket_is_waited_for(kind, gate, s3_folder, tmp_path, monkeypatch):
    if kind:
        kind(f"{s3_folder}/logs", tmp_path, table_of(ROWS))
    else:
        open_objects(s3_folder).put("logs/a.parquet", write(tmp_path / "a", ROWS).read_bytes())
    monkeypatch.setattr(remote, "FIRST_PAUSE", 0.001)
    monkeypatch.setattr(remote, "LONGEST_PAUSE", 0.002)
    remote._bucket.cache_clear()
    refusals = iter([503] * 14)  # the libraries' own ten retries would not do
    is_chosen = lambda request: request.key.endswith(".json") or not kind  # noqa: E731
    gate.refuses = lambda request: next(refusals, None) if is_chosen(request) else None
    assert episodes(f"{s3_folder}/logs") == by_id(ROWS)
    gate.refuses = lambda request: 503 if is_chosen(request) else None
    with pytest.raises(spectrail.SpectrailError, match="stayed busy or down") as raised:
        list_logs([f"{s3_folder}/logs"])
    assert raised.value.exit_code == 1 and "credentials" not in str(raised.value)


@pytest.mark.parametrize("partition", ["date", "day", "hour"])
def test_a_tables_partitions_give_its_files_their_days(partition, tmp_path):
    times = [datetime.fromtimestamp((FIRST_DAY + day) * DAY + 9000, UTC) for day in range(3)]
    rows = pa.table({"episode": [1, 2, 3], "time": times, "observation": ["a"] * 3})
    url = str(tmp_path / "events")
    if partition == "date":
        rows = rows.append_column("date", [[time.date() for time in times]])
        hidden = {"delta.columnMapping.mode": "name"}  # so that no folder tells
        delta = pytest.importorskip("deltalake")
        delta.write_deltalake(url, rows, partition_by=["date"], configuration=hidden)
    else:
        table = Iceberg(url, tmp_path, rows[:0], partition=None)
        table.table.update_spec().add_field("time", partition).commit()
        table.append(rows)
        url = table.url
    assert sorted(file.day - FIRST_DAY for file in list_logs([url])) == [0, 1, 2]
