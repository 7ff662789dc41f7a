"""Sum-product and stepwise EM on a latent tree, 64 rows at a time, in `work`'s precision.

`plan` has a line for each node, children before parents: see the constants for its fields. All
tables lie end to end in one array, each as (parent's states, own states). `work` has lines of one
number per row; for each node there are lines for its own states and for its message.
"""

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.core.rows import MISSING
from spectrail.solver.core.vectors import LANES, dot, load, spread, store
from spectrail.solver.tree.models.limits import MOST_NARROW
from spectrail.solver.tree.models.shape import Tree
from spectrail.solver.tree.models.smoothing import smooth

COLUMN, HEIGHT, WIDTH, TABLE, OWN, MESSAGE, PARENT, IS_FIRST = range(8)
"""Its column or -1; its table's shape and start; its lines; its parent's; and whether it is the
first child to reach the parent. One more line after its own states marks missing cells, and one
after its message holds the scale taken out of the parent at that step."""

FLOOR = 1e-7  # on every table entry, so that float32 messages cannot vanish
MOST_MARKED = 12  # states of a column. With more, its own line holds codes, which are looked up


def lay_out(
    tree: Tree, shapes: list[tuple[int, ...]], kind: type[np.floating]
) -> tuple[np.ndarray, np.ndarray]:
    """The kernels' `plan` and `work` for tables of these shapes. Line 0 is above the root."""
    heights, widths = np.array(shapes).T
    order, nodes = np.array(tree.downward[::-1]), np.arange(len(tree))
    sizes = (heights + widths + 2)[order]
    own = np.zeros(len(tree) + 1, np.int64)
    own[order] = 1 + np.cumsum(sizes) - sizes
    is_first = np.zeros(len(tree), np.int64)
    is_first[[tree.root, *(children[-1] for children in tree.children if children)]] = 1
    columns = np.where(nodes < tree.n_columns, nodes, -1)
    starts = np.cumsum(heights * widths) - heights * widths
    fields = columns, heights, widths, starts, own[:-1], own[:-1] + widths + 1, own[tree.parents]
    plan = np.ascontiguousarray(np.column_stack([*fields, is_first])[order])

    spare = np.zeros((2 + sizes.sum()) * LANES, kind)
    aligned = -spare.ctypes.data % 64 // spare.itemsize  # a load across cache lines costs double
    return plan, spare[aligned : aligned - LANES].reshape(-1, LANES)


def score_compiled(
    tree: Tree, tables: list[np.ndarray], codes: np.ndarray, with_cells: bool
) -> tuple[np.ndarray, np.ndarray]:
    """log P of each row and, if asked, (columns, rows) of 1 / P(cell | the row's other cells)."""
    plan, work = lay_out(tree, [table.shape for table in tables], np.float64)
    flat = np.concatenate([table.ravel() for table in tables])
    rarities = np.empty(codes.shape if with_cells else (0, 0))
    return score(plan, flat, np.ascontiguousarray(codes.T), work, rarities), rarities


@kernel()
def _table(flat: np.ndarray, node: np.ndarray) -> np.ndarray:
    return flat[node[TABLE] : node[TABLE] + node[HEIGHT] * node[WIDTH]].reshape(node[HEIGHT], -1)


@kernel()
def _look_up(
    table: np.ndarray, cells: np.ndarray, rows: np.ndarray, work: np.ndarray, node: np.ndarray
) -> None:
    """The message of a column with many states. The line after its codes marks known cells."""
    own, message, width = node[OWN], node[MESSAGE], node[WIDTH]
    codes = np.zeros(LANES, np.uint32)
    for lane in range(LANES):
        code = cells[rows[lane]] if lane < len(rows) else MISSING
        codes[lane] = work[own, lane] = 0 if code == MISSING else code
        work[own + 1, lane], work[own + width, lane] = code != MISSING, code == MISSING
    for a in range(node[HEIGHT]):
        chances, line = table[a * width :], work[message + a]
        for lane in range(LANES):
            line[lane] = chances[codes[lane]]
        known = load(work, message + a) * load(work, own + 1)
        store(work, message + a, known + load(work, own + width))


