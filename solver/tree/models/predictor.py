"""A fitted tree, or a blend of several, asked about coded rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from spectrail.solver.core.contracts import Packed
from spectrail.solver.core.rows import MISSING, Rows, chances_of, draw
from spectrail.solver.tree.models.bayes_tree import BayesTree
from spectrail.solver.tree.models.grid import Grid, LevelMap, information_gain, states_of, within
from spectrail.solver.tree.models.shape import Tree
from spectrail.solver.tree.models.tensor_tree import TensorTree

Member = BayesTree | TensorTree

_WORTH_COMPILING = 200_000  # cells; smaller batches are done before numba would load
_BLOCK_NUMBERS = 8_000_000  # held at once for a block of rows: 64 MB
_BLOCK_ROWS = 128, 2048  # fewer leave the time to Python's overhead, and more to cache misses


@dataclass(frozen=True, eq=False)
class TreePredictor:
    """A mixture of trees over the states, times each number's density within its cell:

        P(row) = sum_m w_m P_m(states) * product of p(number | cell)

    The states of a column that has a grid are its cells. Any other's are its codes. A conditional
    mixes the members' own, each weighed by w_m P_m(the row's other cells).
    """

    method: str
    members: list[Member]  # the heaviest first; a TensorTree stands alone
    weights: np.ndarray
    marginals: list[np.ndarray]  # of the independent baseline
    strengths: np.ndarray  # of the tie from each node of `structure` to its parent
    singular_values: np.ndarray
    grids: dict[int, Grid] = field(default_factory=dict)  # by column
    narrow: BayesTree | None = None  # for segments, where the heaviest member cannot give them
    level_maps: dict[int, LevelMap] = field(default_factory=dict)  # of the columns that need one

    @property
    def structure(self) -> Tree:
        return self.members[0].structure

    @property
    def segmenter(self) -> BayesTree | None:
        """The tree whose root's states are the rows' segments."""
        if self.narrow or self.method == "chow-liu":
            return self.narrow
        return next((m for m in self.members if isinstance(m, BayesTree) and m.is_latent), None)

    def on_ranges(self, columns: Iterable[int]) -> "TreePredictor":
        """The same distribution, asked only which of the sketch's ranges these columns lie in."""
        grids = {column: self.grids[column] for column in columns}
        if not grids:
            return self
        marginals = [
            m @ grids[c].membership if c in grids else m for c, m in enumerate(self.marginals)
        ]
        members = [member.on_ranges(grids) for member in self.members]
        left = {column: grid for column, grid in self.grids.items() if column not in grids}
        return replace(self, members=members, marginals=marginals, grids=left, narrow=None)

    def edges(self) -> list[tuple[int, int, float]]:
        return [(node, up, float(self.strengths[node])) for node, up in self.structure.edges]

    def surprisal(self, batch: Rows) -> np.ndarray:
        """-log P(each row's cells that are not missing), or -log of their density."""
        states = states_of(batch, self.grids)
        return within(batch, states, self.grids) - np.logaddexp.reduce(self._weighed(states))

    def baseline_surprisal(self, batch: Rows) -> np.ndarray:
        states = states_of(batch, self.grids)
        total = within(batch, states, self.grids)
        for marginal, codes in zip(self.marginals, states, strict=True):
            total -= np.append(np.log(marginal), 0).take(codes, mode="clip")
        return total

    def state_surprisal(self, batch: Rows) -> tuple[np.ndarray, np.ndarray]:
        """-log P(each row's states), and (columns, rows) of -log P(state | the row's others).

        The second is zero where a cell is missing. Neither depends on the unit of any number.
        """
        states = states_of(batch, self.grids)
        if all(_is_for_kernel(member, states) for member in self.members):
            return self._compiled_state_surprisal(states)
        chances = np.empty(states.shape)
        for block, found in self.conditionals(batch):
            for column, each in enumerate(found):
                chances[column, block] = chances_of(each, states[column, block])
        return -np.logaddexp.reduce(self._weighed(states)), -np.log(np.clip(chances, 1e-30, 1))

    def tail_penalty(self, batch: Rows) -> np.ndarray:
        """(columns, rows): nats for how far out each number lies."""
        nats = np.zeros(batch.codes.shape)
        for column, grid in self.grids.items():
            nats[column] = grid.tail_penalty(batch.numbers_in(grid.slot))
        return nats

    def segments(self, batch: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Each row's likeliest segment, numbered from the largest, and its chance."""
        tree, states = self.segmenter, states_of(batch, self.grids)
        assert tree is not None
        by_size = np.argsort(-tree.tensors[tree.structure.root][0], kind="stable")
        blocks = _blocks(len(batch), tree.numbers_per_row)
        chances = np.hstack([tree.root_posterior(states[:, block])[by_size] for block in blocks])
        return chances.argmax(axis=0), chances.max(axis=0)

    def conditionals(
        self, batch: Rows, columns: Iterable[int] | None = None
    ) -> Iterator[tuple[slice, list[np.ndarray]]]:
        """Block by block, (states, rows) for each column: P(state | the row's other cells).

        If `columns` are given, only their arrays are of use.
        """
        wanted = set(range(len(batch.codes)) if columns is None else columns)
        states = states_of(batch, self.grids)
        for block in _blocks(len(batch), max(m.numbers_per_row for m in self.members)):
            answers = [member.conditionals(states[:, block], wanted) for member in self.members]
            if len(answers) == 1:
                yield block, answers[0][0]
                continue
            logs = np.array([others for _, others in answers])
            shares = _shares(logs + np.log(self.weights)[:, None, None])
            by_column = enumerate(zip(*(found for found, _ in answers), strict=True))
            yield (
                block,
                [
                    np.einsum("msr,mr->sr", each, shares[:, c]) if c in wanted else each[0]
                    for c, each in by_column
                ],
            )

    def quantile(
        self, column: int, chances: np.ndarray, level: float, is_calibrated: bool = True
    ) -> np.ndarray:
        """Each row's quantile of a numeric column, from its `conditionals`."""
        grid, level_map = self.grids[column], self.level_maps.get(column)
        if not is_calibrated:
            return grid.quantile(chances, level)
        if level_map is None:
            return grid.bounded(grid.quantile(chances, level), level)
        levels = level_map.moved(level, information_gain(chances, self.marginals[column]))
        return grid.bounded(grid.quantile(chances, levels), level)

    def impute(self, batch: Rows, named: list[int]) -> Rows:
        """Each missing number at its median, and any other cell at its likeliest `named` state."""
        filled = batch.take(np.arange(len(batch)))
        gappy = np.flatnonzero((batch.codes == MISSING).any(axis=0))
        columns = np.flatnonzero((batch.codes == MISSING).any(axis=1) * named).tolist()
        for block, found in self.conditionals(batch.take(gappy), columns):
            for column in columns:
                is_missing = batch.codes[column, gappy[block]] == MISSING
                rows, chances = gappy[block][is_missing], found[column][:, is_missing]
                if grid := self.grids.get(column):
                    filled.numbers_in(grid.slot)[rows] = grid.bounded(grid.quantile(chances, 0.5))
                else:
                    filled.codes[column, rows] = chances[: named[column]].argmax(axis=0)
        return filled

    def sample(self, batch: Rows, random: np.random.Generator) -> Rows:
        """The batch with the missing cells of each row drawn together, given its others."""
        drawn = states_of(batch, self.grids).copy()
        chosen = draw(_shares(self._weighed(drawn)), random)
        for place, member in enumerate(self.members):
            rows = np.flatnonzero(chosen == place)
            for block in _blocks(len(rows), member.numbers_per_row):
                drawn[:, rows[block]] = member.sample(drawn[:, rows[block]], random)
        filled = replace(batch.take(np.arange(len(batch))), codes=drawn)
        for column, grid in self.grids.items():
            numbers = filled.numbers_in(grid.slot)
            fresh = grid.bounded(grid.number_at(drawn[column], random.random(len(batch))))
            numbers[:], drawn[column] = (
                np.where(np.isnan(numbers), fresh, numbers),
                grid.ranges[drawn[column]],
            )
        return filled

    def pack(self) -> Packed:
        arrays = {
            "weights": self.weights,
            "strengths": self.strengths,
            **_flattened("marginals", self.marginals),
        }
        described = []
        for place, member in enumerate(self.members):
            arrays[f"structure_{place}"] = member.structure.parents
            arrays |= _flattened(f"tensors_{place}", member.tensors)
            if isinstance(member, TensorTree):
                arrays[f"binary_{place}"] = member.tree.parents
                described.append({"form": "tensors", "floor": member.floor, "raw": member.is_raw})
            else:
                described.append({"form": "tables"})
        meta: dict[str, Any] = {"kind": "tree", "method": self.method, "members": described}
        if self.narrow:
            arrays["narrow_structure"] = self.narrow.structure.parents
            arrays |= _flattened("narrow_tensors", self.narrow.tensors)
        if self.grids:
            meta["grids"] = [[column, grid.to_json()] for column, grid in self.grids.items()]
        if self.level_maps:
            meta["levels"] = [[column, each.to_json()] for column, each in self.level_maps.items()]
        return Packed(meta | {"singular_values": self.singular_values.tolist()}, arrays)

    def _compiled_state_surprisal(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """In a mixture, 1 / P(cell | the others) is the mean of the members' own, given the row."""
        from spectrail.solver.tree.models.sum_product import score_compiled

        found, size = np.empty(codes.shape), _BLOCK_NUMBERS // 8 // len(codes)
        total = np.empty(codes.shape[1])
        for start in range(0, codes.shape[1], size):
            part = codes[:, start : start + size]
            logs, inverses = zip(
                *(score_compiled(m.structure, m.tensors, part, True) for m in self.members),
                strict=True,
            )
            weighed = np.array(logs) + np.log(self.weights)[:, None]
            total[start : start + size], shares = -np.logaddexp.reduce(weighed), _shares(weighed)
            inverse = sum(each * share for each, share in zip(inverses, shares, strict=True))
            found[:, start : start + size] = np.log(np.maximum(inverse, 1)) * (part != MISSING)
        return total, found

    def _weighed(self, codes: np.ndarray) -> np.ndarray:
        """(members, rows): log of the weight times the likelihood."""
        each = np.array([log_likelihood(member, codes) for member in self.members])
        return each + np.log(self.weights)[:, None]


def unpack_predictor(packed: Packed) -> TreePredictor:
    meta, arrays = packed.meta, packed.arrays
    marginals = _restored("marginals", arrays)
    members: list[Member] = []
    for place, member in enumerate(meta["members"]):
        structure = Tree(len(marginals), arrays[f"structure_{place}"])
        tensors = _restored(f"tensors_{place}", arrays)
        if member["form"] == "tensors":
            binary = Tree(len(marginals), arrays[f"binary_{place}"])
            members.append(TensorTree(structure, binary, tensors, member["floor"], member["raw"]))
        else:
            members.append(BayesTree(structure, tensors))
    spectrum = np.array(meta["singular_values"], float)
    grids = {column: Grid.from_json(saved) for column, saved in meta.get("grids", [])}
    level_maps = {column: LevelMap.from_json(saved) for column, saved in meta.get("levels", [])}
    narrow = None
    if "narrow_structure" in arrays:
        structure = Tree(len(marginals), arrays["narrow_structure"])
        narrow = BayesTree(structure, _restored("narrow_tensors", arrays))
    weights, strengths = arrays["weights"], arrays["strengths"]
    return TreePredictor(
        meta["method"], members, weights, marginals, strengths, spectrum, grids, narrow, level_maps
    )


def log_likelihood(member: Member, codes: np.ndarray) -> np.ndarray:
    if _is_for_kernel(member, codes):
        from spectrail.solver.tree.models.sum_product import score_compiled

        return score_compiled(member.structure, member.tensors, codes, False)[0]
    total = np.empty(codes.shape[1])
    held = member.numbers_in_a_walk if isinstance(member, TensorTree) else member.numbers_per_row
    for block in _blocks(len(total), held):
        total[block] = member.log_likelihood(codes[:, block])
    return total


def _is_for_kernel(member: Member, codes: np.ndarray) -> bool:
    return codes.size >= _WORTH_COMPILING and isinstance(member, BayesTree) and member.is_latent


def _shares(logs: np.ndarray) -> np.ndarray:
    shares = np.exp(logs - logs.max(axis=0))
    return shares / shares.sum(axis=0)


def _blocks(rows: int, numbers_per_row: int) -> Iterator[slice]:
    size = int(np.clip(_BLOCK_NUMBERS // numbers_per_row, *_BLOCK_ROWS))
    return (slice(start, start + size) for start in range(0, rows, size))


def _flattened(name: str, parts: list[np.ndarray]) -> dict[str, np.ndarray]:
    shapes = np.array([part.shape + (0,) * (3 - part.ndim) for part in parts], np.int64)
    return {name: np.concatenate([part.ravel() for part in parts]), f"{name}_shapes": shapes}


def _restored(name: str, arrays: dict[str, np.ndarray]) -> list[np.ndarray]:
    shapes = arrays[f"{name}_shapes"]
    parts = np.split(arrays[name], np.cumsum(np.maximum(shapes, 1).prod(axis=1))[:-1])
    return [part.reshape(shape[shape > 0]) for part, shape in zip(parts, shapes, strict=True)]
