"""A real server process on loopback."""

import http.client
import json
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import pytest
from support.services import command, run, run_json, running, wait_for
from support.stores import QUICK, rows_of, write

import spectrail


@contextmanager
def serving(model, *flags):
    words = command("serve", model, "--port", 0, *flags)
    with running(words, stderr=subprocess.PIPE, text=True) as process:
        line = process.stderr.readline()
        process.port = int(re.search(r"http://127\.0\.0\.1:(\d+)", line)[1])
        yield process


def ask(server, route, body=None, **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=120)) as client:
        content = json.dumps(body) if isinstance(body, dict) else body
        client.request("GET" if body is None else "POST", route, content, headers)
        response = client.getresponse()
        text = response.read().decode()
    return response.status, text if route in ("/metrics", "/docs") else json.loads(text)


@pytest.fixture(scope="module")
def server(shop_store):
    with serving(shop_store, "--allow-host", "*.Models.test") as process:
        yield process


def test_answers_are_those_of_the_commands_and_methods(server, model, shop_store):
    history = ["home", "product"]
    printed = run_json("reach", shop_store, *history, "--target", "cart", "--within", 3)
    _, reached = ask(server, "/reach", {"history": history, "symbol": "cart", "within": 3})
    assert reached == pytest.approx(printed | {"version": 1})
    for more in ({}, {"ahead": 2}):
        _, found = ask(server, "/predict", {"history": history, "top": 3, **more})
        listed = {each["symbol"]: each["probability"] for each in found["next"]}
        assert listed == pytest.approx(model.predict(history, top=3, **more), abs=1e-6)
    _, found = ask(server, "/recommend", {"history": history, "top": 1, "exclude": ["product"]})
    [(symbol, chance)] = model.recommend(history, 1, ["product"])
    assert found["next"] == [{"symbol": symbol, "probability": pytest.approx(chance)}]
    for end in (True, False):
        episode = [*history, "never seen"]
        [row] = model.score([episode], ends="observed" if end else "open").to_pylist()
        _, scored = ask(server, "/score", {"history": episode, "end": end})
        assert scored.pop("version") == 1 and scored == pytest.approx({k: row[k] for k in scored})
    _, metrics = ask(server, "/metrics")
    assert 'spectrail_requests_total{route="reach",status="200"} 1.0' in metrics


def test_each_of_many_requests_at_once_gets_its_own_answer(server, model):
    histories = [[a, b] for a in model.symbols for b in model.symbols]
    with ThreadPoolExecutor(16) as pool:
        answers = pool.map(lambda h: ask(server, "/predict", {"history": h})[1], histories)
    for history, found in zip(histories, answers, strict=True):
        chances = model.predict(history)
        assert all(abs(chances[o["symbol"]] - o["probability"]) < 1e-6 for o in found["next"])


@pytest.mark.parametrize(
    "route, body, status, message",
    [
        ("/predict", {"history": ["home"] * 10_001}, 422, "at most 10000"),
        ("/predict", {"top": 1001}, 422, "`top`"),
        ("/predict", {"ahead": 101}, 422, "`ahead`"),
        ("/predict", {"model": "other.zip"}, 422, "`model`"),
        ("/predict", {"history": [["home"]]}, 400, "no symbol"),
        ("/predict", {"history": ["home"], "times": [10**400]}, 422, "`times`"),
        ("/predict", b"{", 422, "JSON"),
        ("/reach", {"symbol": "cart", "within": 10_001}, 422, "`within`"),
        ("/reach", {"symbol": "chekout"}, 400, "does not know"),
        ("/act", {}, 400, "--reward"),
        pytest.param("/score", b" " * (2**20 + 1), 413, "1,048,576", id="long"),
    ],
)
def test_what_is_past_a_limit_or_wrong_is_refused(server, route, body, status, message):
    found, answer = ask(server, route, body)
    assert found == status and message in answer["error"]


