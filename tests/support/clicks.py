"""Small logs of a web shop, in several layouts."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from spectrail.data.simulate.shop import PAGES, shop


def visits(count, seed):
    symbols, offsets = shop().sample(count, seed)
    return [[PAGES[code] for code in codes] for codes in np.split(symbols, offsets[1:-1])]


def long_table(episodes, first=0):
    lengths = [len(episode) for episode in episodes]
    return pa.table(
        {
            "episode": np.repeat(np.arange(len(episodes)) + first, lengths),
            "step": np.concatenate([np.arange(length) for length in lengths]),
            "observation": [symbol for episode in episodes for symbol in episode],
        }
    )


def list_table(episodes):
    return pa.table({"observations": episodes})


def write_files(table, folder, files=1, row_group_size=None):
    folder.mkdir(parents=True, exist_ok=True)
    for number, rows in enumerate(np.array_split(np.arange(len(table)), files)):
        pq.write_table(table.take(rows), folder / f"part-{number}.parquet", row_group_size)
    return folder


def read_scores(folder, *keys):
    rows = pq.read_table(folder).to_pylist()
    return sorted(rows, key=lambda row: [row[key] for key in keys])