@kernel()
def _tally(sums: np.ndarray, work: np.ndarray, node: np.ndarray) -> None:
    """The way back from `_look_up`."""
    own, message, width = node[OWN], node[MESSAGE], np.uint64(node[WIDTH])
    for lane in range(LANES):
        if work[own + 1, lane]:
            code = np.uint64(work[own, lane])
            for a in range(np.uint64(node[HEIGHT])):
                sums[a * width + code] += work[np.uint64(message) + a, lane]


@kernel()
def _upward(
    plan: np.ndarray, tables: np.ndarray, cells: np.ndarray, rows: np.ndarray, work: np.ndarray
) -> None:
    for step in range(len(plan)):
        column, height, width = plan[step, COLUMN], plan[step, HEIGHT], plan[step, WIDTH]
        own, message, parent = plan[step, OWN], plan[step, MESSAGE], plan[step, PARENT]
        is_looked_up = column >= 0 and width > MOST_MARKED
        if is_looked_up:
            _look_up(tables[plan[step, TABLE] :], cells[:, column], rows, work, plan[step])
        elif column >= 0:
            for b in range(width + 1):
                store(work, own + b, spread(work, 0.0))
            for lane in range(len(rows)):
                code = cells[rows[lane], column]
                work[own + (width if code == MISSING else code), lane] = 1
            for lane in range(len(rows), LANES):
                work[own + width, lane] = 1
        if column < 0 and height > MOST_NARROW:
            np.dot(
                _table(tables, plan[step]),
                work[own : own + width],
                work[message : message + height],
            )
        elif not is_looked_up:
            for a in range(height):
                entry = np.uint64(plan[step, TABLE] + a * width)
                total = load(work, own + width)
                for b in range(width):
                    total = total + spread(work, tables[entry + np.uint64(b)]) * load(work, own + b)
                store(work, message + a, total)
        if plan[step, IS_FIRST]:
            for a in range(height):
                store(work, parent + a, load(work, message + a))
            continue
        scale = spread(work, 0.0)
        for a in range(height):
            scale = scale + load(work, parent + a) * load(work, message + a)
        store(work, message + height, scale)
        scale = spread(work, 1.0) / scale
        for a in range(height):
            product = load(work, parent + a) * load(work, message + a)
            store(work, parent + a, product * scale + spread(work, 1e-20))


@kernel()
def _downward_wide(
    tables: np.ndarray, work: np.ndarray, sums: np.ndarray, node: np.ndarray
) -> None:
    """One step of `_downward` between two wide nodes, where BLAS is several times faster."""
    own, message, parent = node[OWN], node[MESSAGE], node[PARENT]
    for a in range(node[HEIGHT]):
        # The floor keeps the products below from being subnormal, and so slow.
        store(
            work,
            message + a,
            load(work, parent + a) / load(work, message + a) + spread(work, 1e-14),
        )
    outside = work[message : message + node[HEIGHT]]
    if len(sums):
        found, table = np.dot(outside, work[own : own + node[WIDTH]].T).ravel(), sums[node[TABLE] :]
        for entry in range(len(found)):
            table[entry] += found[entry]
    above = np.dot(_table(tables, node).T, outside)
    for b in range(node[WIDTH]):
        store(work, own + b, load(above, b) * load(work, own + b))


@kernel()
def _downward(plan: np.ndarray, tables: np.ndarray, work: np.ndarray, sums: np.ndarray) -> None:
    """Add to `sums`, unless it is empty, the expected counts over the tables.

    A hidden node's lines become its posterior, and every message the parent's posterior over it.
    """
    for step in range(len(plan) - 1, -1, -1):
        height, width, table = plan[step, HEIGHT], plan[step, WIDTH], plan[step, TABLE]
        own, message, parent = plan[step, OWN], plan[step, MESSAGE], plan[step, PARENT]
        if plan[step, COLUMN] < 0 and height > MOST_NARROW:
            _downward_wide(tables, work, sums, plan[step])
            continue
        is_looked_up = plan[step, COLUMN] >= 0 and width > MOST_MARKED
        for a in range(height):
            outside = load(work, parent + a) / load(work, message + a)
            store(work, message + a, outside)
            entry = np.uint64(table + a * width)
            for b in range(width if len(sums) and not is_looked_up else 0):
                sums[entry + np.uint64(b)] += dot(outside, load(work, own + b))
        if is_looked_up and len(sums):
            _tally(sums[table:], work, plan[step])
        if plan[step, COLUMN] < 0:
            for b in range(width):
                total = spread(work, 0.0)
                for a in range(height):
                    chance = spread(work, tables[np.uint64(table + a * width + b)])
                    total = total + chance * load(work, message + a)
                store(work, own + b, total * load(work, own + b))


