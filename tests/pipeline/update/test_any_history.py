"""Whatever has happened to a store, it equals a fresh build of the rows that count today."""

import random
import shutil
import tempfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)
from support.faults import before_write, failing_write
from support.phrases import shrink_counts
from support.stores import (
    DAY,
    FIRST_DAY,
    NAMINGS,
    assert_holds,
    day_folder,
    job_of,
    shrink_buffers,
    walk,
    write,
)

import spectrail
from spectrail.data.sources.files import natural_key
from spectrail.solver.statistics.fields.moments import FieldMoments

pytestmark = pytest.mark.usefixtures("no_fsync")

HOUR = 3600
WORDS = [*"abcd", *(f"w{number}" for number in range(80))]
SMALL = {"dim": 4, "max_test_length": 2, "effort": "quick"}


class Row(NamedTuple):
    episode: object
    step: int  # a time
    observation: str
    tie: int
    event: int
    move: str
    gain: float
    tier: str | None


class Kind(NamedTuple):
    statistics: list[str]
    flags: dict
    symbols: list[str] = WORDS[:4]
    stories: int = 6


KINDS = {
    "contexts": Kind(["contexts"], {}, stories=12),
    "ngrams": Kind(["contexts", "ngrams"], {}, WORDS),
    "catalogue": Kind(["contexts", "pairs"], {}, WORDS),
    "rewards": Kind(["rewards"], {"action": "move", "action_timing": "after", "reward": "gain"}),
    "timed": Kind(["gaps", "attributes"], {"time": "step", "attribute": ["tier", "gain"]}),
    "fields": Kind([FieldMoments.name], {"field": ["gain", "tier"], "target": "c"}),
    "table": Kind([], {"family": "tree", "columns": "observation,move,gain,tier", "order": "step"}),
}


def episode_rows(rng, episode, symbols, times):
    if len(symbols) > 4:
        symbols = [*symbols[:2], *rng.sample(symbols, 3)]
    return [
        Row(
            *(episode, time, symbol, rng.randrange(3), rng.randrange(60)),
            *(rng.choice("lr"), round(rng.gauss(0, 2), 2), rng.choice(["gold", "tin", None])),
        )
        for time, symbol in zip(sorted(times), walk(rng, len(times), symbols), strict=True)
    ]


def write_rows(path, rows, group_rows=None):
    return write(path, rows, group_rows, times=True, names=Row._fields)


def plain_episodes(rows, gap, idle, end_symbol, then_by, unique):
    """The episodes, and for each the number of its events that are learnt if it is running."""
    by_id, log_end = defaultdict(list), max(row.step for row in rows)
    for row in sorted(rows, key=lambda row: (row.step, row.tie if then_by else 0)):
        own = by_id[row.episode]
        if not (unique and any(row.event == earlier.event for earlier in own)):
            own.append(row)
    episodes = []
    for own in by_id.values():
        for number, row in enumerate(own):
            if number == 0 or (gap and row.step - own[number - 1].step > gap):
                episodes.append([])
            episodes[-1].append(row)
    learnt = []
    for own in episodes:
        early = sum(log_end - row.step >= (idle or 0) for row in own)
        has_ended = early == len(own) and (not end_symbol or own[-1].observation in end_symbol)
        learnt.append(None if has_ended else early + 1)
    return [[row.observation for row in own] for own in episodes], learnt


