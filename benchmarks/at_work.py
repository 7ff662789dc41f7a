"""Solved outcomes against simulation, `score` and the solve against a peer, and the server."""

import argparse
import json
import re
import shutil
import statistics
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

SETS = ("sequences/msnbc", "sequences/hdfs", "sequences/spice-13", "catalogues/diginetica")
SPECTRAIL = [sys.executable, "-m", "spectrail"]
# The real server, with one more route that does nothing.
SERVER = """
import sys
from spectrail.server import run

def with_empty_route(follower, create=run.create_app):
    app = create(follower)
    @app.post("/empty")
    async def empty():
        return {}
    return app

run.create_app = with_empty_route
run.serve(sys.argv[1], "127.0.0.1", int(sys.argv[2]), None)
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
    sections = {each.__name__: each for each in (outcomes, scoring, solving, server)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data sets")
    parser.add_argument("--stores", type=Path, help="keeps the models from run to run")
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--histories", type=int, default=30)
    parser.add_argument("--draws", type=int, default=4_000)
    parser.add_argument("--peer", help="the `spectrail` command of another version")
    parser.add_argument("--tries", type=int, default=3, help="of a command; the best counts")
    parser.add_argument("--port", type=int, default=8765)
    parser.add_argument("--quick", action="store_true", help="a tiny log, to try the script")
    options = parser.parse_args()
    options.large = "sequences/sepsis" if options.quick else "sequences/msnbc"
    if options.quick:
        options.sets, options.histories, options.draws, options.tries = [options.large], 5, 200, 1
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


def simulated(model, history, targets, draws, random):
    """Each target's chance within 10 steps and before the end, and the steps left.

    Every draw adds its chance of the target, not whether it came, and is weighted by its chance of
    going on. That has the same mean as counting, and less noise.
    """
    predictor, codes = (
        model.contents.predictor,
        [model.shared.book.target_codes(target) for target in targets],
    )
    states, weights = np.tile(model.track(history)._state, (draws, 1)), np.full(draws, 1 / draws)
    is_open, sums = np.ones((len(codes), draws), bool), [np.zeros(len(codes) + 1)]
    while len(states) and len(sums) < 1_000:
        seen = predictor.foresee(states)
        going_on, drawn = next_symbols(predictor, seen, random)
        chances = np.array([predictor.chance_of(seen, each) for each in codes])
        sums.append(sums[-1] + np.vstack([chances * is_open, going_on]) @ weights)
        is_open &= [~np.isin(drawn, each) for each in codes]
        weights = weights * going_on
        kept = random.random(len(states)) < 2 * draws * weights
        weights, is_open = np.maximum(weights[kept], 0.5 / draws), is_open[:, kept]
        states = predictor.advance_each(states[kept], drawn[kept])
    return np.append(sums[:11][-1][:-1], sums[-1])


def next_symbols(predictor, seen, random):
    going_on = 1 - (seen.end if predictor.ranks else seen.chances[:, -1])
    listed = seen.chances if predictor.ranks else seen.chances[:, :-2]
    places = (listed.cumsum(axis=1) < (random.random(len(listed)) * going_on)[:, None]).sum(axis=1)
    if not predictor.ranks:
        return going_on, places
    rest, popularity = places == listed.shape[1], predictor.items.popularity
    drawn = seen.codes[np.arange(len(places)), places * ~rest]
    while rest.any():
        drawn[rest] = random.choice(len(popularity), rest.sum(), p=popularity / popularity.sum())
        rest &= (seen.codes == drawn[:, None]).any(axis=1)
    return going_on, drawn


def outcomes(options):
    rows = []
    for name in options.sets:
        model, random = spectrail.load(built(options, name)), np.random.default_rng(0)
        histories = histories_of(options.data / name / "test.parquet", options.histories)
        known = set(model.symbols)
        targets = [s for s in dict.fromkeys(history[-1] for history in histories) if s in known][:2]
        draws = options.draws // (1 if len(known) < 100 else 8)
        first, second = (
            np.array([simulated(model, h, targets, draws // 2, random) for h in histories])
            for _ in range(2)
        )
        truth, noise = (first + second) / 2, (first - second)[:, :-1] / 2
        goals, seconds = [(t, within) for within in (10, None) for t in targets], []
        for goal in goals:
            began = time.process_time()
            model.reach([], *goal)
            seconds.append(time.process_time() - began)
        trackers, began = [model.track(history) for history in histories], time.process_time()
        quick = np.array([[tracker.reach(*goal) for goal in goals] for tracker in trackers])
        each = (time.process_time() - began) / quick.size
        scores = model.score(histories, target=targets[0])
        assert np.allclose(scores["reach"], quick[:, len(targets)], atol=1e-4)
        errors, steps = quick - truth[:, :-1], scores["expected_steps"].to_numpy() / truth[:, -1]
        rows.append(
            (
                Path(name).name,
                *(f"{np.sqrt(np.mean(e**2)):.4f}, {np.abs(e).max():.3f}" for e in (errors, noise)),
                f"{np.median(np.abs(steps - 1)):.1%}",
                f"{statistics.median(seconds):.1f} s",
                f"{1e6 * each:.0f} µs",
            )
        )
    heads = "Error: RMS, largest", "Noise of the draws", "Steps: median error", "Solving", "A call"
    table(("Log", *heads), rows)


def scoring(options):
    name = options.large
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
    name, copy = options.large, options.work / "solved"
    cases = {"`solve`": (SPECTRAIL, built(options, name))}
    if options.peer:
        cases["The peer"] = [options.peer], built(options, name, [options.peer], "-peer")

    def solve(case):
        """In a copy, so that every try finds the same store."""
        command, store = cases[case]
        shutil.rmtree(copy, ignore_errors=True)
        return measure([*command, "solve", shutil.copytree(store, copy), "--threads", 2])

    side_by_side(options, solve, list(cases))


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
    name, script, bodies = options.large, options.work / "wrk.lua", options.work / "bodies"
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
