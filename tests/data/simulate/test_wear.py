import numpy as np
import pyarrow.parquet as pq

import spectrail
from spectrail.data.simulate import wear


def test_a_machine_fails_once_and_just_when_it_is_worn_out():
    records, offsets, worn = wear.lives(500, np.random.default_rng(0))
    failures = np.flatnonzero(records["observation"] == wear.FAILURE)
    assert np.array_equal(failures, offsets[1:] - 1)
    assert np.array_equal(failures, np.flatnonzero(worn >= 1))
    assert 90 < len(records) / 500 < 130


def test_the_sensors_show_wear_as_stated():
    records, _, worn = wear.lives(1_000, np.random.default_rng(1))
    rows = (records["observation"] == 1) & ~np.isnan(records["oil"])
    for name, level, effect, noise in zip(
        wear.SENSORS, wear.LEVELS[1], wear.AT_FAILURE, wear.NOISE, strict=True
    ):
        slope, intercept = np.polyfit(worn[rows] ** 3, records[name][rows], 1)
        assert abs(slope - effect) < 0.2 * noise
        assert abs(intercept - level) < 0.2 * noise


def test_an_unread_sensor_is_written_as_a_null(tmp_path):
    spectrail.simulate("wear", events=5_000, out=tmp_path / "log")
    table = pq.read_table(tmp_path / "log")
    assert table.column_names == ["episode", "step", "observation", *wear.SENSORS]
    assert 150 < table["oil"].null_count < 350
