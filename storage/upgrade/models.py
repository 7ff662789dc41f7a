"""A sequence basis and a sequence model of format 1 or 2, in the shapes that format 3 has.

Those formats nested one basis in another, where there is now a flat list of statistics. They had a
blend, a gated blend, a catalogue and the paper's model, and a wrapper for times and attributes
around any of them, where there is now one kind of predictor. The states keep their layout, so saved
trackers still restore.
"""

from collections.abc import Collection
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]


def current_basis(meta: dict[str, Any], arrays: Collection[str]) -> dict[str, Any]:
    if "statistics" in meta:
        return meta
    inner = meta.get("base", meta)
    listed = _of_symbols(inner)
    if meta["kind"] == "covariates":
        listed += [{"name": "gaps", "dated": meta["dated"]}] if "gap_edges" in arrays else []
        listed += [{"name": "attributes", "ordered": meta["ordered"]}] if meta["ordered"] else []
    if "rewards" in meta:
        listed.append({"name": "rewards", "after": meta["rewards"]["after"]})
    running = meta.get("running", False) and inner is meta
    return {"has_end": not inner["open_ends"], "running": running, "statistics": listed}


def released_edges(meta: dict[str, Any]) -> dict[str, list[int]]:
    """For a basis of format 2, the high halves at which it cut each sparse statistic into shards.

    The digest under such a basis hashes those shards, whatever the cuts that are stored.
    """
    if "statistics" in meta or "kind" not in meta:
        return {}
    return {s["name"]: s["edges"] for s in _of_symbols(meta.get("base", meta)) if "edges" in s}


def _of_symbols(meta: dict[str, Any]) -> list[dict[str, Any]]:
    if meta["kind"] == "paper":
        return [{"name": "paper", "test_length": meta["test_length"], "dim": meta["dim"]}]
    is_catalogue = meta["kind"] == "catalogue"
    listed = [{"name": "contexts", "n_symbols": meta["n_symbols"], "pools": is_catalogue}]
    if is_catalogue:
        listed.append({"name": "pairs", "edges": meta["pair_edges"]})
    if ngrams := meta.get("item_ngrams" if is_catalogue else "ngrams"):
        listed.append({"name": "ngrams", "order": ngrams["order"], "edges": ngrams["edges"]})
    return listed


def current_model(meta: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    if "symbols" in meta:
        return meta, arrays
    inner, arrays = meta.get("base", meta), dict(arrays)
    shown = inner.get("common", inner)
    current = {
        "method": {"paper": "paper", "catalogue": "best"}.get(inner["kind"]) or inner["method"],
        "has_end": not shown["open_ends"],
        "symbols": _symbols(inner, arrays),
        "findings": meta.get("findings"),
        "durations_see_masses": False,
        "linear_loss": None,
    }
    if meta["kind"] == "covariates":
        n_symbols = int((arrays["baseline_prefix"] == 0).sum()) - 3
        current["durations_see_masses"] = inner["kind"] != "catalogue" and n_symbols <= 1_000
        current |= _heads(arrays, meta["tilt_sees_times"])
    return current, arrays


def _symbols(meta: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    if meta["kind"] == "catalogue":
        common = _symbols(meta["common"], arrays)
        arrays["singular_values"] = arrays["common_singular_values"]
        count = len(arrays["common_cpsr_unigram"]) - 2
        return {"kind": "catalogue", "common": common, "common_symbols": count}
    if meta["kind"] == "paper":
        arrays["weights"] = np.ones(1)
    is_counted = meta.get("counted", False)
    blend = {"kind": "blend", "members": meta.get("components", ["paper"])}
    gate = {"gate": {"counted": is_counted}} if meta["kind"] == "gated" else {}
    return blend | gate | {"judged_whole": is_counted}


def _heads(arrays: Arrays, sees_times: bool) -> dict[str, Any]:
    """Turn the lens into a summary, and reorder each network's inputs as its features have them."""
    classes, attributes = arrays["lens_sizes"].tolist()
    is_timed, periods = "gaps_hats" in arrays, arrays["lens_periods"]
    ranks = np.arange(len(arrays["ranked_codes"]) + 1)
    summary = {
        "ranked": arrays["ranked_codes"],
        "classes": np.minimum(ranks, classes - 1).astype(np.int32),
        "fading": np.zeros(0),
        "gauge": arrays["lens_gauge"] if is_timed else np.zeros(0),
        "periods": periods,
        "levels": arrays["lens_levels"],
        "owners": arrays["lens_owners"],
        "attributes": np.array([attributes]),
    }
    arrays |= {f"summary_{name}": array for name, array in summary.items()}
    of_symbols, of_attributes = 4 * classes + 2, len(arrays["lens_owners"])
    of_times = is_timed * (20 + classes + 6 * len(periods) + 7 * int(604_800 in periods))

    def zeros(rows: int, like: np.ndarray) -> np.ndarray:
        return np.zeros((rows, like.shape[1]), np.float32)

    for name in [n for n in arrays if n.startswith(("gaps_net", "left_net")) and n[-1] == "0"]:
        bounds = np.cumsum([of_symbols, of_times, of_attributes])
        symbols, times, given, rest = np.split(arrays[name], bounds)
        # Whether each class has come was no input.
        arrays[name] = np.vstack([symbols, zeros(classes, symbols), given, times, rest])

    # A tilt was the mean, over its networks, of the output with times and attributes less that
    # without. Each hidden unit becomes two, of which the second is blind to them.
    count = sum(name.startswith("tilt_net") and name[-1] == "0" for name in arrays)
    firsts, seconds = [], []
    for number in range(count):
        first, second = (arrays[f"tilt_net{number}_layer{layer}"] for layer in (0, 1))
        symbols, given, bias = np.split(first, [of_symbols, len(first) - 1])
        given = np.vstack([given, zeros(0 if sees_times else of_times, first)])
        for kept, sign in ((given, 1), (0 * given, -1)):
            firsts.append(np.vstack([symbols, zeros(classes, first), kept, bias]))
            seconds.append(sign * second[:-1] / np.float32(count))
    if not count:
        return {}
    arrays["adjustment_layer0"] = np.hstack(firsts)
    arrays["adjustment_layer1"] = np.vstack([*seconds, zeros(1, seconds[0])])
    return {"adjustment": {"splits_repeats": False, "sees_times": sees_times}}
