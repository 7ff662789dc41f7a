"""One contract for folders and buckets."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from spectrail.errors import SpectrailError
from spectrail.storage.objects import open_objects


@pytest.fixture(params=["folder", "bucket"])
def objects(request, tmp_path):
    if request.param == "folder":
        return open_objects(tmp_path / "new" / "store")
    return open_objects(request.getfixturevalue("s3_folder") + "/store")


def test_what_is_put_can_be_read_listed_and_deleted(objects):
    assert objects.get("a/b") is None
    assert objects.list() == []
    objects.put("a/b", b"0123456789")
    objects.put("ab/c", b"x")
    assert objects.get("a/b") == b"0123456789"
    assert objects.get("a/b", 2, 5) == b"234"
    assert [(entry.key, entry.size) for entry in objects.list("a")] == [("a/b", 10)]
    objects.delete(["a/b", "never/there"])
    assert [entry.key for entry in objects.list()] == ["ab/c"]


def test_of_racing_creators_exactly_one_wins(objects):
    with ThreadPoolExecutor(6) as pool:
        won = list(pool.map(lambda n: objects.create("key", bytes([n])), range(6)))
    assert sum(won) == 1
    assert objects.get("key") == bytes([won.index(True)])


def test_a_create_that_lost_its_reply_still_counts(objects):
    assert objects.create("key", b"mine")
    assert objects.create("key", b"mine")
    assert not objects.create("key", b"theirs")


def test_a_full_disk_is_explained_and_leaves_nothing_behind(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(SpectrailError, match=r"key cannot be written: No space left.*again"):
        open_objects(tmp_path).put("key", b"x")
    assert list(tmp_path.iterdir()) == []
