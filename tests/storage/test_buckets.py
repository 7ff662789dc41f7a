"""What real buckets do, and a folder does not."""

import json
import re
from pathlib import Path

import pytest
from support.gate import enforcing
from support.s3 import BUCKET, put_raw
from support.stores import rows_of, write

import spectrail
from spectrail.data.sources.files import list_logs
from spectrail.errors import InputError, SpectrailError
from spectrail.storage import objects, remote
from spectrail.storage.objects import PART_BYTES, open_objects

ROWS = rows_of(range(30))


def names(source):
    return [file.name for file in list_logs([source])]


def test_the_documented_policy_is_enough_and_all_of_it_is_needed(
    gate, s3_folder, small_basis, tmp_path
):
    page = (Path(__file__).parents[2] / "docs/guides/scaling.md").read_text()
    (text,) = re.findall(r'```json\n(\{\s*"Version".*?)```', page, re.DOTALL)
    folder = s3_folder.rpartition("/")[2]
    text = re.sub(r'(["/])(logs|store)/', rf"\g<1>{folder}/\2/", text).replace(
        ":::bucket", f":::{BUCKET}"
    )
    log = write(tmp_path / "0.parquet", ROWS).read_bytes()
    open_objects(s3_folder).put("logs/0.parquet", log)
    policy, used, store = json.loads(text), set(), f"{s3_folder}/store"
    gate.refuses, gate.absent = enforcing(policy, used), 403
    with pytest.raises(SpectrailError, match="403 Forbidden"):
        open_objects(s3_folder).get("elsewhere")
    with pytest.raises(SpectrailError, match="403 Forbidden"):
        names(f"{s3_folder}/elsewhere")
    built = spectrail.build(f"{s3_folder}/logs", store=store, basis_from=small_basis, no_solve=True)
    assert built.events == len(ROWS)
    spectrail.clean(store, purge=True)
    assert spectrail.verify(store)["ok"]
    granted = {
        (n, action) for n, each in enumerate(policy["Statement"]) for action in each["Action"]
    }
    assert {action for _, action in granted - used} == {"s3:AbortMultipartUpload"}


def test_a_conflict_on_a_free_key_is_tried_again(gate, s3_folder, monkeypatch):
    conflicts = [409, 409]
    gate.refuses = lambda request: request.method == "PUT" and conflicts and conflicts.pop()
    bucket = open_objects(s3_folder)
    assert bucket.create("key", b"mine")
    assert (conflicts, bucket.get("key")) == ([], b"mine")
    monkeypatch.setattr(objects, "_CREATE_PAUSES", (0, 0), raising=False)
    conflicts += [409] * 9
    with pytest.raises(SpectrailError, match="keeps reporting a conflict"):
        bucket.create("other", b"mine")


def test_no_request_carries_a_whole_large_object(gate, s3_folder):
    gate.refuses = lambda request: len(request.body) > PART_BYTES and 400
    open_objects(s3_folder).put("large", bytes(PART_BYTES + 1))
    assert [entry.size for entry in open_objects(s3_folder).list()] == [PART_BYTES + 1]


@pytest.mark.parametrize(("service", "setting"), [("s3", "AWS"), ("azure", "AZURE")])
def test_a_plain_http_endpoint_names_its_setting(service, setting, request, monkeypatch):
    folder = request.getfixturevalue(f"{service}_folder")
    monkeypatch.delenv(f"{setting}_ALLOW_HTTP")
    request.addfinalizer(remote._bucket.cache_clear)
    remote._bucket.cache_clear()
    for attempt in (lambda: names(folder), open_objects(folder).list):
        with pytest.raises(SpectrailError, match=f"plain HTTP.*{setting}_ALLOW_HTTP=true"):
            attempt()


def test_a_folders_marker_is_no_log_but_an_empty_file_is(s3_endpoint, s3_folder):
    for marker in ("logs/", "logs/2026.01.31/", "logs/out.parquet/", "logs/b.csv", "scores/"):
        put_raw(s3_endpoint, f"{s3_folder}/{marker}", b"")
    open_objects(s3_folder).put("logs/a.csv", b"x")
    assert names(f"{s3_folder}/logs") == ["a.csv", "b.csv"]
    assert open_objects(f"{s3_folder}/scores").list() == []


def test_a_key_with_two_slashes_matters_only_where_it_may_be_a_log(s3_endpoint, s3_folder):
    for key in ("a.csv", "day=1/b.csv", "day=1/_temporary//c.csv", "day=2/deep/d.csv"):
        put_raw(s3_endpoint, f"{s3_folder}/{key}", b"x")
    assert names(s3_folder) == ["a.csv", "day=1/b.csv", "day=2/deep/d.csv"]
    put_raw(s3_endpoint, f"{s3_folder}/day=2//e.csv", b"x")
    assert names(f"{s3_folder}/*=1/*.csv") == ["day=1/b.csv"]
    with pytest.raises(InputError, match=r"holds the key '.*day=2//.*Rename or delete that object"):
        names(s3_folder)


def test_score_deletes_no_absent_key_on_azure(azure_folder, small_basis, tmp_path):
    log, store = write(tmp_path / "0.parquet", ROWS), tmp_path / "store"
    spectrail.build(log, store=store, basis_from=small_basis, method="markov", effort="quick")
    open_objects(azure_folder).put("logs/0.parquet", log.read_bytes())
    for _ in range(2):
        scored = spectrail.score(
            store, f"{azure_folder}/logs", f"{azure_folder}/out", overwrite=True
        )
        assert scored["events"] == len(ROWS)
