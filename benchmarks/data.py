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


def write_result_files(folder: Path, table: pa.Table) -> str:
    """Writes the table as files of query results, and returns their glob."""
    folder.mkdir(parents=True)
    for index, start in enumerate(range(0, table.num_rows, ROWS_PER_FILE)):
        path = folder / f"part-{index:05d}.tfrecord"
        query.write_results(str(path), table.slice(start, ROWS_PER_FILE), rows_per_record=ROWS_PER_RECORD)
    return str(folder / "part-*.tfrecord")
