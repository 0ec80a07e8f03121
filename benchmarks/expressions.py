"""Reading Parquet through `where` and `expr`, against DuckDB running the same query on the same file."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet

from benchmarks import data
from benchmarks.harness import Bench, Comparison, measure_with_memory, require
from benchmarks.reading import cpu_ms, exhaust, read_shards
from slicebeam._base.sizes import BATCH_ROWS
from slicebeam.query._connectors.listing import list_inputs
from slicebeam.query._plans.declared_outputs import parse_outputs
from slicebeam.query._sources.opening import open_source

_WHERE = "NOT shared AND zone <> 'zone-7'"
_PLAIN = ["id", "fare", "zone"]
_EXPRESSIONS = {"speed": "miles / nullif(seconds, 0) * 3600", "area": "upper(zone[6:])"}


def run(bench: Bench) -> Iterator[Comparison]:
    bench = replace(bench, repeats=3 * bench.repeats)
    rows = bench.size(1_000_000)
    small, large = bench.folder / "small.parquet", bench.folder / "large.parquet"
    pyarrow.parquet.write_table(data.trips(rows), small)
    pyarrow.parquet.write_table(data.trips(10 * rows), large)

    ours, theirs = (pa.Table.from_batches(read(small)) for read in (read_source, read_with_duckdb))
    require(ours.equals(theirs.cast(ours.schema)), "The results differ.")
    for path, count in (small, rows), (large, 10 * rows):
        readers = partial(read_source, path), partial(read_with_duckdb, path)
        work = f"Filtering and computing {count:,} rows of Parquet"
        yield Comparison(work, "DuckDB", "CPU ms", *cpu_ms(bench, readers), at_most=1.5)

    peaks = [measure_with_memory([sys.executable, "-m", __name__, path])[1] for path in (large, small)]
    yield Comparison(f"Peak memory at {10 * rows:,} rows", "a tenth of them", "MiB", *peaks, at_most=1.2)


def read_source(path: Path) -> Iterator[pa.RecordBatch]:
    """As a job does, with the launcher's judgement of the SQL."""
    files = list_inputs(str(path))
    outputs = dict.fromkeys(_PLAIN) | {name: {"expr": expr} for name, expr in _EXPRESSIONS.items()}
    source = open_source(files, parse_outputs(outputs, "benchmark"), aligned=True, where=_WHERE)
    return map(pa.record_batch, read_shards(source, files))


def read_with_duckdb(path: Path) -> Iterator[pa.RecordBatch]:
    columns = ", ".join([*_PLAIN, *(f"{expr} AS {name}" for name, expr in _EXPRESSIONS.items())])
    with duckdb.connect(config={"threads": 1}) as database:
        database.execute("SET enable_progress_bar = false").fetchall()
        yield from database.sql(f"SELECT {columns} FROM '{path}' WHERE {_WHERE}").to_arrow_reader(BATCH_ROWS)


if __name__ == "__main__":
    exhaust(partial(read_source, Path(sys.argv[1])))
