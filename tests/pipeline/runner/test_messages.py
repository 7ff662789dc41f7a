"""Warnings reach the result, and no message names a temporary file."""

import logging
import tempfile
import threading

import pyarrow as pa
import pytest
from support.stores import QUICK, rows_of, write

import spectrail
from spectrail.runner.messages import MOST_WARNINGS, with_warnings
from spectrail.runner.runner import open_runner

log = logging.getLogger("spectrail")


@with_warnings
def warn_in_tasks(messages, barrier=None):
    with open_runner(threads=2) as runner:
        if barrier:
            barrier.wait()
        runner.map(log.warning, messages)
    return {}


def test_calls_side_by_side_keep_their_own_warnings():
    barrier, found = threading.Barrier(2), {}

    def call(name):
        found[name] = warn_in_tasks([name] * 3, barrier)["warnings"]

    threads = [threading.Thread(target=call, args=[name]) for name in "ab"]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert found == {"a": ["a"], "b": ["b"]}


def test_each_is_said_once_and_the_list_is_bounded(caplog):
    listed = warn_in_tasks([str(n // 2) for n in range(2 * MOST_WARNINGS + 10)])["warnings"]
    assert (len(listed), listed[-1]) == (MOST_WARNINGS + 1, "And 5 more.")
    assert len(caplog.messages) == MOST_WARNINGS + 5


def test_results_list_warnings_and_errors_say_the_table(tmp_path):
    logs, store = (
        write(tmp_path / "log.parquet", [*rows_of(range(40)), (1, 99, None)]),
        tmp_path / "s",
    )
    results = [spectrail.build(logs, store, **QUICK).to_json(), spectrail.evaluate(store, logs)]
    for result in [*results, spectrail.score(store, logs, tmp_path / "scores")]:
        own = [each for each in result["warnings"] if "was trained on this log" not in each]
        assert [warning[:13] for warning in own] == ["Dropped 1 row"]
    assert spectrail.build(store=store).warnings == []
    nameless = pa.table({"a": [1], "b": [2]})
    nested = pa.table({"episode": [[1]], "step": [1], "observation": ["a"]})
    for table in (nameless, nested):
        for call in (spectrail.build, lambda table, _: spectrail.evaluate(store, table)):
            with pytest.raises(spectrail.InputError, match=r"^The table") as refusal:
                call(table, tmp_path / "other")
            assert tempfile.gettempdir() not in str(refusal.value)
    with pytest.raises(spectrail.InputError, match="path or URL of the store"):
        spectrail.report(spectrail.load(store), tmp_path / "report.html")
    with pytest.raises(spectrail.InputError, match="not a SequenceModel"):
        spectrail.export(spectrail.load(store), tmp_path / "model.zip")
    with pytest.raises(spectrail.InputError, match="must be paths"):
        spectrail.build(42, tmp_path / "other")
