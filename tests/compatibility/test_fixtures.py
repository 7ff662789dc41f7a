"""The frozen fixtures hold everything that a store can."""

import ast
import json
import re
import tarfile
from pathlib import Path

import pytest
from fixtures import freeze_format_2, freeze_format_3

from spectrail.solver.core import statistic

# The beginnings of the names of arrays that only some logs bring.
RARE_ARRAYS = {
    freeze_format_2: "alignment attribute_counts coder_0_ends control_plan_vectors cuts_zigzag "
    "excluded_key gap_after_zigzag gate_layer0 item_states new_ ngrams_shard0001 openings "
    "pairs_shard0001 ranker_layer0 rewards_zigzag sample_numbers spill0_check "
    "spill0_event_attribute0 spill0_event_draw spill0_event_reward spill0_event_then0 "
    "spill0_event_time spill0_event_unique tilt_net0",
    freeze_format_3: "adjustment_layer0 control_cells field_leaning field_moments fit_ gate_layer0 "
    "lift_pairs ngrams_landmarks outcome_tail paths_named ranker_layer0 spill0_event_field0 "
    "summary_levels target used_names",
}


def receipts(frozen):
    with tarfile.open(frozen.ARCHIVE) as archive:
        return [
            json.load(archive.extractfile(member))["attributes"]
            for member in archive
            if re.fullmatch(r"\w+/store/groups/\d+/[\w-]+/zarr\.json", member.name)
        ]


def test_every_statistic_is_in_a_fixture():
    """A statistic is a class with a `name` and `columns`. A new one needs a fixture of its own."""
    names = set()
    for path in Path(statistic.__file__).parents[1].rglob("*.py"):
        for node in ast.parse(path.read_text("utf-8")).body:
            body = ast.unparse(node) if isinstance(node, ast.ClassDef) else ""
            if re.search(r"^    (def )?columns\b", body, re.M):
                names.update(re.findall(r"^    name(?:: .*)? = '(\w+)'$", body, re.M))
    metas = [each["meta"] for frozen in RARE_ARRAYS for each in receipts(frozen)]
    assert names == {name for meta in metas for name in meta.get("statistics", ())}


@pytest.mark.parametrize("frozen", RARE_ARRAYS, ids=["format 2", "format 3"])
def test_the_arrays_that_only_some_logs_bring_are_in_the_fixture(frozen):
    names = {name for each in receipts(frozen) for name in each["arrays"]}
    stored = re.sub(r"spill\d+", "spill0", " ".join(names))
    assert not [name for name in RARE_ARRAYS[frozen].split() if f" {name}" not in f" {stored}"]
