"""--then-by, --unique and compound ids keep the mirror, and builds say what looks misread."""

import random
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import input_logs
from support.stores import QUICK, assert_holds, episodes_in, rows_of, shrink_buffers, walk, write

import spectrail

pytestmark = pytest.mark.usefixtures("no_fsync")

NAMES = ("user", "visit", "step", "hit", "event_id", "observation")
FLAGS = {"episode": ["user", "visit"], "then_by": ["hit"], "unique": "event_id"}


def messy_rows(rng, ids, lengths=(1, 2, 5, 9, 70)):
    """Shuffled, with ties, null tie-breakers and repeats near and far."""
    rows = []
    for number in range(ids):
        symbols = walk(rng, rng.choice(lengths))
        for place, symbol in enumerate(symbols):
            step, hit = rng.randrange(len(symbols)), rng.choice([0, 1, 2, None])
            event_id = rng.choice([place, place, rng.randrange(len(symbols)), None])
            rows.append((["a", "a|", "b"][number % 3], number // 3, step, hit, event_id, symbol))
    rng.shuffle(rows)
    return rows


def right_episodes(rows, then_by=True, unique=True, gap=None):
    kept, seen = [], set()
    for user, visit, step, _, event_id, symbol in sorted(
        rows, key=lambda row: (row[2], then_by and (9 if row[3] is None else row[3]))
    ):
        if not (unique and event_id is not None and (user, visit, event_id) in seen):
            kept.append(((user, visit), step, symbol))
        seen.add((user, visit, event_id))
    return episodes_in(kept, gap)


@settings(max_examples=15)
@given(
    seed=st.integers(0, 10**6),
    used=st.sampled_from([(True, True), (True, False), (False, True)]),
    gap=st.sampled_from([None, 2]),
)
def test_any_history_of_files_gives_the_reference(small_basis, seed, used, gap):
    rng = random.Random(seed)
    rows, count = messy_rows(rng, rng.randint(2, 9), (2, 5, 9, 70)), rng.randint(2, 4)
    files = [rows[number::count] for number in range(count)]
    flags = FLAGS | {
        name: None for name, is_used in zip(["then_by", "unique"], used, strict=True) if not is_used
    }
    flags |= {"gap": gap and str(gap), "unit_events": rng.choice([None, 17]), "threads": 1}
    flags |= {"no_solve": True, "allow_shrink": True, "ids_per_file": False}
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        shrink_buffers(patch)
        logs, store = Path(folder, "logs"), Path(folder, "store")
        for number in rng.sample(range(count), count):
            write(logs / f"{number}.parquet", files[number], rng.choice([None, 7]), names=NAMES)
            if rng.random() < 0.5:
                spectrail.build(logs, store, basis_from=small_basis, **flags)
        for _ in range(2):
            spectrail.build(logs, store, basis_from=small_basis, **flags)
            assert_holds(store, right_episodes([row for f in files for row in f], *used, gap))
            files.pop()
            (logs / f"{len(files)}.parquet").unlink()


def test_evaluate_and_score_read_as_the_build_did(tmp_path):
    rows = messy_rows(random.Random(0), 90, (5, 9))
    messy, store = write(tmp_path / "messy.parquet", rows, names=NAMES), tmp_path / "store"
    tidy = pa.table({"observations": right_episodes(rows)})
    built = spectrail.build(messy, store, **FLAGS, **QUICK)
    assert (built.events, built.episodes) == (sum(map(len, right_episodes(rows))), 90)
    bare = {"episode": "none", "then_by": "none", "unique": "none"}
    expected = spectrail.evaluate(store, tidy, **bare)["bits_per_event"]
    assert spectrail.evaluate(store, messy)["bits_per_event"] == pytest.approx(expected)
    assert spectrail.evaluate(store, messy, unique="none")["events"] == len(rows)
    assert "--then-by" in spectrail.evaluate(store, messy, then_by="none")["warnings"][0]
    spectrail.score(store, messy, tmp_path / "scores")
    scores = pq.read_table(tmp_path / "scores")
    assert sum(scores["events"].to_pylist()) == built.events
    assert {"a|0", r"a\||0", "b|29"} <= set(scores["episode"].to_pylist())


@pytest.mark.parametrize("has_ids", [False, True])
@pytest.mark.parametrize("form", ["parquet", "jsonl"])
def test_lists_of_records_go_by_their_times(small_basis, tmp_path, form, has_ids):
    rng, right, lists = random.Random(0), episodes_in(rows_of(range(9))), []
    for number, symbols in enumerate(right):
        hits = [{"at": step, "type": symbol} for step, symbol in enumerate(symbols)]
        lists.append(
            {"hits": rng.sample(hits, len(hits))} | ({"session": number} if has_ids else {})
        )
    content = pa.Table.from_pylist(lists) if form == "parquet" else input_logs.json_text(lists)
    log, store = input_logs.write(tmp_path / f"log.{form}", content), tmp_path / "store"
    with pytest.raises(spectrail.InputError, match=r"lists of records.*'hits\.type'"):
        spectrail.build(log, store, observation="hits")
    flags = {"observation": "hits.type", "order": "hits.at", "basis_from": small_basis}
    assert spectrail.build(log, store, **flags, **QUICK).warnings == []
    assert_holds(store, right)
    listed = pa.table({"observations": right})
    expected = spectrail.evaluate(store, listed, observation="observations", order="none")
    assert spectrail.evaluate(store, log)["bits_per_event"] == pytest.approx(
        expected["bits_per_event"]
    )


def test_new_files_are_checked_each_night_and_by_a_dry_run(small_basis, tmp_path):
    logs, store, flags = tmp_path / "logs", tmp_path / "store", {"no_solve": True}
    write(logs / "0.parquet", rows_of(range(20)))
    assert spectrail.build(logs, store, basis_from=small_basis, **flags).warnings == []
    write(logs / "1.parquet", [*rows_of(range(20, 40)), *rows_of([-1])])
    for dry_run in (True, False):
        with pytest.raises(spectrail.InputError, match="--where 'episode != -1' --rebase now"):
            spectrail.build(store=store, dry_run=dry_run, **flags)
    assert (
        spectrail.build(store=store, where=["episode != -1"], rebase="now", **flags).episodes == 40
    )


def test_saying_that_the_files_are_in_order_needs_no_rebase(small_basis, tmp_path):
    logs, flags = tmp_path / "logs", {"store": tmp_path / "store", "no_solve": True}
    names = ("episode", "elapsed_time", "event")
    write(logs / "0.parquet", rows_of(range(9)), names=names)
    assert spectrail.build(logs, basis_from=small_basis, **flags).warnings == []
    write(logs / "1.parquet", rows_of(range(9, 18))[::-1], names=names)
    with pytest.raises(spectrail.InputError, match=r"give --order none\."):
        spectrail.build(**flags)
    assert spectrail.build(order="none", **flags).warnings == []


def test_a_guessed_id_that_drops_most_rows_is_a_question(small_basis, tmp_path):
    rows = [(id if step == 0 else None, id, step, symbol) for id, step, symbol in rows_of(range(9))]
    log = write(tmp_path / "log.parquet", rows, names=("user_id", "device_id", "step", "event"))
    flags = {"store": tmp_path / "store", "basis_from": small_basis, "no_solve": True}
    with pytest.raises(spectrail.InputError, match="--episode device_id"):
        spectrail.build(log, **flags)
    told = spectrail.build(log, episode="user_id", **flags)
    assert (told.events, told.episodes) == (9, 9)
    assert "--episode device_id" in told.warnings[1]
    assert "only one event" in told.warnings[-1]