def machine(kind, basis):
    is_table = kind.flags.get("family") == "tree"

    class Operations(RuleBasedStateMachine):
        """Files come, change, expire and go. Builds crash and race. The store decays."""

        @initialize(seed=st.integers(0, 10**6))
        def start(self, seed):
            self.rng = rng = random.Random(seed)
            self.name, self.partitioned = rng.choice(NAMINGS), rng.random() < 0.5
            self.window, self.keep = (
                rng.choice([None, 2, 3]),
                self.partitioned and rng.random() < 0.5,
            )
            self.shaping = {
                "gap": rng.choice([None, None, 5_000]),
                "idle": rng.choice([None, None, 2 * HOUR, 10 * HOUR, 30 * HOUR]),
                "end_symbol": rng.choice([None, None, ["a", "b"]]),
                "then_by": rng.choice([None, None, "tie"]),
                "unique": rng.choice([None, None, "event"]),
            }
            spans = {n: f"{s}s" for n in ("gap", "idle") if (s := self.shaping[n])}
            self.flags = {"basis_from": basis, "no_solve": True, "threads": 1, **kind.flags}
            self.flags |= {} if is_table else self.shaping | spans | {"ids_per_file": False}
            self.folder = Path(tempfile.mkdtemp())
            self.logs, self.store = self.folder / "logs", self.folder / "store"
            self.files, self.mirrored, self.next_id = {}, {}, 10
            self.excluded, self.is_hurt = set(), False
            self.add(0, "grouped")
            self.add(1, "returning")
            self.list_episodes()
            if rng.random() < 0.7:
                self.build(None)

        @rule(
            day=st.integers(0, 4),
            layout=st.sampled_from(["grouped", "grouped", "returning", "interleaved"]),
        )
        def add(self, day, layout):
            """Add a file, or replace the one of that name. A later day makes others expire."""
            rng, rows = self.rng, []
            ids = list(range(self.next_id, self.next_id + rng.randint(1, 7)))
            self.next_id += 10  # so that each file has an id that is never excluded
            if layout != "grouped":
                ids += {1, rng.randrange(self.next_id - 10)}
                rng.shuffle(ids)
            hours = 24 if self.partitioned else 40  # few enough to tie
            symbols = [*kind.symbols, "unheard of"] if rng.random() < 0.2 else kind.symbols
            for episode in ids:
                count, start = rng.choice([1, 3, 6, 25]), (FIRST_DAY + day) * DAY
                times = [start + HOUR * rng.randrange(hours) for _ in range(count)]
                rows += episode_rows(rng, self.name(episode), symbols, times)
            if layout == "interleaved":
                rng.shuffle(rows)
            number = rng.choice([0, 2, 10])
            name = f"{day_folder(day)}/" * self.partitioned + f"part-{number}-{day}.parquet"
            write_rows(self.logs / name, rows, rng.choice([None, 8]))
            self.files[name] = day, rows

        @precondition(lambda self: max(day for day, _ in self.files.values()) < 8)
        @rule()
        def night(self):
            self.add(max(day for day, _ in self.files.values()) + 1, "returning")
            self.build(None)

        @precondition(lambda self: len(self.files) > 1)
        @rule()
        def delete(self):
            name = self.rng.choice(sorted(self.files))
            (self.logs / name).unlink()
            del self.files[name]

        @precondition(lambda self: not self.keep)  # a vanished day cannot be read again
        @rule()
        def list_episodes(self):
            numbers = [n for n in range(self.next_id + 10) if n % 10 and self.rng.random() < 0.15]
            self.excluded = set() if is_table else {self.name(number) for number in numbers}
            for part in (0, 1):
                listed = [(each,) for each in sorted(self.excluded)[part::2]]
                write(self.folder / "lists" / f"{part}.parquet", listed, names=["episode"])

        @rule(at=st.integers(0, 60), landed=st.booleans())
        def kill(self, at, landed):
            with failing_write(at, landed) as outcome:
                self.run()
            if outcome.committed:
                self.mirrored = self.present()

        @rule(at=st.integers(0, 30), day=st.none() | st.integers(0, 4), purge=st.booleans())
        def race(self, at, day, purge):
            """Between two writes of one build, another runs on other files, and then a cleaner."""

            def rival():
                if day is not None and not self.keep:
                    self.add(day, "returning")
                self.run()
                if not self.is_hurt:
                    spectrail.clean(self.store, purge=purge)

            with before_write(at, rival):
                self.run()
            self.check(spectrail.status(self.store))

        @precondition(lambda self: self.mirrored and not self.keep)
        @rule(how=st.sampled_from(["flip", "cut", "lose"]), is_noticed=st.booleans())
        def damage(self, how, is_noticed):
            folder = self.store / "groups"
            path = self.rng.choice(sorted(filter(Path.is_file, folder.rglob("*")), key=by_role))
            content = bytearray(path.read_bytes())
            content[len(content) // 2 : len(content) // 2 + 1] = b"\xa5"
            path.unlink()
            if how != "lose":
                path.write_bytes(content if how == "flip" else content[: len(content) // 2])
            self.is_hurt = True
            if is_noticed:
                spectrail.verify(self.store)

        @rule(purge=st.sampled_from([None, None, False, True]))
        def build(self, purge):
            self.check(self.run().to_json())
            if purge is not None:
                if self.is_hurt and not spectrail.verify(self.store)["ok"]:
                    self.check(self.run().to_json())
                self.is_hurt = False
                spectrail.clean(self.store, purge=purge)
                assert spectrail.verify(self.store)["ok"]

        def check(self, result):
            self.mirrored = present = self.present()
            rows = [row for name in sorted(present, key=natural_key) for row in present[name][1]]
            first = max(row.step for row in rows) // DAY - (self.window or 9) + 1
            rows = [r for r in rows if r.step // DAY >= first and r.episode not in self.excluded]
            with tempfile.TemporaryDirectory() as folder:
                log = write_rows(Path(folder, "log.parquet"), rows)
                fresh = spectrail.build(log, store=Path(folder, "store"), **self.flags).to_json()
            for key in ("digest", "events", "episodes", "running"):
                assert result[key] == fresh[key], key
            if not kind.flags and len(kind.symbols) == 4:
                shaping = self.shaping
                if not (shaping["idle"] or shaping["end_symbol"]):  # the lent basis inferred one
                    shaping = shaping | {"idle": job_of(basis).layout.usual_idle / 1e9}
                assert_holds(self.store, *plain_episodes(rows, **shaping))

        def present(self):
            days = {day for day, _ in self.files.values()}
            kept = {n: f for n, f in self.mirrored.items() if self.keep and f[0] not in days}
            present = kept | self.files
            first = max(day for day, _ in present.values()) - (self.window or 9) + 1
            return {n: f for n, f in present.items() if f[0] >= first or not self.partitioned}

        def run(self):
            return spectrail.build(
                self.logs,
                store=self.store,
                allow_shrink=True,
                window=self.window and f"{self.window}d",
                keep_missing=self.keep,
                exclude=None if is_table else self.folder / "lists" / "*.parquet",
                unit_events=self.rng.choice([None, 10, 40]),
                **self.flags,
            )

        def teardown(self):
            with suppress(AttributeError):  # it may never have started
                folder = self.folder
                self.build(False)
                shutil.rmtree(folder)

    return Operations


@pytest.mark.parametrize("hours", [3, 30])
def test_the_edge_of_idle_moves_through_a_long_log_and_back(small_basis, tmp_path, hours):
    """With many nights, most units are beyond the edge's reach, so the total is corrected."""
    rng, days = random.Random(hours), {}
    flags = {"idle": f"{hours}h", "ids_per_file": False, "no_solve": True, "threads": 1}
    for day in [*range(10), 9, 8, 2]:
        path, start = tmp_path / "logs" / f"{day}.parquet", (FIRST_DAY + day) * DAY
        if days.pop(day, None):
            path.unlink()
        else:
            times = ([start + HOUR * rng.randrange(24) for _ in range(4)] for _ in range(9))
            episodes = (episode_rows(rng, n, "abcd", own) for n, own in enumerate(times, 5 * day))
            days[day] = [row for own in episodes for row in own]
            write_rows(path, days[day])
        spectrail.build(tmp_path / "logs", tmp_path / "store", basis_from=small_basis, **flags)
        rows = [row for own in days.values() for row in own]
        expected = plain_episodes(rows, None, hours * HOUR, None, None, None)
        assert_holds(tmp_path / "store", *expected)


def by_role(path):
    """Groups have random names, which a seeded choice must not follow."""
    group = next(parent for parent in path.parents if parent.parent.parent.name == "groups")
    return path.stat().st_mtime_ns, str(path.relative_to(group))


@pytest.mark.parametrize("name", KINDS)
def test_any_history_ends_in_the_digest_of_a_fresh_build(name, tmp_path, monkeypatch):
    kind, rng = KINDS[name], random.Random(0)
    shrink_counts(monkeypatch, is_catalogue=name == "catalogue")
    # Short episodes give a basis of short reach, which the machine's episodes then exceed.
    lengths = [rng.choice([1, 2] if len(kind.symbols) == 4 else [8, 14]) for _ in range(200)]
    times = ([FIRST_DAY * DAY + rng.randrange(DAY) for _ in range(n)] for n in lengths)
    pilot = [row for n, own in enumerate(times) for row in episode_rows(rng, n, kind.symbols, own)]
    pilot += [
        row._replace(episode=-1 - n, observation="abcd"[n % 4]) for n, row in enumerate(pilot[:9])
    ]
    flags = kind.flags | (SMALL if kind.statistics else {})
    log, basis = write_rows(tmp_path / "pilot.parquet", pilot), tmp_path / "basis"
    spectrail.build(log, store=basis, no_solve=True, **flags)
    assert {each.name for each in job_of(basis).basis.statistics} >= set(kind.statistics)
    shrink_buffers(monkeypatch)
    limits = settings(max_examples=kind.stories, stateful_step_count=10, phases=[Phase.generate])
    run_state_machine_as_test(machine(kind, basis), settings=limits)
