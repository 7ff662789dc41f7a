"""The pages that MkDocs makes while it builds the site.

The reference of the commands comes from the same declarations as `--help`, so it cannot drift.
"""

import html
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer.main
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

from spectrail.cli.app import create_app
from spectrail.options.table import OPTIONS, options_of

DOCS = Path(__file__).resolve().parent
AT_THE_ROOT = ("CHANGELOG.md", "CONTRIBUTING.md")
COMMANDS = "<!-- docs/hooks.py lists the commands here. -->"
# What `build` does with a flag, by its `Option.effect`.
EFFECTS = {"read": "rebase", "basis": "rebase", "solve": "yes", "upkeep": "yes", "run": "no"}
MOST_LINKS = 2  # for each flag, to the pages that speak of it most
EXPLAINED_IN = (
    "guides/*.md",
    "concepts/*.md",
    "reference/builds.md",
    "reference/input.md",
    "reference/findings.md",
)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the pages that the repository keeps beside its README."""
    for name in AT_THE_ROOT:
        text = (DOCS.parent / name).read_text("utf-8").replace("](docs/", "](")
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Fill in the commands, and point links at the pages that were added."""
    if COMMANDS in markdown:
        markdown = markdown.replace(COMMANDS, "\n".join(_commands()))
    names = "|".join(map(re.escape, AT_THE_ROOT))
    return re.sub(rf"\.\./({names})", r"\1", markdown)


def _commands() -> Iterator[str]:
    commands = typer.main.get_command(create_app()).commands
    yield "| Command | What it does |\n|---|---|"
    for name, command in commands.items():
        summary = command.help.partition("\n\n")[0]
        yield f"| [`{name}`](#{name}) | {_cell(summary)} |"
    for name, command in commands.items():
        yield from _command(name, command)


def _command(name: str, command: Any) -> Iterator[str]:
    shown = [each for each in command.params if not each.hidden and each.name != "as_json"]
    usage = [_spelling(each) for each in shown if each.required or not _is_flag(each)]
    yield f"\n## {name}\n\n```text\nspectrail {name} {' '.join(usage)}\n```\n\n{command.help}"
    # The flags that a command shares with `build` are described there.
    table = options_of("score" if name == "evaluate" else name) if name != "build" else []
    shared = {each.name for each in table if "build" in each.commands.split()}
    panels: dict[str | None, list[Any]] = {}
    for each in shown:
        if each.name not in shared:
            panels.setdefault(each.rich_help_panel, []).append(each)
    for panel, parameters in panels.items():
        yield f"\n### {panel}\n" if panel and name == "build" else ""
        yield from _table(parameters, is_saved=name == "build")
    if flags := [f"`{each.opts[0]}`" for each in shown if each.name in shared]:
        yield f"\nIt also takes these flags of [`build`](#build): {', '.join(flags)}."


def _table(parameters: list[Any], is_saved: bool) -> Iterator[str]:
    yield "| Argument | Meaning |" + " Saved | See |" * is_saved
    yield "|---|---|" + "---|---|" * is_saved
    for each in parameters:
        spelling = html.escape(_spelling(each)).replace("|", "&#124;")
        cells = [f"<code>{spelling}</code>", _cell(each.help or "") + _default(each)]
        if is_saved:
            option = OPTIONS.get(each.name)
            cells += [EFFECTS[option.effect] if option else "", _links(each.opts[0])]
        yield f"| {' | '.join(cells)} |"


def _is_flag(parameter: Any) -> bool:
    return parameter.opts[0].startswith("--")


def _spelling(parameter: Any) -> str:
    value = parameter.metavar or parameter.name.upper()
    if not _is_flag(parameter):
        return value if parameter.required or parameter.metavar else f"[{value}]..."
    names = " / ".join(parameter.opts + parameter.secondary_opts)
    return names if parameter.is_flag else f"{names} {value}"


def _default(parameter: Any) -> str:
    value = parameter.default
    if isinstance(parameter.show_default, str):
        value = parameter.show_default
    elif value is None and parameter.name in OPTIONS and "default" not in parameter.help:
        value = OPTIONS[parameter.name].default
    return "" if value in (None, ()) or value is False else f" Default: {value}."


def _cell(text: str) -> str:
    text = html.escape(" ".join(text.split()), quote=False).replace("\\", "&#92;")
    return re.sub(r"(?<![`\w])--[a-z][a-z-]*", r"`\g<0>`", text).replace("|", "&#124;")


def _links(flag: str) -> str:
    mentions: Counter[str] = Counter()
    for page in sorted(page for pattern in EXPLAINED_IN for page in DOCS.glob(pattern)):
        # In the prose, and not in an example.
        found = re.findall(rf"`{flag}(?![\w-])", page.read_text("utf-8"))
        mentions.update([page.relative_to(DOCS).as_posix()] * len(found))
    pages = (page for page, _ in mentions.most_common(MOST_LINKS))
    return ", ".join(f"[{Path(page).stem}](../{page})" for page in pages)
