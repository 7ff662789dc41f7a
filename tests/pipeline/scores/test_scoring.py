"""`score` and `evaluate` against a tracker that follows each episode in turn."""

import math
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv
from support.clicks import list_table, long_table, read_scores, visits, write_files
from support.stores import QUICK, shrink_buffers

import spectrail
from spectrail.scores import logs as scoring_input
from spectrail.workers.episodes import stream
from spectrail.workers.episodes.pieces import Pieces
from spectrail.workers.scores import sources

EPISODES = [*visits(150, seed=1), ["home", "no such page", "cart"]]


@pytest.fixture
def little_memory(monkeypatch, no_fsync):
    """Makes a small log take the roads of a huge one."""
    shrink_buffers(monkeypatch)
    monkeypatch.setattr("spectrail.workers.spill.merge.WINDOW", 150)
    monkeypatch.setattr(sources, "EVENTS_AT_A_TIME", 200)
    monkeypatch.setattr(scoring_input, "UNIT_EVENTS", 200)
    monkeypatch.setattr(stream, "STRETCH", 37)
    monkeypatch.setattr("spectrail.workers.ingest.suspicions._SAMPLED", 20)


def followed(model, episode, end=True):
    tracker, total = model.track(), 0.0
    for symbol in [*episode, *[None] * end]:
        chances = tracker.predict()
        total += math.log(chances.get(symbol, chances[spectrail.OTHER]))
        if symbol is not None:
            tracker.update(symbol)
    return total


def assert_scores(model, rows, episodes, end=True):
    assert [row["events"] for row in rows] == [len(episode) for episode in episodes]
    expected = [followed(model, episode, end) for episode in episodes]
    assert [row["log_prob"] for row in rows] == pytest.approx(expected, rel=1e-6)


def test_scores_next_symbols_and_states_are_the_trackers(model, tmp_path):
    summary = spectrail.score(model, long_table(EPISODES), tmp_path, top=3, states=True)
    rows = read_scores(tmp_path, "episode")
    assert_scores(model, rows, EPISODES)
    assert (summary["episodes"], summary["unknown_events"]) == (len(EPISODES), 1)
    for row, episode in zip(rows, EPISODES, strict=True):
        tracker = model.track(episode)
        named = {s: p for s, p in tracker.predict().items() if s is not spectrail.OTHER}
        assert row["next"] == list(named)[:3]
        assert row["next_probability"] == pytest.approx(list(named.values())[:3], rel=1e-6)
        assert row["state"] == pytest.approx(tracker.state, abs=1e-5)
    assert summary["strangest"][0]["episode"] == len(EPISODES) - 1
    assert (rows[-1]["worst_step"], rows[-1]["worst_symbol"]) == (1, "no such page")


@pytest.mark.parametrize("per_file", [False, True])
def test_a_text_file_scores_the_same_in_parts(model, tmp_path, monkeypatch, per_file):
    csv.write_csv(long_table(EPISODES), log := tmp_path / "log.csv")
    spectrail.score(model, log, tmp_path / "whole", ids_per_file=per_file)
    monkeypatch.setattr("spectrail.data.formats.lines.PART_BYTES", 2_000)
    monkeypatch.setattr("spectrail.data.formats.lines.HEAD_BYTES", 400)
    spectrail.score(model, log, tmp_path / "parts", ids_per_file=per_file, unit_events=200)
    pairs = zip(*(read_scores(tmp_path / n, "episode") for n in ("whole", "parts")), strict=True)
    for whole, row in pairs:
        assert row == pytest.approx(whole)


def test_a_shuffled_log_in_many_files_scores_as_its_clean_twin(model, tmp_path, request):
    table = long_table(EPISODES)
    spectrail.score(model, table, tmp_path / "clean", top=2)
    request.getfixturevalue("little_memory")
    shuffled = table.take(np.random.default_rng(0).permutation(len(table)))
    logs = write_files(shuffled, tmp_path / "logs", files=4, row_group_size=50)
    spectrail.score(model, logs, tmp_path / "out", top=2, unit_events=100, threads=2)
    pairs = zip(*(read_scores(tmp_path / n, "episode") for n in ("clean", "out")), strict=True)
    for clean, row in pairs:
        assert row.pop("next_probability") == pytest.approx(clean.pop("next_probability"))
        assert row.pop("next") == clean.pop("next")
        assert row == pytest.approx(clean)