@kernel()
def score(
    plan: np.ndarray, tables: np.ndarray, cells: np.ndarray, work: np.ndarray, rarities: np.ndarray
) -> np.ndarray:
    """log P of each of `cells`, which is (rows, columns).

    Unless it is empty, `rarities` (columns, rows) gets 1 / P(cell | the row's other cells).
    """
    logs, rows = np.zeros(len(cells)), np.arange(len(cells))
    for start in range(0, len(cells), LANES):
        block = rows[start : start + LANES]
        _upward(plan, tables, cells, block, work)
        for lane in range(len(block)):
            product = 1.0 * work[plan[-1, MESSAGE], lane]
            for step in range(len(plan)):
                if not plan[step, IS_FIRST]:
                    product *= work[plan[step, MESSAGE] + plan[step, HEIGHT], lane]
                    if product < 1e-250:
                        logs[start + lane] += np.log(product)
                        product = 1.0
            logs[start + lane] += np.log(product)
        if len(rarities):
            store(work, plan[-1, PARENT], spread(work, 1.0))
            _downward(plan, tables, work, logs[:0])
            for step in range(len(plan)):
                column, message = plan[step, COLUMN], plan[step, MESSAGE]
                if column >= 0:
                    for a in range(1, plan[step, HEIGHT]):
                        store(work, message, load(work, message) + load(work, message + a))
                    for lane in range(len(block)):
                        rarities[column, start + lane] = work[message, lane]
    return logs


@kernel()
def maximise(
    plan: np.ndarray, counts: np.ndarray, prior: np.ndarray, scores: np.ndarray, tables: np.ndarray
) -> None:
    """`scores` (columns, 2, cells) are the numeric columns' normal scores, and zero for others."""
    for step in range(len(plan)):
        node = plan[step]
        if node[COLUMN] >= 0 and scores[node[COLUMN], 1, 0]:
            smooth(
                _table(counts, node),
                _table(prior, node),
                scores[node[COLUMN]],
                _table(tables, node),
            )
            continue
        width = np.uint64(plan[step, WIDTH])
        for a in range(plan[step, HEIGHT]):
            first = np.uint64(plan[step, TABLE] + a * plan[step, WIDTH])
            total = 0.0
            for entry in range(first, first + width):
                total += counts[entry] + prior[entry]
            scale = (1 - FLOOR * width) / total
            for entry in range(first, first + width):
                tables[entry] = (counts[entry] + prior[entry]) * scale + FLOOR


@kernel()
def run_steps(
    plan: np.ndarray,
    tables: np.ndarray,
    cells: np.ndarray,
    rows: np.ndarray,
    work: np.ndarray,
    batch: int,
    rate: float,
    prior: np.ndarray,
    scores: np.ndarray,
    counts: np.ndarray,
    seen: np.ndarray,
) -> None:
    """After each batch of `rows`, move `counts` toward its expected counts and remake the tables.

    Counts are scaled to all of `cells`. `seen` adds up the batches' counts as they are.
    """
    sums = np.zeros(len(tables))
    for first in range(0, len(rows), batch):
        stop = min(first + batch, len(rows))
        for start in range(first, stop, LANES):
            block = rows[start : min(start + LANES, stop)]
            _upward(plan, tables, cells, block, work)
            for lane in range(LANES):  # the posterior above the root weighs each row
                work[plan[-1, PARENT], lane] = lane < len(block)
            _downward(plan, tables, work, sums)
        step = rate * (stop - first) / batch
        scale = len(cells) / (stop - first)
        for entry in range(len(tables)):
            expected = sums[entry] * tables[entry]
            seen[entry] += expected
            counts[entry] += step * (expected * scale - counts[entry])
            sums[entry] = 0
        maximise(plan, counts, prior, scores, tables)
