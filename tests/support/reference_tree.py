"""Slow, obvious versions of the tree sketch, and small tables to fit."""

import itertools
import json
from dataclasses import replace

import numpy as np
import pyarrow as pa

from spectrail.data.read.batches import RowBatch
from spectrail.data.symbols.table_census import survey_table
from spectrail.models.contents import Contents
from spectrail.models.tree import TreeModel
from spectrail.solver.core.contracts import BasisOptions, Packed, SolveOptions
from spectrail.solver.core.rows import MISSING, Rows
from spectrail.solver.tree.models.predictor import unpack_predictor
from spectrail.solver.tree.sketch.basis import choose_basis
from spectrail.solver.tree.solve import solve
from spectrail.workers.families.tree.coder import TableCoder


def reference_sketch(basis, codes, weights=None):
    """Counts from the definition; with `weights`, the moments of a whole population."""
    planes = np.array(
        [
            cells == state if state else cells != MISSING
            for cells, states in zip(codes, basis.states, strict=True)
            for state in range(states)
        ]
    ).astype(np.int64)
    weighted = planes if weights is None else planes * weights
    triples = [(weighted[a] * planes[b] * planes[c]).sum() for a, b, c in basis.triple_planes]
    return {
        "pairs": (weighted @ planes.T)[np.tril_indices(len(planes))],
        "triples": np.array(triples),
    }


def every_row(states):
    return np.array(list(itertools.product(*map(range, states))), np.uint8).T.copy()


def basis_for(codes, states, **options):
    names = [f"x{column}" for column in range(len(states))]
    return choose_basis(Rows.of(codes), names, states, BasisOptions(**options))


def solve_codes(codes, states, tree=None, sample=None, **options):
    basis = basis_for(codes, states, tree=tree)
    sketch = basis.empty_sketch()
    basis.add(sketch, Rows.of(codes))
    sampled = Rows.of(np.ascontiguousarray(codes[:, :sample]))
    return solve(basis, sketch, sampled, SolveOptions(**options))


def batch_of(table):
    table = pa.table(table)
    return RowBatch({n: table[n].combine_chunks() for n in table.column_names}, range(len(table)))


def as_stored(value):
    return json.loads(json.dumps(value, allow_nan=False))


def coder_of(table, max_symbols=None, bins=None):
    coder = TableCoder(*survey_table([batch_of(table)], max_symbols, bins))
    return TableCoder.from_json(as_stored(coder.to_json()))


def model_of(table, bins=None, **options):
    """A model with no store, though all of it has been through its stored form."""
    coder = coder_of(table, bins=bins)
    rows = coder.encode(coder.cells(batch_of(table)))[0]
    basis = basis_for(rows.codes, coder.states, method=options.get("method", "best"))
    basis = replace(basis, numeric=coder.edges)
    sketch = basis.empty_sketch()
    basis.add(sketch, rows)
    packed = solve(basis, sketch, rows, SolveOptions(**options)).predictor.pack()
    return TreeModel(
        Contents(
            unpack_predictor(Packed(as_stored(packed.meta), packed.arrays)), coder, None, packed
        )
    )