@pytest.mark.parametrize("ordered_by", ["step", "none"])
def test_a_giant_episode_is_never_held_whole(
    model, tmp_path, little_memory, monkeypatch, ordered_by
):
    bot = [page for visit in visits(400, seed=2) for page in visit]
    bot[1234] = "no such page"
    table = long_table([bot, ["home"]])
    if ordered_by == "step":
        table = table.take(np.random.default_rng(0).permutation(len(table)))
    held, make = [], Pieces.__init__
    monkeypatch.setattr(
        Pieces, "__init__", lambda *a, **k: make(*a, **k) or held.append(a[0].weight)
    )
    logs = write_files(table, tmp_path / "logs", files=11)  # part-10 comes after part-9
    spectrail.score(model, logs, tmp_path / "out", order=ordered_by)
    rows = read_scores(tmp_path / "out", "episode")
    assert_scores(model, rows, [bot, ["home"]])
    assert (rows[0]["worst_step"], rows[0]["worst_symbol"]) == (1234, "no such page")
    assert max(held) <= 300 < len(bot) / 5


def test_lists_keep_their_file_and_row_and_may_be_empty(model, tmp_path, little_memory):
    episodes = [[], *EPISODES[:40], [], [], ["home"] * 100, []]
    logs = write_files(list_table(episodes), tmp_path / "logs", files=2)
    spectrail.score(model, logs, tmp_path / "out")
    rows = read_scores(tmp_path / "out", "file", "row")
    assert_scores(model, rows, episodes)
    assert (rows[-1]["file"], rows[-1]["row"]) == ("part-1.parquet", len(episodes) // 2 - 1)


def test_lists_that_share_an_id_are_joined(model, tmp_path):
    lists = [["cart"], ["help"], [], ["home", "product"], []]
    table = pa.table({"episode": list("abcab"), "step": [2, 1, 1, 1, 2], "observations": lists})
    spectrail.score(model, table, tmp_path)
    expected = [["home", "product", "cart"], ["help"], []]
    assert_scores(model, read_scores(tmp_path, "episode"), expected)


def test_a_csv_of_users_is_cut_into_sessions(model, tmp_path, little_memory):
    episodes, lines = EPISODES[:60], []
    for number, episode in enumerate(episodes):
        user, day = divmod(number, 20)
        for minute, page in enumerate(episode):
            lines.append(f"2026-03-{day + 1:02} 10:{minute:02}:00,user {user},{page}")
    (tmp_path / "log.csv").write_text("\n".join(["time,user_id,page", *sorted(lines)]))
    flags = {"observation": "page", "gap": "30m"}
    spectrail.score(model, tmp_path / "log.csv", tmp_path / "out", **flags)
    rows = read_scores(tmp_path / "out", "episode", "start")
    assert_scores(model, rows, episodes)
    assert (rows[21]["episode"], rows[21]["start"].day) == ("user 1", 2)


def test_ids_that_start_again_are_named_and_settled(model, tmp_path):
    (tmp_path / "logs").mkdir()
    for name, episodes in {"a": EPISODES[:20], "b": EPISODES[20:40]}.items():
        pq.write_table(long_table(episodes), tmp_path / "logs" / f"{name}.parquet")
    with pytest.raises(spectrail.InputError, match="--ids-per-file"):
        spectrail.evaluate(model, tmp_path / "logs")
    spectrail.score(model, tmp_path / "logs", tmp_path / "out", ids_per_file=True)
    assert_scores(model, read_scores(tmp_path / "out", "file", "episode"), EPISODES[:40])


def test_one_id_logged_as_a_number_and_as_text_is_one_episode(model, tmp_path):
    (tmp_path / "logs").mkdir()
    files = [([7, 8], [0, 0], ["home", "help"]), (["7", "x"], [1, 0], ["product", "search"])]
    for number, columns in enumerate(files):
        table = pa.table(list(columns), ["episode", "step", "observation"])
        pq.write_table(table, tmp_path / "logs" / f"{number}.parquet")
    spectrail.score(model, tmp_path / "logs", tmp_path / "out")
    rows = read_scores(tmp_path / "out", "episode")
    assert [row["episode"] for row in rows] == ["7", "8", "x"]
    assert_scores(model, rows, [["home", "product"], ["help"], ["search"]])


def test_a_log_without_episodes_is_one(model, tmp_path):
    pages = [page for episode in EPISODES[:30] for page in episode]
    spectrail.score(model, pa.table({"observation": pages}), tmp_path, episode="none", ends="open")
    rows = read_scores(tmp_path)
    assert_scores(model, rows, [pages], end=False)
    assert (rows[0]["file"], rows[0]["row"]) == ("table", 0)


@pytest.mark.parametrize("layout", [long_table, list_table])
def test_evaluate_gives_bits_per_event_with_ends(model, layout, request):
    whole = spectrail.evaluate(model, layout(EPISODES))
    events = sum(map(len, EPISODES))
    nats = -sum(followed(model, episode) for episode in EPISODES)
    assert (whole["events"], whole["episodes"]) == (events, len(EPISODES))
    assert whole["bits_per_event"] == pytest.approx(nats / math.log(2) / (events + len(EPISODES)))
    assert whole["bits_per_event"] < whole["baseline_bits_per_event"]
    request.getfixturevalue("little_memory")
    in_pieces = spectrail.evaluate(model, layout(EPISODES))
    assert all(in_pieces.pop(key) == whole.pop(key) for key in ("skipped_files", "warnings"))
    assert in_pieces == pytest.approx(whole)


def test_the_baseline_is_a_bigram_model(model):
    counts = {}
    for episode in visits(20_000, seed=0):
        for before, after in pairwise([None, *episode, None]):
            counts.setdefault(before, []).append(after)
    pairs = [pair for episode in EPISODES[:-1] for pair in pairwise([None, *episode, None])]
    shares = {(a, b): counts[a].count(b) / len(counts[a]) for a, b in set(pairs)}
    result = spectrail.evaluate(model, list_table(EPISODES[:-1]))
    bits = -np.mean([math.log2(shares[pair]) for pair in pairs])
    assert result["baseline_bits_per_event"] == pytest.approx(bits, abs=0.01)


def test_compound_symbols_come_back_in_their_own_types(tmp_path):
    table = long_table(visits(300, seed=3))
    table = table.append_column("status", pa.array(np.where(np.arange(len(table)) % 9, 200, 404)))
    parts = ["observation", "status"]
    spectrail.build(table, store=tmp_path / "store", observation=parts, **QUICK)
    odd = pa.table({"episode": [1], "observation": ["home"], "status": [500]})
    spectrail.score(tmp_path / "store", odd, tmp_path / "out", top=100)
    (row,) = read_scores(tmp_path / "out")
    assert row["worst_symbol"] == {"observation": "home", "status": 500}
    assert None in row["next"] and {"observation": "cart", "status": 200} in row["next"]


def test_table_rows_score_as_the_tree_says(tree_store, answers, tmp_path):
    tree = spectrail.load(tree_store)
    odd = [{"q0": 1, "q1": 1, "q2": 0, "q3": 1, "q4": 1}, {"q0": 1, "<b>drink</b>": "ink"}, {}]
    table = pa.concat_tables([answers, pa.Table.from_pylist(odd, answers.schema)])
    named = table.append_column("person", pa.array([f"p{n}" for n in range(len(table))]))
    spectrail.score(tree, named, tmp_path, episode="person", false_alarm_rate=0.02)
    rows = read_scores(tmp_path, "row")
    expected = tree.log_prob(table)
    assert [row["log_prob"] for row in rows] == pytest.approx(expected, abs=1e-4)
    assert spectrail.evaluate(tree, table)["log_likelihood"] == pytest.approx(expected.mean())
    assert 0.002 < np.mean([row["flagged"] for row in rows]) < 0.035
    dissenter, unseen, blank = rows[-3:]
    assert (dissenter["episode"], dissenter["worst_column"]) == ("p3000", "q2")
    assert (unseen["flagged"], unseen["worst_symbol"], unseen["unknown_events"]) == (True, "ink", 1)
    assert (blank["flagged"], blank["events"], blank["worst_step"]) == (False, 0, None)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"observation": "page"}, "no column 'page'"),
        ({"observation": ["observation", "step"]}, "once for each"),
        ({"action": "step"}, "without actions"),
        ({"where": "step < 0"}, "no events that pass --where"),
        ({"bins": 4}, "fixed when the model was built"),
        ({"ends": "shut"}, "one of observed, open"),
        ({"false_alarm_rate": 5}, "between 0 and 1"),
        ({"colour": "red"}, "no keyword 'colour'"),
    ],
)
def test_wrong_flags_are_explained_and_write_nothing(model, tmp_path, flags, message):
    with pytest.raises(spectrail.InputError, match=message):
        spectrail.score(model, long_table(EPISODES), tmp_path / "out", **flags)
    assert not list(tmp_path.glob("out/*"))


def test_a_file_that_breaks_halfway_stops_the_run_or_is_left_out_whole(model, tmp_path):
    logs = write_files(list_table(EPISODES), tmp_path / "logs")
    broken = logs / "part-1.parquet"
    pq.write_table(list_table(EPISODES), broken, row_group_size=100)
    page = pq.read_metadata(broken).row_group(1).column(0).data_page_offset
    content = bytearray(broken.read_bytes())
    content[page : page + 40] = b"\xff" * 40
    broken.write_bytes(content)
    with pytest.raises(spectrail.BadFileError, match="part-1"):
        spectrail.score(model, logs, tmp_path / "out", unit_events=100)
    summary = spectrail.score(model, logs, tmp_path / "out", unit_events=100, skip_bad_files=True)
    assert [each["file"] for each in summary["skipped_files"]] == [str(broken)]
    assert_scores(model, read_scores(tmp_path / "out", "row"), EPISODES)
