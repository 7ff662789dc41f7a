"""A coder in a group. Long lists of names are arrays, so that the group's JSON stays small."""

import json
from itertools import pairwise
from typing import Any

import numpy as np

from spectrail.storage.groups import Group
from spectrail.workers.task.family import Family

MOST_IN_JSON = 10_000  # names in a list; every task parses the JSON, which so stays in milliseconds
PREFIX = "coder_"


def pack_coder(coder: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    arrays: dict[str, np.ndarray] = {}

    def detached(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: detached(each) for key, each in value.items()}
        if not isinstance(value, list) or len(value) <= MOST_IN_JSON:
            return list(map(detached, value)) if isinstance(value, list) else value
        name, kinds = f"{PREFIX}{len(arrays)}", set(map(type, value))
        if kinds <= {int, list} and (whole := np.array(value)).dtype == np.int64:
            arrays[name] = whole
            return {"array": name, "of": "integers"}
        is_text = kinds == {str}
        texts = [(each if is_text else json.dumps(each)).encode() for each in value]
        arrays[name] = np.frombuffer(b"".join(texts), np.uint8)
        arrays[f"{name}_ends"] = np.cumsum(list(map(len, texts)))
        return {"array": name, "of": "text" if is_text else "json"}

    return detached(coder.to_json()), arrays


def read_coder(group: Group, family: Family) -> Any:
    def attached(value: Any) -> Any:
        if not isinstance(value, dict):
            return list(map(attached, value)) if isinstance(value, list) else value
        if "array" not in value:
            return {key: attached(each) for key, each in value.items()}
        if value["of"] == "integers":
            return group.read(value["array"]).tolist()
        content, ends = group.read(value["array"]).tobytes(), group.read(f"{value['array']}_ends")
        parse = bytes.decode if value["of"] == "text" else json.loads
        return [parse(content[start:end]) for start, end in pairwise([0, *ends.tolist()])]

    return family.unpack_coder(attached(group.meta["coder"]))
