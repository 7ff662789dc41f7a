"""A latent tree, spoken to in the table's own columns and values."""

import datetime
import difflib
import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from spectrail.data.symbols.alphabet import OTHER
from spectrail.data.values.canonical import canonical, number_of
from spectrail.errors import InputError, some
from spectrail.models.arguments import check_count, is_single
from spectrail.models.contents import Contents
from spectrail.solver.core.rows import MISSING, Rows
from spectrail.solver.tree.models.bayes_tree import BayesTree
from spectrail.solver.tree.models.grid import quantile_state
from spectrail.solver.tree.models.newick import write_newick
from spectrail.solver.tree.models.predictor import Member, TreePredictor
from spectrail.workers.families.tree.coder import TableCoder

if TYPE_CHECKING:
    import pyarrow as pa


logger = logging.getLogger("spectrail")


class TreeModel:
    """The questions of `spectrail.TreeModel`, whose docstring says what a table is."""

    family = "tree"

    def __init__(self, contents: Contents[TreePredictor, TableCoder]) -> None:
        self.contents, self._predictor, self._coder = contents, contents.predictor, contents.coder
        self._places = {name: place for place, name in enumerate(contents.coder.names)}

    def __repr__(self) -> str:
        return f"<TreeModel: {self._predictor.method}, {len(self.columns)} columns>"

    @property
    def columns(self) -> list[str]:
        """The names of the columns that it models."""
        return list(self._coder.names)

    def predict(
        self, given: Mapping[str, Any] | None = None, targets: Iterable[str] | None = None
    ) -> dict[str, dict[Any, float]]:
        """For each target, its values' probabilities given the known cells, likeliest first.

        The targets default to every column that is not given. Pooled rare values are
        `spectrail.OTHER`, and numbers go by their ranges; see also `quantiles`.
        """
        return self.predict_with_quantiles(given, targets)[0]

    def predict_with_quantiles(
        self,
        given: Mapping[str, Any] | None,
        targets: Iterable[str] | None,
        levels: Sequence[float] = (),
    ) -> tuple[dict[str, dict[Any, float]], dict[str, dict[float, float]]]:
        """What `predict` gives, and the quantiles at `levels` of each unknown numeric target."""
        predictor, row = self._row(given)
        if targets is None:
            wanted = np.flatnonzero(row.codes[:, 0] == MISSING).tolist()
        elif isinstance(targets, str | Iterable):
            names = [targets] if isinstance(targets, str) else targets
            wanted = [self._place(part) for name in names for part in self._parts_of(name)]
        else:
            raise InputError(f"`targets` must be a list of column names, not {targets!r}.")
        _, found = next(predictor.conditionals(row, wanted))
        answers, quantiles = {}, {}
        for column in wanted:
            chances, values = found[column][:, 0], self._coder.values(column)
            name, code = self._coder.names[column], row.codes[column, 0]
            if grid := predictor.grids.get(column):
                chances = chances @ grid.membership
                if code == MISSING:
                    quantiles[name] = {
                        q: float(predictor.quantile(column, found[column], q)[0]) for q in levels
                    }
            if code != MISSING:
                chances = np.eye(len(chances))[code]
            order = np.argsort(-chances, kind="stable").tolist()
            answers[name] = {values[s]: float(chances[s]) for s in order}
        return answers, quantiles

    def log_prob(self, table: Any) -> np.ndarray:
        """The natural log of the probability of each row's known cells.

        With numbers that are not whole it is a density, which can be above one.
        """
        return -self._predictor.surprisal(self._encode(table)[1])

    def score_row(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The columns of `score` for one row, given as a dict from column to value."""
        from spectrail.workers.families.tree.measure import weigh_rows

        for name in given:
            for part in self._parts_of(name):
                self._place(part)
        names = self.columns
        _, row = self._encode(
            {name: [value] for name, value in ({names[0]: None, **given}).items()}
        )
        unseen = np.array([[given.get(name) is not None] for name in names]) & (
            row.codes == MISSING
        )
        surprisal, evidence, misfits = weigh_rows(self.contents.predictor, row, unseen)
        return {
            "events": int(evidence.size[0]),
            "unknown_events": int(unseen.sum()),
            "log_prob": -float(surprisal[0]),
            "anomaly": float(self.contents.calibration.anomaly(evidence)[0]),
            "worst_column": names[int(misfits[:, 0].argmax())] if evidence.size[0] else None,
        }

    def impute(self, table: Any) -> Any:
        """A copy of the table with its nulls filled in, given each row's known cells.

        A number gets its median, and any other cell its likeliest value. Absent columns are added.
        A pandas or Polars DataFrame comes back as one, and anything else as an Arrow table.
        """
        from spectrail.models.tree_tables import fill_nulls

        arrow, rows = self._encode(table)
        filled = self._predictor.impute(rows, [each.size for each in self._coder.alphabets])
        guesses, parts = self._decode(filled), self._coder.parts.items()
        implied = [
            part
            for part, time in parts
            if time in arrow.column_names and part not in arrow.column_names
        ]
        return fill_nulls(table, arrow, guesses.drop_columns(implied), self._coder.numeric)

    def quantiles(
        self,
        table: Any,
        target: str,
        q: float | Sequence[float] = (0.05, 0.5, 0.95),
        calibrated: bool = True,
    ) -> np.ndarray:
        """(rows, levels): the quantiles of a column of numbers, given each row's other cells.

        A dict of single values is one row. With a single level, there is one number for each row.
        The levels are moved where held-out rows showed the intervals to be too wide or too narrow.
        Without `calibrated`, the quantiles are the exact inverse of `probability`.
        """
        levels: list[Any] = list(q) if isinstance(q, Sequence | np.ndarray) and np.ndim(q) else [q]
        if not levels or not all(
            isinstance(level, Real) and 0 < float(level) < 1 for level in levels
        ):
            raise InputError(f"`q` must hold numbers between 0 and 1, such as 0.5, not {q!r}.")
        column = self._place(target)
        listed = None if column in self._predictor.grids else self._listed_numbers(column)

        def quantile(chances: np.ndarray, level: float) -> np.ndarray:
            if listed is None:
                return self._predictor.quantile(column, chances, level, calibrated)
            order = np.argsort(listed)
            return listed[order][quantile_state(chances[order], level)[0]]

        found = self._each_row(
            table, column, lambda p: np.column_stack([quantile(p, x) for x in levels])
        )
        return found if np.ndim(q) else found[:, 0]

    def probability(
        self, table: Any, target: str, low: float | None = None, high: float | None = None
    ) -> np.ndarray:
        """For each row, the chance that `low <= target <= high`, given the row's other cells."""
        ends = -math.inf if low is None else low, math.inf if high is None else high
        if not all(isinstance(end, Real) for end in ends) or not ends[0] <= ends[1]:
            raise InputError(
                f"`low` and `high` must be numbers, the lower first, not {low!r} and {high!r}."
            )
        column = self._place(target)
        if grid := self._predictor.grids.get(column):
            shares = grid.shares_between(*ends)
        else:
            values = self._listed_numbers(column)
            shares = (ends[0] <= values) & (values <= ends[1])
        return self._each_row(table, column, lambda chances: (shares @ chances).clip(0, 1))

    def sample(
        self, n: int = 1, seed: int | None = None, given: Mapping[str, Any] | None = None
    ) -> "pa.Table":
        """Draw `n` rows that agree with the given cells. Pooled rare values come as nulls."""
        check_count("n", n, least=0)
        (predictor, row), random = self._row(given), np.random.default_rng(seed)
        rows = predictor.sample(row.take(np.zeros(int(n), np.int64)), random)
        for column, grid in self._predictor.grids.items():
            if column not in predictor.grids:  # it was given as a range
                rows.numbers_in(grid.slot)[:] = (self._coder.typical[column] or [])[
                    row.codes[column, 0]
                ]
        return self._decode(rows)

    def newick(self) -> str:
        """The tree in Newick form, as `--tree` takes it; of a blend, the heaviest tree."""
        return write_newick(self._predictor.structure, self._coder.names)

    def parameters(self) -> dict[str, Any]:
        """`columns`, their `states`, and the `structure`, `parents` and `tensors` of the tree.

        `members` lists every tree of a blend with its `weight`; the first is the one above.
        A numeric column's states are its ranges, and `densities` has its finer cells.
        """
        predictor, ranged = self._predictor, self._predictor.on_ranges(self._predictor.grids)
        members = [
            {"weight": float(weight), **self._describe(*pair)}
            for weight, *pair in zip(
                predictor.weights, ranged.members, predictor.members, strict=True
            )
        ]
        states = {name: self._coder.values(place) for name, place in self._places.items()}
        return {"columns": self.columns, "states": states, **members[0], "members": members}

    def _describe(self, member: Member, fine: Member) -> dict[str, Any]:
        tree = member.structure if isinstance(member, BayesTree) else member.tree
        return {
            "form": "tables" if isinstance(member, BayesTree) else "tensors",
            "structure": write_newick(member.structure, self._coder.names),
            "parents": tree.parents.copy(),
            "tensors": [tensor.copy() for tensor in member.tensors],
            "densities": {
                self._coder.names[c]: {"edges": grid.edges.copy(), "tensor": fine.tensors[c].copy()}
                for c, grid in self._predictor.grids.items()
            },
        }

    def _each_row(
        self, table: Any, column: int, answer: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """`answer` is given the column's chances as (states, rows), a block of rows at a time."""
        if isinstance(table, Mapping) and all(map(is_single, table.values())):
            predictor, rows = self._row(
                {k: v for k, v in table.items() if k != self._coder.names[column]}
            )
        else:
            predictor, rows = self._predictor, self._encode(table)[1]
        answers = [answer(found[column]) for _, found in predictor.conditionals(rows, [column])]
        return np.concatenate(answers or [answer(predictor.marginals[column][:, None])[:0]])

    def _listed_numbers(self, column: int) -> np.ndarray:
        """The values of a column of a few numbers, each of which is a state."""
        name, values = self._coder.names[column], self._coder.values(column)
        if self._coder.alphabets[column].is_binned:
            raise InputError(
                f"This model knows {name!r} only by its bins. Use `predict`, or build again with "
                "--rebase now and --bins 0."
            )
        if not all(isinstance(value, Real) for value in values):
            raise InputError(f"Column {name!r} does not hold numbers. Use `predict` for it.")
        return np.array(values, float)

    def _parts_of(self, name: Any) -> list[Any]:
        return [part for part, time in self._coder.parts.items() if time == name] or [name]

    def _decode(self, rows: Rows) -> "pa.Table":
        from spectrail.models.tree_tables import decode

        return decode(self._coder, rows, self._predictor.grids)

    def _place(self, name: Any) -> int:
        if not isinstance(name, str | Integral) or str(name) not in self._places:
            near = difflib.get_close_matches(str(name), self._coder.names, 1)
            hint = f"Did you mean {near[0]!r}?" if near else f"It has {some(self._coder.names)}."
            raise InputError(f"The model has no column {name!r}. {hint}")
        return self._places[str(name)]

    def _row(self, given: Mapping[str, Any] | None) -> tuple[TreePredictor, Rows]:
        """The row, and a predictor for it: a number may be given by the name of its range."""
        if given is not None and not hasattr(given, "items"):
            raise InputError(f"`given` must be a dict from column to value, not {given!r}.")
        codes = np.full((len(self._places), 1), MISSING, np.uint8)
        grids, cells = self._predictor.grids, {} if given is None else dict(given.items())
        numbers = np.full((len(grids), 1), np.nan)
        for name in self._coder.times.keys() & cells.keys():
            from spectrail.models.tree_tables import parts_of_time

            time = cells.pop(name)
            cells = cells if _is_null(time) else parts_of_time(self._coder, name, time) | cells
        for name, value in cells.items():
            column = self._place(name)
            if _is_null(value):
                continue
            if isinstance(value, datetime.timedelta | datetime.time | np.timedelta64):
                from spectrail.models.tree_tables import plain_cell

                value = plain_cell(str(name), value)[0].as_py()  # nanoseconds, as in the table
            codes[column] = code = self._coder.code_of(column, value)
            if column in grids and code == MISSING:
                logger.warning("%r is no number, and counts as missing in column %r.", value, name)
            elif column in grids:
                numbers[grids[column].slot] = number_of(canonical(value))
            elif code == MISSING:
                known = [each for each in self._coder.values(column) if each is not OTHER]
                logger.warning(
                    "%r was never seen in column %r, and counts as missing. Its values are %s.",
                    value,
                    name,
                    some(known) or "all null",
                )
        ranged = [
            c for c, g in grids.items() if codes[c, 0] != MISSING and np.isnan(numbers[g.slot, 0])
        ]
        return self._predictor.on_ranges(ranged), Rows.of(codes, numbers)

    def _encode(self, table: Any) -> tuple["pa.Table", Rows]:
        from spectrail.data.read.batches import RowBatch
        from spectrail.models.tree_tables import as_arrow, plain_columns

        arrow = as_arrow(table)
        columns = plain_columns(arrow, [*self._coder.names, *self._coder.times])
        cells = self._coder.cells(RowBatch(columns, range(len(arrow))))
        absent = [name for name in self._coder.names if name not in cells.columns]
        if not columns and isinstance(table, np.ndarray) and not table.dtype.names:
            raise InputError(
                f"The array needs column names, since the model's are {some(self._coder.sources)}. "
                "Pass pandas.DataFrame(array, columns=...), or a dict of columns."
            )
        if not columns and arrow.num_columns:
            raise InputError(f"The table has none of the model's columns: {some(absent)}.")
        if absent and len(columns) < arrow.num_columns:  # perhaps under other names
            logger.warning("The table lacks %s, which count as missing.", some(absent))
        rows, unseen = self._coder.encode(cells)
        if unseen.any():
            where = some([self._coder.names[column] for column in np.flatnonzero(unseen)])
            logger.warning(
                "Cells with a value never seen count as missing: %s, in %s.",
                f"{unseen.sum():,}",
                where,
            )
        return arrow, rows


def _is_null(value: Any) -> bool:
    """None, or the null of NumPy or pandas."""
    return not isinstance(value, str) and str(value) in ("None", "nan", "<NA>", "NaT")
