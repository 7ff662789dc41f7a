"""How `evaluate` and `score` read a log of events: as the model's own, unless flags differ."""

from dataclasses import replace

from spectrail.data.infer.resolve import resolve_layout
from spectrail.data.infer.survey import Survey
from spectrail.data.values import names
from spectrail.data.values.findings import Finding, report
from spectrail.data.values.layout import Layout
from spectrail.errors import InputError
from spectrail.workers.episodes.ending import check_end_symbols
from spectrail.workers.episodes.rule import EpisodeRule
from spectrail.workers.scores.parts import Asked


def rule_for(asked: Asked) -> EpisodeRule:
    coder, flags, open_ends = asked.coder, asked.flags, not asked.predictor.codes.has_end
    layout = _layout(asked)
    if len(layout.observation) != coder.observations.width:
        raise InputError(
            f"The model's symbols have {coder.observations.width} part(s), from "
            f"{', '.join(asked.own_layout.observation)}. Give --observation once for each."
        )
    if layout.action is not None and coder.actions is None:
        raise InputError("The model was built without actions. Leave out --action.")
    if flags.ends == "observed" and open_ends:
        raise InputError("The model was built with --ends open, so it cannot score ends.")
    if layout.tells_ends and open_ends:
        raise InputError(
            "The model was built with --ends open, so it cannot score ends. Leave out --idle and "
            "--end-symbol."
        )
    if layout.time and not asked.own_layout.time:
        raise InputError("The model was built without times. Leave out --time.")
    if layout.time and layout.counts_seconds != asked.own_layout.counts_seconds:
        kinds = ["plain numbers", "timestamps"]
        raise InputError(
            f"Column {layout.time!r} holds {kinds[layout.counts_seconds]}, but the model's times "
            f"were {kinds[not layout.counts_seconds]}. Convert it, or give --time none."
        )
    for name in layout.attributes:
        if names.key(name) not in map(names.key, coder.attributes):
            raise InputError(f"The model has no attribute {name!r}. Leave out that --attribute.")
    for name in layout.fields:
        if names.key(name) not in map(names.key, coder.fields):
            raise InputError(f"The model has no field {name!r}. Leave out that --field.")
    if flags.ends != "open" and flags.idle in (None, "auto"):
        layout = layout.telling_ends(asked.own_layout.usual_idle)
    check_end_symbols(layout, coder)
    per_file = flags.ids_per_file
    wanted = {"place": True, "order": layout.order, "id": layout.episode and asked.writes}
    return EpisodeRule(
        layout,
        replace(coder, timing=flags.action_timing or coder.timing),
        bool(asked.own_settings.get("ids_per_file") if per_file is None else per_file),
        ended=not open_ends and flags.ends != "open",
        columns=frozenset(["new"] * asked.writes),
        attributes=frozenset(name for name, is_wanted in wanted.items() if is_wanted),
    )


def _layout(asked: Asked) -> Layout:
    """The model's own columns if the log has them all; else those that a build would choose."""
    settings, own = asked.read, asked.own_layout
    if own.attributes and asked.flags.attribute is None:
        settings = replace(settings, attribute=_present(asked, own.attributes, "attributes"))
    if own.fields and asked.flags.field is None:
        # With none of them and no symbols there is nothing to read, which the layout will say.
        fields = _present(asked, own.fields, "fields") or own.fields * (not own.has_symbols)
        settings = replace(settings, field=fields)
    same = replace(
        settings,
        episode=settings.episode or own.episode,
        order=settings.order or own.order_flag,
        observation=settings.observation or own.observation,
    )
    try:
        return resolve_layout(asked.files, same, own.day_first)
    except InputError:
        if same == settings:
            raise
    return resolve_layout(asked.files, settings, own.day_first)


def _present(asked: Asked, wanted: tuple[str, ...], kind: str) -> tuple[str, ...]:
    """Those of the model's attributes or fields that this log has. It can do without others."""
    found = set(map(names.key, Survey(asked.files, asked.read, wanted).names))
    if missing := [name for name in wanted if names.key(name) not in found]:
        said = f"The log lacks the {kind} {names.listed(missing)}, which count as not known."
        report([Finding("absent-columns", said, is_small=True)], asked.read.accept)
    return tuple(name for name in wanted if name not in missing)
