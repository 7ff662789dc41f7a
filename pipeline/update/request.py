"""Settling what a build is asked to do: its flags, its files and their layout."""

import os
from dataclasses import dataclass, field, fields, replace
from typing import Any

from spectrail.data.infer.resolve import resolve_layout
from spectrail.data.sources.files import LogFile, list_logs
from spectrail.data.values.layout import Layout
from spectrail.errors import InputError
from spectrail.flags import declared_in, flag, several
from spectrail.options.settings import SAVED, TABLE, Settings
from spectrail.options.table import RunOptions, names_of
from spectrail.state.manifest import Manifest
from spectrail.update.basis import inherit_basis_flags

# These are compared as the log resolves them, since a flag may only spell out what was found.
_RESOLVED = [*(each.name for each in fields(Layout) if each.name in SAVED), "clock"]


@dataclass(frozen=True)
class Request(RunOptions):
    logs: tuple[str, ...]  # empty for the saved ones
    table: LogFile | None  # the file that a table from memory was written to
    flags: dict[str, Any]  # to be saved; None where not given
    rebase_now: bool
    settled: dict[str, Any] = field(default_factory=dict)  # flags that the checks have chosen

    @classmethod
    def of(cls, logs: tuple[str, ...], table: LogFile | None, given: dict[str, Any]) -> "Request":
        flags = {name: given[name] for name in SAVED}
        if rebase_now := flags["rebase"] == "now":
            flags["rebase"] = None
        run = {
            each.name: each.parse(str(value)) if each.parse else value
            for each in declared_in(RunOptions)
            if (value := given[each.name]) is not None
        }
        return cls(logs, table, flags, rebase_now, **run)


def settle_settings(request: Request, manifest: Manifest | None, store: str) -> Settings:
    saved = manifest.settings if manifest else Settings()
    given = {name for name, value in request.flags.items() if value is not None}
    if request.rebase_now and given & {"accept", *names_of("read")}:
        saved = saved.unsettled  # the data settled those flags beside others than these
    logs = request.logs or saved.logs
    if not logs:
        raise InputError(
            f"There is no finished build in {store} to take the logs from. Name them: "
            f"`spectrail build LOGS --store {store}`."
        )
    if logs == (TABLE,) and request.table is None:
        raise InputError(
            f"{store} was built from a table in memory. Pass a table again, or name files and "
            "give --replace-logs."
        )
    if store in logs or os.path.isfile(store):
        raise InputError(f"{store} cannot be the store. Give --store a folder of its own.")
    if manifest and logs != saved.logs and not request.replace_logs:
        if request.table is None:
            list_logs(logs)  # a mistyped path is the likelier fault, and has the clearer error
        raise InputError(
            f"{store} mirrors {', '.join(saved.logs)}, not {', '.join(logs)}. LOGS name the whole "
            "log: leave them out to use the saved ones, or give --replace-logs."
        )
    flags = request.flags | request.settled | {"logs": logs}
    if flags["action_timing"] == "before":  # the default, which else would not show as chosen
        flags["accept"] = (*several(flags["accept"]), "action-timing")
    chosen = (name for name in request.settled if getattr(saved, name) == SAVED[name].default)
    saved = replace(saved, settled=tuple(sorted({*saved.settled, *chosen} - given)))
    if request.rebase_now and flags["basis_from"] is None:
        flags["basis_from"] = "none"
    source = Settings().updated({"basis_from": flags["basis_from"]}).basis_from
    if source and (source != saved.basis_from or request.rebase_now):
        return inherit_basis_flags(saved, source, flags)
    return saved.updated(flags)


def list_files(
    request: Request,
    settings: Settings,
    manifest: Manifest | None,
    store: str,
    others: list[LogFile],
) -> list[LogFile]:
    """Files that are not named like logs are added to `others`."""
    if request.table:
        return [request.table]
    is_known = manifest is not None and settings.logs == manifest.settings.logs
    if is_known and (settings.keep_missing or request.allow_shrink):
        return list_logs(settings.logs, [store], missing_ok=True, others=others)
    try:
        return list_logs(settings.logs, [store], others=others)
    except InputError as error:
        if not is_known:
            raise
        advice = "Is its disk mounted? If the files are meant to be gone, give --allow-shrink."
        raise InputError(f"{error} The store is unchanged. {advice}") from error


def settle_layout(
    request: Request, settings: Settings, manifest: Manifest | None, files: list[LogFile]
) -> Layout:
    """The saved layout, unless the sketch starts afresh. Refuses flags that it cannot honour."""
    if manifest is None or request.rebase_now:
        return resolve_layout(files, settings.read)
    saved, layout = manifest.settings, manifest.sketched.layout
    changed = [
        name
        for name in names_of("read", "basis")
        if name not in _RESOLVED
        and (getattr(settings, name) or None) != (getattr(saved, name) or None)
    ]
    if replace(manifest, settings=settings).inferred_idle != manifest.inferred_idle:
        changed.append("idle")
    if settings.basis_from not in (None, saved.basis_from):
        changed.insert(0, "basis_from")
    if not changed and settings.read != saved.read:
        order = settings.order or (None if layout.time else layout.order_flag)  # as was chosen
        resolved = resolve_layout(files, replace(settings.read, order=order))
        changed = [name for name in _RESOLVED if getattr(resolved, name) != getattr(layout, name)]
    if changed:
        raise InputError(
            f"The sketch was made with other values of {', '.join(map(flag, changed))} (`spectrail "
            "status` shows them). Add --rebase now to read the whole log again with the new ones."
        )
    return layout
