"""The hashes by which a store knows what it has done. Their recipes are part of the format.

Another `shape` would skip the shrink guard and serve a model unjudged. Other `inputs` would solve
every store again, and another `scope` or `choice` would lose an interrupted build's work. So each
recipe spells out what format 1 hashed, and a flag or a field that came later joins it only while
it is set. The arguments are a store's `Settings` and its `Layout`.
"""

import hashlib
import json
from typing import Any

from spectrail.flags import Option, declared_in
from spectrail.records import changed_fields

# The fields of format 1, in the order in which they were hashed.
_SETTINGS_1 = """logs family episode order observation action action_timing date_format encoding
    columns where gap bins ids_per_file max_symbols ends projection dim max_test_length seed tree
    method rank effort window keep_missing rebase basis_from"""
_READ_1 = "family episode order observation action date_format where gap columns encoding"
_LAYOUT_1 = """settings episode order observation action columns is_list order_kind gap day_first
    clock numbers booleans folder_columns"""
# And those that format 2 added. Any newer ones follow, by name.
_READ_2 = "then_by unique quote escape idle end_symbol reward time attribute"
_LAYOUT_2 = """then_by then_kinds unique unnests numeric_ids fraction_digits idle time time_kind
    attributes reward"""


def shape_of(settings: Any, layout: Any) -> str:
    """Names what is being modelled, whatever the basis."""
    facts = [layout.episode, layout.order, layout.clock, layout.observation]
    facts += [layout.action, layout.columns, layout.gap]
    facts += [settings.logs, settings.family, settings.where, settings.ends, settings.bins]
    facts += [bool(settings.ids_per_file), settings.action_timing, settings.max_symbols]
    facts += [(option.name, value) for option, value in _later_flags(settings) if option.in_shape]
    return _hashed(facts, sort_keys=True)[:12]


def inputs_of(settings: Any, layout: Any, sketch: list[Any]) -> str:
    """Names all that a solve depends on. `sketch` is its digest, events, nulls and basis."""
    facts = [*sketch, _spelled_layout(layout), bool(settings.ids_per_file)]
    facts += [settings.method, settings.rank, settings.effort]
    facts += [(o.name, value) for o, value in _later_flags(settings) if o.effect != "upkeep"]
    return _hashed(facts, sort_keys=True)


def scope_of(basis: Any, layout: Any, ids_per_file: bool, open_ends: bool) -> str:
    """Names how units are read. Those of one scope can stand in for each other."""
    facts = [basis, _spelled_layout(layout), ids_per_file, open_ends]
    facts += filter(None, [layout.excluded_digest])
    return _hashed(facts)[:10]


def choice_of(settings: Any, layout: Any, copied_basis: Any, census: bool) -> str:
    """Names all that shapes a basis, so that racing and resumed builds can agree on one."""
    options = (
        f"PilotOptions(basis=BasisOptions(method='{settings.method == 'paper'}', "
        f"projection={settings.projection!r}, dim={settings.dim}, "
        f"max_test_length={settings.max_test_length}, seed={settings.seed}, "
        f"open_ends={settings.ends == 'open'}, tree={settings.tree!r}), "
        f"max_symbols={settings.max_symbols}, bins={settings.bins}, "
        f"action_timing={settings.action_timing!r}, ids_per_file={bool(settings.ids_per_file)})"
    )
    facts = [settings.logs, copied_basis, _spelled_layout(layout), options, *["census"] * census]
    facts += [(o.name, value) for o, value in _later_flags(settings) if o.effect == "basis"]
    return _hashed(facts)[:12]


def released_shard_digest(*columns: Any) -> bytes:
    """What a shard adds to the digest under a basis of format 2, from its three int64 columns."""
    digest = hashlib.sha256()
    for column in columns:
        digest.update(column.astype("<i8", order="C", copy=False).data)
    return digest.digest()


def unknown_key(label: str) -> str:
    """Stands for a value that the basis lacks, in a manifest, which outlives the log's rows."""
    return _hashed([label])[:12]


def _later_flags(settings: Any) -> list[tuple[Option, Any]]:
    """The flags that came after format 1 and are set, by name, with their values."""
    options = {option.name: option for option in declared_in(settings)}
    changed = changed_fields(settings)
    return [(options[name], changed[name]) for name in sorted(changed.keys() - _SETTINGS_1.split())]


def _spelled_layout(layout: Any) -> dict[str, Any]:
    settings = _spelled(layout.settings, _READ_1, _READ_2)
    return _spelled(layout, _LAYOUT_1, _LAYOUT_2) | {"settings": settings}


def _spelled(record: Any, first: str, second: str) -> dict[str, Any]:
    changed = changed_fields(record)
    later = (name for name in [*second.split(), *sorted(changed)] if name in changed)
    return {name: getattr(record, name) for name in [*first.split(), *later]}


def _hashed(facts: list[Any], sort_keys: bool = False) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=sort_keys).encode()).hexdigest()
