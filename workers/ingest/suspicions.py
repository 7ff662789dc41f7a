"""Signs, seen where an id's pieces are brought together, that ids start again or rows repeat."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from spectrail.data.checks.after import Read, findings_after
from spectrail.data.checks.eras import RECENT
from spectrail.data.checks.ids import are_of_users, may_start_again
from spectrail.data.read.order import order_numbers
from spectrail.data.values.findings import SMALL_SHARE, Finding, Remedy
from spectrail.data.values.layout import Layout
from spectrail.solver.core.episodes import offsets_of, spread
from spectrail.workers.episodes.pieces import Pieces, new_id
from spectrail.workers.episodes.sort import same_ranges, stalls
from spectrail.workers.spill.locate import Located, Sources, locate
from spectrail.workers.spill.probe import UnitRanges
from spectrail.workers.spill.ranges import smaller_ranges
from spectrail.workers.spill.runs import KeyRange
from spectrail.workers.task.job import Place
from spectrail.workers.task.receipts import Receipt

_SAMPLED = 30_000  # events that are looked at closely, of each lot of ids
_LOCATED = 1_000_000  # pieces at a time
_BUCKETS = 64  # into which symbols are put, to compare their shares
_LONG_PAUSE = 10  # times the longest pause on either side of it
_MOSTLY = 0.8  # short of all, since real episodes meet at a seam now and then by chance
_FEWEST_SEAMS = 20  # so that a few chance seams stop no build
_SURE_ODDS = 8  # nats in all, or 3,000 to 1
_OF_EVENTS = ("copied", "pairs", "both", "first", "second", "across")  # the other counts are of ids
_SETTLE = (
    Remedy("If each file numbers its episodes afresh", {"ids_per_file": True}),
    Remedy("If an id means the same episode in every file", {"ids_per_file": False}, rereads=False),
)


@dataclass
class Suspicions:
    """A *join* is a place where an id goes on from one file to another.

    | Count | Of |
    |---|---|
    | ids, joins | Those that were looked at |
    | level | Joins of pieces that begin at one order value, or have none |
    | restarts | Level joins at which the step is 0 or 1 again, with other events |
    | copies, copied | Level joins of pieces with the same events, and those events |
    | seams, paused | Joins between events with times, and those with a very long pause |
    | blocks, whole | An id's rows in one file, and those that lie together there |
    | repeats | Events equal in id, order and symbol to the one before |
    | pairs | Neighbouring events that differ, each taken once however often it is repeated |
    | both, first, second | Pairs in which both repeat equally often, or else that one repeats |
    | across | Of `both`, those whose repeats lie in different files |
    """

    counts: Counter[str] = field(default_factory=Counter)
    # Symbols that open an episode, that follow another in one file, and that follow a join.
    symbols: np.ndarray = field(default_factory=lambda: np.zeros((3, _BUCKETS), np.int64))
    files: dict[str, list[str]] = field(default_factory=dict)  # an example of each sign

    @classmethod
    def sum(cls, parts: Iterable["Suspicions"]) -> "Suspicions":
        total = cls()
        for part in parts:
            total.merge(part)
        return total

    def add_streamed(self, units: Iterable[Receipt]) -> None:
        """The episodes that lay in one piece, which no stitch sees."""
        for unit in units:
            self.counts.update(unit.runs_of_repeats, ids=unit.indexed, repeats=unit.repeats)
            for name, count in (("repeats", unit.repeats), *unit.runs_of_repeats.items()):
                if count:
                    self.files.setdefault(name, list(dict.fromkeys(s.name for s in unit.spans)))

    def merge(self, other: "Suspicions") -> None:
        self.counts.update(other.counts)
        self.symbols += other.symbols
        self.files = other.files | self.files

    def look_at_pieces(
        self, pieces: Pieces, changed: np.ndarray, files: Sequence[str], layout: Layout
    ) -> None:
        """`pieces` are sorted by id and source, and `files` has the name of each source."""
        begins = new_id(pieces.key, pieces.check)
        file = np.cumsum([a != b for a, b in zip(files, ["", *files], strict=False)])[pieces.source]
        is_join = ~begins[1:] & (file[1:] != file[:-1]) & (changed[1:] | changed[:-1])
        joins = np.flatnonzero(is_join & (pieces.lengths[1:] > 0) & (pieces.lengths[:-1] > 0))
        self.counts.update(ids=int(begins.sum()), joins=len(joins))
        if layout.episode is not None:
            self._compare_joined(pieces, joins, files, layout)
        if not len(pieces.symbols) or (pieces.order is None and not len(joins)):
            return
        sample = _Sample(pieces, begins, file, changed)
        if (
            pieces.order is not None
            and not layout.unique
            and (layout.unnests or not layout.is_list)
        ):
            self._look_for_runs(sample, files)
        # Steps that go on counting from file to file vouch for their ids.
        are_steps = layout.order_kind == "integer" and sample.sort_keys[0].max() < RECENT
        if len(joins) and layout.episode is not None and not are_steps:
            self._look_at_seams(sample, layout)

    def look_at_episodes(
        self, whole: Pieces, without: Pieces, pieces: Pieces, files: Sequence[str], layout: Layout
    ) -> None:
        """Count the repeats in `whole` that were not there `without` the new pieces."""
        if whole.order is None or without.order is None or layout.is_list or layout.compares_rows:
            return
        repeats = stalls(whole.offsets, whole.order, whole.symbols)[1]
        new = len(repeats) - len(stalls(without.offsets, without.order, without.symbols)[1])
        if new > 0:
            owner = whole.offsets.searchsorted(repeats[-1], "right") - 1
            first, stop = pieces.offsets.searchsorted(whole.offsets[owner : owner + 2])
            self._note("repeats", new, pieces.source[first:stop], files)

    def _compare_joined(
        self, pieces: Pieces, joins: np.ndarray, files: Sequence[str], layout: Layout
    ) -> None:
        order, lengths, starts = pieces.order, pieces.lengths, pieces.offsets
        level = joins if order is None else joins[order[starts[joins]] == order[starts[joins + 1]]]
        shorter = np.minimum(lengths[level], lengths[level + 1])
        alike = same_ranges(pieces.symbols, starts[level], starts[level + 1], shorter)
        alike &= layout.has_symbols
        copies = level[alike & (lengths[level] == lengths[level + 1]) & (shorter > 1)]
        signs = {"level": level, "copies": copies}
        if order is not None and layout.order_kind != "time":
            signs["restarts"] = level[~alike & np.isin(order[starts[level]], (0, 1))]
        for name, found in signs.items():
            self._note(name, len(found), pieces.source[found[0] :][:2] if len(found) else (), files)
        if len(joins):
            self.files.setdefault("joins", [files[s] for s in pieces.source[joins[0] :][:2]])
        self.counts["copied"] += int(lengths[copies].sum())

    def _look_for_runs(self, sample: "_Sample", files: Sequence[str]) -> None:
        """Double clicks are scattered, while the events of a second delivery come in runs."""
        keys = [sample.owners, *sample.sort_keys, sample.symbols]
        rows = np.lexsort(keys[::-1])
        starts = np.flatnonzero(_changes(rows, keys))
        times = np.diff(starts, append=len(rows))
        is_new = np.logical_or.reduceat(sample.is_new[rows], starts)
        is_across = sample.files[rows][starts] != sample.files[rows][starts + times - 1]
        repeats, firsts = (times > 1) & is_new, rows[starts]
        is_pair = (np.diff(sample.owners[firsts]) == 0) & (np.diff(sample.symbols[firsts]) != 0)
        is_pair &= is_new[1:] | is_new[:-1]
        both = is_pair & repeats[1:] & repeats[:-1] & (times[1:] == times[:-1])
        found = {
            "pairs": is_pair,
            "both": both,
            "first": is_pair & repeats[:-1] & ~both,
            "second": is_pair & repeats[1:] & ~repeats[:-1],
            "across": both & is_across[1:] & is_across[:-1],
        }
        self.counts.update({name: int(n.sum() * sample.weight) for name, n in found.items()})
        for name in ("both", "across"):
            if found[name].any():
                own = rows[starts[found[name].argmax()] :][: times[found[name].argmax()]]
                self.files.setdefault(
                    name, list(dict.fromkeys(files[s] for s in sample.sources[own]))
                )

    def _look_at_seams(self, sample: "_Sample", layout: Layout) -> None:
        """An id's events in each file are a *block*. Does each block look like a new episode?"""
        keys = [sample.owners, sample.files]
        rows = np.lexsort([*keys, *sample.sort_keys][::-1])
        begins = _changes(rows, keys)
        starts, symbols = np.flatnonzero(begins), sample.symbols[rows] % _BUCKETS
        values = order_numbers(sample.sort_keys[0][rows], layout) if sample.sort_keys else rows
        blocks = np.lexsort([values[starts], sample.owners[rows][starts]])
        earlier, later = blocks[:-1], blocks[1:]
        owners, is_new = sample.owners[rows][starts], sample.is_new[rows][starts]
        is_same = owners[earlier] == owners[later]
        is_seam = is_same & (is_new[earlier] | is_new[later])
        opening = starts[blocks[np.append(True, ~is_same)]]
        for place, found in enumerate([opening, ~begins, starts[later[is_seam]]]):
            self.symbols[place] += np.bincount(symbols[found], minlength=_BUCKETS)
        is_whole = np.ptp(
            sample.pieces[rows][[starts, np.append(starts[1:], len(rows)) - 1]], axis=0
        )
        self.counts.update(blocks=len(starts), whole=int((is_whole == 0).sum()))
        if sample.sort_keys:
            longest = np.maximum.reduceat(np.where(begins, 0, np.diff(values, prepend=0)), starts)
            inner = np.maximum(longest[earlier], longest[later])
            pauses = values[starts[later]] - np.maximum.reduceat(values, starts)[earlier]
            is_seam &= inner > 0
            is_paused = is_seam & (pauses > _LONG_PAUSE * inner)
            self.counts.update(seams=int(is_seam.sum()), paused=int(is_paused.sum()))

    def _note(
        self, name: str, count: int, sources: np.ndarray | tuple, files: Sequence[str]
    ) -> None:
        if count:
            self.counts[name] += count
            self.files.setdefault(name, list(dict.fromkeys(files[s] for s in sources))[-3:])

    def findings(self, read: Read) -> list[Finding]:
        """All that the full read shows."""
        found = findings_after(read)
        has_twins = any(each.kind == "copies" and not each.is_small for each in found)
        return found if has_twins or not (own := self._finding(read)) else [*found, own]

    def _finding(self, read: Read) -> Finding | None:
        counts = self.counts
        # Short episodes are often alike, so ids that start again look a little like copies.
        is_rule = 2 * counts["restarts"] >= counts["joins"] - counts["copies"]
        is_rule |= (
            counts["level"] >= _MOSTLY * counts["joins"]
            and 5 * counts["restarts"] >= counts["level"]
        )
        is_rule &= counts["restarts"] >= 3
        if not is_rule and (copies := self._copies(read)):
            return copies
        is_rule = is_rule or self._starts_again(read)
        if (is_rule or counts["restarts"]) and read.ids_per_file is None:
            said = "many recur, and look like a new episode in each of two files"
            if counts["restarts"]:
                said = f"{counts['restarts']:,} of them have a first step in two files"
            files = _named(self.files["restarts" if counts["restarts"] else "joins"])
            return Finding(
                "restarted-ids",
                f"The ids in column {read.layout.id_columns[-1]!r} seem to start again in each "
                f"file: {said}, such as {files}.",
                _SETTLE,
                is_small=not is_rule,
            )
        if counts["repeats"]:
            said = (
                f"Rows that repeat another exactly, with the same id, order and observation: "
                f"{counts['repeats']:,}; some are in {_named(self.files['repeats'])}. They are "
                "scattered, as double clicks are, so all were counted."
            )
            return Finding("copies", said, is_small=True)
        return None

    def _copies(self, read: Read) -> Finding | None:
        if read.layout.unique and read.layout.episode:
            return None
        counts, many = self.counts, SMALL_SHARE * read.events
        # If repeats were independent, one would follow another as often as it follows any event.
        rate = counts["second"] / max(counts["pairs"] - counts["both"] - counts["first"], 1)
        by_chance = rate * (counts["both"] + counts["first"])
        runs = counts["both"] if counts["both"] >= counts["first"] else counts["across"]
        if runs >= max(3, 4 * by_chance, many / 2):
            files = self.files["across" if counts["across"] else "both"]
            said = (
                "Whole episodes or runs of events come twice, with the same id, order and symbols"
            )
        elif counts["copies"] >= max(3, counts["level"] / 2) and counts["copied"] >= many:
            files, said = self.files["copies"], f"{counts['copies']:,} episodes come twice, alike"
        else:
            return None
        remedy = Remedy("Remove the copies, or name a column of event ids with --unique")
        return Finding("copies", f"{said}, as in {_named(files)}.", (remedy,))

    def _starts_again(self, read: Read) -> bool:
        """For ids without step numbers. Those of users, machines and long cases do go on."""
        counts, layout = self.counts, read.layout
        if read.ids_per_file is not None or layout.episode is None or layout.gap:
            return False
        fewest = max(5, 2 * SMALL_SHARE * counts["ids"])
        if min(counts["ids"], counts["joins"]) < fewest or are_of_users(layout):
            return False
        # The mean log odds that a block's first symbol opens an episode, and does not go on.
        opening, inner, after_joins = self.symbols
        inner_shares = (inner + 0.5) / (inner + 0.5).sum()
        opening_shares = (opening + 8 * inner_shares) / (opening.sum() + 8)
        odds = after_joins @ np.log(opening_shares / inner_shares) / max(after_joins.sum(), 1)
        if layout.order:
            is_apart = counts["paused"] >= max(_MOSTLY * counts["seams"], _FEWEST_SEAMS)
        else:
            is_apart = counts["whole"] >= max(_MOSTLY * counts["blocks"], 2 * _FEWEST_SEAMS)
        is_apart &= counts["joins"] >= counts["ids"] / 4  # a few do come back after long
        is_shown = odds > 0.3 and odds * after_joins.sum() > _SURE_ODDS
        if not (is_shown or (odds > -0.3 and is_apart)):
            return False
        preview = read.preview()
        return preview is not None and may_start_again(preview)


