"""Sum-product on a latent tree, compiled, for 64 rows at a time in the precision of `work`.

With T_v[a, b] = P(node v is in state b | its parent is in a), the upward pass gives

    below_v[b]   = the product of its children's messages at b; for a column, whether its cell is b
    message_v[a] = sum_b T_v[a, b] below_v[b]

and the root's message is P(row). A missing cell sends 1. The downward pass gives

    outside_v[a]   = posterior_parent[a] / message_v[a]
    posterior_v[b] = below_v[b] sum_a outside_v[a] T_v[a, b]

and EM's expected count of (a, b) is outside_v[a] T_v[a, b] below_v[b].

`tables` has every T_v, end to end. `work` is (lines, 64): a *line* holds one number for each row.
`plan` is (nodes, 8), with children before parents; the constants below name its fields.
"""

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.core.rows import MISSING
from spectrail.solver.core.vectors import LANES, dot, load, spread, store
from spectrail.solver.tree.models.limits import MOST_NARROW
from spectrail.solver.tree.models.shape import Tree

COLUMN, HEIGHT, WIDTH, TABLE, OWN, MESSAGE, PARENT, IS_FIRST = range(8)
"""COLUMN is the node's column, or -1 if it is hidden. Its table is (HEIGHT, WIDTH), and starts at
TABLE. OWN is the first of its WIDTH lines of `below`, and one more marks missing cells. MESSAGE is
the first of its HEIGHT lines of message, and one more holds the scale that was taken out of the
parent. PARENT is the parent's OWN, which the child that IS_FIRST sets and the others multiply."""

# States of a column. Up to this many, its cell is a line for each state, which vectorises. With
# more, one line holds the codes, and each row looks its message up.
MOST_ONE_HOT = 12
_CACHE_LINE = 64  # bytes
_LEAST_BELOW = 1e-20  # keeps a product of many messages above zero in single precision
_LEAST_OUTSIDE = 1e-14  # keeps the products of a wide node from being subnormal, and so slow
_LEAST_PRODUCT = 1e-250  # of scales, at which its logarithm is taken before it can underflow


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
    aligned = -spare.ctypes.data % _CACHE_LINE // spare.itemsize  # a load across two costs double
    return plan, spare[aligned : aligned - LANES].reshape(-1, LANES)


def score_compiled(
    tree: Tree, tables: list[np.ndarray], codes: np.ndarray, with_cells: bool
) -> tuple[np.ndarray, np.ndarray]:
    """log P of each row and, if asked, (columns, rows) of 1 / P(cell | the row's other cells)."""
    plan, work = lay_out(tree, [table.shape for table in tables], np.float64)
    flat = np.concatenate([table.ravel() for table in tables])
    inverses = np.empty(codes.shape if with_cells else (0, 0))
    return score(plan, flat, np.ascontiguousarray(codes.T), work, inverses), inverses


@kernel()
def table_of(flat: np.ndarray, node: np.ndarray) -> np.ndarray:
    """A view of the node's part of the tables, or of any array that is laid out like them."""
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
def upward(
    plan: np.ndarray, tables: np.ndarray, cells: np.ndarray, rows: np.ndarray, work: np.ndarray
) -> None:
    """Fill `work` with the messages of these `rows` of `cells`, which is (all rows, columns)."""
    for step in range(len(plan)):
        column, height, width = plan[step, COLUMN], plan[step, HEIGHT], plan[step, WIDTH]
        own, message, parent = plan[step, OWN], plan[step, MESSAGE], plan[step, PARENT]
        is_looked_up = column >= 0 and width > MOST_ONE_HOT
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
                table_of(tables, plan[step]),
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
            store(work, parent + a, product * scale + spread(work, _LEAST_BELOW))


@kernel()
def _downward_wide(
    tables: np.ndarray, work: np.ndarray, sums: np.ndarray, node: np.ndarray
) -> None:
    """One step of `downward` between two wide nodes, where BLAS is several times faster."""
    own, message, parent = node[OWN], node[MESSAGE], node[PARENT]
    for a in range(node[HEIGHT]):
        store(
            work,
            message + a,
            load(work, parent + a) / load(work, message + a) + spread(work, _LEAST_OUTSIDE),
        )
    outside = work[message : message + node[HEIGHT]]
    if len(sums):
        found, table = np.dot(outside, work[own : own + node[WIDTH]].T).ravel(), sums[node[TABLE] :]
        for entry in range(len(found)):
            table[entry] += found[entry]
    above = np.dot(table_of(tables, node).T, outside)
    for b in range(node[WIDTH]):
        store(work, own + b, load(above, b) * load(work, own + b))


@kernel()
def downward(plan: np.ndarray, tables: np.ndarray, work: np.ndarray, sums: np.ndarray) -> None:
    """Add to `sums`, unless it is empty, each expected count divided by its table's entry.

    A hidden node's `below` becomes its posterior, and every message becomes `outside`.
    """
    for step in range(len(plan) - 1, -1, -1):
        height, width, table = plan[step, HEIGHT], plan[step, WIDTH], plan[step, TABLE]
        own, message, parent = plan[step, OWN], plan[step, MESSAGE], plan[step, PARENT]
        if plan[step, COLUMN] < 0 and height > MOST_NARROW:
            _downward_wide(tables, work, sums, plan[step])
            continue
        is_looked_up = plan[step, COLUMN] >= 0 and width > MOST_ONE_HOT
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
    plan: np.ndarray, tables: np.ndarray, cells: np.ndarray, work: np.ndarray, inverses: np.ndarray
) -> np.ndarray:
    """log P of each of `cells`, which is (rows, columns).

    Unless it is empty, `inverses` (columns, rows) gets 1 / P(cell | the row's other cells).
    """
    logs, rows = np.zeros(len(cells)), np.arange(len(cells))
    for start in range(0, len(cells), LANES):
        block = rows[start : start + LANES]
        upward(plan, tables, cells, block, work)
        for lane in range(len(block)):
            product = 1.0 * work[plan[-1, MESSAGE], lane]
            for step in range(len(plan)):
                if not plan[step, IS_FIRST]:
                    product *= work[plan[step, MESSAGE] + plan[step, HEIGHT], lane]
                    if product < _LEAST_PRODUCT:
                        logs[start + lane] += np.log(product)
                        product = 1.0
            logs[start + lane] += np.log(product)
        if len(inverses):
            store(work, plan[-1, PARENT], spread(work, 1.0))
            downward(plan, tables, work, logs[:0])
            for step in range(len(plan)):
                column, message = plan[step, COLUMN], plan[step, MESSAGE]
                if column >= 0:
                    for a in range(1, plan[step, HEIGHT]):
                        store(work, message, load(work, message) + load(work, message + a))
                    for lane in range(len(block)):
                        inverses[column, start + lane] = work[message, lane]
    return logs
