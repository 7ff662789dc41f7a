"""Whatever its nights bring, a store that is left to its defaults stays true, private and small.

Unlike those of test_any_history.py, these stores choose their own basis and `--idle`, solve each
night, warm where they may, and clean up after themselves.
"""

import random
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from support.bytes_held import decoded
from support.clicks import cases, write_files
from support.faults import failing_write
from support.stores import FIRST_DAY, QUICK, day_folder, fresh_digest

import spectrail
from spectrail.solver.fit import warm

pytestmark = pytest.mark.usefixtures("no_fsync")

READ = {"field": ["price", "note"], "target": "receipt"}
FLAGS = READ | {"keep": 2, "threads": 1, "dim": 4}
FIRST_NIGHT = 6
PEOPLE, VISITS_EACH = 3, 6  # each has a symbol and a note of their own


def log_of(seed):
    """Cases that last for days, so that many are running on any night."""
    log = cases(400, seed, finished=True)
    episode, rng = log["episode"].to_numpy(), np.random.default_rng(seed)
    person, is_first = episode // VISITS_EACH, np.diff(episode, prepend=-1) > 0
    own = np.char.add("s3cr3t-", person.astype(str))
    symbols = np.where((person < PEOPLE) & is_first, own, log["observation"].to_pylist())
    columns = {
        "observation": symbols,
        "price": rng.lognormal(size=len(log)).round(2),
        "note": np.where(person < PEOPLE, own, rng.choice(["gift", "plain"], len(log))),
        "day": log["time"].to_numpy().astype("M8[D]").astype(int) - FIRST_DAY,
    }
    return pa.table({"episode": episode, "time": log["time"], **columns})


class Nights:
    """A state machine, each of whose steps ends in a build and a check of all that must hold."""

    def __init__(self, folder, seed):
        self.folder, self.warm_solves = folder, 0
        self.logs, self.store = self.folder / "logs", self.folder / "store"
        self.log, self.days, self.erased = log_of(seed), FIRST_NIGHT, 0
        for day in range(self.days):
            self.write(day)
        self.idle = spectrail.build(self.logs, self.store, **FLAGS, **QUICK).idle
        assert self.idle and b"s3cr3t" in decoded(self.store)

    def write(self, day):
        rows = self.log.filter(pc.field("day") == day).drop_columns("day")
        write_files(rows, self.logs / day_folder(day))

    def night(self, killed_at=None):
        self.write(self.days)
        self.days += 1
        if killed_at is not None:
            with failing_write(killed_at):
                spectrail.build(store=self.store, threads=1)
        result = self.build()
        self.warm_solves += bool(result.warm_since)
        if killed_at is None and not result.held_back:
            assert sum(v["kept"] for v in spectrail.status(self.store)["versions"]) == FLAGS["keep"]

    def erase(self):
        person, self.erased = self.erased, self.erased + 1
        is_theirs = self.log["episode"].to_numpy() // VISITS_EACH == person
        days = np.unique(self.log["day"].to_numpy()[is_theirs])
        self.log = self.log.filter(~is_theirs)
        for day in days[days < self.days].tolist():
            self.write(day)
        assert self.build().warm_since is None
        spectrail.clean(self.store, purge=True)
        spectrail.export(self.store, self.folder / "model.zip")
        held = decoded(self.store) + decoded(self.folder / "model.zip")
        assert f"s3cr3t-{person}".encode() not in held

    def nothing_new(self):
        result = self.build()
        assert (result.events_read, result.solved) == (0, False)
        assert spectrail.clean(self.store)["objects_deleted"] == 0

    def build(self):
        result = spectrail.build(store=self.store, threads=1)
        if result.held_back:  # so few cases a night can look like an incident
            spectrail.promote(self.store, result.latest_version)
        assert result.idle == self.idle or result.rebased
        self.idle = result.idle
        assert result.digest == fresh_digest(self.logs, self.store, self.folder, **READ)
        model = spectrail.load(self.store)
        history = [{"observation": "home", "price": 1.0, "note": "gift"}]
        assert sum(model.predict(history).values()) == pytest.approx(1, abs=1e-5)
        assert 0 < model.reach(history, "receipt") < 1
        assert spectrail.verify(self.store)["ok"]
        return result


@pytest.mark.parametrize("seed", [0, 1])
def test_any_nights_leave_a_true_private_and_small_store(tmp_path, monkeypatch, seed):
    """A step takes seconds, so each is drawn once, in a random order, and none is missed."""
    monkeypatch.setattr(warm, "FEWEST_HELD_OUT", 20)
    nights, rng = Nights(tmp_path, seed), random.Random(seed)
    killed = partial(nights.night, killed_at=rng.randrange(60))
    steps = [nights.night, nights.night, killed, nights.erase, nights.nothing_new]
    for step in rng.sample(steps, len(steps)):
        step()
    assert nights.warm_solves
