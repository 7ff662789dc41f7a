"""Durations, whose statistics are in another unit than their values, and encrypted columns."""

import base64
from datetime import timedelta

import pyarrow as pa
import pytest
from support.input_logs import episodes, write
from support.services import run
from support.stores import fresh_digest

import spectrail
from spectrail.data.formats.parquet import ParquetSource
from spectrail.storage import sealed

EVENTS = {"episode": [1, 1, 2, 2], "step": [0, 1, 0, 1], "observation": list("abcd")}


def dwelling(path, unit):
    dwell = pa.array([timedelta(seconds=s) for s in (0, 1, 60, 90)], pa.duration(unit))
    nested = pa.StructArray.from_arrays([dwell], ["dwell"])
    return write(path, EVENTS | {"dwell": dwell, "page": nested}, row_group_size=2)


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize("column", ["dwell", "page.dwell"])
def test_statistics_drop_no_duration_that_passes(tmp_path, unit, column):
    path = dwelling(tmp_path / "log.parquet", unit)
    assert episodes(path, where=(f"{column} > 50",)) == {"1": ["b"], "2": ["c", "d"]}
    assert episodes(path, where=(f"{column} = {60 * 10**9}",)) == {"2": ["c"]}


def test_a_store_that_lost_such_rows_gets_them_back(small_basis, tmp_path, monkeypatch):
    log, store = dwelling(tmp_path / "log.parquet", "s"), tmp_path / "store"
    flags = {"basis_from": small_basis, "no_solve": True, "where": ["dwell > 50"]}
    first_format = sealed.header() | {"format": 1}
    with monkeypatch.context() as release:
        release.setattr(ParquetSource, "is_duration", lambda *_: False)
        release.setattr(sealed, "header", lambda: first_format)
        assert spectrail.build(log, store=store, **flags).events == 2
    mended = spectrail.build(store=store, no_solve=True)
    assert (mended.events, mended.digest) == (
        3,
        fresh_digest(log, store, tmp_path, where=flags["where"]),
    )
    assert spectrail.build(store=store, no_solve=True).events_read == 0


def encrypted(path, plaintext_footer):
    encryption = pytest.importorskip("pyarrow.parquet.encryption")

    class Keys(encryption.KmsClient):
        def __init__(self, _):
            super().__init__()

        def wrap_key(self, key, _):
            return base64.b64encode(key)

    how = encryption.EncryptionConfiguration(
        "footer", column_keys={"key": ["email"]}, plaintext_footer=plaintext_footer
    )
    factory = encryption.CryptoFactory(Keys)
    keys = factory.file_encryption_properties(encryption.KmsConnectionConfig(), how)
    return write(path, {"email": list("wxyz")} | EVENTS, encryption_properties=keys)


def test_plain_columns_are_read_and_encrypted_ones_refused_by_name(tmp_path):
    path = encrypted(tmp_path / "log.parquet", plaintext_footer=True)
    # In another process first, since the fault would end this one.
    done = run("build", path, "--store", tmp_path / "store", "--where", "email = x")
    assert done.returncode == 2
    assert "log.parquet: its column 'email' is encrypted" in done.stderr
    assert episodes(path, where=("step > 0",)) == {"1": ["b"], "2": ["d"]}
    with pytest.raises(spectrail.InputError, match="'email' is encrypted"):
        episodes(path, layout=None, observation=("email",))


def test_a_wholly_encrypted_file_is_called_so(tmp_path):
    with pytest.raises(spectrail.InputError, match="part-0: it is encrypted"):
        episodes(encrypted(tmp_path / "part-0", plaintext_footer=False))