class _Sample:
    """The events of every so many ids, with a value for each event in each array."""

    def __init__(
        self, pieces: Pieces, begins: np.ndarray, files: np.ndarray, changed: np.ndarray
    ) -> None:
        owners = np.cumsum(begins) - 1
        stride = min(len(pieces.symbols) // _SAMPLED + 1, owners[-1] + 1)
        chosen = np.flatnonzero(owners % stride == 0)
        lengths = pieces.lengths[chosen]
        if lengths.sum() > 2 * _SAMPLED:  # a few very long ids, whose pieces' starts must do
            lengths = np.minimum(lengths, max(2 * _SAMPLED // len(chosen), 2))
        rows = spread(pieces.offsets[chosen], lengths)
        self.weight = len(pieces.symbols) / max(len(rows), 1)
        self.pieces = np.repeat(chosen, lengths)
        self.owners, self.files = owners[self.pieces], files[self.pieces]
        self.sources, self.is_new = pieces.source[self.pieces], changed[self.pieces]
        self.symbols = pieces.symbols[rows]
        self.sort_keys = [keys[rows] for keys in pieces.sort_keys]


def runs_of_repeats(episodes: Pieces) -> Counter[str]:
    """The counts that tell copies from double clicks, for whole episodes of one file."""
    found, none = Suspicions(), np.zeros(len(episodes), np.int32)
    sample = _Sample(replace(episodes, source=none), none == 0, none, none == 0)
    found._look_for_runs(sample, [""])
    return found.counts


def look_at_spill(keys: KeyRange, units: UnitRanges, place: Place, layout: Layout) -> Suspicions:
    """A task, for a log that no stitch goes through. Only a sample of the ids is loaded."""
    found = Suspicions()
    if not (runs := units.runs(place, keys, "spill")):
        return found
    sources = Sources(runs)
    for part in smaller_ranges(keys, [(run, run.facts.pieces) for run in runs], _LOCATED):
        ids = Located.sorted_from([locate(sources, n, part, None) for n in range(len(runs))])
        if not len(ids):
            continue
        owners = np.cumsum(new_id(ids.key, ids.check)) - 1
        stride = int(ids.length.sum()) // _SAMPLED + 1
        chosen = ids[owners % stride == 0]
        chosen = replace(chosen, length=np.minimum(chosen.length, _SAMPLED))
        chosen = chosen[offsets_of(chosen.length)[:-1] < 10 * _SAMPLED]
        seen = Suspicions()
        seen.look_at_pieces(chosen.load(sources), np.ones(len(chosen), bool), sources.files, layout)
        by_id = (owners[-1] + 1) / seen.counts["ids"]
        by_event = ids.length.sum() / max(chosen.length.sum(), 1)
        for name, count in seen.counts.items():
            seen.counts[name] = round(count * (by_event if name in _OF_EVENTS else by_id))
        found.merge(seen)
    return found


def _changes(rows: np.ndarray, keys: list[np.ndarray]) -> np.ndarray:
    """Which of these rows differ in any key from the one before."""
    return np.append(True, np.any([key[rows][1:] != key[rows][:-1] for key in keys], axis=0))


def _named(files: Sequence[str]) -> str:
    return " and ".join(files[:2]) + " and others" * (len(files) > 2)
