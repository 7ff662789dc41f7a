"""A sequence basis of format 1 or 2, as the flat list of statistics that format 3 has.

Those formats nested one basis in another. The arrays keep their names.
"""

from collections.abc import Collection
from typing import Any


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
