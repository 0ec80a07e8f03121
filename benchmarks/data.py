"""Seeded input for the benchmarks."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from slicebeam import query

ROWS_PER_RECORD = 10_000
ROWS_PER_FILE = 100_000


def trips(rows: int) -> pa.Table:
    """An ascending id, and five small columns of different types."""
    random = np.random.default_rng(0)
    return pa.table(
        {
            "id": np.arange(rows, dtype=np.int64),
            "seconds": random.integers(60, 7200, rows, dtype=np.int64),
            "fare": random.uniform(3, 80, rows).astype(np.float32),
            "miles": random.uniform(0, 30, rows),
            "shared": random.random(rows) < 0.2,
            "zone": pa.array([f"zone-{zone}" for zone in range(1000)]).take(random.integers(0, 1000, rows)),
        }
    )


def embeddings(rows: int, width: int) -> pa.Table:
    values = np.random.default_rng(0).standard_normal(rows * width, np.float32)
    vectors = pa.FixedSizeListArray.from_arrays(values, width)
    return pa.table({"id": np.arange(rows, dtype=np.int64), "embedding": vectors})


def features(rows: int, columns: int) -> pa.Table:
    """An id, and many columns, which repeat the five of `trips`."""
    five = trips(rows).drop_columns("id").columns
    random = np.random.default_rng(0)
    many = {f"c{n:04d}": five[n % len(five)].take(random.permutation(rows)) for n in range(columns)}
    return pa.table({"id": np.arange(rows, dtype=np.int64), **many})


def write_result_files(
    folder: Path, table: pa.Table, rows_per_record: int = ROWS_PER_RECORD, rows_per_file: int = ROWS_PER_FILE
) -> str:
    """Writes the table as files of query results, and returns their glob."""
    folder.mkdir(parents=True)
    for index, start in enumerate(range(0, table.num_rows, rows_per_file)):
        path = folder / f"part-{index:05d}.tfrecord"
        query.write_results(str(path), table.slice(start, rows_per_file), rows_per_record)
    return str(folder / "part-*.tfrecord")
