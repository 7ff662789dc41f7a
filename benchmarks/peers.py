"""The three things that the speed benchmarks time. Each warms up first, and returns seconds."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

REPEATS = 3  # the best counts
DUCKDB_MEMORY = "12GB"  # its default, most of the machine, leaves no room for the page cache


def sketch(logs: Path, basis: Path, threads: int, repeats: int = REPEATS, **flags) -> float:
    """From listing the files to the committed total, under a basis chosen before."""
    import spectrail

    store, spent = basis.with_name("timed"), []
    flags |= {"basis_from": basis, "no_solve": True}
    flags |= {} if "client" in flags else {"threads": threads}
    for source in (basis.with_name("warm-up"), *[logs] * repeats):
        seconds = spectrail.build(source, store=store, **flags).seconds
        spent.append(seconds["sketch"] + seconds["reduce"])
        shutil.rmtree(store)
    return min(spent[1:])


def prepare(logs: Path, folder: Path) -> Path:
    """Choose a basis for `sketch`, and write it a small log to warm up on."""
    import pyarrow.parquet as pq

    import spectrail

    (folder / "warm-up").mkdir()
    head = next(pq.ParquetFile(files_of(logs)[0]).iter_batches(20_000))
    with pq.ParquetWriter(folder / "warm-up" / "head.parquet", head.schema) as writer:
        writer.write(head)
    spectrail.build(logs, store=folder / "basis", no_solve=True)
    return folder / "basis"


def decode(logs: Path, threads: int) -> float:
    """The floor: pyarrow decodes the same columns, a row group to a thread, and nothing is done."""
    import pyarrow.parquet as pq

    def read(job: tuple[Path, int]) -> None:
        file = pq.ParquetFile(job[0], pre_buffer=False, buffer_size=1 << 20)
        is_list = "observations" in file.schema_arrow.names
        for _ in file.iter_batches(1 << (14 if is_list else 19), [job[1]], use_threads=False):
            pass

    jobs = [(f, g) for f in files_of(logs) for g in range(pq.read_metadata(f).num_row_groups)]
    spent = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(read, jobs))
        spent.append(time.perf_counter() - started)
    return min(spent)


def trigrams(logs: Path, threads: int, order: str = "step") -> float:
    """The peer: DuckDB counts trigrams with a window over each episode."""
    import duckdb
    import pyarrow.parquet as pq

    files = list(map(str, files_of(logs)))
    rows = "read_parquet($files)"
    if "observations" in pq.read_schema(files[0]).names:
        rows = f"""(SELECT episode, unnest(observations) AS observation,
                           generate_subscripts(observations, 1) AS step FROM {rows})"""
    query = f"""
        SELECT count(*), sum(n) FROM (
            SELECT a, b, c, count(*) AS n FROM (
                SELECT lag(observation, 2) OVER w AS a, lag(observation) OVER w AS b,
                       observation AS c
                FROM {rows} WINDOW w AS (PARTITION BY episode ORDER BY {order}))
            GROUP BY ALL)"""
    room = {"memory_limit": DUCKDB_MEMORY, "temp_directory": f"{logs}.duckdb"}
    connection = duckdb.connect(config={"threads": threads, **room})
    connection.execute("SET enable_progress_bar = false")
    started = time.perf_counter()
    connection.execute(query, {"files": files}).fetchall()
    return time.perf_counter() - started


def files_of(logs: Path) -> list[Path]:
    return sorted(logs.rglob("*.parquet"))
