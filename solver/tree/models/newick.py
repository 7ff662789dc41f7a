"""Trees as Newick text."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from spectrail.errors import InputError, some
from spectrail.solver.tree.models.shape import Tree

_TOKEN = re.compile(
    r"""\s+ | \[[^\]]*\] | :\s*[-+.\deE]*       # spaces, comments and branch lengths are skipped
    | (?P<mark>[(),;]) | '(?P<quoted>(?:[^']|'')*)' | "(?P<double>[^"]*)"
    | (?P<bare>[^(),;:\[\]'"]+)""",
    re.VERBOSE,
)


def write_newick(tree: Tree, names: Sequence[str]) -> str:
    """A column with children, as in a Chow-Liu tree, is written as a leaf beside them."""
    texts: dict[int, str] = {}
    for node in reversed(tree.downward):
        own = [_quoted(names[node])] if node < tree.n_columns else []
        parts = own + [texts.pop(child) for child in tree.children[node]]
        texts[node] = parts[0] if parts == own and node != tree.root else f"({','.join(parts)})"
    return texts[tree.root] + ";"


def read_newick(text: str, names: Sequence[str]) -> Tree:
    """The latent tree whose leaves are exactly these columns."""
    parents, labels = _parse(text)
    columns = {name.replace(" ", "_"): column for column, name in enumerate(names)}
    columns |= {name: column for column, name in enumerate(names)}
    inner = set(parents)
    leaves = {node: label for node, label in labels.items() if node not in inner}
    if unknown := [label for label in leaves.values() if label not in columns]:
        raise _fault(f"names {some(unknown)}, and the model has no such column")
    placed = {columns[label] for label in leaves.values()}
    for node, label in labels.items():  # an inner node may bear a column's name
        if label in columns and columns[label] not in placed:
            leaves[len(parents)] = label
            parents.append(node)
    times = Counter(columns[label] for label in leaves.values())
    if repeated := [names[column] for column, count in times.items() if count > 1]:
        raise _fault(f"names {some(repeated)} more than once")
    if absent := [name for column, name in enumerate(names) if column not in times]:
        raise _fault(f"lacks {some(absent)}")
    if len(names) == 1:
        return Tree.from_edges(1, [])

    number = {node: columns[label] for node, label in leaves.items()}
    forks = sorted(node for node, count in Counter(parents).items() if count > 1)
    number |= {node: len(names) + place for place, node in enumerate(forks)}
    renumbered = np.zeros(len(number), np.int64)
    for node, new in number.items():
        parent = parents[node]
        while parent >= 0 and parent not in number:
            parent = parents[parent]
        renumbered[new] = number.get(parent, -1)
    return Tree(len(names), renumbered)


def _parse(text: str) -> tuple[list[int], dict[int, str]]:
    """Each node's parent, and the labels."""
    parents: list[int] = [-1]
    labels: dict[int, str] = {}
    text = text.lstrip("\ufeff")
    node, at, closed, ended = 0, 0, False, False
    while at < len(text):
        token = _TOKEN.match(text, at)
        if token is None or (ended and token.lastgroup):
            raise _malformed(text, at)
        mark = token["mark"]
        is_complete = closed or node in labels
        if mark == "(" and not is_complete:
            parents.append(node)
            node = len(parents) - 1
        elif mark == "," and is_complete and node:
            parents.append(parents[node])
            node, closed = len(parents) - 1, False
        elif mark == ")" and is_complete and node:
            node, closed = parents[node], True
        elif mark == ";" and is_complete and not node:
            ended = True
        elif mark or (token.lastgroup and node in labels):
            raise _malformed(text, at)
        elif token.lastgroup == "bare":
            labels[node] = token["bare"].strip()
        elif token.lastgroup:
            labels[node] = token["double"] or (token["quoted"] or "").replace("''", "'")
        at = token.end()
    if node or not labels:
        raise _malformed(text, at)
    return parents, labels


def _quoted(name: str) -> str:
    return name if re.fullmatch(r"[\w.+-]+", name) else "'" + name.replace("'", "''") + "'"


def _malformed(text: str, at: int) -> InputError:
    found = repr(text[at : at + 20]) if at < len(text) else "the end"
    return InputError(
        f"The --tree file is not in Newick form at character {at + 1} ({found}). "
        "It should look like ((a,b),(c,d),e);"
    )


def _fault(what: str) -> InputError:
    return InputError(
        f"The --tree file {what}. Its leaves must be the model's columns, each once: "
        "change the tree, or choose the columns with --columns."
    )
