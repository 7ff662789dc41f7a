"""Signs that a log is misread: the list of them, and the three ways in which one ends.

1. The data settles it. The flag that mends it is applied, said and saved.
2. It is ambiguous, and would change the answers. The command stops, until a flag mends it or
   `--accept NAME` says that it is intended.
3. It is too small to change an answer, and is only counted.

The tables in docs/reference/findings.md are made from `KINDS`. This module is cheap to import.
"""

import logging
import shlex
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from spectrail.errors import InputError

log = logging.getLogger("spectrail")

# Of the rows, or of the pairs of neighbouring events. A fault in fewer moves a chance by less
# than a point, which is within the sampling error of a log of ten thousand events.
SMALL_SHARE = 0.01


@dataclass(frozen=True)
class Kind:
    """One row of the docs' tables."""

    topic: str
    name: str  # as --accept takes it. Stores save it, so it never changes.
    sign: str
    outcome: str


_LIST = {
    "Order": [
        (
            "no-order",
            "No column has a usual name for the order, but one holds times, numbers the events or "
            "falls through every episode.",
            "**Settled** as `--order COL` if all such columns agree. Else it **stops**; "
            "`--order none` keeps the files' order.",
        ),
        (
            "contradicted-order",
            "Another column reverses 2% of neighbouring events: times against steps or lists, or "
            "a counter or an earlier clock against times.",
            "**Settled** as `--order COL` for a list of times, and for times beside steps that "
            "repeat. Else it **stops**: from 10% if the order numbers the events one by one, and "
            "from 20% if `--order` named it.",
        ),
        (
            "ties",
            "Neighbouring events tie, and differ.",
            "**Settled** as `--then-by COL` if a counter or a finer time tells them apart. It "
            "**stops** if a column only may. With no such column, ties are **counted**.",
        ),
        (
            "newest-first",
            "Events tie in files whose rows run newest first.",
            "**Settled** as `--newest-first` if the symbols' patterns show that tied rows run so "
            "too. It **stops** if they show neither way.",
        ),
    ],
    "Times": [
        (
            "digit-times",
            "Times are digits, such as `20260131130507`.",
            "**Settled** as `--date-format`.",
        ),
        (
            "mixed-units",
            "Times since 1970 come in two units, such as seconds and milliseconds.",
            "**Settled** as `--date-format epoch`. It **stops** if they are typed as timestamps, "
            "or only the full read shows them.",
        ),
        (
            "short-durations",
            "`--time` holds durations such as `5:30`, which may be hours or minutes.",
            "**Stops**: write `0:05:30`. `--accept` reads them as hours and minutes.",
        ),
        (
            "no-date",
            "The order is a time of day.",
            "**Stops** if episodes pass midnight: give `--order DATE,TIME`.",
        ),
        (
            "coarse-times",
            "Times are in a type too coarse for them: float32, or `1.78E+09`.",
            "**Stops** if events tie, or `--time` models them.",
        ),
        (
            "not-a-clock",
            "`--time` names a column that does not rise through an episode, such as the time "
            "spent on each event, or when the episode began.",
            "**Stops**.",
        ),
        (
            "missing-times",
            "Times such as 1970-01-01, 0 or 9999-12-31 stand for none, as does any one time that "
            "lies years from the rest of its episodes.",
            "**Stops**, and with `--time` even for one row. `--where` leaves them out.",
        ),
        (
            "stray-time",
            "A few rows come long after all the others, or rows lie in the future, and would close "
            "the running episodes.",
            "**Stops**. `--where` leaves them out.",
        ),
        (
            "open-ends",
            "The order is a plain number, and many episodes touch the end of the log.",
            "**Counted**, since the number may be no clock. Give `--idle` or `--end-symbol`.",
        ),
        (
            "few-ends",
            "Over 85% of the episodes count as still running.",
            "**Counted**, since a young log is like that.",
        ),
        (
            "unknown-end",
            "An `--end-symbol` is none of the log's symbols.",
            "**Stops**, unless another one is known and it is not spelt like any.",
        ),
    ],
    "Ids": [
        (
            "placeholder-id",
            "An id is spelt as none, such as `-1`, `0`, `null` or `(not set)`, and is too large, "
            "spans users, or is the only one that is no positive number.",
            "**Stops**. `--where 'COL != ID'` leaves it out.",
        ),
        (
            "giant-id",
            "One id holds 100 events or more, and 50 times as many as a usual episode. Steps that "
            "count up through it vouch for it.",
            "**Stops** from 5% of the events, or from 1% if it is 1,000 times the usual. It is "
            "only **counted** in `score`, whose job is to find such episodes.",
        ),
        (
            "shared-ids",
            "Ids span several users, as when sessions are numbered within each. A case's workers "
            "and a login do not count.",
            "**Stops** from 2% of the events: give `--episode USER --episode COL`.",
        ),
        (
            "reused-ids",
            "Ids are numbered afresh for each value of any other column. Or within one file, the "
            "ids or their steps start over.",
            "**Stops**: give `--episode OTHER --episode COL`, or `--gap`.",
        ),
        (
            "restarted-ids",
            "Ids recur in several files, and their steps, their first symbols or their pauses "
            "show a new episode in each.",
            "**Stops**: give `--ids-per-file` or `--no-ids-per-file`.",
        ),
        (
            "rounded-ids",
            "Ids look rounded, by a spreadsheet or a floating-point type.",
            "**Stops**: export them as text.",
        ),
        (
            "null-ids",
            "Half the rows have a null id, or a tenth if it is a user's, while another column of "
            "ids is full.",
            "**Stops**, unless `--episode` named the column.",
        ),
        (
            "lone-events",
            "Nearly every episode has one event.",
            "**Stops** a build of 20 events or more, unless it has `--reward`: check `--episode` "
            "and `--gap`.",
        ),
        (
            "user-ids",
            "The ids name users, so all that one ever did is one episode.",
            "**Counted**. `--gap 30m` makes sessions.",
        ),
    ],
    "Repeats": [
        (
            "retries",
            "Rows share an event id and a symbol, even at different times.",
            "**Settled** as `--unique COL` if the column is named as an event's id. Else it "
            "**stops**.",
        ),
        (
            "copies",
            "A file, whole episodes or runs of events come twice. Or rows repeat exactly: 1% at "
            "one step, 5% at one millisecond or after later rows, or else 15%.",
            "**Stops**: remove the copies. Fewer repeats, such as double clicks, are **counted**.",
        ),
        (
            "lifecycle",
            "A column doubles the activities, as `start` and `complete` do.",
            "**Stops**: give `--where 'COL = complete'`, or a second `--observation`.",
        ),
    ],
    "Lists and actions": [
        (
            "text-lists",
            "The observation holds lists as text, such as `a > b > c`.",
            "**Stops**: give `--split`.",
        ),
        (
            "padding",
            "Episodes are filled up to a length with `0`, `<pad>` or the like.",
            "**Stops**. `--where 'COL != 0'` leaves it out.",
        ),
        (
            "action-timing",
            "A row's action follows its observation, as in (state, action, reward, next state).",
            "**Settled** as `--action-timing after` if a column holds the next observation. It "
            "**stops** if actions bear only on the next row. Either timing, if given, stands.",
        ),
    ],
    "Rows and files": [
        (
            "untimed-events",
            "The order is null in a fifth of a symbol's rows or of the log's. Or one symbol has "
            "only a date among full times, and so opens its episodes.",
            "**Stops**: choose another `--order`.",
        ),
        (
            "null-files",
            "Whole files, with 5% of the rows, have a null observation, id or order.",
            "**Stops**. On a later night, the version is held back instead.",
        ),
        ("nulls", "Other rows have a null observation, id or order.", "Dropped and **counted**."),
        (
            "null-symbol",
            "In a CSV file, one symbol is spelt as a tool spells null: `NULL`, `(null)`, `<NA>` or "
            "`#N/A`.",
            "**Stops**. `--where 'COL != NULL'` leaves it out.",
        ),
        (
            "unflagged",
            "`--exclude` names scores in which some episodes are not flagged.",
            "**Stops**: write them with `score --flagged-only`.",
        ),
        (
            "stray-quotes",
            "A quotation mark swallows whole rows into one value.",
            "**Stops**: give `--quote none`.",
        ),
        (
            "escaped-quotes",
            "Quotes in a column that is read make sense only if a backslash escapes them.",
            "**Stops**: give `--escape '\\'`.",
        ),
        (
            "not-data",
            "A row of types follows the header, or a row of totals ends the file.",
            "**Settled**: it is passed over.",
        ),
        (
            "second-header",
            "The first row holds words above numbers or dates, as a row of units does.",
            "**Stops**: remove it.",
        ),
        (
            "no-header",
            "The columns' names are numbers or dates like those below them.",
            "**Stops**: add a header row.",
        ),
        (
            "other-files",
            "A folder has files that are not named like its logs.",
            "`.json`, `.txt`, `.log` and `.dat` files with the log's columns are **settled**, and "
            "read. Others with those columns **stop**, as does `day-4.xlsx` after `day-3.csv`. The "
            "rest are **counted**.",
        ),
    ],
    "Values": [
        (
            "serial-dates",
            "Dates are a spreadsheet's serial numbers.",
            "Read as numbers, and **counted**.",
        ),
        (
            "unique-symbols",
            "Over 80% of the observations are distinct, as in a column of ids or amounts.",
            "**Stops**, unless `--max-symbols` is given: choose another `--observation`, or give "
            "`--bins`.",
        ),
        (
            "unknown-symbols",
            "The model, or a basis that was copied, lacks the symbols of many events.",
            "**Stops** from 95% of 100 events or more. Fewer are pooled as other, and **counted**.",
        ),
        (
            "unknown-cells",
            "A table that is scored has values that the tree never saw.",
            "They are missing, and **counted**.",
        ),
        (
            "absent-columns",
            "A log that is scored lacks one of the model's attributes or fields.",
            "The model answers without it, and it is **counted**.",
        ),
        (
            "near-twins",
            "Two values differ only in case, spacing or punctuation.",
            "**Stops** if both are common among 200 symbols or fewer. Else they are kept apart, "
            "and **counted**.",
        ),
        (
            "units",
            "A table's column, an attribute or a field holds many amounts such as `12 kg` or `7%`.",
            "**Stops**: write plain numbers. In CSV, one currency's sign is passed over.",
        ),
        (
            "old-attribute",
            "A store of version 0.2 lists an attribute's many dates or numbers as labels.",
            "**Stops**: give `--rebase now`.",
        ),
        (
            "stray-cells",
            "A table's column, an attribute or a field holds numbers, and some cells are words.",
            "They are missing, and **counted**.",
        ),
        (
            "id-column",
            "Nearly every value of a table's column differs.",
            "The column is left out, and **counted**.",
        ),
        (
            "empty-field",
            "A field is null in every row looked at.",
            "It is taken for a number, and **counted**.",
        ),
        (
            "many-values",
            "A field has far more values than the 250 that a category keeps.",
            "The rest are pooled as other, and **counted**.",
        ),
    ],
}
KINDS = {row[0]: Kind(topic, *row) for topic, rows in _LIST.items() for row in rows}


