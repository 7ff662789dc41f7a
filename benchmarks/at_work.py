"""`score`, the solve and a tracker, each beside another version of Spectrail; and the server."""

import argparse
import json
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pyarrow.parquet as pq
from harness import measure, scratch, table

import spectrail

SPECTRAIL = [sys.executable, "-m", "spectrail"]
# The real server, with one more route that does nothing.
SERVER = """
import sys
from spectrail.server import run

def with_empty_route(*given, create=run.create_app):
    app = create(*given)
    @app.post("/empty")
    async def empty():
        return {}
    return app

run.create_app = with_empty_route
run.serve(sys.argv[1], "127.0.0.1", int(sys.argv[2]), None)
"""
# Run by each version's own Python. It prints the processor time of a step, and of a long history.
STEPS = """
import json, sys, time, spectrail
model, episodes = spectrail.load(sys.argv[1]), json.load(open(sys.argv[2]))
events = [symbol for episode in episodes for symbol in episode]

def steps(trackers):
    for tracker, episode in zip(trackers, episodes):
        for symbol in episode:
            tracker.update(symbol)
            tracker.predict()

def seconds(work, argument):
    began = time.process_time()
    work(argument)
    return time.process_time() - began

step = min(seconds(steps, [model.track() for _ in episodes]) for _ in range(4)) / len(events)
print(step, min(seconds(model.predict, (events * 99)[:10_000]) for _ in range(2)))
"""
REQUESTS = """
local bodies, next = {}, 0
function init(args)
  for line in io.lines(args[1]) do
    bodies[#bodies + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, line)
  end
end
function request()
  next = next % #bodies + 1
  return bodies[next]
end
"""


def main():
    sections = {each.__name__: each for each in (scoring, solving, stepping, server)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data sets")
    parser.add_argument("--stores", type=Path, help="keeps the models from run to run")
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--log", default="sequences/msnbc", help="a folder of the public data")
    parser.add_argument("--peer", help="the `spectrail` command of another version")
    parser.add_argument("--tries", type=int, default=3, help="of a command; the best counts")
    parser.add_argument("--port", type=int, default=8765)
    parser.add_argument("--quick", action="store_true", help="a tiny log, to try the script")
    options = parser.parse_args()
    if options.quick:
        options.log, options.tries = "sequences/sepsis", 1
    with scratch() as options.work:
        options.stores = options.stores or options.work
        for name in options.only:
            sections[name](options)


def built(options, name, command=SPECTRAIL, suffix=""):
    store = options.stores / f"{Path(name).name}{suffix}"
    if not store.exists():
        log, effort = options.data / name / "train.parquet", ["--effort", "quick"] * options.quick
        measure([*command, "build", log, "--store", store, *effort])
    return store


def histories_of(log, count):
    """Test episodes drawn at random, each cut at a random place."""
    rows, random = pq.read_table(log), np.random.default_rng(0)
    if "episode" in rows.column_names:
        rows = rows.group_by("episode", use_threads=False).aggregate([("observation", "list")])
    episodes = [each for each in rows.columns[-1].to_pylist() if each]
    drawn = (episodes[number] for number in random.integers(len(episodes), size=count))
    return [episode[: random.integers(len(episode)) + 1] for episode in drawn]


def scoring(options):
    name = options.log
    store, log = built(options, name), options.data / name / "train.parquet"
    target = spectrail.load(store).symbols[2]
    cases = {
        "`score`": (SPECTRAIL, store, []),
        "`--target`": (SPECTRAIL, store, ["--target", target]),
    }
    if options.peer:
        cases["The peer"] = [options.peer], built(options, name, [options.peer], "-peer"), []
    flags = "--out", options.work / "scores", "--overwrite", "--threads", 2
    lines = {
        case: [*command, "score", model, log, *flags, *more]
        for case, (command, model, more) in cases.items()
    }
    side_by_side(options, lambda case: measure(lines[case]), list(cases))


def solving(options):
    name, copy = options.log, options.work / "solved"
    cases = {"`solve`": (SPECTRAIL, built(options, name))}
    if options.peer:
        cases["The peer"] = [options.peer], built(options, name, [options.peer], "-peer")

    def solve(case):
        """In a copy, so that every try finds the same store."""
        command, store = cases[case]
        shutil.rmtree(copy, ignore_errors=True)
        return measure([*command, "solve", shutil.copytree(store, copy), "--threads", 2])

    side_by_side(options, solve, list(cases))


def stepping(options):
    name, episodes = options.log, options.work / "episodes.json"
    episodes.write_text(json.dumps(histories_of(options.data / name / "test.parquet", 1_000)))
    cases = {"Spectrail": (sys.executable, built(options, name))}
    if options.peer:
        python = Path(options.peer).with_name("python")
        cases["The peer"] = python, built(options, name, [options.peer], "-peer")
    tries = [
        [
            measure([python, "-c", STEPS, store, episodes]).result.split()
            for python, store in cases.values()
        ]
        for _ in range(options.tries)
    ]
    best = np.array(tries, float).min(axis=0)
    table(
        ("A tracker", "Update and predict, µs", "Ratio", "A history of 10,000 events, ms"),
        [
            (case, f"{1e6 * step:.0f}", f"{step / best[0, 0]:.1f}", f"{1e3 * long:.0f}")
            for case, (step, long) in zip(cases, best, strict=True)
        ],
    )


def side_by_side(options, run, cases):
    """The cases take turns, so that a slow spell of the machine falls on all of them."""
    tries = [[run(case) for case in cases] for _ in range(options.tries)]
    best = [min(runs, key=lambda each: each.seconds) for runs in zip(*tries, strict=True)]
    first = best[0].seconds
    table(
        ("The whole command, two threads", "Seconds", f"Over {cases[0]}", "Peak MB"),
        [
            (case, f"{each.seconds:.1f}", f"{each.seconds / first:.2f}", f"{each.peak_mb:.0f}")
            for case, each in zip(cases, best, strict=True)
        ],
    )


def server(options):
    name, script, bodies = options.log, options.work / "wrk.lua", options.work / "bodies"
    script.write_text(REQUESTS)
    drawn = histories_of(options.data / name / "test.parquet", 100_000)
    distinct = list(dict.fromkeys(map(tuple, drawn)))
    cases = {
        "An empty route": ("empty", drawn),
        "`/predict`, test sessions": ("predict", drawn),
        "`/predict`, no history twice": ("predict", distinct[::-1]),
    }
    rates = {}
    with listening(built(options, name), options.port) as url:
        for case, (route, histories) in cases.items():
            bodies.write_text("\n".join(json.dumps({"history": each}) for each in histories))
            words = ["wrk", "-t1", "-c32", "-d4s", "-s", script, f"{url}/{route}", "--", bodies]
            printed = subprocess.run(words, check=True, capture_output=True, text=True).stdout
            assert "Non-2xx" not in printed and "Socket errors" not in printed, printed
            rates[case] = float(re.search(r"Requests/sec:\s*([\d.]+)", printed)[1])
    empty = rates["An empty route"]
    table(
        ("wrk, 32 connections", "Requests a second", "Of the empty route"),
        [(case, f"{rate:,.0f}", f"{rate / empty:.2f}") for case, rate in rates.items()],
    )


@contextmanager
def listening(store, port):
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen([sys.executable, "-c", SERVER, store, str(port)]) as process:
        try:
            while not answers(url):
                assert process.poll() is None
                time.sleep(0.2)
            yield url
        finally:
            process.terminate()


def answers(url):
    with suppress(OSError), urlopen(f"{url}/health"):
        return True
    return False


if __name__ == "__main__":
    main()
