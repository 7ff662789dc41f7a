"""A small funnel's log as tools export it, and a user who follows each stop's advice."""

import random
import re
import shlex
from datetime import datetime, timedelta

import pyarrow as pa
from support.input_logs import csv_text, json_text, write

import spectrail

START = datetime(2026, 3, 2, 8)
NEXT = {
    None: ["home"],
    "home": ["search", "item", "item", None],
    "search": ["item", "item", "search", None],
    "item": ["cart", "cart", "search", None],
    "cart": ["pay", "pay", "item", None],
    "pay": [None],
}


def visits(count=150, seed=0, first=0):
    """Rows with all that is true of them. Tests choose what an export keeps."""
    rng, rows = random.Random(seed), []
    for visit in range(first, first + count):
        began = moment = START + timedelta(minutes=47 * visit)
        page, step = "home", 0
        while page:
            rows.append(
                {
                    "visit": visit,
                    "n": step,
                    "at": moment,
                    "page": page,
                    "row": 10_000 * visit + step,
                }
                | {"elapsed": (moment - began).total_seconds()}
            )
            moment += timedelta(seconds=rng.randint(5, 200))
            page, step = rng.choice(NEXT[page]), step + 1
    return rows


def episodes_of(rows):
    found = {}
    for row in sorted(rows, key=lambda row: (row["visit"], row["n"])):
        found.setdefault(row["visit"], []).append(row["page"])
    return list(found.values())


def at(row):
    return row["at"]


def seconds(row):
    return int((row["at"] - datetime(1970, 1, 1)).total_seconds())


def late(row, seconds):
    return row | {"at": row["at"] + timedelta(seconds=seconds)}


def shuffled(rows):
    return random.Random(1).sample(rows, len(rows))


def export(rows, **columns):
    """A column that is given as None is left out."""
    usual = {
        "session_id": lambda r: 5000 + r["visit"],
        "timestamp": at,
        "event": lambda r: r["page"],
    }
    columns = {name: make for name, make in (usual | columns).items() if make}
    return [{name: make(row) for name, make in columns.items()} for row in rows]


def saved(path, rows):
    if path.suffix == ".parquet":
        return write(path, pa.Table.from_pylist(rows))
    return write(path, (csv_text if ".csv" in path.name else json_text)(rows))


def advice_in(message):
    """The keywords of the first remedy that gives flags."""
    words = shlex.split(re.search(r", give (--.*?)\.( [A-Z]|$)", message, re.MULTILINE)[1])
    given = {}
    while words:
        name = words.pop(0)[2:].replace("-", "_")
        value = words.pop(0) if words and not words[0].startswith("--") else True
        given[name] = [given[name], value] if name in given else value
    return given


def follow(command, *arguments, **flags):
    """The result, and the names of the findings that it stopped for on the way."""
    stops = []
    for _ in range(4):
        try:
            return command(*arguments, **flags), stops
        except spectrail.InputError as error:
            stops.append(re.search(r"--accept ([-a-z]+)", str(error))[1])
            flags |= advice_in(str(error))
    raise AssertionError(f"The advice does not end: {stops}")