@dataclass(frozen=True)
class Remedy:
    """A sentence, or with `flags` the start of one: "To leave them out", then ", give --where"."""

    said: str
    flags: Mapping[str, Any] = field(default_factory=dict)  # as the keywords of `build`
    rereads: bool = True  # the flags change the episodes, so a store needs a rebase for them

    def worded(self, needs_rebase: bool = False) -> str:
        if not self.flags:
            return f"{self.said}."
        rebase = " --rebase now" * (needs_rebase and self.rereads)
        return f"{self.said}, give {spelt(self.flags)}{rebase}."


@dataclass(frozen=True)
class Finding:
    kind: str  # a key of KINDS
    said: str  # whole sentences, with the column and an example
    remedies: tuple[Remedy, ...] = ()
    is_settled: bool = False  # the data shows the first remedy to be right
    is_small: bool = False  # it changes no answer

    def __post_init__(self) -> None:
        assert self.kind in KINDS, self.kind

    def worded(self, needs_rebase: bool = False) -> str:
        """`needs_rebase`: there is a store, which other flags would make read the log again."""
        sentences = [self.said, *(remedy.worded(needs_rebase) for remedy in self.remedies)]
        if not self.is_small:
            sentences.append(f"If it is intended, give --accept {self.kind}.")
        return " ".join(sentences)


