"""Filling Feast's online store, against `feast materialize` on the same Parquet. Feast takes minutes, and runs once."""

import json
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.acknowledger import acknowledging
from benchmarks.harness import ROOT, Bench, Comparison, measure, measure_with_memory, require
from tests.support.emulator import create_table, running_emulator
from tests.support.feast_repository import HOW_TO_GET, INSTANCE, find_programs, write_repository

_DEFINITIONS = """
from feast import Entity, FeatureView, Field, FileSource, ValueType
from feast.types import Bool, Float32, Float64, Int64, String

user = Entity(name="user", join_keys=["user_id"], value_type=ValueType.INT64)
types = dict(user_id=Int64, clicks=Int64, ctr=Float32, spent=Float64, is_new=Bool, country=String)
stats = FeatureView(
    name="stats",
    entities=[user],
    schema=[Field(name=name, dtype=dtype) for name, dtype in types.items()],
    source=FileSource(path={path!r}, timestamp_field="at"),
)
"""
_JUNE_2025_S = 1_750_000_000


def run(bench: Bench) -> Iterator[Comparison]:
    require(find_programs() is not None, HOW_TO_GET)
    rows = bench.size(1_000_000)
    source = _write(bench, rows)
    with running_emulator():
        feast = write_repository(bench.folder / "shop", _DEFINITIONS.format(path=str(source)))
        measure([*feast, "apply"])
        theirs, their_peak = measure_with_memory([*feast, "materialize", "2025-01-01", "2026-01-01"])
        print(f"feast materialize: {theirs.cpu_s:.0f} CPU s, {their_peak:,.0f} MiB", file=sys.stderr)
        their_rows = _first_rows("shop.user")
    with running_emulator():
        create_table(f"{INSTANCE}/shop.user", ["features"])
        (ours,) = bench.in_turns(partial(measure, _job(source)))
        require(their_rows and their_rows == _first_rows("shop.user"), "The two tables differ.")
    work = f"Filling Feast's store with {rows:,} rows of five features"
    yield Comparison(work, "feast materialize", "CPU s", ours.cpu_s, theirs.cpu_s, times_less=25)

    peaks = []
    for count in (rows, 10 * rows):
        with acknowledging(in_each_key=b"#stats", family="features") as requests:
            peaks.append(measure_with_memory(_job(_write(bench, count)))[1])
        require(sum(requests) == count, f"{sum(requests):,} of {count:,} rows were sent.")
    yield Comparison("Its peak memory", "feast materialize", "MiB", peaks[0], their_peak, times_less=1)
    yield Comparison("Peak memory at ten times the rows", "The first job", "MiB", *peaks[::-1], at_most=1.2)


def _write(bench: Bench, rows: int) -> Path:
    rng, path = np.random.default_rng(0), bench.folder / f"{rows}.parquet"
    columns = {
        "user_id": np.arange(rows),
        "at": pa.array((_JUNE_2025_S + rng.integers(86_400, size=rows)) * 10**6, pa.timestamp("us", "UTC")),
        "clicks": rng.integers(1_000, size=rows),
        "ctr": rng.random(rows, np.float32),
        "spent": rng.random(rows),
        "is_new": rng.random(rows) < 0.1,
        "country": pa.array(["DE", "FR", "JP", "US"]).take(rng.integers(4, size=rows)),
    }
    pq.write_table(pa.table(columns), path, row_group_size=100_000)
    return path


def _job(source: Path) -> list[str | Path]:
    job = {
        "queries": [{"source": str(source)}],
        "output": str(source.with_suffix(".out")),
        "keep_runs": 1,
        "table": f"{INSTANCE}/shop.user",
        "rows": [{"feast": {"view": "stats", "entities": ["user_id"], "event_time": "at"}}],
    }
    source.with_suffix(".yaml").write_text(json.dumps(job))
    return [sys.executable, ROOT / "run.py", "export", source.with_suffix(".yaml")]


def _first_rows(table_id: str) -> dict[tuple[bytes, bytes], bytes]:
    """The newest cells of a 64th of the rows, which their hashed keys make a random sample."""
    from google.cloud.bigtable.data import BigtableDataClient, ReadRowsQuery, RowRange

    query = ReadRowsQuery(row_ranges=RowRange(end_key=b"04"))
    with (
        BigtableDataClient(project="test-project") as client,
        client.get_table("test-instance", table_id) as table,
    ):
        rows = table.read_rows(query)
    return {(row.row_key, cell.qualifier): cell.value for row in rows for cell in reversed(row.cells)}