def test_generated_requests_find_no_server_error(server, tmp_path):
    words = [sys.executable, "-m", "schemathesis.cli", "run", "--checks", "not_a_server_error"]
    words += ["--seed", "1", "--max-examples", "15", "--phases", "fuzzing"]
    words += ["--suppress-health-check", "too_slow"]
    url = f"http://127.0.0.1:{server.port}/openapi.json"
    done = subprocess.run([*words, url], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "Tested: 8" in done.stdout, done.stdout + done.stderr
    assert 'status="500"' not in ask(server, "/metrics")[1]


def test_only_its_own_names_are_answered(server):
    for host in ("localhost:80", "LOCALHOST.", "127.0.0.1", "[::1]:8000", "a.models.test:443"):
        assert ask(server, "/predict", {}, Host=host)[0] == 200
    for host in ("other.test", "localhost.other.test", "127.0.0.1.other.test:80", "models.test.x"):
        for route, body in (("/predict", {}), ("/health", None), ("/docs", None)):
            status, answer = ask(server, route, body, Host=host)
            assert status == 400 and "--allow-host" in str(answer)


def test_the_docs_page_loads_nothing_from_elsewhere(server):
    status, page = ask(server, "/docs")
    assert status == 200 and "POST /reach" in page and "<code>within</code>" in page
    assert not re.search(r"//|src=", page)


def test_stalled_requests_are_dropped_and_an_idle_connection_is_kept(server):
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000000\r\n"
    starts = [b"", head, *[head + b"\r\n" + b" " * 999_999] * 80]
    with ExitStack() as stack:
        idle = stack.enter_context(closing(http.client.HTTPConnection("127.0.0.1", server.port)))
        idle.request("GET", "/health")
        idle.getresponse().read()
        stalled = [socket.create_connection(("127.0.0.1", server.port), 60) for _ in starts]
        for connection, start in zip(map(stack.enter_context, stalled), starts, strict=True):
            connection.sendall(start)
        assert ask(server, "/predict", {"history": ["home"]})[0] == 200
        replies = [connection.recv(12)[9:] for connection in stalled]
        assert replies[:2] == [b"", b""] and set(replies[2:]) == {b"408", b"429"}
        idle.request("GET", "/health")
        assert idle.getresponse().status == 200


def test_a_port_in_use_is_named(server, shop_store):
    done = run("serve", shop_store, "--port", server.port)
    assert done.returncode == 2 and f"port {server.port}" in done.stderr


def test_it_follows_the_store_outlasts_a_bad_version_and_stops_cleanly(shop_store, tmp_path):
    store = shutil.copytree(shop_store, tmp_path / "store")
    first = set(store.glob("groups/*/model-*"))
    spectrail.solve(store, method="cpsr", rank=4)
    [newest] = set(store.glob("groups/*/model-*")) - first

    def answering_until(condition):
        def is_met():
            status, answer = ask(server, "/predict", {"history": ["home", time.time()]})
            assert status == 200
            return condition(answer["version"], ask(server, "/health")[1])

        wait_for(is_met)

    with serving(store) as server:
        # Promoted on a copy, so that the version is damaged by the time that the server sees it.
        copy = shutil.copytree(store, tmp_path / "copy")
        spectrail.promote(copy, 2)
        newest.rename(tmp_path / "away")
        manifest = max((copy / "manifests").iterdir())
        manifest.rename(store / "manifests" / manifest.name)
        answering_until(lambda version, health: (version, health["status"]) == (1, "stale"))
        assert str(store) not in ask(server, "/health")[1]["error"]
        (tmp_path / "away").rename(newest)
        answering_until(lambda version, health: (version, health["status"]) == (2, "ok"))

        with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as slow:
            slow.request("POST", "/reach", json.dumps({"symbol": "cart", "within": 50}))
            assert ask(server, "/recommend", {})[0] == 200
            server.send_signal(signal.SIGTERM)
            assert slow.getresponse().status == 200
        assert server.wait(60) == 0


def test_a_short_prediction_carries_its_warnings_too(tmp_path):
    rows = [(episode, step, "go", seen) for episode, step, seen in rows_of(range(200))]
    log = write(tmp_path / "log.parquet", rows, names=("episode", "step", "act", "observation"))
    spectrail.build(log, tmp_path / "store", action="act", action_timing="after", **QUICK)
    with serving(tmp_path / "store") as server:
        for more in ({}, {"ahead": 2}):
            _, found = ask(server, "/predict", {"history": [["go", "a"]], **more})
            assert "first pair's action is ignored" in found["warnings"][0]
        assert "warnings" not in ask(server, "/predict", {"history": [[None, "a"]]})[1]


def test_a_tree_fills_in_and_scores_a_row(tree_store):
    tree, given = spectrail.load(tree_store), {"q0": 1, "q1": 1}
    with serving(tree_store) as server:
        _, found = ask(server, "/predict", {"given": given, "targets": ["q2"], "top": 1})
        chance = tree.predict(given)["q2"][1]
        assert found["targets"] == {"q2": [{"symbol": 1, "probability": pytest.approx(chance)}]}
        _, scored = ask(server, "/score", {"given": given})
        assert scored["log_prob"] == pytest.approx(tree.log_prob([given])[0])
        assert ask(server, "/score", {"given": {"nothing": 1}})[0] == 400
        assert ask(server, "/reach", {"history": ["a"]})[0] == 400