def report(
    findings: Iterable[Finding | None], accepted: Collection[str], needs_rebase: bool = False
) -> None:
    """Count the small findings, and stop with all the others that are not accepted."""
    stops = []
    for finding in filter(None, findings):
        if finding.kind in accepted:
            log.info("Accepted as %s: %s", finding.kind, finding.said)
        elif finding.is_small:
            log.warning("%s", finding.worded(needs_rebase))
        else:
            stops.append(finding.worded(needs_rebase))
    if stops:
        raise InputError("\n".join(stops))


def announce(finding: Finding) -> None:
    """Say that a settled finding's remedy is taken."""
    log.log(
        logging.INFO if finding.is_small else logging.WARNING,
        "%s So it is read with %s. To do without, give --accept %s.",
        *(finding.said, spelt(finding.remedies[0].flags), finding.kind),
    )


def spelt(flags: Mapping[str, Any]) -> str:
    """Keywords as they are typed in a shell."""
    words = []
    for name, given in flags.items():
        flag = name.replace("_", "-")
        if isinstance(given, bool):
            words.append(f"--{flag}" if given else f"--no-{flag}")
        else:
            values = [given] if isinstance(given, str) else given
            words += [f"--{flag} {shlex.quote(value)}" for value in values]
    return " ".join(words)


def known_kind(name: str) -> str:
    if name not in KINDS:
        raise InputError(f"--accept {name} names no finding. The names are {', '.join(KINDS)}.")
    return name


def tables() -> str:
    """The list as Markdown, for docs/reference/findings.md."""
    sections = []
    for topic, kinds in groupby(KINDS.values(), lambda kind: kind.topic):
        rows = [f"| `{kind.name}` | {kind.sign} | {kind.outcome} |" for kind in kinds]
        header = [f"### {topic}", "", "| Name | Sign | What happens |", "|---|---|---|"]
        sections.append("\n".join([*header, *rows]))
    return "\n\n".join(sections)
