"""Random latent trees, with their true probabilities."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from spectrail.data.symbols.table_census import MAX_STATES
from spectrail.data.values import arrays
from spectrail.errors import InputError
from spectrail.jit import kernel

SHAPES = ("random", "balanced", "chain", "wide")
_GROUP_CELLS = 32_000_000  # drawn and written at once, so that memory does not grow with the width
_GROUPS_IN_A_FILE = 16  # so that a large table has several files, as real ones do


@dataclass(frozen=True, eq=False)
class LatentTree:
    """The columns come first, and every node comes before its parent. The last is the root."""

    n_columns: int
    parents: list[int]
    tables: list[np.ndarray]  # P(node | parent), as (parent's states, own states)

    @property
    def names(self) -> list[str]:
        return [f"x{column}" for column in range(self.n_columns)]

    def sample(self, rows: int, random: np.random.Generator) -> np.ndarray:
        """uint8 (columns, rows)."""
        drawn = np.zeros((len(self.parents) + 1, rows), np.uint8)  # the last is above the root
        for node in reversed(range(len(self.parents))):
            bounds = self.tables[node].cumsum(axis=1).astype(np.float32)
            _draw(drawn[self.parents[node]], bounds, random.random(rows, np.float32), drawn[node])
        return drawn[: self.n_columns]

    def table(self, rows: int, random: np.random.Generator) -> pa.Table:
        kind = np.int8 if self.tables[0].shape[1] <= 128 else np.uint8
        cells = self.sample(rows, random).view(kind)
        return pa.Table.from_arrays(list(map(arrays.from_numpy, cells)), self.names)

    def mixed_table(self, rows: int, random: np.random.Generator) -> pa.Table:
        """With numeric leaves: of every six columns, four hold numbers that follow their state."""
        columns = []
        for place, states in enumerate(self.sample(rows, random)):
            if place % 6 == 0:  # heavy tails
                cells = 2.0 * states + random.standard_t(3, rows)
            elif place % 6 == 1:  # skew, in cents
                cells = random.lognormal(2 + 0.7 * states, 0.4).round(2)
            elif place % 6 == 2:  # counts
                cells = random.poisson(20.0 * (1.0 + states))
            elif place % 6 == 3:  # a spike at zero
                cells = random.gamma(3, 1.0 + states) * (
                    random.random(rows) < 0.3 + 0.6 * (states > 0)
                )
            else:
                cells = states
            columns.append(arrays.from_numpy(cells))
        return pa.Table.from_arrays(columns, self.names)

    def log_prob(self, cells: np.ndarray) -> np.ndarray:
        """Of each row of (columns, rows)."""
        total = np.zeros(cells.shape[1])
        below: dict[int, np.ndarray] = {}
        for node, (parent, table) in enumerate(zip(self.parents, self.tables, strict=True)):
            message = table[:, cells[node]] if node < self.n_columns else table @ below.pop(node)
            below[parent] = below.get(parent, 1.0) * message
            scale = below[parent].sum(axis=0)
            below[parent] /= scale
            total += np.log(scale)
        return total


def random_tree(
    columns: int, states: int, hidden: int, seed: int, shape: str = "random"
) -> LatentTree:
    """Every hidden node has three neighbours or more, and every table has full rank."""
    random = np.random.default_rng([seed, 2])
    parents, tops = [-1] * columns, list(range(columns))
    while len(tops) > 1:
        if shape == "random":
            random.shuffle(tops)
        count = 4 if shape == "wide" else 2
        joined = tops if len(tops) <= count + 1 else tops[:count]
        for node in joined:
            parents[node] = len(parents)
        rest = tops[len(joined) :]
        tops = [len(parents), *rest] if shape == "chain" else [*rest, len(parents)]
        parents.append(-1)
    tables = [
        _table(random, hidden, states if node < columns else hidden) for node in range(len(parents))
    ]
    tables[-1] = random.dirichlet(np.full(hidden, 20.0), 1)
    return LatentTree(columns, parents, tables)


def write_tree_log(
    folder: str,
    rows: int,
    seed: int,
    columns: int = 20,
    states: int = 3,
    hidden: int = 2,
    model_seed: int = 0,
) -> None:
    if states > MAX_STATES:
        raise InputError(f"For a tree, --states must be at most {MAX_STATES}, not {states:,}.")
    write_rows(random_tree(columns, states, hidden, model_seed), folder, rows, seed)


def write_rows(tree: LatentTree, folder: str | Path, rows: int, seed: int) -> None:
    """One row group is in memory at a time."""
    random = np.random.default_rng([seed, 1])
    group = min(_GROUP_CELLS // tree.n_columns, 1_000_000)
    schema = tree.table(0, random).schema
    for part, first in enumerate(range(0, rows, group * _GROUPS_IN_A_FILE)):
        with pq.ParquetWriter(Path(folder) / f"part-{part:05}.parquet", schema) as writer:
            for start in range(first, min(first + group * _GROUPS_IN_A_FILE, rows), group):
                writer.write_table(tree.table(min(group, rows - start), random), group)


def _table(random: np.random.Generator, height: int, width: int) -> np.ndarray:
    """Each state of the parent favours a state of its own, as far as there are enough."""
    favoured = np.eye(width)[random.permutation(max(height, width))[:height] % width]
    strength = random.uniform(0.65, 0.85)
    return strength * favoured + (1 - strength) * random.dirichlet(np.full(width, 3.0), height)


@kernel()
def _draw(parents: np.ndarray, bounds: np.ndarray, uniform: np.ndarray, drawn: np.ndarray) -> None:
    for row in range(len(drawn)):
        state = 0
        for bound in range(bounds.shape[1] - 1):
            state += uniform[row] >= bounds[parents[row], bound]
        drawn[row] = state
