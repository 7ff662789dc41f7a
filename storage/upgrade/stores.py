"""The JSON of formats 1 and 2 in the shape of format 3: manifests, catalogs and sums.

Upgrading happens on reading, and writes nothing: a group's checksum is its identity, and a store
may be read-only. A field that a record has merely gained needs no step here, since it takes its
default.
"""

import re
from collections.abc import Iterable
from typing import Any

from spectrail.storage.remote import without_credentials
from spectrail.storage.upgrade.hashes import unknown_key

Json = dict[str, Any]

# A sum of format 1 held the one statistic of its basis, whichever of these that was.
_STATISTICS_1 = {
    "contexts": ["table"],
    "paper": ["histories", "successors"],
    "moments": ["pairs", "triples"],
}
_OUTGROWN_1 = 8  # times its pilot, at which format 1 took a log for too large for its basis
_ADVICE_1 = (
    "This store's basis and its reading of the log were chosen by Spectrail 0.1, and go on as they "
    "were. A new one would {gain}. To get one, build once with --rebase now, which reads the whole "
    "log."
)
_GAIN_FOR_SEQUENCES = (
    "take its symbols from the whole log, learn n-grams from every event if there are over 64, "
    "and order events by more kinds of time"
)
_GAIN_FOR_TABLES = "model columns of numbers by their densities, not in bins"
_ENDS_IN_A_NUMBER = re.compile(r"[=<>(\[,\s]['\"]?[-+]?[0-9.]+(e[-+]?[0-9]+)?['\"]?\s*[)\]]?\s*$")


def current_manifest(saved: Json, format: int) -> Json:
    if format >= 3:
        return saved
    sketched = saved["sketched"]
    facts = _current_facts(sketched["basis_facts"])
    if not sketched["basis_facts"].keys() & {"sparse", "told"}:
        gain = _GAIN_FOR_SEQUENCES if sketched["layout"]["observation"] else _GAIN_FOR_TABLES
        facts["advice"] = _ADVICE_1.format(gain=gain)
    if "events" not in facts:
        # The log's size at the choice of the basis was not noted. If it has outgrown the pilot by
        # now, it was large already, or the store would have been rebased.
        was_large = sketched["events"] > _OUTGROWN_1 * facts["pilot"]
        facts["events"] = sketched["events"] if was_large else facts["pilot"]
    if "strangers" not in facts:  # so any one of them may have made up the whole unknown share
        facts |= {"strangers": {}, "unlisted_share": facts["unknown_share"]}
    if facts["sparse"]:  # the total's group held the sparse counts too
        sketched = sketched | {"layers": [sketched["total"]]}
    facts["strangers"] = {unknown_key(label): n for label, n in facts["strangers"].items()}
    settings = saved["settings"] | {
        "logs": list(map(without_credentials, saved["settings"]["logs"]))
    }
    if settings["basis_from"]:
        settings["basis_from"] = without_credentials(settings["basis_from"])
    settings["exclude"] = list(map(without_credentials, settings.get("exclude", ())))
    sketched = sketched | {"basis_facts": {"unlisted_share": 0.0, "item_share": 0.0} | facts}
    sketched["skipped"] = list(map(without_credentials, sketched["skipped"]))
    return saved | {"settings": settings, "sketched": sketched}


def current_meta(meta: Json, format: int) -> Json:
    """What a group says of itself."""
    if format < 3 and "facts" in meta:  # a basis, which format 2 may have copied from format 1
        return meta | {"facts": _current_facts(meta["facts"])}
    if format < 2 and "episodes" in meta:  # a sum
        return meta | {"statistics": _STATISTICS_1}
    return meta


def current_catalog(
    files: Iterable[list[Any]], units: Iterable[Json], format: int, conditions: Iterable[str]
) -> tuple[Iterable[list[Any]], Iterable[Json]]:
    """The lines of a catalog, for a store with these conditions of --where."""
    if format >= 3:
        return files, units
    # After its name, a file has six fields, then perhaps its row groups' days and a retired mark.
    files = [[*file[:7], file[7] if file[7:] else []] for file in files]
    if format < 2 and any(_ENDS_IN_A_NUMBER.search(text.lower()) for text in conditions):
        # Version 0.1 passed over row groups whose durations did pass such a condition. Under
        # another fingerprint, a file that is still there is read again, and a vanished one kept.
        for file in files:
            file[1] = f"0.1 {file[1]}"
        units = list(units)
        for span in (span for unit in units for span in unit["spans"]):
            span["fingerprint"] = f"0.1 {span['fingerprint']}"
    return files, units


def _current_facts(facts: Json) -> Json:
    # Their units did not note which episodes have a new item, so it is named once it comes twice.
    unstated = {"complete": True, "sparse": False, "naming": "events"}
    return unstated | {name: value for name, value in facts.items() if name != "told"}
